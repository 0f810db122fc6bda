"""The agrivolt study's results, as the paper's Tables 5 to 11 and Figures 4 and 7, beside its figures."""

from collections.abc import Collection, Iterable, Mapping
from statistics import fmean

from matplotlib.figure import Figure
from pydantic import BaseModel

from leafcoop.errors import Problem
from leafcoop.privacy.accounting import cost_of, decaying, epsilon_of
from leafcoop.studies.agrivolt import presets
from leafcoop.studies.agrivolt.overheads import Cost
from leafcoop.studies.agrivolt.presets import (
    FARMS,
    FEDAVG,
    METHODS,
    PAPER_BENCHMARKS,
    WHOLE,
    Settings,
    Variant,
)
from leafcoop.studies.claims import Claim, Outcomes, claims_table
from leafcoop.studies.runner import Results
from leafcoop.studies.tables import NOT_RUN, Table, curve_of, paired_bars, percent

_SHADED = "Aerial-AV"
_CLASSES = ("PlantVillage-AV", "PlantDoc-AV")
_NOTE_6 = (
    "PrivAgriVolt is given the renderer's masks. FedBN is scored with the nine farms' average BatchNorm."
)

# The paper's own figures, in percent. Its aerial set is Agriculture-Vision.
PAPER_TABLE_5 = {
    ("ResNet-50", 224): (25.56, 4.09, 105.8, 102.2),
    ("Normaliser", 224): (0.49, 2.05, 64.9, 1.97),
    ("ResNet-50", 512): (25.56, 21.34, 610.9, 102.2),
    ("Normaliser", 512): (0.49, 10.72, 562.4, 1.97),
}
"""Millions of parameters, GMAC, milliseconds and megabytes."""
PAPER_TABLE_6 = {
    "Pooled": (94.8, 79.1, 55.4, 47.2),
    "FedAvg": (90.2, 71.8, 49.6, 39.8),
    "FedAvg + DP": (88.1, 69.5, 47.3, 37.1),
    "FedProx": (90.9, 72.6, 50.1, 40.5),
    "FedBN": (91.6, 73.2, 50.8, 41.3),
    "MOON": (91.3, 73.5, 50.6, 41.0),
    "PrivAgriVolt, no DP": (93.7, 77.4, 54.2, 46.1),
    "PrivAgriVolt + DP": (92.9, 76.1, 53.0, 44.7),
}
PAPER_TABLE_8 = (39.8, 43.2, 44.1, 46.1)
PAPER_TABLE_9 = (37.1, 43.5, 44.7)
PAPER_TABLE_10 = ((77.4, 46.1), (76.8, 45.4), (75.9, 44.8))
PAPER_TABLE_11 = ("44.0 ± 0.31", "44.7 ± 0.24", "44.2 ± 0.29")

_PARTS = list(presets.PARTS.values())
_CLAIMS = [
    ("Pooling beats FedAvg", presets.POOLED, FEDAVG, 0),
    *(
        (f"PrivAgriVolt beats {name}", WHOLE, METHODS[name], 0)
        for name in ("FedAvg", "FedProx", "FedBN", "MOON")
    ),
    ("The normaliser helps", _PARTS[1], _PARTS[0], 0),
    ("Shadow consistency adds to it", _PARTS[2], _PARTS[1], 0),
    ("Prototypes add to both", _PARTS[3], _PARTS[2], 0),
    ("Estimated masks cost under 2 points", presets.MASKS["hybrid"], WHOLE, -2),
    ("Perturbed masks cost under 2 points", presets.MASKS["perturbed"], WHOLE, -2),
    (
        f"Its own noise (ε = {presets.PAPER_EPSILON}) costs under 3 points",
        WHOLE.private(presets.PAPER_EPSILON),
        WHOLE,
        -3,
    ),
    ("A true ε = 4 costs under 3 points", presets.FULL, WHOLE, -3),
]
"""Each with two variants, and the least that the first's score less the second's may be, in points."""


