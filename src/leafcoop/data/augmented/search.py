"""From the sketches of a collection to its photographs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from leafcoop.data.augmented.comparison import compare
from leafcoop.data.augmented.keypoints import DIMENSIONS, Sketch
from leafcoop.data.augmented.neighbours import likely_pairs
from leafcoop.progress import track
from leafcoop.sums import Array

SEARCH_VERSION = "5"
"""Results are cached: raise it when a change in this folder alters them."""

# A picture's closest copies take all its votes, so each pass looks beyond what was joined before.
_PARTNERS = (3, 1, 1)
_TRIES = 3  # for two photographs, however many files they have


@dataclass(frozen=True)
class Photographs:
    """One row for each file."""

    photographs: Array
    """Counting from 0 in order of first appearance."""
    cropped: Array
    """Whether another file shows more of the row's photograph, or shows it without filled corners."""
    filled: Array
    """Whether the picture has black or white corners, as a turn leaves them."""
    overlaps: list[tuple[int, int]]
    """Rows of two photographs that show one scene, of which neither is a copy of the other."""

    def to_bytes(self) -> bytes:
        rows = 4 * self.photographs + 2 * self.cropped + self.filled
        return np.concatenate([[len(rows)], rows, *self.overlaps]).astype("<i4").tobytes()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Photographs":
        numbers = np.frombuffer(stored, "<i4").astype(np.int64)
        rows, pairs = np.split(numbers[1:], numbers[:1])
        overlaps = [(one, other) for one, other in pairs.reshape(-1, 2).tolist()]
        return cls(rows // 4, rows & 2 > 0, rows & 1 > 0, overlaps)


def join_augmented(groups: Array, sketch_of: Callable[[int], bytes]) -> Photographs:
    """Join the `groups` of plain copies, numbered from 0, of which one is an edit of another.

    `sketch_of` gives a row's sketch. The order of the rows does not change what is joined.
    """
    rows, descriptors, pictures, filled = _index(groups, sketch_of)
    sets, cropped, overlaps = DisjointSet(range(len(rows))), np.zeros(len(rows), bool), []
    tried, tries = set[tuple[int, int]](), Counter[frozenset[int]]()
    for partners in _PARTNERS:
        before, joined = sets.n_subsets, np.array([sets[picture] for picture in range(len(rows))])
        if before < len(rows):  # the votes of a picture with no copy are already counted
            kept = (np.bincount(joined)[joined] > 1)[pictures]
            descriptors, pictures = descriptors[kept], pictures[kept]
        pairs = likely_pairs(descriptors, pictures, joined, partners).tolist()
        for one, other in track(pairs, "Comparing similar photos", len(pairs)):
            both = frozenset((sets[one], sets[other]))
            if len(both) == 1 or (one, other) in tried or tries[both] >= _TRIES:
                continue
            tried.add((one, other))
            tries[both] += 1
            match = compare(Sketch(sketch_of(rows[one])), Sketch(sketch_of(rows[other])))
            if match and match.copy:
                sets.merge(one, other)
                cropped[[one, other]] |= match.cropped
                if not any(match.cropped):
                    cropped[[one, other]] |= filled[[one, other]] & ~filled[[other, one]]
            elif match:
                overlaps.append((one, other))
        if before - sets.n_subsets <= len(rows) // 100:
            break
    picture_of, numbers = np.argsort(groups[rows])[groups], dict[int, int]()
    photographs = np.array([numbers.setdefault(sets[each], len(numbers)) for each in picture_of.tolist()])
    apart = {frozenset((sets[one], sets[other])): (rows[one], rows[other]) for one, other in overlaps}
    views = [pair for both, pair in apart.items() if len(both) == 2]
    return Photographs(photographs, cropped[picture_of], filled[picture_of], views)


def _index(groups: Array, sketch_of: Callable[[int], bytes]) -> tuple[list[int], Array, Array, Array]:
    """A row to stand for each group, their descriptors, each one's picture, and which have filled corners."""
    best: dict[int, tuple[int, bytes, int, bool]] = {}
    for row, group in enumerate(groups.tolist()):
        sketch = Sketch(sketch_of(row))
        # The longest sketch has the most detail.
        rank = len(sketch.stored), sketch.points["descriptor"].tobytes(), row, not sketch.content.all()
        best[group] = max(rank, best.get(group, rank))
    _, stored, rows, filled = zip(*sorted(best.values()), strict=True)
    descriptors = np.frombuffer(b"".join(stored), np.int8).reshape(-1, DIMENSIONS)
    pictures = np.repeat(np.arange(len(rows), dtype=np.int32), [len(each) // DIMENSIONS for each in stored])
    return list(rows), descriptors, pictures, np.array(filled)
