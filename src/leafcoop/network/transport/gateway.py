"""The child process of `hub serve`, and its HTTP gateway: enrolment, then fleet routes and encoders."""

import asyncio
import re
import time
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from email.utils import formatdate
from http import HTTPStatus
from pathlib import Path
from typing import Any

from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_HEADER, TIMESTAMP_TOLERANCE
from flwr.proto import fleet_pb2, message_pb2
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import bytes_to_public_key, verify_signature
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.types import Receive, Scope, Send

from leafcoop.errors import LeafcoopError
from leafcoop.network.documents import first_fault
from leafcoop.network.enrolment import AccessDenied, Application
from leafcoop.network.hub.encoders import HubEncoders
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.requests import ROUTES
from leafcoop.network.transport import chunks, protocol
from leafcoop.network.transport.control import ControlServer
from leafcoop.network.transport.ipc import Kind, Parent
from leafcoop.network.transport.protocol import NoReply
from leafcoop.network.transport.superlink import FLEET_PREFIX, PendingRequest, SuperLink
from leafcoop.network.transport.tls_listener import TlsListener

_MAX_APPLICATION = 4096
_MAX_DELIVERIES = 5
_RECONNECT_SECONDS = 10.0
_ENCODER_PATH = re.compile(protocol.ENCODER_ROUTE.encode() + rb"([0-9a-f]{64})(?:/([a-z_.]+))?")
_AUTH_HEADERS = FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER, TIMESTAMP_HEADER


def main(parent: Parent, folder: str) -> None:
    async def serve(hub: HubFolder) -> None:
        hub.farm_records()  # a damaged list of farms stops the hub now, not at the first request
        superlink = SuperLink(hub)
        listener = TlsListener(Gateway(hub, Fleet(superlink)), hub)
        async with ControlServer(superlink).serving(hub.path / protocol.FOLDER):
            parent.send(Kind.READY)
            await listener.serve()

    try:
        asyncio.run(serve(HubFolder.open(Path(folder))))
    except LeafcoopError as error:
        parent.exit(Kind.FAILED, str(error))


class HttpError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class FleetCall:
    """One HTTP request from an authenticated farm."""

    farm: str
    key: str
    route: str
    headers: Mapping[str, str]
    body: bytes
    disconnected: asyncio.Future[Any]


