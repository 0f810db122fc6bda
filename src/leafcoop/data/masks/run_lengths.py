"""The run-length encodings of COCO and of Label Studio's brush."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leafcoop.data.masks.shapes import Patch, Shape
from leafcoop.data.masks.source import Size, UnreadableMask
from leafcoop.sums import Array

NOT_A_SEGMENTATION = "a segmentation is neither polygons nor run lengths; export it again"


@dataclass(frozen=True, slots=True)
class CocoRuns(Shape):
    """Column-major, and starting with a run of background."""

    counts: str | bytes
    """Compressed, or as int64."""
    size: Size

    def _runs(self, size: Size) -> list[int]:
        counts = self.counts
        runs = _decompressed(counts) if isinstance(counts, str) else np.frombuffer(counts, np.int64).tolist()
        if self.size != size or sum(runs) != size[0] * size[1]:
            raise _not_covering(size)
        if min(runs) < 0:
            raise UnreadableMask(NOT_A_SEGMENTATION)
        return runs

    def area(self, size: Size) -> float:
        return sum(self._runs(size)[1::2])

    def patches(self, size: Size) -> Iterator[Patch]:
        runs = self._runs(size)
        left, columns = _touched_lines(np.arange(len(runs)) % 2 == 1, np.array(runs), size[1])
        yield (slice(None), slice(left, left + len(columns))), columns.T


def _decompressed(counts: str) -> list[int]:
    """A run is a signed varint of 5-bit groups; from the fourth on, less the run two before."""
    runs: list[int] = []
    number = bits = 0
    for letter in counts:
        group = ord(letter) - ord("0")
        number, bits = number | (group & 31) << bits, bits + 5
        if not 0 <= group < 64 or bits > 40:
            raise UnreadableMask(NOT_A_SEGMENTATION)
        if group < 32:
            signed = number - (1 << bits) if group & 16 else number
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    return runs


@dataclass(frozen=True, slots=True)
class BrushRuns(Shape):
    """The RGBA bytes of a canvas, row by row. It covers where alpha is over half of its strongest."""

    packed: bytes

    def _runs(self, size: Size) -> tuple[Array, Array]:
        try:
            covered, lengths = _alpha_runs(self.packed)
        except ValueError:
            raise UnreadableMask("a brush's run lengths are damaged; export it again") from None
        if lengths.sum() != size[0] * size[1]:
            raise _not_covering(size)
        return covered, lengths

    def area(self, size: Size) -> float:
        covered, lengths = self._runs(size)
        return float(lengths[covered].sum())

    def patches(self, size: Size) -> Iterator[Patch]:
        top, rows = _touched_lines(*self._runs(size), size[0])
        yield (slice(top, top + len(rows)), slice(None)), rows


@lru_cache(maxsize=64)  # a shape is measured and then drawn
def _alpha_runs(packed: bytes) -> tuple[Array, Array]:
    """For each run, whether it is painted, and its pixels.

    The bit stream gives the count of values in 32 bits, their width less 1 in 5, and four widths for lengths,
    each less 1, in 4. A block then has a bit for whether it repeats one value, 2 bits that choose a width,
    its length less 1, and its value or values.
    """
    bits, at = f"{int.from_bytes(packed):0{8 * len(packed)}b}", 0

    def take(width: int) -> int:
        nonlocal at
        if (at := at + width) > len(bits):
            raise ValueError
        return int(bits[at - width : at], 2)

    count, word, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    values, ends = [], [0]
    while ends[-1] < count:
        repeats, length = take(1), take(widths[take(2)]) + 1
        for _ in range(1 if repeats else length):
            values.append(take(word))
            ends.append(ends[-1] + (length if repeats else 1))
    pixels = np.diff(np.minimum(ends, count) // 4)  # alpha is the last of a pixel's four values
    alphas = np.array(values)[pixels > 0]
    return alphas > alphas.max(initial=0) / 2, pixels[pixels > 0]


def _touched_lines(covered: Array, lengths: Array, line: int) -> tuple[int, Array]:
    """The first line with a covered pixel, and the lines from there to the last such.

    Without this, a thousand lesions would cost a thousand pictures.
    """
    edges, marked = np.concatenate([[0], lengths.cumsum()]), np.flatnonzero(covered)
    if not len(marked):
        return 0, np.zeros((0, line), bool)
    first, last = int(edges[marked[0]]) // line, -(-int(edges[marked[-1] + 1]) // line)
    return first, np.repeat(covered, np.diff(edges.clip(first * line, last * line))).reshape(-1, line)


def _not_covering(size: Size) -> UnreadableMask:
    return UnreadableMask(f"a region's run lengths do not cover {size[0]} x {size[1]}; export it again")