class Measured(BaseModel, frozen=True):
    """One variant, trained at nine farms and scored at the tenth."""

    benchmark: str
    variant: str
    held_out: int
    photos: int
    score: float
    """Accuracy, or mIoU without the background."""
    epsilon: float | None
    """Composed from the noise that the run added, for one farm among the nine."""
    seconds: float
    """Since it was last resumed."""
    iou: dict[str, float] = {}
    outcomes: Outcomes | None = None
    curve: dict[int, float] = {}
    """The score after so many updates. Nothing is chosen by it."""
    hardware: str | None = None


class AgrivoltStudy(Results, frozen=True):
    classes: Settings
    masks: Settings
    sets: dict[str, str]
    """The folder that stands for each set of photos."""
    costs: tuple[Cost, ...]
    cells: tuple[Measured, ...]
    cells_left: int
    problems: tuple[Problem, ...]
    pooled_rate: float = 1.0
    """The pool's learning rate, as a share of a farm's."""

    def of(self, benchmark: str, variant: Variant) -> list[Measured]:
        return [cell for cell in self.cells if (cell.benchmark, cell.variant) == (benchmark, variant.name)]

    def scores(self, benchmark: str, variant: Variant) -> dict[int, float]:
        """By held-out farm."""
        return {cell.held_out: cell.score for cell in self.of(benchmark, variant)}

    def page(self) -> list[str | Table]:
        sets = (*_CLASSES, _SHADED)
        methods = _compared(self, METHODS, PAPER_BENCHMARKS, [PAPER_TABLE_6[name] for name in METHODS])
        parts = _compared(self, presets.PARTS, sets, [(None, None, each) for each in PAPER_TABLE_8])
        schedules = _compared(self, presets.SCHEDULES, [_SHADED], zip(PAPER_TABLE_9))
        masks = _compared(self, presets.MASKS, sets, [(None, *each) for each in PAPER_TABLE_10])
        return [
            _introduction(self),
            _table_5(self),
            Table("Table 6. Methods", _NOTE_6, ["Method", *PAPER_BENCHMARKS], methods),
            _table_7(self),
            Table("Table 8. The parts, added in turn", "Accuracy, and mIoU.", ["Variant", *sets], parts),
            Table("Table 9. Noise schedules at ε = 4", "mIoU.", ["Variant", _SHADED], schedules),
            Table("Table 10. Shade masks", "In training and in the test.", ["Masks", *sets], masks),
            _table_11(self),
            "![figure4](figure4.png)\n\n![figure7](figure7.png)\n",
            _beyond(self),
            _by_class(self),
            _curves(self),
            claims_table(self.claims()),
        ]

    def claims(self) -> list[Claim]:
        def outcomes(benchmark: str, variant: Variant) -> dict[int, Outcomes]:
            return {c.held_out: c.outcomes for c in self.of(benchmark, variant) if c.outcomes}

        claims = []
        for text, one, other, least in _CLAIMS:
            for name in (*_CLASSES, _SHADED):
                first, second = _papers(name, one), _papers(name, other)
                claim = Claim(text=text, where=name, paper=first and second and first - second, least=least)
                claim = claim.tested(outcomes(name, one), outcomes(name, other))
                claims += [claim] if claim.interval or claim.paper is not None else []
        return claims

    def figures(self) -> dict[str, Figure]:
        """Shaded aerial segmentation with and without noise, and against ε."""
        methods = {name: (variant, variant.private()) for name, variant in presets.FEDERATED.items()}
        epsilons = {f"ε = {each}": (FEDAVG.private(each), WHOLE.private(each)) for each in presets.EPSILONS}
        return {
            "figure4.png": _bars(self, methods, "no DP", "ε = 4 for each farm"),
            "figure7.png": _bars(self, epsilons, "FedAvg", "PrivAgriVolt"),
        }


