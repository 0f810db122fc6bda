from dataclasses import replace

import made
import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support

from leafcoop.model.diagnosis import Predictions
from leafcoop.model.scores import confusion_counts, score


def scored(examples, diagnoses, confidence=0.9):
    shares = np.where(np.eye(5)[diagnoses], confidence, (1 - confidence) / 4)
    return score(confusion_counts(examples, Predictions(shares, np.zeros(len(shares), bool))), "abcde")


def guesses(examples, seed):
    random = np.random.default_rng(seed)
    return np.where(
        random.random(len(examples)) < 0.6, examples.labels, random.integers(5, size=len(examples))
    )


@pytest.mark.parametrize("seed", range(3))
def test_scores_agree_with_scikit_learn_and_scipy(seed):
    examples = made.examples(200, classes=4, seed=seed)
    examples = examples[examples.labels >= examples.folds - 1]
    diagnoses = guesses(examples, seed)
    scores = scored(examples, diagnoses)
    for how in ("macro", "weighted"):
        expected = precision_recall_fscore_support(examples.labels, diagnoses, labels=range(4), average=how)
        ours = [getattr(scores, f"{how}_{what}") for what in ("precision", "recall", "f1")]
        assert ours == pytest.approx(expected[:3])
    each = precision_recall_fscore_support(examples.labels, diagnoses, labels=[1])
    b = scores.classes["b"]
    assert (b.precision, b.recall, b.f1, b.photos) == pytest.approx([value[0] for value in each])
    exact = binomtest((diagnoses == examples.labels).sum(), len(examples)).proportion_ci(method="wilson")
    assert scores.intervals["accuracy"] == pytest.approx(exact)
    assert scores.calibration_error == pytest.approx(abs(0.9 - scores.accuracy))


def test_copies_do_not_narrow_an_interval():
    examples = made.examples(60)
    diagnoses, tenfold = guesses(examples, 0), np.repeat(np.arange(60), 10)
    once, copied = scored(examples, diagnoses), scored(examples[tenfold].reweighted(), diagnoses[tenfold])
    assert (copied.photos, copied.photographs) == (600, 60)
    for name, interval in once.intervals.items():
        assert copied.intervals[name] == pytest.approx(interval, abs=0.01)


def test_accuracy_counts_files_and_photograph_accuracy_counts_photographs():
    examples = replace(made.examples(4), labels=np.zeros(4, int), photographs=np.array([0, 0, 0, 1]))
    scores = scored(examples.reweighted(), np.array([0, 0, 0, 1]))
    assert (scores.accuracy, scores.photograph_accuracy) == pytest.approx((0.75, 0.5))
    assert scores.confusion == {"a": {"a": 3, "b": 1}}


def test_the_interval_of_macro_f1_covers_the_truth():
    population = made.examples(50_000, classes=5)
    diagnoses = guesses(population, 0)
    truth = scored(population, diagnoses).macro_f1
    samples = np.arange(40 * 150).reshape(40, -1)
    intervals = np.array(
        [scored(population[rows], diagnoses[rows]).intervals["macro_f1"] for rows in samples]
    )
    assert ((intervals[:, 0] < truth) & (truth < intervals[:, 1])).mean() >= 0.85
    assert np.ptp(intervals, axis=1).max() < 0.2


def test_a_perfect_score_on_few_photos_is_not_certain():
    examples = made.examples(9)
    scores = scored(examples, examples.labels)
    assert all(low < 0.95 and high == 1 for low, high in scores.intervals.values())
