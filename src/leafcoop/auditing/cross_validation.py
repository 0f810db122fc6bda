"""Label errors and background shortcuts, from LDA's out-of-fold predictions. Copies share a fold."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import bdtrc, softmax

from leafcoop.auditing.inventory import Inventory
from leafcoop.auditing.results import Background, Suspect
from leafcoop.data.decisions import WRONG_LABEL
from leafcoop.data.examples import FOLDS, Examples
from leafcoop.model.doubts import Doubt
from leafcoop.sums import Array
from leafcoop.tasks.classification.calibration import calibration_sums, choose_settings
from leafcoop.tasks.classification.doubts import doubts_among
from leafcoop.tasks.classification.lda import Statistics

_SHRINKAGES = (0.1, 0.5)
_LEAST_TO_JUDGE = 5  # photographs of a class
_MOST_CLASSES = 500  # as in training
_SUSPECT_ODDS = 20  # for another class, against the label
_LEAST_FOR_BACKGROUND = 20  # photographs
_BACKGROUND_GAIN = 0.15  # the share of the way from the baseline to 100%
_P_VALUE = 0.001
_FEATURES = 256


def find_suspects(inventory: Inventory) -> list[Suspect]:
    rows = _labelled(inventory, list(inventory.holdings))
    classes, labels = np.unique([inventory.labels[row] for row in rows], return_inverse=True)
    if len(classes) < 2:
        return []
    probabilities = _out_of_fold(inventory, rows, inventory.features[rows], labels)
    # Only the farm's own classes are suggested: another farm's may be the same class by another name.
    held = {farm: np.isin(classes, list(own)) for farm, own in inventory.holdings.items()}
    found = []
    for row, label, shares in zip(rows, labels, probabilities, strict=True):
        rivals = shares * held[inventory.farms[row]]
        is_checked = WRONG_LABEL in inventory.photos[row].checked
        if shares[label] > 0 and rivals.max() > _SUSPECT_ODDS * shares[label] and not is_checked:
            path, suggested = inventory.paths[row], str(classes[rivals.argmax()])
            found.append(Suspect(path, inventory.labels[row], float(shares[label]), suggested))
    return sorted(found, key=lambda suspect: suspect.probability)


def find_doubts(inventory: Inventory) -> list[Doubt]:
    """As `train` does, from one file of each photograph at each farm."""
    farms = {farm: _labelled_at(inventory, farm) for farm in inventory.holdings}
    rows = np.array([row for own in farms.values() for row in own], int)
    classes, labels = np.unique([inventory.labels[row] for row in rows], return_inverse=True)
    if len(farms) < 2 or not 2 <= len(classes) <= _MOST_CLASSES:
        return []
    photographs, paths = inventory.photographs[rows], np.array(inventory.paths, object)[rows]
    weights = 1 / np.bincount(photographs)[photographs]
    everyone = Examples(
        paths, inventory.features[rows], labels, photographs, rows, weights, inventory.folds[rows]
    )
    edges = pairwise(np.cumsum([0, *map(len, farms.values())]).tolist())
    parts = {farm: slice(*ends) for farm, ends in zip(farms, edges, strict=True)}
    return doubts_among(everyone, parts, classes.tolist())


def _labelled_at(inventory: Inventory, farm: str) -> list[int]:
    return [row for label, held in inventory.holdings[farm].items() if label for row in held.values()]


def check_backgrounds(inventory: Inventory) -> list[Background]:
    """Whether corners predict labels (a binomial test): by farm, and pooled, where they may show the farm."""
    farms = list(inventory.holdings)
    scopes: list[str | None] = [*farms, None] if farms[1:] else [*farms]
    found = []
    for farm in scopes:
        rows = _labelled(inventory, farms if farm is None else [farm])
        classes, labels = np.unique([inventory.labels[row] for row in rows], return_inverse=True)
        if len(classes) < 2 or len(rows) < _LEAST_FOR_BACKGROUND:
            continue
        probabilities = _out_of_fold(inventory, rows, _fourier(inventory.thumbnails.corners[rows]), labels)
        right = int((probabilities.argmax(axis=1) == labels).sum())
        accuracy, baseline = right / len(rows), int(np.bincount(labels).max()) / len(rows)
        significant = bdtrc(right - 1, len(rows), baseline) < _P_VALUE
        large = accuracy - baseline >= _BACKGROUND_GAIN * (1 - baseline)
        found.append(Background(farm, len(rows), accuracy, baseline, bool(significant and large)))
    return found


def _labelled(inventory: Inventory, farms: Sequence[str]) -> list[int]:
    """One row for each photograph under each of its labels, in the classes that are large enough to judge."""
    rows: dict[tuple[str, int], int] = {}
    for farm in farms:
        for label, held in inventory.holdings[farm].items():
            for photograph, row in held.items() if label else ():
                rows.setdefault((label, photograph), row)
    sizes = Counter(label for label, _ in rows)
    judged = {label for label, size in sizes.most_common(_MOST_CLASSES) if size >= _LEAST_TO_JUDGE}
    return sorted(row for (label, _), row in rows.items() if label in judged)


def _fourier(corners: Array) -> Array:
    """Random Fourier features, with which a linear head can learn that a class has two backgrounds."""
    standard = (corners - corners.mean(axis=0)) / (corners.std(axis=0) + 0.1)
    angles = standard @ np.random.default_rng(0).normal(0, 0.3, (corners.shape[1], _FEATURES // 2))
    return np.asarray(np.hstack([np.cos(angles), np.sin(angles)]) / np.sqrt(_FEATURES // 2), np.float32)


def _out_of_fold(inventory: Inventory, rows: list[int], features: Array, labels: Array) -> Array:
    """[row, class]: calibrated probabilities, which are 0 only for a class that the other folds lack."""
    photographs, classes = inventory.photographs[rows], int(labels.max()) + 1
    weights = 1 / np.bincount(photographs)[photographs]
    folds, numbers = inventory.folds[rows], np.array(rows)
    examples = Examples(numbers, features, labels, photographs, numbers, weights, folds)
    statistics = Statistics.of(examples, classes)
    heads = [list(map(statistics.gaussians(without=fold).head, _SHRINKAGES)) for fold in range(FOLDS)]
    probabilities = np.zeros((len(rows), classes))
    if settings := choose_settings(calibration_sums(examples, heads), _SHRINKAGES):
        for fold, candidates in enumerate(heads):
            head = candidates[_SHRINKAGES.index(settings.shrinkage)]
            if head.known.any():
                shares = softmax(head.logits(features[folds == fold]) / settings.temperature, axis=1)
                probabilities[folds == fold] = np.maximum(shares, 1e-300) * head.known
    return probabilities
