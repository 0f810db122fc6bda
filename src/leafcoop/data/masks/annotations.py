"""From what an annotation tool lists for each photo to masks, in the same way for every tool."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from leafcoop.data.labels import name_key
from leafcoop.data.lists import SPLITS, Split, file_key, split_named
from leafcoop.data.masks.legends import legend_from_names
from leafcoop.data.masks.shapes import Shape
from leafcoop.data.masks.source import UPRIGHT, DrawnOn, Masked, MaskSource, Size
from leafcoop.data.tree import Folder, ScanLog
from leafcoop.errors import LeafcoopError, Problem, counted, printable

BRUSH_FILE = re.compile(
    r"task-(?P<task>[0-9]{1,12})-(?:annotation|completion)-(?P<annotation>[0-9]{1,12})-by-[^-]*-[^-]+-"
    r"(?P<name>.+)-[0-9]+\.(?:png|npy)",
    re.IGNORECASE,
)
"""Label Studio's name for one painted region. The annotator and the tool's name precede the class."""
UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}(?:-|__)")
"""What Label Studio puts before a file's name."""

Outlines = tuple[tuple[str, Shape | None], ...]
"""Each region's class and shape. None stands for a box or a point that gives no outline."""

_ORDER = (None, *SPLITS)


@dataclass(frozen=True, slots=True)
class Annotated:
    """What a tool lists for one photo."""

    name: str
    """As listed, for a message."""
    photos: Sequence[Path]
    """Those that match it. Only a single match can be used."""
    outlines: Outlines
    split: Split | None = None
    size: Size | None = None
    drawn_on: DrawnOn = UPRIGHT


def is_labelme_export(folder: Folder) -> bool:
    """The folder that LabelMe makes of one JSON file."""
    return {"img.png", "label.png"} <= {path.name for path in folder.photos[:8]} and not folder.nonempty()


def split_in(name: str) -> Split | None:
    """The split in a name such as instances_val2017."""
    return next(filter(None, map(split_named, re.findall("[A-Za-z]+", name))), None)


def split_of_path(path: Path, root: Path) -> Split | None:
    """The split that a folder between the two names, such as val2017."""
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else ()
    return next(filter(None, (split_named(name.rstrip("0123456789")) for name in folders)), None)


def _key(name: str) -> str:
    """A name that was pasted may have spaces round it, or no-break ones inside."""
    return " ".join(file_key(name).split())


class PhotoIndex:
    """Finds a photo by the end of its path, since the start is often another machine's."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        places = (place for place in folder.walk() if not is_labelme_export(place))
        self.photos = [
            path for place in places for path in place.photos if not BRUSH_FILE.fullmatch(path.name)
        ]
        self._by_name: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_stem: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_letters: dict[str, list[Path]] = defaultdict(list)
        for photo in self.photos:
            parts = tuple(map(_key, photo.relative_to(folder.path).parts))
            self._by_letters[name_key(photo.name)].append(photo)
            for start in range(len(parts)):
                self._by_name[parts[start:]].append(photo)
                self._by_stem[(*parts[start:-1], _key(photo.stem))].append(photo)

    def named(self, name: str, split: Split | None = None) -> list[Path]:
        return self._ending(self._by_name, name, split)

    def with_stem(self, name: str, split: Split | None = None) -> list[Path]:
        """As `named`, for a path without its suffix."""
        return self._ending(self._by_stem, name, split)

    def uploaded_as(self, name: str, split: Split | None = None) -> list[Path]:
        """As `named`, for Label Studio, which also changes the spaces and punctuation in a name."""
        own = UPLOAD_PREFIX.sub("", name.replace("\\", "/").rpartition("/")[2])
        return self.named(name, split) or self.named(own, split) or self._by_letters.get(name_key(own), [])

    def split_of(self, path: Path) -> Split | None:
        return split_of_path(path, self.folder.path)

    def _ending(self, index: dict[tuple[str, ...], list[Path]], name: str, split: Split | None) -> list[Path]:
        parts = tuple(map(_key, Path(name.replace("\\", "/")).parts))
        found = next(filter(None, (index.get(parts[at:]) for at in range(len(parts)))), [])
        if not found[1:]:
            # A lone val/1.jpg is not the missing train/1.jpg.
            own = self.split_of(found[0]) if found else None
            return [] if split == "train" and own in ("val", "test") else found
        return [photo for photo in found if self.split_of(photo) == split] or found


def masks_of(listed: Iterable[Annotated], index: PhotoIndex, log: ScanLog) -> list[Masked]:
    """The photos that have a whole mask. One that is listed with no outline is all background."""
    found: dict[Path, Annotated] = {}
    refused: dict[Path, str] = {}
    names, unmatched = set(), set()
    # In this order, a photo that is listed in two splits is held out.
    for each in sorted(listed, key=lambda each: _ORDER.index(each.split)):
        names |= {name for name, _ in each.outlines if name}
        if not each.photos:
            unmatched.add(each.name)
        elif each.photos[1:] or found.get(each.photos[0], each).outlines != each.outlines:
            refused |= dict.fromkeys(each.photos, "ambiguous_mask")
        elif not all(shape for _, shape in each.outlines):
            refused[each.photos[0]] = "boxes_only"
        else:
            found[each.photos[0]] = each
    # Only the classes in use: Roboflow lists the project's own name as one.
    legend, masked = legend_from_names(sorted(names), index.folder, log), []
    for photo, each in found.items():
        if photo not in refused:
            outlines = tuple((name, shape) for name, shape in each.outlines if shape)
            source = MaskSource(photo, legend, outlines=outlines, size=each.size, drawn_on=each.drawn_on)
            masked.append((photo, each.split or index.split_of(photo), source))
    for photo, kind in refused.items():
        log.skipped[kind].append(photo)
    unlisted = [photo for photo in index.photos if photo not in found and photo not in refused]
    bare = [photo for photo, _, source in masked if not source.outlines]
    log.warnings += [
        *counted("no_outlines", "Photos with no outline are read as all background", sorted(bare)),
        *counted("missing_mask", "Skipped photos that nobody has annotated", sorted(unlisted)),
        *counted("missing_listed", "Skipped annotations that match no photo in the farm", sorted(unmatched)),
    ]
    return masked


def refuse_only_boxes(listed: Sequence[Annotated], path: Path) -> None:
    shapes = [shape for each in listed for _, shape in each.outlines]
    if shapes and not any(shapes):
        raise only_boxes(path)


def only_boxes(path: Path) -> LeafcoopError:
    return LeafcoopError(
        f"{printable(path)} holds only boxes or points. Export it with polygons or masks, or else give each "
        "class a folder of its photos."
    )


def report_unreadable(errors: dict[Path, LeafcoopError], total: int, log: ScanLog) -> None:
    """Where each photo has a file of its own, a damaged one costs only that photo."""
    if not errors:
        return
    first = next(iter(errors.values()))
    if len(errors) == total:
        raise LeafcoopError(f"{first} None of the {total} such files can be read.") if total > 1 else first
    message = f"Skipped annotation files that cannot be read ({len(errors)}). The first: {first}"
    log.warnings.append(Problem("bad_mask", message, tuple(map(printable, errors))))


def class_name(typed: str) -> str:
    """LabelMe's own names have underscores round them: _background_, __ignore__."""
    return printable(typed).strip().strip("_") or printable(typed).strip()
