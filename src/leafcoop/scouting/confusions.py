"""What is known of a model's mistakes at a place, as Dirichlet parameters for each true class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from leafcoop.data.dataset import load_for_scoring, without_ignored
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.data.summary import announce_farms
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.model.scores import confusion_counts, confusion_matrix, not_scored
from leafcoop.sums import Array
from leafcoop.tasks.classification.model import ClassModel

Basis = Literal["members", "own", "labelled", "none"]

_MEMBERS_WORTH = 15
"""Farms differ, so however many photographs of a class the members have, they count as fewer than this."""
_ELSEWHERE_WORTH = 5
"""The same, for confusions that were measured with another head, or on photos unlike the place's."""
_SUPERSEDED_WORTH = 1
"""The same, for the members' photographs of a class that was also measured at the place."""
_IMAGINED_RIGHT, _IMAGINED_WRONG = 0.5, 0.2
"""Photographs of each class, so that a few right answers do not prove that it is never mistaken."""


@dataclass(frozen=True)
class Confusions:
    """Both arrays are photographs as [true class, answer], for the classes that the model can answer."""

    basis: Basis
    here: Array
    """Measured with this head, at the farm that it is for or on photos that the user gave."""
    members: Array

    @property
    def measured(self) -> Array:
        """[class]: how many photographs the figures mainly rest on."""
        return np.asarray((self.members if self.basis == "members" else self.here).sum(axis=1))

    def parameters(self, *, unlike: bool = False) -> Array | None:
        """`unlike`: the place's photos are unlike those that the model learnt from."""
        if self.basis == "none":
            return None
        is_typical, classes = self.basis == "members" and not unlike, len(self.here)
        here = _worth(self.here, _ELSEWHERE_WORTH) if unlike and self.basis == "own" else self.here
        most = _MEMBERS_WORTH if is_typical else _ELSEWHERE_WORTH
        members = _worth(self.members, np.where(here.any(axis=1, keepdims=True), _SUPERSEDED_WORTH, most))
        return np.asarray(here + members + _IMAGINED_RIGHT * np.eye(classes) + _IMAGINED_WRONG / classes)


def _worth(counts: Array, most: float | Array) -> Array:
    """The same rates from n photographs, with the variance of `most` photographs added."""
    return np.asarray(counts * most / (counts.sum(axis=1, keepdims=True) + most))


def confusions_of(model: ClassModel, farm: str | None = None, labelled: Array | None = None) -> Confusions:
    """`labelled` is from `measure_confusions`, and takes the place of a personal model's own."""
    known = np.ix_(*[model.head(farm).known] * 2)
    nothing = np.zeros((len(model.card.classes),) * 2)[known]
    members = nothing if model.confusions is None else model.confusions[known].astype(float)
    if labelled is not None:
        return Confusions("labelled", labelled[known].astype(float), members)
    if model.own_confusions is not None:
        own = model.own_confusions[model.position(farm)][known].astype(float)
        return Confusions("own" if own.any() else "none", own, members)
    return Confusions("members" if members.any() else "none", nothing, members)


def measure_confusions(
    model: ClassModel, farm: str | None, folders: Sequence[Farm], spellings: Labels
) -> tuple[Array, list[Problem]]:
    """On labelled photos, read as `evaluate` reads them."""
    labels, head = model.card.labels.merged(spellings), model.head(farm)
    if masked := [each.name for each in folders if each.has_masks]:
        raise LeafcoopError(f"--labelled {masked[0]} holds masks. Give a folder of classes, or a list.")
    announce_farms(folders, labels)
    folders = [without_ignored(each, labels) for each in folders]
    classes = [name if known else None for name, known in zip(model.card.classes, head.known, strict=True)]
    found = {photo.label for each in folders for photo in each.photos}
    unknown = sorted(name for name in found if labels.resolve(name) not in {*classes} - {None})
    if found and len(unknown) == len(found):
        raise LeafcoopError(
            f"--labelled: the model knows none of these classes: {', '.join(unknown)}. It knows "
            f"{', '.join(filter(None, classes))}. Join the spellings in a file given by --labels."
        )
    dataset = load_for_scoring(folders, labels, classes, model.card.encoder)
    examples, problems = dataset.everyone, [*dataset.problems, *not_scored(unknown)]
    if learnt := model.learnt_from(examples, labels.only(model.card.classes)):
        message = (
            f"The model learnt from {learnt:,} of the labelled photos, so it makes too few mistakes on them "
            "and the shares are corrected too little. Give photos that it has not seen."
        )
        problems.append(Problem("labelled_in_training", message))
    return confusion_matrix(confusion_counts(examples, head.predict(examples.features))), problems
