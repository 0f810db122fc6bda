"""The DDD study's results, as the paper's Tables 1 to 3 and Figures 1 and 2, on our photos."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from leafcoop.domain_gap.findings import Agreement, Correlation, Matrix
from leafcoop.errors import Problem
from leafcoop.studies.claims import Claim, claims_table
from leafcoop.studies.ddd.claims import PAPER_CROPS, PAPER_TABLE_2
from leafcoop.studies.ddd.presets import ALL, BASELINE, FIELD, INDEPENDENT, LABORATORY, Preset
from leafcoop.studies.runner import Results
from leafcoop.studies.tables import NOT_RUN, Table, percent

_GUESSES = ("uniform", "identity")


class Result(Agreement, frozen=True):
    """One encoder on one crop."""

    alpha: float
    similarity: Matrix


class DddStudy(Results, frozen=True):
    recipe: Preset
    encoder: str
    classes: dict[str, tuple[str, ...]]
    """By crop, with `all` last."""
    photographs: dict[str, dict[str, int]]
    """By data set, then by class."""
    encoders: tuple[str, ...]
    results: dict[str, dict[str, Result]]
    """By encoder, then by crop."""
    validation_accuracy: dict[str, float]
    claims: tuple[Claim, ...] = ()
    """A point is a hundredth of R."""
    cells_left: int
    problems: tuple[Problem, ...]

    def any(self, crop: str) -> Result | None:
        """P and the two guesses are the same for every encoder."""
        return next((each[crop] for each in self.results.values()), None)

    def page(self) -> list[str | Table]:
        near_uniform = "This is the paper's α. Our features have length 1, so it leaves S nearly uniform."
        peaks = "The peaks of Figure 2. They are chosen on the test photos, so no user could count on them."
        theirs = "These are the paper's figures, at α = 1, on its own photos."
        rows = [
            [
                name,
                *(f"{r:.3f}{'†' * (name == f'+{crop}')}" for crop, r in zip(PAPER_CROPS, row, strict=True)),
            ]
            for name, row in PAPER_TABLE_2.items()
        ]
        figures = (
            "## Figures\n\nRows are test classes, and each map is darkest at its own largest value.\n\n"
            "![P beside each encoder's S](figure1.png)\n\n![R against α](figure2.png)\n"
        )
        return [
            _introduction(self),
            _table_1(self),
            _table_2(self, "α from the training photos", "No test label bears on α.", lambda each: each.r),
            _table_2(self, "α = 1", near_uniform, lambda each: dict(each.by_alpha)[1]),
            _table_2(self, "the best α in hindsight", peaks, lambda each: max(r for _, r in each.by_alpha)),
            Table("The paper's Table 2", theirs, ["Encoder", *PAPER_CROPS], rows),
            _table_3(self),
            *([figures] if self.results else []),
            claims_table(self.claims),
        ]

    def figures(self) -> dict[str, Figure]:
        return {"figure1.png": _heat_maps(self), "figure2.png": _against_alpha(self)} if self.results else {}


def _introduction(study: DddStudy) -> str:
    recipe, accuracies = study.recipe, study.validation_accuracy
    validated = ", ".join(f"{name} {percent([share])}%" for name, share in accuracies.items())
    size = f"{recipe.size} px" if recipe.size else "its own size"
    layers = "all its layers" if recipe.train == "all" else "its last two blocks"
    return f"""# The DDD study

Preset `{study.preset}`: {study.cells_left} cells left.

