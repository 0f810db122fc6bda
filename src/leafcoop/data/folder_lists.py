"""Which files in a farm's folder are its lists of photos, which are notes, and which must stop the run."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from leafcoop.data.labels import name_key
from leafcoop.data.list_or_folders import (
    class_folders_in,
    first_few,
    how_to_use,
    is_own_csv,
    is_plain,
    is_pointed_to,
    many_photos,
    replaces_folders,
    warn_of_doubts,
)
from leafcoop.data.lists import LIST_SUFFIXES, USUAL_COLUMNS, split_named
from leafcoop.data.lists.choice import choose_lists
from leafcoop.data.lists.columns import BadRows, Guesses, UnknownColumn, Unlabelled
from leafcoop.data.lists.mentions import PhotoMentions
from leafcoop.data.lists.paths import LIST_FOLDERS
from leafcoop.data.lists.reading import PhotoList, Row, list_on, read_photo_list
from leafcoop.data.lists.records import EXPORT_SUFFIXES, export_sheet, flags_sheet
from leafcoop.data.masks.layouts import has_masks_below, holds_masks
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import LeafcoopError, Problem, printable


class _BesideClasses(UnknownColumn):
    """A list that gives way to the class folders."""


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
    parts: list[Path] = field(default_factory=list)
    """The files of a list that has one for each photo."""


_surveyed: WeakKeyDictionary[Folder, _Tables] = WeakKeyDictionary()
"""Finding a layout asks about a folder several times. An entry goes with its scan."""


def holds_list(folder: Folder, log: ScanLog) -> bool:
    """Whether `read_lists` is the way to read the folder, or else to say why it cannot be read."""
    tables = _survey(folder, log)
    if any(is_plain(each, folder) or is_pointed_to(each, log) for each in tables.lists):
        return True
    # Sets with masks often come with a workbook or a text file about their photos.
    if tables.lists:
        return not (holds_masks(folder) and has_masks_below(folder))
    return any(_seems_a_list(each, folder) for each in tables.refused) and not holds_masks(folder)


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
    chosen = choose_lists(lists, folder.path)
    log.files_read |= {*names_files, *tables.parts, *(each.path for each in tables.lists)}
    log.files_read |= {each.path for each in refused}
    reasons = {each.path: _why_unused(each, folder, bool(chosen)) for each in refused}
    for each in lists:
        if not any({*each.rows} == {*used.rows} for used in chosen):
            reasons[each.path] = printable(f"{each.path}, since {chosen[0].path.name} is")
    for path, reason in reasons.items():
        log.warnings.append(Problem("unused_list", f"Not used as a list: {reason}", (printable(path),)))
    rows: list[Row] = []
    for each in chosen:
        split = split_named(each.path.stem)
        rows += [replace(row, split=row.split or split) for row in each.rows]
        log.layouts.append(each.layout)
        log.warnings += each.problems
        warn_of_doubts(each, folder, log)
    return rows


def _why_unused(refusal: _Refusal, folder: Folder, has_list: bool) -> str:
    # A refusal's own cure is for a file that was meant as the list.
    if refusal.kind is Guesses:
        return f"{printable(refusal.path)} holds guesses or placeholders"
    if refusal.kind is Unlabelled and (has_list or refusal.path.suffix.lower() == ".txt"):
        return f"{printable(refusal.path)} gives no labels"
    reason, classes = refusal.reason.removesuffix("."), class_folders_in(folder)
    if classes and not has_list and (refusal.kind is _BesideClasses or _seems_a_list(refusal, folder)):
        return f"{reason}. For now, the folders are read as the classes: {first_few(classes)}"
    return reason


def _rows_of_subfolders(folder: Folder, log: ScanLog) -> list[Row]:
    """For day1/ and day2/, each with a list of its own."""
    children = _groups(folder)
    if not class_folders_in(folder):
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
        tables, nonempty = _read_tables(folder.others, folder, log), {*folder.nonempty()}
        apart = [path for each in folder.folders if each not in nonempty for path in each.others]
        if apart and not tables.lists and not any(_survey(each, log).lists for each in nonempty):
            more = _read_tables(apart, folder, log)
            tables = _Tables(more.lists, tables.refused + more.refused)
        _surveyed[folder] = tables
    return _surveyed[folder]


def _read_tables(files: list[Path], folder: Folder, log: ScanLog) -> _Tables:
    tables = _Tables()
    exports = [path for path in files if path.suffix.lower() in EXPORT_SUFFIXES]
    if exports and has_masks_below(folder):
        exports = []
    if not (files := [*(path for path in files if path.suffix.lower() in LIST_SUFFIXES), *exports]):
        return tables
    photos, lists = folder.all_photos(), []
    stems, named_in = {photo.stem for photo in photos}, PhotoMentions(photos).named_in
    for path in files:
        is_export = path.suffix.lower() in EXPORT_SUFFIXES
        is_of_one_photo = not stems.isdisjoint((path.stem, path.name.partition(".")[0]))
        if is_of_one_photo and (is_export or path.suffix.lower() == ".txt"):  # its outlines or caption
            continue
        try:
            if is_export:
                lists.append(list_on([export_sheet(path)], path, log.columns, folder.path))
            else:
                lists.append(read_photo_list(path, log.columns, folder.path))
        except LeafcoopError as error:
            kind = UnknownColumn if is_export and type(error) is LeafcoopError else type(error)
            named = named_in(path)
            if kind is BadRows or _is_worth_telling(path, len(named), folder):
                tables.refused.append(_Refusal(path, str(error), kind, named))
    if not lists and (flags := flags_sheet(exports, folder.photos)):
        lists.append(list_on([flags], folder.path / "*.json", log.columns, folder.path))
        tables.parts = [path for path in exports if path.stem in stems]
    for found in lists:
        if found.own_guesses:
            tables.refused.append(_Refusal(found.path, "", Guesses, frozenset()))
        elif replaces_folders(found, folder, log):
            tables.lists.append(found)
        else:
            named = frozenset(row.path for row in found.rows)
            tables.refused.append(_Refusal(found.path, how_to_use(found, folder), _BesideClasses, named))
    return tables


def _is_worth_telling(path: Path, named: int, folder: Folder) -> bool:
    """Whether a file that cannot be used, and that names so many photos, is more than a README."""
    is_text = path.suffix.lower() == ".txt"
    in_place = path.parent == folder.path or name_key(path.parent.name) in LIST_FOLDERS
    if in_place and not is_text and path.suffix.lower() in LIST_SUFFIXES:
        return True
    if not named or named >= many_photos(folder) or class_folders_in(folder):
        return named >= many_photos(folder)
    return named > 1 if _groups(folder) else not is_text


def _seems_a_list(refusal: _Refusal, folder: Folder) -> bool:
    return not issubclass(refusal.kind, Unlabelled) and len(refusal.photos) >= many_photos(folder)


def _stop_for_a_list(refused: list[_Refusal], lists: list[PhotoList], folder: Folder, log: ScanLog) -> None:
    """Raise if a file that cannot be used was meant as the list."""
    meant = [each for each in refused if _was_meant(each, lists, folder, log)]
    if meant:
        first = max(meant, key=lambda each: (split_named(each.path.stem) == "train", len(each.photos)))
        doubtful = not lists and (class_folders_in(folder) or (first.kind is Unlabelled and _groups(folder)))
        cure = " If it is only notes, and the folders are the classes, move it out of the farm."
        raise LeafcoopError(first.reason + (cure if doubtful else ""))


def _was_meant(refusal: _Refusal, lists: list[PhotoList], folder: Folder, log: ScanLog) -> bool:
    if refusal.kind is Guesses:
        return False
    named = log.columns != USUAL_COLUMNS
    if not named and class_folders_in(folder) and not (lists and is_own_csv(refusal.path, folder)):
        return False
    if lists:
        # A competition's test.csv lacks the labels' column, and --label-column picks among lists by it.
        needed = split_named(refusal.path.stem) == "train" or not issubclass(refusal.kind, UnknownColumn)
        left = refusal.photos - {row.path for each in lists for row in each.rows}
        if refusal.kind is BadRows and all(each.lacks for each in lists):
            return True
        return needed and len(left) >= min(many_photos(folder), len(refusal.photos) // 2 + 1)
    if refusal.kind is Unlabelled and not named:
        held_out = "test" in (split_named(refusal.path.stem), split_named(folder.path.name))
        return bool(refusal.photos or _groups(folder)) and not held_out and _needs_list(folder, log)
    return refusal.kind is BadRows or len(refusal.photos) >= many_photos(folder) or _needs_list(folder, log)


def _needs_list(folder: Folder, log: ScanLog) -> bool:
    """Whether nothing else could give the photos their labels."""
    below = (child for each in folder.walk() for child in each.nonempty())
    return not class_folders_in(folder) and not any(holds_masks(f) or _survey(f, log).lists for f in below)
