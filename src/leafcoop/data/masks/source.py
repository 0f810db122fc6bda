"""Where a photo's mask is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from leafcoop.data.labels import Labels
from leafcoop.data.lists import Split
from leafcoop.data.tree import ScanLog
from leafcoop.errors import LeafcoopError

if TYPE_CHECKING:
    from leafcoop.data.masks.shapes import Shape

Size = tuple[int, int]
"""Width and height."""


class UnreadableMask(LeafcoopError):
    """A mask that cannot be used. The message is the cause alone; callers add the path."""


class Tile(NamedTuple):
    """Where a photo was cut from a larger one."""

    field: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom, in the field's pixels."""


class DrawnOn(NamedTuple):
    """What a mask lies on where its size fits both: the upright photo, or the pixels as they are stored."""

    upright: bool
    known: bool
    """False if it is only assumed."""


UPRIGHT = DrawnOn(upright=True, known=True)
PROBABLY_UPRIGHT = DrawnOn(upright=True, known=False)
STORED = DrawnOn(upright=False, known=True)
PROBABLY_STORED = DrawnOn(upright=False, known=False)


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
    outlines: "tuple[tuple[str, Shape], ...] | None" = field(default=None, repr=False)
    """Each annotation's class and shape. What none covers is the background."""
    size: Size | None = None
    """Of the picture on which the outlines were drawn, if stated."""
    tile: Tile | None = None
    """From an Agriculture-Vision name. Tiles of one field may overlap."""
    drawn_on: DrawnOn = PROBABLY_STORED
    farm: Path = Path()
    """The farm's folder as given."""


Masked = tuple[Path, Split | None, MaskSource]
"""A photo, its split where the layout gives one, and its mask."""


class Layout(NamedTuple):
    """One way of keeping masks, as found in a folder."""

    name: str
    """For the statement that opens a run."""
    read: Callable[[ScanLog], list[Masked]]
    has_masks: bool = True
    """False if its files seem to hold only boxes, or nothing. They may then just lie beside class folders."""
