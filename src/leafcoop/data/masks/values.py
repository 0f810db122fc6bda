"""The values that a mask file holds, before anything says which class each stands for."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from leafcoop.data.labels.classes import MaskValue, value_code
from leafcoop.data.masks.source import UnreadableMask
from leafcoop.data.pictures import UnreadablePhoto, opened, orientation_of, read_bytes, upright
from leafcoop.sums import Array

WHITE = 0xFFFFFF
VOC_VOID = 0xE0E0C0

_MAX_VALUES = 1024
_STRIP_PIXELS = 1 << 20
_THRESHOLD = [0] * 128 + [255] * 128
_COLOURED = [chroma for chroma in range(256) if abs(chroma - 128) > 24]


@dataclass(frozen=True)
class MaskImage:
    """A decoded mask. A pixel's `raw` number is its index or grey, or its RGBA bytes read as one number."""

    image: Image.Image
    codes: dict[int, int]
    """The `value_code` of each raw number that occurs. For a palette, that of the index's colour."""
    oriented: bool
    """Whether the file states its own orientation, which has then been applied."""

    def mapped(self, table: Mapping[int, int]) -> Array:
        """Each pixel's entry in `table`, which is by raw number, as uint8."""
        raws = np.array(sorted(table), np.uint32)
        entries = np.array([table[raw] for raw in sorted(table)], np.uint8)
        result = np.empty((self.image.height, self.image.width), np.uint8)
        for top, strip in _strips(self.image):
            result[top : top + len(strip)] = entries[raws.searchsorted(strip)]
        return result

    def binarised(self) -> "MaskImage | None":
        """In pure black and white, if it is a black-and-white mask whose edges were smoothed."""
        # Indices are small, and white may be their ignore value.
        if sum(0 < code < WHITE and code & 255 >= 32 for code in self.codes.values()) < 3:
            return None
        counts = _grey_counts(self.image)
        if counts is None or not _is_blurred_white(counts):
            return None
        image = self.image.convert("L").point(_THRESHOLD)
        return MaskImage(image, _codes(image), self.oriented)


def value_of(code: int) -> MaskValue:
    """The way to write a code in a labels file."""
    if code > WHITE:
        return code - (1 << 24)
    return code & 255 if code % 0x010101 == 0 else f"#{code:06x}"


def read_mask_image(path: Path) -> MaskImage:
    """No colour profile is applied: a mask's colours are names, not appearances."""
    try:
        with opened(io.BytesIO(read_bytes(path))) as file:
            oriented = orientation_of(file) is not None  # loading a TIFF clears the tag
            file.load()
            oriented = oriented or orientation_of(file) is not None
            image = upright(file)
            if file.format in ("JPEG", "MPO"):
                image = _black_and_white(image)
            elif image.mode == "1":
                image = image.convert("L")
            elif image.mode not in ("L", "P", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
                image = image.convert("RGBA")
            if image.mode == "RGBA" and image.getbbox(alpha_only=True) and _drawn_in_alpha(image):
                image = image.getchannel("A")
            return MaskImage(image, _codes(image), oriented)
    except UnreadablePhoto as error:
        raise UnreadableMask(str(error)) from None


def _drawn_in_alpha(image: Image.Image) -> bool:
    """Whether it is black on transparent, so that only alpha holds the mask."""
    counts = image.histogram()
    return counts[0] == counts[256] == counts[512] == image.width * image.height and counts[768] > 0


def _black_and_white(jpeg: Image.Image) -> Image.Image:
    """JPEG changes values, so only black against white survives it."""
    counts = _grey_counts(jpeg)
    if counts is None or (any(counts[1:]) and not _is_blurred_white(counts)):
        raise UnreadableMask(
            "a JPEG that is not black and white has lost its classes' values; export it as PNG"
        )
    return jpeg.convert("L").point(_THRESHOLD)


def _grey_counts(image: Image.Image) -> list[int] | None:
    """The pixels of each grey; None if there is more colour than compression leaves."""
    if image.mode not in ("L", "RGB", "RGBA", "P"):
        return None
    if image.mode != "L":
        for _, strip in _crops(image):
            shares = strip.convert("RGBA").convert("YCbCr").histogram()
            if any(shares[channel + at] for channel in (256, 512) for at in _COLOURED):
                return None
    return image.convert("L").histogram()


def _is_blurred_white(counts: list[int]) -> bool:
    """Soft edges spread a few pixels over many greys, where a class puts its pixels on one."""
    between, white = counts[32:224], sum(counts[224:])
    return 0 < white >= sum(between) and max(between) <= max(16, sum(between) / 4)


def _crops(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """A few rows at a time, so that a large mask is not held several times over."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _strips(image: Image.Image) -> Iterator[tuple[int, Array]]:
    """The raw numbers of `_crops`."""
    for top, strip in _crops(image):
        if image.mode in ("RGB", "RGBA"):
            yield top, np.asarray(strip.convert("RGBA")).view(">u4")[..., 0].astype(np.uint32)
        else:
            yield top, np.asarray(strip)


def _codes(image: Image.Image) -> dict[int, int]:
    too_many = UnreadableMask(
        f"more than {_MAX_VALUES} different values; export it with one flat colour a class and no smoothing"
    )
    if image.mode in ("RGB", "RGBA"):
        if (colours := image.getcolors(_MAX_VALUES)) is None:
            raise too_many
        channels = np.array([colour for _, colour in colours], np.uint8)
        raws = [int.from_bytes(colour.tobytes().ljust(4, b"\xff")) for colour in channels]
        return {raw: raw >> 8 if raw & 255 else 0 for raw in raws}  # a clear pixel counts as black
    if image.mode in ("L", "P"):
        used = [raw for raw, count in enumerate(image.histogram()) if count]
        if image.mode == "L":
            return {raw: value_code(raw) for raw in used}
        swatch = image.crop((0, 0, 256, 1))
        swatch.putdata(range(256))
        shown = np.asarray(swatch.convert("RGBA"))[0]
        return {raw: int.from_bytes(shown[raw, :3].tobytes()) if shown[raw, 3] else 0 for raw in used}
    found: set[float] = set()
    for _, strip in _strips(image):
        found.update(np.unique(strip).tolist())
        if len(found) > _MAX_VALUES:
            raise too_many
    if not all(0 <= value < 65536 and value == int(value) for value in found):
        raise UnreadableMask("values that are not whole numbers from 0 to 65535; export it as a PNG")
    # 65535 is 16-bit white.
    return {int(value): WHITE if value == 65535 else value_code(int(value)) for value in found}