class Gateway:
    """An ASGI application. A path is looked up whole, as it was sent, and is never passed on."""

    def __init__(self, hub: HubFolder, fleet: "Fleet") -> None:
        self._hub = hub
        self._fleet = fleet
        self._encoders = HubEncoders(hub.path)
        self._requests = {route.encode(): answer for route, answer in ROUTES.items()}
        self._routes = {(FLEET_PREFIX + route).encode(): route for route in fleet.routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except ClientDisconnect:
            return
        except HttpError as error:
            response = JSONResponse({"cause": str(error)}, error.status)
        except AccessDenied as error:
            response = JSONResponse({"cause": str(error), "turned_away": True}, HTTPStatus.FORBIDDEN)
        except LeafcoopError as error:
            print(error, flush=True)
            cause = "The hub cannot use its list of farms."
            response = JSONResponse({"cause": cause}, HTTPStatus.SERVICE_UNAVAILABLE)
        response.headers["date"] = formatdate(usegmt=True)  # farms sign by the hub's clock
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        if request.method == "GET" and (asked := _ENCODER_PATH.fullmatch(request.scope["raw_path"])):
            request.state.authenticated(self._hub.enrolled_farm(self._verified_key(request)))
            return await self._encoder(asked[1].decode(), (asked[2] or b"").decode())
        path = request.scope["raw_path"] if request.method == "POST" else None
        if path == protocol.ENROL_ROUTE.encode():
            return await self._enrol(await _body(request, _MAX_APPLICATION))
        if path in self._requests:
            key = self._verified_key(request)
            body = await _body(request, _MAX_APPLICATION)
            answer = await asyncio.to_thread(self._requests[path], self._hub, key, body)
            return Response(answer, media_type="application/json")
        if path not in self._routes:
            raise HttpError(HTTPStatus.NOT_FOUND, "This hub has no such route.")
        key = self._verified_key(request)
        farm = self._hub.enrolled_farm(key)
        request.state.authenticated(farm)
        body = await _body(request, protocol.MAX_BODY)
        headers = {name: request.headers[name] for name in _AUTH_HEADERS}
        disconnected = asyncio.ensure_future(request.receive())  # after the body, only a disconnect is left
        call = FleetCall(farm, key, self._routes[path], headers, body, disconnected)
        try:
            self._hub.enrolled_farm(key)  # reading the body, or a long poll, leaves time for a revocation
            content = await self._fleet.serve(call)
            self._hub.enrolled_farm(key)
        finally:
            disconnected.cancel()
        return Response(content, media_type=PROTOBUF_MEDIA_TYPE)

    async def _encoder(self, digest: str, name: str) -> Response:
        """The manifest, or the asked range of a file that it lists."""
        held = await asyncio.to_thread(self._encoders.find, digest)
        if held and not name:
            return JSONResponse(held.manifest.model_dump())
        if held and name in held.manifest.files:
            return FileResponse(held.folder / name, media_type="application/octet-stream")
        raise HttpError(HTTPStatus.NOT_FOUND, "This hub has no such encoder or file.")

    async def _enrol(self, body: bytes) -> Response:
        try:
            application = Application.model_validate_json(body)
        except ValidationError as error:
            raise AccessDenied(
                f"The hub cannot read this application ({first_fault(error)}). Use the hub's version."
            ) from None
        return JSONResponse({"farm": await asyncio.to_thread(self._hub.admit, application)})

    def _verified_key(self, request: Request) -> str:
        """The key that signed the request. It is Flower's own check, made before the body is read."""
        try:
            key, signature, stamp = (request.headers[name] for name in _AUTH_HEADERS)
            pem = b64decode(key).decode()
            if not any(farm_record.node_key == pem for farm_record in self._hub.farm_records().values()):
                raise AccessDenied(
                    "The hub does not know this farm's key. Ask its coordinator for a new invitation."
                )
            if not verify_signature(bytes_to_public_key(pem.encode()), stamp.encode(), b64decode(signature)):
                raise ValueError
            age = time.time() - datetime.fromisoformat(stamp).timestamp()
        except (KeyError, ValueError):
            raise HttpError(HTTPStatus.UNAUTHORIZED, "This request is not signed by a farm.") from None
        if not -SYSTEM_TIME_TOLERANCE < age < TIMESTAMP_TOLERANCE - protocol.TRANSFER_SECONDS:
            raise HttpError(HTTPStatus.TOO_EARLY, "The clocks of the farm and the hub disagree.")
        return pem


class Fleet:
    """The routes of Flower's Fleet API that an enrolled farm may call.

    SuperLink lets any node fetch, delete or answer any message that it can name, with a reply of any size.
    Here a farm touches only its own pending request. A SuperNode does one thing at a time, so its calls also
    show when a message has been lost.
    """

    def __init__(self, superlink: SuperLink) -> None:
        self._superlink = superlink
        self.routes = {
            "activate-node": self._activate,
            "deactivate-node": self._forward,
            "send-node-heartbeat": self._heartbeat,
            "get-run": self._forward,
            "pull-messages": self._pull_message,
            "pull-object": self._pull_object,
            "confirm-message-received": self._confirm,
            "push-messages": self._push_reply,
            "push-object": self._push_object,
        }

    async def serve(self, call: FleetCall) -> bytes:
        try:
            request: Any = PROTOBUF_REQUEST_TYPES["POST", FLEET_PREFIX + call.route].FromString(call.body)
        except DecodeError:
            raise HttpError(HTTPStatus.BAD_REQUEST, "This is not a request of Flower 1.42.") from None
        if hasattr(request, "node"):
            async with self._superlink.lock:
                if request.node.node_id != self._superlink.node(call.key):
                    raise HttpError(HTTPStatus.UNAUTHORIZED, "The hub has restarted.")
                # Any request is a sign of life, so a full link cannot starve the heartbeats.
                self._superlink.keep_online(request.node.node_id, protocol.OFFLINE_SECONDS)
                if call.route == "pull-messages":
                    self._redeliver_or_fail(call.farm, "lost the message or its reply")
        if call.route == "pull-messages" and not await self._long_poll(call, request.node.node_id):
            return b""
        async with self._superlink.lock:
            try:
                return await self.routes[call.route](call, request)
            except (chunks.Malformed, chunks.TooLarge) as error:
                pending, cause = self._pending_for(call), "sent a malformed reply"
                if isinstance(error, chunks.TooLarge):
                    cause = f"sent a reply of over {pending.max_reply:,} bytes"
                self._superlink.resolve(pending, NoReply(cause))
                raise HttpError(HTTPStatus.CONFLICT, f"This farm {cause}.") from None

    async def _long_poll(self, call: FleetCall, node: int) -> bool:
        current = await self._superlink.poll(call.farm, protocol.LONG_POLL_SECONDS, call.disconnected)
        if current and call.disconnected.done():
            async with self._superlink.lock:
                if call.key in self._superlink.online_keys():
                    self._superlink.keep_online(node, _RECONNECT_SECONDS)
            return False
        return current

    async def _forward(self, call: FleetCall, request: object = None) -> bytes:
        response = await self._superlink.call(call.route, call.headers, call.body)
        if not response.is_success:
            raise HttpError(response.status_code, f"SuperLink refused: {response.text[:200]}")
        return response.content

    async def _activate(self, call: FleetCall, request: fleet_pb2.ActivateNodeRequest) -> bytes:
        self._superlink.reset_node(call.key)
        self._redeliver_or_fail(call.farm, "restarted, and lost the message")
        return await self._heartbeat(call, request)

    async def _heartbeat(self, call: FleetCall, request: object) -> bytes:
        """The hub decides how long to wait for a farm, whatever interval the farm names."""
        response = await self._forward(call)
        self._superlink.keep_online(self._superlink.node(call.key) or 0, protocol.OFFLINE_SECONDS)
        return response

    async def _pull_message(self, call: FleetCall, request: fleet_pb2.PullMessagesRequest) -> bytes:
        response = await self._forward(call)
        if fleet_pb2.PullMessagesResponse.FromString(response).messages_list:
            pending = self._pending_for(call)
            pending.delivered = True
            pending.deliveries += 1
        return response

    async def _pull_object(self, call: FleetCall, request: message_pb2.PullObjectRequest) -> bytes:
        if request.object_id not in self._pending_for(call).object_ids:
            raise _cancelled()
        return await self._forward(call)

    async def _confirm(self, call: FleetCall, request: message_pb2.ConfirmMessageReceivedRequest) -> bytes:
        pending = self._pending_for(call)
        if request.message_object_id != pending.message_id:
            raise _cancelled()
        response = await self._forward(call)
        pending.confirmed = True
        return response

    async def _push_reply(self, call: FleetCall, request: fleet_pb2.PushMessagesRequest) -> bytes:
        pending = self._pending_for(call)
        if [m.metadata.reply_to_message_id for m in request.messages_list] != [pending.message_id]:
            raise _cancelled()
        reply, trees = request.messages_list[0], request.message_object_trees
        if [tree.object_id for tree in trees] != [reply.metadata.message_id] or reply.content.items:
            raise chunks.Malformed
        chunks.check_tree(trees[0], pending.max_reply)
        if pending.reply not in (None, trees[0]):  # the same again is a retry
            raise chunks.Malformed
        pending.reply = trees[0]
        self._superlink.end_upload(pending)
        try:
            response = await self._forward(call)
        except HttpError as error:
            raise chunks.Malformed from error
        upload = fleet_pb2.PushMessagesResponse.FromString(response)
        pending.session, pending.awaited = upload.session_id, set(upload.objects_to_push)
        self._superlink.resolve_if_complete(pending)
        return response

    async def _push_object(self, call: FleetCall, request: message_pb2.PushObjectRequest) -> bytes:
        pending = self._pending_for(call)
        if request.object_id in pending.arrived:
            # The farm missed our answer. SuperLink would say no, and the farm would give up the whole reply.
            return bytes(message_pb2.PushObjectResponse(stored=True).SerializeToString())
        if request.object_id not in pending.awaited or request.session_id != pending.session:
            raise _cancelled()
        if pending.reply_bytes + len(request.object_content) > chunks.max_packed_size(pending.max_reply):
            raise chunks.TooLarge
        response = await self._forward(call)
        if not message_pb2.PushObjectResponse.FromString(response).stored:
            self._superlink.resolve(
                pending, NoReply("sent a reply that was malformed, or stalled for minutes")
            )
            return response
        pending.reply_bytes += len(request.object_content)
        pending.awaited.remove(request.object_id)
        pending.arrived.add(request.object_id)
        self._superlink.resolve_if_complete(pending)
        return response

    def _redeliver_or_fail(self, farm: str, cause: str) -> None:
        """The farm is idle, so it has lost what was delivered. No message is ever answered twice."""
        if (pending := self._superlink.pending.get(farm)) and pending.delivered:
            if pending.confirmed or pending.deliveries >= _MAX_DELIVERIES:
                self._superlink.resolve(pending, NoReply(cause))
            else:
                self._superlink.requeue(pending)

    def _pending_for(self, call: FleetCall) -> PendingRequest:
        if pending := self._superlink.pending.get(call.farm):
            return pending
        raise _cancelled()


def _cancelled() -> HttpError:
    return HttpError(HTTPStatus.CONFLICT, "The hub no longer waits for this.")


async def _body(request: Request, limit: int) -> bytes:
    if "transfer-encoding" in request.headers or "content-length" not in request.headers:
        raise HttpError(HTTPStatus.LENGTH_REQUIRED, "A request must state its length.")
    if int(request.headers["content-length"]) > limit:
        raise HttpError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"This request may hold at most {limit:,} bytes."
        )
    try:
        async with asyncio.timeout(protocol.TRANSFER_SECONDS):
            return await request.body()
    except TimeoutError:
        raise HttpError(HTTPStatus.REQUEST_TIMEOUT, "The request came too slowly.") from None
