"""What a farm's ledger knows of earlier sums with little or no noise, and which cohorts that rules out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from leafcoop.privacy.cohorts import Groups, Membership, Terms, listed, refined
from leafcoop.privacy.secure_aggregation import Refused


@dataclass(frozen=True)
class EarlierSum:
    run: str
    summed: frozenset[str]
    membership: Membership | None
    site: str | None = None
    """The test site of a `gap` run, whose own class sums the hub got."""


@dataclass(frozen=True)
class CohortHistory:
    sums: list[EarlierSum]
    """Those that this farm helped to unmask, the latest last."""
    last_invited: frozenset[str]
    """To its latest upload, which may have been summed without its help."""
    sites: frozenset[str] = frozenset()
    """Of all its `gap` runs."""

    @property
    def cohorts(self) -> list[frozenset[str]]:
        return [each.membership.exact(each.summed) if each.membership else each.summed for each in self.sums]

    @property
    def terms(self) -> dict[str, Terms]:
        """Each farm's at its latest sum with this one. It checked them itself, so the hub cannot choose."""
        found: dict[str, Terms] = {}
        for each, cohort in zip(self.sums, self.cohorts, strict=True):
            stated: Mapping[str, Terms] = each.membership.terms if each.membership else {}
            found |= {name: stated.get(name) or found.get(name, Terms()) for name in cohort - {each.site}}
        return found

    @property
    def groups(self) -> Groups:
        """With the earlier sums that the hub has told of."""
        told = (group for each in self.sums if each.membership for group in each.membership.groups)
        return refined((), [*told, *self.cohorts])

    def check(
        self,
        run: str,
        membership: Membership,
        released: Collection[str],
        cohort: Collection[str],
        least: int,
        *,
        any_cohort: bool = False,
    ) -> None:
        """`least` is this farm's own `min_cohort`. If it accepts `any_cohort`, only others' terms bind it."""
        if strangers := set(cohort) - membership.terms.keys():
            raise Refused(f"The offer has no terms for {listed(strangers)}.")
        if len(exact := membership.exact(cohort)) < least:
            raise Refused(
                f"Only {len(exact)} of the farms send exact sums, and this farm's min_cohort is {least}."
            )
        before = [own for each, own in zip(self.sums, self.cohorts, strict=True) if each.run != run]
        if not any_cohort and refined(membership.groups, before) != refined(membership.groups, []):
            raise Refused("The offer leaves out an earlier sum that this farm was in. Train with --restart.")
        protected = membership.protected(self.terms, released, any_cohort=any_cohort)
        objecting = set(membership.objections(refined(membership.groups, self.cohorts), cohort, protected))
        # A hub could pass off a missing farm as a group of its own.
        own_view = membership.objections(refined((), self.cohorts), cohort, protected)
        if objecting := objecting | {name for name, why in own_view.items() if why == "absent"}:
            raise Refused(
                f"A sum over other farms than before would expose the difference, and {listed(objecting)} "
                "did not agree to that. Train with the same farms (--only), or with --epsilon."
            )
        if any_cohort:
            return
        groups = refined(membership.groups, [*self.cohorts, exact])
        check_beside_sites(groups, self.sites, protected | membership.terms)
        # Two minorities, each unaware of the other's sum, could leave one farm over between them.
        waiting = {
            name for name, terms in membership.terms.items() if terms.on_change == "wait" and terms.is_exact
        }
        for farms in (self.last_invited & protected.keys(), waiting):
            if farms and 2 * len(farms & exact) <= len(farms):
                raise Refused(
                    f"Without {listed(farms - exact)}, half or more of the farms that keep their sums hidden "
                    "are missing. Wait for them, or train with --epsilon."
                )


def check_beside_sites(groups: Groups, sites: Collection[str], terms: Mapping[str, Terms]) -> None:
    """The hub can take a test site's class sums off its group's."""
    for group in groups if len(groups) > 1 else ():
        rest = set(group).difference(sites)
        shown = {
            n
            for n in rest & terms.keys()
            if terms[n].on_change == "wait" and len(rest) < terms[n].remains_with
        }
        if shown and len(rest) < len(group):
            raise Refused(
                f"With the class means of the test site {listed(set(group) - rest)}, the hub could work out "
                f"those of {listed(shown)}, which did not agree to that. Use --epsilon."
            )
