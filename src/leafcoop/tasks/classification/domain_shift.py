"""A head for a site whose photos do not look like the members', from few labels or none.

Most of what a new camera or background does is to move every photo's features the same way, so the shared
classes are moved after them. Unlabelled photos also show how photos of one class vary at the site.
"""

from dataclasses import replace

import numpy as np
from scipy.special import entr, softmax

from leafcoop.data.examples import FOLDS, Examples
from leafcoop.model.card import Settings
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.prior import Prior, standardised
from leafcoop.sums import Array
from leafcoop.tasks.classification.calibration import (
    FAMILIAR_SHARE,
    TEMPERATURES,
    calibration_sums,
    choose_settings,
    predict_held_out,
)
from leafcoop.tasks.classification.choice import NO_BETTER, Adapted, brier_scores, own_or_shared
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import Gaussians, Statistics
from leafcoop.tasks.classification.personal import at_one_farm, personal, unshifted, updated

FEWEST_UNLABELLED = 20

# The members' fine structure does not carry over, so it is trusted less than at home.
_SHARED_SHRINKAGE = 0.75
_OWN_SHRINKAGE = 0.5
_SHARED_COVARIANCE = 25

# Between each pair, the site's mean goes from being left alone to being removed in full.
_UNFAMILIAR = (0.1, 0.3)
"""A member farm has about 1% of unfamiliar photos."""
_CLASSES_SEEN = (2.5, 3.2)
_SHARE_OF_CLASSES_SEEN = (0.35, 0.5)
_LEADING_SHARE = 0.4

_MISTAKEN = 0.4
"""Where the shared model gets this share of the labelled photos wrong, the site may be new."""
_KEPT_FOR_MISTAKES = 0.75
"""With this share wrong, the photos may have been kept for that, and then any change validates well."""
_SHIFTED = 0.08
"""Of `_common_shift`. It is about 0 at a member farm, and 0.15 to 0.35 at a new site."""
_GUESSES_A_CLASS = 5
"""How many labelled photographs all the guesses at the unlabelled ones are worth."""
_UNCHECKED_CONFIDENCE = 0.45
"""The site's mean confidence where too few labels can check it: about the accuracy to expect."""
_FEWEST_TO_CHECK = 10
_PLENTY_A_CLASS = 10
_SPREAD = 16
"""Of a head's logits over the site: it puts the right temperature amid those that calibration tries."""

_GUESS_SHARPNESS = 3
_SELF_TRAINED_SHRINKAGE = 0.8
_LABEL_WORTH = 3
"""In guessed photos, when the guesses move the means."""
_FIRST_VOTE = 0.3
_UNLABELLED_ODDS = 0.1
"""Of a class that none of the site's labels has, against one that they have."""


def adapt_head(
    start: Head,
    shared: Statistics,
    settings: Settings,
    own: Examples,
    unlabelled: Array,
    private: bool = False,
) -> Adapted:
    """`start` is the shared head, `own` the labelled photos, and `unlabelled` the others' features."""
    if not len(own):
        return _without_labels(start, shared.gaussians(), settings, unlabelled)
    plenty = own.photograph_count >= _PLENTY_A_CLASS * len(np.unique(own.labels))
    wrong = np.average(start.predict(own.features).labels != own.labels, weights=own.weights)
    can_validate = plenty and wrong < _KEPT_FOR_MISTAKES
    may_be_new = can_validate or not start.learnt.any() or _common_shift(shared.gaussians(), own) > _SHIFTED
    mistaken = may_be_new and wrong >= _MISTAKEN
    if may_be_new and settings.prior and len(unlabelled) < FEWEST_UNLABELLED:
        unlabelled = np.vstack([own.features, *unlabelled])  # the descriptions can guess at these too
    options = []
    if len(unlabelled) >= FEWEST_UNLABELLED and (
        mistaken or not start.learnt.any() or start.predict(unlabelled).unfamiliar.mean() > _UNFAMILIAR[0]
    ):
        options += _with_both(shared, at_one_farm(settings, shared, own), own, unlabelled)
    if plenty or not options:
        shrinkage = max(settings.shrinkage, _OWN_SHRINKAGE) if mistaken else settings.shrinkage
        fitted = (personal if may_be_new else unshifted)(own, shared, replace(settings, shrinkage=shrinkage))
        options.append(Adapted(fitted.head, fitted.held_out))
    best = min(options, key=lambda option: brier_scores(own, option.held_out).sum())
    return own_or_shared(best, own, start, shared, settings, private=private, member=False)


