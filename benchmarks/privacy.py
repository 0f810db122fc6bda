"""Accuracy against ε, for both units, on PlantDoc and rice, through the real noise and fixed point.

Masks are off, as they change no sum. All farms are honest and none drops out.
"""

import json
from pathlib import Path

import numpy as np
import photo_sets

from leafcoop.config import TrainConfig, noise_from
from leafcoop.data.dataset import Dataset, subset
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.run import train_dataset

EPSILONS = (1, 2, 4, 8)


def curve(splits: list[tuple[Dataset, Examples]], labels: Labels, unit: str) -> dict[int, str]:
    """The mean and standard deviation of accuracy by file, over one run on each split."""
    encoder, points = find_encoder(), {}
    for epsilon in EPSILONS:
        config, accuracies = TrainConfig(noise=noise_from(epsilon, unit=unit), masking=False), []
        for training, test in splits:
            head = train_dataset(training, labels, encoder, config).model.head()
            accuracies.append((head.predict(test.features).labels == test.labels).mean())
        points[epsilon] = f"{np.mean(accuracies):.3f} ± {np.std(accuracies, ddof=1):.3f}"
    return points


def rice_splits(data: Path, runs: int) -> tuple[list[tuple[Dataset, Examples]], Labels]:
    """Farms train blind to each other's copies, but a test photograph is held out at all of them."""
    joint, labels = photo_sets.rice(data)
    held = [photo_sets.outer_folds(joint.everyone, run // 5) == run % 5 for run in range(runs)]
    return [
        (photo_sets.privately(subset(joint, ~rows), labels, find_encoder()), joint.everyone[rows])
        for rows in held
    ], labels


def main(data: Path, runs: int) -> None:
    dataset, labels, test = photo_sets.plantdoc(data)
    ten, hundred = (
        [
            (photo_sets.privately(photo_sets.spread(dataset, n, run), labels, find_encoder()), test)
            for run in range(runs)
        ]
        for n in (10, 100)
    )
    rice, rice_labels = rice_splits(data, runs)
    for name, splits, names, unit in [
        ("PlantDoc, 10 farms", ten, labels, "photo"),
        ("rice, 4 farms", rice, rice_labels, "photo"),
        ("PlantDoc, 10 farms", ten, labels, "farm"),
        ("rice, 4 farms", rice, rice_labels, "farm"),
        ("PlantDoc, 100 farms", hundred, labels, "farm"),
    ]:
        print(
            json.dumps({"photos": name, "unit": unit, **curve(splits, names, unit)}, ensure_ascii=False),
            flush=True,
        )


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--runs", type=int, default=10)
    given = parser.parse_args()
    main(given.data, given.runs)
