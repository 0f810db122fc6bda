"""One round's sum over the network, with its retries. Each farm's ledger decides which it accepts."""

from collections.abc import Collection, Iterator, Mapping

from leafcoop.data.examples import Examples
from leafcoop.federation.aggregation import PLAIN, Release, Sum, collect, length_in
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.network import transport
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.phones.summing import HubPhones
from leafcoop.network.hub.run_record import Pending
from leafcoop.network.messages import MAX_HEADER, Question
from leafcoop.network.phones.layout import layout_of
from leafcoop.network.photo_transfer import PhotoReceiver
from leafcoop.privacy.secure_aggregation import MAX_COMPLETE, Aborted, Refused
from leafcoop.sums import Arrays

_ATTEMPTS = 6
_SMALL_REPLY = 64_000


class NetworkAggregator:
    def __init__(self, schedule: RoundSchedule, connections: FarmConnections, *, phones: bool = True) -> None:
        self._schedule, self._connections, self._run = schedule, connections, connections.run
        self._release = Release(run="", round=0, cohort={})
        self._phones = HubPhones(
            connections, layout_of(self._run.offer, schedule), None if phones else "chosen"
        )
        self._asked: set[str] = set()
        self._all_or_nothing = False
        self._survivors: tuple[str, ...] = ()

    def collect(self, number: int, sent: Arrays) -> Sum:
        connections, superseded = self._connections, False
        for attempt in range(_ATTEMPTS):
            self._release = self._choose_release(number, attempt, superseded)
            connections.faults.clear()
            try:
                offer = self._run.offer.as_bytes()
                summed = collect(self._schedule, self._release, sent, self, offer, self._phones)
            except Aborted as error:
                cause, faults = error, set(connections.faults.values())
                if faults <= {"refused"}:  # asking again would change nobody's mind
                    if not self._can_go_on_without(connections.faults.keys()):
                        break
                    connections.refusing |= connections.faults.keys()
                superseded = "superseded" in faults
                connections.tell(f"Trying round {number + 1} again: {error}")
            else:
                if not (number or self._phones.accepts(self._release.phones, summed)):
                    cause = Aborted("The phones' uploads did not add up.")
                    connections.tell(f"Trying round 1 again: {cause}")
                    continue
                farms = tuple(sorted(summed.farms))
                self._run.update(summed=farms, **({} if number else {"in_first_sum": farms}))
                connections.mark_returned(set(farms) - connections.faults.keys())
                return summed
        raise Aborted(f"Round {number + 1} could not be summed. {cause}{connections.causes()}")

    def handed_over(self) -> dict[str, Examples]:
        connections, offer = self._connections, self._run.offer
        senders = set(filter(self._schedule.asks_photos_of, self._run.record.members))
        ready, receiver, handed = connections.wait_for(senders, len(senders)), PhotoReceiver(offer), {}
        connections.set_stage("receiving photos")
        questions = dict.fromkeys(sorted(ready), (Question(kind="photos", offer=offer.digest()), b""))
        for name, body in sorted(connections.ask(questions, transport.MAX_MESSAGE - MAX_HEADER)):
            try:
                handed[name] = receiver.add(body)
            except Refused as cause:
                self.reject(name, cause)
        if not handed:
            raise Aborted(f"No farm handed over photos.{connections.causes()}")
        return handed

    def ask(self, stage: str, messages: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
        connections, rounds = self._connections, self._schedule.rounds
        number, size = self._release.round, _SMALL_REPLY
        if stage in ("upload", PLAIN):
            size += 8 * length_in(self._schedule, self._release, self._phones)
            self._commit()
        elif stage == "confirm":
            self._survivors = tuple(sorted(messages))
        elif stage == "unmask":
            pending = Pending(release=self._release, summed=self._survivors)
            self._run.update(pending=pending, summed=self._survivors)
        connections.set_stage(f"round {number + 1} of {len(rounds)} ({rounds[number].name}): {stage}")
        question = Question(kind="sum", offer=self._run.offer.digest(), stage=stage)
        questions = {name: (question, messages[name]) for name in messages if name in self._asked}
        yield from connections.ask(questions, size)
        lost = [name for name, how in connections.faults.items() if how in ("silent", "restarted")]
        if lost and self._all_or_nothing and stage not in ("confirm", "unmask"):
            raise Aborted(f"{', '.join(lost)} dropped out at the {stage} stage, and may come back.")

    def reject(self, farm: str, cause: Refused) -> None:
        self._connections.mark_dropped(farm, "refused", str(cause))
        self._connections.refusing.add(farm)

    def _can_go_on_without(self, refusing: Collection[str]) -> bool:
        """A ring without them has no gaps, and members that send nothing exact only raised the threshold."""
        membership = self._run.offer.membership
        is_inexact = membership is not None and not membership.exact(refusing)
        return bool(refusing) and (is_inexact or len(self._release.cohort) > MAX_COMPLETE)

    def _commit(self) -> None:
        """Until farms have accepted a new release, the old one can still be finished for free."""
        pending, number = self._run.record.pending, self._release.round
        if pending is None or pending.release != self._release:
            repeated = pending and pending.release.round == number and self._schedule.privacy.noise
            cost = self._run.record.repeated_cost + (self._schedule.cost(number) if repeated else 0)
            self._run.update(pending=Pending(release=self._release), repeated_cost=cost)

    def _choose_release(self, number: int, attempt: int, superseded: bool) -> Release:
        """The same release again if it can still be finished, since that costs the farms nothing."""
        record, privacy, connections = self._run.record, self._schedule.privacy, self._connections
        pending = record.pending if record.pending and record.pending.release.round == number else None
        # Without noise, the first sum settles the cohort for good, so a missing farm is worth waiting for.
        exact = privacy.noise is None and self._schedule.plan.recipe.sample == 1
        fixed = (pending and pending.summed) or (record.summed if exact else None)
        wanted = (record.summed if exact else None) or tuple(self._schedule.sampled(number, record.members))
        awaited = fixed or (tuple(pending.release.cohort) if pending else wanted)
        connections.send_offer(wanted)
        enough = len(awaited) if fixed or (exact and attempt <= 1) else privacy.enough(len(awaited))
        connections.wait_for(awaited, enough)
        ready = connections.ready & set(wanted)
        if len(ready) < privacy.quorum:
            raise connections.below_quorum(len(ready))
        self._all_or_nothing = attempt < _ATTEMPTS - 1 if fixed else exact and attempt == 0
        if pending and not superseded and self._phones.allows(pending.release.phones):
            self._asked = ready & set(pending.summed or pending.release.cohort)
            cohort = pending.release.cohort
            needed = max(
                len(pending.summed or ()), privacy.enough(len(cohort), pending.release.newcomers or 0)
            )
            if len(self._asked) >= needed:
                return pending.release
        self._asked = ready
        generation = pending.release.generation + 1 if pending else 0
        if superseded:  # perhaps by a release of this round from before the pending one
            generation = max(generation, self._release.generation + 1)
        return Release(
            run=record.offer.run,
            round=number,
            generation=generation,
            cohort={name: record.offer.roster[name] for name in sorted(ready)},
            newcomers=record.newcomers(ready) or None,
            phones=None if number else self._phones.choose(ready),
        )
