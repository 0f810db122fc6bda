"""Running the cells that are not yet kept, and writing up all that are."""

import os
from collections import Counter
from pathlib import Path

import numpy as np

from leafcoop.atomic import write_atomically
from leafcoop.config import DEFAULT_ENCODER
from leafcoop.data.dataset import load_for_training, training_labels, without_ignored
from leafcoop.data.examples import FOLDS, Examples
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import Labels, read_labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.studies.cells import Cells, digest_of
from leafcoop.studies.pacing import Allowance, preset_named
from leafcoop.studies.rice.figure import figure_6
from leafcoop.studies.rice.measuring import Bench
from leafcoop.studies.rice.presets import MODELS, PRESETS
from leafcoop.studies.rice.results import ALL, Measured, RiceStudy
from leafcoop.studies.rice.write_up import FIGURE, write_up

_LABELS = "rice-labels.toml"


def study_rice(
    data: str | os.PathLike[str],
    *,
    preset: str = "cpu",
    out: str | os.PathLike[str] = "rice-study",
    encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
    minutes: float | None = None,
) -> RiceStudy:
    """Run the rice study, and write tables.md, results.json and figure6.png in `out`.

    Cells that `out` already holds for the same photos and settings are not run again. No cell is begun
    after `minutes`. docs/rice-study.md describes the presets.
    """
    plan, allowance, out = preset_named(preset, PRESETS), Allowance(minutes), Path(out)
    folders, labels = _find(Path(data))
    farms = [without_ignored(farm, labels) for farm in read_farms(folders)]
    labels = labels.covering(name for names in training_labels(farms).values() for name in names)
    frozen = find_encoder(os.fspath(encoder))
    dataset = load_for_training(farms, labels, labels.names, frozen, seed=0)
    held = dataset.farms
    if len(held) < 3 or min(own.photograph_count for own in held.values()) < FOLDS:
        raise LeafcoopError(f"The study needs at least 3 farms, and {FOLDS} photographs at each.")
    large = tuple(sorted(sorted(held, key=lambda name: -len(held[name]))[:2]))
    photos, benches = digest_of(dataset), {}
    for model in MODELS:
        effort = plan.effort(model)
        inputs = {"photos": photos, "classes": labels.names, "encoder": frozen.identity, "effort": effort}
        benches[model] = Bench(dataset, labels, frozen, large, effort, Cells(out / "cells", inputs))
    cells = {cell: benches[cell.model].kept.find(cell.name, Measured) for cell in plan.cells()}
    counted = held | {ALL: dataset.everyone}

    def write() -> RiceStudy:
        done = tuple(each for each in cells.values() if each)
        study = RiceStudy(
            preset=preset,
            encoder=frozen.name,
            frozen=plan.frozen,
            networks=plan.networks,
            files={name: _by_class(own, labels) for name, own in counted.items()},
            photographs={name: _by_class(_one_each(own), labels) for name, own in counted.items()},
            large_farms=large,
            cells=done,
            cells_left=len(cells) - len(done),
            problems=tuple(dataset.problems),
        )
        write_atomically(out / "results.json", study.model_dump_json().encode())
        write_atomically(out / "tables.md", write_up(study).encode())
        write_atomically(out / FIGURE, figure_6(study))
        return study

    study = write()  # an `out` that cannot be written is refused before the long part
    left = [cell for cell, found in cells.items() if not found]
    try:
        for cell in allowance.spent_on(left):
            cells[cell] = benches[cell.model].kept.keep(cell.name, benches[cell.model].measure(cell))
    finally:
        study = write() if left else study
    return study


def _find(data: Path) -> tuple[list[Path], Labels]:
    rice = data / "rice" if (data / "rice").is_dir() else data
    folders = sorted(path for path in rice.glob("farm*") if path.is_dir())
    files = [place / _LABELS for place in (rice, rice.resolve().parent) if (place / _LABELS).is_file()]
    if not folders or not files:
        raise LeafcoopError(
            f"--data {data} has no {_LABELS if folders else 'farm folders'}. "
            f"Give a folder that holds rice/farm1, rice/farm2 and so on, and {_LABELS}."
        )
    return folders, read_labels(files[0])


def _one_each(examples: Examples) -> Examples:
    return examples[np.unique(examples.photographs, return_index=True)[1]]


def _by_class(examples: Examples, labels: Labels) -> dict[str, int]:
    return dict(Counter(labels.names[at] for at in examples.labels.tolist()))
