"""The rice study's results, as the paper's Tables 2 to 7 and Figure 6, with its figures beside ours."""

from collections import Counter
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from pydantic import BaseModel

from leafcoop.data.examples import FOLDS
from leafcoop.errors import Problem
from leafcoop.model.scores import Scores
from leafcoop.studies.claims import Claim, Outcomes, claims_table
from leafcoop.studies.rice.presets import FEDERATED, LARGE_ONLY, METHODS, MODELS, NETWORKS, Settings
from leafcoop.studies.rice.splits import SPLITS, Split
from leafcoop.studies.runner import Results
from leafcoop.studies.tables import NOT_RUN, Table, curve_of, paired_bars, percent

ALL = "all"

_MEASURES = {
    "accuracy": "Accuracy",
    "weighted_precision": "Weighted precision",
    "weighted_recall": "Weighted recall",
    "weighted_f1": "Weighted F1",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_f1": "Macro F1",
    "photograph_accuracy": "Accuracy, each photograph once",
}
_HEADER = ["Folds", *_MEASURES.values(), "The paper's accuracy / precision / recall / F1"]
_BEST = ("adsnn-bo", "pt-fedavg-50")
_PANELS = [("mobilenetv2", "fedavg"), ("adsnn-bo", "fedavg"), ("frozen", "fedavg"), ("frozen", "oneshot")]
_COLOURS = {"split by file": "#e69f00", "split by photograph": "#0072b2"}
_CLAIMS = [
    ("Pooling beats FedAvg, for MobileNetV2", ("mobilenetv2", "pooled"), ("mobilenetv2", "fedavg")),
    ("ADSNN-BO beats MobileNetV2, by FedAvg", ("adsnn-bo", "fedavg"), ("mobilenetv2", "fedavg")),
    *(
        (f"FedAvg beats {name}, for {MODELS[model]}", (model, "fedavg"), (model, method))
        for name, method in (("q-FedAvg", "qfedavg"), ("LF-FedAvg", "lf-fedavg"))
        for model in NETWORKS
    ),
    ("Handing over 10% beats FedAvg, for ADSNN-BO", ("adsnn-bo", "pt-fedavg-10"), ("adsnn-bo", "fedavg")),
    ("Handing over 50% beats FedAvg, for ADSNN-BO", _BEST, ("adsnn-bo", "fedavg")),
    ("Handing over 50% beats 10%, for ADSNN-BO", _BEST, ("adsnn-bo", "pt-fedavg-10")),
]
"""Each with the run that it puts ahead, and the other."""

