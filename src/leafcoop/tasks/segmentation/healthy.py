"""The least severity at which a photo counts as diseased. Below it, what the model marks is stray pixels."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from leafcoop.model.mask_scores import stressed_share
from leafcoop.sums import Array, Arrays

LEAST_SEVERITY = "least_severity"
"""In the hub's state, and in a stored segmenter."""
SEVERITIES = "severities"
_LOGS = np.linspace(-5, 0, 51)
"""The bins' decimal logarithms. The first takes all below it."""
SHAPE = (2, len(_LOGS))
"""Of `SEVERITIES`: held-out photographs without stress and with it, by the severity that the model found."""

_CANDIDATES = np.linspace(-4, -2, 81)
"""Up to 1%: if stray pixels cover more, the model is too weak, and a higher threshold would hide that."""
_SMOOTHING = 0.2
_PRIOR_LOGS, _PRIOR_DEVIATION, _PRIOR_PHOTOS = np.array([[-3.1], [-1.6]]), 0.4, 2


def least_severity_of(segmenter: Arrays) -> float:
    """The first release stored none."""
    return float(segmenter.get(LEAST_SEVERITY, np.zeros(1)).item())


def severity_counts(confusion: Array, classes: Sequence[str], weight: float) -> Array:
    """One photo's `SEVERITIES`."""
    true, found = (stressed_share(confusion.sum(axis), classes) for axis in (1, 0))
    counts = np.zeros(SHAPE)
    counts[int(true > 0), np.abs(_LOGS - np.log10(max(found, 1e-9))).argmin()] = weight
    return counts


def least_severity(counts: Array) -> Array:
    """The threshold at which the share of healthy photos above it and of diseased ones below it is least.

    Both are smoothed, and joined by two typical photos, which decide alone where there are no others.
    """
    counts = np.maximum(counts, 0)
    below = counts @ ndtr((_CANDIDATES - _LOGS[:, None]) / _SMOOTHING)
    below += _PRIOR_PHOTOS * ndtr((_CANDIDATES - _PRIOR_LOGS) / _PRIOR_DEVIATION)
    healthy, diseased = below / (counts.sum(axis=1, keepdims=True) + _PRIOR_PHOTOS)
    return np.array([10 ** _CANDIDATES[np.argmin(diseased - healthy)]])
