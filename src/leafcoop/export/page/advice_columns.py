"""What each column of an advice file holds, and in which language, by its heading."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from leafcoop.data.labels import name_key
from leafcoop.errors import Problem
from leafcoop.export.page.languages import Language

# Most telling first. A bare word such as "nombre" might head an adviser's name, so it only gets a warning.
_NAME_HEADERS = [
    name_key(heading)
    for headings in (
        "local name, local names, local, common name, display name, name, vernacular name",
        "nom local, nombre local, nombre común, nome local, nome comum, nama lokal, jina la kienyeji",
        "الاسم المحلي, الإسم المحلي, الاسم, اسم المرض, نام محلی, مقامی نام, स्थानीय नाम",
    )
    for heading in headings.split(", ")
]
_MARK = re.compile(r"(.+?)\s*[(\[（]([^()\[\]]+)[)\]）]\W*", re.DOTALL)
_LONGEST_NAME = 40


@dataclass(frozen=True)
class Column:
    heading: str
    """Without the language's name. Empty for the local names."""
    language: Language | None = None
    """None where the column is for every language."""
    repeat: int = 0
    """How many earlier columns have the same heading."""

    @property
    def is_name(self) -> bool:
        return not self.heading

    def is_for(self, language: Language) -> bool:
        if self.language is None:
            return False
        return self.language.code == language.code or (self.language.is_english and language.is_english)


def columns_of(headings: Sequence[str], label: int, languages: Sequence[Language]) -> dict[int, Column]:
    """By position, for every headed column but the classes'. `Advice (Arabic)` is for that language alone."""
    split = {at: _split(heading, languages) for at, heading in enumerate(headings) if heading and at != label}
    ranks = {at: rank for at, (heading, _) in split.items() if (rank := _rank_as_name(heading))}
    names: dict[Language | None, int] = {}
    for at in sorted(ranks, key=ranks.__getitem__):
        names.setdefault(split[at][1], at)
    columns: dict[int, Column] = {}
    for at, (heading, language) in split.items():
        repeat = sum((each.heading, each.language) == (heading, language) for each in columns.values())
        columns[at] = Column("", language) if at in names.values() else Column(heading, language, repeat)
    return columns


def doubts_about(rows: Sequence[Mapping[Column, str]], file: str) -> list[Problem]:
    """Warn of columns that are shown as advice, though they may have been meant as names."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    doubtful = [each for each in columns if _MARK.fullmatch(each.heading) and _rank_as_name(each.heading)]
    cure = "Name its language as the sheet given with --words does"
    if columns and not any(each.is_name for each in columns):
        cells = [row[columns[0]] for row in rows if columns[0] in row]
        is_short = all(len(cell) <= _LONGEST_NAME and not re.search(r"[\d.\n]", cell) for cell in cells)
        is_unread = not columns[0].heading.isascii() or re.search("nam|nom|jina", columns[0].heading, re.I)
        if is_short and (is_unread or (columns[1:] and len({*cells}) == len(cells) > 1)):
            doubtful, cure = columns[:1], "If it holds the classes' names, head it 'local name'"
    return [
        Problem("name_as_advice", f"The column {each.heading!r} of {file} is shown as advice. {cure}.")
        for each in doubtful
    ]


def _split(heading: str, languages: Sequence[Language]) -> tuple[str, Language | None]:
    """On a page with one language, every heading stays as typed."""
    if languages[1:] and (marked := _MARK.fullmatch(heading)):
        for language in languages:
            if name_key(marked[2]) in language.spellings:
                return marked[1], language
    return heading, None


def _rank_as_name(heading: str) -> tuple[bool, int] | None:
    """Lower is more surely the column of names. `Local name (Arabic)` is one, but `Name (product)` is not."""
    if name_key(heading) in _NAME_HEADERS:
        return False, _NAME_HEADERS.index(name_key(heading))
    return (True, 0) if "localname" in name_key(heading) and not _is_of_product(heading) else None


def _is_of_product(heading: str) -> bool:
    return re.search("product|pesticide|fungicide|spray|chemical|crop|plant", heading, re.I) is not None
