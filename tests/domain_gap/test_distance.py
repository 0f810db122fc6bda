"""The paper's equations, against a case small enough to work by hand.

Training: a = {(0, 0), (6, 0)} and b = {(3, 4), (3, 8)}. Test: a = {(2, 0), (4, 0)} and b = {(3, 3), (3, 5)},
so the test means are (3, 0) and (3, 4).

    L[a, a] = (3 + 3) / 2 = 3    L[a, b] = (5 + 5) / 2 = 5
    L[b, a] = (4 + 8) / 2 = 6    L[b, b] = (0 + 4) / 2 = 2

At α = ln 2, exp(-αL) is 1/8 and 1/64 for test class a, and 1/32 and 1/4 for b.
"""

import math

import made
import numpy as np
import pytest
from numpy.testing import assert_allclose

from leafcoop.data.examples import Examples
from leafcoop.domain_gap import distance
from leafcoop.domain_gap.findings import agreement, describe

NAN = math.nan
L = np.array([[3.0, 5], [6, 2]])
S = np.array([[8, 1], [1, 8]]) / 9


def points(*classes):
    features = np.array([point for each in classes for point in each], np.float32)
    labels = np.array([at for at, each in enumerate(classes) for _ in each])
    numbers = np.arange(len(labels))
    return Examples(numbers, features, labels, numbers, numbers, np.ones(len(labels)), numbers)


TRAINING = points([(0, 0), (6, 0)], [(3, 4), (3, 8)])
TEST = points([(2, 0), (4, 0)], [(3, 3), (3, 5)])


def test_distance_is_the_mean_of_distances_to_the_test_mean():
    assert_allclose(distance.distance(TRAINING, TEST, 2), L)


def test_similarity_is_shared_out_over_training_classes():
    assert_allclose(distance.similarity(L, math.log(2)), S)
    assert_allclose(
        distance.similarity(np.array([[1.0, 1], [2, 3]]), math.log(2)), [[2 / 3, 4 / 5], [1 / 3, 1 / 5]]
    )


def test_r_for_a_classifier_that_makes_no_mistake():
    r, by_class = distance.correlation(S, np.eye(2))
    assert_allclose([r, *by_class], 8 / math.sqrt(65))


def test_r_when_p_is_not_symmetric():
    """Test class a is always taken for a, and so is half of b. S says 3/4 and 1/2.

    The products add up to 3/4 + 1/4 + 1/4, |S|² = 9/8 and |P|² = 3/2. Without transposing they would be 1/8
    less, since S[b, a] = 1/4 would meet P[b, a] = 1/2.
    """
    similarity, confusion = np.array([[3 / 4, 1 / 2], [1 / 4, 1 / 2]]), np.array([[1, 0], [1 / 2, 1 / 2]])
    r, by_class = distance.correlation(similarity, confusion)
    assert r == pytest.approx(5 / 4 / math.sqrt(9 / 8 * 3 / 2))
    assert_allclose(by_class, [3 / math.sqrt(10), 1])


def test_from_points_and_diagnoses_to_r_and_its_baselines():
    """With that P and the S above, the products add up to 8/9 + 1/18 + 8/18, and |S|² = 130/81."""
    confusion = distance.confusion(TEST, np.array([[1, 0], [1, 0], [1, 0], [0, 1]]), np.ones(2, bool))
    assert_allclose(confusion, [[1, 0], [1 / 2, 1 / 2]])
    found = agreement("ab", distance.distance(TRAINING, TEST, 2), confusion, math.log(2), independent=True)
    assert found.r == pytest.approx(25 / 18 / math.sqrt(130 / 81 * 3 / 2))
    assert (found.uniform, found.identity) == pytest.approx((1 / math.sqrt(3 / 2), 3 / 2 / math.sqrt(3)))
    assert (found.by_class["b"].r, found.by_class["b"].uniform) == pytest.approx((9 / math.sqrt(130), 1))
    assert dict(found.by_alpha)[math.log(2)] == found.r
    assert dict(found.by_alpha)[1000] == pytest.approx(found.identity)


def test_a_classifier_chooses_only_among_the_classes_allowed():
    confusion = distance.confusion(TEST, np.array([[1, 2, 9]] * 4), np.array([True, True, False]))
    assert_allclose(confusion, [[0, 1, 0], [0, 1, 0], [NAN] * 3])


def test_alpha_is_one_over_the_deviation_within_columns():
    assert distance.choose_alpha(L) == pytest.approx(1 / 1.5)
    assert distance.choose_alpha(np.array([[0.3, 0.4]])) == 1


def test_classes_that_one_side_lacks():
    training, test = points([(0, 0)], [(3, 4)], []), points([(0, 0)], [], [(3, 0)])
    distances = distance.distance(training, test, 3)
    assert_allclose(distances, [[0, NAN, 3], [5, NAN, 4], [NAN] * 3])
    expected = [[32 / 33, NAN, 2 / 3], [1 / 33, NAN, 1 / 3], [NAN] * 3]
    assert_allclose(distance.similarity(distances, math.log(2)), expected)
    assert_allclose(distance.baselines(distances)[1], [[1, NAN, 1 / 2], [0, NAN, 1 / 2], [NAN] * 3])


def test_farm_by_farm_is_the_mean_of_the_diagonal_over_common_classes():
    only_a, only_c = points([(3, 4)]), points([], [], [(0, 0)])
    expected = [[2.5, 2.5, 5, NAN], [1.5, 1, math.sqrt(17), NAN], [4, 4, 0, NAN], [NAN, NAN, NAN, 0]]
    assert_allclose(distance.between_farms([TRAINING, TEST, only_a, only_c], 3), expected)


@pytest.mark.parametrize("seed", range(5))
def test_neither_copies_nor_order_nor_scale_change_s(seed):
    def similarity(training, test):
        alpha = distance.choose_alpha(distance.distance(training, training, 3))
        return distance.similarity(distance.distance(training, test, 3), alpha)

    def changed(examples):
        rows = np.concatenate([random.permutation(len(examples)), random.integers(len(examples), size=20)])
        copied = examples[rows].reweighted()
        copied.features[:] *= 8
        return copied

    random, sides = (
        np.random.default_rng(seed),
        [made.examples(30, seed=seed), made.examples(9, seed=seed + 9)],
    )
    assert_allclose(similarity(*map(changed, sides)), similarity(*sides), atol=1e-6)


def test_advice_puts_untrained_classes_first_and_then_those_with_most_photos_at_stake():
    distances = np.array([[1, 1, 1, 3, 2], [9, 2, 9, 9, 9], [9, 9, 2, 9, 1], [9, 9, 9, 2.5, 9], [NAN] * 5])
    names, counts = ["plain", "rare", "common", "near", "new"], (np.full(5, 9), np.array([9, 5, 50, 99, 1]))
    found = describe(names, distances, counts, 1, {}, alpha_from="given", training=[], test="x", encoder="")
    assert [(each.name, each.outlook, each.taken_for) for each in found.by_class] == [
        ("new", "untrained", "common"),
        ("common", "hard", "plain"),
        ("rare", "hard", "plain"),
        ("near", "close", "plain"),
        ("plain", "clear", "rare"),
    ]
    assert [line.split()[0] for line in found.advice[:4]] == ["new", "common", "rare", "near"]
    assert found.mean_distance == (1 + 2 + 2 + 2.5) / 4
