"""The page Outbreaks, of a farm or a hub."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

import leafcoop
from leafcoop.app.jobs import Job
from leafcoop.app.responses import as_json, stored_file
from leafcoop.app.workspace import Workspace, typed_folder
from leafcoop.data.lists import is_hidden
from leafcoop.errors import LeafcoopError, printable


class Scouting(BaseModel):
    model: str = ""
    folder: str = ""
    by_subfolder: bool = False
    epsilon: float | None = None


def routes(space: Workspace) -> APIRouter:
    router, out = APIRouter(prefix="/outbreaks"), space.scratch / "trends"

    @router.get("")
    def overview() -> Response:
        page = out / "trends.html"
        return as_json(
            models=[] if space.is_hub else [*space.models()],
            folder=printable(space.photo_folder or ""),
            made=page.stat().st_mtime if page.exists() else None,
            job=space.jobs.shown("trends"),
        )

    @router.post("")
    def count(given: Scouting) -> None:
        if space.is_hub:
            hub = leafcoop.Hub(space.folder)
            if not any(each.published for each in hub.status().models):
                raise LeafcoopError("Publish a model first, under Models.")
            space.jobs.start("trends", lambda job: hub.trends(out=out, epsilon=given.epsilon, tell=job.tell))
            return
        model, places = space.model_titled(given.model), [typed_folder(given.folder)]
        if given.by_subfolder:
            places = sorted(
                each for each in places[0].iterdir() if each.is_dir() and not is_hidden(each.name)
            )
        if not places:
            raise LeafcoopError(f"{given.folder} has no folders inside it.")

        def run(job: Job) -> None:
            leafcoop.trends(model, places, out=out)

        space.jobs.start("trends", run)

    @router.get("/trends.{kind}")
    def result(kind: Literal["html", "csv"]) -> Response:
        return stored_file(out / f"trends.{kind}")

    return router
