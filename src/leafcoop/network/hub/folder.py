"""A hub's folder: its address, certificate, invitations and farms. docs/formats.md has the format."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock

from leafcoop.atomic import write_atomically
from leafcoop.config import checking_flags
from leafcoop.data.labels import Labels, name_key, read_labels, read_text
from leafcoop.data.labels.names import best_spellings
from leafcoop.errors import LeafcoopError
from leafcoop.federation.run import check_class_count
from leafcoop.network import certificates
from leafcoop.network.documents import Document, make_private_folder
from leafcoop.network.enrolment import (
    AccessDenied,
    Address,
    Application,
    FarmName,
    Invitation,
    Return,
    host_and_port,
)
from leafcoop.records import Extended

_SETTINGS = "hub.json"
_FARMS = "farms.json"
_OWN_FILES = {"authority.pem", "certificate.pem", "key.pem", "labels.toml", _FARMS}

Standing = Literal["invited", "expired", "enrolled", "revoked", "left"]


class HubSettings(Document):
    address: Address
    """Where farms dial."""
    listen: Address
    certificate: Path
    key: Path
    authority: Path | None
    """These three are relative to the hub's folder, or absolute for a certificate of the hub's own."""


class FarmRecord(Extended):
    """A farm from its invitation on. It has keys once it has enrolled."""

    later = ("left", "consent", "former_keys", "proposals")
    token_hash: bytes
    expires: datetime
    node_key: str | None = None
    signing_key: bytes | None = None
    revoked: bool = False
    left: bool = False
    """It was revoked at its own wish."""
    consent: bytes | None = None
    """Its signature that the others may go on without it."""
    former_keys: tuple[bytes, ...] = ()
    proposals: tuple[str, ...] = ()
    """Classes that it has asked for."""

    @property
    def is_gone(self) -> bool:
        """Whether the other farms are asked to go on without it."""
        return self.revoked and (bool(self.consent) or not self.left)

    @property
    def standing(self) -> Standing:
        if self.revoked:
            return "left" if self.left else "revoked"
        if self.signing_key:
            return "enrolled"
        return "invited" if self.expires > datetime.now(UTC) else "expired"


class FarmRecords(Document):
    """Format 2 has a farm with any of the `later` fields."""

    latest_format = 2
    farms: dict[FarmName, FarmRecord] = {}


@dataclass(frozen=True)
class HubFolder:
    path: Path
    settings: HubSettings

    @classmethod
    def open(cls, path: Path) -> "HubFolder":
        cure = "Give the folder that `leafcoop hub init` made."
        return cls(path.resolve(), HubSettings.read(path / _SETTINGS, cure))

    @classmethod
    def create(
        cls,
        path: Path,
        address: str,
        labels: Path,
        listen: str | None = None,
        certificate: Path | None = None,
        key: Path | None = None,
        authority: Path | None = None,
    ) -> "HubFolder":
        with checking_flags():
            settings = HubSettings(
                address=address,
                listen=listen or _listen_for(address),
                certificate=certificate.absolute() if certificate else Path("certificate.pem"),
                key=key.absolute() if key else Path("key.pem"),
                authority=(authority and authority.absolute()) if certificate else Path("authority.pem"),
            )
        _checked_labels(labels)
        host, _ = host_and_port(address)
        if certificate and key:
            certificates.check_own(host, certificate, key, authority)
        elif certificate or key or authority:
            raise LeafcoopError("To use a certificate of your own, give both --cert and --key.")
        # `farms.json` is written first, so the rest are an interrupted set-up's only if it is there.
        make_private_folder(path, _OWN_FILES if (path / _FARMS).exists() else ())
        if not (path / _FARMS).exists():
            FarmRecords().write(path / _FARMS)
        if not certificate:
            for name, pem in zip(("authority", "certificate", "key"), certificates.issue(host), strict=True):
                write_atomically(path / f"{name}.pem", pem, secret=True)
        write_atomically(path / "labels.toml", labels.read_bytes())
        settings.write(path / _SETTINGS)
        return cls(path.resolve(), settings)

    def labels(self) -> Labels:
        return _checked_labels(self.path / "labels.toml")

    def farm_records(self) -> dict[str, FarmRecord]:
        """Read afresh each time, so that `invite` and `revoke` take effect while the hub is serving."""
        return FarmRecords.read(self.path / _FARMS, "Restore it from a backup.").farms

    def roster(self) -> dict[str, bytes]:
        """The signing key of each farm that is enrolled and not revoked."""
        farms = sorted(self.farm_records().items())
        return {name: farm.signing_key for name, farm in farms if farm.signing_key and not farm.revoked}

    def former_keys(self, farms: Collection[str]) -> dict[str, tuple[bytes, ...]]:
        """The earlier signing keys of those of `farms` that have had any."""
        records = self.farm_records()
        return {name: keys for name in farms if (keys := records[name].former_keys)}

    def enrolled_farm(self, node_key: str, *, or_gone: bool = False) -> str:
        for name, farm in self.farm_records().items():
            if farm.node_key == node_key:
                if farm.revoked and not or_gone:
                    raise AccessDenied(
                        f"{name} has left the hub." if farm.left else f"The hub has revoked {name}."
                    )
                return name
        raise AccessDenied("The hub no longer knows this farm. Ask its coordinator for a new invitation.")

    def enrolled_named(self, flag: str, typed: Collection[str]) -> list[str]:
        """The enrolled farms that a flag names, in the spellings that they were invited by."""
        spelt = {name_key(name): name for name in self.roster()}
        if unknown := [name for name in typed if name_key(name) not in spelt]:
            raise LeafcoopError(
                f"{flag} {unknown[0]}: the enrolled farms are {', '.join(spelt.values()) or 'none'}."
            )
        return [spelt[name_key(name)] for name in typed]

    def farm_named(self, name: str) -> str:
        """In the spelling that it was invited by."""
        if (known := _find_farm(farms := self.farm_records(), name)) is None:
            raise LeafcoopError(f"This hub has no farm {name}. It has: {', '.join(farms) or 'none'}.")
        return known

    def invite(self, name: str, out: Path, days: float, returning: Return | None = None) -> Invitation:
        """Inviting a name again replaces its unused invitation. A `returning` farm's keys stop working."""
        if not 0 < days <= 365:
            raise LeafcoopError(f"--days {days:g}: an invitation lasts more than 0 days and at most 365.")
        if out.exists():
            cure = "Give --out a new file: only an earlier invitation is replaced, and only that farm's."
            if name_key(other := Invitation.read(out, cure).farm) != name_key(name):
                raise LeafcoopError(f"{out} is the invitation of {other}. {cure}")
        authority = self.settings.authority
        pem = read_text(self.path / authority, 1_000_000, "Save it as PEM.") if authority else None
        with checking_flags():
            invitation = Invitation(
                format=2 if returning else 1,
                returning=returning,
                address=self.settings.address,
                authority=pem,
                farm=name,
                token=secrets.token_bytes(32),
                expires=datetime.now(UTC) + timedelta(days=days),
                labels=self.labels().without_crops_or_descriptions(),
            )
        with self.editing_farms() as farms:
            earlier = farms.pop(known) if (known := _find_farm(farms, name)) else None
            if earlier and (earlier.signing_key or earlier.former_keys) and not returning:
                raise LeafcoopError(
                    f"{known} has already enrolled, and the other farms know that name by its key. If it is "
                    "the same farm on another computer, add --again. Otherwise choose a new name."
                )
            invitation.write(out)
            token_hash = hashlib.sha256(invitation.token).digest()
            farms[name] = FarmRecord(
                token_hash=token_hash,
                expires=invitation.expires,
                former_keys=returning.former_keys if returning else (),
                proposals=earlier.proposals if earlier else (),
            )
        return invitation

    def admit(self, application: Application) -> str:
        """The farm's name. The same keys may apply again, as the first answer may have been lost."""
        token_hash = hashlib.sha256(application.token).digest()
        keys = {"node_key": _canonical(application.node_key), "signing_key": application.signing_key}
        with self.editing_farms() as farms:
            matches = (n for n, farm in farms.items() if secrets.compare_digest(farm.token_hash, token_hash))
            if (name := next(matches, None)) is None:
                raise AccessDenied(
                    "The hub does not know this invitation. Ask its coordinator for a new one."
                )
            farm = farms[name]
            if farm.revoked:
                raise AccessDenied(f"The hub has revoked {name}.")
            if farm.model_copy(update=keys) == farm:
                return name
            if farm.signing_key:
                raise AccessDenied(
                    "This invitation has already been used. Ask the hub's coordinator for a new one."
                )
            if farm.expires < datetime.now(UTC):
                raise AccessDenied("This invitation has expired. Ask the hub's coordinator for a new one.")
            if any(getattr(other, kind) == key for other in farms.values() for kind, key in keys.items()):
                raise AccessDenied("Another farm has enrolled with these keys. Join with a new --home.")
            farms[name] = farm.model_copy(update=keys)
        return name

    def revoke(self, name: str) -> None:
        with self.editing_farms() as farms:
            known = self.farm_named(name)
            farms[known] = farms[known].model_copy(update={"revoked": True})

    def proposals(self) -> dict[str, tuple[str, ...]]:
        """The classes that the list still lacks, and the farms that ask for each."""
        labels, asking = self.labels(), defaultdict(list)
        pairs = [
            (n, each)
            for n, farm in self.farm_records().items()
            for each in farm.proposals
            if not farm.revoked
        ]
        spelling = best_spellings(each for _, each in pairs)
        for name, proposed in pairs:
            if not labels.resolve(proposed):
                asking[spelling[name_key(proposed)]].append(name)
        return {proposed: tuple(dict.fromkeys(names)) for proposed, names in asking.items()}

    @contextmanager
    def editing_farms(self) -> Iterator[dict[str, FarmRecord]]:
        with FileLock(self.path / "farms.lock"):
            farms = self.farm_records()
            yield farms
            is_second = any(getattr(farm, name) for farm in farms.values() for name in FarmRecord.later)
            FarmRecords(format=1 + is_second, farms=farms).write(self.path / _FARMS)


def _listen_for(address: str) -> str:
    """A hub that farms reach on loopback is not opened to the network."""
    host, _, port = address.rpartition(":")
    if host == "localhost" or host == "[::1]" or host.startswith("127."):
        return f"{host.replace('localhost', '127.0.0.1')}:{port}"
    return f"{'[::]' if host.startswith('[') else '0.0.0.0'}:{port}"


def _checked_labels(path: Path) -> Labels:
    labels = read_labels(path)
    if len(labels.names) < 2:
        raise LeafcoopError(f"{path} must list every class under [labels], and there must be two or more.")
    check_class_count(labels)
    return labels


def _find_farm(farms: dict[str, FarmRecord], name: str) -> str | None:
    return next((known for known in farms if name_key(known) == name_key(name)), None)


def _canonical(node_key: str) -> str:
    try:
        key = serialization.load_pem_public_key(node_key.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP384R1)):
        raise AccessDenied("The farm's connection key is not a P-384 public key.")
    return certificates.public_pem(key).decode()
