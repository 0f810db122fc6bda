"""Shrinkage LDA from sums that are kept apart by fold, which makes five times the upload.

A round-based method starts from these, since it needs a head that never saw its validation fold. They are
also the rounds of a `oneshot` run whose plan does not say `leave_one_out`, as release 7e53f64's does not.
"""

from functools import partial

import numpy as np

from leafcoop.data.examples import FOLDS, Examples
from leafcoop.federation.plan import Plan
from leafcoop.federation.round import CONFUSION, STATISTICS, Round
from leafcoop.model.scores import confusion_counts, confusion_shapes
from leafcoop.sums import Arrays, Shapes, add_prefix
from leafcoop.tasks.classification.calibration import (
    SHRINKAGES,
    UNCALIBRATED,
    calibration_shapes,
    calibration_sums,
    check_settings,
    choose_settings,
    predict_held_out,
    settings_arrays,
    settings_in,
)
from leafcoop.tasks.classification.head import HEAD, SETTINGS, Head
from leafcoop.tasks.classification.lda import Statistics, statistics_in

_FOLD_HEADS = ("weights", "bias", "centres")


def solving(plan: Plan) -> list[Round]:
    shapes, candidates = Statistics.shapes(plan.classes, plan.features), len(SHRINKAGES)
    return [
        Round("statistics", {}, partial(_sum_up, plan), shapes, _solve),
        Round(
            "validation", fold_shapes(plan, candidates), _validate, calibration_shapes(candidates), _choose
        ),
    ]


def scoring(plan: Plan) -> Round:
    reads = {**fold_shapes(plan), SETTINGS: (3,)}
    return Round("scores", reads, partial(_score, plan), confusion_shapes(plan.classes), _keep)


def fold_shapes(plan: Plan, *candidates: int) -> Shapes:
    return {
        "weights": (FOLDS, *candidates, plan.classes, plan.features),
        "bias": (FOLDS, *candidates, plan.classes),
        "centres": (FOLDS, plan.classes, plan.features),
    }


def fold_heads(state: Arrays) -> list[Head]:
    """After the settings are chosen: for each fold, the head that was trained without it."""
    parts = zip(*(state[name] for name in _FOLD_HEADS), strict=True)
    return [settings_in(state).applied(Head(*arrays)) for arrays in parts]


def _sum_up(plan: Plan, examples: Examples, received: Arrays) -> Arrays:
    return Statistics.of(examples, plan.classes).arrays()


def _solve(state: Arrays, total: Arrays) -> Arrays:
    statistics = Statistics.from_arrays(total)
    folds = (statistics.gaussians(without=fold) for fold in range(FOLDS))
    heads = [[gaussians.head(shrinkage) for shrinkage in SHRINKAGES] for gaussians in folds]
    return {
        **add_prefix(STATISTICS, total),
        "weights": np.array([[head.weights for head in candidates] for candidates in heads]),
        "bias": np.array([[head.bias for head in candidates] for candidates in heads]),
        "centres": np.array([candidates[0].centres for candidates in heads]),
    }


def _validate(examples: Examples, received: Arrays) -> Arrays:
    heads = [
        [Head(*candidate, centres) for candidate in zip(weights, bias, strict=True)]
        for weights, bias, centres in zip(*(received[name] for name in _FOLD_HEADS), strict=True)
    ]
    return calibration_sums(examples, heads)


def _choose(state: Arrays, total: Arrays) -> Arrays:
    settings = choose_settings(total, SHRINKAGES) or UNCALIBRATED
    chosen = SHRINKAGES.index(settings.shrinkage)
    head = statistics_in(state).gaussians().head(settings.shrinkage)
    return {
        **add_prefix(HEAD, settings.applied(head).arrays()),
        **settings_arrays(settings),
        "weights": state["weights"][:, chosen],
        "bias": state["bias"][:, chosen],
    }


def _score(plan: Plan, examples: Examples, received: Arrays) -> Arrays:
    check_settings(received)
    return confusion_counts(examples, predict_held_out(examples, fold_heads(received), plan.classes))


def _keep(state: Arrays, total: Arrays) -> Arrays:
    return add_prefix(CONFUSION, total)
