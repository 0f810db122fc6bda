"""A farm's side of every round: farm step, noise, ledger, masks. The same on one computer and on many."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop.data.examples import Examples
from leafcoop.federation.aggregation import (
    PLAIN,
    Release,
    SponsorShares,
    codec_for,
    identity_of,
    read_request,
    session_for,
)
from leafcoop.federation.checkpoints import Checkpoint, Checkpoints
from leafcoop.federation.compression import compressor_for
from leafcoop.federation.round import OWN
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.privacy.fixed_point import FixedPointCodec, flatten
from leafcoop.privacy.ledger import Entry, Ledger
from leafcoop.privacy.secure_aggregation import FarmSide, Refused, farm_side
from leafcoop.sums import Arrays, add_prefix, strip_prefix


@dataclass
class Memory:
    """It holds the arrays from before its latest round too, so that a retry of that round starts alike."""

    arrays: Arrays = field(default_factory=dict)
    store: Checkpoints | None = None
    _saves: int = 0

    @classmethod
    def kept_in(cls, store: Checkpoints) -> "Memory":
        latest = store.load()
        return cls(latest.state, store, latest.finished)

    def before(self, number: int) -> Arrays:
        is_later = "round" in self.arrays and number > self.arrays["round"][0]
        return strip_prefix("after" if is_later else "before", self.arrays)

    def keep(self, number: int, changed: Arrays) -> None:
        before = self.before(number)
        # One computer never retries a round.
        earlier = add_prefix("before", before) if self.store else {}
        self.arrays = {"round": np.array([number]), **earlier, **add_prefix("after", {**before, **changed})}
        if self.store:
            self._saves += 1
            self.store.save(Checkpoint(self._saves, self.arrays))


@dataclass
class _Attempt:
    side: FarmSide
    entry: Entry
    upload: Callable[[], bytes]


@dataclass(frozen=True)
class NetworkContext:
    """What binds a farm whose hub is on another computer."""

    ledger: Ledger
    run: str
    roster: Mapping[str, bytes]
    """The signing keys that this farm trusts."""
    offer: bytes = b""
    phones: SponsorShares | None = None
    """For a run that takes them."""


def check_schedule(schedule: RoundSchedule, networked: NetworkContext) -> None:
    """Refuse a run, before any of it, that the farm's limits or its budget do not allow."""
    networked.ledger.limits.check(schedule.privacy)
    costs = {each.name: schedule.cost(number) for number, each in enumerate(schedule.rounds)}
    networked.ledger.check_run(networked.run, schedule.unit, costs)


@dataclass
class FarmClient:
    name: str
    examples: Examples
    schedule: RoundSchedule
    key: Ed25519PrivateKey
    networked: NetworkContext | None = None
    memory: Memory = field(default_factory=Memory)
    _attempt: _Attempt | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.networked:
            check_schedule(self.schedule, self.networked)

    @property
    def ledger(self) -> Ledger | None:
        return self.networked.ledger if self.networked else None

    def answer(self, stage: str, message: bytes) -> bytes:
        attempt, self._attempt = self._attempt, None  # so that a refusal ends the attempt
        if stage == ("keys" if self.schedule.privacy.masked else PLAIN):
            return self._begin(message)
        if attempt is None:
            raise Refused(f"{self.name} is not in a sum that has reached the stage '{stage[:20]}'.")
        reply = self._continue(attempt, stage, message)
        self._attempt = None if stage == "unmask" else attempt
        return reply

    def _begin(self, request: bytes) -> bytes:
        release, sent = read_request(self.schedule, request)
        privacy, number, networked = self.schedule.privacy, release.round, self.networked
        if networked and (release.run != networked.run or release.cohort.items() - networked.roster.items()):
            raise Refused("The request is for another run, or names a farm or key that was not in the offer.")
        if self.schedule.rounds[number].at_hub:
            raise Refused("That round is the hub's own.")
        if len(release.cohort) < privacy.quorum:
            raise Refused(
                f"{len(release.cohort)} farms are invited, and the run's quorum is {privacy.quorum}."
            )
        shares = networked.phones if networked else None
        codec = codec_for(self.schedule, release, shares, [self.name])
        identity = identity_of(self.schedule, networked.offer if networked else b"", request)
        entry = Entry(
            id=identity,
            run=release.run,
            round=self.schedule.rounds[number].name,
            unit=self.schedule.unit,
            cost=self.schedule.cost(number),
            run_cost=self.schedule.total_cost,
            invited=frozenset(release.cohort),
            own_noise=self.schedule.unit != privacy.unit,
            phones=release.phones,
            judged=shares.judged if shares else None,
            newcomers=release.newcomers or 0,
        )

        def upload() -> bytes:
            if self.ledger:
                return self.ledger.release(entry, lambda: self._encoded(release, sent, codec))
            return self._encoded(release, sent, codec)

        if not privacy.masked:
            return upload()
        if self.ledger:
            self.ledger.check(entry)
        side = farm_side(session_for(self.schedule, release, identity, shares), self.name, self.key)
        self._attempt = _Attempt(side, entry, upload)
        return side.advertise()

    def _continue(self, attempt: _Attempt, stage: str, message: bytes) -> bytes:
        side = attempt.side
        if stage == "shares":
            return side.share(message)
        if stage == "upload":
            return side.upload(message, np.frombuffer(attempt.upload(), "<u8"))
        if stage == "confirm":
            reply = side.confirm(message)
            if self.ledger:
                self.ledger.check_cohort(attempt.entry, side.survivors)
            return reply
        if stage == "unmask":
            reply = side.unmask(message)
            if self.ledger:
                self.ledger.fix_cohort(attempt.entry, side.survivors)
            return reply
        raise Refused(f"There is no stage '{stage[:20]}' in a masked sum.")

    def _encoded(self, release: Release, sent: Arrays, codec: FixedPointCodec) -> bytes:
        number, invited = release.round, len(release.cohort)
        current, memory = self.schedule.rounds[number], self.memory.before(number)
        result = current.farm_step(self.examples, {**sent, **add_prefix(OWN, memory)})
        vector = flatten({name: result[name] for name in current.shapes}, current.shapes)
        remembered = strip_prefix(OWN, result)
        if not self.schedule.sends_floats:
            upload = codec.encode(vector, invited).astype("<u8").tobytes()
        elif compressor := compressor_for(self.schedule, number):
            codec.check(vector, invited)
            change = vector[: compressor.length] + memory.get("unsent", 0)
            packed = compressor.pack(change)
            remembered["unsent"] = (change - compressor.unpack(packed)).astype(np.float32)
            upload = packed + vector[compressor.length :].astype("<f4").tobytes()
        else:
            codec.check(vector, invited)
            upload = vector.astype("<f4").tobytes()
        if remembered:
            self.memory.keep(number, remembered)
        return upload
