"""The settings of a training run. Each is one line, from which its keyword, flag and help follow."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import platformdirs
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from leafcoop.errors import LeafcoopError
from leafcoop.methods import Method, find_method, owners_of
from leafcoop.tasks import TaskName, task_named

Place = str | os.PathLike[str]
Unit = Literal["photo", "farm"]
OnChange = Literal["accept", "noise", "wait"]
IfGone = Literal["accept", "wait"]
ShadeStyle = Literal["ground", "aerial", "varied"]
F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_ENCODER = "facebook/dinov2-small"
FIELD, FIELD_ENCODER = "field", "google/siglip2-base-patch16-224"
DEEPLAB_ENCODER = "timm/resnet50.a1_in1k"
DEFAULT_ROUNDS, MAX_ROUNDS = 30, 10_000
DEFAULT_RATES = {"scratch": 0.01, "oneshot": 0.001}
DEFAULT_ADAM_RATE = 0.02
DEFAULT_DELTA = 1e-5
DEFAULT_SUGGESTIONS = 10
DEFAULT_DEADLINE = 120.0
DEFAULT_INVITATION_DAYS = 7.0
DEFAULT_STYLE = "ground"
DEFAULT_PORT = 8000
DEFAULT_MEGABYTES, DEFAULT_MEGAPIXELS = 25.0, 64.0
DEFAULT_WEEKS, MAX_WEEKS = 26, 106
MAX_AREA = 60
MIN_COHORT = 3
MAX_PHONES, MAX_SPONSORED = 1000, 200
"""At a hub, and of one member."""
PAPER_BETA = 2.0

# The groups of `train --help`, in its order.
GROUPS = MAIN, RUN, PRIVACY, SGD, BY_METHOD = (
    "Options",
    "Encoder and folds",
    "Privacy",
    "Training in rounds",
    "For particular methods",
)


def setting(default: object, text: str, group: str = SGD, metavar: str = "", **limits: Any) -> Any:
    """A field with its help. `limits` are pydantic's, such as `ge=0`."""
    return Field(default, description=text, json_schema_extra={"group": group, "metavar": metavar}, **limits)


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    _last_always_stored: ClassVar[str]

    @field_validator("*", mode="before")
    @classmethod
    def _any_case(cls, value: object, info: ValidationInfo) -> object:
        is_choice = "Literal" in str(cls.model_fields[str(info.field_name)].annotation)
        return value.lower() if is_choice and isinstance(value, str) else value

    @model_serializer(mode="wrap")
    def _stable(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Checkpoints and ledgers know a run by a digest of this, so later settings appear only when used."""
        fields = type(self).model_fields
        later = [*fields][[*fields].index(self._last_always_stored) + 1 :]
        unused = {name for name in later if getattr(self, name) == fields[name].default}
        return {name: value for name, value in dump(self).items() if name not in unused}


class Noise(_Settings):
    """Differential privacy for a whole run. Add settings at the end."""

    _last_always_stored = "clip"

    epsilon: float = setting(..., "Add noise, for differential privacy at this ε.", MAIN, ge=0.01, le=1000)
    delta: float = setting(DEFAULT_DELTA, "The δ that goes with ε.", PRIVACY, ge=1e-12, le=0.01)
    unit: Unit = setting("photo", "What ε protects.", PRIVACY)
    schedule: Literal["constant", "decaying"] = setting("constant", "The noise over the rounds.", PRIVACY)
    clip: float | None = setting(
        None, "Clip updates to this norm. By default it adapts.", PRIVACY, ge=1e-4, le=1e3
    )


class Recipe(_Settings):
    """How a round-based method trains. Add settings at the end."""

    _last_always_stored = "keep"

    train: Literal["head", "blocks", "all"] = setting("head", "What is trained.")
    blocks: int = setting(2, "How many of the encoder's last blocks.", ge=1, le=100)
    hidden: int | None = setting(None, "Units in the head's hidden layer.", ge=0, le=4096)
    start: Literal["oneshot", "scratch"] = setting("oneshot", "Where training starts.")
    lr: float | None = setting(
        None, "The learning rate. Its default follows --start and --optimiser.", gt=0, le=100
    )
    batch: int = setting(32, "Photos in a step.", ge=2, le=100_000)
    local_epochs: int = setting(1, "A farm's epochs in a round.", ge=1, le=100)
    local_steps: int | None = setting(
        None, "A farm's steps in a round, in place of epochs.", ge=1, le=100_000
    )
    momentum: float = setting(0, "SGD's momentum.", ge=0, lt=1)
    cosine: bool = setting(False, "Decay the learning rate over the rounds.")
    augment: bool = setting(False, "Turn, mirror, crop and relight photos.")
    erase: bool = setting(False, "Grey out a rectangle in half of the photos.")
    balanced: bool = setting(False, "Draw a farm's classes equally often.")
    sample: float = setting(1, "The share of farms in each round.", gt=0, le=1)
    q: float = setting(2, "How much more a farm with a high loss counts.", BY_METHOD, ge=0, le=10)
    mu: float = setting(0.01, "The weight of the proximal term.", BY_METHOD, ge=0, le=1000)
    moon_weight: float = setting(1, "The weight of the model-contrastive loss.", BY_METHOD, ge=0, le=1000)
    share: float = setting(0.1, "The share of its photos that each farm hands over.", BY_METHOD, gt=0, lt=1)
    large_farms: tuple[str, ...] = setting((), "Who hands over. By default, the larger half.", BY_METHOD)
    pool_rounds: int | None = setting(
        None, "Epochs at the hub, if not half of --rounds.", BY_METHOD, ge=1, le=10_000
    )
    render: ShadeStyle | None = setting(None, "Draw the shade of panels on the training photos.")
    normaliser: bool = setting(True, "Train a shade normaliser before the encoder.", BY_METHOD)
    consistency: float = setting(0.5, "The weight of the shadow-consistency loss.", BY_METHOD, ge=0, le=1000)
    shade_masks: Literal["hybrid", "true", "perturbed"] = setting("hybrid", "Which shade masks.", BY_METHOD)
    contrast: float = setting(0.2, "The weight of the prototype loss.", BY_METHOD, ge=0, le=1000)
    temperature: float = setting(0.2, "The temperature of the prototype loss.", BY_METHOD, ge=0.01, le=100)
    prototype_rate: float = setting(0.3, "How far prototypes move in a round.", BY_METHOD, gt=0, le=1)
    compress: Literal["8bit", "topk"] | None = setting(None, "Smaller uploads; needs --no-masking.")
    keep: float = setting(0.05, "The share of an update that topk sends.", gt=0, le=1)
    optimiser: Literal["sgd", "adam"] | None = setting(
        None, "By default sgd, but adam to tune one or two blocks from oneshot with no --lr."
    )

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        on_pixels = {"augment", "erase", "render", "consistency", "shade_masks"}
        for flag in self.model_dump(include=on_pixels, exclude_defaults=True):
            if self.train == "head" and getattr(self, flag):
                raise ValueError(
                    f"--{flag.replace('_', '-')} works on pixels, so it needs --train blocks or --train all"
                )
        if self.shade_masks != "hybrid" and not self.render:
            raise ValueError(
                f"--shade-masks {self.shade_masks} needs the renderer's masks. Add --render ground"
            )
        if self.local_steps and self.local_epochs > 1:
            raise ValueError("Give --local-steps or --local-epochs, not both")
        if self.optimiser == "adam" and self.momentum:
            raise ValueError("--momentum is for --optimiser sgd")
        return self

    @property
    def rate(self) -> float:
        return self.lr or (DEFAULT_ADAM_RATE if self.optimiser == "adam" else DEFAULT_RATES[self.start])

    def for_tuning(self, method: Method, noised: bool) -> "Recipe":
        """With the defaults for tuning the last blocks from `oneshot`, unless it was told how to optimise.

        They were chosen for two blocks, and ruin a whole network.
        """
        told = self.optimiser or self.lr or self.momentum
        tunes = self.train == "blocks" and self.blocks <= 2 and self.start == "oneshot"
        if told or noised or not (tunes and method.any_optimiser):
            return self
        return self.model_copy(update={"optimiser": "adam", "cosine": True, "augment": True})

    def for_task(self, task: TaskName) -> "Recipe":
        """With that task's defaults for the settings that were not given."""
        defaults = task_named(task).default_recipe(self)
        return self.model_copy(update={k: v for k, v in defaults.items() if k not in self.model_fields_set})

    def for_masks(self) -> "Recipe":
        return self.for_task("masks")

    def check_suits(self, method: str | Method) -> None:
        """A setting that the method would ignore is a ValueError."""
        method = find_method(method)
        needs = {
            "blocks": (self.train == "blocks", "--train blocks"),
            "keep": (self.compress == "topk", "--compress topk"),
        }
        in_rounds = method.baseline or method.uses_sgd(None), "a round-based --method, such as fedavg"
        for name in self.model_dump(exclude={*method.settings}, exclude_defaults=True):
            owners = " or ".join(owners_of(name))
            met, need = (False, f"--method {owners}") if owners else needs.get(name, in_rounds)
            if not met:
                raise ValueError(f"--{name.replace('_', '-')} needs {need}")
        if method.architecture.hidden_layer and self.train == "head" and self.hidden == 0:
            raise ValueError(f"--method {method.name} needs a hidden layer. Leave out --hidden")


_Method = Annotated[Method, PlainValidator(find_method), PlainSerializer(lambda method: method.spec)]


class TrainConfig(_Settings):
    """All that `train` and `hub train` share. Add settings at the end."""

    _last_always_stored = "colluders"

    method: _Method = setting("oneshot", "One of the methods below.", MAIN, "NAME", validate_default=True)
    rounds: int | None = setting(
        None,
        f"Rounds of SGD, {DEFAULT_ROUNDS} by default. For oneshot with --epsilon, its gradient steps.",
        ge=1,
        le=MAX_ROUNDS,
    )
    seed: int = setting(0, "Decides folds and training, and never the noise.", RUN, ge=0, lt=2**63)
    recipe: Recipe = Recipe()
    hand_over_photos: bool = setting(False, "Allow a method that sends photos to the hub.", PRIVACY)
    shade: bool = setting(False, "Make a model that removes the shade of solar panels from photos.", MAIN)
    quality: Literal["fast", "best", "field"] = setting(
        "fast", "field is recommended: it also reads the classes' descriptions.", MAIN
    )
    noise: Noise | None = None
    masking: bool | None = setting(None, f"Secure aggregation: on from {MIN_COHORT} farms up.", PRIVACY)
    quorum: int | None = setting(None, "The fewest farms that a sum may have.", PRIVACY, ge=1)
    colluders: int = setting(0, "How many farms may be in league with the hub.", PRIVACY, ge=0)
    encoder: Any = setting(None, "A Hugging Face or timm model, a folder, or untrained:NAME.", RUN, "NAME")
    size: int | None = setting(None, "The encoder's input size, if not its own.", RUN, "PIXELS")
    last_round: bool = setting(False, "Keep the last round's model, and not the best validated one.")

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        self.method.check(self)
        if self.last_round and not self.in_rounds:
            raise ValueError("--last-round needs a round-based --method, such as fedavg")
        return self

    @property
    def in_rounds(self) -> bool:
        return self.method.solver(self).uses_sgd(None)


KEYWORDS = {
    name: field for name, field in TrainConfig.model_fields.items() if name != "noise"
} | Noise.model_fields
"""Those of `leafcoop.train` and `Hub.train`."""


def takes_settings(function: F) -> F:
    """Show the `KEYWORDS` in a function's signature, in place of its `**settings`."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    for name, field in KEYWORDS.items():
        default = None if name in ("recipe", *Noise.model_fields) else field.default
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
    function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    return function


def make_config(**settings: Any) -> TrainConfig:
    """From the `KEYWORDS`. None stands for a setting's default."""
    if unknown := settings.keys() - KEYWORDS.keys():
        cure = ". Give it in `recipe`" if min(unknown) in Recipe.model_fields else ""
        raise TypeError(f"train() got an unexpected keyword argument '{min(unknown)}'{cure}")
    given = {name: value for name, value in settings.items() if value is not None}
    method = find_method(given.pop("method", KEYWORDS["method"].default))
    noise = {name: given.pop(name) for name in Noise.model_fields if name in given}
    noise = {**method.default_noise, **noise} if "epsilon" in noise else noise
    with checking_flags():
        return TrainConfig(method=method, noise=noise_from(**noise), **given)


def noise_from(epsilon: float | None = None, **others: object) -> Noise | None:
    given = {name: value for name, value in others.items() if value is not None}
    if epsilon is None and given:
        raise LeafcoopError(f"--{next(iter(given))} has no effect without --epsilon. Give both, or neither.")
    with checking_flags():
        return None if epsilon is None else Noise.model_validate({"epsilon": epsilon, **given})


@contextmanager
def checking_flags() -> Iterator[None]:
    """Report what pydantic refuses under the name of the flag."""
    try:
        yield
    except ValidationError as error:
        faults = [
            f"--{_flag(each['loc'])} {each['input']}: {each['msg'].removeprefix('Value error, ').lower()}."
            if each["loc"] and not isinstance(each["input"], dict)
            else f"{each['msg'].removeprefix('Value error, ')}."
            for each in error.errors()
        ]
        raise LeafcoopError("\n".join(faults)) from None


def _flag(location: tuple[str | int, ...]) -> str:
    """The last field on the way to a fault; the other steps name a position or a member of a union."""
    return [step for step in map(str, location) if step.isidentifier()][-1].replace("_", "-")


def cache_folder() -> Path:
    return Path(os.environ.get("LEAFCOOP_CACHE") or platformdirs.user_cache_dir("leafcoop"))
