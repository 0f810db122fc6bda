"""The rounds of a method on masks, and the segmenter that they leave in the hub's state."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.encoders.spec import Encoder
from leafcoop.federation.divergence import Diverged, in_range
from leafcoop.federation.notes import Notes
from leafcoop.federation.plan import VALIDATION_FOLD, Context, Plan
from leafcoop.federation.results import Outcome
from leafcoop.federation.round import (
    CONFUSION,
    OWN,
    SIZE,
    START,
    Round,
    Validation,
    with_budget_share,
    with_later_step,
)
from leafcoop.model.mask_scores import mask_scores, photo_score, pixel_confusion, pixel_confusion_shapes
from leafcoop.progress import track
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, strip_prefix, total
from leafcoop.tasks.segmentation import closed_form, familiar, healthy
from leafcoop.tasks.segmentation.closed_form import WHOLE, head_in
from leafcoop.tasks.segmentation.healthy import LEAST_SEVERITY, SEVERITIES
from leafcoop.tasks.segmentation.inference import logits_of, view
from leafcoop.tasks.segmentation.tiling import DIRECTIONS, FAMILIAR, directions_of, labels_at

_NOTHING_FAMILIAR = 1e-3
"""An OOD threshold that every summary passes, as each is 1 from that centre."""

_Predict = Callable[[Examples, Path, int], tuple[Array, Array]]
"""From a photo and its fold to its logits and patches, by a model that never saw it."""


def oneshot_rounds(context: Context) -> list[Round]:
    plan, encoder = context.plan, context.encoder
    solving = closed_form.solving(plan, encoder)
    if plan.privacy_unit:
        return solving
    scoring = _scoring(plan, closed_form.state_shapes(plan), partial(_by_folds, encoder), False)
    return [*solving, scoring, *_familiar_photos(context)]


def _familiar_photos(context: Context) -> list[Round]:
    """The first revision has no round for this, and takes less from the scores."""

    def frozen(received: Arrays) -> familiar.Patches:
        encoder = context.encoder
        assert encoder
        return lambda examples, path: view(examples, path, encoder)[1]

    def trained(received: Arrays) -> familiar.Patches:
        predict = _by_learner(context, received)
        return lambda examples, path: predict(examples, path, VALIDATION_FOLD)[1]

    if context.plan.revision == 1:
        return []
    if context.plan.recipe.train == "head":
        return [familiar.familiar_round({}, frozen)]
    return [familiar.familiar_round(context.reads, trained)]


def result_shapes(context: Context) -> Shapes:
    """What `segmenter_in` reads, and the scores."""
    plan = context.plan
    shapes = dict(context.reads if context.uses_sgd else closed_form.state_shapes(plan))
    if context.uses_sgd and plan.recipe.train == "head":
        shapes |= add_prefix("full", closed_form.shapes_of(plan))
    scores = {**FAMILIAR, **add_prefix(CONFUSION, pixel_confusion_shapes(plan.classes)), SIZE: (2,)}
    scores |= {LEAST_SEVERITY: (1,), "directions": DIRECTIONS} if plan.revision > 1 else {}
    return shapes if plan.privacy_unit else {**shapes, **scores}


def segmenter_in(state: Arrays, context: Context) -> Arrays:
    arrays = {name: state.get(name, unknown).astype(np.float32) for name, unknown in familiar.UNKNOWN.items()}
    if context.plan.revision > 1:
        unvalidated = healthy.least_severity(np.zeros(healthy.SHAPE))
        arrays[LEAST_SEVERITY] = state.get(LEAST_SEVERITY, unvalidated).astype(np.float32)
        arrays["directions"] = directions_of(state)
    if Notes.of(state).swamped:
        arrays["reach"] = np.array([_NOTHING_FAMILIAR], np.float32)
    if not context.uses_sgd:
        return arrays | head_in(state, WHOLE)
    learner = context.learner
    learner.load(state)
    if context.plan.recipe.train == "head":
        return arrays | strip_prefix("full", state) | learner.trained("head")
    return arrays | add_prefix("deeplab", learner.trained("network")) | learner.normaliser_tensors()


def with_start_and_scores(
    context: Context, updates: Sequence[Round], initial: Callable[[], Arrays]
) -> list[Round]:
    """A start before a method's updates, and scores after them."""
    plan, solved = context.plan, context.plan.recipe.start == "oneshot"
    start = closed_form.solving(context.with_rounds(None).plan, context.encoder) if solved else [START]
    start = with_later_step(start, lambda state: {**initial(), **_bases(plan, state)})
    if plan.privacy_unit:
        share = 0.5 if solved else 0.001
        return [*with_budget_share(start, share), *with_budget_share(updates, 1 - share)]
    scoring = _scoring(plan, context.reads, partial(_by_learner, context), True)
    # The scores come first: a hub numbers a round's repeats, for validation, only while no other is between.
    last = [replace(scoring, validation=Validation(_mean_iou)), *_familiar_photos(context)]
    return [*start, *updates, *(replace(each, after_training=True) for each in last)]


