"""Confusion counts, which add up across farms, and from them accuracy, precision, recall and F1."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from leafcoop.data.examples import Examples
from leafcoop.errors import Problem, naming
from leafcoop.model.diagnosis import Predictions
from leafcoop.sums import Array, Arrays, Shapes
from leafcoop.tasks import Lines

Interval = tuple[float, float]

CONFIDENCE_BINS = 10
_Z = 1.959964
_DRAWS = 1000
_AVERAGES = [f"{how}_{what}" for how in ("macro", "weighted") for what in ("precision", "recall", "f1")]


class ClassScores(BaseModel, frozen=True):
    photos: int
    precision: float
    recall: float
    f1: float
    intervals: dict[str, Interval]


class Scores(BaseModel, frozen=True):
    """Averages are over the classes that have photos. A class that is never diagnosed has precision 0."""

    photos: int
    photographs: int
    accuracy: float
    photograph_accuracy: float
    macro_precision: float
    macro_recall: float
    macro_f1: float
    weighted_precision: float
    weighted_recall: float
    weighted_f1: float
    calibration_error: float
    unsure: float
    intervals: dict[str, Interval]
    classes: dict[str, ClassScores]
    confusion: dict[str, dict[str, int]]
    """Files by true class, then by diagnosis. Empty cells are left out."""


def score(counts: Arrays, classes: Sequence[str]) -> Scores:
    files, squares, photographs = np.rint(counts["files"]), counts["squared_copies"], counts["photographs"]
    count, right = files.sum(), np.trace(files)
    rows, columns = files.sum(axis=1), files.sum(axis=0)[:-1]
    by_class = np.array([np.diag(files), rows, columns])[:, rows > 0]
    averages = dict(zip(_AVERAGES, _averages(*by_class).tolist(), strict=True))
    photograph_accuracy = np.trace(photographs) / photographs.sum()
    bounds = zip(averages.items(), _bootstrap(files, squares).tolist(), strict=True)
    return Scores(
        photos=int(count),
        photographs=round(photographs.sum()),
        accuracy=right / count,
        photograph_accuracy=photograph_accuracy,
        **averages,
        calibration_error=np.abs(counts["confidence"] - counts["right"]).sum() / count,
        unsure=counts["unsure"][0] / count,
        intervals={
            "accuracy": _file_interval(right, count, squares.sum()),
            "photograph_accuracy": wilson(photograph_accuracy, photographs.sum()),
            **{name: (min(low, value), max(high, value)) for (name, value), (low, high) in bounds},
        },
        classes={name: _class_scores(files, squares, at) for at, name in enumerate(classes) if rows[at]},
        confusion={
            name: {classes[int(to)]: int(files[at, to]) for to in np.flatnonzero(files[at, :-1])}
            for at, name in enumerate(classes)
            if rows[at]
        },
    )


def wilson(share: float, count: float) -> Interval:
    middle = (share * count + _Z**2 / 2) / (count + _Z**2)
    half = _Z * np.sqrt(max(share * (1 - share), 0) * count + _Z**2 / 4) / (count + _Z**2)
    return float(np.clip(middle - half, 0, share)), float(np.clip(middle + half, share, 1))


def _file_interval(right: float, files: float, squares: float) -> Interval:
    """Wilson's interval at Kish's effective sample size."""
    return wilson(right / files, files**2 / squares) if files else (0.0, 1.0)


def _class_scores(files: Array, squares: Array, at: int) -> ClassScores:
    right, true, called = files[at, at], files[at].sum(), files[:, at].sum()
    true_squares, called_squares = squares[at].sum(), squares[:, at].sum()
    # F1 is 2J / (1 + J) of the Jaccard index J, which is a plain proportion.
    low, high = _file_interval(right, true + called - right, true_squares + called_squares - squares[at, at])
    return ClassScores(
        photos=int(true),
        precision=right / called if called else 0.0,
        recall=right / true,
        f1=2 * right / (true + called),
        intervals={
            "precision": _file_interval(right, called, called_squares),
            "recall": _file_interval(right, true, true_squares),
            "f1": (2 * low / (1 + low), 2 * high / (1 + high)),
        },
    )


def _averages(right: Array, true: Array, called: Array) -> Array:
    """From counts [class, ...] of the classes that have photos, to [average, ...]."""
    each = np.array([right / np.maximum(called, 1e-300), right / true, 2 * right / (true + called)])
    return np.concatenate([each.mean(axis=1), (each * true).sum(axis=1) / true.sum(axis=0)])


def _bootstrap(files: Array, squares: Array) -> Array:
    """A Bayesian bootstrap over photographs, drawn cell by cell: [average, low and high]."""
    classes = len(files)
    held = np.flatnonzero(files.sum(axis=1))
    # Half an imagined mistake, so that a perfect score on a few photos still has an interval.
    mistakes = held, np.roll(held, 1) if len(held) > 1 else [classes]
    files, squares, copies = files.copy(), squares.copy(), squares.sum() / files.sum()
    files[mistakes] += copies / 2 / len(held)
    squares[mistakes] += copies**2 / 2 / len(held)
    true, called = np.nonzero(files)
    scale = squares[true, called] / files[true, called]
    draws = np.random.default_rng(0).gamma(files[true, called] / scale, scale, (_DRAWS, len(true))).T
    right, rows, columns = np.zeros((3, classes + 1, _DRAWS))
    right[true[true == called]] = draws[true == called]
    np.add.at(rows, true, draws)
    np.add.at(columns, called, draws)
    results = _averages(right[held], rows[held], columns[held])
    return np.asarray(np.quantile(results, [0.025, 0.975], axis=1).T)


def confusion_shapes(classes: int) -> Shapes:
    confusion = (classes, classes + 1)
    return {
        "files": confusion,
        "photographs": confusion,
        "squared_copies": confusion,
        "confidence": (CONFIDENCE_BINS,),
        "right": (CONFIDENCE_BINS,),
        "unsure": (1,),
    }


def confusion_counts(examples: Examples, predictions: Predictions) -> dict[str, Array]:
    """Confusions are [true class, diagnosis]; the last column is for photos that got no diagnosis.

    `squared_copies` adds the square of the number of files that each photograph has in a cell, which tells
    how many independent photographs the files are worth.
    """
    classes = predictions.probabilities.shape[1]
    size = classes * (classes + 1)
    diagnoses = np.where(predictions.confidence > 0, predictions.labels, classes)
    cells = examples.labels * (classes + 1) + diagnoses
    pairs, copies = np.unique(examples.photographs * size + cells, return_counts=True)
    bins = np.minimum(predictions.confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(np.int64)
    counted = {
        "files": np.bincount(cells, minlength=size),
        "photographs": np.bincount(cells, examples.weights, size),
        "squared_copies": np.bincount(pairs % size, np.square(copies), size),
        "confidence": np.bincount(bins, predictions.confidence, CONFIDENCE_BINS),
        "right": np.bincount(bins, diagnoses == examples.labels, CONFIDENCE_BINS),
        "unsure": np.array(predictions.unsure.sum()),
    }
    return {
        name: counted[name].reshape(shape).astype(float) for name, shape in confusion_shapes(classes).items()
    }


def confusion_matrix(counts: Arrays) -> Array:
    """The photographs of `confusion_counts` as [true class, diagnosis], less a masked sum's rounding."""
    return np.asarray(np.maximum(counts["photographs"][:, :-1], 0).round(3), np.float32)


