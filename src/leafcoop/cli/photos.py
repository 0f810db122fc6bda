"""The commands that examine photos: audit, gap and shade."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, get_args

from typer import Argument

import leafcoop
from leafcoop.cli import flags, printing
from leafcoop.cli.flags import option
from leafcoop.cli.printing import say, table
from leafcoop.config import DEFAULT_ENCODER, DEFAULT_STYLE, ShadeStyle
from leafcoop.errors import LeafcoopError

if TYPE_CHECKING:
    from leafcoop.domain_gap.findings import Gap
    from leafcoop.shade.run import EstimatedPhoto

Alpha = Annotated[float | None, option("A", "How sharply similarity falls with distance.  [default: chosen]")]
Out = Annotated[Path | None, option("DIR", "Write gap.html and gap.json here.")]

_MOST_OF_A_KIND = 3
_MOST_FARMS = 12


def audit(
    folders: Annotated[
        list[Path], Argument(help="Each farm's photos, laid out as for train, or without labels.")
    ],
    labels: flags.Labels = None,
    file_column: flags.FileColumn = None,
    label_column: flags.LabelColumn = None,
    out: Annotated[Path, option("FOLDER", "Where to put the page, the JSON and the cleaned lists.")] = Path(
        "leafcoop-audit"
    ),
    encoder: flags.Encoder = DEFAULT_ENCODER,
    size: Annotated[
        int | None, option("PIXELS", "The encoder's input size. A smaller one is faster.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Find copies, doubtful labels and poor photos. No photo is changed."""
    result = leafcoop.audit(
        folders,
        labels=labels,
        out=out,
        encoder=encoder,
        size=size,
        file_column=file_column,
        label_column=label_column,
    )
    if printing.as_json(result, json):
        return
    say(f"{result.files:,} files, {result.photographs:,} photographs.\n")
    table(
        ["farm", "files", "photographs", "classes", "cleaned list"],
        (
            [name, *(f"{n:,}" for n in (farm.files, farm.photographs, len(farm.classes), farm.kept))]
            for name, farm in result.farms.items()
        ),
    )
    say("" if result.problems else "\nNo problems were found.")
    for kind in dict.fromkeys(problem.kind for problem in result.problems):
        messages = [problem.message for problem in result.problems if problem.kind == kind]
        for message in messages[:_MOST_OF_A_KIND]:
            say(f"- {message}")
        if more := messages[_MOST_OF_A_KIND:]:
            say(f"  And {len(more):,} more like that.")
    say(f"\nThe photos side by side, and what to do next: {result.page}")
    if result.lists:
        say(f"Cleaned lists for `leafcoop train`: {', '.join(result.lists.values())}")


def gap(
    training: Annotated[list[Path], Argument(metavar="TRAIN...", help="The farms to train on.")],
    test: Annotated[Path, Argument(metavar="TEST", help="The new site's labelled photos.")],
    labels: flags.Labels = None,
    file_column: flags.FileColumn = None,
    label_column: flags.LabelColumn = None,
    alpha: Alpha = None,
    encoder: Annotated[
        str, option("NAME|MODEL", "An encoder as for train, or a model whose encoder to take.")
    ] = DEFAULT_ENCODER,
    classifier: Annotated[
        Path | None, option("MODEL", "Compare the forecast with this model's mistakes.")
    ] = None,
    out: Out = None,
    json: flags.Json = False,
) -> None:
    """Say which classes will be hard at a new site, and which photos to collect."""
    found = leafcoop.gap(
        training,
        test,
        labels=labels,
        alpha=alpha,
        encoder=encoder,
        classifier=classifier,
        out=out,
        file_column=file_column,
        label_column=label_column,
    )
    show(found, out, json)


