"""Image registration, to tell whether one picture is a crop of another, perhaps in another light.

Pictures are squashed to squares, and places in them run from 0 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.fft import dct
from scipy.ndimage import maximum_filter, minimum_filter, uniform_filter

from leafcoop.sums import Array

_MIDDLE = 0.8  # the share of a side that is searched for, so that a part may stick out of the whole
_SCALES = (1.0, 0.87, 0.76, 0.66, 0.57, 0.5)
_STEP = 0.05
_COARSE = 8
_BLUR = 0.5  # in cells


@dataclass(frozen=True)
class Alignment:
    """Once the part is oriented, its place u lies at `start + scale * u` in the whole, down and across."""

    orientation: int
    start: Array
    scale: Array

    @property
    def transposed(self) -> bool:
        return bool(self.orientation & 4)

    @cached_property
    def shared(self) -> Array:
        """[from or to, axis]: the places of the part that the whole also shows."""
        return np.asarray((np.array([-self.start, 1 - self.start]) / self.scale).clip(0, 1))

    @property
    def of_part(self) -> float:
        return float((self.shared[1] - self.shared[0]).prod())

    @property
    def of_whole(self) -> float:
        return self.of_part * float(self.scale.prod())


def spectrum(grey: Array) -> Array:
    """Low-frequency DCT magnitudes, invariant to quarter turns, mirroring and uniform changes of light."""
    basis = _dct_matrix(len(grey), 0, 1)
    strengths = np.sqrt(np.abs(basis @ grey.astype(np.float32) @ basis.T).ravel() * _high_pass())
    square = strengths.reshape(_COARSE, _COARSE)
    # A quarter turn transposes the frequencies.
    both = np.concatenate([(square + square.T).ravel(), np.abs(square - square.T).ravel()])
    return np.asarray(both / (np.linalg.norm(both) + 1e-6))


def search(whole: Array, parts: Sequence[Array]) -> list[tuple[float, Alignment]]:
    """Coarse template matching: each grey part's best normalised cross-correlation, and its place."""
    windows, bases = _windows(len(whole))
    count = len(windows)
    down = bases @ (whole - np.float32(whole.mean()))
    views = (down[:, None] @ np.ascontiguousarray(bases.mT)).reshape(_COARSE**2, -1)  # [frequency, place]
    middle = _dct_matrix(len(whole), (1 - _MIDDLE) / 2, _MIDDLE)
    turned = np.array([_orient(part, orientation) for part in parts for orientation in range(8)], np.float32)
    wanted = (middle @ turned @ middle.T).reshape(len(turned), -1) * _high_pass()
    correlations = (wanted * _high_pass() / (np.linalg.norm(wanted, axis=1, keepdims=True) + 1e-3)) @ views
    correlations /= np.sqrt(_high_pass() ** 2 @ np.square(views, out=views)) + 1e-3
    found = []
    for row in correlations.reshape(len(parts), 8, count, count):
        orientation, *at = np.unravel_index(row.argmax(), row.shape)
        start, width = windows[at].T
        scale = width / _MIDDLE
        alignment = Alignment(int(orientation), start - scale * (1 - _MIDDLE) / 2, scale)
        found.append((float(row[orientation, *at]), alignment))
    return found


def refine(whole: Array, part: Array, alignment: Alignment, steps: Sequence[int]) -> Alignment | None:
    """Lucas-Kanade on grey pictures: one step at each resolution in `steps`. None if it diverges."""
    for cells in steps:
        ours, theirs = (view / 255 for view in resample_overlap(whole, part, alignment, cells))
        down, across = (ours[2:, 1:-1] - ours[:-2, 1:-1]) / 2, (ours[1:-1, 2:] - ours[1:-1, :-2]) / 2
        ours, theirs = ours[1:-1, 1:-1], theirs[1:-1, 1:-1]
        place = (np.arange(1, cells - 1) + 0.5) / cells - 0.5
        terms = np.array([down, across, down * place[:, None], across * place, ours, ours**0]).reshape(6, -1)
        fit = np.linalg.solve(terms @ terms.T + 1e-7 * np.eye(6), terms @ theirs.ravel())
        if fit[4] < 0.05:  # the gain
            return None
        shift, stretch = np.clip(fit[:4] / fit[4], -2, 2).reshape(2, 2) * alignment.scale / cells
        low, high = alignment.shared
        start = alignment.start + shift * (high - low) - stretch * (low + high) / 2
        alignment = replace(alignment, start=start, scale=alignment.scale + stretch)
        if alignment.scale.min() < 0.35 or alignment.of_part < 0.5:
            return None
    return alignment


