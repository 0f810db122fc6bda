"""The hub's side of one sum: its request, and the collection of the uploads over any transport."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import safetensors.numpy
from pydantic import Field
from safetensors import SafetensorError

from leafcoop.errors import LeafcoopError
from leafcoop.federation.compression import compressor_for
from leafcoop.federation.divergence import in_range
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.privacy.fixed_point import FixedPointCodec, length_of, unflatten
from leafcoop.privacy.phones.changes import Sponsors
from leafcoop.privacy.phones.uploads import PhoneSum
from leafcoop.privacy.secure_aggregation import STAGES, Aborted, HubSide, Refused, Session, hub_side
from leafcoop.records import Extended
from leafcoop.sums import Array, Arrays, add_prefix, check_shapes, strip_prefix

PLAIN = "plain"
"""The only stage of a sum without masks."""


class Release(Extended):
    """One sum. Asking again with the same release and arrays is a retry; any change is a new release."""

    later = ("phones", "newcomers")
    run: str = Field(max_length=64)
    round: int = Field(ge=0)
    generation: int = Field(default=0, ge=0)
    """Raised when a release can no longer be finished and has to be paid for again."""
    cohort: dict[str, bytes]
    """The invited farms and their signing keys."""
    phones: PhoneSum | None = None
    newcomers: int | None = Field(default=None, ge=0)
    """How many of them some farm has never been summed with. They cannot unmask by themselves."""


class PhoneShares(Protocol):
    """One party's shares of the phones' values: the hub's, or a sponsor's."""

    def codec(self, base: FixedPointCodec, phones: PhoneSum, farms: Collection[str]) -> FixedPointCodec:
        """One that adds the shares for the phones of these farms."""

    def spare(self, phones: PhoneSum) -> int:
        """How many values that codec adds to the length of the sum."""


class SponsorShares(PhoneShares, Protocol):
    def judged(self, phones: PhoneSum, farms: Collection[str]) -> Sponsors:
        """Those whose phones this farm checks against its ledger."""


def codec_for(
    schedule: RoundSchedule, release: Release, shares: PhoneShares | None, farms: Collection[str]
) -> FixedPointCodec:
    codec = schedule.codec(release.round, len(release.cohort))
    if release.phones is None:
        return codec
    if shares is None or release.round:
        raise Refused("This sum takes no phones.")
    return shares.codec(codec, release.phones, farms)


def write_request(release: Release, sent: Arrays) -> bytes:
    header = np.frombuffer(release.model_dump_json().encode(), np.uint8)
    arrays = {name: np.ascontiguousarray(array) for name, array in add_prefix("sent", sent).items()}
    return safetensors.numpy.save({"release": header, **arrays})


def read_request(schedule: RoundSchedule, request: bytes) -> tuple[Release, Arrays]:
    """Every check is independent of the farm's photos, so that a refusal says nothing about them."""
    try:
        arrays = safetensors.numpy.load(request)
        release, sent = Release.model_validate_json(arrays["release"].tobytes()), strip_prefix("sent", arrays)
        check_shapes(sent, schedule.rounds[release.round].reads)
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise Refused(f"The hub's request does not fit the run: {str(error)[:300]}") from None
    for name, array in sent.items():
        if array.dtype not in (np.float32, np.float64):
            raise Refused(f"The hub sent '{name}' as {array.dtype}, not as floats.")
        if not in_range({name: array}):
            raise Refused(f"The hub sent '{name}' with values that are out of range or not numbers.")
    return release, sent


def identity_of(schedule: RoundSchedule, offer: bytes, request: bytes) -> bytes:
    """Farms that were told different things cannot be in one sum. `offer` is whatever else they were told."""
    parts = *(each.model_dump_json().encode() for each in (schedule.plan, schedule.privacy)), offer, request
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def length_in(schedule: RoundSchedule, release: Release, shares: PhoneShares | None) -> int:
    spare = shares.spare(release.phones) if shares and release.phones else 0
    return length_of(schedule.rounds[release.round].shapes) + spare


