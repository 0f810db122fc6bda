"""Which pictures to compare: those whose keypoints are each other's nearest, found in near-linear time."""

from collections.abc import Iterator

import numpy as np

from leafcoop.sums import Array

_LEAF = 1024
_TREES = 3
_MIN_VOTES = 1.2  # in each tree, for any but a picture's likeliest partner
_NEAREST = 3  # the last only sets the distance that is usual around a keypoint


def likely_pairs(descriptors: Array, pictures: Array, groups: Array, count: int) -> Array:
    """[pair, 2], the likeliest first: for each picture, up to `count` pictures of other groups.

    `pictures` gives each descriptor's picture, and `groups` each picture's group. A keypoint votes for the
    pictures of its nearest neighbours, by how much nearer they are than usual (local naive Bayes nearest
    neighbour). They are sought within the leaves of a few random trees, so a vote may be missed.
    """
    random, everything = np.random.default_rng(0), np.arange(len(descriptors))
    pairs: Array = np.zeros(0, np.int64)
    votes: Array = np.zeros(0)
    trees = _TREES if len(descriptors) > _LEAF else 1
    for _ in range(trees):
        cast = [(pairs, votes)]
        for leaf in _leaves(descriptors, everything, random):
            owners = pictures[leaf].astype(np.int64)
            voters, chosen, weights = _votes(descriptors[leaf].astype(np.float32), groups[owners])
            one, other = owners[voters], owners[chosen]
            cast.append((np.minimum(one, other) << 32 | np.maximum(one, other), weights))
        pairs, votes = map(np.concatenate, zip(*cast, strict=True))
        pairs, which = np.unique(pairs, return_inverse=True)
        votes = np.bincount(which, votes)
        pairs, votes = _best(pairs, votes, 8 * count)  # so that memory does not grow with the trees
    pairs, votes = _best(pairs, votes, count)
    pairs = pairs[(votes >= _MIN_VOTES * trees) | np.isin(pairs, _best(pairs, votes, 1)[0])]
    return np.stack([pairs >> 32, pairs & 0xFFFFFFFF], axis=1)


def _leaves(points: Array, rows: Array, random: np.random.Generator) -> Iterator[Array]:
    if len(rows) <= _LEAF:
        yield rows
        return
    # Split near a sample's principal axis, which parts fewer neighbours than a random direction does.
    sample = points[random.choice(rows, 32)].astype(np.float32)
    sample -= sample.mean(axis=0)
    direction = sample.T @ (sample @ (sample.T @ random.normal(size=len(sample)).astype(np.float32)))
    heights = np.concatenate(
        [points[part] @ direction for part in np.array_split(rows, 1 + len(rows) // 8192)]
    )
    for half in np.array_split(rows[np.argpartition(heights, len(rows) // 2)], 2):
        yield from _leaves(points, half, random)


def _votes(points: Array, groups: Array) -> tuple[Array, Array, Array]:
    """Rows that vote, the rows that they vote for, and the votes' weights."""
    squares, rows = np.square(points).sum(axis=1), np.arange(len(points))
    # Integers this small are exact in float32, so the result does not depend on the order of summation.
    closeness = np.c_[2 * points, np.ones_like(squares)] @ np.c_[points, -squares].T
    small = np.unique(groups, return_inverse=True)[1].astype(np.int16)
    np.copyto(closeness, -1e9, where=small[:, None] == small)
    nearest, distances = np.zeros((_NEAREST, len(points)), np.intp), np.zeros((_NEAREST, len(points)))
    for rank in range(_NEAREST if len(points) else 0):
        nearest[rank] = closeness.argmax(axis=1)
        distances[rank] = squares - closeness[rows, nearest[rank]]
        closeness[rows, nearest[rank]] = -1e9
    # Among many copies of one photo the last is as near as the first, and the vote must still count.
    weights = 1.1 - distances[:-1] / (distances[-1] + 1)
    ranks, voters = np.nonzero(distances[:-1] < 1e8)
    return voters, nearest[ranks, voters], weights[ranks, voters] ** 2


def _best(pairs: Array, votes: Array, count: int) -> tuple[Array, Array]:
    """The pairs that are among the `count` best of either of their pictures, the best first."""
    order = np.argsort(-votes, kind="stable")
    pairs, votes = pairs[order], votes[order]
    ends = np.stack([pairs >> 32, pairs & 0xFFFFFFFF], axis=1).ravel()
    ranked = np.sort(ends << 32 | np.arange(len(ends)))
    owners = ranked >> 32
    kept = np.unique(
        (ranked & 0xFFFFFFFF)[np.arange(len(ends)) - np.searchsorted(owners, owners) < count] // 2
    )
    return pairs[kept], votes[kept]
