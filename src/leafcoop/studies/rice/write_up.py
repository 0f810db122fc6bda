"""The paper's Tables 2 to 7, with its figures beside ours."""

from collections import Counter
from collections.abc import Mapping, Sequence

from leafcoop.data.examples import FOLDS
from leafcoop.studies.rice import published
from leafcoop.studies.rice.figure import PANELS
from leafcoop.studies.rice.presets import FEDERATED, LARGE_ONLY, METHODS, MODELS, NETWORKS, Effort
from leafcoop.studies.rice.results import ALL, RiceStudy
from leafcoop.studies.splits import SPLITS, Split
from leafcoop.studies.tables import NOT_RUN, Table, percent

FIGURE = "figure6.png"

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


def write_up(study: RiceStudy) -> str:
    tables = [_table_2(study)]
    for table in (_table_3, _table_4, _table_5, _table_6, _table_7):
        tables += [table(study, split) for split in SPLITS]
    parts = [_introduction(study), *(each.markdown() for each in [*tables, _figure_6(study)])]
    return "\n".join([*parts, f"![Each farm's accuracy]({FIGURE})\n"])


def _introduction(study: RiceStudy) -> str:
    def settings(effort: Effort) -> str:
        rate = f"{effort.lr:g}" if effort.lr else f"a rate chosen in {effort.trials} trials"
        return f"rounds: {effort.rounds}; folds: {effort.folds} of {FOLDS}; SGD at {rate}; batch 32"

    minutes = sum(cell.seconds for cell in study.cells) / 60
    return f"""# The rice study

Preset `{study.preset}`: {len(study.cells)} cells done in {minutes:.1f} minutes, {study.cells_left} left.

- Frozen encoder: `{study.encoder}`, with a head trained from scratch; {settings(study.frozen)}.
- MobileNetV2 and ADSNN-BO: untrained, at {study.networks.size} px; {settings(study.networks)}.
- ADSNN-BO is a reconstruction, with settings chosen in {study.networks.trials} trials. No search sees the \
test fold.
- Scores are percentages of files, as means over folds; ± is the folds' standard deviation.
- Split by file, copies of a test photo are trained on. Split by photograph, none is.
- Only figures marked as the paper's are the paper's. They are for five farms, split by file, after 650 \
rounds at 224 px. Ours are for {len(study.files) - 1} farms.
"""


def _table_2(study: RiceStudy) -> Table:
    paper = published.COUNTS | {ALL: dict(sum(map(Counter, published.COUNTS.values()), Counter[str]()))}
    classes = sorted({*study.files[ALL], *paper[ALL]})
    sources = {"files": study.files, "photographs": study.photographs, "the paper's files": paper}
    rows = []
    for farm in _farms(study, paper):
        for what, counts in sources.items():
            if own := counts.get(farm):
                each = [f"{own[name]:,}" if name in own else "-" for name in classes]
                rows.append([farm, what, *each, f"{sum(own.values()):,}"])
    note = "A photograph is a photo with all its copies. One that two farms hold counts once in `all`."
    return Table(
        "Table 2. Photos by farm and class", study.preset, note, ["Farm", "Count", *classes, "Total"], rows
    )


def _table_3(study: RiceStudy, split: Split) -> Table:
    runs = {("mobilenetv2", "pooled"): published.TABLE_3, ("frozen", "pooled"): {}, ("frozen", "oneshot"): {}}
    note = "`pooled` trains in one place on all farms' photos. `oneshot` hands over none."
    return _by_farm(study, split, "Table 3. All photos pooled", note, runs)


def _table_4(study: RiceStudy, split: Split) -> Table:
    runs = {
        ("mobilenetv2", "pooled" + LARGE_ONLY): published.TABLE_4,
        ("frozen", "pooled" + LARGE_ONLY): {},
        ("frozen", "oneshot" + LARGE_ONLY): {},
    }
    note = (
        f"Each fold trains on four fifths of {' and '.join(study.large_farms)}, and scores all photos of the "
        "other farms. Split by photograph, it also leaves out the photographs that those farms hold."
    )
    return _by_farm(study, split, "Table 4. Trained on the large farms only", note, runs, study.large_farms)


