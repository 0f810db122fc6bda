"""Bounding a whole farm's effect on a round, for the unit `farm`. It suits any round of any method."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.federation.failing_steps import zeros_on_failure
from leafcoop.federation.round import FARMS, OWN, Round
from leafcoop.sums import Arrays, add_prefix, strip_prefix

CLIP = "clip"
_VOTE = "clip vote"
_VOTE_SHARE = 0.1
_ADAPTATION_RATE = 0.2


def clipped(rounds: Sequence[Round], norm: float | None, one_computer: bool = False) -> list[Round]:
    """The same rounds, with no upload longer than 1.

    Updates are clipped to `norm`. Without one it starts at 1 and follows the farms' median, by a vote that
    is noised and masked with the update (Andrew et al. 2021).
    """
    first, *rest = (
        _fixed(each, 1) if each.kind != "update" else _fixed(each, norm) if norm else _adaptive(each)
        for each in [zeros_on_failure(r, one_computer) for r in rounds]
    )
    return [replace(first, hub_step=lambda *given: {CLIP: np.ones(1), **first.hub_step(*given)}), *rest]


def _step(inner: Round, examples: Examples, received: Arrays) -> tuple[Arrays, Arrays]:
    """What is sent, and what the farm only remembers."""
    result = inner.farm_step(examples, received)
    return {name: result[name] for name in inner.shapes}, add_prefix(OWN, strip_prefix(OWN, result))


def _length(arrays: Arrays) -> float:
    return math.sqrt(math.fsum(np.square(array, dtype=np.float64).sum() for array in arrays.values()))


def _times(arrays: Arrays, factor: float) -> Arrays:
    return {name: array.astype(np.float64) * factor for name, array in arrays.items()}


def _fixed(inner: Round, norm: float) -> Round:
    def farm_step(examples: Examples, received: Arrays) -> Arrays:
        upload, memory = _step(inner, examples, received)
        return {**_times(upload, 1 / max(_length(upload), norm)), **memory}

    def hub_step(state: Arrays, total: Arrays) -> Arrays:
        return inner.hub_step(state, _times(total, norm))

    return replace(inner, farm_step=farm_step, hub_step=hub_step)


def _adaptive(inner: Round) -> Round:
    vote, rest = math.sqrt(_VOTE_SHARE), math.sqrt(1 - _VOTE_SHARE)

    def farm_step(examples: Examples, received: Arrays) -> Arrays:
        upload, memory = _step(inner, examples, received)
        norm = max(float(received[CLIP][0]), 1e-6)
        length = _length(upload)
        side = np.sign(length - norm) if length else 0  # zeros must stay zeros
        return {**_times(upload, rest / max(length, norm)), _VOTE: np.array([vote * side]), **memory}

    def hub_step(state: Arrays, total: Arrays) -> Arrays:
        norm = state[CLIP]
        change = inner.hub_step(state, _times({name: total[name] for name in inner.shapes}, norm[0] / rest))
        excess = np.clip(total[_VOTE] / vote / state[FARMS], -1, 1) / 2
        return {**change, CLIP: np.clip(norm * np.exp(_ADAPTATION_RATE * excess), 1e-4, 1000)}

    reads, shapes = {**inner.reads, CLIP: (1,)}, {**inner.shapes, _VOTE: (1,)}
    return replace(inner, reads=reads, farm_step=farm_step, shapes=shapes, hub_step=hub_step)
