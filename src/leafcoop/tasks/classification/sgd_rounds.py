"""The rounds of a round-based method: a start, the updates, and the rounds that make a usable model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leafcoop.config import DEFAULT_ROUNDS
from leafcoop.data.examples import Examples
from leafcoop.encoders.embedding import embed
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.round import (
    ESTIMATE,
    HEAD,
    HELD_OUT,
    SETTINGS,
    SIZE,
    START,
    STATISTICS,
    TALLY,
    VALIDATION_FOLD,
    Round,
    settings_array,
    sharing,
    then,
)
from leafcoop.methods import fedavg
from leafcoop.methods.fedavg import Rule, Trainee
from leafcoop.model.scores import tally, tally_shapes
from leafcoop.sums import Array, Arrays, Shapes, named, under
from leafcoop.tasks.classification import closed_form
from leafcoop.tasks.classification.calibration import (
    UNCALIBRATED,
    Settings,
    choose_settings,
    evidence_shapes,
    gather_evidence,
)
from leafcoop.tasks.classification.head import Head, Verdicts
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.learner import PhotoLearner
from leafcoop.tasks.segmentation.rounds import around

_PRIOR_SHRINKAGE, _PRIOR_TEMPERATURE = 0.25, 5.0
"""For `adapt` to fall back on, where `oneshot` chose no settings for the model's features."""


def rounds(
    trainee: Trainee, rule: Rule, before: Sequence[Round] = (), after: Sequence[Round] = ()
) -> list[Round]:
    """`before` and `after` are a method's own rounds, on either side of the updates."""
    plan = trainee.plan
    count = plan.rounds or DEFAULT_ROUNDS
    middle = [
        *before,
        *(fedavg.update(trainee, rule, "update", n, count) for n in range(1, count + 1)),
        *after,
    ]
    initial = partial(fedavg.initial, trainee, rule)
    if plan.task == "masks":
        return around(trainee, middle, initial)
    begin = partial(_begin, trainee, initial)
    if plan.bounded:
        # The private `oneshot` also gives the `unsure` rule and the prior for `adapt`, so a little of it
        # runs even from scratch.
        share, steps = (0.5, 4) if plan.recipe.start == "oneshot" else (0.15, 1)
        start = sharing(closed_form.rounds(plan.model_copy(update={"rounds": steps})), share)
        return [*then(start, begin), *then(sharing(middle, 1 - share), partial(_end_bounded, trainee))]
    shapes = Statistics.shapes(plan.classes, plan.features)
    if plan.recipe.start == "oneshot":
        start = closed_form.solving(plan)
    elif plan.recipe.train == "head":
        start = [Round("statistics", {}, partial(_sum_up, trainee), shapes, _keep_statistics)]
    else:
        start = [START]
    if plan.recipe.train != "head":
        middle.append(
            Round("tuned statistics", trainee.reads, partial(_sum_up, trainee), shapes, _keep_statistics)
        )
    reads, scores = held_out_reads(trainee), {**tally_shapes(plan.classes), SIZE: (2,)}
    return [
        *then(start, begin),
        *then(middle, partial(_end, trainee)),
        Round(
            "calibration",
            reads,
            partial(_validate, trainee),
            evidence_shapes(1),
            partial(_calibrate, trainee),
        ),
        Round("scores", reads, partial(_score, trainee), scores, _keep_scores),
    ]


def held_out_reads(trainee: Trainee) -> Shapes:
    plan = trainee.plan
    head = named(HELD_OUT, Head.shapes(plan.classes, plan.features, plan.hidden_units))
    return head if plan.recipe.train == "head" else {**head, **trainee.reads}


def tuned_encoder(trainee: Trainee, state: Arrays) -> Encoder:
    assert trainee.encoder
    if trainee.plan.recipe.train == "head":
        return trainee.encoder
    learner = _loaded(trainee, state)
    return trainee.encoder.tuned_to(learner.trained("network.body") | learner.normaliser_tensors())


def as_tuned(trainee: Trainee, examples: Examples, state: Arrays) -> Examples:
    """With the features that the trained encoder gives."""
    if trainee.plan.recipe.train == "head" or not len(examples):
        return examples
    embedded = embed(list(examples.paths), tuned_encoder(trainee, state))
    if embedded.problems:
        raise LeafcoopError(f"Photos have changed since the run began. {embedded.problems[0].message}")
    return replace(examples, features=embedded.features)


