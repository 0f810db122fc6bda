from dataclasses import replace

import made
import numpy as np
import pytest

from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.own_noise import clipped_sums, noised_statistics

PUBLISHED = Statistics.of(made.examples(300, seed=1), 4, folds=1).gaussians()


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6, 1e200])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_file_moves_the_release_by_at_most_its_weight_whatever_the_model(scale):
    random, own = np.random.default_rng(0), made.examples(20)
    own = replace(own, weights=random.uniform(size=20))
    given = scale * random.normal(size=(3, 12)), scale * random.normal(size=(5, 12)), 2.0
    for row in range(20):
        change = clipped_sums(own, *given) - clipped_sums(own[np.arange(20) != row], *given)
        assert np.linalg.norm(change) <= own.weights[row] + 1e-9


def test_the_sums_depend_on_the_photos_only_through_the_release(monkeypatch):
    results = []
    monkeypatch.setattr("leafcoop.privacy.fixed_point.discrete_gaussian", lambda scale, count: 0)
    monkeypatch.setattr(
        "leafcoop.tasks.classification.own_noise.clipped_sums", lambda *_: np.full((4, 13), 5.0)
    )
    results = [
        noised_statistics(made.examples(9 + seed, seed=seed), PUBLISHED, 1).arrays() for seed in (0, 1)
    ]
    assert all(np.array_equal(results[0][name], results[1][name]) for name in results[0])


def test_many_photos_move_the_means_and_none_leave_them(seeded_noise):
    own = made.examples(900, seed=2)
    own = replace(own, features=own.features + 0.03)
    sent, true = noised_statistics(own, PUBLISHED, 1), Statistics.of(own, 4, folds=1).gaussians()
    errors = [np.linalg.norm((each.means - true.means)[:3]) for each in (sent.gaussians(), PUBLISHED)]
    assert 0 < errors[0] < errors[1] / 2
    assert sent.counts[0] == pytest.approx([290, 290, 290, 0], abs=25)
    assert noised_statistics(own[:0], PUBLISHED, 1).counts.sum() < 3
