"""Whether two pictures are copies of one photograph, two views of one scene, or neither."""

from dataclasses import dataclass

import numpy as np

from leafcoop.data.augmented.agreement import Agreement, measure
from leafcoop.data.augmented.keypoints import Sketch
from leafcoop.data.augmented.registration import Overlay, guesses, plausible, zoom
from leafcoop.sums import Array

_MIN_KEYPOINTS = 3.5
_MIN_CELLS = 200
_MIDDLE = 0.85  # the squared radius within which a turn fills in nothing, with a margin
_MIN_SHARED = 0.52  # of either picture, unless one was turned: tiles of one mosaic often overlap by half
_UNCROPPED = 0.95


@dataclass(frozen=True)
class Match:
    copy: bool
    """If not, they are views of one scene: a second shot, a small overlap, or a copy with other edits."""
    shown: tuple[float, float]
    """The share of each picture that the other shows too."""

    @property
    def cropped(self) -> tuple[bool, bool]:
        """For each, whether the other shows more."""
        one, other = self.shown
        return other < _UNCROPPED * one, one < _UNCROPPED * other


def compare(one: Sketch, other: Sketch) -> Match | None:
    for keypoints, warp in guesses(one.points, other.points):
        if keypoints >= _MIN_KEYPOINTS and plausible(warp) and (match := _judge(one, other, warp, keypoints)):
            return match
    return None


def _judge(one: Sketch, other: Sketch, first: Array, keypoints: float) -> Match | None:
    if swapped := zoom(first) < 1:
        one, other, first = other, one, np.linalg.inv(first)
    overlay = Overlay(one, other, first)
    if (warp := overlay.refine(first)) is None:
        return None
    inside, off_centre = overlay.shared(warp)
    if inside.sum() < _MIN_CELLS:
        return None
    pictures = overlay.pictures(warp)
    whole = measure(*pictures, inside)
    copy, scene = _is_copy(whole, keypoints), _is_scene(whole, keypoints)
    # Reflected or smeared corners, and captions, lie near the edge.
    middle = inside & (off_centre < _MIDDLE)
    if not copy and whole.spot > 15 and whole.detail > 0.5 and middle.sum() >= 2 * _MIN_CELLS:
        inner = measure(*pictures, middle)
        if _is_copy(inner, keypoints) and inner.marks >= 0.5 and inner.spot <= 20:
            copy, scene = _is_turned(warp) or whole.marks >= 0.98, True
    if not copy and not scene:
        return None
    shown = overlay.shown(warp)
    copy = copy and (max(shown) >= _MIN_SHARED or _is_turned(warp))
    return Match(copy, (shown[1], shown[0]) if swapped else shown)


def _is_copy(found: Agreement, keypoints: float) -> bool:
    # The marks of two plain leaves may correlate by chance, but then few keypoints agree.
    least = 0.25 if keypoints >= 7 else 0.4 if found.spot <= 12 else 0.7
    if found.marks < least or (keypoints < 5 and found.marks < 0.75 and found.shading > 0.27):
        return False
    # Resampling and JPEG spoil a copy's faint detail, but leave its shading. A second shot is lit a little
    # differently, which shows more over a larger area.
    same_light = found.shading + 0.1 <= 0.5 * (found.area / 0.61) ** 0.37 and found.tint <= 3
    if same_light and found.detail >= 0.85 and found.spot <= 25:
        return True
    # Where detail is strong, resampling changes the shading too.
    mismatch = (1.01 - found.detail) * (found.shading + 0.2) * (found.tint + 0.3) ** 0.5
    if found.marks >= 0.9 and found.area >= 0.17:
        return mismatch <= 0.08 and found.spot <= 40
    return mismatch <= 0.025 and found.spot <= 25 and found.marks >= 0.75


def _is_scene(found: Agreement, keypoints: float) -> bool:
    """Where some spot differs, more than an outline must agree."""
    if found.spot <= 30:
        return found.detail >= 0.8 and found.marks >= (0.65 if keypoints >= 6 else 0.85)
    return found.detail >= 0.7 and found.marks >= 0.7 and keypoints >= 12


def _is_turned(warp: Array) -> bool:
    """By other than quarter turns."""
    less, more = np.sort(np.abs(warp[0, :2]))
    return bool(less > 0.02 * more)
