"""The training report: one HTML file that needs no network and runs no script.

Figures are worked out here and worded in `templates/`, where a section renders only if its data is there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from leafcoop.data.examples import FOLDS
from leafcoop.errors import printable
from leafcoop.methods import built_in
from leafcoop.model.scores import Scores
from leafcoop.report.findings import FarmFindings, Findings, Point
from leafcoop.report.review import LeftOut
from leafcoop.tasks import task_named


@dataclass(frozen=True)
class _Change:
    points: float
    direction: Literal["higher", "lower", "unclear"]


@dataclass(frozen=True)
class _Confusion:
    true: str
    diagnosis: str
    photos: int
    share: float


def render(findings: Findings) -> str:
    task, method, farms = task_named(findings.task), built_in().get(findings.method), findings.farms
    page = environment().get_template("private.html" if findings.photos is None else task.report_template)
    models = _models(findings)
    featured = "shared" if "shared" in models else next(iter(models), None)
    return page.render(
        findings=findings,
        adaptable=task.per_photo,
        trained_alone=method and method.baseline and not method.hands_over_photos,
        charts=_charts(findings.curve),
        farms=farms,
        # A report may hold overall scores and the figures of only some of the farms behind them.
        every_farm=sum(farm.photos for farm in farms.values()) == findings.photos,
        models=models,
        featured=featured,
        scores=models[featured] if featured else None,
        changes=[change for farm in farms.values() if (change := _change(farm.alone, farm.personal))],
        left_out=left_out_of(list(farms.values())) or (findings.review and findings.review.left_out),
    )


@cache
def environment(package: str = "leafcoop.report") -> Environment:
    """The Jinja environment of every page: escaping, the shared filters and `package`'s templates."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("leafcoop.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_encodable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=_percent, number="{:,}".format, counted=_counted, size=_size)
    environment.filters["total"] = lambda counts: sum(counts.values())
    environment.globals.update(
        models_of=_models,
        change_between=_change,
        confusions=_confusions,
        undiagnosed_in=_undiagnosed,
        heat_level=_heat_level,
        FOLDS=FOLDS,
        MOST_FARM_CARDS=24,
        MOST_MATRIX_CLASSES=50,
        MOST_PATHS=50,
        MOST_PROBLEMS=100,
    )
    return environment


def _models(holder: Findings | FarmFindings) -> Mapping[str, Scores]:
    every = {"alone": holder.alone, "shared": holder.shared, "personal": holder.personal}
    return {name: scores for name, scores in every.items() if scores}


def _change(before: Scores | None, after: Scores | None) -> _Change | None:
    """Called higher or lower only if the intervals are apart, which is cautious for paired scores."""
    if before is None or after is None:
        return None
    (old_low, old_high), (low, high) = before.intervals["accuracy"], after.intervals["accuracy"]
    points = 100 * (after.accuracy - before.accuracy)
    return _Change(points, "higher" if low > old_high else "lower" if high < old_low else "unclear")


def left_out_of(farms: Sequence[FarmFindings]) -> LeftOut | None:
    pairs = [(farm.shared, farm.left_out) for farm in farms if farm.shared and farm.left_out]
    if not pairs:
        return None
    photos = sum(without.photos for _, without in pairs)
    included = sum(
        shared.confusion[name].get(name, 0) for shared, without in pairs for name in without.classes
    )
    excluded = sum(without.accuracy * without.photos for _, without in pairs)
    return LeftOut(farms=len(pairs), photos=photos, included=included / photos, excluded=excluded / photos)


def _confusions(scores: Scores) -> list[_Confusion]:
    """The commonest first."""
    found = [
        _Confusion(true, diagnosis, photos, photos / scores.classes[true].photos)
        for true, row in scores.confusion.items()
        for diagnosis, photos in row.items()
        if diagnosis != true
    ]
    return sorted(found, key=lambda each: (-each.photos, -each.share))


def _undiagnosed(scores: Scores) -> int:
    return scores.photos - sum(sum(row.values()) for row in scores.confusion.values())


def _heat_level(share: float) -> int:
    """A matrix cell's colour, 1 to 5. The steps are finest at the low end, where most mistakes are."""
    return 1 + sum(share >= edge for edge in (0.05, 0.15, 0.4, 0.7))


def _percent(share: float) -> str:
    """Rounding never turns nearly all into 100%, nor a few into 0%."""
    value = 100 * share
    if 1e-9 < share < 1 - 1e-9:
        value = min(max(value, 0.1), 99.9)
    return f"{value:.1f}%"


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return _counted(count, "byte")


def _encodable(value: object) -> object:
    """A folder's name can hold bytes that are not UTF-8."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


@dataclass(frozen=True)
class _Chart:
    title: str
    points: str
    start: str
    end: str
    low: str
    high: str
    first: str
    last: str


def _charts(curve: Sequence[Point]) -> list[_Chart]:
    losses = [(point.round, point.loss) for point in curve]
    accuracies = [(point.round, point.accuracy) for point in curve if point.accuracy is not None]
    both = [
        ("Training loss", losses, ".3f"),
        ("Validation accuracy by photograph, as each round began", accuracies, ".1%"),
    ]
    return [_chart(*each) for each in both if each[1]]


def _chart(title: str, series: list[tuple[str, float]], style: str) -> _Chart:
    values = [value for _, value in series]
    low, high = min(values), max(values)
    places = [
        (50 + 340 * at / max(len(values) - 1, 1), 150 - 140 * (value - low) / (high - low or 1))
        for at, value in enumerate(values)
    ]
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in [places[0], *places])
    labels = (format(value, style) for value in (low, high, values[0], values[-1]))
    return _Chart(title, points, series[0][0], series[-1][0], *labels)
