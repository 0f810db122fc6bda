"""Smaller uploads: a round's `change` as 8-bit values, or as its largest values only.

Each farm has its own scales or positions, so packed uploads do not add up and cannot be masked. What packing
loses, the farm adds to its next upload (error feedback).
"""

import math
from dataclasses import dataclass

import numpy as np

from leafcoop.federation.schedule import RoundSchedule
from leafcoop.sums import Array

_BLOCK = 1024


@dataclass(frozen=True)
class Compressor:
    length: int
    """Of the change, which comes first in an upload."""
    kept: int | None
    """How many values are sent; None for all of them, in 8 bits with a scale for each block."""

    @property
    def size(self) -> int:
        return 8 * self.kept if self.kept else self.length + 4 * math.ceil(self.length / _BLOCK)

    def pack(self, change: Array) -> bytes:
        if self.kept:
            places = np.sort(np.argpartition(-np.abs(change), self.kept - 1)[: self.kept])
            return bytes(change[places].astype("<f4").tobytes() + places.astype("<u4").tobytes())
        scales = (np.maximum.reduceat(np.abs(change), range(0, self.length, _BLOCK)) / 127).astype("<f4")
        steps = change / np.repeat(np.maximum(scales, np.float32(1e-30)), _BLOCK)[: self.length]
        return bytes(scales.tobytes() + np.rint(steps).astype(np.int8).tobytes())

    def unpack(self, data: bytes) -> Array:
        """From `size` bytes. A position past the end is a `ValueError`."""
        if self.kept:
            places = np.frombuffer(data, "<u4", offset=4 * self.kept)
            if places.max() >= self.length:
                raise ValueError("a position is past the end")
            return np.bincount(places, np.frombuffer(data, "<f4", self.kept), self.length)
        scales = np.frombuffer(data, "<f4", math.ceil(self.length / _BLOCK)).astype(float)
        steps = np.frombuffer(data, np.int8, offset=scales.size * 4)
        return np.asarray(np.repeat(scales, _BLOCK)[: self.length] * steps)


def compressor_for(schedule: RoundSchedule, number: int) -> Compressor | None:
    recipe, current = schedule.plan.recipe, schedule.rounds[number]
    if not recipe.compress or "parameters" not in current.reads or current.kind != "update":
        return None
    (length,) = current.shapes["change"]
    return Compressor(length, math.ceil(recipe.keep * length) if recipe.compress == "topk" else None)
