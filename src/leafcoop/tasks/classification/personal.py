"""Heads that a farm makes for itself: LDA on its own photos, alone or with the shared sums as a prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leafcoop.data.examples import FOLDS, Examples
from leafcoop.model.card import Settings
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.prior import Prior
from leafcoop.sums import Array
from leafcoop.tasks.classification.calibration import (
    SHRINKAGES,
    calibration_sums,
    choose_settings,
    predict_held_out,
)
from leafcoop.tasks.classification.descriptions import scale_sums, with_scale
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import LEAST_COUNT, Gaussians, Statistics
from leafcoop.tasks.classification.leave_one_out import (
    Downdate,
    as_summed,
    downdate,
    held_out,
    lda_held_out,
    predictions_of,
    spectrum,
)
from leafcoop.tasks.classification.nearness import with_limit

# How many of the farm's own photographs the shared knowledge is worth.
_SHARED_MEAN = 2
_SHARED_COVARIANCE = 100
_SHARED_FREQUENCIES = 5
_UNSHIFTED_MEAN = 50
"""In place of `_SHARED_MEAN`, where nothing shows that the farm's photos differ from the members'."""

_FEWEST_TO_TUNE = 20
"""With fewer photographs, cross-validation is too noisy to beat the shared settings."""


@dataclass(frozen=True)
class OwnHead:
    head: Head
    settings: Settings
    held_out: Predictions
    """For each of the farm's photos, by the head that was trained without its fold."""


def alone(examples: Examples, classes: int, fallback: Settings) -> OwnHead:
    if prior := fallback.prior:
        prior = with_scale(Prior.of(prior.vectors), scale_sums(examples, prior))
        fallback = replace(fallback, prior=replace(prior, counts=examples.by_class(classes)))
    return _tune(
        examples, Statistics.of(examples, classes).gaussians, fallback, least_threshold=0, limited=True
    )


def personal(examples: Examples, shared: Statistics, settings: Settings) -> OwnHead:
    """The shared classes as a prior that the farm's photos update. Validation leaves a fold out of both."""
    own = Statistics.of(examples, shared.counts.shape[1])

    def fit(fold: int | None) -> Gaussians:
        return updated(shared.without_fold(examples, fold), own.gaussians(fold))

    # The classes that the farm lacks keep the threshold that suited the farms that have them.
    return _tune(examples, fit, at_one_farm(settings, shared, examples), settings.reach)


def unshifted(examples: Examples, shared: Statistics, settings: Settings) -> OwnHead:
    """As `personal`, for photos like the members'. They may be few, or all mistakes, so they tune nothing."""
    classes = shared.counts.shape[1]
    own, settings = Statistics.of(examples, classes), at_one_farm(settings, shared, examples)

    def fit(fold: int | None) -> Head:
        both = updated(shared.without_fold(examples, fold), own.gaussians(fold), mean_worth=_UNSHIFTED_MEAN)
        return settings.applied(both.head(settings.shrinkage))

    held_out = predict_held_out(examples, {fold: fit(fold) for fold in np.unique(examples.folds)}, classes)
    return OwnHead(fit(None).with_shortlist(examples, held_out), settings, held_out)


def at_one_farm(settings: Settings, shared: Statistics, own: Examples) -> Settings:
    """Such a head is not taken to other sites, so the descriptions take over only for unfamiliar photos."""
    counts = np.maximum(shared.counts.sum(axis=0), own.by_class(shared.counts.shape[1]))
    return settings.with_prior(counts=counts, weight=1).with_prior_within(np.inf)


def alone_left_out(examples: Examples, classes: int, settings: Settings) -> Predictions:
    """Each photo, by the farm's own head with these settings and without the photo's scene."""
    own = Statistics.of(examples, classes, folds=1).gaussians()
    parts = lda_held_out(own, examples, len(examples), [settings.shrinkage])
    return predictions_of(parts, examples, classes, settings)


