"""Round-based training on rice.

head     a head trained from `oneshot`, against `oneshot`, on 5 outer folds by photograph
blocks   the same for the encoder's last blocks, on farm 3 alone and one outer fold
network  a FedAvg round of MobileNetV2 against a plain PyTorch epoch over the same files
long     650 rounds of a head, as a whole process, and its memory against 65 rounds and against 40 farms
"""

import csv
import json
import random
import shutil
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import photo_sets
import speed

from leafcoop.config import Recipe, TrainConfig, cache_folder
from leafcoop.data.dataset import Dataset, subset
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels
from leafcoop.encoders.embedding import count_features, embed
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.loop import steps
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.run import train_dataset
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator


def head(data: Path, scratch: Path) -> dict[str, object]:
    dataset, labels = photo_sets.rice(data)
    runs = {"oneshot": TrainConfig(masking=False)} | {
        method: TrainConfig.model_validate({"method": method, "masking": False, "last_round": True})
        for method in ("fedavg", "moon")
    }
    return {name: _held_out(dataset, labels, config, 5) for name, config in runs.items()}


def blocks(data: Path, scratch: Path) -> dict[str, object]:
    dataset, labels = photo_sets.rice(data)
    kept = np.zeros(len(dataset.everyone), bool)
    kept[dataset.rows["farm3"]] = True
    recipe = Recipe(train="blocks")
    runs = {
        "oneshot": TrainConfig(),
        "blocks": TrainConfig(method="fedavg", rounds=3, recipe=recipe, last_round=True),
    }
    return {name: _held_out(subset(dataset, kept), labels, config, 1) for name, config in runs.items()}


def _held_out(dataset: Dataset, labels: Labels, config: TrainConfig, folds: int) -> dict[str, float]:
    everyone, outer = dataset.everyone, photo_sets.outer_folds(dataset.everyone, 0)
    right, scored = np.zeros(len(everyone), bool), outer < folds
    for fold in range(folds):
        model = train_dataset(
            subset(dataset, outer != fold), labels, find_encoder(), config, compare=False
        ).model
        test = everyone[outer == fold]
        right[outer == fold] = (
            model.head().predict(embed(list(test.paths), model.card.encoder).features).labels == test.labels
        )
    farms = {name: right[rows][scored[rows]].mean() for name, rows in dataset.rows.items()}
    figures = {
        "files": right[scored].mean(),
        "photographs": np.average(right[scored], weights=everyone.weights[scored]),
    }
    return {"scored": int(scored.sum())} | {
        name: round(float(value), 3) for name, value in (figures | farms).items()
    }


def network(data: Path, scratch: Path, files: int = 256, size: int = 224) -> dict[str, object]:
    """Each file is its own photograph and none is held out, so both train on all. Warm-ups are untimed."""
    import timm
    import torch
    from torchvision import datasets, transforms

    for number, path in enumerate(random.Random(0).sample(sorted(data.glob("rice/farm*/*/*")), files)):
        (scratch / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, scratch / path.parent.name / f"{number}.jpg")
    folder = datasets.ImageFolder(
        scratch, transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor()])
    )
    plain = timm.create_model("mobilenetv2_100", num_classes=len(folder.classes))
    optimiser = torch.optim.SGD(plain.parameters(), 0.01)

    encoder, numbers = find_encoder("untrained:mobilenetv2_100", size), np.arange(files)
    paths, features = np.array([Path(path) for path, _ in folder.samples], object), count_features(encoder)
    everyone = Examples(
        paths,
        np.zeros((files, features), np.float32),
        np.array(folder.targets),
        numbers,
        numbers,
        np.ones(files),
        np.ones(files, int),
    )
    config = TrainConfig(method="fedavg", rounds=9, recipe=Recipe(train="all", start="scratch"))
    schedule = build_schedule(
        plan_for(config, len(folder.classes), features), privacy_for(config, 4, one_computer=True), encoder
    )
    ours = steps(
        schedule,
        InProcessAggregator(schedule, {f"farm{n}": everyone[numbers % 4 == n] for n in range(4)}),
        Checkpoint(),
    )
    next(ours)
    times = [time.perf_counter()]
    for _ in range(3):
        for pixels, targets in torch.utils.data.DataLoader(folder, batch_size=32, shuffle=True):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(plain(pixels), targets).backward()
            optimiser.step()
        times.append(time.perf_counter())
        next(ours)
        times.append(time.perf_counter())
    loop, rounds = np.array([end - start for start, end in pairwise(times)][2:]).reshape(-1, 2).mean(axis=0)
    return {"plain epoch seconds": loop, "masked round seconds": rounds, "times as fast": loop / rounds}


def long(data: Path, scratch: Path) -> dict[str, object]:
    dataset, _ = photo_sets.rice(data.resolve())  # this fills the cache
    lists = []
    for name, own in photo_sets.spread(dataset, 40, 0).farms.items():
        lists.append(scratch / f"{name}.csv")
        with lists[-1].open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("file", "label"), *((path, path.parent.name) for path in own.paths)])
    (scratch / "cache").symlink_to(cache_folder())
    four, flags = (
        sorted(data.glob("rice/farm*")),
        ["--labels", data / "rice-labels.toml", "--method", "fedavg"],
    )
    return {
        "650 rounds": speed.train([*four, *flags, "--rounds", 650], scratch),
        "65 rounds": speed.train([*four, *flags, "--rounds", 65], scratch),
        "5 rounds, 40 farms, no masks": speed.train([*lists, *flags, "--rounds", 5, "--no-masking"], scratch),
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (head, blocks, network, long)}
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=parts)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(parts[given.part](given.data, Path(temporary)), indent=2))
