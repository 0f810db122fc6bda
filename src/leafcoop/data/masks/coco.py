"""COCO files: one JSON file of polygons and run lengths for many photos."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, TypeAdapter

from leafcoop.data.masks.annotations import Annotated, PhotoIndex, class_name, masks_of, only_boxes, split_in
from leafcoop.data.masks.json_files import annotation_folders, invalid, json_files, read_json
from leafcoop.data.masks.run_lengths import NOT_A_SEGMENTATION, CocoRuns
from leafcoop.data.masks.shapes import Faulty, Polygons, Shape, polygons
from leafcoop.data.masks.source import PROBABLY_STORED, PROBABLY_UPRIGHT, Layout, Masked
from leafcoop.data.tree import Folder, ScanLog


class _Part(BaseModel, coerce_numbers_to_str=True, arbitrary_types_allowed=True):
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
    segmentation: Shape | None = None


class _Coco(_Part):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]
    info: Any = None


_SCHEMA = TypeAdapter(_Coco)


def find_coco(folder: Folder) -> Layout | None:
    files = json_files(annotation_folders(folder), "COCO")
    outlined = [path for path in files if files[path]]
    read = partial(_read_all, folder, outlined or list(files))
    return Layout("COCO outlines", read, bool(outlined)) if files else None


def _read_all(folder: Folder, files: Sequence[Path], log: ScanLog) -> list[Masked]:
    log.files_read.update(files)
    index = PhotoIndex(folder)
    return masks_of([each for path in files for each in _read(path, index)], index, log)


def _read(path: Path, index: PhotoIndex) -> Iterator[Annotated]:
    coco, split = read_json(path, "COCO", _SCHEMA, _with_shape), split_in(path.stem)
    names = {category.id: class_name(category.name) for category in coco.categories}
    outlines: dict[str, list[tuple[str, Shape | None]]] = {image.id: [] for image in coco.images}
    if len(outlines) < len(coco.images) or len(names) < len(coco.categories):
        raise invalid(path, "COCO", "two images or two categories share an id")
    for annotation in coco.annotations:
        if not (name := names.get(annotation.category_id)):
            raise invalid(path, "COCO", f"the category {annotation.category_id} has no name")
        # People make a subset by deleting images, and leave their annotations.
        outlines.get(annotation.image_id, []).append((name, annotation.segmentation))
    if not any(annotation.segmentation for annotation in coco.annotations):
        raise only_boxes(path)
    label_studio = isinstance(coco.info, dict) and str(coco.info.get("contributor")).startswith(
        "Label Studio"
    )
    for image in coco.images:
        name, own = image.file_name, outlines[image.id]
        size = (image.width, image.height) if image.width and image.height else None
        if label_studio:
            # It draws on the upright photo, but scales the outlines to the size of the stored one.
            own = [(n, replace(s, span=size) if isinstance(s, Polygons) else s) for n, s in own]
            yield Annotated(name, index.uploaded_as(name, split), tuple(own), split)
        else:
            drawn_on = PROBABLY_STORED if size else PROBABLY_UPRIGHT
            yield Annotated(name, index.named(name, split), tuple(own), split, size, drawn_on)


def _with_shape(entry: dict[str, Any]) -> dict[str, Any]:
    if "segmentation" in entry:
        entry["segmentation"] = _shape(entry["segmentation"])
    return entry


def _shape(given: Any) -> Shape | None:
    if not given or given == [[]]:
        return None
    try:
        if isinstance(given, dict):
            counts, (height, width) = given["counts"], map(int, given["size"])
            runs = counts if isinstance(counts, str) else np.array([*map(int, counts)], np.int64).tobytes()
            return CocoRuns(runs, (width, height))
        parts = given if isinstance(given[0], list) else [given]
        return polygons(parts)
    except (ValueError, TypeError, KeyError, OverflowError):
        return Faulty(NOT_A_SEGMENTATION)
