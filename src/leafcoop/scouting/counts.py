"""From a folder of scouting photos to counts by week: named arrays, which add up across farms.

`answers` is [week, class]: photographs by the model's likeliest class, whether or not it is sure of them.
`unsure` is [week, 2]: those among them that are too close to call, and those unlike its training photos.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leafcoop.data.copies import group_copies
from leafcoop.data.examples import Examples
from leafcoop.data.folders import find_photos
from leafcoop.data.private_weights import private_weights
from leafcoop.encoders.embedding import embed
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import Problem, counted
from leafcoop.progress import track
from leafcoop.scouting.dates import Dated, date_of, this_week, week_of
from leafcoop.sums import Array, Arrays, Shapes
from leafcoop.tasks.classification.head import Head

ANSWERS, UNSURE = "answers", "unsure"
CLOSE, UNFAMILIAR = 0, 1
"""The columns of `unsure`."""


@dataclass(frozen=True)
class Scouted:
    dated: Examples
    """As `answered` makes them."""
    fingerprints: list[bytes]
    """Of those rows."""
    undated: int
    """Photographs of which no copy has a date."""
    copies: int
    """Files beyond the first of each photograph."""
    problems: list[Problem]


def count_shapes(weeks: int, classes: int) -> Shapes:
    return {ANSWERS: (weeks, classes), UNSURE: (weeks, 2)}


def counts_of(examples: Examples, weeks: Sequence[int], classes: int) -> Arrays:
    """Law: the counts of two sets of examples add up to those of their union. `weeks` are in order."""
    examples = examples[np.isin(weeks_of(examples), weeks)]
    rows = np.searchsorted(weeks, weeks_of(examples))
    counts = {name: np.zeros(shape) for name, shape in count_shapes(len(weeks), classes).items()}
    np.add.at(counts[ANSWERS], (rows, examples.labels), examples.weights)
    np.add.at(counts[UNSURE], rows, examples.weights[:, None] * examples.features[:, 1:])
    return counts


def weeks_of(examples: Examples) -> Array:
    return examples.features[:, 0].astype(np.int64)


def answered(head: Head, features: Array, weeks: Sequence[int], paths: Array, weights: Array) -> Examples:
    """A label is the head's answer, among its known classes. Features are the week and the row of `unsure`.

    One photo at a time, since BLAS rounds a row differently among others.
    """
    labels, rows, numbers = np.zeros(len(weeks), np.int64), np.zeros((len(weeks), 3)), np.arange(len(weeks))
    for at, week in enumerate(weeks):
        found = head.predict(features[at][None].copy())
        labels[at] = found.probabilities[0, head.known].argmax()
        rows[at] = week, found.unsure[0] and not found.unfamiliar[0], found.unfamiliar[0]
    return Examples(paths, rows, labels, numbers, numbers, weights, np.zeros_like(numbers))


def read_scouting(folder: Path, encoder: Encoder, head: Head, *, private: bool = False) -> Scouted:
    """Each photograph counts once, by its best dated copy.

    If `private`, no file may decide for another, so the dated files share `private_weights` instead.
    """
    found = find_photos([folder])
    embedded = embed(found, encoder)
    paths = np.array([found[at] for at in embedded.readable], object)
    dates = [date_of(path) for path in track(paths, "Reading dates", len(paths))]
    is_searched = len(paths) and not private
    photographs = (
        embedded.search(list(paths)).photographs if is_searched else group_copies(embedded.fingerprints)
    )
    dated = {row: each for row, each in enumerate(dates) if each}
    if private:
        rows = list(dated)
        marks, digests = ([each[row] for row in rows] for each in (embedded.fingerprints, embedded.digests))
        weights = private_weights(marks, digests, np.zeros(len(rows), bool)) if rows else np.zeros(0)
    else:
        rows = _best_dated(dated, photographs, embedded.digests)
        weights = np.ones(len(rows))
    weeks = [week_of(dated[row].day) for row in rows]
    undated = ~np.isin(photographs, photographs[rows])
    problems = [
        *embedded.problems,
        *counted(
            "undated", "Not counted, as neither the photo nor its name has a date", list(paths[undated])
        ),
        *counted(
            "future_date",
            "Dated in the future, so the camera's clock may be wrong",
            [paths[row] for row, week in zip(rows, weeks, strict=True) if week > this_week() + 1],
        ),
    ]
    return Scouted(
        answered(head, embedded.features[rows], weeks, paths[rows], weights),
        [embedded.fingerprints[row] for row in rows],
        len(np.unique(photographs[undated])),
        len(paths) - len(np.unique(photographs)),
        problems,
    )


def _best_dated(dated: dict[int, Dated], photographs: Array, digests: Sequence[bytes]) -> list[int]:
    """One row of each photograph. Ties go by content, so that the files' order does not matter."""
    worst_first = sorted(dated, key=lambda row: (dated[row], digests[row]), reverse=True)
    return sorted({photographs[row]: row for row in worst_first}.values())
