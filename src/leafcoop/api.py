"""The Python API. It does all that the command line does."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leafcoop.atomic import writes_in_out, writing_in
from leafcoop.config import DEFAULT_SUGGESTIONS, Place, make_config, takes_settings
from leafcoop.data.folders import as_paths, read_farms
from leafcoop.data.labels import read_labels
from leafcoop.data.lists import ColumnNames
from leafcoop.data.summary import announce_farms
from leafcoop.encoders.spec import EncoderSource
from leafcoop.errors import LeafcoopError, Problem, printable
from leafcoop.federation import run
from leafcoop.federation.saving import save_with_report
from leafcoop.model import comparison, storage
from leafcoop.model.card import Card, SavedModel
from leafcoop.model.comparison import Comparison
from leafcoop.model.diagnose import diagnose
from leafcoop.model.diagnosis import Diagnoses, Request
from leafcoop.model.mask_scores import MaskEvaluation
from leafcoop.model.scores import Advice, Evaluation, Scores
from leafcoop.report.findings import Findings
from leafcoop.tasks import task_named, task_of
from leafcoop.tasks.classification.learning_curve import TOO_FEW, MoreLabels

if TYPE_CHECKING:
    from leafcoop.export.run import Export


class Model:
    """A trained diagnoser, from `train` or `load`."""

    def __init__(self, stored: SavedModel) -> None:
        self._stored = stored

    @property
    def card(self) -> Card:
        """What the model says of itself: its method, labels, encoder and settings."""
        return self._stored.card

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that it can diagnose."""
        return self._stored.classes

    @property
    def described_only(self) -> tuple[str, ...]:
        """Those among them that it knows from a description, and from no photo."""
        return self._stored.described_only

    def diagnose(
        self,
        photos: Place | Iterable[Place],
        *,
        farm: str | None = None,
        out: Place | None = None,
        heat_maps: bool = False,
        tiles: bool | None = None,
        together: bool = False,
        crop: str | None = None,
    ) -> Diagnoses:
        """Diagnose photos, and all photos in folders. `farm` chooses a diagnoser of an `alone` model.

        The rest are the flags of docs/diagnose.md. Without `out`, nothing is written.
        """
        request = Request(None if out is None else Path(out), heat_maps, tiles, together, crop)
        return diagnose(self._stored.diagnoser(farm), as_paths(photos), request)

    def export(
        self,
        out: Place,
        *,
        advice: Place | None = None,
        int8: Place | Iterable[Place] | None = None,
        farm: str | None = None,
        words: Place | None = None,
        fp32: bool = False,
        learning: bool = True,
    ) -> "Export":
        """Write `model.onnx` and the phone page in `out`.

        The model is in int8 where that is known to be safe, unless `fp32`. `int8` are photos to check that
        form on, for any encoder. `advice` and `words` are the page's sheets. Without `learning`, the page
        does not learn from corrections, and holds none of the shared sums.
        """
        photos = None if int8 is None else as_paths(int8)
        with writing_in(out):
            from leafcoop.export.run import export  # it imports PyTorch

            advice, words = (None if sheet is None else Path(sheet) for sheet in (advice, words))
            return export(
                self._stored, Path(out), advice, photos, farm, words=words, fp32=fp32, learning=learning
            )

    def evaluate(
        self,
        folders: Place | Iterable[Place],
        *,
        labels: Place | None = None,
        farm: str | None = None,
        file_column: str | None = None,
        label_column: str | None = None,
        known_crop: bool = False,
    ) -> Evaluation | MaskEvaluation:
        """Score the model on labelled photos. Of a folder with splits, only the held-out one is scored."""
        farms = read_farms(as_paths(folders), ColumnNames(file_column, label_column))
        if (task := task_named(self.card.task)) is not task_of(farms):
            raise LeafcoopError(
                f"This model was trained on {task.name}, so {farms[0].name} needs {task.layout}."
            )
        spellings = read_labels(labels)
        announce_farms(farms, self.card.labels.merged(spellings))
        return self._stored.evaluate(farms, spellings, farm, known_crop)

    @writes_in_out
    def adapt(
        self,
        folder: Place | None = None,
        *,
        out: Place | None = None,
        labels: Place | None = None,
        unlabelled: Place | Iterable[Place] | None = None,
        suggest: int = DEFAULT_SUGGESTIONS,
        file_column: str | None = None,
        label_column: str | None = None,
    ) -> "Adaptation":
        """Make a farm's personal model, and save it in `out`. Nothing is sent anywhere.

        Some, all or none of the photos in `folder` may have labels. See docs/how-to/new-site.md.
        """
        if out is not None:
            storage.check_destination(Path(out))
        further = as_paths(unlabelled) if unlabelled else []
        own = self._stored.adapt(
            None if folder is None else Path(folder),
            further,
            read_labels(labels),
            suggest,
            ColumnNames(file_column, label_column),
        )
        if out is not None:
            storage.save(own.model, Path(out))
        return Adaptation(
            Model(own.model),
            own.scores,
            tuple(own.problems),
            own.labelled,
            own.unlabelled,
            own.label_next,
            own.more_labels,
            own.advice,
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
    more_labels: MoreLabels = TOO_FEW
    """Whether they are still helping."""
    advice: Advice | None = None
    """Whether to use this model or the shared one, and why."""


@dataclass(frozen=True)
class Training:
    model: Model
    findings: Findings
    report: Path | None
    """The HTML report, if the model was saved."""
    problems: tuple[Problem, ...]
    """What went amiss. Under differential privacy it is in neither the findings nor the report."""


@takes_settings
@writes_in_out
def train(
    farms: Place | Iterable[Place],
    *,
    out: Place | None = None,
    labels: Place | None = None,
    search: int = 0,
    blind: bool = False,
    file_column: str | None = None,
    label_column: str | None = None,
    **settings: Any,
) -> Training:
    """Train one diagnoser on the farms' photos, and save it in `out` with its report.

    The keywords are the flags of `leafcoop train`, with those for SGD in `recipe`. `method` may also be a
    `Method`, and `encoder` a function, a PyTorch module or an `EncoderRuntime`: see docs/extending.md.
    """
    config = make_config(**settings)
    if out is not None:
        storage.check_destination(Path(out))
    checkpoints = None if out is None else Path(out, ".checkpoints")
    found = read_farms(as_paths(farms), ColumnNames(file_column, label_column))
    trained = run.train(found, read_labels(labels), config, blind, checkpoints, search)
    report = None if out is None else save_with_report(trained.model, trained.findings, Path(out))
    if checkpoints:
        shutil.rmtree(checkpoints, ignore_errors=True)
    return Training(Model(trained.model), trained.findings, report, tuple(trained.problems))


def compare(
    models: Iterable[Place],
    *,
    on: Place | Iterable[Place],
    labels: Place | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
) -> Comparison:
    """Score saved models on the same photos, and judge each against the first."""
    loaded = [(printable(path), storage.load(path)) for path in as_paths(models)]
    if len(loaded) < 2:
        raise LeafcoopError("Give two models or more. `leafcoop evaluate` scores one.")
    farms = read_farms(as_paths(on), ColumnNames(file_column, label_column))
    return comparison.compare(loaded, farms, read_labels(labels))


@writes_in_out
def start(labels: Place, *, out: Place | None = None, encoder: Place | None = None) -> Model:
    """Make a model from the classes and descriptions in a labels file, and save it in `out`."""
    from leafcoop.tasks.classification.start import start_model

    stored = start_model(read_labels(labels), encoder, None if out is None else Path(out))
    return Model(stored)


def load(model: Place, *, encoder: EncoderSource | None = None) -> Model:
    """Open a saved model. `encoder` is a folder with its encoder's files, or the object it was trained on."""
    stored = storage.load(Path(model))
    if encoder is not None:
        moved = stored.card.encoder.kept_at(encoder)
        stored = replace(stored, card=stored.card.model_copy(update={"encoder": moved}))
    return Model(stored)
