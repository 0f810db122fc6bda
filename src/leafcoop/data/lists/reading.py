"""Reading one list: its photos, their labels and splits, and the rows that could not be used."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from leafcoop.data.labels import name_key
from leafcoop.data.lists.cells import combinations, is_date, is_ditto, is_marked, joined
from leafcoop.data.lists.class_names import ClassNames, find_names, numbers_in
from leafcoop.data.lists.columns import (
    USUAL_COLUMNS,
    BadRows,
    ColumnNames,
    Columns,
    Guesses,
    UnknownColumn,
    Unlabelled,
    find_columns,
    with_usual_headings,
)
from leafcoop.data.lists.doubts import contradictions, guesses_in, unread_columns, unread_corrections
from leafcoop.data.lists.headings import IS_VALIDATION, Table
from leafcoop.data.lists.paths import FileFinder, Split, is_photo_name, split_named
from leafcoop.data.pictures import SUFFIXES
from leafcoop.data.tables import Sheet, read_sheets
from leafcoop.errors import LeafcoopError, Problem, counted, printable

MAX_LIST_BYTES = 100_000_000

_NO_PHOTOS_NEAR = ". Its folder holds no photos: move it to the folder that does"
_SKIPPED = {
    "bad_row": "with too many cells; put quotes around names with commas",
    "missing_file": "that name no existing file",
    "ambiguous_file": "that match several files; give the folder and the exact name",
    "missing_label": "with no label, or one such as NA or ?",
    "ditto_label": "with a ditto mark for a label; type the label in each row",
    "repeated_row": "that repeat an earlier one",
}


@dataclass(frozen=True, slots=True)
class Row:
    """A listed photo that exists. `split` is None where the list does not say."""

    path: Path
    label: str
    split: Split | None


@dataclass(frozen=True)
class PhotoList:
    path: Path
    rows: list[Row]
    """In the list's order."""
    problems: list[Problem]
    layout: str
    """How it was read, in a few words."""
    labels: Counter[str]
    """How many rows give each label, whether or not their files exist."""
    columns: Columns
    flag: str
    """The option that points to it."""
    lacks: str = ""
    """Which of the named columns it does not have, in words. It was read by the usual heading."""
    names_file: Path | None = None
    """What named its numbered classes."""
    own_guesses: bool = False
    """Whether the labels are a model's answers or placeholders, which `--label-column` asked for."""


def read_photo_list(path: Path, named: ColumnNames = USUAL_COLUMNS, farm: Path | None = None) -> PhotoList:
    """A text file's list, or those on all the sheets of a workbook.

    `farm` is the folder in which it was found. With none, it was given as the farm.
    """
    return list_on(read_sheets(path, MAX_LIST_BYTES), path, named, farm)


def list_on(sheets: list[Sheet], path: Path, named: ColumnNames, farm: Path | None) -> PhotoList:
    finder = FileFinder(path.parent, farm)
    lists: dict[str, PhotoList] = {}
    errors: list[LeafcoopError] = []
    for sheet in sheets:
        where = printable(f"{path}, sheet {sheet.name!r}" if sheets[1:] else path)
        try:
            others = [other for other in sheets if other is not sheet]
            lists[sheet.name] = _read_sheet(path, where, sheet, others, named, finder)
        except (ValueError, csv.Error, UnknownColumn, BadRows) as error:
            kind = type(error) if isinstance(error, LeafcoopError) else LeafcoopError
            errors.append(kind(f"{where}: {str(error).removesuffix('.')}."))
    errors.sort(key=lambda error: (isinstance(error, Unlabelled), isinstance(error, UnknownColumn)))
    if not lists:
        raise errors[0]
    best = min((bool(each.lacks), each.columns.guessed) for each in lists.values())
    headed = {name: each for name, each in lists.items() if (bool(each.lacks), each.columns.guessed) == best}
    for name in sorted(lists.keys() - headed):
        cause = lists[name].lacks or "no column is headed label"
        errors.append(UnknownColumn(printable(f"{path}, sheet {name!r}: {cause}.")))
    whole = _join_sheets(headed)
    unused = [Problem("unused_list", f"Not used as a list: {error}", (printable(path),)) for error in errors]
    notes = [
        *(note for note, error in zip(unused, errors, strict=True) if not isinstance(error, Unlabelled)),
        *combinations((row.label for row in whole.rows), printable(path)),
        *contradictions(path, [(row.path, row.label) for row in whole.rows], finder),
        *([] if farm else unread_corrections(path, {row.path for row in whole.rows}, whole.flag, finder)),
    ]
    return replace(whole, problems=[*whole.problems, *notes])


