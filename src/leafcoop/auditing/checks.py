"""From an inventory to problems, each with its cure. The gravest come first."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from leafcoop.auditing.inventory import LEAST_SIDE, Inventory
from leafcoop.auditing.results import Background, Suspect
from leafcoop.data.labels import likely_same
from leafcoop.errors import Problem, counted

LEAST_PHOTOGRAPHS = 10

_LEAST_FOR_SYNONYM = 3
_FLAWS = {
    "dark": "Too dark; take them again in better light",
    "blurred": "Blurred; take them again, holding still",
    "tiny": f"Under {LEAST_SIDE} pixels on a side; find the originals",
}


def shared_between_farms(inventory: Inventory) -> dict[tuple[str, str], list[int]]:
    """The photographs that each two farms both hold, under both orders of their names."""
    shared = defaultdict(list)
    for photograph, rows in enumerate(inventory.groups):
        for one, other in combinations(sorted({inventory.farms[row] for row in rows}), 2):
            shared[one, other].append(photograph)
            shared[other, one].append(photograph)
    return dict(shared)


def synonyms(inventory: Inventory) -> dict[tuple[str, str], list[int]]:
    """Pairs of classes that no farm has both of, and that are mostly the same photographs, with those."""
    holders = defaultdict(set)
    photographs: dict[str, set[int]] = defaultdict(set)
    for farm, classes in inventory.holdings.items():
        for label, held in classes.items():
            holders[label].add(farm)
            photographs[label].update(held)
    shared = defaultdict(list)
    for photograph, rows in enumerate(inventory.groups):
        for pair in combinations(_labels(inventory, rows), 2):
            shared[pair].append(photograph)
    return {
        (one, other): both
        for (one, other), both in shared.items()
        if holders[one].isdisjoint(holders[other])
        and len(both) >= max(_LEAST_FOR_SYNONYM, min(len(photographs[one]), len(photographs[other])) / 2)
    }


def disputed(inventory: Inventory) -> list[list[int]]:
    """The rows of each photograph, or two views of a scene, under labels that contradict each other."""
    same = synonyms(inventory)
    return [
        rows
        for rows in _repeated(inventory)
        if any(pair not in same for pair in combinations(_labels(inventory, rows), 2))
        and not inventory.are_checked(rows, "in_two_classes")
    ]


def problems(
    inventory: Inventory, suspects: Sequence[Suspect], backgrounds: Sequence[Background]
) -> Iterator[Problem]:
    yield from _across_splits(inventory)
    yield from _between_farms(inventory)
    yield from _within_farms(inventory)
    yield from _label_problems(inventory)
    yield from counted("likely_wrong_label", "Check the labels of these photos", [s.path for s in suspects])
    for each in backgrounds:
        if each.predicts:
            yield Problem(
                "background",
                f"{each.farm or 'All farms together'}: the photos' corners alone give {each.accuracy:.0%} of "
                f"the labels, against {each.baseline:.0%} for always naming the commonest class. Photograph "
                "every class against the same backgrounds, and test on another farm.",
            )
    for flaw, what in _FLAWS.items():
        rows = [row for row, found in enumerate(inventory.flaws) if found == flaw]
        yield from counted(flaw, what, inventory.paths_of(rows))
    yield from _class_problems(inventory)


def _labels(inventory: Inventory, rows: Sequence[int]) -> list[str]:
    return sorted({inventory.labels[row] for row in rows} - {""})


def _repeated(inventory: Inventory) -> list[list[int]]:
    return [*(rows for rows in inventory.groups if rows[1:]), *map(list, inventory.overlaps)]


def _describe_repeat(inventory: Inventory, rows: Sequence[int]) -> str:
    others = "copies" if len(set(inventory.photographs[list(rows)])) == 1 else "views"
    return f"{inventory.paths[rows[0]]} has {others}"


def _across_splits(inventory: Inventory) -> Iterator[Problem]:
    for rows in _repeated(inventory):
        if len(
            splits := sorted({inventory.photos[row].split for row in rows})
        ) > 1 and not inventory.are_checked(rows, "in_two_splits"):
            message = f"{_describe_repeat(inventory, rows)} in {' and '.join(splits)}. Keep it in one."
            yield Problem("in_two_splits", message, inventory.paths_of(rows))
    for pair in inventory.overlaps:
        one, other = paths = inventory.paths_of(pair)
        if not inventory.are_checked(pair, "same_scene"):
            yield Problem("same_scene", f"{one} and {other} show one scene. Keep them in one split.", paths)


def _between_farms(inventory: Inventory) -> Iterator[Problem]:
    sizes = inventory.sizes
    for (one, other), both in shared_between_farms(inventory).items():
        if inventory.ranks[one] < inventory.ranks[other]:
            continue
        rows = [
            row for each in both for row in inventory.groups[each] if inventory.farms[row] in (one, other)
        ]
        if len(both) == sizes[one]:
            message = f"{one} is contained in {other}, which holds all of its photographs ({len(both):,})."
            yield Problem("farm_contained", f"{message} Leave {one} out.", inventory.paths_of(rows))
        else:
            message = f"{other} also holds {len(both):,} of {one}'s {sizes[one]:,} photographs."
            yield Problem("in_two_farms", f"{message} Keep each at one farm.", inventory.paths_of(rows))


def _within_farms(inventory: Inventory) -> Iterator[Problem]:
    extra = defaultdict(list)
    for rows in inventory.groups:
        seen = set()
        for row in rows:
            if (farm := inventory.farms[row]) in seen:
                extra[farm].append(row)
            seen.add(farm)
    for farm, files in Counter(inventory.farms).items():
        if rows := extra[farm]:
            message = f"Copies of another file at {farm}: {len(rows):,} of its {files:,} files."
            yield Problem("copies", message, inventory.paths_of(sorted(rows)))


def _label_problems(inventory: Inventory) -> Iterator[Problem]:
    for rows in disputed(inventory):
        labels = " and ".join(map(repr, _labels(inventory, rows)))
        message = f"{_describe_repeat(inventory, rows)} under {labels}. Choose one label."
        yield Problem("in_two_classes", message, inventory.paths_of(rows))
    for pair, both in synonyms(inventory).items():
        one, other = (json.dumps(name, ensure_ascii=False) for name in pair)
        yield Problem(
            "two_names",
            f"{len(both):,} photographs are {one} at one farm and {other} at another. If those mean the "
            f"same, put this line under [labels] in a file given with --labels:\n{one} = [{other}]",
            inventory.paths_of([row for each in both for row in inventory.groups[each]]),
        )
    yield from likely_same({farm: held.keys() - {""} for farm, held in inventory.holdings.items()})


def _class_problems(inventory: Inventory) -> Iterator[Problem]:
    rows_of = defaultdict(list)
    for row, label in enumerate(inventory.labels):
        if label:
            rows_of[label].append(row)
    labelled_farms = sum(any(held) for held in inventory.holdings.values())
    # A folder that is nothing but a test split is not faulted for that.
    training = any(photo.split != "test" for photo in inventory.photos)
    for label, rows in sorted(rows_of.items()):
        counting = [row for row in rows if not training or inventory.photos[row].split != "test"]
        if (count := len(set(inventory.photographs[counting]))) < LEAST_PHOTOGRAPHS:
            cure = f"Collect at least {LEAST_PHOTOGRAPHS - count} more."
            message = f"{label!r} has too few photographs to learn from ({count}). {cure}"
            yield Problem("thin_class", message, inventory.paths_of(rows))
        if labelled_farms > 1 and len({inventory.farms[row] for row in rows}) == 1:
            cure = "A diagnoser may learn the farm in its place: collect it at a second farm."
            message = f"Only {inventory.farms[rows[0]]} has {label!r}. {cure}"
            yield Problem("one_farm_class", message, inventory.paths_of(rows))
