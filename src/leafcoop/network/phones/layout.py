"""Where a phone's values lie in the first sum of a run, and how the two shares of them are added there.

A phone's word has 32 bits, and stands in the top 32 bits of the sum's ring. So a mask that wraps round in
the one wraps round in the other, and the farms' values keep the finer steps below.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from leafcoop.config import MAX_WEEKS
from leafcoop.data.labels import name_key
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.network.messages import Offer
from leafcoop.privacy.cohorts import refined
from leafcoop.privacy.fixed_point import FixedPointCodec, flatten, length_of, unflatten
from leafcoop.privacy.phones.changes import Sponsors
from leafcoop.privacy.phones.statement import LeftOut
from leafcoop.privacy.phones.uploads import STEPS, Kind, PhoneSum, Upload, UploadTerms
from leafcoop.scouting.counts import ANSWERS, UNSURE
from leafcoop.scouting.pools import Survey
from leafcoop.sums import Array, Arrays, Shapes, pack_symmetric, unpack_symmetric

_WORD_BITS = 32
_SPARE = "dropped "
_MOST_OF_A_CLASS = 2**31 * STEPS["statistics"]["sums"]
_ROUNDING = 0.02
"""Of a second moment's eigenvalue, with room to spare for each phone."""


@dataclass(frozen=True)
class SharedCodec(FixedPointCodec):
    """Adds a share of the phones' values: a sponsor's to its upload, or the hub's to the total."""

    scales: Array = field(kw_only=True)
    share: Array = field(kw_only=True)
    without_spare: Callable[[Array], Array] = field(kw_only=True)

    def encode(self, vector: Array, farms: int) -> Array:
        """A value may wrap round by itself. The hub checks that the total is a possible one."""
        self.check(vector, farms)
        steps = np.rint(np.pad(vector, (0, len(self.scales) - len(vector))) * self.scales)
        return np.asarray(steps.astype(np.int64).view(np.uint64) + self.share)

    def decode(self, total: Array) -> Array:
        return self.without_spare(super().decode(total + self.share) * self.scale / self.scales)


@dataclass(frozen=True)
class Layout(ABC):
    offer: Offer
    shapes: Shapes
    """Of the first sum."""
    kind: ClassVar[Kind]

    @property
    @abstractmethod
    def scope(self) -> str: ...

    @abstractmethod
    def sponsors(self, farms: Collection[str], bare_pools: Collection[int] = ()) -> Sponsors: ...

    @abstractmethod
    def judged_by(self, name: str, phones: PhoneSum, farms: Collection[str]) -> Sponsors:
        """Those whose phones this member checks. It passes over any that its ledger may be behind on."""

    @abstractmethod
    def without(self, phones: PhoneSum, blocks: Collection[int], farms: Collection[str]) -> PhoneSum:
        """With no phone in the blocks at these positions."""

    @abstractmethod
    def is_possible(self, total: Arrays, phones: PhoneSum) -> bool:
        """Whether any photos could give this total."""

    @abstractmethod
    def _places(self, phones: PhoneSum, upload: Upload, positions: Arrays) -> Arrays:
        """For each of a phone's values, its position in the sum, or -1 where the sum has none."""

    def _spare_shapes(self, phones: PhoneSum) -> Shapes:
        """Of arrays that only phones add to. Each is named as theirs is, after `_SPARE`."""
        return {}

    def _without_spare(self, total: Arrays) -> Arrays:
        return total

    def takes(self, terms: UploadTerms) -> bool:
        return terms.scope == self.scope

    def spare(self, phones: PhoneSum) -> int:
        """How many values these phones add to the length of the sum."""
        return length_of(self._spare_shapes(phones))

    def codec(
        self, base: FixedPointCodec, phones: PhoneSum, shares: Iterable[tuple[Upload, Array]]
    ) -> FixedPointCodec:
        """`shares` are words: the masked uploads at the hub, and their negated masks at a sponsor."""
        shapes, shift = {**self.shapes, **self._spare_shapes(phones)}, base.bits - _WORD_BITS
        positions = unflatten(np.arange(length := length_of(shapes)), shapes)
        scales, share = np.full(length, base.scale), np.zeros(length + 1, np.uint32)
        for name in shapes:
            if step := STEPS[self.kind].get(name.removeprefix(_SPARE)):
                scales[positions[name]] = 2.0**shift / step
        for upload, words in shares:
            places = self._places(phones, upload, positions)
            np.add.at(share, np.concatenate([places[name].ravel() for name in STEPS[self.kind]]), words[:-1])

        def without_spare(vector: Array) -> Array:
            total = self._without_spare(unflatten(vector, shapes))
            return flatten({name: total[name] for name in self.shapes}, self.shapes)

        raised = share[:-1].astype(np.uint64) << np.uint64(shift)
        return SharedCodec(
            base.scale, bits=base.bits, scales=scales, share=raised, without_spare=without_spare
        )

    def _dropped(self, phones: PhoneSum) -> list[str]:
        """The phones' classes that the run lacks."""
        names = {name for terms in phones.terms for name in terms.classes}
        return sorted({name_key(name) for name in names if self.offer.labels.resolve(name) is None})

    def _classes(self, phones: PhoneSum, upload: Upload) -> Array:
        """Positions among the run's classes, and after them among those that it lacks."""
        labels = self.offer.labels
        position = {key: at for at, key in enumerate([*map(name_key, labels.names), *self._dropped(phones)])}
        names = phones.terms[upload.terms].classes
        return np.array([position[name_key(labels.resolve(name) or name)] for name in names])


