"""Which layout of masks a folder has, of those that data sets and annotation tools use."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from leafcoop.data.class_folders import names_no_class
from leafcoop.data.labels import name_key
from leafcoop.data.lists import LIST_SUFFIXES, Split, split_named
from leafcoop.data.masks.annotations import BRUSH_FILE, is_labelme_export
from leafcoop.data.masks.coco import find_coco
from leafcoop.data.masks.json_files import annotation_folders, json_files, read_json
from leafcoop.data.masks.label_studio import find_brush_files, find_label_studio
from leafcoop.data.masks.labelme import find_labelme
from leafcoop.data.masks.legends import stated_orientation
from leafcoop.data.masks.mask_folders import (
    find_empty_mask_folder,
    find_folder_pairs,
    find_masks_beside,
    mask_folders,
    masks_beside,
)
from leafcoop.data.masks.source import Layout, Masked
from leafcoop.data.masks.tiles import find_tiles
from leafcoop.data.masks.yolo import find_yolo
from leafcoop.data.tree import IMAGE_FOLDERS, Folder, ScanLog
from leafcoop.errors import counted

_Part = tuple[Split | None, Folder, Layout]


def holds_masks(folder: Folder, or_below: bool = False) -> bool:
    """Whether the folder is laid out for masks; with `or_below`, also through lone wrappers and splits."""
    if not or_below:
        return _layout(folder) is not None
    # A lone folder of photos with only boxes beside them is a farm's one class.
    if (layout := _layout(folder)) and (layout.has_masks or not folder.photos):
        return True
    children = folder.nonempty()
    return any(holds_masks(f, True) for f in children if not children[1:] or split_named(f.path.name))


def has_masks_below(folder: Folder) -> bool:
    """Boxes do not count."""
    return any((layout := _own_layout(each)) and layout.has_masks for each in folder.walk())


def read_masked(folder: Folder, log: ScanLog) -> list[Masked]:
    """The photos of a folder that `holds_masks`. What is left out goes into `log`."""
    layout = _layout(folder)
    assert layout is not None
    stated = stated_orientation(folder, log)
    return [
        (photo, split, replace(source, farm=log.farm, drawn_on=stated or source.drawn_on))
        for photo, split, source in _read(layout, log)
    ]


def without_masks(folder: Folder) -> list[Path]:
    """The pictures under a folder that are photos, whether or not each has a mask."""
    if find_tiles(folder):
        return [photo for rgb in folder.below("images", "rgb") for photo in rgb.all_photos()]
    left_out, masks = mask_folders(folder), masks_beside(folder)
    below = [photo for child in folder.folders if child not in left_out for photo in without_masks(child)]
    return [p for p in folder.photos if p not in masks and not BRUSH_FILE.fullmatch(p.name)] + below


def _read(layout: Layout, log: ScanLog) -> list[Masked]:
    if found := layout.read(log):
        log.layouts.append(layout.name)
    return found


def _layout(folder: Folder) -> Layout | None:
    found = _own_layout(folder)
    if found and found.has_masks:
        return found
    # Boxes and stray files give way to class folders and to lists.
    return _several_sets(folder) or (found if found and _has_no_other_labels(folder) else None)


def _own_layout(folder: Folder) -> Layout | None:
    """The first that has masks, or else the first that does not."""
    first = None
    for layout in filter(None, (find(folder) for find in _FINDERS)):
        if layout.has_masks:
            return layout
        first = first or layout
    return first


def _has_no_other_labels(folder: Folder) -> bool:
    for place in folder.walk():
        key = name_key(place.path.name).rstrip("0123456789")
        if (
            place is not folder
            and place.photos
            and key not in (*IMAGE_FOLDERS, "default")
            and not split_named(key)
        ):
            return False
        if any(
            path.suffix.lower() in LIST_SUFFIXES and path.suffix.lower() != ".txt" for path in place.others
        ):
            return False
    return True


def _find_other_json(folder: Folder) -> Layout | None:
    files = list(json_files(annotation_folders(folder), None))
    if not files or any(path.suffix.lower() in LIST_SUFFIXES for path in folder.others):
        return None
    return Layout("JSON files", partial(_explain_other_json, files), has_masks=False)


def _explain_other_json(files: list[Path], log: ScanLog) -> list[Masked]:
    """An export may be too damaged to be recognised."""
    log.files_read.update(files)
    for path in files:
        read_json(path, "JSON", _ANY_JSON, lambda _: None)
    what = "Skipped JSON files that hold no outlines in the form of COCO, LabelMe or Label Studio"
    log.warnings += counted("unknown_json", what, files)
    return []


def _several_sets(folder: Folder) -> Layout | None:
    """data/ and aug_data/, each with its own masks. Read as classes, they would be told apart."""
    if not _may_be_sets(folder) or not (parts := list(_parts(folder, None))):
        return None
    return Layout("joined from several sets", partial(_read_sets, folder, parts))


def _may_be_sets(folder: Folder) -> bool:
    """Not splits alone, which are read one by one, nor folders whose names may be those of classes."""
    children = folder.nonempty()
    splits = {split_named(child.path.name) for child in children}
    others = [child for child in children if not split_named(child.path.name)]
    sets = sum(names_no_class(child.path.name) or is_labelme_export(child) for child in others)
    return len(children) > 1 and "train" not in splits and 0 < len(others) <= 2 * sets


def _parts(folder: Folder, split: Split | None) -> Iterator[_Part]:
    """The layouts below a folder, if its splits or at least half of its other subfolders have them."""
    children, found = folder.nonempty(), []
    for child in children:
        own, layout = split or split_named(child.path.name), _own_layout(child)
        found.append([(own, child, layout)] if layout and layout.has_masks else list(_parts(child, own)))
    named = [
        bool(parts) for child, parts in zip(children, found, strict=True) if not split_named(child.path.name)
    ]
    if 2 * sum(named) >= len(named):
        yield from (part for parts in found for part in parts)


def _read_sets(folder: Folder, parts: list[_Part], log: ScanLog) -> list[Masked]:
    places = {place for _, part, _ in parts for place in part.walk()}
    log.skipped["missing_mask"] += [p for place in folder.walk() if place not in places for p in place.photos]
    log.warnings += counted(
        "several_sets",
        "Read as parts of one farm and not as classes, since they hold masks. If they are farms, give each "
        "as one; if they are classes, move the masks out",
        [child.path for child in folder.folders if places.intersection(child.walk())],
    )
    return [
        (photo, split or own, source)
        for split, _, layout in parts
        for photo, own, source in _read(layout, log)
    ]


_ANY_JSON: TypeAdapter[Any] = TypeAdapter(Any)
_FINDERS: tuple[Callable[[Folder], Layout | None], ...] = (
    find_tiles,
    find_label_studio,
    find_brush_files,
    find_folder_pairs,
    find_masks_beside,
    find_coco,
    find_labelme,
    find_yolo,
    _find_other_json,
    find_empty_mask_folder,
)
"""In order of preference, for a folder that holds several exports."""
