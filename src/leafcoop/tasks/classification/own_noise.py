"""Sums for an exact run, from a farm that adds noise of its own.

Noise on second moments would spoil everyone's model. So the farm makes one private release: each class's
count, and how far its mean is from the published model's, in a few directions. It then sends the sums of
imagined photos that have those means and the published covariance, which is post-processing.
"""

import math

import numpy as np
from scipy.linalg import eigh

from leafcoop.data.examples import Examples
from leafcoop.privacy.fixed_point import noisy_codec
from leafcoop.sums import Array, normalised, pack_symmetric
from leafcoop.tasks.classification.lda import Gaussians, Statistics

_DIRECTIONS = 64
_SHRINKAGE = 0.5
_COUNT_SCALE = 0.3
_VALUE_SCALE = math.sqrt(1 - _COUNT_SCALE**2)
_CLIP = 1.3
"""In typical lengths of a photo's offset from its class's mean."""
_LEAST_DEVIATIONS = 3
"""Of a count, for a class that the published model lacks."""


def noised_statistics(examples: Examples, published: Gaussians, multiplier: float) -> Statistics:
    """`published` has the run's classes, with a count of 0 for any that it lacks. It cannot weaken ε."""
    known, (onto, back) = published.counts > 0, _directions(published)
    centres = np.where(known[:, None], published.means, np.average(published.means, 0, published.counts))
    limit = _CLIP * math.sqrt(len(onto))
    released = clipped_sums(examples, centres, onto, limit)
    codec = noisy_codec(multiplier, released.size, honest=1)
    released = codec.decode(codec.encode(released.ravel(), 1)).reshape(released.shape)
    noise, counts = codec.deviation(1), released[:, 0] / _COUNT_SCALE
    is_held = counts > np.where(known, 1, _LEAST_DEVIATIONS) * noise / _COUNT_SCALE
    scale = limit / _VALUE_SCALE / np.maximum(counts, 1)
    # As many photos as would give a mean as precise.
    worth = is_held / (1 / np.maximum(counts, 1) + np.square(noise * scale))
    means = centres + released[:, 1:] * scale[:, None] @ back
    sums = worth[:, None] * means
    moments = pack_symmetric(worth.sum() * published.covariance + means.T @ sums)
    return Statistics(worth[None], sums[None], moments[None])


def clipped_sums(examples: Examples, centres: Array, onto: Array, limit: float) -> Array:
    """[class, count and offset]. A file adds a row no longer than its weight."""
    offsets = np.einsum("ij,kj->ik", examples.features - centres[examples.labels], onto)
    rows = _VALUE_SCALE * normalised(np.nan_to_num(offsets, posinf=0, neginf=0), limit)
    rows = np.hstack([np.full((len(rows), 1), _COUNT_SCALE), rows])
    return np.asarray((np.eye(len(centres))[examples.labels].T * examples.weights) @ rows)


def _directions(classes: Gaussians) -> tuple[Array, Array]:
    """Those that best part the classes, then those in which photos vary most: onto them, and back.

    Within a class, each has a variance of 1.
    """
    within, features = classes.covariance, len(classes.covariance)
    offsets = classes.means - np.average(classes.means, 0, classes.counts)
    between = (offsets.T * classes.counts) @ offsets / classes.counts.sum()
    floor = max(np.trace(within), 1e-4) / features
    shrunk = (1 - _SHRINKAGE) * within + _SHRINKAGE * floor * np.eye(features)
    onto = eigh(between + within, shrunk, subset_by_index=(max(features - _DIRECTIONS, 0), features - 1))[1].T
    spread = np.sqrt(np.maximum(np.vecdot(onto @ within, onto), 0.5))[:, None]
    return onto / spread, onto @ shrunk * spread
