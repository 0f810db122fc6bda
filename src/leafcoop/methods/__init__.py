"""The `Method` interface, and the registry of methods.

A subclass in any file of this folder is a built-in method. All of them are imported to list the methods, so
they import PyTorch only inside their functions. docs/extending.md shows how to write one.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from inspect import signature
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pydantic import ValidationError, validate_call

from leafcoop.errors import LeafcoopError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from leafcoop.config import Noise, Recipe, TrainConfig, Unit
    from leafcoop.data.dataset import Dataset
    from leafcoop.data.examples import Examples
    from leafcoop.data.folders import Farm
    from leafcoop.federation.plan import Context, Plan
    from leafcoop.federation.round import Round
    from leafcoop.federation.simulation import Simulation
    from leafcoop.model.card import SavedModel
    from leafcoop.report.findings import Findings

ENTRY_POINTS = "leafcoop.methods"


class MethodUnavailable(LeafcoopError):
    """It is not installed here, or fails to load. The message may name this computer's paths and packages."""


class Architecture(NamedTuple):
    """What a method needs of the network that it trains."""

    hidden_layer: bool = False
    """A head on frozen features gets one, to have a representation of its own."""
    local_batch_norm: bool = False
    """Each farm keeps its BatchNorm layers."""
    shade_aware: bool = False
    """The network is given each photo's shade mask, and may have a normaliser."""


class Method(ABC):
    """A way to train, as rounds in which the hub gets only the sum of the farms' uploads.

    The first line of a subclass's docstring is its help. Its `__init__` arguments, kept as attributes, are
    its own settings: numbers, booleans or words, which travel in its `spec`. It keeps nothing between rounds:
    over a network each party has its own instance, and on one computer they share one.
    """

    name: ClassVar[str]
    """For `--method`, the model's card and a farm's policy. By default, the class's name in lower case."""
    settings: ClassVar[tuple[str, ...]] = ()
    """The fields of `Recipe` that it reads and that other methods refuse."""
    privacy_units: ClassVar[tuple["Unit", ...]] = ("farm",)
    """Clipping bounds a farm for any method. "photo" is a claim on its farm steps, never inherited."""
    default_noise: ClassVar[Mapping[str, str]] = {}
    hands_over_photos: ClassVar[bool] = False
    """Only then can the hub get photos, and only from a farm whose policy allows it."""
    baseline: ClassVar[bool] = False
    """For comparison, on one computer."""
    architecture: ClassVar[Architecture] = Architecture()
    leaves_one_out: ClassVar[bool] = False
    """Its rounds are `task.closed_form` alone, so a classifier's need no sums by fold."""

    any_optimiser: ClassVar[bool] = False
    """It does not take a farm's change for SGD's rate times gradients, so Adam will do. Never inherited."""

    def __init_subclass__(cls) -> None:
        cls.any_optimiser = vars(cls).get("any_optimiser", False)
        cls.name = vars(cls).get("name", cls.__name__).lower()
        if "privacy_units" not in vars(cls):
            cls.privacy_units = tuple(unit for unit in cls.privacy_units if unit != "photo")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    @abstractmethod
    def rounds(self, context: "Context") -> list["Round"]:
        """Secure aggregation, clipping and noise are added around them."""

    def uses_sgd(self, unit: "Unit | None") -> bool:
        """Whether farms train `context.learner`, when noise protects this unit."""
        return False

    def runs_as(self, unit: "Unit | None") -> "Method":
        """The method whose algorithm its rounds are, when noise protects this unit. The card names it."""
        return self

    def algorithm(self, context: "Context") -> str:
        """What its rounds do, in a few words."""
        return "its own rounds"

    def solver(self, config: "TrainConfig") -> "Method":
        """The method whose rounds are run."""
        return self

    def simulate(self, simulation: "Simulation") -> tuple["SavedModel", "Findings"]:
        """Train with all farms on one computer."""
        return simulation.run()

    def for_farms(self, recipe: "Recipe", sizes: Mapping[str, int | None]) -> "Recipe":
        """With any settings that depend on the farms' numbers of files: None at a hub, and under noise."""
        return recipe

    def prepare(self, dataset: "Dataset", farms: Sequence["Farm"], recipe: "Recipe") -> "Dataset":
        """With whatever else it reads in the farms' folders. No farm's rows may depend on another's."""
        return dataset

    def asks_photos_of(self, farm: str, plan: "Plan") -> bool:
        """Narrows `hands_over_photos` to some farms."""
        return True

    def photos_to_hand_over(self, examples: "Examples", plan: "Plan") -> "Examples":
        """Those that a farm gives when it is asked. Never a validation photo."""
        return examples[plan.trains_on(examples)]

    @property
    def spec(self) -> str:
        """Its name and own settings, as `--method` takes them: `fedavgm,beta=0.9`."""
        return ",".join([self.name, *(f"{name}={value!s}" for name, value in self._own_settings().items())])

    def _own_settings(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value is not None and name[0] != "_"}

    def check(self, config: "TrainConfig") -> None:
        """Refuse settings that cannot work, or that would be ignored."""
        noise, recipe = config.noise, config.recipe
        for name, value in self._own_settings().items():
            if not isinstance(value, Real | str):  # its spec would not say it, nor tell two runs apart
                raise LeafcoopError(f"{self.name}'s setting {name} must be one number, boolean or word.")
        if noise and noise.clip and not (noise.unit == "farm" and config.in_rounds):
            raise LeafcoopError(
                "--clip is for a farm's updates, so it needs --unit farm and a round-based method."
            )
        self.check_privacy(recipe, noise, bool(config.masking))
        if self.hands_over_photos and not (config.hand_over_photos or self.baseline):
            raise LeafcoopError(
                f"--method {self.name} sends photos to the hub. To allow it, add --hand-over-photos."
            )
        recipe.check_suits(self)
        if recipe.optimiser == "adam" and not self.solver(config).any_optimiser:
            raise LeafcoopError(f"--method {self.name} is defined for SGD. Leave out --optimiser adam.")

    def check_privacy(self, recipe: "Recipe", noise: "Noise | None", masked: bool) -> None:
        """The part of `check` that each farm repeats on the hub's offer."""
        if self.baseline and (noise or masked):
            why = "hands over photos" if self.hands_over_photos else "makes no sum"
            raise LeafcoopError(f"--method {self.name} {why}, so it refuses --epsilon and --masking.")
        if noise and self.hands_over_photos:
            raise LeafcoopError(f"--method {self.name} hands over photos, so it refuses --epsilon.")
        by_photo = "photo" in self.privacy_units and recipe == type(recipe)()
        if noise and noise.unit == "photo" and not by_photo:
            able = " or ".join(name for name, each in built_in().items() if "photo" in each.privacy_units)
            raise LeafcoopError(
                f"--unit photo, the default, bounds each photograph's gradient. That takes {able}, with no "
                "flag but --rounds. For anything else, use --unit farm."
            )
        if noise and noise.unit not in self.privacy_units:
            raise LeafcoopError(f"--method {self.name} does not support --unit {noise.unit}.")
        if recipe.compress and (masked or noise):
            raise LeafcoopError(
                "Compressed uploads cannot be masked or noised. With --compress, give --no-masking."
            )


