"""`pixel_head.py` in PyTorch: for SGD, for a GPU, and for tracing with an encoder that has no graph."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from leafcoop.sums import Arrays, strip_prefix
from leafcoop.tasks.segmentation.pixel_head import BANDS, COLOURS, NORM_EPSILON, POOLS, pooled_side

_PATCH_UNITS = 16


def pixel_inputs(pixels: Tensor, patches: Tensor, coarse: Tensor, places: Tensor | None) -> Tensor:
    """Photo, place, input. `places` are positions in the flattened picture; None is all of them."""
    logs = torch.log(pixels.permute(0, 3, 1, 2).float() + 12)
    red, green, blue = logs.split(1, dim=1)
    colour = torch.cat([(red + green + blue) / 2 - 7, (red - green) * 6, (blue - green) * 2 + 0.8], dim=1)
    around = [
        functional.avg_pool2d(functional.adaptive_avg_pool2d(colour, side), 3, 1, 1, count_include_pad=False)
        for side in (pooled_side(colour.shape[-1], pool) for pool in POOLS)
    ]
    scores = functional.conv2d(patches, coarse[:, :-1, None, None], coarse[:, -1]) * 2 - 0.6
    side = pixels.shape[1]
    return torch.cat([_at(each, places, side) for each in (colour, *around, scores)], dim=2)


class Refiner(nn.Module):
    """What round-based methods train. Its output is added to the logits, and starts at zero."""

    def __init__(self, classes: int, features: int, units: int, components: int = 0) -> None:
        super().__init__()
        self.patches = nn.Conv2d(features, _PATCH_UNITS, 1)
        self.first = nn.Linear(COLOURS + classes + components + _PATCH_UNITS, units)
        self.norm = nn.BatchNorm1d(units, NORM_EPSILON)
        self.second = nn.Linear(units, units)
        self.output = nn.Linear(units, classes)
        for weight in self.output.parameters():
            nn.init.zeros_(weight)

    def hidden(self, inputs: Tensor) -> Tensor:
        first = self.norm(self.first(inputs).flatten(0, 1)).relu()
        return torch.relu(self.second(first)).reshape(inputs.shape[0], inputs.shape[1], -1)


class PixelHead(nn.Module):
    coarse: Tensor
    projection: Tensor
    fine: Tensor

    def __init__(self, refiner: Refiner | None = None) -> None:
        super().__init__()
        self.refiner = refiner

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "PixelHead":
        refiner = None
        if trained := strip_prefix("refiner", arrays):
            classes, units = trained["output.weight"].shape
            scores, width = arrays["coarse"].shape
            refiner = Refiner(classes, width - 1, units, scores - classes)
            refiner.load_state_dict({name: torch.tensor(array) for name, array in trained.items()})
        head = cls(refiner)
        head.fix(arrays, "cpu")
        return head.eval()

    def fix(self, arrays: Arrays, device: str) -> None:
        for name in ("coarse", "projection", "fine"):
            matrix = torch.tensor(arrays[name], dtype=torch.float32, device=device)
            self.register_buffer(name, matrix, persistent=False)

    def at(self, pixels: Tensor, patches: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the last layer's input, both as photo, channel, place."""
        logits, hidden = self._logits(self._inputs(pixels, patches, places))
        return logits.transpose(1, 2), hidden.transpose(1, 2)

    def forward(self, pixels: Tensor, patches: Tensor) -> Tensor:
        """Logits: photo, class, row, column."""
        bands = self._inputs(pixels, patches, None).chunk(BANDS, dim=1)
        logits = torch.cat([self._logits(band)[0] for band in bands], dim=1)
        return logits.transpose(1, 2).reshape(-1, len(self.fine), pixels.shape[1], pixels.shape[2])

    def _inputs(self, pixels: Tensor, patches: Tensor, places: Tensor | None) -> Tensor:
        inputs = pixel_inputs(pixels, patches, self.coarse, places)
        if self.refiner is None:
            return inputs
        learnt = self.refiner.patches(patches * patches.shape[1] ** 0.5)
        return torch.cat([inputs, _at(learnt, places, pixels.shape[1])], dim=2)

    def _logits(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        count = self.projection.shape[1] - 1
        own = inputs[..., :count]
        units = _affine(own, self.projection).relu_()
        logits = functional.linear(own, self.fine[:, :count]) + _affine(units, self.fine[:, count:])
        if self.refiner is None:
            return logits, units
        hidden = self.refiner.hidden(inputs)
        return logits + self.refiner.output(hidden), hidden


def _affine(rows: Tensor, matrix: Tensor) -> Tensor:
    return functional.linear(rows, matrix[:, :-1], matrix[:, -1])


def _at(grid: Tensor, places: Tensor | None, side: int) -> Tensor:
    """A grid of any size over the picture, read bilinearly at pixels: photo, place, channel."""
    if places is None:
        whole = grid if grid.shape[-1] == side else functional.interpolate(grid, side, mode="bilinear")
        return whole.flatten(2).transpose(1, 2)
    points = (torch.stack([places % side, places // side], dim=-1)[:, None] + 0.5) * (2 / side) - 1
    read = functional.grid_sample(grid, points, padding_mode="border", align_corners=False)
    return read[:, :, 0].transpose(1, 2)
