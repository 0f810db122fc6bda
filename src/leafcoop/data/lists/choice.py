"""Which of a folder's several lists are used."""

from collections import defaultdict
from pathlib import Path

from leafcoop.data.lists.paths import Split, split_named
from leafcoop.data.lists.reading import PhotoList
from leafcoop.data.lists.records import JSON_SUFFIXES
from leafcoop.errors import LeafcoopError, printable

CSV_SUFFIXES = (".csv", ".tsv")


def choose_lists(lists: list[PhotoList], folder: Path) -> list[PhotoList]:
    """One list, or one for each split. Of lists that say the same, it is the one with the shortest name."""
    by_split: dict[Split | None, list[PhotoList]] = defaultdict(list)
    for each in sorted(lists, key=lambda each: (_rank(each), len(each.path.name))):
        group = by_split[split_named(each.path.stem)]
        if not any(_rank(other) < _rank(each) or {*other.rows} == {*each.rows} for other in group):
            group.append(each)
    whole, splits = by_split.pop(None, []), [each for group in by_split.values() for each in group]
    if whole and splits and _rank(whole[0]) != min(map(_rank, splits)):
        whole, splits = (whole, []) if _rank(whole[0]) < min(map(_rank, splits)) else ([], splits)
    if whole[1:] or (whole and splits):
        names = ", ".join(sorted(each.path.name for each in (*whole, *splits)))
        lacks = f"{whole[0].path.name}: {whole[0].lacks}. " if whole[0].lacks else ""
        raise LeafcoopError(
            printable(f"{folder} holds several lists: {names}. {lacks}")
            + "Give the one to use as the farm, or call them train.csv, val.csv and test.csv."
        )
    return whole or splits


def _rank(found: PhotoList) -> tuple[bool, ...]:
    """Named columns beat the usual ones, headings beat none, and a CSV beats the file that it came from."""
    suffix = found.path.suffix.lower()
    return bool(found.lacks), found.columns.guessed, suffix not in CSV_SUFFIXES, suffix in JSON_SUFFIXES
