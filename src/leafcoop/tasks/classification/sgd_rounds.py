"""The rounds of a round-based method: a start, the updates, and the rounds that make a usable model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.encoders.embedding import embedded_by
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.divergence import Diverged
from leafcoop.federation.plan import VALIDATION_FOLD, Context
from leafcoop.federation.round import (
    CONFUSION,
    SIZE,
    START,
    STATISTICS,
    Round,
    Validation,
    with_budget_share,
    with_later_step,
)
from leafcoop.model.card import Settings
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.scores import confusion_counts, confusion_shapes
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, strip_prefix
from leafcoop.tasks.classification import closed_form, fold_rounds
from leafcoop.tasks.classification.calibration import (
    UNCALIBRATED,
    calibration_shapes,
    calibration_sums,
    choose_settings,
    settings_arrays,
)
from leafcoop.tasks.classification.head import ESTIMATE, HEAD, HELD_OUT, SETTINGS, Head
from leafcoop.tasks.classification.lda import Statistics, statistics_in

if TYPE_CHECKING:
    from leafcoop.tasks.classification.learner import PhotoLearner

_PRIOR_SHRINKAGE, _PRIOR_TEMPERATURE = 0.25, 5.0
"""For `adapt` to fall back on, where `oneshot` chose no settings for the model's features."""


def with_start_and_scores(
    context: Context, updates: Sequence[Round], initial: Callable[[], Arrays]
) -> list[Round]:
    plan, middle = context.plan, list(updates)
    begin = partial(_begin, context, initial)
    if plan.privacy_unit:
        # The private `oneshot` also gives the `unsure` rule and the prior for `adapt`, so a little of it
        # runs even from scratch.
        share, steps = (0.5, 4) if plan.recipe.start == "oneshot" else (0.15, 1)
        start = with_budget_share(closed_form.rounds(plan.model_copy(update={"rounds": steps})), share)
        return [
            *with_later_step(start, begin),
            *with_later_step(with_budget_share(middle, 1 - share), partial(_end_private, context)),
        ]
    shapes = Statistics.shapes(plan.classes, plan.features)
    if plan.recipe.start == "oneshot":
        start = fold_rounds.solving(plan)
    elif plan.recipe.train == "head":
        start = [Round("statistics", {}, partial(_sum_up, context), shapes, _keep_statistics)]
    else:
        start = [START]
    if plan.recipe.train != "head":
        sum_up = partial(_sum_up, context)
        middle.append(
            Round("tuned statistics", context.reads, sum_up, shapes, _keep_statistics, after_training=True)
        )
    reads, scores = held_out_reads(context), {**confusion_shapes(plan.classes), SIZE: (2,)}
    validate, calibrate = partial(_validate, context), partial(_calibrate, context)
    calibration = Round("calibration", reads, validate, calibration_shapes(1), calibrate, after_training=True)
    scoring = Round("scores", reads, partial(_score, context), scores, _keep_scores, after_training=True)
    return [
        *with_later_step(start, begin),
        *middle,
        replace(calibration, prepare=partial(_end, context)),
        replace(scoring, validation=Validation(_accuracy, partial(_head_to_validate, context))),
    ]


def _head_to_validate(context: Context, state: Arrays) -> Arrays:
    """The classes' centres may not be known yet, and do not bear on which class is best."""
    centres = np.zeros_like(state["base.weights"])
    head = _loaded(context, state).head(state["base.weights"], state["base.bias"], centres)
    return add_prefix(HELD_OUT, head.arrays())


def _accuracy(total: Arrays, classes: Sequence[str]) -> tuple[float, float]:
    photographs = float(total["photographs"].sum())
    return float(np.trace(total["photographs"])) / max(photographs, 1e-9), photographs


def held_out_reads(context: Context) -> Shapes:
    plan = context.plan
    head = add_prefix(HELD_OUT, Head.shapes(plan.classes, plan.features, context.hidden_units))
    return head if plan.recipe.train == "head" else {**head, **context.reads}


def tuned_encoder(context: Context, state: Arrays) -> Encoder:
    assert context.encoder
    if context.plan.recipe.train == "head":
        return context.encoder
    learner = _loaded(context, state)
    return context.encoder.tuned_to(learner.trained("network.body") | learner.normaliser_tensors())


