"""`leafcoop.train`: from folders to a model, with all farms on one computer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from leafcoop.config import TrainConfig
from leafcoop.data.dataset import Dataset, load_for_training, training_labels, without_ignored
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels, likely_same
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.plan import MAX_FEATURES, encoder_for, plan_for, privacy_for
from leafcoop.federation.results import new_card
from leafcoop.federation.simulation import Simulation
from leafcoop.model.card import SavedModel
from leafcoop.privacy.budget import noise_warnings
from leafcoop.privacy.statement import model_statement
from leafcoop.progress import announce
from leafcoop.report.findings import Findings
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
    plan_for(config, 2, 2, task.name)
    if trials and not task.per_photo:
        raise LeafcoopError(
            f"--search is for folders of classes, and these farms have {task.name}. Leave it out."
        )
    farms = [without_ignored(farm, labels) for farm in farms]
    found = training_labels(farms)
    covering = task.complete_labels(
        farms, labels.covering(name for names in found.values() for name in names)
    )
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
    dataset = load_for_training(
        farms, labels, labels.names, encoder, config.seed, blind=blind, private=bool(config.noise)
    )
    similar = likely_same(
        {farm: {labels.resolve(name) or name for name in names} for farm, names in found.items()}
    )
    dataset = replace(dataset, problems=dataset.problems + similar)
    if trials:
        from leafcoop.training.search import search

        encoder, config = search(dataset, labels, encoder, config, trials, train=train_dataset)
        dataset = load_for_training(farms, labels, labels.names, encoder, config.seed, blind=blind)
    return train_dataset(
        config.method.prepare(dataset, farms, config.recipe), labels, encoder, config, checkpoints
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
    everyone, count = dataset.everyone, len(dataset.rows)
    problems = dataset.problems + _check_classes(dataset, labels.names, bool(config.noise))
    privacy, method = privacy_for(config, count, one_computer=True), config.method
    card = new_card(
        method, dataset.task.name, labels, encoder, config.seed, model_statement(method, privacy, count)
    )
    if privacy.noise:
        problems += announce(
            noise_warnings(
                privacy.noise, len(card.classes), count, privacy.honest(count), everyone.photograph_count
            )
        )
    recipe = method.for_farms(config.recipe, {name: len(own) for name, own in dataset.farms.items()})
    config = config.model_copy(update={"recipe": recipe})
    model, findings = method.simulate(Simulation(dataset, card, config, checkpoints, compare))
    return Trained(
        model,
        findings if privacy.noise else findings.model_copy(update={"problems": tuple(problems)}),
        problems,
    )


def check_class_count(labels: Labels) -> None:
    if len(labels.names) > (limit := task_for(labels).max_classes):
        raise LeafcoopError(
            f"There are {len(labels.names)} classes, and the limit is {limit}. "
            "Check that each farm's subfolders are classes, or join classes by --labels."
        )


def _check_classes(dataset: Dataset, classes: Sequence[str], private: bool) -> list[Problem]:
    examples = dataset.everyone
    if examples.features.shape[1] > MAX_FEATURES:
        raise LeafcoopError(
            f"The encoder gives {examples.features.shape[1]} features, and the limit is {MAX_FEATURES}. "
            "Choose another by --encoder."
        )
    counts = examples.by_class(len(classes))
    if np.count_nonzero(counts) < 2 and not private:
        raise LeafcoopError(dataset.task.only_one_class.format(classes[int(counts.argmax())]))
    messages = {
        "class_without_photos": ("Classes with no photo, which cannot be learnt", counts == 0),
        "thin_class": (
            f"Classes with fewer than {_THIN} photographs, too few to score or calibrate well",
            (counts > 0) & (counts < _THIN - 1e-6),
        ),
    }
    return [
        Problem(kind, f"{what}: {', '.join(classes[at] for at in np.flatnonzero(which).tolist())}.")
        for kind, (what, which) in messages.items()
        if which.any()
    ]
