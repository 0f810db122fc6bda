"""How often a farm with wrong labels is found, and how often an honest one is accused.

PlantDoc's train part is dealt to five farms, and the first one's labels are spoilt.
"""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import photo_sets

from leafcoop.data.dataset import Dataset
from leafcoop.encoders.spec import QUALITIES
from leafcoop.model.doubts import DISAGREE
from leafcoop.sums import Array
from leafcoop.tasks.classification.doubts import doubts_among, each_against_the_rest

_MIXES = {"the same classes": 1000.0, "different classes": 0.5}
FAULTS = ("none", "two swapped", "rotated")


def spoilt(labels: Array, fault: str, random: np.random.Generator) -> Array:
    """Among the classes that the farm has."""
    held, names = np.unique(labels), np.arange(labels.max() + 1)
    chosen = {"none": held[:0], "two swapped": random.choice(held, 2, replace=False), "rotated": held}[fault]
    names[chosen] = np.roll(chosen, 1)
    return names[labels]


def trial(dataset: Dataset, classes: tuple[str, ...], farm: str, fault: str, seed: int) -> Counter[str]:
    labels, rows = dataset.everyone.labels.copy(), dataset.rows[farm]
    labels[rows] = spoilt(labels[rows], fault, np.random.default_rng(seed))
    changed = {classes[at] for at in labels[labels != dataset.everyone.labels]}
    counts, everyone = Counter(trials=1), replace(dataset.everyone, labels=labels)
    alone = each_against_the_rest(everyone, dataset.rows, classes)
    counts["honest farms accused over a network"] = sum(d.kind == DISAGREE and d.farm != farm for d in alone)
    for doubt in doubts_among(everyone, dataset.rows, classes):
        if doubt.kind != DISAGREE:
            counts["farms that look different"] += 1
        elif doubt.farm == farm and changed & set(doubt.classes):
            counts["found"] += 1
        else:
            counts["honest farms accused"] += 1
    return counts


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--quality", choices=QUALITIES, default="fast")
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=(100, 150), help="the settings were chosen below 100"
    )
    given = parser.parse_args()
    plantdoc, labels, _ = photo_sets.plantdoc(given.data, quality=given.quality)
    for mix, concentration in _MIXES.items():
        for fault in FAULTS:
            each = (
                trial(photo_sets.spread(plantdoc, 5, seed, concentration), labels.names, "farm0", fault, seed)
                for seed in range(*given.seeds)
            )
            print(json.dumps({f"PlantDoc, {mix}, {fault}": sum(each, Counter())}), flush=True)
    rice, labels = photo_sets.rice(given.data, quality=given.quality)
    for fault in FAULTS:
        farms = list(rice.rows)[: 1 if fault == "none" else None]
        each = (trial(rice, labels.names, farm, fault, given.seeds[0]) for farm in farms)
        print(json.dumps({f"rice, {fault}": sum(each, Counter())}), flush=True)
