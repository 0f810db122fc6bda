"""A farm's photos and their labels, from the way they are laid out on disk. Nothing is decoded here."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from leafcoop.config import Place
from leafcoop.data.class_folders import is_packaging, names_a_diagnosis
from leafcoop.data.corrections import not_yet_read, take_corrections
from leafcoop.data.decisions import Decided, Decision, take_decisions
from leafcoop.data.doubtful_classes import warn_of_doubtful_classes
from leafcoop.data.folder_lists import holds_list, read_lists
from leafcoop.data.labels import name_key
from leafcoop.data.lists import LIST_SUFFIXES, USUAL_COLUMNS, ColumnNames, Row, Split, split_named
from leafcoop.data.lists.reading import read_photo_list
from leafcoop.data.masks.layouts import holds_masks, read_masked, without_masks
from leafcoop.data.masks.legends import LABELS_FILE_NAMES
from leafcoop.data.masks.source import MaskSource
from leafcoop.data.masks.tiles import leaking_tiles
from leafcoop.data.own_files import unmarked_results
from leafcoop.data.site import SITE_FILE_NAMES
from leafcoop.data.tree import IMAGE_FOLDERS, Folder, ScanLog, scan
from leafcoop.errors import LeafcoopError, Problem, counted, printable
from leafcoop.progress import announce

_SETTINGS = (*LABELS_FILE_NAMES, *SITE_FILE_NAMES)
_ARCHIVES = (".zip", ".gz", ".tgz", ".tar", ".rar", ".7z")
_CLASS_FOLDERS = "class folders"
_LAYOUT = (
    "A farm is a folder with a subfolder of photos for each class, or a CSV or Excel list of file,label, "
    "or photos with masks or outlines."
)


class NoLabels(LeafcoopError):
    """A folder that can be read, and in which no photo has a label."""


@dataclass(frozen=True, slots=True)
class Photo:
    """A file and its label as typed. The split is "train" at a farm that has no splits."""

    path: Path
    label: str
    split: Split = "train"
    mask: MaskSource | None = None
    """Where its mask is. A photo with a mask has an empty label."""
    checked: tuple[str, ...] = ()
    """The kinds of the audit's findings that a person has found to be no fault of it."""


@dataclass(frozen=True)
class Farm:
    """A farm's photos, sorted by path, and what was skipped on the way."""

    name: str
    photos: tuple[Photo, ...]
    problems: tuple[Problem, ...] = ()
    folder: Path = Path()
    """The farm's folder as given, or the one that holds its list."""
    layouts: tuple[str, ...] = ()
    """A few words for each layout that was read."""
    subfolders: tuple[tuple[str, Path], ...] = ()
    """Each folder of photos inside a class folder, after the label that its photos were given."""

    @property
    def has_masks(self) -> bool:
        """Whether its photos have masks. Either all do or none."""
        return any(photo.mask is not None for photo in self.photos)


def read_farm(path: str | Path, columns: ColumnNames = USUAL_COLUMNS) -> Farm:
    """List a folder of classes, of splits, of photos with masks or with a list, or the list itself."""
    path = _existing(path)
    if path.is_dir():
        farm = _read_tree(path, columns)
    elif path.suffix.lower() in LIST_SUFFIXES:
        found = read_photo_list(path, columns)
        farm = Farm(
            _names(path)[0], (*_photos(found.rows),), (*found.problems,), path.parent, (found.layout,)
        )
    else:
        cure = "Unpack it first. " if path.suffix.lower() in _ARCHIVES else ""
        raise LeafcoopError(f"{printable(path)} is not a folder or a list. {cure}{_LAYOUT}")
    return replace(farm, photos=tuple(sorted(farm.photos, key=lambda p: (p.path.parts, p.label, p.split))))


def read_farms(paths: Iterable[str | Path], columns: ColumnNames = USUAL_COLUMNS) -> list[Farm]:
    return [replace(read_farm(path, columns), name=name) for name, path in named_folders(paths).items()]