def personal_left_out(
    examples: Examples, shared: Statistics, settings: Settings, member: bool
) -> Predictions:
    """Each photo, by the personal head with the photo's scene out of the farm's sums and the shared ones.

    The shared covariance loses as large a part of its worth as the scene is of the shared sums.
    """
    count, classes, summed = len(examples), shared.counts.shape[1], as_summed(shared, examples, member=member)
    mine = examples.reweighted()
    prior, own = shared.gaussians(), Statistics.of(mine, classes, folds=1).gaussians()
    weights, scale = (
        np.pad(mine.weights, (0, len(summed) - count)),
        _SHARED_COVARIANCE / max(prior.counts.sum(), 1),
    )
    values, basis = spectrum(scale * prior.scatter + own.scatter)
    prior_means, own_means = prior.means @ basis, own.means @ basis

    def without(rows: Array, features: Array) -> Downdate:
        theirs = downdate(prior.counts, prior_means, features, summed.labels[rows], summed.weights[rows])
        ours = downdate(own.counts, own_means, features, summed.labels[rows], weights[rows])
        counts, means, freedom = _blended(theirs, ours, _SHARED_MEAN)
        removed = np.concatenate([np.sqrt(scale) * theirs.removed, ours.removed], axis=1)
        return Downdate(counts, means, removed, scale * theirs.divisor + freedom)

    parts = held_out(summed, count, classes, values, basis, without, [settings.shrinkage])
    return predictions_of(parts, examples, classes, settings)


def updated(
    shared: Gaussians, own: Gaussians, worth: float = _SHARED_COVARIANCE, mean_worth: float = _SHARED_MEAN
) -> Gaussians:
    """In the farm's photographs, `worth` is the shared covariance's and `mean_worth` a class mean's."""
    if not shared.counts.any():
        return own
    counts, means, freedom = _blended(shared, own, mean_worth)
    scatter = worth * shared.covariance + own.counts.sum() * own.covariance
    return Gaussians(counts, means, scatter / (worth + freedom))


def _blended(
    shared: Gaussians | Downdate, own: Gaussians | Downdate, mean_worth: float
) -> tuple[Array, Array, Array]:
    """The personal counts and means, and the degrees of freedom of the farm's own scatter."""
    prior, seen = np.minimum(shared.counts, mean_worth)[..., None], own.counts[..., None]
    means = (prior * shared.means + seen * own.means) / np.maximum(prior + seen, 1e-9)
    # Each class spends one photograph on its mean, and what is left tells of the covariance.
    freedom = np.maximum(own.counts.sum(axis=-1) - np.count_nonzero(own.counts, axis=-1), 0)
    everyone = np.maximum(shared.counts.sum(axis=-1, keepdims=True), LEAST_COUNT)
    return own.counts + _SHARED_FREQUENCIES * shared.counts / everyone, means, freedom


def _tune(
    examples: Examples,
    fit: Callable[[int | None], Gaussians],
    fallback: Settings,
    least_threshold: float,
    limited: bool = False,
) -> OwnHead:
    """`limited` is whether to fit the prior's limit too."""
    enough = examples.photograph_count >= _FEWEST_TO_TUNE
    shrinkages = SHRINKAGES if enough else (fallback.shrinkage,)
    candidates: list[list[Head]] = [[] for _ in range(FOLDS)]
    for fold in np.unique(examples.folds):
        gaussians = fit(fold)
        candidates[fold] = [gaussians.head(shrinkage) for shrinkage in shrinkages]
    sums = calibration_sums(examples, candidates, fallback.prior)
    settings = choose_settings(sums, shrinkages, prior=fallback.prior) or fallback
    settings = replace(
        settings,
        temperature=settings.temperature if enough else max(settings.temperature, fallback.temperature),
        reach=max(settings.reach, least_threshold),
        prior=settings.prior if enough else fallback.prior,
    )
    whole = fit(None)
    if limited and settings.prior:
        settings = replace(settings, prior=with_limit(settings.prior, sums["nearness"], whole))
    chosen = shrinkages.index(settings.shrinkage)
    heads = {fold: settings.applied(each[chosen]) for fold, each in enumerate(candidates) if each}
    head = settings.applied(whole.head(settings.shrinkage))
    held_out = predict_held_out(examples, heads, len(head.bias))
    return OwnHead(head.with_shortlist(examples, held_out), settings, held_out)
