"""CSV lists of `file,label`, as people type them and spreadsheets save them, and CSV for spreadsheets."""

# os.path's tests answer False where pathlib's raise, as for a name that is too long.
# ruff: noqa: PTH112, PTH113

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from os.path import isdir, isfile
from pathlib import Path
from typing import Literal

from leafcoop.data.labels import name_key, read_text
from leafcoop.data.pictures import SUFFIXES
from leafcoop.errors import LeafcoopError, Problem, counted, printable

MAX_LIST_BYTES = 100_000_000
LIST_SUFFIXES = (".csv", ".tsv", ".txt")

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
"""In order: a photo that is in two belongs to the later one."""
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# In order of preference: of `id,path,label`, the file is `path`.
_FILE_HEADERS = (
    "path",
    *(
        noun + ending
        for ending in ("path", "paths", "file", "filename", "name", "names", "", "s", "id")
        for noun in ("file", "image", "img", "photo", "picture")
    ),
    "name",
    "id",
)
_LABEL_HEADERS = (
    *("label", "labels", "labelname", "classname", "class", "classlabel", "classes"),
    *("disease", "diseasename", "diagnosis", "category", "target", "condition"),
)
_SPLIT_HEADERS = ("split", "subset", "set", "partition")
_TITLE_ROWS = 50
_HOW_TO_SAVE = 'In Excel, choose Save As with the type "CSV UTF-8"; in Notepad, the encoding UTF-8.'

_Line = tuple[int, list[str]]


@dataclass(frozen=True, slots=True)
class Row:
    """A listed photo that exists. `split` is None where the list does not say."""

    path: Path
    label: str
    split: Split | None


@dataclass(frozen=True)
class ColumnNames:
    """The headings that `--file-column` and `--label-column` give. None stands for the usual ones."""

    file: str | None = None
    label: str | None = None


USUAL_COLUMNS = ColumnNames()


@dataclass(frozen=True)
class _Columns:
    file: int
    label: int
    split: int | None
    count: int
    first_line: int


def split_named(name: str) -> Split | None:
    """The split that a folder, a list or a cell names: `Valid`, `training_set`."""
    return SPLIT_NAMES.get(re.sub("(set|data|images|labels)$", "", name_key(name)))


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that a system or a tool leaves behind."""
    system = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found")
    return name.startswith((".", "~$")) or name.lower() in (*system, "thumbs.db", "desktop.ini", "icon\r")


def read_list(path: str | Path, named: ColumnNames = USUAL_COLUMNS) -> tuple[list[Row], list[Problem]]:
    """The photos that a list names, in its order, and the rows that could not be used."""
    path = Path(path)
    text = read_text(path, MAX_LIST_BYTES, _HOW_TO_SAVE)
    try:
        columns, lines = _parse_table(text, named)
        rows, skipped = _read_rows(columns, lines, _FileFinder(path.parent))
    except (ValueError, csv.Error) as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None
    problems: list[Problem] = []
    for (kind, what), names in skipped.items():
        problems += counted(kind, f"Skipped rows of {printable(path)} {what}", names)
    if not rows:
        reasons = "".join(f" {problem.message}." for problem in problems)
        raise LeafcoopError(
            f"{printable(path)} lists no usable photo. Each row needs a label and a file, "
            f"whose path starts from the list's folder.{reasons}"
        )
    return rows, problems


def csv_lines(text: str, delimiter: str) -> Iterator[_Line]:
    """The rows that hold anything, each with the number of the line it starts on."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    number = 1
    for cells in reader:
        # An apostrophe in front is how a CSV keeps a spreadsheet from running `=1+1`.
        cells = [re.sub(r"^'(?=[=+\-@])", "", cell.strip()) for cell in cells]
        if any(cells):
            yield number, cells
        number = reader.line_num + 1


def _parse_table(text: str, named: ColumnNames) -> tuple[_Columns, list[_Line]]:
    # csv.Sniffer is misled by title rows and commas in names. The right delimiter gives a header, or photos.
    stated = re.match(r'"?sep=(.)"?\s*$', text[:20].splitlines()[0] if text else "", re.IGNORECASE)
    delimiters = stated[1] if stated else "\t;,|"
    for find in (partial(_named_columns, named), _unnamed_columns):
        for delimiter in delimiters:
            if columns := find(list(islice(csv_lines(text, delimiter), _TITLE_ROWS))):
                return columns, [line for line in csv_lines(text, delimiter) if line[0] >= columns.first_line]
    raise ValueError("found no columns of files and labels. Start the list with the row file,label")


