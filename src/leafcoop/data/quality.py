"""Whether a photo is too dark or too blurred to show a disease. The rules are simple enough for a phone."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from leafcoop.data.pictures import squash

SIDE = 112
"""Both measures are taken on the photo squashed to this square: finer blur hardly reaches an encoder."""
BRIGHT_SHARE = 0.05
LEAST_BRIGHTNESS = 70
NEAR, FAR = 1, 4
NOISE_LEVELS = 1.5
LEAST_SHARPNESS = 0.18


@dataclass(frozen=True, slots=True)
class Quality:
    brightness: float
    """The level, of 255, that the brightest twentieth of the pixels reach in their brightest channel."""
    sharpness: float
    """Fine detail over coarse detail: about 0.5 in focus, and below 0.1 under heavy blur."""

    @property
    def dark(self) -> bool:
        return self.brightness < LEAST_BRIGHTNESS

    @property
    def blurred(self) -> bool:
        """False for a dark photo, whose focus cannot be judged."""
        return self.sharpness < LEAST_SHARPNESS and not self.dark


def measure(picture: Image.Image) -> Quality:
    """The brightness and sharpness of an RGB picture of any size."""
    small = squash(picture, SIDE)
    # Not the mean, by which a well-lit leaf on black cloth would be dark.
    brightness = np.quantile(np.asarray(small).max(axis=2), 1 - BRIGHT_SHARE)
    grey = np.asarray(small.convert("L"), np.float32)
    # A ratio, so that neither low contrast nor a large plain background passes for blur.
    sharpness = max(_detail(grey, NEAR) - NOISE_LEVELS, 0) / max(_detail(grey, FAR), 1)
    return Quality(float(brightness), sharpness)


def _detail(grey: np.ndarray, step: int) -> float:
    """The Laplacian over `step` pixels, as an L4 mean: a sharp leaf outweighs a soft background."""
    middle, before, after = slice(step, -step), slice(None, -2 * step), slice(2 * step, None)
    around = grey[before, middle] + grey[after, middle] + grey[middle, before] + grey[middle, after]
    return float(np.square(np.square(around - 4 * grey[middle, middle])).mean() ** 0.25)
