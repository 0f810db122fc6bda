"""What a hub remembers of its farms between runs. docs/formats.md has the format."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from leafcoop.errors import LeafcoopError
from leafcoop.network.documents import Document
from leafcoop.network.spending import SignedSpending
from leafcoop.privacy.cohorts import Terms

_MEMBERS = "members.json"


class Members(Document):
    first_classes: list[str] = []
    terms: dict[str, Terms] = {}
    """Each farm's at its latest sum without noise."""
    groups: list[tuple[str, ...]] = []
    """Of all those sums, which farms on new computers no longer know."""
    offices: list[str] = []
    """The members that last said that they only sponsor phones."""
    saved_as: dict[str, str] = {}
    """The name of each run's --out."""
    has_model: dict[str, str] = {}
    has_news: dict[str, str] = {}
    """These two hold a `receipt` for the latest that each farm took."""


def receipt(key: bytes, what: object) -> str:
    """A farm that comes back with another key has nothing."""
    return hashlib.sha256(key + str(what).encode()).hexdigest()[:16]


def read_members(hub: Path) -> Members:
    return (
        Members.read(hub / _MEMBERS, "Restore it from a backup.") if (hub / _MEMBERS).exists() else Members()
    )


@contextmanager
def editing_members(hub: Path) -> Iterator[Members]:
    """Change its lists and dictionaries in place."""
    with FileLock(hub / "members.lock"):
        yield (members := read_members(hub))
        members.write(hub / _MEMBERS)


def kept_spending(hub: Path, farm: str) -> SignedSpending | None:
    with suppress(LeafcoopError):  # the farm's next answer replaces a damaged one
        return SignedSpending.read(_spending_path(hub, farm), "")
    return None


def keep_spending(hub: Path, farm: str, record: SignedSpending) -> None:
    """Unless it shows less than the one that is kept, as it does from an old backup."""
    if (earlier := kept_spending(hub, farm)) is None or record.spending.covers(earlier.spending):
        record.write(_spending_path(hub, farm))


def _spending_path(hub: Path, farm: str) -> Path:
    return hub / "spending" / f"{hashlib.sha256(farm.encode()).hexdigest()[:16]}.json"
