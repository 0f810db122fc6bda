"""A farm's checks on a `trends` run, and its scouting photos' part in it."""

import json
import sqlite3
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leafcoop.config import Unit
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.model import storage
from leafcoop.network.farm.home import LEDGER, MODEL
from leafcoop.network.farm.participation import Participation, Prepared, described
from leafcoop.network.farm.policy import Policy
from leafcoop.network.messages import Offer
from leafcoop.privacy.accounting import cost_allowed
from leafcoop.privacy.cohorts import FEWEST_REMAINING, listed
from leafcoop.privacy.ledger import SCOUTING_ROUND, Entry, Ledger, take_on_latest_format
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.scouting.counts import read_scouting, weeks_of
from leafcoop.scouting.dates import this_week, week_name, week_named
from leafcoop.scouting.federated import trends_schedule
from leafcoop.scouting.pools import AreaTerms, Survey, as_pools, pools_by_week
from leafcoop.tasks.classification.model import ClassModel, classifier_of

_FIRST_WEEK = "2000-W02"
_POOLS = "CREATE TABLE IF NOT EXISTS pools (week TEXT PRIMARY KEY, farms TEXT NOT NULL)"


class TrendsParticipation(Participation):
    """It reads the scouting folder and the published model, and nothing that training keeps."""

    gets_result = False

    @property
    def survey(self) -> Survey:
        assert self.offer.survey
        return self.offer.survey

    def schedule(self, encoder: Encoder | None = None) -> RoundSchedule:
        return trends_schedule(self.offer.plan, self.offer.privacy, self.survey, self.home.identity.name)

    def ledger(self) -> "TrendsLedger":
        own = pools_by_week(self.survey.pools, self.home.identity.name)
        if own and (self.home.identity.name in self.survey.offices) != self.policy.sponsor_only:
            raise Refused("The offer is wrong about whether this member has photos of its own.")
        ledger = TrendsLedger(self.home.path / LEDGER, self.policy, self.offer, own)
        ledger.check_offer()
        return ledger

    def terms(self, ledger: Ledger) -> AreaTerms:
        assert isinstance(ledger, TrendsLedger)
        earlier = [(week, farms) for week, farms in ledger.earlier().items() if week in self.survey.weeks]
        return AreaTerms(
            area=self.policy.area or "",
            fewest=ledger.fewest,
            earlier=as_pools(earlier),
            sponsor_only=self.policy.sponsor_only,
        )

    def prepare(self, photos: Path, spellings: Labels, tell: Callable[[str], None]) -> Prepared:
        model, folder = self._published(), self.home.path / Path(self.policy.scouting or "").expanduser()
        if self.policy.sponsor_only:
            return Prepared(
                Examples.none(self.offer.plan.features), self.offer.labels, model.card.encoder, []
            )
        if not folder.is_dir():
            tell(f"{folder} is not a folder. Name one by `leafcoop farm set scouting=FOLDER`.")
            raise Refused("Its folder of scouting photos is missing.")
        try:
            scouted = read_scouting(folder, model.card.encoder, model.head(), private=self.is_private)
            examples, problems = scouted.dated, scouted.problems
        except Exception as error:  # to refuse would tell the hub of the photos free of charge
            tell(f"No scouting photo can be counted. {described(error)}")
            examples, problems = Examples.none(self.offer.plan.features), []
        if not np.isin(weeks_of(examples), self.survey.weeks).any():
            # To refuse would tell the hub which farms to pool another with, to get that one's counts alone.
            tell("This farm has no dated scouting photo in these weeks, so it adds zeros.")
        return Prepared(examples, self.offer.labels, model.card.encoder, problems)

    def _published(self) -> ClassModel:
        """The farm's policy accepted its encoder when it was installed."""
        try:
            model = classifier_of(storage.load(self.home.path / MODEL))
        except LeafcoopError:
            model = None
        if model is None or storage.digest_of(model) != self.survey.model:
            raise Refused("It does not have the published model yet. `hub serve` gives it that between runs.")
        if len(model.classes) != self.offer.plan.classes:
            raise Refused("The hub's offer is malformed: its plan and the model differ in their classes.")
        if self.is_private and model.card.encoder.tuned:
            # The hub could tune it to fail on one photo, and so move the sum by all the farm's.
            raise Refused("With noise, it counts only by a model whose encoder was not trained further.")
        return model