def resample_overlap(whole: Array, part: Array, alignment: Alignment, cells: int) -> tuple[Array, Array]:
    """The region that both show, from each on one grid. Colour, if there is any, is the first axis."""
    low, high = alignment.shared

    def read(picture: Array, start: Array, width: Array) -> Array:
        down, across = (_sampler(picture.shape[-1], *axis, cells) for axis in zip(start, width, strict=True))
        return np.asarray(down @ picture.astype(np.float32) @ across.T)

    return (
        read(whole, alignment.start + alignment.scale * low, alignment.scale * (high - low)),
        read(_orient(part, alignment.orientation), low, high - low),
    )


def similarity(ours: Array, theirs: Array) -> float:
    """The correlation of two high-passed grey pictures, saturated so that an outline cannot dominate."""
    details = [view - uniform_filter(view, 3) for view in (ours, theirs)]
    lengths = [float(np.linalg.norm(detail)) + 1e-6 for detail in details]
    # Both at the fainter one's contrast, where its noise is as large as it really is.
    one, other = (np.tanh(d * (min(lengths) / n)).ravel() for d, n in zip(details, lengths, strict=True))
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-6))


def max_residual(ours: Array, theirs: Array) -> float:
    """The largest difference in levels between two colour pictures that light and resampling do not explain.

    An average would overlook a few different spots. Burnt-out highlights can be explained one way only.
    """
    return min(_residual(ours, theirs), _residual(theirs, ours))


def _residual(source: Array, target: Array) -> float:
    # One monotonic tone curve for all channels: brightness, contrast and gamma, but not another colour.
    bands = (source.ravel() / 8).astype(np.intp)
    counts = np.bincount(bands)
    before, after = (np.bincount(bands, v.ravel())[counts > 0] / counts[counts > 0] for v in (source, target))
    difference = np.abs(np.interp(source, before, np.maximum.accumulate(after)) - target)
    contrast = maximum_filter(target, (1, 3, 3)) - minimum_filter(target, (1, 3, 3))
    return float((difference - contrast / 4).max())


def _orient(picture: Array, orientation: int) -> Array:
    turned = picture.swapaxes(-1, -2) if orientation & 4 else picture
    return turned[..., :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]


def _sampler(side: int, start: float, width: float, cells: int) -> Array:
    """[cell, pixel]: Gaussian weights that read `cells` cells from a stretch of one axis."""
    centres = (start + width * (np.arange(cells) + 0.5) / cells) * side - 0.5
    sigma = max(_BLUR * width * side / cells, 0.5)
    away = ((np.arange(side) - centres[:, None]) / sigma).astype(np.float32)
    weights = np.exp(np.maximum(-0.5 * away * away, -30))  # smaller numbers are slow
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@cache
def _dct_matrix(side: int, start: float, width: float) -> Array:
    """[frequency, pixel]"""
    return np.asarray(dct(_sampler(side, start, width, _COARSE), axis=0, norm="ortho"))


@cache
def _windows(side: int) -> tuple[Array, Array]:
    """The stretches of one axis that are tried, as start and width, and [frequency, stretch, pixel]."""
    widths = [_MIDDLE * scale for scale in _SCALES]
    windows = [(start, w) for w in widths for start in np.linspace(0, 1 - w, round((1 - w) / _STEP) + 1)]
    return np.array(windows), np.stack([_dct_matrix(side, *window) for window in windows], axis=1)


@cache
def _high_pass() -> Array:
    """Light and layout, which different photos share, are the lowest frequencies."""
    return np.asarray(np.minimum(np.hypot(*np.indices((_COARSE, _COARSE))), 4).astype(np.float32).ravel())
