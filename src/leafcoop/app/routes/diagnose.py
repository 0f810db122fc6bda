"""The page Diagnose. A photo is kept only while it is looked at."""

import asyncio
import base64
import tempfile
from functools import lru_cache
from pathlib import Path

from fastapi import APIRouter, Request, Response

from leafcoop import api
from leafcoop.app.responses import as_json
from leafcoop.app.workspace import Workspace
from leafcoop.data.pictures import decode, encode
from leafcoop.model.diagnosis import shrunk_to
from leafcoop.model.storage import CARD
from leafcoop.tasks import task_named

_SHOWN_SIDE = 900


@lru_cache(maxsize=2)
def _loaded(path: Path, card: bytes) -> api.Model:
    return api.load(path)


def _model(path: Path) -> api.Model:
    return _loaded(path, (path / CARD).read_bytes())


def _diagnosed(model: api.Model, data: bytes, crop: str) -> Response:
    shown = encode(shrunk_to(decode(data, _SHOWN_SIDE), _SHOWN_SIDE), "JPEG", quality=88)
    with tempfile.TemporaryDirectory(prefix="leafcoop-") as folder:
        (photo := Path(folder, "photo.jpg")).write_bytes(data)
        heat_maps = task_named(model.card.task).per_photo
        (answer,) = model.diagnose(photo, out=Path(folder, "out"), heat_maps=heat_maps, crop=crop or None)
        drawn = Path(answer.heat_map or str(answer.overlay)).read_bytes()
    photo_url, drawn_url = (
        f"data:image/jpeg;base64,{base64.b64encode(each).decode()}" for each in (shown, drawn)
    )
    return as_json(
        answer=answer.model_dump(exclude={"path", "mask", "overlay", "heat_map"}),
        photo=photo_url,
        drawn=drawn_url,
    )


def routes(space: Workspace) -> APIRouter:
    router, one_at_a_time = APIRouter(prefix="/diagnose"), asyncio.Lock()

    @router.get("")
    def overview() -> Response:
        models = space.models().items()
        return as_json(
            models=[{"title": title, "crops": [*_model(path).card.labels.crops]} for title, path in models]
        )

    @router.post("")
    async def diagnose(request: Request, model: str, crop: str = "") -> Response:
        async with one_at_a_time:
            data = await request.body()
            return await asyncio.to_thread(lambda: _diagnosed(_model(space.model_titled(model)), data, crop))

    return router
