"""Fitting the strips again, to the photo's own pixels.

A sharp edge that is out by a fraction of a pixel leaves a line after division, and a line misleads an encoder
nearly as much as the strip did. So each edge becomes a smooth curve, the penumbra gets a free shape, and
Gauss-Newton steps make the slopes of the divided photo as small as they can, under a Cauchy loss.
"""

from math import pi, sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leafcoop.shade.edges import Edges
from leafcoop.shade.fitting import EDGE_BIAS, Strips
from leafcoop.shade.frames import (
    ACROSS,
    ALONG,
    STRIDE,
    box_blur,
    centred,
    constant,
    downsample,
    frame_coordinates,
    luma,
)
from leafcoop.sums import Array

_LARGEST_SIDE = 256
"""A larger photo is fitted at this size, and its mask is drawn at its own."""
_STEPS = 4
_OVER_RELAXATION = 1.25
_SIGNS = [[[-1.0]], [[1.0]]]

_TERMS = 14
_CURVE_PRECISION = np.r_[0.0, 0.1, 0.15 * np.arange(1.0, _TERMS - 1) ** 4]
"""Of the Gaussian prior on an edge's place, its lean and its sines, in cells."""
_SHARED_PRECISION = np.array([20.0, 20.0, 1500.0, 1500.0])
"""Damping for the depth and the log softness, then the prior on the penumbra's shape."""
_NOISE = 0.012
_ROUNDING_NOISE = 0.7
_TEXTURE_NOISE = 0.3


class _Model(NamedTuple):
    curves: Tensor
    """[B, edge, term]: each edge's place across the frame, in `_basis`."""
    kept: Tensor
    """[B,3,1,1]: the share of red, green and blue that full shade leaves."""
    softness: Tensor
    shape: Tensor
    """[B,2,1,1]: the penumbra's skew and flatness, as terms of a Gram-Charlier series."""


class _Neighbours(NamedTuple):
    """For each pixel, [B,2,H,W]: the nearest edge at which shade begins, and the nearest at which it ends."""

    at: Tensor
    """The edge times ACROSS, plus the pixel's nearest cell along the frame."""
    past: Tensor
    """How far along the pixel is from that cell's middle."""
    across: Tensor
    halves: Tensor
    """A half, or 0 where there is no such edge."""
    rest: Tensor
    """[B,1,H,W]: what the other edges add to the mask."""


def refine(pixels: Tensor, angle: Tensor, strips: Strips, kept: Tensor) -> tuple[Tensor, Tensor]:
    """For photos [B,H,W,3] and their strips: a better `kept` [B,3,1,1], and the mask [B,1,H,W]."""
    size = int(pixels.shape[1]), int(pixels.shape[2])
    fitted = min(size[0], _LARGEST_SIDE), min(size[1], _LARGEST_SIDE)
    planes = pixels.permute(0, 3, 1, 2).contiguous() if fitted == size else downsample(pixels, fitted)
    angle = angle.view(-1, 1, 1, 1)
    near, model = _neighbours(strips.edges, angle, fitted), _first_guess(strips, kept)
    level = luma(planes) + 0.5
    least = torch.minimum(level[..., 1:, 1:], level[..., :-1, :-1])
    texture = _slopes(level.log(), angle + pi / 2)  # along an edge, shade changes nothing
    noise = _TEXTURE_NOISE * texture.square() + (_ROUNDING_NOISE / least).square() + _NOISE**2
    noise = noise + 1e3 * (2 - least).relu()  # black says nothing of the light
    for _ in range(_STEPS):
        model = _step(planes, angle, noise, near, model)
    if fitted != size:
        near = _neighbours(strips.edges, angle, size)
    return model.kept, _mask(near, model)[0]


def _basis(along: Array) -> Array:
    """[term, place]: a constant, a line and sines."""
    share = along / ACROSS + 0.5
    return np.stack([share**0, 2 * share - 1, *(np.sin(pi * k * share) for k in range(1, _TERMS - 1))])


