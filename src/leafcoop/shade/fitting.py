"""Fitting strips of one depth, softness and colour to a frame, by iteratively reweighted least squares.

The scene's own slopes are modelled as Cauchy noise, which is wider where colour or texture changes too.
Every tensor has four axes: frame, edge or plane, row, and cell.
"""

from math import pi, sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leafcoop.shade.edges import Edges
from leafcoop.shade.frames import ACROSS, ALONG, Frame, blur_matrix, centred, constant, differences, smoother

_WINDOW = 32
"""An edge is judged by this many cells around it."""
_NOISE = 0.03
_HUE_NOISE = 4.0
_TEXTURE_NOISE = 0.7
_NOISE_SIGMA = 1.7
_BLACK = 3.0
"""At this level of 255 a cell is half trusted."""
EDGE_BIAS = 0.22
"""In logarithms an edge looks further into the shade than it is, by about this times depth times softness."""
_OVER_RELAXATION = 1.35
"""Reweighted steps fall short, so each is lengthened."""


class Strips(NamedTuple):
    edges: Edges
    depth: Tensor
    """The natural logarithm of light over shade."""
    softness: Tensor
    """The penumbra's σ times √2, in cells."""
    tint: Tensor
    """How shade changes the frame's two colour ratios."""

    @classmethod
    def first_guess(cls, edges: Edges) -> "Strips":
        zeros = torch.zeros_like(edges.outer)
        return cls(edges, zeros + 1.1, zeros + 3.1, zeros.repeat(1, 2, 1, 1))

    def inwards(self, across: Tensor) -> Tensor:
        """How far into each edge's shade the points are, in units of the softness."""
        return (self.edges.places - across) * (self.edges.signs / self.softness) + EDGE_BIAS * self.depth

    def mask(self) -> Tensor:
        """At the borders of the frame's cells."""
        steps = self.inwards(constant(self.depth, centred(ACROSS + 1))).erf()
        return ((steps * (self.edges.used / 2)).sum(1, keepdim=True) + self.edges.outer).clamp(0.0, 1.0)


class Fit(NamedTuple):
    strips: Strips
    gains: Tensor
    """For each edge and row: the log-likelihood ratio of the slopes with the edge to those without."""

    @property
    def evidence(self) -> Tensor:
        return (self.gains * self.strips.edges.used).sum((1, 2, 3))


def irls_step(frame: Frame, strips: Strips, stiffness: float, edge_cost: float | None = None) -> Fit:
    """One Gauss-Newton step. Edges bend over `stiffness` rows or more. An `edge_cost` picks them afresh."""
    edges = strips.edges
    kept = (-strips.depth).exp()
    loss = 1 - kept
    shape = differences((1 - loss * strips.mask()).log()) / strips.depth
    misfit, hues = frame.slope - shape * strips.depth, frame.hues + shape * strips.tint
    noise = _TEXTURE_NOISE * frame.texture.square() + _NOISE**2
    noise = _HUE_NOISE * hues.square().sum(1, keepdim=True) + noise
    trust = frame.inside * frame.level / (frame.level + _BLACK)
    weighted = (
        shape * trust / ((noise + misfit.square()) @ constant(frame.angle, smoother(ACROSS, _NOISE_SIGMA)))
    )
    excess = (hues * weighted).sum((2, 3), keepdim=True) / ((shape * weighted).sum((2, 3), keepdim=True) + 20)

    # From here on, each edge is alone in its window.
    middles = edges.places.round()
    misfit, noise, trust = _windows(middles, misfit, noise, trust)
    inwards = strips.inwards(middles + constant(frame.angle, centred(_WINDOW + 1))).clamp(-4.0, 4.0)
    share = 0.5 + 0.5 * inwards.erf()
    light = 1 - loss * share
    own = differences(light.log())
    without = misfit + own * edges.used
    residual = without - own
    spread = noise + residual.square()
    gains = (((noise + without.square()) / spread).log() * trust).sum(3, keepdim=True)

    derivative = (-inwards.square()).exp() * (loss / -sqrt(pi)) / light
    by_shift = derivative * (edges.signs / strips.softness)
    by_depth = EDGE_BIAS * derivative - kept * share / light
    by_softness = derivative * (EDGE_BIAS * strips.depth - inwards)
    columns = differences(torch.stack([by_shift, by_depth, by_softness], 3))
    weight = trust / (spread @ constant(frame.angle, smoother(_WINDOW, _NOISE_SIGMA)))
    sums = (columns * weight.unsqueeze(3)) @ torch.cat([columns, residual.unsqueeze(3)], 3).transpose(3, 4)
    shift, deeper, softer = _solve(sums, edges.used, stiffness)

    edges = edges._replace(places=edges.places + shift)
    if edge_cost is not None:
        edges = Edges.chosen(edges.places, edges.signs, gains.sum(2) - edge_cost)
    depth = (strips.depth + deeper).clamp(0.3, 3.0)
    softness = (strips.softness * softer.exp()).clamp(0.5, 10.0)
    return Fit(Strips(edges, depth, softness, (strips.tint - excess).clamp(-0.6, 0.6)), gains)


def _windows(middles: Tensor, *planes: Tensor) -> list[Tensor]:
    """The cells around each edge. Past a frame's side they repeat its last, which is outside the picture."""
    cells = (middles + constant(middles, centred(_WINDOW) + (ACROSS - 1) / 2)).clamp(0.0, ACROSS - 1.0)
    at = (cells + constant(middles, np.arange(ALONG)[:, None] * ACROSS)).long().flatten(1)
    return [plane.flatten(1).gather(1, at).view_as(cells) for plane in planes]


def _solve(sums: Tensor, used: Tensor, stiffness: float) -> tuple[Tensor, Tensor, Tensor]:
    """From each row's normal equations: its shift, and then the change of depth and of log softness."""
    own, shared = sums.split([1, 2], 3)
    own = own.squeeze(3)
    # Damped, so that a few rows on a blank background do not steer the whole edge.
    damped = own * (own[..., :1] + 1e-3) ** -0.35
    curvature, _, gradient = (constant(sums, blur_matrix(ALONG, stiffness)) @ damped).split([1, 2, 1], 3)
    shift = (_OVER_RELAXATION * gradient / (curvature + 0.05)).clamp(-2.0, 2.0)

    coupling, _, wanted = shared.split([1, 2, 1], 4)
    rest = torch.cat([shared[..., 1:3], wanted - coupling * shift.unsqueeze(3)], 4).flatten(3)
    totals = (rest * used).sum((1, 2), keepdim=True) + constant(sums, [1, 0, 0, 0, 1, 0])
    a, b, p, _, c, q = totals.split(1, 3)
    scale = _OVER_RELAXATION / (a * c - b * b).clamp(min=1.0)
    return shift, (scale * (c * p - b * q)).clamp(-0.6, 0.6), (scale * (a * q - b * p)).clamp(-0.5, 0.5)
