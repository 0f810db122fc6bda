"""Label Studio's exports: tasks as JSON or JSON-MIN, and painted regions as PNG or NumPy files.

It shows a photo in a browser, and so upright.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated as With
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, BeforeValidator, TypeAdapter

from leafcoop.data.masks.annotations import (
    BRUSH_FILE,
    Annotated,
    Outlines,
    PhotoIndex,
    class_name,
    masks_of,
    refuse_only_boxes,
    split_in,
)
from leafcoop.data.masks.json_files import annotation_folders, json_files, read_json
from leafcoop.data.masks.run_lengths import BrushRuns
from leafcoop.data.masks.shapes import Bitmap, Faulty, Shape, ellipse, polygons
from leafcoop.data.masks.source import Layout, Masked, Size
from leafcoop.data.pictures import SUFFIXES
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import LeafcoopError, counted, printable

_PERCENT = (100.0, 100.0)


class _Result(BaseModel):
    value: dict[str, Any] = {}
    original_width: int | None = None
    original_height: int | None = None


class _Annotation(BaseModel):
    id: int | None = None
    result: list[_Result] | None
    was_cancelled: bool | None = False
    updated_at: str | None = None


class _Task(BaseModel):
    id: int | None = None
    data: dict[str, Any]
    annotations: list[_Annotation] = []

    @property
    def photo(self) -> str:
        """The first photo in its data, as a path. That of local storage follows ?d=, and a token may too."""
        texts = (part for value in self.data.values() if isinstance(value, str) for part in value.split("?"))
        names = (unquote(text.removeprefix("d=")).strip() for text in texts)
        return next((name for name in names if Path(name).suffix.lower() in SUFFIXES), "")


def _as_task(entry: Any) -> Any:
    """In the full export's form. JSON-MIN has a flat record an annotation, with a list for each tool."""
    if not isinstance(entry, dict) or "data" in entry:
        return entry
    if isinstance(entry.get("task"), dict):  # as written to cloud storage
        return entry["task"] | {"annotations": [entry]}
    regions = [r for each in entry.values() if isinstance(each, list) for r in each if isinstance(r, dict)]
    annotation = entry | {"id": entry.get("annotation_id"), "result": [r | {"value": r} for r in regions]}
    return {"id": entry.get("id"), "data": entry, "annotations": [annotation] if annotation["id"] else []}


_SCHEMA: TypeAdapter[list[_Task]] = TypeAdapter(
    With[
        list[With[_Task, BeforeValidator(_as_task)]],
        BeforeValidator(lambda whole: [whole] if isinstance(whole, dict) else whole),
    ]
)


def _read_tasks(path: Path) -> list[_Task]:
    return read_json(path, "Label Studio", _SCHEMA, _with_packed_runs)


def _with_packed_runs(entry: dict[str, Any]) -> dict[str, Any]:
    if isinstance(entry.get("rle"), list):
        with suppress(ValueError, TypeError):
            entry["rle"] = bytes(map(int, entry["rle"]))
    return entry


def find_label_studio(folder: Folder) -> Layout | None:
    files = json_files(annotation_folders(folder), "Label Studio")
    outlined = [path for path in files if files[path]]
    read = partial(_read_json_exports, folder, outlined or list(files))
    return Layout("Label Studio outlines", read, bool(outlined)) if files else None


@dataclass(frozen=True)
class _Version:
    """One of a task's annotations."""

    made: tuple[str, int]
    annotated: Annotated


def _newest(tasks: Iterable[Sequence[_Version]], log: ScanLog) -> list[Annotated]:
    tasks = list(tasks)
    several = sorted(each[0].annotated.name for each in tasks if len({v.made for v in each}) > 1)
    log.warnings += counted(
        "several_annotations", "Of a photo's several annotations, the newest is used", several
    )
    return [max(versions, key=lambda version: version.made).annotated for versions in tasks]


def _read_json_exports(folder: Folder, files: Sequence[Path], log: ScanLog) -> list[Masked]:
    log.files_read.update(files)
    index, versions = PhotoIndex(folder), defaultdict(list)
    for path in files:
        split = split_in(path.stem)
        for task in _read_tasks(path):
            name = task.photo or f"task {task.id}"
            photos = index.uploaded_as(name, split) or index.with_stem(f"task-{task.id}")
            for each in task.annotations:
                if not each.was_cancelled:
                    outlines, size = _regions(each.result or [])
                    made = (each.updated_at or "", each.id or 0)
                    versions[name, split].append(
                        _Version(made, Annotated(name, photos, outlines, split, size))
                    )
    listed = _newest(versions.values(), log)
    refuse_only_boxes(listed, files[0])
    return masks_of(listed, index, log)


