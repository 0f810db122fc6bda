"""Leave-one-scene-out cross-validation of shrinkage LDA, from one set of sums and without refitting.

Taking a scene of k files out of the sums changes the within-class scatter by a matrix of rank k. In the
scatter's eigenbasis the shrunk covariance is then diagonal less that matrix, and the Woodbury identity
inverts it. The logits equal those of a refit, for one eigendecomposition and time linear in the files.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leafcoop.data.examples import Examples, joined
from leafcoop.model.card import Settings
from leafcoop.model.diagnosis import Predictions
from leafcoop.sums import Array
from leafcoop.tasks.classification.calibration import HeldOut
from leafcoop.tasks.classification.head import predicted
from leafcoop.tasks.classification.lda import LEAST_COUNT, Gaussians, Statistics, mean_variance
from leafcoop.tasks.classification.sketch import weights_in

_VALUES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Downdate:
    """The classes without each of several scenes, in the eigenbasis of the scatter that holds them all."""

    counts: Array
    """[scene, class]"""
    means: Array
    """[scene, class, feature]"""
    removed: Array
    """[scene, rank, feature]: the scatter loses `removed.T @ removed`."""
    divisor: Array
    """[scene]: the covariance is what is left of the scatter, over this."""


def shared_held_out(
    statistics: Statistics, own: Examples, shrinkages: Sequence[float], *, member: bool = True
) -> Iterator[HeldOut]:
    """Each of a farm's photos, by the shared head as it would be if no farm had sent that photo's scene."""
    summed = as_summed(statistics, own, member=member)
    return lda_held_out(statistics.gaussians(), summed, len(own), shrinkages)


def as_summed(statistics: Statistics, own: Examples, *, member: bool) -> Examples:
    """The farm's rows and then those `elsewhere`, with the weights that they have in the shared sums."""
    assert statistics.sketch is not None
    weights = weights_in(statistics.sketch, own, member=member)
    if own.elsewhere is None:
        return replace(own, weights=weights)
    # The sketch would count a second time those copies that are at hand.
    weights = np.where(np.isin(own.photographs, own.elsewhere.photographs), own.weights, weights)
    return joined([replace(own, weights=weights), own.elsewhere])


def lda_held_out(
    classes: Gaussians, summed: Examples, scored: int, shrinkages: Sequence[float]
) -> Iterator[HeldOut]:
    """`summed` are rows that `classes` were fitted on, and the first `scored` of them are scored."""
    values, basis = _shared_spectrum(classes.scatter)
    means = classes.means @ basis

    def without(rows: Array, features: Array) -> Downdate:
        return downdate(classes.counts, means, features, summed.labels[rows], summed.weights[rows])

    return held_out(summed, scored, len(means), values, basis, without, shrinkages)


def held_out(
    examples: Examples,
    scored: int,
    classes: int,
    values: Array,
    basis: Array,
    without: Callable[[Array, Array], Downdate],
    shrinkages: Sequence[float],
) -> Iterator[HeldOut]:
    """`values` and `basis` are a scatter's `spectrum`.

    `without` gets the rows of equally large scenes, as [scene, file], and their features in that basis.
    """
    for rows in _batches(examples, classes):
        features = (examples.features[rows.ravel()] @ basis).reshape(*rows.shape, -1)
        logits, distances = _scores(features, values, without(rows, features), shrinkages)
        kept = rows < scored
        yield HeldOut(rows[kept], logits[:, kept], distances[kept])


def predictions_of(
    parts: Iterator[HeldOut], examples: Examples, classes: int, settings: Settings
) -> Predictions:
    """From the logits of one shrinkage. A photo whose scene is all that there is gets no diagnosis."""
    predictions = Predictions(np.zeros((len(examples), classes)), np.ones(len(examples), bool))
    for part in parts:
        judged = np.isfinite(part.distances)
        rows, logits = part.rows[judged], part.logits[0, judged] / settings.temperature
        found = predicted(
            logits, examples.features[rows], part.distances[judged], settings.reach, settings.prior
        )
        predictions.probabilities[rows], predictions.unfamiliar[rows] = found.probabilities, found.unfamiliar
    return predictions


