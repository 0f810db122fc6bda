"""The round loop, the same for every method and every transport."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from leafcoop.data.examples import Examples, joined
from leafcoop.federation.aggregation import Sum
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.round import FARMS, HANDED_OVER
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.progress import track
from leafcoop.sums import Arrays


class Aggregator(Protocol):
    def collect(self, number: int, sent: Arrays) -> Sum:
        """Have the farms take the farm step of round `number`, and return the sum of their uploads."""

    def handed_over(self) -> Mapping[str, Examples]:
        """Fetch the photos that each farm hands over, for a method that takes them."""


@dataclass
class RoundRunner:
    schedule: RoundSchedule
    aggregator: Aggregator

    @cached_property
    def _pool(self) -> Examples:
        return joined(list(self.aggregator.handed_over().values()))

    def __call__(self, number: int, state: Arrays) -> Arrays:
        """The hub's state after round `number`."""
        current = self.schedule.rounds[number]
        state = {**state, **current.prepare(state)} if current.prepare else state
        sent = {name: state[name] for name in current.reads}
        if current.at_hub:
            total, known = current.farm_step(self._pool, sent), {HANDED_OVER: np.array([len(self._pool)])}
        else:
            summed = self.aggregator.collect(number, sent)
            total, known = summed.total, {FARMS: np.array([len(summed.farms)])}
        state = {**state, **known}
        return {**state, **current.hub_step(state, total)}


def remaining(schedule: RoundSchedule, start: Checkpoint) -> Iterator[int]:
    numbers = range(start.finished, len(schedule.rounds))
    return track(numbers, "Training", len(numbers))


def steps(schedule: RoundSchedule, aggregator: Aggregator, start: Checkpoint) -> Iterator[Checkpoint]:
    """A checkpoint after each of the rounds that remain."""
    state, run = start.state, RoundRunner(schedule, aggregator)
    for number in remaining(schedule, start):
        state = run(number, state)
        yield Checkpoint(number + 1, state)
