"""Which files in a farm's folder are its lists of photos, which are notes, and which must stop the run."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from leafcoop.data.class_folders import names_no_class
from leafcoop.data.labels import name_key
from leafcoop.data.lists import LIST_SUFFIXES, USUAL_COLUMNS, Split, split_named
from leafcoop.data.lists.columns import Guesses, UnknownColumn, Unlabelled
from leafcoop.data.lists.mentions import PhotoMentions
from leafcoop.data.lists.paths import LIST_FOLDERS
from leafcoop.data.lists.reading import PhotoList, Row, read_photo_list
from leafcoop.data.masks.layouts import holds_masks
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import LeafcoopError, Problem, printable

_CSV = (".csv", ".tsv")
_JSON = (".json", ".jsonl")


@dataclass(frozen=True)
class _Refusal:
    path: Path
    reason: str
    kind: type[LeafcoopError]
    photos: frozenset[Path]
    """Those of the folder's that it names."""


@dataclass
class _Tables:
    lists: list[PhotoList] = field(default_factory=list)
    refused: list[_Refusal] = field(default_factory=list)


_surveyed: WeakKeyDictionary[Folder, _Tables] = WeakKeyDictionary()
"""Finding a layout asks about a folder several times. An entry goes with its scan."""


def holds_list(folder: Folder, log: ScanLog) -> bool:
    """Whether `read_lists` is the way to read the folder, or else to say why it cannot be read."""
    tables = _survey(folder, log)
    if any(map(_is_plain, tables.lists)) or (tables.lists and log.columns.label):
        return True
    unread = any(
        not issubclass(each.kind, Unlabelled) and len(each.photos) >= _many(folder) for each in tables.refused
    )
    # Sets with masks often come with a workbook or a text file about their photos.
    return bool(tables.lists or unread) and not holds_masks(folder)


def read_lists(folder: Folder, log: ScanLog) -> list[Row]:
    """The photos that the folder's lists name; none if it has no list."""
    rows = _own_rows(folder, log) or _rows_of_subfolders(folder, log)
    if rows:
        log.skipped["unlisted_photo"] += _unlisted(folder.all_photos(), rows)
    return rows


def _own_rows(folder: Folder, log: ScanLog) -> list[Row]:
    tables = _survey(folder, log)
    names_files = {each.names_file for each in tables.lists if each.names_file}
    lists = [each for each in tables.lists if each.names_file or each.path not in names_files]
    refused = [each for each in tables.refused if each.path not in names_files]
    _stop_for_a_list(refused, lists, folder, log)
    chosen = _choose(lists, folder)
    log.files_read |= {*names_files, *(each.path for each in tables.lists), *(each.path for each in refused)}
    reasons = {each.path: each.reason for each in refused}
    for refusal in refused:
        # Their cures are for a file that was meant as the list.
        if refusal.kind is Guesses:
            reasons[refusal.path] = f"{printable(refusal.path)} holds guesses or placeholders."
        elif refusal.kind is Unlabelled and chosen:
            reasons[refusal.path] = f"{printable(refusal.path)} gives no labels."
    for each in lists:
        if not any(each.rows == used.rows for used in chosen):
            reasons[each.path] = printable(f"{each.path}, since {chosen[0].path.name} is.")
    for path, reason in reasons.items():
        log.warnings.append(Problem("unused_list", f"Not used as a list: {reason}", (printable(path),)))
    rows: list[Row] = []
    for each in chosen:
        split = split_named(each.path.stem)
        rows += [replace(row, split=row.split or split) for row in each.rows]
        log.layouts.append(each.layout)
        log.warnings += each.problems
        _warn_of_doubts(each, folder, log)
    return rows


def _warn_of_doubts(found: PhotoList, folder: Folder, log: ScanLog) -> None:
    labels = {name_key(row.label) for row in found.rows}
    if split_named(found.path.stem) == "test" and len(labels) == 1 and len(found.rows) >= 10:
        log.warn("doubtful_labels", found.path, "all its labels are one. If it is a placeholder, remove it")
    folders = {name_key(each.path.name) for each in folder.walk()}
    if found.guessed and labels.isdisjoint(folders) and _may_hold_classes(folder):
        doubt = "it gives the classes, in place of the folders. If it is only notes, move it out of the farm"
        log.warn("list_against_folders", found.path, doubt)


def _rows_of_subfolders(folder: Folder, log: ScanLog) -> list[Row]:
    """For day1/ and day2/, each with a list of its own."""
    children = _groups(folder)
    if not _may_hold_classes(folder):
        return [row for child in children for row in _own_rows(child, log)]
    for child in children:
        for each in _survey(child, log).lists:
            if len({name_key(row.label) for row in each.rows}) > 1:
                cure = f"If this list has the classes, give {child.path} as a farm"
                log.warn("unused_list", each.path, f"not used, since its folder is read as a class. {cure}")
                log.files_read.add(each.path)
    return []


def _groups(folder: Folder) -> list[Folder]:
    """The subfolders that would be read as classes, if there are several."""
    children = [child for child in folder.nonempty() if not split_named(child.path.name)]
    return children if children[1:] else []


def _unlisted(photos: Iterable[Path], rows: list[Row]) -> list[Path]:
    listed = {row.path for row in rows}
    if rest := [path for path in photos if path not in listed]:
        real = {os.path.realpath(path) for path in listed}
        return [path for path in rest if os.path.realpath(path) not in real]
    return []


