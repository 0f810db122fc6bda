"""Telling a folder that is named for a class from one that only holds or sorts photos."""

import re

from leafcoop.data.labels import name_key
from leafcoop.data.lists import split_named
from leafcoop.data.lists.cells import is_date
from leafcoop.data.tree import IMAGE_FOLDERS

_PACKAGING = re.compile(
    "(all|my|raw|orig(inal)?|aug(mented)?|labell?ed|sorted|classified|annotated)?"
    f"(|data|dataset|classes|archive|export|{'|'.join(IMAGE_FOLDERS)})"
)
_UNLABELLED = re.compile(
    "(un(labell?ed|sorted|classified)|(no|to)label|to(sort|do)|new|old|extra|backup|phone|camera|whatsapp|"
    rf"corrected|corrections)(|folder|data|{'|'.join(IMAGE_FOLDERS)})[\d.]*|"
    r"(mon|tues|wednes|thurs|fri|satur|sun)day[\d.]*|dcim|downloads?|inbox|screenshots|\d{3}[a-z]{5}"
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH = "|".join(f"{month[:3]}({month[3:]})?" for month in _MONTHS.split())
_VISIT = re.compile(
    "(day|d[ií]a|jour|tag|week|semana|month|season|visit|batch|session|part|upload|folder|plot|field|farm|"
    rf"site|(data)?set|data|images?|photos?)([\d.]+|[a-c])|\d*({_MONTH})\d*|(19|20)\d\d(\.?\d\d?){{0,2}}"
)
_DIAGNOSIS = re.compile(
    r"(healthy|blight|spots?|blast|scab|mildew|mosaic|wilt|smut|virus|canker|anthracnose|scorch|deficiency)\b|"
    r"\b(rust|rot|mou?ld|curl|mites?|miner|normal|san[oa]s?|saud[aá]vel|saine?s?|gesund|sehat)\b"
)


def is_packaging(name: str) -> bool:
    """Such as `dataset` or `Labelled photos`."""
    return bool((key := name_key(name)) and _PACKAGING.fullmatch(key))


def names_no_class(name: str) -> bool:
    """Whether a folder is named for a date, a visit, a split or photos in general."""
    key = name_key(name)
    sorts = _UNLABELLED.fullmatch(key) or _VISIT.fullmatch(key) or is_date(name)
    return bool(sorts or is_packaging(name) or split_named(name))


def names_a_diagnosis(name: str) -> bool:
    """Whether it has a word that many diseases' names have. False says nothing."""
    return bool(_DIAGNOSIS.search(re.sub("(?<=[a-z])(?=[A-Z])|_", " ", name).lower()))
