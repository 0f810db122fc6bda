"""A farm's signed record of what it has spent. The hub keeps the latest, for when the ledger is lost."""

from typing import Annotated, Literal, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import AwareDatetime, Field, model_validator

from leafcoop.network.documents import Document
from leafcoop.records import Frozen

_PURPOSE = b"leafcoop: a farm's record of what it has spent\n"


class Spending(Frozen):
    farm: str
    time: AwareDatetime
    costs: dict[Literal["photo", "farm", "exact"], Annotated[float, Field(ge=0, le=1e12)]]
    """For each unit. "exact" is there once the farm has released anything without noise."""
    limits: dict[str, bool | int | float | str]
    """The settings of its policy that a new computer should keep to."""

    def covers(self, earlier: "Spending") -> bool:
        return all(self.costs.get(unit, -1) >= cost * (1 - 1e-9) for unit, cost in earlier.costs.items())


class SignedSpending(Document):
    """It cannot be made with a wrong signature. Whose `key` it is, the reader must check."""

    text: str = Field(max_length=4000)
    key: bytes
    signature: bytes

    @classmethod
    def of(cls, spending: Spending, key: Ed25519PrivateKey) -> "SignedSpending":
        text, public = spending.model_dump_json(), key.public_key().public_bytes_raw()
        return cls(text=text, key=public, signature=key.sign(_PURPOSE + text.encode()))

    @property
    def spending(self) -> Spending:
        return Spending.model_validate_json(self.text)

    @model_validator(mode="after")
    def _is_signed(self) -> Self:
        try:
            Ed25519PublicKey.from_public_bytes(self.key).verify(self.signature, _PURPOSE + self.text.encode())
        except InvalidSignature:
            raise ValueError("the signature on the record of spending is wrong") from None
        Spending.model_validate_json(self.text)
        return self
