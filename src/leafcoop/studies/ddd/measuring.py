"""The study's cells: one classifier's confusions, and each encoder's distances."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from leafcoop.data.dataset import Dataset, subset
from leafcoop.data.labels import Labels
from leafcoop.domain_gap import distance
from leafcoop.domain_gap.findings import Matrix, as_matrix
from leafcoop.domain_gap.run import embedded_by, training_and_test
from leafcoop.encoders.spec import Encoder
from leafcoop.federation.run import Trained, train_dataset
from leafcoop.model import storage
from leafcoop.studies.ddd.presets import Preset

ALL = "all"
LABORATORY, FIELD = "plantvillage", "plantdoc"


class Confusions(BaseModel):
    by_crop: dict[str, Matrix]
    """P when the classifier chooses among one crop's classes, and among `all`."""
    validation_accuracy: float | None


class Distances(BaseModel):
    to_test: Matrix
    to_training: Matrix
    """L over all classes, of which a crop's is a block. The second gives α."""
    validation_accuracy: float | None = None


@dataclass(frozen=True)
class Bench:
    dataset: Dataset
    labels: Labels
    crops: dict[str, list[int]]
    """The positions of each crop's classes, and of `all`."""
    network: Encoder
    preset: Preset
    out: Path

    def classifier(self) -> Confusions:
        trained, (_, test) = self._train(ALL), training_and_test(self.dataset, FIELD)
        storage.save(trained.model, self.out / "classifier")
        logits = trained.model.head().logits(embedded_by(trained.model.card.encoder, test).features)
        by_crop, positions = {}, np.arange(len(self.labels.names))
        for crop, own in self.crops.items():
            by_crop[crop] = as_matrix(
                distance.confusion(test, logits, np.isin(positions, own))[np.ix_(own, own)]
            )
        return Confusions(by_crop=by_crop, validation_accuracy=_accuracy(trained))

    def frozen(self, encoder: Encoder) -> Distances:
        training, test = (embedded_by(encoder, side) for side in training_and_test(self.dataset, FIELD))
        count = len(self.labels.names)
        return Distances(
            to_test=as_matrix(distance.distance(training, test, count)),
            to_training=as_matrix(distance.distance(training, training, count)),
        )

    def tuned(self, crop: str) -> Distances:
        trained = self._train(crop)
        distances = self.frozen(trained.model.card.encoder)
        return distances.model_copy(update={"validation_accuracy": _accuracy(trained)})

    def _train(self, crop: str) -> Trained:
        own, kept = self.crops[crop], np.zeros(len(self.dataset.everyone), bool)
        kept[self.dataset.rows[LABORATORY]] = True
        part = subset(self.dataset, kept & np.isin(self.dataset.everyone.labels, own))
        part = replace(
            part, everyone=replace(part.everyone, labels=np.searchsorted(own, part.everyone.labels))
        )
        names = [self.labels.names[at] for at in own]
        labels = Labels(
            classes={name: self.labels.classes[name] for name in names}, ignore=self.labels.ignore
        )
        checkpoints = self.out / ".checkpoints"
        trained = train_dataset(part, labels, self.network, self.preset.options(), checkpoints, compare=False)
        shutil.rmtree(checkpoints, ignore_errors=True)
        return trained


def _accuracy(trained: Trained) -> float | None:
    return trained.findings.shared.accuracy if trained.findings.shared else None
