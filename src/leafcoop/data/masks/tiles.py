"""The layout of Agriculture-Vision: tiles cut from fields, with a black-and-white picture for each class."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from leafcoop.data.lists import SPLITS, Split
from leafcoop.data.masks.legends import legend_from_names
from leafcoop.data.masks.pairing import pair
from leafcoop.data.masks.source import Layout, Masked, MaskSource, Tile
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import printable

_TILE = re.compile(r"(.+)_([0-9]{1,9})-([0-9]{1,9})-([0-9]{1,9})-([0-9]{1,9})")


def find_tiles(folder: Folder) -> Layout | None:
    """Its masks/ holds valid areas and not classes, and its test part has no labels/."""
    classes = any(labels.folders for labels in folder.below("labels"))
    if not folder.below("images", "rgb") or not (classes or folder.below("boundaries")):
        return None
    return Layout("Agriculture-Vision tiles, without near infrared", partial(_read_tiles, folder))


def _read_tiles(folder: Folder, log: ScanLog) -> list[Masked]:
    """The tiles that have a picture in every class's folder and in each folder of valid areas."""
    rgb = folder.below("images", "rgb")[0]
    photos = rgb.all_photos()
    classes = [child for labels in folder.below("labels") for child in labels.nonempty()]
    areas = [*folder.below("boundaries"), *folder.below("masks")]
    own = ScanLog(log.farm)
    files = {each: pair(photos, rgb.path, each.all_photos(), each.path, own) for each in classes + areas}
    whole = [photo for photo in photos if classes and all(photo in paired for paired in files.values())]
    log.skipped["missing_mask"] += {*photos} - {*whole}
    log.skipped["missing_photo"] += own.skipped["missing_photo"]
    log.skip_unused(folder, [*areas, *folder.below("images"), *folder.below("labels")])
    names = {each: printable(each.path.name) for each in classes}
    legend = legend_from_names(names.values(), folder, log)
    found: list[Masked] = []
    for photo in whole:
        layers = tuple((name, files[each][photo]) for each, name in names.items())
        valid = tuple(files[each][photo] for each in areas)
        found.append((photo, None, MaskSource(photo, legend, layers, valid, tile=_tile(photo))))
    return found


def _tile(photo: Path) -> Tile | None:
    found = _TILE.fullmatch(photo.stem)
    return Tile(found[1], (int(found[2]), int(found[3]), int(found[4]), int(found[5]))) if found else None


def leaking_tiles(tiles: Sequence[tuple[Path, Split, Tile]]) -> set[Path]:
    """The tiles that share pixels with one in a later split: train with val or test, and val with test."""
    boxes: dict[tuple[str, Split], list[tuple[int, ...]]] = defaultdict(list)
    for _, split, tile in tiles:
        boxes[tile.field, split].append(tile.box)
    arrays = {key: np.array(each) for key, each in boxes.items()}
    return {
        path
        for path, split, (field, box) in tiles
        for other in SPLITS[SPLITS.index(split) + 1 :]
        if (held := arrays.get((field, other))) is not None
        and ((held[:, :2] < box[2:]) & (held[:, 2:] > box[:2])).all(1).any()
    }
