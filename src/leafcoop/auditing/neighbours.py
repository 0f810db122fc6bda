"""Approximate k-nearest neighbours of photographs by cosine similarity, in near-linear time."""

from collections.abc import Iterator

import numpy as np

from leafcoop.sums import Array, normalised

_DIMENSIONS = 256
_EXACT_UP_TO = 8192
_LEAF = 1024
_TREES = 8


def nearest_photographs(features: Array, photographs: Array, count: int) -> Array:
    """Up to `count` pairs (photograph, neighbour) for each photograph, by their closest files.

    Large collections are compared only within the leaves of a few random trees, which may miss a neighbour.
    """
    random = np.random.default_rng(0)
    points = _project(features, random)
    everything = np.arange(len(points))
    pairs, cosines = np.zeros((0, 2), np.int64), np.zeros(0, np.float32)
    exact = len(points) <= _EXACT_UP_TO
    for _ in range(1 if exact else _TREES):
        found = [(pairs, cosines)]
        for leaf in [everything] if exact else _leaves(points, everything, random):
            found += _exact_neighbours(points[leaf], photographs[leaf], count)
        pairs, cosines = (np.concatenate(part) for part in zip(*found, strict=True))
        pairs, cosines = _top_k(pairs, cosines, count)
    return pairs


def _project(features: Array, random: np.random.Generator) -> Array:
    """Randomly projected, centred (the mean is what all leaves share) and scaled to length 1."""
    if features.shape[1] > _DIMENSIONS:
        basis = np.linalg.qr(random.normal(size=(features.shape[1], _DIMENSIONS)))[0]
        features = features @ basis.astype(np.float32)
    return normalised(features - features.mean(axis=0), 1e-9)


def _leaves(points: Array, rows: Array, random: np.random.Generator) -> Iterator[Array]:
    if len(rows) <= _LEAF:
        yield rows
        return
    # Split along a sample's principal axis, which parts fewer neighbours than a random direction does.
    sample = points[random.choice(rows, 32, replace=False)]
    sample -= sample.mean(axis=0)
    direction = sample.T @ (sample @ (sample.T @ random.normal(size=len(sample)).astype(np.float32)))
    for half in np.array_split(rows[np.argsort(points[rows] @ direction)], 2):
        yield from _leaves(points, half, random)


def _exact_neighbours(points: Array, photographs: Array, count: int) -> Iterator[tuple[Array, Array]]:
    order = np.argsort(photographs)
    points, photographs = points[order], photographs[order]
    names, starts = np.unique(photographs, return_index=True)
    count = min(count, len(names) - 1)
    for start in range(0, len(points) if count else 0, _LEAF):
        ours = photographs[start : start + _LEAF]
        cosines = points[start : start + _LEAF] @ points.T
        if len(names) < len(points):  # or one photograph's many copies would take every place
            cosines = np.maximum.reduceat(cosines, starts, axis=1)
        rows = np.arange(len(ours))
        cosines[rows, np.searchsorted(names, ours)] = -np.inf
        for _ in range(count):
            best = cosines.argmax(axis=1)
            yield np.stack([ours, names[best]], axis=1), cosines[rows, best]
            cosines[rows, best] = -np.inf


def _top_k(pairs: Array, cosines: Array, count: int) -> tuple[Array, Array]:
    order = np.lexsort((-cosines, pairs[:, 0]))
    order = order[np.sort(np.unique(pairs[order, 0] << 32 | pairs[order, 1], return_index=True)[1])]
    owners = pairs[order, 0]
    order = order[np.arange(len(order)) - np.searchsorted(owners, owners) < count]
    return pairs[order], cosines[order]
