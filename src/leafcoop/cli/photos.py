"""The commands that examine photos: audit, gap and shade."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Argument, Option

from leafcoop.cli import flags, printing
from leafcoop.config import DEFAULT_ENCODER, DEFAULT_STYLE, ShadeStyle
from leafcoop.errors import LeafcoopError

_MOST_OF_A_KIND = 3


def audit(
    folders: Annotated[
        list[Path], Argument(help="Each farm's photos, laid out as for train, or without labels.")
    ],
    labels: flags.Labels = None,
    out: Annotated[
        Path, Option(metavar="FOLDER", help="Where to put the page, the JSON and the cleaned lists.")
    ] = Path("leafcoop-audit"),
    encoder: flags.Encoder = DEFAULT_ENCODER,
    size: Annotated[
        int | None, Option(metavar="PIXELS", help="The encoder's input size. A smaller one is faster.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Find copies, doubtful labels and poor photos. No photo is changed."""
    from leafcoop.auditing import run

    result = run.audit(folders, labels=labels, out=out, encoder=encoder, size=size)
    if json:
        printing.as_json(result)
        return
    printing.say(f"{result.files:,} files, {result.photographs:,} photographs.\n")
    printing.table(
        ["farm", "files", "photographs", "classes", "cleaned list"],
        (
            [name, *(f"{n:,}" for n in (farm.files, farm.photographs, len(farm.classes), farm.kept))]
            for name, farm in result.farms.items()
        ),
    )
    printing.say("" if result.problems else "\nNo problems were found.")
    for kind in dict.fromkeys(problem.kind for problem in result.problems):
        messages = [problem.message for problem in result.problems if problem.kind == kind]
        for message in messages[:_MOST_OF_A_KIND]:
            printing.say(f"- {message}")
        if more := messages[_MOST_OF_A_KIND:]:
            printing.say(f"  And {len(more):,} more like that.")
    printing.say(f"\nThe photos side by side, and what to do next: {result.page}")
    if result.lists:
        printing.say(f"Cleaned lists for `leafcoop train`: {', '.join(result.lists.values())}")


if TYPE_CHECKING:
    from leafcoop.domain_gap.findings import Gap

Alpha = Annotated[
    float | None, Option(metavar="A", help="How sharply similarity falls with distance.  [default: chosen]")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="Write gap.html and gap.json here.")]

_MOST_FARMS = 12


def gap(
    training: Annotated[list[Path], Argument(metavar="TRAIN...", help="The farms to train on.")],
    test: Annotated[Path, Argument(metavar="TEST", help="The new site's labelled photos.")],
    labels: flags.Labels = None,
    alpha: Alpha = None,
    encoder: Annotated[
        str, Option(metavar="NAME|MODEL", help="An encoder as for train, or a model whose encoder to take.")
    ] = DEFAULT_ENCODER,
    classifier: Annotated[
        Path | None, Option(metavar="MODEL", help="Compare the forecast with this model's mistakes.")
    ] = None,
    out: Out = None,
    json: flags.Json = False,
) -> None:
    """Say which classes will be hard at a new site, and which photos to collect."""
    from leafcoop.domain_gap import run

    found = run.gap(
        training, test, labels=labels, alpha=alpha, encoder=encoder, classifier=classifier, out=out
    )
    show(found, out, json)


def show(found: "Gap", out: Path | None, json: bool) -> None:
    printing.problems(found.problems)
    if json:
        printing.as_json(found)
        return
    printing.say(f"From {', '.join(found.training)} to {found.test}, at α = {found.alpha:.3g}.\n")
    judged = found.classifier
    header = ["class", "outlook", "distance", "similarity", "nearest other", "its similarity"]
    rows = [
        [
            each.name,
            each.outlook,
            _figure(each.distance),
            _figure(each.similarity),
            each.taken_for or "-",
            _figure(each.taken_for_similarity),
            *([_figure(judged.by_class[each.name].r)] if judged else []),
        ]
        for each in found.by_class
    ]
    overall = ["mean", "", _figure(found.mean_distance), _figure(found.mean_similarity), "", ""]
    printing.table([*header, "R"] if judged else header, [*rows, [*overall, ""] if judged else overall])
    if judged:
        dagger = "" if judged.independent else "†"
        printing.say(
            f"\nAgreement with the classifier's mistakes: R = {judged.r:.3f}{dagger}. "
            f"A uniform guess gives {judged.uniform:.3f}, and the identity {judged.identity:.3f}."
        )
    if (farms := found.farms) and len(farms.names) <= _MOST_FARMS:
        printing.say("\nDistance between farms, over the classes that both hold:")
        rows = [[name, *map(_figure, row)] for name, row in zip(farms.names, farms.distance, strict=True)]
        printing.table(["training \\ test", *farms.names], rows)
    printing.say("\n".join(["", *found.advice]))
    if found.privacy:
        printing.say("\n".join(["", *found.privacy.guarantee, *found.privacy.trust]))
    printing.say(f"\nPage: {out / 'gap.html'}" if out else "\nFor a page with heat maps, add --out DIR.")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def shade(
    photos: Annotated[list[Path], Argument(metavar="PHOTO_OR_FOLDER...", help="They are never changed.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the copies and masks.")],
    estimate: Annotated[
        bool, Option("--estimate", help="Find and remove the shade that is in the photos; draw none.")
    ] = False,
    style: Annotated[
        str | None,
        Option(
            metavar="|".join(get_args(ShadeStyle)), help=f"The shade to draw.  [default: {DEFAULT_STYLE}]"
        ),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Another seed draws other shade.  [default: 0]")
    ] = None,
    site: Annotated[
        Path | None,
        Option(metavar="FILE", help="The panels and the camera.  [default: the farm's site.toml]"),
    ] = None,
    frames: Annotated[
        bool,
        Option("--frames", help="With --estimate: smooth masks over a still camera's consecutive frames."),
    ] = False,
    json: flags.Json = False,
) -> None:
    """Draw the shade of solar panels on copies of photos, or estimate it."""
    from leafcoop.shade import run

    if estimate and (style is not None or seed is not None):
        raise LeafcoopError(
            "--style and --seed are for drawing shade. Leave them out, or leave out --estimate."
        )
    if frames and not estimate:
        raise LeafcoopError("--frames has no effect without --estimate. Give both, or neither.")
    if estimate:
        result = run.estimate_shade(photos, out=out, site=site, frames=frames)
    else:
        result = run.render_shade(photos, out=out, style=style or DEFAULT_STYLE, seed=seed or 0, site=site)
    printing.problems(result.problems)
    if json:
        printing.as_json(result)
        return
    if found := [photo for photo in result.photos if isinstance(photo, run.EstimatedPhoto)]:
        rows = [
            [p.path, f"{p.area:.0%}", f"{p.confidence:.2f}", "yes" if p.corrected else "no"] for p in found
        ]
        printing.table(["photo", "in shade", "confidence", "corrected"], rows)
        printing.say(f"\nEach photo beside its mask and its corrected picture: {out / 'compared'}")
    else:
        printing.say(f"Photos: {len(result.photos):,}. Mean area in shade: {result.mean_area:.0%}.")
        printing.say(f"Shaded copies: {out / 'shaded'}")
    printing.say(f"Masks, white in shade: {out / 'shade-masks'}")
