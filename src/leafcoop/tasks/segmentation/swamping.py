"""Whether noise has swamped a private segmenter."""

import math

from leafcoop.federation.plan import Context
from leafcoop.federation.swamping import NoiseLevels
from leafcoop.sums import Arrays
from leafcoop.tasks.segmentation.closed_form import PIXEL_SUMS

_LEAST_SIGNAL = 20
"""For each class: the length of what the photos can have added, over the noise in one value."""
_MOST_REFINER_NOISE = 0.3
"""In each weight. Through the refiner's three layers, that is as large as the logits that it adds to."""


def is_swamped(state: Arrays, context: Context, noise: NoiseLevels) -> bool:
    least, in_weights = _LEAST_SIGNAL * context.plan.classes, math.sqrt(noise.update_variance)
    if context.uses_sgd and context.plan.recipe.start == "scratch":
        return noise.longest_path < least * in_weights
    if in_weights > _MOST_REFINER_NOISE:
        return True
    if PIXEL_SUMS not in state:  # a checkpoint of the first release
        return False
    # Noise adds its variance to each value's square.
    squares, values = state[PIXEL_SUMS]
    return bool(squares / noise.deviations["pixels"] ** 2 - values < least**2)