def judge_validation(trainee: Trainee, examples: Examples, state: Arrays) -> tuple[Examples, Verdicts]:
    held = as_tuned(trainee, examples[examples.folds == VALIDATION_FOLD], state)
    return held, Head.from_arrays(under(HELD_OUT, state)).judge(held.features)


def _loaded(trainee: Trainee, state: Arrays) -> PhotoLearner:
    assert isinstance(trainee.learner, PhotoLearner)
    trainee.learner.load(state)
    return trainee.learner


def _sum_up(trainee: Trainee, examples: Examples, received: Arrays) -> Arrays:
    return Statistics.of(as_tuned(trainee, examples, received), trainee.plan.classes).arrays()


def _keep_statistics(state: Arrays, total: Arrays) -> Arrays:
    return named(STATISTICS, total)


def _begin(trainee: Trainee, initial: Callable[[], Arrays], state: Arrays) -> Arrays:
    """Training builds on the `oneshot` head without the validation fold, and the model on the full one."""
    plan = trainee.plan
    base = full = {"weights": np.zeros((plan.classes, plan.features)), "bias": np.zeros(plan.classes)}
    if plan.recipe.start == "oneshot":
        head = under(HEAD, state)
        full = {name: head[name] / head["temperature"] for name in base}
        base = (
            full
            if plan.bounded
            else {name: state[name][VALIDATION_FOLD] / head["temperature"] for name in base}
        )
    middle = np.zeros(plan.features)
    if plan.recipe.start == "oneshot" or plan.recipe.train == "head":
        statistics = Statistics.from_arrays(under(STATISTICS, state))
        middle = statistics.sums.sum(axis=(0, 1)) / max(statistics.counts.sum(), 1)
    arrays = {**named("base", base), **named("full", full), "middle": middle}
    return {**initial(), **{name: array.astype(np.float32) for name, array in arrays.items()}}


def _end(trainee: Trainee, state: Arrays) -> Arrays:
    statistics = Statistics.from_arrays(under(STATISTICS, state))
    heads: dict[str, Array] = {}
    learner = _loaded(trainee, state)
    for name, base, without in [(HEAD, "full", None), (HELD_OUT, "base", VALIDATION_FOLD)]:
        classes = statistics.gaussians(without)
        bias = np.where(classes.counts > 0, state[f"{base}.bias"], -np.inf)
        head = learner.head(state[f"{base}.weights"], bias, classes.means.astype(np.float32))
        heads |= named(name, head.arrays())
    return heads


def _end_bounded(trainee: Trainee, state: Arrays) -> Arrays:
    """The start's estimate of accuracy no longer holds, nor its centre once the encoder has moved."""
    start = Head.from_arrays(under(HEAD, state))
    head = _loaded(trainee, state).head(state["full.weights"], state["full.bias"], start.centres)
    head = replace(head, reach=start.reach) if trainee.plan.recipe.train == "head" else head
    return {**named(HEAD, head.arrays()), ESTIMATE: np.zeros(2)}


def _validate(trainee: Trainee, examples: Examples, received: Arrays) -> Arrays:
    held = as_tuned(trainee, examples[examples.folds == VALIDATION_FOLD], received)
    return gather_evidence(held, [[Head.from_arrays(under(HELD_OUT, received))]])


def _calibrate(trainee: Trainee, state: Arrays, total: Arrays) -> Arrays:
    chosen = choose_settings(total, [_PRIOR_SHRINKAGE]) or UNCALIBRATED
    changed = {
        f"{head}.{name}": np.array([value])
        for head in (HEAD, HELD_OUT)
        for name, value in [("temperature", chosen.temperature), ("reach", chosen.reach)]
    }
    if SETTINGS not in state or trainee.plan.recipe.train != "head":
        changed[SETTINGS] = settings_array(Settings(_PRIOR_SHRINKAGE, _PRIOR_TEMPERATURE, chosen.reach))
    return changed


def _score(trainee: Trainee, examples: Examples, received: Arrays) -> Arrays:
    size = np.array([len(examples), examples.weights.sum()])
    return {**tally(*judge_validation(trainee, examples, received)), SIZE: size}


def _keep_scores(state: Arrays, total: Arrays) -> Arrays:
    return {**named(TALLY, {name: total[name] for name in total if name != SIZE}), SIZE: total[SIZE]}
