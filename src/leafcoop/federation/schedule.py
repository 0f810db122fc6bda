"""The round schedule: a method's rounds, with their clipping and noise. Every party works it out itself."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from leafcoop.config import Noise, Unit
from leafcoop.data.examples import Examples
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.clipping import clipped
from leafcoop.federation.failing_steps import skipping_failures
from leafcoop.federation.plan import MAX_TRAINED, Context, Plan, sample_size, takes_prior
from leafcoop.federation.round import Round
from leafcoop.installation import require
from leafcoop.methods import Method, find_method
from leafcoop.privacy import accounting
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.fixed_point import NARROW_BITS, FixedPointCodec, length_of, narrow_codec, noisy_codec
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.tasks import task_named

REVIEW_SHARE = 0.05
"""Of the privacy budget, for the comparison with the published model."""


@dataclass(frozen=True)
class RoundSchedule:
    plan: Plan
    privacy: PrivacyConfig
    rounds: Sequence[Round]
    multipliers: Sequence[float]
    """Each round's noise over its sensitivity. Empty without noise."""

    def sampled(self, number: int, farms: Collection[str]) -> list[str]:
        """Those that take part in a round. The seed decides, so every party can work it out."""
        order = np.random.default_rng([self.plan.seed, number]).permutation(len(farms))
        names = sorted(farms)
        return sorted(names[at] for at in order[: sample_size(self.rounds[number].sample, len(farms))])

    def codec(self, number: int, invited: int) -> FixedPointCodec:
        if not self.multipliers:
            narrow = self.privacy.masked and self.rounds[number].bits == NARROW_BITS
            return narrow_codec(invited) if narrow else FixedPointCodec()
        length = length_of(self.rounds[number].shapes)
        return noisy_codec(self.multipliers[number], length, self.privacy.honest(invited))

    @property
    def unit(self) -> Unit | None:
        """What the noise in a farm's uploads protects."""
        return self.privacy.unit

    def cost(self, number: int) -> float:
        return accounting.cost_of([self.multipliers[number]]) if self.multipliers else float("inf")

    def asks_photos_of(self, farm: str) -> bool:
        """A farm's consent and its handing over both read this, so they cannot differ."""
        return False

    def hand_over(self, examples: Examples, farm: str) -> Examples:
        """The photos that this farm gives the hub."""
        raise Refused("This run hands over no photos.")

    @property
    def total_cost(self) -> float:
        return accounting.cost_of(self.multipliers) if self.multipliers else float("inf")

    @property
    def sends_floats(self) -> bool:
        """With neither masks nor noise, there is no call for fixed point."""
        return not (self.privacy.masked or self.multipliers)


@dataclass(frozen=True)
class TrainingSchedule(RoundSchedule):
    context: Context

    def opening(self, asked: str) -> str | None:
        """What the run will do, where the `spec` of the method that was `asked` for does not say it all."""
        method, unit = self.context.method, self.plan.privacy_unit
        ran, algorithm = method.runs_as(unit), method.algorithm(self.context)
        if ran is method:
            return f"Method {asked}: {algorithm}." if self.context.uses_sgd else None
        return (
            f"Method {ran.spec}, in place of {asked}, whose local steps have no bound for one {unit}: "
            f"{algorithm}. To run {asked} itself with noise, give --unit farm."
        )

    def asks_photos_of(self, farm: str) -> bool:
        return self.context.method.hands_over_photos and self.context.method.asks_photos_of(farm, self.plan)

    def hand_over(self, examples: Examples, farm: str) -> Examples:
        method = self.context.method
        if not method.hands_over_photos:
            raise Refused(f"The method {method.name} hands over no photos.")
        return method.photos_to_hand_over(examples, self.plan) if self.asks_photos_of(farm) else examples[:0]


def build_schedule(
    plan: Plan, privacy: PrivacyConfig, encoder: Encoder | None = None, method: Method | None = None
) -> TrainingSchedule:
    """Give `method` where it is not installed. Without `encoder`, the rounds can be counted but not run."""
    plan = plan.model_copy(update={"privacy_unit": privacy.unit})
    context = Context(plan, method or find_method(plan.method), task_named(plan.task), encoder)
    context.method.check_privacy(plan.recipe, privacy.noise, privacy.masked)
    context.task.check(plan)
    if plan.leave_one_out and (
        privacy.noise or not (context.method.leaves_one_out and context.task.per_photo)
    ):
        raise LeafcoopError("The plan asks for leave-one-out validation, which this run cannot have.")
    if plan.prior and not (
        takes_prior(context.method, context.task, privacy.unit) and (privacy.noise or plan.leave_one_out)
    ):
        raise LeafcoopError("The plan asks for the descriptions as a prior, which this run cannot have.")
    if context.uses_sgd:
        require("torch")
        if encoder is None and plan.sizes is None:
            raise LeafcoopError("The plan does not say how large the trained network is.")
        sizes = [size for (size,) in context.vectors.values()]
        if sum(sizes) > MAX_TRAINED:
            raise LeafcoopError(f"That would train {sum(sizes):,} values, and the limit is {MAX_TRAINED:,}.")
        plan = plan.model_copy(update={"sizes": tuple(sizes)})
    rounds, multipliers = with_noise(context.method.rounds(context), privacy)
    if plan.compared_with:
        multipliers = [each / math.sqrt(1 - REVIEW_SHARE) for each in multipliers]
    return TrainingSchedule(plan, privacy, rounds, multipliers, context)


def with_noise(rounds: Sequence[Round], privacy: PrivacyConfig) -> tuple[Sequence[Round], Sequence[float]]:
    """The rounds, clipped if need be, and each one's noise multiplier."""
    if len({each.name for each in rounds}) < len(rounds):
        raise LeafcoopError("Two rounds have one name. A farm's ledger needs each to have its own.")
    if (noise := privacy.noise) is None:
        return rounds, ()
    bounded = ("sums", "gradient") if noise.unit == "photo" else ("sums", "gradient", "update")
    for each in rounds:
        if each.kind not in bounded or each.budget_share <= 0:
            raise LeafcoopError(
                f"The round '{each.name}' has no bound for one {noise.unit}, or no share of ε."
            )
    if noise.unit == "farm":
        rounds = clipped(rounds, noise.clip, privacy.one_computer)
    else:
        rounds = [skipping_failures(each, privacy.one_computer) for each in rounds]
    return rounds, _multipliers(rounds, noise)


def _multipliers(rounds: Sequence[Round], noise: Noise) -> list[float]:
    multipliers = [each.budget_share**-0.5 for each in rounds]
    if noise.schedule == "decaying" and any(each.kind != "sums" for each in rounds):
        repeated = "update" if any(each.kind == "update" for each in rounds) else "gradient"
        places = [at for at, each in enumerate(rounds) if each.kind == repeated]
        shaped = accounting.scaled(
            accounting.decaying(len(places)), sum(rounds[at].budget_share for at in places)
        )
        for at, multiplier in zip(places, shaped, strict=True):
            multipliers[at] = multiplier
    return accounting.scaled(multipliers, accounting.cost_allowed(noise.epsilon, noise.delta))
