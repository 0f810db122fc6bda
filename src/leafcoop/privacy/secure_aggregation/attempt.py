"""One attempt at a session, known by the fresh keys that the farms advertised for it.

All that the two sides must derive alike is here. An advert can be replayed into a later attempt, to no more
effect than a dropout: its owner refuses that attempt, and nobody else can seal shares in its name.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from leafcoop.privacy.secure_aggregation.messages import ADVERT_SIZE, pieces, verified
from leafcoop.privacy.secure_aggregation.primitives import (
    KEY_SIZE,
    agree,
    derive,
    digest,
    fresh_secret,
    private_key,
)
from leafcoop.privacy.secure_aggregation.session import Refused, Session


class Advert(NamedTuple):
    channel_key: bytes  # seals shares; its private half is never shared
    mask_key: bytes  # makes the masks between pairs; its private half is recovered if the farm drops out
    commitment: bytes  # to the seed of the farm's own mask, which is recovered if the farm survives


def commit(session: Session, name: str, seed: bytes) -> bytes:
    return digest("commitment", session.digest, name, seed)


def read_advert(session: Session, name: str, message: bytes) -> Advert:
    advert = Advert(*pieces(verified(session, name, "keys", session.digest, message, ADVERT_SIZE), KEY_SIZE))
    probe = private_key(fresh_secret())
    try:
        agree(probe, advert.channel_key)
        agree(probe, advert.mask_key)
    except ValueError:
        raise Refused(f"{name} advertised a weak key.") from None
    return advert


def check_distinct(adverts: Mapping[str, Advert]) -> None:
    seen: set[bytes] = set()
    for name, advert in adverts.items():
        for key in (advert.channel_key, advert.mask_key):
            if key in seen:
                raise Refused(f"{name} advertised a key that is already in use.")
            seen.add(key)


@dataclass(frozen=True)
class Attempt:
    session: Session
    adverts: Mapping[str, Advert]
    root: bytes | None = None
    """Of the Merkle tree of all adverts, where a farm reads only its neighbours'."""

    @cached_property
    def digest(self) -> bytes:
        if self.root:
            return digest("sparse attempt", self.session.digest, self.root)
        parts = (digest("advert", name, *self.adverts[name]) for name in sorted(self.adverts))
        return digest("attempt", self.session.digest, *parts)

    def binding(self, farms: Iterable[str]) -> bytes:
        """What a farm's signature covers beyond the body: this attempt, and who it believes is still in."""
        if self.root:
            listed = frozenset(farms)
            return digest("farms", self.digest, bytes(map(listed.__contains__, self.session.names)))
        return digest("farms", self.digest, *sorted(farms))

    def sealing_key(self, agreed: bytes, sender: str, recipient: str) -> bytes:
        """One key for each direction, so that each seals once and shares cannot be reflected."""
        return derive(agreed, "seal", self.digest, sender, recipient)

    def own_mask(self, name: str, seed: bytes) -> bytes:
        return derive(seed, "own mask", self.digest, name)

    def pair_masks(
        self, name: str, key: X25519PrivateKey, peers: Iterable[str]
    ) -> tuple[list[bytes], list[bytes]]:
        """The keys of the masks that `name` adds, and of those it subtracts. Each peer does the opposite."""
        added: list[bytes] = []
        subtracted: list[bytes] = []
        for peer in peers:
            agreed = agree(key, self.adverts[peer].mask_key)
            mask = derive(agreed, "pair mask", self.digest, *sorted((name, peer)))
            (added if name < peer else subtracted).append(mask)
        return added, subtracted
