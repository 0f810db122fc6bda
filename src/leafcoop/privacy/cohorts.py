"""Who may be in a sum without noise, when the farms change. docs/membership.md gives the reasons.

From exact totals the hub can work out at most the sum of each *group*: farms that were in just the same sums.
So a change is judged by the groups that it leaves, and by the terms of the farms in them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, Field

from leafcoop.config import MIN_COHORT, IfGone, OnChange
from leafcoop.privacy.secure_aggregation import MAX_COHORT

Groups = tuple[tuple[str, ...], ...]
Objection = Literal["joins", "remains", "absent"]
FEWEST_REMAINING = 2


class Terms(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """What one farm agrees to. The defaults are those of a farm that has never said."""

    on_change: OnChange = "wait"
    if_gone: IfGone = "wait"
    moves_with: int = Field(default=MIN_COHORT, ge=1, le=MAX_COHORT + 1)
    """While it waits, the smallest group in which it joins or leaves."""
    remains_with: int = Field(default=FEWEST_REMAINING, ge=1, le=MAX_COHORT + 1)
    """And the smallest that others may leave it in."""
    epsilon: float | None = Field(default=None, gt=0)
    """Of its own noise."""
    allow_changed_cohort: bool | None = None
    """As its policy has it in writing. True accepts any change, and False refuses every one."""
    chose_to_wait: bool = False
    """In writing. Even farms that accept any change keep to that."""
    sponsor_only: bool = False
    """It has no photos of its own."""

    @property
    def is_exact(self) -> bool:
        return self.on_change != "noise" and not self.sponsor_only

    def are_met_by(self, stated: "Terms") -> bool:
        """Whether a run that began with the `stated` terms asks no more of the farm than these allow."""
        if self.sponsor_only or stated.sponsor_only:
            return self.sponsor_only == stated.sponsor_only
        if "noise" in (self.on_change, stated.on_change):
            return (self.on_change, self.epsilon) == (stated.on_change, stated.epsilon)
        hides = stated.moves_with >= self.moves_with and stated.remains_with >= self.remains_with
        return (
            stated.chose_to_wait >= self.chose_to_wait
            and self.if_gone in ("accept", stated.if_gone)
            and (self.on_change == "accept" or (stated.on_change == "wait" and hides))
        )


class Membership(BaseModel, frozen=True, extra="forbid"):
    """Part of an offer. Each farm checks its own terms, and the groups against its ledger."""

    terms: dict[str, Terms] = Field(max_length=MAX_COHORT)
    """Of the run's farms."""
    groups: Groups = ()
    """Before the run."""
    gone: tuple[str, ...] = ()
    """Those that the hub says have left or were revoked."""

    def exact(self, farms: Iterable[str]) -> frozenset[str]:
        """One that adds noise of its own, or has no photos, hides nobody and needs no hiding."""
        return frozenset(n for n in farms if n not in self.terms or self.terms[n].is_exact)

    def established(self, cohort: Collection[str]) -> frozenset[str]:
        """Those that have sent exact sums before or, if none has, that now do."""
        exact = self.exact(cohort)
        return exact & {name for group in self.groups for name in group} or exact

    def newcomers(self, cohort: Collection[str], past_peers: Collection[str]) -> int:
        """How many of `cohort` might not miss a farm that has been summed with the `past_peers`."""
        sets = self.established(cohort), self.exact(cohort).intersection(past_peers)
        return len(cohort) - min(map(len, filter(None, sets)), default=len(cohort))

    def protected(
        self, earlier: Mapping[str, Terms], released: Collection[str], *, any_cohort: bool = False
    ) -> dict[str, Terms]:
        """The farms that may not simply be missing from a sum.

        `earlier` has each one's terms at its latest sum. The `released` have signed that they may be.
        Farms that accept `any_cohort` go on without one that has never chosen, as in release 7e53f64.
        """
        return {
            name: terms
            for name, terms in earlier.items()
            if name not in released
            and (terms.chose_to_wait or not any_cohort)
            and not (terms.if_gone == "accept" and (terms.on_change == "accept" or name in self.gone))
        }

    def objections(
        self, groups: Groups, cohort: Collection[str], protected: Mapping[str, Terms]
    ) -> dict[str, Objection]:
        """The farms whose terms a sum over `cohort` would break."""
        exact, found = self.exact(cohort), dict[str, Objection]()
        if len(refined(groups, [exact])) < 2:
            return found
        for name in (new := exact.difference(*groups)):
            if self._waits(name) and len(new) < self.terms[name].moves_with:
                found[name] = "joins"
        for group in groups:
            inside, outside = exact.intersection(group), set(group) - exact
            for name in inside:
                if self._waits(name) and len(inside) < self.terms[name].remains_with:
                    found[name] = "remains"
            for name in outside & protected.keys() if inside else ():
                if len(outside) < protected[name].moves_with:
                    found[name] = "absent"
        return found

    def _waits(self, name: str) -> bool:
        return self.terms[name].on_change != "accept"


def refined(groups: Groups, cohorts: Iterable[Collection[str]]) -> Groups:
    """The groups after sums over these cohorts too."""
    patterns: dict[str, list[int]] = defaultdict(list)
    for number, farms in enumerate([*groups, *cohorts]):
        for name in set(farms):
            patterns[name].append(number)
    alike: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for name in sorted(patterns):
        alike[tuple(patterns[name])].append(name)
    return tuple(map(tuple, alike.values()))


def listed(farms: Iterable[str], most: int = 12) -> str:
    names = sorted(farms)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
