"""Training with all farms on one computer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from leafcoop.data.dataset import (
    Gathered,
    gather_for_training,
    training_labels,
    under_panels,
    without_ignored,
)
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels, likely_same
from leafcoop.data.masks import MAX_MASK_CLASSES, mask_labels
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.round import MAX_CLASSES, MAX_FEATURES
from leafcoop.federation.simulation import LocalRun, alone, together
from leafcoop.model.storage import Card, SavedModel
from leafcoop.options import Options
from leafcoop.privacy.budget import swamping
from leafcoop.privacy.statement import state_terms, without_sums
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
    options: Options,
    blind: bool,
    checkpoints: Path | None,
    trials: int,
) -> Trained:
    options.terms(len(farms), one_computer=True)  # refuse what cannot work before the long part
    farms, task = [without_ignored(farm, labels) for farm in farms], task_of(farms)
    plan = options.plan(2, 2, task)  # to check the flags, for which any sizes do
    if trials and task == "masks":
        raise LeafcoopError("--search is for folders of classes, and these farms have masks. Leave it out.")
    found = training_labels(farms)
    covering = labels.covering(name for names in found.values() for name in names)
    covering = mask_labels(farms, covering) if task == "masks" else covering
    if not options.noise:
        labels = covering
    elif len(labels.names) < 2 or task != task_for(labels):
        table, values = ("[masks]", covering.masks) if task == "masks" else ("[labels]", {})
        lines = [f"{_toml(name)} = {_toml(values.get(name, ()))}" for name in covering.names]
        raise LeafcoopError(
            "--epsilon needs --labels, with a file that lists the classes: a list taken from the folders "
            "would give away a class that has one photo. For example:\n" + "\n".join([table, *lines])
        )
    check_class_count(labels)
    gathered = gather_for_training(
        farms, labels, labels.names, encoder, options.seed, blind=blind, private=bool(options.noise)
    )
    similar = likely_same(
        {farm: {labels.resolve(name) or name for name in names} for farm, names in found.items()}
    )
    gathered = replace(gathered, problems=gathered.problems + similar)
    if trials:
        from leafcoop.training.search import search

        encoder, options = search(gathered, labels, encoder, options, trials, train=train_gathered)
        gathered = gather_for_training(farms, labels, labels.names, encoder, options.seed, blind=blind)
    if plan.uses_sites:
        gathered = under_panels(gathered, farms)
    return train_gathered(gathered, labels, encoder, options, checkpoints)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def train_gathered(
    gathered: Gathered,
    labels: Labels,
    encoder: Encoder,
    options: Options,
    checkpoints: Path | None = None,
    *,
    compare: bool = True,
) -> Trained:
    """Without `compare`, farms are scored by the trained model only."""
    everyone, count = gathered.everyone, len(gathered.rows)
    problems = gathered.problems + _check_classes(everyone, labels.names, bool(options.noise))
    terms = options.terms(count, one_computer=True)
    card = Card(
        method=options.method,
        task="masks" if everyone.outlines else "classes",
        classes=labels.names,
        labels=labels,
        encoder=encoder,
        seed=options.seed,
        privacy=without_sums(options.method, count) if options.is_baseline else state_terms(terms, count),
        settings=None,
    )
    if terms.noise:
        problems += announce(
            swamping(terms.noise, len(card.classes), count, terms.honest(count), everyone.photograph_count)
        )
    run = LocalRun(gathered, card, _with_large_farms(options, gathered), checkpoints, compare)
    model, findings = alone(run) if options.method == "alone" else together(run)
    return Trained(
        model,
        findings if terms.noise else findings.model_copy(update={"problems": tuple(problems)}),
        problems,
    )


def check_class_count(labels: Labels) -> None:
    if len(labels.names) > (limit := MAX_MASK_CLASSES if labels.masks else MAX_CLASSES):
        raise LeafcoopError(
            f"There are {len(labels.names)} classes, and the limit is {limit}. "
            "Check that each farm's subfolders are classes, or join classes by --labels."
        )


def _with_large_farms(options: Options, gathered: Gathered) -> Options:
    """Unless they are named, the large farms are the larger half by files."""
    named, sizes = options.recipe.large_farms, {name: len(own) for name, own in gathered.farms.items()}
    if strangers := set(named) - sizes.keys():
        raise LeafcoopError(f"--large-farms {min(strangers)}: the farms are {', '.join(sizes)}.")
    if options.method != "lf-fedavg" or named:
        return options
    largest = tuple(sorted(sizes, key=lambda name: (-sizes[name], name))[: max(len(sizes) // 2, 1)])
    return options.model_copy(update={"recipe": options.recipe.model_copy(update={"large_farms": largest})})


def _check_classes(examples: Examples, classes: Sequence[str], private: bool) -> list[Problem]:
    if examples.features.shape[1] > MAX_FEATURES:
        raise LeafcoopError(
            f"The encoder gives {examples.features.shape[1]} features, and the limit is {MAX_FEATURES}. "
            "Choose another by --encoder."
        )
    counts = examples.by_class(len(classes))
    if np.count_nonzero(counts) < 2 and not private and examples.outlines:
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