def _papers(benchmark: str, variant: Variant) -> float | None:
    """The paper's figure, if it has one. It has only one level of noise, which stands for any."""
    figures = {
        METHODS[name]: row[[*PAPER_BENCHMARKS].index(benchmark)] for name, row in PAPER_TABLE_6.items()
    }
    if benchmark == _SHADED:
        figures |= zip(_PARTS, PAPER_TABLE_8, strict=True)
    if benchmark in (sets := ("PlantDoc-AV", _SHADED)):
        figures |= zip(
            presets.MASKS.values(), [row[sets.index(benchmark)] for row in PAPER_TABLE_10], strict=True
        )
    return figures.get(variant.private() if variant.epsilon else variant)


def _bars(study: AgrivoltStudy, pairs: dict[str, tuple[Variant, Variant]], first: str, second: str) -> Figure:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    groups = {name: [[*study.scores(_SHADED, each).values()] for each in pairs[name]] for name in pairs}
    axes.legend(handles=paired_bars(axes, groups, {first: "#0072b2", second: "#e69f00"}, 1), frameon=False)
    axes.set(ylim=(0, 100), ylabel=f"mIoU (%), preset {study.preset}")
    return figure


def _introduction(study: AgrivoltStudy) -> str:
    def described(settings: Settings) -> str:
        work = f"{settings.local_steps} steps" if settings.local_steps else f"{settings.local_epochs} epochs"
        network = f"`{settings.network}` at {settings.size} px"
        return f"{network}; {settings.rounds} rounds of {work}; batch {settings.batch}"

    nine, one = (epsilon_of(cost_of(decaying(200)) / farms, 1e-5) for farms in (FARMS - 1, 1))
    hardware = "; ".join(sorted({cell.hardware for cell in study.cells if cell.hardware}))
    spent = ", ".join(f"{each:g}" for each in sorted({round(c.epsilon, 2) for c in study.cells if c.epsilon}))
    return f"""# The agrivolt study

Preset `{study.preset}`: {len(study.cells)} cells done in {sum(c.seconds for c in study.cells) / 60:.1f} \
minutes, {study.cells_left} left.

- The shadows are rendered. No real agrivoltaic photo has been tried.
- Accuracy on classes: {described(study.classes)}.
- mIoU on `{study.sets.get("aerial", "no set")}`, as the aerial set: DeepLabV3+ on {described(study.masks)}.
- The pool takes as many steps as the nine farms together, at {study.pooled_rate:.2g} times their rate.
- The cells were trained on: {hardware or "not recorded"}.
- Scores are percentages, as means over the held-out farms: up to \
{len({c.held_out for c in study.cells})} of {FARMS}.
- Figures in brackets are the paper's: ResNet-50, 200 rounds, and Agriculture-Vision as the aerial set.
- DP protects a whole farm, at δ = 1e-5. True ε of the cells run: {spent or "none"}.
- The paper's "ε ≈ 4" is truly {nine:.1f} with nine farms' noise in the sum, and {one:.1f} with one farm's.
"""


def _table_5(study: AgrivoltStudy) -> Table:
    rows = []
    for cost in study.costs:
        ours = (cost.parameters / 1e6, cost.multiplications / 1e9, cost.seconds * 1e3, cost.parameters * 4e-6)
        paper = PAPER_TABLE_5.get((cost.part, cost.size), ("-",) * 4)
        figures = (f"{a:.{digits}f} ({b})" for a, b, digits in zip(ours, paper, (2, 2, 0, 2), strict=True))
        rows.append([cost.part, str(cost.size), *figures])
    header = ["Part", "Pixels", "Million parameters", "GMAC", "Milliseconds", "MB each way"]
    return Table("Table 5. Overhead", "Times are for one thread, on different machines.", header, rows)


