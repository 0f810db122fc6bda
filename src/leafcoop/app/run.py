"""The app's server."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from leafcoop.app.guard import guarded
from leafcoop.app.responses import as_json
from leafcoop.app.routes import classes, diagnose, hub, label, membership, outbreaks, photos, review
from leafcoop.app.workspace import Workspace
from leafcoop.config import Place, make_config
from leafcoop.data.labels import read_labels
from leafcoop.data.lists import is_hidden
from leafcoop.errors import LeafcoopError, printable
from leafcoop.http_server import MEDIA_TYPES, listening, running
from leafcoop.model import storage
from leafcoop.permissions import restrict_folder

_PAGES = (photos, label, review, diagnose, classes, membership, hub, outbreaks)


@contextmanager
def open_app(
    folder: Place,
    *,
    port: int = 0,
    model: Place | None = None,
    labels: Place | None = None,
    encoder: Place | None = None,
    quality: str | None = None,
) -> Iterator[str]:
    """Serve the app on this computer until the block ends, and yield its address. See docs/app.md.

    `folder` holds photos, or is a farm's home or a hub's folder. One that does not exist is made.
    """
    path = Path(os.path.abspath(folder))  # noqa: PTH100 (a link keeps its name)
    if not (path.is_dir() or (path.parent.is_dir() and not os.path.lexists(path))):
        raise LeafcoopError(
            printable(f"{folder} is not a folder. Give one with photos, or a hub's or a farm's.")
        )
    read_labels(labels)
    make_config(quality=quality or "fast")
    if model is not None:
        storage.load(Path(model))
    model, labels = (None if each is None else Path(each).absolute() for each in (model, labels))
    space = Workspace(path, model, labels, None if encoder is None else os.fspath(encoder), quality)
    with listening("127.0.0.1", port) as listener:
        for each in (path, space.scratch):
            each.mkdir(parents=True, exist_ok=True)
        restrict_folder(space.scratch)
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        try:
            with running(_application(space, token, port), listener):
                yield f"http://127.0.0.1:{port}/{token}/"
        finally:
            space.jobs.stop()


def _application(space: Workspace, token: str, port: int) -> FastAPI:
    app, api = FastAPI(openapi_url=None), APIRouter(prefix=f"/{token}")
    static = {each.name: each for each in (files("leafcoop.app") / "static").iterdir()}
    static["look.css"] = files("leafcoop.report") / "templates" / "look.css"

    @api.get("/api/app")
    def describe() -> Response:
        is_empty = all(is_hidden(each.name) for each in space.folder.iterdir())
        kind = "hub" if space.is_hub else "new" if is_empty else "farm"
        kind = "office" if space.is_office else kind
        return as_json(kind=kind, folder=printable(space.folder), has_photos=space.photo_folder is not None)

    for page in _PAGES:
        api.include_router(page.routes(space), prefix="/api")

    @api.get("/")
    @api.get("/{name}")
    def page_file(name: str = "index.html") -> Response:
        if name not in static:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return Response(static[name].read_bytes(), media_type=MEDIA_TYPES[Path(name).suffix])

    @app.exception_handler(LeafcoopError)
    @app.exception_handler(OSError)
    def refuse(request: Request, error: Exception) -> Response:
        return JSONResponse({"detail": printable(str(error))}, HTTPStatus.BAD_REQUEST)

    @app.exception_handler(RequestValidationError)
    def refuse_malformed(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return refuse(request, ValueError(f"{fault['loc'][-1]}: {fault['msg']}."))

    app.include_router(api)
    app.add_middleware(guarded(token, port))
    return app