def downdate(counts: Array, means: Array, features: Array, labels: Array, weights: Array) -> Downdate:
    """Take each scene out of classes with these `counts` and `means`. The rest are [scene, file, ...].

    With r the files' offsets from their class's mean, t = Σ w r and n what is left of the class, its mean
    moves by -t / n and the scatter loses Σ w r rᵀ + t tᵀ / n. `spread` shares the last term among the files.
    """
    membership = (labels[..., None] == np.arange(len(counts))) * weights[..., None]
    offsets, taken = features - means[labels], membership.sum(axis=1)
    left = np.where(counts - taken < LEAST_COUNT, 0, counts - taken)
    inverse = np.divide(1, left, out=np.zeros_like(left), where=left > 0)
    moves = (membership * inverse[:, None]).mT @ offsets
    spread = 1 / (1 + np.sqrt(1 + taken * inverse))
    own = np.arange(len(labels))[:, None], labels
    removed = np.sqrt(weights)[..., None] * (offsets + spread[own][..., None] * moves[own])
    return Downdate(left, means - moves, removed, np.maximum(left.sum(axis=1), 1))


def spectrum(scatter: Array) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors. Only rounding makes a value negative."""
    values, basis = np.linalg.eigh(scatter)
    return np.maximum(values, 0), basis


_latest: dict[bytes, tuple[Array, Array]] = {}


def _shared_spectrum(scatter: Array) -> tuple[Array, Array]:
    """On one computer, every farm asks for the same one in turn."""
    key = hashlib.sha256(scatter.tobytes()).digest()
    if (found := _latest.get(key)) is None:
        _latest.clear()
        found = _latest[key] = spectrum(scatter)
    return found


def _batches(examples: Examples, classes: int) -> Iterator[Array]:
    """Rows as [scene, file], for scenes of one size at a time."""
    scenes = examples.photographs if examples.scenes is None else examples.scenes
    order = np.argsort(scenes, kind="stable")
    _, starts, sizes = np.unique(scenes[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        step = max(_VALUES_AT_ONCE // (examples.features.shape[1] * max(size, classes)), 1)
        yield from (rows[start : start + step] for start in range(0, len(rows), step))


def _scores(
    features: Array, values: Array, left: Downdate, shrinkages: Sequence[float]
) -> tuple[Array, Array]:
    """Logits as [shrinkage, scene, file, class], and squared distances to the nearest mean."""
    means, removed, known = left.means, left.removed, left.counts > 0
    if removed.shape[1] > len(values):  # so that a large scene costs no more than a refit
        removed = np.asarray(np.linalg.qr(removed, mode="r"))
    squares = np.square(means)
    nearest = np.where(known[:, None], squares.sum(axis=2)[:, None] - 2 * features @ means.mT, np.inf)
    distances = np.square(features).sum(axis=2) + nearest.min(axis=2)
    trace = (values.sum() - np.square(removed).sum(axis=(1, 2))) / left.divisor
    variance = mean_variance(left.counts, means, trace)[:, None]
    priors = np.log(left.counts, out=np.full(known.shape, -np.inf), where=known)
    logits = []
    for shrinkage in shrinkages:
        share = (1 - shrinkage) / left.divisor[:, None]
        diagonal = share * values + shrinkage * variance
        scaled = removed / diagonal[:, None]
        leverages, directions = np.linalg.eigh(share[..., None] * scaled @ removed.mT)
        turned = np.sqrt(share)[..., None] * (directions.mT @ scaled)
        # No variance can fall below the shrinkage's. That binds only if the features differ from those that
        # were summed, as another runtime's do.
        least = shrinkage * variance * np.vecdot(turned, turned)
        factor = turned / np.sqrt(np.maximum(1 - leverages, least))[..., None]
        # The inverse covariance is now 1 / diagonal + factor.T @ factor.
        projected = factor @ means.mT
        products = (features / diagonal[:, None]) @ means.mT + features @ factor.mT @ projected
        lengths = (squares @ (1 / diagonal)[..., None])[..., 0] + np.square(projected).sum(axis=1)
        logits.append(products + (priors - lengths / 2)[:, None])
    return np.array(logits), distances