def named_folders(paths: Iterable[str | Path]) -> dict[str, Path]:
    """Folders or lists by name. Those whose names clash get their parents' too: `a/train` and `b/train`."""
    given = distinct_farms(map(_existing, paths))
    choices = [_names(path) for path in given]
    while True:
        counts = Counter(names[0] for names in choices)
        clashing = [names for names in choices if counts[names[0]] > 1 and names[1:]]
        if not clashing:
            break
        for names in clashing:
            del names[0]
    return {names[0]: path for path, names in zip(given, choices, strict=True)}


def distinct_farms(paths: Iterable[Path]) -> list[Path]:
    """`paths`, refused if two lead to one place."""
    given: dict[str, Path] = {}
    for path in paths:
        if (real := os.path.realpath(path)) in given:
            raise LeafcoopError(printable(f"{given[real]} and {path} are the same farm. Give it once."))
        given[real] = path
    return list(given.values())


def as_paths(places: Place | Iterable[Place]) -> list[Path]:
    paths = [Path(places)] if isinstance(places, str | os.PathLike) else [Path(place) for place in places]
    if not paths:
        raise LeafcoopError("Name at least one folder or photo.")
    return paths


def find_photos(paths: Iterable[str | Path]) -> list[Path]:
    """Files as given, whatever their suffix, and the photos anywhere under folders; each once, no masks."""
    found: list[Path] = []
    for path in map(_existing, paths):
        log = ScanLog(path)
        photos = _not_left_out(scan(path, log), log) if path.is_dir() else [path]
        announce(log.problems(), "Note: ")
        if not photos:
            raise LeafcoopError(f"{printable(path)} holds no JPEG, PNG, WebP, TIFF, BMP or HEIC photos.")
        found += photos
    return list(dict.fromkeys(found))


def _not_left_out(root: Folder, log: ScanLog) -> list[Path]:
    log.skipped["left_out"] = [path for path, each in take_decisions(root).photos.items() if each.left_out]
    return sorted({*without_masks(root)} - {*log.skipped["left_out"]})


def _existing(place: str | Path) -> Path:
    path = Path(place)
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise LeafcoopError(f"{printable(path)} does not exist. Check the path.") from None
    except OSError as error:
        raise LeafcoopError(f"{printable(path)} cannot be read ({error.strerror}).") from None
    return path


def _names(path: Path) -> list[str]:
    """What a farm can be called, shortest first."""
    # Not resolve(): a link called `north` is the farm north, wherever it leads.
    whole = Path(os.path.abspath(path))  # noqa: PTH100
    parts = (whole if path.is_dir() else whole.with_suffix("")).parts[1:]
    return [*(printable("/".join(parts[-count:])) for count in range(1, len(parts) + 1)), printable(whole)]


def _read_tree(path: Path, columns: ColumnNames) -> Farm:
    log = ScanLog(path, columns)
    root = scan(path, log)
    decided = take_decisions(root)
    photos, subfolders = _laid_out(root, log)
    if any(photo.mask for photo in photos):
        # Such as class folders in a test/ beside a train/ with masks.
        log.skipped["missing_mask"] += [photo.path for photo in photos if not photo.mask]
        leaks = leaking_tiles([(p.path, p.split, p.mask.tile) for p in photos if p.mask and p.mask.tile])
        log.skipped["overlapping_tile"] += leaks
        photos = [photo for photo in photos if photo.mask and photo.path not in leaks]
        log.skipped["missing_mask"] += log.skipped["loose_photo"]
        log.skipped["loose_photo"] = []
    if decided.has_list:
        photos = _as_decided(photos, decided, log)
    log.files_read.update(other for other in root.others if other.name.lower() in _SETTINGS)
    others = [other for folder in root.walk() for other in folder.others if other not in log.files_read]
    log.skipped["not_a_photo"] += [other for other in others if other.suffix.lower() not in _ARCHIVES]
    archives = [other for other in others if other.suffix.lower() in _ARCHIVES]
    log.warnings += counted("archive", "Skipped archives; unpack any that hold further photos", archives)
    not_empty = {*log.skipped["unreadable_folder"], *(file.parent for file in log.files_read)}
    log.skipped["empty_class"] = list({*log.skipped["empty_class"]} - not_empty)
    log.warnings += unmarked_results([photo.path for photo in photos])
    if not photos:
        reasons = "".join(f" {problem.message.removesuffix('.')}." for problem in log.problems())
        if any(each.suffix.lower() in LIST_SUFFIXES for each in log.skipped["own_output"]):
            reasons += " If a person has checked that table, give it as the farm, with --label-column."
        raise NoLabels(f"{printable(path)} holds no labelled photos. {_LAYOUT}{reasons}")
    return Farm(
        _names(path)[0],
        tuple(photos),
        tuple(log.problems()),
        path,
        (*dict.fromkeys(log.layouts),),
        subfolders,
    )


