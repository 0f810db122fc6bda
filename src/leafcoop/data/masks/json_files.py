"""Which annotation tool wrote a JSON file, and its content."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from pydantic import TypeAdapter, ValidationError

from leafcoop.data.pictures import UnreadablePhoto, read_bytes
from leafcoop.data.tree import Folder
from leafcoop.errors import LeafcoopError, printable

MAX_JSON_BYTES = 500_000_000

Tool = Literal["COCO", "LabelMe", "Label Studio"]
T = TypeVar("T")

_ANNOTATION_FOLDERS = ("annotations", "annotation", "labels", "json", "export", "exports")
_CHUNK, _OVERLAP = 1 << 20, 1 << 12
_MARKS = {
    name: re.compile(pattern)
    for name, pattern in {
        "annotations": rb'"annotations"',
        "image_id": rb'"image_id"',
        "segmentation": rb'"segmentation"\s*:\s*(?:\{|\[[\s\["]*[-0-9])',
        "shapes": rb'"shapes"\s*:\s*\[',
        "image_path": rb'"image(?:Path|Data)"',
        "shape_type": rb'"shape_type"\s*:\s*"',
        "outline_type": rb'"shape_type"\s*:\s*"(?:polygon|circle|mask|line)',
        "points": rb'"points"\s*:',
        "original_width": rb'"original_width"',
        "result": rb'"(?:from_name|annotation_id)"',
        "region": rb'"(?:rle|radiusX|imageDataURL)"\s*:',
    }.items()
}
_sniffed: WeakKeyDictionary[Folder, dict[Path, tuple[Tool | None, bool]]] = WeakKeyDictionary()


def annotation_folders(folder: Folder) -> list[Folder]:
    """Where a file that describes all of a folder's photos may lie."""
    return [folder, *(place for name in _ANNOTATION_FOLDERS for place in folder.below(name))]


def json_files(places: Iterable[Folder], tool: Tool | None) -> dict[Path, bool]:
    """The tool's files directly in `places`, and whether each holds an outline. None finds all others."""
    found: dict[Path, bool] = {}
    for place in places:
        if place not in _sniffed:
            _sniffed[place] = {path: _sniff(path) for path in place.others if path.suffix.lower() == ".json"}
        found |= {path: outlined for path, (own, outlined) in _sniffed[place].items() if own == tool}
    return found


def _sniff(path: Path) -> tuple[Tool | None, bool]:
    """It is searched and not parsed: any folder may hold a large JSON file, and a damaged one counts too."""
    seen: set[str] = set()
    for chunk in _chunks(path):
        seen.update([name for name, mark in _MARKS.items() if name not in seen and mark.search(chunk)])
        if {"shapes", "outline_type"} <= seen:
            break  # the photo itself may follow
    if "shapes" in seen and seen & {"image_path", "shape_type"}:
        return "LabelMe", "outline_type" in seen or ("points" in seen and "shape_type" not in seen)
    if {"original_width", "result"} <= seen:
        return "Label Studio", bool(seen & {"region", "points"})
    if {"annotations", "image_id"} <= seen:
        return "COCO", "segmentation" in seen
    return None, False


def _chunks(path: Path) -> Iterator[bytes]:
    """Without zero bytes, so that the marks show in any encoding that JSON allows."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                chunk = b""
                while more := file.read(_CHUNK):
                    yield (chunk := chunk[-_OVERLAP:] + more.replace(b"\0", b""))


def read_json(
    path: Path, kind: str, schema: TypeAdapter[T], hook: Callable[[dict[str, Any]], Any] | None = None
) -> T:
    """The content of a `kind` file. `hook` sees each object as it is parsed, and can make it smaller."""
    try:
        return schema.validate_python(json.loads(read_bytes(path, MAX_JSON_BYTES), object_hook=hook))
    except UnreadablePhoto as error:
        raise invalid(path, kind, str(error)) from None
    except UnicodeDecodeError:
        raise LeafcoopError(
            f"{printable(path)} is not UTF-8 text. In Notepad, choose Save As with the encoding UTF-8."
        ) from None
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid(
            path, kind, f"{'.'.join(map(str, first['loc']))}: {first['msg']}".lstrip(": ")
        ) from None
    except (ValueError, RecursionError) as error:
        raise invalid(path, kind, str(error)) from None


def invalid(path: Path, kind: str, cause: str) -> LeafcoopError:
    return LeafcoopError(printable(f"{path} is not a valid {kind} file ({cause}). Export it again."))