def _table_5(study: RiceStudy, split: Split) -> Table:
    runs = [(model, method) for model in NETWORKS for method in FEDERATED]
    rows = []
    for run in runs + [("frozen", method) for method in METHODS]:
        handed = [c.photos_handed_over for c in study.cells if (c.model, c.method, c.split) == (*run, split)]
        mean = f"{sum(handed) / len(handed):,.0f}" if handed else NOT_RUN
        rows.append(
            [MODELS[run[0]], run[1], mean, *_scores(study, run, split, ALL, published.TABLE_5.get(run))]
        )
    note = (
        "The number after `pt-fedavg` is the percentage handed over. `alone` scores each farm by a head of "
        "its own, which knows only that farm's classes. `fedbn` is scored with the farms' average BatchNorm."
    )
    header = ["Model", "Method", "Files handed over", *_HEADER]
    return Table(f"Table 5. Methods, split by {split}", study.preset, note, header, rows)


def _table_6(study: RiceStudy, split: Split) -> Table:
    rows = []
    for run, paper in {_BEST: published.TABLE_6, ("frozen", "oneshot"): {}}.items():
        for farm in _farms(study, paper)[:-1]:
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
    return Table(f"Table 6. Each farm and fold, split by {split}", study.preset, note, header, rows)


def _table_7(study: RiceStudy, split: Split) -> Table:
    runs = {_BEST: published.TABLE_7, ("frozen", "pt-fedavg-50"): {}, ("frozen", "oneshot"): {}}
    note = "`all` scores the farms' test photos together. The paper's is an average weighted by farm size."
    return _by_farm(study, split, "Table 7. Each farm, with half the photos handed over", note, runs)


def _figure_6(study: RiceStudy) -> Table:
    farms = _farms(study, {})
    rows = [
        [MODELS[model], method, split]
        + [percent([s.accuracy for s in study.folds(model, method, split, farm).values()]) for farm in farms]
        for model, method in PANELS
        for split in SPLITS
    ]
    note = "The paper gives this one only as a picture, so it has no figures to put beside ours."
    return Table(
        "Figure 6. Each farm's accuracy", study.preset, note, ["Model", "Method", "Split by", *farms], rows
    )


def _by_farm(
    study: RiceStudy,
    split: Split,
    title: str,
    note: str,
    runs: Mapping[tuple[str, str], Mapping[str, Sequence[float]]],
    without: Sequence[str] = (),
) -> Table:
    rows = [
        [
            MODELS[run[0]],
            run[1].removesuffix(LARGE_ONLY),
            farm,
            *_scores(study, run, split, farm, paper.get(farm)),
        ]
        for run, paper in runs.items()
        for farm in _farms(study, paper)
        if farm not in without
    ]
    return Table(
        f"{title}, split by {split}", study.preset, note, ["Model", "Method", "Farm", *_HEADER], rows
    )


def _scores(
    study: RiceStudy, run: tuple[str, str], split: Split, farm: str, paper: Sequence[float] | None
) -> list[str]:
    folds = study.folds(*run, split, farm).values()
    ours = [percent([getattr(each, name) for each in folds], spread=name == "accuracy") for name in _MEASURES]
    return [str(len(folds)), *ours, _theirs(paper or [])]


def _theirs(figures: Sequence[float]) -> str:
    return " / ".join(f"{each:.2f}" for each in figures) or "-"


def _farms(study: RiceStudy, paper: Mapping[str, object]) -> list[str]:
    """Ours and the paper's, then `all`."""
    return [*sorted({*study.files, *paper} - {ALL}), ALL]
