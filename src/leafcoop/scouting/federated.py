"""The farms' counts in one sum, with a row for each pool of farms.

Every farm sends the whole of each array, with zeros outside its own pool, so that all share masks and noise.
"""

import math
from functools import partial

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import Plan
from leafcoop.federation.round import Round
from leafcoop.federation.schedule import RoundSchedule, with_noise
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.fixed_point import length_of
from leafcoop.privacy.ledger import SCOUTING_ROUND
from leafcoop.scouting.counts import ANSWERS, UNSURE, count_shapes, counts_of
from leafcoop.scouting.pools import Survey
from leafcoop.sums import Arrays, Shapes

TRENDS = "trends"
"""Stands in a plan where a training run has its method."""
SCALES = {ANSWERS: 0.9, UNSURE: math.sqrt(1 - 0.9**2)}
"""Under noise. A photograph adds 1 to at most one value of each array, so its whole vector has length 1."""
_MAX_VALUES = 2_000_000


def trends_plan(classes: int) -> Plan:
    return Plan(method=TRENDS, classes=classes, features=3)


def trends_schedule(plan: Plan, privacy: PrivacyConfig, survey: Survey, farm: str | None) -> RoundSchedule:
    """`farm` is whose step it is, or None at the hub."""
    if plan != trends_plan(plan.classes) or privacy.unit == "farm":
        raise LeafcoopError("`trends` trains nothing, and its noise can protect only a photograph.")
    one = count_shapes(len(survey.weeks), plan.classes)
    shapes = {name: (len(survey.pools), *shape) for name, shape in one.items()}
    if length_of(shapes) > _MAX_VALUES:
        raise LeafcoopError(f"Each farm would send over {_MAX_VALUES:,} counts. Give fewer --weeks.")
    scales = SCALES if privacy.noise else dict.fromkeys(SCALES, 1.0)
    step = partial(_upload, survey, farm, shapes, scales)
    only = Round(SCOUTING_ROUND, {}, step, shapes, partial(_unscaled, scales), "sums", 1)
    return RoundSchedule(plan, privacy, *with_noise([only], privacy))


def _upload(
    survey: Survey,
    farm: str | None,
    shapes: Shapes,
    scales: dict[str, float],
    own: Examples,
    received: Arrays,
) -> Arrays:
    counts = counts_of(own, survey.weeks, shapes[ANSWERS][-1])
    is_own = np.array([(farm in pool.farms) & np.isin(survey.weeks, pool.weeks) for pool in survey.pools])
    return {name: scales[name] * is_own[..., None] * counts[name] for name in shapes}


def _unscaled(scales: dict[str, float], state: Arrays, total: Arrays) -> Arrays:
    return {name: total[name] / scale for name, scale in scales.items()}
