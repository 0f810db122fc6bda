"""The sparse graph of Bell et al. 2020, and its thresholds. docs/privacy.md derives them.

The farms stand in a ring, in an order that the session's digest decides. A farm's neighbours are the `reach`
farms on either side of it: a Harary graph. A window is a run of places in the ring.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from math import comb

import numpy as np

from leafcoop.privacy.secure_aggregation.primitives import digest
from leafcoop.privacy.secure_aggregation.session import Refused, Session

TOLERATED = 10
"""One farm in so many may drop out, and as many may collude, wherever chance has put them in the ring."""
_CORRECTNESS_BITS, _SECURITY_BITS = 20, 40


@dataclass(frozen=True)
class Thresholds:
    reach: int
    missing: int
    """The most farms that may be out, in any window of `reach`."""
    shares: int
    """How many it takes to recover a secret."""
    committee: int
    """The first so many in the ring vouch for the list of survivors."""
    signatures: int
    """How many of them must."""


@cache
def thresholds(farms: int, colluders: int) -> Thresholds:
    """In whole numbers, so that every computer finds the same."""

    def out(window: int) -> int:
        return _most_in_a_window(farms, window, _CORRECTNESS_BITS)

    def colluding(window: int) -> int:
        """The stated colluders may all stand together, since a hub can try many orders."""
        return max(colluders, _most_in_a_window(farms, window, _SECURITY_BITS))

    def shares(reach: int) -> int:
        """Any two sets of so many holders share an honest one, whose ledger allows one sum."""
        return max(2 * colluding(reach), (2 * reach + 1 + colluders) // 2) + 1

    reaches = (
        w for w in range(1, (farms + 1) // 2) if w > out(w) + colluding(w) and shares(w) <= 2 * (w - out(w))
    )
    committees = (w for w in range(1, farms + 1) if w > 2 * out(w) + colluding(w))
    if (reach := next(reaches, None)) is None or (committee := next(committees, None)) is None:
        raise Refused(f"A secure sum over {farms} farms cannot withstand {colluders} colluders.")
    return Thresholds(reach, out(reach), shares(reach), committee, committee - out(committee))


def _most_in_a_window(farms: int, window: int, bits: int) -> int:
    """Of the tolerated share: a hypergeometric tail, with a union bound over all windows, below 2^-bits."""
    marked, tail, ways = farms // TOLERATED, 0, comb(farms, window)
    for count in range(min(marked, window), 0, -1):
        tail += comb(marked, count) * comb(farms - marked, window - count)
        if farms * tail << bits > ways:
            return count
    return 0


@dataclass(frozen=True)
class Ring:
    session: Session

    @property
    def limits(self) -> Thresholds:
        return thresholds(len(self.session.farms), self.session.colluders)

    @cached_property
    def order(self) -> list[str]:
        return sorted(self.session.names, key=lambda name: digest("place", self.session.digest, name))

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.order)}

    @property
    def committee(self) -> list[str]:
        return self.order[: self.limits.committee]

    def holders(self, name: str) -> list[str]:
        """The farm and its neighbours. A holder's point in the farm's sharing is its position, from 1."""
        place, reach = self.places[name], self.limits.reach
        return [self.order[at % len(self.order)] for at in range(place - reach, place + reach + 1)]

    def neighbours(self, name: str, among: Collection[str]) -> list[str]:
        return [each for each in self.holders(name) if each != name and each in among]

    def is_connected(self, farms: Collection[str]) -> bool:
        """Whether these farms' masks tie them all together, even without the colluders among them."""
        out = np.array([name not in farms for name in self.order], np.int64)
        reach, missing = self.limits.reach, self.limits.missing
        return bool(np.convolve(np.r_[out, out[:reach]], np.ones(reach, np.int64)).max() <= missing)

    def pack(self, farms: Collection[str], among: list[str] | None = None) -> bytes:
        """A bit for each of `among`, by default the whole ring."""
        return np.packbits([name in farms for name in among or self.order]).tobytes()

    def unpack(self, bits: bytes, among: list[str] | None = None) -> frozenset[str]:
        marks = np.unpackbits(np.frombuffer(bits, np.uint8)).tolist()
        return frozenset(name for name, mark in zip(among or self.order, marks, strict=False) if mark)
