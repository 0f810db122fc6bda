"""A networked farm's lifetime record of what it released. docs/formats.md has the format.

A release is charged, and its noised upload stored, in one durable transaction before anything is sent. A
retry of that release gets the stored upload back, so it costs nothing and draws no new noise.
"""

import json
import math
import os
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from leafcoop.config import Unit
from leafcoop.errors import LeafcoopError, check_format
from leafcoop.permissions import create_private_file
from leafcoop.privacy.accounting import cost_allowed, epsilon_of, exceeds
from leafcoop.privacy.cohort_history import CohortHistory, EarlierSum
from leafcoop.privacy.cohorts import Membership
from leafcoop.privacy.config import PrivacyLimits
from leafcoop.privacy.phones.changes import History, Sponsors, objection
from leafcoop.privacy.phones.history import keep_phones, phones_in
from leafcoop.privacy.phones.uploads import PhoneSum
from leafcoop.privacy.secure_aggregation import Refused

FORMAT = 2
"""2 adds `memberships`, `pools` and `phones`. A ledger takes it on with its first release that has any."""
REPEAT_ALLOWANCE = 0.5
"""The part of a run's cost that may be spent again, on releases that had to be repeated."""
WEAK_EPSILON = 10
"""Once a farm without a budget has spent this, noise no longer excuses a change of cohort."""
MEANS_OF = "class means of "
"""Begins the name of a `gap` run's first round, so that ledgers and logs say whose means were released."""
SCOUTING_ROUND = "scouting counts"
"""The round of a `trends` run."""

_SCHEMA = """
BEGIN;
CREATE TABLE releases (
    id BLOB PRIMARY KEY, time TEXT NOT NULL, run TEXT NOT NULL, round TEXT NOT NULL,
    unit TEXT, cost REAL, exposed INTEGER NOT NULL, invited TEXT NOT NULL, summed TEXT
);
CREATE INDEX releases_by_run ON releases (run);
CREATE TABLE last_upload (id BLOB PRIMARY KEY, upload BLOB NOT NULL);
PRAGMA user_version = 1;
COMMIT;
"""
_MEMBERSHIPS = "CREATE TABLE IF NOT EXISTS memberships (run TEXT PRIMARY KEY, membership TEXT NOT NULL)"
_RESTORED = "restored"


class Superseded(Refused):
    """This release cannot be finished as asked. The hub may ask for a new one, which is charged."""


@dataclass(frozen=True)
class Entry:
    id: bytes
    """A digest of the run, the round, what the hub sent, the invited cohort and its threshold."""
    run: str
    round: str
    unit: Unit | None
    """None for a release without noise."""
    cost: float
    run_cost: float
    """Of the whole run, if no release is repeated."""
    invited: frozenset[str]
    own_noise: bool = False
    """The noise is this farm's alone, in a sum to which the others add none."""
    phones: PhoneSum | None = None
    judged: Callable[[PhoneSum, Collection[str]], Sponsors] | None = None
    """From the farms in the sum, to those whose phones this farm checks."""
    newcomers: int = 0
    """As the threshold allows for."""


