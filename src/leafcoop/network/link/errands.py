"""Each message from when it is posted until it is answered or given up. A farm has one at a time."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field

from flwr.proto.message_pb2 import ObjectTree

from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.link import parcels
from leafcoop.network.link.superlink import SuperLink
from leafcoop.network.link.terms import Silence

_CHECK_SECONDS = 0.5


@dataclass
class Errand:
    farm: str
    deadline: float
    max_reply: int
    message: ObjectTree = field(default_factory=ObjectTree)
    parts: frozenset[str] = frozenset()
    deliveries: int = 0
    handed_out: bool = False
    received: bool = False
    reply: ObjectTree | None = None
    session: str = ""
    awaited: set[str] = field(default_factory=set)
    arrived: set[str] = field(default_factory=set)
    reply_bytes: int = 0
    outcome: "asyncio.Future[bytes | Silence]" = field(default_factory=asyncio.Future)


class Errands:
    def __init__(self, hub: HubFolder, superlink: SuperLink) -> None:
        self._hub = hub
        self._superlink = superlink
        self._open: dict[str, Errand] = {}
        self._polls: dict[str, asyncio.Future[bool]] = {}
        self.turn = asyncio.Lock()
        """Held for any use of SuperLink or change to an errand, since SuperLink works in other threads."""

    async def online(self) -> set[str]:
        async with self.turn:
            keys = self._superlink.online_keys()
        return {
            name
            for name, farm_record in self._hub.farm_records().items()
            if farm_record.node_key in keys and not farm_record.revoked
        }

    async def post(self, farm: str, message: bytes, ask: str, seconds: float, max_reply: int) -> Errand:
        errand = Errand(farm, time.monotonic() + seconds, max_reply)
        async with self.turn:
            if earlier := self.of(farm):
                self.settle(earlier, Silence("was asked something else"))
            if silence := self._hopeless(errand):
                errand.outcome.set_result(silence)
                return errand
            node = self._superlink.node(self._hub.farm_records()[farm].node_key or "")
            assert node
            errand.message = self._superlink.post(node, message, ask)
            errand.parts = frozenset(parcels.object_ids(errand.message))
            self._open[farm] = errand
            self._end_poll(farm, True)
        return errand

    async def outcome(self, errand: Errand, caller_left: "asyncio.Future[None]") -> bytes | Silence:
        try:
            while not (errand.outcome.done() or caller_left.done()):
                patience = min(_CHECK_SECONDS, errand.deadline - time.monotonic())
                if not await _either(errand.outcome, caller_left, patience):
                    async with self.turn:
                        if silence := self._hopeless(errand):
                            self.settle(errand, silence)
        finally:
            async with self.turn:
                self.settle(errand, Silence("is no longer waited for"))
        return errand.outcome.result()

    async def poll(self, farm: str, seconds: float, farm_left: "asyncio.Future[None]") -> bool:
        """Wait until there is a message for the farm. False if a later poll has replaced this one."""
        self._end_poll(farm, False)
        if self.of(farm):
            return True
        poll = self._polls[farm] = asyncio.Future[bool]()
        await _either(poll, farm_left, seconds)
        if self._polls.get(farm) is poll:
            self._end_poll(farm, True)
        return poll.result()

    def of(self, farm: str) -> Errand | None:
        return self._open.get(farm)

    def settle(self, errand: Errand, outcome: bytes | Silence) -> None:
        """Nothing of the errand stays in SuperLink, so a late reply has nothing to answer."""
        if not errand.outcome.done():
            del self._open[errand.farm]
            self._superlink.end_upload(errand.session)
            self._superlink.forget(errand.message, errand.reply)
            errand.outcome.set_result(outcome)

    def _end_poll(self, farm: str, current: bool) -> None:
        if poll := self._polls.pop(farm, None):
            poll.set_result(current)

    def _hopeless(self, errand: Errand) -> Silence | None:
        farm_record = self._hub.farm_records().get(errand.farm)
        if farm_record and farm_record.revoked:
            return Silence("was revoked")
        if not (farm_record and farm_record.node_key):
            return Silence("is not enrolled")
        if farm_record.node_key not in self._superlink.online_keys():
            return Silence("is offline")
        if time.monotonic() >= errand.deadline:
            return Silence("did not reply before the deadline")
        return None


async def _either(first: Awaitable[object], second: Awaitable[object], seconds: float) -> bool:
    futures = [asyncio.ensure_future(first), asyncio.ensure_future(second)]
    done, _ = await asyncio.wait(futures, timeout=max(seconds, 0), return_when=asyncio.FIRST_COMPLETED)
    return bool(done)
