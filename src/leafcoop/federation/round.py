"""What a method is: a list of rounds, each a farm step and a hub step around one sum."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from leafcoop.config import NEEDING_HIDDEN, Method, Recipe
from leafcoop.data.examples import Examples
from leafcoop.data.masks import MAX_MASK_CLASSES
from leafcoop.model.storage import Task
from leafcoop.sums import Array, Arrays, Shapes
from leafcoop.tasks.classification.calibration import Settings

MAX_CLASSES = 500
MAX_FEATURES = 4096
MAX_ROUNDS = 10_000
MAX_TRAINED = 120_000_000
VALIDATION_FOLD = 0
"""The fold that round-based methods never train on."""
OWN = "own"
"""A farm step gets the farm's memory under this name, and returns what to remember so. It is not sent."""

_Size = Annotated[int, Field(ge=0, le=MAX_TRAINED)]


class Plan(BaseModel):
    """All that the hub and the farms need in order to derive the same rounds."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True, validate_by_name=True)

    method: Method | Literal["gap"]
    task: Task = "classes"
    classes: int = Field(ge=1, le=MAX_CLASSES)
    features: int = Field(ge=2, le=MAX_FEATURES)
    rounds: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    """Of gradient steps or updates; None for the method's own number."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    recipe: Recipe = Recipe()
    sizes: tuple[_Size, _Size, _Size] | None = None
    """Of the trained parameters, the buffers and the layers that farms keep. The hub works them out."""
    test_site: str | None = Field(default=None, max_length=200)
    """Of `gap`, which trains nothing: the farm whose class means are released."""
    privacy_unit: Literal["photo", "farm"] | None = Field(
        default=None, validation_alias="bounded", serialization_alias="bounded"
    )
    """Asks for rounds that bear noise: few small sums, on which one such unit has a bounded effect."""

    @model_validator(mode="after")
    def _suits_masks(self) -> Self:
        """A farm checks this too: a plan that failed only on a photo would tell the hub that there is one."""
        recipe, head = self.recipe, self.recipe.train == "head"
        faults = {
            "The gap measure is for folders of classes, not for masks": self.method == "gap",
            f"Masks can have at most {MAX_MASK_CLASSES} classes": self.classes > MAX_MASK_CLASSES,
            "With masks, --batch is at most 256": recipe.batch > 256,
            "With masks, --hidden is for --train head, and is from 1 to 512": recipe.hidden is not None
            and not (head and 1 <= recipe.hidden <= 512),
            "DeepLabV3+ cannot start from oneshot. Leave out --start": not head and recipe.start == "oneshot",
        }
        if self.task == "masks" and any(faults.values()):
            raise ValueError(max(faults, key=faults.__getitem__))
        return self

    @property
    def uses_sites(self) -> bool:
        """Whether the farms' own panels guide the estimate of shade. The renderer brings its own."""
        return self.method == "privagrivolt" and self.recipe.train != "head" and not self.recipe.render

    @property
    def hidden_units(self) -> int:
        """Of the trained head."""
        if self.recipe.hidden is not None:
            return self.recipe.hidden
        if self.recipe.train != "head":
            return 0
        return 64 if self.task == "masks" else 128 if self.method in NEEDING_HIDDEN else 0


@dataclass(frozen=True)
class Round:
    name: str
    reads: Shapes
    """The arrays of the hub's state that go out to the farms."""
    farm_step: Callable[[Examples, Arrays], Arrays]
    """From a farm's photos and what the hub sent, to the farm's upload."""
    shapes: Shapes
    """Of an upload, and so of the sum."""
    hub_step: Callable[[Arrays, Arrays], Arrays]
    """From the hub's state and the sum, to the entries of its state that change."""
    kind: Literal["exact", "sums", "gradient", "update"] = "exact"
    """For `sums` and `gradient`, one photograph moves the upload by at most 1 in Euclidean norm, whatever the
    hub sent. An `update` is bounded only once it is clipped. An `exact` round is never sent with noise."""
    share: float = 0
    """Its part of the run's privacy budget."""
    sample: float = 1
    """The share of the farms that takes part."""
    at_hub: bool = False
    """The hub takes the farm step itself, on the photos that were handed over."""


def with_later_step(some: Sequence[Round], further: Callable[[Arrays], Arrays]) -> list[Round]:
    """The same rounds, with a further hub step after the last."""
    *others, last = some

    def hub_step(state: Arrays, total: Arrays) -> Arrays:
        changed = last.hub_step(state, total)
        return {**changed, **further({**state, **changed})}

    return [*others, replace(last, hub_step=hub_step)]


def with_budget_share(some: Sequence[Round], share: float) -> list[Round]:
    """The same rounds, with `share` of the privacy budget between them."""
    whole = sum(each.share for each in some)
    return [replace(each, share=share * (each.share / whole if whole else 1 / len(some))) for each in some]


START = Round("start", {}, lambda *_: {"nothing": np.zeros(1)}, {"nothing": (1,)}, lambda *_: {}, "sums")
"""For a method that needs no sum before its first update."""


HEAD = "head"
STATISTICS = "statistics"
CONFUSION = "tally"
SETTINGS = "settings"
ESTIMATE = "estimate"
"""Of a bounded method, in place of a tally: right less wrong photographs, and all, on one scale."""
HELD_OUT = "held out"
"""Of a round-based method: the head as it is on the base that never saw the validation fold."""
CURVE = "curve"
"""[update, training loss and validation accuracy]; the second is -1 where nothing was validated."""
SIZE = "size"
"""Files and photographs in all, where the tally covers only the validation fold."""
HANDED_OVER = "handed over"
FARMS = "farms"
"""How many farms are in the latest sum. The round loop keeps it."""


def settings_array(settings: Settings) -> Array:
    return np.array(astuple(settings))


def settings_in(state: Arrays) -> Settings:
    return Settings(*state[SETTINGS].tolist())
