"""Segmentation.

coffee   the train part spread over 5 farms and scored on val: `oneshot`, then 10 rounds of `fedavg`
deeplab  the same farms train DeepLabV3+ by `fedavg`, for over an hour. With --checkpoints it resumes
shade    the same `oneshot` with --shade, on the same unshaded photos
healthy  val's lesion-free and diseased leaves: after all 400 leaves, then after 8 sets of 25
others   the pictures of no plant in --others: after 25 leaves, and after those with the carrot field
cwfid    3 farms and 3 outer folds: `oneshot`, at five sizes, for over half an hour
carrots  the same farms and folds train DeepLabV3+, for over an hour. With --checkpoints it resumes
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import photo_sets

import leafcoop
from leafcoop.config import Recipe, TrainConfig
from leafcoop.data.dataset import Dataset, load_for_training, subset
from leafcoop.data.folders import Farm, read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import mask_labels, read_mask
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.plan import encoder_for
from leafcoop.federation.run import train_dataset
from leafcoop.model.mask_scores import MaskScores, severity

Figures = Iterator[dict[str, object]]
FOLDS = 3


def coffee(data: Path) -> Figures:
    return _on_coffee(
        data, {"oneshot": TrainConfig(), "fedavg": TrainConfig(method="fedavg", rounds=10, last_round=True)}
    )


def shade(data: Path) -> Figures:
    return _on_coffee(data, {"oneshot --shade": TrainConfig(shade=True)})


def deeplab(data: Path, checkpoints: Path | None) -> Figures:
    return _on_coffee(data, {"DeepLabV3+": _deeplab_config(rounds=45, size=256)}, checkpoints)


def _deeplab_config(rounds: int, size: int) -> TrainConfig:
    recipe = Recipe(train="all", start="scratch", lr=0.03, batch=4, local_steps=32, cosine=True, augment=True)
    return TrainConfig(
        method="fedavg", rounds=rounds, recipe=recipe, encoder="resnet18.tv_in1k", size=size, last_round=True
    )


def _on_coffee(data: Path, runs: dict[str, TrainConfig], checkpoints: Path | None = None) -> Figures:
    farm, labels, dataset = _spread(data / "coffee", 5)
    for name, config in runs.items():
        encoder = encoder_for(config, dataset.task)
        model = train_dataset(dataset, labels, encoder, config, checkpoints, compare=False).model
        scores = model.evaluate([farm], labels, None)
        yield {"run": name, "photos": scores.photos, **scores.iou, "severity error": scores.severity_error}


def healthy(data: Path) -> Figures:
    farm, labels, dataset = _spread(data / "coffee", 5)
    trained_on = set(dataset.everyone.paths)
    val = [photo for photo in farm.photos if photo.path not in trained_on]
    areas = (np.bincount(read_mask(photo, labels, labels.names).labels.ravel(), minlength=3) for photo in val)
    true = np.array([severity(each, labels.names) for each in areas])
    order = np.random.default_rng(0).permutation(len(trained_on))
    for kept in [order >= 0, *(order // 25 == number for number in range(8))]:
        model = train_dataset(
            subset(dataset, kept), labels, find_encoder(), TrainConfig(), compare=False
        ).model
        found = leafcoop.Model(model).diagnose([photo.path for photo in val])
        diseased, unsure = np.array([(each.label == "lesion", each.unsure) for each in found]).T
        yield {
            "leaves": int(kept.sum()),
            "least severity": model.diagnoser(None).least_severity,
            "lesion-free, called diseased": [int(diseased[true == 0].sum()), int((true == 0).sum())],
            "the same by any pixel": sum(bool(each.severity) for each in np.array(found)[true == 0]),
            "over 1%, called diseased": [int(diseased[true > 0.01].sum()), int((true > 0.01).sum())],
            "unsure": int(unsure.sum()),
        }


def others(data: Path, pictures: Path) -> Figures:
    coffee_photos = sorted((data / "coffee/train/images").iterdir())[::16]
    with tempfile.TemporaryDirectory() as folder:
        leaves = Path(folder, "leaves")
        for part in ("images", "masks"):
            (leaves / part).mkdir(parents=True)
        shutil.copy(data / "coffee/labels.toml", leaves)
        for path in coffee_photos:
            shutil.copy(path, leaves / "images")
            shutil.copy(data / f"coffee/train/masks/{path.stem}_mask.png", leaves / "masks")
        for encoder, farms in product([None, "resnet18.a1_in1k"], [[leaves], [leaves, data / "cwfid"]]):
            model = leafcoop.train(farms, encoder=encoder).model
            figures = {"encoder": encoder, "farms": [farm.name for farm in farms]}
            for name, place in {"no plant": pictures, "val": data / "coffee/val/images"}.items():
                found = model.diagnose([place])
                figures[f"{name}, unsure"] = [sum(each.unsure for each in found), len(found)]
            yield figures


def cwfid(data: Path) -> Figures:
    return _on_cwfid(data, [TrainConfig(size=size) for size in (224, 448, 672, 896, 1022)])


def carrots(data: Path, checkpoints: Path | None) -> Figures:
    return _on_cwfid(data, [_deeplab_config(rounds=16, size=384)], checkpoints)


def _on_cwfid(data: Path, configs: list[TrainConfig], checkpoints: Path | None = None) -> Figures:
    farm, labels, dataset = _spread(data / "cwfid", 3)
    outer = np.arange(len(dataset.everyone)) % FOLDS
    for config in configs:
        encoder, scores = encoder_for(config, dataset.task), []
        for fold in range(FOLDS):
            kept = subset(dataset, outer != fold)
            model = train_dataset(kept, labels, encoder, config, checkpoints, compare=False).model
            held = set(dataset.everyone.paths[outer == fold])
            test = replace(farm, photos=tuple(photo for photo in farm.photos if photo.path in held))
            scores.append(model.evaluate([test], labels, None))
        by_fold = [each.iou["crop"] for each in scores]
        yield {
            "size": config.size,
            "photos": len(outer),
            **_joined_iou(scores, labels.names),
            "crop, by fold": by_fold,
        }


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
    dataset = load_for_training([farm], labels, labels.names, None, 0)
    edges = np.linspace(0, len(dataset.everyone), count + 1).round().astype(int).tolist()
    rows = {f"farm{number}": slice(*ends) for number, ends in enumerate(pairwise(edges))}
    return farm, labels, replace(dataset, rows=rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coffee, shade, healthy, cwfid)}
    parts["others"] = lambda data: others(data, given.others)
    parts["deeplab"] = lambda data: deeplab(data, given.checkpoints)
    parts["carrots"] = lambda data: carrots(data, given.checkpoints)
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--others", type=Path, help="a folder of pictures of no plant")
    parser.add_argument("--checkpoints", type=Path, help="a folder for the unfinished runs of DeepLabV3+")
    given = parser.parse_args()
    if given.part == "others" and not given.others:
        parser.error("the part others needs --others")
    for figures in parts[given.part](given.data):
        print(json.dumps(figures), flush=True)