# The paper's own figures. Scores are accuracy, precision, recall and F1, in percent.
_ByFarm = Mapping[str, Sequence[float]]
PAPER_COUNTS = {
    "farm1": {"bacterial blight": 40, "brown spot": 40, "leaf smut": 40},
    "farm2": {"blast": 1440, "bacterial blight": 1584, "brown spot": 1600, "tungro": 1308},
    "farm3": {"blast": 779, "brown spot": 523, "healthy": 1488, "hispa": 565},
    "farm4": {"blast": 57, "bacterial blight": 82, "brown spot": 96},
    "farm5": {"blast": 272, "bacterial blight": 283, "brown spot": 139, "leaf scald": 217},
}
PAPER_TABLE_3 = {
    "all": (94.07, 87.13, 85.78, 86.21),
    "farm1": (99.92, 99.92, 99.91, 99.92),
    "farm2": (93.13, 86.84, 85.83, 85.76),
    "farm3": (94.73, 86.47, 84.61, 85.44),
    "farm4": (93.04, 89.65, 89.43, 89.41),
    "farm5": (93.03, 89.70, 89.48, 89.49),
}
PAPER_TABLE_4 = {
    "farm1": (2.09, 1.39, 2.09, 1.67),
    "farm4": (26.08, 34.06, 35.66, 19.49),
    "farm5": (30.53, 14.48, 26.90, 14.70),
}
PAPER_TABLE_5 = {
    ("mobilenetv2", "fedavg"): (61.09, 61.09, 61.09, 61.09),
    ("mobilenetv2", "qfedavg"): (21.52, 23.18, 21.52, 18.04),
    ("mobilenetv2", "lf-fedavg"): (50.48, 54.11, 50.48, 48.79),
    ("mobilenetv2", "pt-fedavg-10"): (61.09, 63.09, 61.09, 59.34),
    ("mobilenetv2", "pt-fedavg-30"): (59.60, 62.36, 59.60, 57.66),
    ("mobilenetv2", "pt-fedavg-50"): (61.16, 62.19, 61.16, 59.51),
    ("adsnn-bo", "fedavg"): (70.66, 72.60, 70.66, 71.03),
    ("adsnn-bo", "qfedavg"): (32.36, 31.56, 32.81, 31.64),
    ("adsnn-bo", "lf-fedavg"): (64.79, 68.73, 64.79, 64.04),
    ("adsnn-bo", "pt-fedavg-10"): (80.19, 78.70, 80.19, 78.47),
    ("adsnn-bo", "pt-fedavg-30"): (81.77, 81.95, 81.77, 79.68),
    ("adsnn-bo", "pt-fedavg-50"): (83.14, 84.14, 83.14, 82.17),
}
# Each farm's five folds.
PAPER_TABLE_6 = {
    "farm1": [
        (66.66, 55.55, 66.66, 60.00),
        (66.66, 60.00, 66.66, 62.96),
        (50.00, 60.00, 50.00, 51.85),
        (66.66, 50.00, 66.66, 55.55),
        (66.66, 50.00, 66.66, 55.55),
    ],
    "farm2": [(100.0, 100.0, 100.0, 100.0)] * 5,
    "farm3": [
        (39.40, 43.40, 39.40, 35.12),
        (65.37, 70.87, 65.37, 59.11),
        (64.47, 71.12, 64.47, 66.39),
        (65.67, 66.57, 65.67, 65.46),
        (71.68, 73.58, 71.68, 71.31),
    ],
    "farm4": [(100.0, 100.0, 100.0, 100.0)] * 5,
    "farm5": [
        (30.00, 25.57, 30.00, 24.11),
        (50.90, 50.39, 50.90, 46.98),
        (55.45, 57.30, 55.45, 52.37),
        (60.00, 58.12, 60.00, 55.62),
        (79.04, 83.15, 79.04, 80.13),
    ],
}
PAPER_TABLE_7 = {
    "all": (83.14, 84.13, 83.14, 82.17),
    "farm1": (63.33, 55.11, 63.33, 57.18),
    "farm2": (100.0, 100.0, 100.0, 100.0),
    "farm3": (61.32, 65.11, 61.32, 59.48),
    "farm4": (100.0, 100.0, 100.0, 100.0),
    "farm5": (55.08, 54.91, 55.08, 51.84),
}


class Measured(BaseModel, frozen=True):
    """One model, trained by one method and scored on one test fold."""

    model: str
    method: str
    split: Split
    fold: int
    encoder: str
    lr: float | None
    photos_handed_over: int
    seconds: float
    """With any search that this cell was the first to need."""
    scores: dict[str, Scores]
    """For `all`, and for each farm that has photos in the test fold."""
    outcomes: Outcomes | None = None
    """This and the rest are of a network."""
    curve: dict[int, float] = {}
    """Accuracy on the test fold after so many updates. Nothing is chosen by it."""
    hardware: str | None = None


class RiceStudy(Results, frozen=True):
    encoder: str | None
    frozen: Settings | None
    networks: Settings
    files: dict[str, dict[str, int]]
    """By farm, then by class."""
    photographs: dict[str, dict[str, int]]
    large_farms: tuple[str, ...]
    cells: tuple[Measured, ...]
    cells_left: int
    problems: tuple[Problem, ...]

    def folds(self, model: str, method: str, split: Split, farm: str = ALL) -> dict[int, Scores]:
        return {
            cell.fold: cell.scores[farm]
            for cell in self.cells
            if (cell.model, cell.method, cell.split) == (model, method, split) and farm in cell.scores
        }

    def page(self) -> list[str | Table]:
        by_split = (_table_3, _table_4, _table_5, _table_6, _table_7)
        tables = [_table_2(self), *(table(self, split) for table in by_split for split in SPLITS)]
        return [
            _introduction(self),
            *tables,
            _figure_6(self),
            "![Each farm's accuracy](figure6.png)\n",
            _curves(self),
            claims_table(self.claims()),
        ]

    def claims(self) -> list[Claim]:
        def outcomes(run: tuple[str, str], split: Split) -> dict[int, Outcomes]:
            own = (cell for cell in self.cells if (cell.model, cell.method, cell.split) == (*run, split))
            return {cell.fold: cell.outcomes for cell in own if cell.outcomes}

        paper = {**PAPER_TABLE_5, ("mobilenetv2", "pooled"): PAPER_TABLE_3[ALL]}
        return [
            Claim(text=text, where=f"by {by}", paper=paper[one][0] - paper[other][0]).tested(
                outcomes(one, by), outcomes(other, by)
            )
            for text, one, other in _CLAIMS
            for by in SPLITS
        ]

    def has(self, model: str) -> bool:
        return bool(self.frozen) or model != "frozen"

    def figures(self) -> dict[str, Figure]:
        figure, farms = Figure(figsize=(13, 3.8)), [name for name in self.files if name != ALL]
        runs = [run for run in _PANELS if self.has(run[0])]
        panels = figure.subplots(1, len(runs), sharey=True, gridspec_kw={"left": 0.05, "right": 0.99})
        for axes, (model, method) in zip(panels, runs, strict=True):
            groups = {farm: [_accuracies(self, model, method, by, farm) for by in SPLITS] for farm in farms}
            keys = paired_bars(axes, groups, _COLOURS, 0)
            axes.set(title=f"{MODELS[model]}, {method}", ylim=(0, 110))
        panels[0].set_ylabel(f"Accuracy (%), preset {self.preset}")
        figure.subplots_adjust(bottom=0.18)
        figure.legend(handles=keys, loc="lower center", ncols=2, frameon=False)
        return {"figure6.png": figure}


