"""The `Task` interface: all that differs between a class for each photo and a class for each pixel.

Each task has a folder with four entry points: `task.py` for loading and training, `model.py` for a trained
model, `diagnoser.py`, which an exported model uses without the slow imports, and `page.js` for phones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from leafcoop.errors import LeafcoopError

if TYPE_CHECKING:
    from leafcoop.config import Recipe
    from leafcoop.data.dataset import Dataset
    from leafcoop.data.examples import Examples
    from leafcoop.data.folders import Farm, Photo
    from leafcoop.data.labels import Labels
    from leafcoop.data.stores import MaskStore
    from leafcoop.encoders.embedding import Embedded
    from leafcoop.encoders.spec import Encoder
    from leafcoop.federation.plan import Context, Plan
    from leafcoop.federation.results import Outcome
    from leafcoop.federation.round import Round
    from leafcoop.federation.simulation import Simulation
    from leafcoop.model.card import SavedModel
    from leafcoop.model.diagnosis import Diagnoser
    from leafcoop.model.doubts import Doubt
    from leafcoop.report.findings import Findings
    from leafcoop.sums import Array, Arrays, Shapes
    from leafcoop.training.learner import Learner

TaskName = Literal["classes", "masks"]
"""As cards, plans and exports store it."""
_FOLDERS = {"classes": "classification", "masks": "segmentation"}

Lines = Iterator[str | list[list[str]]]
"""For a terminal: paragraphs, and tables whose first row is the header."""


class Task(ABC):
    name: ClassVar[TaskName]
    layout: ClassVar[str]
    """What a farm's folder holds, in words."""
    only_one_class: ClassVar[str]
    """The error, with {} for the class's name."""
    max_classes: ClassVar[int]
    per_photo: ClassVar[bool]
    """Whether a photo has one label and one feature vector, which `adapt`, `gap` and `--search` need."""
    revision: ClassVar[Literal[1, 2]] = 1
    """Of its rounds, in a new run's plan."""
    measure: ClassVar[str]
    """What one photo's score is."""
    model_class: ClassVar[type["SavedModel"]]
    report_template: ClassVar[str]

    # Loading

    def complete_labels(self, farms: Sequence["Farm"], labels: "Labels") -> "Labels":
        """With whatever else the farms' folders say of the classes."""
        return labels

    @abstractmethod
    def labels_table(self, labels: "Labels") -> tuple[str, Mapping[str, object]]:
        """The table of a labels file that lists the classes, and its values."""

    @abstractmethod
    def read(
        self,
        photos: Sequence["Photo"],
        labels: "Labels",
        classes: Sequence[str | None],
        encoder: "Encoder | None",
    ) -> tuple["Embedded", "Array", "MaskStore | None"]:
        """The readable photos with their features, each one's position in `classes` or -1, and any masks."""

    def mask_store(
        self, photos: Sequence["Photo"], labels: "Labels", classes: Sequence[str]
    ) -> "MaskStore | None":
        return None

    @abstractmethod
    def feature_count(self, encoder: "Encoder", recipe: "Recipe") -> int:
        """How many features the head reads."""

    @abstractmethod
    def photo_shapes(self, plan: "Plan", size: int) -> "Shapes":
        """Of one photo that is handed over: its features, and any pixels and mask."""

    # Rounds

    def default_encoder(self, recipe: "Recipe") -> str | None:
        """None leaves it to `--quality`."""
        return None

    def default_recipe(self, recipe: "Recipe") -> Mapping[str, object]:
        """The defaults for SGD that differ from `Recipe`'s."""
        return {}

    def check(self, plan: "Plan") -> None:
        """A farm checks this too: a plan that failed only on a photo would tell the hub that there is one."""
        if plan.classes > self.max_classes:
            raise LeafcoopError(f"A model of {self.name} can have at most {self.max_classes} classes.")

    @abstractmethod
    def hidden_units(self, needed: bool) -> int:
        """Of a head on a frozen encoder, by default. `needed` is whether the method needs any."""

    @abstractmethod
    def learner_class(self, recipe: "Recipe") -> type["Learner"]: ...

    def initial_state(self, context: "Context", labels: "Labels") -> "Arrays":
        """What the hub holds before the first round."""
        return {}

    @abstractmethod
    def closed_form(self, context: "Context") -> list["Round"]:
        """The rounds of `oneshot`."""

    @abstractmethod
    def with_start_and_scores(
        self, context: "Context", updates: Sequence["Round"], initial: Callable[[], "Arrays"]
    ) -> list["Round"]:
        """A method's updates, with a start that adds `initial()` to the state, and calibration and scores."""

    # Results

    @abstractmethod
    def result_shapes(self, context: "Context") -> "Shapes":
        """The part of the hub's last state that `model_class.from_state` and `add_scores` read."""

    @abstractmethod
    def add_scores(self, findings: "Findings", outcome: "Outcome") -> "Findings":
        """With the scores of the whole run, and of each farm that is at hand."""

    @abstractmethod
    def held_out_scores(self, outcome: "Outcome", own: "Examples", in_sums: bool) -> "Array":
        """Each of a farm's files, by the run's model as if it had not learnt from it. NaN where unknown."""

    def doubts(self, dataset: "Dataset", classes: Sequence[str]) -> "list[Doubt]":
        """Of each farm's labels, by what the others' photos teach."""
        return []

    @abstractmethod
    def train_alone(self, simulation: "Simulation") -> tuple["SavedModel", "Findings"]:
        """A diagnoser for each farm."""

    @abstractmethod
    def summary(self, findings: "Findings") -> Lines: ...


def task_named(name: TaskName) -> Task:
    task: Task = import_module(f"{__name__}.{_FOLDERS[name]}.task").TASK
    return task


def diagnoser_class(name: TaskName) -> type["Diagnoser"]:
    kind: type[Diagnoser] = import_module(f"{__name__}.{_FOLDERS[name]}.diagnoser").DIAGNOSER
    return kind


def page_script(name: TaskName) -> bytes:
    return Path(__file__).with_name(_FOLDERS[name]).joinpath("page.js").read_bytes()


def task_of(farms: Sequence["Farm"]) -> Task:
    kinds = {farm.has_masks: farm.name for farm in farms if farm.photos}
    if len(kinds) > 1:
        raise LeafcoopError(
            f"{kinds[True]} has masks, and {kinds[False]} has a class for each photo. Give farms of one kind."
        )
    return task_named("masks" if True in kinds else "classes")


def task_for(labels: "Labels") -> Task:
    """A hub sees no farm's folder, so its labels file decides."""
    return task_named("masks" if labels.masks else "classes")
