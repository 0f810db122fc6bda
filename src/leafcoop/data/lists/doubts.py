"""Signs that a list, though it can be read, does not mean what it is read as."""

import re
from collections.abc import Iterator, Sequence, Set
from itertools import islice
from pathlib import Path, PureWindowsPath

from leafcoop.data.labels import name_key
from leafcoop.data.lists.columns import DIAGNOSIS_COLUMNS, ColumnNames, Columns, holds_own_guesses
from leafcoop.data.lists.headings import Table
from leafcoop.data.lists.paths import FileFinder, is_correction, is_photo_name
from leafcoop.errors import Problem, counted, printable

_SAMPLE = 200
_CORRECTIONS_DEPTH = 4  # as in train/corrected-DATE/corrected-DATE/rust
_BOX_HEADINGS = ({"xmin", "ymin"}, {"x1", "y1"}, {"xcenter", "ycenter"}, {"x", "y", "w", "h"}, {"bbox"})
_NUMBER = r"[0-9]+([.,][0-9]+)?(e-[0-9]+)? ?%?"
_SHARE = r"[01]([.,][0-9]+)?|[0-9.]+e-[0-9]+"


def guesses_in(path: Path, table: Table, named: ColumnNames) -> str:
    """What the labels are, if no person gave them."""
    if holds_own_guesses(table, named):
        return "a model's own guesses, from leafcoop diagnose"
    if re.fullmatch(r".*samplesub.*|submission(format|example|template|sample)?", name_key(path.stem)):
        return "a competition's placeholders or answers"
    return ""


def unread_columns(table: Table, columns: Columns, finder: FileFinder) -> Iterator[str]:
    """What the other columns say of the reading."""
    if any(map({*table.keys}.issuperset, _BOX_HEADINGS)):
        yield (
            "its rows are boxes. The boxes are not used: each gives its class to the whole photo, so a photo "
            "may get several. If that is wrong, list each photo once"
        )
    read = {columns.file, columns.label, columns.split, *columns.classes}
    listed = {PureWindowsPath(cell).stem for cell in table.values(columns.file)}
    for at in (at for at in range(table.width) if at not in read):
        title, sample = table.title(at), list(islice(table.values(at), _SAMPLE))
        # `guesses_in` knows which column of the table from `diagnose` holds its guesses.
        if _is_confidence(name_key(title), sample) and not {*table.keys} >= DIAGNOSIS_COLUMNS:
            yield (
                f"labels beside {title!r} are likely a model's guesses. Unless a person has checked them, do "
                "not learn from them or score against them"
            )
        more = (cell for cell in sample if is_photo_name(cell) and PureWindowsPath(cell).stem not in listed)
        if "mask" not in name_key(title) and any(map(finder.find, more)):
            yield (
                f"the photos under {title!r} are not read, only those under {table.title(columns.file)!r}. "
                "Give each photo a row of its own"
            )


def _is_confidence(key: str, cells: list[str]) -> bool:
    """A score from 1 to 5 is more likely a person's, of severity."""
    if re.search("confidence|probabili|^(conf|proba?)$", key):
        return bool(cells) and all(re.fullmatch(_NUMBER, cell) for cell in cells)
    shares = "score" in key and all(re.fullmatch(_SHARE, cell) for cell in cells)
    return shares and not all(map(str.isdigit, cells))


def contradictions(path: Path, rows: Sequence[tuple[Path, str]], finder: FileFinder) -> list[Problem]:
    """Of photos that lie in the folder of one of the list's classes, and are listed under another."""
    classes = {name_key(label) for _, label in rows}
    photos = []
    for photo, label in rows:
        folders = classes.intersection(map(name_key, finder.folders_of(photo)))
        if folders and name_key(label) not in folders:
            photos.append(photo)
    what = f"{printable(path)} is followed for photos that lie in the folder of another class"
    return counted("list_against_folders", what, photos)


def unread_corrections(path: Path, listed: Set[Path], flag: str, finder: FileFinder) -> list[Problem]:
    """Of the phone page's corrections near a list that is given as the farm."""
    if not any(map(finder.folders_of, listed)) and finder.root not in {photo.parent for photo in listed}:
        return []  # the list lies apart from its photos, so its folder is not the farm's
    what = (
        f"Skipped corrections from a phone, which {printable(path.name)} does not list. To learn from them "
        f"too, give the folder {printable(finder.root)} as the farm, with {flag}"
    )
    near = (file for file in finder.files(_CORRECTIONS_DEPTH) if file not in listed)
    left = [file for file in near if is_correction(file) and file.parent != finder.root]
    return counted("unread_corrections", what, left)