def _laid_out(root: Folder, log: ScanLog) -> tuple[list[Photo], tuple[tuple[str, Path], ...]]:
    # Among photos with masks, a correction is a photo like any other, and needs a mask.
    has_masks = holds_masks(root, or_below=True)
    corrections = [] if has_masks else take_corrections(root, log)
    photos = _read_folder(root, None, log)
    subfolders = _subfolders(photos, root.path) if _CLASS_FOLDERS in log.layouts else ()
    if not has_masks:
        photos += _photos(not_yet_read(corrections, root, {photo.path: photo.label for photo in photos}, log))
    return photos, subfolders


def labels_as_laid_out(folder: Path) -> tuple[dict[Path, str], bool]:
    """Each photo's label without the folder's own decisions, or "", and whether the photos have masks."""
    log = ScanLog(_existing(folder))
    root = scan(folder, log)
    decided, labels = take_decisions(root, own=False), dict.fromkeys(without_masks(root), "")
    photos = _laid_out(root, log)[0]
    labels |= {photo.path: photo.label for photo in photos if photo.path in labels}
    for path in labels if decided.photos or decided.no_classes else ():
        labels[path] = decided.label_of(path, labels[path], ())
    out = {path for path, each in decided.photos.items() if each.left_out}
    return {path: label for path, label in labels.items() if path not in out}, any(
        photo.mask for photo in photos
    )


def _as_decided(photos: list[Photo], decided: Decided, log: ScanLog) -> list[Photo]:
    """Once a folder has decisions, one such as `DCIM` holds photos that still wait for theirs."""
    chosen, has_masks = {each.label for each in decided.photos.values()}, any(each.mask for each in photos)
    log.skipped["left_out"] = [path for path, each in decided.photos.items() if each.left_out]
    log.skipped["missing_decided"] = decided.missing
    for path in () if has_masks else decided.photos.keys() - {photo.path for photo in photos}:
        splits = map(split_named, path.relative_to(log.farm).parent.parts)
        photos.append(Photo(path, "", next(filter(None, splits), "train")))
    waiting = [*log.skipped["loose_photo"], *log.skipped["unlisted_photo"]]
    log.skipped["loose_photo"], log.skipped["unlisted_photo"], kept = [], [], []
    for photo in photos:
        decision = decided.photos.get(photo.path, Decision())
        label = "" if photo.mask else decided.label_of(photo.path, photo.label, chosen)
        if label or (photo.mask and not decision.left_out):
            kept.append(replace(photo, label=label, checked=decision.checked))
        else:
            waiting.append(photo.path)
    log.skipped["undecided_photo"] = [*{*waiting} - {p.path for p in kept} - {*log.skipped["left_out"]}]
    if decided.photos:
        log.layouts.append(f"decisions ({len(decided.photos):,})")
    return kept


def _photos(rows: Iterable[Row], split: Split | None = None) -> list[Photo]:
    return [Photo(row.path, row.label, split or row.split or "train") for row in rows]


