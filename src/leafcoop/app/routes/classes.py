"""The page Classes, of a farm or a hub."""

import json
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Response
from pydantic import BaseModel

from leafcoop.app.responses import as_json
from leafcoop.app.workspace import Workspace
from leafcoop.data.labels import Labels, editing
from leafcoop.errors import printable
from leafcoop.model.storage import CARD
from leafcoop.network.farm.deliveries import latest_bulletin
from leafcoop.network.hub.commands import Hub


class NewClass(BaseModel):
    name: str
    description: str = ""
    crop: str = ""


def listed_classes(space: Workspace) -> Labels:
    """Those of a farm's own list, its hub's and its model."""
    names = [*latest_bulletin(space.home).labels.names]
    with suppress(OSError, ValueError, LookupError):  # loading the model says what is wrong with it
        names += json.loads((model / CARD).read_bytes())["classes"] if (model := space.shared_model) else []
    return space.labels().covering(names)


def classes_of(space: Workspace) -> Labels:
    """All that a farm's photo can be given."""
    return listed_classes(space).covering(filter(None, space.photos().counts()))


def routes(space: Workspace) -> APIRouter:
    router = APIRouter(prefix="/classes")

    @router.get("")
    def overview() -> Response:
        labels = space.labels()
        crops = {name: crop for crop, names in labels.crops.items() for name in names}
        return as_json(
            file=printable(space.labels_path),
            classes=[
                NewClass(
                    name=name,
                    description="\n".join(labels.descriptions.get(name, ())),
                    crop=crops.get(name, ""),
                )
                for name in labels.names
            ],
            proposals=[*Hub(space.folder).status().proposals.items()] if space.is_hub else [],
        )

    @router.post("/add")
    def add(new: NewClass) -> Response:
        with space.lock:
            if not space.is_hub:
                editing.add_class(space.labels_path, new.name, (), new.description.strip(), new.crop.strip())
                return as_json(notes=[])
            problems = Hub(space.folder).add_class(
                new.name, description=new.description.strip(), crop=new.crop.strip()
            )
        return as_json(notes=[each.message for each in problems])

    @router.post("/describe")
    def describe(given: NewClass) -> None:
        with space.lock:
            editing.describe_class(space.labels_path, given.name, given.description)

    @router.post("/drop")
    def drop(name: Annotated[str, Body(embed=True)]) -> None:
        with space.lock:
            if space.is_hub:
                Hub(space.folder).drop_class(name)
            else:
                editing.remove_class(space.labels_path, name)

    return router
