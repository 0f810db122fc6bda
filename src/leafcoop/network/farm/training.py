"""A farm's work before a run and after it: its examples, then its models and its own report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from leafcoop.atomic import write_atomically
from leafcoop.data.dataset import NoPhotos, load_for_training, with_sites, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import NoLabels, read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import mask_labels
from leafcoop.data.stores import MaskStore
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import Problem
from leafcoop.federation.client import FarmClient
from leafcoop.federation.results import findings_from, model_from, result_shapes, save_with_report
from leafcoop.model import storage
from leafcoop.network.farm.gap import as_test_site
from leafcoop.network.farm.home import FarmHome, sent_messages
from leafcoop.network.farm.policy import Policy
from leafcoop.network.messages import Offer, Question
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.report.findings import Findings
from leafcoop.report.page import render
from leafcoop.sums import Arrays, check_shapes
from leafcoop.tasks.classification.adaptation import personal_model
from leafcoop.tasks.classification.evaluation import Comparison, scores_of
from leafcoop.tasks.classification.task import width_of
from leafcoop.tasks.segmentation.evaluation import farm_findings
from leafcoop.tasks.segmentation.task import task_for, task_of

MODEL = "model"
PERSONAL = "personal"


@dataclass(frozen=True)
class Prepared:
    examples: Examples
    labels: Labels
    """The hub's, with this farm's own spellings."""
    encoder: Encoder
    """As this computer holds it."""
    problems: list[Problem]


def prepare(photos: Path, spellings: Labels, offer: Offer, policy: Policy, home: FarmHome) -> Prepared:
    encoder, labels = policy.encoder_for(offer.encoder, home.path), offer.labels.merged(spellings)
    private, task = offer.privacy.noise is not None, offer.plan.task
    if task != task_for(offer.labels):
        raise Refused("The hub's offer is malformed: its plan and its labels differ in their task.")
    if (features := width_of(encoder, task, offer.plan.recipe.train)) != offer.plan.features:
        raise Refused(f"The encoder gives {features} features, and the hub's plan has {offer.plan.features}.")
    if offer.plan.method == "gap" and offer.plan.test_site == home.identity.name:
        examples, problems = as_test_site(read_farm(photos), spellings, offer, encoder)
        return Prepared(examples, labels, encoder, problems)
    try:
        farm = without_ignored(read_farm(photos), labels)
        if task_of([farm]) != task:
            raise NoPhotos(f"The hub trains on {task}, and this farm has none.")
        # Under noise, what one mask holds must not bear on how the others are read.
        labels = mask_labels([farm], labels) if task == "masks" and not private else labels
        dataset = load_for_training(
            [farm], labels, offer.labels.names, encoder, offer.plan.seed, private=private
        )
    except (NoPhotos, NoLabels) as error:
        if not private:
            raise
        # To refuse would tell the hub, free of charge, that the farm has none of the classes it named.
        masks = MaskStore({}, labels, offer.labels.names) if task == "masks" else None
        nothing = replace(Examples.none(features), masks=masks)
        return Prepared(nothing, labels, encoder, [Problem("empty_farm", str(error))])
    if offer.plan.uses_sites:
        dataset = with_sites(dataset, [farm])
    return Prepared(dataset.everyone, labels, encoder, dataset.problems)


def keep_result(
    home: FarmHome,
    offer: Offer,
    member: FarmClient,
    prepared: Prepared,
    question: Question,
    body: bytes,
) -> Path:
    """Save the shared model and the personal one, and return the path of the farm's own report."""
    schedule = member.schedule
    assert member.ledger
    try:
        state = safetensors.numpy.load(body)
        check_shapes(state, result_shapes(schedule))
        if any(np.isnan(array).any() for array in state.values()):
            raise ValueError("it holds values that are not numbers")
        card = offer.card(question.farms, max(question.cost, member.ledger.run_cost(offer.run)))
        model = model_from(state, schedule, card.model_copy(update={"encoder": prepared.encoder}))
        for segmenter in model.segmenters:
            storage.check_segmenter(segmenter)
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise Refused(f"The hub's model does not fit the run: {str(error)[:300]}") from None
    overall = findings_from(state, schedule, model, blind=True)
    save_with_report(model, overall, home.path / MODEL)

    own, name = prepared.examples, home.identity.name
    if not len(own):
        return home.path / MODEL / storage.REPORT
    sent = sum(entry.size for entry in sent_messages(home.path) if entry.run == offer.run)
    if card.task == "masks":
        farm = farm_findings(own, own, member.memory.before(len(schedule.rounds)), overall.masks, sent)
        overall = overall.model_copy(update={"farms": {name: farm}})
    else:
        _keep_personal(home, member, prepared, model, state)
        overall = _compared(overall, member, state, card.classes, sent, question.summed)
    if offer.privacy.noise:  # no figure of the other farms was released
        farm = overall.farms[name]
        overall = overall.model_copy(update={"photos": farm.photos, "photographs": farm.photographs})
    findings = overall.model_copy(update={"own_report_of": name, "problems": tuple(prepared.problems)})
    write_atomically(home.path / storage.REPORT, render(findings).encode(), secret=True)
    return home.path / storage.REPORT


def _keep_personal(
    home: FarmHome, member: FarmClient, prepared: Prepared, model: storage.SavedModel, state: Arrays
) -> None:
    schedule, own, name = member.schedule, member.examples, member.name
    spelt = replace(model, card=model.card.model_copy(update={"labels": prepared.labels}))
    tuned = own
    if schedule.context:
        from leafcoop.tasks.classification.sgd_rounds import as_tuned

        tuned = as_tuned(schedule.context, own, state)
    adapted, _ = personal_model(spelt, tuned, name)
    storage.save(adapted, home.path / PERSONAL)


def _compared(
    overall: Findings, member: FarmClient, state: Arrays, classes: Sequence[str], sent: int, summed: bool
) -> Findings:
    own, comparison = member.examples, Comparison(member.schedule, state, classes)
    predictions = comparison.predictions(own)
    farm = comparison.findings(own, own, predictions, sent, in_sums=summed)
    scores = scores_of(comparison.scored(own), predictions, classes) if member.schedule.privacy.noise else {}
    return overall.model_copy(update={**scores, "farms": {member.name: farm}})
