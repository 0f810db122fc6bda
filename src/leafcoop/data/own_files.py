"""Marking what leafcoop writes, and knowing it again, so that it is never read as a farm's photos or labels.

A result is known file by file, so that a user's photos beside it are still read. Pictures and tables are
known by their content, which survives a move or a new name. docs/formats.md lists the signs.
"""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from leafcoop.atomic import write_atomically
from leafcoop.data.lists.columns import DIAGNOSIS_COLUMNS
from leafcoop.data.pictures import JPEG_SUFFIXES, UnreadablePhoto, encode, read_bytes
from leafcoop.errors import Problem, counted

MARK = "A result of leafcoop, and no photo"
DEMO_MANIFEST = ".leafcoop-demo.json"
SHADE_MASKS = "shade-masks"
SHADE_COPIES = ("shaded", "corrected")

_COPIES_MARK = ".leafcoop-copies"
_HEAD_BYTES = 1024
_TABLE_HEAD_BYTES = 8192
_MAX_TABLE_BYTES = 100_000_000
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
"""A workbook is slow to open, and the reader of lists knows the table in one."""
_DIAGNOSIS_COLUMNS = {heading.encode() for heading in DIAGNOSIS_COLUMNS}
_DRAWN_STEM = re.compile(r"_(heat|overlay)\b")
_DRAWN = re.compile(r"_(heat|overlay)\b.*\.jpg$")

# Where a folder has a name for each pattern of a key, the names that match its value are leafcoop's.
_MODEL = r"arrays-[0-9a-f]{16}\.safetensors"
_OWN_SCORES = r"[0-9a-f]+-scores\.safetensors"
_STUDY = (r"results\.json", r"tables\.md")
_RESULTS = {
    (_MODEL,): rf"{_MODEL}|(model|review)\.json|report\.html",
    (r"model\.onnx",): r"model\.onnx",
    (
        r"sw\.js",
        r"ort\.wasm",
    ): r".*\.(js|wasm|css)|index\.html|(files|manifest|settings)\.json|icon-(192|512)\.png"
    r"|(part-[0-9a-f]{20}|learning)\.bin|words(-new)?\.csv",
    (r"audit\.html",): r"audit\.(html|json)",
    (r"gap\.html",): r"gap\.(html|json)",
    (r"trends\.html",): r"trends\.(html|csv|json)",
    _STUDY: r"results\.json|tables\.md",
    (
        r"farm\.json",
        r"ledger\.sqlite",
    ): r"(farm|news|joined|peers|review|bulletin)\.json|ledger\.sqlite.*|policy\.toml|sent\.jsonl"
    r"|report\.html|left|.*\.(lock|log)",
    (r"hub\.json", r"farms\.json"): r"(hub|farms|members|published|(previous-|gap-|trends-)?run)\.json"
    r"|labels\.toml|.*\.(pem|lock|log)",
    (_OWN_SCORES,): rf"{_OWN_SCORES}|[0-9a-f]+-report\.html",
    (r"\d+\.safetensors",): r"\d+\.safetensors",
}


def encode_marked(picture: Image.Image, kind: str, **options: Any) -> bytes:
    """A PNG or JPEG file that carries the mark near its start."""
    if kind != "PNG":
        return encode(picture, kind, comment=MARK, **options)
    text = PngInfo()
    text.add_text("Software", MARK)
    return encode(picture, kind, pnginfo=text, **options)


def mark_as_copies(folder: Path) -> None:
    """List the changed copies of a farm's files, which are a farm of their own and no part of another."""
    sizes = {p.relative_to(folder).as_posix(): p.stat().st_size for p in folder.rglob("*") if p.is_file()}
    write_atomically(folder / _COPIES_MARK, json.dumps({"format": 1, "sizes": sizes}).encode())


def copies_in(folder: Path, hidden: Collection[str]) -> set[Path]:
    """What `mark_as_copies` listed, and is unchanged. The list may have been copied among a user's photos."""
    if _COPIES_MARK in hidden:
        with suppress(UnreadablePhoto, OSError, ValueError, LookupError, TypeError, AttributeError):
            sizes = json.loads(read_bytes(folder / _COPIES_MARK))["sizes"]
            paths = ((folder / name, size) for name, size in sizes.items())
            return {path for path, size in paths if path.is_file() and path.stat().st_size == size}
    return set()


def is_made_farm(folder: Path, beside: Collection[str]) -> bool:
    """Whether it is a farm in the --out of `shade` or `demo`. `beside` are its parent's names."""
    is_shaded = folder.name in SHADE_COPIES and SHADE_MASKS in beside
    return is_shaded or (folder.name.startswith("synthetic-") and DEMO_MANIFEST in beside)


def is_result_folder(folder: Path, beside: Collection[str]) -> bool:
    """Whether it holds the pictures that `shade` writes beside its copies. Earlier releases marked none."""
    return folder.name == SHADE_MASKS or (folder.name == "compared" and SHADE_MASKS in beside)


