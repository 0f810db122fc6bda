"""The audit's page. It has every doubtful label, and the first few of each other finding."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from leafcoop.auditing.checks import LEAST_PHOTOGRAPHS
from leafcoop.auditing.inventory import LEAST_SIDE, Inventory
from leafcoop.auditing.results import Audit
from leafcoop.auditing.thumbnails import reopen
from leafcoop.errors import Problem
from leafcoop.report.page import environment
from leafcoop.report.pictures import data_url

_SIDE = 256
_JUDGED_SIDE = 560
_MOST_JUDGED = 300
"""Doubtful labels with a picture, at about 50 kB each. Any others are listed by name."""
_MOST_CONFLICTS = 60
_MOST_GROUPS = 16
_MOST_IN_GROUP = 3
_MOST_PHOTOS = 24
_MOST_ROWS = 60


@dataclass(frozen=True)
class _Figure:
    path: str
    name: str
    label: str
    split: str
    farm: str
    source: str


def render(audit: Audit, inventory: Inventory, labels: str | None) -> str:
    """`labels` is the labels file, for the command that the page suggests."""
    rows_of = defaultdict(list)  # a CSV list can name one file twice
    for row, path in enumerate(inventory.paths):
        rows_of[path].append(row)
    found: dict[str, list[Problem]] = defaultdict(list)
    for problem in audit.problems:
        found[problem.kind].append(problem)

    def place(row: int) -> tuple[str, str, str]:
        return inventory.labels[row], inventory.photos[row].split, inventory.farms[row]

    @cache
    def figure(row: int, side: int) -> _Figure:
        photo = inventory.photos[row]
        source = data_url(reopen(photo.path, side)[0], side)
        return _Figure(inventory.paths[row], photo.path.name, *place(row), source)

    def sample_copies(paths: list[str], side: int = _SIDE) -> list[_Figure]:
        """A few copies of a photograph, first those that differ in label, split or farm."""
        rows = [row for path in dict.fromkeys(paths) for row in rows_of[path]]
        chosen = rows[:1]

        def novelty(row: int) -> list[bool]:
            return [column[0] not in column[1:] for column in zip(*map(place, (row, *chosen)), strict=True)]

        while len(chosen) < min(_MOST_IN_GROUP, len(rows)):
            chosen.append(max((row for row in rows if row not in chosen), key=novelty))
        return [figure(row, side) for row in chosen]

    def photo(path: str, side: int = _SIDE) -> _Figure:
        return figure(rows_of[path][0], side)

    def one_of_each(paths: list[str]) -> list[str]:
        return list({inventory.photographs[rows_of[path][0]]: path for path in paths}.values())

    def farms_of(paths: list[str]) -> int:
        return len({inventory.farms[row] for path in paths for row in rows_of[path]})

    # The shell must not take a list called -x.csv for a flag.
    lists = [f"./{path}" if path.startswith("-") else path for path in audit.lists.values()]
    flags = [*(["--labels", labels] if labels else []), "--out", "model"]
    page = environment("leafcoop.auditing").get_template("audit.html")
    return page.render(
        audit=audit,
        found=found,
        unread=inventory.unread,
        copies=sorted(audit.copies, key=lambda paths: (-farms_of(paths), -len(paths))),
        classes=sorted({label for farm in audit.farms.values() for label in farm.classes}),
        has_masks=any(photo.mask for photo in inventory.photos),
        has_splits=len({photo.split for photo in inventory.photos}) > 1,
        command=shlex.join(["leafcoop", "train", *lists[:_MOST_ROWS], *flags]),
        sample_copies=sample_copies,
        photo=photo,
        one_of_each=one_of_each,
        poor=sum(bool(inventory.flaws[rows[0]]) for rows in inventory.groups),
        JUDGED_SIDE=_JUDGED_SIDE,
        MOST_JUDGED=_MOST_JUDGED,
        MOST_CONFLICTS=_MOST_CONFLICTS,
        MOST_GROUPS=_MOST_GROUPS,
        MOST_PHOTOS=_MOST_PHOTOS,
        MOST_ROWS=_MOST_ROWS,
        LEAST_SIDE=LEAST_SIDE,
        LEAST_PHOTOGRAPHS=LEAST_PHOTOGRAPHS,
    )
