"""From a run's settings to what the hub and the farms agree on: its encoder, plan and privacy."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from leafcoop.config import FIELD, MAX_ROUNDS, MIN_COHORT, Recipe, TrainConfig, Unit, checking_flags
from leafcoop.errors import LeafcoopError
from leafcoop.installation import require
from leafcoop.methods import Method
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.secure_aggregation import MAX_COHORT, MAX_COMPLETE
from leafcoop.privacy.secure_aggregation.neighbours import thresholds
from leafcoop.records import Extended
from leafcoop.shade.versions import FIRST
from leafcoop.sums import Array, Arrays, Shapes
from leafcoop.tasks import Task, TaskName, task_named

if TYPE_CHECKING:
    from leafcoop.data.examples import Examples
    from leafcoop.encoders.spec import Encoder
    from leafcoop.training.learner import Learner

MAX_CLASSES = 500
MAX_FEATURES = 4096
MAX_TRAINED = 120_000_000
VALIDATION_FOLD = 0
"""The fold that round-based methods never train on."""

_Size = Annotated[int, Field(ge=0, le=MAX_TRAINED)]


class Plan(Extended, serialize_by_alias=True, validate_by_name=True):
    """All that the hub and the farms need in order to derive the same rounds."""

    later = ("leave_one_out", "prior", "revision", "review", "compared_with")
    method: str = Field(max_length=200)
    """A method's `spec`. The offer of a gap run has "gap" here."""
    task: TaskName = "classes"
    classes: int = Field(ge=1, le=MAX_CLASSES)
    features: int = Field(ge=2, le=MAX_FEATURES)
    rounds: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    """Of gradient steps or updates; None for the method's own number."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    recipe: Recipe = Recipe()
    sizes: tuple[_Size, _Size, _Size] | None = None
    """Of the trained parameters, the buffers and the layers that farms keep. The hub works them out."""
    test_site: str | None = Field(default=None, max_length=200)
    """Of a gap run: the farm whose class means are released."""
    privacy_unit: Unit | None = Field(default=None, validation_alias="bounded", serialization_alias="bounded")
    """Asks for rounds that bear noise: few small sums, on which one such unit has a bounded effect."""
    leave_one_out: bool = False
    """Asks for one set of sums, validated a scene at a time, in place of a set for each fold."""
    prior: bool = False
    """Asks for rounds that weigh the classes' descriptions too. The hub sends them as vectors."""
    revision: Literal[1, 2] = 1
    """Of the task's rounds. The first release ran 1, which its farms and its unfinished runs still need."""
    review: bool = False
    """Asks each farm to look over the finished model, and for a last sum of what it found."""
    compared_with: str | None = Field(default=None, pattern="^[0-9a-f]{16}$")
    """The digest of the published model, if the review is to score that too."""

    def trains_on(self, examples: "Examples") -> Array:
        """Which rows SGD may use. Under noise nothing is validated, so nothing is held out."""
        return np.asarray((examples.folds != VALIDATION_FOLD) | bool(self.privacy_unit))