def _mean_iou(total: Arrays, classes: Sequence[str]) -> tuple[float, float]:
    """Unlike pixel accuracy, it counts a small lesion for as much as the leaf."""
    return mask_scores(strip_prefix(CONFUSION, total), classes).miou, float(total["scored"][0])


def _bases(plan: Plan, state: Arrays) -> Arrays:
    """Training builds on the `oneshot` head without the validation fold, and the model on the full one."""
    if plan.recipe.train != "head":
        return {}
    if plan.recipe.start == "scratch":
        base = full = {
            name: np.zeros(shape, np.float32) for name, shape in closed_form.shapes_of(plan).items()
        }
    else:
        base, full = head_in(state, VALIDATION_FOLD), head_in(state, WHOLE)
    return add_prefix("base", base) | add_prefix("full", full)


def held_out_scores(outcome: Outcome, own: Examples, in_sums: bool) -> Array:
    """Only the validation fold's, as each photo takes a pass of the network."""
    scores = np.full(len(own), np.nan)
    if not outcome.schedule.privacy.noise:
        predict, rows = held_out_predictor(outcome), own.folds == VALIDATION_FOLD
        scores[rows] = [
            photo_score(each[f"{CONFUSION}.confusion"]) for each in _each_photo(own[rows], predict)
        ]
    return scores


def held_out_predictor(outcome: Outcome) -> _Predict:
    """Of a run without noise. After training in rounds, only the validation fold is held out."""
    context, state = outcome.schedule.context, outcome.state
    return _by_learner(context, state) if context.uses_sgd else _by_folds(context.encoder, state)


def _by_folds(encoder: Encoder | None, received: Arrays) -> _Predict:
    return partial(_by_head, encoder, partial(head_in, received))


def _by_learner(context: Context, received: Arrays) -> _Predict:
    from leafcoop.tasks.segmentation.learners import TileLearner

    learner = context.learner
    learner.load(received)
    learner.eval()
    if isinstance(learner, TileLearner):
        return lambda examples, path, fold: learner.predict(examples, path)
    head = strip_prefix("base", received) | learner.trained("head")
    return partial(_by_head, learner.encoder, lambda fold: head)


def _by_head(
    encoder: Encoder | None, head_for: Callable[[int], Arrays], examples: Examples, path: Path, fold: int
) -> tuple[Array, Array]:
    assert encoder
    pixels, patches, _ = view(examples, path, encoder)
    return logits_of(head_for(fold), pixels, patches), patches


def _scoring(plan: Plan, reads: Shapes, predictor: Callable[[Arrays], _Predict], one_fold: bool) -> Round:
    """Each farm also remembers its own confusion counts, for its own report."""
    counts = add_prefix(CONFUSION, pixel_confusion_shapes(plan.classes))
    further = familiar.SUMS if plan.revision == 1 else {"scored": (1,), SEVERITIES: healthy.SHAPE}
    shapes = {**counts, **further}

    def farm_step(examples: Examples, received: Arrays) -> Arrays:
        held = examples[examples.folds == VALIDATION_FOLD] if one_fold else examples
        photos = _each_photo(held, predictor(received))
        summed = total(({name: each[name] for name in shapes} for each in photos), shapes)
        if one_fold and not in_range(summed):
            raise Diverged(plan.recipe.rate)
        size = np.array([len(examples), examples.weights.sum()])
        return {**summed, SIZE: size, **add_prefix(OWN, {name: summed[name] for name in counts})}

    def hub_step(state: Arrays, summed: Arrays) -> Arrays:
        scores = {name: summed[name] for name in (*counts, SIZE)}
        if plan.revision == 1:
            return scores | familiar.familiar_from(summed)
        return scores | {LEAST_SEVERITY: healthy.least_severity(summed[SEVERITIES])}

    return Round("scores", reads, farm_step, {**shapes, SIZE: (2,)}, hub_step)


def _each_photo(examples: Examples, predict: _Predict) -> Iterator[Arrays]:
    rows = zip(examples.paths, examples.folds, examples.weights, strict=True)
    for path, fold, weight in track(rows, "Scoring", len(examples)):
        assert examples.masks
        logits, patches = predict(examples, path, fold)
        truth = examples.masks.whole(path)
        height, width = truth.labels.shape
        predicted = labels_at(logits, (width, height))
        counts = pixel_confusion(truth, predicted, classes := examples.masks.classes, weight)
        yield {
            **add_prefix(CONFUSION, counts),
            **familiar.photo_sums(patches, (width, height), weight),
            SEVERITIES: healthy.severity_counts(counts["confusion"], classes, weight),
        }
