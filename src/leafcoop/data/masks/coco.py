"""COCO files: which photos they name, and their polygons and run-length encodings as pixels."""

import json
import mmap
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from leafcoop.data.labels import name_key, read_text
from leafcoop.data.lists import SPLITS, Split, file_key, split_named
from leafcoop.data.masks.legends import legend_from_names
from leafcoop.data.masks.source import Masked, MaskSource, UnreadableMask
from leafcoop.data.tree import IMAGE_FOLDERS, Folder, ScanLog
from leafcoop.errors import LeafcoopError, counted, printable
from leafcoop.sums import Array

MAX_COCO_BYTES = 500_000_000

_MAX_CROSSINGS = 10_000_000
_MAX_FILES = 32
"""A folder with more JSON files than this has one for each photo."""
_OUTLINE = re.compile(rb'"segmentation"\s*:\s*(?:\{|\[[\s\[]*[-0-9])')
_ORDER = (None, *SPLITS)

_Outlines = tuple[tuple[str, str], ...]
_Patch = tuple[tuple[slice, slice], Array]
"""A box of the picture, and which of its pixels are covered."""


class _Part(BaseModel, coerce_numbers_to_str=True):
    """Tools write an id as a number in one list and as text in another."""


class _Image(_Part):
    id: str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(_Part):
    id: str
    name: str


class _Annotation(_Part):
    image_id: str
    category_id: str
    segmentation: str = ""


class _Coco(_Part):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def coco_files(folder: Folder) -> list[Path]:
    """Those in the folder or its annotations/. One with only boxes counts unless there are class folders."""
    outlined: dict[Path, bool] = {}
    for place in (folder, *folder.below("annotations")):
        files = [path for path in place.others if path.suffix.lower() == ".json"]
        if len(files) <= _MAX_FILES:
            outlined |= {path: found for path in files if (found := _has_outlines(path)) is not None}
    if any(outlined.values()):
        return [path for path, found in outlined.items() if found]
    flat = outlined and all(
        name_key(child.path.name) in IMAGE_FOLDERS and not child.nonempty() for child in folder.nonempty()
    )
    return list(outlined) if flat else []


