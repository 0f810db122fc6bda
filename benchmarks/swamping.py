"""The share of answers that are sure, and sure and wrong, with and without the rule for swamped models.

On rice, by photograph, as the mean of a run on each of the held-out folds of privacy.py. Both sides of a run
are of the same noise: "without" is its head at the temperature that calibration gave it.
"""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import photo_sets
from privacy import rice_splits

from leafcoop.config import make_config
from leafcoop.data.dataset import Dataset
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.run import train_dataset
from leafcoop.sums import Arrays, strip_prefix
from leafcoop.tasks.classification.head import HEAD, Head
from leafcoop.tasks.classification.model import ClassModel
from leafcoop.tasks.classification.swamping import when_swamped

RUNS = [
    *((4, {"epsilon": epsilon}) for epsilon in (0.05, 0.2, 1, 4)),
    *((4, {"epsilon": epsilon, "unit": "farm"}) for epsilon in (0.05, 1, 4)),
    (4, {"epsilon": 4, "unit": "farm", "method": "fedavg", "rounds": 5}),
    (40, {"epsilon": 4, "unit": "farm"}),
    *((40, {"epsilon": epsilon, "unit": "farm", "method": "fedavg", "rounds": 5}) for epsilon in (8, 50)),
]


def one_run(training: Dataset, test: Examples, labels: Labels, settings: dict[str, object]) -> list[float]:
    calibrated = []

    def recording(state: Arrays) -> Arrays:
        calibrated.append(Head.from_arrays(strip_prefix(HEAD, state)))
        return when_swamped(state)

    with patch.object(ClassModel, "when_swamped", recording):
        config = make_config(masking=False, **settings)
        head = train_dataset(training, labels, find_encoder(), config).model.head()
    without, now = (each.predict(test.features) for each in (calibrated[0] if calibrated else head, head))
    right = now.labels == test.labels
    shares = [right, ~without.unsure, ~without.unsure & ~right, ~now.unsure, ~now.unsure & ~right]
    return [bool(calibrated), *(np.average(each, weights=test.weights) for each in shares)]


def main(data: Path, runs: int) -> None:
    splits, labels = rice_splits(data, runs)
    names = "swamped", "accuracy", "sure without", "sure and wrong without", "sure", "sure and wrong"
    for farms, settings in RUNS:
        found = [
            one_run(part if farms == 4 else photo_sets.spread(part, farms, run), test, labels, settings)
            for run, (part, test) in enumerate(splits)
        ]
        means = dict(zip(names, np.mean(found, axis=0).round(3).tolist(), strict=True))
        print(json.dumps({"farms": farms, **settings, **means}), flush=True)


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    main(given.data, given.runs)
