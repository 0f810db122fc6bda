"""A networked run's last round: the sum of what each farm found when it looked over the finished model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from leafcoop.federation.round import Round
from leafcoop.federation.schedule import REVIEW_SHARE, TrainingSchedule
from leafcoop.model.verdict import verdict_of
from leafcoop.report.review import Gains, LeftOut, Review
from leafcoop.sums import Arrays, Shapes

REVIEW = "review"
PAIRED = "paired scores"
"""[not held out from both models or held out, the published one's score, the candidate's]"""


def review_shapes(classes: int, farms: int, *, compared: bool, noised: bool) -> Shapes:
    """Empty if there is nothing to ask."""
    paired = {PAIRED: (2, 2, 2)} if compared else {}
    counts = {"doubts": (2,), "named": (farms,), "unlisted": (1,), "holders": (classes,)}
    return paired if noised else {**paired, **counts, "left out": (4,), "gains": (4,)}


def with_review(
    schedule: TrainingSchedule, farms: int, found: Callable[[], Arrays] = dict
) -> TrainingSchedule:
    """`found` gives a farm's arrays, and those that it lacks are zeros."""
    plan, noised = schedule.plan, bool(schedule.multipliers)
    shapes = review_shapes(plan.classes, farms, compared=bool(plan.compared_with), noised=noised)
    if not (plan.review and shapes):
        return schedule

    def farm_step(*_: object) -> Arrays:
        given = found()
        upload = {name: given.get(name, np.zeros(shape)) for name, shape in shapes.items()}
        if plan.privacy_unit == "farm":
            return {PAIRED: upload[PAIRED] / max(float(np.linalg.norm(upload[PAIRED])), 1)}
        return upload

    last = Round(REVIEW, {}, farm_step, shapes, lambda state, total: total, "sums" if noised else "exact")
    noise = [(schedule.total_cost * REVIEW_SHARE / (1 - REVIEW_SHARE)) ** -0.5] if noised else []
    return replace(schedule, rounds=[*schedule.rounds, last], multipliers=[*schedule.multipliers, *noise])


def without_review(schedule: TrainingSchedule) -> TrainingSchedule:
    if not has_review(schedule):
        return schedule
    return replace(schedule, rounds=schedule.rounds[:-1], multipliers=schedule.multipliers[:-1])


def has_review(schedule: TrainingSchedule) -> bool:
    return schedule.plan.review and schedule.rounds[-1].name == REVIEW


def review_of(total: Arrays, classes: Sequence[str], farms: Sequence[str], noise: float) -> Review:
    """`noise` is the deviation in each value of the sum."""
    found: dict[str, object] = {}
    if PAIRED in total:
        held_out = verdict_of(total[PAIRED][1], noise)
        verdict = held_out or verdict_of(total[PAIRED].sum(axis=0), noise * 2**0.5)
        found |= {"is_compared": True, "verdict": verdict, "is_held_out": bool(held_out)}
    if "doubts" in total:
        whole = {name: np.rint(array).astype(int).tolist() for name, array in total.items()}
        found |= {
            "has_counts": True,
            "labels_disagree": whole["doubts"][0],
            "look_different": whole["doubts"][1],
            "named": tuple(name for name, yes in zip(farms, whole["named"], strict=True) if yes),
            "with_unlisted_classes": whole["unlisted"][0],
            "sole_classes": tuple(
                c for c, count in zip(classes, whole["holders"], strict=True) if count == 1
            ),
        }
        count, photos, included, excluded = whole["left out"]
        if photos > 0:
            found["left_out"] = LeftOut(
                farms=count, photos=photos, included=included / photos, excluded=excluded / photos
            )
        if whole["gains"][0] > 0:
            found["gains"] = Gains(**dict(zip(Gains.model_fields, whole["gains"], strict=True)))
    return Review.model_validate(found)
