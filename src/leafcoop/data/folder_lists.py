"""Which files in a farm's folder are its lists of photos."""

import os
from dataclasses import replace
from pathlib import Path

from leafcoop.data.labels import name_key
from leafcoop.data.lists import Row, read_list, split_named
from leafcoop.data.tree import IMAGE_FOLDERS, Folder, ScanLog
from leafcoop.errors import LeafcoopError, Problem, printable


def holds_list(folder: Folder, log: ScanLog) -> bool:
    return bool(_try_lists(folder, log)[0])


def _try_lists(
    folder: Folder, log: ScanLog
) -> tuple[dict[Path, tuple[list[Row], list[Problem]]], dict[Path, str]]:
    lists, refused = {}, {}
    for path in folder.others:
        if path.suffix.lower() in (".csv", ".tsv"):
            try:
                lists[path] = read_list(path, log.columns)
            except LeafcoopError as error:
                refused[path] = str(error)
    return lists, refused


def read_lists(folder: Folder, log: ScanLog) -> list[Row]:
    """The photos that the folder's CSV lists name; none if it has no list."""
    lists, refused = _try_lists(folder, log)
    log.files_read |= {*lists, *refused}
    # A spreadsheet of notes may lie beside class folders. With no such folders, it was meant as the list.
    if refused and not lists and all(name_key(f.path.name) in IMAGE_FOLDERS for f in folder.nonempty()):
        raise LeafcoopError(next(iter(refused.values())))
    for path, reason in refused.items():
        log.warnings.append(Problem("unused_list", f"Not used as a list: {reason}", (printable(path),)))
    if len(lists) > 1 and not all(split_named(path.stem) for path in lists):
        raise LeafcoopError(
            printable(f"{folder.path} holds several lists: {', '.join(path.name for path in lists)}. ")
            + "Give the one to use as the farm, or call them train.csv, val.csv and test.csv."
        )
    photos: list[Row] = []
    for path, (rows, problems) in lists.items():
        photos += [replace(row, split=row.split or split_named(path.stem)) for row in rows]
        log.layouts.append(f"the list {printable(path.name)}")
        log.warnings += problems
    if photos:
        listed = {os.path.realpath(photo.path) for photo in photos}
        unlisted = [path for path in folder.all_photos() if os.path.realpath(path) not in listed]
        log.skipped["unlisted_photo"] += unlisted
    return photos