class _Statistics(Layout):
    kind = "statistics"

    @property
    def scope(self) -> str:
        return self.offer.encoder.identity

    def takes(self, terms: UploadTerms) -> bool:
        return super().takes(terms) and terms.features == self.offer.plan.features

    def sponsors(self, farms: Collection[str], bare_pools: Collection[int] = ()) -> Sponsors:
        """A member that sends no exact sums comes and goes freely, so it stands by itself."""
        assert self.offer.membership
        exact = self.offer.membership.exact(farms)
        groups = (
            tuple(filter(exact.__contains__, each)) for each in refined(self.offer.membership.groups, [exact])
        )
        apart = [(name,) for name in sorted(set(farms) - exact)]
        return Sponsors((tuple(sorted(exact)), *apart), (*filter(None, groups), *apart))

    def judged_by(self, name: str, phones: PhoneSum, farms: Collection[str]) -> Sponsors:
        assert self.offer.membership
        sponsors = self.sponsors(farms)
        return sponsors if name in self.offer.membership.established(farms) else sponsors.around(name)

    def without(self, phones: PhoneSum, blocks: Collection[int], farms: Collection[str]) -> PhoneSum:
        kept = (block for at, block in enumerate(self.sponsors(farms).blocks) if at not in blocks)
        return phones.having(phones.of({name for block in kept for name in block}))

    def is_possible(self, total: Arrays, phones: PhoneSum) -> bool:
        """Features have length 1, and no scatter has a negative variance."""
        counts, sums = total["counts"][0], total["sums"][0]
        moments, count = unpack_symmetric(total["moments"][0], sums.shape[1]), counts.sum()
        if counts.min() < 0 or counts.max() >= _MOST_OF_A_CLASS:
            return False
        slack = _ROUNDING * math.sqrt(len(phones.uploads)) + 1e-5 * count
        least_variance = np.linalg.eigvalsh(moments - _of_means(counts, sums))[0]
        return bool(np.trace(moments) <= 2 * count + 1 and least_variance >= -slack)

    def _spare_shapes(self, phones: PhoneSum) -> Shapes:
        count = len(self._dropped(phones))
        return {f"{_SPARE}counts": (count,), f"{_SPARE}sums": (count, self.offer.plan.features)}

    def _without_spare(self, total: Arrays) -> Arrays:
        """A dropped class still tells how photos vary about their mean, in a scatter of the right size."""
        counts, dropped = total["counts"][0], np.maximum(total[f"{_SPARE}counts"], 0)
        if not dropped.any():
            return total
        means = pack_symmetric(_of_means(counts, total["sums"][0]))
        scatter = total["moments"] - means - pack_symmetric(_of_means(dropped, total[f"{_SPARE}sums"]))
        kept, lost = (np.maximum(each - 1, 0).sum() for each in (counts, dropped))
        return {**total, "moments": means + scatter * kept / max(kept + lost, 1)}

    def _places(self, phones: PhoneSum, upload: Upload, positions: Arrays) -> Arrays:
        classes = self._classes(phones, upload)
        rows = {
            n: np.concatenate([positions[n][0], positions[_SPARE + n]])[classes] for n in ("counts", "sums")
        }
        return {**rows, "moments": positions["moments"][0]}


def _of_means(counts: Array, sums: Array) -> Array:
    """The part of the second moments that is due to the classes' means."""
    return np.asarray(sums.T @ (sums / np.maximum(counts, 0.01)[:, None]))


class _Counts(Layout):
    kind = "counts"

    @property
    def scope(self) -> str:
        return self.kind

    @property
    def _survey(self) -> Survey:
        assert self.offer.survey
        return self.offer.survey

    def sponsors(self, farms: Collection[str], bare_pools: Collection[int] = ()) -> Sponsors:
        """Such a sum needs all its farms, and has a total for each pool."""
        pools = [pool.farms for pool in self._survey.pools]
        return Sponsors(
            tuple(each for at, each in enumerate(pools) if at not in bare_pools), refined((), pools)
        )

    def judged_by(self, name: str, phones: PhoneSum, farms: Collection[str]) -> Sponsors:
        return self.sponsors(farms, phones.bare_pools).around(name)

    def without(self, phones: PhoneSum, blocks: Collection[int], farms: Collection[str]) -> PhoneSum:
        kept = {name for pool in self.sponsors(farms, blocks).blocks for name in pool}
        return phones.having(phones.of(kept), bare_pools=tuple(blocks))

    def is_possible(self, total: Arrays, phones: PhoneSum) -> bool:
        return all(array.min() >= 0 and array.max() < 2**20 for array in total.values())

    def _places(self, phones: PhoneSum, upload: Upload, positions: Arrays) -> Arrays:
        """A phone counts in its sponsor's pool."""
        terms, classes, survey = phones.terms[upload.terms], self._classes(phones, upload), self._survey
        places = {name: np.full(shape, -1) for name, shape in terms.shapes.items()}
        known = classes < self.offer.plan.classes
        for row, pool in enumerate(survey.pools):
            for week in pool.weeks if upload.sponsor in pool.farms and row not in phones.bare_pools else ():
                if 0 <= (at := week - terms.first_week) < MAX_WEEKS:
                    places[ANSWERS][at, known] = positions[ANSWERS][row, week - survey.first, classes[known]]
                    places[UNSURE][at] = positions[UNSURE][row, week - survey.first]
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
