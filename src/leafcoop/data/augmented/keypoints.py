"""What the search keeps of one file: a thumbnail, and keypoints that survive turns, crops and relighting.

Keypoints are maxima of the determinant of the Hessian over place and scale. It is 0 along a straight edge,
so on a thin leaf they fall on its marks and not on its outline. A descriptor is the low-frequency DCT of the
colour patch around one, in a frame that turns and mirrors with the picture.

A place is a complex number, across + down * 1j, in pixels of the thumbnail from its top left corner.
"""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image
from scipy.fft import dct
from scipy.ndimage import label

from leafcoop.data.pictures import encode
from leafcoop.sums import Array

SKETCH_VERSION = "1"
SIDE = 128
"""A thumbnail has about the area of this square, or less for a small photo."""
POINTS = 48
DIMENSIONS = 40

_MAX_ASPECT = 6
_NEARLY_SQUARE = 1.2
_SIGMAS = 1.4 * 2 ** (np.arange(-1, 4) / 3)  # one octave, and a level on either side
_OCTAVES = {1: 1.5, 2: 1.0, 4: 1.0}  # how far the picture is reduced, and the stride of the filters on it
_MIN_RESPONSE = 0.01
_RADIUS = 5  # of a patch, in sigmas
_MARGIN = 0.7  # of a patch's radius, which must lie within the picture
_BLACK, _WHITE = 6, 252
_MAX_FILLED = 0.7
_QUALITY = 95
_CELLS = 10
_COLOUR_WEIGHT = 4
_UNIT = 100  # a descriptor of length 1, as integers
_SMOOTH = Image.Resampling.BILINEAR
_TO_YCC = np.array([[0.3, 0.59, 0.11, 0], [-0.17, -0.33, 0.5, 0], [0.5, -0.42, -0.08, 0]], np.float32)

# A patch's place u + v * 1j, from -1 to 1, lies at place + u * across + v * down.
_POINT = np.dtype([("place", "<c8"), ("across", "<c8"), ("down", "<c8"), ("descriptor", "i1", DIMENSIONS)])