@dataclass
class Context:
    """A plan, with the objects that it names. It is what a method builds its rounds from.

    The learner is built on first use, so that a farm can weigh up a run before it loads any network.
    """

    plan: Plan
    method: Method
    task: Task
    encoder: "Encoder | None"
    _copies: dict[str, "Learner"] = field(default_factory=dict)

    @property
    def uses_sgd(self) -> bool:
        return self.method.uses_sgd(self.plan.privacy_unit)

    @cached_property
    def recipe(self) -> Recipe:
        """The plan's, with the defaults that each party works out, as it does the rate."""
        return self.plan.recipe.for_tuning(self.method, bool(self.plan.privacy_unit))

    @property
    def hidden_units(self) -> int:
        """Of the trained head."""
        recipe = self.plan.recipe
        if recipe.hidden is not None or recipe.train != "head":
            return recipe.hidden or 0
        return self.task.hidden_units(self.method.architecture.hidden_layer)

    @cached_property
    def learner(self) -> "Learner":
        learner = self.task.learner_class(self.plan.recipe)(self)
        if self.plan.sizes not in (None, tuple(map(len, learner.start.values()))):
            raise LeafcoopError(
                "The network on this computer differs in size from the hub's. Check both installs."
            )
        return learner

    @cached_property
    def vectors(self) -> Shapes:
        """The learner's tensors, as the flat vectors that are sent."""
        sizes = self.plan.sizes or map(len, self.learner.start.values())
        return {name: (size,) for name, size in zip(("parameters", "buffers", "norms"), sizes, strict=True)}

    @property
    def reads(self) -> Shapes:
        """All that the learner loads from the hub's state."""
        return {**self.vectors, **self.task.learner_class(self.plan.recipe).fixed_shapes(self.plan)}

    def frozen_copy(self, name: str, arrays: Arrays) -> "Learner":
        """A further learner, loaded with `arrays`. It is built once for each `name`."""
        if name not in self._copies:
            self._copies[name] = type(self.learner)(self).eval()
        self._copies[name].load(arrays)
        return self._copies[name]

    def with_rounds(self, rounds: int | None) -> "Context":
        return replace(self, plan=self.plan.model_copy(update={"rounds": rounds}))


def encoder_for(config: TrainConfig, task: Task) -> "Encoder":
    from leafcoop.encoders.runtime import runtime_for
    from leafcoop.encoders.spec import find_encoder

    recipe = config.recipe
    given = task.default_encoder(recipe) if config.encoder is None else config.encoder
    found = find_encoder(given, config.size, config.quality)
    # A head cannot train a normaliser in front of its frozen encoder, so the shade detector stands in.
    stands_in = config.method.architecture.shade_aware and recipe.train == "head" and recipe.normaliser
    encoder = found.unshading() if config.shade else found.unshading(FIRST) if stands_in else found
    runtime_for(encoder)  # one that this install cannot run is refused before any photo is read
    return encoder


def plan_for(config: TrainConfig, classes: int, features: int, task_name: TaskName = "classes") -> Plan:
    method, task = config.method.solver(config), task_named(task_name)
    unit = config.noise.unit if config.noise else None
    uses_sgd = method.uses_sgd(unit)
    if uses_sgd:
        require("torch")
    recipe = config.recipe.for_task(task_name) if uses_sgd else config.recipe
    with checking_flags():
        plan = Plan(
            method=method.spec,
            task=task_name,
            classes=classes,
            features=features,
            rounds=config.rounds,
            seed=config.seed,
            recipe=recipe,
            leave_one_out=method.leaves_one_out and task.per_photo and not config.noise,
            prior=config.quality == FIELD and takes_prior(method, task, unit),
            revision=task.revision,
        )
    task.check(plan)
    return plan


def takes_prior(method: Method, task: Task, unit: Unit | None) -> bool:
    return method.runs_as(unit).leaves_one_out and task.per_photo


def privacy_for(config: TrainConfig, farms: int, *, one_computer: bool) -> PrivacyConfig:
    masked = config.masking
    if masked is None:
        masked = not one_computer or (MIN_COHORT <= farms <= MAX_COMPLETE and not config.method.baseline)
    if masked and farms > MAX_COHORT:
        raise LeafcoopError(f"Masking takes at most {MAX_COHORT:,} farms, and there are {farms:,}.")
    if masked and farms > MAX_COMPLETE:
        thresholds(farms, config.colluders)  # too many colluders are refused before the run
    config.method.check_privacy(config.recipe, config.noise, masked)
    farms = sample_size(config.recipe.sample, farms)
    majority = min(farms, max(MIN_COHORT, (farms + config.colluders) // 2 + 1))
    quorum = config.quorum or (farms if one_computer else majority)
    if quorum > farms:
        raise LeafcoopError(f"--quorum {quorum} is more than the {farms} farms in a round.")
    with checking_flags():
        return PrivacyConfig(
            masked=masked,
            quorum=quorum,
            colluders=config.colluders,
            noise=config.noise,
            one_computer=one_computer,
        )


def sample_size(share: float, farms: int) -> int:
    return max(math.ceil(share * farms - 1e-9), 1)