def results_among(files: Sequence[Path], hidden: Collection[str], is_given: bool) -> set[Path]:
    """Those of one folder's regular files that leafcoop wrote.

    `hidden` are the folder's hidden names, and `is_given` is whether the user named this very folder.
    """
    pictures = [path for path in files if path.suffix.lower() in (".png", *JPEG_SUFFIXES)]
    others = {path.name: path for path in {*files} - {*pictures}}
    kinds = [signs for signs in _RESULTS if all(any(map(re.compile(s).fullmatch, others)) for s in signs)]
    patterns = [_RESULTS[signs] for signs in kinds]
    if ".written.json" in hidden and not is_given:  # the audit's cleaned lists
        patterns.append(r".*\.csv")
    if files and files[0].parent.name == "cells":  # a study's
        patterns.append(r".+\.[0-9a-f]{12}\.json")
    if files and files[0].parent.name == "spending":  # a hub's
        patterns.append(r"[0-9a-f]{16}\.json")
    if files and files[0].parent.name == "candidate":  # a farm's
        patterns.append(r"report\.html")
    if DEMO_MANIFEST in hidden:
        patterns.append(r"labels\.toml")
    named = {path for path in files for pattern in patterns if re.fullmatch(pattern, path.name)}
    tables = [path for path in others.values() if _is_diagnoses_table(path)]
    return {*named, *tables, *_own_pictures(pictures, tables, _STUDY in kinds)}


def unmarked_results(photos: Sequence[Path]) -> list[Problem]:
    """Warn of photos that are named as the heat map of another. An editor may have dropped their mark."""
    stems = {path.stem for path in photos}
    named = [p for p in photos if (end := _DRAWN_STEM.search(p.stem)) and p.stem[: end.start()] in stems]
    what = "Read as photos, though named like leafcoop's heat maps or overlays. If so, move them out"
    return counted("maybe_own_output", what, named)


def _own_pictures(pictures: Sequence[Path], tables: Sequence[Path], in_study: bool) -> set[Path]:
    marks = [MARK.encode(), *([b"Matplotlib version"] if in_study else [])]
    listed = cache(lambda: {name for table in tables for name in _pictures_named_in(table)})
    marked, unmarked = set(), set()
    for path in pictures:
        head = _head(path)
        if any(mark in head for mark in marks):
            marked.add(path)
        # A name is not enough: leaf_heat.jpg may be a photo of heat stress.
        elif _DRAWN.search(path.name) and (_is_encoded_as_drawn(head) or path.name in listed()):
            unmarked.add(path)
    # A mask is written with its overlay. One that has lost its mark, beside its photo, has been corrected.
    stems, masks = {path.stem for path in pictures}, set()
    for overlay in marked | unmarked:
        stem = overlay.name.removesuffix("_overlay.jpg")
        if stem != overlay.name and (overlay in unmarked or stem not in stems):
            masks.add(overlay.with_name(f"{stem}_mask.png"))
    return marked | unmarked | masks.intersection(pictures)


def _is_encoded_as_drawn(head: bytes) -> bool:
    """Whether a JPEG starts as earlier releases' did, with a quality and sampling that no camera uses."""
    start, size = _drawn_header()
    return head[:size] == start[:size] and head[size + 4 : len(start)] == start[size + 4 :]


@cache
def _drawn_header() -> tuple[bytes, int]:
    """Up to the end of the frame header, and where the picture's height and width lie in it."""
    data = encode(Image.new("RGB", (1, 1)), "JPEG", quality=90, subsampling=0)
    frame = data.index(b"\xff\xc0")
    return data[: frame + 19], frame + 5


def _is_diagnoses_table(path: Path) -> bool:
    """By the words of its header, which outlast Excel's separators and encodings, and a title row."""
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        return False
    lines = _table_text(path, _TABLE_HEAD_BYTES).lower().splitlines()
    if any(re.match(rb"\W*photo  +diagnosis\b", line) for line in lines) and b"%)" in b"".join(lines):
        return True  # what the command printed
    return any({*re.findall(rb"\w+", line)} >= _DIAGNOSIS_COLUMNS for line in lines if b"unsure" in line)


def _pictures_named_in(table: Path) -> set[str]:
    """The heat map or the overlay is a row's last cell."""
    text = _table_text(table, _MAX_TABLE_BYTES).decode(errors="replace")
    rows = (row.rstrip('"') for row in text.splitlines())
    return {re.split(r'[/\\"]', row)[-1] for row in rows if row.endswith(".jpg")}


def _table_text(path: Path, size: int) -> bytes:
    """The start of a table. Without its zeros, the ASCII of UTF-16 is that of any other encoding."""
    return _head(path, size).replace(b"\0", b"")


def _head(path: Path, size: int = _HEAD_BYTES) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(size)
    except OSError:
        return b""  # whoever reads it will say why it cannot be
