"""A farm's checks on a `gap` run, and which of its photos it uses as the test site."""

import json
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from leafcoop.config import Unit
from leafcoop.data.dataset import load_for_scoring, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.domain_gap.federated import LEAST_PHOTOGRAPHS, at_test_site, gap_schedule
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import Problem
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.network.farm.home import LEDGER
from leafcoop.network.farm.participation import Participation, Prepared, read_own_farm
from leafcoop.network.messages import Offer
from leafcoop.privacy.accounting import exceeds
from leafcoop.privacy.cohort_history import check_beside_sites
from leafcoop.privacy.ledger import MEANS_OF, WEAK_EPSILON, Entry, Ledger, cost_of_features, history_in
from leafcoop.privacy.secure_aggregation import Refused


class GapParticipation(Participation):
    """It remembers nothing, so a training run that is unfinished keeps its memory."""

    gets_result = False

    def schedule(self, encoder: Encoder | None = None) -> RoundSchedule:
        return gap_schedule(self.offer.plan, self.offer.privacy)

    def ledger(self) -> Ledger:
        site = self.offer.plan.test_site or ""
        ledger = GapLedger(self.home.path / LEDGER, self.policy, site, site == self.home.identity.name)
        ledger.check_offer(self.offer)
        return ledger

    def _load(self, photos: Path, spellings: Labels, encoder: Encoder) -> Prepared:
        if self.offer.plan.test_site != self.home.identity.name:
            return super()._load(photos, spellings, encoder)
        examples, problems = as_test_site(read_own_farm(photos, self.columns), spellings, self.offer, encoder)
        return Prepared(examples, self.offer.labels.merged(spellings), encoder, problems)


@dataclass(frozen=True)
class GapLedger(Ledger):
    """The farm's ledger, for a run in which the test site hides nobody and is hidden by nobody."""

    test_site: str
    is_own: bool

    def check_offer(self, offer: Offer) -> None:
        privacy, limits = offer.privacy, self.limits
        # With every farm needed, each checks the test site's signature at every stage of both sums.
        if not privacy.masked or privacy.quorum != len(offer.roster) or self.test_site not in offer.roster:
            raise Refused("A gap run must be masked, and need all its farms, the test site among them.")
        # The hub could take the earlier sites' class sums off those of a training run.
        known = {self.test_site, *(() if limits.accepts_any_cohort else self.history().sites)}
        hidden = len(offer.roster.keys() - known)
        if not self.is_own and (hidden < limits.min_cohort or hidden <= privacy.colluders):
            raise Refused(
                f"Without {', '.join(sorted(known))}, whose class means the hub gets, the sum is over "
                f"{hidden}. This farm's min_cohort is {limits.min_cohort}, and the run allows "
                f"{privacy.colluders} colluders."
            )

    def _drop_uploads(self, connection: sqlite3.Connection) -> None:
        """An unfinished training run keeps its stored upload, so that it still resumes free of charge."""
        query = (
            "DELETE FROM last_upload WHERE id IN (SELECT id FROM releases "
            "WHERE run IN (SELECT run FROM releases WHERE instr(round, ?) = 1))"
        )
        connection.execute(query, (MEANS_OF,))

    def fix_cohort(self, entry: Entry, summed: Collection[str]) -> None:
        """A test site from outside does not join the cohort that is settled."""
        with self._transaction() as connection:
            settled = self._fixed_cohort(connection)
        (self.check_cohort if settled else super().fix_cohort)(entry, summed)

    def _check_change(
        self, connection: sqlite3.Connection, entry: Entry, cohort: Collection[str], *, is_summed: bool
    ) -> None:
        super()._check_change(connection, entry, cohort, is_summed=is_summed)
        if not self.limits.accepts_any_cohort:
            history = history_in(connection)
            check_beside_sites(history.groups, history.sites | {self.test_site}, history.terms)

    def _fixed_cohort(self, connection: sqlite3.Connection) -> tuple[str, str] | None:
        """The settled cohort, with the test site: it sends zeros where the others send their sums."""
        if (fixed := super()._fixed_cohort(connection)) is None:
            return None
        history = history_in(connection)
        noised = history.sums[-1].summed - history.cohorts[-1]
        summed, invited = (
            json.dumps(sorted({*json.loads(each)} - noised | {self.test_site})) for each in fixed
        )
        return summed, invited

    def _check_budget(self, connection: sqlite3.Connection, unit: Unit | None, cost: float) -> None:
        """Noised means include thin classes, so the hub may not thin the noise at will."""
        super()._check_budget(connection, unit, cost)
        if self.is_own and unit and self.limits.budget is None:
            spent = cost_of_features(connection)
            if exceeds(spent + cost, WEAK_EPSILON, self.limits.delta):
                raise Refused(
                    f"The test site would pass ε = {WEAK_EPSILON} over all its runs, and its policy sets no "
                    "budget that allows it. Lower --epsilon, or leave it out."
                )


def as_test_site(
    farm: Farm, spellings: Labels, offer: Offer, encoder: Encoder
) -> tuple[Examples, list[Problem]]:
    """Photos are weighed and counted under the farm's own classes, and only then given the hub's.

    Otherwise two runs that joined or ignored classes differently could differ by a single photograph.
    """
    farm, noised = without_ignored(farm, spellings), offer.privacy.noise is not None
    own, labels = spellings.covering(photo.label for photo in farm.photos), offer.labels.merged(spellings)
    dataset = load_for_scoring([farm], own, own.names, encoder.quantised(), private=noised)
    examples, position = dataset.everyone, {name: at for at, name in enumerate(offer.labels.names)}
    enough = noised | (examples.by_class(len(own.names)) > LEAST_PHOTOGRAPHS - 1e-6)
    places = [
        position.get(labels.resolve(name) or "", -1) if yes and not labels.ignores(name) else -1
        for name, yes in zip(own.names, enough, strict=True)
    ]
    examples = replace(examples, labels=np.array(places)[examples.labels])
    if not noised and not (examples.labels >= 0).any():
        raise Refused(
            f"The test site has none of the hub's classes with {LEAST_PHOTOGRAPHS} photographs or more."
        )
    released = ", ".join(name for name, at in zip(own.names, places, strict=True) if at >= 0) or "no class"
    message = (
        f"This farm is the test site. The hub gets {'noised' if noised else 'exact'} means of {released}."
    )
    examples = at_test_site(examples[examples.labels >= 0], offer.plan.classes)
    return examples, [*dataset.problems, Problem("test_site", message)]
