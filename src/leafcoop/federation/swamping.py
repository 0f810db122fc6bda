"""How much noise a private run's sums held, from which a task tells whether it has swamped the model.

All of it is post-processing: it reads released sums and public settings, and costs no privacy.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.clipping import CLIP
from leafcoop.federation.loop import Aggregator, RoundRunner, remaining
from leafcoop.federation.notes import Notes
from leafcoop.federation.round import FARMS
from leafcoop.federation.schedule import TrainingSchedule
from leafcoop.sums import Array, Arrays

_LEVELS = "noise levels"
_NETWORK_BEARS = 0.25
"""Noise in each weight of an encoder, over the weights' root mean square."""


@dataclass(frozen=True)
class NoiseLevels:
    deviations: Mapping[str, float]
    """By round: of the noise in each value of the sum, to which one photograph or farm adds at most 1."""
    farms: int
    """In the first sum."""
    update_variance: float = 0
    """Of the noise that the updates have left in each trained weight."""
    longest_path: float = 0
    """How far the updates can have moved the weights, without their noise."""
    share_of_updates: float = 0
    """Of the weights' squared change, the part that is noise."""


def checking_noise(
    schedule: TrainingSchedule, aggregator: Aggregator, start: Checkpoint
) -> Iterator[Checkpoint]:
    """As `loop.steps`. If noise has swamped the model, the last state has one that claims nothing from it."""
    state, run = start.state, RoundRunner(schedule, aggregator)
    # A checkpoint of the first release has no record, and its latest farms and clipping norm stand in.
    levels = (
        [*state[_LEVELS]]
        if _LEVELS in state
        else [_level(schedule, n, state, state) for n in range(start.finished)]
    )
    for number in remaining(schedule, start):
        before, state = state, run(number, state)
        levels.append(_level(schedule, number, before, state))
        state = {**state, _LEVELS: np.array(levels)}
        if number == len(schedule.rounds) - 1 and _is_swamped(schedule, state):
            changed = schedule.context.task.model_class.when_swamped(state)
            state = {**state, **changed, **Notes(swamped=True).arrays()}
        yield Checkpoint(number + 1, state)


def _level(schedule: TrainingSchedule, number: int, before: Arrays, after: Arrays) -> Array:
    """The noise's deviation in the round's sum, the farms in it, and the norm that updates are clipped to."""
    farms, noise = int(after[FARMS][0]), schedule.privacy.noise
    assert noise
    clip = noise.clip or before.get(CLIP, np.ones(1))[0]
    return np.array([schedule.codec(number, farms).deviation(farms), farms, clip])


def _is_swamped(schedule: TrainingSchedule, state: Arrays) -> bool:
    context, rounds = schedule.context, schedule.rounds
    deviations, farms, clips = state[_LEVELS].T
    by_round = {each.name: float(deviation) for each, deviation in zip(rounds, deviations, strict=True)}
    if not context.uses_sgd:
        return context.task.model_class.is_swamped(state, context, NoiseLevels(by_round, int(farms[0])))
    updates = np.array([each.kind == "update" and "parameters" in each.reads for each in rounds])
    start = context.learner.start["parameters"]
    # A method may take shorter steps than the mean, as q-FedAvg does.
    moved = float(np.square(state["parameters"] - start, dtype=float).mean())
    variance = float(min(np.square(deviations * clips / farms)[updates].sum(), moved))
    if context.plan.recipe.train != "head" and variance > _NETWORK_BEARS**2 * np.square(start).mean():
        return True
    levels = NoiseLevels(
        by_round, int(farms[0]), variance, float(clips[updates].sum()), variance / (moved or 1)
    )
    return context.task.model_class.is_swamped(state, context, levels)