def _is_photo_name(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def _find_column(keys: list[str], headers: Sequence[str]) -> int | None:
    for header in headers:
        if keys.count(header) > 1:
            raise ValueError(f"two columns are called {header!r}. Rename or remove one")
        if header in keys:
            return keys.index(header)
    return None


def _named_columns(named: ColumnNames, top: list[_Line]) -> _Columns | None:
    files = [name_key(named.file)] if named.file else _FILE_HEADERS
    labels = [name_key(named.label)] if named.label else _LABEL_HEADERS
    for number, cells in top:
        keys = list(map(name_key, cells))
        file, label = _find_column(keys, files), _find_column(keys, labels)
        if file is not None and label is not None and not _is_photo_name(cells[file]):
            return _Columns(file, label, _find_column(keys, _SPLIT_HEADERS), len(cells), number + 1)
    return None


def _unnamed_columns(top: list[_Line]) -> _Columns | None:
    """Columns known by their content: the photos, perhaps the splits, and just one other."""
    listing = [(number, cells) for number, cells in top if cells[1:] and any(map(_is_photo_name, cells))]
    if not listing:
        return None
    first_line, first = listing[0]
    file = next(at for at, cell in enumerate(first) if _is_photo_name(cell))
    values: dict[int, list[str]] = defaultdict(list)
    for _, cells in listing:
        for at, cell in enumerate(cells):
            if cell and at != file:
                values[at].append(cell)
    split = next((at for at in values if all(map(split_named, values[at]))), None)
    others = [at for at in values if at != split]
    # Under `file,date` or `file,weight`, the other column is not a label.
    count = max([file, *values]) + 1
    above = [cells for number, cells in top if number < first_line and any(cells[count - 1 :])]
    headed = any(name_key(cells[file]) in _FILE_HEADERS for cells in above)
    if len(others) != 1 or headed:
        raise ValueError(
            "cannot tell which column holds the labels. Head the columns file and label, "
            "and put quotes around names with commas"
        )
    return _Columns(file, others[0], split, count, first_line)


def _read_rows(
    columns: _Columns, lines: list[_Line], finder: "_FileFinder"
) -> tuple[list[Row], dict[tuple[str, str], list[str]]]:
    rows: dict[tuple[Path, str, Split | None], Row] = {}
    skipped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for number, cells in lines:
        cells += [""] * (columns.count - len(cells))
        file, label = cells[columns.file], cells[columns.label]
        _check_quotes(number, cells, columns)
        found = finder.find(file)
        if any(cells[columns.count :]):
            fault = "bad_row", "with too many cells; put quotes around names with commas"
        elif not found:
            fault = "missing_file", "that name no existing file"
        elif found[1:]:
            fault = "ambiguous_file", "that match several files; give the folder and the exact name"
        elif not name_key(label):
            fault = "missing_label", "with no label"
        else:
            row = Row(found[0], label, _row_split(number, cells, columns) or finder.held_out(found[0]))
            if rows.setdefault((row.path, name_key(label), row.split), row) is row:
                continue
            fault = "repeated_row", "that repeat an earlier one"
        skipped[fault].append(file or f"line {number}")
    return list(rows.values()), skipped


def _check_quotes(number: int, cells: list[str], columns: _Columns) -> None:
    # An unclosed quote swallows the rows below it. A note may run over lines, but not name photos there.
    for at, cell in enumerate(cells):
        below = cell.lower().splitlines()[1:]
        if below and (at in (columns.file, columns.label) or any(s in "".join(below) for s in SUFFIXES)):
            raise ValueError(f"a cell on line {number} runs over several lines. Close its quote or join them")


def _row_split(number: int, cells: list[str], columns: _Columns) -> Split | None:
    if columns.split is None or not cells[columns.split]:
        return None
    split = split_named(cells[columns.split])
    if split is None:
        raise ValueError(f"line {number} has the split {cells[columns.split]!r}. Write train, val or test")
    return split


def file_key(name: str) -> str:
    """Equal for file names that Windows or macOS takes for one."""
    return unicodedata.normalize("NFC", printable(name)).casefold()


class _FileFinder:
    """Finds listed files as Windows and macOS do, whatever their letter case and accent form."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listings: dict[Path, dict[str, list[str]]] = {}
        names = [name for names in self._listing(folder).values() for name in names if not is_hidden(name)]
        self._subfolders = [folder / name for name in sorted(set(names)) if isdir(folder / name)]

    def find(self, listed: str) -> list[Path]:
        """The files that `listed` may mean: one, unless it is missing or ambiguous."""
        path = Path(listed.replace("\\", "/"))
        if not path.name:
            return []
        start, parts = (Path(path.anchor), path.parts[1:]) if path.anchor else (self._folder, path.parts)
        if found := self._resolve(start, parts):
            return found
        if path.anchor or re.match("[A-Za-z]:", listed):
            # The list came from another machine, unless the file's folder is here and the file is just gone.
            moved = () if isdir(path.parent) else range(1, len(parts))
            return next(filter(None, (self._resolve(self._folder, parts[at:]) for at in moved)), [])
        # Lists often leave out the `images/` that holds the photos, or start with the list's own folder.
        found = [file for folder in self._subfolders for file in self._resolve(folder, parts)]
        if not found and parts[1:] and file_key(parts[0]) == file_key(self._folder.absolute().name):
            return self._resolve(self._folder, parts[1:])
        return found

    def held_out(self, file: Path) -> Split | None:
        """The split of a file under `val/` or `test/` beside the list, as it would be without the list."""
        folders = file.parent.relative_to(self._folder).parts if file.is_relative_to(self._folder) else ()
        split = split_named(folders[0]) if folders else None
        # val.csv commonly picks its photos from train/.
        return None if split == "train" else split

    def _resolve(self, start: Path, parts: Sequence[str]) -> list[Path]:
        if isfile(exact := start.joinpath(*parts)):
            return [exact]
        found = [start]
        for part in parts:
            found = [folder / name for folder in found for name in self._matches(folder, part)]
        return [path for path in found if isfile(path)]

    def _matches(self, folder: Path, part: str) -> list[str]:
        names = self._listing(folder).get(file_key(part), [])
        return [part] if part == ".." or part in names else names

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            try:
                names = sorted(path.name for path in folder.iterdir())
            except OSError:
                names = []
            for name in names:
                listing[file_key(name)].append(name)
                if _is_photo_name(name):  # competitions list photos without their suffix
                    listing[file_key(name.rpartition(".")[0])].append(name)
        return self._listings[folder]


def inert(text: str) -> str:
    """Escape a cell against CSV injection, with an apostrophe before what would run as a formula."""
    return re.sub(r"^(?=\s*[=+\-@])", "'", text)


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """CSV with a byte-order mark, without which Excel garbles accents."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode("utf-8-sig")
