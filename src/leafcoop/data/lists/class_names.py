"""The names of classes that a list gives as numbers, from a file beside it."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from leafcoop.data.labels import name_key, read_text
from leafcoop.data.lists import headings
from leafcoop.data.lists.paths import LIST_FOLDERS, is_hidden, is_photo_name, split_named
from leafcoop.data.tables import TABLE_SUFFIXES, Sheet, read_sheets
from leafcoop.errors import LeafcoopError, Problem, printable

MAX_NAMES_BYTES = 1_000_000

_FILE_NAME = re.compile("clas|label|name|map|categor|disease|legend|codes")
_NOT_NAMES = re.compile("readme|note|instruction|guide|count")
# Any lines would pass for names with no numbers, so the file's own name has to say that they are.
_PLAIN_FILE_NAME = re.compile(
    r".*(classes|labels|names|categories|diseases|list|map)(txt|csv|tsv|json|xls.)?"
)
_NAME_HEADINGS = ("name", "names", "labelname", "classname", "diseasename", "categoryname", *headings.LABELS)
_NUMBER = re.compile(r"([0-9]{1,9})([.,]0+)?")
_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[,;:=|)]\s*|\.\s+|\s+(?:[-–=]\s+)?)(\S.*)")


@dataclass(frozen=True)
class ClassNames:
    path: Path
    names: dict[int, str]
    by_position: bool
    """Whether the file gives no numbers, so that its first name is taken as 0."""

    def of(self, label: str) -> list[str]:
        """The names for a label of one number or several. Any other label stays as it is."""
        numbers = numbers_in(label)
        return [self.names[each] for each in numbers] if numbers and numbers <= {*self.names} else [label]


def numbers_in(label: str) -> set[int]:
    parts = re.split(r"[\s;|]+|, ", label)
    return {*map(int, parts)} if all(re.fullmatch("[0-9]{1,9}", part) for part in parts) else set()


def find_names(
    path: Path, sheets: Sequence[Sheet], numbers: set[int]
) -> tuple[ClassNames | None, list[Problem]]:
    """The names for the `numbers` of the list at `path`, from its workbook's other `sheets` or a file."""
    found = [ClassNames(path, names, False) for sheet in sheets if (names := _numbered_rows(sheet))]
    refusals = ""
    for file in _files_near(path):
        try:
            found += _read_names(file)
        except LeafcoopError as error:
            refusals += f" {error}"
    fitting = [each for each in found if 2 * len(numbers & {*each.names}) >= len(numbers)]
    fitting = [each for each in fitting if numbers <= {*each.names}] or fitting
    if not fitting:
        listed = ", ".join(map(str, sorted(numbers)[:10])) + (" and more" if len(numbers) > 10 else "")
        message = (
            f"{printable(path)} gives classes as numbers: {listed}. Other farms must mean the same by them. "
            f"To name them, put a classes.csv beside it with rows such as {min(numbers)},healthy, or give a "
            f"column of names with --label-column.{refusals}"
        )
        return None, [Problem("numbered_classes", message.removesuffix("."), (printable(path),))]
    first = fitting[0]
    for other in fitting[1:]:
        if any(name_key(first.names.get(n, "")) != name_key(other.names.get(n, "")) for n in numbers):
            raise ValueError(
                printable(f"{first.path.name} and {other.path.name} name its numbers differently. Keep one")
            )
    return first, _doubts(first, numbers, path)


def _doubts(found: ClassNames, numbers: set[int], path: Path) -> list[Problem]:
    named, file = {*found.names}, printable(found.path.name)
    unnamed, start = numbers - named, min(named)
    cure = f"In {file}, put the list's own number before each name, as in {min(numbers)},{found.names[start]}"
    # One of them counts from 0 and the other from 1, which would give every class its neighbour's name.
    if (unnamed == {max(named) + 1} and start not in numbers) or (
        unnamed == {start - 1} and max(named) not in numbers
    ):
        raise ValueError(
            f"its classes run from {min(numbers)} to {max(numbers)}, and those of {file} from {start} to "
            f"{max(named)}. {cure}"
        )
    if unnamed:
        message = f"{file} has no name for {', '.join(map(str, sorted(unnamed)[:10]))}, so those stay numbers"
    elif found.by_position and not numbers >= {start, max(named)}:
        message = f"{found.names[start]!r}, first in {file}, is read as 0, and some names have no photo. "
        message += f"If that is wrong: {cure}"
    else:
        return []
    return [Problem("numbered_classes", f"{printable(path)}: {message}", (printable(found.path),))]


