"""The learnt shade normaliser of PrivAgriVolt (section 4.2.2): a U-Net that predicts illumination."""

from math import expm1, log

import torch
from torch import Tensor, nn
from torch.nn import functional

from leafcoop.shade.geometry import CODE_SIZE

WIDTHS = (16, 32, 64, 128)
EPSILON = 2**-10
_FULL_LIGHT = log(expm1(1 - EPSILON))  # softplus of this, plus EPSILON, is 1


def retinex(pixels: Tensor, output: Tensor) -> Tensor:
    """Equation 12: divide by the light that the U-Net's `output` stands for."""
    return (pixels / (functional.softplus(output) + EPSILON)).clamp(0, 1)


def film(features: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Feature-wise linear modulation (equation 13): a scale and a shift for each photo and channel."""
    return scale[:, :, None, None] * features + shift[:, :, None, None]


def _stage(inputs: int, outputs: int) -> nn.Sequential:
    # No batch normalisation: its statistics would differ from farm to farm, and mix photos.
    first, second = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


class Normaliser(nn.Module):
    """The identity until it is trained."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_stage, (4, *WIDTHS), WIDTHS))
        self.up = nn.ModuleList(_stage(3 * width, width) for width in WIDTHS[-2::-1])
        self.condition = nn.Sequential(nn.Linear(CODE_SIZE, 64), nn.ReLU(), nn.Linear(64, 2 * sum(WIDTHS)))
        self.light = nn.Conv2d(WIDTHS[0], 3, 1)
        for parameter in self.light.parameters():
            nn.init.zeros_(parameter)

    def forward(self, pixels: Tensor, mask: Tensor, code: Tensor) -> Tensor:
        """`pixels` [B,3,H,W] and `mask` [B,1,H,W] are from 0 to 1; `code` is [B,8]."""
        scales, shifts = (half.split(WIDTHS, 1) for half in self.condition(code).chunk(2, 1))
        features = torch.cat([pixels, mask], 1)
        skips: list[Tensor] = []
        for stage, scale, shift in zip(self.down, scales, shifts, strict=True):
            if skips:
                features = functional.max_pool2d(features, 2, ceil_mode=True)
            features = film(stage(features), 1 + scale, shift)
            skips.append(features)
        for stage, skip in zip(self.up, skips[-2::-1], strict=True):
            features = functional.interpolate(features, skip.shape[2:], mode="bilinear")
            features = stage(torch.cat([features, skip], 1))
        # Softplus(0) is not 1. Under bf16 the offset would round, so the division is in float32.
        return retinex(pixels.float(), self.light(features).float() + _FULL_LIGHT)
