"""`leafcoop compare`: several models on the same photos."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from pydantic import BaseModel

from leafcoop.data.dataset import load_for_scoring, without_ignored
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.data.summary import announce_farms
from leafcoop.errors import LeafcoopError, Problem, naming
from leafcoop.model.card import SavedModel
from leafcoop.model.provenance import Provenance
from leafcoop.model.scores import Interval, wilson
from leafcoop.model.verdict import Verdict, paired_counts, verdict_of
from leafcoop.tasks import Lines, task_named, task_of


class ComparedModel(BaseModel, frozen=True):
    path: str
    accuracy: float
    """By file, in the comparison's `measure`."""
    photograph_accuracy: float
    interval: Interval
    """Of that, at 95%."""
    lacks: tuple[str, ...]
    """Classes among the photos that it cannot name. It is wrong on those."""
    learnt_from: int | None
    """How many of the files it is known to have been trained on. None if it cannot tell."""
    provenance: Provenance | None
    verdict: Verdict | None
    """Against the first model."""


class Comparison(BaseModel, frozen=True):
    photos: int
    photographs: int
    measure: str
    models: tuple[ComparedModel, ...]
    problems: tuple[Problem, ...]

    def summary(self) -> Lines:
        yield f"{self.photos:,} files, {self.photographs:,} photographs. 95% intervals in brackets.\n"
        rows = [["model", "trained", self.measure, "by photograph", "lacks"]]
        for each in self.models:
            low, high = each.interval
            figures = (
                f"{each.accuracy:.1%}",
                f"{each.photograph_accuracy:.1%} ({100 * low:.0f}-{100 * high:.0f})",
            )
            date = f"{each.provenance.date:%Y-%m-%d}" if each.provenance else "-"
            rows.append([each.path, date, *figures, ", ".join(each.lacks)])
        yield rows
        yield ""
        for each in self.models[1:]:
            first = self.models[0].path
            yield each.verdict.in_words(each.path, first) if each.verdict else "Too few photographs to judge."


def compare(models: Sequence[tuple[str, SavedModel]], farms: Sequence[Farm], spellings: Labels) -> Comparison:
    task = task_of(farms)
    for name, model in models:
        if (own := task_named(model.card.task)) is not task:
            raise LeafcoopError(f"{name} was trained on {own.name}, so {farms[0].name} needs {own.layout}.")
        if model.card.farms[1:]:
            raise LeafcoopError(f"{name} has a diagnoser for each farm. Score it by `evaluate --farm`.")
    labels = _labels_of(dict(models), spellings)
    announce_farms(farms, labels)
    farms = [without_ignored(farm, labels) for farm in farms]
    found = {photo.label for farm in farms for photo in farm.photos} if task.per_photo else set()
    labels = task.complete_labels(farms, labels.covering(found))
    knows = [model.naming(labels).any(axis=1) for _, model in models]
    known = [name if yes else None for name, yes in zip(labels.names, np.any(knows, axis=0), strict=True)]
    unknown = sorted(labels.resolved(found) - set(known))
    if found and len(unknown) == len(labels.resolved(found)):
        raise LeafcoopError(
            f"No model knows any of these classes: {', '.join(unknown)}. Join the spellings by --labels."
        )
    dataset = load_for_scoring(farms, labels, known if found else labels.names, models[0][1].card.encoder)
    photos, compared = dataset.everyone, []
    present, scores = photos.by_class(len(known)) > 0, [model.scores(photos, labels) for _, model in models]
    for at, (name, model) in enumerate(models):
        mean = float(np.average(scores[at], weights=photos.weights))
        counts = paired_counts(scores[0], scores[at], photos.weights)
        learnt = [model.learnt_from(own, labels) for own in dataset.farms.values()]
        compared.append(
            ComparedModel(
                path=name,
                accuracy=scores[at].mean(),
                photograph_accuracy=mean,
                interval=wilson(mean, photos.weights.sum()),
                lacks=tuple(labels.names[each] for each in np.flatnonzero(present & ~knows[at]).tolist()),
                learnt_from=None if None in learnt else sum(filter(None, learnt)),
                provenance=model.card.provenance,
                verdict=verdict_of(counts) if at else None,
            )
        )
    flattered = [f"{each.path} ({each.learnt_from:,})" for each in compared if each.learnt_from]
    problems = chain(
        dataset.problems,
        naming("unknown_labels", "Not scored, as no model knows them", unknown),
        naming("not_held_out", "Trained on some of these files, so their scores are too high", flattered),
    )
    return Comparison(
        photos=len(photos),
        photographs=photos.photograph_count,
        measure=task.measure,
        models=tuple(compared),
        problems=tuple(problems),
    )


def _labels_of(models: Mapping[str, SavedModel], spellings: Labels) -> Labels:
    labels = Labels()
    for name, model in models.items():
        try:
            labels = labels.merged(model.card.labels.model_copy(update={"ignore": ()}))
        except LeafcoopError:
            raise LeafcoopError(
                f"{name} joins classes that an earlier model keeps apart. Give it first, and all are then "
                "scored on its classes."
            ) from None
    return labels.merged(spellings)