@dataclass(frozen=True)
class TrendsLedger(Ledger):
    """The farm's ledger, for counts that have pools of their own and no bearing on training's cohorts."""

    limits: Policy
    offer: Offer
    pools: dict[int, frozenset[str]]
    """This farm's in the run at hand, by week."""

    @property
    def fewest(self) -> int:
        return max(self.limits.min_cohort, self.offer.privacy.colluders + FEWEST_REMAINING)

    def earlier(self) -> dict[int, frozenset[str]]:
        with self._transaction() as connection:
            return _pools_in(connection)

    def check_offer(self) -> None:
        offer = self.offer
        # A farm that dropped out would leave its pool smaller than the others have agreed to.
        if not offer.privacy.masked or offer.privacy.quorum != len(offer.roster):
            raise Refused("A trends run must be masked, and need all its farms.")
        for week, farms in self.pools.items():
            hiding = farms & offer.roster.keys() - set(offer.survey.offices if offer.survey else ())
            if len(hiding) < self.fewest or not farms <= offer.roster.keys():
                raise Refused(
                    f"The run adds this farm's counts to those of {max(len(hiding) - 1, 0)} "
                    f"others, and it needs {self.fewest} farms in an area."
                )
            if week < week_named(_FIRST_WEEK):
                raise Refused(f"The run asks for weeks before {_FIRST_WEEK}.")
            if week > this_week() + 1:
                raise Refused(
                    f"The run asks for {week_name(week)}, which by this farm's clock is yet to come."
                )
        with self._transaction() as connection:
            self._check_pools(connection)

    def _check_pools(self, connection: sqlite3.Connection) -> None:
        """With noise too: it hides a photograph, and not a farm's hundreds."""
        for week, farms in _pools_in(connection).items():
            if self.pools.get(week, farms) != farms:
                raise Refused(
                    f"This farm's counts of {week_name(week)} have been in a sum over {listed(farms)}, and a "
                    "sum over other farms would expose the difference."
                )

    def _stored_or_allowed(self, connection: sqlite3.Connection, entry: Entry) -> bytes | None:
        if not self.pools:
            raise Refused("The run asks for counts, and does not say whose they are added to.")
        self._check_whole(entry.invited)
        self._check_pools(connection)
        return super()._stored_or_allowed(connection, entry)

    def _check_cohort(self, connection: sqlite3.Connection, entry: Entry, summed: str) -> None:
        self._check_whole(json.loads(summed))
        super()._check_cohort(connection, entry, summed)

    def _check_whole(self, farms: Collection[str]) -> None:
        if missing := self.offer.roster.keys() - set(farms):
            raise Refused(f"A trends run needs all its farms, and this sum lacks {listed(missing)}.")

    def _exposed(self, connection: sqlite3.Connection, entry: Entry) -> bool:
        """No sum of features can be taken from counts of answers, so training's cohorts pass over them."""
        return False

    def _drop_uploads(self, connection: sqlite3.Connection) -> None:
        """An unfinished training run keeps its stored upload, so that it still resumes free of charge."""
        query = "DELETE FROM last_upload WHERE id IN (SELECT id FROM releases WHERE round = ?)"
        connection.execute(query, (SCOUTING_ROUND,))

    def _keep_upload(self, connection: sqlite3.Connection, entry: Entry, upload: bytes) -> None:
        super()._keep_upload(connection, entry, upload)
        take_on_latest_format(connection)
        connection.execute(_POOLS)
        rows = [(week_name(week), json.dumps(sorted(farms))) for week, farms in self.pools.items()]
        connection.executemany("INSERT OR IGNORE INTO pools VALUES (?, ?)", rows)

    def _check_budget(self, connection: sqlite3.Connection, unit: Unit | None, cost: float) -> None:
        """A scouting photo may be trained on later, so one budget covers both. Training keeps part of it."""
        super()._check_budget(connection, unit, cost)
        if (policy := self.limits).budget is not None:
            query = "SELECT total(cost) FROM releases WHERE round = ?"
            (spent,) = connection.execute(query, (SCOUTING_ROUND,)).fetchone()
            if spent + cost > policy.trends_share * cost_allowed(policy.budget, policy.delta) * (1 + 1e-9):
                raise Refused(
                    f"Trends runs would pass {policy.trends_share:.0%} of this farm's budget, which is its "
                    "trends_share. The rest is kept for training."
                )


def _pools_in(connection: sqlite3.Connection) -> dict[int, frozenset[str]]:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'pools'").fetchone():
        return {}
    rows = connection.execute("SELECT week, farms FROM pools")
    return {week_named(week): frozenset(json.loads(farms)) for week, farms in rows}
