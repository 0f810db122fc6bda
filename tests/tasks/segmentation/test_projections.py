import numpy as np
import pytest

from leafcoop.tasks.segmentation import projections


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return 3 + random.normal(size=(4000, 6)) @ random.normal(size=(6, 6))


def distribution(rows):
    padded = np.pad(rows, ((0, 0), (0, 1)), constant_values=0.3)
    return projections.mean_and_covariance(padded.T @ padded, 0.3)


def test_components_are_centred_uncorrelated_and_unmoved_by_rounding(rows):
    found = projections.principal_components(*distribution(rows), 4)
    scores = rows @ found[:, :-1].T + found[:, -1]
    assert scores.T @ scores / len(rows) == pytest.approx(np.eye(4) / 4, abs=1e-9)
    for seed in range(10):
        rounded = rows + np.random.default_rng(seed).normal(0, 1e-5, rows.shape)
        assert projections.principal_components(*distribution(rounded), 4) == pytest.approx(found, abs=1e-4)


def test_new_random_features_read_only_what_the_head_depends_on(rows):
    projection, fine = projections.random_projection(50, 6), np.zeros((2, 6 + 50 + 1))
    projection[:25, 2:-1] = 0
    fine[:, 6:31] = np.random.default_rng(1).normal(size=(2, 25))
    found = projections.aligned_projection(projection, fine, *distribution(rows))
    assert np.abs(found[:, 2:-1]).max() < 1e-3
    assert (rows @ found[:, :-1].T).std(axis=0) == pytest.approx(1)
