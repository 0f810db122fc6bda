"""`files.json`, the list of what a phone must hold to work offline, and the parts that it fetches.

A large file is also written as parts that are named by their hash. Joined in order, they are that file.
A phone keeps each part as it arrives and never fetches one that it holds. So a download resumes on any static
host, and a new head does not bring the encoder again. A page that predates parts fetches the whole files.
"""

import base64
import hashlib
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from leafcoop.export.page.npm import integrity

LISTING = "files.json"
SERVICE_WORKER = "sw.js"
PART_NAME = re.compile(r"part-[0-9a-f]{20}\.(bin|wasm)")
LARGE = 1 << 20
"""The size of a part of what seldom changes: the encoder and the engine."""
SMALL = 1 << 18
"""That of any other part, so that a cut loses little of a new head."""


class Part(BaseModel):
    name: str
    integrity: str
    size: int


class Listed(BaseModel):
    integrity: str
    size: int
    parts: list[Part] | None = None


class Listing(BaseModel):
    format: Literal[1] = 1
    version: str
    files: dict[str, Listed]

    @property
    def names(self) -> list[str]:
        """Of all that a host must serve."""
        parts = {part.name for listed in self.files.values() for part in listed.parts or ()}
        return [*self.files, *sorted(parts), SERVICE_WORKER, LISTING]

    def matches(self, folder: Path) -> bool:
        """Whether each file and part is as it was listed. It raises OSError for one that cannot be read."""
        return all(
            integrity((folder / name).read_bytes()) == listed.integrity
            and all(_part(name, (folder / part.name).read_bytes()) == part for part in listed.parts or ())
            for name, listed in self.files.items()
        )


def read_listing(folder: Path) -> Listing | None:
    try:
        return Listing.model_validate_json((folder / LISTING).read_bytes())
    except (OSError, ValidationError):
        return None


def listing_of(
    files: Mapping[str, bytes], lasting: Mapping[str, range], worker: bytes
) -> tuple[Listing, dict[str, bytes]]:
    """Also each part's content. `lasting` are the bytes of a file that later versions are likely to share."""
    listed, contents = dict[str, Listed](), dict[str, bytes]()
    for name, data in sorted(files.items()):
        # A script is fetched by the browser itself, whole.
        is_cut = len(data) > SMALL and not name.endswith(".js")
        pieces = _cut(data, lasting.get(name, range(0))) if is_cut else []
        parts = [_part(name, piece) for piece in pieces]
        contents |= {part.name: piece for part, piece in zip(parts, pieces, strict=True)}
        listed[name] = Listed(integrity=integrity(data), size=len(data), parts=parts or None)
    version = hashlib.sha256(worker + Listing(version="", files=listed).model_dump_json().encode())
    return Listing(version=version.hexdigest()[:16], files=listed), contents


def _cut(data: bytes, lasting: range) -> list[bytes]:
    before, after = range(0, lasting.start, SMALL), range(lasting.stop, len(data), SMALL)
    return [data[start:stop] for start, stop in pairwise([*before, *lasting[::LARGE], *after, len(data)])]


def _part(file: str, data: bytes) -> Part:
    digest = hashlib.sha256(data).digest()
    suffix = "wasm" if file.endswith(".wasm") else "bin"  # a host chooses by its type whether to compress it
    mark = "sha256-" + base64.b64encode(digest).decode()
    return Part(name=f"part-{digest.hex()[:20]}.{suffix}", integrity=mark, size=len(data))
