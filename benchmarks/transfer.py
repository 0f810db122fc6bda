"""What each `--quality` gives on PlantDoc: by cross-validation on its train part, then on its test part.

The train part is spread over 10 farms. `leafcoop study transfer` measures the unseen sites.
"""

import json
from pathlib import Path

import photo_sets

from leafcoop.config import TrainConfig
from leafcoop.data.dataset import load_for_scoring, load_for_training
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import read_labels
from leafcoop.encoders.spec import QUALITIES, find_encoder
from leafcoop.federation.run import train_dataset
from leafcoop.model.scores import confusion_counts, score


def plantdoc(data: Path, quality: str) -> dict[str, object]:
    farms, encoder = read_farms([data / "plantdoc"]), find_encoder(quality=quality)
    labels = read_labels(data / "plantdoc-labels.toml")
    dataset = photo_sets.spread(load_for_training(farms, labels, labels.names, encoder, seed=0), 10, seed=0)
    trained = train_dataset(
        dataset, labels, encoder, TrainConfig(quality=quality, masking=False), compare=False
    )
    test = load_for_scoring(farms, labels, labels.names, encoder).everyone
    scores = score(confusion_counts(test, trained.model.head().predict(test.features)), labels.names)
    assert trained.findings.shared
    return {
        "encoder": encoder.name,
        "cross-validated on train": trained.findings.shared.accuracy,
        "test": scores.accuracy,
        "interval": scores.intervals["accuracy"],
        "most bytes sent by a farm": max(farm.bytes_sent for farm in trained.findings.farms.values()),
    }


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--quality", choices=QUALITIES, nargs="+", default=list(QUALITIES))
    given = parser.parse_args()
    print(json.dumps({quality: plantdoc(given.data, quality) for quality in given.quality}, indent=2))
