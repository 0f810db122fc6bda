"""Which mask goes with which photo, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from leafcoop.data.lists import file_key, split_named
from leafcoop.data.pictures import SUFFIXES
from leafcoop.data.tree import ScanLog

_MASK_WORDS = "masks?|labels?|labelids|annotations?|seg|segmentation|gt"
_MASK_AFFIX = re.compile(rf"[ _.-]*(?:{_MASK_WORDS})$|[_.-][lm]$|^(?:{_MASK_WORDS})[ _.-]*")
_PHOTO_AFFIX = re.compile(r"[ _.-]*(?:image|img|photo|rgb|sat)$|^(?:image|img|photo|rgb)[ _.-]*")


def _names(path: Path, affix: re.Pattern[str]) -> Iterator[str]:
    """A file's name with ever more taken off: a.jpg.png is the mask of a.jpg, and a_mask.png of a.jpg."""
    stem = file_key(path.stem)
    yield stem
    bare = affix.sub("", stem, count=1) or stem
    yield bare
    yield bare.rpartition(".")[0] if bare[bare.rfind(".") :] in SUFFIXES else bare


def pair(
    photos: Sequence[Path], photo_root: Path, masks: Sequence[Path], mask_root: Path, log: ScanLog
) -> dict[Path, Path]:
    """Each photo's mask. Exact names pair first, and those in matching subfolders before others."""

    def described(paths: Iterable[Path], root: Path, affix: re.Pattern[str]) -> dict[Path, tuple[str, ...]]:
        places = {
            parent: "/".join(split_named(part) or file_key(part) for part in parent.relative_to(root).parts)
            for parent in {path.parent for path in paths}
        }
        return {path: (places[path.parent], *_names(path, affix), file_key(path.name)) for path in paths}

    left = described(photos, photo_root, _PHOTO_AFFIX), described(masks, mask_root, _MASK_AFFIX)
    paired: dict[Path, Path] = {}
    # Positions in a description: 1 the stem, 2 without an affix, 3 without a second suffix, 4 the name.
    steps = ((4, 1), (4, 2), (1, 1), (1, 2), (1, 3), (2, 1), (2, 2))
    for in_place, step in ((in_place, step) for in_place in (True, False) for step in steps):
        groups: dict[tuple[str, str], tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for side in (0, 1):
            # Across subfolders only if one side has none: train/1.jpg is not the photo of val/1.png.
            if in_place or not all(any(names[0] for names in each.values()) for each in left):
                for path, names in left[side].items():
                    groups[names[0] if in_place else "", names[step[side]]][side].append(path)
        for same_photos, same_masks in (group for group in groups.values() if all(group)):
            if same_photos[1:] or same_masks[1:]:
                log.skipped["ambiguous_mask"] += same_photos
            else:
                paired[same_photos[0]] = same_masks[0]
            for side, paths in enumerate((same_photos, same_masks)):
                for path in paths:
                    del left[side][path]
    log.skipped["missing_mask"] += left[0]
    log.skipped["missing_photo"] += left[1]
    return paired
