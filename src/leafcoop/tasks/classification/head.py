"""The head: from features to a diagnosis, its confidence, and whether to say `unsure`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.model.diagnosis import Predictions
from leafcoop.model.prior import Prior
from leafcoop.model.shortlist import UNCALIBRATED, histogram, threshold_from
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, softmax_of, strip_prefix

if TYPE_CHECKING:
    from leafcoop.data.examples import Examples

# Names in the hub's state. Checkpoints store them.
HEAD = "head"
SETTINGS = "settings"
SHORTLIST = "shortlist"
PRIOR = "prior"
ESTIMATE = "estimate"
"""Of a private run, in place of confusion counts: right less wrong photographs, and all, on one scale."""
HELD_OUT = "held out"
"""Of a round-based method: the head as it is on the base that never saw the validation fold."""


@dataclass(frozen=True)
class Hidden:
    """A layer of rectified units, whose output is added to the logits."""

    weights: Array
    """[unit, feature]"""
    bias: Array
    output: Array
    """[class, unit]"""


@dataclass(frozen=True)
class Head:
    weights: Array
    """[class, feature]"""
    bias: Array
    """[class]; minus infinity for a class that no training photo had."""
    centres: Array
    """[class, feature]: the mean features of each class or, if no class has photos, its description's."""
    temperature: float = 1.0
    ood_threshold: float = 4.0
    """A photo is unfamiliar when its squared distance to every centre is above this."""
    hidden: Hidden | None = None
    shortlist: float | None = None
    """The shortlist's threshold, if held-out photographs have calibrated one."""
    prior: Prior | None = None

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Head":
        temperature, ood_threshold = (arrays[name].item() for name in ("temperature", "reach"))
        hidden = Hidden(**strip_prefix("hidden", arrays)) if "hidden.bias" in arrays else None
        shortlist = arrays[SHORTLIST].item() if SHORTLIST in arrays else None
        if not (shortlist is None or 0 <= shortlist <= 1):
            raise ValueError("the shortlist's threshold is not from 0 to 1")
        linear = arrays["weights"], arrays["bias"], arrays["centres"]
        return cls(*linear, temperature, ood_threshold, hidden, shortlist, prior_in(arrays))

    @staticmethod
    def shapes(
        classes: int, features: int, units: int = 0, *, shortlist: bool = False, prior: bool = False
    ) -> Shapes:
        matrix = (classes, features)
        hidden = {"weights": (units, features), "bias": (units,), "output": (classes, units)} if units else {}
        shapes = {
            "weights": matrix,
            "bias": (classes,),
            "centres": matrix,
            "temperature": (1,),
            "reach": (1,),
        }
        shapes |= add_prefix(PRIOR, Prior.shapes(classes, features) if prior else {})
        return shapes | add_prefix("hidden", hidden) | ({SHORTLIST: (1,)} if shortlist else {})

    def arrays(self) -> dict[str, Array]:
        values = self.weights, self.bias, self.centres, *np.array([[self.temperature], [self.ood_threshold]])
        arrays = dict(zip(self.shapes(0, 0), values, strict=True))
        arrays |= {} if self.shortlist is None else {SHORTLIST: np.array([self.shortlist])}
        return (
            arrays | add_prefix("hidden", vars(self.hidden) if self.hidden else {}) | prior_arrays(self.prior)
        )

    @property
    def learnt(self) -> Array:
        """[class]: whether a training photo had it."""
        return np.asarray(np.isfinite(self.bias))

    @property
    def known(self) -> Array:
        """[class]: whether it can be diagnosed."""
        return self.learnt | (self.prior is not None)

    @property
    def familiar_centres(self) -> Array:
        return self.centres[self.learnt if self.learnt.any() else self.known]

    @property
    def shortlist_threshold(self) -> float:
        return UNCALIBRATED if self.shortlist is None else self.shortlist

    def with_shortlist(self, examples: "Examples", held_out: Predictions) -> "Head":
        """Calibrated on these photos, by heads that were trained without them, unless they are too few."""
        threshold = threshold_from(histogram(held_out.probabilities, examples.labels, examples.weights))
        return self if threshold is None else replace(self, shortlist=threshold)

    def logits(self, features: Array) -> Array:
        """Of what the photos taught, without the prior."""
        logits = features @ self.weights.T + self.bias
        if hidden := self.hidden:
            logits += np.maximum(features @ hidden.weights.T + hidden.bias, 0) @ hidden.output.T
        return np.asarray(logits, np.float64)

    def distances(self, features: Array) -> Array:
        centres = self.familiar_centres
        nearest = (np.square(centres).sum(axis=1) - 2 * features @ centres.T).min(axis=1)
        return np.asarray(np.einsum("ij,ij->i", features, features) + nearest)

    def predict(self, features: Array) -> Predictions:
        if not self.known.any():  # as when a fold holds every photograph
            return Predictions(np.zeros((len(features), len(self.bias))), np.ones(len(features), bool))
        logits, distances = self.logits(features) / self.temperature, self.distances(features)
        return predicted(logits, features, distances, self.ood_threshold, self.prior)


def predicted(
    logits: Array, features: Array, distances: Array, reach: float, prior: Prior | None
) -> Predictions:
    if prior is None:
        return Predictions(softmax_of(logits, 1), distances > reach)
    shares = prior.probabilities(logits, features, prior.farness(features, distances, reach))
    return Predictions(shares, distances > reach)


def prior_in(arrays: Arrays) -> Prior | None:
    return Prior.from_arrays(strip_prefix(PRIOR, arrays))


def prior_arrays(prior: Prior | None) -> dict[str, Array]:
    return add_prefix(PRIOR, prior.arrays() if prior else {})