def _has_outlines(path: Path) -> bool | None:
    """None if it is not a COCO file. It is only searched, since any folder may hold a large JSON file."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(b'"annotations"') < 0 or data.find(b'"image_id"') < 0:
                return None
            return _OUTLINE.search(data) is not None
    except (OSError, ValueError):  # an empty file cannot be mapped
        return None


def read_coco(folder: Folder, files: Sequence[Path], log: ScanLog) -> list[Masked]:
    """The photos under `folder` that the files name. One with no annotation is all background."""
    log.files_read.update(files)
    listed = {path: _read(path) for path in files}
    # Only the categories in use: Roboflow lists the project's own name as one.
    names = {name for images in listed.values() for _, outlines in images for name, _ in outlines}
    legend, photos = legend_from_names(sorted(names), folder, log), _PhotoIndex(folder)
    found: dict[Path, Masked] = {}
    refused: dict[Path, str] = {}
    for path, images in sorted(listed.items(), key=lambda each: _ORDER.index(_split_in(each[0].stem))):
        split = _split_in(path.stem)
        for image, outlines in images:
            matches = photos.named(image.file_name, split)
            if not matches:
                log.skipped["missing_listed"].append(Path(image.file_name))
            elif matches[1:] or (matches[0] in found and found[matches[0]][2].outlines != outlines):
                refused |= dict.fromkeys(matches, "ambiguous_mask")
            elif not all(outline for _, outline in outlines):
                refused[matches[0]] = "boxes_only"
            else:
                size = (image.width, image.height) if image.width and image.height else None
                # The files come in _ORDER, so a photo in two of them is held out.
                source = MaskSource(matches[0], legend, outlines=outlines, size=size)
                found[matches[0]] = (matches[0], split or photos.split_of(matches[0]), source)
    for photo in folder.all_photos():
        if photo in refused or photo not in found:
            log.skipped[refused.get(photo, "missing_mask")].append(photo)
    masked = [each for photo, each in found.items() if photo not in refused]
    bare = sorted(photo for photo, _, source in masked if not source.outlines)
    log.warnings += counted("no_outlines", "Photos with no annotation are read as all background", bare)
    return masked


def _read(path: Path) -> list[tuple[_Image, _Outlines]]:
    text = read_text(path, MAX_COCO_BYTES, "Export it again.")
    try:
        coco = _Coco.model_validate(json.loads(text, object_hook=_with_outline_as_text))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise _not_coco(path, f"{where}: {first['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise _not_coco(path, str(error)) from None
    names = {category.id: printable(category.name).strip() for category in coco.categories}
    outlines: dict[str, list[tuple[str, str]]] = {image.id: [] for image in coco.images}
    if len(outlines) < len(coco.images) or len(names) < len(coco.categories):
        raise _not_coco(path, "two images or two categories share an id")
    for annotation in coco.annotations:
        if not (name := names.get(annotation.category_id)):
            raise _not_coco(path, f"the category {annotation.category_id} has no name")
        # People make a subset by deleting images, and leave their annotations.
        outlines.get(annotation.image_id, []).append((name, annotation.segmentation))
    if not any(annotation.segmentation for annotation in coco.annotations):
        raise LeafcoopError(f"{printable(path)} holds only boxes. Export it with polygons or masks.")
    return [(image, tuple(outlines[image.id])) for image in coco.images]


def _with_outline_as_text(entry: dict[str, Any]) -> dict[str, Any]:
    """As Python's lists, a whole file's outlines would take several times the memory."""
    if "segmentation" in entry:
        shape = entry["segmentation"]
        entry["segmentation"] = json.dumps(shape, separators=(",", ":")) if shape and shape != [[]] else ""
    return entry


def _not_coco(path: Path, cause: str) -> LeafcoopError:
    return LeafcoopError(printable(f"{path} is not a valid COCO file ({cause}). Export it again."))


def _split_in(name: str) -> Split | None:
    """The split in a name such as instances_val2017."""
    return next(filter(None, map(split_named, re.findall("[A-Za-z]+", name))), None)


class _PhotoIndex:
    """Finds a photo by the end of its path, since the start is often another machine's."""

    def __init__(self, folder: Folder) -> None:
        self._root = folder.path
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for photo in folder.all_photos():
            parts = tuple(map(file_key, photo.relative_to(self._root).parts))
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(photo)

    def named(self, name: str, split: Split | None) -> list[Path]:
        parts = tuple(map(file_key, Path(name.replace("\\", "/")).parts))
        found = next(filter(None, (self._by_ending.get(parts[at:]) for at in range(len(parts)))), [])
        if not found[1:]:
            # A lone val/1.jpg is not the missing train/1.jpg.
            own = self.split_of(found[0]) if found else None
            return [] if split == "train" and own in ("val", "test") else found
        return [photo for photo in found if self.split_of(photo) == split] or found

    def split_of(self, photo: Path) -> Split | None:
        folders = photo.relative_to(self._root).parts[:-1]
        return next(filter(None, (split_named(name.rstrip("0123456789")) for name in folders)), None)


def rasterise(outlines: Sequence[tuple[int, str]], size: tuple[int, int], background: int) -> Array:
    """Each outline filled with its number. Smaller ones lie on top, as a lesion does on its leaf."""
    picture = np.full(size[::-1], background, np.uint8)
    try:
        shapes = [(number, json.loads(text)) for number, text in outlines]
        for number, shape in sorted(shapes, key=lambda each: -_area(each[1])):
            for part in [shape] if isinstance(shape, dict) else _polygons(shape):
                box, covered = _decode_rle(part, size) if isinstance(part, dict) else _fill(part, size)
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
        return sum(_run_lengths(shape["counts"])[1::2])
    return float(
        sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in (p.T for p in _polygons(shape)))
    )


def _fill(points: Array, size: tuple[int, int]) -> _Patch:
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


def _decode_rle(shape: dict[str, Any], size: tuple[int, int]) -> _Patch:
    """COCO's run-length encoding is column-major, and starts with a run of background."""
    runs, (width, height) = _run_lengths(shape["counts"]), size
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


def _run_lengths(counts: str | list[int]) -> list[int]:
    """Compressed, a run is a signed varint of 5-bit groups; from the fourth on, less the run two before."""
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
