"""Masks as pictures: in a folder beside that of the photos, as in Pascal VOC, or beside each photo."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from leafcoop.data.labels import name_key, read_text
from leafcoop.data.lists import MAX_LIST_BYTES, SPLIT_NAMES, SPLITS, Split, file_key, split_named
from leafcoop.data.masks.annotations import is_labelme_export
from leafcoop.data.masks.legends import legend_of, usually_drawn_on
from leafcoop.data.masks.pairing import pair
from leafcoop.data.masks.source import UPRIGHT, Layout, Masked, MaskSource
from leafcoop.data.tree import IMAGE_FOLDERS, Folder, ScanLog
from leafcoop.errors import LeafcoopError, printable

_PHOTO_FOLDERS = (*sorted(IMAGE_FOLDERS), "imgdir")
# In order of preference, for a folder that holds several.
_MASK_FOLDERS = (
    *("segmentationclasspng", "segmentationclass", "masks", "mask", "labels", "annotations"),
    *("label", "annotation", "anndir", "segmentations", "segmentation", "groundtruth", "gt"),
)
_BESIDE = re.compile(r"(.+)[ _.-](?:mask|label|seg|gt)")

_FolderPair = tuple[Split | None, Folder, Folder]
"""A split, its photos and their masks."""


def find_folder_pairs(folder: Folder) -> Layout | None:
    if not (pairs := [each for each in _folder_pairs(folder) if each[2].all_photos()]):
        return None
    names = (f"{photos.path.name}/ beside {masks.path.name}/" for _, photos, masks in pairs)
    return Layout(printable(" and ".join(names)), partial(_read_folder_pairs, folder, pairs))


def find_empty_mask_folder(folder: Folder) -> Layout | None:
    pairs = _folder_pairs(folder)
    return Layout("no masks", partial(_refuse_empty, folder, pairs[0]), has_masks=False) if pairs else None


def _refuse_empty(folder: Folder, empty: _FolderPair, log: ScanLog) -> list[Masked]:
    raise LeafcoopError(
        printable(f"{folder.path} holds {empty[1].path.name}/ beside {empty[2].path.name}/, ")
        + "but no mask is in it. Export PNG masks, or outlines as COCO, LabelMe, Label Studio or YOLO files. "
        "XML is not read."
    )


def find_masks_beside(folder: Folder) -> Layout | None:
    if is_labelme_export(folder):
        return Layout("LabelMe's exported masks", partial(_read_labelme_export, folder))
    masks = masks_beside(folder)
    return Layout("a mask beside each photo", partial(_read_beside, folder, masks)) if masks else None


def _read_labelme_export(folder: Folder, log: ScanLog) -> list[Masked]:
    source = MaskSource(folder.path / "label.png", legend_of(folder, log), drawn_on=UPRIGHT)
    return [(folder.path / "img.png", None, source)]


def _read_beside(folder: Folder, masks: set[Path], log: ScanLog) -> list[Masked]:
    legend, drawn_on = legend_of(folder, log), usually_drawn_on(folder)
    paired = pair(sorted({*folder.photos} - masks), folder.path, sorted(masks), folder.path, log)
    return [(photo, None, MaskSource(mask, legend, drawn_on=drawn_on)) for photo, mask in paired.items()]


def _folder_pairs(folder: Folder) -> list[_FolderPair]:
    """images/ with masks/, and train_images/ or train/ with train_masks/."""
    by_key = {name_key(child.path.name): child for child in folder.folders}
    pairs = []
    for prefix in ("", *SPLIT_NAMES):
        photos = [by_key[prefix + key] for key in (*_PHOTO_FOLDERS, "") if prefix + key in by_key]
        masks = [by_key[prefix + key] for key in _MASK_FOLDERS if prefix + key in by_key]
        drawn = [each for each in masks if each.all_photos()]
        if photos and (drawn or (masks and not prefix)):
            pairs.append((split_named(prefix), photos[0], (drawn or masks)[0]))
    return pairs


def mask_folders(folder: Folder) -> list[Folder]:
    """Those in use, and those of other kinds, such as VOC's SegmentationObject."""
    if not (pairs := _folder_pairs(folder)):
        return []
    keys = ((child, name_key(child.path.name)) for child in folder.folders)
    others = [child for child, key in keys if key in _MASK_FOLDERS or key.startswith("segmentation")]
    return [*others, *(masks for _, _, masks in pairs)]


def masks_beside(folder: Folder) -> set[Path]:
    """The a_mask.png beside each a.jpg, in a folder where that is the rule."""
    if is_labelme_export(folder):
        return {photo for photo in folder.photos if photo.name != "img.png"}
    stems = {photo: file_key(photo.stem) for photo in folder.photos}
    masks = {photo: found[1] for photo, stem in stems.items() if (found := _BESIDE.fullmatch(stem))}
    partners = {*masks.values()} & {*stems.values()}
    return set(masks) if 4 * len(partners) > len(stems) and not folder.nonempty() else set()


def _read_folder_pairs(folder: Folder, pairs: Sequence[_FolderPair], log: ScanLog) -> list[Masked]:
    legend, drawn_on, found = legend_of(folder, log), usually_drawn_on(folder), []
    for split, photos, masks in pairs:
        paired = pair(photos.all_photos(), photos.path, masks.all_photos(), masks.path, log)
        for photo, mask in paired.items():
            between = (*photo.relative_to(photos.path).parts[:-1], *mask.relative_to(masks.path).parts[:-1])
            own = split or next(filter(None, map(split_named, between)), None)
            found.append((photo, own, MaskSource(mask, legend, drawn_on=drawn_on)))
    used = [*mask_folders(folder), *(photos for _, photos, _ in pairs), *folder.below("imagesets")]
    log.skip_unused(folder, used)
    return _in_image_sets(folder, found, log)


def _in_image_sets(folder: Folder, found: list[Masked], log: ScanLog) -> list[Masked]:
    """The splits that Pascal VOC's lists give. Those in Main are for other tasks."""
    places = folder.below("imagesets", "segmentation") or folder.below("imagesets")
    lists = [path for place in places for path in place.others if path.suffix.lower() == ".txt"]
    if not any(split_named(path.stem) for path in lists):
        return found
    stems = {file_key(photo.stem) for photo, _, _ in found}
    unpaired = {
        file_key(path.stem) for kind in ("missing_mask", "ambiguous_mask") for path in log.skipped[kind]
    }
    splits: dict[str, Split] = {}
    # A photo in two lists is held out, and trainval.txt adds only those in no other list.
    for path in sorted(lists, key=lambda path: SPLITS.index(split_named(path.stem) or "train")):
        text = read_text(path, MAX_LIST_BYTES, "Save it as UTF-8.") if path.stat().st_size else ""
        for line in filter(None, map(str.strip, text.splitlines())):
            first = Path(line.split()[0].replace("\\", "/"))
            names = map(file_key, (line, Path(line).stem, first.name, first.stem))
            if stem := next((name for name in names if name in stems or name in unpaired), None):
                splits[stem] = split_named(path.stem) or "train"
            else:
                log.skipped["missing_listed"].append(Path(line))
    log.skipped["missing_listed"] = list(set(log.skipped["missing_listed"]))
    log.skipped["outside_sets"] += [photo for photo, _, _ in found if file_key(photo.stem) not in splits]
    return [(photo, split, mask) for photo, _, mask in found if (split := splits.get(file_key(photo.stem)))]