def as_tuned(context: Context, examples: Examples, state: Arrays) -> Examples:
    """With the features that the trained encoder gives."""
    if context.plan.recipe.train == "head":
        return examples
    if not len(examples):  # they may carry another encoder's features, of another length
        return replace(examples, features=np.zeros((0, context.plan.features), np.float32))
    try:
        return embedded_by(tuned_encoder(context, state), examples)
    except LeafcoopError:
        from leafcoop.training import sgd

        if np.isfinite(sgd.evaluate(_loaded(context, state), examples)[0]):
            raise
        raise Diverged(context.recipe.rate) from None


def predict_validation(context: Context, examples: Examples, state: Arrays) -> tuple[Examples, Predictions]:
    held = as_tuned(context, examples[examples.folds == VALIDATION_FOLD], state)
    return held, Head.from_arrays(strip_prefix(HELD_OUT, state)).predict(held.features)


def _loaded(context: Context, state: Arrays) -> "PhotoLearner":
    context.learner.load(state)
    return cast("PhotoLearner", context.learner)


def _sum_up(context: Context, examples: Examples, received: Arrays) -> Arrays:
    return Statistics.of(as_tuned(context, examples, received), context.plan.classes).arrays()


def _keep_statistics(state: Arrays, total: Arrays) -> Arrays:
    return add_prefix(STATISTICS, total)


def _begin(context: Context, initial: Callable[[], Arrays], state: Arrays) -> Arrays:
    """Training builds on the `oneshot` head without the validation fold, and the model on the full one."""
    plan = context.plan
    base = full = {"weights": np.zeros((plan.classes, plan.features)), "bias": np.zeros(plan.classes)}
    if plan.recipe.start == "oneshot":
        head = strip_prefix(HEAD, state)
        full = {name: head[name] / head["temperature"] for name in base}
        held_out = head if plan.privacy_unit else {name: state[name][VALIDATION_FOLD] for name in base}
        base = {name: held_out[name] / head["temperature"] for name in base}
    middle = np.zeros(plan.features)
    if plan.recipe.start == "oneshot" or plan.recipe.train == "head":
        statistics = statistics_in(state)
        middle = statistics.sums.sum(axis=(0, 1)) / max(statistics.counts.sum(), 1)
    arrays = {**add_prefix("base", base), **add_prefix("full", full), "middle": middle}
    return {**initial(), **{name: array.astype(np.float32) for name, array in arrays.items()}}


def _end(context: Context, state: Arrays) -> Arrays:
    statistics = statistics_in(state)
    heads: dict[str, Array] = {}
    learner = _loaded(context, state)
    for name, base, without in [(HEAD, "full", None), (HELD_OUT, "base", VALIDATION_FOLD)]:
        classes = statistics.gaussians(without)
        bias = np.where(classes.counts > 0, state[f"{base}.bias"], -np.inf)
        head = learner.head(state[f"{base}.weights"], bias, classes.means.astype(np.float32))
        heads |= add_prefix(name, head.arrays())
    return heads


def _end_private(context: Context, state: Arrays) -> Arrays:
    """The start's estimate of accuracy no longer holds, nor its centre once the encoder has moved."""
    start = Head.from_arrays(strip_prefix(HEAD, state))
    head = _loaded(context, state).head(state["full.weights"], state["full.bias"], start.centres)
    head = replace(head, ood_threshold=start.ood_threshold) if context.plan.recipe.train == "head" else head
    return {**add_prefix(HEAD, head.arrays()), ESTIMATE: np.zeros(2)}


def _validate(context: Context, examples: Examples, received: Arrays) -> Arrays:
    held = as_tuned(context, examples[examples.folds == VALIDATION_FOLD], received)
    return calibration_sums(held, [[Head.from_arrays(strip_prefix(HELD_OUT, received))]])


def _calibrate(context: Context, state: Arrays, total: Arrays) -> Arrays:
    chosen = choose_settings(total, [_PRIOR_SHRINKAGE]) or UNCALIBRATED
    changed = {
        f"{head}.{name}": np.array([value])
        for head in (HEAD, HELD_OUT)
        for name, value in [("temperature", chosen.temperature), ("reach", chosen.reach)]
    }
    if SETTINGS not in state or context.plan.recipe.train != "head":
        changed |= settings_arrays(Settings(_PRIOR_SHRINKAGE, _PRIOR_TEMPERATURE, chosen.reach))
    return changed


def _score(context: Context, examples: Examples, received: Arrays) -> Arrays:
    size = np.array([len(examples), examples.weights.sum()])
    return {**confusion_counts(*predict_validation(context, examples, received)), SIZE: size}


def _keep_scores(state: Arrays, total: Arrays) -> Arrays:
    return {**add_prefix(CONFUSION, {name: total[name] for name in total if name != SIZE}), SIZE: total[SIZE]}
