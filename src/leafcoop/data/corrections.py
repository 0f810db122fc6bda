"""The phone page's zip of corrected photos, wherever in a farm it was unpacked.

The zip is `corrected-DATE.zip`, and holds `CLASS/CRC-SIZE.jpg`. Either name is enough to know it by.
"""

import re
from pathlib import Path

from leafcoop.data.class_folders import names_no_class
from leafcoop.data.lists import Row, Split, split_named
from leafcoop.data.tree import Folder
from leafcoop.errors import printable

_UNPACKED = re.compile(r"corrected-\d{4}-\d\d-\d\d.*", re.IGNORECASE)
_PHOTO = re.compile(r"[0-9a-f]{8}-(\d+)( ?\(\d+\))?\.jpg")


def is_correction(path: Path) -> bool:
    """The size tells it from other tools' uploads, whose names may also start with 8 hex digits."""
    named = _PHOTO.fullmatch(path.name)
    return bool(named and path.is_file() and path.stat().st_size == int(named[1]))


def take_corrections(folder: Folder, split: Split | None = None) -> list[Row]:
    """Remove them from the scanned tree, so that the rest reads as it did before the zip was unpacked."""
    rows: list[Row] = []
    for child in list(folder.folders):
        name, before = child.path.name, len(rows)
        by_folder = _UNPACKED.fullmatch(folder.path.name) and not split_named(name)
        by_files = all(map(is_correction, child.photos)) and not names_no_class(name)
        if (by_folder or by_files) and not _UNPACKED.fullmatch(name):
            rows += [Row(path, printable(name), split) for path in child.photos]
            child.photos = []
        rows += take_corrections(child, split or split_named(name))
        if rows[before:] and not child.all_photos() and not any(each.others for each in child.walk()):
            folder.folders.remove(child)
    return rows
