"""The sheet of the page's words: a row for each text, and a column for each language."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from leafcoop.data.labels import name_key
from leafcoop.data.tables import Line, Sheet, as_csv, inert, read_sheets
from leafcoop.errors import LeafcoopError, Problem, counted, printable

MAX_WORDS_BYTES = 2_000_000

Direction = Literal["ltr", "rtl"]

_NAME, _CODE, _DIRECTION = "language_name", "language_code", "direction"
_ABOUT = {
    _NAME: ("English", "The language's name in its own letters, as farmers will look for it"),
    _CODE: ("en", "Its code, such as ar, sw or pt-BR"),
    _DIRECTION: ("left to right", "left to right, or right to left"),
}
"""The rows that describe a language, each with its English and a note."""
_DIRECTIONS: dict[str, Direction] = {"lefttoright": "ltr", "ltr": "ltr", "righttoleft": "rtl", "rtl": "rtl"}
_NEW_COLUMN = "your language"
_NOTES = ("note", "notes", "comment", "comments", "remarks")
_PLACEHOLDER = re.compile(r"\{\s*([^{}]*?)\s*\}")
_LANGUAGE_TAG = re.compile(r"[a-z]{2,3}(-[a-z]{4})?(-[a-z]{2}|-\d{3})?(-u-nu-[a-z]{4,8})?", re.I | re.A)
_FAILED_FORMULA = re.compile(r"#(NAME\?|VALUE!|REF!|ERROR!|N/A)|Err:\d+")
_BIDI_MARKS = re.compile("[\u200e\u200f\u061c\u202a-\u202e\u2066-\u2069]")
_MOST_MISTAKES = 10


@dataclass(frozen=True)
class Language:
    heading: str
    name: str
    code: str
    direction: Direction
    words: dict[str, str] = field(default_factory=dict, hash=False)
    """By key. It holds the rows that this page does not use too, so that the next template has them."""

    @property
    def spellings(self) -> set[str]:
        """What may name it in a heading of the advice file."""
        return set(map(name_key, (self.heading, self.name, self.code)))

    @property
    def is_english(self) -> bool:
        return self.code.lower().partition("-")[0] == "en"


ENGLISH = Language("English", "English", "en", "ltr")


@dataclass(frozen=True)
class _Cell:
    line: int
    text: str
    english: str


def right_to_left_share(text: str) -> float:
    """Of its letters."""
    kinds = [unicodedata.bidirectional(letter) for letter in text if letter.isalpha()]
    return sum(kind in ("R", "AL") for kind in kinds) / max(len(kinds), 1)


def read_languages(path: Path, english: Mapping[str, str]) -> tuple[list[Language], list[Problem]]:
    """The languages in the order of their columns. `english` holds the text of each key that the page has."""
    sheets = read_sheets(path, MAX_WORDS_BYTES)
    try:
        columns = _columns(sheets, [*_ABOUT, *english])
        languages = [_language(heading, cells, english) for heading, cells in columns.items()]
        _check_distinct(languages)
    except (ValueError, csv.Error) as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None
    cells = {key: cell for column in columns.values() for key, cell in column.items() if key not in _ABOUT}
    unused = [key for key in cells if key not in english]
    changed = [
        key
        for key, cell in cells.items()
        if key in english and cell.english and name_key(cell.english) != name_key(english[key])
    ]
    return languages, [
        *counted("unused_words", f"Rows of {printable(path)} that this page does not use", unused),
        *counted(
            "changed_words",
            f"Rows of {printable(path)} whose English is not the page's. Check their translations",
            changed,
        ),
    ]


def sheet_of(languages: Sequence[Language], english: Mapping[str, str]) -> bytes:
    """A CSV that `read_languages` reads back as `languages`, with an empty column for one more."""
    columns = [
        {
            _NAME: each.name,
            _CODE: each.code,
            _DIRECTION: "right to left" if each.direction == "rtl" else "left to right",
            **each.words,
        }
        for each in languages
    ]
    rows = [["key", "English", *(each.heading for each in languages), _NEW_COLUMN, "note"]]
    for key in dict.fromkeys([*_ABOUT, *english, *(key for column in columns for key in column)]):
        text, note = _ABOUT.get(key) or (english.get(key, ""), _note(key, english))
        rows.append([key, text, *(column.get(key, "") for column in columns), "", note])
    return as_csv(map(inert, row) for row in rows)


def is_filled(path: Path) -> bool:
    """Whether a template that was written earlier may now hold someone's work."""
    try:
        return path.exists() and any(any(_cells(sheet)) for sheet in read_sheets(path, MAX_WORDS_BYTES))
    except (LeafcoopError, ValueError, csv.Error):
        return True


def is_optional(key: str) -> bool:
    return key.endswith("_one") and ":" not in key


def _note(key: str, english: Mapping[str, str]) -> str:
    if key not in english:
        return "This page does not use it"
    names = [f"{{{name}}}" for name in _placeholders(key, english[key])]
    notes = ["Optional: for a count of 1"] * is_optional(key) + [f"Keep {' and '.join(names)}"] * bool(names)
    return ". ".join(notes)


def _placeholders(key: str, text: str) -> list[str]:
    """Rows such as `crop: bean` hold users' text, in which braces mean nothing."""
    return [] if ":" in key else _PLACEHOLDER.findall(text)


def _row_key(typed: str) -> tuple[str, ...]:
    return tuple(map(name_key, typed.split(":", 1)))


