"""Frames: small log-domain copies of a photo, rotated so that its likeliest strips are vertical.

Lengths are in cells of the unrotated copy, which is `SIDE` cells square whatever the photo's size.
"""

from math import pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leafcoop.shade.versions import Settings
from leafcoop.sums import Array

SIDE = 112
ACROSS = 160
"""Cells in a frame's row, which holds the picture's diagonal."""
ALONG = 32
STRIDE = ACROSS // ALONG
GUESSES = 2
"""How many directions are tried."""

_LUMA = [[[0.299]], [[0.587]], [[0.114]]]
"""JPEG keeps this sum sharp, and blurs the rest."""
_DIRECTIONS = 30
_FAINT = 0.12
_HUE_PENALTY = 2.0


class Frame(NamedTuple):
    """For each photo and guess. Planes are [ALONG, ACROSS], and slopes are from one cell to the next."""

    angle: Tensor
    slope: Tensor
    """Of log brightness."""
    hues: Tensor
    """Two planes: the slopes of log blue over red, and of log green over both."""
    texture: Tensor
    """How much `slope` differs between the halves of a row. Shade changes both alike."""
    inside: Tensor
    """The share of a cell that is in the picture."""
    level: Tensor
    """The brightest channel, from 0 to 255."""


def constant(like: Tensor, values: object) -> Tensor:
    """As `like.new_tensor`, which on CUDA would first wait for all the work that is queued."""
    tensor = torch.tensor(values, dtype=like.dtype)
    return tensor.to(like.device, non_blocking=True) if like.device.type == "cuda" else tensor.to(like.device)


def centred(count: int) -> Array:
    return np.arange(count) - (count - 1) / 2


def blur_matrix(count: int, deviation: float) -> Array:
    """A Gaussian of height 1. Its tails are cut, as denormal numbers are slow."""
    away = np.abs(centred(count)[:, None] - centred(count)) / deviation
    return np.where(away < 4, np.exp(-0.5 * away**2), 0)


def smoother(count: int, deviation: float) -> Array:
    """Rows times this matrix are Gaussian-smoothed."""
    weights = blur_matrix(count, deviation)
    return np.asarray(weights / weights.sum(0))


def filtered(planes: Tensor, kernel: object) -> Tensor:
    """Each plane's correlation with a 2-D kernel, where that fits. Many slices would slow an export."""
    count = int(planes.shape[1])
    return functional.conv2d(planes, constant(planes, np.array([[kernel]] * count)), groups=count)


def padded(planes: Tensor) -> Tensor:
    return functional.pad(planes, (1, 1, 1, 1), mode="replicate")


def box_blur(planes: Tensor) -> Tensor:
    return filtered(padded(planes), np.full((3, 3), 1 / 9))


def luma(planes: Tensor) -> Tensor:
    return (planes * constant(planes, _LUMA)).sum(1, keepdim=True)


def downsample(pixels: Tensor, size: tuple[int, int] = (SIDE, SIDE)) -> Tensor:
    """From [B,H,W,3] to [B,3,*size]. ONNX's own antialiased resizing differs between runtimes."""
    down, right = (constant(pixels, _resize_matrix(int(pixels.shape[i + 1]), size[i])) for i in (0, 1))
    rows: Tensor = (down @ pixels.flatten(2)).unflatten(2, (-1, 3))
    return rows.permute(0, 3, 1, 2) @ right.T


def _resize_matrix(count: int, side: int) -> Array:
    """Area averaging, or linear interpolation where the photo is the smaller."""
    span = max(count / side, 1)
    away = np.abs(centred(side)[:, None] * count / side - centred(count))
    weights = ((span + 1) / 2 - away).clip(0, 1)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def log_channels(small: Tensor) -> Tensor:
    """Log brightness and two log colour ratios, in which shade is additive."""
    grey = small.mean(1, keepdim=True) + 1
    red, green, blue = (small + 0.15 * grey + 0.85).log().split(1, 1)  # a leaf's blue is often near 0
    return torch.cat([grey.log(), blue - red, green - (red + blue) / 2], 1)


