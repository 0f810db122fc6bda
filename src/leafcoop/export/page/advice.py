"""A co-operative's local names and advice, from a spreadsheet. leafcoop writes no advice."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from pydantic import BaseModel

from leafcoop.data.labels import name_key
from leafcoop.data.tables import Sheet, read_sheets
from leafcoop.errors import LeafcoopError, Problem, counted, printable
from leafcoop.export.page.advice_columns import Column, columns_of, doubts_about
from leafcoop.export.page.languages import ENGLISH, Direction, Language, right_to_left_share

MAX_ADVICE_BYTES = 1_000_000

# Most telling first: of `disease,class`, the model's name is under `class`.
_CLASS_HEADERS = ("class", "classname", "classes", "label", "disease", "diseasename", "diagnosis")
_UNSURE = ("notsure", "unsure")
_EXAMPLE = "class,local name,advice"

Row = dict[Column, str]
"""A class's filled cells."""


class Entry(BaseModel, frozen=True):
    name: str = ""
    """What farmers call the class; empty where the file does not say."""
    sections: tuple[tuple[str, str], ...] = ()
    """The heading and the text of each other column that is filled in."""


class Advice(BaseModel, frozen=True):
    """As it is shown in one language."""

    classes: dict[str, Entry] = {}
    """By the model's spelling."""
    unsure: Entry = Entry()
    """Shown in place of a class's advice when the model is not sure."""
    right_to_left: tuple[str, ...] = ()
    """The texts whose own letters may not show that they run from right to left."""


@dataclass(frozen=True)
class AdviceTable:
    """The file's cells, in all its languages."""

    rows: dict[str | None, Row] = field(default_factory=dict)
    """By the model's spelling of the class. None is for "not sure"."""

    @property
    def headings(self) -> list[str]:
        return [
            *dict.fromkeys(each.heading for row in self.rows.values() for each in row if not each.is_name)
        ]

    def shown_in(self, language: Language) -> Advice:
        entries = {name: _entry(name, row, language) for name, row in self.rows.items()}
        shown = {text for each in entries.values() for text in (each.name, *(t for _, t in each.sections))}
        directions = {
            column: self._direction(column) for column in {c for r in self.rows.values() for c in r}
        }
        mixed = {
            text
            for row in self.rows.values()
            for column, text in row.items()
            if text in shown and 0 < right_to_left_share(text) < 1 and directions[column] == "rtl"
        }
        return Advice(
            classes={name: entry for name, entry in entries.items() if name is not None},
            unsure=entries.get(None, Entry()),
            right_to_left=tuple(sorted(mixed)),
        )

    def translated_rows(self, language: Language) -> set[str]:
        """The rows of the sheet of words that this file makes needless for a language."""
        entries = {name: _entry(name, row, language) for name, row in self.rows.items()}
        seen = {heading for each in entries.values() for heading, _ in each.sections if heading.isascii()}
        # A heading that only this language's columns have was written for it.
        others = {each.heading for row in self.rows.values() for each in row if not each.is_for(language)}
        named = {_name_row(name) for name, each in entries.items() if each.name}
        return named | {f"heading: {heading}" for heading in self.headings if heading not in seen & others}

    def _direction(self, column: Column) -> Direction:
        """Its language's, or else that of its heading or of most of its cells."""
        if column.language:
            return column.language.direction
        cells = [right_to_left_share(row[column]) > 0 for row in self.rows.values() if column in row]
        return "rtl" if right_to_left_share(column.heading) > 0.5 or 2 * sum(cells) > len(cells) else "ltr"


@dataclass(frozen=True)
class _Header:
    line: int
    cells: list[str]
    label: int
    columns: dict[int, Column]
    delimiter: str


def read_advice(path: Path, classes: Sequence[str]) -> tuple[Advice, list[Problem]]:
    """The entries for `classes` on a page in English, and the notes of `read_table`."""
    table, problems = read_table(path, classes, [ENGLISH])
    return table.shown_in(ENGLISH), problems


def read_table(
    path: Path, classes: Sequence[str], languages: Sequence[Language]
) -> tuple[AdviceTable, list[Problem]]:
    """The rows for `classes`, and notes of unused rows, of classes without one and of doubtful columns."""
    sheets = read_sheets(path, MAX_ADVICE_BYTES)
    known = {name_key(name): name for name in classes}
    try:
        rows = _rows_of_sheets(sheets, {*known, *_UNSURE}, languages)
    except (ValueError, csv.Error) as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None
    unsure = [row for key, (_, row) in rows.items() if key in _UNSURE and key not in known]
    used: dict[str | None, Row] = {name: rows[key][1] for key, name in known.items() if key in rows}
    used |= {None: unsure[0]} if unsure else {}
    if not used:
        raise LeafcoopError(
            f"{printable(path)} has no row for a class of this model. Its classes are: {', '.join(classes)}."
        )
    unused = [typed for key, (typed, _) in rows.items() if key not in known and key not in _UNSURE]
    missing = [name for name in classes if name not in used]
    problems = [
        *counted("unused_advice", f"Rows of {printable(path)} that name no class of the model", unused),
        *counted("missing_advice", f"Classes with no row in {printable(path)}", missing),
        *doubts_about(list(used.values()), printable(path)),
    ]
    for language in languages:
        what = f"Classes whose advice in {printable(path)} is not all in {language.heading}"
        lacking = [name or "not sure" for name, row in used.items() if _borrowed(row, language)]
        problems += counted("untranslated_advice", what, lacking if languages[1:] else [])
    return AdviceTable(used), problems