- The classifier is `{recipe.network}` at {size}, with {layers} fine-tuned on all crops of \
{LABORATORY} for {recipe.epochs} epochs, by SGD at {recipe.lr:g} with batches of {recipe.batch}. For a \
crop's column, it chooses among that crop's classes.
- `{BASELINE}` is that network before fine-tuning, and `+CROP` is it fine-tuned on one crop. \
`{INDEPENDENT}` is `{study.encoder}`, which shares no weights with the classifier.
- † The encoder and the classifier were trained on some of the same photos of that column.
- `uniform` and `identity` are guesses at S that look at no photo.
- Accuracy on held-out photos of {LABORATORY}: {validated or NOT_RUN}.
"""


def _table_1(study: DddStudy) -> Table:
    rows = []
    for crop, classes in study.classes.items():
        counts = [sum(study.photographs[side][name] for name in classes) for side in (LABORATORY, FIELD)]
        recalls = [row[at] or 0 for at, row in enumerate(each.confusion)] if (each := study.any(crop)) else []
        rows.append([crop, str(len(classes)), *(f"{count:,}" for count in counts), percent(recalls)])
    header = ["Crop", "Classes", LABORATORY, FIELD, f"The classifier's mean recall on {FIELD} (%)"]
    return Table("Table 1. Photographs", "Copies of a photo count once.", header, rows)


def _table_2(study: DddStudy, at: str, note: str, measure: Callable[[Result], float]) -> Table:
    rows = [
        [name, *(_marked(measure(each), each) for each in study.results[name].values())]
        if name in study.results
        else [name, *[NOT_RUN] * len(study.classes)]
        for name in study.encoders
    ]
    guesses = zip(_GUESSES, *(_guesses(study.any(crop)) for crop in study.classes), strict=True)
    return Table(f"Table 2. R, with {at}", note, ["Encoder", *study.classes], [*rows, *guesses])


def _table_3(study: DddStudy) -> Table:
    rows = []
    for crop in (crop for crop in study.classes if crop != ALL):
        found, first = [study.results.get(name, {}).get(crop) for name in study.encoders], study.any(crop)
        for name in study.classes[crop]:
            cells = [_marked(each.by_class[name].r, each) if each else NOT_RUN for each in found]
            rows.append([crop, name, *cells, *_guesses(first.by_class[name] if first else None)])
        cells = [_marked(each.r, each) if each else NOT_RUN for each in found]
        rows.append([crop, "R", *cells, *_guesses(first)])
    header = ["Crop", "Test class", *study.encoders, *_GUESSES]
    return Table("Table 3. R by class", "α is from the training photos.", header, rows)


def _guesses(found: Correlation | None) -> list[str]:
    return [f"{getattr(found, name):.3f}" if found else NOT_RUN for name in _GUESSES]


def _marked(r: float, found: Result) -> str:
    return f"{r:.3f}{'' if found.independent else '†'}"


def _heat_maps(study: DddStudy) -> Figure:
    """A row for each crop: P, then each encoder's S, transposed so that rows are test classes in both."""
    rows, columns = len(study.classes), 1 + len(study.results)
    figure = Figure(figsize=(1.7 * columns + 0.5, 1.9 * rows))
    grid = figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for panels, crop in zip(grid, study.classes, strict=True):
        found = {name: each[crop] for name, each in study.results.items()}
        maps = {"classifier's P": np.array(next(iter(found.values())).confusion, float)}
        for name, each in found.items():
            title = f"{name}{'' if each.independent else '†'}: {each.r:.2f}"
            maps[title] = np.array(each.similarity, float).T
        for axes, (title, matrix) in zip(panels, maps.items(), strict=True):
            axes.imshow(matrix, cmap="Blues", vmin=0)
            axes.set_title(title, fontsize=9)
        panels[0].set_ylabel(crop)
    figure.subplots_adjust(left=0.05, right=0.99, bottom=0.02, top=0.96, wspace=0.1, hspace=0.25)
    return figure


def _against_alpha(study: DddStudy) -> Figure:
    rows = -(-len(study.classes) // 3)
    figure = Figure(figsize=(12, 3.2 * rows + 0.8))
    for at, crop in enumerate(study.classes):
        axes = figure.add_subplot(rows, 3, at + 1)
        for number, (name, results) in enumerate(study.results.items()):
            each, colour = results[crop], f"C{number}"
            style = "-" if each.independent else "--"
            axes.plot(*zip(*each.by_alpha, strict=True), style, color=colour)
            axes.plot(each.alpha, each.r, "o", color=colour, label=name)
        axes.axhline(each.uniform, color="grey", linestyle=":", label="uniform")
        axes.axhline(each.identity, color="black", linestyle=":", label="identity")
        axes.set(title=crop, xscale="log", ylim=(0, 1.02), xlabel="α", ylabel="" if at % 3 else "R")
    title = "Dots mark the α chosen from the training photos. Dashed lines are † cases."
    figure.legend(*axes.get_legend_handles_labels(), loc="lower center", ncols=9, frameon=False, title=title)
    figure.subplots_adjust(left=0.06, right=0.99, top=0.94, bottom=1.2 / figure.get_figheight(), hspace=0.4)
    return figure
