"""Where a photo's mask is."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from leafcoop.data.labels import Labels
from leafcoop.data.lists import Split
from leafcoop.errors import LeafcoopError


class UnreadableMask(LeafcoopError):
    """A mask that cannot be used. The message is the cause alone; callers add the path."""


class Tile(NamedTuple):
    """Where a photo was cut from a larger one."""

    field: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom, in the field's pixels."""


@dataclass(frozen=True, slots=True)
class MaskSource:
    """A picture whose values stand for classes, unless `layers` or `outlines` is given."""

    path: Path
    """The file to name in a message."""
    legend: Labels = field(default_factory=Labels, hash=False, repr=False)
    """What the farm's own files say of its classes. Two farms may use one colour for different things."""
    layers: tuple[tuple[str, Path], ...] = ()
    """A black-and-white picture for each class. They may overlap."""
    valid: tuple[Path, ...] = ()
    """Black-and-white pictures. A pixel counts only where all are white."""
    outlines: tuple[tuple[str, str], ...] | None = field(default=None, repr=False)
    """Each COCO annotation's class, and its `segmentation` as JSON."""
    size: tuple[int, int] | None = None
    """The width and height on which the outlines were drawn, if stated."""
    tile: Tile | None = None
    """From an Agriculture-Vision name. Tiles of one field may overlap."""


Masked = tuple[Path, Split | None, MaskSource]
"""A photo, its split where the layout gives one, and its mask."""