def _subfolders(photos: list[Photo], farm: Path) -> tuple[tuple[str, Path], ...]:
    found = set()
    for label, folder in {(photo.label, photo.path.parent) for photo in photos}:
        above = [each for each in (folder, *folder.parents) if farm in each.parents]
        if label in (names := [printable(each.name) for each in above]):
            found |= {(label, each) for each in above[: names.index(label)]}
    return tuple(sorted(found))


def _read_folder(folder: Folder, split: Split | None, log: ScanLog) -> list[Photo]:
    """The photos of a farm's own folder, or of one of its splits."""
    if holds_masks(folder) and not holds_list(folder, log):
        return [
            Photo(path, "", split or own or "train", mask) for path, own, mask in read_masked(folder, log)
        ]
    if rows := read_lists(folder, log):
        return _photos(rows, split)
    children = folder.nonempty()
    log.skipped["loose_photo"] += folder.photos
    log.skipped["empty_class"] += [child.path for child in folder.folders if child not in children]
    splits = [(child, named) for child in children if (named := split_named(child.path.name))]
    classes = [child for child in children if not split_named(child.path.name)]
    # An archive may unpack to test/test/, and the outer folder decides.
    photos = [photo for child, named in splits for photo in _read_folder(child, split or named, log)]
    if split is None and any(named == "train" for _, named in splits):
        log.skipped["outside_splits"] += [child.path for child in classes]
        return photos
    # Beside splits, only a folder that has its own is no class: blast/images/ may lie beside test/.
    if len(classes) == 1 and (_holds_splits if splits else _is_wrapper)(classes[0], log):
        return photos + _read_folder(classes[0], split, log)
    if splits and classes and split is None:
        log.warn("classes_beside_splits", folder.path, "with no train folder, the others are its classes")
    warn_of_doubtful_classes(folder, classes, log)
    log.layouts += [_CLASS_FOLDERS] if classes else []
    return photos + [photo for child in classes for photo in _read_class(child, split, log)]


def _is_wrapper(folder: Folder, log: ScanLog) -> bool:
    """Whether a lone folder is packaging. It may instead be a one-class farm's `blast/`, over `2024/`."""
    key = name_key(folder.path.name)
    # Windows unpacks north.zip to north/north/.
    packaging = key == name_key(_names(folder.path.parent)[0]) or is_packaging(folder.path.name)
    inner = [names_a_diagnosis(child.path.name) for child in _innermost(folder).nonempty()]
    over_diagnoses = 1 < len(inner) <= 2 * sum(inner)
    return (
        key in IMAGE_FOLDERS
        or holds_list(folder, log)
        or _holds_splits(folder, log)
        or bool(folder.nonempty() and packaging)
        or (over_diagnoses and not folder.photos and not names_a_diagnosis(folder.path.name))
        or holds_masks(folder, or_below=True)
    )


def _holds_splits(folder: Folder, log: ScanLog) -> bool:
    """Splits with classes of their own, unlike blast/train/a.jpg."""
    children = _innermost(folder).nonempty()
    return any(
        split_named(each.path.name) and (each.nonempty() or holds_list(each, log)) for each in children
    )


def _innermost(folder: Folder) -> Folder:
    """Of set/set/ or set/photos/."""
    names = [child.path.name for child in folder.nonempty()]
    if folder.photos or len(names) != 1:
        return folder
    repeats = name_key(names[0]) == name_key(folder.path.name)
    return _innermost(folder.nonempty()[0]) if repeats or is_packaging(names[0]) else folder


def _read_class(folder: Folder, split: Split | None, log: ScanLog) -> list[Photo]:
    label = printable(folder.path.name)
    photos = [Photo(path, label, split or "train") for path in folder.photos]
    for child in folder.folders:
        # blast/test/ is held out just as test/blast/ is.
        below = split or split_named(child.path.name) or "train"
        photos += [Photo(path, label, below) for path in child.all_photos()]
    kept = set(without_masks(folder))
    log.skipped["unused_mask"] += [photo.path for photo in photos if photo.path not in kept]
    return [photo for photo in photos if photo.path in kept]
