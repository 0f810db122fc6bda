"""A farm's side of a secure sum. It trusts nothing that the hub says."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop.privacy.secure_aggregation.attempt import Advert, Attempt, check_distinct, commit, read_advert
from leafcoop.privacy.secure_aggregation.messages import (
    ADVERT_SIZE,
    SEALED_SIZE,
    SIGNATURE_SIZE,
    others,
    pack_vector,
    sign,
    unpack_table,
    verified,
)
from leafcoop.privacy.secure_aggregation.primitives import (
    KEY_SIZE,
    WORD,
    Vector,
    agree,
    apply_masks,
    fresh_secret,
    private_key,
    public_bytes,
    seal,
    split,
    unseal,
)
from leafcoop.privacy.secure_aggregation.session import STAGES, Refused, Session


class FarmSide:
    """One farm in one attempt. Call each step once and in order; after any failure, every step is refused.

    Copying this object, or restoring it from a snapshot, voids the guarantee: it could answer a stage twice.
    """

    def __init__(self, session: Session, name: str, signing_key: Ed25519PrivateKey) -> None:
        if session.farms.get(name) != signing_key.public_key().public_bytes_raw():
            raise Refused(f"The session does not invite {name} with this signing key.")
        self.session = session
        self.name = name
        self.survivors: frozenset[str] = frozenset()
        self._signing_key = signing_key
        self._stages = iter(STAGES)
        self._seed = fresh_secret()
        self._mask_secret = fresh_secret()
        self._mask_key = private_key(self._mask_secret)
        self._channel_key = private_key(fresh_secret())
        self._advert = Advert(
            public_bytes(self._channel_key), public_bytes(self._mask_key), commit(session, name, self._seed)
        )
        self._attempt = Attempt(session, {})
        self._active = frozenset(session.farms)
        self._agreed: dict[str, bytes] = {}
        self._shares: dict[str, bytes] = {}  # for each farm: a share of its seed, then one of its mask key

    def advertise(self) -> bytes:
        with self._step("keys"):
            return sign(self._signing_key, self.name, "keys", self.session.digest, b"".join(self._advert))

    def share(self, message: bytes) -> bytes:
        """Given everyone's keys, seal for each peer a share of this farm's seed and of its mask key."""
        with self._step("shares"):
            signed = self._read_table(message, ADVERT_SIZE + SIGNATURE_SIZE)
            adverts = {name: read_advert(self.session, name, advert) for name, advert in signed.items()}
            if adverts[self.name] != self._advert:
                raise Refused(f"The hub lists keys for {self.name} from another attempt.")
            check_distinct(adverts)
            self._attempt = Attempt(self.session, adverts)
            return self._sign("shares", self._sealed(self._split_secrets(), others(adverts, self.name)))

    def upload(self, message: bytes, vector: Vector) -> bytes:
        """Given the peers' sealed shares, mask a copy of `vector` against exactly those peers."""
        with self._step("upload"):
            sealed = self._read_table(message, SEALED_SIZE)
            del sealed[self.name]
            return self._sign("upload", self._masked(vector, sealed))

    def confirm(self, message: bytes) -> bytes:
        """Sign the hub's list of survivors. If it is too short for the caller's policy, send nothing."""
        with self._step("confirm"):
            self.survivors = frozenset(self._read_table(message, 0))
            return self._sign("confirm", b"")

    def unmask(self, message: bytes) -> bytes:
        """Once enough survivors have signed the same list, reveal one share of each farm: never both."""
        with self._step("unmask"):
            binding = self._attempt.binding(self.survivors)
            for name, signature in self._read_table(message, SIGNATURE_SIZE).items():
                verified(self.session, name, "confirm", binding, signature, 0)
            return self._sign("unmask", self._revealed(sorted(self._shares)))

    def _sealed(self, shares: Mapping[str, bytes], peers: Iterable[str]) -> bytes:
        self._shares[self.name] = shares[self.name]
        sealed = []
        for peer in peers:
            self._agreed[peer] = agree(self._channel_key, self._attempt.adverts[peer].channel_key)
            key = self._attempt.sealing_key(self._agreed[peer], self.name, peer)
            sealed.append(seal(key, shares[peer]))
        return b"".join(sealed)

    def _masked(self, vector: Vector, sealed: Mapping[str, bytes]) -> memoryview:
        if vector.dtype != np.uint64 or vector.shape != (self.session.length,):
            raise Refused(
                f"The vector must be {self.session.length} values of uint64, "
                f"not {vector.dtype} of shape {vector.shape}."
            )
        self._shares |= {peer: self._unseal(peer, each) for peer, each in sealed.items()}
        added, subtracted = self._attempt.pair_masks(self.name, self._mask_key, sealed)
        own = self._attempt.own_mask(self.name, self._seed)
        masked = np.array(vector, dtype=WORD)
        apply_masks(masked, add=[own, *added], subtract=subtracted)
        return pack_vector(self.session, masked)

    def _revealed(self, farms: Iterable[str]) -> bytes:
        return b"".join(
            self._shares[name][:KEY_SIZE] if name in self.survivors else self._shares[name][KEY_SIZE:]
            for name in farms
        )

    @contextmanager
    def _step(self, stage: str) -> Iterator[None]:
        # The stages are handed back only on success, so that any exception ends the attempt.
        stages, self._stages = self._stages, iter(())
        expected = next(stages, None)
        if expected is None:
            raise Refused(f"{self.name} has finished or left this attempt.")
        if expected != stage:
            raise Refused(f"{self.name} was asked for the {stage} stage, but {expected} comes next.")
        yield
        self._stages = stages

    def _read_table(self, message: bytes, size: int) -> dict[str, bytes]:
        """Read the hub's table, whose rows are the farms that are still in."""
        records = unpack_table(self.session, message, size)
        self._keep_only(frozenset(records))
        return records

    def _keep_only(self, farms: frozenset[str]) -> None:
        if self.name not in farms:
            raise Refused(f"The hub's message leaves out {self.name} itself.")
        if returned := farms - self._active:
            raise Refused(f"The hub's message lists {', '.join(sorted(returned))}, who had dropped out.")
        if len(farms) < self.session.threshold:
            raise Refused(
                f"The hub's message lists {len(farms)} farms, "
                f"below the threshold of {self.session.threshold}."
            )
        self._active = farms

    def _split_secrets(self) -> dict[str, bytes]:
        names, threshold = self.session.names, self.session.threshold
        seeds, keys = (split(secret, threshold, len(names)) for secret in (self._seed, self._mask_secret))
        return {name: seed + key for name, seed, key in zip(names, seeds, keys, strict=True)}

    def _unseal(self, peer: str, sealed: bytes) -> bytes:
        try:
            return unseal(self._attempt.sealing_key(self._agreed[peer], peer, self.name), sealed)
        except InvalidTag:
            raise Refused(
                f"The shares from {peer} do not open: they were altered, or made for another farm or attempt."
            ) from None

    def _sign(self, stage: str, body: bytes | memoryview) -> bytes:
        return sign(self._signing_key, self.name, stage, self._attempt.binding(self._active), body)
