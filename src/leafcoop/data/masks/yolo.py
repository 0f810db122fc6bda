"""YOLO's layout: a text file of polygons for each photo, in shares of the upright photo's size."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from leafcoop.data.labels import name_key, read_text
from leafcoop.data.lists import SPLITS, Split, file_key, split_named
from leafcoop.data.masks.annotations import (
    UPLOAD_PREFIX,
    Annotated,
    Outlines,
    PhotoIndex,
    masks_of,
    refuse_only_boxes,
    report_unreadable,
)
from leafcoop.data.masks.shapes import Shape, polygons
from leafcoop.data.masks.source import Layout, Masked
from leafcoop.data.masks.yolo_settings import NAME_FILES, listed_splits, settings_files, yolo_names
from leafcoop.data.tree import IMAGE_FOLDERS, Folder, ScanLog
from leafcoop.errors import LeafcoopError, counted, printable

MAX_LABEL_BYTES = 50_000_000

_LABEL_FOLDERS = ("labels", "label", "annotations", "annotation")
_SNIFFED_BYTES = 1 << 16
_CLASS = rb"(?m)^[^\w\n]*+[0-9][0-9.e+]*+"
_BOX = re.compile(_CLASS + rb"(?:[ \t,;]++-?[0-9.][0-9.e+-]*+){4}")
# Only shares, so that a drone's readings beside each photo are not taken for outlines.
_POLYGON = re.compile(_CLASS + rb"(?:[ \t,;]++-?(?:[01]?\.[0-9]++|[01]|[0-9.]++e-[0-9]++)(?![0-9.])){6}")
_MARGIN = 0.5
"""How far outside the photo a corner may lie before the numbers are taken for pixels."""

_Place = tuple[str, ...]


def find_yolo(folder: Folder) -> Layout | None:
    """With a data.yaml its files may be anywhere below; without, beside the photos or their folder."""
    labels = [child for child in folder.folders if _is_label_folder(child.path.name)]
    nonempty = folder.nonempty()
    apart = labels or ([] if nonempty[1:] else [child for child in folder.folders if child not in nonempty])
    if settings_files(folder.others):
        places = list(folder.walk())
    else:
        places = [folder, *(place for child in apart for place in child.walk())]
    texts = [path for place in places for path in place.others if path.suffix.lower() == ".txt"]
    stems = {file_key(photo.stem) for photo in folder.all_photos()} if texts else set()
    if not (own := [path for path in texts if {file_key(path.stem), _without_prefix(path)} & stems]):
        own = [path for path in texts if labels and path.parent != folder.path and stems]
    read, boxes = partial(_read_all, folder, places), False
    for head in map(_head, own):
        if _POLYGON.search(head):
            return Layout("YOLO polygons", read)
        boxes = boxes or bool(_BOX.search(head))
    return Layout("YOLO polygons", read, False) if boxes or (own and labels) else None


def _is_label_folder(name: str) -> bool:
    """labels/ or train_labels/."""
    return name_key(name) in _LABEL_FOLDERS or (name_key(name).endswith("labels") and bool(split_named(name)))


def _without_prefix(path: Path) -> str:
    return UPLOAD_PREFIX.sub("", file_key(path.stem))


def _head(path: Path) -> bytes:
    """Without zero bytes, so that a file in another encoding is recognised, and then refused by name."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return re.sub(
                    rb"(?<= [0-9]),(?=[0-9]+\s)", b".", file.read(_SNIFFED_BYTES).replace(b"\0", b"")
                )
    return b""


def _place(path: Path, root: Path) -> _Place:
    """Equal for a photo's folder and that of its label: images/train and labels/train."""
    keys = map(name_key, path.relative_to(root).parts[:-1])
    return tuple(
        split_named(key) or key for key in keys if key not in IMAGE_FOLDERS and key not in _LABEL_FOLDERS
    )


