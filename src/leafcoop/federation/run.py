"""`leafcoop.train`: from folders to a model, with all farms on one computer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from leafcoop.config import TrainConfig
from leafcoop.data.dataset import Dataset, load_for_training, training_labels, without_ignored
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels, likely_same, without_a_crop
from leafcoop.data.summary import announce_farms, unshared_classes, with_note_of_other_splits
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem, naming, printable
from leafcoop.federation.checkpoints import may_need_first_detector
from leafcoop.federation.descriptions import read_descriptions
from leafcoop.federation.plan import MAX_FEATURES, encoder_for, plan_for, privacy_for
from leafcoop.federation.results import new_card
from leafcoop.federation.simulation import Simulation
from leafcoop.model.card import SavedModel
from leafcoop.model.provenance import Provenance
from leafcoop.privacy.budget import noise_warnings
from leafcoop.privacy.statement import model_statement, with_sole_classes
from leafcoop.progress import announce
from leafcoop.report.findings import Findings
from leafcoop.shade.versions import FIRST
from leafcoop.tasks import task_for, task_of

_THIN = 5


@dataclass(frozen=True)
class Trained:
    model: SavedModel
    findings: Findings
    problems: list[Problem]
    """For the person at this computer. Under differential privacy the findings leave them out."""


def train(
    farms: Sequence[Farm],
    labels: Labels,
    config: TrainConfig,
    blind: bool,
    checkpoints: Path | None,
    trials: int,
) -> Trained:
    task = task_of(farms)
    encoder = encoder_for(config, task)
    # Refuse what cannot work before the long part. Any sizes do for the plan.
    privacy_for(config, len(farms), one_computer=True)
    plan = plan_for(config, 2, 2, task.name)
    if trials and not task.per_photo:
        raise LeafcoopError(
            f"--search is for folders of classes, and these farms have {task.name}. Leave it out."
        )
    if trials:
        from leafcoop.training.search import search  # here, since leafcoop-lite lacks its Optuna
    farms = [with_note_of_other_splits(farm) for farm in farms]
    announce_farms(farms, labels, strict=True)
    farms = [without_ignored(farm, labels) for farm in farms]
    found = training_labels(farms)
    covering = labels.covering(chain(*found.values()))
    spellings = likely_same({farm: covering.resolved(names) for farm, names in found.items()})
    spellings = announce(spellings or unshared_classes(found, labels, covering))
    covering = task.complete_labels(farms, covering)
    if not config.noise:
        labels = covering
    elif len(labels.names) < 2 or task is not task_for(labels):
        table, values = task.labels_table(covering)
        lines = [" = ".join(json.dumps(part, ensure_ascii=False) for part in pair) for pair in values.items()]
        raise LeafcoopError(
            "--epsilon needs --labels, with a file that lists the classes: a list taken from the folders "
            "would give away a class that has one photo. For example:\n" + "\n".join([table, *lines])
        )
    check_class_count(labels)
    notes = announce(read_descriptions(plan, labels, encoder), "Note: ")
    load = partial(load_for_training, farms, labels, labels.names, seed=config.seed, blind=blind)
    # A checkpoint knows its run by the features, so methods that have checkpoints keep theirs in floats.
    in_rounds = config.method.uses_sgd(config.noise.unit if config.noise else None)
    if in_rounds and encoder.has_later_detector and checkpoints and may_need_first_detector(checkpoints):
        encoder = encoder.unshading(FIRST)
        message = (
            "The earlier shade detector is used, so that an unfinished run can resume. "
            f"For the latest, delete {printable(checkpoints)}."
        )
        notes = [*notes, *announce([Problem("earlier_detector", message)], "Note: ")]
    dataset = load(encoder.quantised(not in_rounds), private=bool(config.noise))
    dataset.problems.extend([*spellings, *notes])
    announce(dataset.problems, "Note: ")
    if trials:
        encoder, config = search(dataset, labels, encoder, config, trials, train=train_dataset)
        dataset = load(encoder)
    dataset = config.method.prepare(dataset, farms, config.recipe)
    return _looked_over(train_dataset(dataset, labels, encoder, config, checkpoints), dataset)


def _looked_over(trained: Trained, dataset: Dataset) -> Trained:
    """With its provenance, any doubts of a farm's labels, and the classes that one farm alone holds."""
    card, provenance = trained.model.card, Provenance.now(dataset.rows)
    doubts, statement = dataset.task.doubts(dataset, card.classes), card.privacy
    problems = [each.problem for each in doubts]
    if statement.epsilon:  # the findings may not depend on the photos
        findings = trained.findings
    else:
        holders = sum(own.by_class(len(card.classes)) > 0 for own in dataset.farms.values())
        if len(dataset.rows) > 1 and not card.farms:
            statement = with_sole_classes(
                statement, [card.classes[at] for at in np.flatnonzero(holders == 1)]
            )
        findings = trained.findings.model_copy(update={"doubts": tuple(doubts), "privacy": statement})
    return Trained(
        trained.model.with_card(provenance=provenance, privacy=statement),
        findings.model_copy(update={"provenance": provenance}),
        [*trained.problems, *problems],
    )


