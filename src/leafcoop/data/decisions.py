"""The list of what a person has decided about a folder's photos. It overrules the folder's own layout."""

import csv
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from leafcoop.atomic import retry_while_in_use, write_atomically
from leafcoop.data.class_folders import names_no_class
from leafcoop.data.labels import name_key
from leafcoop.data.lists import MAX_LIST_BYTES, as_csv, inert
from leafcoop.data.tables import read_sheets
from leafcoop.data.tree import Folder
from leafcoop.errors import LeafcoopError, printable

FILE_NAME = "leafcoop-decisions.csv"
WRONG_LABEL = "likely_wrong_label"
"""The kind of finding that is about the label, so its check lapses when that changes."""
_HEADINGS = ("file", "label", "left out", "checked")
_HOW_TO_SAVE = 'In Excel, choose Save As with the type "CSV UTF-8", and keep its name.'
_NO = {"", "no", "n", "false", "0"}
_YES = {"yes", "y", "true", "1", "x"}
UNLISTABLE = re.compile("[\\\\\n\r\v\f\x1c-\x1e\x85\u2028\u2029\ud800-\udfff]")
"""The readers of lists take a backslash for a slash, and read one line of UTF-8 for a row."""


@dataclass(frozen=True, slots=True)
class Decision:
    """About a photo. About a folder, whose name ends in a slash, it says that the name is no class."""

    label: str = ""
    left_out: bool = False
    checked: tuple[str, ...] = ()
    """The kinds of the audit's findings that a person has looked at, and found to be no fault."""


def read_decisions(folder: Path) -> dict[str, Decision]:
    """By each file's path from `folder`, with slashes. The list may have been through a spreadsheet."""
    if not (path := folder / FILE_NAME).exists():
        return {}
    (sheet,) = retry_while_in_use(lambda: read_sheets(path, MAX_LIST_BYTES, _HOW_TO_SAVE))
    for delimiter, top in sheet.tops():
        for start, cells in top:
            if {"file", "label"} <= set(keys := [*map(name_key, cells)]):
                try:
                    return _decisions(keys, ((n, row) for n, row in sheet.lines(delimiter) if n > start))
                except (csv.Error, ValueError) as error:
                    raise LeafcoopError(printable(f"{path}: {error}.")) from None
    raise LeafcoopError(printable(f"{path} needs the headings {', '.join(_HEADINGS)}. Put them back."))


def write_decisions(folder: Path, decisions: Mapping[str, Decision]) -> None:
    labels = {label: inert(label) for label in {each.label for each in decisions.values()}}
    rows = (
        (
            name if name[0].isalnum() else f"./{name}",
            labels[each.label],
            "yes" * each.left_out,
            " ".join(each.checked),
        )
        for name, each in decisions.items()
    )
    write_atomically(folder / FILE_NAME, as_csv([_HEADINGS, *rows]))


def _decisions(keys: list[str], lines: Iterable[tuple[int, list[str]]]) -> dict[str, Decision]:
    found: dict[str, Decision] = {}
    headings = [*map(name_key, _HEADINGS)]
    for number, cells in lines:
        row = dict(zip(keys, cells, strict=False))
        file, label, out, checked = (row.get(heading, "") for heading in headings)
        if (out := out.lower()) not in _NO and out not in _YES:
            raise ValueError(f"row {number} has {out!r} under 'left out'. Write yes, or nothing")
        if not (name := file.replace("\\", "/").removeprefix("./")):
            raise ValueError(f"row {number} names no file")
        decision = Decision(label, out in _YES, tuple(checked.split()))
        if found.setdefault(name, decision) != decision:
            raise ValueError(f"row {number} decides otherwise about {name} than an earlier row. Keep one")
    return found


@dataclass(frozen=True)
class Decided:
    """All the decisions that bear on a farm."""

    photos: dict[Path, Decision]
    no_classes: frozenset[Path]
    missing: list[Path]
    """Files that a list names, and that are not there."""
    has_list: bool

    def label_of(self, photo: Path, laid_out: str, chosen: Collection[str]) -> str:
        """`laid_out` is the label that the layout gives it, and `chosen` are those that decisions give."""
        if (decision := self.photos.get(photo)) and (decision.label or decision.left_out):
            return "" if decision.left_out else decision.label
        if self.no_classes and not self.no_classes.isdisjoint(photo.parents):
            return ""
        return "" if laid_out not in chosen and _names_no_class(laid_out) else laid_out


_names_no_class = lru_cache(maxsize=1024)(names_no_class)


def take_decisions(root: Folder, *, own: bool = True) -> Decided:
    """Take the lists out of the scanned tree. Folders above may have some too. An inner one overrules.

    Unless its `own` list is wanted, only the others are read.
    """
    folders = [each.path for each in root.walk() if each.path / FILE_NAME in each.others]
    folders = [each for each in folders if own or each != root.path]
    for each in root.walk():
        each.others = [path for path in each.others if path.name != FILE_NAME]
    named = {
        folder / name: each for folder in folders for name, each in _with_folders(read_decisions(folder))
    }
    whole, above = root.path.absolute(), dict[Path, Decision | None]()
    for folder in reversed(whole.parents):
        if os.path.isfile(folder / FILE_NAME):  # noqa: PTH113 (it never raises)
            inside, outer = f"{whole.relative_to(folder).as_posix()}/", _with_folders(read_decisions(folder))
            above |= {root.path / n.removeprefix(inside): each for n, each in outer if n.startswith(inside)}
    named = above | named
    photos = {path: each for path, each in named.items() if each}
    present = set(root.all_photos()) if photos else set()
    return Decided(
        photos={path: each for path, each in photos.items() if path in present},
        no_classes=frozenset(named.keys() - photos.keys()),
        missing=sorted(photos.keys() - present),
        has_list=bool(folders or above),
    )


def _with_folders(decisions: Mapping[str, Decision]) -> list[tuple[str, Decision | None]]:
    return [(name, None if name.endswith("/") else each) for name, each in decisions.items()]
