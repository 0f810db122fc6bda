"""Whether a list takes the place of folders that may be classes, and what the user is told either way."""

from collections.abc import Iterable
from pathlib import Path

from leafcoop.data.class_folders import names_no_class
from leafcoop.data.labels import name_key
from leafcoop.data.lists import LIST_SUFFIXES, USUAL_COLUMNS, PhotoList, split_named
from leafcoop.data.lists.choice import CSV_SUFFIXES
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import printable


def class_folders_in(folder: Folder) -> set[str]:
    """The paths to its photos, without folders named for a split, a date, a visit or photos in general."""
    found = set()
    for child in folder.nonempty():
        below = class_folders_in(child)
        if names_no_class(name := child.path.name):
            found |= below
        else:
            found |= {f"{name}/{each}" for each in below} or {name}
    return found


def many_photos(folder: Folder) -> int:
    """How many photos a list names at least, where notes name fewer."""
    return min(10, sum(len(each.photos) for each in folder.walk()) // 2 + 1)


def replaces_folders(found: PhotoList, folder: Folder, log: ScanLog) -> bool:
    """Rows are counted by their text, so that a missing file does not change which file is the list."""
    classes = class_folders_in(folder)
    if not classes or is_plain(found, folder) or is_pointed_to(found, log):
        return True
    # Users rely on a CSV of photos and one other column being the list. A lone folder is seldom a class.
    two_columns = is_own_csv(found.path, folder) and found.columns.label is not None
    lone = len(classes) == 1 and len(found.labels) > 1
    return (two_columns or lone) and found.labels.total() >= many_photos(folder)


def how_to_use(found: PhotoList, folder: Folder) -> str:
    if found.lacks:
        return f"{printable(found.path)}: {found.lacks}. For its labels, give {found.flag}."
    agrees = all(name_key(row.label) in map(name_key, row.path.parent.parts) for row in found.rows)
    holds = "repeats the folders' labels" if agrees else f"seems to hold labels ({first_few(found.labels)})"
    can_be_given = found.path.parent == folder.path and found.path.suffix.lower() in LIST_SUFFIXES
    cure = f"give it as the farm, or add {found.flag}" if can_be_given else f"add {found.flag}"
    return f"{printable(found.path)} {holds}. To use it, {cure}."


def warn_of_doubts(found: PhotoList, folder: Folder, log: ScanLog) -> None:
    labels = {name_key(row.label) for row in found.rows}
    if split_named(found.path.stem) == "test" and len(labels) == 1 and len(found.rows) >= 10:
        log.warn("doubtful_labels", found.path, "all its labels are one. If it is a placeholder, remove it")
    folders = {name_key(each.path.name) for each in folder.walk()}
    # A lone folder beside a plain list is where its photos are kept.
    classes = class_folders_in(folder)
    if (
        len(classes) > is_plain(found, folder)
        and labels.isdisjoint(folders)
        and not is_pointed_to(found, log)
    ):
        doubt = (
            f"it gives the classes ({first_few(found.labels)}), in place of the folders "
            f"({first_few(classes)}). If it is only notes, move it out of the farm"
        )
        log.warn("list_against_folders", found.path, doubt)


def is_own_csv(path: Path, folder: Folder) -> bool:
    return path.suffix.lower() in CSV_SUFFIXES and path.parent == folder.path


def is_plain(found: PhotoList, folder: Folder) -> bool:
    return is_own_csv(found.path, folder) and not found.columns.guessed


def is_pointed_to(found: PhotoList, log: ScanLog) -> bool:
    return log.columns != USUAL_COLUMNS and not found.lacks


def first_few(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return printable(", ".join(ordered[:3]) + (" and more" if ordered[3:] else ""))
