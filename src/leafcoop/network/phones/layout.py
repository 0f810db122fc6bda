"""Where a phone's values lie in the first sum of a run, and how the two shares of them are added there.

A phone's word has 32 bits, and stands in the top 32 bits of the sum's ring. So a mask that wraps round in
the one wraps round in the other, and the farms' values keep the finer steps below.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from leafcoop.config import MAX_WEEKS
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.network.messages import Offer
from leafcoop.privacy.cohorts import Groups, refined
from leafcoop.privacy.fixed_point import FixedPointCodec, length_of, unflatten
from leafcoop.privacy.phones.changes import groups_in
from leafcoop.privacy.phones.statement import LeftOut
from leafcoop.privacy.phones.uploads import STEPS, Upload, UploadTerms
from leafcoop.scouting.counts import ANSWERS, UNSURE
from leafcoop.scouting.pools import Survey
from leafcoop.sums import Array, Arrays, Shapes, unpack_symmetric

_WORD_BITS = 32
_MOST_OF_A_CLASS = 2**31 * STEPS["statistics"]["sums"]
_MOST_KEPT = 2000
"""Photos, on one phone."""
_ROUNDING = 0.02
"""Of a second moment's eigenvalue, with room to spare for each phone."""


@dataclass(frozen=True)
class SharedCodec(FixedPointCodec):
    """Adds a share of the phones' values: a sponsor's to its upload, or the hub's to the total."""

    scales: Array = field(kw_only=True)
    share: Array = field(kw_only=True)

    def encode(self, vector: Array, farms: int) -> Array:
        """A value may wrap round by itself. The hub checks that the total is a possible one."""
        self.check(vector, farms)
        return np.asarray(np.rint(vector * self.scales).astype(np.int64).view(np.uint64) + self.share)

    def decode(self, total: Array) -> Array:
        return np.asarray(super().decode(total + self.share) * self.scale / self.scales)


@dataclass(frozen=True)
class Layout(ABC):
    offer: Offer
    shapes: Shapes
    """Of the first sum."""

    @property
    @abstractmethod
    def scope(self) -> str: ...

    @abstractmethod
    def groups(self, farms: Iterable[str]) -> Groups:
        """The sets of farms within which phones hide each other."""

    @abstractmethod
    def is_possible(self, total: Arrays, phones: Sequence[UploadTerms]) -> bool:
        """Whether any photos could give this total."""

    @abstractmethod
    def _places(self, terms: UploadTerms, sponsor: str, positions: Arrays) -> Arrays:
        """For each of a phone's values, its position in the sum, or -1 where the sum has none."""

    def takes(self, terms: UploadTerms) -> bool:
        return terms.scope == self.scope

    def codec(
        self, base: FixedPointCodec, shares: Iterable[tuple[Upload, UploadTerms, Array]]
    ) -> FixedPointCodec:
        """`shares` are words: the masked uploads at the hub, and their negated masks at a sponsor."""
        length, shift = length_of(self.shapes), base.bits - _WORD_BITS
        positions, scales = unflatten(np.arange(length), self.shapes), np.full(length, base.scale)
        for name, step in STEPS["counts" if self.offer.survey else "statistics"].items():
            scales[positions[name]] = 2.0**shift / step
        share = np.zeros(length + 1, np.uint32)
        for upload, terms, words in shares:
            places = self._places(terms, upload.sponsor, positions)
            np.add.at(share, np.concatenate([places[name].ravel() for name in terms.shapes]), words[:-1])
        raised = share[:-1].astype(np.uint64) << np.uint64(shift)
        return SharedCodec(base.scale, bits=base.bits, scales=scales, share=raised)

    def _classes(self, terms: UploadTerms) -> Array:
        """The run's position of each of the phone's classes, or -1 for one that has been dropped."""
        labels = self.offer.labels
        position: dict[str | None, int] = {name: at for at, name in enumerate(labels.names)}
        return np.array([position.get(labels.resolve(name), -1) for name in terms.classes])


class _Statistics(Layout):
    @property
    def scope(self) -> str:
        return self.offer.encoder.identity

    def takes(self, terms: UploadTerms) -> bool:
        return super().takes(terms) and terms.features == self.offer.plan.features

    def groups(self, farms: Iterable[str]) -> Groups:
        assert self.offer.membership
        return groups_in(self.offer.membership, set(farms))

    def is_possible(self, total: Arrays, phones: Sequence[UploadTerms]) -> bool:
        """Features have length 1, and no scatter has a negative variance."""
        counts, sums = total["counts"][0], total["sums"][0]
        moments, count = unpack_symmetric(total["moments"][0], sums.shape[1]), counts.sum()
        if counts.min() < 0 or counts.max() >= _MOST_OF_A_CLASS:
            return False
        scatter = moments - sums.T @ (sums / np.maximum(counts, 0.01)[:, None])
        slack = _ROUNDING * math.sqrt(len(phones)) + 1e-5 * count
        # A dropped class leaves its moments behind, until its phones send again.
        most = 2 * count + 1 + _MOST_KEPT * sum(self._classes(terms).min() < 0 for terms in phones)
        return bool(np.trace(moments) <= most and np.linalg.eigvalsh(scatter)[0] >= -slack)

    def _places(self, terms: UploadTerms, sponsor: str, positions: Arrays) -> Arrays:
        classes = self._classes(terms)
        return {
            "counts": np.where(classes < 0, -1, positions["counts"][0, classes]),
            "sums": np.where(classes[:, None] < 0, -1, positions["sums"][0, classes]),
            "moments": positions["moments"][0],
        }


class _Counts(Layout):
    @property
    def scope(self) -> str:
        return "counts"

    @property
    def _survey(self) -> Survey:
        assert self.offer.survey
        return self.offer.survey

    def groups(self, farms: Iterable[str]) -> Groups:
        return refined((), (pool.farms for pool in self._survey.pools))

    def is_possible(self, total: Arrays, phones: Sequence[UploadTerms]) -> bool:
        return all(array.min() >= 0 and array.max() < 2**20 for array in total.values())

    def _places(self, terms: UploadTerms, sponsor: str, positions: Arrays) -> Arrays:
        """A phone counts in its sponsor's pool."""
        classes, survey = self._classes(terms), self._survey
        places = {name: np.full(shape, -1) for name, shape in terms.shapes.items()}
        for row, pool in enumerate(survey.pools):
            for week in pool.weeks if sponsor in pool.farms else ():
                if 0 <= (at := week - terms.first_week) < MAX_WEEKS:
                    answers, unsure = (
                        positions[name][row, week - survey.first] for name in (ANSWERS, UNSURE)
                    )
                    places[ANSWERS][at], places[UNSURE][at] = (
                        np.where(classes < 0, -1, answers[classes]),
                        unsure,
                    )
        return places


def why_no_phones(offer: Offer) -> LeftOut | None:
    if offer.privacy.noise:
        return "noise"
    is_fit = offer.survey.pools if offer.survey else offer.plan.leave_one_out and offer.membership
    return None if is_fit and offer.privacy.masked else "run"


def layout_of(offer: Offer, schedule: RoundSchedule) -> Layout | None:
    """None for a run that takes no phones."""
    if why_no_phones(offer):
        return None
    kind = _Counts if offer.survey else _Statistics
    return kind(offer, schedule.rounds[0].shapes)
