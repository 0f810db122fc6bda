"""Whether a farm's labels disagree with the other farms', or its photos only look different.

Either way the others' model gets the farm wrong, so its mistakes cannot tell the two apart. The class means
can. A class under the wrong name lies *on* another of the others' classes. One that looks different lies far
from them all. Distances are Mahalanobis, by the others' covariance, less what sampling adds to them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from leafcoop.data.examples import Examples
from leafcoop.errors import printable
from leafcoop.model.doubts import DIFFERENT, DISAGREE, Doubt
from leafcoop.sums import Array
from leafcoop.tasks.classification.lda import Gaussians, Statistics, mean_variance

_SHRINKAGE = 0.7
_FEWEST_IN_FARM, _FEWEST_IN_CLASS = 6, 3
_EVIDENCE = 6
"""In standard errors, by which the photos prefer the other names."""
_AGREEMENT = 0.7
"""The farm's centred class means times the others' under those names, over the larger of their squares.

It is near 1 for a wrong farm. An honest one finds less, as the others' classes are then mixtures.
"""
_NEAR = 0.2
"""Squared distance from another class, over that between the two."""
_SHIFT = 0.15
"""Squared distance between a class's means at the farm and elsewhere, over a photo's from its mean."""
_ROWS_FOR_SPREAD = 2000
_MOST_PHOTOS = 200


@dataclass(frozen=True)
class _Geometry:
    """Whitened, with a row for each class."""

    own: Array
    theirs: Array
    counts: Array
    their_counts: Array
    spread: float
    """A photo's mean squared distance from its class's mean at the farm."""
    covariance: Array
    """[class, class]: of a photo's logits, within a class."""
    logits: Array
    """[file, class], by the others' head without its class frequencies."""

    def apart(self, first: Array, second: Array, *counts: Array) -> Array:
        """Squared, between means of so many photographs."""
        return np.asarray(
            np.square(first - second).sum(axis=-1) - self.spread * sum(1 / each for each in counts)
        )

    def evidence(self, names: Array, others: Array) -> float:
        """That the farm's classes `names` are the others' classes `others`."""
        own, theirs, each = self.own[names], self.theirs, self.covariance
        gain = (np.square(own - theirs[names]).sum() - np.square(own - theirs[others]).sum()) / 2
        variance = (each[names, names] + each[others, others] - 2 * each[names, others]) @ (
            1 / self.counts[names]
        )
        return float(gain / np.sqrt(max(variance, 1e-12)))


def doubts_among(everyone: Examples, rows: Mapping[str, slice], classes: Sequence[str]) -> list[Doubt]:
    """On one computer. Where several farms disagree with the rest, those that nobody doubts decide."""
    found = each_against_the_rest(everyone, rows, classes)
    doubted, is_undoubted = (
        [each.farm for each in found if each.kind == DISAGREE],
        np.ones(len(everyone), bool),
    )
    for name in doubted:
        is_undoubted[rows[name]] = False
    if len(doubted) < 2 or not is_undoubted.any():
        return found
    again = each_against_the_rest(everyone, {name: rows[name] for name in doubted}, classes, is_undoubted)
    confirmed = {each.farm for each in again if each.kind == DISAGREE}
    return [each for each in found if each.kind != DISAGREE or each.farm in confirmed or not confirmed]


def each_against_the_rest(
    everyone: Examples, rows: Mapping[str, slice], classes: Sequence[str], among: Array | None = None
) -> list[Doubt]:
    """As networked farms find them. The rest are the photographs, `among` these rows, that a farm lacks."""
    rest = everyone if among is None else everyone[among]
    total, found = Statistics.of(rest, len(classes), folds=1), []
    for name, part in rows.items():
        own = everyone[part]
        is_own = np.isin(rest.photographs, own.photographs)
        if own.photograph_count >= _FEWEST_IN_FARM and not is_own.all():
            found += doubts_of(name, own.reweighted(), total.without(rest[is_own]), classes)
    return found


