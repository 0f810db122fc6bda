"""What an audit finds. The fields are the keys of `leafcoop audit --json`."""

from dataclasses import dataclass, field

from leafcoop.errors import Problem
from leafcoop.model.doubts import Doubt


@dataclass(frozen=True)
class FarmAudit:
    files: int
    photographs: int
    classes: dict[str, int]
    """Photographs of each."""
    shared: dict[str, int]
    """How many of its photographs each other farm also holds, where that is any."""
    contained_in: list[str]
    """The farms that hold all of its photographs."""
    kept: int
    """Rows in its cleaned list."""


@dataclass(frozen=True)
class Suspect:
    """A photograph whose label a diagnoser, trained without it, finds hard to believe."""

    path: str
    label: str
    probability: float
    """Of its label."""
    suggested: str


@dataclass(frozen=True)
class Background:
    """How well the four corners of a photo predict its label, on photographs that were held out."""

    farm: str | None
    """None for all farms together."""
    photographs: int
    accuracy: float
    baseline: float
    """The share of the commonest class."""
    predicts: bool


@dataclass(frozen=True)
class Audit:
    files: int
    """Those that could be read."""
    photographs: int
    copies: list[list[str]]
    """The files of each photograph that has several, the best first."""
    problems: list[Problem]
    farms: dict[str, FarmAudit]
    suspects: list[Suspect]
    """The most suspect first."""
    background: list[Background]
    left_out: dict[str, list[str]]
    """The files that the cleaned lists lack, by reason."""
    page: str | None = None
    lists: dict[str, str] = field(default_factory=dict)
    """Each farm's cleaned list, if they were written."""
    version: int = 1
    """Of the format of `audit.json`."""
    doubts: list[Doubt] = field(default_factory=list)
