"""Telling a folder that is named for a class from one that only holds or sorts photos."""

import re
from collections import Counter
from collections.abc import Sequence

from leafcoop.data.labels import name_key
from leafcoop.data.lists import split_named
from leafcoop.data.lists.cells import is_date
from leafcoop.data.tree import IMAGE_FOLDERS, Folder, ScanLog
from leafcoop.errors import counted

_PACKAGING = re.compile(
    "(all|my|raw|orig(inal)?|aug(mented)?|labell?ed|sorted|classified|annotated)?"
    f"(|data|dataset|classes|archive|export|{'|'.join(IMAGE_FOLDERS)})"
)
_UNLABELLED = re.compile(
    "(un(labell?ed|sorted|classified)|to(label|sort|do)|new|old|extra|backup|phone|camera|whatsapp|corrected|"
    rf"corrections)(|folder|data|{'|'.join(IMAGE_FOLDERS)})\d*|dcim|downloads?|inbox|screenshots|\d{{3}}[a-z]{{5}}"
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH = "|".join(f"{month[:3]}({month[3:]})?" for month in _MONTHS.split())
_VISIT = re.compile(
    "(day|d[ií]a|jour|tag|week|semana|month|season|visit|batch|session|part|upload|folder|plot|field|farm|"
    rf"site|(data)?set|data|images?|photos?)([\d.]+|[a-c])|\d*({_MONTH})\d*|(19|20)\d\d(\.?\d\d?){{0,2}}"
)


def is_packaging(name: str) -> bool:
    """Such as `dataset` or `Labelled photos`."""
    return bool((key := name_key(name)) and _PACKAGING.fullmatch(key))


def names_no_class(name: str) -> bool:
    """Whether a folder is named for a date, a visit, a split or photos in general."""
    key = name_key(name)
    sorts = _UNLABELLED.fullmatch(key) or _VISIT.fullmatch(key) or is_date(name)
    return bool(sorts or is_packaging(name) or split_named(name))


def warn_of_doubtful_classes(classes: Sequence[Folder], log: ScanLog) -> None:
    """A wrapper, or a folder of farms or of days, would quietly train a model that tells those apart."""
    inner = {folder: _possible_classes(folder, lone=len(classes) == 1) for folder in classes}
    holders = Counter(name_key(child.path.name) for children in inner.values() for child in children)
    nested = [
        folder
        for folder, children in inner.items()
        if children[1:] or any(holders[name_key(child.path.name)] > 1 for child in children)
    ]
    if nested:
        first, *others = nested
        such_as = ", ".join(child.path.name for child in inner[first][:3])
        log.warn(
            "nested_classes",
            first.path.parent,
            f"{first.path.name!r} is read as one class, and its subfolders ({such_as}) as more photos of it"
            + (f"; so are {len(others)} more like it" if others else "")
            + f". If the subfolders are the classes, give {first.path} as a farm, or move them up a level.",
        )
    log.warnings += counted(
        "doubtful_classes",
        "Read as classes, though their names are not those of diagnoses. If they are not classes, sort their "
        "photos into class folders, list their labels in a CSV file, or name them under `ignore` in --labels",
        [folder.path for folder in classes if folder not in nested and names_no_class(folder.path.name)],
    )


def _possible_classes(folder: Folder, lone: bool) -> list[Folder]:
    """Its subfolders with names that could be classes, if they hold most of its photos."""
    # Under one class of several, numbers are likelier to be plants or plots.
    children = [
        child
        for child in folder.nonempty()
        if not names_no_class(child.path.name) and (lone or not child.path.name.isdigit())
    ]
    return children if sum(len(child.all_photos()) for child in children) > len(folder.photos) else []
