"""The private linear head: full-batch gradient descent with per-photograph clipping, as in DP-SGD.

Each farm step adds one vector of length at most 1 for each file, times the file's weight, and a
photograph's weights add up to 1. That holds whatever finite arrays the hub sends. The hub steps use only
ratios and directions, so they also work when each farm's whole upload is clipped.

With a prior, its logits are added to the head's from the start, and the steps learn only a correction. Their
length is fixed, so the more of a step is noise, the less the photos move the answer from the prior's.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from leafcoop.data.examples import Examples
from leafcoop.federation.plan import Plan
from leafcoop.federation.round import STATISTICS, Round
from leafcoop.model.card import Settings
from leafcoop.model.prior import PLENTY, USUAL_SCALE
from leafcoop.sums import Array, Arrays, Shapes, add_prefix, normalised
from leafcoop.tasks.classification.calibration import settings_arrays
from leafcoop.tasks.classification.head import ESTIMATE, HEAD, PRIOR, Head, prior_in
from leafcoop.tasks.classification.lda import Gaussians, Statistics

_CENTRE_SHARE = 0.06
_SPREAD_SHARE = 0.01
_CALIBRATION_SHARE = 0.03
LEARNING_SHARE = 1 - _CENTRE_SHARE - _SPREAD_SHARE - _CALIBRATION_SHARE

_COUNT_SCALE = 0.25
"""The count's part of each photograph's unit vector in the centring round."""
_RESIDUAL_CLIP = 0.6
_PATH_LENGTH = 1.0
"""The root of the summed squares of all steps, for each weight."""
_PATH_FROM_PRIOR = 0.35
_VECTORS = f"{PRIOR}.vectors"
_TEMPERATURES = 2.0 ** np.arange(-2, 3)
_LASTING_PULL = 0.4
"""Later steps undo much of a photograph's pull. With this share, scores matched held-out ones best."""
_LEAST_SPREAD = 0.01
_MOST_DEVIATION = 0.6
_OOD_DEVIATIONS = 3.5
_BETWEEN_CLASSES = 0.3
"""The share of the features' variance that is taken to lie between classes."""


def centring(plan: Plan) -> list[Round]:
    """Uncentred, most of a photo's unit of sensitivity would be spent on what all photos share."""
    centre, spread = {"sum": (plan.features,), "count": (1,)}, {"distance": (1,), "count": (1,)}
    return [
        Round("centre", {}, _sum_features, centre, partial(_centre, plan), "sums", _CENTRE_SHARE),
        Round("spread", {"centre": (plan.features,)}, _sum_distances, spread, _spread, "sums", _SPREAD_SHARE),
    ]


def gradient_steps(plan: Plan, count: int, share: float) -> list[Round]:
    """The first, from a head of zeros, sums each class. The rest sharpen what it confuses."""
    taper = np.linspace(1, 0.25, count)
    path = _PATH_FROM_PRIOR if plan.prior else _PATH_LENGTH
    lengths = path * math.sqrt(math.prod(head_shape(plan))) * taper / np.linalg.norm(taper)
    shapes = {"gradient": head_shape(plan)}
    reads, each = head_reads(plan), share / count
    return [
        Round(f"step {n}", reads, _gradient, shapes, partial(_step, length), "gradient", each)
        for n, length in enumerate(lengths, 1)
    ]


def calibration(plan: Plan) -> Round:
    reads = {**head_reads(plan), "spread": (1,), "pull": (1,), "pulled_weights": head_shape(plan)}
    shapes = {"count": (1,), "right": (1,), "confidence": _TEMPERATURES.shape, "deviation": (1,)}
    return Round("calibration", reads, partial(_check, plan), shapes, _finish, "sums", _CALIBRATION_SHARE)


def noisy_count(state: Arrays, deviations: Mapping[str, float]) -> float:
    """Of photographs, from the three rounds that sum one, each weighted by its precision."""
    counts = [
        (state.get("centre count"), _COUNT_SCALE, deviations["centre"]),
        (state.get("spread count"), 2**-0.5, deviations["spread"]),
        (state[ESTIMATE][1:], (len(_TEMPERATURES) + 3) ** -0.5, deviations["calibration"]),
    ]
    # A checkpoint of the first release lacks the first two.
    known = [(count[0] / scale, (scale / noise) ** 2) for count, scale, noise in counts if count is not None]
    values, precisions = zip(*known, strict=True)
    return float(np.average(values, weights=precisions))