def train_dataset(
    dataset: Dataset,
    labels: Labels,
    encoder: Encoder,
    config: TrainConfig,
    checkpoints: Path | None = None,
    *,
    compare: bool = True,
) -> Trained:
    """Without `compare`, farms are scored by the trained model only."""
    count = len(dataset.rows)
    problems = dataset.problems + _check_classes(dataset, labels.names, config)
    problems += without_a_crop(labels, labels.names)
    privacy, method = privacy_for(config, count, one_computer=True), config.method
    statement = model_statement(method, privacy, count)
    card = new_card(method, dataset.task.name, labels, encoder, config.seed, statement)
    if noise := privacy.noise:
        photographs, honest = dataset.everyone.photograph_count, privacy.honest(count)
        problems += announce(noise_warnings(noise, len(card.classes), count, honest, photographs))
    sizes = {name: None if noise else len(own) for name, own in dataset.farms.items()}
    recipe = method.for_farms(config.recipe, sizes)
    config = config.model_copy(update={"recipe": recipe})
    model, findings = method.simulate(Simulation(dataset, card, config, checkpoints, compare))
    problems += findings.warnings
    findings = findings if noise else findings.model_copy(update={"problems": tuple(problems)})
    return Trained(model, findings, problems)


def check_class_count(labels: Labels) -> None:
    if len(labels.names) > (limit := task_for(labels).max_classes):
        raise LeafcoopError(
            f"There are {len(labels.names)} classes, and the limit is {limit}. "
            "Check that each farm's subfolders are classes, or join classes by --labels."
        )


def _check_classes(dataset: Dataset, classes: Sequence[str], config: TrainConfig) -> list[Problem]:
    examples = dataset.everyone
    if examples.features.shape[1] > MAX_FEATURES:
        raise LeafcoopError(
            f"The encoder gives {examples.features.shape[1]} features, and the limit is {MAX_FEATURES}. "
            "Choose another by --encoder."
        )
    counts = examples.by_class(len(classes))
    if np.count_nonzero(counts) < 2 and not config.noise:
        raise LeafcoopError(dataset.task.only_one_class.format(classes[int(counts.argmax())]))
    names = np.array(classes, object)
    few = f"Classes with fewer than {_THIN} photographs, too few to score or calibrate well"
    is_described = plan_for(config, 2, 2, dataset.task.name).prior
    fate = "are known by description alone" if is_described else "cannot be learnt"
    return [
        *naming("class_without_photos", f"Classes with no photo, which {fate}", names[counts == 0].tolist()),
        *naming("thin_class", few, names[(counts > 0) & (counts < _THIN - 1e-6)].tolist()),
    ]
