"""From a photo's mask files to the class of each pixel of the upright photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from leafcoop.data.labels import name_key
from leafcoop.data.labels.classes import Labels, value_code
from leafcoop.data.masks.classes import background_of, colour_codes
from leafcoop.data.masks.shapes import Shape, mismatch, rasterise
from leafcoop.data.masks.source import DrawnOn, MaskSource, Size, UnreadableMask
from leafcoop.data.masks.values import VOC_VOID, WHITE, MaskImage, read_mask_image, value_of
from leafcoop.data.pictures import UnreadablePhoto, read_header, turned
from leafcoop.errors import printable
from leafcoop.sums import Array

if TYPE_CHECKING:
    from leafcoop.data.folders import Photo

IGNORED = 255

_MAX_LAYER_PIXELS = 1_000_000_000


@dataclass
class Mask:
    """One photo's ground truth."""

    labels: Array
    """uint8 [row, column]: a position in the classes, or IGNORED. Of overlapping labels, the smallest."""
    layers: Array | None = None
    """bool [class, row, column], only where labels may overlap. All are False at an IGNORED pixel."""
    maybe_turned: bool = False
    """Whether its photo's EXIF turns the photo, and nothing shows if it was drawn before or after that."""


@dataclass
class _PhotoGeometry:
    """The upright photo's width and height, and the turn that made it upright."""

    size: Size
    turn: Image.Transpose | None
    drawn_on: DrawnOn
    assumed: bool = False
    """Whether a mask was placed by a mere assumption."""

    def turn_for(self, size: Size, oriented: bool = False) -> Image.Transpose | None:
        """The turn that lays a mask on the upright photo. An `oriented` one has followed its own EXIF."""
        upright, stored = size == self.size, size == turned(self.size, self.turn) and not oriented
        if not upright and not stored:
            raise UnreadableMask(mismatch(size, self.size))
        if upright and stored and self.turn is not None:
            upright, self.assumed = self.drawn_on.upright, not self.drawn_on.known
        return None if upright else self.turn

    def place(self, outlines: Sequence[tuple[int, Shape]], size: Size | None, background: int) -> Array:
        if size is None:
            self.assumed = self.turn is not None and not self.drawn_on.known
            size = self.size if self.drawn_on.upright else turned(self.size, self.turn)
        turn = self.turn_for(size)
        self.assumed &= bool(outlines)
        return _turn(rasterise(outlines, size, background), turn)


class _ClassIndices:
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

    def ignores(self, name: str) -> bool:
        known = self.known_as(name) or name
        return self.labels.ignores(name) or self.labels.ignores(known) or self.legend.ignores(name)

    def of(self, name: str | None) -> int:
        if name is None or self.ignores(name):
            return IGNORED
        return self._by_key.get(name_key(self.known_as(name) or name), IGNORED)

    def by_code(self) -> dict[int, int]:
        """By `value_code`. The farm's legend wins, unless it names no known class and the labels do."""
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
        geometry = _PhotoGeometry(*read_header(photo.path), source.drawn_on)
    except UnreadablePhoto as error:
        raise UnreadableMask(f"its photo is unreadable: {error}") from None
    positions = _ClassIndices(labels, source.legend, classes)
    layers = None
    if source.layers:
        pixels, layers = _read_layers(source, geometry, positions)
    elif source.outlines is not None:
        outlines = [(positions.of(name), shape) for name, shape in source.outlines]
        pixels = geometry.place(outlines, source.size, positions.background)
    else:
        pixels = _read_picture(source.path, geometry, positions)
    return Mask(pixels, layers, geometry.assumed)


def classes_left_out(legend: Labels, labels: Labels, classes: Sequence[str]) -> list[str]:
    """The legend's names whose pixels are ignored only because `classes` lacks them."""
    positions = _ClassIndices(labels, legend, classes)
    return [name for name in legend.names if not positions.ignores(name) and positions.of(name) == IGNORED]


def _read_picture(path: Path, geometry: _PhotoGeometry, positions: _ClassIndices) -> Array:
    values = read_mask_image(path)
    turn = geometry.turn_for(values.image.size, values.oriented)
    known = positions.by_code()
    if _is_binary(known):
        values = values.binarised() or values
    return _turn(values.mapped(_lookup_table(values, known)), turn)


def _is_binary(known: dict[int, int]) -> bool:
    """Whether white is a class and no grey is, so that greys can only be its edges."""
    greys = [code for code in known if 32 * 0x010101 <= code < WHITE and code % 0x010101 == 0]
    return known.get(WHITE, IGNORED) != IGNORED and not greys


def _turn(pixels: Array, turn: Image.Transpose | None) -> Array:
    return pixels if turn is None else np.array(Image.fromarray(pixels).transpose(turn))


def _lookup_table(values: MaskImage, known: dict[int, int]) -> dict[int, int]:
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


def _read_binary(path: Path, geometry: _PhotoGeometry) -> Array:
    """Where a black-and-white picture is not black."""
    try:
        values = read_mask_image(path)
        values = values.binarised() or values
        turn = geometry.turn_for(values.image.size, values.oriented)
    except UnreadableMask as error:
        raise UnreadableMask(printable(f"{path.parent.name}/{path.name}: {error}")) from None
    return _turn(values.mapped({raw: code != 0 for raw, code in values.codes.items()}), turn).view(bool)


def _read_layers(
    source: MaskSource, geometry: _PhotoGeometry, positions: _ClassIndices
) -> tuple[Array, Array]:
    width, height = geometry.size
    if len(positions.classes) * width * height > _MAX_LAYER_PIXELS:
        raise UnreadableMask(f"{width} x {height} is too large for overlapping labels; cut it into tiles")
    layers = np.zeros((len(positions.classes), height, width), bool)
    bare = np.ones((height, width), bool)
    for name, path in source.layers:
        marked = _read_binary(path, geometry)
        bare &= ~marked
        if (at := positions.of(name)) != IGNORED:
            layers[at] |= marked
    if positions.background != IGNORED:
        layers[positions.background] |= bare
    for path in source.valid:
        layers &= _read_binary(path, geometry)
    labels = np.full((height, width), IGNORED, np.uint8)
    for at in sorted(range(len(layers)), key=lambda at: -np.count_nonzero(layers[at])):
        labels[layers[at]] = at
    return labels, layers
