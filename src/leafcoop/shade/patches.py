"""A shadow of any other shape, such as a post's or the photographer's: one plain dark region of the same hue.

A large lesion can look like that, so such a shadow is marked but never divided out.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leafcoop.shade.frames import SIDE, constant, log_channels, smoother
from leafcoop.shade.versions import Settings

_LEVELS = 24
_CONFIDENCE = 0.3


def find_patch(small: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The dark side [B,1,SIDE,SIDE] of Otsu's threshold, and a confidence [B]: 0 unless it is shade."""
    blur = constant(small, smoother(SIDE, 1.5))
    logs = blur.T @ log_channels(small) @ blur
    bright = logs[:, :1]
    threshold, separability = _otsu(bright[..., ::2, ::2].flatten(1))
    mask = ((threshold.view(-1, 1, 1, 1) - bright) * 20).sigmoid()
    if settings.drops_specks:
        mask = _without_specks(mask)

    # Each plane's change into the shadow, on a band along its outline.
    wide = constant(small, smoother(SIDE, 4.0))
    near = wide.T @ torch.cat([mask, logs * mask, logs], 1) @ wide
    share, dark, both = near.split([1, 3, 3], 1)
    step = dark / (share + 1e-3) - (both - dark) / (1.001 - share)
    band = (share * (1 - share) - 0.15).relu()
    weights = band / (band.sum((2, 3), keepdim=True) + 1e-3)
    mean = (step * weights).sum((2, 3), keepdim=True)
    depth = (-mean[:, :1]).clamp(min=0.01)
    _, blue, green = (mean / depth).flatten(1).unbind(1)
    scatter = ((step - mean).abs() * weights / depth).sum((2, 3))
    rim = np.pad(np.zeros((SIDE - 2, SIDE - 2)), 1, constant_values=1 / (4 * SIDE - 4))
    measures = {
        "separability": separability,
        "depth": depth.flatten(),
        "blue": blue,
        "green": green,
        "depth_scatter": scatter[:, 0],
        "colour_scatter": scatter[:, 1:].sum(1),
        "area": mask.mean((1, 2, 3)),
        "outline": (band > 0).float().mean((1, 2, 3)),
        "rim": (mask * constant(mask, rim)).sum((1, 2, 3)),
    }
    least, most = zip(*settings.patch, strict=True)
    measured = torch.stack([measures[name] for name in settings.patch._fields], 1)
    margin = torch.minimum(measured - constant(small, least), constant(small, most) - measured)
    return mask, (margin.amin(1) >= 0).float() * _CONFIDENCE


def _without_specks(mask: Tensor) -> Tensor:
    """The regions that are nearly as thick as the thickest: an opening by reconstruction."""
    coarse, blur = functional.avg_pool2d(mask, 4), constant(mask, smoother(SIDE // 4, 2.0))
    thickness, dark = blur.T @ coarse @ blur, (coarse > 0.3).float()
    kept = (thickness >= 0.7 * thickness.amax((2, 3), keepdim=True)).float()
    for _ in range(16):
        kept = functional.max_pool2d(kept, 3, 1, 1) * dark
    return mask * functional.interpolate(functional.max_pool2d(kept, 3, 1, 1), (SIDE, SIDE), mode="bilinear")


def _otsu(values: Tensor) -> tuple[Tensor, Tensor]:
    """The threshold that explains the most of each row's variance, and the share that it explains."""
    mean, low, high = values.mean(1, keepdim=True), values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    thresholds = low + (high - low) * constant(values, (np.arange(_LEVELS) + 0.5) / _LEVELS)
    below, away = (values.unsqueeze(1) < thresholds.unsqueeze(2)).float(), values - mean
    share = below.mean(2)
    between_classes = (below * away.unsqueeze(1)).mean(2).square() / (share * (1 - share) + 1e-4)
    explained, best = between_classes.max(1, keepdim=True)
    return thresholds.gather(1, best), explained.flatten() / (away.square().mean(1) + 1e-4)
