"""Running the cells that are not yet kept, and writing up all that are."""

import os
from dataclasses import replace
from pathlib import Path

from leafcoop.atomic import write_atomically
from leafcoop.data.dataset import load_for_training, training_labels
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels, name_key
from leafcoop.data.masks import mask_labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.studies.agrivolt.farms import farm_numbers
from leafcoop.studies.agrivolt.figures import FIGURES
from leafcoop.studies.agrivolt.measuring import Bench
from leafcoop.studies.agrivolt.overheads import overheads
from leafcoop.studies.agrivolt.presets import BENCHMARKS, FARMS, PRESETS, Effort
from leafcoop.studies.agrivolt.results import AgrivoltStudy, Measured, Overheads
from leafcoop.studies.agrivolt.write_up import write_up
from leafcoop.studies.cells import Cells, digest_of
from leafcoop.studies.pacing import Allowance, preset_named

_FOLDERS = {
    "plantvillage": ("plantvillage",),
    "plantdoc": ("plantdoc",),
    "aerial": ("agriculture-vision", "cwfid", "coffee"),
}


def study_agrivolt(
    data: str | os.PathLike[str],
    *,
    preset: str = "cpu",
    out: str | os.PathLike[str] = "agrivolt-study",
    minutes: float | None = None,
) -> AgrivoltStudy:
    """Run the study, and write tables.md, results.json and two figures in `out`.

    Cells that `out` already holds are not run again, and none is begun after `minutes`. Those of a set that
    `data` lacks are left out. See docs/agrivolt-study.md.
    """
    plan, allowance, out = preset_named(preset, PRESETS), Allowance(minutes), Path(out)
    folders = _find(Path(data))
    wanted = [cell for cell in plan.cells() if BENCHMARKS[cell.benchmark].photos in folders]
    efforts = {BENCHMARKS[cell.benchmark].photos: plan.effort(cell.benchmark) for cell in wanted}
    benches, kept, problems = {}, {}, []
    for photos, effort in efforts.items():
        benches[photos], inputs, found = _bench(photos, folders[photos], effort)
        kept[photos] = Cells(out / "cells", inputs)
        problems += found
    cells = {cell: kept[BENCHMARKS[cell.benchmark].photos].find(cell.name, Measured) for cell in wanted}
    sizes = (plan.classes.size,) if preset == "quick" else (224, 512)
    timings = Cells(out / "cells", sizes)
    costs = timings.find("overheads", Overheads) or timings.keep("overheads", overheads(sizes))

    def write() -> AgrivoltStudy:
        done = tuple(each for each in cells.values() if each)
        study = AgrivoltStudy(
            preset=preset,
            classes=plan.classes,
            masks=plan.masks,
            sets={photos: folders[photos].name for photos in efforts},
            costs=costs.costs,
            cells=done,
            cells_left=len(cells) - len(done),
            problems=tuple(problems),
        )
        write_atomically(out / "results.json", study.model_dump_json().encode())
        write_atomically(out / "tables.md", write_up(study).encode())
        for name, draw in FIGURES.items():
            write_atomically(out / name, draw(study))
        return study

    try:
        for cell in allowance.spent_on([cell for cell, found in cells.items() if not found]):
            photos = BENCHMARKS[cell.benchmark].photos
            cells[cell] = kept[photos].keep(cell.name, benches[photos].measure(cell))
    finally:
        study = write()
    return study


def _find(data: Path) -> dict[str, Path]:
    held = {name_key(path.name): path for path in sorted(data.glob("*/"))}
    found = {
        photos: [held[key] for key in map(name_key, names) if key in held]
        for photos, names in _FOLDERS.items()
    }
    if not (found["plantdoc"] or found["aerial"]):
        raise LeafcoopError(f"--data {data} needs plantdoc, or one of {', '.join(_FOLDERS['aerial'])}.")
    return {photos: paths[0] for photos, paths in found.items() if paths}


def _bench(photos: str, folder: Path, effort: Effort) -> tuple[Bench, object, list[Problem]]:
    """With all that its cells depend on. The set's own splits give way to the farms."""
    farm, encoder = read_farm(folder), find_encoder(effort.network, effort.size)
    farm = replace(farm, photos=tuple(replace(photo, split="train") for photo in farm.photos))
    if farm.has_masks != (photos == "aerial"):
        raise LeafcoopError(f"{folder} should {'not ' if farm.has_masks else ''}have masks.")
    labels = mask_labels([farm], Labels().covering(training_labels([farm])[farm.name]))
    dataset = load_for_training([farm], labels, labels.names, encoder, seed=0)
    if dataset.everyone.photograph_count < FARMS:
        raise LeafcoopError(f"{folder} has too few photographs for {FARMS} farms.")
    farms = farm_numbers(photos, dataset.everyone, labels.names)
    inputs = {
        "photos": digest_of(dataset),
        "classes": labels.names,
        "encoder": encoder.identity,
        "effort": effort,
    }
    return Bench(dataset.everyone, farms, labels.names, encoder, effort), inputs, dataset.problems
