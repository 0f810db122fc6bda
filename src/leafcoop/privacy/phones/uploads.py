"""What is said of a phone's upload. page/static/upload.js is the phone's side."""

import hashlib
import json
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from leafcoop.config import MAX_PHONES, MAX_WEEKS
from leafcoop.records import Frozen

Kind = Literal["statistics", "counts"]
PhoneId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Number = Annotated[int, Field(ge=1, lt=2**31)]
Least = Annotated[int, Field(ge=1, le=MAX_PHONES)]
Sealed = Annotated[bytes, Field(min_length=145, max_length=145)]
"""HPKE's encapsulated key, then the mask's seed and the phone's secret, encrypted."""

STEPS: dict[Kind, dict[str, float]] = {
    "statistics": {"counts": 2.0**-8, "sums": 2.0**-14, "moments": 2.0**-16},
    "counts": {"answers": 1, "unsure": 1},
}
"""The arrays of each kind in order, with what 1 stands for in a word of 32 bits."""


class UploadTerms(Frozen):
    """What the values mean. A sealed seed opens under no other terms."""

    kind: Kind
    classes: tuple[str, ...] = Field(min_length=1, max_length=500)
    encoder: str = Field(default="", pattern="^([0-9a-f]{64})?$")
    features: int = Field(default=0, ge=0, le=4096)
    """These two are of statistics."""
    first_week: int = Field(default=0, ge=0, le=120_000)
    """Of counts, which cover `MAX_WEEKS`."""

    @property
    def scope(self) -> str:
        """Uploads of one scope can be added up, and a phone's later one replaces its earlier."""
        return self.encoder if self.kind == "statistics" else self.kind

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        count, features = len(self.classes), self.features
        if self.kind == "counts":
            return {"answers": (MAX_WEEKS, count), "unsure": (MAX_WEEKS, 2)}
        return {"counts": (count,), "sums": (count, features), "moments": (features * (features + 1) // 2,)}

    def binding(self, phone: str, number: int) -> bytes:
        """HPKE's `info`."""
        fields = [self.kind, self.encoder, self.features, self.first_week, self.classes]
        bound = ["leafcoop phone upload 1", phone, number, *fields]
        text = json.dumps(bound, ensure_ascii=False, separators=(",", ":"))  # as JSON.stringify writes it
        return hashlib.sha256(text.encode()).digest()


class Upload(Frozen):
    phone: PhoneId
    sponsor: str = Field(max_length=64)
    number: Number
    """A phone's uploads count up."""
    least: Least
    """The fewest phones that may change a sum together, if this upload is one of the changes."""
    terms: int = Field(ge=0)
    """A position in `PhoneSum.terms`."""
    sealed: Sealed
    checksum: int = Field(ge=0, lt=2**32)
    """The sum of its masked words. The true words add up to 0, so this is the mask's sum too."""


class PhoneSum(Frozen):
    """The uploads that join one sum. Every farm is told the same, and each sponsor vouches for its own."""

    scope: str = Field(max_length=64)
    terms: tuple[UploadTerms, ...] = Field(default=(), max_length=3 * MAX_PHONES)
    uploads: tuple[Upload, ...] = Field(default=(), max_length=3 * MAX_PHONES)
    revoked: tuple[PhoneId, ...] = Field(default=(), max_length=10 * MAX_PHONES)
    bare_pools: tuple[int, ...] = ()
    """Of a trends run: the positions of the pools that no phone adds to."""

    @model_validator(mode="after")
    def _terms_are_there(self) -> Self:
        if {each.terms for each in self.uploads} != set(range(len(self.terms))):
            raise ValueError("an upload has no terms, or terms have no upload")
        if any(each.scope != self.scope for each in self.terms):
            raise ValueError("an upload is for another kind of sum")
        return self

    def having(self, uploads: Collection[Upload], **changes: object) -> "PhoneSum":
        """With only these of its uploads, and their terms."""
        places = {old: new for new, old in enumerate(sorted({each.terms for each in uploads}))}
        moved = tuple(each.model_copy(update={"terms": places[each.terms]}) for each in uploads)
        kept = {"terms": tuple(self.terms[at] for at in places), "uploads": moved}
        return self.model_copy(update={**kept, **changes})

    def of(self, sponsors: Collection[str]) -> list[Upload]:
        return [each for each in self.uploads if each.sponsor in sponsors]


def phone_id(ticket: bytes) -> str:
    return hashlib.sha256(ticket).hexdigest()[:32]


def ticket_of(secret: bytes) -> bytes:
    """What a phone shows the hub to enrol. The hub cannot get the secret from it."""
    return hashlib.sha256(b"leafcoop phone ticket 1" + secret).digest()
