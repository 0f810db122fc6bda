"""A shadow of any other shape, such as a post's or the photographer's: one plain dark region of the same hue.

A large lesion can look like that, so such a shadow is marked but never divided out.
"""

import numpy as np
import torch
from torch import Tensor

from leafcoop.shade.frames import SIDE, constant, log_channels, smoother

_LEVELS = 24
_CONFIDENCE = 0.3


def find_patch(small: Tensor) -> tuple[Tensor, Tensor]:
    """The dark side [B,1,SIDE,SIDE] of Otsu's threshold, and a confidence [B]: 0 unless it is shade."""
    blur = constant(small, smoother(SIDE, 1.5))
    logs = blur.T @ log_channels(small) @ blur
    bright = logs[:, :1]
    threshold, separability = _otsu(bright[..., ::2, ::2].flatten(1))
    mask = ((threshold.view(-1, 1, 1, 1) - bright) * 20).sigmoid()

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
    limits = [
        (0.7, separability, 1.0),
        (0.35, depth.flatten(), 3.0),
        (-0.15, blue, 1.0),
        (-0.15, green, 0.15),
        (0.0, scatter[:, 0], 0.25),  # one depth all round
        (0.0, scatter[:, 1:].sum(1), 0.2),  # and one colour
        (0.04, mask.mean((1, 2, 3)), 0.6),
        (0.0, (band > 0).float().mean((1, 2, 3)), 0.3),  # a short outline
        (0.01, (mask * constant(mask, rim)).sum((1, 2, 3)), 0.65),  # it comes in from outside the picture
    ]
    least, measures, most = zip(*limits, strict=True)
    measured = torch.stack(measures, 1)
    margin = torch.minimum(measured - constant(small, least), constant(small, most) - measured)
    return mask, (margin.amin(1) >= 0).float() * _CONFIDENCE


def _otsu(values: Tensor) -> tuple[Tensor, Tensor]:
    """The threshold that explains the most of each row's variance, and the share that it explains."""
    mean, low, high = values.mean(1, keepdim=True), values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    thresholds = low + (high - low) * constant(values, (np.arange(_LEVELS) + 0.5) / _LEVELS)
    below, away = (values.unsqueeze(1) < thresholds.unsqueeze(2)).float(), values - mean
    share = below.mean(2)
    between_classes = (below * away.unsqueeze(1)).mean(2).square() / (share * (1 - share) + 1e-4)
    explained, best = between_classes.max(1, keepdim=True)
    return thresholds.gather(1, best), explained.flatten() / (away.square().mean(1) + 1e-4)
