"""Choosing shrinkage, temperature and the out-of-distribution threshold by cross-validation, from sums."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from leafcoop.data.examples import Examples
from leafcoop.model.card import Settings
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.prior import WEIGHTS, Prior
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.sums import Array, Arrays, Shapes
from leafcoop.tasks.classification.head import SETTINGS, Head, prior_arrays, prior_in
from leafcoop.tasks.classification.nearness import distance_sums

SHRINKAGES = (0.03, 0.1, 0.25, 0.5, 0.8)
TEMPERATURES = 2.0 ** np.arange(-2, 13, 0.25)
DISTANCES = np.geomspace(1e-5, 4, 512)
"""Upper edges of the bins of squared distance; features have length 1, so none is above 4."""
FAMILIAR_SHARE = 0.99
UNCALIBRATED = Settings(shrinkage=0.5, temperature=float(TEMPERATURES[-1]), reach=0.0)
"""With no photo to check against, a model is unsure of everything."""
_BATCH = 64


@dataclass(frozen=True)
class HeldOut:
    """Some photos, as judged by heads that were trained without them."""

    rows: Array
    logits: Array
    """[candidate, row, class]; minus infinity for a class that the head lacks."""
    distances: Array
    """[row]: squared, to the nearest class mean."""


def calibration_shapes(candidates: int, prior_features: int = 0) -> Shapes:
    """With a prior, each candidate is tried with each of its weights, and its limit is fitted."""
    grid = (candidates * (len(WEIGHTS) if prior_features else 1), len(TEMPERATURES))
    nearness = {"nearness": (2, prior_features + 2)} if prior_features else {}
    return {"true_share": grid, "squared_shares": grid, "distances": DISTANCES.shape, **nearness}


def calibration_sums(
    examples: Examples, heads: Sequence[Sequence[Head]], prior: Prior | None = None
) -> dict[str, Array]:
    """Score each photo by the `heads[fold][candidate]` that were trained without its fold."""
    return held_out_sums(examples, _by_fold(examples, heads), max(map(len, heads)), prior)


def _by_fold(examples: Examples, heads: Sequence[Sequence[Head]]) -> Iterator[HeldOut]:
    for fold in np.unique(examples.folds):
        if heads[fold][0].learnt.any():
            rows = np.flatnonzero(examples.folds == fold)
            features = examples.features[rows]
            logits = np.array([head.logits(features) for head in heads[fold]])
            yield HeldOut(rows, logits, heads[fold][0].distances(features))


def held_out_sums(
    examples: Examples, parts: Iterable[HeldOut], candidates: int, prior: Prior | None = None
) -> dict[str, Array]:
    """What `choose_settings` reads: the terms of the Brier score, and a histogram of distances."""
    shapes = calibration_shapes(candidates, prior.vectors.shape[1] if prior else 0)
    sums = {name: np.zeros(shape) for name, shape in shapes.items()}
    for part in parts:
        labels, weights = examples.labels[part.rows], examples.weights[part.rows]
        # A class that the head lacks says nothing about the settings.
        held = np.flatnonzero(np.isfinite(part.logits[0, np.arange(len(labels)), labels]))
        bins = np.searchsorted(DISTANCES[:-1], part.distances[held])
        sums["distances"] += np.bincount(bins, weights[held], len(DISTANCES))
        if prior:
            sums["nearness"] += distance_sums(
                examples.features[part.rows[held]], part.distances[held], weights[held]
            )
        for rows in (held[start : start + _BATCH] for start in range(0, len(held), _BATCH)):
            features = examples.features[part.rows[rows]]
            for candidate, logits in enumerate(_tempered(part.logits[:, rows], features, prior)):
                shares = softmax(logits, axis=2)
                sums["true_share"][candidate] += shares[:, np.arange(len(rows)), labels[rows]] @ weights[rows]
                sums["squared_shares"][candidate] += np.square(shares).sum(axis=2) @ weights[rows]
    return sums


def _tempered(candidates: Array, features: Array, prior: Prior | None) -> Iterator[Array]:
    """Logits as [temperature, row, class], for each row of the grid in `calibration_shapes`."""
    for logits in candidates:
        tempered = logits / TEMPERATURES[:, None, None]
        if prior is None:
            yield tempered
        else:
            evidence = prior.evidence(features)
            yield from (replace(prior, weight=weight).pooled(tempered, evidence) for weight in WEIGHTS)


def choose_settings(
    sums: Arrays, shrinkages: Sequence[float], margin: float = 0, prior: Prior | None = None
) -> Settings | None:
    """The candidate and temperature with the least Brier score, which a wrong label cannot dominate.

    More shrinkage, and then more weight for the prior, is preferred if it scores within `margin` of that.
    """
    count = sums["distances"].sum()
    if count < 0.5:
        return None
    # By the rule of succession, a few photos that were all right do not prove certainty.
    trust = (count + 1) / (count + 2)
    brier = (sums["squared_shares"] - 2 * trust * sums["true_share"]) / count
    best = brier.min(axis=1)
    # Among near ties take the most cautious, so that rounding in the sums does not decide.
    candidate, step = np.argwhere(brier <= best[best <= best.min() + margin][-1] + 1e-5)[-1]
    edge = np.searchsorted(np.cumsum(sums["distances"]), FAMILIAR_SHARE * count - 1e-3)
    shrinkage, weight = divmod(candidate, len(brier) // len(shrinkages))
    chosen = Settings(shrinkages[shrinkage], float(TEMPERATURES[step]), float(DISTANCES[edge]), prior)
    return chosen.with_prior(weight=WEIGHTS[weight])


def predict_held_out(
    examples: Examples, heads: Sequence[Head] | dict[int, Head], classes: int
) -> Predictions:
    """Each photo's prediction by the head that was trained without its fold."""
    predictions = Predictions(np.zeros((len(examples), classes)), np.zeros(len(examples), bool))
    for fold in np.unique(examples.folds):
        rows = examples.folds == fold
        part = heads[fold].predict(examples.features[rows])
        predictions.probabilities[rows], predictions.unfamiliar[rows] = part.probabilities, part.unfamiliar
    return predictions


def settings_arrays(settings: Settings) -> Arrays:
    numbers = np.array([settings.shrinkage, settings.temperature, settings.reach], float)
    return {SETTINGS: numbers, **prior_arrays(settings.prior)}


def settings_in(state: Arrays) -> Settings:
    shrinkage, temperature, reach = state[SETTINGS].tolist()
    return Settings(shrinkage, temperature, reach, prior_in(state))


def checked_prior(received: Arrays) -> Prior | None:
    """Like `check_settings`, before any photo is scored."""
    try:
        return prior_in(received)
    except ValueError:
        raise Refused("The hub sent weights for the descriptions that no run chooses.") from None


def check_settings(received: Arrays) -> None:
    """Before any photo is scored. Others can fail on one photo alone, and show the hub who holds it."""
    checked_prior(received)
    settings = settings_in(received)
    if not (0.01 <= settings.shrinkage <= 1 and settings.temperature >= 0.01):
        raise Refused("The hub sent a shrinkage or a temperature that no run chooses.")