def _read_all(folder: Folder, places: list[Folder], log: ScanLog) -> list[Masked]:
    index, names = PhotoIndex(folder), yolo_names(folder, log)
    splits = listed_splits(index, log)
    texts = [
        path
        for place in places
        for path in place.others
        if path.suffix.lower() == ".txt"
        and path.name.lower() not in NAME_FILES
        and path not in log.files_read
    ]
    photos = _photos_of(texts, index)
    # Such as a README.txt. A label whose photo is gone is reported.
    photos = {path: own for path, own in photos.items() if own or _BOX.search(_head(path))}
    log.files_read.update(photos)
    listed, errors = [], {}
    for path, own in photos.items():
        try:
            split = (index.split_of(own[0]) if own else None) or index.split_of(path)
            listed.append(Annotated(str(path), own, _read(path, names), split))
        except LeafcoopError as error:
            errors[path] = error
    report_unreadable(errors, len(photos), log)
    refuse_only_boxes(listed, folder.path)
    if not names:
        log.warn("unnamed_classes", folder.path, "no data.yaml or classes.txt names its classes. Add one")
    # As in Ultralytics, a photo without a label file has nothing on it, unless its whole folder has none.
    labelled = {photo for own in photos.values() for photo in own}
    folders = {photo.parent for photo in labelled}
    mirrored = {_place(path, folder.path) for path in photos}
    bare = [
        photo
        for photo in index.photos
        if photo not in labelled and (photo.parent in folders or _place(photo, folder.path) in mirrored)
    ]
    found = masks_of([*listed, *(Annotated(str(photo), [photo], ()) for photo in bare)], index, log)
    return _in_splits(found, splits, log)


def _photos_of(texts: list[Path], index: PhotoIndex) -> dict[Path, list[Path]]:
    root = index.folder.path
    by_place: dict[tuple[_Place, str], list[Path]] = defaultdict(list)
    for photo in index.photos:
        by_place[_place(photo, root), file_key(photo.stem)].append(photo)
    places, found = {place for place, _ in by_place}, {}
    with_photos = {child.path.name for child in index.folder.nonempty()}
    for path in texts:
        place, relative = _place(path, root), path.relative_to(root)
        found[path] = by_place[place, file_key(path.stem)] or by_place[place, _without_prefix(path)]
        # A folder of labels that does not mirror the photos'. Not runs/, where a model leaves its guesses.
        if place not in places and relative.parts[0] not in with_photos:
            found[path] = index.with_stem(relative.with_suffix("").as_posix(), index.split_of(path))
    return found


def _in_splits(found: list[Masked], splits: Mapping[Path, Split], log: ScanLog) -> list[Masked]:
    """Where data.yaml says which photos are for training, no other is trained on."""
    complete = "train" in splits.values()
    placed = [(photo, splits.get(photo, split), source) for photo, split, source in found]
    left_out = {
        photo for photo, split, _ in placed if complete and photo not in splits and split not in SPLITS[1:]
    }
    log.warnings += counted(
        "outside_sets", "Skipped photos that data.yaml puts in no split", sorted(left_out)
    )
    return [each for each in placed if each[0] not in left_out]


def _read(path: Path, names: Mapping[int, str]) -> Outlines:
    empty = path.is_file() and not path.stat().st_size
    outlines = []
    for number, line in enumerate(("" if empty else read_text(path, MAX_LABEL_BYTES)).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                outlines.append(_outline(line, names))
            except ValueError as error:
                raise LeafcoopError(f"{printable(path)}, line {number}: {error}.") from None
    return tuple(outlines)


def _outline(line: str, names: Mapping[int, str]) -> tuple[str, Shape | None]:
    # Commas are decimal where nothing else is, as a program writes them in many countries.
    cells = re.split(r"[\s;,]+", (line if "." in line else line.replace(",", ".")).strip(" \t\xa0;,"))
    try:
        kind, *numbers = map(float, cells)
    except ValueError:
        raise ValueError(f"{line[:40]!r} is not a class's number and then pairs of x and y") from None
    if not kind.is_integer() or kind < 0 or (names and int(kind) not in names):
        raise ValueError(f"no class has the number {cells[0][:20]}. Count from 0, and name each class")
    name = names.get(int(kind), f"class {int(kind)}")
    if len(numbers) in (4, 5):  # a fifth is a model's confidence
        return name, None
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(f"{len(numbers)} numbers follow the class, and a polygon has three or more pairs")
    if not all(-_MARGIN <= each <= 1 + _MARGIN for each in numbers):
        raise ValueError("give each corner as shares of the photo's width and height, from 0 to 1")
    return name, polygons([numbers], (1, 1))