def _common_shift(shared: Gaussians, own: Examples) -> float:
    """The mean cosine between two photos' residuals from their shared class means, in the Mahalanobis metric.

    Only pairs of different classes count, since mistakes in one class, or views of one plant, are alike at
    any farm. Without such a pair it is 0.
    """
    own = own[shared.counts[own.labels] > 0]
    if len(np.unique(own.labels)) < 2:
        return 0
    residuals = own.features - shared.means[own.labels]
    solved = shared.solve(residuals, _OWN_SHRINKAGE)
    members = np.eye(len(shared.counts))[own.labels].T * own.weights
    unit = members / np.sqrt(np.maximum(np.vecdot(residuals, solved), 1e-12))
    cosines, counts = (unit @ residuals) @ (unit @ solved).T, members.sum(axis=1)
    return float((cosines.sum() - np.trace(cosines)) / (counts.sum() ** 2 - counts @ counts))


def _without_labels(start: Head, shared: Gaussians, settings: Settings, site: Array) -> Adapted:
    def kept(cause: str) -> Adapted:
        return Adapted(start, None, cause, NO_BETTER, is_own=False)

    predictions = start.predict(site)
    if not start.learnt.any():
        return kept("photos without labels add nothing to the descriptions")
    if len(site) < FEWEST_UNLABELLED:
        return kept(f"there are fewer than {FEWEST_UNLABELLED} photographs")
    if not (novelty := np.interp(predictions.unfamiliar.mean(), _UNFAMILIAR, (0, 1))):
        return kept("the photos look like the member farms'")
    if not (strength := float(novelty * _variety(predictions, shared.counts))):
        return kept("the photos seem to show only a few of the classes")
    shift = strength * (site.mean(axis=0) - shared.means[shared.counts > 0].mean(axis=0))
    shrinkage = settings.shrinkage + strength * max(_SHARED_SHRINKAGE - settings.shrinkage, 0)
    head = _uniform_prior(replace(shared, means=shared.means + shift)).head(shrinkage)
    # No label vouches for the moved classes, so any descriptions lead for every photo.
    return Adapted(_with_modest_confidence(head, site, settings.with_prior_within(0)), None)


def _variety(predictions: Predictions, counts: Array) -> float:
    """From 0 to 1: how safely the site's mean can be taken for that of all the classes.

    At a farm with one or two classes the mean is mostly those classes, and removing it would erase them.
    """
    shares = np.bincount(predictions.labels, minlength=len(counts)) / len(predictions.labels)
    classes, seen = np.count_nonzero(counts), np.exp(entr(shares).sum())
    # A run on a class that the members hardly have is more likely the site's look than its disease.
    common = counts >= counts.sum() / classes / 4
    if shares[common].max() >= _LEADING_SHARE:
        return 0
    enough = np.interp(seen, _CLASSES_SEEN, (0, 1))
    return float(min(enough, np.interp(seen / classes, _SHARE_OF_CLASSES_SEEN, (0, 1))))


def _with_both(shared: Statistics, settings: Settings, own: Examples, unlabelled: Array) -> list[Adapted]:
    """One for each of the heads that `_fit` gives, unless the labels are too few to choose."""
    site, prior = np.concatenate([own.features, unlabelled]), settings.prior
    heads = [
        _with_modest_confidence(head, site, settings)
        for head in _fit(shared.gaussians(), own, unlabelled, prior)
    ]
    folds = {
        f: _fit(shared.without_fold(own, f), own[own.folds != f], unlabelled, prior)
        for f in np.unique(own.folds)
    }
    # A class's only photograph, held out, tells how a class without labels is judged and nothing more.
    spread_out = [at for at in np.unique(own.labels) if len(np.unique(own.folds[own.labels == at])) > 1]
    fair = own[np.isin(own.labels, spread_out)]
    checked = fair if fair.photograph_count >= _FEWEST_TO_CHECK else None
    options = [
        _calibrated(head, {f: folds[f][at] for f in folds}, own, checked) for at, head in enumerate(heads)
    ]
    return options if checked else options[-1:]


def _calibrated(head: Head, folds: dict[int, Head], own: Examples, checked: Examples | None) -> Adapted:
    if checked:
        sums = calibration_sums(checked, [[folds[f]] if f in folds else [] for f in range(FOLDS)], head.prior)
        if chosen := choose_settings(sums, [_OWN_SHRINKAGE], prior=head.prior):
            head = replace(chosen, reach=head.ood_threshold).applied(head)
    settings = Settings(_OWN_SHRINKAGE, head.temperature, head.ood_threshold, head.prior)
    held_out = predict_held_out(own, {f: settings.applied(each) for f, each in folds.items()}, len(head.bias))
    return Adapted(head.with_shortlist(own, held_out), held_out)


