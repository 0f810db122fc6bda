"""Every readable file of the farms: its photograph, its class and what it looks like."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leafcoop.auditing.thumbnails import Thumbnails, thumbnails_of
from leafcoop.data.examples import assign_folds
from leafcoop.data.folders import Farm, Photo
from leafcoop.data.labels import Labels
from leafcoop.data.leakage import fold_units, scenes_of
from leafcoop.encoders.embedding import embed
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem, printable
from leafcoop.sums import Array

LEAST_SIDE = 48


@dataclass(frozen=True)
class Inventory:
    """One row for each file."""

    photos: list[Photo]
    farms: list[str]
    labels: list[str]
    """The class, or "" for a photo without one."""
    features: Array
    thumbnails: Thumbnails
    photographs: Array
    folds: Array
    cropped: Array
    """Whether another file shows more of its photograph."""
    overlaps: list[tuple[int, int]]
    """Rows of two photographs that show one scene, of which neither is a copy of the other."""
    unread: list[Problem]
    """What was skipped on the way."""

    @cached_property
    def paths(self) -> list[str]:
        return [printable(photo.path) for photo in self.photos]

    @cached_property
    def flaws(self) -> list[str]:
        """The first that applies, or "". A tiny photo would look blurred too."""
        found = [
            "tiny" if side < LEAST_SIDE else "dark" if each.dark else "blurred" if each.blurred else ""
            for side, each in zip(self.thumbnails.sizes.min(axis=1), self.thumbnails.qualities, strict=True)
        ]
        return ["" if flaw in photo.checked else flaw for flaw, photo in zip(found, self.photos, strict=True)]

    @cached_property
    def groups(self) -> list[list[int]]:
        """The rows of each photograph, the best first: flawless, whole, large, then in the order given."""
        flawed = np.array(list(map(bool, self.flaws)))
        order = np.lexsort((-self.thumbnails.sizes.prod(axis=1), self.cropped, flawed))
        groups: list[list[int]] = [[] for _ in range(self.photographs.max() + 1)]
        for row in order.tolist():
            groups[self.photographs[row]].append(row)
        return groups

    @cached_property
    def holdings(self) -> dict[str, dict[str, dict[int, int]]]:
        """[farm][class][photograph]: its best row there."""
        holdings: dict[str, dict[str, dict[int, int]]] = {farm: {} for farm in self.farms}
        for photograph, rows in enumerate(self.groups):
            for row in rows:
                holdings[self.farms[row]].setdefault(self.labels[row], {}).setdefault(photograph, row)
        return holdings

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Each farm's photographs. The largest comes first, and equal ones in the order given."""
        sizes = {farm: len(set().union(*held.values())) for farm, held in self.holdings.items()}
        return dict(sorted(sizes.items(), key=lambda item: -item[1]))

    @cached_property
    def ranks(self) -> dict[str, int]:
        """Of two farms that hold a photograph, the one with the lower rank keeps it."""
        return {farm: rank for rank, farm in enumerate(self.sizes)}

    def are_checked(self, rows: Sequence[int], kind: str) -> bool:
        """Whether a person has looked at this finding, and let it stand."""
        return all(kind in self.photos[row].checked for row in rows)

    def paths_of(self, rows: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.paths[row] for row in rows)


def take_inventory(farms: Sequence[Farm], labels: Labels, encoder: Encoder) -> Inventory:
    listed = [(farm.name, p) for farm in farms for p in farm.photos if not labels.ignores(p.label)]
    embedded = embed([photo.path for _, photo in listed], encoder.quantised())
    problems = [problem for farm in farms for problem in farm.problems] + embedded.problems
    if not embedded.readable:
        causes = [each.message for each in problems] if listed else ["The labels file ignores them all."]
        names = ", ".join(farm.name for farm in farms)
        raise LeafcoopError("\n".join([f"No photo in {names} can be audited.", *causes]))
    photos = [listed[index][1] for index in embedded.readable]
    paths = [photo.path for photo in photos]
    labels = labels.covering(photo.label for photo in photos if photo.label)
    thumbnails = thumbnails_of(paths, embedded.digests)
    joined = embedded.search(paths)
    return Inventory(
        photos=photos,
        farms=[listed[index][0] for index in embedded.readable],
        labels=[labels.resolve(photo.label) or "" for photo in photos],
        features=embedded.features,
        thumbnails=thumbnails,
        photographs=joined.photographs,
        folds=assign_folds(
            fold_units(joined.photographs, scenes_of(joined, photos)), embedded.digests, seed=0
        ),
        cropped=joined.cropped,
        overlaps=joined.overlaps,
        unread=problems,
    )
