"""Whether a farm is better served by a head of its own or by the shared one."""

from dataclasses import dataclass, replace

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.model.card import Settings
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.scores import Advice
from leafcoop.sums import Array
from leafcoop.tasks.classification.calibration import predict_held_out
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import Gaussians, Statistics
from leafcoop.tasks.classification.sketch import weights_in

_LEAD = 0.5
"""In standard errors of the Brier score. With few photos a farm's own head is usually the worse one."""
_LEAST_GAIN = 0.01
_UNLIKE = 0.55
"""The median out-of-distribution score of a member's photos is about 0.4."""
_MISTAKEN = 0.55

NEW_SITE = Advice(use="personal", why="The farm's photos are unlike most that the shared model learnt from.")
_MOSTLY_WRONG = Advice(use="personal", why="The shared model gets most of the farm's photographs wrong.")
_BETTER = Advice(
    use="personal",
    why="On the farm's held-out photographs it is surer of the right class than the shared model.",
)
_COPIES = Advice(
    use="personal",
    why="Other farms have copies of most of its photographs, so the shared model only seems as good on them.",
)
_MORE_CLASSES = Advice(use="personal", why="It has learnt classes of which the shared model had no photos.")
NO_BETTER = Advice(use="shared", why="The farm's photos did not improve on it.")


@dataclass(frozen=True)
class Adapted:
    head: Head
    held_out: Predictions | None
    """For each labelled photo, by a head that did not know its label."""
    kept: str | None = None
    """Why the photos gave no reason to change the shared head, if they did not."""
    advice: Advice = NEW_SITE
    is_own: bool = True
    """False where the farm's photos have changed none of the shared classes."""


def own_or_shared(
    fitted: Adapted,
    own: Examples,
    start: Head,
    shared: Statistics,
    settings: Settings,
    *,
    private: bool,
    member: bool,
) -> Adapted:
    """`fitted` is the farm's own head, and `start` the shared one.

    Against it stands the head that the shared sums give without each fold. A `private` model's sums only
    imitate its head, so there `start` itself stands, whose noise limits what it recalls of the photos.
    """
    if not start.learnt.any():
        return replace(fitted, advice=_MORE_CLASSES)
    classes, has_new = shared.counts.shape[1], not shared.counts.sum(axis=0)[own.labels].all()

    def shared_head(fold: int | None) -> Head:
        if private and not has_new:
            return start
        theirs, ours = shared.without_fold(own, fold), Statistics.of(own[own.folds != fold], classes, folds=1)
        head = _with_new_classes(theirs, ours.gaussians()).head(settings.shrinkage)
        return replace(settings.applied(head), shortlist=start.shortlist)

    held_out = predict_held_out(own, {fold: shared_head(fold) for fold in np.unique(own.folds)}, classes)
    if _leads(own, brier_scores(own, held_out) - brier_scores(own, fitted.held_out)):
        return replace(fitted, advice=_BETTER)
    if _are_mostly_copies(own, shared):
        return replace(fitted, advice=_COPIES)
    if not member and (advice := _new_site(own, start)):
        return replace(fitted, advice=advice)
    head = shared_head(None).with_shortlist(own, held_out)
    return Adapted(head, held_out, advice=_MORE_CLASSES if has_new else NO_BETTER, is_own=False)


def _are_mostly_copies(own: Examples, shared: Statistics) -> bool:
    """A photograph's weight is split among the farms that hold it, and a farm can leave out only its part."""
    if shared.sketch is None:
        return False
    parts = weights_in(shared.sketch, own, member=False) / own.weights
    return bool(np.average((parts > 0) & (parts < 0.5), weights=own.weights) > 0.5)


def _new_site(own: Examples, start: Head) -> Advice | None:
    """There any labels help, even too few to prove it."""
    if np.median(start.distances(own.features)) > _UNLIKE * start.ood_threshold:
        return NEW_SITE
    wrong = np.average(start.predict(own.features).labels != own.labels, weights=own.weights)
    return _MOSTLY_WRONG if wrong >= _MISTAKEN else None


def brier_scores(own: Examples, predictions: Predictions | None) -> Array:
    """Each file's, times its weight."""
    assert predictions is not None
    truth = np.eye(predictions.probabilities.shape[1])[own.labels]
    return np.asarray(own.weights * np.square(predictions.probabilities - truth).sum(axis=1))


def _with_new_classes(shared: Gaussians, own: Gaussians) -> Gaussians:
    known = shared.counts > 0
    counts, means = (
        np.where(known, shared.counts, own.counts),
        np.where(known[:, None], shared.means, own.means),
    )
    return replace(shared, counts=counts, means=means)


def _leads(own: Examples, gains: Array) -> bool:
    by_photograph = np.bincount(np.unique(own.photographs, return_inverse=True)[1], gains)
    count, gain = len(by_photograph), by_photograph.mean()
    return count > 1 and gain > max(_LEAD * by_photograph.std(ddof=1) / np.sqrt(count), _LEAST_GAIN)
