"""The rounds of a run without noise, as a farm takes them that adds noise of its own."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from leafcoop.config import DEFAULT_DELTA, Unit
from leafcoop.data.examples import Examples
from leafcoop.errors import LeafcoopError
from leafcoop.federation.schedule import TrainingSchedule
from leafcoop.model import storage
from leafcoop.network.farm.home import MODEL
from leafcoop.network.messages import Offer
from leafcoop.privacy.accounting import cost_allowed
from leafcoop.privacy.config import PrivacyLimits
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.sums import Arrays, Shapes
from leafcoop.tasks.classification.lda import Gaussians
from leafcoop.tasks.classification.model import classifier_of
from leafcoop.tasks.classification.own_noise import noised_statistics


@dataclass(frozen=True)
class OwnNoiseSchedule(TrainingSchedule):
    """The first round has the farm's one release. In the others it sends zeros."""

    own_cost: float

    @property
    def unit(self) -> Unit:
        return "photo"

    def cost(self, number: int) -> float:
        return 0 if number else self.own_cost

    @property
    def total_cost(self) -> float:
        return self.own_cost


def with_own_noise(
    schedule: TrainingSchedule, offer: Offer, limits: PrivacyLimits, home: Path
) -> TrainingSchedule:
    cost = cost_allowed(limits.own_epsilon, min(limits.delta, DEFAULT_DELTA))
    published = _published_classes(offer, home)

    def first_step(examples: Examples, received: Arrays) -> Arrays:
        return {**_zeros(first.shapes), **noised_statistics(examples, published, cost**-0.5).arrays()}

    first, *others = (replace(each, farm_step=partial(_zeros, each.shapes)) for each in schedule.rounds)
    rounds = [replace(first, farm_step=first_step), *others]
    return OwnNoiseSchedule(schedule.plan, schedule.privacy, rounds, (), schedule.context, cost)


def _zeros(shapes: Shapes, *_: object) -> Arrays:
    return {name: np.zeros(shape) for name, shape in shapes.items()}


def _published_classes(offer: Offer, home: Path) -> Gaussians:
    """In the order of the run's classes."""
    try:
        model = classifier_of(storage.load(home / MODEL))
    except LeafcoopError:
        model = None
    compared = {"digest", "preprocessing", "pooling", "unshade", "tuned"}
    if (
        model
        and model.statistics
        and model.card.encoder.model_dump(include=compared) == offer.encoder.model_dump(include=compared)
    ):
        classes, same = model.statistics.gaussians(), model.naming(offer.labels)
        counts = same @ classes.counts
        if np.count_nonzero(counts) > 1 and classes.means.shape[1] == offer.plan.features:
            means = (same * classes.counts) @ classes.means / np.maximum(counts, 1e-9)[:, None]
            return Gaussians(counts, means, classes.covariance)
    raise Refused(
        "It adds noise of its own, which takes a published model with this run's encoder. It will get this "
        "run's, and can take part in the next."
    )