def rotated_frames(small: Tensor, settings: Settings) -> Frame:
    logs = log_channels(small)
    angle = _dominant_angles(logs, settings)
    planes = torch.cat([logs, small.amax(1, keepdim=True)], 1)
    turned, inside = _sample_rotated(planes, angle, centred(ACROSS + 1), centred(2 * ALONG) * STRIDE / 2)
    turned, inside = turned.transpose(1, 2).flatten(0, 1), inside.flatten(0, 1)[:, None]
    inside = inside[..., 1:] * inside[..., :-1]
    logs, level = turned.split([3, 1], 1)
    halves = (torch.cat([differences(logs), level[..., 1:]], 1) * inside).unflatten(2, (-1, 2))
    count = inside.unflatten(2, (-1, 2)).sum(3)
    slope, hues, level = (halves.sum(3) / count.clamp(min=1.0)).split([1, 2, 1], 1)
    first, second = halves[:, :1].unbind(3)
    return Frame(angle.flatten(), slope, hues, (first - second) * (count - 1).relu(), count / 2, level)


def frame_coordinates(angle: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Where a photo's pixels are, across and along its frame. `angle` ends in two axes of length 1."""
    x, y = (constant(angle, centred(count) * SIDE / count) for count in (width, height))
    cos, sin = angle.cos(), angle.sin()
    return x * cos + y[:, None] * sin, y[:, None] * cos - x * sin


def differences(rows: Tensor) -> Tensor:
    return rows[..., 1:] - rows[..., :-1]


def unlike_shade(slope: Tensor, hues: Tensor, settings: Settings) -> Tensor:
    """The two `hues`, less the change in blue that shade could bring with this `slope` of brightness."""
    blue, green = hues.split(1, 1)
    middle, reach = (settings.bluest + settings.warmest) / 2, (settings.bluest - settings.warmest) / 2
    return torch.cat([((blue + middle * slope).abs() - reach * slope.abs()).relu(), green], 1)


def votes(slope: Tensor, power: Tensor, hue_power: Tensor, faint: float) -> Tensor:
    """From -1 to 1: a strong edge counts no more than a fair one, and a change of colour counts little."""
    floor = power + faint**2 / 6
    return slope * (power + faint**2).rsqrt() * floor / (floor + _HUE_PENALTY * hue_power)


def _sample_rotated(planes: Tensor, angles: Tensor, across: Array, along: Array) -> tuple[Tensor, Tensor]:
    """Samples [B,planes,angles,along,across], and which of them are in the picture."""
    side = int(planes.shape[-1])
    cos, sin = angles.cos()[..., None, None], angles.sin()[..., None, None]
    u, v = constant(planes, across * 2 / side), constant(planes, along[:, None] * 2 / side)
    x, y = u * cos - v * sin, u * sin + v * cos
    grid = torch.stack([x, y], -1).flatten(1, 2).expand(planes.shape[0], -1, -1, -1)
    samples = functional.grid_sample(planes, grid, align_corners=False)
    inside = torch.maximum(x.abs(), y.abs()) < 1 - 0.999 / side
    return samples.unflatten(2, (-1, len(along))), inside.float()


def _dominant_angles(logs: Tensor, settings: Settings) -> Tensor:
    """The angles [B,GUESSES] at which the most votes fall on straight lines (a Radon transform)."""
    coarse = functional.avg_pool2d(logs, 2)
    falling, rising = coarse[..., 1:, 1:] - coarse[..., :-1, :-1], coarse[..., :-1, 1:] - coarse[..., 1:, :-1]
    gradient = torch.stack([falling + rising, falling - rising], 2) / 2
    gradient = torch.cat([gradient[:, :1], unlike_shade(gradient[:, :1], gradient[:, 1:], settings)], 1)
    power = gradient.square().sum(2, keepdim=True)
    field = votes(gradient[:, 0], power[:, 0], power[:, 1:].sum(1), _FAINT)
    every = constant(logs, np.arange(_DIRECTIONS) * pi / _DIRECTIONS)
    samples, inside = _sample_rotated(field, every[None], centred(72), centred(24) * 3)
    right, down = samples.sum(3).unbind(1)
    lines = right * every.cos()[:, None] + down * every.sin()[:, None]
    score = (lines.square() / (inside.sum(2) + 6)).sum(-1)
    before, after = score.roll(1, 1), score.roll(-1, 1)
    best = torch.where((score >= before) & (score > after), score, -every).topk(GUESSES).indices
    nudge = (0.5 * (after - before) / (2 * score - before - after).clamp(min=1e-6)).clamp(-0.5, 0.5)
    return (every + nudge * (pi / _DIRECTIONS)).gather(1, best)
