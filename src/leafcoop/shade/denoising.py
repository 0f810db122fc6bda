"""Lee's filter, for the noise that division brings out: a JPEG's own in shade, and faint lines along edges.

The noise is known from the light, so whatever stands out from it, such as a lesion, is kept.
"""

import numpy as np
from torch import Tensor

from leafcoop.shade.frames import box_blur, filtered, luma, padded

_LUMA_NOISE = 0.5
_COLOUR_NOISE = 1.3
"""In levels of 255, before division."""
_MISPLACEMENT = 0.1
"""Of an edge, in pixels."""


def denoised(divided: Tensor, light: Tensor) -> Tensor:
    """Both are [B,3,H,W]. Where the `light` that was divided by is 1 all round, nothing changes."""
    light = 1 - luma(1 - light)
    logs, step = padded(light.log()), np.outer([0, 1, 0], [-1, 0, 1])
    right, down = filtered(logs, step), filtered(logs, step.T)
    mean = _blur(divided)
    lines = box_blur(down.square() + right.square()) * (luma(mean) * (_MISPLACEMENT / 2)).square()
    amplified, detail = (1 / light - 1).square(), divided - mean
    bright = luma(detail)
    for part, level in ((bright, _LUMA_NOISE), (detail - bright, _COLOUR_NOISE)):
        noise = lines + level**2 * amplified
        divided = divided - part * (noise / (noise + _blur(part.square().mean(1, True)) + 1e-3))
    return divided.clamp(0.0, 255.0)


def _blur(planes: Tensor) -> Tensor:
    return box_blur(box_blur(planes))
