"""The hub's side of a secure sum."""

from collections.abc import Iterator

import numpy as np

from leafcoop.privacy.secure_aggregation.attempt import Advert, Attempt, check_distinct, commit, read_advert
from leafcoop.privacy.secure_aggregation.messages import (
    SEALED_SIZE,
    others,
    pack_table,
    pieces,
    unpack_vector,
    verified,
)
from leafcoop.privacy.secure_aggregation.primitives import (
    KEY_SIZE,
    Vector,
    apply_masks,
    combine,
    private_key,
    public_bytes,
)
from leafcoop.privacy.secure_aggregation.session import STAGES, Aborted, Refused, Session

_NEXT = dict(zip(STAGES, (*STAGES[1:], "done"), strict=True))


class HubSide:
    """The hub in one attempt: `receive` from each farm that answers, then `advance`, for each of `STAGES`.

    `stage` ends as "done" or "aborted". `survivors` is empty until the upload stage closes, and `total` is
    None until the last one does. Dropouts never make the total wrong; a farm that masks wrongly does.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.stage: str = STAGES[0]
        self.survivors: frozenset[str] = frozenset()
        self.total: Vector | None = None
        self._active = frozenset(session.farms)
        self._received: dict[str, bytes] = {}
        self._adverts: dict[str, Advert] = {}
        self._attempt = Attempt(session, {})
        self._sharers: frozenset[str] = frozenset()
        self._sum: Vector = np.zeros(session.length, np.uint64)

    def receive(self, farm: str, message: bytes) -> None:
        """Take a farm's message for this stage. A refusal changes nothing, so the round can go on."""
        self._check_open()
        if farm not in self._active:
            raise Refused(f"{farm} was not invited, or has dropped out.")
        if farm in self._received:
            raise Refused(f"{farm} has already sent its {self.stage} message.")
        self._received[farm] = self._verify(farm, message)

    def advance(self) -> dict[str, bytes]:
        """Close this stage, dropping the farms that have not answered. Returns a message for each other."""
        self._check_open()
        stage, self.stage = self.stage, "aborted"  # unless all below succeeds
        received, self._received = dict(sorted(self._received.items())), {}
        if len(received) < self.session.threshold:
            raise Aborted(
                f"Only {len(received)} of {len(self.session.farms)} farms finished the {stage} stage, "
                f"and the sum needs {self.session.threshold}."
            )
        self._active = frozenset(received)
        replies = self._close(stage, received)
        self.stage = _NEXT[stage]
        return replies

    def _check_open(self) -> None:
        if self.stage not in STAGES:
            raise Refused(f"This attempt is over ({self.stage}).")

    def _verify(self, farm: str, message: bytes) -> bytes:
        """Check a message, and return the part that must be kept until the stage closes."""
        match self.stage:
            case "keys":
                advert = read_advert(self.session, farm, message)
                check_distinct({**self._adverts, farm: advert})
                self._adverts[farm] = advert
                return message
            case "shares":
                return bytes(self._body(farm, message, len(self._peers(farm, self._active)) * SEALED_SIZE))
            case "upload":
                body = self._body(farm, message, self.session.length * self.session.bits // 8)
                self._sum += unpack_vector(self.session, body)
                return b""
            case "confirm":
                self._body(farm, message, 0)
                return message
            case _:
                return bytes(self._body(farm, message, len(self._sharers) * KEY_SIZE))

    def _body(self, farm: str, message: bytes, size: int) -> memoryview:
        return verified(self.session, farm, self.stage, self._attempt.binding(self._active), message, size)

    def _close(self, stage: str, received: dict[str, bytes]) -> dict[str, bytes]:
        match stage:
            case "keys":
                self._attempt = Attempt(self.session, self._adverts)
            case "shares":
                self._sharers = self._active
                return self._route(received)
            case "upload":
                self.survivors = self._active
            case "unmask":
                self.total = self._unmask(received)
                return {}
        return dict.fromkeys(received, pack_table(self.session, received))

    def _peers(self, farm: str, among: frozenset[str]) -> list[str]:
        return others(among, farm)

    def _by_recipient(self, received: dict[str, bytes]) -> dict[str, dict[str, bytes]]:
        """Each sender's sealed shares."""
        advertised = frozenset(self._adverts)
        return {
            sender: dict(zip(self._peers(sender, advertised), pieces(body, SEALED_SIZE), strict=True))
            for sender, body in received.items()
        }

    def _route(self, received: dict[str, bytes]) -> dict[str, bytes]:
        sealed = self._by_recipient(received)
        blank = bytes(SEALED_SIZE)  # a farm kept its own shares; its row only says that it is still in
        return {
            farm: pack_table(self.session, {sender: sealed[sender].get(farm, blank) for sender in sealed})
            for farm in received
        }

    def _secrets(self, received: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
        """A survivor's seed, and the mask key of a farm that shared and dropped out."""
        holders = list(received)[: self.session.threshold]
        shares = {self.session.number(farm): pieces(received[farm], KEY_SIZE) for farm in holders}
        for place, farm in enumerate(sorted(self._sharers)):
            yield farm, combine({point: held[place] for point, held in shares.items()})

    def _unmask(self, received: dict[str, bytes]) -> Vector:
        add: list[bytes] = []
        subtract: list[bytes] = []
        for farm, secret in self._secrets(received):
            self._check_secret(farm, secret)
            if farm in self.survivors:
                subtract.append(self._attempt.own_mask(farm, secret))
            else:
                # Masking as the missing farm would have done cancels the survivors' masks against it.
                peers = self._peers(farm, self.survivors)
                added, subtracted = self._attempt.pair_masks(farm, private_key(secret), peers)
                add += added
                subtract += subtracted
        apply_masks(self._sum, add=add, subtract=subtract)
        self._sum &= np.uint64(2**self.session.bits - 1)
        return self._sum

    def _check_secret(self, farm: str, secret: bytes) -> None:
        advert = self._adverts[farm]
        if farm in self.survivors:
            matches = commit(self.session, farm, secret) == advert.commitment
        else:
            matches = public_bytes(private_key(secret)) == advert.mask_key
        if not matches:
            raise Aborted(f"The shares of {farm} do not reconstruct what it advertised: one is corrupt.")
