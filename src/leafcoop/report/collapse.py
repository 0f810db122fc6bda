"""Whether a run ended near chance, or far below where it had been. Only released figures decide."""

import math
from collections import Counter
from collections.abc import Mapping

from leafcoop.errors import Problem
from leafcoop.model.mask_scores import MaskScores
from leafcoop.report.findings import NEAR_CHANCE, Findings

_LEAST_KAPPA = 0.15
_LEAST_FALL = 0.1
_LOSS_OVER_GUESSING = 2


def fell_far(before: float, after: float, photographs: float) -> bool:
    """By 10 points, beyond the largest standard error of a share of so many photographs."""
    return before - after > _LEAST_FALL + 0.5 / math.sqrt(max(photographs, 1))


def kappa(confusion: Mapping[str, Mapping[str, int]]) -> float | None:
    """Cohen's: 0 for guessing and for always one answer, however uneven the classes. None for one class."""
    true = {name: sum(row.values()) for name, row in confusion.items() if row}
    if len(true) < 2:
        return None
    said, count = sum(map(Counter, confusion.values()), Counter[str]()), sum(true.values())
    right = sum(row.get(name, 0) for name, row in confusion.items()) / count
    by_chance = sum(true[name] * said[name] for name in true) / count**2
    return (right - by_chance) / (1 - by_chance)


def near_chance(findings: Findings, cure: str) -> list[Problem]:
    by_photo, classes = findings.saved, len(findings.classes)
    if findings.privacy.epsilon:
        estimate = findings.estimate
        if not estimate or estimate.interval[1] > (1 + _LEAST_KAPPA * (classes - 1)) / classes:
            return []
        sign = f"it gets about {estimate.accuracy:.0%} of the training photographs right"
    elif scores := findings.masks or by_photo:
        if (agreement := kappa(scores.confusion)) is None or agreement >= _LEAST_KAPPA:
            return []
        score = scores.miou if isinstance(scores, MaskScores) else scores.accuracy
        sign = f"its {findings.measure} on new photographs is {score:.0%}"
    elif findings.curve and findings.curve[-1].loss > _LOSS_OVER_GUESSING * math.log(max(classes, 2)):
        sign = f"its training loss ended at {findings.curve[-1].loss:.3g}"
    else:
        return []
    return [Problem(NEAR_CHANCE, f"This model is little better than guessing: {sign}. Do not use it. {cure}")]
