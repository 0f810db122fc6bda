"""The paper's Tables 5 to 11, with its figures beside ours."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from leafcoop.privacy.accounting import cost_of, decaying, epsilon_of
from leafcoop.studies.agrivolt import presets, published
from leafcoop.studies.agrivolt.figures import FIGURES
from leafcoop.studies.agrivolt.presets import BENCHMARKS, FARMS, FULL, METHODS, Effort, Variant
from leafcoop.studies.agrivolt.results import AgrivoltStudy
from leafcoop.studies.tables import NOT_RUN, Table, percent

_SHADED = "Aerial-AV"


def write_up(study: AgrivoltStudy) -> str:
    tables = [
        _table_5(study),
        _table_6(study),
        _table_7(study),
        _on_shaded(study, "Table 8. The parts, added in turn", presets.PARTS, published.TABLE_8),
        _on_shaded(study, "Table 9. Noise schedules at ε = 4", presets.SCHEDULES, published.TABLE_9),
        _table_10(study),
        _table_11(study),
    ]
    figures = [f"![{name.removesuffix('.png')}]({name})\n" for name in FIGURES]
    return "\n".join([_introduction(study), *(each.markdown() for each in tables), *figures])


def _introduction(study: AgrivoltStudy) -> str:
    def settings(effort: Effort) -> str:
        work = f"{effort.local_steps} steps" if effort.local_steps else f"{effort.local_epochs} epochs"
        return (
            f"`{effort.network}` at {effort.size} px; {effort.rounds} rounds of {work}; batch {effort.batch}"
        )

    nine, one = (epsilon_of(cost_of(decaying(200)) / farms, 1e-5) for farms in (FARMS - 1, 1))
    spent = ", ".join(f"{each:g}" for each in sorted({round(c.epsilon, 2) for c in study.cells if c.epsilon}))
    return f"""# The agrivolt study

Preset `{study.preset}`: {len(study.cells)} cells done in {sum(c.seconds for c in study.cells) / 60:.1f} \
processor minutes, {study.cells_left} left.

- The shadows are rendered. No real agrivoltaic photo has been tried.
- Accuracy on classes: {settings(study.classes)}.
- mIoU on `{study.sets.get("aerial", "no set")}`, as the aerial set: DeepLabV3+ on {settings(study.masks)}.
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
        paper = published.TABLE_5.get((cost.part, cost.size), ("-",) * 4)
        figures = (f"{a:.{digits}f} ({b})" for a, b, digits in zip(ours, paper, (2, 2, 0, 2), strict=True))
        rows.append([cost.part, str(cost.size), *figures])
    header = ["Part", "PixelStore", "Million parameters", "GMAC", "Milliseconds", "MB each way"]
    return Table(
        "Table 5. Overhead", study.preset, "Times are for one thread, on different machines.", header, rows
    )


def _table_6(study: AgrivoltStudy) -> Table:
    rows = [
        [
            name,
            *(
                _beside(study, *pair, variant)
                for pair in zip(BENCHMARKS, published.TABLE_6[name], strict=True)
            ),
        ]
        for name, variant in METHODS.items()
    ]
    note = (
        "PrivAgriVolt is given the renderer's masks. FedBN is scored with the nine farms' average BatchNorm."
    )
    return Table("Table 6. Methods", study.preset, note, ["Method", *BENCHMARKS], rows)


def _table_7(study: AgrivoltStudy) -> Table:
    differences = {
        "Over FedBN, no DP": ("PrivAgriVolt, no DP", "FedBN"),
        "Over FedAvg, with DP": ("PrivAgriVolt + DP", "FedAvg + DP"),
        "Lost to DP": ("PrivAgriVolt, no DP", "PrivAgriVolt + DP"),
    }

    def difference(at: int, benchmark: str, first: str, second: str) -> str:
        one, other = (study.scores(benchmark, METHODS[name]) for name in (first, second))
        gaps = [100 * (one[farm] - other[farm]) for farm in one.keys() & other.keys()]
        paper = published.TABLE_6[first][at] - published.TABLE_6[second][at]
        return f"{f'{fmean(gaps):+.1f}' if gaps else NOT_RUN} ({paper:+.1f})"

    rows = [
        [name, *(difference(at, name, *pair) for pair in differences.values())]
        for at, name in enumerate(BENCHMARKS)
    ]
    return Table("Table 7. PrivAgriVolt's gains", study.preset, "In points.", ["Set", *differences], rows)


def _on_shaded(
    study: AgrivoltStudy, title: str, variants: Mapping[str, Variant], paper: Iterable[float]
) -> Table:
    rows = [
        [name, _beside(study, _SHADED, theirs, variant)]
        for (name, variant), theirs in zip(variants.items(), paper, strict=True)
    ]
    return Table(title, study.preset, "mIoU.", ["Variant", _SHADED], rows)


def _table_10(study: AgrivoltStudy) -> Table:
    sets = ("PlantDoc-AV", _SHADED)
    rows = [
        [name, *(_beside(study, *pair, variant) for pair in zip(sets, paper, strict=True))]
        for (name, variant), paper in zip(presets.MASKS.items(), published.TABLE_10, strict=True)
    ]
    return Table(
        "Table 10. Shade masks", study.preset, "In training and in the test.", ["Masks", *sets], rows
    )


def _table_11(study: AgrivoltStudy) -> Table:
    rows = []
    for clip, paper in zip(presets.CLIPS, published.TABLE_11, strict=True):
        seeds = [study.scores(_SHADED, FULL._replace(clip=clip, seed=seed)) for seed in presets.SEEDS]
        means = [fmean(each.values()) for each in seeds if each]
        rows.append([f"{clip:g}", f"{percent(means, spread=True)} ({paper})", str(len(means))])
    note = "mIoU at ε = 4; ± is the standard deviation over seeds."
    return Table("Table 11. Clipping norms", study.preset, note, ["Norm", _SHADED, "Seeds"], rows)


def _beside(study: AgrivoltStudy, benchmark: str, paper: float, variant: Variant) -> str:
    return f"{percent(list(study.scores(benchmark, variant).values()))} ({paper})"
