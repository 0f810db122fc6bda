"""The paper's Tables 1 to 3, on our photos."""

from collections.abc import Callable

from leafcoop.domain_gap.findings import Correlation
from leafcoop.studies.ddd.figures import FIGURE_1, FIGURE_2
from leafcoop.studies.ddd.measuring import ALL, FIELD, LABORATORY
from leafcoop.studies.ddd.results import BASELINE, INDEPENDENT, DddStudy, Result
from leafcoop.studies.tables import NOT_RUN, Table, percent

_GUESSES = ("uniform", "identity")
_PAPERS_CROPS = ("cucumber", "tomato", "eggplant", "strawberry")
_PAPERS_TABLE_2 = {
    "baseline": ("0.232", "0.468", "0.544", "0.714"),
    "+cucumber": ("0.944†", "0.743", "0.909", "0.896"),
    "+tomato": ("0.717", "0.966†", "0.876", "0.864"),
    "+eggplant": ("0.564", "0.745", "0.932†", "0.868"),
    "+strawberry": ("0.553", "0.574", "0.704", "0.925†"),
}


def write_up(study: DddStudy) -> str:
    tables = [
        _table_1(study),
        _table_2(study, "α from the training photos", "No test label bears on α.", lambda each: each.r),
        _table_2(
            study,
            "α = 1",
            "This is the paper's α. Our features have length 1, so it leaves S nearly uniform.",
            lambda each: dict(each.by_alpha)[1],
        ),
        _table_2(
            study,
            "the best α in hindsight",
            "The peaks of Figure 2. They are chosen on the test photos, so no user could count on them.",
            lambda each: max(r for _, r in each.by_alpha),
        ),
        Table(
            "The paper's Table 2",
            study.preset,
            "These are the paper's figures, at α = 1, on its own photos.",
            ["Encoder", *_PAPERS_CROPS],
            [[name, *row] for name, row in _PAPERS_TABLE_2.items()],
        ),
        _table_3(study),
    ]
    figures = (
        "## Figures\n\nRows are test classes, and each map is darkest at its own largest value.\n\n"
        f"![P beside each encoder's S]({FIGURE_1})\n\n![R against α]({FIGURE_2})\n"
    )
    parts = [_introduction(study), *(each.markdown() for each in tables)]
    return "\n".join([*parts, figures] if study.results else parts)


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
    return Table("Table 1. Photographs", study.preset, "Copies of a photo count once.", header, rows)


def _table_2(study: DddStudy, at: str, note: str, measure: Callable[[Result], float]) -> Table:
    rows = [
        [name, *(_marked(measure(each), each) for each in study.results[name].values())]
        if name in study.results
        else [name, *[NOT_RUN] * len(study.classes)]
        for name in study.encoders
    ]
    guesses = zip(_GUESSES, *(_guesses(study.any(crop)) for crop in study.classes), strict=True)
    return Table(f"Table 2. R, with {at}", study.preset, note, ["Encoder", *study.classes], [*rows, *guesses])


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
    return Table("Table 3. R by class", study.preset, "α is from the training photos.", header, rows)


def _guesses(found: Correlation | None) -> list[str]:
    return [f"{getattr(found, name):.3f}" if found else NOT_RUN for name in _GUESSES]


def _marked(r: float, found: Result) -> str:
    return f"{r:.3f}{'' if found.independent else '†'}"