def _join_sheets(lists: dict[str, PhotoList]) -> PhotoList:
    first, *others = lists.values()
    if not others:
        return first
    labelled: dict[Path, tuple[str, str]] = {}
    for name, each in lists.items():
        for row in each.rows:
            sheet, key = labelled.setdefault(row.path, (name, name_key(row.label)))
            if sheet != name and key != name_key(row.label):
                raise LeafcoopError(
                    printable(f"{first.path}: the sheets {sheet!r} and {name!r} give {row.path.name} ")
                    + "different labels. Correct it, or hide the sheet that is not to be used."
                )
    rows = [replace(row, split=row.split or split_named(name)) for name in lists for row in lists[name].rows]
    return replace(
        first,
        rows=list(dict.fromkeys(rows)),
        labels=sum((each.labels for each in others), first.labels),
        problems=[problem for each in lists.values() for problem in each.problems],
        layout=f"{first.layout}, on the sheets {', '.join(lists)}",
    )


def _read_sheet(
    path: Path, where: str, sheet: Sheet, others: list[Sheet], named: ColumnNames, finder: FileFinder
) -> PhotoList:
    table, used = with_usual_headings(sheet, named)
    guesses = guesses_in(path, table, used)
    if guesses and not used.label:
        raise Guesses(
            f"its labels are {guesses}, so they are not learnt from or scored against. If a person has "
            "checked them all, name their column with --label-column"
        )
    lacks = _lacks(named, used)
    try:
        columns = find_columns(table, used, finder)
    except UnknownColumn as error:
        raise UnknownColumn(f"{lacks}. {table.shown()}") if lacks else error from None
    try:
        found = _read_table(path, where, sheet.name, table, columns, others, finder)
    except ValueError as error:
        if named != USUAL_COLUMNS and not lacks:
            raise BadRows(str(error)) from None
        raise
    read = " and ".join(repr(table.title(at)) for at in (columns.file, columns.label) if at is not None)
    doubts = [
        lacks and f"{lacks}, so it is read by {read}. {table.shown()}",
        guesses and f"its labels are {guesses}, unless a person has checked them",
        *([] if guesses else unread_columns(table, columns, finder)),
    ]
    problems = [*_doubtful(path, where, doubts), *found.problems]
    return replace(found, problems=problems, lacks=lacks, own_guesses=bool(guesses))


def _lacks(named: ColumnNames, used: ColumnNames) -> str:
    flags = (("--file-column", named.file, used.file), ("--label-column", named.label, used.label))
    absent = [f"no column {name!r}, which {flag} names" for flag, name, kept in flags if name and not kept]
    return "it has " + ", and ".join(absent) if absent else ""


def _doubtful(path: Path, where: str, doubts: list[str]) -> list[Problem]:
    return [Problem("doubtful_labels", f"{where}: {each}", (printable(path),)) for each in doubts if each]


def _read_table(
    path: Path,
    where: str,
    sheet: str,
    table: Table,
    columns: Columns,
    others: list[Sheet],
    finder: FileFinder,
) -> PhotoList:
    labels = [_row_labels(number, cells, columns, finder) for number, cells in table.rows]
    doubts = [columns.doubt]
    distinct: set[str] = set()
    for (_, cells), each in zip(table.rows, labels, strict=True):
        if not distinct.issuperset(each) and _is_of_a_photo(cells[columns.file], finder):
            distinct.update(each)
    if dates := sorted(filter(is_date, distinct)):
        doubts.append(f"a label is a date, {dates[0]}. If that is wrong, format the column as text")
    problems = _doubtful(path, where, doubts)

    names: ClassNames | None = None
    if numbers := {number for label in distinct for number in numbers_in(label)}:
        names, notes = find_names(path, others, numbers)
        problems += notes
    classes = [
        joined(name for label in each for name in (names.of(label) if names else [label])) for each in labels
    ]
    rows, skipped = _read_rows(table, columns, classes, finder, [sheet, split_named(path.stem) or ""])
    unused = [
        each for kind in skipped for each in counted(kind, f"Skipped rows {_SKIPPED[kind]}", skipped[kind])
    ]
    if not rows:
        raise (Unlabelled if labels and not any(labels) else ValueError)(
            "it lists no usable photo. Each row needs a label and a file, whose path starts from the list's "
            f"folder.{''.join(f' {problem.message}.' for problem in unused)} {table.shown()}, of which "
            f"{table.title(columns.file)!r} is read as files; --file-column and --label-column name others"
            + ("" if any(map(is_photo_name, map(str, finder.files()))) else _NO_PHOTOS_NEAR)
        )
    problems += [
        replace(each, message=each.message.replace("rows", f"rows of {where}", 1)) for each in unused
    ]
    layout = ", ".join(_layout(path, table, columns, names))
    flag, at = ("--file-column", columns.file) if columns.label is None else ("--label-column", columns.label)
    return PhotoList(
        path,
        rows,
        problems,
        layout,
        labels=Counter(filter(None, classes)),
        columns=columns,
        flag=f'{flag} "{table.title(at)}"',
        names_file=names.path if names else None,
    )


