"""Guesses at a folder's unlabelled photos, which follow the labels that it gets."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from leafcoop.data.examples import Examples, weigh
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.labelling.features import features_of
from leafcoop.labelling.folder import PhotoFolder
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.scores import Interval, wilson
from leafcoop.sums import Array
from leafcoop.tasks.classification.adaptation import select_for_labelling
from leafcoop.tasks.classification.choice import Adapted
from leafcoop.tasks.classification.learning_curve import FEWEST, TOO_FEW, MoreLabels, more_labels
from leafcoop.tasks.classification.model import classifier_of
from leafcoop.tasks.classification.site_head import first_head, fitting, shared_classes

if TYPE_CHECKING:
    from leafcoop.api import Model

OTHER_GUESSES = 3
_MOST_LABELLED, _MOST_UNLABELLED = 4000, 1500
"""A random sample of each is learnt from."""
_USEFUL = 60
_GROWTH = 0.08
"""The share of the labels that must have changed for a new fit to be worth its time."""


@dataclass(frozen=True)
class Guess:
    """At one photograph."""

    files: tuple[str, ...]
    """Its plain copies that have no label."""
    others: tuple[str, ...]
    """The next likeliest classes."""


@dataclass(frozen=True)
class Group:
    label: str
    """Empty while there is nothing to guess from."""
    photographs: int
    first: tuple[Guess, ...]


@dataclass(frozen=True)
class Progress:
    accuracy: float | None = None
    """Cross-validated on the labelled photographs, once there are 20."""
    interval: Interval | None = None
    more_labels: MoreLabels | None = None
    """None until it has been worked out."""


@dataclass(frozen=True)
class _Fit:
    labels: Mapping[str, str]
    """Those that it was made from."""
    classes: tuple[str, ...]
    ranked: Array
    """[row, place]: the likeliest classes."""
    order: Array
    """Of the rows, the most useful first."""


class Guesser:
    """Making one embeds the photos. `fit` and `measure` are slow too, and may run beside `groups`."""

    def __init__(
        self,
        photos: PhotoFolder,
        model: "Model | None" = None,
        labels: Labels | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        self._photos, self._model = photos, classifier_of(model._stored, "Labelling") if model else None
        self._shared, self.progress = shared_classes(self._model), Progress()
        self.labels = (model.card.labels if model else Labels()).merged(labels or Labels())
        self._found = features_of(photos, model.card.encoder if model else encoder or find_encoder())
        self._names = [photos.names[at] for at in self._found.readable.tolist()]
        self._measure: tuple[Examples, Predictions | None, Callable[[Examples], Adapted]] | None = None
        head = first_head(self._model) if self._model and self._names else None
        shares = head.predict(self._found.features).probabilities if head else None
        self._fit = self._ranked({}, self._shared, shares, [])
        self._is_first, self.is_measured = True, True

    @property
    def unreadable(self) -> list[str]:
        return sorted({*self._photos.names} - {*self._names})

    @property
    def is_stale(self) -> bool:
        now, then = self._labelled(), self._fit.labels
        changed = len(now.items() ^ then.items())
        return self._is_first or changed > _GROWTH * len(then) or not {*now.values()} <= {*then.values()}

    def fit(self) -> None:
        """Learn from the labels so far."""
        labelled, features, every = self._labelled(), self._found.features, self._photos.labels()
        labels = self.labels.covering(labelled.values())
        resolved = {name: labels.resolve(name) for name in {*labelled.values()}}
        rows = _sample([row for row, name in enumerate(self._names) if name in labelled], _MOST_LABELLED)
        named = [resolved[labelled[self._names[row]]] or "" for row in rows]
        classes = (*self._shared, *sorted({*named} - {*self._shared}))
        photographs = self._found.photographs[rows]
        own = Examples(
            paths=rows.astype(object),
            features=features[rows],
            labels=np.array([classes.index(name) for name in named], np.int64),
            photographs=photographs,
            contents=rows,
            weights=weigh(photographs, rows),
            folds=self._found.folds[rows],
        )
        loose = _sample(
            [row for row, name in enumerate(self._names) if every.get(name) == ""], _MOST_UNLABELLED
        )
        shares, measure = None, None
        if len(own) or (self._model and len(loose)):
            fit = fitting(self._model, len(classes), own, features[loose])
            adapted = fit(own)
            shares, measure = adapted.head.predict(features).probabilities, (own, adapted.held_out, fit)
        self._measure = measure
        useful = loose[select_for_labelling(features[loose], own.features, _USEFUL)]
        self._fit, self._is_first = self._ranked(labelled, classes, shares, useful.tolist()), False
        self.is_measured = False

    def measure(self) -> Progress:
        """The accuracy of the latest fit, and whether more labels still help."""
        self.is_measured = True
        own, held_out, fit = self._measure or (Examples.none(0), None, None)
        if held_out is None or fit is None or own.photograph_count < FEWEST or len(np.unique(own.labels)) < 2:
            self.progress = Progress(more_labels=TOO_FEW)
            return self.progress
        accuracy = float(np.average(held_out.labels == own.labels, weights=own.weights))
        self.progress = replace(
            self.progress, accuracy=accuracy, interval=wilson(accuracy, own.weights.sum())
        )
        verdict = more_labels(own, held_out, lambda half: cast(Predictions, fit(half).held_out))
        self.progress = replace(self.progress, more_labels=verdict)
        return self.progress

    def groups(self, each: int) -> list[Group]:
        """The unlabelled photographs by their guess, the most useful first. So many of `each` are listed."""
        fit, labels, photographs = self._fit, self._photos.labels(), self._found.photographs.tolist()
        files: dict[int, list[int]] = defaultdict(list)
        for row in fit.order.tolist():
            if labels.get(self._names[row]) == "":
                files[photographs[row]].append(row)
        guessed, by_guess = fit.ranked[:, :1].tolist(), defaultdict(list)
        for rows in files.values():
            by_guess["".join(fit.classes[at] for at in guessed[rows[0]])].append(rows)
        return [
            Group(label, len(held), tuple(self._guess(fit, rows) for rows in held[:each]))
            for label, held in by_guess.items()
        ]

    def _guess(self, fit: _Fit, rows: list[int]) -> Guess:
        others = tuple(fit.classes[at] for at in fit.ranked[rows[0], 1:].tolist())
        return Guess(tuple(self._names[row] for row in rows), others)

    def _labelled(self) -> dict[str, str]:
        labels = self._photos.labels()
        used = {label for label in {*labels.values()} if label and not self.labels.ignores(label)}
        return {name: label for name, label in labels.items() if label in used}

    def _ranked(
        self, labels: Mapping[str, str], classes: tuple[str, ...], shares: Array | None, useful: list[int]
    ) -> _Fit:
        """After the `useful` rows come the surest, which cost the least to check."""
        shares = np.zeros((len(self._names), 0)) if shares is None else shares
        urgency = shares.max(axis=1, initial=0)
        urgency[useful] = 1 + np.arange(len(useful), 0, -1)
        ranked = np.argsort(-shares, axis=1)[:, : 1 + OTHER_GUESSES]
        return _Fit(labels, classes, ranked, np.argsort(-urgency, kind="stable"))


def _sample(rows: list[int], most: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(np.array(rows, np.int64))[:most])
