"""A step that a report asks for, and figures in words. The page and the terminal both use them."""

from collections.abc import Sequence
from dataclasses import dataclass

from leafcoop.errors import Problem

EVALUATE = "leafcoop evaluate MODEL PHOTOS"
ADAPT = "leafcoop adapt MODEL PHOTOS --out OWN-MODEL"


@dataclass(frozen=True)
class Step:
    """Its title and text are for an agronomist: no symbols, and no terms of statistics."""

    title: str
    text: str
    command: str = ""
    section: str = ""
    """The id of the part of the page that says more."""
    problems: tuple[Problem, ...] = ()
    """The run's own messages behind it. A terminal repeats them only if there is no text."""


def percent(share: float) -> str:
    """Rounding never turns nearly all into 100%, nor a few into 0%."""
    value = 100 * share
    if 1e-9 < share < 1 - 1e-9:
        value = min(max(value, 0.1), 99.9)
    return f"{value:.1f}%"


def in_100(share: float) -> int:
    """Rounded as `percent` is."""
    return min(max(round(100 * share), 1), 99) if 1e-9 < share < 1 - 1e-9 else round(100 * share)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = [*names[:most], f"{len(names) - most:,} more"] if names[most:] else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