def _row_labels(number: int, cells: list[str], columns: Columns, finder: FileFinder) -> list[str]:
    try:
        return columns.labels(cells)
    except ValueError as error:
        if _is_of_a_photo(cells[columns.file], finder):
            raise ValueError(f"line {number} has {error}") from None
        return []  # such as a row of totals


def _is_of_a_photo(cell: str, finder: FileFinder) -> bool:
    """By its text where that can tell, so that a missing file does not change how other rows are read."""
    return is_photo_name(cell) or bool(finder.find(cell))


def _layout(path: Path, table: Table, columns: Columns, names: ClassNames | None) -> Iterator[str]:
    yield f"the list {printable(path.name)}"
    if columns.label is None:
        yield "with a column for each class"
    elif table.headings and table.keys[columns.label] != "label":
        yield f"with labels under {table.title(columns.label)!r}"
    if names:
        yield f"named by {'another sheet' if names.path == path else printable(names.path.name)}"


def _read_rows(
    table: Table, columns: Columns, classes: list[str], finder: FileFinder, places: list[str]
) -> tuple[list[Row], dict[str, list[str]]]:
    """`places` may name the folder of all the rows, as the sheet's name does."""
    rows: dict[tuple[Path, str, Split | None], Row] = {}
    skipped: dict[str, list[str]] = defaultdict(list)
    for (number, cells), label in zip(table.rows, classes, strict=True):
        _check_quotes(number, cells, columns)
        file = cells[columns.file]
        hints = [label, *places, *(cell for at, cell in enumerate(cells) if at != columns.file)]
        found = finder.find(file, [hint for hint in hints if hint])
        if any(cells[table.width :]):
            fault = "bad_row"
        elif not found:
            fault = "missing_file"
        elif found[1:]:
            fault = "ambiguous_file"
        elif not label:
            ditto = columns.label is not None and is_ditto(cells[columns.label])
            fault = "ditto_label" if ditto else "missing_label"
        else:
            row = Row(found[0], label, _row_split(number, cells, columns, table) or finder.held_out(found[0]))
            if rows.setdefault((row.path, name_key(label), row.split), row) is row:
                continue
            fault = "repeated_row"
        skipped[fault].append(file or f"line {number}")
    return list(rows.values()), skipped


def _check_quotes(number: int, cells: list[str], columns: Columns) -> None:
    # An unclosed quote swallows the rows below it. A note may run over lines, but not name photos there.
    for at, cell in enumerate(cells):
        below = cell.lower().splitlines()[1:]
        if below and (at in (columns.file, columns.label) or any(s in "".join(below) for s in SUFFIXES)):
            raise ValueError(f"a cell on line {number} runs over several lines. Close its quote or join them")


def _row_split(number: int, cells: list[str], columns: Columns, table: Table) -> Split | None:
    if columns.split is None or not cells[columns.split]:
        return None
    split = split_named(cells[columns.split])
    is_flag = table.headings and table.keys[columns.split] in IS_VALIDATION
    if is_flag and (marked := is_marked(cells[columns.split])) is not None:
        split = "val" if marked else "train"
    if split is None:
        raise ValueError(f"line {number} has the split {cells[columns.split]!r}. Write train, val or test")
    return split
