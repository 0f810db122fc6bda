"""Whether personal models harm small farms: PlantDoc's train part over ten farms, with 38 photographs each.

Each farm's models are scored on the rest of the photographs that fell to it.
"""

import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import photo_sets

from leafcoop.config import TrainConfig
from leafcoop.data.dataset import subset
from leafcoop.encoders.spec import QUALITIES, find_encoder
from leafcoop.federation.run import train_dataset
from leafcoop.tasks.classification import personal

_FARMS, _EACH = 10, 38
_MIXES = {"the same classes": 1000.0, "different classes": 0.5}


def measure(data: Path, quality: str, concentration: float, runs: int) -> dict[str, object]:
    dataset, labels, _ = photo_sets.plantdoc(data, int8=True, quality=quality)
    encoder, config = find_encoder(quality=quality), TrainConfig(quality=quality, masking=False)
    right, advised = defaultdict(list), Counter()
    for run in range(runs):
        dealt, random = photo_sets.spread(dataset, _FARMS, run, concentration), np.random.default_rng(run)
        drawn = [random.permutation(np.unique(own.photographs))[:_EACH] for own in dealt.farms.values()]
        kept = np.isin(dealt.everyone.photographs, np.concatenate(drawn))
        training = subset(dealt, kept)
        model = train_dataset(training, labels, encoder, config, compare=False).model
        for name, test in subset(dealt, ~kept).farms.items():
            own, settings = training.farms[name], model.card.settings
            chosen, advice = model.personal(own, name)
            advised[advice.use] += 1
            for kind, head in {
                "shared": model.head(),
                "personal": chosen.head(),
                "the farm's own head, chosen or not": personal.personal(own, model.statistics, settings).head,
                "alone": personal.alone(own, len(labels.names), settings).head,
            }.items():
                right[kind].extend(head.predict(test.features).labels == test.labels)
    return {**{kind: round(float(np.mean(each)), 3) for kind, each in right.items()}, "advised": advised}


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--quality", choices=QUALITIES, default="fast")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    for mix, concentration in _MIXES.items():
        print(json.dumps({mix: measure(given.data, given.quality, concentration, given.runs)}), flush=True)
