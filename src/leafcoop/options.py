"""The flags of a training run, checked once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from leafcoop.config import DEEPLAB_ENCODER, HANDING_OVER, Method, Recipe
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.round import MAX_ROUNDS, Plan
from leafcoop.federation.schedule import check_fit, sample_size
from leafcoop.model.storage import Task
from leafcoop.privacy.config import MIN_COHORT, Noise, PrivacyConfig
from leafcoop.privacy.secure_aggregation import MAX_COHORT


@contextmanager
def checking_flags() -> Iterator[None]:
    """Report what pydantic refuses under the name of the flag."""
    try:
        yield
    except ValidationError as error:
        faults = [
            f"--{_flag(each['loc'])} {each['input']}: {each['msg'].lower()}."
            if each["loc"] and not isinstance(each["input"], dict)
            else f"{each['msg'].removeprefix('Value error, ')}."
            for each in error.errors()
        ]
        raise LeafcoopError("\n".join(faults)) from None


def _flag(location: tuple[str | int, ...]) -> str:
    """The last field on the way to a fault; the other steps name a position or a member of a union."""
    return [step for step in map(str, location) if step.isidentifier()][-1].replace("_", "-")


def noise_from(epsilon: float | None, **others: object) -> Noise | None:
    given = {
        name: value.lower() if isinstance(value, str) else value
        for name, value in others.items()
        if value is not None
    }
    if epsilon is None:
        if given:
            raise LeafcoopError(
                f"--{next(iter(given))} has no effect without --epsilon. Give both, or neither."
            )
        return None
    with checking_flags():
        return Noise.model_validate({"epsilon": epsilon, **given})


class TrainConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    method: Method | Literal["pooled", "alone"] = "oneshot"
    rounds: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    seed: int = Field(default=0, ge=0, lt=2**63)
    recipe: Recipe = Recipe()
    hand_over_photos: bool = False
    shade: bool = False
    quality: Literal["fast", "best"] = "fast"
    noise: Noise | None = None
    masking: bool | None = None
    quorum: int | None = Field(default=None, ge=1)
    colluders: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.is_baseline and (self.noise or self.masking):
            why = "hands over photos" if self.method == "pooled" else "makes no sum"
            raise ValueError(f"--method {self.method} {why}, so it refuses --epsilon and --masking")
        if self.rounds and self.method == "oneshot" and not self.noise:
            raise ValueError("--method oneshot has no rounds to count. Leave out --rounds")
        if self.noise and self.noise.clip and (self.noise.unit != "farm" or self.method == "oneshot"):
            raise ValueError(
                "--clip is for a farm's updates, so it needs --unit farm and a round-based method"
            )
        check_fit(self.method, self.recipe, self.noise, bool(self.masking))
        if self.method in HANDING_OVER and not self.hand_over_photos:
            raise ValueError(
                f"--method {self.method} sends photos to the hub. To allow it, add --hand-over-photos"
            )
        self.recipe.check_suits(self.method)
        return self

    @property
    def is_baseline(self) -> bool:
        return self.method in ("pooled", "alone")

    @property
    def in_rounds(self) -> bool:
        """A baseline is solved in closed form unless it is told how to train."""
        return bool(self.rounds or self.recipe != Recipe()) if self.is_baseline else self.method != "oneshot"

    def encoder(self, name: str | os.PathLike[str] | None, size: int | None, task: Task) -> Encoder:
        """The encoder of a run with these flags."""
        if task == "masks" and self.recipe.train != "head" and name is None:
            name = DEEPLAB_ENCODER
        found = find_encoder(name, size, self.quality)
        # A head cannot train the normaliser in front of its frozen encoder, so the detector stands in.
        stands_in = self.method == "privagrivolt" and self.recipe.train == "head" and self.recipe.normaliser
        return found.unshading() if self.shade or stands_in else found

    def plan(self, classes: int, features: int, task: Task = "classes") -> Plan:
        method = self.method if not self.is_baseline else "fedavg" if self.in_rounds else "oneshot"
        trains = method != "oneshot" and not (self.noise and self.noise.unit == "photo")
        recipe = self.recipe.for_masks() if task == "masks" and trains else self.recipe
        fields = {"method": method, "task": task, "classes": classes, "features": features}
        with checking_flags():
            return Plan.model_validate(fields | {"rounds": self.rounds, "seed": self.seed, "recipe": recipe})

    def privacy(self, farms: int, *, one_computer: bool) -> PrivacyConfig:
        if self.masking is not None:
            masked = self.masking
        else:
            masked = not one_computer or (MIN_COHORT <= farms <= MAX_COHORT and not self.is_baseline)
        if masked and farms > MAX_COHORT:
            raise LeafcoopError(f"Masking takes at most {MAX_COHORT} farms, and there are {farms}.")
        check_fit(self.method, self.recipe, self.noise, masked)
        farms = sample_size(self.recipe.sample, farms)
        majority = min(farms, max(MIN_COHORT, (farms + self.colluders) // 2 + 1))
        quorum = self.quorum or (farms if one_computer else majority)
        if quorum > farms:
            raise LeafcoopError(f"--quorum {quorum} is more than the {farms} farms in a round.")
        with checking_flags():
            return PrivacyConfig(
                masked=masked,
                quorum=quorum,
                colluders=self.colluders,
                noise=self.noise,
                one_computer=one_computer,
            )


def make_config(method: str, noise: Noise | None = None, **others: object) -> TrainConfig:
    if noise and method.lower() == "privagrivolt":  # its own mechanism, unless told otherwise
        noise = Noise.model_validate(
            {"unit": "farm", "schedule": "decaying"} | noise.model_dump(exclude_unset=True)
        )
    with checking_flags():
        return TrainConfig.model_validate({"method": method.lower(), "noise": noise, **others})
