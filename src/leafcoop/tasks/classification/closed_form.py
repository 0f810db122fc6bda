"""Shrinkage LDA from one round of sums. Two small rounds then choose its settings and score it.

The hub sends the sums back, and each farm leaves out one scene at a time. Noise would drown the second
moments, so a private run takes a few gradient steps instead.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.federation.plan import Plan
from leafcoop.federation.round import CONFUSION, STATISTICS, Round
from leafcoop.model import shortlist
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.prior import Prior
from leafcoop.model.scores import confusion_counts, confusion_shapes
from leafcoop.privacy.fixed_point import NARROW_BITS
from leafcoop.sums import Arrays, add_prefix, strip_prefix
from leafcoop.tasks.classification import descriptions, fold_rounds, private_head
from leafcoop.tasks.classification.calibration import (
    SHRINKAGES,
    UNCALIBRATED,
    calibration_shapes,
    check_settings,
    checked_prior,
    choose_settings,
    held_out_sums,
    settings_arrays,
    settings_in,
)
from leafcoop.tasks.classification.head import HEAD, PRIOR, SETTINGS, SHORTLIST, prior_arrays, prior_in
from leafcoop.tasks.classification.lda import Statistics, statistics_in
from leafcoop.tasks.classification.leave_one_out import predictions_of, shared_held_out
from leafcoop.tasks.classification.nearness import with_limit

_PRIVATE_STEPS = 16
_BRIER_MARGIN = 0.002
"""About how much the difference between two shrinkages' scores varies from one split of rice to another."""


def rounds(plan: Plan) -> list[Round]:
    if plan.privacy_unit:
        steps = private_head.gradient_steps(plan, plan.rounds or _PRIVATE_STEPS, private_head.LEARNING_SHARE)
        return [*private_head.centring(plan), *steps, private_head.calibration(plan)]
    if not plan.leave_one_out:
        return [*fold_rounds.solving(plan), fold_rounds.scoring(plan)]
    shapes = Statistics.whole_shapes(plan.classes, plan.features)
    prior = add_prefix(PRIOR, Prior.shapes(plan.classes, plan.features) if plan.prior else {})
    reads = add_prefix(STATISTICS, shapes) | prior
    shapes = {**shapes, **add_prefix(PRIOR, descriptions.SCALE_SHAPES if plan.prior else {})}
    scores = {**confusion_shapes(plan.classes), SHORTLIST: shortlist.THRESHOLDS.shape}
    return [
        Round("statistics", prior, partial(_sum_up, plan), shapes, _keep_statistics, bits=NARROW_BITS),
        Round(
            "validation",
            reads,
            _validate,
            calibration_shapes(len(SHRINKAGES), plan.prior * plan.features),
            _choose,
        ),
        Round("scores", {**reads, SETTINGS: (3,)}, _score, scores, _keep_scores),
    ]


def algorithm(plan: Plan) -> str:
    steps = f"private gradient descent on a linear head, in {plan.rounds or _PRIVATE_STEPS} full-batch steps"
    prior = ", with the classes' descriptions as a prior" if plan.prior else ""
    return (steps if plan.privacy_unit else "shrinkage LDA, in closed form") + prior


def predict_left_out(examples: Examples, state: Arrays, *, member: bool = True) -> Predictions:
    """After the settings are chosen: each photo, by the shared head without its scene."""
    statistics, settings = statistics_in(state), settings_in(state)
    parts = shared_held_out(statistics, examples, [settings.shrinkage], member=member)
    return predictions_of(parts, examples, statistics.counts.shape[1], settings)


def _sum_up(plan: Plan, examples: Examples, received: Arrays) -> Arrays:
    scale = descriptions.scale_sums(examples, prior) if (prior := checked_prior(received)) else {}
    return Statistics.whole(examples, plan.classes).arrays() | add_prefix(PRIOR, scale)


def _keep_statistics(state: Arrays, total: Arrays) -> Arrays:
    """As float32, which is how a model keeps them, and half the download."""
    statistics = Statistics.from_arrays(total)
    if prior := prior_in(state):
        prior = descriptions.with_scale(prior, strip_prefix(PRIOR, total))
        prior = replace(prior, counts=np.maximum(statistics.counts[0], 0))
    return add_prefix(STATISTICS, statistics.arrays()) | prior_arrays(prior)


def _validate(examples: Examples, received: Arrays) -> Arrays:
    prior, parts = checked_prior(received), shared_held_out(statistics_in(received), examples, SHRINKAGES)
    return held_out_sums(examples, parts, len(SHRINKAGES), prior)


def _choose(state: Arrays, total: Arrays) -> Arrays:
    classes = statistics_in(state).gaussians()
    if prior := prior_in(state):
        prior = with_limit(prior, total["nearness"], classes)
    settings = choose_settings(total, SHRINKAGES, _BRIER_MARGIN, prior) or replace(UNCALIBRATED, prior=prior)
    head = settings.applied(classes.head(settings.shrinkage))
    return {**add_prefix(HEAD, head.arrays()), **settings_arrays(settings)}


def _score(examples: Examples, received: Arrays) -> Arrays:
    check_settings(received)
    found = predict_left_out(examples, received)
    scores = shortlist.histogram(found.probabilities, examples.labels, examples.weights)
    return {**confusion_counts(examples, found), SHORTLIST: scores}


def _keep_scores(state: Arrays, total: Arrays) -> Arrays:
    threshold = shortlist.threshold_from(total[SHORTLIST])
    return {
        **add_prefix(CONFUSION, {name: total[name] for name in total if name != SHORTLIST}),
        f"{HEAD}.{SHORTLIST}": np.array([shortlist.UNCALIBRATED if threshold is None else threshold]),
    }
