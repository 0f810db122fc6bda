"""Putting a published model in place at a farm, with a personal one to go with it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from leafcoop.atomic import remove_file, write_atomically, writing_in
from leafcoop.data.labels import Labels
from leafcoop.data.lists import ColumnNames
from leafcoop.errors import LeafcoopError
from leafcoop.federation.saving import Standing, save_keeping_earlier
from leafcoop.model import storage
from leafcoop.model.card import SavedModel
from leafcoop.network.delivery import Delivery
from leafcoop.network.farm.encoders import allowed_encoder
from leafcoop.network.farm.home import CANDIDATE, MODEL, PERSONAL, POLICY, FarmHome
from leafcoop.network.farm.participation import described
from leafcoop.network.farm.policy import read_policy
from leafcoop.network.farm.review import own_file
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.tasks import task_named

WAIT_SECONDS = 60
"""For an `adapt` or a `train` that is writing in one of the farm's model folders."""


def received(home: Path, delivery: Delivery, arrays: bytes) -> SavedModel | None:
    """None if no arrays came, and the farm does not have them."""
    held = next((each for each in _held(home, MODEL) if storage.digest_of(each) == delivery.digest), None)
    if not (arrays or held):
        return None
    try:
        model = storage.from_bytes(delivery.card.encode(), storage.as_bytes(held)[1] if held else arrays)
    except LeafcoopError as error:
        raise Refused(str(error)[:500]) from None
    if model.card.personal_to or model.card.farms:
        raise Refused("That is a farm's own model, and not a shared one.")
    # A member wrote the statement of its own copy itself.
    return held if held and held.card.provenance == model.card.provenance else model


def install(
    home: FarmHome,
    model: SavedModel,
    standing: Standing,
    photos: Path,
    spellings: Labels,
    columns: ColumnNames,
    tell: Callable[[str], None],
) -> None:
    """Whether the personal model can be made depends on the photos, so the hub is not told."""
    policy, offered = read_policy(home.path / POLICY), model.card.encoder
    policy.check_size(offered)
    local = allowed_encoder(policy, offered.model_copy(update={"tuned": None}), home, tell)
    model = model.with_card(
        encoder=offered.model_copy(update={"name": local.name, "revision": local.revision})
    )
    with writing_in(home.path / MODEL, WAIT_SECONDS):
        save_keeping_earlier(model, standing, home.path / MODEL, bounded=True)
    tell(f"The hub has published {model.card.provenance or 'a model'}. It is in {home.path / MODEL}")
    try:
        if (report := own_file(home.path, storage.digest_of(model), storage.REPORT)).exists():
            write_atomically(home.path / storage.REPORT, report.read_bytes(), secret=True)
        else:
            remove_file(home.path / storage.REPORT)
        if policy.sponsor_only or not task_named(model.card.task).per_photo:
            return
        made = model.card.provenance
        personal = next(
            (each for each in _held(home.path, PERSONAL) if made and each.card.provenance == made), None
        )
        if personal is None:
            adapted = model.adapt(photos, (), spellings, 0, columns, home.identity.name)
            personal = adapted.model
            advised = PERSONAL if adapted.advice.use == "personal" else MODEL
            tell(f"{adapted.advice} It is in {home.path / advised}")
        with writing_in(home.path / PERSONAL, WAIT_SECONDS):
            save_keeping_earlier(personal, standing, home.path / PERSONAL, bounded=True)
    except Exception as error:
        tell(f"The shared model is saved, but this farm's own model failed: {described(error)}")


def _held(home: Path, name: str) -> Iterator[SavedModel]:
    for folder in (name, f"{CANDIDATE}/{name}", f"{name}-earlier", f"{name}-earlier-2"):
        with suppress(LeafcoopError):
            yield storage.load(home / folder)
