"""A model from the classes' descriptions alone, and the scale at which they suit a federation's photos."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from leafcoop.data.examples import Examples
from leafcoop.model.card import Settings
from leafcoop.model.prior import USUAL_SCALE, Prior
from leafcoop.sums import Arrays, Shapes
from leafcoop.tasks.classification.head import Head

SCALES = USUAL_SCALE * 2.0 ** np.arange(-5, 1, 0.25)
SCALE_SHAPES: Shapes = {"brier": SCALES.shape}
_PULL = 0.25
"""What halving or doubling the usual scale must gain, in photographs' Brier scores."""
_LEAST_COSINE = 0.075
"""With any description. Under 1% of leaf photos have less, and most pictures of other things do."""


def scale_sums(examples: Examples, prior: Prior) -> Arrays:
    """Half the Brier score at each scale, so that a photograph adds at most 1.

    The descriptions learnt nothing from these photos, so this holds at other sites too.
    """
    cosines, truth = prior.cosines(examples.features), np.eye(len(prior.vectors))[examples.labels]
    errors = [np.square(softmax(scale * cosines, axis=1) - truth).sum(axis=1) for scale in SCALES]
    return {"brier": np.array(errors) @ examples.weights / 2}


def with_scale(prior: Prior, sums: Arrays) -> Prior:
    """Descriptions that mislead get a small one, and so little say anywhere."""
    cost = 2 * sums["brier"] + _PULL * np.log2(SCALES / USUAL_SCALE) ** 2
    return replace(prior, scale=float(SCALES[cost.argmin()]))


def without_photos(prior: Prior) -> tuple[Head, Settings]:
    """The settings are for `adapt` to fall back on, and are typical of a few photos a class."""
    prior, vectors = Prior.of(prior.vectors), prior.vectors
    reach = 1 + float(np.square(vectors[0]).sum()) - 2 * _LEAST_COSINE
    bias = np.full(len(vectors), -np.inf, np.float32)
    head = Head(np.zeros_like(vectors), bias, vectors, ood_threshold=reach, prior=prior)
    return head, Settings(shrinkage=0.5, temperature=32, reach=0.6, prior=prior)
