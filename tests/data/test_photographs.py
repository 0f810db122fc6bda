import numpy as np
import pytest

from leafcoop.data.examples import assign_folds, weigh


def test_versions_share_a_photograph_and_exact_copies_share_a_version():
    weights = weigh(photographs=np.array([7, 7, 7, 2]), contents=np.array([0, 0, 1, 5]))
    assert weights.tolist() == [0.25, 0.25, 0.5, 1]


@pytest.mark.parametrize("seed", range(10))
def test_each_photograph_weighs_one_and_has_one_fold_whatever_else_is_held(seed):
    random = np.random.default_rng(seed)
    contents = random.integers(300, size=400)
    photographs, digests = contents // 4, [b"%d" % content for content in contents]
    assert np.bincount(photographs, weigh(photographs, contents))[photographs] == pytest.approx(1)
    folds = assign_folds(photographs, digests, seed)
    assert len(set(zip(photographs, folds, strict=True))) == len(set(photographs))
    assert set(folds) == set(range(5))
    rows = random.permutation(np.flatnonzero(photographs % 2))
    assert (assign_folds(photographs[rows] + 9, [digests[row] for row in rows], seed) == folds[rows]).all()
    assert (assign_folds(photographs, digests, seed + 1) != folds).any()
