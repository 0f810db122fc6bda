"""Saving a run's model and report, so that a run that went wrong costs no good model."""

import hashlib
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np

from leafcoop.atomic import remove_file, write_atomically, writing_in
from leafcoop.errors import LeafcoopError, Problem, printable
from leafcoop.model.card import SavedModel
from leafcoop.model.storage import CARD, REPORT, check_destination, load, save
from leafcoop.progress import announce, inform
from leafcoop.report.findings import Findings
from leafcoop.report.page import render

_MARK = ".leafcoop-warning"
"""In the folder of a model that came with a warning: its standing, and the SHA-256 of its card.

So the mark lapses once anything else writes a model there.
"""
_SAVING = b"saving"
"""The mark from the copy until the new model is in place. Neither model then needs a copy."""

Standing = Literal["good", "warned", "unfit"]


def standing_by(findings: Findings) -> Standing:
    return "unfit" if findings.unfit else "warned" if findings.warnings else "good"


def save_with_report(model: SavedModel, findings: Findings, folder: Path, *, bounded: bool = False) -> Path:
    kept = save_keeping_earlier(model, standing_by(findings), folder, bounded=bounded)
    findings = findings.model_copy(update={"warnings": (*findings.warnings, *kept)})
    if findings.kept_round:
        inform(findings.kept_round)
    announce(list(findings.warnings))
    write_atomically(folder / REPORT, render(findings, folder.resolve().name).encode())
    return folder / REPORT


def save_keeping_earlier(
    model: SavedModel, new: Standing, folder: Path, *, bounded: bool = False
) -> list[Problem]:
    """If the `new` model came with warnings, first copy the one that is there, and return a note of where to.

    `bounded` is for a farm, whose hub decides when its model is replaced. It always makes a copy, and has two
    at most: the last model that came with no warning, and the last usable one that came with some.
    """
    with writing_in(folder):
        check_destination(folder)
        standing = standing_in(folder) if bounded or new != "good" else None
        try:
            if standing and _is_same(load(folder), model):
                standing = None
        except LeafcoopError:  # damaged, or from a later release: worth a copy, but not over a good one
            standing = "warned"
        beside = _place_for_copy(folder, standing, bounded) if standing and standing != "unfit" else None
        if beside:
            _copy(folder, beside)
        save_marked(model, new, folder)
    if beside is None or new == "good":
        return []
    message = f"The earlier model in {printable(folder)} is kept as {printable(beside)}."
    return [Problem("earlier_model_kept", message)]


def save_marked(model: SavedModel, standing: Standing, folder: Path) -> None:
    with writing_in(folder):
        if standing != "good":
            write_atomically(folder / _MARK, _SAVING)
        save(model, folder)
        if standing == "good":
            remove_file(folder / _MARK)
        else:
            write_atomically(folder / _MARK, _mark(folder, standing))


def _place_for_copy(folder: Path, standing: Standing, bounded: bool) -> Path:
    """Not inside `folder`: whoever is handed a private model's folder must not get an exact one with it."""
    whole = folder.resolve()
    places = (whole.with_name(f"{whole.name}-earlier{f'-{n}' if n > 1 else ''}") for n in count(1))
    if bounded:
        first, second = next(places), next(places)
        return first if standing == "good" else second
    return next(place for place in places if not os.path.lexists(place))


def standing_in(folder: Path) -> Standing | None:
    """Of the model in `folder`, if there is one."""
    if not (folder / CARD).is_file():
        return None
    mark = (folder / _MARK).read_bytes() if (folder / _MARK).is_file() else None
    if mark in (_SAVING, _mark(folder, "unfit")):
        return "unfit"
    return "warned" if mark == _mark(folder, "warned") else "good"


def _mark(folder: Path, standing: Standing) -> bytes:
    return f"{standing} {hashlib.sha256((folder / CARD).read_bytes()).hexdigest()}".encode()


def _is_same(one: SavedModel, other: SavedModel) -> bool:
    """But for their provenance."""
    if len({each.with_card(provenance=None).card.model_dump_json() for each in (one, other)}) > 1:
        return False
    ours, theirs = one.arrays(), other.arrays()
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[name], theirs[name]) for name in ours)


def _copy(folder: Path, beside: Path) -> None:
    """The card goes last, so an interrupted copy leaves the model that was there, or none."""
    files = [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
    with writing_in(beside):
        _copy_mode(folder, beside)
        remove_file(beside / REPORT)
        for path in sorted(files, key=lambda path: path.name == CARD):
            write_atomically(beside / path.name, path.read_bytes(), secret=True)
            _copy_mode(path, beside / path.name)
        for path in beside.glob("arrays-*.safetensors"):
            if not (folder / path.name).exists():
                remove_file(path)


def _copy_mode(source: Path, target: Path) -> None:
    with suppress(OSError):  # a memory stick has no permissions
        shutil.copymode(source, target)
