"""Whether one model is better than another on the same photographs, from counts that add up across farms."""

import math
from typing import Literal

import numpy as np
from pydantic import BaseModel

from leafcoop.model.scores import Interval
from leafcoop.sums import Array

FEWEST = 10
_Z = 1.959964
_WORDS = {
    "better": "is better than",
    "worse": "is worse than",
    "unclear": "is not clearly better or worse than",
}


class Verdict(BaseModel, frozen=True):
    """Of a candidate against a baseline. Scores are by photograph."""

    result: Literal["better", "worse", "unclear"]
    candidate: float
    baseline: float
    difference: float
    interval: Interval
    """Of the difference, at 95%."""
    photographs: int

    def in_words(self, candidate: str, baseline: str) -> str:
        low, high = (f"{100 * each:+.1f}" for each in self.interval)
        return (
            f"{candidate} {_WORDS[self.result]} {baseline}: {self.candidate:.1%} against {self.baseline:.1%} "
            f"on the same {self.photographs:,} photographs. The true difference is likely to be from {low} "
            f"to {high} points."
        )


def paired_counts(baseline: Array, candidate: Array, weights: Array) -> Array:
    """[baseline wrong or right, candidate wrong or right], from each file's scores of 0 to 1.

    A file adds a table whose cells add up to its weight. A score between counts in part as both, which makes
    the interval err wide.
    """
    first, second = (np.stack([1 - each, each]) for each in (baseline, candidate))
    return np.asarray((first * weights) @ second.T)


def verdict_of(counts: Array, noise: float = 0) -> Verdict | None:
    """By the interval of Agresti and Min (2005), widened for `noise` in each count. None for too few."""
    if (count := counts.sum()) < max(FEWEST - 1e-6, 8 * noise):
        return None
    lost, gained = counts[1, 0], counts[0, 1]
    middle = float(np.clip((gained - lost) / (count + 2), -1, 1))
    variance = max(max(lost, 0) + max(gained, 0) + 1 - middle**2 * (count + 2), 0)
    margin = _Z * math.sqrt(variance + (2 + 4 * middle**2) * noise**2) / (count + 2)
    baseline, candidate = np.clip([counts[1].sum() / count, counts[:, 1].sum() / count], 0, 1)
    difference = candidate - baseline
    low, high = max(min(middle - margin, difference), -1), min(max(middle + margin, difference), 1)
    return Verdict(
        result="better" if low > 0 else "worse" if high < 0 else "unclear",
        candidate=candidate,
        baseline=baseline,
        difference=difference,
        interval=(low, high),
        photographs=round(count),
    )
