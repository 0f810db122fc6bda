"""A co-operative's local names and advice, from a spreadsheet. leafcoop writes no advice."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from pydantic import BaseModel

from leafcoop.data.labels import name_key
from leafcoop.data.tables import Sheet, read_sheets
from leafcoop.errors import LeafcoopError, Problem, counted, printable

MAX_ADVICE_BYTES = 1_000_000

# Most telling first: of `disease,class`, the model's name is under `class`.
_CLASS_HEADERS = ("class", "classname", "classes", "label", "disease", "diseasename", "diagnosis")
_NAME_HEADERS = ("localname", "localnames", "local", "commonname", "displayname", "name")
_UNSURE = ("notsure", "unsure")
_EXAMPLE = "class,local name,advice"


class Entry(BaseModel, frozen=True):
    name: str = ""
    """What farmers call the class; empty where the file does not say."""
    sections: tuple[tuple[str, str], ...] = ()
    """The heading and the text of each other column that is filled in."""


class Advice(BaseModel, frozen=True):
    classes: dict[str, Entry] = {}
    """By the model's spelling."""
    unsure: Entry = Entry()
    """Shown in place of a class's advice when the model is not sure."""


@dataclass(frozen=True)
class _Header:
    line: int
    cells: list[str]
    label: int
    name: int | None
    delimiter: str


def read_advice(path: Path, classes: Sequence[str]) -> tuple[Advice, list[Problem]]:
    """The entries for `classes`, and notes of rows that are not used and of classes without a row."""
    sheets = read_sheets(path, MAX_ADVICE_BYTES)
    known = {name_key(name): name for name in classes}
    try:
        rows = _rows_of_sheets(sheets, {*known, *_UNSURE})
    except (ValueError, csv.Error) as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None
    unsure = [entry for key, (_, entry) in rows.items() if key in _UNSURE and key not in known]
    entries = {name: rows[key][1] for key, name in known.items() if key in rows}
    if not entries and not unsure:
        raise LeafcoopError(
            f"{printable(path)} has no row for a class of this model. Its classes are: {', '.join(classes)}."
        )
    unused = [typed for key, (typed, _) in rows.items() if key not in known and key not in _UNSURE]
    missing = [name for name in classes if name not in entries]
    return Advice(classes=entries, unsure=unsure[0] if unsure else Entry()), [
        *counted("unused_advice", f"Rows of {printable(path)} that name no class of the model", unused),
        *counted("missing_advice", f"Classes with no row in {printable(path)}", missing),
    ]


def _rows_of_sheets(sheets: list[Sheet], keys: set[str]) -> dict[str, tuple[str, Entry]]:
    """A workbook may have a sheet for each crop, and others that hold no advice."""
    headed = [(sheet, header) for sheet in sheets if (header := _header(sheet))]
    if not headed:
        raise ValueError(f"found no row that heads the columns. Start the file with the row {_EXAMPLE}")
    rows: dict[str, tuple[str, Entry]] = {}
    first_sheets: dict[str, str] = {}
    for sheet, header in headed:
        try:
            found = _rows(sheet, header, keys)
        except ValueError as error:
            raise ValueError(f"on the sheet {sheet.name!r}, {error}" if sheets[1:] else error) from None
        for key, (typed, entry) in found.items():
            if rows.setdefault(key, (typed, entry))[1] != entry and key in keys:
                raise ValueError(
                    f"the sheets {first_sheets[key]!r} and {sheet.name!r} both have a row for {typed!r}. "
                    "Hide the sheet that is not to be used"
                )
            first_sheets.setdefault(key, sheet.name)
    return rows


def _header(sheet: Sheet) -> _Header | None:
    for delimiter, top in sheet.tops():
        for line, cells in top:
            keys = list(map(name_key, cells))
            label, name = (_column(keys, headers) for headers in (_CLASS_HEADERS, _NAME_HEADERS))
            # Advice has spaces of its own.
            if label is not None and sum(map(bool, keys)) > 1 and delimiter != " ":
                return _Header(line, cells, label, name, delimiter)
    return None


def _column(keys: list[str], headers: Sequence[str]) -> int | None:
    return next((keys.index(header) for header in headers if header in keys), None)


def _rows(sheet: Sheet, header: _Header, keys: set[str]) -> dict[str, tuple[str, Entry]]:
    """The class as typed and its entry, by `name_key`."""
    rows: dict[str, tuple[str, Entry]] = {}
    first_lines: dict[str, int] = {}
    for line, cells in sheet.lines(header.delimiter):
        if line <= header.line or cells == header.cells:
            continue
        cells += [""] * (len(header.cells) - len(cells))
        _check_row(line, cells, header, keys)
        typed, entry = cells[header.label], _entry(cells, header)
        key = name_key(typed)
        if rows.setdefault(key, (typed, entry))[1] != entry:
            raise ValueError(
                f"lines {first_lines[key]} and {line} are both for {typed!r}. Join them into one"
            )
        first_lines.setdefault(key, line)
    return rows


def _check_row(line: int, cells: list[str], header: _Header, keys: set[str]) -> None:
    """Advice that is cut short, or shown for the wrong disease, does harm. So nothing here is guessed."""
    for at, (heading, cell) in enumerate(zip_longest(header.cells, cells, fillvalue="")):
        # An unclosed quote swallows the rows below it.
        below = [each.split(header.delimiter) for each in cell.splitlines()[1:] if header.delimiter]
        if any(parts[max(header.label, 1) :] and name_key(parts[header.label]) in keys for parts in below):
            raise ValueError(f"a cell on line {line} runs into the rows below it. Close its quote")
        if cell and not heading and not (at < header.label and cell.isdigit()):
            quotes = (
                f", or put quotes around text that holds {header.delimiter!r}" if header.delimiter else ""
            )
            raise ValueError(
                f"line {line} has {cell[:30]!r} in a column with no heading. Head the column{quotes}"
            )
    if not cells[header.label]:
        raise ValueError(f"line {line} names no class. Give each class one row, with no merged cells")


def _entry(cells: list[str], header: _Header) -> Entry:
    texts = [unicodedata.normalize("NFC", re.sub("\r\n?", "\n", cell)) for cell in cells]
    return Entry(
        name="" if header.name is None else " ".join(texts[header.name].split()),
        sections=tuple(
            (heading, texts[at])
            for at, heading in enumerate(header.cells)
            if heading and texts[at] and at not in (header.label, header.name)
        ),
    )
