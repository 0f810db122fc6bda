"""Replacing the cleaned lists, with what a person changed in the earlier ones carried over."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from leafcoop.atomic import remove_file, write_atomically
from leafcoop.data.lists import as_csv, inert, read_photo_list
from leafcoop.errors import LeafcoopError, Problem, printable

_DIGESTS = ".written.json"
_AS_WRITTEN = ".as-written"
"""Each list without anyone's changes. The difference is all that they have changed so far."""
_EARLIER = "earlier"
_HEADINGS = ["file", "label", "split", "note"]

_Rows = dict[str, tuple[str, str]]
_Edits = dict[str, tuple[bool, tuple[str, str] | None]]
"""By file: whether the audit listed it, and its label and split now, or None if its row was removed."""


def replace_lists(folder: Path, lists: Mapping[str, list[list[str]]]) -> list[Problem]:
    """A list that was edited since the last audit is also kept as it was, so nothing typed in it is lost."""
    digests, problems = set[str](), []
    with suppress(OSError, ValueError, TypeError):
        digests = set(json.loads((folder / _DIGESTS).read_bytes()))
    old = {path.name: path for path in folder.glob("*.csv")}
    if odd := [path for path in old.values() if not path.is_file()]:
        raise LeafcoopError(printable(f"{odd[0]} is not a file. Move it, or name another folder with --out."))
    edits = {name: _edits(path) for name, path in old.items()}
    for name, path in old.items():
        if _digest(content := path.read_bytes()) not in digests or (edits[name] and name not in lists):
            copy, is_carried = _kept(path, content), edits[name] is not None and name in lists
            what = "are in the new list" if is_carried else "could not be carried over"
            message = f"Your changes to {path} {what}. The list as you left it is {copy}."
            problems.append(Problem("edited_list", printable(message)))
    contents = {
        name: as_csv([_HEADINGS, *_edited(rows, edits.get(name) or {})]) for name, rows in lists.items()
    }
    write_atomically(folder / _DIGESTS, json.dumps([*map(_digest, contents.values())]).encode())
    for name in old.keys() - lists.keys():  # it would bring back a farm that this audit has left out
        remove_file(folder / name)
    for name, content in contents.items():
        write_atomically(folder / name, content)
        write_atomically(folder / _AS_WRITTEN / name, as_csv([_HEADINGS, *lists[name]]))
    return problems


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _kept(path: Path, content: bytes) -> Path:
    places = (path.parent / _EARLIER / f"{path.stem}-{number}.csv" for number in count(1))
    write_atomically(path.parent / _EARLIER / _DIGESTS, b"[]")  # by which no farm reads them as its own
    write_atomically(copy := next(each for each in places if not os.path.lexists(each)), content)
    return copy


def _edits(path: Path) -> _Edits | None:
    """None if they cannot be told."""
    try:
        before, now = _rows(path.parent / _AS_WRITTEN / path.name), _rows(path)
    except LeafcoopError:
        return None
    return {
        file: (file in before, now.get(file)) for file in before | now if now.get(file) != before.get(file)
    }


def _rows(path: Path) -> _Rows:
    return {
        row.path.absolute().as_posix(): (row.label, row.split or "train")
        for row in read_photo_list(path).rows
    }


def _edited(rows: list[list[str]], edits: _Edits) -> list[list[str]]:
    """A photo that the audit no longer lists stays out, though its label was changed."""
    by_file = {row[0]: row for row in rows}
    for file, (was_listed, edit) in edits.items():
        if edit is None:
            by_file.pop(file, None)
        elif file in by_file or not was_listed:
            by_file[file] = [file, inert(edit[0]), edit[1], "changed by hand"]
    return list(by_file.values())
