"""An empirical check: tell runs with a planted photo from runs without, and see what ε that proves."""

from dataclasses import replace

import made
import numpy as np
import pytest
from scipy.stats import beta

from leafcoop.config import Noise
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.privacy.config import PrivacyConfig

EPSILON, DELTA, RUNS = 2, 1e-5, 200


def proven_epsilon():
    everyone = made.examples(31, classes=2)
    features = everyone.features.copy()
    features[:, 0], features[0] = 0, np.eye(12)[0]  # the planted photo alone points along the first feature
    farms = made.dealt(replace(everyone, features=features), 2)
    without = {name: farm[farm.photographs != 0] for name, farm in farms.items()}
    privacy = PrivacyConfig(
        masked=False, one_computer=True, quorum=2, noise=Noise(epsilon=EPSILON, delta=DELTA)
    )
    schedule = build_schedule(Plan(method="oneshot", classes=2, features=12, rounds=1), privacy)

    def evidence(holders):
        weights = InProcessAggregator(schedule, holders).run()["head.weights"][:, 0]
        return weights[everyone.labels[0]] - weights[1 - everyone.labels[0]]

    with_it, without_it = (np.array([evidence(each) for _ in range(RUNS)]) for each in (farms, without))
    # The threshold comes from a few runs that are then set aside. Clopper-Pearson bounds do the rest.
    threshold = (with_it[:20].mean() + without_it[:20].mean()) / 2
    hits, alarms, count = (with_it[20:] > threshold).sum(), (without_it[20:] > threshold).sum(), RUNS - 20
    return np.log(
        (beta.ppf(0.025, hits, count - hits + 1) - DELTA) / beta.ppf(0.975, alarms + 1, count - alarms)
    )


def test_what_the_planted_photo_proves_stays_under_the_claim(seeded_noise):
    assert proven_epsilon() < EPSILON


@pytest.mark.parametrize("kept", [0, 0.05])
def test_it_goes_over_the_claim_without_the_noise(kept, seeded_noise, monkeypatch):
    from leafcoop.privacy.noise import discrete_gaussian

    monkeypatch.setattr(
        "leafcoop.privacy.fixed_point.discrete_gaussian",
        lambda scale, count: (kept * discrete_gaussian(scale, count)).astype(np.int64),
    )
    assert proven_epsilon() > EPSILON
