"""Which photos a file names, where it cannot be read as a list: in another encoding, or as .xls or .ods."""

import io
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path

from leafcoop.data.lists.reading import MAX_LIST_BYTES
from leafcoop.data.pictures import UnreadablePhoto, read_bytes
from leafcoop.data.tables import MAX_UNPACKED_BYTES

_WORD = re.compile(r"[a-z0-9_]+(?:\.[a-z0-9_]+)*+")


class PhotoMentions:
    """It compares ASCII words, which every encoding keeps. That tells a list from notes, and no more."""

    def __init__(self, photos: list[Path]) -> None:
        self._photos = photos

    def named_in(self, path: Path) -> frozenset[Path]:
        text = _content(path).replace(b"\0", b"").lower().decode("latin-1")
        counts = Counter(word[0] for word in _WORD.finditer(text) if word[0] in self._by_word)
        # Photos may share a word: that of `leaf (1).jpg` is just jpg.
        return frozenset(photo for word, count in counts.items() for photo in self._by_word[word][:count])

    @cached_property
    def _by_word(self) -> dict[str, list[Path]]:
        """By the last word of the name, and by a stem such as IMG_0042, which is no ordinary word."""
        found = defaultdict(list)
        for photo in self._photos:
            word = _WORD.findall(photo.name.lower())[-1]
            found[word].append(photo)
            if len(stem := word.rpartition(".")[0]) > 4 and re.search("[0-9]", stem):
                found[stem].append(photo)
        return found


def _content(path: Path) -> bytes:
    try:
        data = read_bytes(path, MAX_LIST_BYTES)
        if not data.startswith(b"PK\3\4"):
            return data
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".bin"))]
            small = sum(part.file_size for part in parts) <= MAX_UNPACKED_BYTES
            return b" ".join(map(archive.read, parts)) if small else b""
    except (UnreadablePhoto, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError):
        return b""
