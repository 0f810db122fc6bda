"""A farm's leaving: its signed consent that the others go on, and what remains of it."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field

from leafcoop.records import Frozen

_CONSENT = b"leafcoop: this farm leaves, and lets the others go on without noise\n"


class Notice(Frozen):
    consent: bytes | None = Field(max_length=64)


def sign_consent(name: str, key: Ed25519PrivateKey) -> bytes:
    return key.sign(_CONSENT + name.encode())


def is_consent(name: str, key: bytes, signature: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, _CONSENT + name.encode())
    except InvalidSignature:
        return False
    return True


class Departure(Frozen):
    """What remains of a farm that has left or was revoked."""

    farm: str
    models: tuple[str, ...]
    """The runs whose models learnt from it. The hub keeps each in its folder `models`."""
    is_published: bool
    """Whether the published model is among them."""
    classes: tuple[str, ...] | None
    """Those that it alone had photos of. None if that is not known."""
    is_certain: bool = False
    """Only the farm knows which they are. The hub knows those that some one farm alone has."""
    exact: bool
    """Whether it has been in a sum without noise."""
    agreed: bool
    """That the others go on without noise."""

    def summary(self) -> list[str]:
        if not self.models:
            return [f"No model that the hub keeps has learnt from {self.farm}.", self._at_the_hub()]
        said = [
            f"{self.farm} remains in the models of {', '.join(self.models)}: in the hub's folders models and "
            "checkpoints, at the farms that got them, and in any export or copy. Those cannot be called back."
        ]
        if self.is_published:
            said.append("One of them is published, and new farms get it too, until the next is.")
        said += [
            "The next model that is trained has none of its photos.",
            self._classes(),
            self._at_the_hub(),
        ]
        if self.exact and self.agreed:
            said.append(
                f"After the next run without noise, the hub can work out {self.farm}'s sums by subtracting "
                "one total from another. The farm's terms allow that."
            )
        elif self.exact:
            said.append(
                f"{self.farm} has not agreed that its sums may show. So runs need --epsilon, until "
                "it runs `leafcoop farm leave --accept`."
            )
        return said

    def _classes(self) -> str:
        if self.classes is None:
            return "It is not known whether any class goes with it: only a run without noise counts that."
        if not self.classes:
            return "No class goes with it: other farms have photos of them all."
        if self.is_certain:
            return f"No other farm has photos of these classes, so they go: {', '.join(self.classes)}."
        return (
            f"One farm alone has photos of each of these classes: {', '.join(self.classes)}. Those that were "
            f"{self.farm}'s go. The hub is not told whose they are."
        )

    def _at_the_hub(self) -> str:
        return "The hub keeps its name, its public keys, its proposals and its record of privacy spent."
