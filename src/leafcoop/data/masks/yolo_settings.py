"""What a YOLO set says of itself in data.yaml or classes.txt: its classes' names and its splits."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from leafcoop.data.labels import name_key, read_text
from leafcoop.data.labels.files import MAX_LABELS_BYTES
from leafcoop.data.lists import MAX_LIST_BYTES, SPLITS, Split, file_key, split_named
from leafcoop.data.masks.annotations import PhotoIndex, class_name
from leafcoop.data.masks.legends import files_upwards, names_by_index
from leafcoop.data.pictures import UnreadablePhoto, read_bytes
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import LeafcoopError, printable

NAME_FILES = ("classes.txt", "obj.names", "classes.names")

_EXAMPLE = "names: [leaf, rust]"


def settings_files(paths: Iterable[Path]) -> list[Path]:
    """data.yaml, or else the YAML files of other names that list classes."""
    files = [path for path in paths if path.suffix.lower() in (".yaml", ".yml")]
    return [path for path in files if path.stem.lower() == "data"] or [*filter(_lists_names, files)]


def _lists_names(path: Path) -> bool:
    with suppress(UnreadablePhoto):
        return bool(re.search(rb"\bnames\W{0,3}:", read_bytes(path, MAX_LABELS_BYTES).replace(b"\0", b"")))
    return False


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        # This loader leaves every value as text, so a class called no or 007 keeps its name.
        settings = yaml.load(read_bytes(path, MAX_LABELS_BYTES), yaml.BaseLoader)
    except UnreadablePhoto as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None
    except yaml.reader.ReaderError:
        raise LeafcoopError(f"{printable(path)} is not UTF-8 text. Save it with that encoding.") from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(line.strip() for line in str(error).splitlines() if not line.startswith("    "))
        cause = cause.replace('in "<byte string>", ', "at ").rstrip(":")
        raise LeafcoopError(printable(f"{path} is not valid YAML ({cause}). Correct it.")) from None
    if not isinstance(settings, dict):
        raise LeafcoopError(f"{printable(path)} holds no settings. Give it a line such as {_EXAMPLE}")
    return {name_key(key): value for key, value in settings.items()}


def yolo_names(folder: Folder, log: ScanLog) -> dict[int, str]:
    """By number, from the nearest file that gives them. Empty if none does."""
    inside = [path for child in folder.folders for path in child.others if path.name.lower() in NAME_FILES]
    for paths in (folder.others, inside, *files_upwards(folder.path, log)):
        files = {path: _names_in(path) for path in settings_files(paths)}
        lists = [path for path in paths if path.name.lower() in NAME_FILES]
        log.files_read.update(files, lists)
        found = {path: names for path, names in files.items() if names}
        found = found or {path: names_by_index(path) for path in lists}
        for path, names in found.items():
            if names != (first := next(iter(found.items())))[1]:
                raise LeafcoopError(printable(f"{first[0]} and {path} name different classes. Keep one."))
        if found:
            return {number: class_name(name) for number, name in found.popitem()[1].items()}
    return {}


def _names_in(path: Path) -> dict[int, str]:
    settings = _read_settings(path)
    if "kptshape" in settings:
        raise LeafcoopError(f"{printable(path)} describes key points. Export the set with polygons.")
    given, count = settings.get("names"), str(settings.get("nc") or "")
    if not given and count:
        return {}
    entries = (
        given.items() if isinstance(given, dict) else enumerate(given) if isinstance(given, list) else ()
    )
    names = {
        int(number): name
        for number, name in entries
        if re.fullmatch("[0-9]{1,5}", str(number)) and isinstance(name, str) and name.strip()
    }
    if not names or len(names) < len(given or ()):
        raise LeafcoopError(f"{printable(path)} does not list the classes' names. Write them as {_EXAMPLE}")
    if re.fullmatch("[0-9]{1,9}", count) and int(count) != len(names):
        raise LeafcoopError(
            f"{printable(path)} has nc: {count} but {len(names)} names. Correct one of the two."
        )
    return names


def listed_splits(index: PhotoIndex, log: ScanLog) -> dict[Path, Split]:
    """The photos in the folders and lists that the set's own data.yaml gives. One in two is held out."""
    files = settings_files(index.folder.others)
    settings = _read_settings(files[0]) if files else {}
    found: dict[Path, Split] = {}
    training: set[Path] = set()
    for split in SPLITS:
        given = next((value for key, value in settings.items() if split_named(key) == split), "")
        entries = [each for each in (given if isinstance(given, list) else [given]) if isinstance(each, str)]
        photos = {photo for entry in entries for photo in _photos_in(entry, split, index, log)}
        if split == "train":
            training = photos
        elif photos == training:
            continue  # val is required, so a set without one repeats train
        if split == "val" and any(entries) and not photos and "val" not in map(index.split_of, index.photos):
            log.warn("missing_split", files[0], f"val is {entries[0]}, which is not in the farm. Correct it")
        found |= dict.fromkeys(photos, split)
    return found


def _photos_in(entry: str, split: Split, index: PhotoIndex, log: ScanLog) -> list[Path]:
    """Of the folder or list with the longest end of that path, since its start is often another machine's."""
    root, parts = index.folder, tuple(map(file_key, Path(entry.strip().replace("\\", "/")).parts))
    for at in range(len(parts)):
        places = [root]
        for part in parts[at:-1]:
            places = [child for each in places for child in each.folders if file_key(child.path.name) == part]
        for place in places:
            for child in place.folders:
                # The images/ at the end of a missing valid/images is not the farm's only folder of photos.
                if file_key(child.path.name) == parts[-1] and not any(map(split_named, parts[:at][-1:])):
                    return child.all_photos()
            for path in place.others:
                if file_key(path.name) == parts[-1]:
                    log.files_read.add(path)
                    lines = read_text(path, MAX_LIST_BYTES).splitlines() if path.stat().st_size else []
                    return [photo for line in lines for photo in index.named(line.strip(), split)]
    return []
