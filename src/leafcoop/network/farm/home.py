"""A farm's home folder: its keys, its peers, and its log of what it sent. See docs/formats.md.

`privacy` is imported where it is used: it loads NumPy, which an idle farm should not hold.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field, ValidationError, field_validator

from leafcoop.atomic import remove_file
from leafcoop.errors import LeafcoopError
from leafcoop.network.certificates import private_pem, public_pem
from leafcoop.network.documents import Document, make_private_folder
from leafcoop.network.enrolment import Address, Application, FarmName, Invitation, SigningKey, fingerprint

POLICY = "policy.toml"
LEDGER = "ledger.sqlite"
MODEL = "model"
PERSONAL = "personal"
CANDIDATE = "candidate"
LEFT = "left"
"""An empty file, once the farm has left its hub."""
_SENT_LOG = "sent.jsonl"
_IDENTITY = "farm.json"
_PEERS = "peers.json"
_MAX_PEERS = 5000


class Identity(Document):
    name: FarmName
    address: Address
    authority: str | None
    token_hash: bytes
    node_key: str
    signing_key: SigningKey
    """Both keys are private."""
    enrolled: bool = False

    @field_validator("node_key")
    @classmethod
    def _can_be_loaded(cls, pem: str) -> str:
        serialization.load_pem_private_key(pem.encode(), None)
        return pem


class Peers(Document):
    """Format 2 has `changed`."""

    latest_format = 2
    later = ("changed",)
    keys: dict[FarmName, SigningKey] = {}
    changed: dict[FarmName, datetime] = {}
    """When this farm learnt that another had a new key."""


@dataclass(frozen=True)
class FarmHome:
    path: Path
    identity: Identity

    @classmethod
    def open(cls, path: Path) -> "FarmHome":
        cure = "Give the --home of `leafcoop farm join`."
        return cls(path.resolve(), Identity.read(path / _IDENTITY, cure))

    @classmethod
    def prepare(cls, path: Path, invitation: Invitation) -> "FarmHome":
        """The home for this invitation. Its keys are on the disk before the hub hears of them."""
        from leafcoop.privacy.config import PrivacyLimits
        from leafcoop.privacy.ledger import Ledger

        invited = {
            "name": invitation.farm,
            "address": invitation.address,
            "authority": invitation.authority,
            "token_hash": hashlib.sha256(invitation.token).digest(),
        }
        if is_home(path):
            identity = cls.open(path).identity
            if invitation.returning and cls(path, identity).public_key in invitation.returning.former_keys:
                # A backup. Whoever has the lost computer has these keys too.
                identity = Identity.model_validate(invited | _new_keys())
                remove_file(path / LEFT)
            if identity.enrolled and identity.token_hash != invited["token_hash"]:
                raise LeafcoopError(
                    f"--home {path} is {identity.name}'s, at {identity.address}, from another invitation. "
                    f"Give that invitation, or a new --home (copy {LEDGER} there, to keep the account)."
                )
            identity = identity if identity.enrolled else identity.model_copy(update=invited)
        else:
            make_private_folder(path, {POLICY, LEDGER})
            Ledger(path / LEDGER, PrivacyLimits()).create()
            identity = Identity.model_validate(invited | _new_keys())
        identity.write(path / _IDENTITY)
        return cls(path.resolve(), identity)

    @property
    def node_key(self) -> ec.EllipticCurvePrivateKey:
        key = serialization.load_pem_private_key(self.identity.node_key.encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return key

    @property
    def signing_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.identity.signing_key)

    @property
    def public_key(self) -> bytes:
        """The public half of `signing_key`, which other farms know this farm by."""
        return self.signing_key.public_key().public_bytes_raw()

    def application(self, invitation: Invitation) -> Application:
        node_key = public_pem(self.node_key.public_key()).decode()
        return Application(token=invitation.token, node_key=node_key, signing_key=self.public_key)

    def as_enrolled(self) -> "FarmHome":
        identity = self.identity.model_copy(update={"enrolled": True})
        identity.write(self.path / _IDENTITY)
        return FarmHome(self.path, identity)

    def peers(self) -> dict[str, bytes]:
        return self.peer_record().keys

    def peer_record(self) -> Peers:
        path = self.path / _PEERS
        return Peers.read(path, "Restore it from a backup.") if path.exists() else Peers()

    def pin(
        self,
        roster: Mapping[str, bytes],
        former: Mapping[str, Collection[bytes]],
        tell: Callable[[str], None],
    ) -> None:
        """Trust on first use. A known name gets another key only if the hub says so, and the user is told."""
        from leafcoop.privacy.secure_aggregation import Refused

        record = self.peer_record()
        new = {
            n: roster[n]
            for n, key in record.keys.items()
            if roster.get(n, key) != key and key in former.get(n, ())
        }
        known = record.keys | new | {self.identity.name: self.public_key}
        for name, key in roster.items():
            if known.setdefault(name, key) != key:
                raise Refused(
                    f"The hub gives {name} the key {fingerprint(key)}, and this farm knows it by "
                    f"{fingerprint(known[name])}."
                )
        del known[self.identity.name]
        if len(known) > _MAX_PEERS:
            raise Refused(f"The hub has named more than {_MAX_PEERS:,} farms.")
        for name, key in new.items():
            tell(
                f"Warning: the hub says that {name} has a new computer, with the fingerprint "
                f"{fingerprint(key)}. Check that with {name} directly: if it is untrue, the hub could work "
                "out that farm's sums."
            )
        changed = record.changed | dict.fromkeys(new, datetime.now(UTC))
        Peers(format=2 if changed else 1, keys=known, changed=changed).write(self.path / _PEERS)


def is_home(path: Path) -> bool:
    return (path / _IDENTITY).exists()


def _new_keys() -> dict[str, object]:
    return {
        "node_key": private_pem(ec.generate_private_key(ec.SECP384R1())).decode(),
        "signing_key": Ed25519PrivateKey.generate().private_bytes_raw(),
    }


class Sent(Document):
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    run: str | None = None
    what: str
    size: int
    """In bytes."""
    round: str | None = None
    arrays: dict[str, tuple[int, ...]] | None = None
    masked: bool | None = None
    noised: bool | None = None
    """These three are for an upload. No other message is made from the photos."""


def log_sent(home: Path, entry: Sent) -> None:
    """Call before sending. A line torn by a kill was never sent, and the leading newline fences it off."""
    with open(home / _SENT_LOG, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.seek(max(file.tell() - 1, 0))
        fence = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(fence + entry.model_dump_json(exclude_none=True).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def sent_messages(home: Path) -> Iterator[Sent]:
    with suppress(FileNotFoundError), (home / _SENT_LOG).open("rb") as file:
        for line in file:
            with suppress(ValidationError):
                yield Sent.model_validate_json(line)
