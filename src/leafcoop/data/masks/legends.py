"""Legends: the files in a farm's folder that map mask values to classes."""

import csv
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from leafcoop.data.labels import name_key, read_text
from leafcoop.data.labels.classes import Labels, MaskValue
from leafcoop.data.labels.files import MAX_LABELS_BYTES, read_labels
from leafcoop.data.lists import csv_lines
from leafcoop.data.masks.classes import background_of
from leafcoop.data.masks.source import PROBABLY_STORED, PROBABLY_UPRIGHT, STORED, UPRIGHT, DrawnOn
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import LeafcoopError, printable

LABELS_FILE_NAMES = ("labels.toml", "labels.toml.txt")  # Notepad adds .txt and Explorer hides it
ORIENTATION_FILE = "orientation.txt"

_NAME_LISTS = ("labelmap.txt", "class_names.txt", "label_names.txt", "classes.txt", "_classes.csv")
_VOID = ("ignore", "void")
_COLOURED = re.compile(r"([^:]+):" + ",".join([r"\s*([0-9]{1,3})\s*"] * 3) + "(?::.*)?")
_NUMBERED = re.compile(r"([0-9]{1,5})(?:\s*[:=,;]\s*|\.?\s+)(.+)")
_INDEX = re.compile(r"[0-9]{1,5}(?:\.0+)?(?:[eE]\+00)?")


def files_upwards(start: Path, log: ScanLog) -> Iterator[list[Path]]:
    """What each folder holds, from `start` up to the farm's parent."""
    inside = [path for path in (start, *start.parents) if path.is_relative_to(log.farm)]
    # Not resolve(): the parent of a link is where the link lies.
    parent = Path(os.path.abspath(log.farm)).parent  # noqa: PTH100
    for place in (*inside, parent):
        # glob finds nothing in a folder that cannot be listed, where iterdir raises.
        yield sorted(place.glob("*"))


def _nearest(names: Collection[str], start: Path, log: ScanLog) -> Path | None:
    found = (path for paths in files_upwards(start, log) for path in paths if path.name.lower() in names)
    if path := next(found, None):
        log.files_read.add(path)
    return path


def _own_labels(folder: Folder, log: ScanLog) -> Labels:
    return read_labels(_nearest(LABELS_FILE_NAMES, folder.path, log))


def stated_orientation(folder: Folder, log: ScanLog) -> DrawnOn | None:
    """What the nearest orientation.txt says that the masks were drawn on."""
    if not (path := _nearest((ORIENTATION_FILE, ORIENTATION_FILE + ".txt"), folder.path, log)):
        return None
    if stated := {"upright": UPRIGHT, "stored": STORED}.get(name_key(read_text(path, MAX_LABELS_BYTES))):
        return stated
    raise LeafcoopError(f"{printable(path)} must hold one word: upright or stored.")


def usually_drawn_on(folder: Folder) -> DrawnOn:
    """Of masks that are pictures. LabelMe's are upright, and its list of names calls 0 _background_."""
    lists = (path for path in folder.others if path.name.lower() == "class_names.txt")
    with suppress(LeafcoopError):
        if any("_background_" in read_text(path, MAX_LABELS_BYTES).split() for path in lists):
            return PROBABLY_UPRIGHT
    return PROBABLY_STORED


def legend_of(folder: Folder, log: ScanLog) -> Labels:
    """For masks whose values stand for classes: labels.toml, or an annotation tool's list of names."""
    own = _own_labels(folder, log)
    lists = [path for name in _NAME_LISTS for path in folder.others if path.name.lower() == name]
    log.files_read.update(lists)
    if own.masks or not lists:
        return own
    named = _listed_names(lists[0])
    if (first := named.class_by_code.get(0)) and background_of(named.names) is None:
        log.warn("no_background", lists[0], f"0 is read as {first!r}. If it is the background, list that")
    return _with_names(own, named)


def legend_from_names(names: Iterable[str], folder: Folder, log: ScanLog) -> Labels:
    """For a layout that gives its classes by name."""
    names = tuple(names)
    void = tuple(name for name in names if name_key(name) in _VOID)
    named = Labels(masks={name: () for name in names if name not in void}, ignore=void)
    return _with_names(_own_labels(folder, log), named)


def _with_names(own: Labels, named: Labels) -> Labels:
    """A farm's labels file with the classes that its layout names."""
    return Labels(
        classes=own.classes,
        ignore=(*own.ignore, *named.ignore),
        masks={name: own.unassigned(values) for name, values in named.masks.items()} | own.masks,
        mask_ignore=(*own.mask_ignore, *own.unassigned(named.mask_ignore)),
    )


def _listed_names(path: Path) -> Labels:
    """A name a line in the order of the indices, CVAT's `name:r,g,b::` or Roboflow's `index, name`."""
    text = read_text(path, MAX_LABELS_BYTES)
    masks: dict[str, tuple[MaskValue, ...]] = {}
    ignore: list[MaskValue] = []
    for name, value in _numbered(path, text) if path.suffix.lower() == ".csv" else _in_order(path, text):
        if name_key(name) in _VOID:
            ignore.append(value)
        else:
            masks[name] = (*masks.get(name, ()), value)
    try:
        return Labels(masks=masks, mask_ignore=tuple(ignore))
    except ValidationError:
        raise LeafcoopError(
            f"{printable(path)} does not give each class a colour of its own. Correct it, or put a "
            "labels.toml with a [masks] table beside it."
        ) from None


def names_by_index(path: Path) -> dict[int, str]:
    """Of a file with a name a line."""
    named = _in_order(path, read_text(path, MAX_LABELS_BYTES))
    return {value: name for name, value in named if isinstance(value, int)}


def _in_order(path: Path, text: str) -> Iterator[tuple[str, MaskValue]]:
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    numbered = [(found[2], int(found[1])) for found in map(_NUMBERED.fullmatch, lines) if found]
    # Only if it counts from 0 or 1, since a name too may start with a number: 25 percent.
    if len({number for _, number in numbered}) == len(lines) > 0 and numbered[0][1] <= 1:
        yield from numbered
        return
    by_colour = any(map(_COLOURED.fullmatch, lines)) or (
        path.name.lower() == "labelmap.txt" and any(":" in line for line in lines)
    )
    # labelme's lists may start with __ignore__, which takes no index.
    for index, line in enumerate(line for line in lines if line != "__ignore__"):
        if not by_colour:
            yield line.strip("_: ") or line, index
        elif coloured := _COLOURED.fullmatch(line):
            yield coloured[1].strip(), "#" + "".join(f"{int(part):02x}" for part in coloured.groups()[1:])
        else:
            raise LeafcoopError(f"{printable(path)}: {line[:80]!r} is not of the form lesion:255,0,0::")


def _numbered(path: Path, text: str) -> list[tuple[str, MaskValue]]:
    """Of each row that holds an index, that and the first other cell. Headers and titles hold none."""
    for delimiter in "\t;,|":
        try:
            rows = [[cell for cell in cells if cell] for _, cells in csv_lines(text, delimiter)]
        except csv.Error as error:
            raise LeafcoopError(f"{printable(path)}: {error}.") from None
        named: list[tuple[str, MaskValue]] = []
        for cells in rows:
            if cells[1:] and (index := next(filter(_INDEX.fullmatch, cells), None)):
                cells.remove(index)
                named.append((cells[0], int(float(index))))
        if named:
            return named
    raise LeafcoopError(f"{printable(path)} names no class. Give it rows such as 0,background")
