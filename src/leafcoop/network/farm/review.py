"""A farm's look at a finished model: what it keeps for itself, and what it adds to the review's sum."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from leafcoop.atomic import remove_file, write_atomically
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels
from leafcoop.errors import LeafcoopError
from leafcoop.model import storage
from leafcoop.model.card import SavedModel
from leafcoop.model.doubts import DIFFERENT, DISAGREE, Doubt
from leafcoop.model.verdict import paired_counts
from leafcoop.network.documents import Document
from leafcoop.report.findings import FarmFindings
from leafcoop.report.page import left_out_of
from leafcoop.sums import Array, Arrays

_REVIEW = "review.json"
_MOST_KEPT = 30


class FarmReview(Document):
    """Of the latest run whose result this farm got."""

    run: str
    offer: bytes
    doubts: tuple[Doubt, ...] = ()
    sole_classes: tuple[str, ...] | None = None
    """Those of which no other farm has photos. None if the sums do not tell."""
    upload: dict[str, list[object]] = {}

    @classmethod
    def latest(cls, home: Path) -> "FarmReview | None":
        with suppress(LeafcoopError):  # the next run writes it again
            return cls.read(home / _REVIEW, "")
        return None

    def keep(self, home: Path) -> None:
        self.write(home / _REVIEW)


def own_file(home: Path, digest: str, name: str) -> Path:
    """What the farm keeps of the model with this digest: its "report.html" or its "scores.safetensors"."""
    return home / "runs" / f"{digest}-{name}"


def keep_own_file(home: Path, digest: str, name: str, data: bytes) -> Path:
    write_atomically(path := own_file(home, digest, name), data, secret=True)
    for old in sorted(path.parent.glob(f"*-{name}"), key=lambda each: -each.stat().st_mtime_ns)[_MOST_KEPT:]:
        remove_file(old)
    return path


def keep_scores(home: Path, model: SavedModel, own: Examples, labels: Labels, held_out: Array) -> None:
    """Which files the model learnt from, and their held-out scores, for comparing a later model with it."""
    assert own.digests is not None
    table = {"files": own.digests, "labels": _label_codes(own, labels), "scores": held_out}
    data = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in table.items()})
    keep_own_file(home, storage.digest_of(model), "scores.safetensors", data)


def paired_scores(
    home: Path, farm: str, models: Iterable[SavedModel], own: Examples, labels: Labels, *, seed: int | None
) -> Array:
    """Of the published model and the candidate, for `review.PAIRED`. `seed` made the folds.

    Under noise give none: a file's scores must then not depend on which other files there are.
    """
    (first, first_held), (second, second_held) = (
        _scores(home, farm, each, own, labels, seed) for each in models
    )
    held_out = first_held & second_held
    return np.stack([paired_counts(first, second, own.weights * rows) for rows in (~held_out, held_out)])


def _scores(
    home: Path, farm: str, model: SavedModel, own: Examples, labels: Labels, seed: int | None
) -> tuple[Array, Array]:
    """Each file's score, and whether the model can be said not to have seen it."""
    assert own.digests is not None
    try:
        path = own_file(home, storage.digest_of(model), "scores.safetensors")
        table = safetensors.numpy.load(path.read_bytes())
        keys = zip(table["files"].tolist(), table["labels"].tolist(), strict=True)
        known = dict(zip(keys, table["scores"].tolist(), strict=True))
        files = zip(own.digests.tolist(), _label_codes(own, labels).tolist(), strict=True)
        scores, learnt = (
            np.array([known.get(each, np.nan) for each in files]),
            np.isin(own.digests, table["files"]),
        )
    except (OSError, SafetensorError, KeyError, ValueError):
        made = model.card.provenance
        learnt = np.full(len(own), made is None or farm in made.members)
        by_fold = model.scores_by_fold(own, labels) if seed == model.card.seed and learnt.any() else None
        scores = np.full(len(own), np.nan) if by_fold is None else by_fold
    if seed is not None:
        learnt = np.isin(own.photographs, own.photographs[learnt])
    unknown = np.isnan(scores)
    if unknown.any():
        scores[unknown] = _each_alone(model, own[unknown], labels)
    return scores, ~(unknown & learnt)


def _each_alone(model: SavedModel, own: Examples, labels: Labels) -> Array:
    """A file that the model fails on counts as wrong. Were all to fail with it, noise would not hide that."""
    try:
        return np.nan_to_num(model.scores(own, labels, int8=True)).clip(0, 1)
    except Exception:
        if (half := len(own) // 2) == 0:
            return np.zeros(1)
        return np.concatenate([_each_alone(model, part, labels) for part in (own[:half], own[half:])])


def _label_codes(own: Examples, labels: Labels) -> Array:
    """Unlike a class's position, its name's checksum stays when a class is added."""
    return np.array([zlib.crc32(name.encode(errors="replace")) for name in labels.names], np.uint32)[
        own.labels
    ]


def doubt_counts(doubts: Iterable[Doubt]) -> Array:
    kinds = {each.kind for each in doubts}
    return np.array([DISAGREE in kinds, DIFFERENT in kinds], float)


def shared_scores(farm: FarmFindings) -> Arrays:
    """In the order of `LeftOut` and `Gains`, with accuracies as counts of files."""
    change = farm.personal.accuracy - farm.alone.accuracy if farm.personal and farm.alone else 0
    shared = {"gains": np.array([1, bool(farm.classes_gained), change > 0, change < 0], float)}
    if found := left_out_of([farm]):
        shared["left out"] = np.array([1, *(found.photos * np.array([1, found.included, found.excluded]))])
    return shared
