"""Classes' shares from counts of a model's answers, corrected for its confusions.

If the shares are p, and a photo of class i is answered j with chance C[i, j], the answers are multinomial
with the chances p @ C. The likeliest p is found by expectation maximisation. For its uncertainty, that is
repeated on draws of C from its Dirichlet posterior, and of the counts by the Bayesian bootstrap.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from leafcoop.sums import Array

LEVEL = 0.9
_DRAWS = 400
_DRAWS_AT_ONCE = 50
_STEPS = 60
_PRIOR_PHOTOS = 1.0
"""Imagined photos in each week, spread evenly over the classes."""


@dataclass(frozen=True)
class Shares:
    """Each is [week, class]."""

    share: Array
    low: Array
    high: Array


def estimate_shares(answers: Array, confusions: Array | None, noise: float = 0) -> Shares:
    """`answers` is [week, class], with a positive total in each week and Gaussian `noise` in each count.

    `confusions` is [true class, answer]: each row's Dirichlet parameters. With None, the answers are taken
    at their word.
    """
    draws, photos = draw_shares(answers, confusions, noise), answers.sum(axis=1, keepdims=True)
    share = without_negatives(answers, photos) / photos if confusions is None else draws.mean(axis=0)
    tail = (1 - LEVEL) / 2
    low, high = np.quantile(draws, [tail, 1 - tail], axis=0)
    # The bootstrap cannot imagine a class that no photo showed, so Jeffreys' interval is the least width.
    halves = share * photos + 0.5, (1 - share) * photos + 0.5
    low, high = np.minimum(low, betaincinv(*halves, tail)), np.maximum(high, betaincinv(*halves, 1 - tail))
    # Rounded outwards to whole percents, which lets an interval hold 0 and 1.
    low, high = np.floor(100 * np.minimum(low, share)) / 100, np.ceil(100 * np.maximum(high, share)) / 100
    return Shares(share, low, np.minimum(high, 1))


def draw_shares(answers: Array, confusions: Array | None, noise: float = 0) -> Array:
    """[draw, week, class]. A draw has the same confusions in every week, so that weeks can be compared."""
    random, (_, classes), parts = np.random.default_rng(0), answers.shape, []
    for _ in range(_DRAWS // _DRAWS_AT_ONCE):
        shape = (_DRAWS_AT_ONCE, *answers.shape)
        noised = answers + noise * random.standard_normal(shape)
        counts = random.gamma(without_negatives(noised, answers.sum(axis=1, keepdims=True)))
        imagined = random.gamma(_PRIOR_PHOTOS / classes, size=shape)
        if confusions is None:
            parts.append(_normalised(counts + imagined))
            continue
        chances = _normalised(random.gamma(confusions, size=(_DRAWS_AT_ONCE, classes, classes)))
        shares = np.full(shape, 1 / classes)
        for _ in range(_STEPS):
            shares = _normalised(shares * ((counts / (shares @ chances)) @ chances.mT) + imagined)
        parts.append(shares)
    return np.concatenate(parts)


def without_negatives(counts: Array, total: Array) -> Array:
    """The nearest counts, along the last axis, that are not negative and add up to `total`."""
    descending = -np.sort(-counts, axis=-1)
    cuts = (np.cumsum(descending, axis=-1) - total) / np.arange(1, counts.shape[-1] + 1)
    return np.asarray(np.maximum(counts - cuts.max(axis=-1, keepdims=True), 0))


def _normalised(weights: Array) -> Array:
    weights = weights + 1e-30  # a gamma draw of a small shape can be 0
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
