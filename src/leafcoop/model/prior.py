"""What the classes' descriptions say of a photo, and how that is weighed against a head that photos taught.

For a photo like the members', the two are pooled in logarithms. A class's photographs earn the head its
weight, and cross-validation chooses how much of the descriptions' is left. That tells nothing of other
sites, where the head is sure and often wrong. So as a photo gets further from the members', the answer
passes to the descriptions, and the head keeps only a bounded vote. docs/descriptions.md has the formulas.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from leafcoop.sums import Array, Arrays, Shapes, softmax_of

USUAL_SCALE = 100.0
"""From cosines to logits, where no labelled photo has told otherwise."""
WEIGHTS = (0.0, 0.25, 0.5, 1.0)
RAMP = 0.15
"""How far the logarithm of a distance is beyond the limit when the descriptions have taken over."""
PLENTY = 1e4
"""The count of a class whose photographs are not to limit the head's weight."""
LEAST_DISTANCE = 1e-9
_QUARTER_TRUST = 10
"""With this many photographs of a class, the head has a quarter of its weight."""
_VOTE = 0.25
_ABSENT = -1e30


@dataclass(frozen=True)
class Prior:
    vectors: Array
    """[class, feature]: a photo's features times these are its cosines with the descriptions."""
    counts: Array
    """[class]: the photographs that the head learnt from."""
    limit: Array
    """[feature + 1]: the features and a 1, times this, are the logarithm of the squared distance up to which
    a photo is like the members'. The head's own threshold holds where that is less."""
    scale: float = USUAL_SCALE
    weight: float = 1
    """What is left of the descriptions' weight, for a class with plenty of photographs."""

    @classmethod
    def of(cls, vectors: Array) -> "Prior":
        return cls(vectors, np.zeros(len(vectors)), np.zeros(0)).within(np.inf)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Prior | None":
        """None if there are none."""
        if not arrays:
            return None
        scale, weight = arrays["settings"].tolist()
        is_finite = all(np.isfinite(array).all() for array in arrays.values())
        if not (is_finite and 0 <= scale <= 1e4 and 0 <= weight <= 1 and arrays["counts"].min() >= 0):
            raise ValueError("the descriptions' weights are out of range")
        return cls(arrays["vectors"], arrays["counts"], arrays["limit"], scale, weight)

    @staticmethod
    def shapes(classes: int, features: int) -> Shapes:
        return {
            "vectors": (classes, features),
            "counts": (classes,),
            "limit": (features + 1,),
            "settings": (2,),
        }

    def arrays(self) -> dict[str, Array]:
        settings = np.array([self.scale, self.weight], float)
        return {"vectors": self.vectors, "counts": self.counts, "limit": self.limit, "settings": settings}

    def within(self, distance: float) -> "Prior":
        """With one limit for all photos."""
        return replace(
            self, limit=np.append(np.zeros(self.vectors.shape[1]), log_distances(np.array(distance)))
        )

    @property
    def trust(self) -> Array:
        """[class]: the head's weight. It starts slowly, since LDA underrates a class with few photographs."""
        return np.asarray(np.square(self.counts / (self.counts + _QUARTER_TRUST)))

    def votes(self, learnt: Array) -> Array:
        """Far from the members, the logit that the head adds for each deviation by which it prefers a class.

        The more classes it has, the fewer deviations lie between the best two.
        """
        return np.asarray(_VOTE * np.log(np.maximum(learnt.sum(axis=-1, keepdims=True), 1)) * self.trust)

    def cosines(self, features: Array) -> Array:
        return np.asarray(features.astype(float) @ self.vectors.T)

    def evidence(self, features: Array) -> Array:
        """[photo, class]"""
        return _log_ratios(self.scale * self.cosines(features))

    def pooled(self, logits: Array, evidence: Array) -> Array:
        """For photos like the members'. `logits` are the head's: minus infinity for a class that it lacks."""
        learnt = np.isfinite(logits)
        trust, taught = learnt * self.trust, _log_ratios(np.where(learnt, logits, _ABSENT))
        return np.asarray(trust * taught + (1 - trust * (1 - self.weight)) * evidence)

    def farness(self, features: Array, distances: Array, reach: float) -> Array:
        """[photo]: from 0 for one like the members', to 1. `reach` is the head's threshold."""
        limits = np.minimum(features @ self.limit[:-1] + self.limit[-1], log_distances(np.array(reach)))
        return np.asarray(np.clip((log_distances(distances) - limits) / RAMP, 0, 1))

    def probabilities(self, logits: Array, features: Array, farness: Array) -> Array:
        evidence, far = self.evidence(features), farness[:, None]
        elsewhere = softmax_of(evidence + self.votes(np.isfinite(logits)) * standardised(logits), 1)
        return np.asarray((1 - far) * softmax_of(self.pooled(logits, evidence), 1) + far * elsewhere)

    def extended(self, photos: list[Array]) -> "Prior":
        """With a class for each set of features. A farm cannot read a description, so each borrows from
        those that its photos are most like.
        """
        shares = [softmax_of(self.evidence(own), 1).mean(axis=0) for own in photos]
        vectors = np.vstack([self.vectors, *(each @ self.vectors for each in shares)]).astype(np.float32)
        return replace(self, vectors=vectors, counts=np.pad(self.counts, (0, len(photos))))


def log_distances(distances: Array) -> Array:
    """Features have length 1, so no squared distance is above 4."""
    return np.asarray(np.log(np.clip(distances, LEAST_DISTANCE, 4)))


def standardised(logits: Array) -> Array:
    """Each photo's, to a mean of 0 and a deviation of 1 over the classes that the head has; else 0."""
    learnt = np.isfinite(logits)
    count, finite = np.maximum(learnt.sum(axis=1, keepdims=True), 1), np.where(learnt, logits, 0)
    centred = learnt * (finite - finite.sum(axis=1, keepdims=True) / count)
    return np.asarray(centred / np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / count + 1e-12))


def _log_ratios(logits: Array) -> Array:
    """The logarithm of each probability over that of a guess, so that 0 is no evidence."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(
        shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)) + math.log(logits.shape[-1])
    )
