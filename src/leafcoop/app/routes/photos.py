"""The folder's pictures, and decisions about them, for the pages Label and Review."""

import threading
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Query, Response
from pydantic import BaseModel

from leafcoop.app.responses import as_json
from leafcoop.app.workspace import Workspace, typed_folder
from leafcoop.data.decisions import WRONG_LABEL, Decision
from leafcoop.data.pictures import decode, encode, read_bytes
from leafcoop.model.diagnosis import shrunk_to

_LARGEST = 4096
_DECODERS = 2
"""Each holds a whole photo."""

Changes = Annotated[dict[str, Decision | None], Body()]


class Action(BaseModel):
    files: list[str]
    label: str | None = None
    left_out: bool | None = None
    checked: str | None = None
    only_unlabelled: bool = False
    """So that a tab which shows old guesses overrules no decision."""

    def applied_to(self, decision: Decision) -> Decision:
        earlier = (kind for kind in decision.checked if kind != WRONG_LABEL or self.label is None)
        checked = tuple(dict.fromkeys(filter(None, (*earlier, self.checked))))
        left_out = decision.left_out if self.left_out is None else self.left_out
        return Decision(decision.label if self.label is None else self.label, left_out, checked)


def routes(space: Workspace) -> APIRouter:
    router, decoding = APIRouter(), threading.Semaphore(_DECODERS)

    @router.get("/photo")
    def picture(file: str, size: Annotated[int, Query(ge=16, le=_LARGEST)] = _LARGEST) -> Response:
        """Always drawn anew, so that every browser can show it, upright and with no metadata."""
        if file not in (photos := space.photos()):
            raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such photo.")
        with decoding:
            data = encode(shrunk_to(decode(read_bytes(photos.path / file), size), size), "JPEG", quality=88)
        return Response(data, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @router.post("/photos")
    def choose_folder(folder: Annotated[str, Body(embed=True)]) -> None:
        space.remember(photos=typed_folder(folder))
        space.photos(afresh=True)

    @router.post("/decide")
    def decide(action: Action) -> Response:
        photos = space.photos()
        labels, now = photos.labels(), photos.decisions()
        files = [name for name in action.files if labels.get(name) == "" or not action.only_unlabelled]
        changes = {name: action.applied_to(now.get(name) or Decision()) for name in files}
        before, now = photos.decide(changes, {name: now.get(name) for name in files}), photos.decisions()
        return as_json(before=before, after={name: now.get(name) for name in files})

    @router.post("/undo")
    def undo(before: Changes, after: Changes) -> None:
        space.photos().decide(before, after)

    return router
