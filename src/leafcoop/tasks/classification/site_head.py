"""From a shared model to the fit of a site's own head, for `adapt` and for guesses while labelling."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.errors import LeafcoopError
from leafcoop.model.card import Settings
from leafcoop.sums import Array
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.choice import Adapted
from leafcoop.tasks.classification.descriptions import without_photos
from leafcoop.tasks.classification.domain_shift import adapt_head
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import Statistics

if TYPE_CHECKING:
    from leafcoop.tasks.classification.model import ClassModel


def shared_classes(model: "ClassModel | None") -> tuple[str, ...]:
    """No description is read for a class that an earlier `adapt` added, so it is not among them."""
    if model is None:
        return ()
    if model.statistics is None or (settings := model.card.settings) is None:
        raise LeafcoopError(
            f"A model of --method {model.card.method} cannot learn from labels. Use a shared one."
        )
    return model.card.classes[: len(settings.prior.vectors) if settings.prior else None]


def first_head(model: "ClassModel") -> Head:
    assert model.statistics and model.card.settings
    if model.card.personal_to is None:
        return model.head()
    return _shared_head(resized(model.statistics, len(shared_classes(model))), model.card.settings)


def fitting(
    model: "ClassModel | None", classes: int, own: Examples, unlabelled: Array
) -> Callable[[Examples], Adapted]:
    """The classes are the `shared_classes`, and then those that only `own` has."""
    if model is None:
        shared = Statistics.of(Examples.none(features := own.features.shape[1]), classes, folds=1)
        blank = Head(np.zeros((classes, features)), np.full(classes, -np.inf), np.zeros((classes, features)))
        return partial(adapt_head, blank, shared, UNCALIBRATED, unlabelled=unlabelled)
    settings = model.card.settings
    assert model.statistics and settings
    kept, private = len(shared_classes(model)), bool(model.card.privacy.epsilon)
    if settings.prior:
        photos = [own.features[own.labels == at] for at in range(kept, classes)]
        settings = replace(settings, prior=settings.prior.extended(photos))
    shared = resized(resized(model.statistics, kept), classes)
    return partial(adapt_head, first_head(model), shared, settings, unlabelled=unlabelled, private=private)


def resized(shared: Statistics, classes: int) -> Statistics:
    more = (0, max(classes - shared.counts.shape[1], 0))
    counts, sums = np.pad(shared.counts, [(0, 0), more]), np.pad(shared.sums, [(0, 0), more, (0, 0)])
    return replace(shared, counts=counts[:, :classes], sums=sums[:, :classes])


def _shared_head(shared: Statistics, settings: Settings) -> Head:
    if settings.prior and not shared.counts.any():
        return without_photos(settings.prior)[0]
    return settings.applied(shared.gaussians().head(settings.shrinkage))
