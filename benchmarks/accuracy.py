"""Accuracy, calibration and `unsure` on rice and PlantDoc, and the law at 1, 10 and 1,000 farms."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import photo_sets

from leafcoop.config import TrainConfig
from leafcoop.data.dataset import subset
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.run import train_dataset
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.model.scores import confusion_counts, score
from leafcoop.sums import strip_prefix, total
from leafcoop.tasks.classification import personal
from leafcoop.tasks.classification.head import HEAD, Head


def rice(data: Path, repeats: int) -> dict[str, object]:
    """Nested cross-validation: every setting is chosen without the fold that is scored."""
    (dataset, labels), (exact, _) = photo_sets.rice(data, int8=True), photo_sets.rice(data)
    other, other_labels, other_test = photo_sets.plantdoc(data)
    corn = [at for at, name in enumerate(other_labels.names) if "corn" in name.lower()]
    foreign = np.concatenate([e.features[~np.isin(e.labels, corn)] for e in (other.everyone, other_test)])
    encoder = find_encoder()
    figures, foreign_unsure, known = defaultdict(list), [], []
    for seed in range(repeats):
        folds, confusions = photo_sets.outer_folds(dataset.everyone, seed), defaultdict(list)
        for fold in range(5):
            training = subset(dataset, folds != fold)
            model = train_dataset(training, labels, encoder, TrainConfig()).model
            assert model.statistics and model.card.settings
            foreign_unsure.append(model.head().predict(foreign).unsure.mean())
            for name, held in subset(exact, folds == fold).farms.items():
                own = training.farms[name].reweighted()
                heads = {
                    "shared": model.head(),
                    "alone": personal.alone(own, len(labels.names), model.card.settings).head,
                    "personal": model.personal(own, name)[0].head(),
                }
                known.append(int(heads["personal"].known.sum()))
                for kind, head in heads.items():
                    counted = confusion_counts(held, head.predict(held.features))
                    confusions[kind, "all"].append(counted)
                    confusions[kind, name].append(counted)
        for (kind, farm), parts in confusions.items():
            scores = score(total(parts, {name: a.shape for name, a in parts[0].items()}), labels.names)
            extras = ["photograph_accuracy", "calibration_error", "unsure"] if farm == "all" else []
            for measure in ["accuracy", *extras]:
                figures[f"{kind} {farm} {measure}"].append(getattr(scores, measure))
    findings = train_dataset(dataset, labels, encoder, TrainConfig(masking=False)).findings
    return {
        "mean, least, most": {
            name: " ".join(f"{summary(values):.3f}" for summary in (np.mean, min, max))
            for name, values in sorted(figures.items())
        },
        "fewest classes in a personal model": min(known),
        "least unsure share of PlantDoc without corn": float(min(foreign_unsure)),
        "left out": {name: f.left_out and f.left_out.accuracy for name, f in findings.farms.items()},
        "most bytes sent by a farm, before masking": max(farm.bytes_sent for farm in findings.farms.values()),
    }


def plantdoc(data: Path) -> dict[str, object]:
    dataset, labels, test = photo_sets.plantdoc(data, int8=True)
    model = train_dataset(dataset, labels, find_encoder(), TrainConfig()).model
    predictions = model.head().predict(test.features)
    scores = score(confusion_counts(test, predictions), labels.names)
    config = TrainConfig(masking=False)
    plan = plan_for(config, len(labels.names), test.features.shape[1])
    differing = {}
    for farms in (10, 1000):
        schedule = build_schedule(plan, privacy_for(config, farms, one_computer=True))
        state = InProcessAggregator(schedule, photo_sets.spread(dataset, farms, seed=0).farms).run()
        diagnoses = Head.from_arrays(strip_prefix(HEAD, state)).predict(test.features).labels
        differing[farms] = int((diagnoses != predictions.labels).sum())
    return {
        **scores.model_dump(include={"photos", "accuracy", "macro_f1", "calibration_error", "unsure"}),
        "interval": scores.intervals["accuracy"],
        "diagnoses that differ from one farm's, by number of farms": differing,
    }


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="how many different splits of rice")
    given = parser.parse_args()
    print(json.dumps({"rice": rice(given.data, given.repeats), "plantdoc": plantdoc(given.data)}, indent=2))
