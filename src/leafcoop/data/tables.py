"""Tables as people type them and spreadsheets save them, read into rows of text; and CSV for spreadsheets."""

import csv
import io
import re
import warnings
import zipfile
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from leafcoop.data.pictures import UnreadablePhoto, read_bytes
from leafcoop.data.text_files import read_text
from leafcoop.errors import LeafcoopError, printable

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
"""Spreadsheets that are refused with the way to save them."""
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES, *UNREAD_SUFFIXES)

MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 50_000_000
_MAX_ROWS = 2**20  # Excel's own
_TOP_ROWS = 50
_DELIMITERS = ("\t", ";", ",", "|")
_LITERAL = r'"([^"]*)"|\\(.)'
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})""")
_TOO_MANY_CELLS = "it has too many cells. Copy the table into a new workbook"
_HOW_TO_SAVE = (
    'In Excel, choose Save As with the type "Excel Workbook" or "CSV UTF-8"; in Notepad, the encoding UTF-8.'
)

Line = tuple[int, list[str]]
"""The number of a row that holds anything, and its cells."""


@dataclass(frozen=True)
class Sheet:
    """A text file, or one sheet of a workbook."""

    name: str
    """Empty for a text file."""
    delimiters: Sequence[str]
    """What may part its cells. csv.Sniffer is misled by title rows, so a reader picks by the headings."""
    lines: Callable[[str], Iterator[Line]]
    """Its rows, given a delimiter. It may raise csv.Error."""

    def tops(self) -> list[tuple[str, list[Line]]]:
        """For each delimiter, the first rows: the headings are among them, under any title."""
        tops: list[tuple[str, list[Line]]] = [(delimiter, []) for delimiter in self.delimiters]
        for delimiter, top in tops:
            with suppress(csv.Error):  # the wrong delimiter can make a cell too long
                top += islice(self.lines(delimiter), _TOP_ROWS)
        return tops


def read_sheets(path: Path, limit: int, how_to_save: str = _HOW_TO_SAVE) -> list[Sheet]:
    """A workbook's visible sheets that hold anything, or a text file as one sheet."""
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise LeafcoopError(f"{printable(path)}: {suffix} files are not read. Save it as .xlsx.")
    if suffix not in WORKBOOK_SUFFIXES:
        return [_text_sheet("", read_text(path, limit, how_to_save), spaces=suffix == ".txt")]
    try:
        sheets = _workbook_rows(read_bytes(path, limit))
    except (UnreadablePhoto, LeafcoopError) as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None
    except Exception:  # openpyxl has no error of its own for a damaged file
        raise LeafcoopError(
            f"{printable(path)} is damaged, has a password, or is no Excel workbook. {_HOW_TO_SAVE}"
        ) from None
    if not any(sheets.values()):
        raise LeafcoopError(f"{printable(path)}: the workbook is empty.")
    return [_workbook_sheet(name, rows) for name, rows in sheets.items() if rows]


def csv_lines(text: str, delimiter: str) -> Iterator[Line]:
    """The rows that hold anything, each with the number of the line it starts on."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 1
    for cells in reader:
        if any(cells := list(map(_tidy, cells))):
            yield number, cells
        number = reader.line_num + 1


def _tidy(cell: str) -> str:
    cell = cell.strip().strip("\ufeff\u200b")
    # An apostrophe in front is how a CSV keeps a spreadsheet from running `=1+1`.
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _text_sheet(name: str, text: str, spaces: bool = False) -> Sheet:
    stated = re.match(r'"?sep=(.)"?[ ,;]*[\r\n]', text, re.IGNORECASE)
    delimiters = [stated[1]] if stated else [*_DELIMITERS, *([" "] if spaces else [])]
    return Sheet(name, delimiters, partial(csv_lines, text))


def _workbook_sheet(name: str, rows: list[Line]) -> Sheet:
    if any(cells[1:] for _, cells in rows):
        return Sheet(name, [""], lambda _: ((number, [*cells]) for number, cells in rows))
    # Excel puts each line of a CSV whole into column A, if it expects another delimiter.
    lines = dict(rows)
    return _text_sheet(name, "\n".join(lines.get(at, [""])[0] for at in range(1, max(lines) + 1)))


def _workbook_rows(data: bytes) -> dict[str, list[Line]]:
    import openpyxl  # slow to import

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise LeafcoopError(f"it unpacks to over {MAX_UNPACKED_BYTES // 1_000_000} MB. Save it as CSV")
    sheets: dict[str, list[Line]] = {}
    size = 0
    # It warns of what it would drop on saving, such as drop-down lists.
    with (
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book,
    ):
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # some programs state too few rows, and one stray cell far too many
            rows = sheets[sheet.title] = []
            for number, row in enumerate(sheet.iter_rows(), 1):
                if (size := size + len(row) + 1) > MAX_CELLS or number > _MAX_ROWS:
                    raise LeafcoopError(_TOO_MANY_CELLS)
                filled = {
                    at: text
                    for at, cell in enumerate(row)
                    if cell.value is not None and (text := _shown(cell))
                }
                if filled:
                    rows.append((number, [filled.get(at, "") for at in range(max(filled) + 1)]))
            for cells, column, text in _merged_cells(sheet, rows):
                if (size := size + max(column + 1 - len(cells), 1)) > MAX_CELLS:
                    raise LeafcoopError(_TOO_MANY_CELLS)
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
    return sheets


def _merged_cells(sheet: Any, rows: list[Line]) -> Iterator[tuple[list[str], int, str]]:
    """Each row that a merged cell reaches down to, with that cell's column and text."""
    from openpyxl.utils import column_index_from_string

    # In the mode that streams a sheet, openpyxl does not tell which cells are merged.
    with sheet._get_source() as source:
        ranges = _MERGED.findall(source.read())
    numbers = [number for number, _ in rows]
    for letters, top, bottom in ranges:
        column = column_index_from_string(letters.decode()) - 1
        first, end = bisect_left(numbers, int(top)), bisect_left(numbers, int(bottom) + 1)
        if (
            first < end
            and numbers[first] == int(top)
            and (text := "".join(rows[first][1][column : column + 1]))
        ):
            yield from ((cells, column, text) for _, cells in rows[first + 1 : end])


def _shown(cell: Any) -> str:
    """A cell's text. A dose of 2% is stored as 0.02, and a photo's number 007 as 7."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if not isinstance(value, int | float):
        return _tidy(str(value).replace("_x000D_", ""))  # how a carriage return is stored
    style = cell.number_format.partition(";")[0]
    if re.fullmatch("0+", style) and value == int(value):
        return str(int(value)).zfill(len(style))
    # In the format 0.0 "g/l", quotes or backslashes mark a unit.
    if "%" in re.sub(_LITERAL, "", style):
        return f"{value * 100:.15g}%"
    unit = "".join(map("".join, re.findall(_LITERAL, style)))
    return f"{value:.15g} {unit.strip()}".strip()


def inert(text: str) -> str:
    """Escape a cell against CSV injection, with an apostrophe before what would run as a formula."""
    return re.sub(r"^(?=\s*[=+\-@])", "'", text)


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """CSV with a byte-order mark, without which Excel garbles accents."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode("utf-8-sig")