def _columns(sheets: Sequence[Sheet], keys: Sequence[str]) -> dict[str, dict[str, _Cell]]:
    """The filled cells, by heading and key. A workbook may have a sheet for each language."""
    if not any(map(_header, sheets)):
        raise ValueError(
            "found no row that heads the columns. Fill in the words.csv that `export` writes, "
            "and keep its first row: key,English,..."
        )
    known = {_row_key(key): key for key in keys}
    columns: dict[str, dict[str, _Cell]] = {}
    for sheet in sheets:
        for heading, typed, cell in _cells(sheet):
            key = known.setdefault(_row_key(typed), typed)
            first = columns.setdefault(heading, {}).setdefault(key, cell)
            if first.text != cell.text:
                raise ValueError(
                    f"{typed!r} has two texts under {heading!r}, on lines {first.line} and {cell.line}. "
                    "Keep one, and give each language a heading of its own"
                )
    if not columns:
        raise ValueError(
            f"it holds no translation. Leave the column English as it is, and fill in {_NEW_COLUMN!r}"
        )
    return columns


def _header(sheet: Sheet) -> tuple[str, Line] | None:
    for delimiter, top in sheet.tops():
        for line, cells in top:
            if "key" in map(name_key, cells) and sum(map(bool, cells)) > 1 and delimiter != " ":
                return delimiter, (line, cells)
    return None


def _cells(sheet: Sheet) -> Iterator[tuple[str, str, _Cell]]:
    """Each translation, with its column's heading and its row's key."""
    if not (found := _header(sheet)):
        return
    delimiter, (first, headings) = found
    kinds = list(map(name_key, headings))
    key_at, english_at = kinds.index("key"), kinds.index("english") if "english" in kinds else None
    for line, cells in sheet.lines(delimiter):
        if line <= first or cells == headings:
            continue
        row = {at: " ".join(unicodedata.normalize("NFC", cell).split()) for at, cell in enumerate(cells)}
        for at, text in row.items():
            if delimiter and re.search(rf"[\r\n]\"?[a-z]+_[a-z_]+\"?{re.escape(delimiter)}", cells[at]):
                raise ValueError(f"a cell on line {line} runs into the rows below it. Close its quote")
            heading = headings[at] if at < len(headings) else ""
            is_index = at < key_at and text.isdigit()
            if not text or is_index or at in (key_at, english_at) or name_key(heading) in _NOTES:
                continue
            if not heading:
                raise ValueError(
                    f"line {line} has {text[:30]!r} in a column with no heading. Head the column"
                )
            if not row.get(key_at):
                raise ValueError(f"line {line} has {text[:30]!r} and no key. Copy the key from words.csv")
            yield (
                heading,
                row[key_at],
                _Cell(line, text, "" if english_at is None else row.get(english_at, "")),
            )


def _language(heading: str, cells: Mapping[str, _Cell], english: Mapping[str, str]) -> Language:
    name, code, stated = (_BIDI_MARKS.sub("", cells[key].text) if key in cells else "" for key in _ABOUT)
    code, direction = code.replace("_", "-"), _DIRECTIONS.get(name_key(stated))
    words = {key: _tidied(key, cell.text) for key, cell in cells.items() if key not in _ABOUT}
    mistakes = []
    if not name and name_key(heading) == name_key(_NEW_COLUMN):
        mistakes.append(f"{_NAME} is empty. Give the language's name in its own letters")
    if not _LANGUAGE_TAG.fullmatch(code):
        mistakes.append(f"{_CODE} is {repr(code) if code else 'empty'}. Give a code such as ar, sw or pt-BR")
    if direction is None:
        mistakes.append(
            f"{_DIRECTION} is {repr(stated) if stated else 'empty'}. Give {_ABOUT[_DIRECTION][1]}"
        )
    elif direction == "ltr" and right_to_left_share(_PLACEHOLDER.sub("", " ".join(words.values()))) > 0.5:
        mistakes.append(f"{_DIRECTION} is {stated!r}, but the letters run the other way. Give right to left")
    for key, text in words.items():
        if key in english and (mistake := _mistake(key, text, english)):
            mistakes.append(f"line {cells[key].line} ({key}) {mistake}")
    if mistakes:
        more = [f"There are {len(mistakes) - _MOST_MISTAKES} more"] * (len(mistakes) > _MOST_MISTAKES)
        raise ValueError(f"in the column {heading!r}, " + ".\n".join([*mistakes[:_MOST_MISTAKES], *more]))
    own_heading = name if name_key(heading) == name_key(_NEW_COLUMN) else heading
    return Language(own_heading, name or heading, code, direction or "ltr", words)


def _tidied(key: str, text: str) -> str:
    """Translators and their keyboards turn {count} into { Count }, with direction marks inside."""
    if ":" in key:
        return text
    return _PLACEHOLDER.sub(lambda found: f"{{{_BIDI_MARKS.sub('', found[1]).strip().lower()}}}", text)


def _mistake(key: str, text: str, english: Mapping[str, str]) -> str | None:
    if _FAILED_FORMULA.fullmatch(text):
        return f"holds {text}, from a formula. Type an apostrophe before a text that starts with =, + or -"
    given, needed = set(_placeholders(key, text)), set(_placeholders(key, english[key]))
    allowed = needed | set(_placeholders(key, english.get(key.removesuffix("_one"), "")))
    if lacking := sorted(needed - given):
        return f"lacks {{{lacking[0]}}}. Copy it from the English, untranslated"
    if unknown := sorted(given - allowed):
        return f"has {{{unknown[0]}}}, which the English has not. Remove it"
    return None


def _check_distinct(languages: Sequence[Language]) -> None:
    headings: dict[str, str] = {}
    for each in languages:
        if (first := headings.setdefault(each.code.lower(), each.heading)) != each.heading:
            raise ValueError(f"the columns {first!r} and {each.heading!r} both have the code {each.code}")
