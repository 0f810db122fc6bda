"""Scoring a classifier on labelled photos, and what a farm gains by joining."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.data.dataset import held_out_split, load_for_scoring, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels, without_a_crop
from leafcoop.encoders.spec import UNTRAINED
from leafcoop.errors import LeafcoopError
from leafcoop.federation.notes import Notes
from leafcoop.federation.plan import VALIDATION_FOLD
from leafcoop.federation.results import FarmData, Outcome
from leafcoop.federation.round import CONFUSION, FARMS, SIZE
from leafcoop.federation.schedule import TrainingSchedule
from leafcoop.model import crops
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.scores import Advice, Evaluation, Scores, confusion_counts, not_scored, score, wilson
from leafcoop.model.shortlist import shortlisted
from leafcoop.progress import track
from leafcoop.report.findings import Estimate, Findings
from leafcoop.sums import Array, Arrays, strip_prefix
from leafcoop.tasks.classification import personal
from leafcoop.tasks.classification.calibration import predict_held_out, settings_in
from leafcoop.tasks.classification.choice import Adapted, own_or_shared
from leafcoop.tasks.classification.closed_form import predict_left_out
from leafcoop.tasks.classification.fold_rounds import fold_heads
from leafcoop.tasks.classification.head import ESTIMATE, HEAD, Head
from leafcoop.tasks.classification.lda import statistics_in
from leafcoop.tasks.classification.private_head import logits_without_own_pull
from leafcoop.tasks.classification.sgd_rounds import predict_validation

if TYPE_CHECKING:
    from leafcoop.tasks.classification.model import ClassModel


def evaluate(
    model: "ClassModel", farms: Sequence[Farm], labels: Labels, farm: str | None, known_crop: bool = False
) -> Evaluation:
    classes = model.card.classes
    labels = model.card.labels.merged(labels)
    farms = [without_ignored(each, labels) for each in farms]
    heads = {each.name: model.head(farm or each.name) for each in farms}
    known, by_crop = model.classes, crops.positions(labels.crops, classes)
    if known_crop and not by_crop:
        raise LeafcoopError(
            "--known-crop needs the crops. List them under [crops] in a file given by --labels."
        )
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
    scorable = [name if name in known else None for name in classes]
    dataset = load_for_scoring(farms, labels, scorable, model.card.encoder)
    predictions = {name: heads[name].predict(own.features) for name, own in dataset.farms.items()}
    problems = [*dataset.problems, *not_scored(unknown)]
    if known_crop:
        same = crops.of_same_crop(by_crop, len(classes))
        for name, own in dataset.farms.items():
            predictions[name] = crops.within(predictions[name], same[own.labels] & heads[name].known)
        problems += without_a_crop(labels, [classes[at] for at in np.unique(dataset.everyone.labels)])
    listed = np.vstack(
        [shortlisted(p.probabilities, heads[n].shortlist_threshold) for n, p in predictions.items()]
    )
    everyone = dataset.everyone

    def scored(examples: Examples, *parts: Predictions) -> Scores:
        return score(confusion_counts(examples, Predictions.joined(parts)), classes)

    return Evaluation(
        **dict(scored(everyone, *predictions.values())),
        unknown_labels=unknown,
        farms={name: scored(own.reweighted(), predictions[name]) for name, own in dataset.farms.items()},
        problems=tuple(problems),
        known_crop=known_crop,
        shortlist_coverage=np.average(
            listed[np.arange(len(listed)), everyone.labels], weights=everyone.weights
        ),
        shortlist_size=np.average(listed.sum(axis=1), weights=everyone.weights),
    )


def add_scores(findings: Findings, outcome: Outcome) -> Findings:
    """The scores that the sums give, and those that each farm at hand works out from its own photos."""
    state, classes, everyone = outcome.state, outcome.card.classes, outcome.everyone
    overall: dict[str, object] = {"leave_one_out": outcome.schedule.plan.leave_one_out}
    if outcome.schedule.privacy.noise:
        overall["estimate"] = _estimate(state, outcome.schedule, outcome.card.privacy.farms)
    else:
        counts = strip_prefix(CONFUSION, state)
        overall["shared"] = score(counts, classes) if counts["files"].sum() > 0.5 else None
        if SIZE not in state:
            overall |= {
                "photos": round(counts["files"].sum()),
                "photographs": round(counts["photographs"].sum()),
            }
    farms, every, known = {}, [], np.flatnonzero(np.isfinite(strip_prefix(HEAD, state)["bias"]))
    for name, farm in track(outcome.farms.items(), "Comparing farms", len(outcome.farms)):
        every.append(held_out_predictions(outcome, farm.examples, farm.in_sums))
        advice = None
        if outcome.compare and outcome.schedule.plan.recipe.train == "head":
            own, advice = _personal(outcome, farm, every[-1].get("shared"))
            every[-1] |= {"personal": own} if own else {}
        update = {
            "advice": advice,
            **scores_of(scored_rows(outcome, farm.examples).reweighted(), every[-1], classes),
            "classes_gained": tuple(classes[at] for at in np.setdiff1d(known, farm.examples.labels)),
            "left_out": _left_out(outcome, farm),
        }
        farms[name] = findings.farms[name].model_copy(update=update)
    if everyone is not None:
        together = {kind: Predictions.joined([each[kind] for each in every]) for kind in every[0]}
        overall |= scores_of(scored_rows(outcome, everyone), together, classes)
    return findings.model_copy(update={**overall, "farms": farms})


def held_out_scores(outcome: Outcome, own: Examples, in_sums: bool) -> Array:
    context, scores = outcome.schedule.context, np.full(len(own), np.nan)
    if not outcome.schedule.privacy.noise:
        rows = (own.folds == VALIDATION_FOLD) | (not context.uses_sgd)
        found = held_out_predictions(replace(outcome, compare=False), own, in_sums)["shared"]
        scores[rows] = (found.labels == own.labels[rows]) & (found.confidence > 0)
    elif "pull" in outcome.state and not Notes.of(outcome.state).swamped:
        scores[:] = logits_without_own_pull(context.plan, own, outcome.state).argmax(axis=1) == own.labels
    return scores


def scored_rows(outcome: Outcome, examples: Examples) -> Examples:
    return examples[examples.folds == VALIDATION_FOLD] if outcome.schedule.context.uses_sgd else examples


def held_out_predictions(outcome: Outcome, own: Examples, in_sums: bool = True) -> dict[str, Predictions]:
    """For the `scored_rows`: by the shared model, and by the head that the farm could make alone."""
    context, state, classes, found = outcome.schedule.context, outcome.state, len(outcome.card.classes), {}
    if context.plan.leave_one_out:
        return _left_out_predictions(outcome, own, in_sums)
    if outcome.schedule.privacy.noise:
        pass  # the model saw every photo
    elif context.uses_sgd:
        found["shared"] = predict_validation(context, own, state)[1]
    else:
        found["shared"] = predict_held_out(own, fold_heads(state), classes)
    rows, settings = (own.folds == VALIDATION_FOLD) | (not context.uses_sgd), settings_in(state)
    if outcome.compare and not (context.uses_sgd and outcome.card.encoder.name.startswith(UNTRAINED)):
        found["alone"] = personal.alone(own.reweighted(), classes, settings).held_out[rows]
    return found


def _left_out_predictions(outcome: Outcome, own: Examples, in_sums: bool) -> dict[str, Predictions]:
    """All by heads that lack only the photo's scene, or the shared one would gain from more of the farm."""
    state, classes, mine = outcome.state, len(outcome.card.classes), own.reweighted()
    found = {"shared": predict_left_out(own, state, member=in_sums)}
    if outcome.compare:
        settings = personal.alone(mine, classes, settings_in(state)).settings
        found["alone"] = personal.alone_left_out(mine, classes, settings)
    return found


