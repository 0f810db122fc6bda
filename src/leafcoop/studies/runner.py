"""Runs a study, so that it can be stopped and continued.

A study gives `Runner.run` two things: its `Cell`s, the most important first, and a function that makes its
`Results` from whichever of them are finished.
"""

import hashlib
import json
import shutil
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from time import monotonic
from typing import Any, Generic, TypeVar

import numpy as np
from matplotlib.figure import Figure
from pydantic import BaseModel
from pydantic_core import to_json

from leafcoop.atomic import write_atomically
from leafcoop.config import Place
from leafcoop.data.dataset import Dataset
from leafcoop.data.own_files import MARK
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.progress import announce, show_progress, track
from leafcoop.studies.tables import Table
from leafcoop.sums import Array

FORMAT = 1

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound="Results")


@dataclass(frozen=True)
class Cell(Generic[M]):
    """One measurement, which is saved in a file of its own."""

    name: str
    inputs: object
    """All that the result depends on besides the name. Cells saved for other inputs are left alone."""
    kind: type[M]
    measure: Callable[[], M]
    folder: str = "cells"


class _Groups(BaseModel):
    """The columns of `Examples` that follow from the search for copies."""

    photographs: list[int]
    scenes: list[int]
    folds: list[int]


class Results(BaseModel, frozen=True):
    """What a study found. Its fields are results.json, and what `--json` prints."""

    format: int = FORMAT
    preset: str

    @abstractmethod
    def page(self) -> Sequence[str | Table]:
        """The parts of tables.md, in order."""

    def figures(self) -> dict[str, Figure]:
        """By the name of the PNG file."""
        return {}


class Runner:
    """Saves cells and results in `out`. It begins no cell once `minutes` have passed since it was made."""

    def __init__(self, out: Place, minutes: float | None = None) -> None:
        if minutes is not None and not minutes >= 0:
            raise LeafcoopError(f"--minutes {minutes:g}: it must be 0 or more.")
        self.out = Path(out)
        self._deadline = float("inf") if minutes is None else monotonic() + 60 * minutes

    def run(self, cells: Sequence[Cell[Any]], results: Callable[[dict[str, Any], int], R]) -> R:
        """Measure the cells that are not yet saved, and write the results, after an interrupt too.

        `results` gets the finished cells by name, in the order of `cells`, and the number left.
        """
        found = {cell.name: self.load(cell) for cell in cells}
        left = [cell for cell in cells if found[cell.name] is None]
        self._warn_of_other_inputs(left)

        def write() -> R:
            done = {name: each for name, each in found.items() if each is not None}
            return self._write(results(done, len(found) - len(done)))

        written = write()  # a fault in the report shows before the long part
        try:
            for cell in track(left, "Cells", len(left)):
                if monotonic() >= self._deadline:
                    break
                with show_progress(False):
                    found[cell.name] = self.result(cell)
        finally:
            written = write() if left else written
        return written

    def result(self, cell: Cell[M]) -> M:
        """The saved result, or else a new one, whatever the time. For work that several cells share."""
        if (result := self.load(cell)) is None:
            result = cell.measure()
            stored = {"format": FORMAT, "inputs": cell.inputs, "result": result}
            write_atomically(self._path(cell), to_json(stored))
            shutil.rmtree(self.checkpoints(cell.name, cell.inputs), ignore_errors=True)
        return result

    def with_saved_groups(self, dataset: Dataset) -> Dataset:
        """With its copies grouped as the first run in `out` found them.

        Processors round differently in the search, and one pair more or less would change every split.
        """
        everyone = dataset.everyone

        def as_found() -> _Groups:
            return _Groups(**{name: getattr(everyone, name).tolist() for name in _Groups.model_fields})

        files = _digest(dataset, everyone.labels)
        saved = self.result(Cell("groups", {"files": files}, _Groups, as_found, "copies"))
        columns: dict[str, Any] = {name: np.array(values, np.int64) for name, values in saved}
        return replace(dataset, everyone=replace(everyone, **columns).reweighted())

    def checkpoints(self, name: str, inputs: object) -> Path:
        """A folder for an unfinished cell's work, which goes once the cell is saved."""
        return self.out / ".checkpoints" / _key(name, inputs)

    def load(self, cell: Cell[M]) -> M | None:
        """None for a cell that is missing or damaged, since it can be computed again."""
        path = self._path(cell)
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise LeafcoopError(
                    f"{path} has format {stored['format']}, and this leafcoop reads format {FORMAT}. "
                    "Continue with the leafcoop that wrote it, or choose another --out."
                )
            return cell.kind.model_validate(stored["result"])
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def _path(self, cell: Cell[M]) -> Path:
        return self.out / cell.folder / f"{_key(cell.name, cell.inputs)}.json"

    def _warn_of_other_inputs(self, left: Sequence[Cell[Any]]) -> None:
        saved = {path.stem.rpartition(".")[0] for path in self.out.glob("cells/*.json")}
        if count := sum(cell.name in saved and not self._path(cell).exists() for cell in left):
            said = f"{count} of the cells in {self.out} had other photos or settings, and are not used."
            announce([Problem("other_inputs", said)])

    def _write(self, results: R) -> R:
        parts = (
            each if isinstance(each, str) else replace(each, preset=results.preset).markdown()
            for each in results.page()
        )
        write_atomically(self.out / "results.json", results.model_dump_json().encode())
        write_atomically(self.out / "tables.md", "\n".join(parts).encode())
        for name, figure in results.figures().items():
            image = BytesIO()
            figure.savefig(image, format="png", dpi=110, metadata={"Software": MARK})
            write_atomically(self.out / name, image.getvalue())
        return results


def _key(name: str, inputs: object) -> str:
    return f"{name}.{hashlib.sha256(to_json(inputs)).hexdigest()[:12]}"


def preset_named(name: str, presets: Mapping[str, T]) -> T:
    if name not in presets:
        raise LeafcoopError(f"There is no --preset {name}. Choose one of {', '.join(presets)}.")
    return presets[name]


def check_holds(data: Path, names: Sequence[str]) -> None:
    if missing := [name for name in names if not (data / name).exists()]:
        raise LeafcoopError(
            f"--data {data} has no {missing[0]}. Give a folder that holds {', '.join(names)}."
        )


def digest_of(dataset: Dataset) -> str:
    """Of the photos themselves, so that a study can be continued after they are moved."""
    return _digest(dataset, dataset.everyone.labels, dataset.everyone.photographs)


def _digest(dataset: Dataset, *columns: Array) -> str:
    digest = hashlib.sha256(repr(dataset.rows).encode())
    digest.update(np.stack(columns).astype("<i8").tobytes())
    for path in dataset.everyone.paths:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
