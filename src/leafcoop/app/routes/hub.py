"""A hub's pages: setting it up, Farms and Models."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from pydantic import BaseModel

from leafcoop.app.jobs import Job
from leafcoop.app.responses import as_json, stored_file
from leafcoop.app.routes.classes import NewClass
from leafcoop.app.workspace import Workspace
from leafcoop.config import make_config
from leafcoop.data.labels import editing
from leafcoop.errors import LeafcoopError
from leafcoop.model.provenance import RunId
from leafcoop.model.storage import REPORT
from leafcoop.network.hub.commands import Hub
from leafcoop.network.hub.kept_models import KeptModel, KeptModels

Name = Annotated[str, Body(embed=True)]


class RunChoices(BaseModel):
    quality: str
    epsilon: float | None = None
    restart: bool = False


def _shown(model: KeptModel, hub: Path) -> dict[str, object]:
    review = model.review
    return model.model_dump(exclude={"review"}) | {
        "verdict": review and review.verdict and review.verdict.result,
        "comparison": review and review.comparison,
        "notes": [each.message for each in review.problems] if review else [],
        "has_report": (KeptModels(hub).folder(model.run) / REPORT).exists(),
    }


def routes(space: Workspace) -> APIRouter:
    router, jobs = APIRouter(prefix="/hub"), space.jobs

    @router.post("/init")
    def set_up(
        address: Annotated[str, Body()], classes: Annotated[list[NewClass], Body(max_length=500)]
    ) -> None:
        if len(classes) < 2:
            raise LeafcoopError("Name at least two classes, such as a disease and healthy.")
        if len({bool(each.crop.strip()) for each in classes}) > 1:
            raise LeafcoopError("Give every class a crop, or none.")
        with tempfile.TemporaryDirectory() as scratch:
            for each in classes:
                editing.add_class(
                    Path(scratch, "labels.toml"), each.name, (), each.description.strip(), each.crop.strip()
                )
            Hub.init(space.folder, address=address.strip(), labels=Path(scratch, "labels.toml"))
        set_connection(on=True)

    @router.post("/connection")
    def set_connection(on: Annotated[bool, Body(embed=True)]) -> None:
        hub = Hub(space.folder)
        space.remember(is_connected=on)
        if on:
            jobs.start("serve", lambda job: hub.serve(tell=job.tell, stop=job.stop), can_stop=True)
        else:
            jobs.stop("serve")

    @router.get("")
    def overview() -> Response:
        status = Hub(space.folder).status()
        return as_json(
            status=status.model_dump(exclude={"models", "farms", "proposals"}),
            farms=[{"name": name, **farm.model_dump()} for name, farm in status.farms.items()],
            models=[_shown(each, space.folder) for each in reversed(status.models)],
            proposals=len(status.proposals),
            choices={"quality": space.quality or "field"} | space.remembered.last_run,
            jobs={name: jobs.shown(name) for name in ("serve", "train", "publish")},
        )

    @router.post("/invite")
    def invite(name: Name, again: Annotated[bool, Body(embed=True)] = False) -> Response:
        with tempfile.TemporaryDirectory() as scratch:
            expires = Hub(space.folder).invite(
                name.strip(), out=(path := Path(scratch, "invitation")), again=again
            )
            return as_json(invitation=path.read_text("utf-8"), expires=expires)

    @router.post("/revoke")
    def revoke(name: Name) -> Response:
        return as_json(notes=Hub(space.folder).revoke(name).summary())

    @router.post("/train")
    def train(chosen: RunChoices) -> None:
        hub, settings = Hub(space.folder), chosen.model_dump(exclude={"restart"})
        make_config(**settings)

        def run(job: Job) -> None:
            given: dict[str, Any] = settings | {"encoder": space.encoder}
            result = hub.train(
                out=space.scratch / "latest", hold=True, restart=chosen.restart, tell=job.tell, **given
            )
            for problem in result.problems:
                job.tell(f"Note: {problem.message}")

        if not jobs.start("train", run):
            raise LeafcoopError("A run is already going.")
        space.remember(last_run=settings)

    @router.post("/publish")
    def publish(run: Annotated[RunId, Body(embed=True)]) -> None:
        hub = Hub(space.folder)

        def deliver(job: Job) -> None:
            for problem in hub.publish(KeptModels(space.folder).folder(run), tell=job.tell).problems:
                job.tell(f"Warning: {problem.message}")

        if not jobs.start("publish", deliver):
            raise LeafcoopError("Another model is still being published.")

    @router.get("/report")
    def report(run: RunId) -> Response:
        return stored_file(KeptModels(space.folder).folder(run) / REPORT)

    if space.is_hub and space.remembered.is_connected:
        set_connection(on=True)
    return router
