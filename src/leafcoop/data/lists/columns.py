"""Which of a list's columns hold its files, its labels and its splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from leafcoop.data.labels import name_key
from leafcoop.data.lists import headings
from leafcoop.data.lists.cells import is_date, is_marked, is_no_label, labels_in
from leafcoop.data.lists.headings import Table, find_table
from leafcoop.data.lists.paths import FileFinder, is_photo_name, split_named
from leafcoop.data.tables import Sheet
from leafcoop.errors import LeafcoopError

_SAMPLE = 200
DIAGNOSIS_COLUMNS = {"path", "label", "confidence", "unsure"}
"""The first columns of the table that `diagnose` writes, in every release."""


@dataclass(frozen=True)
class ColumnNames:
    """The headings that `--file-column` and `--label-column` give. None stands for the usual ones."""

    file: str | None = None
    label: str | None = None


USUAL_COLUMNS = ColumnNames()


class UnknownColumn(LeafcoopError):
    """A table that may hold labels, in a column that the user has to name."""


class Unlabelled(UnknownColumn):
    """A table that holds no labels, such as notes or a competition's test.csv."""


class Guesses(Unlabelled):
    """A table whose labels are a model's answers or placeholders."""


class BadRows(LeafcoopError):
    """A table that has the columns that the user named, and whose rows cannot be used."""


@dataclass(frozen=True)
class Columns:
    """Positions in a row. A list has one column of labels, or else one for each class."""

    file: int
    split: int | None
    label: int | None = None
    classes: dict[int, str] = field(default_factory=dict)
    guessed: bool = False
    """Whether the labels' columns are known by their content, and not by a heading."""
    doubt: str = ""
    """Why the labels' column may be the wrong one."""

    def labels(self, cells: list[str]) -> list[str]:
        """A row's labels. A ValueError says what it has instead."""
        if self.label is not None:
            return labels_in(cells[self.label])
        for at, name in self.classes.items():
            if is_marked(cells[at]) is None:
                raise ValueError(
                    f"{cells[at][:30]!r} under {name!r}. Write 1 or 0 if each class has a column, or else "
                    "name the column of labels with --label-column"
                )
        # Roboflow has a column called Unlabeled.
        return [name for at, name in self.classes.items() if is_marked(cells[at]) and not is_no_label(name)]


def holds_own_guesses(table: Table, named: ColumnNames) -> bool:
    """Whether the labels that would be read are those that `diagnose` wrote."""
    return {*table.keys} >= DIAGNOSIS_COLUMNS and name_key(named.label or "label") == "label"


def with_usual_headings(sheet: Sheet, named: ColumnNames) -> tuple[Table, ColumnNames]:
    """The sheet's table, and the names to read it by. Those given may be meant for another farm's list."""
    table = find_table(sheet, named.file, named.label)
    kept = ColumnNames(*(name if name and _find(table, name) else None for name in (named.file, named.label)))
    if kept == named:
        return table, named
    usual = find_table(sheet, kept.file, kept.label)
    has_file = kept.file == named.file or _headed(usual, (*headings.FILES, *headings.FOREIGN_FILES))
    has_label = kept.label == named.label or _headed(usual, headings.LABELS)
    return (usual, kept) if has_file and has_label else (table, named)


def find_columns(table: Table, named: ColumnNames, finder: FileFinder) -> Columns:
    label = _named(table, named.label, "--label-column") if named.label else None
    file = _named(table, named.file, "--file-column") if named.file else _file_column(table, label, finder)
    if file == label:
        raise UnknownColumn(f"--file-column and --label-column name the same column. {table.shown()}")
    others = [at for at in range(table.width) if at != file and any(table.values(at))]
    split = _split_column(table, [at for at in others if at != label])
    if label is not None:
        return Columns(file, split, label)
    others = [at for at in others if at != split]
    headed = _headed(table, headings.LABELS)
    label = next(iter(headed), None)
    classes = _class_columns(table, others)
    # Beside `healthy`, a column of 0 and 1 that is called `disease` is a class.
    if classes and (label is None or (label in classes and _one_mark_each(table, classes))):
        _refuse_rival_text(table, classes, others)
        return Columns(file, split, classes=classes, guessed=True)
    if label is not None:
        rivals = [at for at in headed[1:] if at in others and not _tell_the_same(table, label, at)]
        return Columns(file, split, label, doubt=_rivalry(table, label, rivals))
    return _unheaded_labels(table, file, split, others, finder)


def _named(table: Table, name: str, flag: str) -> int:
    if found := _find(table, name):
        return found[0]
    raise UnknownColumn(f"it has no column {name!r}, which {flag} names. {table.shown()}")


def _find(table: Table, name: str) -> list[int]:
    if table.headings.count(name) == 1:
        return [table.headings.index(name)]
    return _headed(table, [name_key(name)]) or [at for at in range(table.width) if name == str(at + 1)]


def _headed(table: Table, wanted: Sequence[str]) -> list[int]:
    """The columns under the `wanted` headings, in that order."""
    keys = table.keys
    found = [key for key in wanted if key in keys]
    if found and keys.count(found[0]) > 1:
        raise ValueError(f"two columns are called {found[0]!r}. Rename or remove one")
    return [keys.index(key) for key in found]


def _sample(table: Table, column: int) -> list[str]:
    return list(islice(table.values(column), _SAMPLE))


