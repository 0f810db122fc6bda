"""What leafcoop tells a user when something is wrong."""

import re
from dataclasses import dataclass
from pathlib import Path


class LeafcoopError(Exception):
    """Something a user can put right. The message names the file or flag, and the cure."""


@dataclass(frozen=True)
class Problem:
    """Something worth telling a user that does not stop the run."""

    kind: str
    message: str
    paths: tuple[str, ...] = ()


def printable(name: str | Path) -> str:
    """A name that can be printed and saved: bytes that are not UTF-8 appear as `\\xe9`."""
    return re.sub("[\ud800-\udfff]", lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", str(name))