def doubts_of(farm: str, own: Examples, others: Gaussians, classes: Sequence[str]) -> list[Doubt]:
    counts, is_known = own.by_class(len(classes)), others.counts > _FEWEST_IN_CLASS - 0.01
    shared = np.flatnonzero(is_known & (counts > 0))
    if not len(shared) or is_known.sum() < 2 or counts.sum() - np.count_nonzero(counts) < _FEWEST_IN_FARM - 2:
        return []
    found = _geometry(own, others, counts)
    if renamed := _exchanged(found, shared) | _misplaced(found, shared, np.flatnonzero(is_known)):
        targets = np.array([renamed.get(at, at) for at in range(len(classes))])[own.labels]
        rows = np.arange(len(own))
        margins = found.logits[rows, targets] - found.logits[rows, own.labels]
        clearest = [row for row in np.argsort(-margins)[:_MOST_PHOTOS] if targets[row] != own.labels[row]]
        doubt = Doubt(
            farm=farm,
            kind=DISAGREE,
            classes=tuple(classes[at] for at in sorted(renamed)),
            looks_like={classes[at]: classes[renamed[at]] for at in sorted(renamed)},
            photos=tuple(printable(str(own.paths[row])) for row in clearest),
        )
        return [doubt]
    shifts = found.apart(found.own[shared], found.theirs[shared], counts[shared], others.counts[shared])
    is_right = np.where(is_known, found.logits, -np.inf).argmax(axis=1) == own.labels
    right = np.bincount(own.labels, own.weights * is_right, len(classes))
    missed = [
        classes[at]
        for at in shared.tolist()
        if counts[at] > _FEWEST_IN_CLASS - 0.01 and 2 * right[at] < counts[at]
    ]
    is_different = np.average(shifts, weights=counts[shared]) > _SHIFT * found.spread
    return [Doubt(farm=farm, kind=DIFFERENT, classes=tuple(missed))] if missed and is_different else []


def _geometry(own: Examples, others: Gaussians, counts: Array) -> _Geometry:
    variance = mean_variance(others.counts, others.means, np.trace(others.covariance))
    shrunk = (1 - _SHRINKAGE) * others.covariance + _SHRINKAGE * variance * np.eye(len(others.covariance))
    try:
        factor = cholesky(shrunk, lower=True)
    except np.linalg.LinAlgError:  # the features are not those that were summed
        factor = np.sqrt(variance) * np.eye(len(shrunk))

    def whitened(rows: Array) -> Array:
        return np.asarray(solve_triangular(factor, rows.T, lower=True).T)

    membership = np.eye(len(counts), dtype=np.float32)[own.labels].T * own.weights.astype(np.float32)
    means = membership @ own.features / np.maximum(counts, 1e-9)[:, None]
    theirs = whitened(others.means)
    weights = solve_triangular(factor, theirs.T, lower=True, trans="T")
    some = own[:: -(-len(own) // _ROWS_FOR_SPREAD)]
    offsets = whitened(some.features - means[some.labels])
    freedom = some.weights.sum() * (1 - np.count_nonzero(counts) / counts.sum())
    scatter = (offsets @ theirs.T) * np.sqrt(some.weights)[:, None]
    return _Geometry(
        own=whitened(means),
        theirs=theirs,
        counts=counts,
        their_counts=others.counts,
        spread=float(some.weights @ np.square(offsets).sum(axis=1) / freedom),
        covariance=scatter.T @ scatter / freedom,
        logits=own.features @ weights.astype(np.float32) - np.square(theirs).sum(axis=1) / 2,
    )


def _exchanged(found: _Geometry, shared: Array) -> dict[int, int]:
    """Names that are swapped or rotated among the farm's classes. A shift of all its photos cancels out."""
    places = linear_sum_assignment(found.own[shared] @ found.theirs[shared].T, maximize=True)[1]
    _, cycles = connected_components(np.eye(len(shared))[places])
    renamed: dict[int, int] = {}
    for cycle in np.flatnonzero(np.bincount(cycles) > 1):
        names, others = shared[cycles == cycle], shared[places[cycles == cycle]]
        own, theirs = (each - each.mean(axis=0) for each in (found.own[names], found.theirs[others]))
        lengths = [
            max(squares - found.spread * (1 - 1 / len(names)) * (1 / counts).sum(), squares / 4)
            for squares, counts in [
                (np.square(own).sum(), found.counts[names]),
                (np.square(theirs).sum(), found.their_counts[others]),
            ]
        ]
        if (own * theirs).sum() > _AGREEMENT * max(lengths) and found.evidence(names, others) > _EVIDENCE:
            renamed |= dict(zip(names.tolist(), others.tolist(), strict=True))
    return renamed


def _misplaced(found: _Geometry, shared: Array, known: Array) -> dict[int, int]:
    """Classes that lie on another of the others', whether or not the farm has that one.

    It takes most of the farm's classes. A few may at an honest farm, if a wrong one has most of their photos.
    """
    theirs, counts, moved = found.theirs, found.their_counts, {}
    for name in (judged := shared[found.counts[shared] > _FEWEST_IN_CLASS - 0.01]).tolist():
        distances = found.apart(found.own[name], theirs[known], found.counts[name], counts[known])
        other = int(known[distances.argmin()])
        between = found.apart(theirs[name], theirs[other], counts[name], counts[other])
        if (
            distances.min() < _NEAR * between
            and found.evidence(np.array([name]), np.array([other])) > _EVIDENCE
        ):
            moved[name] = other
    return moved if len(moved) > max(len(judged) / 2, 1) else {}
