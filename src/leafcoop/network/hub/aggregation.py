"""One round's sum over the network, with its retries. The rules that farms hold it to are in the ledger."""

from collections.abc import Iterator, Mapping

from leafcoop.data.examples import Examples
from leafcoop.federation.aggregation import PLAIN, Release, Sum, collect
from leafcoop.federation.schedule import Course
from leafcoop.network import link
from leafcoop.network.hub.connections import Calls
from leafcoop.network.hub.run_record import Pending
from leafcoop.network.messages import MAX_HEADER, Question
from leafcoop.network.photo_transfer import Unwrapping
from leafcoop.privacy.fixed_point import length_of
from leafcoop.privacy.secure_aggregation import Aborted, Refused
from leafcoop.sums import Arrays

_ATTEMPTS = 6
_SMALL_REPLY = 64_000


class OverNetwork:
    def __init__(self, course: Course, calls: Calls) -> None:
        self._course, self._calls, self._run = course, calls, calls.run
        self._release = Release(run="", round=0, cohort={})
        self._asked: set[str] = set()
        self._all_or_nothing = False
        self._survivors: tuple[str, ...] = ()

    def collect(self, number: int, sent: Arrays) -> Sum:
        calls, superseded = self._calls, False
        for attempt in range(_ATTEMPTS):
            self._release = self._choose_release(number, attempt, superseded)
            calls.faults.clear()
            try:
                summed = collect(self._course, self._release, sent, self, self._run.record.offer.as_bytes())
            except Aborted as error:
                cause, faults = error, set(calls.faults.values())
                if faults <= {"refused"}:  # asking again would change nobody's mind
                    break
                superseded = "superseded" in faults
                calls.tell(f"Trying round {number + 1} again: {error}")
            else:
                farms = tuple(sorted(summed.farms))
                self._run.note(summed=farms, **({} if number else {"in_first_sum": farms}))
                calls.back_in(set(farms) - calls.faults.keys())
                return summed
        raise Aborted(f"Round {number + 1} could not be summed. {cause}{calls.causes()}")

    def handed_over(self) -> dict[str, Examples]:
        calls, offer = self._calls, self._run.record.offer
        givers = set(offer.plan.recipe.large_farms or self._run.record.members) & set(
            self._run.record.members
        )
        ready, unwrapping, handed = calls.wait_for(givers, len(givers)), Unwrapping(offer), {}
        calls.stage("receiving photos")
        question = (Question(kind="photos", offer=offer.digest()), b"")
        for name, parcel in sorted(
            calls.ask(dict.fromkeys(sorted(ready), question), link.MAX_MESSAGE - MAX_HEADER)
        ):
            try:
                handed[name] = unwrapping.add(parcel)
            except Refused as cause:
                self.turn_away(name, cause)
        if not handed:
            raise Aborted(f"No farm handed over photos.{calls.causes()}")
        return handed

    def ask(self, stage: str, messages: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
        calls, number, size = self._calls, self._release.round, _SMALL_REPLY
        if stage in ("upload", PLAIN):
            size += 8 * length_of(self._course.rounds[number].shapes)
            self._commit()
        elif stage == "confirm":
            self._survivors = tuple(sorted(messages))
        elif stage == "unmask":
            self._run.note(
                pending=Pending(release=self._release, summed=self._survivors), summed=self._survivors
            )
        calls.stage(
            f"round {number + 1} of {len(self._course.rounds)} ({self._course.rounds[number].name}): {stage}"
        )
        question = Question(kind="sum", offer=self._run.record.offer.digest(), stage=stage)
        yield from calls.ask(
            {name: (question, messages[name]) for name in messages if name in self._asked}, size
        )
        lost = [name for name, how in calls.faults.items() if how in ("silent", "restarted")]
        if lost and self._all_or_nothing and stage not in ("confirm", "unmask"):
            raise Aborted(f"{', '.join(lost)} dropped out at the {stage} stage, and may come back.")

    def turn_away(self, farm: str, cause: Refused) -> None:
        self._calls.fall_out(farm, "refused", str(cause))
        self._calls.refusing.add(farm)

    def _commit(self) -> None:
        """Until farms have accepted a new release, the old one can still be finished for free."""
        record, number = self._run.record, self._release.round
        if record.pending is None or record.pending.release != self._release:
            repeated = record.pending and record.pending.release.round == number and self._course.terms.noise
            cost = record.repeated_cost + (self._course.cost(number) if repeated else 0)
            self._run.note(pending=Pending(release=self._release), repeated_cost=cost)

    def _choose_release(self, number: int, attempt: int, superseded: bool) -> Release:
        """The same release again if it can still be finished, since that costs the farms nothing."""
        record, terms, calls = self._run.record, self._course.terms, self._calls
        pending = record.pending if record.pending and record.pending.release.round == number else None
        # Without noise, the first sum settles the cohort for good, so a missing farm is worth waiting for.
        exact = terms.noise is None and self._course.plan.recipe.sample == 1
        fixed = (pending and pending.summed) or (record.summed if exact else None)
        wanted = (record.summed if exact else None) or tuple(self._course.sampled(number, record.members))
        awaited = fixed or (tuple(pending.release.cohort) if pending else wanted)
        calls.offer(wanted)
        enough = len(awaited) if fixed or (exact and attempt <= 1) else terms.threshold(len(awaited))
        calls.wait_for(awaited, enough)
        ready = calls.ready & set(wanted)
        if len(ready) < terms.quorum:
            raise Aborted(
                f"Only {len(ready)} farms are ready, and the quorum is {terms.quorum}.{calls.causes()}"
            )
        self._all_or_nothing = attempt < _ATTEMPTS - 1 if fixed else exact and attempt == 0
        if pending and not superseded:
            self._asked = ready & set(pending.summed or pending.release.cohort)
            if len(self._asked) >= len(pending.summed or ()) and len(self._asked) >= terms.threshold(
                len(pending.release.cohort)
            ):
                return pending.release
        self._asked = ready
        return Release(
            run=record.offer.run,
            round=number,
            generation=pending.release.generation + 1 if pending else 0,
            cohort={name: record.offer.roster[name] for name in sorted(ready)},
        )
