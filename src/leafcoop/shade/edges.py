"""Candidates for the edges of strips: gentle curves down a frame, along which the light steps one way."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leafcoop.shade.frames import (
    ACROSS,
    ALONG,
    SIDE,
    STRIDE,
    Frame,
    centred,
    constant,
    differences,
    smoother,
    unlike_shade,
    votes,
)
from leafcoop.shade.versions import Settings
from leafcoop.sums import Array

_REACH = 16
_FAINT = 0.08
_BEND_COST = 0.0034
_SHARE_OF_BEST = 0.7
_HUGE = 1e6


class Edges(NamedTuple):
    """For each frame, in order across it."""

    places: Tensor
    """[edge, ALONG, 1], in cells from the frame's middle."""
    signs: Tensor
    """[edge, 1, 1]: 1 where the light comes back, and -1 where shade begins."""
    used: Tensor
    """Alike: 1 for an edge of the shade, and 0 for a spare candidate."""
    outer: Tensor
    """[1, 1, 1]: the mean of the mask at the frame's two sides."""

    @classmethod
    def chosen(cls, places: Tensor, signs: Tensor, gains: Tensor) -> "Edges":
        lit = viterbi(gains.flatten(1), signs.flatten(1))
        outer = 1 - lit[:, :: int(signs.shape[1])].mean(1)
        return cls(places, signs, differences(lit).abs().view_as(signs), outer.view(-1, 1, 1, 1))


def propose(frame: Frame, settings: Settings) -> Edges:
    like = frame.angle
    blur = constant(like, smoother(ACROSS, settings.blur))
    slope = frame.slope @ blur
    hue_power = unlike_shade(slope, frame.hues @ blur, settings).square().sum(1, keepdim=True)
    field = (votes(slope, slope.square(), hue_power, _FAINT) * frame.inside).squeeze(1)
    curves = _curves()
    kernel = (1 - np.abs(centred(2 * _REACH + 1) - curves[..., None])).clip(0)
    sums = functional.conv1d(field, constant(like, kernel), padding=_REACH)
    length = frame.inside.sum(2)
    cost = constant(like, _BEND_COST * np.sqrt(np.square(curves).mean(1, keepdims=True))) * length
    best, curve = torch.stack([sums - cost, -sums - cost], 1).max(2)
    best = best / (length + 4).sqrt() + constant(like, centred(2 * ACROSS).reshape(2, -1) * 1e-5)  # no ties
    peaks = torch.where(best >= functional.max_pool1d(best, 7, 1, 3), best, best - 10)
    # Position first and sign second, so that sorted indices are in order across the frame.
    peaks, curve = peaks.transpose(1, 2).flatten(1), curve.transpose(1, 2).flatten(1)
    at = peaks.topk(settings.edges).indices.topk(settings.edges, largest=False).values
    middles = constant(like, centred(ACROSS).repeat(2))[at]
    signs = constant(like, np.tile([1, -1], ACROSS))[at]
    strength = peaks.gather(1, at)
    places = middles[..., None] + constant(like, curves)[curve.gather(1, at)]
    gains = strength - _SHARE_OF_BEST * strength.amax(1, keepdim=True)
    return Edges.chosen(places[..., None], signs.view(-1, settings.edges, 1, 1), gains)


def _curves() -> Array:
    """Leaning by up to 10°, as under a tilted camera, and straight or bent either way."""
    along = centred(ALONG) * STRIDE / (SIDE / 2)
    leans, bends = centred(11)[:, None, None] * 2, centred(3)[:, None] * 3
    return np.asarray(leans * along + bends * (along**2 - 1 / 3).clip(max=1)).reshape(-1, ALONG)


def viterbi(gains: Tensor, signs: Tensor) -> Tensor:
    """Which gaps are lit, if shade begins and ends in turn at the edges that gain the most in all.

    Viterbi's algorithm on two states, run from both ends. The lead of "lit" over "shaded" starts at 0,
    and each edge only bounds it from one side, so no loop is needed: after edge k it is the greatest of the
    lower bounds j ≤ k, each cut down by the upper bounds that follow it.
    """
    gains, signs = torch.stack([gains, gains.flip(1)], 1), torch.stack([signs, -signs.flip(1)], 1)
    lower = functional.pad(torch.where(signs > 0, gains, -_HUGE), (1, 0))
    upper = functional.pad(torch.where(signs < 0, -gains, _HUGE), (1, 0))
    k, j, i = np.indices((int(lower.shape[-1]),) * 3)
    cuts = (upper[..., None, None, :] + constant(gains, np.where((j < i) & (i <= k), 0, _HUGE))).amin(-1)
    bounds = torch.minimum(lower[..., None, :], cuts) - constant(gains, np.where(j <= k, 0, _HUGE)[..., 0])
    forward, backward = bounds.amax(-1).unbind(1)
    return (forward + backward.flip(1) >= 0).float()
