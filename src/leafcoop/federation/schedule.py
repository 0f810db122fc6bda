"""A method's rounds under a run's terms. The hub and each farm work this out for themselves."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.config import DEFAULT_ROUNDS, HANDING_OVER, Recipe
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.clipping import clipped
from leafcoop.federation.round import MAX_TRAINED, Plan, Round
from leafcoop.privacy import accounting
from leafcoop.privacy.config import Noise, PrivacyConfig
from leafcoop.privacy.fixed_point import FixedPointCodec, length_of, noisy_codec
from leafcoop.tasks.classification import closed_form

if TYPE_CHECKING:
    from leafcoop.methods.fedavg import Context


@dataclass(frozen=True)
class RoundSchedule:
    plan: Plan
    privacy: PrivacyConfig
    rounds: Sequence[Round]
    multipliers: Sequence[float]
    """Each round's noise over its sensitivity. Empty without noise."""
    context: "Context | None" = None
    """What a round-based method trains."""

    def sampled(self, number: int, farms: Collection[str]) -> list[str]:
        """Those that take part in a round. The seed decides, so every party can work it out."""
        order = np.random.default_rng([self.plan.seed, number]).permutation(len(farms))
        names = sorted(farms)
        return sorted(names[at] for at in order[: sample_size(self.rounds[number].sample, len(farms))])

    def codec(self, number: int, invited: int) -> FixedPointCodec:
        if not self.multipliers:
            return FixedPointCodec()
        length = length_of(self.rounds[number].shapes)
        return noisy_codec(self.multipliers[number], length, self.privacy.honest(invited))

    def cost(self, number: int) -> float:
        return accounting.cost_of([self.multipliers[number]]) if self.multipliers else float("inf")

    @property
    def total_cost(self) -> float:
        return accounting.cost_of(self.multipliers) if self.multipliers else float("inf")

    @property
    def sends_floats(self) -> bool:
        """With neither masks nor noise, there is no call for fixed point."""
        return not (self.privacy.masked or self.multipliers)


def build_schedule(plan: Plan, privacy: PrivacyConfig, encoder: Encoder | None = None) -> RoundSchedule:
    """Without the encoder, a round-based method's course can be weighed up but not run."""
    noise, context = privacy.noise, None
    plan = plan.model_copy(update={"privacy_unit": privacy.unit})
    check_fit(plan.method, plan.recipe, noise, privacy.masked)
    if plan.method == "gap":
        rounds = import_module("leafcoop.domain_gap.federated").rounds(plan)
    elif plan.method == "oneshot":
        rounds = _closed_form(plan, encoder)
    elif privacy.unit == "photo":
        # One gradient step a round: a second would depend on the first, and have no bound for a photograph.
        rounds = _closed_form(plan.model_copy(update={"rounds": plan.rounds or DEFAULT_ROUNDS}), encoder)
    elif encoder is None and plan.sizes is None:
        raise LeafcoopError("The plan does not say how large the trained network is.")
    else:
        from leafcoop.methods.fedavg import Context  # PyTorch takes seconds to import

        context = Context(plan, encoder)
        sizes = [size for (size,) in context.vectors.values()]
        if sum(sizes) > MAX_TRAINED:
            raise LeafcoopError(f"That would train {sum(sizes):,} values, and the limit is {MAX_TRAINED:,}.")
        plan = plan.model_copy(update={"sizes": tuple(sizes)})
        module = "lf_pt_fedavg" if plan.method in HANDING_OVER else plan.method
        rounds = import_module(f"leafcoop.methods.{module}").rounds(context)
    if noise is None:
        return RoundSchedule(plan, privacy, rounds, (), context)
    bounded = ("sums", "gradient") if noise.unit == "photo" else ("sums", "gradient", "update")
    if any(each.kind not in bounded for each in rounds):
        raise LeafcoopError(f"--method {plan.method} cannot bound what one {noise.unit} changes.")
    if noise.unit == "farm":
        rounds = clipped(rounds, noise.clip)
    return RoundSchedule(plan, privacy, rounds, _multipliers(rounds, noise), context)


def _closed_form(plan: Plan, encoder: Encoder | None) -> list[Round]:
    if plan.task == "classes":
        return closed_form.rounds(plan)
    from leafcoop.tasks.segmentation import rounds as pixel_schedule

    return pixel_schedule.closed_form_rounds(plan, encoder)


def sample_size(share: float, farms: int) -> int:
    return max(math.ceil(share * farms - 1e-9), 1)


def check_fit(method: str, recipe: Recipe, noise: Noise | None, masked: bool) -> None:
    if noise and method in HANDING_OVER:
        raise LeafcoopError(f"--method {method} hands over photos, so it refuses --epsilon.")
    if noise and noise.unit == "photo" and (method not in ("oneshot", "fedavg", "gap") or recipe != Recipe()):
        raise LeafcoopError(
            "--unit photo bounds each photograph's gradient, which takes oneshot, or fedavg with no flag but "
            "--rounds. For anything else, use --unit farm."
        )
    if recipe.compress and (masked or noise):
        raise LeafcoopError(
            "Compressed uploads cannot be masked or noised. With --compress, give --no-masking."
        )


def _multipliers(rounds: Sequence[Round], noise: Noise) -> list[float]:
    multipliers = [each.share**-0.5 for each in rounds]
    if noise.schedule == "decaying" and any(each.kind != "sums" for each in rounds):
        repeated = "update" if any(each.kind == "update" for each in rounds) else "gradient"
        places = [at for at, each in enumerate(rounds) if each.kind == repeated]
        shaped = accounting.scaled(accounting.decaying(len(places)), sum(rounds[at].share for at in places))
        for at, multiplier in zip(places, shaped, strict=True):
            multipliers[at] = multiplier
    return accounting.scaled(multipliers, accounting.cost_allowed(noise.epsilon, noise.delta))
