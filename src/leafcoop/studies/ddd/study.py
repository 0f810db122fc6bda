"""The DDD study's data and cells: one classifier's confusions, and each encoder's distances."""

import os
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from leafcoop.atomic import writes_in_out
from leafcoop.config import DEFAULT_ENCODER, Place
from leafcoop.data.dataset import Dataset, load_for_scoring, subset, unsplit, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels, name_key, read_labels
from leafcoop.domain_gap import distance
from leafcoop.domain_gap.findings import Matrix, agreement, as_matrix
from leafcoop.domain_gap.run import training_and_test
from leafcoop.encoders.embedding import embedded_by
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.run import Trained, train_dataset
from leafcoop.model import storage
from leafcoop.studies.ddd.claims import UNIFORM, Resampled, claims_of, resampled_r
from leafcoop.studies.ddd.presets import (
    ALL,
    BASELINE,
    CLASSIFIER,
    CROPS,
    FIELD,
    INDEPENDENT,
    LABORATORY,
    PRESETS,
    Preset,
)
from leafcoop.studies.ddd.report import DddStudy, Result
from leafcoop.studies.runner import Cell, Runner, check_holds, digest_of, preset_named
from leafcoop.sums import Array
from leafcoop.tasks.classification.model import classifier_of

_LABELS = "lab-to-field-labels.toml"


@writes_in_out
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
    recipe, runner, data = preset_named(preset, PRESETS), Runner(out, minutes), Path(data)
    check_holds(data, (LABORATORY, FIELD, _LABELS))
    recipe = replace(recipe, network=os.fspath(network or recipe.network))
    other, base = find_encoder(os.fspath(encoder)), find_encoder(recipe.network, recipe.size)
    if other.digest == base.digest:
        raise LeafcoopError(f"--encoder {encoder} is the classifier's own network. Name another.")
    labels = read_labels(data / _LABELS)
    dataset, crops = _load(data, labels, base, runner)
    setup = _Setup(dataset, labels, crops, base, recipe, runner.out)
    inputs: dict[str, object] = {"photos": digest_of(dataset), "classes": labels.names}
    inputs |= {"networks": (other.identity, base.identity), "recipe": recipe.options()}
    classifier = Cell(CLASSIFIER, inputs, _Confusions, setup.classifier)
    encoders = {
        BASELINE: partial(setup.frozen, base),
        **{f"+{crop}": partial(setup.tuned, crop) for crop in crops if crop != ALL},
        INDEPENDENT: partial(setup.frozen, other),
    }

    def measure(name: str) -> _Distances:
        return encoders[name](runner.result(classifier))

    def results(done: dict[str, Any], left: int) -> DddStudy:
        accuracies = {name: cell.validation_accuracy for name, cell in done.items()}
        draws = {UNIFORM if name == CLASSIFIER else name: cell.resampled for name, cell in done.items()}
        return DddStudy(
            preset=preset,
            recipe=recipe,
            encoder=other.name,
            classes={crop: setup.classes(crop) for crop in crops},
            photographs={
                side: {labels.names[at]: own[own.labels == at].photograph_count for at in crops[ALL]}
                for side, own in dataset.farms.items()
            },
            encoders=tuple(encoders),
            results={
                name: {crop: setup.compare(name, crop, done[name], done[CLASSIFIER]) for crop in crops}
                for name in encoders
                if name in done and CLASSIFIER in done
            },
            validation_accuracy={name: share for name, share in accuracies.items() if share is not None},
            claims=claims_of([crop for crop in crops if crop != ALL], draws),
            cells_left=left,
            problems=tuple(dataset.problems),
        )

    distances = [Cell(name, inputs, _Distances, partial(measure, name)) for name in encoders]
    return runner.run([classifier, *distances], results)


def _load(
    data: Path, labels: Labels, encoder: Encoder, runner: Runner
) -> tuple[Dataset, dict[str, list[int]]]:
    """Nothing trains on the field photos, so all their splits are tested."""
    farms = [
        replace(unsplit(without_ignored(read_farm(data / name), labels)), name=name)
        for name in (LABORATORY, FIELD)
    ]
    dataset = runner.with_saved_groups(load_for_scoring(farms, labels, labels.names, encoder))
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


class _Confusions(BaseModel):
    by_crop: dict[str, Matrix]
    """P when the classifier chooses among one crop's classes, and among `all`."""
    validation_accuracy: float | None
    diagnoses: dict[str, tuple[int, ...]] = {}
    """By crop, each test file's. The first release kept none, so its cells test no claim."""
    resampled: dict[str, Resampled] = {}
    """By crop, of the uniform guess."""