@dataclass(frozen=True, slots=True)
class Sketch:
    """A view of what `sketch` returns: a header, the keypoints, a bit mask and a JPEG."""

    stored: bytes

    @property
    def size(self) -> tuple[int, int]:
        return 4 * self.stored[1], 4 * self.stored[2]

    @property
    def points(self) -> Array:
        """Each with a `place`, its patch's axes `across` and `down`, and a `descriptor`."""
        return np.frombuffer(self.stored, _POINT, count=self.stored[0], offset=3)

    @property
    def content(self) -> Array:
        """At half the thumbnail's size: the cells that are clear of a turn's filled corners."""
        width, height = self.size
        bits = np.frombuffer(self.stored, np.uint8, offset=3 + self.points.nbytes)
        return np.unpackbits(bits, count=width * height // 4).view(bool).reshape(height // 2, width // 2)

    def thumbnail(self) -> Image.Image:
        width, height = self.size
        start = 3 + self.points.nbytes + (width * height // 4 + 7) // 8
        return Image.open(io.BytesIO(self.stored[start:]), formats=["JPEG"])


def sketch(picture: Image.Image) -> bytes:
    """Describe an RGB photo, in its own proportions, in about 10 kB."""
    stretch = np.clip(picture.width / picture.height, 1 / _MAX_ASPECT, _MAX_ASPECT) ** 0.5
    side = 4 * round(np.clip(1.4 * (picture.width * picture.height) ** 0.5, SIDE / 2, SIDE) / 4)
    width, height = 4 * round(side * stretch / 4), 4 * round(side / stretch / 4)
    thumbnail = picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2.0)
    filled = _filled_corners(thumbnail)
    y, x = np.nonzero(filled & _grown(~filled))
    border = ((2 * x + 1) + 1j * (2 * y + 1)).astype(np.complex64)[::2]
    points = _keypoints(thumbnail, border)
    if max(width / height, height / width) > _NEARLY_SQUARE:
        # Many tools squash a photo to a square before they turn it, and keypoints do not survive that.
        square = thumbnail.resize((side, side), Image.Resampling.BICUBIC)
        squashed = _keypoints(square, _stretched(border, side / width, side / height))
        for name in ("place", "across", "down"):
            squashed[name] = _stretched(squashed[name], width / side, height / side)
        points = np.concatenate([points, squashed])
    header, content = bytes([len(points), width // 4, height // 4]), np.packbits(~_grown(_grown(filled)))
    return header + points.tobytes() + content.tobytes() + encode(thumbnail, "JPEG", quality=_QUALITY)


def _filled_corners(thumbnail: Image.Image) -> Array:
    """At half the size: the black or white that spreads from the corners, unless it is nearly all."""
    grey = np.asarray(thumbnail.convert("L").reduce(2))
    filled, corners = np.zeros(grey.shape, bool), ([0, 0, -1, -1], [0, -1, 0, -1])
    for plain in (grey < _BLACK, grey > _WHITE):
        if plain[corners].any():
            regions = label(plain)[0]
            found = plain & np.isin(regions, regions[corners], kind="sort")
            filled |= found & (found.mean() < _MAX_FILLED)
    return filled


def _grown(mask: Array) -> Array:
    padded = np.pad(mask, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return np.asarray(rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:])


def _stretched(places: Array, across: float, down: float) -> Array:
    return np.asarray(places.real * across + 1j * places.imag * down)


def _keypoints(picture: Image.Image, border: Array) -> Array:
    places, radii = _detect(picture.convert("L"), border)
    patches = _Pyramid(picture, places, radii)
    # The structure tensor's main axis. Which way along it is settled by the patch's centroid.
    upright = patches.sample(radii.astype(np.complex64), channels=1)[0]
    across, down = np.diff(upright, axis=2), np.diff(upright, axis=1)
    gradients = across[:, 1:] + across[:, :-1] + 1j * (down[:, :, 1:] + down[:, :, :-1])
    disc = np.maximum(1 - np.abs(_grid()[1:, 1:] + _grid()[:-1, :-1]) ** 2 / 4, 0)
    axes = radii * np.exp(0.5j * np.angle((gradients**2 * disc).sum(axis=(1, 2))))
    descriptors, flips = _describe(patches.sample(axes.astype(np.complex64), channels=3))
    points = np.zeros(len(places), _POINT)
    points["place"], points["across"], points["down"] = places, axes * flips[0], axes * flips[1] * 1j
    points["descriptor"] = np.rint(descriptors * _UNIT).clip(-127, 127)
    return points


def _detect(grey: Image.Image, border: Array) -> tuple[Array, Array]:
    """The places of the best keypoints, and their patches' radii. `border` runs round filled corners."""
    found = []
    for reduction, stride in _OCTAVES.items():
        size = (grey.width // reduction, grey.height // reduction)
        places, sigmas, responses = _maxima(np.asarray(grey.resize(size), np.float32), stride)
        found.append((places * reduction, sigmas * reduction * _RADIUS, responses))
    places, radii, responses = map(np.concatenate, zip(*found, strict=True))
    x, y = places.real, places.imag
    usable = np.min([x, y, grey.width - x, grey.height - y], axis=0) > _MARGIN * radii
    # Filled corners have the strongest blobs of all, and look alike in every turned photo.
    distances = np.abs(places[usable].astype(np.complex64)[:, None] - border).min(axis=1, initial=np.inf)
    usable[usable] = distances > _MARGIN * radii[usable]
    # The middle is what crops and turns keep.
    off_centre = (2 * x / grey.width - 1) ** 2 + (2 * y / grey.height - 1) ** 2
    order = np.argsort(2 * off_centre - np.log(responses), kind="stable")
    best = order[usable[order]][:POINTS]
    return places[best].astype(np.complex64), radii[best]


def _maxima(grey: Array, stride: float) -> tuple[Array, Array, Array]:
    """The places, sigmas and strengths of one octave's blobs."""
    rows, columns = (_derivatives(stride)[:, :, : int(side / stride), :side] for side in grey.shape)
    down, across = rows @ (grey - grey.mean()), columns.mT
    response = (down[0] @ across[2]) * (down[2] @ across[0]) - np.square(down[1] @ across[1])
    most = np.maximum(np.maximum(response[:-2], response[2:]), response[1:-1])
    most = np.maximum(np.maximum(most[:, :-2], most[:, 2:]), most[:, 1:-1])
    most = np.maximum(np.maximum(most[:, :, :-2], most[:, :, 2:]), most[:, :, 1:-1])
    peaks = np.flatnonzero(response[1:-1, 1:-1, 1:-1] >= np.maximum(most, _MIN_RESPONSE))
    at = np.array(np.unravel_index(peaks, most.shape)) + 1
    flat, steps = np.ravel_multi_index(at, response.shape), np.array(response.strides)[:, None] // 4
    before, peak, after = response.take(flat - steps), response.take(flat), response.take(flat + steps)
    level, y, x = at + (after - before) / (2 * (2 * peak - before - after) + 1e-9)  # a parabola's top
    return (x + 0.5 + 1j * (y + 0.5)) * stride, _SIGMAS[0] * (_SIGMAS[1] / _SIGMAS[0]) ** level, peak


class _Pyramid:
    """Reads each keypoint's patch from the picture reduced to about the size of the patch's cells."""

    def __init__(self, picture: Image.Image, places: Array, radii: Array):
        levels = [picture, picture.resize((picture.width * 5 // 7, picture.height * 5 // 7), _SMOOTH)]
        while len(levels) < 7:
            levels.append(levels[-2].resize((levels[-2].width // 2, levels[-2].height // 2), _SMOOTH))
        self.pixels = np.frombuffer(b"".join(each.tobytes("raw", "RGBX") for each in levels), np.uint32)
        level = np.rint(2 * np.log2(2 * radii / _CELLS)).clip(0, 6).astype(np.intp)
        sizes = np.array([each.size for each in levels])
        areas = sizes.prod(axis=1)
        self.starts = (np.cumsum(areas) - areas)[level, None, None]
        self.widths, self.heights = sizes[level].T[:, :, None, None].astype(np.float32)
        self.size, self.places = picture.size, places[:, None, None]

    def sample(self, axes: Array, channels: int) -> Array:
        """[channel, keypoint, down, across], by bilinear interpolation."""
        at = self.places + axes[:, None, None] * _grid()
        x = np.minimum(np.maximum(at.real * (self.widths / self.size[0]) - 0.5, 0), self.widths - 1.001)
        y = np.minimum(np.maximum(at.imag * (self.heights / self.size[1]) - 0.5, 0), self.heights - 1.001)
        left, top = np.floor(x), np.floor(y)
        first, row = self.starts + (top * self.widths + left).astype(np.intp), self.widths.astype(np.intp)
        around = self.pixels.take([first, first + 1, first + row, first + row + 1])
        colours = _TO_YCC[:channels] @ around.view(np.uint8).reshape(-1, 4).astype(np.float32).T
        a, b, c, d = colours.reshape(channels, *around.shape).swapaxes(0, 1)
        upper, lower = a + (b - a) * (x - left), c + (d - c) * (x - left)
        return np.asarray(upper + (lower - upper) * (y - top))


def _describe(patches: Array) -> tuple[Array, Array]:
    """[keypoint, dimension], and [across or down, keypoint]: -1 where that axis was reversed."""
    window, basis, (down, across) = _descriptor_basis()
    cells = patches.reshape(3, -1, _CELLS**2)
    means = cells @ (window / window.sum())
    spectra = (cells - means[..., None]) @ basis
    flips = np.where(spectra[0, :, :2].T < 0, -1, 1)
    spectra = spectra * np.where(across % 2, flips[0, :, None], 1) * np.where(down % 2, flips[1, :, None], 1)
    shape = np.hstack([spectra[0], *(_COLOUR_WEIGHT * spectra[1:, :, down + across <= 3])])
    shape /= np.linalg.norm(shape, axis=1, keepdims=True) + 1e-6
    return np.hstack([shape, 3 * (means[1:] / (means[0] + 10)).T]), flips


@cache
def _grid() -> Array:
    steps = (np.arange(_CELLS) + 0.5) / _CELLS * 2 - 1
    return np.asarray(steps + 1j * steps[:, None], np.complex64)


@cache
def _descriptor_basis() -> tuple[Array, Array, Array]:
    """The window, [cell, coefficient], and each coefficient's frequencies down and across."""
    frequencies = np.array([(down, total - down) for total in range(1, 6) for down in range(total + 1)]).T
    window = np.exp(-(np.abs(_grid()) ** 2)).ravel()
    down, across = dct(np.eye(_CELLS), axis=0, norm="ortho")[frequencies]
    waves = (down[:, :, None] * across[:, None]).reshape(-1, _CELLS**2).T
    return window, (waves * window[:, None] * np.hypot(*frequencies) ** 0.7).astype(np.float32), frequencies


@cache
def _derivatives(stride: float) -> Array:
    """[order, sigma, output, pixel]: scale-normalised Gaussian derivatives along one axis, as matrices.

    They are wrong within a few sigmas of the picture's edge, where no keypoint is kept.
    """
    side = round(SIDE * _MAX_ASPECT**0.5) + 4
    centres = (np.arange(int(side / stride)) + 0.5) * stride - 0.5
    away = (np.arange(side) - centres[:, None]) / _SIGMAS[:, None, None]
    bell = np.exp(-0.5 * away**2) * (np.abs(away) < 5) / (_SIGMAS[:, None, None] * np.sqrt(2 * np.pi))
    return np.stack([bell, away * bell, (away**2 - 1) * bell]).astype(np.float32)
