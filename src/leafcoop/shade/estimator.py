"""The hybrid mask of PrivAgriVolt (section 4.2.1): the geometric prior fused with the detected mask."""

from dataclasses import dataclass
from datetime import datetime
from math import exp

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leafcoop.shade.detector import ShadeDetector
from leafcoop.shade.geometry import Conditions, resized
from leafcoop.sums import Array

PRIOR_CONFIDENCE = 0.2
"""On the detector's scale of 0 to 1. A prior is only as good as the tape and compass behind it."""
MEMORY_SECONDS = 2.0


def fuse(detected: Tensor, confidence: Tensor, prior: Tensor) -> Tensor:
    """The confidence-weighted mean of two masks [B,H,W], smoothed. `confidence` [B] is the detector's."""
    weight = (confidence / (confidence + PRIOR_CONFIDENCE))[:, None, None]
    return close_and_open(weight * detected + (1 - weight) * prior)


def close_and_open(mask: Tensor) -> Tensor:
    """Morphological 3 x 3 closing, then opening: holes and specks go, and a penumbra keeps its slope."""
    return _dilated(-_dilated(_dilated(mask).neg(), 5))


def _dilated(mask: Tensor, side: int = 3) -> Tensor:
    return functional.max_pool2d(mask[:, None], side, 1, side // 2)[:, 0]


def smooth_in_time(mask: Tensor, previous: Tensor, seconds: float) -> Tensor:
    """An exponential moving average over a still camera's frames. `previous` is from `seconds` before."""
    return mask.lerp(previous, 0.5 * exp(-abs(seconds) / MEMORY_SECONDS))


@dataclass(frozen=True)
class Estimate:
    mask: Array
    confidence: float
    detected: Array
    """The detector's own mask. A prior is too coarse to divide by."""
    loss: Array
    """The share of red, green and blue that is given back in full shade."""

    def corrected(self, pixels: Array) -> Array:
        """The same photo at any size, as RGB bytes, with the strips divided out."""
        mask, result = resized(self.detected, (pixels.shape[0], pixels.shape[1])), np.empty_like(pixels)
        for channel, loss in enumerate(self.loss.tolist()):
            result[..., channel] = np.minimum(pixels[..., channel] / (1 - loss * mask) + 0.5, 255)
        return result


class MaskEstimator:
    """For one photo, or for a still camera's frames in turn. Frames without a time are a second apart."""

    def __init__(self) -> None:
        self._last: tuple[Tensor, datetime | None] | None = None

    @torch.no_grad()
    def estimate(self, pixels: Array, conditions: Conditions) -> Estimate:
        """`pixels` are RGB bytes, of the size of any prior."""
        loss, detected, confidence = ShadeDetector().find(torch.tensor(pixels, dtype=torch.float32)[None])
        mask, time = detected, conditions.time
        if conditions.prior is not None:
            mask = fuse(detected, confidence, torch.tensor(conditions.prior)[None])
        if self._last:
            previous, before = self._last
            mask = smooth_in_time(mask, previous, (time - before).total_seconds() if time and before else 1.0)
        self._last = mask, time
        return Estimate(mask[0].numpy(), confidence.item(), detected[0].numpy(), loss.flatten().numpy())