def _file_column(table: Table, label: int | None, finder: FileFinder) -> int:
    photos = [at for at in range(table.width) if any(map(is_photo_name, _sample(table, at)))]
    likely = [
        *_headed(table, (*headings.FILES, *headings.FOREIGN_FILES)),
        *(at for at in photos if "mask" not in name_key(table.title(at))),
        *_headed(table, headings.VAGUE_FILES),
    ]
    likely = [at for at in dict.fromkeys(likely) if at != label]
    if not likely:
        error = UnknownColumn if label is not None or _headed(table, headings.LABELS) else Unlabelled
        raise error(
            f"found no column of photos. {table.shown()}. Start the list with the row file,label, or name "
            "the columns with --file-column and --label-column"
        )
    # Row numbers under `id` may be some photos' names by chance.
    tried = [at for at in likely if not photos or at in photos or table.keys[at] not in headings.VAGUE_FILES]
    return next((at for at in tried if tried[1:] and any(map(finder.find, _sample(table, at)))), likely[0])


def _split_column(table: Table, others: list[int]) -> int | None:
    headed = [at for at in _headed(table, headings.SPLITS) if at in others]
    if headed := headed or [at for at in _headed(table, headings.IS_VALIDATION) if at in others]:
        return headed[0]
    # Beside a column of labels, a lone `test` or `valid` may be a remark.
    needed = {"train"} if table.headings and _headed(table, headings.LABELS) else set()
    found = ((at, set(map(split_named, table.values(at)))) for at in others)
    return next((at for at, splits in found if None not in splits and splits >= needed), None)


def _class_columns(table: Table, others: list[int]) -> dict[int, str]:
    """The columns of yes and no, if they label most rows."""
    keys, classes = table.keys, {}
    for at in others if table.headings else ():
        marks = [is_marked(cell) is not None for cell in table.values(at)]
        # One mistyped cell is an error, and must not take its class away. N is nitrogen.
        if (
            keys[at]
            and (keys[at] not in headings.NOT_LABELS or keys[at] == "n")
            and 2 * sum(marks) > len(marks)
        ):
            classes[at] = table.headings[at]
    if len(classes) < 2:
        return {}
    marked = sum(any(is_marked(cells[at]) for at in classes) for _, cells in table.rows)
    return classes if 2 * marked >= len(table.rows) or len(classes) == len(others) > 2 else {}


def _refuse_rival_text(table: Table, classes: dict[int, str], others: list[int]) -> None:
    """Beside a column of words that repeat, those of yes and no may be notes, such as `Sprayed`."""
    for at in others:
        words = [cell for cell in table.values(at) if any(map(str.isalpha, cell))]
        if at not in classes and 1 < len({*words}) < len(words) and _may_hold_labels(table, at):
            marked = ", ".join(map(repr, [*classes.values()][:5]))
            raise UnknownColumn(
                f"cannot tell whether the labels are under {table.title(at)!r}, or the classes are {marked}. "
                f"Name the column of labels with --label-column, or else head {table.title(at)!r} notes"
            )


def _one_mark_each(table: Table, classes: dict[int, str]) -> bool:
    single = sum(sum(bool(is_marked(cells[at])) for at in classes) == 1 for _, cells in table.rows)
    return single >= 0.9 * len(table.rows)


def _tell_the_same(table: Table, one: int, other: int) -> bool:
    """Whether two columns sort the photos alike, as a class's number and its name do."""
    pairs = {(cells[one], cells[other]) for _, cells in table.rows if cells[one] and cells[other]}
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})


def _rivalry(table: Table, label: int, rivals: list[int]) -> str:
    others = " or ".join(repr(table.title(at)) for at in rivals)
    return others and f"the labels are read from {table.title(label)!r}. For {others}, give --label-column"


def _unheaded_labels(
    table: Table, file: int, split: int | None, others: list[int], finder: FileFinder
) -> Columns:
    """For a list in which no heading says label."""
    likely = [at for at in others if _may_hold_labels(table, at)]
    if len(likely) == 1 and {*table.keys} >= {*headings.LABEL_STUDIO[:2], "leadtime"}:
        return Columns(file, split, likely[0])
    # Under `file,crop`, whoever wrote `file` would have written `label`. Other languages have other words.
    english = name_key(table.title(file)) in (*headings.FILES, *headings.VAGUE_FILES)
    if len(likely) == len(others) == 1 and not english:
        title = table.title(likely[0])
        doubt = f"the labels are read from {title!r}, its only other column. If that is right, head it label"
        return Columns(file, split, likely[0], guessed=True, doubt=doubt if table.headings else "")
    cure = "Head that column label, or name it with --label-column; --file-column names the photos' column"
    if all(_repeats_folders(table, file, at, finder) for at in likely):
        cause = "no labels found" + (" besides its photos' folders" if likely else "")
        raise Unlabelled(
            f"{cause}. {table.shown()}. Start the list with the row file,label, or say which column holds "
            "the labels with --label-column, and which the photos with --file-column"
        )
    if not table.headings:
        cure = "Start it with the row file,label, or give the columns' numbers with --file-column and "
        cure += "--label-column. Put quotes around names with commas"
    raise UnknownColumn(f"cannot tell which column holds the labels. {table.shown()}. {cure}")


def _may_hold_labels(table: Table, column: int) -> bool:
    values = [cell for cell in table.values(column) if not is_no_label(cell)]
    if not values or name_key(table.title(column)) in headings.NOT_LABELS:
        return False
    # Classes repeat, unlike notes and measurements.
    repeats = len(values) < 12 or len({*values}) <= 0.8 * len(values)
    sample = values[:_SAMPLE]
    return repeats and 2 * sum(is_date(cell) or is_photo_name(cell) for cell in sample) < len(sample)


def _repeats_folders(table: Table, file: int, column: int, finder: FileFinder) -> bool:
    return all(
        any(name_key(cells[column]) == name_key(path.parent.name) for path in finder.find(cells[file], cells))
        for _, cells in table.rows[:_SAMPLE]
    )
