"""What a model says of itself, and the interface that each task's trained model meets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, InstanceOf

from leafcoop.data.labels import Labels
from leafcoop.data.lists import ColumnNames
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.model.prior import Prior
from leafcoop.model.provenance import Provenance
from leafcoop.privacy.statement import Statement
from leafcoop.records import Extended
from leafcoop.sums import Array, Arrays
from leafcoop.tasks import TaskName

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import nn

    from leafcoop.data.examples import Examples
    from leafcoop.data.folders import Farm
    from leafcoop.federation.plan import Context, Plan
    from leafcoop.federation.swamping import NoiseLevels
    from leafcoop.model.diagnosis import Diagnoser
    from leafcoop.model.doubts import Doubt
    from leafcoop.model.mask_scores import MaskEvaluation
    from leafcoop.model.scores import Advice, Evaluation
    from leafcoop.tasks.classification.adaptation import Personal
    from leafcoop.tasks.classification.head import Head


@dataclass(frozen=True)
class Settings:
    """Of a classifier's head, chosen by cross-validation."""

    shrinkage: float
    temperature: float
    reach: float
    """The out-of-distribution threshold, under the name that cards store."""
    prior: Annotated[InstanceOf[Prior] | None, Field(exclude=True)] = field(
        default=None, compare=False, repr=False
    )
    """The classes' descriptions, with their weights. A model keeps it among its arrays."""

    def applied(self, head: "Head") -> "Head":
        return replace(head, temperature=self.temperature, ood_threshold=self.reach, prior=self.prior)

    def with_prior(self, **changes: Any) -> "Settings":
        """With these changes to its prior, if it has one."""
        return replace(self, prior=self.prior and replace(self.prior, **changes))

    def with_prior_within(self, distance: float) -> "Settings":
        return replace(self, prior=self.prior and self.prior.within(distance))


class Rounds(BaseModel, frozen=True, extra="forbid"):
    """How a model was trained by SGD. Rounds count from 1, the hub's own included, and 0 is the start."""

    algorithm: str
    planned: int
    trained: int
    """Fewer than were planned, if training diverged."""
    kept: int | None
    """The round whose weights the model has. None for `alone`, and where the hub did not say."""
    chosen: bool = False
    """Whether it was kept for the best score on the validation photographs, and not for being the last."""
    kept_by_farm: dict[str, int] = {}
    """Only for `alone`."""


class Card(Extended):
    """What a model says of itself."""

    later = ("rounds", "provenance")

    method: str
    """The one that ran, which under noise may be another than was asked for."""
    task: TaskName = "classes"
    classes: tuple[str, ...] = Field(min_length=1)
    labels: Labels
    encoder: Encoder
    seed: int
    privacy: Statement
    settings: Settings | None
    """Those chosen for the shared sums."""
    recipe: dict[str, object] | None = None
    """Of a round-based method: the flags that were not at their defaults."""
    farms: tuple[str, ...] = ()
    """Only for `alone`, which has a head for each farm, in this order."""
    personal_to: str | None = None
    rounds: Rounds | None = None
    provenance: Provenance | None = None
    """None in a model of release 7e53f64. A personal model has the shared one's."""


@dataclass(frozen=True)
class SavedModel(ABC):
    """Where a method takes `farm`, it chooses among the diagnosers of an `alone` model."""

    card: Card

    @classmethod
    @abstractmethod
    def from_state(cls, card: Card, state: Arrays, context: "Context") -> "SavedModel":
        """From the hub's last state."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, card: Card, arrays: Arrays) -> "SavedModel":
        """The inverse of `arrays`. A ValueError or KeyError means that they are damaged."""

    @staticmethod
    @abstractmethod
    def closed_form_algorithm(plan: "Plan") -> str:
        """What the rounds of `oneshot` do, in a few words."""

    @staticmethod
    @abstractmethod
    def is_swamped(state: Arrays, context: "Context", noise: "NoiseLevels") -> bool:
        """Whether the model in a private run's last state owes more to the noise than to the photos."""

    @staticmethod
    def when_swamped(state: Arrays) -> Arrays:
        """The entries of that state that change if so. Its `Notes` then say so too."""
        return {}

    @abstractmethod
    def arrays(self) -> dict[str, Array]: ...

    @property
    def classes(self) -> tuple[str, ...]:
        """Those that it can diagnose."""
        return self.card.classes

    @property
    def described_only(self) -> tuple[str, ...]:
        """Those among them that it knows from a description, and from no photo."""
        return ()

    def with_card(self, **changes: object) -> Self:
        return replace(self, card=self.card.model_copy(update=changes))

    def naming(self, labels: Labels) -> Array:
        """[class of `labels`, class of the card]: whether to answer the second is right for the first."""
        card, right = self.card, np.zeros((len(labels.names), len(self.card.classes)), bool)
        theirs, ours = ({name: at for at, name in enumerate(each)} for each in (labels.names, card.classes))
        known = set(self.classes)
        for true, answer in (
            *((labels.resolve(name), name) for name in known),
            *((name, card.labels.resolve(name)) for name in labels.names),
        ):
            if true and answer and answer in known:
                right[theirs[true], ours[answer]] = True
        return right

    @abstractmethod
    def scores(self, examples: "Examples", labels: Labels, *, int8: bool = False) -> Array:
        """Each file's, from 0 to 1, in the task's `measure`. `labels` are those that numbered the classes."""

    def scores_by_fold(self, examples: "Examples", labels: Labels) -> Array | None:
        """Each file's, by what the model would be without the file's fold. None if it cannot tell."""
        return None

    def classes_only_from(self, examples: "Examples") -> tuple[str, ...] | None:
        """Those that only these examples, of a farm in its exact sums, have. None if it cannot tell."""
        return None

    def learnt_from(self, examples: "Examples", labels: Labels) -> int | None:
        """How many of one farm's files it is known to have been trained on. None if it cannot tell."""
        return None

    def doubts(self, examples: "Examples", farm: str, *, in_sums: bool) -> "list[Doubt]":
        """Of a farm's labels, by what the other farms taught it."""
        return []

    @abstractmethod
    def diagnoser(self, farm: str | None) -> "Diagnoser": ...

    @abstractmethod
    def evaluate(
        self, farms: Sequence["Farm"], labels: Labels, farm: str | None, known_crop: bool = False
    ) -> "Evaluation | MaskEvaluation": ...

    @abstractmethod
    def adapt(
        self,
        folder: Path | None,
        unlabelled: Sequence[Path],
        labels: Labels,
        suggest: int,
        columns: ColumnNames,
        name: str | None = None,
    ) -> "Personal":
        """`name` is the farm's, if that is not its folder's."""

    def personal(self, examples: "Examples", farm: str) -> "tuple[SavedModel, Advice] | None":
        """A member's personal model at the end of a run, and whether to use it. None if the task has none."""
        return None

    def graph(self, farm: str | None) -> "ModelProto | None":
        """What `export` writes, as `export.contract` describes it. None if `module` must be traced for it."""
        return None

    @abstractmethod
    def module(self, farm: str | None, pixels: Array) -> tuple["nn.Module", Array, bool]:
        """What `export` traces, with the probabilities for `pixels` and whether they are unfamiliar."""

    def position(self, farm: str | None) -> int:
        farms = self.card.farms
        if len(farms) < 2:
            return 0
        if farm not in farms:
            raise LeafcoopError(
                f"This model was trained by --method alone, and has a diagnoser for each of "
                f"{', '.join(farms)}. Choose one by --farm."
            )
        return farms.index(farm)
