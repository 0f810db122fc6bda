"""Laying one picture over another: a first guess from their keypoints, then Lucas-Kanade on their pixels.

A warp is a 3x3 affine matrix that takes a place (across, down, 1) in the first thumbnail to the second.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import combinations

import numpy as np
from PIL import Image

from leafcoop.data.augmented.keypoints import Sketch
from leafcoop.sums import Array

_MATCHES = 56
_ANCHORS = 10
_PROPOSALS = 32  # those on which most places agree are judged by the patches' axes too
_CORNERS = 16
_FREE_MATCHES = 3  # any three fit an affine warp
_MIN_STRETCHED = 5
_MIN_SPAN = 10  # pixels between the two matches of a proposal
_MAX_CORRECTION = 0.5
_SLACK = 2.0  # pixels by which a match may miss, near the anchor
_PRIOR = 25  # pixels
_MAX_ZOOM = 2.6
_MAX_STRETCH = 7
_FROM_CELLS = np.diag([2.0, 2.0, 1.0])
_EDGE = 3.2  # cells at two opposite edges, together, that resampling has mixed with what lay beyond
_STEPS = 3
_SETTLED = 0.15  # cells


def guesses(ours: Array, theirs: Array) -> Iterator[tuple[float, Array]]:
    """Warps that matching keypoints propose, as in RANSAC, each with about how many of them agree."""
    a, b = _matches(ours, theirs)
    yield (similar := _from_pairs(a, b))
    if (stretched := _from_triples(a, b))[0] > max(similar[0] - _FREE_MATCHES / 2, _MIN_STRETCHED):
        yield stretched


def _from_pairs(a: Array, b: Array) -> tuple[float, Array]:
    """A turn and a zoom, which even matches along one line settle."""
    # A leaf's two ends look alike from close by, so a patch's axes may be reversed: both mirrorings of each
    # anchor's linear map are tried, as z -> p * z + q * conj(z), and a second match settles angle and scale.
    across, down, onto = a["across"][:_ANCHORS], a["down"][:_ANCHORS], b["across"][:_ANCHORS]
    signed, area = b["down"][:_ANCHORS] * np.array([[1], [-1]], np.float32), 2j * (across * down.conj()).imag
    p, q = (onto * down.conj() - signed * across.conj()) / area, (across * signed - down * onto) / area
    here, there = (each["place"] - each["place"][:_ANCHORS, None] for each in (a, b))
    mapped = p[..., None] * here + q[..., None] * here.conj()
    factors = there / (mapped + 1e-6)
    mirror, anchor, second = np.nonzero(
        (np.abs(factors**2 - 1) < _MAX_CORRECTION) & (np.abs(here) > _MIN_SPAN)
    )
    if not len(anchor):
        return 0, np.eye(3)
    factor = factors[mirror, anchor, second][:, None]
    p, q = factor * p[mirror, anchor, None], factor * q[mirror, anchor, None]
    misses = np.abs(factor * mapped[mirror, anchor] - there[anchor]) / (_SLACK + 0.02 * np.abs(there[anchor]))
    support = np.maximum(1 - misses**2, 0)
    likely = np.argsort(-support.sum(axis=1), kind="stable")[:_PROPOSALS]
    p, q, support = p[likely], q[likely], support[likely]
    turns = [((p * a[axis] + q * a[axis].conj()) / b[axis]).real.clip(-1, 1) for axis in ("across", "down")]
    scores = (support * (3 + turns[0] + turns[1])).sum(axis=1) / 5
    best = scores.argmax()
    a, b, p, q = a[support[best] > 0], b[support[best] > 0], p[best, 0], q[best, 0]
    # The proposal's own axes settle what places along one line leave open.
    sources = np.append(a["place"], [_PRIOR, _PRIOR * 1j])
    targets = np.append(b["place"], [_PRIOR * (p + q), _PRIOR * 1j * (p - q)])
    terms, warp = np.array([sources.real, sources.imag, np.arange(len(sources)) < len(a)], float), np.eye(3)
    warp[:2] = np.linalg.solve(terms @ terms.T, terms @ np.array([targets.real, targets.imag]).T).T
    return float(scores[best]), warp


def _from_triples(a: Array, b: Array) -> tuple[float, Array]:
    """Any affine warp, for a picture that was stretched."""
    first, second, third = _triples(min(len(a), _CORNERS))
    here, there = a["place"], b["place"]
    (u, v), (s, t) = (
        (places[second] - places[first], places[third] - places[first]) for places in (here, there)
    )
    area, areas = (u.conj() * v).imag, np.abs(b["across"] * b["down"] / (a["across"] * a["down"]))
    growth = np.abs((s.conj() * t).imag) / (np.abs(area) + 1e-6)
    usable = np.abs(area) > _MIN_SPAN * np.maximum(np.abs(u), np.abs(v))
    for corner in (first, second, third):
        usable &= (growth < 2 * areas[corner]) & (areas[corner] < 2 * growth)
    if not usable.any():
        return 0, np.eye(3)
    first, u, v, s, t, area = (each[usable, None] for each in (first, u, v, s, t, -2j * area))
    p, q = (s * v.conj() - t * u.conj()) / area, (u * t - v * s) / area
    away = here - here[first]
    support = np.maximum(
        1 - np.abs(p * away + q * away.conj() + there[first] - there) ** 2 / (2 * _SLACK) ** 2, 0
    )
    inliers = support[support.sum(axis=1).argmax()]
    terms, warp = np.array([here.real, here.imag, np.ones(len(here))]), np.eye(3)
    warp[:2] = np.linalg.solve(
        terms * inliers @ terms.T, terms * inliers @ np.array([there.real, there.imag]).T
    ).T
    return float(inliers.sum()) - _FREE_MATCHES, warp


@cache
def _triples(count: int) -> Array:
    return np.array(list(combinations(range(count), 3)), np.intp).reshape(-1, 3).T


def _matches(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Keypoints of which one is the other's nearest. Mutual ones come first, and then the nearer."""
    one, other = ours["descriptor"].astype(np.float32), theirs["descriptor"].astype(np.float32)
    distances = (one * one).sum(axis=1)[:, None] + (other * other).sum(axis=1) - 2 * one @ other.T
    forth, back = distances == distances.min(axis=1)[:, None], distances == distances.min(axis=0)
    found = np.flatnonzero(forth | back)
    order = np.argsort(distances.take(found) * np.where((forth & back).take(found), 1, 2), kind="stable")
    rows, columns = np.divmod(found[order[:_MATCHES]], len(other))
    return ours[rows], theirs[columns]


