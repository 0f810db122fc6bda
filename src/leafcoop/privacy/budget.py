"""ε for a schedule of noise, the noise for an ε, and a warning where noise would swamp the signal."""

import math
from typing import Self

from pydantic import BaseModel, Field, model_validator

from leafcoop.config import DEFAULT_DELTA, MAX_ROUNDS, PAPER_BETA, Noise, checking_flags, noise_from
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.privacy import accounting


class Budget(BaseModel, frozen=True):
    """Noise is a multiple of the sensitivity, and is what one farm adds."""

    epsilon: float
    """Counting one farm's own noise alone."""
    epsilon_in_sum: float
    """Counting the noise of all `farms`, which takes secure aggregation and that many honest farms."""
    delta: float
    rounds: int
    noise_max: float
    noise_min: float
    beta: float
    farms: int
    problems: tuple[Problem, ...]


class _Arguments(BaseModel, frozen=True, allow_inf_nan=False):
    epsilon: float | None
    noise_max: float | None = Field(ge=1e-2, le=1e6)
    noise_min: float | None = Field(ge=1e-2, le=1e6)
    beta: float = Field(gt=0, le=100)
    rounds: int = Field(ge=1, le=100 * MAX_ROUNDS)
    delta: float = Field(ge=1e-12, lt=1)
    farms: int = Field(ge=1, le=10**9)
    classes: int | None = Field(ge=2, le=10**9)
    photographs: int | None = Field(ge=1, le=10**12)

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if self.noise_max is None and (self.epsilon is None or self.noise_min):
            raise ValueError("Give --noise-max to find ε, or --epsilon to find the noise")
        if self.noise_max and self.noise_min and self.noise_min > self.noise_max:
            raise ValueError("--noise-min is above --noise-max. Swap them")
        if (self.classes or self.photographs) and not (self.classes and self.epsilon):
            raise ValueError("To check whether noise swamps the signal, give --epsilon and --classes")
        return self


def privacy_budget(
    *,
    epsilon: float | None = None,
    noise_max: float | None = None,
    noise_min: float | None = None,
    beta: float = PAPER_BETA,
    rounds: int = 1,
    delta: float = DEFAULT_DELTA,
    farms: int = 1,
    schedule: str | None = None,
    unit: str | None = None,
    classes: int | None = None,
    photographs: int | None = None,
) -> Budget:
    """With `epsilon`, the schedule is scaled so that the noise of `farms` farms together reaches it."""
    with checking_flags():
        _Arguments.model_validate(locals())  # so far, only the arguments
    noise = noise_from(epsilon, delta=None if epsilon is None else delta, schedule=schedule, unit=unit)
    most, least = noise_max or 1.0, noise_min or noise_max or 1.0
    if schedule and noise_max:
        raise LeafcoopError("--schedule and --noise-max each give the schedule's shape. Give one of them.")
    if noise and classes and noise.unit == "photo" and not photographs:
        raise LeafcoopError("To check whether noise swamps the signal, give --photographs too.")
    if noise and noise.schedule == "decaying":
        most, least = accounting.PAPER_NOISE_MAX, accounting.PAPER_NOISE_MIN
    cost = accounting.cost_of(accounting.decaying(rounds, most, least, beta))
    factor = (cost / farms / accounting.cost_allowed(noise.epsilon, delta)) ** 0.5 if noise else 1
    problems = noise_warnings(noise, classes, farms, farms, photographs) if noise and classes else []
    return Budget(
        epsilon=accounting.epsilon_of(cost / factor**2, delta),
        epsilon_in_sum=accounting.epsilon_of(cost / factor**2 / farms, delta),
        delta=delta,
        rounds=rounds,
        noise_max=most * factor,
        noise_min=least * factor,
        beta=beta,
        farms=farms,
        problems=tuple(problems),
    )


_LEAST_SIGNAL = 15
"""Photographs a class, over the whole run's noise multiplier. Below it, much of the accuracy is gone."""
_FARM_WORTH = 0.5
"""A farm's clipped upload is worth about this many photographs a class, over the root of the classes."""


def noise_warnings(
    noise: Noise, classes: int, farms: int, honest: int, photographs: int | None
) -> list[Problem]:
    """A warning that says what would work, or none. `photographs` is None where nobody knows it."""
    if noise.unit == "farm":
        have, signal = farms, _FARM_WORTH * farms / math.sqrt(classes)
    elif photographs is None:
        return []
    else:
        have, signal = photographs, photographs / classes
    cost = accounting.cost_allowed(noise.epsilon, noise.delta)
    # When all farms stay, the sum holds more shares of noise than the guarantee counts on.
    shortfall = _LEAST_SIGNAL * math.sqrt(farms / honest / cost) / signal
    if shortfall <= 1:
        return []
    what = "farms" if noise.unit == "farm" else "photographs"
    cures = [f"about {math.ceil(have * shortfall):,} {what}"]
    if (epsilon := accounting.epsilon_of(cost * shortfall**2, noise.delta)) <= 20:
        cures.append(f"--epsilon {math.ceil(10 * epsilon) / 10:g}")
    if noise.unit == "farm":
        cures.append("--unit photo")
    message = (
        f"At ε = {noise.epsilon:g}, the noise will swamp what {have:,} {what} tell of {classes} classes. "
        f"What would work: {', or '.join(cures)}."
    )
    return [Problem("noise_swamps_signal", message)]
