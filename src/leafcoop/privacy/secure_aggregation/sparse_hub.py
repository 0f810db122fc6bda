"""The hub's side of a secure sum on the sparse graph."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from leafcoop.privacy.secure_aggregation import merkle, prime_field
from leafcoop.privacy.secure_aggregation.attempt import Attempt
from leafcoop.privacy.secure_aggregation.hub import HubSide
from leafcoop.privacy.secure_aggregation.messages import (
    SIGNATURE_SIZE,
    pieces,
    unpack_vector,
    verified,
)
from leafcoop.privacy.secure_aggregation.neighbours import Ring
from leafcoop.privacy.secure_aggregation.primitives import KEY_SIZE
from leafcoop.privacy.secure_aggregation.session import Aborted

_TOO_MANY = "Too many neighbouring farms dropped out at the {} stage."


class SparseHubSide(HubSide):
    _masked_by: Mapping[str, bytes]
    """Each survivor's signature on the farms that it masked against."""

    @cached_property
    def _ring(self) -> Ring:
        return Ring(self.session)

    def _peers(self, farm: str, among: frozenset[str]) -> list[str]:
        return self._ring.neighbours(farm, among)

    def _verify(self, farm: str, message: bytes) -> bytes:
        match self.stage:
            case "upload":
                size = self.session.length * self.session.bits // 8
                body = self._body(farm, message, size + SIGNATURE_SIZE)
                signature = bytes(body[size:])
                verified(self.session, farm, "sharers", self._attempt.binding(self._active), signature, 0)
                self._sum += unpack_vector(self.session, body[:size])
                return signature
            case "confirm":
                binding = self._attempt.binding(self._sharers) + self._attempt.binding(self.survivors)
                verified(self.session, farm, "confirm", binding, message, 0)
                return message
            case "unmask":
                size, binding = len(self._held_by(farm)) * KEY_SIZE, self._attempt.binding(self.survivors)
                return bytes(verified(self.session, farm, "unmask", binding, message, size))
            case _:
                return super()._verify(farm, message)

    def _close(self, stage: str, received: dict[str, bytes]) -> dict[str, bytes]:
        if stage == "unmask":
            return super()._close(stage, received)
        if stage == "confirm":
            return self._vouched(received)
        if not self._ring.is_connected(self._active):
            raise Aborted(_TOO_MANY.format(stage))
        farms = self._ring.pack(self._active)
        if stage == "upload":
            self.survivors, self._masked_by = self._active, received
            return dict.fromkeys(received, farms)
        bodies = self._advertised(received) if stage == "keys" else self._route(received)
        return {farm: farms + body for farm, body in bodies.items()}

    def _advertised(self, received: dict[str, bytes]) -> dict[str, bytes]:
        tree = merkle.levels([b"".join(self._adverts.get(name, ())) for name in self._ring.order])
        self._attempt = Attempt(self.session, self._adverts, tree[-1][0])
        return {
            farm: b"".join(merkle.path(tree, self._ring.places[farm]))
            + b"".join(received[peer] for peer in self._peers(farm, self._active))
            for farm in received
        }

    def _route(self, received: dict[str, bytes]) -> dict[str, bytes]:
        self._sharers, sealed = self._active, self._by_recipient(received)
        return {
            farm: b"".join(sealed[peer][farm] for peer in self._peers(farm, self._active))
            for farm in received
        }

    def _vouched(self, received: dict[str, bytes]) -> dict[str, bytes]:
        ring = self._ring
        signers = [name for name in ring.committee if name in received][: ring.limits.signatures]
        if len(signers) < ring.limits.signatures:
            raise Aborted(_TOO_MANY.format("confirm"))
        vouching = ring.pack(signers, ring.committee) + b"".join(received[name] for name in signers)
        return {
            farm: vouching + b"".join(self._masked_by[peer] for peer in self._peers(farm, self.survivors))
            for farm in received
        }

    def _held_by(self, farm: str) -> list[str]:
        return [name for name in self._ring.holders(farm) if name in self._sharers]

    def _secrets(self, received: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
        held = {
            farm: dict(zip(self._held_by(farm), pieces(body, KEY_SIZE), strict=True))
            for farm, body in received.items()
        }
        needed = self._ring.limits.shares
        for farm in self._sharers:
            holders = enumerate(self._ring.holders(farm), 1)
            shares = [(point, held[holder][farm]) for point, holder in holders if holder in held]
            if len(shares) < needed:
                raise Aborted(_TOO_MANY.format("unmask"))
            yield farm, prime_field.combine(dict(shares[:needed]))
