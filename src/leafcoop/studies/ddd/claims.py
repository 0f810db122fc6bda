"""The DDD paper's claims, as differences in R, by a paired bootstrap over the test photographs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from leafcoop.data.examples import Examples
from leafcoop.domain_gap import distance
from leafcoop.studies.claims import Claim
from leafcoop.studies.ddd.presets import BASELINE, INDEPENDENT
from leafcoop.sums import Array

UNIFORM = "uniform"
PAPER_CROPS = ("cucumber", "tomato", "eggplant", "strawberry")
PAPER_TABLE_2 = {
    BASELINE: (0.232, 0.468, 0.544, 0.714),
    "+cucumber": (0.944, 0.743, 0.909, 0.896),
    "+tomato": (0.717, 0.966, 0.876, 0.864),
    "+eggplant": (0.564, 0.745, 0.932, 0.868),
    "+strawberry": (0.553, 0.574, 0.704, 0.925),
}

_DRAWS = 400
_OTHER, _SAME = "another crop", "the same crop"
_CLAIMS = {
    "Tuning on another crop beats the baseline": (_OTHER, BASELINE),
    "Tuning on the same crop beats tuning on another": (_SAME, _OTHER),
    "Tuning on another crop beats a uniform guess": (_OTHER, UNIFORM),
    "An encoder that was never tuned, `independent`, beats a uniform guess": (INDEPENDENT, UNIFORM),
}


class Resampled(BaseModel, frozen=True):
    """One encoder's R on one crop."""

    r: float
    draws: tuple[float, ...]
    photographs: int


def resampled(test: Examples, measure: Callable[[Examples], float]) -> Resampled:
    """Photographs are drawn within each class, and depend on nothing else, so any two results are paired."""
    random, weights = np.random.default_rng(0), np.zeros((_DRAWS, len(test)))
    for label in np.unique(test.labels):
        rows = test.labels == label
        found, photograph = np.unique(test.photographs[rows], return_inverse=True)
        counts = random.multinomial(len(found), np.full(len(found), 1 / len(found)), _DRAWS)
        weights[:, rows] = counts[:, photograph] * test.weights[rows]
    draws = tuple(round(measure(replace(test, weights=each)), 4) for each in weights)
    return Resampled(r=measure(test), draws=draws, photographs=test.photograph_count)


def resampled_r(
    training: Examples | None, test: Examples, diagnoses: Array, crop: list[int], classes: int
) -> Resampled:
    """S and P are both from each draw of the test photos of the `crop`'s classes.

    With no `training`, S is the uniform guess.
    """
    block, rows = np.ix_(crop, crop), np.isin(test.labels, crop)
    known = training[np.isin(training.labels, crop)] if training else None
    alpha = distance.choose_alpha(distance.distance(known, known, classes)[block]) if known else 0

    def correlation(drawn: Examples) -> float:
        distances = distance.distance(known, drawn, classes) if known else np.zeros((classes, classes))
        confusions = distance.confusion_of(drawn, diagnoses[rows], classes)
        return distance.correlation(distance.similarity(distances[block], alpha), confusions[block])[0]

    return resampled(test[rows], correlation)


def claims_of(crops: Sequence[str], found: Mapping[str, Mapping[str, Resampled]]) -> tuple[Claim, ...]:
    """`found` is by encoder, then by crop. Each claim is tested on the mean over crops, and on tomato.

    Tomato is the one crop that the paper has too.
    """
    paper = {name: dict(zip(PAPER_CROPS, row, strict=True)) for name, row in PAPER_TABLE_2.items()}
    ours = {name: {crop: (own.r, *own.draws) for crop, own in each.items()} for name, each in found.items()}
    counts = {crop: own.photographs for each in found.values() for crop, own in each.items()}
    shared = {crop: ([crop], [crop]) for crop in crops if crop in PAPER_CROPS}
    columns = {"the mean of the crops": ([*crops], [*PAPER_CROPS]), **shared}
    claims = []
    for text, sides in _CLAIMS.items():
        for where, (our_crops, their_crops) in columns.items():
            theirs = _difference(paper, sides, their_crops, PAPER_CROPS)
            claim = Claim(text=text, where=where, paper=None if theirs is None else 100 * float(theirs))
            if (difference := _difference(ours, sides, our_crops, crops)) is not None:
                photographs = sum(counts[crop] for crop in our_crops)
                claim = claim.found(float(difference[0]), difference[1:], photographs)
            claims.append(claim)
    return tuple(claims)


def _difference(
    table: Mapping[str, Mapping[str, float | tuple[float, ...]]],
    sides: tuple[str, str],
    columns: Sequence[str],
    crops: Sequence[str],
) -> Array | None:
    """The first side's mean R less the second's, or None if the table lacks any of them."""
    means = []
    for side in sides:
        cells = [(name, crop) for crop in columns for name in _encoders(side, crop, crops)]
        if not all(crop in table.get(name, {}) for name, crop in cells):
            return None
        means.append(np.mean([table[name][crop] for name, crop in cells], axis=0))
    return np.asarray(means[0] - means[1])


def _encoders(side: str, crop: str, crops: Sequence[str]) -> list[str]:
    tuned = {_SAME: [f"+{crop}"], _OTHER: [f"+{each}" for each in crops if each != crop]}
    return tuned.get(side, [side])
