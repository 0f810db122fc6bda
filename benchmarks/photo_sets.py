"""The public photo sets, laid out as docs/data.md says, for the benchmarks."""

import argparse
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from leafcoop.data.dataset import Dataset, load_for_scoring, load_for_training, training_labels
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm, Photo, read_farms
from leafcoop.data.labels import Labels, read_labels
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.sums import Array


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder described in docs/data.md")
    return parser


def rice(data: Path, int8: bool = False, quality: str = "fast") -> tuple[Dataset, Labels]:
    labels = read_labels(data / "rice-labels.toml")
    texts = {
        name: ("healthy rice leaf" if name == "healthy" else f"rice leaf with {name}",)
        for name in labels.names
    }
    return _load(
        sorted(data.glob("rice/farm*")), labels.model_copy(update={"descriptions": texts}), int8, quality
    )


def plantdoc(data: Path, int8: bool = False, quality: str = "fast") -> tuple[Dataset, Labels, Examples]:
    """The train part, without copies of test photos, and the test part."""
    dataset, labels = _load([data / "plantdoc"], read_labels(data / "plantdoc-labels.toml"), int8, quality)
    test = load_for_scoring(
        read_farms([data / "plantdoc"]), labels, labels.names, find_encoder(quality=quality)
    )
    return dataset, labels, test.everyone


def outer_folds(examples: Examples, seed: int) -> Array:
    """Five folds by photograph, independent of those that training chooses its settings on."""
    return np.random.default_rng(seed).permutation(examples.photographs.max() + 1)[examples.photographs] % 5


def spread(dataset: Dataset, farms: int, seed: int, concentration: float = 0.5) -> Dataset:
    """The same files at `farms` farms that favour different classes (Dirichlet). None is empty."""
    random, everyone = np.random.default_rng(seed), dataset.everyone
    owners = np.zeros(everyone.photographs.max() + 1, int)
    for label in np.unique(everyone.labels):
        held = np.unique(everyone.photographs[everyone.labels == label])
        owners[held] = random.choice(farms, len(held), p=random.dirichlet(np.full(farms, concentration)))
    owners[random.permutation(np.unique(everyone.photographs))[:farms]] = np.arange(farms)
    order = np.argsort(owners[everyone.photographs], kind="stable")
    edges = np.searchsorted(owners[everyone.photographs][order], np.arange(farms + 1)).tolist()
    rows = {f"farm{number}": slice(*ends) for number, ends in enumerate(pairwise(edges))}
    return replace(dataset, everyone=everyone[order], rows=rows)


def privately(dataset: Dataset, labels: Labels, encoder: Encoder) -> Dataset:
    """The same files at the same farms, weighed as a run with noise weighs them."""
    farms = [
        Farm(
            name, tuple(Photo(path, labels.names[at]) for path, at in zip(own.paths, own.labels, strict=True))
        )
        for name, own in dataset.farms.items()
    ]
    return load_for_training(farms, labels, labels.names, encoder, seed=0, private=True)


def _load(folders: list[Path], labels: Labels, int8: bool, quality: str) -> tuple[Dataset, Labels]:
    farms, encoder = read_farms(folders), find_encoder(quality=quality).quantised(int8)
    labels = labels.covering(name for names in training_labels(farms).values() for name in names)
    return load_for_training(farms, labels, labels.names, encoder, seed=0), labels