def _survey(folder: Folder, log: ScanLog) -> _Tables:
    if folder not in _surveyed:
        tables = _read_tables(folder.others, folder, log)
        if not tables.lists:
            apart = [
                each for key in sorted(LIST_FOLDERS) for each in folder.below(key) if not each.all_photos()
            ]
            more = _read_tables([path for each in apart for path in each.others], folder, log)
            tables = _Tables(more.lists, tables.refused + more.refused)
        _surveyed[folder] = tables
    return _surveyed[folder]


def _read_tables(files: list[Path], folder: Folder, log: ScanLog) -> _Tables:
    tables = _Tables()
    if not (files := [path for path in files if path.suffix.lower() in (*LIST_SUFFIXES, *_JSON)]):
        return tables
    photos, classes, many = folder.all_photos(), _may_hold_classes(folder), _many(folder)
    stems, named_in = {photo.stem for photo in photos}, PhotoMentions(photos).named_in
    by_occasion = not classes and bool(_groups(folder))
    for path in files:
        suffix = path.suffix.lower()
        if suffix in (".txt", *_JSON) and path.stem in stems:  # a photo's own outlines or caption
            continue
        if suffix in _JSON:
            if by_occasion and len(named := named_in(path)) >= many:
                reason = (
                    f"{printable(path)} names the photos, but lists are not read from JSON. Export it as CSV."
                )
                tables.refused.append(_Refusal(path, reason, UnknownColumn, named))
            continue
        try:
            found = read_photo_list(path, log.columns)
        except LeafcoopError as error:
            named = named_in(path)
            if suffix != ".txt" or len(named) >= (min(2, many) if by_occasion else many):  # else a README
                tables.refused.append(_Refusal(path, str(error), type(error), named))
            continue
        # A list that the user did not point to has to be plainly one.
        if found.own_guesses:
            tables.refused.append(_Refusal(path, "", Guesses, frozenset()))
        elif classes and not _is_plain(found) and len(found.rows) < many:
            reason = f"{printable(path)} names few of the photos. If it is the list, give it as the farm."
            tables.refused.append(_Refusal(path, reason, Unlabelled, frozenset()))
        else:
            tables.lists.append(found)
    return tables


def _is_plain(found: PhotoList) -> bool:
    return found.path.suffix.lower() in _CSV and not found.guessed


def _many(folder: Folder) -> int:
    """How many photos a list names at least, where notes name fewer."""
    return min(10, sum(len(each.photos) for each in folder.walk()) // 2 + 1)


def _may_hold_classes(folder: Folder) -> bool:
    """Whether a folder with photos is named unlike a split, images/, a date or day1/."""
    return any(not names_no_class(child.path.name) or _may_hold_classes(child) for child in folder.nonempty())


def _stop_for_a_list(refused: list[_Refusal], lists: list[PhotoList], folder: Folder, log: ScanLog) -> None:
    """Raise if a file that cannot be used was meant as the list."""
    meant = [each for each in refused if _was_meant(each, lists, folder, log)]
    if meant:
        first = max(meant, key=lambda each: (split_named(each.path.stem) == "train", len(each.photos)))
        doubtful = not lists and (_may_hold_classes(folder) or (first.kind is Unlabelled and _groups(folder)))
        cure = " If it is only notes, and the folders are the classes, move it out of the farm."
        raise LeafcoopError(first.reason + (cure if doubtful else ""))


def _was_meant(refusal: _Refusal, lists: list[PhotoList], folder: Folder, log: ScanLog) -> bool:
    if refusal.kind is Guesses:
        return False
    if lists:
        # A competition's test.csv lacks the labels' column, and --label-column picks among lists by it.
        needed = split_named(refusal.path.stem) == "train" or not issubclass(refusal.kind, UnknownColumn)
        left = refusal.photos - {row.path for each in lists for row in each.rows}
        return needed and len(left) >= min(_many(folder), len(refusal.photos) // 2 + 1)
    if refusal.kind is Unlabelled and log.columns == USUAL_COLUMNS:
        held_out = "test" in (split_named(refusal.path.stem), split_named(folder.path.name))
        return bool(refusal.photos or _groups(folder)) and not held_out and _needs_list(folder, log)
    return len(refusal.photos) >= _many(folder) or _needs_list(folder, log)


def _needs_list(folder: Folder, log: ScanLog) -> bool:
    """Whether nothing else could give the photos their labels."""
    below = (child for each in folder.walk() for child in each.nonempty())
    return not _may_hold_classes(folder) and not any(holds_masks(f) or _survey(f, log).lists for f in below)


def _choose(lists: list[PhotoList], folder: Folder) -> list[PhotoList]:
    """One list, or one for each split. Headings beat none, and a CSV beats the workbook that it came from."""

    def rank(each: PhotoList) -> tuple[bool, bool]:
        return each.guessed, each.path.suffix.lower() not in _CSV

    by_split: dict[Split | None, list[PhotoList]] = defaultdict(list)
    for each in sorted(lists, key=rank):
        group = by_split[split_named(each.path.stem)]
        if not any(rank(other) < rank(each) for other in group):
            group.append(each)
    whole, splits = by_split.pop(None, []), [each for group in by_split.values() for each in group]
    if whole and splits and rank(whole[0]) != min(map(rank, splits)):
        whole, splits = (whole, []) if rank(whole[0]) < min(map(rank, splits)) else ([], splits)
    if whole[1:] or (whole and splits):
        names = ", ".join(sorted(each.path.name for each in (*whole, *splits)))
        raise LeafcoopError(
            printable(f"{folder.path} holds several lists: {names}. ")
            + "Give the one to use as the farm, or call them train.csv, val.csv and test.csv."
        )
    return whole or splits
