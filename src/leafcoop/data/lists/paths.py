"""What the names of files and folders mean, and which file a list's cell names."""

# os.path's tests answer False where pathlib's raise, as for a name that is too long.
# ruff: noqa: PTH112, PTH113

import os
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from os.path import isdir, isfile
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from leafcoop.data.labels import name_key
from leafcoop.data.pictures import SUFFIXES
from leafcoop.errors import printable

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
LIST_FOLDERS = frozenset({"annotations", "annotation", "labels", "lists", "csv", "meta", "metadata"})
"""Folders that hold the lists of the photos beside them."""

_DOCUMENT_FOLDERS = re.compile(
    "do[ck]s?|do[ck]ument.*|(spread)?sheets?|excel|tables?|records?|notes|surveys?"
)
_MAX_DEPTH = 8
_URL = re.compile("[a-z][a-z0-9-]+://|/data/(upload/[0-9]|local-files/?[?])", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile("[0-9a-f]{8}-")  # Label Studio's
_CORRECTION = re.compile(r"[0-9a-f]{8}-(\d+)( ?\(\d+\))?\.jpg")

_Tail = tuple[str, ...]
"""The last parts of a path, as `file_key`s."""


def split_named(name: str) -> Split | None:
    """The split that a folder, a list or a cell names: `Valid`, `training_set`."""
    return SPLIT_NAMES.get(re.sub("(set|data|images|labels)$", "", name_key(name)))


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that a system or a tool leaves behind."""
    system = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found")
    return name.startswith((".", "~$")) or name.lower() in (*system, "thumbs.db", "desktop.ini", "icon\r")


def file_key(name: str) -> str:
    """Equal for file names that Windows or macOS takes for one."""
    return unicodedata.normalize("NFC", printable(name)).casefold()


def is_photo_name(cell: str) -> bool:
    name = _url_path(cell) if _URL.match(cell) else cell
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_correction(path: Path) -> bool:
    """Whether the phone page named it, CRC-SIZE.jpg. The size tells it from Label Studio's uploads."""
    named = _CORRECTION.fullmatch(path.name)
    return bool(named and path.is_file() and path.stat().st_size == int(named[1]))


def _url_path(url: str) -> str:
    """Label Studio serves a local file as /data/local-files/?d=PATH."""
    path, _, query = url.partition("?")
    local = re.search("(?:^|&)d=([^&]*)", query) if "local-files" in path else None
    return unquote(local[1] if local else path)


def _loose_key(name: str) -> str:
    """Equal for a file's name and what is left of it after an upload, or in a spreadsheet's number cell."""
    if number := re.fullmatch(r"([0-9]+)(\.0+)?", name):
        return number[1].lstrip("0") or "0"
    # Django, under Label Studio, turns spaces into underscores and drops other signs.
    return re.sub(r"[^-\w.]", "", file_key(name).replace(" ", "_"))


class FileFinder:
    """Finds listed files as Windows and macOS do, whatever their letter case and accent form."""

    def __init__(self, folder: Path, farm: Path | None = None) -> None:
        """`folder` holds the list, and `farm` is the folder in which the list was found, if it was."""
        self._folder = folder
        self.root = (
            farm if farm and farm != folder else folder.parent if _holds_only_lists(folder) else folder
        )
        """The folder that is searched for a file that is not where the list says."""
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._by_folder: dict[_Tail, dict[str, set[Path]]] = {}

    def find(self, listed: str, hints: Iterable[str] = ()) -> list[Path]:
        """The files that `listed` may mean: one, unless it is missing or ambiguous.

        Of several files of that name, it is the one in folders that `hints` name, such as the row's label.
        """
        served = bool(_URL.match(listed))
        path = Path((_url_path(listed) if served else listed).replace("\\", "/"))
        if not path.name:
            return []
        start, parts = (Path(path.anchor), path.parts[1:]) if path.anchor else (self._folder, path.parts)
        if found := self._resolve(start, parts):
            return found
        if served:
            return self._served(parts, hints)
        if path.anchor or re.match("[A-Za-z]:", listed):
            # The list came from another machine, unless the file's folder is here and the file is just gone.
            found = [] if isdir(path.parent) else self._moved(parts, hints)
        else:
            found = self._below(parts, hints) or self._without_start(parts)
        return found or (self.find(unquote(listed), hints) if unquote(listed) != listed else [])

    def files(self, depth: int = _MAX_DEPTH) -> Iterator[Path]:
        return (file for _, file in self._walk(depth))

    def folders_of(self, file: Path) -> tuple[str, ...]:
        """The names of the folders between the list and a file."""
        start = len(self.root.parts)
        inside = file.parts[:start] == self.root.parts and file.anchor == self.root.anchor
        return file.parts[start:-1] if inside else ()

    def held_out(self, file: Path) -> Split | None:
        """The split of a file under `val/` or `test/` beside the list, as it would be without the list."""
        split = split_named(folders[0]) if (folders := self.folders_of(file)) else None
        # val.csv commonly picks its photos from train/.
        return None if split == "train" else split

    def _served(self, parts: Sequence[str], hints: Iterable[str]) -> list[Path]:
        """A server's folders may be its own, so the name alone will do."""
        for at in range(max(len(parts) - _MAX_DEPTH, 0), len(parts)):
            if found := self._resolve(self.root, parts[at:]) or self._below(parts[at:], hints):
                return found
        prefix = _UPLOAD_PREFIX.match(parts[-1])
        return self._below([parts[-1][prefix.end() :]], hints) if prefix else []

    def _moved(self, parts: Sequence[str], hints: Iterable[str]) -> list[Path]:
        if found := self._from_root(parts, len(parts)):
            return found
        # Cameras repeat their names, so day3/IMG_1.jpg is not day1/IMG_1.jpg. It may be images/IMG_1.jpg.
        return self._below(parts[-2:], hints) or [
            file
            for file in self._below(parts[-1:], hints)
            if re.search("image|img|photo|picture", file.parent.name.lower())
        ]

    def _without_start(self, parts: Sequence[str]) -> list[Path]:
        """For a path that starts above the list, as north/a.jpg or ../input/north/images/a.jpg."""
        if not parts[1:] or (parts[0] != ".." and self._matches(self.root, parts[0])):
            return []
        own = file_key(parts[-2]) == file_key(self.root.absolute().name)
        return self._from_root(parts, len(parts) if own else len(parts) - 1)

    def _from_root(self, parts: Sequence[str], stop: int) -> list[Path]:
        return next(filter(None, (self._resolve(self.root, parts[at:]) for at in range(1, stop))), [])

    def _below(self, parts: Sequence[str], hints: Iterable[str]) -> list[Path]:
        """The files at any depth whose paths end with `parts`; of several, no more than two."""
        tail = tuple(map(file_key, parts))
        if tail not in self._by_tail:
            tail = (*tail[:-1], "/" + _loose_key(parts[-1]))
        found = self._by_tail.get(tail, [])
        if not found[1:2]:
            return found
        groups = self._grouped(tail)
        named = sorted((groups[key] for key in map(_folder_key, hints) if key in groups), key=len)
        if named and len(chosen := named[0].intersection(*named[1:]) if named[1:] else named[0]) == 1:
            return [*chosen]
        # images/a.jpg is meant, and not images/thumbnails/a.jpg.
        first, second = (len(self.folders_of(file)) for file in found[:2])
        return found[:1] if first <= len(tail) and first < second else found[:2]

    def _grouped(self, tail: _Tail) -> dict[str, set[Path]]:
        """The files of one name, by each folder above them."""
        if tail not in self._by_folder:
            groups = self._by_folder[tail] = defaultdict(set)
            for file in self._by_tail[tail]:
                for folder in self.folders_of(file):
                    groups[_folder_key(folder)].add(file)
        return self._by_folder[tail]

    @cached_property
    def _by_tail(self) -> dict[_Tail, list[Path]]:
        """Every file under each ending of its path, shallowest first. A loose name starts with a slash."""
        index: dict[_Tail, list[Path]] = defaultdict(list)
        for folders, file in self._walk():
            names = {file.name, file.stem} if is_photo_name(file.name) else {file.name}
            for key in {*map(file_key, names), *("/" + _loose_key(name) for name in names)}:
                for at in range(len(folders) + 1):
                    index[(*folders[at:], key)].append(file)
        return index

    def _walk(self, depth: int = _MAX_DEPTH) -> Iterator[tuple[_Tail, Path]]:
        waiting: deque[tuple[_Tail, Path]] = deque([((), self.root)])
        seen = set()
        while waiting:
            keys, folder = waiting.popleft()
            if len(keys) > depth or (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            _, folders, files = next(os.walk(folder), (None, [], []))
            waiting += [((*keys, file_key(n)), folder / n) for n in sorted(folders) if not is_hidden(n)]
            yield from ((keys, folder / name) for name in sorted(files) if isfile(folder / name))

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
                if is_photo_name(name):  # competitions list photos without their suffix
                    listing[file_key(name.rpartition(".")[0])].append(name)
        return self._listings[folder]


def _holds_only_lists(folder: Path) -> bool:
    """By its name: the folder above any other may hold other farms, whose cameras give the same names."""
    key = name_key(folder.name)
    return key in LIST_FOLDERS or bool(
        _DOCUMENT_FOLDERS.fullmatch(key)
        and not any(is_photo_name(name) for _, _, names in os.walk(folder) for name in names)
    )


def _folder_key(name: str) -> str:
    return split_named(name) or name_key(name)