def session_for(
    schedule: RoundSchedule, release: Release, identity: bytes, shares: PhoneShares | None = None
) -> Session:
    length, invited = length_in(schedule, release, shares), len(release.cohort)
    bits = schedule.codec(release.round, invited).bits
    threshold, colluders = (
        schedule.privacy.threshold(invited, release.newcomers or 0),
        schedule.privacy.colluders,
    )
    return Session(identity, release.cohort, threshold, length, bits, colluders)


class Exchange(Protocol):
    def ask(self, stage: str, messages: Mapping[str, bytes]) -> Iterable[tuple[str, bytes]]:
        """Send each farm its message, and yield the replies of those that answer."""

    def reject(self, farm: str, cause: Refused) -> None:
        """The farm's reply was refused, and the sum goes on without it."""


@dataclass(frozen=True)
class Sum:
    total: Arrays
    farms: frozenset[str]


def collect(
    schedule: RoundSchedule,
    release: Release,
    sent: Arrays,
    exchange: Exchange,
    offer: bytes = b"",
    shares: PhoneShares | None = None,
) -> Sum:
    """The sum over the farms that stayed, or `Aborted`."""
    request = write_request(release, sent)
    messages = dict.fromkeys(release.cohort, request)
    if schedule.privacy.masked:
        hub = hub_side(session_for(schedule, release, identity_of(schedule, offer, request), shares))
        vector, farms = _masked(hub, messages, exchange)
    else:
        vector, farms = _plain(schedule, release, messages, exchange)
    vector = codec_for(schedule, release, shares, farms).decode(vector)
    return Sum(unflatten(vector, schedule.rounds[release.round].shapes), farms)


def _masked(hub: HubSide, messages: Mapping[str, bytes], exchange: Exchange) -> tuple[Array, frozenset[str]]:
    for stage in STAGES:
        for farm, reply in exchange.ask(stage, messages):
            try:
                hub.receive(farm, reply)
            except Refused as cause:
                exchange.reject(farm, cause)
        messages = hub.advance()
    assert hub.total is not None
    return hub.total, hub.survivors


def _plain(
    schedule: RoundSchedule, release: Release, messages: Mapping[str, bytes], exchange: Exchange
) -> tuple[Array, frozenset[str]]:
    """Summed in fixed point like a masked sum, so that the order of the replies changes no bit."""
    total, farms = np.zeros(length_of(schedule.rounds[release.round].shapes), np.uint64), set()
    for farm, reply in exchange.ask(PLAIN, messages):
        try:
            if farm in farms or farm not in messages:
                raise Refused("It was not asked, or has already answered.")
            total += _steps(schedule, release, reply)
            farms.add(farm)
        except (LeafcoopError, ValueError) as cause:
            exchange.reject(farm, Refused(str(cause)))
    if len(farms) < schedule.privacy.quorum:
        raise Aborted(f"Only {len(farms)} farms uploaded, and the quorum is {schedule.privacy.quorum}.")
    return total, frozenset(farms)


def _steps(schedule: RoundSchedule, release: Release, reply: bytes) -> Array:
    length = length_of(schedule.rounds[release.round].shapes)
    compressor = compressor_for(schedule, release.round)
    packed, loose = (compressor.size, length - compressor.length) if compressor else (0, length)
    if len(reply) != (size := packed + loose * (4 if schedule.sends_floats else 8)):
        raise Refused(f"{len(reply)} bytes came, not {size}.")
    if not schedule.sends_floats:
        return np.frombuffer(reply, "<u8")
    vector = np.frombuffer(reply, "<f4", offset=packed).astype(float)
    vector = np.concatenate([compressor.unpack(reply[:packed]), vector]) if compressor else vector
    return schedule.codec(release.round, len(release.cohort)).encode(vector, len(release.cohort))
