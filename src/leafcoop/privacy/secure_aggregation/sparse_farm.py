"""A farm's side of a secure sum on the sparse graph. It trusts nothing that the hub says."""

from collections.abc import Sequence
from functools import cached_property

from leafcoop.privacy.secure_aggregation import merkle, prime_field
from leafcoop.privacy.secure_aggregation.attempt import Attempt, check_distinct, read_advert
from leafcoop.privacy.secure_aggregation.farm import FarmSide
from leafcoop.privacy.secure_aggregation.messages import (
    ADVERT_SIZE,
    SEALED_SIZE,
    SIGNATURE_SIZE,
    Reader,
    sign,
    verified,
)
from leafcoop.privacy.secure_aggregation.neighbours import Ring
from leafcoop.privacy.secure_aggregation.primitives import KEY_SIZE, Vector
from leafcoop.privacy.secure_aggregation.session import Refused


class SparseFarmSide(FarmSide):
    _sharers: frozenset[str] = frozenset()

    @cached_property
    def _ring(self) -> Ring:
        return Ring(self.session)

    def share(self, message: bytes) -> bytes:
        with self._step("shares"):
            ring, reader = self._ring, Reader(message)
            peers = ring.neighbours(self.name, self._read_farms(reader))
            siblings = reader.records(merkle.depth(len(ring.order)), KEY_SIZE)
            signed = zip(peers, reader.last_records(len(peers), ADVERT_SIZE + SIGNATURE_SIZE), strict=True)
            adverts = {peer: read_advert(self.session, peer, advert) for peer, advert in signed}
            check_distinct(adverts := {**adverts, self.name: self._advert})
            root = merkle.root(b"".join(self._advert), ring.places[self.name], siblings)
            self._attempt = Attempt(self.session, adverts, root)
            holders = ring.holders(self.name)
            seeds, keys = (
                prime_field.split(secret, ring.limits.shares, len(holders))
                for secret in (self._seed, self._mask_secret)
            )
            shares = {name: seed + key for name, seed, key in zip(holders, seeds, keys, strict=True)}
            return self._sign("shares", self._sealed(shares, peers))

    def upload(self, message: bytes, vector: Vector) -> bytes:
        """With a signature that says whom it masked against, for its neighbours."""
        with self._step("upload"):
            reader = Reader(message)
            self._sharers = self._read_farms(reader)
            peers = self._ring.neighbours(self.name, self._sharers)
            sealed = dict(zip(peers, reader.last_records(len(peers), SEALED_SIZE), strict=True))
            masked = self._masked(vector, sealed)
            return self._sign("upload", b"".join((masked, self._sign("sharers", b""))))

    def confirm(self, message: bytes) -> bytes:
        with self._step("confirm"):
            self.survivors = self._read_farms(reader := Reader(message))
            reader.last_records(0, 1)
            binding = self._attempt.binding(self._sharers) + self._attempt.binding(self.survivors)
            return sign(self._signing_key, self.name, "confirm", binding, b"")

    def unmask(self, message: bytes) -> bytes:
        """Once the committee has signed this farm's two lists, and its neighbours masked by the first."""
        with self._step("unmask"):
            ring, reader, sharers = self._ring, Reader(message), self._attempt.binding(self._sharers)
            marked = ring.unpack(reader.bits(len(ring.committee)), ring.committee)
            signers = [name for name in ring.committee if name in marked]
            if len(signers) < ring.limits.signatures:
                raise Refused(
                    f"{len(signers)} farms vouch for the survivors, and it takes {ring.limits.signatures}."
                )
            binding = sharers + self._attempt.binding(self.survivors)
            self._verify(signers, "confirm", binding, reader.records(len(signers), SIGNATURE_SIZE))
            peers = ring.neighbours(self.name, self.survivors)
            self._verify(peers, "sharers", sharers, reader.last_records(len(peers), SIGNATURE_SIZE))
            held = [name for name in ring.holders(self.name) if name in self._sharers]
            return self._sign("unmask", self._revealed(held))

    def _verify(self, names: Sequence[str], stage: str, binding: bytes, signatures: Sequence[bytes]) -> None:
        for name, signature in zip(names, signatures, strict=True):
            verified(self.session, name, stage, binding, signature, 0)

    def _read_farms(self, reader: Reader) -> frozenset[str]:
        farms = self._ring.unpack(reader.bits(len(self.session.farms)))
        self._keep_only(farms)
        if not self._ring.is_connected(farms):
            raise Refused("The hub's message leaves out so many neighbours that the sum could be split.")
        return farms
