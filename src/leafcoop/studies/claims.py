"""Judging a paper's claim that one method beats another, by a paired bootstrap over test photographs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from leafcoop.studies.tables import NOT_RUN, Table
from leafcoop.sums import Array

_DRAWS = 2000


class Outcomes(BaseModel, frozen=True):
    """A score as counts [class][photograph]: the mean, over the classes that occur, of hits over totals.

    For accuracy there is one row, of right files and all files. For mIoU they are intersections and unions.
    """

    hits: tuple[tuple[int, ...], ...]
    totals: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, hits: Array, totals: Array, photographs: Array) -> Self:
        """From [class, file], with the files of each photograph added up."""
        _, photograph = np.unique(photographs, return_inverse=True)
        hits_of, totals_of = (
            tuple(tuple(np.bincount(photograph, row).round().astype(int).tolist()) for row in each)
            for each in (hits, totals)
        )
        return cls(hits=hits_of, totals=totals_of)

    @classmethod
    def of_accuracy(cls, right: Array, photographs: Array) -> Self:
        return cls.of(right[None], np.ones((1, len(right))), photographs)

    @property
    def photographs(self) -> int:
        return len(self.hits[0])

    @property
    def score(self) -> float:
        return float(self.scores(np.ones((self.photographs, 1)))[0])

    def scores(self, counts: Array) -> Array:
        """With each photograph counted as often as a column of `counts` [photograph, draw] says."""
        hits, totals = np.array(self.hits) @ counts, np.array(self.totals) @ counts
        return np.asarray(
            (hits / np.maximum(totals, 1)).sum(axis=0) / np.maximum((totals > 0).sum(axis=0), 1)
        )


class Claim(BaseModel, frozen=True):
    """That one score less another is above `least`. All figures are in points."""

    text: str
    where: str
    paper: float | None
    """The paper's own difference."""
    least: float = 0
    difference: float | None = None
    interval: tuple[float, float] | None = None
    photographs: int = 0

    @property
    def verdict(self) -> Literal["held", "did not hold", "too close to tell", "not run"]:
        if self.interval is None:
            return NOT_RUN
        low, high = self.interval
        return "held" if low > self.least else "did not hold" if high < self.least else "too close to tell"

    def tested(self, first: Mapping[int, Outcomes], second: Mapping[int, Outcomes]) -> Self:
        """On the folds, or held-out farms, that both have. Each is resampled apart, and they count equally.

        A draw takes one photograph fewer than there are, or a small farm's interval would be too narrow.
        """
        pairs = [(first[key], second[key]) for key in sorted(first.keys() & second.keys())]
        if not pairs:
            return self
        random, draws = np.random.default_rng(0), []
        for one, other in pairs:
            count = one.photographs
            counts = random.multinomial(max(count - 1, 1), np.full(count, 1 / count), _DRAWS).T
            draws.append(one.scores(counts) - other.scores(counts))
        difference = float(np.mean([one.score - other.score for one, other in pairs]))
        return self.found(difference, np.mean(draws, axis=0), sum(one.photographs for one, _ in pairs))

    def found(self, difference: float, draws: Array, photographs: int) -> Self:
        """From a difference of scores between 0 and 1, and the same in each bootstrap draw."""
        interval = tuple(np.quantile(100 * draws, [0.025, 0.975]).tolist())
        found = {"difference": 100 * difference, "interval": interval, "photographs": photographs}
        return self.model_copy(update=found)

    def row(self) -> list[str]:
        ours = "-"
        if self.interval:
            # A bound keeps its sign even as -0.0, since the verdict turns on it.
            ours = f"{self.difference:+z.1f} ({self.interval[0]:+.1f} to {self.interval[1]:+.1f})"
        paper = "-" if self.paper is None else f"{self.paper:+.1f}"
        return [self.text, self.where, paper, ours, str(self.photographs or "-"), self.verdict]


def claims_table(claims: Iterable[Claim]) -> Table:
    note = (
        "Differences are in points, with a 95% paired bootstrap interval over the test photographs. It does "
        "not cover training's own randomness: each cell was trained once."
    )
    header: Sequence[str] = ["Claim", "On", "The paper's", "Ours", "Photographs", "Verdict"]
    return Table("The paper's claims", note, header, [claim.row() for claim in claims])
