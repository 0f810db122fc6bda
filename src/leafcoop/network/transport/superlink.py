"""Flower's SuperLink, with its state in memory and no port of its own, and the requests pending in it.

Its control routes have no login, so not even this machine's other users are given a way to them: it is called
as an ASGI application, by the gateway alone. Messages go straight into its state, as Flower's InMemoryGrid
does it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx
from flwr.app import Message, Metadata
from flwr.common.constant import HEARTBEAT_PATIENCE, NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.constant import NOOP_FEDERATION_ID, NodeStatus, TaskType
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.superlink.main import create_app

from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.transport import chunks, flower_internals
from leafcoop.network.transport.protocol import NoReply

FLEET_PREFIX = "/v1/fleet/"
_TTL = 365 * 86400.0  # deadlines are kept here instead, on a clock that cannot be set
_CHECK_SECONDS = 0.5


@dataclass
class PendingRequest:
    """A message to a farm, until it is answered or given up. A farm has one at a time."""

    farm: str
    max_reply: int
    header: Message
    object_ids: frozenset[str]
    deliveries: int = 0
    delivered: bool = False
    confirmed: bool = False
    reply: ObjectTree | None = None
    session: str = ""
    awaited: set[str] = field(default_factory=set)
    arrived: set[str] = field(default_factory=set)
    reply_bytes: int = 0
    outcome: asyncio.Future[bytes | NoReply] = field(default_factory=asyncio.Future)

    @property
    def message_id(self) -> str:
        return self.header.metadata.message_id


class SuperLink:
    def __init__(self, hub: HubFolder) -> None:
        app = create_app()
        self._hub = hub
        self._state = flower_internals.configure_superlink(app)
        self._client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://superlink")
        self._run = self._task = 0
        self._polls: dict[str, asyncio.Future[bool]] = {}
        self.pending: dict[str, PendingRequest] = {}
        self.lock = asyncio.Lock()
        """Held for any use of Flower's state or change to a request, since Flower works in other threads."""

    async def online(self) -> set[str]:
        async with self.lock:
            keys = self.online_keys()
        return {
            name
            for name, farm_record in self._hub.farm_records().items()
            if farm_record.node_key in keys and not farm_record.revoked
        }

    async def send(
        self,
        farm: str,
        message: bytes,
        ask: str,
        seconds: float,
        max_reply: int,
        eof: Callable[[], Awaitable[None]],
    ) -> bytes | NoReply:
        """The farm's reply, unless `eof()` returns first. Messages with the same `ask` share their chunks."""
        deadline = time.monotonic() + seconds
        async with self.lock:
            if earlier := self.pending.get(farm):
                self.resolve(earlier, NoReply("was asked something else"))
            if failure := self._failure(farm, deadline):
                return failure
            request = self._post(farm, message, ask, max_reply)
        del message  # the object store has a copy, and the wait may be long
        cancelled = asyncio.ensure_future(eof())
        try:
            while not (request.outcome.done() or cancelled.done()):
                timeout = min(_CHECK_SECONDS, deadline - time.monotonic())
                if not await _wait_any(request.outcome, cancelled, timeout):
                    async with self.lock:
                        if failure := self._failure(farm, deadline):
                            self.resolve(request, failure)
        finally:
            cancelled.cancel()
            async with self.lock:
                self.resolve(request, NoReply("is no longer waited for"))
        return request.outcome.result()

    async def poll(self, farm: str, seconds: float, disconnected: asyncio.Future[Any]) -> bool:
        """Long-poll for a message for the farm. False if a later poll has replaced this one."""
        self._end_poll(farm, False)
        if farm in self.pending:
            return True
        poll = self._polls[farm] = asyncio.Future[bool]()
        await _wait_any(poll, disconnected, seconds)
        if self._polls.get(farm) is poll:
            self._end_poll(farm, True)
        return poll.result()

    async def call(self, route: str, headers: Mapping[str, str], body: bytes) -> httpx.Response:
        self._keep_running()
        headers = {**headers, "content-type": PROTOBUF_MEDIA_TYPE}
        return await self._client.post(FLEET_PREFIX + route, headers=headers, content=body)

    def node(self, key: str) -> int | None:
        return self._state.get_node_id_by_public_key(key.encode())

    def reset_node(self, key: str) -> None:
        """Let this key's SuperNode activate now. Flower would refuse it until its last process timed out."""
        if node := self.node(key):
            self._state.deactivate_node(node)
        else:
            self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), 0)

    def keep_online(self, node: int, seconds: float) -> None:
        self._state.acknowledge_node_heartbeat(node, seconds / HEARTBEAT_PATIENCE)

    def online_keys(self) -> set[str]:
        return {node.public_key.decode() for node in self._state.get_node_info(statuses=[NodeStatus.ONLINE])}

    def requeue(self, request: PendingRequest) -> None:
        self._state.delete_messages({request.message_id})
        request.delivered, request.header.metadata.delivered_at = False, ""
        self._state.store_message_ins(request.header)

    def end_upload(self, request: PendingRequest) -> None:
        flower_internals.end_push_session(self._state, request.session)

    def resolve_if_complete(self, request: PendingRequest) -> None:
        if request.reply is not None and not request.awaited:
            self.resolve(request, chunks.unpack(self._state.object_store, request.reply, request.max_reply))

    def resolve(self, request: PendingRequest, outcome: bytes | NoReply) -> None:
        """Nothing of the request stays in Flower's state, so a late reply has nothing to answer."""
        if not request.outcome.done():
            del self.pending[request.farm]
            self.end_upload(request)
            self._state.delete_messages({request.message_id})
            self._state.object_store.delete(request.message_id)
            if request.reply is not None:
                self._state.object_store.delete(request.reply.object_id)
            request.outcome.set_result(outcome)

    def _post(self, farm: str, data: bytes, ask: str, max_reply: int) -> PendingRequest:
        self._keep_running()
        node = self.node(self._hub.farm_records()[farm].node_key or "")
        assert node
        metadata = Metadata(self._run, "", SUPERLINK_NODE_ID, node, "", ask, time.time(), _TTL, "query")
        header, tree = chunks.store_message(self._state.object_store, metadata, data, ask)
        self._state.store_message_ins(header)
        self.pending[farm] = PendingRequest(farm, max_reply, header, frozenset(chunks.object_ids(tree)))
        self._end_poll(farm, True)
        return self.pending[farm]

    def _end_poll(self, farm: str, current: bool) -> None:
        if poll := self._polls.pop(farm, None):
            poll.set_result(current)

    def _failure(self, farm: str, deadline: float) -> NoReply | None:
        farm_record = self._hub.farm_records().get(farm)
        if farm_record and farm_record.revoked:
            return NoReply("was revoked")
        if not (farm_record and farm_record.node_key):
            return NoReply("is not enrolled")
        if farm_record.node_key not in self.online_keys():
            return NoReply("is offline")
        if time.monotonic() >= deadline:
            return NoReply("did not reply before the deadline")
        return None

    def _keep_running(self) -> None:
        """Messages belong to a run. Ours has no app, and Flower ends it after a minute with no traffic."""
        state = self._state
        if not state.acknowledge_task_heartbeat(self._task):
            self._run = state.create_run(
                None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
            )
            self._task = state.get_run_info(run_ids=[self._run])[0].primary_task_id or 0
            state.claim_task(self._task)
            state.activate_task(self._task)


async def _wait_any(first: asyncio.Future[Any], second: asyncio.Future[Any], seconds: float) -> bool:
    done, _ = await asyncio.wait([first, second], timeout=max(seconds, 0), return_when="FIRST_COMPLETED")
    return bool(done)
