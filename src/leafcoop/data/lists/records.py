"""Labels that tools export as JSON, as a table: Label Studio's, Hugging Face's and LabelMe's flags."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from leafcoop.data.lists.reading import MAX_LIST_BYTES
from leafcoop.data.tables import MAX_CELLS, Sheet
from leafcoop.data.text_files import read_text
from leafcoop.errors import LeafcoopError, printable

JSON_SUFFIXES = (".json", ".jsonl")
EXPORT_SUFFIXES = (*JSON_SUFFIXES, ".xml")
"""Those of tools' exports, which may name photos whether or not they can be read."""

_Record = dict[str, Any]


def export_sheet(path: Path) -> Sheet:
    """A row for each record of a JSON array, or for each line of a .jsonl file."""
    suffix = path.suffix.lower()
    if suffix not in JSON_SUFFIXES:
        raise LeafcoopError(
            f"{printable(path)} names photos, but labels are not read from XML. Export it as CSV, or from "
            "CVAT as ImageNet for classes or as COCO for outlines."
        )
    text = read_text(path, MAX_LIST_BYTES)
    with suppress(ValueError, RecursionError):
        lines = filter(str.strip, text.split("\n"))
        items = [*map(json.loads, lines)] if suffix == ".jsonl" else json.loads(text)
        if isinstance(items, list) and items and all(isinstance(item, dict) for item in items):
            return _sheet([record for item in items for record in _flattened(item)])
    raise LeafcoopError(
        f"{printable(path)} names photos, but is not JSON with a record for each photo. Export it as CSV."
    )


def flags_sheet(files: Iterable[Path], photos: Iterable[Path]) -> Sheet | None:
    """LabelMe saves a photo's classes as flags, in a file of the photo's name."""
    by_stem, records = {photo.with_suffix(""): photo for photo in photos}, []
    for path in files:
        if photo := by_stem.get(path.with_suffix("")):
            with suppress(
                LeafcoopError, ValueError, RecursionError
            ):  # then its photo is reported as unlisted
                match json.loads(read_text(path, MAX_LIST_BYTES)):
                    case {"flags": {**flags}, "shapes": []}:
                        chosen = [name for name in flags if flags[name] is True and name != "__ignore__"]
                        records.append({"file": photo.name, "label": chosen})
    return _sheet(records) if any(record["label"] for record in records) else None


def _flattened(item: _Record) -> Iterator[_Record]:
    """Label Studio's task gives a record for each annotation, with the columns of its CSV."""
    match item:
        case {"data": dict(data), "annotations": [*annotations]}:
            data = data | dict.fromkeys(("annotation_id", "annotator", "lead_time"))
            done = [each for each in annotations if isinstance(each, dict) and not each.get("was_cancelled")]
            for annotation in done or [{}]:
                yield data | dict(_choices(annotation.get("result")))
        case _:
            yield item


def _choices(results: object) -> Iterator[tuple[str, _Record]]:
    for result in results if isinstance(results, list) else ():
        match result:
            case {"type": "choices" | "taxonomy", "from_name": str(name), "value": dict(value)}:
                yield name, value


def _sheet(records: list[_Record]) -> Sheet:
    keys = list(dict.fromkeys(key for record in records for key in record))
    if len(keys) * len(records) > MAX_CELLS:
        raise ValueError("its records share no keys")
    rows = [keys, *([_cell(record.get(key)) for key in keys] for record in records)]
    return Sheet("", [""], lambda _: ((number, [*cells]) for number, cells in enumerate(rows) if any(cells)))


def _cell(value: object) -> str:
    return printable(value).strip() if isinstance(value, str) else "" if value is None else json.dumps(value)
