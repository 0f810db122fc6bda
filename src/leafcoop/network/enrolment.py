"""What passes between a hub and a farm when the farm enrols."""

import hashlib
import re
from datetime import datetime
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from leafcoop.data.labels import Labels
from leafcoop.data.labels.names import checked_class_name
from leafcoop.errors import LeafcoopError
from leafcoop.network.documents import Document
from leafcoop.network.spending import SignedSpending
from leafcoop.records import Frozen


class AccessDenied(LeafcoopError):
    """The hub does not let this farm in. The message gives the cause, and is shown to the farm."""


def host_and_port(address: str) -> tuple[str, int]:
    parts = urlsplit(f"//{address}")
    is_well_formed = re.fullmatch(r"([A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*|\[[0-9A-Fa-f:]+\]):[0-9]+", address)
    if not (is_well_formed and parts.hostname and parts.port):
        raise ValueError("write it as HOST:PORT, such as hub.example.org:8443")
    return parts.hostname, parts.port


def _checked_address(address: str) -> str:
    host_and_port(address)
    return address


def _checked_name(name: str) -> str:
    if not (name.isprintable() and name == name.strip() and 0 < len(name) <= 64):
        raise ValueError("a farm's name is 1 to 64 printable characters, with no space at either end")
    return name


def _checked_class(name: str) -> str:
    try:
        return checked_class_name(name)
    except LeafcoopError as error:
        raise ValueError(str(error).removesuffix(".")) from None


Address = Annotated[str, AfterValidator(_checked_address)]
FarmName = Annotated[str, AfterValidator(_checked_name)]
SigningKey = Annotated[bytes, Field(min_length=32, max_length=32)]


class Return(Frozen):
    """For a farm that comes back on another computer."""

    former_keys: tuple[SigningKey, ...]
    spending: SignedSpending | None
    took_part: bool
    """Whether the hub knows of any run that the farm was in."""


class Invitation(Document):
    """Format 2 has `returning`."""

    latest_format = 2
    later = ("returning",)
    address: Address
    authority: str | None
    """PEM. None where a public authority signed the hub's certificate."""
    farm: FarmName
    token: bytes
    expires: datetime
    labels: Labels
    """So that a farm can check its folders before it joins."""
    returning: Return | None = None


class Proposal(Frozen):
    name: Annotated[str, AfterValidator(_checked_class)]


class Application(Frozen):
    """The farm makes its own keys, and sends only the public halves."""

    token: bytes = Field(max_length=64)
    node_key: str = Field(max_length=1000)
    """P-384 as PEM, which Flower authenticates the farm's connection by."""
    signing_key: SigningKey
    """Ed25519, which other farms know this farm by in a secure sum."""


def fingerprint(signing_key: bytes) -> str:
    """128 bits, in groups that can be read out over the phone."""
    return hashlib.sha256(signing_key).digest()[:16].hex("-", 2)
