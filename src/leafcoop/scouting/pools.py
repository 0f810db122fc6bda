"""Which farms' counts are added together in each week. The hub chooses, and each farm checks.

Law: a farm's counts of one week are only ever summed with one set of farms, its pool for that week. So no
difference between two areas, or between two runs, leaves a smaller set.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from leafcoop.config import MAX_AREA, MAX_WEEKS
from leafcoop.data.labels import name_key
from leafcoop.privacy.secure_aggregation import MAX_COHORT

Area = Annotated[str, Field(min_length=1, max_length=MAX_AREA)]
Week = Annotated[int, Field(ge=100_000, le=120_000)]
"""As `week_of` numbers them: from 1917 to 2300."""


class Pool(BaseModel, frozen=True, extra="forbid"):
    farms: tuple[str, ...] = Field(min_length=1, max_length=MAX_COHORT)
    weeks: tuple[Week, ...] = Field(min_length=1, max_length=MAX_WEEKS)


class Survey(BaseModel, frozen=True, extra="forbid"):
    """Part of the offer of a trends run."""

    model: str = Field(pattern="^[0-9a-f]{16}$")
    """The digest of the published model."""
    first: Week
    last: Week
    pools: tuple[Pool, ...] = ()
    """Added once the farms have named their areas."""
    offices: tuple[str, ...] = ()
    """So are the members with no photos of their own. They hide no farm in a pool."""

    @model_validator(mode="after")
    def _each_week_has_one_pool(self) -> Self:
        if not 1 <= len(self.weeks) <= MAX_WEEKS:
            raise ValueError(f"it must cover from 1 to {MAX_WEEKS} weeks")
        pooled = set[tuple[str, int]]()
        for pool in self.pools:
            own = {(farm, week) for farm in pool.farms for week in pool.weeks}
            if not pooled.isdisjoint(own) or not set(pool.weeks) <= set(self.weeks):
                raise ValueError("a farm is in two pools in one week, or a pool has a week outside the run")
            pooled |= own
        return self

    @property
    def weeks(self) -> range:
        return range(self.first, self.last + 1)


class AreaTerms(BaseModel, frozen=True, extra="forbid"):
    """A farm's answer before a trends run. None of it depends on the photos."""

    area: Area
    fewest: int = Field(ge=2)
    """Farms in any pool that it is in."""
    earlier: tuple[Pool, ...] = Field(max_length=MAX_WEEKS)
    """From its ledger, for the run's weeks."""
    sponsor_only: bool = False


def _size(farms: Iterable[str], terms: Mapping[str, AreaTerms]) -> int:
    return sum(name in terms and not terms[name].sponsor_only for name in farms)


def pools_by_week(pools: Iterable[Pool], farm: str) -> dict[int, frozenset[str]]:
    return {week: frozenset(pool.farms) for pool in pools if farm in pool.farms for week in pool.weeks}


def as_pools(weekly: Iterable[tuple[int, Iterable[str]]]) -> tuple[Pool, ...]:
    """From pairs of a week and its farms."""
    weeks = defaultdict(list)
    for week, farms in weekly:
        weeks[tuple(sorted(farms))].append(week)
    return tuple(Pool(farms=farms, weeks=tuple(sorted(weeks[farms]))) for farms in sorted(weeks))


def choose_pools(terms: Mapping[str, AreaTerms], weeks: Iterable[int]) -> tuple[Pool, ...]:
    """An earlier pool is kept if all its farms are here, and else left out. Other farms go by area."""
    earlier, chosen = {name: pools_by_week(each.earlier, name) for name, each in terms.items()}, []
    for week in weeks:
        bound = {name: own[week] for name, own in earlier.items() if week in own}
        distinct = set(bound.values())
        # A farm that has lost its ledger knows of no pool, and goes back to the one that the others know.
        kept = [
            farms
            for farms in distinct
            if all(n in terms and _size(farms, terms) >= terms[n].fewest for n in farms)
            and all(farms.isdisjoint(other) for other in distinct - {farms})
        ]
        taken = frozenset[str]().union(*distinct)
        free = {name: each for name, each in terms.items() if name not in taken}
        chosen += [(week, farms) for farms in (*kept, *_by_area(free))]
    return as_pools(chosen)


def _by_area(terms: Mapping[str, AreaTerms]) -> list[frozenset[str]]:
    """Areas with too few farms are merged with each other, and last with the smallest of the rest."""
    while shy := {name for name, each in terms.items() if each.fewest > _size(terms, terms)}:
        terms = {name: each for name, each in terms.items() if name not in shy}
    areas = defaultdict(set)
    for name, each in terms.items():
        areas[name_key(each.area)].add(name)

    def order(farms: frozenset[str]) -> tuple[bool, int, str]:
        size = _size(farms, terms)
        return size >= max(terms[name].fewest for name in farms), size, min(farms)

    pools = sorted(map(frozenset, areas.values()), key=order)
    while pools and not order(pools[0])[0]:
        pools = sorted([pools[0] | pools[1], *pools[2:]], key=order)
    return pools
