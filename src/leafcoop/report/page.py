"""The training report: one HTML file that needs no network and runs no script.

Figures are worked out here and worded in `templates/`, where a section renders only if its data is there.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, lru_cache
from typing import Literal

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from leafcoop.data.examples import FOLDS
from leafcoop.data.labels import likely_same
from leafcoop.errors import printable
from leafcoop.methods import built_in
from leafcoop.model.mask_scores import NO_SEVERITY
from leafcoop.model.scores import Scores
from leafcoop.report.cautions import cautions
from leafcoop.report.charts import charts_of
from leafcoop.report.findings import FarmFindings, Findings
from leafcoop.report.protection import MODERATE, STRONG, protection_of
from leafcoop.report.review import LeftOut
from leafcoop.report.steps import next_steps
from leafcoop.report.wording import counted, percent
from leafcoop.tasks import task_named

_COMMAND = re.compile(r"`((?:leafcoop|adapt|audit|evaluate|farm|hub|start|train)\b[^`\n]*)`")
_SECTION = re.compile(r'<section id="([\w-]+)"[^>]*>\s*<h2>(.*?)(?:<small>.*?)?</h2>', re.DOTALL)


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


def render(findings: Findings, name: str = "") -> str:
    """`name` is that of the model's folder, where it is known."""
    task, method, farms = task_named(findings.task), built_in().get(findings.method), findings.farms
    page = environment().get_template("private.html" if findings.photos is None else task.report_template)
    models = _models(findings)
    featured = "shared" if "shared" in models else next(iter(models), None)
    return page.render(
        findings=findings,
        adaptable=task.per_photo,
        trained_alone=method and method.baseline and not method.hands_over_photos,
        model_name=name,
        cautions=cautions(findings),
        steps=next_steps(findings),
        protection=protection_of(findings.privacy),
        charts=charts_of(findings),
        gained=_gained(findings),
        farms=farms,
        every_farm=findings.has_every_farm,
        models=models,
        featured=featured,
        scores=models[featured] if featured else None,
        changes=[change for farm in farms.values() if (change := _change(farm.alone, farm.shared))],
        left_out=left_out_of(list(farms.values())) or (findings.review and findings.review.left_out),
        NO_SEVERITY=NO_SEVERITY,
        STRONG=STRONG,
        MODERATE=MODERATE,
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
    environment.filters.update(percent=percent, number="{:,}".format, counted=counted, size=_size)
    environment.filters.update(prose=_prose, contents=_contents, day=_day)
    environment.filters["total"] = lambda counts: sum(counts.values())
    environment.globals.update(
        today=date.today,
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


def _prose(message: str) -> Markup:
    """A message that was written for a terminal, with the commands that it quotes set as code."""
    return Markup(_COMMAND.sub(r"<code>\1</code>", str(escape(printable(message)))))


def _contents(sections: str) -> list[tuple[str, Markup]]:
    """The id and heading of each section of rendered HTML, in which users' text is already escaped."""
    return [(name, Markup(re.sub("<.*?>", "", title).strip())) for name, title in _SECTION.findall(sections)]


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _gained(findings: Findings) -> dict[str, list[str]]:
    """By farm. Another spelling of a class that it has, or gains, is no gain."""
    has_clash = any(problem.kind == "similar_labels" for problem in findings.problems)
    gained: dict[str, list[str]] = {name: [] for name in findings.farms}
    for name, farm in findings.farms.items():
        for new in farm.classes_gained:
            if not (has_clash and any(_alike(new, known) for known in (*farm.classes, *gained[name]))):
                gained[name].append(new)
    return gained


@lru_cache(maxsize=1 << 16)
def _alike(one: str, other: str) -> bool:
    return bool(likely_same({"one": {one}, "other": {other}}))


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


def _size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return counted(count, "byte")


def _encodable(value: object) -> object:
    """A folder's name can hold bytes that are not UTF-8."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
