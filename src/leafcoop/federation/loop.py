"""The round loop, the same for every method and every transport."""

from collections.abc import Iterator, Mapping
from functools import cache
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


def steps(schedule: RoundSchedule, aggregator: Aggregator, start: Checkpoint) -> Iterator[Checkpoint]:
    """A checkpoint after each of the rounds that remain."""
    state, remaining = start.state, range(start.finished, len(schedule.rounds))
    pool = cache(lambda: joined(list(aggregator.handed_over().values())))
    for number in track(remaining, "Training", len(remaining)):
        current = schedule.rounds[number]
        sent = {name: state[name] for name in current.reads}
        if current.at_hub:
            total, known = current.farm_step(pool(), sent), {HANDED_OVER: np.array([len(pool())])}
        else:
            summed = aggregator.collect(number, sent)
            total, known = summed.total, {FARMS: np.array([len(summed.farms)])}
        state = {**state, **known}
        state = {**state, **current.hub_step(state, total)}
        yield Checkpoint(number + 1, state)
