"""Scoring a classifier on labelled photos, and what a farm gains by joining."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from leafcoop.data.dataset import held_out_split, load_for_scoring, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import UNTRAINED
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.round import HEAD, STATISTICS, VALIDATION_FOLD, settings_in
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.model.scores import Scores, confusion_counts, score
from leafcoop.model.storage import SavedModel
from leafcoop.report.findings import FarmFindings
from leafcoop.sums import Arrays, strip_prefix
from leafcoop.tasks.classification import personal
from leafcoop.tasks.classification.calibration import predict_held_out
from leafcoop.tasks.classification.closed_form import fold_heads
from leafcoop.tasks.classification.head import Predictions
from leafcoop.tasks.classification.lda import Statistics


class Evaluation(Scores):
    unknown_labels: tuple[str, ...]
    """Classes that the model was not trained on. Their photos are not scored."""
    farms: dict[str, Scores]
    problems: tuple[Problem, ...]


def evaluate(model: SavedModel, farms: Sequence[Farm], labels: Labels, farm: str | None) -> Evaluation:
    classes = model.card.classes
    labels = model.card.labels.merged(labels)
    farms = [without_ignored(each, labels) for each in farms]
    heads = {each.name: model.head(farm or each.name) for each in farms}
    trained = np.any([head.known for head in model.heads], axis=0)
    known = [name for name, yes in zip(classes, trained, strict=True) if yes]
    found: set[str] = set()
    for each in farms:
        split = held_out_split(each)
        found |= {photo.label for photo in each.photos if split in (None, photo.split)}
    unknown = Labels().covering(name for name in found if labels.resolve(name) not in known).names
    if found and all(labels.resolve(name) not in known for name in found):
        raise LeafcoopError(
            f"The model knows none of these classes: {', '.join(unknown)}. It knows {', '.join(known)}. "
            "Join the spellings in a file given by --labels."
        )
    scorable = [name if yes else None for name, yes in zip(classes, trained, strict=True)]
    dataset = load_for_scoring(farms, labels, scorable, model.card.encoder)
    predictions = {name: heads[name].predict(own.features) for name, own in dataset.farms.items()}
    if unknown:
        dataset.problems.append(
            Problem("unknown_labels", f"Not scored, as the model does not know them: {', '.join(unknown)}.")
        )
    return Evaluation(
        **dict(
            score(confusion_counts(dataset.everyone, Predictions.joined(list(predictions.values()))), classes)
        ),
        unknown_labels=unknown,
        farms={
            name: score(confusion_counts(own.reweighted(), predictions[name]), classes)
            for name, own in dataset.farms.items()
        },
        problems=tuple(dataset.problems),
    )


class Comparison:
    def __init__(self, schedule: RoundSchedule, state: Arrays, classes: Sequence[str]) -> None:
        self._schedule, self._state, self._classes = schedule, state, classes
        self._settings = settings_in(state)

    @cached_property
    def _statistics(self) -> Statistics:
        return Statistics.from_arrays(strip_prefix(STATISTICS, self._state))

    def scored(self, examples: Examples) -> Examples:
        """Those that `predictions` are for."""
        return examples[examples.folds == VALIDATION_FOLD] if self._schedule.context else examples

    def predictions(self, own: Examples, *, extras: bool = True) -> dict[str, Predictions]:
        """By the shared model and, as `extras`, by the closed-form heads that the farm could make itself."""
        context, classes, found = self._schedule.context, len(self._classes), {}
        if self._schedule.privacy.noise:
            pass  # the model saw every photo
        elif context:
            from leafcoop.tasks.classification.sgd_rounds import predict_validation

            found["shared"] = predict_validation(context, own, self._state)[1]
        else:
            found["shared"] = predict_held_out(own, fold_heads(self._state), classes)
        rows = (own.folds == VALIDATION_FOLD) | (context is None)
        if extras and not (context and context.encoder and context.encoder.name.startswith(UNTRAINED)):
            found["alone"] = personal.alone(own.reweighted(), classes, self._settings).held_out[rows]
        if extras and self._schedule.plan.recipe.train == "head":
            found["personal"] = personal.personal(
                own.reweighted(), self._statistics, self._settings
            ).held_out[rows]
        return found

    def findings(
        self,
        own: Examples,
        copies: Examples,
        predictions: Mapping[str, Predictions],
        bytes_sent: int,
        *,
        in_sums: bool = True,
    ) -> FarmFindings:
        """`copies` is every file of the farm's photographs, at any farm, weighed as in the shared sums."""
        gained = np.setdiff1d(
            np.flatnonzero(np.isfinite(strip_prefix(HEAD, self._state)["bias"])), own.labels
        )
        closed_form = not (self._schedule.context or self._schedule.privacy.noise)
        return describe(own, copies, self._classes).model_copy(
            update={
                **scores_of(self.scored(own).reweighted(), predictions, self._classes),
                "classes_gained": tuple(self._classes[at] for at in gained),
                "bytes_sent": bytes_sent,
                "left_out": self._left_out(own, copies if in_sums else copies[:0]) if closed_form else None,
            }
        )

    def _left_out(self, own: Examples, copies: Examples) -> Scores | None:
        others = (self._statistics - Statistics.of(copies, len(self._classes))).gaussians()
        scored = own[others.counts[own.labels] > 0].reweighted()
        if not len(scored) or np.count_nonzero(others.counts) < 2:
            return None
        head = self._settings.applied(others.head(self._settings.shrinkage))
        return score(confusion_counts(scored, head.predict(scored.features)), self._classes)


def scores_of(
    examples: Examples, predictions: Mapping[str, Predictions], classes: Sequence[str]
) -> dict[str, Scores]:
    return {
        kind: score(confusion_counts(examples, each), classes)
        for kind, each in predictions.items()
        if len(examples)
    }


def describe(own: Examples, copies: Examples, classes: Sequence[str]) -> FarmFindings:
    """A farm's photos, with no scores."""
    _, here = np.unique(own.photographs, return_counts=True)
    _, anywhere = np.unique(copies.photographs, return_counts=True)
    return FarmFindings(
        photos=len(own),
        photographs=len(here),
        photographs_also_elsewhere=int((anywhere > here).sum()),
        classes=tuple(classes[at] for at in np.flatnonzero(own.by_class(len(classes))).tolist()),
        classes_gained=(),
        bytes_sent=0,
    )