def _name_row(name: str | None) -> str:
    return "not_sure" if name is None else f"class: {name}"


def _entry(name: str | None, row: Row, language: Language) -> Entry:
    own, plain = (
        [text for column, text in row.items() if column.is_name and wanted(column)]
        for wanted in (lambda column: column.is_for(language), lambda column: column.language is None)
    )
    names = [*own, language.words.get(_name_row(name), ""), *plain]
    marked = [c for c in row if not c.is_name and c.is_for(language)] + _borrowed(row, language)
    replaced = {name_key(column.heading) for column in marked if column.is_for(language)}
    rest = [c for c in row if not c.is_name and not c.language and name_key(c.heading) not in replaced]
    sections = tuple((column.heading, row[column]) for column in marked + rest)
    return Entry(name=next(filter(None, names), ""), sections=sections)


def _borrowed(row: Row, language: Language) -> list[Column]:
    """Advice in another language is better than none: the columns of it that stand in for empty cells."""
    sections = [column for column in row if not column.is_name]
    own = [column for column in sections if column.is_for(language)]
    covered = {name_key(column.heading) for column in sections if not column.language or column in own}
    lenders = [column.language for column in sections if column.language]
    fullest = max(lenders, key=lenders.count, default=None)
    if fullest is None or len(covered) >= lenders.count(fullest):
        return []
    return [c for c in sections if c.is_for(fullest) and name_key(c.heading) not in covered]


def _rows_of_sheets(
    sheets: list[Sheet], keys: set[str], languages: Sequence[Language]
) -> dict[str, tuple[str, Row]]:
    """A workbook may have a sheet for each crop or language, and others that hold no advice."""
    headed = [(sheet, header) for sheet in sheets if (header := _header(sheet, languages))]
    if not headed:
        raise ValueError(f"found no row that heads the columns. Start the file with the row {_EXAMPLE}")
    rows: dict[str, tuple[str, Row]] = {}
    first_sheets: dict[str, str] = {}
    for sheet, header in headed:
        try:
            found = _rows(sheet, header, keys)
        except ValueError as error:
            raise ValueError(f"on the sheet {sheet.name!r}, {error}" if sheets[1:] else error) from None
        for key, (typed, row) in found.items():
            earlier = rows.setdefault(key, (typed, row))[1]
            if {each.language for each in earlier}.isdisjoint(each.language for each in row):
                earlier |= row
            elif not row.items() <= earlier.items() and key in keys:
                raise ValueError(
                    f"the sheets {first_sheets[key]!r} and {sheet.name!r} both have a row for {typed!r}. "
                    "Hide the sheet that is not to be used"
                )
            first_sheets.setdefault(key, sheet.name)
    return rows


def _header(sheet: Sheet, languages: Sequence[Language]) -> _Header | None:
    for delimiter, top in sheet.tops():
        for line, cells in top:
            keys = list(map(name_key, cells))
            label = next((keys.index(header) for header in _CLASS_HEADERS if header in keys), None)
            # Advice has spaces of its own.
            if label is not None and sum(map(bool, keys)) > 1 and delimiter != " ":
                return _Header(line, cells, label, columns_of(cells, label, languages), delimiter)
    return None


def _rows(sheet: Sheet, header: _Header, keys: set[str]) -> dict[str, tuple[str, Row]]:
    """The class as typed and its cells, by `name_key`."""
    rows: dict[str, tuple[str, Row]] = {}
    first_lines: dict[str, int] = {}
    for line, cells in sheet.lines(header.delimiter):
        if line <= header.line or cells == header.cells:
            continue
        cells += [""] * (len(header.cells) - len(cells))
        _check_row(line, cells, header, keys)
        typed, row = cells[header.label], _row(cells, header)
        key = name_key(typed)
        if rows.setdefault(key, (typed, row))[1] != row:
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


def _row(cells: list[str], header: _Header) -> Row:
    texts = [unicodedata.normalize("NFC", re.sub("\r\n?", "\n", cell)) for cell in cells]
    return {
        column: " ".join(texts[at].split()) if column.is_name else texts[at]
        for at, column in header.columns.items()
        if texts[at]
    }
