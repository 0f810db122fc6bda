from math import log10
from types import SimpleNamespace

import made
import pytest

from leafcoop.config import Recipe, TrainConfig, noise_from
from leafcoop.data.dataset import Dataset
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.run import train_dataset
from leafcoop.tasks import task_named
from leafcoop.training.search import search


def fedavg(seed=0, **recipe):
    return TrainConfig(
        method="fedavg", rounds=9, seed=seed, masking=False, recipe=Recipe(start="scratch", **recipe)
    )


class Peaked:
    """Training that is best at a rate of 0.05 and diverges above 0.3."""

    def __init__(self):
        self.tried = []

    def __call__(self, dataset, labels, encoder, config, compare):
        self.tried.append((encoder, config))
        if config.recipe.rate > 0.3:
            raise LeafcoopError("Diverged.")
        accuracy = 1 / (1 + abs(log10(config.recipe.rate / 0.05)))
        return SimpleNamespace(findings=SimpleNamespace(shared=SimpleNamespace(photograph_accuracy=accuracy)))


@pytest.fixture
def encoder(tiny_encoder):
    return find_encoder(tiny_encoder)


def test_trials_close_in_on_the_best_rate_and_outlive_divergence(encoder):
    train = Peaked()
    same, best = search(None, None, encoder, fedavg(), 40, train=train)
    rates = [config.recipe.lr for _, config in train.tried]
    assert (same, best.rounds, {config.rounds for _, config in train.tried}) == (encoder, 9, {3})
    assert rates[0] == 0.01
    assert max(rates) > 0.3
    assert best.recipe.lr == min(rates, key=lambda rate: abs(log10(rate / 0.05)))
    # Blind draws would put a quarter of them within a factor of 2.
    assert sum(0.025 < rate < 0.1 for rate in rates[20:]) > 10


def test_the_seed_decides_the_trials(encoder):
    first, again, other = (search(None, None, encoder, fedavg(seed), 6, train=Peaked()) for seed in (1, 1, 2))
    assert first == again
    assert first[1].recipe.lr != other[1].recipe.lr


def test_what_was_given_is_not_searched():
    train, given = Peaked(), find_encoder("untrained:adsnn-bo,width=0.25", size=32)
    search(None, None, given, fedavg(train="all", lr=0.02), 4, train=train)
    assert len({network.name for network, _ in train.tried}) == 4
    for network, config in train.tried:
        assert "width=0.25" in network.name
        assert (network.preprocessing.size, config.recipe.lr) == (32, 0.02)


def test_a_network_whose_features_are_used_keeps_its_settings():
    given = find_encoder("untrained:adsnn-bo", size=32)
    assert search(None, None, given, fedavg(), 4, train=Peaked())[0] == given


def test_the_choice_scores_best_in_real_training(encoder):
    dataset = Dataset(
        made.examples(200, spread=1.5),
        {"a": slice(0, 90), "b": slice(90, 200)},
        [],
        False,
        task_named("classes"),
    )
    labels, scores = Labels().covering(["x", "y", "z"]), {}

    def train(*arguments, compare):
        trained = train_dataset(*arguments, compare=compare)
        scores[arguments[3].recipe.lr] = trained.findings.shared.photograph_accuracy
        return trained

    _, best = search(dataset, labels, encoder, fedavg(), 4, train=train)
    assert scores[best.recipe.lr] == max(scores.values()) > 0.6


def test_a_fault_in_every_trial_is_reported(encoder):
    def train(*arguments, compare):
        raise LeafcoopError("All photos are of one class.")

    with pytest.raises(LeafcoopError, match="one class"):
        search(None, None, encoder, fedavg(), 2, train=train)


@pytest.mark.parametrize(
    ("config", "trials", "message"),
    [
        (fedavg(), 0, "at least 1"),
        (fedavg(lr=0.1), 3, "nothing to choose"),
        (TrainConfig(), 3, "round-based"),
        (TrainConfig(method="fedavg", noise=noise_from(1.0)), 3, "refuses --epsilon"),
    ],
)
def test_a_search_that_cannot_work_is_refused(encoder, config, trials, message):
    with pytest.raises(LeafcoopError, match=message):
        search(None, None, encoder, config, trials, train=Peaked())