class _Distances(BaseModel):
    to_test: Matrix
    to_training: Matrix
    """L over all classes, of which a crop's is a block. The second gives α."""
    validation_accuracy: float | None = None
    resampled: dict[str, Resampled] = {}
    """By crop."""


@dataclass(frozen=True)
class _Setup:
    """What all the cells share."""

    dataset: Dataset
    labels: Labels
    crops: dict[str, list[int]]
    """The positions of each crop's classes, and of `all`."""
    network: Encoder
    preset: Preset
    out: Path

    def classes(self, crop: str) -> tuple[str, ...]:
        return tuple(self.labels.names[at] for at in self.crops[crop])

    def classifier(self) -> _Confusions:
        trained, (_, test) = self._train(ALL), training_and_test(self.dataset, FIELD)
        storage.save(trained.model, self.out / "classifier")
        features = embedded_by(trained.model.card.encoder, test).features
        logits = classifier_of(trained.model).head().logits(features)
        chosen = {crop: np.array(own)[logits[:, own].argmax(axis=1)] for crop, own in self.crops.items()}
        diagnoses = {crop: tuple(each.tolist()) for crop, each in chosen.items()}
        return _Confusions(
            by_crop={crop: as_matrix(self._confusion(test, crop, each)) for crop, each in chosen.items()},
            validation_accuracy=_accuracy(trained),
            diagnoses=diagnoses,
            resampled=self._resampled(None, test, diagnoses),
        )

    def _confusion(self, test: Examples, crop: str, diagnoses: Array) -> Array:
        own = self.crops[crop]
        return distance.confusion_of(test, diagnoses, len(self.labels.names))[np.ix_(own, own)]

    def _resampled(
        self, training: Examples | None, test: Examples, diagnoses: dict[str, tuple[int, ...]]
    ) -> dict[str, Resampled]:
        return {
            crop: resampled_r(training, test, np.array(each), self.crops[crop], len(self.labels.names))
            for crop, each in diagnoses.items()
            if crop != ALL
        }

    def frozen(self, encoder: Encoder, judged: _Confusions) -> _Distances:
        training, test = (embedded_by(encoder, side) for side in training_and_test(self.dataset, FIELD))
        count = len(self.labels.names)
        return _Distances(
            to_test=as_matrix(distance.distance(training, test, count)),
            to_training=as_matrix(distance.distance(training, training, count)),
            resampled=self._resampled(training, test, judged.diagnoses),
        )

    def tuned(self, crop: str, judged: _Confusions) -> _Distances:
        trained = self._train(crop)
        distances = self.frozen(trained.model.card.encoder, judged)
        return distances.model_copy(update={"validation_accuracy": _accuracy(trained)})

    def compare(self, encoder: str, crop: str, found: _Distances, judged: _Confusions) -> Result:
        block = np.ix_(self.crops[crop], self.crops[crop])
        to_test, to_training = (np.array(each, float)[block] for each in (found.to_test, found.to_training))
        alpha, confusions = distance.choose_alpha(to_training), np.array(judged.by_crop[crop], float)
        # An encoder tuned on one crop has seen some of the training photos of `all` too.
        independent = encoder in (INDEPENDENT, BASELINE) or crop not in (encoder.removeprefix("+"), ALL)
        agreed = agreement(self.classes(crop), to_test, confusions, alpha, independent=independent)
        return Result(**dict(agreed), alpha=alpha, similarity=as_matrix(distance.similarity(to_test, alpha)))

    def _train(self, crop: str) -> Trained:
        own, kept = self.crops[crop], np.zeros(len(self.dataset.everyone), bool)
        kept[self.dataset.rows[LABORATORY]] = True
        part = subset(self.dataset, kept & np.isin(self.dataset.everyone.labels, own))
        renumbered = replace(part.everyone, labels=np.searchsorted(own, part.everyone.labels))
        part = replace(part, everyone=renumbered)
        classes = {name: self.labels.classes[name] for name in self.classes(crop)}
        labels = Labels(classes=classes, ignore=self.labels.ignore)
        checkpoints = self.out / ".checkpoints"
        # Not in the options, by whose digest finished cells are known: they were of the last epoch too.
        config = self.preset.options().model_copy(update={"last_round": True})
        trained = train_dataset(part, labels, self.network, config, checkpoints, compare=False)
        shutil.rmtree(checkpoints, ignore_errors=True)
        return trained


def _accuracy(trained: Trained) -> float | None:
    return trained.findings.shared.accuracy if trained.findings.shared else None