@dataclass(frozen=True)
class Ledger:
    path: Path
    limits: PrivacyLimits
    membership: Membership | None = field(default=None, kw_only=True)
    """Of the run at hand. Without one, the cohort may not change at all."""
    released: frozenset[str] = field(default=frozenset(), kw_only=True)
    """The farms that have signed that the others may go on without them."""

    def create(self) -> None:
        """Only when a farm enrols: a ledger that came back empty would hand out its budget again."""
        with suppress(FileExistsError):
            create_private_file(self.path).close()
        if not self.path.stat().st_size:
            with closing(sqlite3.connect(self.path)) as connection:
                connection.executescript(_SCHEMA)

    def epsilon(self, unit: Unit) -> float:
        """Spent so far, at the limits' δ; infinite once a release gave that unit no guarantee."""
        with self._transaction() as connection:
            return epsilon_of(_spent(connection, unit), self.limits.delta)

    def releases(self) -> int:
        with self._transaction() as connection:
            return int(connection.execute("SELECT count(*) FROM releases").fetchone()[0])

    def costs(self) -> dict[Unit | None, float]:
        """For each unit that it has released for. None stands for releases without noise."""
        with self._transaction() as connection:
            return _costs(connection)

    def restore(self, costs: Mapping[Unit | None, float]) -> bool:
        """Add whatever part of these `costs` is missing, and return whether any was."""
        with self._transaction() as connection:
            held, time = _costs(connection), datetime.now(UTC).isoformat(timespec="seconds")
            missing = [
                (os.urandom(32), time, _RESTORED, _RESTORED, unit, unit and cost - held.get(unit, 0))
                for unit, cost in costs.items()
                if unit not in held or cost > held[unit] * (1 + 1e-9)
            ]
            connection.executemany("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?, 0, '[]', NULL)", missing)
            return bool(missing)

    def history(self) -> CohortHistory:
        with self._transaction() as connection:
            return history_in(connection)

    def is_weak(self, cost: float) -> bool:
        """Whether noise of this further cost would no longer excuse a change of farms."""
        with self._transaction() as connection:
            return self._is_weak(connection, cost)

    def phone_history(self, scope: str) -> History:
        with self._transaction() as connection:
            return phones_in(connection, scope)

    def has_memberships(self) -> bool:
        with self._transaction() as connection:
            return bool(_memberships(connection))

    def run_cost(self, run: str) -> float:
        with self._transaction() as connection:
            return _run_cost(connection, run)

    def check_run(self, run: str, unit: Unit | None, costs: dict[str, float]) -> None:
        """Refuse a run whose rounds, other than those already paid for, would pass the budget."""
        with self._transaction() as connection:
            rows = connection.execute("SELECT round FROM releases WHERE run = ?", (run,))
            paid = {name for (name,) in rows}
            if due := [cost for name, cost in costs.items() if name not in paid]:
                self._check_budget(connection, unit, math.fsum(due))
                if unit and self.membership and not paid and self._is_weak(connection, math.fsum(due)):
                    try:
                        self._check_terms(connection, run, self.membership, self.membership.terms)
                    except Refused:
                        raise Refused(
                            f"This farm would pass ε = {WEAK_EPSILON} over all its runs, which is too little "
                            "noise to hide a change of farms that not all have agreed to. Lower --epsilon."
                        ) from None

    def check(self, entry: Entry) -> None:
        """Refuse now what `release` would refuse later."""
        with self._transaction() as connection:
            self._stored_or_allowed(connection, entry)

    def release(self, entry: Entry, make_upload: Callable[[], bytes]) -> bytes:
        with self._transaction() as connection:
            if (stored := self._stored_or_allowed(connection, entry)) is not None:
                return stored
            upload = make_upload()
            time = datetime.now(UTC).isoformat(timespec="seconds")
            cost = entry.cost if entry.unit else None
            exposed, invited = self._exposed(connection, entry), _to_json(entry.invited)
            row = entry.id, time, entry.run, entry.round, entry.unit, cost, exposed, invited
            connection.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", row)
            if self.membership:
                take_on_latest_format(connection)
                stated = entry.run, self.membership.model_dump_json(exclude_defaults=True)
                connection.execute("INSERT OR IGNORE INTO memberships VALUES (?, ?)", stated)
            self._keep_upload(connection, entry, upload)
            return upload

    def check_cohort(self, entry: Entry, summed: Collection[str]) -> None:
        with self._transaction() as connection:
            self._check_cohort(connection, entry, _to_json(summed))

    def fix_cohort(self, entry: Entry, summed: Collection[str]) -> None:
        """Call before helping to unmask."""
        with self._transaction() as connection:
            self._check_cohort(connection, entry, _to_json(summed))
            connection.execute("UPDATE releases SET summed = ? WHERE id = ?", (_to_json(summed), entry.id))
            if entry.phones:
                keep_phones(connection, entry.phones, summed)

    def _keep_upload(self, connection: sqlite3.Connection, entry: Entry, upload: bytes) -> None:
        self._drop_uploads(connection)
        connection.execute("INSERT INTO last_upload VALUES (?, ?)", (entry.id, upload))

    def _drop_uploads(self, connection: sqlite3.Connection) -> None:
        """Those that a new release replaces."""
        connection.execute("DELETE FROM last_upload")

    def _stored_or_allowed(self, connection: sqlite3.Connection, entry: Entry) -> bytes | None:
        _check_phones(connection, entry, entry.invited)
        if connection.execute("SELECT 1 FROM releases WHERE id = ?", (entry.id,)).fetchone():
            stored = connection.execute("SELECT upload FROM last_upload WHERE id = ?", (entry.id,)).fetchone()
            if stored is None:
                raise Superseded(
                    f"Round '{entry.round}' was released before, and its upload is no longer kept."
                )
            return bytes(stored[0])
        # A repeat must leave room for the rest of the run, or the budget would go with no model to show.
        query = "SELECT max(cost) FROM releases WHERE run = ? AND unit IS NOT NULL GROUP BY round"
        paid = math.fsum(cost for (cost,) in connection.execute(query, (entry.run,)))
        query = "SELECT 1 FROM releases WHERE run = ? AND round = ?"
        repeat = connection.execute(query, (entry.run, entry.round)).fetchone()
        reserve = max(entry.run_cost - paid, 0) if repeat else 0
        self._check_budget(connection, entry.unit, entry.cost + reserve)
        if _run_cost(connection, entry.run) + entry.cost > (1 + REPEAT_ALLOWANCE) * entry.run_cost:
            raise Refused("So many releases have been repeated that the run would cost far more than its ε.")
        has_begun = connection.execute("SELECT 1 FROM releases WHERE run = ?", (entry.run,)).fetchone()
        if has_begun and _memberships(connection).get(entry.run) != self.membership:
            raise Refused(f"Run {entry.run} began with other farms or terms.")
        if self._exposed(connection, entry):
            self._check_change(connection, entry, entry.invited, is_summed=False)
            past_peers = frozenset[str]().union(*history_in(connection).cohorts)
            if self.membership and entry.newcomers < self.membership.newcomers(entry.invited, past_peers):
                raise Refused(
                    "Members that this farm was never summed with could unmask the sum by themselves."
                )
        return None

    def _check_change(
        self, connection: sqlite3.Connection, entry: Entry, cohort: Collection[str], *, is_summed: bool
    ) -> None:
        """`cohort` is those who are invited, or those who are to be summed."""
        limits = self.limits
        if entry.own_noise and not self.membership:
            raise Refused("This farm adds noise of its own, and the offer does not tell the others so.")
        if self.membership:
            self._check_terms(connection, entry.run, self.membership, cohort)
        if not self.membership or limits.written_changed_cohort is False:
            fixed = self._fixed_cohort(connection)
            if fixed and _to_json(cohort) not in fixed[: 1 if is_summed else 2]:
                raise Refused(_changed_cohort(fixed[0]))

    def _check_terms(
        self, connection: sqlite3.Connection, run: str, membership: Membership, cohort: Collection[str]
    ) -> None:
        limits, history = self.limits, history_in(connection)
        least = max(limits.min_cohort, limits.colluders + 1)
        history.check(run, membership, self.released, cohort, least, any_cohort=limits.accepts_any_cohort)

    def _check_budget(self, connection: sqlite3.Connection, unit: Unit | None, cost: float) -> None:
        limits = self.limits
        if limits.budget is None:
            return
        budget = f"This farm's lifetime budget is ε = {limits.budget:g} for each {limits.unit}"
        if math.isinf(due := _cost_to(limits.unit, unit, cost)):
            raise Refused(f"{budget}, so it needs a run with --epsilon and --unit {limits.unit}.")
        spent = _spent(connection, limits.unit)
        if exceeds(spent + due, limits.budget, limits.delta):
            now, then = (epsilon_of(each, limits.delta) for each in (spent, spent + due))
            raise Refused(f"{budget}. It has spent {now:.3g}, and this would take it to {then:.3g}.")

    def _check_cohort(self, connection: sqlite3.Connection, entry: Entry, summed: str) -> None:
        query = "SELECT summed, exposed FROM releases WHERE id = ?"
        before, exposed = connection.execute(query, (entry.id,)).fetchone()
        if exposed:
            self._check_change(connection, entry, json.loads(summed), is_summed=True)
        _check_phones(connection, entry, json.loads(summed))
        if before not in (None, summed):
            raise Superseded(f"Round '{entry.round}' was already summed over {_names(before)}.")

    def _exposed(self, connection: sqlite3.Connection, entry: Entry) -> bool:
        """Whether there is too little noise to hide the difference between two cohorts' sums."""
        return entry.unit is None or entry.own_noise or self._is_weak(connection, entry.cost)

    def _is_weak(self, connection: sqlite3.Connection, cost: float) -> bool:
        if self.limits.budget is not None:
            return False
        return cost_of_features(connection) + cost > cost_allowed(WEAK_EPSILON, 1e-5)

    def _fixed_cohort(self, connection: sqlite3.Connection) -> tuple[str, str] | None:
        """Who was summed, and who invited, when this farm last helped to unmask an exposed release.

        It holds for every round and run: the class counts, for one, are in more than one round's sum.
        """
        if self.limits.accepts_any_cohort:
            return None
        fixed: tuple[str, str] | None = connection.execute(
            "SELECT summed, invited FROM releases WHERE exposed AND summed IS NOT NULL ORDER BY rowid DESC"
        ).fetchone()
        return fixed

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            # Not `as_uri`: SQLite refuses the host that it gives for a network share.
            address = f"file:{quote(os.fsencode(self.path.absolute()), safe='')}?mode=rw"
            with closing(sqlite3.connect(address, timeout=60, uri=True)) as connection, connection:
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("BEGIN IMMEDIATE")
                version = connection.execute("PRAGMA user_version").fetchone()[0]
                check_format(f"The ledger {self.path}", version, FORMAT)
                if version < 1:
                    raise sqlite3.DatabaseError("it is empty")
                yield connection
        except sqlite3.Error as error:
            raise LeafcoopError(
                f"The ledger {self.path} cannot be used ({error}), so nothing is released. "
                "Make room on the disk, or restore the ledger from a backup."
            ) from error


