"""What a privacy statement's ε means for someone who tries to tell whether a photo was used.

A run's releases compose into one Gaussian mechanism (`privacy/accounting.py`). Telling is then no easier than
telling N(0, 1) from N(μ, 1), where μ² is the run's cost (Dong, Roth and Su, "Gaussian differential privacy").
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

from leafcoop.privacy.accounting import cost_allowed
from leafcoop.privacy.statement import Statement

STRONG, MODERATE = 60, 75
"""The most right guesses in 100 at which protection is given each name."""


@dataclass(frozen=True)
class Protection:
    """Both figures are upper bounds in 100, rounded up."""

    what: str
    """What an outsider would want to know."""
    right_guesses: int
    """Where either answer is equally likely beforehand."""
    spotted: int
    """Of the cases where the answer is yes, by one who accepts 1 false alarm in 100."""

    @property
    def strength(self) -> str:
        guesses = self.right_guesses
        return "strong" if guesses <= STRONG else "moderate" if guesses <= MODERATE else "weak"

    def __str__(self) -> str:
        return (
            f"Someone who has the results and tries to guess {self.what} is right at most "
            f"{self.right_guesses} times in 100, where tossing a coin is right 50 times."
        )


def protection_of(statement: Statement) -> Protection | None:
    """None without noise."""
    if not (statement.epsilon and statement.delta):
        return None
    shift, normal = math.sqrt(cost_allowed(statement.epsilon, statement.delta)), NormalDist()
    what = "one farm's photos were" if statement.unit == "farm" else "one given photo was"
    return Protection(
        what=f"whether {what} used",
        right_guesses=math.ceil(100 * normal.cdf(shift / 2)),
        spotted=math.ceil(100 * normal.cdf(normal.inv_cdf(0.01) + shift)),
    )
