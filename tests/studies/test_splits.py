from dataclasses import replace

import made
import numpy as np
import pytest

from leafcoop.data.dataset import Dataset
from leafcoop.studies.rice.splits import across_farms, for_tuning, split
from leafcoop.tasks import task_named


@pytest.fixture
def dataset():
    """`big` has 60 photographs twice over, and `small` a third copy of 15 of them."""
    rows = np.concatenate([np.arange(60), np.arange(60), np.arange(15)])
    everyone = replace(made.examples(60)[rows], paths=np.arange(135), contents=np.arange(135))
    return Dataset(
        everyone.reweighted(),
        {"big": slice(0, 120), "small": slice(120, 135)},
        [],
        False,
        task_named("classes"),
    )


@pytest.mark.parametrize("by", ["file", "photograph"])
def test_each_file_is_tested_once(dataset, by):
    assert (sum(split(dataset, by, fold).everyone.folds == 0 for fold in range(5)) == 1).all()


@pytest.mark.parametrize(("by", "leaks"), [("file", True), ("photograph", False)])
def test_copies_leak_only_by_file(dataset, by, leaks):
    test, photographs = split(dataset, by, 2).everyone.folds == 0, dataset.everyone.photographs
    assert np.isin(photographs[test], photographs[~test]).any() == leaks


def test_folds_are_stratified_by_farm_and_class(dataset):
    for own in split(dataset, "file", 0).farms.values():
        assert (own.weights == 1).all()
        for label in range(3):
            assert np.ptp(np.bincount(own.folds[own.labels == label], minlength=5)) <= 1


def test_tuning_scores_the_next_fold_and_has_no_test_photo(dataset):
    outer = split(dataset, "photograph", 4)
    inner, outer = for_tuning(outer).everyone, outer.everyone
    assert set(inner.paths) == set(outer.paths[outer.folds != 0])
    assert set(inner.paths[inner.folds == 0]) == set(outer.paths[outer.folds == 1])


@pytest.mark.parametrize(("by", "leaks"), [("file", True), ("photograph", False)])
def test_other_farms_are_scored_whole(dataset, by, leaks):
    farms = across_farms(split(dataset, by, 0), ["big"]).farms
    assert farms["small"].folds.tolist() == [0] * 15
    assert farms["big"].folds.all()
    assert (dataset.everyone.photographs[farms["big"].paths] < 15).any() == leaks
