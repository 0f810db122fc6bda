"""Copies that were cropped, or made lighter or darker, which `data.copies` does not look for.

Only near neighbours are tried, so what is found depends on the whole collection. That is why training, whose
privacy needs each match to depend on two photos alone, does not use this.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from leafcoop.auditing import alignment
from leafcoop.auditing.alignment import Alignment
from leafcoop.auditing.neighbours import nearest_photographs
from leafcoop.auditing.thumbnails import Thumbnails, reopen
from leafcoop.data.pictures import squash
from leafcoop.progress import track
from leafcoop.sums import Array

_NEIGHBOURS = 3
_SIDE = 128
_CACHED_PICTURES = 512

# Each test costs more than the one before.
_MIN_CORRELATION = 0.8
_MIN_ROUGH_SIMILARITY = 0.7
_MAX_ROUGH_RESIDUAL = 30
_MIN_SIMILARITY = 0.8
_MAX_RESIDUAL = 25
# Where a caption or a watermark near the edge fails them, the middle alone must pass stricter ones.
_MIN_MIDDLE_SIMILARITY = 0.9
_MAX_MIDDLE_RESIDUAL = 15

# A second shot of a leaf passes those tests too. A copy lies inside its whole, and keeps its proportions.
_INSIDE = 0.99
_STRETCHES = {0.88: 0.01, 0.95: 0.05}  # the most that each similarity allows
_UNCROPPED = 0.95


@dataclass(frozen=True)
class Photographs:
    photographs: Array
    """Each row's photograph, counting from 0 in order of first appearance."""
    cropped: Array
    """Whether another file shows more of the row's photograph."""
    overlaps: list[tuple[int, int]]
    """Rows of two photographs that show one scene, of which neither is a copy of the other."""


@dataclass(frozen=True)
class _Picture:
    pixels: Array
    aspect: float
    """Height over width, before it was squashed."""


def join_edited(paths: Sequence[Path], features: Array, thumbnails: Thumbnails, groups: Array) -> Photographs:
    """Join the `groups` of plain copies of which one is an edit of another."""
    by_size = np.argsort(-thumbnails.sizes.prod(axis=1), kind="stable")
    rows = by_size[np.unique(groups[by_size], return_index=True)[1]].tolist()  # each group's largest file
    greys = [thumbnails.greys[row] for row in rows]

    @lru_cache(_CACHED_PICTURES)
    def picture(group: int) -> _Picture:
        opened, _ = reopen(paths[rows[group]], 2 * _SIDE)
        return _Picture(np.asarray(squash(opened, _SIDE)).transpose(2, 0, 1), opened.height / opened.width)

    sets, cropped, overlaps = DisjointSet(range(len(rows))), np.zeros(len(rows), bool), []
    for whole, part, place in _coarse_matches(greys, candidates(features, groups, greys)):
        rough = _align_rough(greys[whole], greys[part], place)
        if rough is None or (fine := _align_fine(picture(whole).pixels, picture(part).pixels, rough)) is None:
            continue
        found, similarity = fine
        if not _is_copy(picture(whole), picture(part), found, similarity):
            overlaps.append((whole, part))
            continue
        sets.merge(whole, part)
        cropped[part] |= found.of_whole < _UNCROPPED
        cropped[whole] |= found.of_part < _UNCROPPED
    numbers: dict[int, int] = {}
    photographs = np.array([numbers.setdefault(sets[group], len(numbers)) for group in groups.tolist()])
    apart = {frozenset((sets[one], sets[other])): (rows[one], rows[other]) for one, other in overlaps}
    return Photographs(photographs, cropped[groups], [pair for both, pair in apart.items() if len(both) == 2])


def candidates(features: Array, groups: Array, greys: Sequence[Array]) -> Array:
    """Nearest neighbours by features, which survive a crop, and by DCT, which survives turns and light."""
    alike = nearest_photographs(features, groups, _NEIGHBOURS)
    by_dct = nearest_photographs(np.stack(list(map(alignment.spectrum, greys))), np.arange(len(greys)), 1)
    return np.unique(np.sort(np.concatenate([alike, by_dct]), axis=1), axis=0)


def _coarse_matches(greys: Sequence[Array], pairs: Array) -> Iterator[tuple[int, int, Alignment]]:
    """The pairs that may be a whole and its part, in that order, each with a first guess at the place."""
    partners = defaultdict(list)
    for one, other in pairs.tolist():
        partners[one].append(other)
        partners[other].append(one)
    waiting: dict[tuple[int, int], tuple[float, Alignment]] = {}
    for whole, parts in track(partners.items(), "Looking for crops", len(partners)):
        found = alignment.search(greys[whole], [greys[part] for part in parts])
        for part, (correlation, place) in zip(parts, found, strict=True):
            if (reverse := waiting.pop((part, whole), None)) is None:
                waiting[whole, part] = correlation, place
            elif max(correlation, reverse[0]) >= _MIN_CORRELATION:
                yield (whole, part, place) if correlation > reverse[0] else (part, whole, reverse[1])


def _align_rough(whole: Array, part: Array, place: Alignment) -> Alignment | None:
    """On the grey thumbnails, which need no decoding."""
    if (found := alignment.refine(whole, part, place, (10, 14, 20))) is None:
        return None
    ours, theirs = alignment.resample_overlap(whole, part, found, 24)
    if alignment.similarity(ours, theirs) < _MIN_ROUGH_SIMILARITY:
        return None
    agree = alignment.max_residual(ours[None], theirs[None]) <= _MAX_ROUGH_RESIDUAL
    return found if agree or _middles_agree(ours[None], theirs[None]) else None


def _align_fine(whole: Array, part: Array, place: Alignment) -> tuple[Alignment, float] | None:
    """The place and the similarity, if both show one scene. The latter is 0 if only the middles agree."""
    if (found := alignment.refine(whole.mean(axis=0), part.mean(axis=0), place, (32, 48))) is None:
        return None
    ours, theirs = alignment.resample_overlap(whole, part, found, 48)
    similarity = alignment.similarity(ours.mean(axis=0), theirs.mean(axis=0))
    if similarity >= _MIN_SIMILARITY and alignment.max_residual(ours, theirs) <= _MAX_RESIDUAL:
        return found, similarity
    return (found, 0) if _middles_agree(ours, theirs) else None


def _middles_agree(ours: Array, theirs: Array) -> bool:
    edge = ours.shape[-1] // 8
    ours, theirs = (view[:, edge:-edge, edge:-edge] for view in (ours, theirs))
    alike = alignment.similarity(ours.mean(axis=0), theirs.mean(axis=0)) >= _MIN_MIDDLE_SIMILARITY
    return alike and alignment.max_residual(ours, theirs) <= _MAX_MIDDLE_RESIDUAL


def _is_copy(whole: _Picture, part: _Picture, place: Alignment, similarity: float) -> bool:
    less, more = sorted((place.of_part, place.of_whole))
    aspect = 1 / part.aspect if place.transposed else part.aspect
    # What was not cropped may have been resized to any shape.
    stretch = 0 if less >= _INSIDE else abs(np.log(place.scale[0] / place.scale[1] * whole.aspect / aspect))
    return more >= _INSIDE and any(
        similarity >= least and stretch <= most for least, most in _STRETCHES.items()
    )
