"""From a photo's mask files to the class of each pixel of the upright photo."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from leafcoop.data.labels import Labels, name_key, value_code
from leafcoop.data.masks.classes import background_of, colour_codes
from leafcoop.data.masks.source import MaskSource, UnreadableMask
from leafcoop.data.masks.values import VOC_VOID, WHITE, Values, read_values, value_of
from leafcoop.data.pictures import UnreadablePhoto, read_header, turned
from leafcoop.errors import printable
from leafcoop.sums import Array

if TYPE_CHECKING:
    from leafcoop.data.folders import Photo

IGNORED = 255

_MAX_LAYER_PIXELS = 1_000_000_000


@dataclass
class Mask:
    """The truth about one photo."""

    labels: Array
    """uint8 [row, column]: a position in the classes, or IGNORED. Of overlapping labels, the smallest."""
    layers: Array | None = None
    """bool [class, row, column], only where labels may overlap. All are False at an IGNORED pixel."""


@dataclass(frozen=True)
class _Frame:
    """The upright photo's width and height, and the turn that made it upright."""

    size: tuple[int, int]
    turn: Image.Transpose | None

    def turn_for(self, size: tuple[int, int], oriented: bool = False) -> Image.Transpose | None:
        """A mask lies on the photo's stored pixels, unless its size or its own EXIF shows otherwise."""
        if not oriented and size == turned(self.size, self.turn):
            return self.turn
        if size != self.size:
            raise UnreadableMask(
                f"the mask is {size[0]} x {size[1]} but its photo is {self.size[0]} x {self.size[1]}; "
                "export both at one size"
            )
        return None


class _Positions:
    """The position in `classes` of a name as a farm spells it."""

    def __init__(self, labels: Labels, legend: Labels, classes: Sequence[str]) -> None:
        self.labels, self.legend, self.classes = labels, legend, classes
        self._by_key = {name_key(name): at for at, name in enumerate(classes)}
        background = background_of(classes)
        self.background = IGNORED if background is None else self.of(classes[background])

    def known_as(self, name: str) -> str | None:
        own = self.legend.resolve(name) or name
        spellings = (own, *self.legend.classes.get(own, ()))
        return next(filter(None, map(self.labels.resolve, spellings)), None)

    def of(self, name: str | None) -> int:
        if name is None:
            return IGNORED
        known = self.known_as(name)
        if self.labels.ignores(name) or self.labels.ignores(known or name) or self.legend.ignores(name):
            return IGNORED
        return self._by_key.get(name_key(known or name), IGNORED)

    def by_code(self) -> dict[int, int]:
        """The farm's own word on a value counts, unless it names no known class and the labels do."""
        table = {code: at for at, code in enumerate(colour_codes(self.labels, self.classes))}
        given = self.labels.class_by_code
        table |= {code: self.of(name) for code, name in given.items()}
        for code, name in self.legend.class_by_code.items():
            renamed = name is not None and not self.known_as(name) and not self.labels.ignores(name)
            if code not in given or not (renamed or given[code] is None):
                table[code] = self.of(name)
        return table


def read_mask(photo: "Photo", labels: Labels, classes: Sequence[str]) -> Mask:
    """The photo's mask, upright and at the photo's size. Only the photo's header is read."""
    if (source := photo.mask) is None:
        raise UnreadableMask("the photo has no mask")
    try:
        frame = _Frame(*read_header(photo.path))
    except UnreadablePhoto as error:
        raise UnreadableMask(f"its photo is unreadable: {error}") from None
    positions = _Positions(labels, source.legend, classes)
    if source.layers:
        return _layered(source, frame, positions)
    if source.outlines is not None:
        size = source.size or frame.size
        turn = frame.turn_for(size, oriented=source.size is None)
        outlines = [(positions.of(name), outline) for name, outline in source.outlines]
        return Mask(_turn(rasterised(outlines, size, positions.background), turn))
    values = read_values(source.path)
    turn = frame.turn_for(values.image.size, values.oriented)
    known = positions.by_code()
    if _only_black_and_white(known):
        values = values.sharpened() or values
    return Mask(_turn(values.mapped(_table(values, known)), turn))


def _only_black_and_white(known: dict[int, int]) -> bool:
    """Whether white is a class and no grey is, so that greys can only be its edges."""
    greys = [code for code in known if 32 * 0x010101 <= code < WHITE and code % 0x010101 == 0]
    return known.get(WHITE, IGNORED) != IGNORED and not greys


def _turn(pixels: Array, turn: Image.Transpose | None) -> Array:
    return pixels if turn is None else np.array(Image.fromarray(pixels).transpose(turn))


