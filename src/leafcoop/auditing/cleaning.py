"""The cleaned lists: one good file for each photograph, at one farm and in one split."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

from leafcoop.auditing.checks import disputed
from leafcoop.auditing.inventory import Inventory
from leafcoop.auditing.results import Suspect
from leafcoop.data.decisions import UNLISTABLE
from leafcoop.data.lists import SPLITS, inert


def choose(inventory: Inventory) -> tuple[dict[str, list[int]], dict[str, list[str]]]:
    """The rows that each farm keeps, and the paths of all others by reason."""
    reasons = _unusable(inventory)
    farm_ranks = [inventory.ranks[farm] for farm in inventory.farms]
    chosen: dict[int, int] = {}
    for photograph, rows in enumerate(inventory.groups):
        if usable := [row for row in rows if not reasons[row]]:
            # Held-out photos stay held out, as in `train`; and the larger farm keeps what two have.
            chosen[photograph] = min(usable, key=lambda row: (_rank(inventory, row), farm_ranks[row]))
            for row in usable:
                reasons[row] = "" if row == chosen[photograph] else "copy"
    for pair in inventory.overlaps:
        rows = [chosen[each] for each in inventory.photographs[list(pair)].tolist() if each in chosen]
        if len({_rank(inventory, row) for row in rows}) > 1:
            reasons[max(rows, key=lambda row: _rank(inventory, row))] = "same_scene"
    kept, left_out = defaultdict(list), defaultdict(list)
    for row, reason in enumerate(reasons):
        if reason:
            left_out[reason].append(inventory.paths[row])
        else:
            kept[inventory.farms[row]].append(row)
    return dict(kept), dict(left_out)


def suggestions(inventory: Inventory, suspects: Sequence[Suspect]) -> dict[tuple[int, str], str]:
    """Better labels, by photograph and label: the copy that is listed need not be the one that was judged."""
    photographs = dict(zip(inventory.paths, inventory.photographs.tolist(), strict=True))
    return {(photographs[suspect.path], suspect.label): suspect.suggested for suspect in suspects}


def as_list(
    inventory: Inventory, rows: Sequence[int], suggestions: Mapping[tuple[int, str], str]
) -> list[list[str]]:
    """Each row's file, label, split and note."""
    lines = []
    for row in rows:
        suggested = suggestions.get((int(inventory.photographs[row]), inventory.labels[row]))
        note = f"check the label: looks like {suggested}" if suggested else inventory.flaws[row]
        label = inert(" ".join(inventory.labels[row].split()))
        lines.append([_listed(inventory, row), label, inventory.photos[row].split, " ".join(note.split())])
    return lines


def _rank(inventory: Inventory, row: int) -> int:
    """Lowest for the test split."""
    return -SPLITS.index(inventory.photos[row].split)


def _listed(inventory: Inventory, row: int) -> str:
    return os.fspath(inventory.photos[row].path.absolute()).replace(os.sep, "/")


def _unusable(inventory: Inventory) -> list[str]:
    """For each row, why it cannot be listed, or ""."""
    # A flaw of most of a farm's class is how that class looks there, and removing it would remove the class.
    usual = {
        (farm, label)
        for farm, classes in inventory.holdings.items()
        for label, held in classes.items()
        if 2 * sum(bool(inventory.flaws[row]) for row in held.values()) > len(held)
    }
    contradicted = {inventory.photographs[row] for rows in disputed(inventory) for row in rows}

    def reason(row: int) -> str:
        if not inventory.labels[row]:
            return "no_label"
        if inventory.photographs[row] in contradicted:
            return "in_two_classes"
        if UNLISTABLE.search(_listed(inventory, row)):
            return "unlistable_name"
        return "" if (inventory.farms[row], inventory.labels[row]) in usual else inventory.flaws[row]

    return [reason(row) for row in range(len(inventory.photos))]