def _personal(
    outcome: Outcome, farm: FarmData, shared: Predictions | None
) -> tuple[Predictions | None, Advice]:
    """Like `held_out_predictions`, by the model that `ClassModel.personal` makes, unless that saw them."""
    state, context, mine = outcome.state, outcome.schedule.context, farm.examples.reweighted()
    statistics, settings, private = statistics_in(state), settings_in(state), bool(context.plan.privacy_unit)
    start, fitted = Head.from_arrays(strip_prefix(HEAD, state)), personal.personal(mine, statistics, settings)
    chosen = own_or_shared(
        Adapted(fitted.head, fitted.held_out), mine, start, statistics, settings, private=private, member=True
    )
    if not chosen.is_own and (private or not context.uses_sgd):
        return shared, chosen.advice
    if context.plan.leave_one_out:
        left_out = personal.personal_left_out(farm.examples, statistics, fitted.settings, farm.in_sums)
        return left_out, chosen.advice
    assert chosen.held_out
    return chosen.held_out[(mine.folds == VALIDATION_FOLD) | (not context.uses_sgd)], chosen.advice


def _left_out(outcome: Outcome, farm: FarmData) -> Scores | None:
    """By the head that the sums give once the farm's photographs are subtracted."""
    if outcome.schedule.context.uses_sgd or outcome.schedule.privacy.noise:
        return None
    classes, settings, own = outcome.card.classes, settings_in(outcome.state), farm.examples
    others = statistics_in(outcome.state).without(farm.copies if farm.in_sums else farm.copies[:0])
    scored = own[others.counts[own.labels] > 0].reweighted()
    if not len(scored) or np.count_nonzero(others.counts) < 2:
        return None
    head = settings.with_prior(counts=others.counts).applied(others.head(settings.shrinkage))
    return score(confusion_counts(scored, head.predict(scored.features)), classes)


def _estimate(state: Arrays, schedule: TrainingSchedule, invited: int) -> Estimate | None:
    """None where the noise leaves nothing to say."""
    lead, count = state[ESTIMATE]
    noise = schedule.codec(len(schedule.rounds) - 1, invited).deviation(int(state[FARMS][0]))
    if count < 4 * noise:
        return None
    ratio = float(np.clip(lead / count, -1, 1))
    accuracy, margin = (1 + ratio) / 2, 1.96 * noise / count * math.hypot(1, ratio) / 2
    low, high = wilson(accuracy, count)  # a photograph adds under 1 to `count`, so this errs wide
    low, high = accuracy - math.hypot(margin, accuracy - low), accuracy + math.hypot(margin, high - accuracy)
    return Estimate(accuracy=accuracy, interval=(max(low, 0), min(high, 1)))


def scores_of(
    examples: Examples, predictions: Mapping[str, Predictions], classes: Sequence[str]
) -> dict[str, Scores]:
    kinds = predictions if len(examples) else {}
    return {kind: score(confusion_counts(examples, each), classes) for kind, each in kinds.items()}