def zoom(warp: Array) -> float:
    """The second picture's pixels for one of the first's, along a side."""
    return float(abs(warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]) ** 0.5)


def plausible(warp: Array) -> bool:
    scale = zoom(warp)
    return 1 / _MAX_ZOOM < scale < _MAX_ZOOM and np.square(warp[:2, :2]).sum() < _MAX_STRETCH * scale**2


class Overlay:
    """Two pictures on one grid of half the first one's size. The first should be the coarser."""

    def __init__(self, ours: Sketch, theirs: Sketch, warp: Array):
        self.sizes, self.contents = np.array([ours.size, theirs.size], float), (ours.content, theirs.content)
        # Equally blurred, or the sharper would seem to have other detail.
        cells = 2 * np.array([[1, 1], np.hypot(warp[:2, 0], warp[:2, 1])])
        shapes = np.rint(self.sizes / cells).clip(4).astype(int).tolist()
        self.ours, self.theirs = ours.thumbnail().resize(shapes[0]), theirs.thumbnail().resize(shapes[1])
        self.from_theirs = np.diag([*shapes[1] / self.sizes[1], 1])
        self.places = _places(*self.ours.size)

    def pictures(self, warp: Array) -> tuple[Array, Array]:
        """Both on the grid, as [channel, down, across]."""
        ours, theirs = (
            np.asarray(each).transpose(2, 0, 1).astype(np.float32, order="C")
            for each in (self.ours, self._warped(self.theirs, warp))
        )
        return ours, theirs

    def shared(self, warp: Array) -> tuple[Array, Array]:
        """For each cell: whether it is well inside both pictures, and how far from either centre, squared.

        That distance is 1 at the middle of a picture's edge.
        """
        inside, off_centre = np.ones(self.places.shape[1], bool), np.zeros(self.places.shape[1], np.float32)
        for side, (matrix, picture) in enumerate([(np.eye(3), self.ours), (warp, self.theirs)]):
            x, y = self._centred(side, matrix, self.places)
            inside &= (np.abs(x) < 1 - _EDGE / picture.width) & (np.abs(y) < 1 - _EDGE / picture.height)
            inside &= self._is_content(side, x, y)
            np.maximum(off_centre, x * x + y * y, out=off_centre)
        return inside.reshape(self.ours.size[::-1]), off_centre.reshape(self.ours.size[::-1])

    def shown(self, warp: Array) -> tuple[float, float]:
        """The share of each picture's content that the other has too."""
        shares = []
        for side, matrix in enumerate([warp, np.linalg.inv(warp)]):
            own = self.contents[side]
            x, y = self._centred(1 - side, matrix, _places(*own.shape[::-1]))
            both = (np.abs(x) < 1) & (np.abs(y) < 1) & self._is_content(1 - side, x, y) & own.ravel()
            shares.append(int(both.sum()) / max(int(own.sum()), 1))
        return shares[0], shares[1]

    def _centred(self, side: int, warp: Array, places: Array) -> Array:
        """Where cells fall in a picture, from -1 to 1."""
        matrix = 2 * (warp @ _FROM_CELLS)[:2] / self.sizes[side, :, None] - [0, 0, 1]
        return np.asarray(matrix.astype(np.float32) @ places)

    def _is_content(self, side: int, x: Array, y: Array) -> Array | bool:
        if (content := self.contents[side]).all():
            return True
        height, width = content.shape
        row, column = ((y + 1) * (height / 2)).astype(np.intp), ((x + 1) * (width / 2)).astype(np.intp)
        return np.asarray(content.take(row * width + column, mode="clip"))

    def _warped(self, picture: Image.Image, warp: Array) -> Image.Image:
        matrix = (self.from_theirs @ warp @ _FROM_CELLS)[:2].ravel().tolist()
        return picture.transform(self.ours.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)

    def refine(self, warp: Array) -> Array | None:
        """Gauss-Newton on grey levels, with terms for light and Cauchy weights. None if they diverge."""
        ours, grey = np.asarray(self.ours.convert("L"), np.float32), self.theirs.convert("L").convert("F")
        inside, off_centre = self.shared(warp)
        cells = np.flatnonzero(inside)
        if len(cells) < 0.08 * inside.size:
            return None
        level = ours.take(cells)
        left, right, up, under = (ours.take(cells + step) for step in (-1, 1, -ours.shape[1], ours.shape[1]))
        across, down = (right - left) / 2, (under - up) / 2
        x, y, one = self.places.take(cells, axis=1)
        tone, blur = (level - level.mean()) / 64, left + right + up + under - 4 * level
        light = tone, tone * tone, one, level * (x - x.mean()), level * (y - y.mean()), blur
        terms = np.array([across * x, across * y, across, down * x, down * y, down, *light])
        # Reflected corners are far from a centre.
        prior = 1 / (1 + np.square(np.square(np.square(off_centre.take(cells)))))
        weights, tolerance = prior, 16 + 0.1 * (across * across + down * down)
        corners = self.places[:, [0, ours.shape[1] - 1, -ours.shape[1], -1]]
        for _ in range(_STEPS):
            theirs = np.asarray(self._warped(grey, warp)).take(cells)
            weighted = terms * (weights * (theirs > 0))  # 0 beyond its edge
            normal = (weighted @ terms.T).astype(float)
            normal.flat[:: len(terms) + 1] += 1e-5 * normal.diagonal() + 1e-3
            fit = np.linalg.solve(normal, weighted @ theirs)
            if (gain := fit[6] / 64) < 0.2:
                return None
            step = np.eye(3)
            step[:2] -= fit[:6].reshape(2, 3) / gain
            warp = warp @ _FROM_CELLS @ step / _FROM_CELLS.diagonal()
            if not plausible(warp):
                return None
            if np.abs((step - np.eye(3)) @ corners).max() < _SETTLED:
                break
            errors = np.square(fit.astype(np.float32) @ terms - theirs)
            weights = prior / (1 + errors / (tolerance + 2 * (errors @ weights) / weights.sum()))
        return warp


@lru_cache(64)
def _places(width: int, height: int) -> Array:
    """[across, down or 1, cell]: the cells' centres."""
    down, across = np.indices((height, width), np.float32).reshape(2, -1) + 0.5
    return np.array([across, down, np.ones_like(down)])