def _compared(
    study: AgrivoltStudy,
    variants: Mapping[str, Variant],
    sets: Collection[str],
    paper: Iterable[Iterable[float | None]],
) -> list[list[str]]:
    """A row for each variant and a column for each set, with the paper's figure in brackets."""
    rows, most = [], len({cell.held_out for cell in study.cells})

    def mean(scores: dict[int, float]) -> str:
        return percent([*scores.values()]) + (
            f" at {len(scores)} of {most} farms" if 0 < len(scores) < most else ""
        )

    for (name, variant), figures in zip(variants.items(), paper, strict=True):
        ours = (mean(study.scores(each, variant)) for each in sets)
        rows.append([name, *(f"{a} ({b})" if b else a for a, b in zip(ours, figures, strict=True))])
    return rows


def _table_7(study: AgrivoltStudy) -> Table:
    differences = {
        "Over FedBN, no DP": ("PrivAgriVolt, no DP", "FedBN"),
        "Over FedAvg, with DP": ("PrivAgriVolt + DP", "FedAvg + DP"),
        "Lost to DP": ("PrivAgriVolt, no DP", "PrivAgriVolt + DP"),
    }

    def difference(at: int, benchmark: str, first: str, second: str) -> str:
        one, other = (study.scores(benchmark, METHODS[name]) for name in (first, second))
        gaps = [100 * (one[farm] - other[farm]) for farm in one.keys() & other.keys()]
        paper = PAPER_TABLE_6[first][at] - PAPER_TABLE_6[second][at]
        return f"{f'{fmean(gaps):+z.1f}' if gaps else NOT_RUN} ({paper:+.1f})"

    rows = [
        [name, *(difference(at, name, *pair) for pair in differences.values())]
        for at, name in enumerate(PAPER_BENCHMARKS)
    ]
    return Table("Table 7. PrivAgriVolt's gains", "In points.", ["Set", *differences], rows)


def _table_11(study: AgrivoltStudy) -> Table:
    rows = []
    for clip, paper in zip(presets.CLIPS, PAPER_TABLE_11, strict=True):
        seeds = [study.scores(_SHADED, presets.FULL._replace(clip=clip, seed=seed)) for seed in presets.SEEDS]
        means = [fmean(each.values()) for each in seeds if each]
        rows.append([f"{clip:g}", f"{percent(means, spread=True)} ({paper})", str(len(means))])
    note = "mIoU at ε = 4; ± is the standard deviation over seeds."
    return Table("Table 11. Clipping norms", note, ["Norm", _SHADED, "Seeds"], rows)


def _beyond(study: AgrivoltStudy) -> Table:
    variants = presets.CLOSED_FORM | presets.NOISE
    rows = _compared(study, variants, _CLASSES, [[None] * len(_CLASSES)] * len(variants))
    note = "Accuracy. `oneshot` leaves the same network frozen, and meets one shade on each training photo."
    return Table("One round in closed form, and both levels of noise", note, ["Method", *_CLASSES], rows)


def _by_class(study: AgrivoltStudy) -> Table:
    rows = []
    for benchmark in presets.BENCHMARKS:
        for name, variant in METHODS.items():
            cells = study.of(benchmark, variant)
            if classes := dict.fromkeys(each for cell in cells for each in cell.iou):
                ious = (
                    f"{each} {percent([c.iou[each] for c in cells if each in c.iou])}" for each in classes
                )
                rows.append([benchmark, name, str(sum(cell.photos for cell in cells)), ", ".join(ious)])
    return Table("IoU by class", "At the masks' own size.", ["Set", "Method", "Photos", "IoU"], rows)


def _curves(study: AgrivoltStudy) -> Table:
    rows = []
    for benchmark in presets.BENCHMARKS:
        for name, variant in METHODS.items():
            if cells := [cell for cell in study.of(benchmark, variant) if cell.curve]:
                curve = {count: fmean(cell.curve[count] for cell in cells) for count in cells[0].curve}
                rows.append([benchmark, name, curve_of(curve), percent([cell.score for cell in cells])])
    note = "At the held-out farms, after so many rounds. Nothing is chosen by it."
    return Table("Learning curves", note, ["Set", "Method", "On the way", "At the end"], rows)
