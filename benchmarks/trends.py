"""`trends` on weeks drawn from held-out rice photographs: its intervals, its error and its alarms."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import photo_sets

from leafcoop.config import DEFAULT_DELTA, TrainConfig
from leafcoop.data.dataset import subset
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.run import train_dataset
from leafcoop.model.scores import confusion_counts, confusion_matrix
from leafcoop.privacy.accounting import cost_allowed
from leafcoop.scouting.confusions import Confusions, confusions_of
from leafcoop.scouting.counts import ANSWERS, UNSURE, answered, counts_of
from leafcoop.scouting.federated import SCALES
from leafcoop.scouting.findings import PlaceCounts, Trends, describe, is_healthy
from leafcoop.sums import Array
from leafcoop.tasks.classification.model import ClassModel, classifier_of

_WEEKS = range(105_680, 105_688)
_SIZES = (20, 50, 100)
_LABELLED_A_CLASS = 20
_FEWEST_HELD_OUT = 10


@dataclass(frozen=True)
class Site:
    """One file of each held-out photograph, with the model's answer and its true class."""

    answers: Examples
    truth: Array
    classes: tuple[str, ...]
    confusions: Confusions
    epsilon: float | None = None

    @property
    def present(self) -> Array:
        return np.flatnonzero(np.bincount(self.truth) >= _FEWEST_HELD_OUT)


def site_of(model: ClassModel, held: Examples, labelled: Examples | None = None) -> Site:
    head = model.head()
    held = held[head.known[held.labels]]
    held, position = held[np.unique(held.photographs, return_index=True)[1]], np.cumsum(head.known) - 1
    answers = answered(head, held.features, [_WEEKS[0]] * len(held), held.paths, np.ones(len(held)))
    measured = labelled and confusion_matrix(confusion_counts(labelled, head.predict(labelled.features)))
    return Site(answers, position[held.labels], model.classes, confusions_of(model, None, measured))


def sites(data: Path, seed: int) -> Iterator[tuple[str, Site]]:
    """The model learns from three fifths of the photographs, or from all but a new site's."""
    (dataset, labels), random = photo_sets.rice(data), np.random.default_rng(seed)
    is_held, everyone = photo_sets.outer_folds(dataset.everyone, seed) < 2, dataset.everyone

    def trained(rows: Array) -> ClassModel:
        config = TrainConfig(masking=False)
        return classifier_of(train_dataset(subset(dataset, rows), labels, find_encoder(), config).model)

    model, held, training = trained(~is_held), subset(dataset, is_held), subset(dataset, ~is_held)
    yield "all farms", (mixed := site_of(model, held.everyone))
    yield "all farms, ε = 2", replace(mixed, epsilon=2)
    yield "all farms, no record of mistakes", site_of(replace(model, confusions=None), held.everyone)
    for name in ("farm2", "farm3"):
        yield name, site_of(model, held.farms[name])
        personal, _ = model.personal(training.farms[name].reweighted(), name)
        yield f"{name}, personal model", site_of(personal, held.farms[name])
    model = trained(~np.isin(everyone.photographs, dataset.farms["farm2"].photographs))
    own = training.farms["farm2"]
    own = own[random.permutation(np.unique(own.photographs, return_index=True)[1])]
    rank = np.array([np.sum(own.labels[:row] == label) for row, label in enumerate(own.labels)])
    yield "farm2 left out", site_of(model, held.farms["farm2"])
    yield (
        "farm2 left out, labelled",
        site_of(model, held.farms["farm2"], own[rank < _LABELLED_A_CLASS].reweighted()),
    )


def scouted(site: Site, shares: Array, size: int, random: np.random.Generator) -> tuple[Trends, Array, Array]:
    """`shares` is [week, class]. Returns the trends, the confident answers and the photos' own classes."""
    drawn, classes = random.multinomial(size, shares), len(site.classes)
    pools = [np.flatnonzero(site.truth == at) for at in range(classes)]
    rows = [random.choice(pools[at], drawn[week, at]) for week, at in zip(*drawn.nonzero(), strict=True)]
    photos = site.answers[np.concatenate(rows)]
    photos.features[:, 0] = np.repeat(_WEEKS, size)
    place = PlaceCounts("place", _WEEKS, counts_of(photos, _WEEKS, classes))
    if site.epsilon:
        noise = {name: cost_allowed(site.epsilon, DEFAULT_DELTA) ** -0.5 / SCALES[name] for name in SCALES}
        counts = {name: random.normal(array, noise[name]) for name, array in place.counts.items()}
        place = replace(place, counts=counts, noise=noise[ANSWERS], unsure_noise=noise[UNSURE])
    confident = counts_of(photos[~photos.features[:, 1:].any(axis=1)], _WEEKS, classes)[ANSWERS]
    return describe([place], site.classes, Labels(), site.confusions), confident, drawn


def measure(site: Site, series: int, seed: int) -> dict[str, float]:
    random, figures, present = np.random.default_rng(seed), defaultdict(list), site.present
    diseases = [at for at in present if not is_healthy(site.classes[at], Labels())]
    for number in range(series):
        size = _SIZES[-1] if site.epsilon else _SIZES[number % len(_SIZES)]
        shares = np.zeros((len(_WEEKS), len(site.classes)))
        shares[:, present] = random.dirichlet(np.ones(len(present)))
        found, confident, drawn = scouted(site, shares, size, random)
        share, low, high, answers = (
            np.reshape([getattr(row, name) for row in found.rows], shares.shape)
            for name in ("share", "low", "high", "answers")
        )
        counted = {
            "error": share,
            "error of counting all answers": answers / size,
            "error of counting sure answers": confident / confident.sum(axis=1, keepdims=True).clip(1),
        }
        for name, each in counted.items():
            figures[name].append(np.abs(each - shares)[:, present].mean())
            figures[f"{name}, against the photos"].append(np.abs(each - drawn / size)[:, present].mean())
        figures["coverage"].append(((low <= shares) & (shares <= high))[:, present].mean())
        figures["width"].append((high - low)[:, present].mean())
        figures["flat series with a rise"].append(bool(found.rises))
        kinds = {each.kind for each in found.warnings}
        figures["flat series with a rise, or one of unsure photos"].append(
            bool(found.rises) or "unsure_rising" in kinds
        )
        figures["said to be unlike"].append("unlike_site" in kinds)
        if number % 2 == 0:
            rising = random.choice(diseases)
            level = np.where(np.arange(len(_WEEKS)) < len(_WEEKS) - 1, 0.2, 0.8)
            shares[:, rising] = 0
            shares *= (1 - level[:, None]) / shares.sum(axis=1, keepdims=True)
            shares[:, rising] = level
            flagged = {(each.label, each.week) for each in scouted(site, shares, size, random)[0].rises}
            wanted = (site.classes[rising], found.rows[-1].week)
            figures[f"2 to 8 in 10 found, {size} photos"].append(wanted in flagged)
            figures["another rise with it"].append(bool(flagged - {wanted}))
    return {name: float(np.mean(values)) for name, values in figures.items()}


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--splits", type=int, default=3, help="how many ways to hold photographs out")
    parser.add_argument("--series", type=int, default=90, help="flat series for each split and site")
    given, results = parser.parse_args(), defaultdict(list)
    for split in range(given.splits):
        for title, each in sites(given.data, split):
            results[title].append(measure(each, given.series, split))
    means = {
        title: {name: round(float(np.mean([each[name] for each in parts])), 3) for name in parts[0]}
        for title, parts in results.items()
    }
    print(json.dumps(means, indent=2, ensure_ascii=False))
