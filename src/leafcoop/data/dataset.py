"""The federated dataset: farms' labels joined, photos embedded, copies grouped and splits kept apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.data.copies import group_copies
from leafcoop.data.examples import Examples, assign_folds, weigh
from leafcoop.data.folders import Farm, Photo
from leafcoop.data.labels import Labels
from leafcoop.errors import LeafcoopError, Problem, counted, naming, printable
from leafcoop.sums import Array
from leafcoop.tasks import Task, task_of

if TYPE_CHECKING:
    from leafcoop.encoders.spec import Encoder


class NoPhotos(LeafcoopError):
    """Not one photo can be used."""


@dataclass(frozen=True)
class Dataset:
    everyone: Examples
    """Ordered by farm."""
    rows: dict[str, slice]
    problems: list[Problem]
    blind: bool
    task: Task

    @property
    def farms(self) -> dict[str, Examples]:
        return {name: self.everyone[rows] for name, rows in self.rows.items()}


def without_ignored(farm: Farm, labels: Labels) -> Farm:
    return replace(farm, photos=tuple(photo for photo in farm.photos if not labels.ignores(photo.label)))


def held_out_split(farm: Farm) -> str | None:
    """The split that is scored and never trained on: test, or val where there is no test."""
    splits = {photo.split for photo in farm.photos}
    return "test" if "test" in splits else "val" if {"train", "val"} <= splits else None


def training_labels(farms: Iterable[Farm]) -> dict[str, set[str]]:
    held_out = {farm.name: (farm, held_out_split(farm)) for farm in farms}
    return {
        name: {photo.label for photo in farm.photos if photo.split != split and not photo.mask}
        for name, (farm, split) in held_out.items()
    }


def load_for_training(
    farms: Sequence[Farm],
    labels: Labels,
    classes: Sequence[str],
    encoder: "Encoder",
    seed: int,
    *,
    blind: bool = False,
    private: bool = False,
) -> Dataset:
    """The photos to train on. A photograph that any farm holds out is trained on nowhere.

    If `blind`, no farm's photos are compared with another's, as when they are on separate computers. If
    `private`, no photograph bears on what becomes of another: farms are blind, both val and test are held
    out, and a farm with nothing left stays a member.
    """
    dataset, photos = _load(farms, labels, classes, encoder, seed, blind or private)
    splits = {
        farm.name: {p.split for p in farm.photos} - {"train"} if private else {held_out_split(farm)} - {None}
        for farm in farms
    }
    held_out = np.array(
        [p.split in splits[name] for name, rows in dataset.rows.items() for p in photos[rows]]
    )
    everyone = dataset.everyone
    leaks = ~held_out & np.isin(everyone.photographs, everyone.photographs[held_out])
    problems = [
        Problem("held_out", f"{name}: its {split} split is kept for `evaluate`, and not trained on.")
        for name in splits
        for split in sorted(map(str, splits[name]))
    ]
    problems += counted(
        "in_two_splits", "Left out, as copies of held-out photos", list(everyone.paths[leaks])
    )
    unlisted = sorted({photos[row].label for row in np.flatnonzero(~held_out & (everyone.labels < 0))})
    problems += naming("unknown_labels", "Left out, as the labels file lacks them", unlisted)
    result = subset(dataset, ~held_out & ~leaks, problems)
    if private:
        result = replace(result, rows={name: result.rows.get(name, slice(0, 0)) for name in splits})
    return replace(result, problems=result.problems + _under_two_labels(result, classes))


def load_for_scoring(
    farms: Sequence[Farm], labels: Labels, classes: Sequence[str | None], encoder: "Encoder"
) -> Dataset:
    """The held-out split of each farm that has one, and all photos of the others."""
    problems, scored = [], []
    for farm in farms:
        if split := held_out_split(farm):
            problems.append(Problem("held_out", f"{farm.name}: only its {split} split is scored."))
            farm = replace(farm, photos=tuple(photo for photo in farm.photos if photo.split == split))
        scored.append(farm)
    dataset, _ = _load(scored, labels, classes, encoder, seed=0, blind=False)
    result = subset(dataset, np.ones(len(dataset.everyone), bool), problems)
    return replace(result, problems=result.problems + _under_two_labels(result, classes))


def _load(
    farms: Sequence[Farm],
    labels: Labels,
    classes: Sequence[str | None],
    encoder: "Encoder",
    seed: int,
    blind: bool,
) -> tuple[Dataset, list[Photo]]:
    """Every readable photo. One whose label is not among `classes` gets the label -1."""
    listed = [(farm.name, photo) for farm in farms for photo in farm.photos]
    task = task_of(farms)
    embedded, numbered, masks = task.read([photo for _, photo in listed], labels, classes, encoder)
    problems = [problem for farm in farms for problem in farm.problems] + embedded.problems
    photos = [listed[index][1] for index in embedded.readable]
    if not photos:
        raise _nothing_left([farm.name for farm in farms], problems)
    sizes = Counter(listed[index][0] for index in embedded.readable)
    edges = np.cumsum([0, *(sizes[farm.name] for farm in farms)]).tolist()
    rows = {farm.name: slice(*ends) for farm, ends in zip(farms, pairwise(edges), strict=True)}
    contents, photographs = np.zeros((2, len(photos)), np.int64)
    for part in rows.values() if blind else [slice(0, len(photos))]:
        numbers: dict[bytes, int] = {}
        contents[part] = [
            part.start + numbers.setdefault(each, len(numbers)) for each in embedded.digests[part]
        ]
        photographs[part] = part.start + group_copies(embedded.fingerprints[part])
    everyone = Examples(
        paths=np.array([photo.path for photo in photos], object),
        features=embedded.features,
        labels=numbered,
        photographs=photographs,
        contents=contents,
        weights=weigh(photographs, contents),
        folds=assign_folds(photographs, embedded.digests, seed),
        masks=masks,
    )
    return Dataset(everyone, rows, problems, blind, task), photos


def subset(dataset: Dataset, kept: Array, noted: Iterable[Problem] = ()) -> Dataset:
    """Only the `kept` rows, weighed afresh."""
    problems = [*dataset.problems, *noted]
    kept = kept & (dataset.everyone.labels >= 0)
    before = np.concatenate([[0], np.cumsum(kept)]).tolist()
    rows = {name: slice(before[old.start], before[old.stop]) for name, old in dataset.rows.items()}
    if not kept.any():
        raise _nothing_left(list(rows), problems)
    for name in [name for name, new in rows.items() if new.start == new.stop]:
        problems.append(Problem("empty_farm", f"{name} adds nothing: it has no photo that can be used."))
        del rows[name]
    everyone = dataset.everyone if kept.all() else dataset.everyone[kept].reweighted()
    return replace(dataset, everyone=everyone, rows=rows, problems=problems)


def _nothing_left(names: list[str], problems: list[Problem]) -> NoPhotos:
    causes = [problem.message for problem in problems] or ["The labels file ignores all of them."]
    return NoPhotos("\n".join([f"No photo in {', '.join(names)} can be used.", *causes]))


def _under_two_labels(dataset: Dataset, classes: Sequence[str | None]) -> list[Problem]:
    examples = dataset.everyone
    pairs = np.unique(np.stack([examples.photographs, examples.labels]), axis=1)
    disputed = np.flatnonzero(np.bincount(pairs[0]) > 1)
    rows = np.flatnonzero(np.isin(examples.photographs, disputed))
    rows = rows[np.argsort(examples.photographs[rows], kind="stable")]
    if not len(rows) or not dataset.task.per_photo:
        return []
    first = examples[rows[examples.photographs[rows] == disputed[0]]]
    _, two = np.unique(first.labels, return_index=True)
    such_as = " and ".join(f"{printable(first.paths[at])} ({classes[first.labels[at]]})" for at in two[:2])
    message = (
        f"Photographs under more than one class ({len(disputed)}), such as {such_as}. Check their labels."
    )
    return [Problem("in_two_classes", message, tuple(map(printable, examples.paths[rows])))]


def unsplit(farm: Farm) -> Farm:
    return replace(farm, photos=tuple(replace(photo, split="train") for photo in farm.photos))
