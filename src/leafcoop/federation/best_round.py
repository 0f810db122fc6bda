"""Keeping the best validated round of a round-based method, with no change to what farms do.

In each update the farms score the weights that they receive, which gives the hub a shortlist: the start, the
best on that curve, and the last, which no update has scored. The curve alone cannot decide: it may be of a
sample of the farms, of FedBN's local layers, or of pixels. So the hub asks for the round "scores" once for
each, which scores the model as it would be saved, on all validation photographs.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.divergence import Diverged, in_range
from leafcoop.federation.loop import Aggregator, RoundRunner, remaining
from leafcoop.federation.notes import Notes
from leafcoop.federation.round import CURVE
from leafcoop.federation.schedule import TrainingSchedule
from leafcoop.sums import Arrays, add_prefix, strip_prefix

_BEST = "best"
_TRIED = "tried"
"""In the state, while a round is being chosen: those on the shortlist that are done with."""
_TIE = 1e-6


def keeping_best(
    schedule: TrainingSchedule,
    aggregator: Aggregator,
    start: Checkpoint,
    classes: Sequence[str],
    last_round: bool,
) -> Iterator[Checkpoint]:
    """As `loop.steps`. Unless `last_round` is asked for, divergence ends the updates and not the run."""
    state, run, end = start.state, RoundRunner(schedule, aggregator), _end_of_training(schedule)
    for number in remaining(schedule, start):
        current, notes = schedule.rounds[number], Notes.of(state)
        if number == end and notes.kept is None:
            # Farms give each sum only once, so every step of the choice is checkpointed.
            for state in _choosing(schedule, aggregator, state, classes, last_round):  # noqa: B020
                yield Checkpoint(number, state)
        try:
            if not (notes.diverged and "progress" in current.shapes):
                if current.kind == "update":
                    _check_range(schedule, {name: state[name] for name in current.reads})
                state = _with_best(state, run(number, state))
        except Diverged:
            if last_round or number >= end:
                raise
            state = {**state, **Notes(diverged=True).arrays()}
        yield Checkpoint(number + 1, state)


def finished_before(schedule: TrainingSchedule, number: int) -> int:
    """The fewest rounds that are finished when round `number` is asked for. Validation's comes early."""
    return _end_of_training(schedule) if schedule.rounds[number].validation else number


def _end_of_training(schedule: TrainingSchedule) -> int:
    return next(number for number, each in enumerate(schedule.rounds) if each.after_training)


def _with_best(before: Arrays, after: Arrays) -> Arrays:
    """An update's point on the curve is of the weights from before it. A tie goes to the later ones."""
    if CURVE not in before or len(after[CURVE]) == len(before[CURVE]):
        return after
    accuracy, best = after[CURVE][-1, 1], strip_prefix(_BEST, before)
    if accuracy < (best["accuracy"][0] if best else 0) - _TIE:
        return after
    best = {"round": np.array([len(before[CURVE])]), "accuracy": np.array([accuracy])}
    return {**after, **add_prefix(_BEST, best | {name: before[name] for name in ("parameters", "buffers")})}


def _choosing(
    schedule: TrainingSchedule,
    aggregator: Aggregator,
    state: Arrays,
    classes: Sequence[str],
    last_round: bool,
) -> Iterator[Arrays]:
    """The state after each model that is yet to be validated, and then with the one that is kept."""
    context, best, notes = schedule.context, strip_prefix(_BEST, state), Notes.of(state)
    trained, tried = len(state[CURVE]), state[_TRIED].tolist() if _TRIED in state else []
    # FedBN's layers are averaged only at the end, so an earlier round is tried with those.
    models = {int(best["round"][0]): {name: best[name] for name in ("parameters", "buffers")}} if best else {}
    models |= {trained: {}} | {0: context.learner.start}
    for count in sorted(models.keys() - set(tried)):
        with suppress(Diverged):
            score, photographs = _validate(schedule, aggregator, {**state, **models[count]}, classes)
            scores = {**notes.scores, count: score}
            notes = Notes(diverged=notes.diverged, scores=scores, photographs=photographs)
        tried.append(count)
        yield {**state, _TRIED: np.array(tried), **notes.arrays()}
    scores, photographs = notes.scores, notes.photographs
    chosen, diverged = photographs > 0 and not last_round, notes.diverged or trained not in scores
    if diverged and not chosen:
        raise Diverged(context.recipe.rate)
    kept = max(n for n in scores if scores[n] >= max(scores.values()) - _TIE) if chosen else trained
    scores = scores if photographs else {}
    notes = Notes(
        kept=kept, trained=trained, chosen=chosen, diverged=diverged, scores=scores, photographs=photographs
    )
    rest = {name: array for name, array in state.items() if name.partition(".")[0] not in (_BEST, _TRIED)}
    yield {**rest, **models[kept], **notes.arrays()}


def _validate(
    schedule: TrainingSchedule, aggregator: Aggregator, state: Arrays, classes: Sequence[str]
) -> tuple[float, float]:
    """The score of the weights in `state`, and how many photographs it is of."""
    number, validation = next((n, r.validation) for n, r in enumerate(schedule.rounds) if r.validation)
    _check_range(schedule, {name: state[name] for name in schedule.context.vectors})
    state = {**state, **validation.further_reads(state)}
    sent = {name: state[name] for name in schedule.rounds[number].reads}
    _check_range(schedule, sent)
    return validation.score(aggregator.collect(number, sent).total, classes)


def _check_range(schedule: TrainingSchedule, arrays: Arrays) -> None:
    if not in_range(arrays):
        raise Diverged(schedule.context.recipe.rate)