def _table(values: Values, known: dict[int, int]) -> dict[int, int]:
    """The position for each raw number in the mask."""
    with_void = {WHITE: IGNORED, VOC_VOID: IGNORED} | known
    by_colour = {VOC_VOID: IGNORED} | known
    codes, mode = values.codes, values.image.mode
    if mode == "P":
        # Colours come first, since tools that shrink a PNG renumber its palette.
        indices = {raw: value_code(raw) for raw in codes}
        colours = {raw: VOC_VOID if raw == 255 and c not in known else c for raw, c in codes.items()}
        alike = len(set(codes.values())) < len(codes)
        ways = [(colours, by_colour), (indices, with_void)][:: -1 if alike else 1]
        # Where classes go by colour, a mask of one unknown colour is not the background for being index 0.
        if not alike and not any(code and isinstance(value_of(code), int) for code in known):
            del ways[1]
    else:
        # White is the index 255 only among greys. Among colours it is one more colour.
        grey = all(isinstance(value_of(code), int) for code in codes.values())
        ways = [(codes, with_void if grey else by_colour)]
    for way, table in ways:
        if all(code in table for code in way.values()):
            return {raw: table[code] for raw, code in way.items()}
    way, table = min(ways, key=lambda each: sum(code not in each[1] for code in each[0].values()))
    unknown = sorted({code for code in way.values() if code not in table})
    shown = [f"#{code:06x}" if mode in ("RGB", "RGBA") else str(value_of(code)) for code in unknown[:3]]
    more = f" and {len(unknown) - 3} more" if unknown[3:] else ""
    raise UnreadableMask(
        f"unknown {'colour' if shown[0][0] == '#' else 'index'} {', '.join(shown)}{more}; give each to a "
        "class or to ignore, under [masks] in the labels file"
        + (", or export the mask without smoothing" if more else "")
    )


def _marked(path: Path, frame: _Frame) -> Array:
    """Where a black-and-white picture is not black."""
    try:
        values = read_values(path)
        values = values.sharpened() or values
        turn = frame.turn_for(values.image.size, values.oriented)
    except UnreadableMask as error:
        raise UnreadableMask(printable(f"{path.parent.name}/{path.name}: {error}")) from None
    return _turn(values.mapped({raw: code != 0 for raw, code in values.codes.items()}), turn).view(bool)


def _layered(source: MaskSource, frame: _Frame, positions: _Positions) -> Mask:
    width, height = frame.size
    if len(positions.classes) * width * height > _MAX_LAYER_PIXELS:
        raise UnreadableMask(f"{width} x {height} is too large for overlapping labels; cut it into tiles")
    layers = np.zeros((len(positions.classes), height, width), bool)
    bare = np.ones((height, width), bool)
    for name, path in source.layers:
        marked = _marked(path, frame)
        bare &= ~marked
        if (at := positions.of(name)) != IGNORED:
            layers[at] |= marked
    if positions.background != IGNORED:
        layers[positions.background] |= bare
    for path in source.valid:
        layers &= _marked(path, frame)
    labels = np.full((height, width), IGNORED, np.uint8)
    for at in sorted(range(len(layers)), key=lambda at: -np.count_nonzero(layers[at])):
        labels[layers[at]] = at
    return Mask(labels, layers)


_MAX_CROSSINGS = 10_000_000

_Patch = tuple[tuple[slice, slice], Array]
"""A box of the picture, and which of its pixels are covered."""


def rasterised(outlines: Sequence[tuple[int, str]], size: tuple[int, int], background: int) -> Array:
    """Each outline filled with its number. Smaller ones lie on top, as a lesion does on its leaf."""
    picture = np.full(size[::-1], background, np.uint8)
    try:
        shapes = [(number, json.loads(text)) for number, text in outlines]
        for number, shape in sorted(shapes, key=lambda each: -_area(each[1])):
            for part in [shape] if isinstance(shape, dict) else _polygons(shape):
                box, covered = _from_runs(part, size) if isinstance(part, dict) else _filled(part, size)
                picture[box][covered] = number
    except (ValueError, TypeError, KeyError, OverflowError):
        raise UnreadableMask("a segmentation is neither polygons nor run lengths; export it again") from None
    return picture


def _polygons(shape: list[Any]) -> list[Array]:
    parts = shape if isinstance(shape[0], list) else [shape]
    polygons = [np.array(part, np.float64).reshape(-1, 2) for part in parts]
    if not all((np.abs(points) < 1e9).all() for points in polygons):
        raise ValueError
    if 0 < max(points.max(initial=0) for points in polygons) < 1:
        raise UnreadableMask("a polygon is in shares of the photo's size; export it in pixels")
    return [points for points in polygons if len(points) > 2]


def _area(shape: Any) -> float:
    if isinstance(shape, dict):
        return sum(_runs(shape["counts"])[1::2])
    return float(
        sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in (p.T for p in _polygons(shape)))
    )


def _filled(points: Array, size: tuple[int, int]) -> _Patch:
    """The pixels whose centres are inside. Pillow's polygons take in the rim too, which swells a lesion."""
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


def _from_runs(shape: dict[str, Any], size: tuple[int, int]) -> _Patch:
    """Runs go down the columns, and alternate from uncovered."""
    runs, (width, height) = _runs(shape["counts"]), size
    if [*map(int, shape["size"])] != [height, width] or sum(runs) != width * height:
        raise UnreadableMask(f"a segmentation's run lengths do not cover {width} x {height}; export it again")
    if min(runs) < 0:
        raise ValueError
    # Only the columns that it touches, or a thousand lesions would cost a thousand pictures.
    runs += [0] * (1 - len(runs) % 2)
    left, runs[0] = divmod(runs[0], height)
    runs[-1] %= height
    covered = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, height).T
    return (slice(None), slice(left, left + covered.shape[1])), covered


def _runs(counts: str | list[int]) -> list[int]:
    """As text, a run is signed groups of 5 bits; from the fourth on, less the run two before it."""
    if not isinstance(counts, str):
        return [int(count) for count in counts]
    runs: list[int] = []
    number = bits = 0
    for letter in counts:
        group = ord(letter) - ord("0")
        number, bits = number | (group & 31) << bits, bits + 5
        if not 0 <= group < 64 or bits > 40:
            raise ValueError
        if group < 32:
            signed = number - (1 << bits) if group & 16 else number
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    return runs
