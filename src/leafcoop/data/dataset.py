"""The federated dataset: farms' labels joined, photos embedded, copies grouped and splits kept apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.data import leakage
from leafcoop.data.conflicts import under_two_labels, under_two_splits
from leafcoop.data.copies import group_copies
from leafcoop.data.examples import Examples, assign_folds, weigh
from leafcoop.data.folders import Farm, Photo
from leafcoop.data.labels import Labels
from leafcoop.data.private_weights import private_weights
from leafcoop.errors import LeafcoopError, Problem, counted, naming
from leafcoop.sums import Array
from leafcoop.tasks import Task, task_of

if TYPE_CHECKING:
    from leafcoop.encoders.embedding import Embedded
    from leafcoop.encoders.spec import Encoder


_HOLD_OUT = "For a true score, `leafcoop evaluate` the model on photos that were taken apart from these"
_TRAIN_ON_LISTS = "Train on the lists that `leafcoop audit` writes, in place of these"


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


@dataclass(frozen=True)
class _Relations:
    """What the search for augmented copies found, for each row. Under noise it may only be warned of."""

    photographs: Array
    scenes: Array
    filled: Array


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
    encoder: "Encoder | None",
    seed: int,
    *,
    blind: bool = False,
    private: bool = False,
) -> Dataset:
    """The photos to train on. A photograph that any farm holds out is trained on nowhere.

    If `blind`, no farm's photos are compared with another's, as when they are on separate computers. If
    `private`, one file has a bounded effect on the others: farms are blind, both val and test are held out,
    only plain copies are joined, the weights are `private_weights`, and a farm with nothing left stays a
    member. Without `encoder`, a classifier's photos get no features.
    """
    dataset, photos, embedded, related = _load(
        farms, labels, classes, encoder, seed, blind or private, private
    )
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
    weights = _private_weights(dataset, embedded, held_out) if private else None
    if weights is not None:
        problems += counted(
            "held_out_in_part",
            "Trained on, though near to held-out photos, so `evaluate` may flatter; remove them",
            list(everyone.paths[leaks & (weights > 0)]),
        )
        leaks &= weights == 0
    problems += counted(
        "in_two_splits", "Left out, as copies of held-out photos", list(everyone.paths[leaks])
    )
    unlisted = sorted({photos[row].label for row in np.flatnonzero(~held_out & (everyone.labels < 0))})
    problems += naming("unknown_labels", "Left out, as the labels file lacks them", unlisted)
    result = subset(dataset, ~held_out & ~leaks, problems, weights)
    if private:
        result = replace(result, rows={name: result.rows.get(name, slice(0, 0)) for name in splits})
    problems = under_two_labels(result.everyone, classes) + under_two_splits(everyone, held_out, classes)
    trained = ~held_out & ~leaks & (everyone.labels >= 0)
    problems += leakage.series(result.everyone) + leakage.counted_apart(
        result.everyone, related.photographs[trained]
    )
    # Under noise, the copies that count apart flatter the estimate of accuracy too.
    scenes = (related.photographs if private else related.scenes)[trained]
    cure = _TRAIN_ON_LISTS if private else _HOLD_OUT
    problems += leakage.across_folds(result.everyone, scenes, related.filled[trained], cure)
    problems += leakage.across_splits(everyone, related.scenes, trained, held_out)
    return replace(result, problems=result.problems + problems)


def load_for_scoring(
    farms: Sequence[Farm],
    labels: Labels,
    classes: Sequence[str | None],
    encoder: "Encoder",
    *,
    private: bool = False,
) -> Dataset:
    """The held-out split of each farm that has one, and all photos of the others.

    If `private`, all photos are used, since one file in a test split must not take the place of the rest.
    """
    problems, scored = [], []
    for farm in farms:
        if not private and (split := held_out_split(farm)):
            problems.append(Problem("held_out", f"{farm.name}: only its {split} split is scored."))
            farm = replace(farm, photos=tuple(photo for photo in farm.photos if photo.split == split))
        scored.append(farm)
    dataset, photos, embedded, related = _load(scored, labels, classes, encoder, 0, private, private)
    every = np.ones(len(photos), bool)
    result = subset(
        dataset, every, problems, _private_weights(dataset, embedded, ~every) if private else None
    )
    problems = under_two_labels(result.everyone, classes) + leakage.series(result.everyone)
    problems += leakage.counted_apart(result.everyone, related.photographs[dataset.everyone.labels >= 0])
    return replace(result, problems=result.problems + problems)


def _private_weights(dataset: Dataset, embedded: "Embedded", held_out: Array) -> Array:
    weights, used = np.zeros(len(held_out)), held_out | (dataset.everyone.labels >= 0)
    for part in dataset.rows.values():
        paths = dataset.everyone.paths[part]
        held = set(paths[held_out[part]])
        # A file that is listed in two splits is only held out, or it would be two nodes.
        twice = ~held_out[part] & np.array([path in held for path in paths], bool)
        rows = part.start + np.flatnonzero(used[part] & ~twice)
        marks, digests = ([each[row] for row in rows] for each in (embedded.fingerprints, embedded.digests))
        weights[rows] = private_weights(marks, digests, held_out[rows])
    return weights


def _load(
    farms: Sequence[Farm],
    labels: Labels,
    classes: Sequence[str | None],
    encoder: "Encoder | None",
    seed: int,
    blind: bool,
    private: bool,
) -> tuple[Dataset, list[Photo], "Embedded", _Relations]:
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
    contents, photographs, units, searched, scenes = np.zeros((5, len(photos)), np.int64)
    filled = np.zeros(len(photos), bool)
    for part in rows.values() if blind else [slice(0, len(photos))]:
        if part.start == part.stop:
            continue
        numbers: dict[bytes, int] = {}
        contents[part] = [
            part.start + numbers.setdefault(each, len(numbers)) for each in embedded.digests[part]
        ]
        found = embedded.search([photo.path for photo in photos[part]], part)
        searched[part], filled[part] = part.start + found.photographs, found.filled
        scenes[part] = part.start + leakage.scenes_of(found, photos[part])
        if private:
            photographs[part] = units[part] = part.start + group_copies(embedded.fingerprints[part])
        else:
            photographs[part], units[part] = searched[part], leakage.fold_units(searched[part], scenes[part])
    everyone = Examples(
        paths=np.array([photo.path for photo in photos], object),
        features=embedded.features,
        labels=numbered,
        photographs=photographs,
        contents=contents,
        weights=weigh(photographs, contents),
        folds=assign_folds(units, embedded.digests, seed),
        masks=masks,
        scenes=units,
        digests=np.frombuffer(b"".join(each[:8] for each in embedded.digests), "<u8"),
    )
    return (
        Dataset(everyone, rows, problems, blind, task),
        photos,
        embedded,
        _Relations(searched, scenes, filled),
    )


def subset(
    dataset: Dataset, kept: Array, noted: Iterable[Problem] = (), weights: Array | None = None
) -> Dataset:
    """Only the `kept` rows, with these `weights` or else weighed afresh."""
    problems = [*dataset.problems, *noted]
    kept = kept & (dataset.everyone.labels >= 0)
    before = np.concatenate([[0], np.cumsum(kept)]).tolist()
    rows = {name: slice(before[old.start], before[old.stop]) for name, old in dataset.rows.items()}
    if not kept.any():
        raise _nothing_left(list(rows), problems)
    for name in [name for name, new in rows.items() if new.start == new.stop]:
        problems.append(Problem("empty_farm", f"{name} adds nothing: it has no photo that can be used."))
        del rows[name]
    if weights is not None:
        everyone = replace(dataset.everyone, weights=weights)[kept]
    else:
        everyone = dataset.everyone if kept.all() else dataset.everyone[kept].reweighted()
    return replace(dataset, everyone=everyone, rows=rows, problems=problems)


def _nothing_left(names: list[str], problems: list[Problem]) -> NoPhotos:
    causes = [problem.message for problem in problems] or ["The labels file ignores all of them."]
    return NoPhotos("\n".join([f"No photo in {', '.join(names)} can be used.", *causes]))


def unsplit(farm: Farm) -> Farm:
    return replace(farm, photos=tuple(replace(photo, split="train") for photo in farm.photos))