def _check_phones(connection: sqlite3.Connection, entry: Entry, farms: Collection[str]) -> None:
    if entry.phones and entry.judged:
        history = phones_in(connection, entry.phones.scope)
        if cause := objection(entry.phones, entry.judged(entry.phones, farms), history):
            raise Superseded(cause)


def take_on_latest_format(connection: sqlite3.Connection) -> None:
    connection.execute(_MEMBERSHIPS)
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def cost_of_features(connection: sqlite3.Connection) -> float:
    """Of all releases but scouting counts, which thin none of the noise in a sum of features."""
    query = "SELECT total(cost) FROM releases WHERE round != ?"
    return float(connection.execute(query, (SCOUTING_ROUND,)).fetchone()[0])


def _costs(connection: sqlite3.Connection) -> dict[Unit | None, float]:
    return dict(connection.execute("SELECT unit, total(cost) FROM releases GROUP BY unit"))


def _spent(connection: sqlite3.Connection, unit: Unit) -> float:
    return math.fsum(_cost_to(unit, released_for, cost) for released_for, cost in _costs(connection).items())


def _memberships(connection: sqlite3.Connection) -> dict[str, Membership]:
    if connection.execute("PRAGMA user_version").fetchone()[0] < 2:
        return {}
    rows = connection.execute("SELECT run, membership FROM memberships")
    return {run: Membership.model_validate_json(text) for run, text in rows}


