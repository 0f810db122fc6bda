"""Writing changed copies of photos to the output folder, laid out as the originals are."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from leafcoop.atomic import write_atomically
from leafcoop.data import pictures
from leafcoop.data.folders import find_photos
from leafcoop.data.lists import file_key, is_hidden
from leafcoop.data.own_files import encode_marked
from leafcoop.data.site import SITE_FILE_NAMES
from leafcoop.data.tree import ScanLog, scan
from leafcoop.errors import LeafcoopError, printable

_WRITABLE = {*pictures.JPEG_SUFFIXES, *pictures.LOSSLESS_FORMATS}
_LABEL_SUFFIXES = pictures.SUFFIXES | {".csv", ".tsv", ".txt", ".json", ".toml"}
_TO_STORED = pictures.TO_UPRIGHT | {6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}
"""By EXIF orientation. All but the two quarter turns are their own inverses."""


class Source(NamedTuple):
    path: Path
    name: Path
    """Its copy's place in the output folder."""
    stem: Path
    """For files that go with it: the name without its suffix, unless another photo has that too."""


def find_sources(given: Sequence[Path]) -> list[Source]:
    """The photos in files and folders, each once."""
    sources: dict[Path, Source] = {}
    names: set[str] = set()
    stems: set[str] = set()
    for place, top in zip(given, _top_folders(given), strict=True):
        for path in find_photos([place]):
            if path not in sources:
                name = top / path.relative_to(place)
                suffix = name.suffix if name.suffix.lower() in _WRITABLE else ".jpg"
                name = _unique_name(name.with_suffix(""), suffix, names)
                sources[path] = Source(path, name, _unique_name(name.with_suffix(""), "", stems))
    return list(sources.values())


def _top_folders(given: Sequence[Path]) -> list[Path]:
    """One folder's content goes straight into the output folder. Several keep their names."""
    if len(given) == 1 and given[0].is_dir():
        return [Path()]
    taken: set[str] = set()
    names = [
        Path(place.resolve().name or "photos") if place.is_dir() else Path(place.name) for place in given
    ]
    return [_unique_name(name.with_suffix(""), name.suffix, taken) for name in names]


def _unique_name(stem: Path, suffix: str, taken: set[str]) -> Path:
    """Names that differ only in case are one file on Windows and macOS."""
    name, number = stem.with_name(stem.name + suffix), 1
    while file_key(str(name)) in taken:
        number += 1
        name = stem.with_name(f"{stem.name}-{number}{suffix}")
    taken.add(file_key(str(name)))
    return name


def check_destination(out: Path, given: Sequence[Path]) -> None:
    if inside := next((place for place in given if out.resolve().is_relative_to(place.resolve())), None):
        raise LeafcoopError(
            printable(f"--out {out} is within {inside}. Choose a folder apart from the photos.")
        )
    if not all(is_hidden(path.name) for path in out.iterdir()):
        raise LeafcoopError(printable(f"--out {out} is not an empty folder. Choose a new one."))


def write_result(picture: Image.Image, path: Path) -> None:
    """A mask or a comparison, as PNG or JPEG by the suffix."""
    kind = "PNG" if path.suffix == ".png" else "JPEG"
    write_atomically(path, encode_marked(picture, kind, quality=95, compress_level=1))


def write_copy(picture: Image.Image, path: Path, like: bytes) -> None:
    """In the format that the suffix names, without metadata.

    A copy `like` a JPEG is stored turned as that is, so that a mask drawn on the one fits the other.
    """
    content, exif = io.BytesIO(), Image.Exif()
    if lossless := pictures.LOSSLESS_FORMATS.get(path.suffix.lower()):
        picture.save(content, lossless, lossless=True, compress_level=1)
    else:
        with pictures.opened(io.BytesIO(like)) as image:
            orientation = pictures.orientation_of(image) if image.format in ("JPEG", "MPO") else None
        if orientation in _TO_STORED:
            picture = picture.transpose(_TO_STORED[orientation])
            exif[ExifTags.Base.Orientation] = orientation
        picture.save(content, "JPEG", quality=95, exif=exif)
    write_atomically(path, content.getvalue())


def copy_labels(given: Sequence[Path], sources: Sequence[Source], out: Path) -> None:
    """The folders' masks and lists, unchanged, so that the copies are labelled as the photos are."""
    photos = {source.path for source in sources}
    for place, top in zip(given, _top_folders(given), strict=True):
        for folder in scan(place, ScanLog(place)).walk() if place.is_dir() else ():
            for path in {*folder.photos, *folder.others} - photos:
                if path.suffix.lower() in _LABEL_SUFFIXES and path.name.lower() not in SITE_FILE_NAMES:
                    try:
                        content = pictures.read_bytes(path)
                    except pictures.UnreadablePhoto:  # it labels nothing beside the originals either
                        continue
                    write_atomically(out / top / path.relative_to(place), content)
