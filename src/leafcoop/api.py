"""The Python API. It does all that the command line does."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from leafcoop.config import Recipe
from leafcoop.data.folders import as_paths as _paths
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import Labels, read_labels
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation import run
from leafcoop.federation.results import known_classes, save_with_report
from leafcoop.model import diagnose, diagnosis, storage
from leafcoop.model.scores import Scores
from leafcoop.options import make_config, noise_from
from leafcoop.report.findings import Findings
from leafcoop.tasks.classification import adaptation, diagnoser, evaluation
from leafcoop.tasks.segmentation.evaluation import MaskEvaluation, evaluate_masks
from leafcoop.tasks.segmentation.task import task_of

if TYPE_CHECKING:
    from leafcoop.export.run import Export

Place = str | os.PathLike[str]


class Model:
    """A trained diagnoser, from `train` or `load`."""

    def __init__(self, stored: storage.SavedModel) -> None:
        self._stored = stored

    @property
    def card(self) -> storage.Card:
        """What the model says of itself: its method, labels, encoder and settings."""
        return self._stored.card

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that it can diagnose."""
        return known_classes(self._stored)

    def diagnose(
        self,
        photos: Place | Iterable[Place],
        *,
        farm: str | None = None,
        out: Place | None = None,
        heat_maps: bool = False,
        tiles: bool | None = None,
        together: bool = False,
    ) -> diagnosis.Diagnoses:
        """Diagnose photos, and all photos in folders. `farm` chooses a diagnoser of an `alone` model.

        The rest are the flags of docs/diagnose.md. Without `out`, nothing is written.
        """
        request = diagnose.Request(None if out is None else Path(out), heat_maps, tiles, together)
        return diagnoser.diagnose_saved(self._stored, _paths(photos), farm, request)

    def export(
        self,
        out: Place,
        *,
        advice: Place | None = None,
        int8: Place | Iterable[Place] | None = None,
        farm: str | None = None,
    ) -> "Export":
        """Write `model.onnx` and the phone page in `out`. `int8` are photos to check a smaller form on."""
        from leafcoop.export.run import export  # it imports PyTorch

        photos = None if int8 is None else _paths(int8)
        return export(self._stored, Path(out), None if advice is None else Path(advice), photos, farm)

    def evaluate(
        self, folders: Place | Iterable[Place], *, labels: Place | None = None, farm: str | None = None
    ) -> evaluation.Evaluation | MaskEvaluation:
        """Score the model on labelled photos. Of a folder with splits, only the held-out one is scored."""
        farms = read_farms(_paths(folders))
        if task_of(farms) != self.card.task:
            needs = "images/ beside masks/" if self.card.task == "masks" else "a subfolder for each class"
            raise LeafcoopError(
                f"This model was trained on {self.card.task}, so {farms[0].name} needs {needs}."
            )
        evaluate = evaluate_masks if self.card.task == "masks" else evaluation.evaluate
        return evaluate(self._stored, farms, _labels(labels), farm)

    def adapt(
        self,
        folder: Place | None = None,
        *,
        out: Place | None = None,
        labels: Place | None = None,
        unlabelled: Place | Iterable[Place] | None = None,
        suggest: int = 10,
    ) -> "Adaptation":
        """Make a farm's personal model, and save it in `out`. Nothing is sent anywhere.

        Some, all or none of the photos in `folder` may have labels. See docs/new-site.md.
        """
        adaptation.check_adaptable(self._stored, suggest)
        if out is not None:
            storage.check_destination(Path(out))
        known = self.card.labels.merged(_labels(labels))
        further = _paths(unlabelled) if unlabelled else []
        site = adaptation.read_site(None if folder is None else Path(folder), further, known)
        own = adaptation.adapt(self._stored, site, known, suggest)
        if out is not None:
            storage.save(own.model, Path(out))
        return Adaptation(
            Model(own.model), own.scores, tuple(own.problems), own.labelled, own.unlabelled, own.label_next
        )

    def save(self, out: Place) -> None:
        storage.save(self._stored, Path(out))


@dataclass(frozen=True)
class Adaptation:
    model: Model
    scores: Scores | None
    """Cross-validated on the farm's labelled photographs, if it has any."""
    problems: tuple[Problem, ...]
    labelled: int
    unlabelled: int
    """How many photographs of each kind it learnt from."""
    label_next: tuple[str, ...]
    """The unlabelled photos that are most worth a label, best first."""


@dataclass(frozen=True)
class Training:
    model: Model
    findings: Findings
    report: Path | None
    """The HTML report, if the model was saved."""
    problems: tuple[Problem, ...]
    """What went amiss. Under differential privacy it is in neither the findings nor the report."""


def train(
    farms: Place | Iterable[Place],
    *,
    out: Place | None = None,
    labels: Place | None = None,
    method: str = "oneshot",
    encoder: Place | None = None,
    seed: int = 0,
    rounds: int | None = None,
    size: int | None = None,
    recipe: Recipe | Mapping[str, object] | None = None,
    hand_over_photos: bool = False,
    shade: bool = False,
    quality: str = "fast",
    epsilon: float | None = None,
    delta: float | None = None,
    unit: str | None = None,
    schedule: str | None = None,
    clip: float | None = None,
    masking: bool | None = None,
    quorum: int | None = None,
    colluders: int = 0,
    search: int = 0,
    blind: bool = False,
) -> Training:
    """Train one diagnoser on the farms' photos, and save it in `out` with its report.

    The arguments are the flags of `leafcoop train`; `recipe` holds those of docs/rounds.md.
    """
    noise = noise_from(epsilon, delta=delta, unit=unit, schedule=schedule, clip=clip)
    config = make_config(
        method,
        recipe=recipe or {},
        hand_over_photos=hand_over_photos,
        shade=shade,
        quality=quality.lower(),
        rounds=rounds,
        seed=seed,
        noise=noise,
        masking=masking,
        quorum=quorum,
        colluders=colluders,
    )
    if out is not None:
        storage.check_destination(Path(out))
    read, spellings = read_farms(_paths(farms)), _labels(labels)
    checkpoints = None if out is None else Path(out, ".checkpoints")
    found = config.encoder(encoder, size, task_of(read))
    trained = run.train(read, spellings, found, config, blind, checkpoints, search)
    report = None if out is None else save_with_report(trained.model, trained.findings, Path(out))
    if checkpoints:
        shutil.rmtree(checkpoints, ignore_errors=True)
    return Training(Model(trained.model), trained.findings, report, tuple(trained.problems))


def load(model: Place, *, encoder: Place | None = None) -> Model:
    """Open a saved model. `encoder` is a folder with its encoder's files, if they are to come from there."""
    stored = storage.load(Path(model))
    if encoder is not None:
        moved = stored.card.encoder.kept_at(os.fspath(encoder))
        stored = replace(stored, card=stored.card.model_copy(update={"encoder": moved}))
    return Model(stored)


def _labels(path: Place | None) -> Labels:
    return Labels() if path is None else read_labels(Path(path))
