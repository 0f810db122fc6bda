"""The estimates and the alarms, on counts whose truth is known."""

import numpy as np
import pytest
from scipy.stats import beta

from leafcoop.data.labels import Labels
from leafcoop.scouting.findings import is_healthy
from leafcoop.scouting.rises import find_rises
from leafcoop.scouting.shares import estimate_shares, without_negatives

CHANCES = np.array([[0.6, 0.3, 0.1], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]])
ALL = np.ones(3, bool)


def test_many_photos_give_the_inverse_of_the_confusions():
    shares = np.array([[0.8, 0.1, 0.1], [0.2, 0.5, 0.3]])
    found = estimate_shares(1e5 * shares @ CHANCES, 1e6 * CHANCES)
    np.testing.assert_allclose(found.share, shares, atol=0.005)


def test_intervals_widen_with_doubt_of_the_confusions_and_with_noise():
    answers = np.array([[400.0, 400, 200]])
    sure, doubtful, noised = (
        estimate_shares(answers, worth * CHANCES, noise) for worth, noise in [(1e5, 0), (20, 0), (1e5, 60)]
    )
    for wide in (doubtful, noised):
        assert (wide.high - wide.low > 1.5 * (sure.high - sure.low)).all()


def test_without_confusions_the_answers_are_counted_and_an_unseen_class_is_not_ruled_out():
    found = estimate_shares(np.array([[4.0, 16, 0]]), None)
    assert found.share.tolist() == [[0.2, 0.8, 0]]
    assert (found.low[0, 2], found.high[0, 2]) == (0, pytest.approx(beta.ppf(0.95, 0.5, 20.5), abs=0.01))


@pytest.mark.parametrize("noise", [0, 4])
def test_intervals_hold_the_true_share_though_the_confusions_come_from_few_photos(noise):
    random, held = np.random.default_rng(0), []
    for _ in range(30):
        shares, measured = random.dirichlet(np.ones(3), 3), random.multinomial(25, CHANCES)
        answers = random.normal(random.multinomial(80, shares @ CHANCES), noise)
        found = estimate_shares(answers, measured + 0.2, noise)
        held.append((found.low <= shares) & (shares <= found.high))
    assert 0.85 <= np.mean(held) < 0.99


def test_noised_counts_keep_their_total():
    assert without_negatives(np.array([[9.0, -3, 4]]), np.array([[10]])).tolist() == [[7.5, 0, 2.5]]


@pytest.mark.parametrize("noise", [0, 5])
def test_flat_series_seldom_raise_an_alarm(noise):
    random, alarms = np.random.default_rng(1), 0
    for _ in range(100):
        answers = random.normal(random.multinomial(60, random.dirichlet(np.ones(3)), 5), noise)
        alarms += bool(find_rises(range(5), answers, ALL, None, noise))
    assert alarms <= 5


def test_a_rise_is_told_once_and_not_for_the_class_that_it_is_mistaken_for():
    chances = np.array([[0.6, 0.4, 0], [0, 1, 0], [0, 0, 1]])
    shares = np.array([[0.1, 0.1, 0.8]] * 3 + [[0.8, 0.1, 0.1]] * 4)
    answers = np.rint(200 * shares @ chances)
    assert {step.column for step, *_ in find_rises(range(7), answers, ALL, None)} == {0, 1}
    [(step, before, after)] = find_rises(range(7), answers, ALL, 100 * chances + 0.1)
    assert (step.column, step.after) == (0, (3,))
    assert (before, after) == pytest.approx((0.1, 0.8), abs=0.03)


def test_a_slow_rise_is_found_and_last_seasons_weeks_are_no_baseline():
    answers = np.array([[10.0, 40, 0]] * 5 + [[19, 31, 0]] * 3)
    [(step, *_)] = find_rises(range(8), answers, ALL, None)
    assert (step.column, step.after) == (0, (5, 6, 7))
    assert not find_rises([0, 1, 2, 3, 4, 40, 41, 42], answers, ALL, None)


def test_healthy_classes_are_known_by_name_or_description():
    labels = Labels(classes={"Tomato leaf": ()}, descriptions={"Tomato leaf": ("healthy tomato leaf",)})
    names = ["Corn___healthy", "RiceHealthy", "Tomato leaf", "unhealthy", "not healthy", "leaf blast"]
    assert [is_healthy(name, labels) for name in names] == [True] * 3 + [False] * 3