def _fit(shared: Gaussians, own: Examples, unlabelled: Array, prior: Prior | None) -> list[Head]:
    """With a prior, a self-trained head follows the first."""
    if not len(own):
        return [shared.head(1)] * (2 if prior else 1)
    members = np.eye(len(shared.counts))[own.labels] * own.weights[:, None]
    first, classes = _from_labels(shared, own.features, members, unlabelled)
    return (
        [first, _self_trained(first, classes, prior, own.features, members, unlabelled)] if prior else [first]
    )


def _from_labels(
    shared: Gaussians, features: Array, members: Array, unlabelled: Array
) -> tuple[Head, Gaussians]:
    """The site's own classes, and a vote for the moved shared ones that wanes as labels are added."""
    labelled = _gaussians(features, members)
    if not shared.counts.any():
        return labelled.head(1), labelled
    has, known = labelled.counts > 0, shared.counts > 0
    shift = (labelled.means - shared.means)[has & known].mean(axis=0) if (has & known).any() else 0
    moved = replace(shared, means=np.where(known[:, None], shared.means + shift, labelled.means))
    theirs = _uniform_prior(replace(moved, counts=shared.counts + labelled.counts)).head(_SHARED_SHRINKAGE)
    vote_weight = 1 / np.sqrt(labelled.counts[has].mean())
    classes = updated(moved, labelled, _SHARED_COVARIANCE)
    first = _ensemble(classes.head(_OWN_SHRINKAGE), theirs, vote_weight, unlabelled)
    # Guesses are good enough to tell how a class varies here. Moving the means by them only drifts.
    guesses = softmax(_GUESS_SHARPNESS * first.logits(unlabelled) / _spread(first, unlabelled), axis=1)
    guesses *= min(1, _GUESSES_A_CLASS * has.sum() / len(unlabelled))
    guessed = _gaussians(np.concatenate([features, unlabelled]), np.concatenate([members, guesses]))
    classes = replace(classes, covariance=(classes.covariance + guessed.covariance) / 2)
    return _ensemble(classes.head(_OWN_SHRINKAGE), theirs, vote_weight, unlabelled), classes


def _self_trained(
    first: Head, classes: Gaussians, prior: Prior, features: Array, members: Array, unlabelled: Array
) -> Head:
    """The descriptions err in other ways than a head does, so with them the guesses can move the means."""
    has = members.sum(axis=0) > 0
    logits = prior.evidence(unlabelled) + _GUESS_SHARPNESS * standardised(first.logits(unlabelled))
    guesses = softmax(logits + np.log(np.where(has, 1, _UNLABELLED_ODDS)), axis=1)
    guessed = _gaussians(
        np.concatenate([features, unlabelled]), np.concatenate([_LABEL_WORTH * members, guesses])
    )
    means = np.where(has[:, None], guessed.means, classes.means)
    head = Gaussians(classes.counts, means, guessed.covariance).head(_SELF_TRAINED_SHRINKAGE)
    return _ensemble(head, first, _FIRST_VOTE, unlabelled)


def _gaussians(features: Array, members: Array) -> Gaussians:
    """`members` is [photo, class]: how much each photo counts for each class."""
    counts, sums = members.sum(axis=0), members.T @ features
    means = sums / np.maximum(counts, 1e-12)[:, None]
    scaled = features * np.sqrt(members.sum(axis=1))[:, None]
    return Gaussians(counts, means, (scaled.T @ scaled - means.T @ sums) / counts.sum())


def _uniform_prior(classes: Gaussians) -> Gaussians:
    """With every class as likely as any other: the members' frequencies say little of this site's."""
    known = classes.counts > 0
    return replace(classes, counts=known * classes.counts.sum() / known.sum())


def _ensemble(head: Head, other: Head, vote_weight: float, site: Array) -> Head:
    one, two = _SPREAD / _spread(head, site), float(vote_weight) * _SPREAD / _spread(other, site)
    return replace(
        head, weights=one * head.weights + two * other.weights, bias=one * head.bias + two * other.bias
    )


def _spread(head: Head, site: Array) -> float:
    logits = head.logits(site)[:, head.learnt]
    return max(float((logits - logits.mean(axis=1, keepdims=True)).std(axis=0).mean()), 1e-3)


def _with_modest_confidence(head: Head, site: Array, settings: Settings) -> Head:
    """Photos like the site's become familiar, at a modest confidence."""
    logits, most = head.logits(site), max(_UNCHECKED_CONFIDENCE, 1 / np.count_nonzero(head.learnt) + 0.2)
    modest = (t for t in TEMPERATURES if softmax(logits / t, axis=1).max(axis=1).mean() <= most)
    ood_threshold = max(settings.reach, float(np.quantile(head.distances(site), FAMILIAR_SHARE)))
    return replace(settings, temperature=float(next(modest, TEMPERATURES[-1])), reach=ood_threshold).applied(
        head
    )
