"""Where the masks are, in the layouts that data sets and annotation tools use."""

import re
from collections.abc import Sequence
from pathlib import Path

from leafcoop.data.labels import name_key, read_text
from leafcoop.data.lists import MAX_LIST_BYTES, SPLIT_NAMES, SPLITS, Split, file_key, split_named
from leafcoop.data.masks.coco import coco_files, read_coco
from leafcoop.data.masks.legends import legend_of
from leafcoop.data.masks.pairing import pair
from leafcoop.data.masks.source import Masked, MaskSource
from leafcoop.data.masks.tiles import holds_tiles, read_tiles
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


def holds_masks(folder: Folder, or_below: bool = False) -> bool:
    """Whether the folder is laid out for masks; with `or_below`, also through lone wrappers and splits."""
    if holds_tiles(folder) or _folder_pairs(folder) or _masks_beside(folder) or coco_files(folder):
        return True
    children = folder.nonempty() if or_below else []
    return any(holds_masks(f, True) for f in children if not children[1:] or split_named(f.path.name))


def read_masked(folder: Folder, log: ScanLog) -> list[Masked]:
    """The photos of a folder that `holds_masks`. Missing partners go into `log`."""
    if holds_tiles(folder):
        return read_tiles(folder, log)
    pairs, masks = _folder_pairs(folder), _masks_beside(folder)
    drawn = masks or any(each.all_photos() for _, _, each in pairs)
    if not drawn and (files := coco_files(folder)):
        return read_coco(folder, files, log)
    if pairs:
        return _read_folder_pairs(folder, pairs, log)
    legend = legend_of(folder, log)
    photos = sorted({*folder.photos} - {*masks})
    paired = pair(photos, folder.path, masks, folder.path, log)
    return [(photo, None, MaskSource(mask, legend)) for photo, mask in paired.items()]


def without_masks(folder: Folder) -> list[Path]:
    """The pictures under a folder that are photos, whether or not each has a mask."""
    if holds_tiles(folder):
        return [photo for rgb in folder.below("images", "rgb") for photo in rgb.all_photos()]
    pairs = _folder_pairs(folder)
    left_out = _mask_folders(folder, pairs) if pairs else []
    masks = set(_masks_beside(folder))
    below = [photo for child in folder.folders if child not in left_out for photo in without_masks(child)]
    return [photo for photo in folder.photos if photo not in masks] + below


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


def _mask_folders(folder: Folder, pairs: Sequence[_FolderPair]) -> list[Folder]:
    """Those in use, and those of other kinds, such as VOC's SegmentationObject."""
    keys = ((child, name_key(child.path.name)) for child in folder.folders)
    others = [child for child, key in keys if key in _MASK_FOLDERS or key.startswith("segmentation")]
    return [*others, *(masks for _, _, masks in pairs)]


def _masks_beside(folder: Folder) -> list[Path]:
    """The a_mask.png beside each a.jpg, in a folder where that is the rule."""
    stems = {photo: file_key(photo.stem) for photo in folder.photos}
    masks = {photo: found[1] for photo, stem in stems.items() if (found := _BESIDE.fullmatch(stem))}
    partners = {*masks.values()} & {*stems.values()}
    return list(masks) if 4 * len(partners) > len(stems) and not folder.nonempty() else []


def _read_folder_pairs(folder: Folder, pairs: Sequence[_FolderPair], log: ScanLog) -> list[Masked]:
    legend, found = legend_of(folder, log), []
    for split, photos, masks in pairs:
        if not masks.all_photos():
            raise LeafcoopError(
                printable(f"{folder.path} holds {photos.path.name}/ beside {masks.path.name}/, ")
                + "but no mask is in it. Export PNG masks or one COCO file: XML, YOLO text and a JSON "
                "file a photo are not read."
            )
        paired = pair(photos.all_photos(), photos.path, masks.all_photos(), masks.path, log)
        for photo, mask in paired.items():
            between = (*photo.relative_to(photos.path).parts[:-1], *mask.relative_to(masks.path).parts[:-1])
            own = split or next(filter(None, map(split_named, between)), None)
            found.append((photo, own, MaskSource(mask, legend)))
    used = [*_mask_folders(folder, pairs), *(photos for _, photos, _ in pairs), *folder.below("imagesets")]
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
