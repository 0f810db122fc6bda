"""The hub's record of its latest run, from which a killed hub resumes. docs/formats.md has the format."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from leafcoop.atomic import remove_file, replace_file
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.aggregation import Release
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.network.documents import Document
from leafcoop.network.messages import Offer
from leafcoop.privacy.cohorts import Groups
from leafcoop.privacy.phones.statement import PhoneUse
from leafcoop.records import Frozen

_CURRENT = "run.json"
_PREVIOUS = "previous-run.json"
GAP_RECORD = "gap-run.json"
TRENDS_RECORD = "trends-run.json"
_CURE = "Start afresh with `leafcoop hub train --restart`."


class Pending(Frozen):
    """The latest release for which farms were asked to upload, and so were charged."""

    release: Release
    summed: tuple[str, ...] | None = None
    """Farms have been asked to unmask these farms' sum, so a retry must sum the same."""


class RunRecord(Document):
    """Format 2 holds an offer of protocol version 2, and only a run that began with one is written so."""

    latest_format = 2
    later = ("groups", "past_cohorts", "phones", "phone_notes")
    offer: Offer
    stage: str = "waiting for farms"
    members: tuple[str, ...] = ()
    """The farms that were ready when the run began."""
    summed: tuple[str, ...] | None = None
    """The farms in the latest sum."""
    in_first_sum: tuple[str, ...] = ()
    pending: Pending | None = None
    repeated_cost: float = 0
    """Of releases that were charged and then replaced."""
    trained: bool = False
    delivered: tuple[str, ...] = ()
    closed: bool = False
    """`hub train` has ended well, and will start a new run next time."""
    bytes_from: dict[str, int] = {}
    bytes_to: dict[str, int] = {}
    left_out: dict[str, str] = {}
    """The latest cause for which each farm dropped out, until it is back."""
    groups: Groups = ()
    """Of the farms in this run's sums, where its offer has a membership."""
    past_cohorts: Groups = ()
    """Whom the farms had been summed with before, by their ledgers. Empty where noise excuses any change."""
    phones: PhoneUse | None = None
    phone_notes: tuple[str, ...] = ()
    """These two are of the first sum, at a hub that holds any phone's upload."""

    @property
    def problems(self) -> list[Problem]:
        problems = [Problem("farm_left_out", f"{name}: {why}") for name, why in self.left_out.items()]
        if self.phones and self.phones.left_out:
            problems.append(Problem("phones_left_out", self.phones.summary))
        return problems + [Problem("phones", note) for note in self.phone_notes]

    @property
    def learnt_from(self) -> tuple[str, ...]:
        if self.groups:
            return tuple(sorted(name for group in self.groups for name in group))
        is_settled = not self.offer.privacy.noise and self.offer.plan.recipe.sample == 1
        return self.in_first_sum if is_settled else self.members

    def newcomers(self, cohort: Collection[str]) -> int:
        if (membership := self.offer.membership) is None:
            return 0
        # The run's own sums acquaint its farms too.
        own = [{name for group in self.groups for name in group}] if self.past_cohorts else []
        return max((membership.newcomers(cohort, each) for each in (*self.past_cohorts, *own)), default=0)

    def undelivered(self) -> list[str]:
        return [name for name in self.members if name not in self.delivered] if self.trained else []

    def cost(self, schedule: RoundSchedule) -> float:
        return schedule.total_cost + self.repeated_cost if schedule.privacy.noise else 0


@dataclass
class Run:
    path: Path
    record: RunRecord

    @classmethod
    def latest(cls, folder: Path, name: str = _CURRENT) -> "Run | None":
        path = folder / name
        return cls(path, RunRecord.read(path, _CURE)) if path.exists() else None

    @classmethod
    def latest_trained(cls, folder: Path) -> "Run | None":
        """The run whose model the farms should have."""
        run = cls.latest(folder)
        return run if run and run.record.trained else cls.latest(folder, _PREVIOUS)

    @classmethod
    def all_kept(cls, folder: Path) -> Iterator["Run"]:
        """Those whose records can be read."""
        for name in (_CURRENT, GAP_RECORD, TRENDS_RECORD, _PREVIOUS):
            with suppress(LeafcoopError):
                if run := cls.latest(folder, name):
                    yield run

    @classmethod
    def begin(cls, folder: Path, offer: Offer) -> "Run":
        old = None
        with suppress(LeafcoopError):  # a damaged record is what --restart is for
            old = cls.latest(folder)
        if old and old.record.trained:
            replace_file(old.path, folder / _PREVIOUS)
        run = cls(folder / _CURRENT, RunRecord(format=offer.version, offer=offer))
        run.update()
        return run

    @property
    def offer(self) -> Offer:
        return self.record.offer

    def update(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)
        self.record.write(self.path)

    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path.parent / "checkpoints" / self.offer.run)

    def mark_trained(self) -> None:
        """Only now are earlier runs of no more use."""
        self.update(trained=True)
        remove_file(self.path.with_name(_PREVIOUS))
        own = self.checkpoints().folder
        for folder in set(own.parent.iterdir()) - {own}:
            shutil.rmtree(folder, ignore_errors=True)
