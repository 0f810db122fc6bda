"""Heads that a farm makes for itself: LDA on its own photos, alone or with the shared sums as a prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leafcoop.data.examples import FOLDS, Examples
from leafcoop.model.card import Settings
from leafcoop.model.diagnosis import Predictions
from leafcoop.tasks.classification.calibration import (
    SHRINKAGES,
    calibration_sums,
    choose_settings,
    predict_held_out,
)
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import Gaussians, Statistics

# How many of the farm's own photographs the shared knowledge is worth.
_SHARED_MEAN = 2
_SHARED_COVARIANCE = 100
_SHARED_FREQUENCIES = 5

_FEWEST_TO_TUNE = 20
"""With fewer photographs, cross-validation is too noisy to beat the shared settings."""


@dataclass(frozen=True)
class OwnHead:
    head: Head
    settings: Settings
    held_out: Predictions
    """For each of the farm's photos, by the head that was trained without its fold."""


def alone(examples: Examples, classes: int, fallback: Settings) -> OwnHead:
    return _tune(examples, Statistics.of(examples, classes).gaussians, fallback, least_threshold=0)


def personal(examples: Examples, shared: Statistics, settings: Settings) -> OwnHead:
    """The shared classes as a prior that the farm's photos update.

    A photograph falls in the same fold at the farm as in the shared sums, so leaving a fold out of both
    keeps the validation honest whether or not the farm took part.
    """
    own = Statistics.of(examples, shared.counts.shape[1])
    # The classes that the farm lacks keep the threshold that suited the farms that have them.
    return _tune(
        examples, lambda fold: updated(shared.gaussians(fold), own.gaussians(fold)), settings, settings.reach
    )


def updated(shared: Gaussians, own: Gaussians, worth: float = _SHARED_COVARIANCE) -> Gaussians:
    """`worth` is that of the shared covariance, in the farm's photographs."""
    if not shared.counts.any():
        return own
    prior, seen = np.minimum(shared.counts, _SHARED_MEAN)[:, None], own.counts[:, None]
    means = (prior * shared.means + seen * own.means) / np.maximum(prior + seen, 1e-9)
    # Each class spends one photograph on its mean, and what is left tells of the covariance.
    freedom = max(own.counts.sum() - np.count_nonzero(own.counts), 0)
    scatter = worth * shared.covariance + own.counts.sum() * own.covariance
    counts = own.counts + _SHARED_FREQUENCIES * shared.counts / shared.counts.sum()
    return Gaussians(counts, means, scatter / (worth + freedom))


def _tune(
    examples: Examples, fit: Callable[[int | None], Gaussians], fallback: Settings, least_threshold: float
) -> OwnHead:
    enough = examples.photograph_count >= _FEWEST_TO_TUNE
    shrinkages = SHRINKAGES if enough else (fallback.shrinkage,)
    candidates: list[list[Head]] = [[] for _ in range(FOLDS)]
    for fold in np.unique(examples.folds):
        gaussians = fit(fold)
        candidates[fold] = [gaussians.head(shrinkage) for shrinkage in shrinkages]
    settings = choose_settings(calibration_sums(examples, candidates), shrinkages) or fallback
    settings = replace(
        settings,
        temperature=settings.temperature if enough else max(settings.temperature, fallback.temperature),
        reach=max(settings.reach, least_threshold),
    )
    chosen = shrinkages.index(settings.shrinkage)
    heads = {fold: settings.applied(each[chosen]) for fold, each in enumerate(candidates) if each}
    head = settings.applied(fit(None).head(settings.shrinkage))
    return OwnHead(head, settings, predict_held_out(examples, heads, len(head.bias)))