class Evaluation(Scores, frozen=True):
    unknown_labels: tuple[str, ...]
    """Classes that the model was not trained on. Their photos are not scored."""
    farms: dict[str, Scores]
    problems: tuple[Problem, ...]
    shortlist_coverage: float | None = None
    """The share of photographs whose shortlist holds their class."""
    shortlist_size: float | None = None
    """Its mean number of classes."""
    known_crop: bool = False
    """Each photo was diagnosed among the classes of its own crop."""

    def summary(self) -> Lines:
        crop = ", with the crop known" if self.known_crop else ""
        yield f"{self.photos:,} files, {self.photographs:,} photographs{crop}. 95% intervals in brackets.\n"
        columns = ["accuracy", "photograph_accuracy", "macro_f1", "weighted_f1"]
        farms = [*self.farms.items(), ("all", self)]
        rows = [[name, f"{each.photos:,}", *with_intervals(each, columns)] for name, each in farms]
        yield [["farm", "files", "accuracy", "by photograph", "macro F1", "weighted F1"], *rows]
        yield ""
        measures = ["precision", "recall", "f1"]
        rows = [[name, f"{c.photos:,}", *with_intervals(c, measures)] for name, c in self.classes.items()]
        for how in ("macro", "weighted"):
            rows.append([f"{how} average", "", *with_intervals(self, [f"{how}_{what}" for what in measures])])
        yield [["class", "files", "precision", "recall", "F1"], *rows]
        yield f"\nUnsure of {self.unsure:.1%}. Calibration error {self.calibration_error:.3f}."
        if self.shortlist_coverage is not None:
            yield (
                f"The shortlist held the true class for {self.shortlist_coverage:.1%} of the photographs, "
                f"and had {self.shortlist_size:.1f} classes on average."
            )


def with_intervals(scores: Scores | ClassScores, names: Iterable[str]) -> list[str]:
    bounds = [(getattr(scores, name), *scores.intervals[name]) for name in names]
    return [f"{value:.1%} ({100 * low:.0f}-{100 * high:.0f})" for value, low, high in bounds]


def not_scored(unknown: Sequence[str]) -> list[Problem]:
    return naming("unknown_labels", "Not scored, as the model does not know them", unknown)


class Advice(BaseModel, frozen=True):
    """Which model a farm should use."""

    use: Literal["personal", "shared"]
    why: str

    @property
    def verdict(self) -> str:
        return f"Use the {self.use} model."

    def __str__(self) -> str:
        return f"{self.verdict} {self.why}"
