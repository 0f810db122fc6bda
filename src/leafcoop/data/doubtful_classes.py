"""Warnings of folders that were read as classes and probably are none. They change no reading."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations
from pathlib import Path

import numpy as np
from PIL import Image

from leafcoop.data.class_folders import names_a_diagnosis, names_no_class
from leafcoop.data.labels import name_key
from leafcoop.data.masks.layouts import has_masks_below
from leafcoop.data.pictures import JPEG_SUFFIXES, UnreadablePhoto, decode, read_bytes
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import counted

_DUPLICATED = re.compile(r"(.+?)( ?\(\d+\)| - Copy| copy( \d+)?)", re.IGNORECASE)
_MOST_MASK_FOLDERS = 4
_MOST_MASK_COLOURS = 32
_SIDE = 64


def warn_of_doubtful_classes(folder: Folder, classes: Sequence[Folder], log: ScanLog) -> None:
    """A wrapper, or a folder of farms, days or masks, would quietly train a model that tells those apart."""
    if _warn_of_masks(classes, log):
        return
    nested = _warn_of_nesting(classes, log)
    log.warnings += counted(
        "doubtful_classes",
        "Read as classes, though their names are not those of diagnoses. If they are not classes, sort their "
        "photos into class folders, list their labels in a CSV file, or name them under `ignore` in --labels",
        [each.path for each in classes if each not in nested and names_no_class(each.path.name)],
    )
    log.warnings += counted(
        "classes_with_masks",
        "Read as classes, though they hold masks or outlines. To learn the outlines, give each as a farm",
        [each.path for each in classes if has_masks_below(each)],
    )
    names = {name_key(each.path.name): each.path.name for each in classes}
    for each in classes:
        if (copy := _DUPLICATED.fullmatch(each.path.name)) and (first := names.get(name_key(copy[1]))):
            line = " = ".join(json.dumps(part, ensure_ascii=False) for part in (first, [each.path.name]))
            cure = f"move its photos there, or put this line under [labels] in --labels:\n{line}"
            log.warn(
                "doubtful_classes", each.path, f"read as another class than {first!r}. If it is not, {cure}"
            )
    legends = [path for path in folder.others if re.search("class|label|name", name_key(path.stem))]
    if legends and classes and all(each.path.name.isdigit() for each in classes):
        cure = 'Rename the folders, or give --labels a file with lines such as rust = ["1"] under [labels]'
        log.warn("numbered_classes", legends[0], f"not used to name the numbered class folders. {cure}")


def _warn_of_nesting(classes: Sequence[Folder], log: ScanLog) -> list[Folder]:
    inner = {folder: _possible_classes(folder, lone=len(classes) == 1) for folder in classes}
    holders = Counter(key for each in inner.values() for key in {name_key(child.path.name) for child in each})
    nested = [
        folder
        for folder, children in inner.items()
        if len({name_key(each.path.name) for each in children}) > 1
        or any(
            holders[name_key(each.path.name)] > 1 or names_a_diagnosis(each.path.name) for each in children
        )
    ]
    if nested:
        first, *others = nested
        such_as = ", ".join([*dict.fromkeys(child.path.name for child in inner[first])][:3])
        whole = Path(os.path.commonpath([child.path.parent for child in inner[first]]))
        log.warn(
            "nested_classes",
            first.path.parent,
            f"{first.path.name!r} is read as one class, and its subfolders ({such_as}) as more photos of it"
            + (f"; so are {len(others)} more like it" if others else "")
            + f". If the subfolders are the classes, give {whole} as a farm, or move "
            "them beside the other classes.",
        )
    return nested


def _possible_classes(folder: Folder, lone: bool) -> list[Folder]:
    """Its subfolders with names that could be classes, if they hold most of its photos."""
    children = list(_named_below(folder, lone))
    if names_a_diagnosis(folder.path.name):  # such as rust/mild and rust/severe
        children = [child for child in children if names_a_diagnosis(child.path.name)]
    return children if sum(len(child.all_photos()) for child in children) > len(folder.photos) else []


def _named_below(folder: Folder, lone: bool) -> Iterator[Folder]:
    """Looking through those that are named for splits, dates or photos in general, and through wrappers."""
    for child in (children := folder.nonempty()):
        name, wraps = child.path.name, len(children) == 1 and not child.photos
        # Under one class of several, numbers are likelier to be plants or plots.
        numbered = name.isdigit() and not lone
        if wraps or numbered or names_no_class(name) or name_key(name) == name_key(folder.path.name):
            yield from _named_below(child, lone)
        else:
            yield child


def _warn_of_masks(classes: Sequence[Folder], log: ScanLog) -> bool:
    """Whether a folder has a picture of flat colours for most of another's photos."""
    if len(classes) > _MOST_MASK_FOLDERS:
        return False
    stems = {each: {_number_or_stem(path): path for path in each.all_photos()} for each in classes}
    for photos, masks in permutations(classes, 2):
        if names_a_diagnosis(masks.path.name) and "mask" not in name_key(masks.path.name):
            continue
        shared = sorted(stems[photos].keys() & stems[masks].keys())
        if 2 * len(shared) > len(stems[masks]) and all(
            _is_flat(stems[masks][stem]) and _is_flat(stems[photos][stem]) is False for stem in shared[:3]
        ):
            log.warn(
                "masks_as_class",
                masks.path,
                f"read as a class, but it seems to hold the masks of {photos.path.name!r}. To learn the "
                "outlines, call the two folders images and masks.",
            )
            return True
    return False


def _number_or_stem(path: Path) -> str:
    """Equal for leaf_7.jpg and mask_7.png."""
    return ".".join(re.findall(r"\d+", path.stem)) or path.stem.lower()


def _is_flat(path: Path) -> bool | None:
    """None if it cannot be read."""
    try:
        picture = decode(read_bytes(path), 8 * _SIDE).resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
    except UnreadablePhoto:
        return None
    if path.suffix.lower() in JPEG_SUFFIXES:  # it blurs all edges, so only black and white can be told
        pixels = np.asarray(picture)
        return bool(((pixels.max(axis=2) < 16) | (pixels.min(axis=2) > 239)).mean() > 0.99)
    return picture.getcolors(_MOST_MASK_COLOURS) is not None