def head_shape(plan: Plan) -> tuple[int, int]:
    """Only the first half of the features: a class token or an embedding, which bears noise best."""
    return plan.classes, plan.features // 2


def head_reads(plan: Plan) -> Shapes:
    prior = {_VECTORS: (plan.classes, plan.features)} if plan.prior else {}
    return {"centre": (plan.features,), "weights": head_shape(plan), **prior}


def directions(examples: Examples, received: Arrays) -> Array:
    """From the centre to each photo, of length 1."""
    return normalised(_offsets(examples, received), 1e-6)


def _offsets(examples: Examples, received: Arrays) -> Array:
    half = received["weights"].shape[1]
    return np.asarray(examples.features[:, :half].astype(np.float64) - received["centre"][:half])


def _logits(points: Array, weights: Array) -> Array:
    # BLAS rounds a row differently when other rows come or go, and a hub could amplify that with ties.
    return np.asarray(np.einsum("ij,kj->ik", points, weights.astype(np.float64)))


def _prior_logits(examples: Examples, received: Arrays) -> Array | float:
    if _VECTORS not in received:
        return 0
    return USUAL_SCALE * _logits(examples.features.astype(np.float64), received[_VECTORS])


def _residuals(logits: Array, labels: Array) -> Array:
    return normalised(np.eye(logits.shape[1])[labels] - softmax(logits, axis=1), _RESIDUAL_CLIP)


def _radius(state: Arrays) -> float:
    """What stands for an offset's length once the head is linear.

    The temperature makes up for a factor, but not beside a prior. There it is that of the half that is read.
    """
    return math.sqrt(max(state["spread"][0], _LEAST_SPREAD) / (2 if _VECTORS in state else 1))


def _sum_features(examples: Examples, received: Arrays) -> Arrays:
    total = math.sqrt(1 - _COUNT_SCALE**2) * examples.weights @ normalised(examples.features.astype(float), 1)
    return {"sum": total, "count": np.array([_COUNT_SCALE * examples.weights.sum()])}


def _centre(plan: Plan, state: Arrays, total: Arrays) -> Arrays:
    count = max(total["count"][0] / _COUNT_SCALE, 1)
    centre = normalised(total["sum"][None] / math.sqrt(1 - _COUNT_SCALE**2) / count, 1)[0]
    zeros = np.zeros(head_shape(plan), np.float32)
    return {
        "centre": centre.astype(np.float32),
        "weights": zeros,
        "pull": np.zeros(1),
        "pulled_weights": zeros,
        "centre count": total["count"],
    }


def _sum_distances(examples: Examples, received: Arrays) -> Arrays:
    return _summed(examples, distance=[_distances(examples, received) - 1])


def _spread(state: Arrays, total: Arrays) -> Arrays:
    """The mean squared distance from the centre."""
    return {
        "spread": np.maximum(_means(total)["distance"] + 1, _LEAST_SPREAD),
        "spread count": total["count"],
    }


def _gradient(examples: Examples, received: Arrays) -> Arrays:
    points = directions(examples, received)
    logits = _logits(points, received["weights"]) + _prior_logits(examples, received)
    return {"gradient": (_residuals(logits, examples.labels).T * examples.weights) @ points}


def _step(length: float, state: Arrays, total: Arrays) -> Arrays:
    rate = length / max(float(np.linalg.norm(total["gradient"])), 1e-9)
    pull = state["pull"] + rate
    pulled = state["pulled_weights"] + (state["weights"] - state["pulled_weights"]) * rate / pull
    weights = (state["weights"] + rate * total["gradient"]).astype(np.float32)
    return {"weights": weights, "pull": pull, "pulled_weights": pulled.astype(np.float32)}


