"""Running the cells that are not yet kept, and writing up all that are."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from leafcoop.atomic import write_atomically
from leafcoop.config import DEFAULT_ENCODER
from leafcoop.data.dataset import Dataset, load_for_scoring, subset, without_ignored
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels, name_key, read_labels
from leafcoop.domain_gap.run import training_and_test, unsplit
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.studies.cells import Cells, digest_of
from leafcoop.studies.ddd.figures import FIGURE_1, FIGURE_2, against_alpha, heat_maps
from leafcoop.studies.ddd.measuring import ALL, FIELD, LABORATORY, Bench, Confusions, Distances
from leafcoop.studies.ddd.presets import CROPS, PRESETS
from leafcoop.studies.ddd.results import BASELINE, CLASSIFIER, INDEPENDENT, DddStudy, result
from leafcoop.studies.ddd.write_up import write_up
from leafcoop.studies.pacing import Allowance, preset_named

_LABELS = "lab-to-field-labels.toml"

Place = str | os.PathLike[str]


def study_ddd(
    data: Place,
    *,
    preset: str = "cpu",
    out: Place = "ddd-study",
    encoder: Place = DEFAULT_ENCODER,
    network: Place | None = None,
    minutes: float | None = None,
) -> DddStudy:
    """Run the study, and write tables.md, results.json, two figures and the classifier in `out`.

    `network` replaces the preset's, and `encoder` is the one that shares nothing with it. Cells that `out`
    already holds are not run again, and none is begun after `minutes`. See docs/ddd-study.md.
    """
    recipe, allowance, out = preset_named(preset, PRESETS), Allowance(minutes), Path(out)
    if missing := [name for name in (LABORATORY, FIELD, _LABELS) if not Path(data, name).exists()]:
        raise LeafcoopError(
            f"--data {data} has no {missing[0]}. Give a folder that holds {LABORATORY}, {FIELD} and "
            f"{_LABELS}."
        )
    recipe = replace(recipe, network=os.fspath(network or recipe.network))
    other, base = find_encoder(os.fspath(encoder)), find_encoder(recipe.network, recipe.size)
    if other.digest == base.digest:
        raise LeafcoopError(f"--encoder {encoder} is the classifier's own network. Name another.")
    labels = read_labels(Path(data, _LABELS))
    dataset, crops = _load(Path(data), labels, base)
    bench = Bench(dataset, labels, crops, base, recipe, out)
    identities = other.identity, base.identity
    inputs = {"photos": digest_of(dataset), "classes": labels.names, "networks": identities}
    kept = Cells(out / "cells", {**inputs, "recipe": recipe.options()})
    encoders: dict[str, Callable[[], Distances]] = {
        BASELINE: partial(bench.frozen, base),
        **{f"+{crop}": partial(bench.tuned, crop) for crop in crops if crop != ALL},
        INDEPENDENT: partial(bench.frozen, other),
    }
    classes = {crop: tuple(labels.names[at] for at in own) for crop, own in crops.items()}
    photographs = {
        side: {labels.names[at]: own[own.labels == at].photograph_count for at in crops[ALL]}
        for side, own in dataset.farms.items()
    }

    def write() -> DddStudy:
        judged = kept.find(CLASSIFIER, Confusions)
        found = {name: cell for name in encoders if (cell := kept.find(name, Distances))}
        cells: dict[str, Confusions | Distances] = {CLASSIFIER: judged, **found} if judged else {**found}
        study = DddStudy(
            preset=preset,
            recipe=recipe,
            encoder=other.name,
            classes=classes,
            photographs=photographs,
            encoders=tuple(encoders),
            results={
                name: {crop: result(name, crop, classes[crop], crops[crop], cell, judged) for crop in crops}
                for name, cell in found.items()
                if judged
            },
            validation_accuracy={
                name: cell.validation_accuracy
                for name, cell in cells.items()
                if cell.validation_accuracy is not None
            },
            cells_left=1 + len(encoders) - len(cells),
            problems=tuple(dataset.problems),
        )
        write_atomically(out / "results.json", study.model_dump_json().encode())
        write_atomically(out / "tables.md", write_up(study).encode())
        for name, draw in {FIGURE_1: heat_maps, FIGURE_2: against_alpha}.items():
            if study.results:
                write_atomically(out / name, draw(study))
        return study

    study = write()  # an `out` that cannot be written is refused before the long part
    left: dict[str, Callable[[], Confusions | Distances]] = {}
    left |= {} if kept.find(CLASSIFIER, Confusions) else {CLASSIFIER: bench.classifier}
    left |= {name: measure for name, measure in encoders.items() if not kept.find(name, Distances)}
    try:
        for name, measure in allowance.spent_on(left.items()):
            kept.keep(name, measure())
    finally:
        study = write() if left else study
    return study


def _load(data: Path, labels: Labels, encoder: Encoder) -> tuple[Dataset, dict[str, list[int]]]:
    """Nothing trains on the field photos, so all their splits are tested."""
    farms = [
        replace(unsplit(without_ignored(read_farm(data / name), labels)), name=name)
        for name in (LABORATORY, FIELD)
    ]
    dataset = load_for_scoring(farms, labels, labels.names, encoder)
    training, test = training_and_test(dataset, FIELD)
    common = np.intersect1d(training.labels, test.labels).tolist()
    crops = {crop: [at for at in common if crop in name_key(labels.names[at])] for crop in CROPS}
    crops = {crop: own for crop, own in crops.items() if len(own) > 1}
    if len(crops) < 2:
        raise LeafcoopError(
            f"The study needs two of {', '.join(CROPS)}, each with two classes that {LABORATORY} and {FIELD} "
            f"share. Check {data / _LABELS}."
        )
    crops[ALL] = sorted({at for own in crops.values() for at in own})
    everyone = dataset.everyone
    leaks = np.isin(everyone.photographs, training.photographs)
    leaks[dataset.rows[LABORATORY]] = False
    return subset(dataset, np.isin(everyone.labels, crops[ALL]) & ~leaks), crops
