"""What `leafcoop serve` answers: the page's files, and a JSON endpoint. No photo is stored or logged."""

import asyncio
import io
import threading
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from leafcoop.data.pictures import UnreadablePhoto, opened
from leafcoop.errors import LeafcoopError
from leafcoop.export.contract import FILE, Contract
from leafcoop.export.page.files import HEADERS, INDEX
from leafcoop.export.page.listing import read_listing
from leafcoop.export.runtime import ExportedModel, load_exported
from leafcoop.http_server import MEDIA_TYPES
from leafcoop.installation import version
from leafcoop.model.diagnosis import Diagnoser, Diagnosis

MAX_PHOTOS = 12
UPLOAD_SECONDS = 300

_HEADERS = HEADERS | {"Cache-Control": "no-cache"}
_HOW = 'Send a photo\'s file as the whole body, or JSON such as {"photos": [BASE64, ...]}.'


@dataclass(frozen=True)
class Limits:
    megabytes: float
    """Of a request."""
    megapixels: float
    """Of each photo."""


class Plant(BaseModel, val_json_bytes="base64", ser_json_bytes="base64"):
    """Photos of one plant, for one combined answer."""

    photos: list[bytes] = Field(min_length=1, max_length=MAX_PHOTOS, description="Each file, in base64.")
    crop: str | None = Field(default=None, description="As in the query, which it overrides.")


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the cure.")


def add_page_routes(app: FastAPI, folder: Callable[[], Path | None], prefix: str = "") -> None:
    """Answer `prefix/` and `prefix/NAME` from an export's `folder()`, which is asked at each request.

    Only the files that its files.json lists are served. With no folder the answer is 404. Add this after any
    other route that has a single name under `prefix`.
    """

    @app.api_route(prefix + "/", methods=["GET", "HEAD"], include_in_schema=False)
    @app.api_route(prefix + "/{name}", methods=["GET", "HEAD"], include_in_schema=False)
    def file(name: str = INDEX) -> FileResponse:
        current = folder()
        listing = current and read_listing(current)
        if not (current and listing and name in listing.names and (current / name).is_file()):
            raise HTTPException(HTTPStatus.NOT_FOUND, "No such file.")
        media_type = MEDIA_TYPES.get(Path(name).suffix, "application/octet-stream")
        return FileResponse(current / name, media_type=media_type, headers=_HEADERS)


class _Latest:
    """The model in a file that an export may replace. While the file is missing or damaged, the last one."""

    def __init__(self, file: Path) -> None:
        self._file, self._lock = file, threading.Lock()
        self._stamp, self._model = self._stamp_now(), load_exported(file)

    def __call__(self) -> ExportedModel:
        with self._lock:
            with suppress(OSError, LeafcoopError):
                if (stamp := self._stamp_now()) != self._stamp:
                    self._stamp, self._model = stamp, load_exported(self._file)
            return self._model

    def _stamp_now(self) -> tuple[int, int, int]:
        status = self._file.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size


def application(folder: Path, limits: Limits, names: Collection[str] | None) -> FastAPI:
    """For an export's `folder`. With `names`, it answers only requests that call it by one of them."""
    model = _Latest(folder / FILE)
    # FastAPI's pages of documentation load their scripts from a CDN.
    app = FastAPI(title="leafcoop", version=version(), docs_url=None, redoc_url=None)
    one_at_a_time = asyncio.Lock()  # a decoded photo may take hundreds of megabytes

    @app.middleware("http")
    async def guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        # Any web page can point a name of its own at 127.0.0.1, and would then be able to read the model.
        if names is not None and _host_of(request) not in names:
            detail = "This server is not known by that name. Start it with --name HOST to allow one."
            return JSONResponse({"detail": detail}, HTTPStatus.MISDIRECTED_REQUEST)
        response = await respond(request)
        response.headers.update(_HEADERS)
        return response

    @app.get("/v1/model", operation_id="model")
    def describe() -> Contract:
        """The model's classes, task and privacy statement."""
        return model().contract

    @app.post("/v1/diagnose", operation_id="diagnose", **_openapi(limits))
    async def diagnose(request: Request, crop: str | None = None) -> Diagnosis:
        """Diagnose one photo, or several photos of one plant. With `crop`, among that crop's classes only."""
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind.startswith("multipart/"):
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Forms are not read. {_HOW}")
        body = await _read_body(request, limits)
        async with one_at_a_time:
            is_json = kind == "application/json"
            return await asyncio.to_thread(lambda: _answer(model(), body, is_json, crop, limits))

    add_page_routes(app, lambda: folder)
    return app


def _host_of(request: Request) -> str:
    host = request.headers.get("host", "").lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _openapi(limits: Limits) -> dict[str, Any]:
    """By hand, since FastAPI would read a declared body whole before its size could be checked."""
    file = {"schema": {"type": "string", "format": "binary"}}
    content = {"image/*": file, "application/json": {"schema": Plant.model_json_schema()}}
    refusals = {
        408: f"The upload took over {UPLOAD_SECONDS} seconds.",
        413: f"Over {limits.megabytes:g} MB in all, or a photo over {limits.megapixels:g} megapixels.",
        415: "A multipart form.",
        422: "Not a photo, a damaged one, malformed JSON, or an unknown crop.",
    }
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "responses": {code: {"model": Refusal, "description": text} for code, text in refusals.items()},
    }


async def _read_body(request: Request, limits: Limits) -> bytes:
    most, body = limits.megabytes * 1e6, bytearray()
    too_large = HTTPException(413, f"The request is over {limits.megabytes:g} MB. Send smaller photos.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "The upload did not finish. Send it again.") from None
    return bytes(body)


def _answer(model: ExportedModel, body: bytes, is_json: bool, crop: str | None, limits: Limits) -> Diagnosis:
    if not is_json:
        return _diagnose_each(_diagnoser(model, crop), [body], limits)[0]
    try:
        plant = Plant.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(422, f"{error.errors()[0]['msg']}. {_HOW}") from None
    diagnoser = _diagnoser(model, plant.crop or crop)
    answer = diagnoser.combined(_diagnose_each(diagnoser, plant.photos, limits))
    return answer.model_copy(update={"path": "plant"})


def _diagnoser(model: ExportedModel, crop: str | None) -> Diagnoser:
    try:
        return model.diagnoser.for_crop(crop) if crop else model.diagnoser
    except LeafcoopError as error:
        raise HTTPException(422, str(error)) from None


def _diagnose_each(diagnoser: Diagnoser, photos: Sequence[bytes], limits: Limits) -> list[Diagnosis]:
    found = []
    for number, data in enumerate(photos, 1):
        name = f"photo {number}"
        try:
            with opened(io.BytesIO(data)) as header:
                width, height = header.size
            if width * height > limits.megapixels * 1e6:
                cause = f"{width} x {height} is over {limits.megapixels:g} megapixels; send a smaller copy"
                raise HTTPException(413, f"{name}: {cause}.")
            # Whole, since a mosaic's tiles take minutes.
            found.append(diagnoser.see(diagnoser.decode(data), name, tiles=False).diagnosis)
        except UnreadablePhoto as error:
            raise HTTPException(422, f"{name}: {error}.") from None
    return found
