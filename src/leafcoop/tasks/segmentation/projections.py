"""What the hub chooses for the fine head to read: the patches' principal components, and random features."""

import math

import numpy as np

from leafcoop.sums import Array

_COMPONENT_DEVIATION = 0.5
_LEAST_VARIANCE = 1e-4
"""Of the largest. A direction that hardly varies is rounding, and must not be enlarged."""
_DRAWS = 20_000
_POWER = 0.35
_BIAS_DEVIATION = 0.8


def mean_and_covariance(moments: Array, constant: float) -> tuple[Array, Array]:
    """From the second moments of rows whose last column is `constant`."""
    count = max(moments[-1, -1] / constant**2, 1e-9)
    mean = moments[-1, :-1] / constant / count
    return mean, moments[:-1, :-1] / count - np.outer(mean, mean)


def principal_components(mean: Array, covariance: Array, count: int) -> Array:
    """Component, feature and bias. Each has mean 0 and the same deviation."""
    values, vectors = np.linalg.eigh(covariance)
    values, vectors = values[::-1][:count], vectors.T[::-1][:count]
    # An eigenvector's sign is arbitrary, and rounding in the sums must not decide it.
    vectors = vectors * np.sign(vectors @ np.cos(np.arange(len(mean)) ** 2))[:, None]
    variances = np.maximum(values, max(_LEAST_VARIANCE * values[0], 1e-9))
    weights = vectors * (_COMPONENT_DEVIATION / np.sqrt(variances))[:, None]
    return np.column_stack([weights, -weights @ mean])


def random_projection(units: int, inputs: int) -> Array:
    """Unit, input and bias."""
    projection = np.random.default_rng(0).normal(size=(units, inputs + 1)) / math.sqrt(inputs)
    projection[:, -1] *= math.sqrt(inputs) / 2
    return projection


def aligned_projection(projection: Array, fine: Array, mean: Array, covariance: Array) -> Array:
    """New random features, drawn along the directions in which the head `fine` changes most.

    Those are from its average gradient outer product (Radhakrishnan et al. 2024). The hub has no pixels, so
    it takes the average over a Gaussian with the inputs' `mean` and `covariance`.
    """
    random, kernel, inputs = np.random.default_rng(1), projection[:, :-1], len(mean)
    drawn = mean + random.normal(size=(_DRAWS, inputs)) @ _power(covariance, 0.5)
    active = drawn @ kernel.T + projection[:, -1] > 0
    active = np.column_stack([active, np.ones(_DRAWS)])
    together, product = active.T @ active / _DRAWS, np.zeros((inputs, inputs))
    for own in fine:
        gradients = np.vstack([own[inputs:-1, None] * kernel, own[:inputs]])
        product += gradients.T @ together @ gradients
    weights = random.normal(size=kernel.shape) @ _power(product, _POWER)
    weights /= np.sqrt(np.maximum(((weights @ covariance) * weights).sum(axis=1), 1e-12))[:, None]
    return np.column_stack([weights, _BIAS_DEVIATION * random.normal(size=len(weights)) - weights @ mean])


def _power(symmetric: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(symmetric)
    return np.asarray((vectors * np.maximum(values, 0) ** exponent) @ vectors.T)
