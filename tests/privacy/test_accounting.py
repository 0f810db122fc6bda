import json

import dp_accounting
import numpy as np
import pytest
from scipy.stats import norm

from leafcoop.config import Noise
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.privacy import accounting
from leafcoop.privacy.config import PrivacyConfig


def closed_form_delta(epsilon, multipliers):
    mu = np.sqrt(np.sum(np.array(multipliers) ** -2.0))
    return norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon + norm.logcdf(-mu / 2 - epsilon / mu))


def test_the_papers_schedule_costs_far_more_than_it_claims(command):
    flags = "privacy --noise-max 1.2 --noise-min 0.6 --beta 2 --rounds 200 --delta 1e-5 --farms 9 --json"
    found = json.loads(command(*flags.split())[1])
    assert (found["epsilon"], found["epsilon_in_sum"]) == pytest.approx((176.6, 33.3), abs=0.1)
    assert closed_form_delta(found["epsilon"], accounting.decaying(200)) == pytest.approx(1e-5)


def test_the_schedule_is_equation_21():
    assert accounting.decaying(2) == pytest.approx([1.2 - 0.6 / 4, 0.6])


def test_noise_for_an_epsilon_gives_that_epsilon_back(command):
    flags = "privacy --epsilon 4 --rounds 50 --schedule decaying --farms 4 --json"
    found = json.loads(command(*flags.split())[1])
    assert found["noise_max"] == pytest.approx(2 * found["noise_min"])
    in_sum = accounting.decaying(50, 2 * found["noise_max"], 2 * found["noise_min"])
    assert closed_form_delta(4, in_sum) == pytest.approx(1e-5)


@pytest.mark.parametrize("shape", ["constant", "decaying"])
@pytest.mark.parametrize(("method", "unit"), [("oneshot", "photo"), ("fedavg", "photo"), ("fedavg", "farm")])
def test_all_the_rounds_of_a_run_together_cost_its_epsilon(method, unit, shape):
    privacy = PrivacyConfig(masked=True, quorum=3, noise=Noise(epsilon=2, unit=unit, schedule=shape))
    schedule = build_schedule(
        Plan(method=method, classes=3, features=8, rounds=5), privacy, find_encoder("untrained:none")
    )
    assert len(schedule.multipliers) == len(schedule.rounds)
    assert 0.999e-5 < closed_form_delta(2, schedule.multipliers) <= 1e-5
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    for multiplier in schedule.multipliers:
        accountant.compose(dp_accounting.GaussianDpEvent(multiplier))
    assert accountant.get_epsilon(1e-5) == pytest.approx(2, rel=0.01)
    repeated = "update" if unit == "farm" else "gradient"
    first, *_, last = (
        m for m, each in zip(schedule.multipliers, schedule.rounds, strict=True) if each.kind == repeated
    )
    assert first / last == pytest.approx(1 if shape == "constant" else (1.2 - 0.6 / 25) / 0.6)


@pytest.mark.parametrize(
    ("privacy", "invited", "honest"),
    [
        (PrivacyConfig(masked=True, quorum=3), 4, 3),
        (PrivacyConfig(masked=True, quorum=3), 10, 6),
        (PrivacyConfig(masked=True, quorum=3, colluders=2), 10, 5),
        (PrivacyConfig(masked=False, quorum=3), 10, 1),
        (PrivacyConfig(masked=False, quorum=10, one_computer=True), 10, 10),
    ],
)
def test_noise_is_shared_among_the_fewest_honest_survivors(privacy, invited, honest):
    assert privacy.honest(invited) == honest


def test_a_warning_names_an_epsilon_that_silences_it(command):
    flags = ["privacy", "--classes", "27", "--photographs", "1000", "--epsilon"]
    warning = command(*flags, "0.5")[2]
    assert "will swamp" in warning
    assert command(*flags, warning.split("--epsilon ")[1].rstrip(".\n"))[2] == ""


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--noise-max 0",
        "--noise-max 1 --noise-min 2",
        "--noise-max nan",
        "--epsilon 1 --delta 2",
        "--epsilon 1 --classes 9",
        "--epsilon 1 --noise-max 1 --schedule decaying",
    ],
)
def test_a_question_with_no_answer_names_a_flag(flags, command):
    code, _, message = command("privacy", *flags.split())
    assert code == 2
    assert message.startswith("Error: ")
    assert "--" in message
