"""Photographs whose copies have different labels."""

from collections.abc import Sequence

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.errors import Problem, printable
from leafcoop.sums import Array


def under_two_labels(
    examples: Examples, classes: Sequence[str | None], what: str = "Photographs under more than one class"
) -> list[Problem]:
    pairs = np.unique(np.stack([examples.photographs, examples.labels]), axis=1)
    disputed = np.flatnonzero(np.bincount(pairs[0]) > 1)
    rows = np.flatnonzero(np.isin(examples.photographs, disputed))
    rows = rows[np.argsort(examples.photographs[rows], kind="stable")]
    if not len(rows) or examples.masks:
        return []
    first = examples[rows[examples.photographs[rows] == disputed[0]]]
    _, two = np.unique(first.labels, return_index=True)
    such_as = " and ".join(f"{printable(first.paths[at])} ({classes[first.labels[at]]})" for at in two[:2])
    message = f"{what} ({len(disputed)}), such as {such_as}. Check their labels."
    return [Problem("in_two_classes", message, tuple(map(printable, examples.paths[rows])))]


def under_two_splits(examples: Examples, held_out: Array, classes: Sequence[str | None]) -> list[Problem]:
    """The training copy is left out, so nothing else would show that the held-out label is in doubt."""
    leaked = np.intersect1d(examples.photographs[held_out], examples.photographs[~held_out])
    rows = np.isin(examples.photographs, leaked) & (examples.labels >= 0)
    what = "Held-out photographs with a training copy in another class"
    return under_two_labels(examples[rows], classes, what)
