"""The audit: from farms' folders to findings, a page and cleaned lists. No photo is changed."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic_core import to_json

from leafcoop.atomic import write_atomically, writes_in_out
from leafcoop.auditing import checks, cleaning
from leafcoop.auditing.cross_validation import check_backgrounds, find_doubts, find_suspects
from leafcoop.auditing.edited_lists import replace_lists
from leafcoop.auditing.inventory import Inventory, take_inventory
from leafcoop.auditing.page import render
from leafcoop.auditing.results import Audit, FarmAudit
from leafcoop.config import DEFAULT_ENCODER, Place
from leafcoop.data.folders import Farm, Photo, as_paths, distinct_farms, find_photos, read_farm
from leafcoop.data.labels import read_labels
from leafcoop.data.lists import ColumnNames, split_named
from leafcoop.data.summary import announce_farms
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError, Problem, printable
from leafcoop.progress import announce

_LISTS = "cleaned"


@writes_in_out
def audit(
    folders: Place | Iterable[Place],
    *,
    labels: Place | None = None,
    out: Place | None = None,
    encoder: Place = DEFAULT_ENCODER,
    size: int | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
) -> Audit:
    """Check farms' photos for copies, doubtful labels and flaws.

    With `out`, write there `audit.html`, `audit.json` and, in `cleaned`, a CSV list for each farm.
    """
    paths = as_paths(folders)
    spellings = read_labels(labels)
    farms = _read_farms(paths, ColumnNames(file_column, label_column))
    if out is not None:
        _check_destination(Path(out), paths)
    announce_farms(farms, spellings)
    inventory = take_inventory(farms, spellings, find_encoder(encoder, size))
    suspects, backgrounds = find_suspects(inventory), check_backgrounds(inventory)
    kept, left_out = cleaning.choose(inventory)
    doubts = find_doubts(inventory)
    problems = [
        *(each.problem for each in doubts),
        *checks.problems(inventory, suspects, backgrounds),
        *inventory.unread,
    ]
    result = Audit(
        files=len(inventory.photos),
        photographs=len(inventory.groups),
        copies=[list(inventory.paths_of(rows)) for rows in inventory.groups if rows[1:]],
        # A folder that was misread explains the other problems.
        problems=sorted(problems, key=lambda problem: problem.kind not in ("nested_classes", "no_labels")),
        farms=_by_farm(inventory, kept),
        suspects=suspects,
        background=backgrounds,
        left_out=left_out,
        doubts=doubts,
    )
    return result if out is None else _write(result, inventory, kept, Path(out), labels)


def _read_farms(paths: Sequence[Path], columns: ColumnNames) -> list[Farm]:
    farms = _with_splits_joined({path: _read_one(path, columns) for path in distinct_farms(paths)})
    names = Counter(farm.name for farm in farms.values())
    return [replace(f, name=printable(path)) if names[f.name] > 1 else f for path, f in farms.items()]


def _with_splits_joined(farms: dict[Path, Farm]) -> dict[Path, Farm]:
    """`north/train north/test` are splits of north. As two farms, their cleaned lists would train on both."""
    splits = {path: split_named(farm.name) for path, farm in farms.items()}
    if len({split or "train" for split in splits.values()}) < 2:
        return farms
    siblings = Counter(path.parent for path, split in splits.items() if split)
    joined: dict[Path, Farm] = {}
    for path, farm in farms.items():
        place = path.parent if splits[path] and siblings[path.parent] > 1 else path
        name = farm.name if place == path else printable(place.resolve().name)
        split = splits[path] or "train"
        photos = [photo if split == "train" else replace(photo, split=split) for photo in farm.photos]
        before = joined.get(place, replace(farm, name=name, photos=(), problems=()))
        joined[place] = replace(
            before, photos=(*before.photos, *photos), problems=before.problems + farm.problems
        )
    return joined


def _read_one(path: Path, columns: ColumnNames) -> Farm:
    """A folder that `train` would refuse still gets the checks that need no labels."""
    try:
        return _with_mask_warning(read_farm(path, columns))
    except LeafcoopError as error:
        if not os.path.isdir(path) or any(path.glob("*.[cCtT][sS][vV]")):  # noqa: PTH112 (it never raises)
            raise
        cause = str(error).partition(" Skipped ")[0]
    photos = [
        Photo(photo, "", split_named(photo.relative_to(path).parts[0]) or "train")
        for photo in find_photos([path])
    ]
    message = f"{cause} Only the checks that need no labels were made."
    return Farm(printable(path.resolve().name), tuple(photos), (Problem("no_labels", message),))


def _with_mask_warning(farm: Farm) -> Farm:
    if not farm.has_masks:
        return farm
    message = (
        f"{farm.name} has masks. Its photos were checked for copies and flaws, but its masks were not, and "
        "it gets no cleaned list. Remove an unwanted photo together with its mask."
    )
    return replace(farm, problems=(*farm.problems, Problem("masks_not_checked", message)))


def _by_farm(inventory: Inventory, kept: dict[str, list[int]]) -> dict[str, FarmAudit]:
    shared: dict[str, dict[str, int]] = {farm: {} for farm in inventory.holdings}
    for (farm, other), both in checks.shared_between_farms(inventory).items():
        shared[farm][other] = len(both)
    files, farms = Counter(inventory.farms), {}
    for farm, classes in inventory.holdings.items():
        photographs = inventory.sizes[farm]
        farms[farm] = FarmAudit(
            files=files[farm],
            photographs=photographs,
            classes={label: len(classes[label]) for label in sorted(classes) if label},
            shared=shared[farm],
            contained_in=[other for other, count in shared[farm].items() if count == photographs],
            kept=len(kept.get(farm, ())),
        )
    return farms


def _check_destination(out: Path, inputs: Sequence[Path]) -> None:
    """Before the slow part."""
    folder, cure = out / _LISTS, "Name another folder with --out."
    if os.path.lexists(folder) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise LeafcoopError(printable(f"Cannot write in {out}: {folder} is not a writable folder. {cure}"))
    for path in inputs:
        if path.resolve().is_relative_to(folder.resolve()):
            raise LeafcoopError(printable(f"The audit would replace {path}, which it is to read. {cure}"))


def _write(
    result: Audit, inventory: Inventory, kept: dict[str, list[int]], out: Path, labels: Place | None
) -> Audit:
    _check_destination(out, ())  # again, since an audit can take an hour
    folder = out / _LISTS
    suggestions = cleaning.suggestions(inventory, result.suspects)
    places = dict(zip(kept, (folder / name for name in _file_names(kept)), strict=True))
    lists = {places[farm].name: cleaning.as_list(inventory, rows, suggestions) for farm, rows in kept.items()}
    result = replace(result, problems=[*announce(replace_lists(folder, lists), "Note: "), *result.problems])
    page = out / "audit.html"
    result = replace(result, page=printable(page), lists={f: printable(p) for f, p in places.items()})
    write_atomically(out / "audit.json", to_json(result, indent=2))
    write_atomically(page, render(result, inventory, None if labels is None else os.fspath(labels)).encode())
    return result


def _file_names(farms: Iterable[str]) -> list[str]:
    """A list's name is its farm's name in `train`. They differ even where letter case does not count."""
    names: dict[str, str] = {}
    for farm in farms:
        stem = name = re.sub(r"[/\\:]", "-", farm).lstrip(".-")[-60:] or "farm"
        while name.casefold() in names:
            name = f"{stem}-{len(names) + 1}" if name == stem else f"{name}_"
        names[name.casefold()] = f"{name}.csv"
    return list(names.values())
