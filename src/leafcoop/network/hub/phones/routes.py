"""What a hub answers to phones: the page's files for anyone, and the rest only for an enrolled phone."""

import asyncio
import re
import time
from collections import defaultdict, deque
from http import HTTPStatus
from typing import TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field, ValidationError
from starlette.requests import ClientDisconnect

from leafcoop.errors import LeafcoopError
from leafcoop.export.routes import add_page_routes
from leafcoop.network.documents import first_fault
from leafcoop.network.enrolment import AccessDenied
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.phones import receiving
from leafcoop.network.hub.phones.alerts import alerts_for
from leafcoop.network.hub.phones.page_settings import FOLDER, read_page_settings
from leafcoop.network.hub.phones.receiving import NotTaken
from leafcoop.network.hub.phones.records import UNKNOWN, Announced, PhoneRecord, PhoneRecords
from leafcoop.records import Frozen
from leafcoop.scouting.dates import monday_of, week_named

REQUESTS_A_MINUTE = 240
_BEARER = re.compile(r"Bearer ([0-9a-f]{32})\.([0-9a-f]{64})")
_MAX_ENROLMENT = 1000
_BODY_SECONDS = 300
_ENROLMENT_SECONDS = 15

M = TypeVar("M", bound=Frozen)


class _Enrolment(Frozen):
    ticket: bytes = Field(min_length=32, max_length=32)
    token: bytes = Field(min_length=32, max_length=32)


def application(hub: HubFolder) -> FastAPI:
    app, records = FastAPI(docs_url=None, redoc_url=None, openapi_url=None), PhoneRecords(hub.path)
    recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=REQUESTS_A_MINUTE))

    async def caller(request: Request) -> tuple[str, PhoneRecord]:
        """Before any of the body is read."""
        if not (given := _BEARER.fullmatch(request.headers.get("authorization", ""))):
            raise AccessDenied(UNKNOWN)
        record = await asyncio.to_thread(records.authenticated, given[1], bytes.fromhex(given[2]))
        times = recent[given[1]]
        if len(times) == REQUESTS_A_MINUTE and time.monotonic() - times[0] < 60:
            raise NotTaken(HTTPStatus.TOO_MANY_REQUESTS, "This phone has sent too many requests.")
        times.append(time.monotonic())
        if record.sponsor not in await asyncio.to_thread(hub.roster):
            raise AccessDenied("The phone's sponsor is no longer a member.")
        return given[1], record

    def news_for(phone: str, record: PhoneRecord) -> Response:
        return _answer(
            held=[each.announced.number for each in record.uploads if records.content(phone, each.announced)],
            summed=[each.announced.number for each in record.uploads if each.summed and not record.paused],
            alerts=[
                each.model_dump() | {"monday": monday_of(week_named(each.seen)).isoformat()}
                for each in alerts_for(hub.path, record.sponsor)
            ],
        )

    @app.exception_handler(LeafcoopError)
    def refuse(request: Request, error: LeafcoopError) -> Response:
        if isinstance(error, NotTaken):
            return _answer(error.status, cause=str(error))
        if isinstance(error, AccessDenied):
            return _answer(HTTPStatus.FORBIDDEN, cause=str(error), turned_away=True)
        return _answer(HTTPStatus.SERVICE_UNAVAILABLE, cause="The hub cannot use its own files.")

    @app.post("/v1/phone/enrol")
    async def enrol(request: Request) -> Response:
        asked = _parsed(_Enrolment, await _body(request, _MAX_ENROLMENT, _ENROLMENT_SECONDS))
        await asyncio.to_thread(records.enrol, asked.ticket, asked.token)
        return _answer()

    @app.get("/v1/phone/news")
    async def news(request: Request) -> Response:
        phone, record = await caller(request)
        return await asyncio.to_thread(news_for, phone, record)

    @app.post("/v1/phone/uploads")
    async def begin(request: Request) -> Response:
        phone, _ = await caller(request)
        announced = _parsed(Announced, await _body(request, receiving.PIECE_BYTES, _BODY_SECONDS))
        settings = await asyncio.to_thread(read_page_settings, hub.path)
        if not (settings and settings.allows(announced.terms)):
            raise NotTaken(HTTPStatus.UNPROCESSABLE_ENTITY, "No page of this hub gave those terms.")
        return _answer(received=await asyncio.to_thread(receiving.begin, records, phone, announced))

    @app.put("/v1/phone/uploads/{number:int}/{offset:int}")
    async def add_piece(request: Request, number: int, offset: int) -> Response:
        phone, _ = await caller(request)
        piece = await _body(request, receiving.PIECE_BYTES, _BODY_SECONDS)
        return _answer(
            received=await asyncio.to_thread(receiving.add_piece, records, phone, number, offset, piece)
        )

    add_page_routes(app, lambda: hub.path / FOLDER)
    return app


def _answer(status: int = HTTPStatus.OK, **content: object) -> Response:
    return JSONResponse(content, status, {"Cache-Control": "no-store"})


def _parsed(kind: type[M], body: bytes) -> M:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise NotTaken(HTTPStatus.BAD_REQUEST, f"The hub cannot read this ({first_fault(error)}).") from None


async def _body(request: Request, limit: int, seconds: float) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    cause = f"This request may hold at most {limit:,} bytes."
                    raise NotTaken(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)
    except (TimeoutError, ClientDisconnect):
        raise NotTaken(HTTPStatus.REQUEST_TIMEOUT, "The request came too slowly.") from None
    return bytes(body)
