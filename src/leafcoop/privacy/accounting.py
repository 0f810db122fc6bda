"""From noise to ε and back.

Every release is a Gaussian mechanism. Releases with noise multipliers σ₁, σ₂, … compose exactly into one
Gaussian mechanism with 1/σ² = Σ 1/σᵢ², even when each is chosen after seeing the last. So the *cost* 1/σ²
simply adds up, and dp-accounting converts between it and (ε, δ). No credit is taken for sampling.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from leafcoop.config import PAPER_BETA

PAPER_NOISE_MAX = 1.2
PAPER_NOISE_MIN = 0.6


def cost_of(multipliers: Iterable[float]) -> float:
    return math.fsum(multiplier**-2 for multiplier in multipliers)


def epsilon_of(cost: float, delta: float) -> float:
    from dp_accounting import get_epsilon_gaussian  # it takes a second to import

    if cost == 0 or math.isinf(cost):
        return cost
    return float(get_epsilon_gaussian(cost**-0.5, delta))


def cost_allowed(epsilon: float, delta: float) -> float:
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta) * (1 + 1e-9)) ** -2  # on the safe side of its search


def exceeds(cost: float, epsilon: float, delta: float) -> bool:
    """Whether `cost` is over what (ε, δ) allows, by more than rounding."""
    return cost > cost_allowed(epsilon, delta) * (1 + 1e-9)


def decaying(
    rounds: int, most: float = PAPER_NOISE_MAX, least: float = PAPER_NOISE_MIN, beta: float = PAPER_BETA
) -> list[float]:
    """PrivAgriVolt's equation 21: σ_r = σ_max - (σ_max - σ_min) (r / R)^β, for r from 1 to R."""
    return [float(each) for each in most - (most - least) * (np.arange(1, rounds + 1) / rounds) ** beta]


def scaled(multipliers: Sequence[float], cost: float) -> list[float]:
    """The multipliers times the one factor that makes them cost `cost`."""
    factor = math.sqrt(cost_of(multipliers) / cost)
    return [factor * multiplier for multiplier in multipliers]
