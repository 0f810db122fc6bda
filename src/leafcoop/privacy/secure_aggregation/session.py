"""What every party agrees on before a secure sum starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType

from leafcoop.errors import LeafcoopError
from leafcoop.privacy.secure_aggregation.primitives import KEY_SIZE, digest

MAX_COHORT = 1000
MAX_COMPLETE = 50
"""Up to so many farms, each is a neighbour of every other. The hub's time then grows with their cube."""
STAGES = ("keys", "shares", "upload", "confirm", "unmask")


class Refused(LeafcoopError):
    """A message or a session is malformed or unsafe."""


class Aborted(LeafcoopError):
    """Too few farms are left, or their shares do not reconstruct. There is no sum."""


@dataclass(frozen=True)
class Session:
    """One sum of vectors of `length` values, which needs `threshold` of the invited farms to stay to the end.

    `farms` gives each name's raw Ed25519 public key. Taking these on the hub's word voids the guarantee.
    `context` says what is being summed: parties that differ on it, or on any field, refuse each other.
    """

    context: bytes
    farms: Mapping[str, bytes]
    threshold: int
    length: int
    bits: int = 64
    """Of each value on the wire. The total's higher bits are zero."""
    colluders: int = 0
    """Sets the sparse graph's thresholds. On the complete graph, `threshold` allows for them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "farms", MappingProxyType(dict(sorted(self.farms.items()))))
        invited = len(self.farms)
        if not 1 <= invited <= MAX_COHORT:
            raise Refused(f"A secure sum takes 1 to {MAX_COHORT} farms, not {invited}.")
        if not invited // 2 < self.threshold <= invited:
            raise Refused(
                f"The threshold for {invited} farms must be from {invited // 2 + 1} to {invited}, "
                f"not {self.threshold}."
            )
        if self.length < 1:
            raise Refused(f"A secure sum needs a length of at least 1, not {self.length}.")
        if self.bits not in range(8, 65, 8):
            raise Refused(f"A secure sum takes values of 1 to 8 whole bytes, not of {self.bits} bits.")
        owners: dict[bytes, str] = {}
        for name, key in self.farms.items():
            if len(key) != KEY_SIZE:
                raise Refused(f"The signing key of {name} has {len(key)} bytes, not {KEY_SIZE}.")
            if owners.setdefault(key, name) != name:
                raise Refused(f"{owners[key]} and {name} have the same signing key.")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.farms)

    @property
    def is_sparse(self) -> bool:
        return len(self.farms) > MAX_COMPLETE

    @cached_property
    def digest(self) -> bytes:
        farms = (digest("farm", name, key) for name, key in self.farms.items())
        # Release 7e53f64 has only 64 bits, and does not name them.
        size = str(self.length) if self.bits == 64 else f"{self.length} of {self.bits} bits"
        size += f", with {self.colluders} colluders" if self.is_sparse else ""
        return digest("session", self.context, str(self.threshold), size, *farms)

    def number(self, name: str) -> int:
        """A farm's number on the wire and its point in a sharing. From 1, as the secret lies at 0."""
        return self.names.index(name) + 1
