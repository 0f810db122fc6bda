"""The distance L from two sums: the test site's class sums, then the other farms' distances to its means.

Every farm is in both sums, and sends zeros in the one that is not its own. So the test site's masks and noise
are shared like any other's, and the second sum cannot be made without its consent.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from leafcoop.config import Recipe
from leafcoop.data.examples import Examples
from leafcoop.domain_gap.distance import class_sums, distances_to, mean_rows
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import Plan
from leafcoop.federation.round import Round
from leafcoop.federation.schedule import RoundSchedule, with_noise
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.ledger import MEANS_OF
from leafcoop.sums import Array, Arrays, normalised
from leafcoop.tasks import task_named

GAP = "gap"
"""Stands in a plan, and among a policy's `methods`, where a training run has its method."""
LEAST_PHOTOGRAPHS = 10
DISTANCE, TRAINING_COUNTS, TEST_COUNTS = "distance", "training counts", "test counts"
DEVIATIONS = "deviations"
"""Of the noise in each round's sum. A hub with noise starts with it in its state."""

_FIXED_POINT_SCALE = 2.0**24
_COUNT_SCALE = 0.3
_VALUE_SCALE = math.sqrt(1 - _COUNT_SCALE**2)
_MARGIN = 0.15
"""Room for the gap itself: how far a distance may differ from the test site's own, as a root mean square."""


def at_test_site(examples: Examples, classes: int) -> Examples:
    """Its classes are numbered after the training classes, which is how a farm step knows its role."""
    return replace(examples, labels=examples.labels + classes)


def gap_plan(classes: int, features: int, test_site: str) -> Plan:
    return Plan(method=GAP, classes=classes, features=features, test_site=test_site)


def gap_schedule(plan: Plan, privacy: PrivacyConfig) -> RoundSchedule:
    plan = plan.model_copy(update={"privacy_unit": privacy.unit})
    if plan.test_site is None or plan.privacy_unit == "farm":
        raise LeafcoopError("`gap` needs a test site, and its noise can protect only a photograph.")
    if not task_named(plan.task).per_photo or plan.recipe != Recipe():
        raise LeafcoopError("The gap measure is for folders of classes, and trains nothing.")
    return RoundSchedule(plan, privacy, *with_noise(_rounds(plan, plan.test_site), privacy))


def _rounds(plan: Plan, test_site: str) -> list[Round]:
    count, name = (plan.classes,), MEANS_OF + test_site
    means = {"means": (plan.classes, plan.features)}
    first, second = {"sums": means["means"], "counts": count}, {"sums": count * 2, "counts": count}
    if not plan.privacy_unit:
        return [
            Round(name, {}, partial(_sum_features, plan.classes), first, _means),
            Round("distances", means, _sum_distances, second, _distance),
        ]
    reads = {**means, "excess": count, "expected": count, "limit": (1,)}
    return [
        Round(name, {}, partial(_clipped_features, plan.classes), first, _noisy_means, "sums", 0.4),
        Round("distances", reads, _clipped_distances, second, _noisy_distance, "sums", 0.6),
    ]


def _training_and_test(examples: Examples, classes: int) -> tuple[Examples, Examples]:
    tested = examples[examples.labels >= classes]
    return examples[examples.labels < classes], replace(tested, labels=tested.labels - classes)


def _sum_features(classes: int, examples: Examples, received: Arrays) -> Arrays:
    """Rounded so that fixed point changes no bit, and the test site can work out what the hub must send."""
    _, test = _training_and_test(examples, classes)
    sums = {"sums": class_sums(test, test.features, classes), "counts": test.by_class(classes)}
    return {name: np.rint(array * _FIXED_POINT_SCALE) / _FIXED_POINT_SCALE for name, array in sums.items()}


def _means(state: Arrays, total: Arrays) -> Arrays:
    return {"means": np.nan_to_num(mean_rows(total["sums"], total["counts"])), TEST_COUNTS: total["counts"]}


def _sum_distances(examples: Examples, received: Arrays) -> Arrays:
    classes = len(means := received["means"])
    training, test = _training_and_test(examples, classes)
    # A hub that chose the points could probe the other farms' photos with them.
    if len(test) and not np.array_equal(means, _means({}, _sum_features(classes, examples, {}))["means"]):
        raise LeafcoopError("The hub asks for distances to points that are not this farm's class means.")
    sums = class_sums(training, distances_to(means, training), classes)
    return {"sums": sums, "counts": training.by_class(classes)}


def _distance(state: Arrays, total: Arrays) -> Arrays:
    distance = np.where(state[TEST_COUNTS] > 0, mean_rows(total["sums"], total["counts"]), np.nan)
    return {DISTANCE: distance, TRAINING_COUNTS: total["counts"]}


def _clipped_sums(examples: Examples, rows: Array, limit: float, classes: int) -> Arrays:
    """Each file adds a vector no longer than its weight: its row, clipped to `limit`, and its count."""
    sums = class_sums(examples, normalised(rows, limit), classes)
    return {"sums": _VALUE_SCALE * sums, "counts": _COUNT_SCALE * examples.by_class(classes)}


def _unscaled(total: Arrays, deviation: float) -> tuple[Array, Array]:
    """Mean rows and counts. A class whose count could be noise alone is taken to be absent."""
    counts = total["counts"] / _COUNT_SCALE
    counts = np.where(counts >= max(3 * deviation / _COUNT_SCALE, 0.5), counts, 0)
    return mean_rows(total["sums"] / _VALUE_SCALE, counts), counts


def _clipped_features(classes: int, examples: Examples, received: Arrays) -> Arrays:
    _, test = _training_and_test(examples, classes)
    return _clipped_sums(test, test.features.astype(float), 1, classes)


def _noisy_means(state: Arrays, total: Arrays) -> Arrays:
    """Noise adds a known `excess` to every squared distance from a mean, which the farms take off again."""
    means, counts = _unscaled(total, deviation := state[DEVIATIONS][0])
    means, present = np.nan_to_num(means), counts > 0
    excess = present * means.shape[1] * np.square(deviation / _VALUE_SCALE / np.maximum(counts, 0.5))
    # Features have length 1, so the means give the distance at which the test site's own photos lie.
    products = means @ means.T - np.diag(excess)
    own = present * np.sqrt(np.clip(1 - 2 * products + np.diag(products), 0.01, 4))
    expected = (shares := counts / max(counts.sum(), 0.5)) @ own
    # An encoder that sets classes far apart needs a wider clip, or every class would look as near.
    limit = np.sqrt(max(present.sum(), 1) * _MARGIN**2 + 2 * shares @ np.square(own - expected).sum(axis=1))
    return {"means": means, "excess": excess, "expected": expected, "limit": limit[None], TEST_COUNTS: counts}


def _clipped_distances(examples: Examples, received: Arrays) -> Arrays:
    """Only the differences from `expected` are summed: they are small, so they need less noise."""
    classes = len(expected := received["expected"])
    training, _ = _training_and_test(examples, classes)
    squared = np.square(distances_to(received["means"], training)) - received["excess"]
    differences = (np.sqrt(np.maximum(squared, 0)) - expected) * (expected != 0)
    return _clipped_sums(training, differences, max(received["limit"][0], _MARGIN), classes)


def _noisy_distance(state: Arrays, total: Arrays) -> Arrays:
    differences, counts = _unscaled(total, state[DEVIATIONS][1])
    distance = np.clip(state["expected"] + differences * state["limit"], 0, 2)
    return {DISTANCE: np.where(state[TEST_COUNTS] > 0, distance, np.nan), TRAINING_COUNTS: counts}
