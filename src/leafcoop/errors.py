"""What leafcoop tells a user when something is wrong."""

import re
from collections.abc import Collection, Mapping, Sequence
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


def counted(kind: str, what: str, paths: Sequence[str | Path]) -> list[Problem]:
    """One problem for all `paths`, or none. Its message counts them and names the first few."""
    names = tuple(map(printable, paths))
    more = f" and {len(names) - 3} more" if names[3:] else ""
    return [Problem(kind, f"{what} ({len(names)}): {', '.join(names[:3])}{more}", names)] if names else []


def by_cause(
    paths: Mapping[str, Sequence[Path]], kind: str = "unreadable", what: str = "Skipped, {}"
) -> list[Problem]:
    return [each for cause in paths for each in counted(kind, what.format(cause), paths[cause])]


def naming(kind: str, what: str, names: Collection[str]) -> list[Problem]:
    """One problem that lists all `names`, or none."""
    return [Problem(kind, f"{what}: {', '.join(names)}.")] if names else []


def plain(text: str) -> str:
    """Text for a terminal: a control code in a name is shown, and not obeyed."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", printable(text))


def first_line(text: object) -> str:
    return str(text).strip().partition("\n")[0]


def check_format(stored: object, version: int, latest: int) -> None:
    if version > latest:
        raise LeafcoopError(f"{stored} has format {version}. Upgrade leafcoop to open it.")
