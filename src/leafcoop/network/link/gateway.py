"""What the farms' port answers: enrolment, and a few fleet routes for keys that have a seat."""

import asyncio
import time
from base64 import b64decode
from datetime import datetime
from email.utils import formatdate
from http import HTTPStatus

from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_HEADER, TIMESTAMP_TOLERANCE
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import bytes_to_public_key, verify_signature
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from leafcoop.errors import LeafcoopError
from leafcoop.network.documents import first_fault
from leafcoop.network.enrolment import Application, TurnedAway
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.link.fleet import Fleet, Refusal, Visit
from leafcoop.network.link.superlink import FLEET
from leafcoop.network.link.terms import ENROL_ROUTE, MAX_BODY, TRANSFER_SECONDS

_MAX_APPLICATION = 4096
_SIGNED = FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER, TIMESTAMP_HEADER


class Gateway:
    """An ASGI application. A path is looked up whole, as it was sent, and is never passed on."""

    def __init__(self, hub: HubFolder, fleet: Fleet) -> None:
        self._hub = hub
        self._fleet = fleet
        self._routes = {(FLEET + route).encode(): route for route in fleet.routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except ClientDisconnect:
            return
        except Refusal as refusal:
            response = JSONResponse({"cause": str(refusal)}, refusal.status)
        except TurnedAway as refusal:
            response = JSONResponse({"cause": str(refusal), "turned_away": True}, HTTPStatus.FORBIDDEN)
        except LeafcoopError as error:
            print(error, flush=True)
            cause = "The hub cannot use its list of farms."
            response = JSONResponse({"cause": cause}, HTTPStatus.SERVICE_UNAVAILABLE)
        response.headers["date"] = formatdate(usegmt=True)  # farms sign by the hub's clock
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        path = request.scope["raw_path"] if request.method == "POST" else None
        if path == ENROL_ROUTE.encode():
            return await self._enrol(await _body(request, _MAX_APPLICATION))
        if path not in self._routes:
            raise Refusal(HTTPStatus.NOT_FOUND, "This hub has no such route.")
        key = self._proved_key(request)
        farm = self._seated(key)
        request.state.recognise(farm)
        body = await _body(request, MAX_BODY)
        headers = {name: request.headers[name] for name in _SIGNED} | {"content-type": PROTOBUF_MEDIA_TYPE}
        left = asyncio.create_task(_departure(request))
        try:
            self._seated(key)  # reading the body, or holding a poll, takes long enough for a revocation
            content = await self._fleet.serve(Visit(farm, key, self._routes[path], headers, body, left))
            self._seated(key)
        finally:
            left.cancel()
        return Response(content, media_type=PROTOBUF_MEDIA_TYPE)

    async def _enrol(self, body: bytes) -> Response:
        try:
            application = Application.model_validate_json(body)
        except ValidationError as error:
            raise TurnedAway(
                f"The hub cannot read this application ({first_fault(error)}). Use the hub's version."
            ) from None
        return JSONResponse({"farm": await asyncio.to_thread(self._hub.admit, application)})

    def _proved_key(self, request: Request) -> str:
        """Flower's own check, made before the body is read."""
        try:
            key, signature, stamp = (request.headers[name] for name in _SIGNED)
            pem = b64decode(key).decode()
            known = any(farm_record.node_key == pem for farm_record in self._hub.farm_records().values())
            if not known:
                raise TurnedAway(
                    "The hub does not know this farm's key. Ask its coordinator for a new invitation."
                )
            if not verify_signature(bytes_to_public_key(pem.encode()), stamp.encode(), b64decode(signature)):
                raise ValueError
            age = time.time() - datetime.fromisoformat(stamp).timestamp()
        except (KeyError, ValueError):
            raise Refusal(HTTPStatus.UNAUTHORIZED, "This request is not signed by a farm.") from None
        if not -SYSTEM_TIME_TOLERANCE < age < TIMESTAMP_TOLERANCE - TRANSFER_SECONDS:
            raise Refusal(HTTPStatus.TOO_EARLY, "The clocks of the farm and the hub disagree.")
        return pem

    def _seated(self, key: str) -> str:
        for name, farm_record in self._hub.farm_records().items():
            if farm_record.node_key == key:
                if farm_record.revoked:
                    raise TurnedAway(f"The hub has revoked {name}.")
                return name
        raise TurnedAway("The hub no longer knows this farm. Ask its coordinator for a new invitation.")


async def _body(request: Request, limit: int) -> bytes:
    if "transfer-encoding" in request.headers or "content-length" not in request.headers:
        raise Refusal(HTTPStatus.LENGTH_REQUIRED, "A request must state its length.")
    if int(request.headers["content-length"]) > limit:
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"This request may hold at most {limit:,} bytes.")
    try:
        async with asyncio.timeout(TRANSFER_SECONDS):
            return await request.body()
    except TimeoutError:
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "The request came too slowly.") from None


async def _departure(request: Request) -> None:
    await request.receive()
