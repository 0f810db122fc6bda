"""The gap from PlantVillage to PlantDoc: how well it foretells mistakes, and what a federation changes."""

import json
import tempfile
from pathlib import Path

import numpy as np
import photo_sets
from scipy.stats import spearmanr

import leafcoop
from leafcoop.config import TrainConfig, noise_from
from leafcoop.data.dataset import load_for_scoring, subset, unsplit, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import read_labels
from leafcoop.domain_gap import distance as equations
from leafcoop.domain_gap.federated import DISTANCE, at_test_site, gap_plan, gap_schedule
from leafcoop.domain_gap.findings import Gap
from leafcoop.domain_gap.run import training_and_test
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.loop import steps
from leafcoop.federation.plan import privacy_for
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.network.hub.gap import start_of
from leafcoop.studies.ddd.presets import PRESETS
from leafcoop.sums import Array

LABELS = "lab-to-field-labels.toml"


def show(**figures: object) -> None:
    print(json.dumps(figures, ensure_ascii=False), flush=True)


def scores(found: Gap) -> dict[str, object]:
    judged, at = found.classifier, found.classes.index
    distances, confusions = np.array(found.distance, float), np.array(judged.confusion, float)
    at_hub = equations.similarity(distances, equations.choose_alpha(distances))
    recalls = {each.name: confusions[at(each.name), at(each.name)] for each in found.by_class}
    mistakes = confusions * (1 - np.eye(len(confusions)))
    outlooks = {each.outlook for each in found.by_class}
    figures = {
        "α": found.alpha,
        "R": judged.r,
        "uniform": judged.uniform,
        "identity": judged.identity,
        "R at the hub's α": equations.correlation(at_hub, confusions)[0],
        "R at the best α": max(r for _, r in judged.by_alpha),
        "mean recall": np.mean(list(recalls.values())),
        "rank correlation of similarity and recall": spearmanr(
            [each.similarity for each in found.by_class], list(recalls.values())
        ).statistic,
    }
    return {name: round(float(value), 3) for name, value in figures.items()} | {
        "recall by outlook": {
            outlook: f"{np.mean(own):.2f} over {len(own)} classes"
            for outlook in sorted(outlooks)
            if (own := [recalls[each.name] for each in found.by_class if each.outlook == outlook])
        },
        "commonest mistakes named": sum(
            bool(0 < (row := mistakes[at(each.name)]).max() == row[at(each.taken_for)])
            for each in found.by_class
        ),
    }


def forecast(data: Path, study: Path) -> None:
    """The distance is in the default encoder, with the default α."""
    laboratory, labels, preset = data / "plantvillage", data / LABELS, PRESETS["reduced"]
    with tempfile.TemporaryDirectory() as scratch:
        frozen, same = Path(scratch, "frozen"), Path(scratch, "same")
        leafcoop.train(laboratory, out=frozen, labels=labels, encoder=preset.network, size=preset.size)
        leafcoop.train(laboratory, out=same, labels=labels)
        for name, model in {"fine-tuned": study / "classifier", "frozen": frozen, "default†": same}.items():
            for part in ("train", "test"):
                found = leafcoop.gap(laboratory, data / "plantdoc" / part, labels=labels, classifier=model)
                show(classifier=name, plantdoc=part, **scores(found))


def from_sums(farms: dict[str, Examples], classes: int, epsilon: float | None) -> Array:
    config = TrainConfig(noise=noise_from(epsilon), masking=True)
    plan = gap_plan(classes, farms["site"].features.shape[1], "site")
    schedule = gap_schedule(plan, privacy_for(config, len(farms), one_computer=True))
    *_, last = steps(schedule, InProcessAggregator(schedule, farms), start_of(schedule, len(farms)))
    return last.state[DISTANCE]


def federated(data: Path, runs: int) -> None:
    """PlantVillage at five farms and all of PlantDoc at a sixth, through the real masks and noise."""
    labels = read_labels(data / LABELS)
    both = read_farms([data / "plantvillage", data / "plantdoc"])
    both = [unsplit(without_ignored(farm, labels)) for farm in both]
    dataset, classes = load_for_scoring(both, labels, labels.names, find_encoder()), len(labels.names)
    training, test = training_and_test(dataset, "plantdoc")
    laboratory = subset(dataset, np.arange(len(dataset.everyone)) < len(training))
    farms = {**photo_sets.spread(laboratory, 5, 0).farms, "site": at_test_site(test, classes)}

    def similarity(distances: Array) -> Array:
        return np.nan_to_num(equations.similarity(distances, equations.choose_alpha(distances)))

    pooled = equations.distance(training, test, classes)
    show(ε=None, largest_error=float(np.abs(from_sums(farms, classes, None) - pooled).max()))
    exact, uniform = similarity(pooled), equations.similarity(pooled, 0)
    show(uniform=round(equations.correlation(uniform, exact.T)[0], 3))
    for epsilon in (1, 4, 8):
        noisy = [from_sums(farms, classes, epsilon) for _ in range(runs)]
        each = {
            "share of L given": [np.isfinite(found).mean() for found in noisy],
            "mean error of L": [np.nanmean(np.abs(found - pooled)) for found in noisy],
            "cosine to the exact S": [
                equations.correlation(similarity(found), exact.T)[0] for found in noisy
            ],
            "same nearest class": [
                (similarity(found).argmax(0) == exact.argmax(0)).mean() for found in noisy
            ],
        }
        show(ε=epsilon, **{name: round(float(np.mean(values)), 3) for name, values in each.items()})


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=["forecast", "federated"])
    parser.add_argument(
        "--study", type=Path, default=Path("ddd-study"), help="the --out of `study ddd --preset reduced`"
    )
    parser.add_argument("--runs", type=int, default=10)
    given = parser.parse_args()
    if given.part == "forecast":
        forecast(given.data, given.study)
    else:
        federated(given.data, given.runs)
