"""A folder tree, scanned once, and a log of what was skipped in it."""

import os
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from leafcoop.data.labels import name_key
from leafcoop.data.lists import LIST_SUFFIXES, USUAL_COLUMNS, ColumnNames, is_hidden
from leafcoop.data.own_files import SHADE_COPIES, copies_in, is_made_farm, is_result_folder, results_among
from leafcoop.data.pictures import SUFFIXES
from leafcoop.errors import LeafcoopError, Problem, counted, printable

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "photos", "pictures", "jpegimages"})

_MAX_DEPTH = 64
_SKIPPED = {
    "own_output": "Skipped what leafcoop itself wrote",
    "not_a_photo": "Skipped files that are not JPEG, PNG, WebP, TIFF, BMP or HEIC photos",
    "unreadable_folder": "Skipped folders that cannot be read; check their permissions",
    "folder_loop": "Skipped links that lead back to a folder above them",
    "loose_photo": "Skipped photos that have no label; move each into its class folder",
    "left_out": "Skipped photos that you left out",
    "undecided_photo": "Skipped photos that have no label yet",
    "missing_decided": "Skipped decisions about files that are gone, or were moved",
    "empty_class": "Skipped folders that hold no photos",
    "outside_splits": "Skipped folders beside the split folders; move them into train, val or test",
    "unlisted_photo": "Skipped photos that the list gives no label",
    "missing_mask": "Skipped photos that have no mask; give each a mask of the same name",
    "missing_photo": "Skipped masks that have no photo of the same name",
    "ambiguous_mask": "Skipped photos that share a name or match several masks; keep one of each name",
    "unused_mask": "Skipped masks inside class folders; to segment, give each of those folders as a farm",
    "outside_sets": "Skipped photos that no list in ImageSets names",
    "missing_listed": "Skipped names in ImageSets that match no photo",
    "boxes_only": "Skipped photos with an annotation that is only a box; draw its outline",
    "overlapping_tile": "Skipped tiles that overlap a val or test tile of their field",
    "outside_layout": "Skipped folders beside the photos and their masks",
}


@dataclass(eq=False)
class Folder:
    path: Path
    photos: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    folders: list["Folder"] = field(default_factory=list)

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def all_photos(self) -> list[Path]:
        return [photo for folder in self.walk() for photo in folder.photos]

    def below(self, *keys: str) -> list["Folder"]:
        """The folders at a path of `name_key`s: one at most, unless two differ only in spelling."""
        found = [self]
        for key in keys:
            found = [child for each in found for child in each.folders if name_key(child.path.name) == key]
        return found

    def nonempty(self) -> list["Folder"]:
        """The subfolders with a photo somewhere below."""
        return [folder for folder in self.folders if any(below.photos for below in folder.walk())]


@dataclass
class ScanLog:
    """What reading a farm skipped or warned of, by kind, so that a thousand stray files are one problem."""

    farm: Path
    columns: ColumnNames = USUAL_COLUMNS
    layouts: list[str] = field(default_factory=list)
    """A few words for each layout that was read, such as "class folders"."""
    skipped: dict[str, list[Path]] = field(default_factory=lambda: {kind: [] for kind in _SKIPPED})
    warnings: list[Problem] = field(default_factory=list)
    files_read: set[Path] = field(default_factory=set)

    def warn(self, kind: str, path: Path, message: str) -> None:
        self.warnings.append(Problem(kind, printable(f"{path}: {message}"), (printable(path),)))

    def skip_unused(self, folder: Folder, used: Sequence[Folder]) -> None:
        """Log what a folder of photos and masks holds besides the `used` subfolders."""
        self.skipped["missing_mask"] += folder.photos
        self.skipped["outside_layout"] += [child.path for child in folder.nonempty() if child not in used]
        # The layout's other files, such as VOC's boxes, are not strays.
        self.files_read.update(
            path for child in used if not child.all_photos() for each in child.walk() for path in each.others
        )

    def problems(self) -> list[Problem]:
        found = [counted(kind, _SKIPPED[kind], sorted(paths)) for kind, paths in self.skipped.items()]
        return [*self.warnings, *(problem for problems in found for problem in problems)]


def scan(path: Path, log: ScanLog) -> Folder:
    """The tree without what leafcoop wrote in it. The --out of `shade` or `demo` gives its farms."""
    own, made = log.skipped["own_output"], list[Path]()
    before, root = len(own), _scan(path, log, (), made)
    has_list = any(other.suffix.lower() in LIST_SUFFIXES for each in root.walk() for other in each.others)
    if len(own) == before or has_list or root.all_photos():
        return root
    farms = [_scan(each, log, (), []) for each in made if each.parent == path]
    if not farms:
        raise LeafcoopError(
            printable(f"{path} holds no photos, only what leafcoop itself wrote, such as {own[before]}. ")
            + "Give the folder with the original photos."
        )
    for farm in farms:
        own.remove(farm.path)
    return farms[0] if farms[0].path.name in SHADE_COPIES else replace(root, folders=root.folders + farms)


def _scan(
    path: Path, log: ScanLog, above: tuple[Path, ...], made: list[Path], copies: Set[Path] = frozenset()
) -> Folder:
    """`made` gains the farms that leafcoop made, which are left out. A folder above lists `copies`."""
    folder, own = Folder(path), log.skipped["own_output"]
    try:
        with os.scandir(path) as listing:
            named = {entry.name: entry for entry in listing}
    except OSError as error:
        if not above:
            raise LeafcoopError(f"{printable(path)} cannot be read ({error.strerror}).") from None
        log.skipped["unreadable_folder"].append(path)
        return folder
    hidden = set(filter(is_hidden, named))
    entries = {path / name: named[name] for name in sorted(named.keys() - hidden)}
    # DirEntry's own tests raise on a link that leads to itself.
    regular = [p for p, e in entries.items() if (os.path.isfile(p) if e.is_symlink() else e.is_file())]  # noqa: PTH113
    results = results_among(regular, hidden, is_given=not above)
    if listed := copies_in(path, hidden) if above else None:
        copies = copies | listed
    above = (*above, path.resolve())
    for child, entry in entries.items():
        if child in results or child in copies:
            own.append(child)
        elif not (os.path.isdir(child) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
            (folder.photos if child.suffix.lower() in SUFFIXES else folder.others).append(child)
        elif len(above) > _MAX_DEPTH or any(parent.is_relative_to(child.resolve()) for parent in above):
            log.skipped["folder_loop"].append(child)
        elif is_result_folder(child, named):
            own.append(child)
        elif is_made_farm(child, named):
            own.append(child)
            made.append(child)
        else:
            before = len(own)
            below = _scan(child, log, above, made, copies)
            if len(own) == before or below.photos or below.others or below.folders:
                folder.folders.append(below)
            else:  # it is no empty class, and one name says it all
                own[before:] = [child]
    return folder
