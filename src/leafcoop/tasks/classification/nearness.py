"""How far from its class a member's photo can be, depending on what it looks like.

One farm's photos on white paper lie close together, and another's in the field do not. One limit for all
would take the second farm for a new site, or miss a new site that uses white paper. So the logarithm of the
held-out distance is regressed on the features, by ridge regression from sums.
"""

from dataclasses import replace

import numpy as np

from leafcoop.model.prior import Prior, log_distances
from leafcoop.sums import Array
from leafcoop.tasks.classification.lda import Gaussians

_RIDGE = 1 / 300
"""Of the features' total variance."""
_DEVIATIONS = 1.5


def distance_sums(features: Array, distances: Array, weights: Array) -> Array:
    """With t the logarithm: the rows 1 and t, times the columns of the features, t and 1."""
    both = np.stack([log_distances(distances), np.ones(len(weights))], axis=1)
    return np.asarray((both[:, ::-1].T * weights) @ np.hstack([features, both]))


def with_limit(prior: Prior, sums: Array, classes: Gaussians) -> Prior:
    count, known = sums[0, -1], classes.counts > 0
    if count < 3:
        return prior
    means, products = sums[:, :-1] / count
    covariances = products - means[-1] * means
    shares = classes.counts[known] / classes.counts.sum()
    offsets = classes.means[known] - shares @ classes.means[known]
    values, basis = np.linalg.eigh(classes.covariance + (offsets.T * shares) @ offsets)
    values, turned = np.maximum(values, 0), covariances[:-1] @ basis
    ridged = values + _RIDGE * values.sum() + 1e-12
    slopes = turned / ridged
    unexplained = max(covariances[-1] - 2 * slopes @ turned + values @ np.square(slopes), 0)
    # Generalised cross-validation: the fit has used up some of the photographs' freedom.
    deviation = np.sqrt(unexplained) / max(1 - (1 + (values / ridged).sum()) / count, 1e-3)
    slopes = basis @ slopes
    intercept = means[-1] - slopes @ means[:-1] + _DEVIATIONS * deviation
    return replace(prior, limit=np.append(slopes, intercept))
