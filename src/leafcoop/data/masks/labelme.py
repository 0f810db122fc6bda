"""LabelMe's files: a JSON file of shapes for each photo, drawn on the upright photo."""

import base64
import hashlib
import os
import tempfile
from functools import cache, partial
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import BaseModel, FiniteFloat, TypeAdapter

from leafcoop.atomic import write_atomically
from leafcoop.data.lists import file_key
from leafcoop.data.masks.annotations import (
    Annotated,
    PhotoIndex,
    class_name,
    masks_of,
    only_boxes,
    report_unreadable,
)
from leafcoop.data.masks.json_files import annotation_folders, invalid, json_files, read_json
from leafcoop.data.masks.shapes import Bitmap, Faulty, Shape, ellipse, polygons, stroke
from leafcoop.data.masks.source import Layout, Masked
from leafcoop.data.pictures import SUFFIXES
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import LeafcoopError, counted

# In pixels, as in LabelMe's own export of masks.
_LINE_WIDTH, _POINT_RADIUS = 10, 5
_BOXES = ("rectangle", "oriented_rectangle", "rotation")


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None
    mask: str | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    imagePath: str | None = None
    imageData: str | None = None
    imageWidth: int | None = None
    imageHeight: int | None = None


_SCHEMA = TypeAdapter(_File)


def find_labelme(folder: Folder) -> Layout | None:
    """Its files lie beside the photos, or in folders of their own."""
    nonempty = folder.nonempty()
    apart = [place for child in folder.folders if child not in nonempty for place in child.walk()]
    files = json_files([*annotation_folders(folder), *apart], "LabelMe")
    # A few trials on loose photos beside class folders do not make the farm one of outlines.
    trials = all(path.parent == folder.path for path in files) and nonempty[1:]
    if not files or (trials and 10 * len(files) < len(folder.all_photos())):
        return None
    return Layout("LabelMe outlines", partial(_read_all, folder), any(files.values()))


def _read_all(folder: Folder, log: ScanLog) -> list[Masked]:
    index, files = PhotoIndex(folder), json_files(folder.walk(), "LabelMe")
    # One that is too damaged to be recognised is known by its photo.
    paths = [*files, *(path for path in json_files(folder.walk(), None) if index.with_stem(path.stem))]
    log.files_read.update(paths)
    with_photos = {photo.parent for photo in index.photos}
    listed, errors, boxed, kinds = {}, {}, [], set()
    for path in paths:
        try:
            file = read_json(path, "LabelMe", _SCHEMA)
            photos = _photos_of(path, file, index, beside=path.parent in with_photos)
        except LeafcoopError as error:
            errors[path] = error
            continue
        kinds |= (own := {shape.shape_type for shape in file.shapes})
        boxed += [path] if own & {*_BOXES} else []
        outlines = tuple((class_name(each.label), _shape(each)) for each in file.shapes)
        size = (file.imageWidth, file.imageHeight) if file.imageWidth and file.imageHeight else None
        split = (index.split_of(photos[0]) if photos else None) or index.split_of(path)
        listed[path] = Annotated(str(path), photos, outlines, split, size)
    report_unreadable(errors, len(paths), log)
    if kinds and kinds <= {*_BOXES, "point", "points"}:
        raise only_boxes(folder.path)
    log.warnings += counted("filled_boxes", "Rectangles are filled whole, as LabelMe fills them", boxed)
    return masks_of(listed.values(), index, log)


def _photos_of(path: Path, file: _File, index: PhotoIndex, beside: bool) -> list[Path]:
    """The file's own name comes first: people rename the two together, and imagePath keeps the old name."""
    stated = PureWindowsPath(file.imagePath or "")
    place = Path(os.path.normpath(path.parent / stated.as_posix()))
    own, split = path.relative_to(index.folder.path).with_suffix("").as_posix(), index.split_of(path)
    by_name = index.with_stem(own, split) or index.named(own, split)
    by_path = index.named(place.as_posix(), split)
    if beside:  # and so not the 1.jpg of another day's folder
        by_name = [photo for photo in by_name if photo.parent == path.parent]
        by_path = [photo for photo in by_path if file_key(str(photo.parent)) == file_key(str(place.parent))]
    if found := [photo for photo in by_name if photo in by_path] or by_name or by_path:
        return found
    if not stated.anchor and place.suffix.lower() in SUFFIXES and os.path.isfile(place):  # noqa: PTH113
        return [place]
    return [_extracted(path, file.imageData)] if file.imageData else []


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Removed when the program ends."""
    return tempfile.TemporaryDirectory(prefix="leafcoop-", ignore_cleanup_errors=True)


def _extracted(path: Path, encoded: str) -> Path:
    """A copy of the photo inside the file, since all else reads photos from files."""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        raise invalid(path, "LabelMe", "its photo is missing, and its imageData is damaged") from None
    copy = Path(_scratch().name, hashlib.sha256(data).hexdigest()[:16], f"{path.stem}.jpg")
    if not copy.exists():
        write_atomically(copy, data)
    return copy


def _shape(given: _Shape) -> Shape:
    kind, points = given.shape_type or "polygon", np.array(given.points).reshape(-1, 2).clip(-1e9, 1e9)
    if not given.label.strip():
        return Faulty("a shape has no label; give it one in LabelMe")
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        return polygons([points])
    if kind == "rectangle" and len(points) in (2, 4):
        (left, top), (right, bottom) = points.min(0), points.max(0)
        return polygons([[left, top, right, top, right, bottom, left, bottom]])
    if kind == "circle" and len(points) == 2:
        radius = np.hypot(*(points[1] - points[0]))
        return polygons([ellipse(points[0], radius, radius)])
    if kind in ("line", "linestrip"):
        return polygons(stroke(points, _LINE_WIDTH))
    if kind in ("point", "points"):
        return polygons(ellipse(point, _POINT_RADIUS, _POINT_RADIUS) for point in points)
    if kind == "mask" and given.mask and len(points) == 2:
        try:
            return Bitmap(base64.b64decode(given.mask), (int(points[0, 0]), int(points[0, 1])))
        except ValueError:
            return Faulty("a shape's mask is damaged; draw it again")
    return Faulty(f"a {kind[:40]!r} of {len(points)} points is not a shape that LabelMe fills; draw it again")
