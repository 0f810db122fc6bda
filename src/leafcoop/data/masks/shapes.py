"""What annotation tools draw, and the pixels that it covers."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from leafcoop.data.masks.source import Size, UnreadableMask
from leafcoop.data.pictures import UnreadablePhoto, opened, read_bytes
from leafcoop.errors import printable
from leafcoop.sums import Array

_MAX_CROSSINGS = 10_000_000
_ELLIPSE_CORNERS = 180

Patch = tuple[tuple[slice, slice], Array]
"""A box of the picture, and which of its pixels are covered."""


class Shape(ABC):
    """A region of a picture. Equal shapes compare equal, and none holds more than its file did."""

    __slots__ = ()

    @abstractmethod
    def patches(self, size: Size) -> Iterator[Patch]:
        """What it covers of a picture of that size. Raises UnreadableMask if it cannot be drawn there."""

    def area(self, size: Size) -> float:
        return float(sum(np.count_nonzero(covered) for _, covered in self.patches(size)))


def rasterise(outlines: Sequence[tuple[int, Shape]], size: Size, background: int) -> Array:
    """Each shape filled with its number. Smaller ones lie on top, as a lesion does on its leaf."""
    picture = np.full(size[::-1], background, np.uint8)
    for number, shape in sorted(outlines, key=lambda each: -each[1].area(size)):
        for box, covered in shape.patches(size):
            picture[box][covered] = number
    return picture


@dataclass(frozen=True, slots=True)
class Faulty(Shape):
    """An annotation that cannot be drawn. It costs its own photo, and not the whole file."""

    cause: str

    def patches(self, size: Size) -> Iterator[Patch]:
        raise UnreadableMask(self.cause)


@dataclass(frozen=True, slots=True)
class Polygons(Shape):
    """The pixels whose centres lie inside any of them."""

    corners: tuple[bytes, ...]
    """For each, x and y in turn as float64. As Python's lists they would take several times the memory."""
    span: tuple[float, float] | None = None
    """The x and y of the picture's far corner, unless they are in pixels."""

    def _in_pixels(self, size: Size) -> Iterator[Array]:
        scale = np.divide(size, self.span) if self.span else 1
        for each in self.corners:
            points = np.frombuffer(each).reshape(-1, 2) * scale
            if not (np.abs(points) < 1e9).all():
                raise UnreadableMask("a polygon's corner is not a place in the photo; export it again")
            if not self.span and len(points) and 0 < points.max() < 1:
                raise UnreadableMask("a polygon is in shares of the photo's size; export it in pixels")
            if len(points) > 2:
                yield points

    def patches(self, size: Size) -> Iterator[Patch]:
        return (_fill(points, size) for points in self._in_pixels(size))

    def area(self, size: Size) -> float:
        sides = (points.T for points in self._in_pixels(size))
        return float(sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in sides))


def polygons(parts: Iterable[ArrayLike], span: tuple[float, float] | None = None) -> Polygons:
    """Raises ValueError or TypeError unless each part is pairs of numbers, nested or flat."""
    return Polygons(tuple(np.array(part, np.float64).reshape(-1, 2).tobytes() for part in parts), span)


def ellipse(centre: ArrayLike, across: float, down: float, degrees: float = 0) -> Array:
    """The corners of a polygon that follows it. `across` and `down` are its radii before a clockwise turn."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    rim = (across * np.cos(angles) + 1j * down * np.sin(angles)) * np.exp(1j * np.radians(degrees))
    corners: Array = np.add(np.column_stack([rim.real, rim.imag]), centre)
    return corners


def stroke(points: Array, width: float) -> Iterator[Array]:
    """The polygons of a line through the points, with round joints and flat ends."""
    for start, end in pairwise(points):
        if length := np.hypot(*(end - start)):
            side = (end - start)[::-1] * (1, -1) * width / 2 / length
            yield np.array([start + side, end + side, end - side, start - side])
    yield from (ellipse(joint, width / 2, width / 2) for joint in points[1:-1])


def _fill(points: Array, size: Size) -> Patch:
    """Even-odd scanline fill of pixel centres. Pillow's takes in the rim too, which swells a lesion."""
    cells = np.ceil(points - 0.5).clip(0, size).astype(np.int64)
    (left, top), (right, bottom) = cells.min(0), cells.max(0)
    ends, end_rows = np.roll(points, -1, 0), np.roll(cells[:, 1], -1)
    heights = np.abs(end_rows - cells[:, 1])
    if heights.sum() > _MAX_CROSSINGS:
        raise UnreadableMask("a polygon is too intricate; export the masks as PNG")
    edge = np.repeat(np.arange(len(points)), heights)
    rows = np.arange(len(edge)) + (np.minimum(cells[:, 1], end_rows) - heights.cumsum() + heights)[edge]
    (x, y), (across, down) = points[edge].T, (ends - points)[edge].T
    columns = np.ceil(x + (rows + 0.5 - y) * across / down - 0.5).clip(left, right).astype(np.int64)
    crossings = np.zeros((bottom - top, right - left + 1), bool)
    np.logical_xor.at(crossings, (rows - top, columns - left), True)
    np.logical_xor.accumulate(crossings, axis=1, out=crossings)
    return (slice(top, bottom), slice(left, right)), crossings[:, :-1]


@dataclass(frozen=True, slots=True)
class Bitmap(Shape):
    """The pixels that a picture or a NumPy array marks with more than half of its strongest value."""

    content: bytes | Path
    corner: tuple[int, int] | None = None
    """Where its top left lies, if it does not cover the whole photo."""

    def patches(self, size: Size) -> Iterator[Patch]:
        name = printable(self.content.name) if isinstance(self.content, Path) else "a painted region"
        try:
            values = self._values()
        except UnreadablePhoto as error:
            raise UnreadableMask(f"{name}: {error}") from None
        if self.corner is None and values.shape != size[::-1]:
            raise UnreadableMask(mismatch((values.shape[1], values.shape[0]), size))
        left, top = self.corner or (0, 0)
        marked = values > values.max(initial=0) / 2
        inside = marked[max(-top, 0) : max(size[1] - top, 0), max(-left, 0) : max(size[0] - left, 0)]
        left, top = max(left, 0), max(top, 0)
        yield (slice(top, top + inside.shape[0]), slice(left, left + inside.shape[1])), inside

    def _values(self) -> Array:
        data = read_bytes(self.content) if isinstance(self.content, Path) else self.content
        if not data.startswith(np.lib.format.MAGIC_PREFIX):
            with opened(io.BytesIO(data)) as image:
                alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
                return np.asarray(alpha if alpha and alpha.histogram()[0] else image.convert("L"))
        try:
            values: Array = np.load(io.BytesIO(data), allow_pickle=False)
        except Exception:  # a damaged header raises errors of the tokeniser and of memory too
            raise UnreadablePhoto("damaged, or not a plain NumPy array; export it again") from None
        if values.ndim != 2 or values.dtype.kind not in "buif":
            raise UnreadablePhoto("not an array of rows and columns of numbers; export it again")
        return values


def mismatch(mask: Size, photo: Size) -> str:
    return "the mask is {} x {} but its photo is {} x {}; export both at one size".format(*mask, *photo)