def _introduction(study: RiceStudy) -> str:
    def described(settings: Settings) -> str:
        rate = f"{settings.lr:g}" if settings.lr else f"a rate chosen in {settings.trials} trials"
        recipe = "; ".join(f"{name} {value}" for name, value in ({"batch": 32} | settings.recipe).items())
        return f"rounds: {settings.rounds}; folds: {settings.folds} of {FOLDS}; SGD at {rate}; {recipe}"

    frozen = "not in this preset"
    if study.frozen:
        frozen = f"`{study.encoder}`, with a head trained from scratch; {described(study.frozen)}"
    hardware = "; ".join(sorted({cell.hardware for cell in study.cells if cell.hardware}))
    minutes = sum(cell.seconds for cell in study.cells) / 60
    return f"""# The rice study

Preset `{study.preset}`: {len(study.cells)} cells done in {minutes:.1f} minutes, {study.cells_left} left.

- Frozen encoder: {frozen}.
- MobileNetV2 and ADSNN-BO: untrained, at {study.networks.size} px; {described(study.networks)}.
- They were trained on: {hardware or "not recorded"}.
- ADSNN-BO is a reconstruction, with settings chosen in {study.networks.trials} trials. No search sees the \
test fold.
- Scores are percentages of files, as means over folds; ± is the folds' standard deviation.
- Split by file, copies of a test photo are trained on. Split by photograph, none is.
- Only figures marked as the paper's are the paper's. They are for five farms, split by file, after 650 \
rounds at 224 px. Ours are for {len(study.files) - 1} farms.
"""


def _table_2(study: RiceStudy) -> Table:
    paper = PAPER_COUNTS | {ALL: dict(sum(map(Counter, PAPER_COUNTS.values()), Counter[str]()))}
    classes = sorted({*study.files[ALL], *paper[ALL]})
    sources = {"files": study.files, "photographs": study.photographs, "the paper's files": paper}
    rows = []
    for farm in _farms(study, paper):
        for what, counts in sources.items():
            if own := counts.get(farm):
                each = [f"{own[name]:,}" if name in own else "-" for name in classes]
                rows.append([farm, what, *each, f"{sum(own.values()):,}"])
    note = "A photograph is a photo with all its copies. One that two farms hold counts once in `all`."
    return Table("Table 2. Photos by farm and class", note, ["Farm", "Count", *classes, "Total"], rows)


def _table_3(study: RiceStudy, split: Split) -> Table:
    runs = {("mobilenetv2", "pooled"): PAPER_TABLE_3, ("frozen", "pooled"): {}, ("frozen", "oneshot"): {}}
    note = "`pooled` trains in one place on all farms' photos. `oneshot` hands over none."
    return _by_farm(study, split, "Table 3. All photos pooled", note, runs)


def _table_4(study: RiceStudy, split: Split) -> Table:
    runs = {
        ("mobilenetv2", "pooled" + LARGE_ONLY): PAPER_TABLE_4,
        ("frozen", "pooled" + LARGE_ONLY): {},
        ("frozen", "oneshot" + LARGE_ONLY): {},
    }
    note = (
        f"Each fold trains on four fifths of {' and '.join(study.large_farms)}, and scores all photos of the "
        "other farms. Split by photograph, it also leaves out the photographs that those farms hold."
    )
    return _by_farm(study, split, "Table 4. Trained on the large farms only", note, runs, study.large_farms)