def _regions(results: Sequence[_Result]) -> tuple[Outlines, Size | None]:
    """Also the size on which any were painted. Polygons are in percent, and so fit a resized photo too."""
    names: dict[Shape | None, list[str]] = {}
    size = None
    # A region is repeated for each thing that is said of it, such as its label and a choice.
    for result in results:
        if result.original_width is None and not result.value.keys() & {"rle", "points"}:
            continue  # about the whole photo
        shape = _shape(result)
        if isinstance(shape, BrushRuns | Bitmap) and result.original_width and result.original_height:
            size = (result.original_width, result.original_height)
        given = (each for key, each in result.value.items() if key.endswith("labels") and each)
        own = [class_name(str(name)) for each in given for name in (each if type(each) is list else [each])]
        names.setdefault(shape, []).extend(own)
    outlines: list[tuple[str, Shape | None]] = []
    for shape, own in names.items():
        if shape and len({*own}) != 1:
            shape = Faulty("a region has no label, or several; give it one in Label Studio")
        outlines.append((own[0] if own else "", shape))
    return tuple(outlines), size


def _shape(result: _Result) -> Shape | None:
    value = result.value
    try:
        if isinstance(value.get("rle"), bytes):
            return BrushRuns(value["rle"])
        if "imageDataURL" in value:
            return Bitmap(base64.b64decode(value["imageDataURL"].partition(",")[2]))
        if "points" in value:
            return polygons([value["points"]], _PERCENT)
        if "radiusX" in value and result.original_width and result.original_height:
            # It turns in pixels. x and y are its centre.
            width, height = result.original_width, result.original_height
            x, y, across, down = (float(value[key]) / 100 for key in ("x", "y", "radiusX", "radiusY"))
            rim = ellipse(
                (x * width, y * height), across * width, down * height, float(value.get("rotation", 0))
            )
            return polygons([rim], (width, height))
        if "x" in value:
            return None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        pass
    return Faulty("a region is damaged, or is not a brush, a polygon or an ellipse; draw it again")


def find_brush_files(folder: Folder) -> Layout | None:
    """They lie in the folder itself, or in folders that hold no photos."""
    apart = [each for each in folder.folders if all(BRUSH_FILE.fullmatch(p.name) for p in each.all_photos())]
    places = [folder, *(place for each in apart for place in each.walk())]
    files = [
        path for place in places for path in place.photos + place.others if BRUSH_FILE.fullmatch(path.name)
    ]
    return Layout("Label Studio's brush masks", partial(_read_brush_files, folder, files)) if files else None


def _read_brush_files(folder: Folder, files: Sequence[Path], log: ScanLog) -> list[Masked]:
    log.files_read.update(files)
    index, names = PhotoIndex(folder), dict(_photos_of_tasks(folder, log))
    regions: dict[tuple[int, int], dict[str, tuple[str, Shape]]] = defaultdict(dict)
    for path in files:
        if parts := BRUSH_FILE.fullmatch(path.name):
            # By stem, so that a region exported in both forms is drawn once.
            own = regions[int(parts["task"]), int(parts["annotation"])]
            own[path.stem] = class_name(parts["name"]), Bitmap(path)
    versions = defaultdict(list)
    for (task, annotation), own in regions.items():
        photos = index.uploaded_as(names[task]) if task in names else []
        found = Annotated(f"task-{task}", photos or index.with_stem(f"task-{task}"), tuple(own.values()))
        versions[task].append(_Version(("", annotation), found))
    listed = _newest(versions.values(), log)
    if not any(each.photos for each in listed):
        raise LeafcoopError(
            f"{printable(files[0])} is from Label Studio's brush, whose files are named by task and do not "
            "say which photo that is. Export the project as JSON too, and put that file and the photos in "
            f"{printable(folder.path)}. Or call each photo after its task, as in {listed[0].name}.jpg."
        )
    return masks_of(listed, index, log)


def _photos_of_tasks(folder: Folder, log: ScanLog) -> Iterator[tuple[int, str]]:
    """From a list of tasks without outlines. One with outlines is read in place of the brush's files."""
    places = annotation_folders(folder)
    for path in json_files(places, "Label Studio") | json_files(places, None):
        with suppress(LeafcoopError):
            tasks = [
                (task.id, task.photo) for task in _read_tasks(path) if task.id is not None and task.photo
            ]
            log.files_read.update([path] if tasks else [])
            yield from tasks
