"""Diagnosing files and folders, and writing masks, overlays, heat maps and a table. Nothing is replaced."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from leafcoop.atomic import check_writable, write_atomically
from leafcoop.data.folders import find_photos
from leafcoop.data.labels import printable
from leafcoop.data.lists import as_csv, counted, inert
from leafcoop.data.masks import background_of
from leafcoop.data.pictures import UnreadablePhoto, decode, read_bytes
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.model.diagnosis import Diagnoser, Diagnoses, Diagnosis, Seen, Segmenting, combined
from leafcoop.progress import track
from leafcoop.sums import Array

Shortcut = Callable[[Sequence[Path]], tuple[list[Diagnosis], list[Problem]]]
"""A quicker way to many diagnoses, where no picture is wanted."""


@dataclass(frozen=True)
class Request:
    """The flags of `leafcoop diagnose`."""

    out: Path | None = None
    heat_maps: bool = False
    tiles: bool | None = None
    together: bool = False


def diagnose(
    diagnoser: Diagnoser, places: Sequence[Path], request: Request, shortcut: Shortcut | None = None
) -> Diagnoses:
    masks = isinstance(diagnoser, Segmenting)
    _check(request, masks)
    paths = photos_in(places, request.out)
    output = None if request.out is None else OutputFolder(request.out)
    if shortcut and not request.heat_maps:
        found, problems = shortcut(paths)
    else:
        found, problems = [], []
        for path, picture in pictures_of(paths, diagnoser, problems, "Diagnosing"):
            seen = diagnoser.see(picture, printable(path), request.tiles)
            if output and request.heat_maps:
                picture = decode(read_bytes(path), at_least=LARGEST_HEAT_MAP // 2)
            drawn = masks or request.heat_maps
            found.append(output.pictures(path, picture, seen) if output and drawn else seen.diagnosis)
            del picture, seen  # or two mosaics would be held while the next is read
    if not found:
        raise LeafcoopError("\n".join(["No photo could be read.", *(each.message for each in problems)]))
    result = Diagnoses([combined(found)] if request.together else found)
    result.problems = tuple(problems)
    result.table = output.table(result) if output else None
    return result


def photos_in(places: Sequence[Path], out: Path | None = None) -> list[Path]:
    named = set(places)
    return [path for path in find_photos(places) if path in named or not is_drawn(path, out)]


def pictures_of(
    paths: Sequence[Path], diagnoser: Diagnoser, problems: list[Problem], doing: str
) -> Iterator[tuple[Path, Image.Image]]:
    """Those that can be read. At the end, `problems` gains the rest."""
    skipped = defaultdict(list)
    each: Iterable[Path] = track(paths, doing, len(paths)) if len(paths) > 1 else paths
    for path in each:
        try:
            yield path, diagnoser.decode(read_bytes(path, diagnoser.max_bytes))
        except UnreadablePhoto as error:
            skipped[str(error)].append(path)
    problems += [p for cause in skipped for p in counted("unreadable", f"Skipped, {cause}", skipped[cause])]


def _check(request: Request, masks: bool) -> None:
    if request.heat_maps and masks:
        raise LeafcoopError("This model draws masks, which show more than a heat map. Leave out --heat-maps.")
    if request.heat_maps and request.out is None:
        raise LeafcoopError("Heat maps need a folder to go in. Name one by `out`.")
    if request.tiles is not None and not masks:
        flag = "--tiles" if request.tiles else "--whole"
        raise LeafcoopError(f"{flag} is for a model that was trained on masks. Leave it out.")


LARGEST_OVERLAY = 4096
LARGEST_HEAT_MAP = 1024
_TABLE = "diagnoses"
_ENDINGS = {"mask": "_mask.png", "overlay": "_overlay.jpg", "heat_map": "_heat.jpg"}
_STEM_BYTES = 200
"""File systems allow 255 for a name."""
_HEAT = (255, 0, 160)
"""A colour that no leaf has."""


class OutputFolder:
    def __init__(self, folder: Path) -> None:
        check_writable(folder)
        self._folder, self._taken = folder, set[str]()

    def pictures(self, photo: Path, picture: Image.Image, seen: Seen) -> Diagnosis:
        """Write the mask and overlay, or the heat map. The diagnosis comes back with their paths."""
        if seen.mask is not None:
            overlay = overlaid(picture, seen.mask, background_of([*seen.diagnosis.probabilities]))
            files = {"mask": _encoded(seen.mask, "PNG"), "overlay": _encoded(overlay, "JPEG")}
        else:
            assert seen.evidence is not None
            files = {"heat_map": _encoded(heated(picture, seen.evidence), "JPEG")}
        stem = photo.stem
        while len(os.fsencode(stem)) > _STEM_BYTES:
            stem = stem[:-1]
        paths = self._write(stem, {_ENDINGS[kind]: data for kind, data in files.items()})
        return seen.diagnosis.model_copy(update=dict(zip(files, map(printable, paths), strict=True)))

    def table(self, diagnoses: Sequence[Diagnosis]) -> Path:
        """A row for each photo, and then one for their combined answer."""
        rows = [_row(each) for diagnosis in diagnoses for each in (*diagnosis.photos, diagnosis)]
        return self._write(_TABLE, {".csv": as_csv([rows[0].keys(), *(row.values() for row in rows)])})[0]

    def _write(self, stem: str, files: Mapping[str, bytes]) -> list[Path]:
        """Under the first of `stem`, `stem-2`... that is free, or already has the same content."""
        for number in count(1):
            name = stem if number == 1 else f"{stem}-{number}"
            places = {self._folder / (name + ending): data for ending, data in files.items()}
            keys = {path.name.casefold() for path in places}
            if not keys & self._taken and all(_is_free(path, data) for path, data in places.items()):
                break
        self._taken |= keys
        for path, data in places.items():
            if not path.exists():
                write_atomically(path, data)
        return list(places)


def is_drawn(path: Path, out: Path | None) -> bool:
    """Whether a picture in a folder of photos is one that an earlier `diagnose` wrote."""
    return path.name.endswith(tuple(_ENDINGS.values())) and (
        (path.parent / f"{_TABLE}.csv").exists()
        or (out is not None and path.parent.resolve() == out.resolve())
    )


def overlaid(picture: Image.Image, mask: Image.Image, background: int | None) -> Image.Image:
    """The picture, tinted in each class's colour but the background's."""
    small = _within(picture, LARGEST_OVERLAY)
    mask = mask.resize(small.size, Image.Resampling.NEAREST)
    cover = Image.fromarray(np.where(np.asarray(mask) == background, np.uint8(0), np.uint8(115)))
    return Image.composite(mask.convert("RGB"), small, cover)


def heated(picture: Image.Image, evidence: Array) -> Image.Image:
    small = _within(picture, LARGEST_HEAT_MAP)
    cover = Image.fromarray(np.rint(evidence * 170).astype(np.uint8)).resize(
        small.size, Image.Resampling.BICUBIC
    )
    return Image.composite(Image.new("RGB", small.size, _HEAT), small, cover)


def _within(picture: Image.Image, longest: int) -> Image.Image:
    scale = min(longest / max(picture.size), 1)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BILINEAR)


def _encoded(picture: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, quality=90, subsampling=0)  # or small lesions would lose their colour
    return file.getvalue()


def _is_free(path: Path, data: bytes) -> bool:
    if not os.path.lexists(path):
        return True
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _row(diagnosis: Diagnosis) -> dict[str, object]:
    cells: dict[str, object] = {
        "path": f"all {len(diagnosis.photos)} together" if diagnosis.photos else diagnosis.path,
        **diagnosis.model_dump(include={"label", "confidence", "unsure", "reason", "hint"}),
    }
    if diagnosis.areas is None:
        cells |= {f"probability of {name}": share for name, share in diagnosis.probabilities.items()}
        cells["heat_map"] = diagnosis.heat_map
    else:
        cells["severity"] = diagnosis.severity
        cells |= {f"area of {name}": share for name, share in diagnosis.areas.items()}
        cells |= {"mask": diagnosis.mask, "overlay": diagnosis.overlay}
    return {
        name: inert(cell) if isinstance(cell, str) else f"{cell:.6f}" if isinstance(cell, float) else cell
        for name, cell in cells.items()
    }