def _first_guess(strips: Strips, kept: Tensor) -> _Model:
    places = strips.edges.places + strips.edges.signs * (EDGE_BIAS * strips.depth * strips.softness)
    basis = _basis(centred(ALONG) * STRIDE)
    least_squares = np.linalg.solve(basis @ basis.T + 0.003 * np.diag(_CURVE_PRECISION), basis).T
    softness = (strips.softness.square() - 0.3).clamp(min=0.2).sqrt()  # less the frame's own blur
    curves = places.squeeze(3) @ constant(kept, least_squares)
    return _Model(curves, kept, softness, torch.zeros_like(strips.tint))


def _neighbours(edges: Edges, angle: Tensor, size: tuple[int, int]) -> _Neighbours:
    """Found for each cell of the frame, and then looked up for each pixel."""
    signs, used = constant(angle, _SIGNS), edges.signs * edges.used
    offsets = edges.places - constant(angle, centred(ACROSS))
    away, sides = offsets.abs(), offsets.sign() * (used / 2)
    nearest = torch.cat([(away + 1e3 * (1 - (sign * used).relu())).min(1, True)[1] for sign in (-1, 1)], 1)
    halves = (used.flatten(1).gather(1, nearest.flatten(1)).view_as(nearest) * signs).relu() / 2
    rest = sides.sum(1, True) - (sides.gather(1, nearest) * halves * 2).sum(1, True) + edges.outer

    across, along = frame_coordinates(angle, *size)
    cells = ((along / STRIDE + ALONG / 2).floor() * ACROSS + (across + ACROSS / 2).floor()).long().flatten(2)
    planes = torch.cat([nearest.float() * ACROSS, halves, rest], 1).flatten(2)
    first, halves, rest = planes.gather(2, cells.expand(-1, 5, -1)).unflatten(2, size).split([2, 2, 1], 1)
    cell = (along + ACROSS / 2).floor()
    return _Neighbours((first + cell).long(), along + (ACROSS - 1) / 2 - cell, across, halves, rest)


def _mask(near: _Neighbours, model: _Model) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The mask, its derivatives by each neighbour's place, and those by the log softness and the shape."""
    cells = centred(ACROSS)
    place, lean = (
        (model.curves @ constant(model.curves, basis))
        .flatten(1)
        .gather(1, near.at.flatten(1))
        .view_as(near.at)
        for basis in (_basis(cells), _basis(cells + 0.5) - _basis(cells - 0.5))
    )
    scale = constant(place, _SIGNS) / model.softness
    inwards = ((place + lean * near.past - near.across) * scale).clamp(-4.0, 4.0)
    square = inwards.square()
    bell = (-square).exp() * near.halves
    wider = bell * inwards
    skew, flatness = _both(bell * (square - 0.5)), _both(wider * (square - 1.5))
    mask = _both(inwards.erf() * near.halves) + near.rest
    mask = mask + skew * model.shape[:, :1] + flatness * model.shape[:, 1:]
    return (
        mask.clamp(0.0, 1.0),
        bell * (scale * (2 / sqrt(pi))),
        [_both(wider) * (-2 / sqrt(pi)), skew, flatness],
    )


def _step(planes: Tensor, angle: Tensor, noise: Tensor, near: _Neighbours, model: _Model) -> _Model:
    mask, by_place, by_penumbra = _mask(near, model)
    divided, kept = planes / (1 - (1 - model.kept) * mask), luma(model.kept)
    gain = 1 / (1 - (1 - kept) * mask)
    by_mask = (kept - 1) * gain
    shared = [-kept * mask * gain, torch.cat(by_penumbra, 1) * by_mask, (luma(divided) + 0.5 * gain).log()]
    own, shared_slopes = _slopes(by_place * by_mask, angle), _slopes(torch.cat(shared, 1), angle)
    weight = 1 / box_blur(noise + shared_slopes[:, 4:].square())
    curves, change = _solve(own, shared_slopes, weight, near, model)
    deeper, softer, reshaped = change.split([1, 1, 2], 1)
    kept = model.kept * (_tint_step(divided, mask, model.kept, angle) - deeper).exp()
    softness = (model.softness * softer.exp()).clamp(0.15, 12.0)
    return _Model(curves, kept.clamp(0.02, 1.0), softness, (model.shape + reshaped).clamp(-0.6, 0.6))


