"""How well two pictures agree where they overlap, once one is laid over the other. Levels are out of 255."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leafcoop.sums import Array

_BURNT_OUT = 250


@dataclass(frozen=True)
class Agreement:
    detail: float
    """The correlation of fine detail, saturated so that an outline cannot dominate."""
    marks: float
    """The same, of changes along edges and veins: what tells one straight leaf from another."""
    spot: float
    """The largest difference that light and resampling do not explain. A mean would overlook a few spots."""
    shading: float
    """The root mean square of broad differences in grey, which a second shot has and a copy has not."""
    tint: float
    """The same, in colour."""
    area: float
    """The region's share of the grid."""


def measure(ours: Array, theirs: Array, region: Array) -> Agreement:
    """Of two [channel, down, across] pictures, within a region of at least one cell."""
    mask = region.astype(np.float32)
    if np.vdot((ours - theirs).sum(axis=0), mask) > 0:
        ours, theirs = theirs, ours  # burnt-out highlights can be explained one way only
    contrast = _contrast(theirs)
    weights = mask / (1 + np.square(contrast[1] / 10))
    ours = _relit(ours, theirs, weights)
    difference = (ours - theirs) * mask
    greys = np.array([0.3 * red + 0.59 * green + 0.11 * blue for red, green, blue in (ours, theirs)])
    broad = np.array([greys[0] - greys[1], difference[0] - difference[1], difference[2] - difference[1]])
    broad = np.square(_blur(broad * weights, 3) / (_blur(weights, 3) + 0.05)).reshape(3, -1) @ mask.ravel()
    layers = np.concatenate([greys * mask, mask[None]])
    fine, coarse = _blur(layers, 0.6), _blur(layers, 1.6)
    details = (fine[:2] / (fine[2] + 1e-6) - coarse[:2] / (coarse[2] + 1e-6)) * mask
    return Agreement(
        detail=_correlation(np.tanh(details / 2)),
        marks=_correlation(np.tanh(_along_edges(details, coarse[2] > 0.93) / 0.7)),
        spot=float((np.abs(difference) - contrast / 4).max()),
        shading=float(np.sqrt(broad[0] / mask.sum())),
        tint=float(np.sqrt(broad[1:].sum() / mask.sum())),
        area=float(mask.mean()),
    )


def _relit(darker: Array, brighter: Array, weights: Array) -> Array:
    """By one quadratic tone curve for all channels: brightness, contrast and gamma, but not colour."""
    source, target, weight = (each[..., ::2, ::2] for each in (darker, brighter, weights))
    level = source.ravel() / 128 - 1
    terms = np.array([np.ones_like(level), level, level * level])
    weighted = terms * ((weight + np.sign(weight) / 20) * (target < _BURNT_OUT)).ravel()
    a, b, c = np.linalg.solve(
        weighted @ terms.T + 0.003 * np.eye(3), weighted @ (target - source).ravel()
    ).tolist()
    level = darker / 128 - 1
    return np.asarray(np.minimum(darker + a + level * (b + c * level), 255))


def _along_edges(details: Array, interior: Array) -> Array:
    """Each picture's derivative in the direction in which the two change least, by their structure tensor."""
    across, down = details[:, :, 2:] - details[:, :, :-2], details[:, 2:] - details[:, :-2]
    scale = interior[1:-1, 1:-1] * np.float32(1 / 12)
    across = (across[:, 2:] + across[:, :-2] + 4 * across[:, 1:-1]) * scale
    down = (down[:, :, 2:] + down[:, :, :-2] + 4 * down[:, :, 1:-1]) * scale
    x, y = across[0] + across[1], down[0] + down[1]
    angle = np.arctan2(*_blur(np.array([2 * x * y, x * x - y * y]), 3)) / 2
    return _blur(down * np.cos(angle) - across * np.sin(angle), 0.7)


def _contrast(picture: Array) -> Array:
    """Each 3x3 neighbourhood's range, and 0 along the picture's edge."""
    extremes, contrast = np.array([picture, -picture]), np.zeros_like(picture)
    extremes = np.maximum(np.maximum(extremes[:, :, 2:], extremes[:, :, :-2]), extremes[:, :, 1:-1])
    extremes = np.maximum(np.maximum(extremes[..., 2:], extremes[..., :-2]), extremes[..., 1:-1])
    contrast[:, 1:-1, 1:-1] = extremes[0] + extremes[1]
    return contrast


def _correlation(pair: Array) -> float:
    one, other = pair.reshape(2, -1)
    return float(one @ other / np.sqrt(float(one @ one) * float(other @ other) + 1e-6))


def _blur(layers: Array, sigma: float) -> Array:
    return np.asarray(_gaussian(layers.shape[-2], sigma) @ layers @ _gaussian(layers.shape[-1], sigma))


@lru_cache(512)
def _gaussian(side: int, sigma: float) -> Array:
    """A blur along one axis as a matrix, which at this size is faster than filtering."""
    away = np.abs(np.arange(side) - np.arange(side)[:, None]) / sigma
    return np.asarray(np.exp(-0.5 * away**2) * (away < 4) / (sigma * np.sqrt(2 * np.pi)), np.float32)
