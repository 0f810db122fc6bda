"""Shade removal as a preprocessing module, in front of an encoder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from leafcoop.shade.detector import ShadeDetector
from leafcoop.shade.estimator import fuse
from leafcoop.shade.geometry import CODE_SIZE
from leafcoop.shade.normaliser import Normaliser
from leafcoop.shade.versions import FIRST, Version
from leafcoop.sums import Arrays

NORMALISER = "normaliser"


class ShadeHints(NamedTuple):
    """What is known of each photo's shade apart from its pixels."""

    code: Tensor
    """[photo, 8]: the panels and the sun, or zeros."""
    prior: Tensor | None = None
    """[photo, row, column], from geometry; NaN for a photo that has none."""
    mask: Tensor | None = None
    """Taken in place of an estimate."""


class ShadeRemoval(nn.Module):
    """Division by the detected strips, then a trained normaliser. Either may be absent.

    `unshade` is the encoder's. Without it nothing is divided, and the first detector gives the masks.
    """

    def __init__(self, unshade: Version | None, normalise: bool) -> None:
        super().__init__()
        self._divide = unshade is not None
        self.detector = ShadeDetector(unshade or FIRST)
        self.normaliser = Normaliser() if normalise else None

    @classmethod
    def trained(cls, unshade: Version | None, tensors: Arrays) -> "ShadeRemoval | None":
        """With the normaliser's `tensors`, if it has any. None where there is nothing to do."""
        if not (unshade or tensors):
            return None
        light = cls(unshade, bool(tensors))
        if light.normaliser:
            light.normaliser.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})
        return light.eval()

    def forward(self, pixels: Tensor, known: ShadeHints | None = None) -> tuple[Tensor, Tensor]:
        """For pixels [B,H,W,3] of 0..255: the same without shade, and the shade mask."""
        pixels, mask = pixels.float(), known.mask if known else None
        if self._divide or mask is None:
            with torch.no_grad():
                divided, detected, confidence = self.detector(pixels)
                if mask is None:
                    mask = _estimate(detected, confidence, known.prior if known else None)
            pixels = divided if self._divide else pixels
        if self.normaliser:
            code = known.code if known else pixels.new_zeros((pixels.shape[0], CODE_SIZE))
            planes = self.normaliser(pixels.permute(0, 3, 1, 2) / 255, mask[:, None], code)
            pixels = planes.float().permute(0, 2, 3, 1) * 255
        return pixels, mask


def _estimate(detected: Tensor, confidence: Tensor, prior: Tensor | None) -> Tensor:
    if prior is None:
        return detected
    return torch.where(prior.isnan(), detected, fuse(detected, confidence, prior.nan_to_num()))
