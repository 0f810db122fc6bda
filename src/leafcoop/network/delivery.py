"""What a hub sends its farms outside a run: the published model, and news of the federation."""

from typing import Annotated

from pydantic import Field

from leafcoop.data.labels import Labels
from leafcoop.federation.saving import Standing
from leafcoop.network.documents import Document
from leafcoop.network.enrolment import FarmName, SigningKey
from leafcoop.records import Frozen


class Delivery(Frozen):
    """One line of JSON. The model's arrays follow it, once the farm has said that it lacks them."""

    card: str
    digest: str = Field(pattern="^[0-9a-f]{16}$")
    standing: Standing


class Bulletin(Document):
    """A farm keeps the latest, and tells its user what is new."""

    labels: Labels = Labels()
    added: tuple[str, ...] = ()
    """Classes, since the hub began."""
    keys: dict[FarmName, Annotated[tuple[SigningKey, ...], Field(min_length=2)]] = {}
    """Of each farm that came back on another computer: its keys, the present one last."""
    gone: tuple[FarmName, ...] = ()