def _solve(
    own: Tensor, shared: Tensor, weight: Tensor, near: _Neighbours, model: _Model
) -> tuple[Tensor, Tensor]:
    """The new curves, and the change [B,4,1,1] in what they share, by the Schur complement.

    `own` and `shared` are the Jacobian's columns, and `shared` ends with the residual.
    """
    edges, basis = int(model.curves.shape[1]), _basis(centred(ACROSS))
    weighted, at = own * weight, near.at[..., 1:, 1:].flatten(1)
    empty = model.curves.flatten(1)[:, :1].repeat(1, edges * ACROSS) * 0
    curvature, *others = (
        empty.scatter_add(1, at, (weighted * column).flatten(1)).unflatten(1, (edges, ACROSS))
        for column in (own, *shared.split(1, 1))
    )
    normal = (curvature @ constant(own, (basis[:, None] * basis).reshape(-1, ACROSS).T)).unflatten(
        2, (_TERMS, _TERMS)
    )
    normal = normal + constant(own, np.diag(_CURVE_PRECISION + 0.2))
    coupling, gradient = (constant(own, basis) @ torch.stack(others, 3)).split([4, 1], 3)
    gradient = gradient - (model.curves * constant(own, _CURVE_PRECISION)).unsqueeze(3)
    solved = _gauss_jordan(torch.cat([normal, coupling, gradient], 3))

    totals = (shared[:, :4] * weight).flatten(2) @ shared.flatten(2).transpose(1, 2)
    totals = totals * constant(own, 1 + 1e-3 * np.eye(4, 5))  # so that rounding leaves it positive definite
    prior = functional.pad(-model.shape.squeeze(3), (4, 0, 2, 0)) + constant(own, np.eye(4, 5))
    reduced = (
        totals
        - (coupling.transpose(2, 3) @ solved).sum(1)
        + prior * constant(own, _SHARED_PRECISION[:, None])
    )
    change = (_OVER_RELAXATION * _gauss_jordan(reduced)).clamp(-0.4, 0.4)
    moved = _OVER_RELAXATION * solved[..., 4:] - solved[..., :4] @ change.unsqueeze(1)
    return model.curves + moved.squeeze(3), change.unsqueeze(3)


def _gauss_jordan(system: Tensor) -> Tensor:
    """X from [A | B], where AX = B and A is positive definite. ONNX has no solver."""
    count = int(system.shape[-2])
    for k in range(count):
        at = constant(system, [k]).long()
        row, column = system.index_select(-2, at), system.index_select(-1, at)
        system = system - (column - constant(system, np.eye(count)[:, [k]])) * (
            row / row.index_select(-1, at)
        )
    return system[..., count:]


def _tint_step(divided: Tensor, mask: Tensor, kept: Tensor, angle: Tensor) -> Tensor:
    """The change in log `kept` that takes the edges out of each channel's share of the luma."""
    divided, mask = functional.avg_pool2d(divided, 3), functional.avg_pool2d(mask, 3)
    light, level = 1 - (1 - kept) * mask, luma(divided) + 1
    greyed = divided + 0.15 * level + 1  # a leaf's blue is often near 0
    residual = _slopes((greyed / level).log(), angle)
    column = _slopes(kept * mask / light, angle) * (divided / greyed)[..., 1:, 1:]
    noise = 0.3 * _slopes(level.log(), angle).square() + (level * luma(light))[..., 1:, 1:] ** -2 + 1e-4
    weighted = column / box_blur(noise + residual.square().mean(1, True))
    step = (weighted * residual).sum((2, 3), True) / ((weighted * column).sum((2, 3), True) + 30)
    return (_OVER_RELAXATION * step).clamp(-0.2, 0.2)


def _slopes(planes: Tensor, angle: Tensor) -> Tensor:
    """In the direction of `angle`, in the middle of each four pixels."""
    top, bottom, cos, sin = planes[..., :-1, :], planes[..., 1:, :], angle.cos() / 2, angle.sin() / 2
    return (bottom[..., 1:] - top[..., :-1]) * (cos + sin) + (top[..., 1:] - bottom[..., :-1]) * (cos - sin)


def _both(planes: Tensor) -> Tensor:
    return planes.sum(1, keepdim=True)