def logits_without_own_pull(plan: Plan, examples: Examples, received: Arrays) -> Array:
    """Of training photos. With the unit `photo`, they are roughly those that held-out photos would get."""
    points, offsets = directions(examples, received), _offsets(examples, received)
    logits, prior = _logits(points, received["weights"]), _prior_logits(examples, received)
    if plan.privacy_unit == "photo":
        # To first order, this is what each photograph added to its own logits over all the steps.
        residuals = _residuals(_logits(points, received["pulled_weights"]) + prior, examples.labels)
        logits -= _LASTING_PULL * (received["pull"] * residuals)
    return np.asarray(logits * (np.linalg.norm(offsets, axis=1, keepdims=True) / _radius(received)) + prior)


def _check(plan: Plan, examples: Examples, received: Arrays) -> Arrays:
    """Scores on the training photos: noise would drown those of a held-out part."""
    logits, spread = (
        logits_without_own_pull(plan, examples, received),
        max(received["spread"][0], _LEAST_SPREAD),
    )
    confidence = [softmax(logits / temperature, axis=1).max(axis=1) for temperature in _TEMPERATURES]
    return _summed(
        examples,
        right=[2.0 * (logits.argmax(axis=1) == examples.labels) - 1],
        confidence=[2 * each - 1 for each in confidence],
        deviation=[2 * np.abs(_distances(examples, received) - spread) / _MOST_DEVIATION - 1],
    )


def _distances(examples: Examples, received: Arrays) -> Array:
    return np.asarray(np.square(examples.features.astype(float) - received["centre"]).sum(axis=1))


def _summed(examples: Examples, **columns: list[Array]) -> Arrays:
    """Columns clipped to -1..1, and a count, all scaled so that a file's row is no longer than 1."""
    columns["count"] = [np.ones(len(examples))]
    scale = math.sqrt(sum(map(len, columns.values())))
    return {name: np.clip(column, -1, 1) @ examples.weights / scale for name, column in columns.items()}


def _means(total: Arrays) -> Arrays:
    return {name: np.clip(value / max(total["count"][0], 1e-3), -1, 1) for name, value in total.items()}


def _finish(state: Arrays, total: Arrays) -> Arrays:
    means = _means(total)
    # The temperature at which the mean confidence equals the accuracy.
    confidence = np.minimum.accumulate(means["confidence"])
    temperature = 2 ** np.interp(means["right"][0], confidence[::-1], np.log2(_TEMPERATURES[::-1]))
    centre, spread = state["centre"], state["spread"][0]
    deviation = max((means["deviation"][0] + 1) / 2 * _MOST_DEVIATION, spread / 10)
    ood_threshold = spread + _OOD_DEVIATIONS * deviation
    weights = np.zeros((len(state["weights"]), len(centre)), np.float32)
    weights[:, : state["weights"].shape[1]] = state["weights"] / _radius(state)
    centres = np.tile(centre, (len(weights), 1))
    if prior := prior_in(state):
        prior = replace(prior, counts=np.full(len(weights), PLENTY), scale=USUAL_SCALE / temperature)
    head = Head(weights, -weights @ centre, centres, float(temperature), float(ood_threshold), prior=prior)
    statistics, settings = _as_prior(head, spread)
    return {
        **add_prefix(HEAD, head.arrays()),
        **add_prefix(STATISTICS, statistics.arrays()),
        **settings_arrays(settings),
        ESTIMATE: np.array([total["right"][0], total["count"][0]]),
    }


def _as_prior(head: Head, spread: float) -> tuple[Statistics, Settings]:
    """Gaussians that decide much as the head does, so that a farm can make its personal model."""
    weights = head.weights.astype(float) - head.weights.mean(axis=0)
    stretch = math.sqrt(_BETWEEN_CLASSES * spread / max(np.square(weights).sum(axis=1).mean(), 1e-12))
    variance = (1 - _BETWEEN_CLASSES) * spread / weights.shape[1]
    counts = np.full(len(weights), 10.0)
    gaussians = Gaussians(counts, head.centres + stretch * weights, variance * np.eye(weights.shape[1]))
    settings = Settings(0.5, head.temperature * stretch / variance, head.ood_threshold, head.prior)
    return Statistics.from_gaussians(gaussians), settings
