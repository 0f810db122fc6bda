"""The phone page's zip of corrected photos, wherever in a farm it was unpacked.

The zip is `corrected-DATE.zip`, and holds `CLASS/CRC-SIZE.jpg`. Either name is enough to know it by.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from leafcoop.data.class_folders import names_no_class
from leafcoop.data.labels import name_key
from leafcoop.data.lists import Row, Split, split_named
from leafcoop.data.lists.paths import is_correction
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import counted, printable

_UNPACKED = re.compile(r"corrected-\d{4}-\d\d-\d\d.*", re.IGNORECASE)


def take_corrections(folder: Folder, log: ScanLog, split: Split | None = None) -> list[Row]:
    """Remove them from the scanned tree, so that the rest reads as it did before the zip was unpacked."""
    rows: list[Row] = []
    for child in list(folder.folders):
        name, had_photos = child.path.name, bool(child.all_photos())
        by_folder = _UNPACKED.fullmatch(folder.path.name) and not split_named(name)
        by_files = all(map(is_correction, child.photos)) and not names_no_class(name)
        if _UNPACKED.fullmatch(name):  # unpacked without its folders, so the labels are lost
            log.skipped["loose_photo"] += child.photos
            child.photos = []
        elif by_folder or by_files:
            rows += [Row(path, printable(name), split) for path in child.photos]
            child.photos = []
        rows += take_corrections(child, log, split or split_named(name))
        if had_photos and not child.all_photos() and not any(each.others for each in child.walk()):
            folder.folders.remove(child)
    return rows


def not_yet_read(taken: list[Row], root: Folder, labels: Mapping[Path, str], log: ScanLog) -> list[Row]:
    """Those `taken` that no list names, and any that were unpacked among photos that are not read.

    `labels` are those of the photos that the farm's own layout gave.
    """
    among = {
        path
        for folder in root.walk()
        if folder is not root and not names_no_class(folder.path.name)
        for path in folder.photos
        if path not in labels and is_correction(path)
    }
    log.skipped["unlisted_photo"] = [path for path in log.skipped["unlisted_photo"] if path not in among]
    rows = [Row(path, printable(path.parent.name), None) for path in among]
    rows += [row for row in taken if row.path not in labels]
    if rows and all(labels.values()):  # among masks they are skipped
        log.layouts.append(f"corrections from a phone ({len(rows):,})")
        known, folders = set(map(name_key, {*labels.values()})), {path.parent for path in labels}
        new = {row.path.parent for row in rows if name_key(row.label) not in known}
        log.warnings += counted(
            "new_class_from_phone",
            "Read as new classes from a phone. If their photos belong to the class around them, move them up",
            sorted(folder for folder in new if folder.parent in folders),
        )
    return rows