def _files_near(path: Path) -> list[Path]:
    inner = split_named(path.parent.name) or name_key(path.parent.name) in LIST_FOLDERS
    return [
        file
        for folder in (path.parent, *([path.parent.parent] if inner else []))
        for file in sorted(folder.glob("*"))
        if file.suffix.lower() in (*TABLE_SUFFIXES, ".json", ".names")
        and _FILE_NAME.search(name_key(file.name))
        and not _NOT_NAMES.search(name_key(file.name))
        and not (file == path or is_hidden(file.name) or split_named(file.stem))
    ]


def _read_names(path: Path) -> Iterator[ClassNames]:
    suffix = path.suffix.lower()
    if suffix == ".json":
        try:
            document = json.loads(read_text(path, MAX_NAMES_BYTES))
        except (ValueError, RecursionError) as error:
            raise LeafcoopError(f"{printable(path)} is not valid JSON: {error}.") from None
        # Such as {"id2label": {...}} or {"names": [...]}.
        inner = document.values() if isinstance(document, dict) else ()
        readings = [_json_names(each) for each in (document, *inner)]
    elif suffix in (".txt", ".names"):
        readings = [_line_names(read_text(path, MAX_NAMES_BYTES).splitlines())]
    else:
        readings = [_sheet_names(sheet) for sheet in read_sheets(path, MAX_NAMES_BYTES)]
    # A workbook's cover sheet may hold a few lines too.
    for names in sorted(readings, key=lambda names: isinstance(names, list)):
        plain = isinstance(names, list)
        numbered = names if isinstance(names, dict) else dict(enumerate(names))
        if _are_names([*numbered.values()]) and (
            not plain or _PLAIN_FILE_NAME.fullmatch(name_key(path.name))
        ):
            yield ClassNames(path, numbered, plain)
            return


def _are_names(names: list[str]) -> bool:
    """Unlike another list's labels, they hardly repeat."""
    words = [name for name in names if name_key(name) and not _NUMBER.fullmatch(name)]
    photos = any(is_photo_name(word) for name in names for word in re.split(r"[\s,;]", name))
    return len(words) == len(names) > 1 and 2 * len({*words}) > len(words) and not photos


def _json_names(value: object) -> dict[int, str] | list[str]:
    if isinstance(value, dict):
        return _numbered([[key, str(item)] for key, item in value.items() if type(item) in (str, int)])
    if not isinstance(value, list):
        return []
    if all(isinstance(item, str) for item in value):
        return [item.strip() for item in value]
    return _numbered(
        [[str(item.get("id")), str(item.get("name", ""))] for item in value if type(item) is dict]
    )


def _line_names(lines: list[str]) -> dict[int, str] | list[str]:
    lines = [line for line in map(str.strip, lines) if line and not line.startswith("#") and line[-1] != ":"]
    numbered = [[found[1], found[2].strip("\"',")] for found in map(_NUMBERED.fullmatch, lines) if found]
    if 2 * len(numbered) > len(lines):
        return _numbered(numbered)
    return lines[1:] if lines and name_key(lines[0]) in _NAME_HEADINGS else lines


def _sheet_names(sheet: Sheet) -> dict[int, str] | list[str]:
    tops = sheet.tops()
    if any(sum(map(bool, cells)) > 1 for _, top in tops for _, cells in top):
        return _numbered_rows(sheet)
    return _line_names(["".join(cells) for cells in _rows(sheet, sheet.delimiters[0])])


def _rows(sheet: Sheet, delimiter: str) -> list[list[str]]:
    try:
        return [cells for _, cells in sheet.lines(delimiter)]
    except csv.Error:
        return []


def _numbered_rows(sheet: Sheet) -> dict[int, str]:
    for delimiter in sheet.delimiters:
        rows = _rows(sheet, delimiter)
        start = next((at for at, cells in enumerate(rows) if _numbered([cells])), len(rows))
        keys = [name_key(cell) for cell in rows[start - 1]] if start else []
        # Of `,id,code,name,count`, the number is under `id` and the name under `name`.
        first = [keys.index(key) for key in ("id", *_NAME_HEADINGS) if key in keys]
        names = _numbered([[*(cells[at] for at in first if cells[at:]), *cells] for cells in rows[start:]])
        if _are_names([*names.values()]):
            return names
    return {}


def _numbered(rows: list[list[str]]) -> dict[int, str]:
    """Each row's first number and first other cell; nothing if a number has two names."""
    names: dict[int, str] = {}
    for cells in rows:
        number = next(filter(None, map(_NUMBER.fullmatch, cells)), None)
        name = next((cell.strip() for cell in cells if cell.strip() and not _NUMBER.fullmatch(cell)), None)
        if number and name and names.setdefault(int(number[1]), name) != name:
            return {}
    return names
