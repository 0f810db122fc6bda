"""What a sponsor and its hub say to each other about phones."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from leafcoop.config import MAX_PHONES
from leafcoop.privacy.phones.uploads import Least, Number, PhoneId
from leafcoop.records import Frozen

Standing = Literal["invited", "expired", "enrolled", "revoked"]


class PhoneRequest(Frozen):
    """With neither, it only asks how the sponsor's phones stand. Their names stay with the sponsor."""

    add: PhoneId | None = None
    least: Least = 1
    revoke: PhoneId | None = None
    sponsor_only: bool = False
    """An office says so when it joins, so that no default quorum counts on it."""


class PhoneAtHub(Frozen):
    standing: Standing
    uploaded: datetime | None = None
    """When it last left sums of its photos."""
    summed: bool = False
    """Whether any were in the latest training that took phones."""
    waiting: bool = False
    """Whether the latest have yet to be."""


class PhonesAtHub(Frozen):
    page: str | None = Field(max_length=300)
    phones: dict[PhoneId, PhoneAtHub]


class Vouched(Frozen):
    """A farm's answer to the uploads that the hub holds of its phones."""

    usable: tuple[tuple[PhoneId, Number], ...] = Field(max_length=3 * MAX_PHONES)
    revoked: tuple[PhoneId, ...] = Field(max_length=10 * MAX_PHONES)
    """Among its own phones in the `history` or the question."""
    history: dict[PhoneId, tuple[str, Number]] = Field(max_length=10 * MAX_PHONES)
