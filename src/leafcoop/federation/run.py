"""Training with all farms on one computer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from leafcoop.data.dataset import (
    Dataset,
    load_for_training,
    training_labels,
    with_sites,
    without_ignored,
)
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels, likely_same
from leafcoop.data.masks import MAX_MASK_CLASSES, mask_labels
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.round import MAX_CLASSES, MAX_FEATURES
from leafcoop.federation.simulation import Simulation, alone, together
from leafcoop.model.storage import Card, SavedModel
from leafcoop.options import TrainConfig
from leafcoop.privacy.budget import noise_warnings
from leafcoop.privacy.statement import privacy_statement, without_sums
from leafcoop.progress import announce
from leafcoop.report.findings import Findings
from leafcoop.tasks.segmentation.task import task_for, task_of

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
    encoder: Encoder,
    config: TrainConfig,
    blind: bool,
    checkpoints: Path | None,
    trials: int,
) -> Trained:
    config.privacy(len(farms), one_computer=True)  # refuse what cannot work before the long part
    farms, task = [without_ignored(farm, labels) for farm in farms], task_of(farms)
    plan = config.plan(2, 2, task)  # to check the flags, for which any sizes do
    if trials and task == "masks":
        raise LeafcoopError("--search is for folders of classes, and these farms have masks. Leave it out.")
    found = training_labels(farms)
    covering = labels.covering(name for names in found.values() for name in names)
    covering = mask_labels(farms, covering) if task == "masks" else covering
    if not config.noise:
        labels = covering
    elif len(labels.names) < 2 or task != task_for(labels):
        table, values = ("[masks]", covering.masks) if task == "masks" else ("[labels]", {})
        lines = [f"{_toml(name)} = {_toml(values.get(name, ()))}" for name in covering.names]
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
    if plan.uses_sites:
        dataset = with_sites(dataset, farms)
    return train_dataset(dataset, labels, encoder, config, checkpoints)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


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
    problems = dataset.problems + _check_classes(everyone, labels.names, bool(config.noise))
    privacy = config.privacy(count, one_computer=True)
    card = Card(
        method=config.method,
        task="masks" if everyone.masks else "classes",
        classes=labels.names,
        labels=labels,
        encoder=encoder,
        seed=config.seed,
        privacy=without_sums(config.method, count)
        if config.is_baseline
        else privacy_statement(privacy, count),
        settings=None,
    )
    if privacy.noise:
        problems += announce(
            noise_warnings(
                privacy.noise, len(card.classes), count, privacy.honest(count), everyone.photograph_count
            )
        )
    run = Simulation(dataset, card, _with_large_farms(config, dataset), checkpoints, compare)
    model, findings = alone(run) if config.method == "alone" else together(run)
    return Trained(
        model,
        findings if privacy.noise else findings.model_copy(update={"problems": tuple(problems)}),
        problems,
    )


def check_class_count(labels: Labels) -> None:
    if len(labels.names) > (limit := MAX_MASK_CLASSES if labels.masks else MAX_CLASSES):
        raise LeafcoopError(
            f"There are {len(labels.names)} classes, and the limit is {limit}. "
            "Check that each farm's subfolders are classes, or join classes by --labels."
        )


def _with_large_farms(config: TrainConfig, dataset: Dataset) -> TrainConfig:
    """Unless they are named, the large farms are the larger half by files."""
    named, sizes = config.recipe.large_farms, {name: len(own) for name, own in dataset.farms.items()}
    if strangers := set(named) - sizes.keys():
        raise LeafcoopError(f"--large-farms {min(strangers)}: the farms are {', '.join(sizes)}.")
    if config.method != "lf-fedavg" or named:
        return config
    largest = tuple(sorted(sizes, key=lambda name: (-sizes[name], name))[: max(len(sizes) // 2, 1)])
    return config.model_copy(update={"recipe": config.recipe.model_copy(update={"large_farms": largest})})


def _check_classes(examples: Examples, classes: Sequence[str], private: bool) -> list[Problem]:
    if examples.features.shape[1] > MAX_FEATURES:
        raise LeafcoopError(
            f"The encoder gives {examples.features.shape[1]} features, and the limit is {MAX_FEATURES}. "
            "Choose another by --encoder."
        )
    counts = examples.by_class(len(classes))
    if np.count_nonzero(counts) < 2 and not private and examples.masks:
        raise LeafcoopError(
            f"The masks hold only {classes[int(counts.argmax())]}. Mark at least one more class."
        )
    if np.count_nonzero(counts) < 2 and not private:
        raise LeafcoopError(
            f"All photos are of one class, {classes[int(counts.argmax())]}. A diagnoser needs at least two: "
            "add a folder of another class, such as healthy leaves, or another farm."
        )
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
