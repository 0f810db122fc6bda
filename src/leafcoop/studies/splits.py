"""Cross-validation splits. In what these return, fold 0 is scored and the other folds are trained on."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

import numpy as np

from leafcoop.data.dataset import Gathered, keeping
from leafcoop.data.examples import FOLDS
from leafcoop.sums import Array

Split = Literal["file", "photograph"]
SPLITS: tuple[Split, ...] = ("file", "photograph")


def split(gathered: Gathered, by: Split, fold: int) -> Gathered:
    """One of five folds, stratified by farm and class. By file, copies count as unrelated photos."""
    everyone = gathered.everyone
    if by == "file":
        own = np.arange(len(everyone))
        everyone = replace(everyone, photographs=own, contents=own, weights=np.ones(len(own)))
    _, first, photograph = np.unique(everyone.photographs, return_index=True, return_inverse=True)
    # A photograph at several farms is stratified with the last of them.
    farm = np.zeros(len(first), np.int64)
    for number, rows in enumerate(gathered.rows.values()):
        farm[photograph[rows]] = number
    order = np.lexsort((np.random.default_rng(0).random(len(first)), everyone.labels[first], farm))
    folds = (np.argsort(order) - fold) % FOLDS
    return _with_folds(replace(gathered, everyone=everyone), folds[photograph])


def for_tuning(gathered: Gathered) -> Gathered:
    """Without the test fold. The next fold is scored in its place."""
    rest = keeping(gathered, gathered.everyone.folds != 0)
    return _with_folds(rest, rest.everyone.folds - 1)


def across_farms(gathered: Gathered, trained_on: Collection[str]) -> Gathered:
    """Score all of the other farms, and train on no photograph that they hold, nor on the test fold."""
    everyone = gathered.everyone
    scored = np.ones(len(everyone), bool)
    for name in trained_on:
        scored[gathered.rows[name]] = False
    usable = (everyone.folds != 0) & ~np.isin(everyone.photographs, everyone.photographs[scored])
    return keeping(_with_folds(gathered, np.where(scored, 0, everyone.folds)), scored | usable)


def _with_folds(gathered: Gathered, folds: Array) -> Gathered:
    return replace(gathered, everyone=replace(gathered.everyone, folds=folds))