@cache
def built_in() -> dict[str, type[Method]]:
    modules = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    classes = [each for module in modules for each in vars(module).values() if _is_method(each)]
    classes.sort(key=lambda each: (each.baseline, each.name))
    return {each.name: each for each in classes if each.__name__[0] != "_"}


def usage(kind: type[Method]) -> str:
    """How its own settings are typed, if it has any."""
    own = [f"{n}={'X' if p.default is p.empty else p.default}" for n, p in signature(kind).parameters.items()]
    return f"Set as {','.join([kind.name, *own])}." if own else ""


def owners_of(setting: str) -> list[str]:
    return [name for name, each in built_in().items() if setting in each.settings]


def installed() -> dict[str, "EntryPoint"]:
    """Other packages' methods, not yet imported. None can take the name of a built-in one."""
    from importlib.metadata import entry_points

    taken = {_letters(name) for name in (*built_in(), "gap")}  # a policy reads these in any spelling
    return {each.name: each for each in entry_points(group=ENTRY_POINTS) if _letters(each.name) not in taken}


def find_method(spec: "str | Method") -> Method:
    """A built-in or installed method, by its `spec`."""
    if isinstance(spec, Method):
        return spec
    if not isinstance(spec, str):
        raise LeafcoopError(f"`method` is a name or an instance of leafcoop.Method, and not {spec!r}.")
    name, *parts = spec.split(",")
    kind = built_in().get(name.lower()) or _load(name.lower())
    if kind.__init__ is object.__init__:
        if parts:
            raise LeafcoopError(
                f"--method {spec}: {name} takes nothing after its name. Its settings are flags."
            )
        return kind()
    method = kind.__new__(kind)
    try:
        validate_call(kind.__init__)(method, **dict(part.partition("=")[::2] for part in parts))
    except ValidationError as error:
        fault = error.errors()[0]
        raise LeafcoopError(
            f"--method {spec}: {fault['loc'][0]}: {fault['msg'].lower()}. {usage(kind)}"
        ) from None
    return method


def _load(name: str) -> type[Method]:
    if name not in (others := installed()):
        raise MethodUnavailable(
            f"There is no --method {name}. Choose one of {', '.join([*built_in(), *others])}."
        )
    try:
        kind: type[Method] = others[name].load()
    except Exception as error:  # another package's import can raise anything
        raise MethodUnavailable(f"The installed method {name} cannot be loaded: {error!r}.") from error
    if not _is_method(kind) or kind.name != name:
        raise MethodUnavailable(
            f"The entry point {name} must be a subclass of leafcoop.Method with that name."
        )
    return kind


def _is_method(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Method) and not value.__abstractmethods__


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
