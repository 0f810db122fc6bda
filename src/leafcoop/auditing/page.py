"""The audit's page. It shows the first few of each finding, so its size does not grow with the collection."""

import base64
import shlex
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from leafcoop.auditing.checks import LEAST_PHOTOGRAPHS
from leafcoop.auditing.inventory import LEAST_SIDE, Inventory
from leafcoop.auditing.results import Audit
from leafcoop.auditing.thumbnails import reopen
from leafcoop.data.pictures import encode
from leafcoop.errors import Problem
from leafcoop.report.page import environment

_SIDE = 176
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
    def figure(row: int) -> _Figure:
        photo = inventory.photos[row]
        picture, _ = reopen(photo.path, _SIDE)  # pixels only: decoding drops GPS and all other metadata
        picture.thumbnail((_SIDE, _SIDE))
        source = "data:image/jpeg;base64," + base64.b64encode(encode(picture, "JPEG", quality=70)).decode()
        return _Figure(inventory.paths[row], photo.path.name, *place(row), source)

    def sample_copies(paths: list[str]) -> list[_Figure]:
        """A few copies of a photograph, first those that differ in label, split or farm."""
        rows = [row for path in dict.fromkeys(paths) for row in rows_of[path]]
        chosen = rows[:1]

        def novelty(row: int) -> list[bool]:
            return [column[0] not in column[1:] for column in zip(*map(place, (row, *chosen)), strict=True)]

        while len(chosen) < min(_MOST_IN_GROUP, len(rows)):
            chosen.append(max((row for row in rows if row not in chosen), key=novelty))
        return list(map(figure, chosen))

    def photo(path: str) -> _Figure:
        return figure(rows_of[path][0])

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
        MOST_GROUPS=_MOST_GROUPS,
        MOST_PHOTOS=_MOST_PHOTOS,
        MOST_ROWS=_MOST_ROWS,
        LEAST_SIDE=LEAST_SIDE,
        LEAST_PHOTOGRAPHS=LEAST_PHOTOGRAPHS,
    )
