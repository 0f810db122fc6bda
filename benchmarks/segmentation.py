"""Segmentation.

coffee   the train part spread over 5 farms and scored on val: `oneshot`, then 10 rounds of `fedavg`
shade    the same `oneshot` with --shade, on the same unshaded photos
cwfid    3 farms and 3 outer folds: `oneshot`, and DeepLabV3+ on ResNet-18 by `fedavg`
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import photo_sets

from leafcoop.config import Recipe, TrainConfig
from leafcoop.data.dataset import Dataset, load_for_training, subset
from leafcoop.data.folders import Farm, read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import mask_labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.plan import encoder_for
from leafcoop.federation.run import train_dataset
from leafcoop.model.mask_scores import MaskScores

Figures = Iterator[dict[str, object]]


def coffee(data: Path) -> Figures:
    return _on_coffee(
        data, {"oneshot": TrainConfig(), "fedavg": TrainConfig(method="fedavg", rounds=10, last_round=True)}
    )


def shade(data: Path) -> Figures:
    return _on_coffee(data, {"oneshot --shade": TrainConfig(shade=True)})


def _on_coffee(data: Path, runs: dict[str, TrainConfig]) -> Figures:
    farm, labels, dataset = _spread(data / "coffee", 5)
    for name, config in runs.items():
        model = train_dataset(dataset, labels, encoder_for(config, dataset.task), config).model
        scores = model.evaluate([farm], labels, None)
        yield {"run": name, "photos": scores.photos, **scores.iou, "severity error": scores.severity_error}


def cwfid(data: Path, folds: int = 3) -> Figures:
    farm, labels, dataset = _spread(data / "cwfid", 3)
    outer = np.arange(len(dataset.everyone)) % folds
    recipe = Recipe(train="all", local_epochs=4, batch=5, augment=True, cosine=True)
    runs = {
        "oneshot": (TrainConfig(), None, None),
        "DeepLabV3+": (
            TrainConfig(method="fedavg", rounds=10, recipe=recipe, masking=False, last_round=True),
            "resnet18.a1_in1k",
            128,
        ),
    }
    for name, (config, encoder, size) in runs.items():
        found, scores = find_encoder(encoder, size), []
        for fold in range(folds):
            model = train_dataset(subset(dataset, outer != fold), labels, found, config).model
            held = set(dataset.everyone.paths[outer == fold])
            test = replace(farm, photos=tuple(photo for photo in farm.photos if photo.path in held))
            scores.append(model.evaluate([test], labels, None))
        yield {"run": name, "photos": len(outer), **_joined_iou(scores, labels.names)}


def _joined_iou(scores: list[MaskScores], classes: tuple[str, ...]) -> dict[str, float]:
    pixels = np.array(
        [
            [[each.confusion.get(true, {}).get(said, 0) for said in classes] for true in classes]
            for each in scores
        ]
    ).sum(axis=0)
    iou = pixels.diagonal() / (pixels.sum(axis=0) + pixels.sum(axis=1) - pixels.diagonal())
    return dict(zip(classes, iou.tolist(), strict=True))


def _spread(folder: Path, count: int) -> tuple[Farm, Labels, Dataset]:
    """Each farm gets a run of consecutive files."""
    farm = read_farm(folder)
    labels = mask_labels([farm], Labels())
    dataset = load_for_training([farm], labels, labels.names, find_encoder(), 0)
    edges = np.linspace(0, len(dataset.everyone), count + 1).round().astype(int).tolist()
    rows = {f"farm{number}": slice(*ends) for number, ends in enumerate(pairwise(edges))}
    return farm, labels, replace(dataset, rows=rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coffee, shade, cwfid)}
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=parts)
    given = parser.parse_args()
    for figures in parts[given.part](given.data):
        print(json.dumps(figures), flush=True)