def history_in(connection: sqlite3.Connection) -> CohortHistory:
    memberships = _memberships(connection)
    rows = connection.execute(
        "SELECT run, summed FROM releases WHERE exposed AND summed IS NOT NULL "
        "GROUP BY run, summed ORDER BY max(rowid)"
    )
    query = "SELECT run, round FROM releases WHERE exposed AND instr(round, ?) = 1"
    sites = {run: name.removeprefix(MEANS_OF) for run, name in connection.execute(query, (MEANS_OF,))}
    sums = [
        EarlierSum(run, frozenset(json.loads(summed)), memberships.get(run), sites.get(run))
        for run, summed in rows
    ]
    last = connection.execute("SELECT invited FROM releases WHERE exposed ORDER BY rowid DESC").fetchone()
    return CohortHistory(sums, frozenset(json.loads(last[0]) if last else ()), frozenset(sites.values()))


def _cost_to(unit: Unit, released_for: Unit | None, cost: float) -> float:
    if released_for == unit:
        return cost
    # One photograph can reverse a farm's clipped upload: twice the sensitivity.
    return 4 * cost if released_for == "farm" else math.inf


def _run_cost(connection: sqlite3.Connection, run: str) -> float:
    return float(connection.execute("SELECT total(cost) FROM releases WHERE run = ?", (run,)).fetchone()[0])


def _changed_cohort(summed: str) -> str:
    return (
        f"This farm has been in a sum over {_names(summed)} with little or no noise, and a sum over other "
        "farms would expose the difference. Train with the same farms (--only) or with --epsilon. A change "
        "takes an upgraded hub and farms, and no `allow_changed_cohort = false` in this farm's policy."
    )


def _to_json(farms: Collection[str]) -> str:
    return json.dumps(sorted(farms))


def _names(text: str) -> str:
    return ", ".join(json.loads(text))