def _table_5(study: RiceStudy, split: Split) -> Table:
    runs = [(model, method) for model in NETWORKS for method in (*FEDERATED, "pooled", "alone")]
    rows = []
    for run in runs + [("frozen", method) for method in METHODS if study.frozen]:
        handed = [c.photos_handed_over for c in study.cells if (c.model, c.method, c.split) == (*run, split)]
        mean = f"{sum(handed) / len(handed):,.0f}" if handed else NOT_RUN
        scores = _scores(study, run, split, ALL, {ALL: PAPER_TABLE_5.get(run, ())})
        rows.append([MODELS[run[0]], run[1], mean, *scores])
    note = (
        "The number after `pt-fedavg` is the percentage handed over. `alone` scores each farm by a model of "
        "its own, which knows only that farm's classes. `fedbn` is scored with the farms' average BatchNorm."
    )
    header = ["Model", "Method", "Files handed over", *_HEADER]
    return Table(f"Table 5. Methods, split by {split}", note, header, rows)


def _table_6(study: RiceStudy, split: Split) -> Table:
    rows = []
    for run, paper in {_BEST: PAPER_TABLE_6, ("frozen", "oneshot"): {}}.items():
        for farm in _farms(study, paper)[:-1] if study.has(run[0]) else ():
            folds = study.folds(*run, split, farm)
            for at, (measure, title) in enumerate(_MEASURES.items()):
                ours = {fold: [getattr(each, measure)] for fold, each in folds.items()}
                theirs = [each[at] for each in paper.get(farm, []) if at < len(each)]
                each_fold = [percent(ours.get(fold, [])) for fold in range(FOLDS)]
                mean = percent([share for (share,) in ours.values()])
                rows.append([MODELS[run[0]], run[1], farm, title, *each_fold, mean, _theirs(theirs)])
    folds_header = [f"Fold {number + 1}" for number in range(FOLDS)]
    header = ["Model", "Method", "Farm", "Score", *folds_header, "Mean", "The paper's five folds"]
    note = "Our folds are not the paper's, so compare their spread, not fold with fold."
    return Table(f"Table 6. Each farm and fold, split by {split}", note, header, rows)


def _table_7(study: RiceStudy, split: Split) -> Table:
    runs = {_BEST: PAPER_TABLE_7, ("frozen", "pt-fedavg-50"): {}, ("frozen", "oneshot"): {}}
    note = "`all` scores the farms' test photos together. The paper's is an average weighted by farm size."
    return _by_farm(study, split, "Table 7. Each farm, with half the photos handed over", note, runs)


def _figure_6(study: RiceStudy) -> Table:
    farms = _farms(study, {})
    rows = [
        [MODELS[model], method, by, *(percent(_accuracies(study, model, method, by, farm)) for farm in farms)]
        for model, method in _PANELS
        if study.has(model)
        for by in SPLITS
    ]
    note = "The paper gives this one only as a picture, so it has no figures to put beside ours."
    return Table("Figure 6. Each farm's accuracy", note, ["Model", "Method", "Split by", *farms], rows)


def _curves(study: RiceStudy) -> Table:
    rows = [
        [MODELS[c.model], c.method, c.split, curve_of(c.curve), percent([c.scores[ALL].accuracy])]
        for c in study.cells
        if c.curve and not c.fold
    ]
    note = "Accuracy on the first test fold, after so many updates. Nothing is chosen by it."
    return Table("Learning curves", note, ["Model", "Method", "Split by", "On the way", "At the end"], rows)


def _by_farm(
    study: RiceStudy,
    split: Split,
    title: str,
    note: str,
    runs: Mapping[tuple[str, str], _ByFarm],
    without: Sequence[str] = (),
) -> Table:
    rows = [
        [MODELS[run[0]], run[1].removesuffix(LARGE_ONLY), farm, *_scores(study, run, split, farm, paper)]
        for run, paper in runs.items()
        for farm in _farms(study, paper)
        if farm not in without and study.has(run[0])
    ]
    return Table(f"{title}, split by {split}", note, ["Model", "Method", "Farm", *_HEADER], rows)


def _scores(study: RiceStudy, run: tuple[str, str], split: Split, farm: str, paper: _ByFarm) -> list[str]:
    folds = study.folds(*run, split, farm).values()
    ours = [percent([getattr(each, name) for each in folds], spread=name == "accuracy") for name in _MEASURES]
    return [str(len(folds)), *ours, _theirs(paper.get(farm, []))]


def _accuracies(study: RiceStudy, model: str, method: str, split: Split, farm: str) -> list[float]:
    return [each.accuracy for each in study.folds(model, method, split, farm).values()]


def _theirs(figures: Sequence[float]) -> str:
    return " / ".join(f"{each:.2f}" for each in figures) or "-"


def _farms(study: RiceStudy, paper: Mapping[str, object]) -> list[str]:
    """Ours and the paper's, then `all`."""
    return [*sorted({*study.files, *paper} - {ALL}), ALL]