def show(found: "Gap", out: Path | None, json: bool) -> None:
    from leafcoop.domain_gap import advice  # here, to keep --help quick

    if printing.as_json(found, json, found.problems):
        return
    say(f"From {', '.join(found.training)} to {found.test}.")
    printing.steps("Read this first", advice.cautions(found))
    printing.steps("What to do", advice.steps(found))
    if forecasts := advice.forecasts(found):
        say("\n- ".join(["\nWhat may go wrong, guessed from how alike the photos look:", *forecasts]))
    say(f"\nThe figures, at α = {found.alpha:.3g}:")
    agreed = found.classifier
    header = ["class", "outlook", "distance", "similarity", "nearest other", "its similarity"]
    rows = [
        [
            each.name,
            each.outlook,
            _figure(each.distance),
            _figure(each.similarity),
            each.taken_for or "-",
            _figure(each.taken_for_similarity),
            *([_figure(agreed.by_class[each.name].r)] if agreed else []),
        ]
        for each in found.by_class
    ]
    overall = ["mean", "", _figure(found.mean_distance), _figure(found.mean_similarity), "", ""]
    table([*header, "R"] if agreed else header, [*rows, [*overall, ""] if agreed else overall])
    if agreed:
        dagger = "" if agreed.independent else "†"
        say(
            f"\nAgreement with the classifier's mistakes: R = {agreed.r:.3f}{dagger}. "
            f"A uniform guess gives {agreed.uniform:.3f}, and the identity {agreed.identity:.3f}."
        )
    if (farms := found.farms) and len(farms.names) <= _MOST_FARMS:
        say("\nDistance between farms, over the classes that both hold:")
        rows = [[name, *map(_figure, row)] for name, row in zip(farms.names, farms.distance, strict=True)]
        table(["training \\ test", *farms.names], rows)
    if found.privacy:
        say("\n".join(["", *found.privacy.guarantee, *found.privacy.trust]))
    say(f"\nPage: {out / 'gap.html'}" if out else "\nFor a page with heat maps, add --out DIR.")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def shade(
    photos: Annotated[list[Path], Argument(metavar="PHOTO_OR_FOLDER...", help="They are never changed.")],
    out: Annotated[Path, option("DIR", "A new or empty folder for the copies and masks.")],
    estimate: Annotated[
        bool, option("--estimate", "Find and remove the shade that is in the photos; draw none.")
    ] = False,
    style: Annotated[
        str | None, option("|".join(get_args(ShadeStyle)), f"The shade to draw.  [default: {DEFAULT_STYLE}]")
    ] = None,
    seed: Annotated[int | None, option("N", "Another seed draws other shade.  [default: 0]")] = None,
    site: Annotated[
        Path | None, option("FILE", "The panels and the camera.  [default: the farm's site.toml]")
    ] = None,
    frames: Annotated[
        bool, option("--frames", "With --estimate: smooth masks over a still camera's consecutive frames.")
    ] = False,
    json: flags.Json = False,
) -> None:
    """Draw the shade of solar panels on copies of photos, or estimate it (full package)."""
    if estimate and (style is not None or seed is not None):
        raise LeafcoopError(
            "--style and --seed are for drawing shade. Leave them out, or leave out --estimate."
        )
    if frames and not estimate:
        raise LeafcoopError("--frames has no effect without --estimate. Give both, or neither.")
    if estimate:
        result = leafcoop.estimate_shade(photos, out=out, site=site, frames=frames)
    else:
        result = leafcoop.render_shade(
            photos, out=out, style=style or DEFAULT_STYLE, seed=seed or 0, site=site
        )
    if printing.as_json(result, json, result.problems):
        return
    if estimate:
        rows = [
            [p.path, f"{p.area:.0%}", f"{p.confidence:.2f}", "yes" if p.corrected else "no"]
            for p in cast("list[EstimatedPhoto]", result.photos)
        ]
        table(["photo", "in shade", "confidence", "corrected"], rows)
        say(f"\nEach photo beside its mask and its corrected picture: {out / 'compared'}")
    else:
        say(f"Photos: {len(result.photos):,}. Mean area in shade: {result.mean_area:.0%}.")
        say(f"Shaded copies: {out / 'shaded'}")
    say(f"Masks, white in shade: {out / 'shade-masks'}")
