"""The Discriminative Difficulty Distance, a function for each of its paper's equations.

L and S are [training class, test class], and P is [true class, diagnosis]. All share one list of classes, and
hold NaN for a class that a side lacks. Photographs weigh once, however many files they have.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from leafcoop.data.examples import Examples
from leafcoop.sums import Array

_AT_ONCE = 4096


def class_sums(examples: Examples, rows: Array, classes: int) -> Array:
    """The weighted sum of `rows`, one for each file, in each class."""
    sums = np.zeros((classes, rows.shape[1]))
    for start in range(0, len(rows), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        np.add.at(sums, examples.labels[part], rows[part] * examples.weights[part, None])
    return sums


def mean_rows(sums: Array, counts: Array) -> Array:
    return sums / np.where(counts > 0, counts, np.nan)[:, None]


def class_means(examples: Examples, classes: int) -> Array:
    return mean_rows(class_sums(examples, examples.features, classes), examples.by_class(classes))


def distances_to(means: Array, examples: Examples) -> Array:
    """[file, mean], Euclidean. No row depends on another, even in its last bits."""
    parts = np.split(examples.features, range(_AT_ONCE, len(examples), _AT_ONCE))
    return np.concatenate([cdist(part, means) for part in parts])


def distance(training: Examples, test: Examples, classes: int) -> Array:
    """L: the mean distance from the training photographs of class i to the mean of test class j."""
    each = distances_to(class_means(test, classes), training)
    return mean_rows(class_sums(training, each, classes), training.by_class(classes))


def held(matrix: Array) -> tuple[Array, Array]:
    """Which rows and which columns have values."""
    finite = np.isfinite(matrix)
    return np.asarray(finite.any(axis=1)), np.asarray(finite.any(axis=0))


def similarity(distances: Array, alpha: float) -> Array:
    """S: the softmax of -αL over the training classes."""
    result, cells = np.full(distances.shape, np.nan), np.ix_(*held(distances))
    result[cells] = softmax(-alpha * distances[cells], axis=0)
    return result


def choose_alpha(distances: Array) -> float:
    """One over the standard deviation within L's columns, so that S does not depend on the features' scale.

    Given the training photos' L against themselves, it owes nothing to the test photos.
    """
    deviation = float(np.sqrt(distances[np.ix_(*held(distances))].var(axis=0).mean()))
    return 1 / deviation if deviation > 1e-9 else 1.0


def confusion(test: Examples, logits: Array, among: Array) -> Array:
    """P, for a classifier that must choose `among` the classes marked so."""
    return confusion_of(test, np.where(among, logits, -np.inf).argmax(axis=1), len(among))


def confusion_of(test: Examples, diagnoses: Array, classes: int) -> Array:
    """P, from each file's diagnosis."""
    sums = np.zeros((classes, classes))
    np.add.at(sums, (test.labels, diagnoses), test.weights)
    return mean_rows(sums, sums.sum(axis=1))


def correlation(similarities: Array, confusions: Array) -> tuple[float, Array]:
    """R, overall and for each test class: the cosine similarity of S and P.

    S[i, j] and P[j, i] both say how far test class j is taken for i, so P is transposed.
    """
    ours, theirs = np.nan_to_num(similarities), np.nan_to_num(confusions).T
    products, lengths = (ours * theirs).sum(axis=0), np.linalg.norm([ours, theirs], axis=1)
    by_class = products / np.where(lengths.all(axis=0), lengths.prod(axis=0), np.nan)
    return float(products.sum() / np.linalg.norm(lengths, axis=1).prod()), by_class


def baselines(distances: Array) -> tuple[Array, Array]:
    """Two guesses at S that look at no photo: all classes alike, and each like itself alone.

    Both are uniform for a test class that training lacks.
    """
    uniform = similarity(distances, 0)
    same = np.where(np.isfinite(uniform), np.eye(len(uniform)), np.nan)
    return uniform, np.where(np.isfinite(np.diag(uniform)), same, uniform)


def between_farms(farms: list[Examples], classes: int) -> Array:
    """[training farm, test farm]: the mean of L's diagonal, over the classes that both hold."""
    sums, common = np.zeros((2, len(farms), len(farms)))
    for label in range(classes):
        parts = {at: farm[rows] for at, farm in enumerate(farms) if (rows := farm.labels == label).any()}
        means = np.array([np.average(part.features, 0, part.weights) for part in parts.values()])
        for at, part in parts.items():
            sums[at, list(parts)] += np.average(distances_to(means, part), 0, part.weights)
            common[at, list(parts)] += 1
    return sums / np.where(common > 0, common, np.nan)
