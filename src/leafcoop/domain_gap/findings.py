"""What `gap` found, and what to do about it: the content of its page and of its JSON."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel

from leafcoop.domain_gap.advice import ENOUGH_LABELS, in_lines
from leafcoop.domain_gap.distance import baselines, correlation, held, similarity
from leafcoop.errors import Problem
from leafcoop.privacy.statement import Statement
from leafcoop.sums import Array

Matrix = tuple[tuple[float | None, ...], ...]
Outlook = Literal["untrained", "hard", "close", "clear"]  # the most urgent first

ALPHAS = tuple(float(f"{alpha:.3g}") for alpha in np.logspace(-1, 3, 33))
_CLOSE = 0.5
"""A rival with this share of a class's own similarity makes it a close call."""


class Correlation(BaseModel, frozen=True):
    r: float
    uniform: float
    identity: float
    """R for two guesses at S that look at no photo."""

    @property
    def is_useful(self) -> bool:
        return self.r > max(self.uniform, self.identity)


class Agreement(Correlation, frozen=True):
    """How well S predicts a classifier's mistakes."""

    confusion: Matrix
    """P, as [true class][diagnosis]."""
    by_class: dict[str, Correlation]
    by_alpha: tuple[tuple[float, float], ...]
    """Pairs of α and R."""
    independent: bool
    """False in the paper's † case, where R is inflated."""
    model: str = ""
    """The classifier's folder, and its run if it records one."""


class ClassGap(BaseModel, frozen=True):
    """A class of the test site."""

    name: str
    outlook: Outlook
    distance: float | None
    similarity: float | None
    """Both to the training class of the same name."""
    taken_for: str | None
    """The nearest other training class."""
    taken_for_similarity: float | None
    training_photographs: int
    test_photographs: int
    typical: tuple[str, ...] = ()
    """The test photos nearest to the class's mean."""
    to_collect: int = 0
    """How many more labelled photographs the site should have for `adapt`."""


class FarmGaps(BaseModel, frozen=True):
    names: tuple[str, ...]
    distance: Matrix
    """[training farm][test farm]. The diagonal is a farm's own spread."""


class Gap(BaseModel, frozen=True):
    format: Literal[1] = 1
    classes: tuple[str, ...]
    """Those of either side. They order every matrix, which holds None where a side lacks the class."""
    distance: Matrix
    similarity: Matrix
    """L and S, as [training class][test class]."""
    alpha: float
    alpha_from: Literal["given", "training photos", "distances"]
    mean_distance: float | None
    mean_similarity: float | None
    """Of each class to the class of the same name, over the classes that both sides hold."""
    training: tuple[str, ...]
    test: str
    encoder: str
    training_classes: tuple[str, ...]
    test_classes: tuple[str, ...]
    by_class: tuple[ClassGap, ...]
    """In the order in which to collect photos."""
    advice: tuple[str, ...]
    shared_photographs: int | None = None
    """On both sides. None over a network, where photos are not compared."""
    classifier: Agreement | None = None
    farms: FarmGaps | None = None
    privacy: Statement | None = None
    problems: tuple[Problem, ...] = ()

    def diagnoses_of(self, name: str) -> dict[str, float]:
        """The shares in which the classifier diagnosed a test class. Empty without a classifier."""
        if self.classifier is None:
            return {}
        row = zip(self.classes, self.classifier.confusion[self.classes.index(name)], strict=True)
        return {diagnosis: share for diagnosis, share in row if share is not None}


def as_matrix(array: Array) -> Matrix:
    return tuple(tuple(map(_number, row)) for row in array.tolist())


def agreement(
    classes: Sequence[str], distances: Array, confusions: Array, alpha: float, *, independent: bool
) -> Agreement:
    guesses = similarity(distances, alpha), *baselines(distances)
    (r, each_r), (uniform, each_uniform), (identity, each_identity) = (
        correlation(guess, confusions) for guess in guesses
    )
    return Agreement(
        r=r,
        uniform=uniform,
        identity=identity,
        confusion=as_matrix(confusions),
        by_class={
            classes[at]: Correlation(r=each_r[at], uniform=each_uniform[at], identity=each_identity[at])
            for at in np.flatnonzero(np.isfinite(each_r)).tolist()
        },
        by_alpha=tuple(
            (each, correlation(similarity(distances, each), confusions)[0])
            for each in sorted({*ALPHAS, alpha})
        ),
        independent=independent,
    )


def describe(
    classes: Sequence[str],
    distances: Array,
    counts: tuple[Array, Array],
    alpha: float,
    typical: Mapping[int, tuple[str, ...]],
    **others: object,
) -> Gap:
    """`counts` are the training and the test photographs of each class; `others` are `Gap`'s other fields."""
    similarities, (trained, tested) = similarity(distances, alpha), held(distances)
    by_class = []
    for at in np.flatnonzero(tested).tolist():
        rivals = [other for other in np.flatnonzero(trained).tolist() if other != at]
        rival = min(rivals, key=distances[:, at].__getitem__, default=None)
        own, other = similarities[at, at], 0 if rival is None else similarities[rival, at]
        outlook: Outlook = "close" if other >= _CLOSE * own else "clear"
        if rival is not None and distances[rival, at] < distances[at, at]:
            outlook = "hard"
        by_class.append(
            ClassGap(
                name=classes[at],
                outlook=outlook if trained[at] else "untrained",
                distance=_number(distances[at, at]),
                similarity=_number(own),
                taken_for=None if rival is None else classes[rival],
                taken_for_similarity=None if rival is None else other,
                training_photographs=round(counts[0][at]) if trained[at] else 0,
                test_photographs=round(counts[1][at]),
                typical=typical.get(at, ()),
                to_collect=max(0, ENOUGH_LABELS - round(counts[1][at])),
            )
        )
    by_class.sort(key=_urgency)
    both = trained & tested
    gap = Gap.model_validate(
        {
            "classes": classes,
            "distance": as_matrix(distances),
            "similarity": as_matrix(similarities),
            "alpha": alpha,
            "mean_distance": np.diag(distances)[both].mean() if both.any() else None,
            "mean_similarity": np.diag(similarities)[both].mean() if both.any() else None,
            "training_classes": [name for name, yes in zip(classes, trained, strict=True) if yes],
            "test_classes": [name for name, yes in zip(classes, tested, strict=True) if yes],
            "by_class": by_class,
            "advice": (),
            **others,
        }
    )
    return gap.model_copy(update={"advice": in_lines(gap)})


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value


def _urgency(each: ClassGap) -> tuple[int, float]:
    """Within an outlook, by the test photographs that S gives to other classes."""
    rank = get_args(Outlook).index(each.outlook)
    return rank, -each.test_photographs * (1 - (each.similarity or 0))
