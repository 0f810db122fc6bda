"""Farms with ledgers, against a hub that retries, drops farms and asks for too much."""

import sqlite3
from dataclasses import replace

import made
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop import LeafcoopError
from leafcoop.config import Noise
from leafcoop.federation.aggregation import Release, collect, write_request
from leafcoop.federation.client import FarmClient, NetworkContext
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.privacy.accounting import epsilon_of
from leafcoop.privacy.config import PrivacyConfig, PrivacyLimits
from leafcoop.privacy.ledger import Entry, Ledger, Superseded
from leafcoop.privacy.secure_aggregation import STAGES, Aborted, Refused
from leafcoop.privacy.statement import privacy_statement

EVERYONE = made.examples(80)
FARMS = made.dealt(EVERYONE, 4)


class Cooperative:
    """Each sum starts its members afresh, as after a crash: only the ledgers remain."""

    def __init__(self, folder, noise=None, privacy=None, **limits):
        self.schedule = build_schedule(
            Plan(method="oneshot", classes=3, features=12),
            privacy or PrivacyConfig(masked=True, quorum=3, noise=noise),
        )
        self.told = {}
        self.keys = {name: Ed25519PrivateKey.from_private_bytes(name.encode().ljust(32)) for name in FARMS}
        self.ledgers = {name: Ledger(folder / f"{name}.sqlite", PrivacyLimits(**limits)) for name in FARMS}
        for ledger in self.ledgers.values():
            ledger.create()

    def member(self, name, run="run"):
        networked = NetworkContext(self.ledgers[name], run, self.release().cohort)
        return FarmClient(name, FARMS[name], self.told.get(name, self.schedule), self.keys[name], networked)

    def release(self, invited=FARMS, run="run", **fields):
        cohort = {name: self.keys[name].public_key().public_bytes_raw() for name in invited}
        return Release(run=run, cohort=cohort, **{"round": 0, **fields})

    def sum(self, silent=None, **fields):
        self.members, self.silent, self.refusals = (
            {name: self.member(name, fields.get("run", "run")) for name in FARMS},
            silent or {},
            [],
        )
        return collect(self.schedule, self.release(**fields), {}, self)

    def ask(self, stage, messages):
        for name, message in messages.items():
            if self.silent.get(name) != stage:
                try:
                    yield name, self.members[name].answer(stage, message)
                except Refused as cause:
                    self.refusals.append(cause)

    def reject(self, farm, cause):
        raise cause

    def charges(self):
        return [ledger.releases() for ledger in self.ledgers.values()]


@pytest.mark.parametrize("stage", STAGES)
def test_a_dropout_leaves_the_survivors_exact_sum(stage, tmp_path):
    cooperative = Cooperative(tmp_path)
    result = cooperative.sum({"farm1": stage})
    assert ("farm1" in result.farms) == (stage in ("confirm", "unmask"))
    step = cooperative.schedule.rounds[0].farm_step
    for name, total in result.total.items():
        assert total == pytest.approx(
            sum(step(FARMS[f], {})[name].astype(float) for f in result.farms), abs=1e-7
        )


@pytest.mark.parametrize("stage", STAGES)
def test_a_retry_after_a_crash_is_charged_once_and_draws_no_new_noise(stage, tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=1))
    with pytest.raises(Aborted):
        cooperative.sum({"farm0": stage, "farm1": stage})
    first, again = cooperative.sum(), cooperative.sum()
    assert (first.total["sum"] == again.total["sum"]).all()
    assert cooperative.charges() == [1, 1, 1, 1]
    assert cooperative.ledgers["farm2"].epsilon("photo") == epsilon_of(cooperative.schedule.cost(0), 1e-5)


def test_with_noise_another_cohort_is_a_new_charged_release(tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=1))
    first = cooperative.sum()
    with pytest.raises(Aborted):
        cooperative.sum({"farm3": "upload"})
    assert [type(cause) for cause in cooperative.refusals] == [Superseded] * 3
    second = cooperative.sum({"farm3": "upload"}, generation=1)
    assert cooperative.charges() == [2, 2, 2, 1]
    assert np.abs(first.total["sum"] - second.total["sum"]).max() > 10
    with pytest.raises(Aborted):
        cooperative.sum()
    assert "no longer kept" in str(cooperative.refusals[0])


@pytest.mark.parametrize(
    "trick",
    [
        {"silent": {"farm3": "upload"}},
        {"silent": {"farm3": "upload"}, "generation": 1},
        {"silent": {"farm3": "keys"}, "run": "another"},
        {"invited": ["farm0", "farm1", "farm2"], "run": "another"},
    ],
)
def test_without_noise_another_cohort_needs_the_farms_consent(trick, tmp_path):
    cooperative = Cooperative(tmp_path)
    cooperative.sum()
    with pytest.raises(Aborted):
        cooperative.sum(**trick)
    assert "allow_changed_cohort" in str(cooperative.refusals[0])
    assert len(cooperative.sum(run="a third, of the same farms").farms) == 4
    consenting = Cooperative(tmp_path, allow_changed_cohort=True)
    assert len(consenting.sum(**trick | {"run": "a fourth"}).farms) == 3


def test_a_cohort_is_not_fixed_until_a_farm_helps_to_unmask(tmp_path):
    cooperative = Cooperative(tmp_path)
    with pytest.raises(Aborted):
        cooperative.sum({"farm0": "confirm", "farm1": "confirm"})
    assert len(cooperative.sum({"farm0": "keys"}).farms) == 3


def test_without_noise_one_cohort_holds_for_all_rounds(tmp_path):
    cooperative = Cooperative(tmp_path)
    cooperative.sum()
    sent = {name: np.zeros(shape) for name, shape in cooperative.schedule.rounds[2].reads.items()}
    request = write_request(cooperative.release(["farm0", "farm1", "farm2"], round=2), sent)
    with pytest.raises(Refused, match="allow_changed_cohort"):
        cooperative.member("farm0").answer("keys", request)


def test_token_noise_does_not_excuse_another_cohort(tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=1000))
    cooperative.sum()
    with pytest.raises(Aborted):
        cooperative.sum({"farm3": "upload"}, generation=1)
    assert "allow_changed_cohort" in str(cooperative.refusals[0])


def test_a_hub_cannot_repeat_releases_far_past_the_runs_epsilon(tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=1))
    with pytest.raises(Aborted):
        for generation in range(40):
            cooperative.sum(generation=generation)
    cost = cooperative.ledgers["farm0"].run_cost("run")
    assert 1.4 < cost / cooperative.schedule.total_cost <= 1.5
    assert privacy_statement(cooperative.schedule.privacy, 4, cost).epsilon == pytest.approx(1.24, abs=0.03)


def test_farms_that_were_told_other_terms_are_not_summed_together(tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=8))
    cooperative.told["farm0"] = Cooperative(tmp_path, Noise(epsilon=1)).schedule
    with pytest.raises(Refused, match="farm0"):
        cooperative.sum()


def test_a_key_that_was_not_in_the_offer_is_refused(tmp_path):
    cooperative = Cooperative(tmp_path)
    release = cooperative.release()
    release.cohort["farm1"] = bytes(32)
    with pytest.raises(Refused, match="not in the offer"):
        cooperative.member("farm0").answer("keys", write_request(release, {}))


def test_a_farm_stops_at_its_lifetime_budget_across_runs(tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=4), budget=4.3)
    for run in ("one", "two", "three"):
        cooperative.sum(run=run)
    with pytest.raises(Refused, match=r"lifetime budget is ε = 4\.3"):
        cooperative.sum(run="four")
    with pytest.raises(Refused, match="lifetime budget"):
        cooperative.ledgers["farm0"].release(Entry(b"", "one", "step", "photo", 1, 9, frozenset()), bytes)


def test_a_run_is_refused_whole_if_it_would_pass_the_budget(tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=4), budget=4)
    schedule, ledger = cooperative.schedule, cooperative.ledgers["farm0"]
    costs = {each.name: schedule.cost(number) for number, each in enumerate(schedule.rounds)}
    ledger.check_run("run", "photo", costs)
    cooperative.sum()
    ledger.check_run("run", "photo", costs)
    for unit, cause in [("photo", "would take it to 4.1"), (None, "needs a run with --epsilon")]:
        with pytest.raises(Refused, match=cause):
            ledger.check_run("another", unit, costs)


def test_each_unit_is_accounted_for_what_other_releases_cost_it(tmp_path):
    ledger = Cooperative(tmp_path).ledgers["farm0"]
    entry = Entry(b"1", "run", "step", "farm", 0.25, 9, frozenset())
    ledger.release(entry, bytes)
    assert (ledger.epsilon("farm"), ledger.epsilon("photo")) == (epsilon_of(0.25, 1e-5), epsilon_of(1, 1e-5))
    ledger.release(replace(entry, id=b"2", unit="photo"), bytes)
    assert (ledger.epsilon("farm"), ledger.epsilon("photo")) == (np.inf, epsilon_of(1.25, 1e-5))
    ledger.release(replace(entry, id=b"3", unit=None), bytes)
    assert ledger.epsilon("photo") == np.inf


@pytest.mark.parametrize("fate", ["deleted", "emptied", "garbled", "newer"])
def test_nothing_is_released_without_a_sound_ledger(fate, tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=1))
    path = cooperative.ledgers["farm0"].path
    if fate == "newer":
        sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    elif fate == "deleted":
        path.unlink()
    else:
        path.write_bytes(b"" if fate == "emptied" else b"x" * 5000)
    with pytest.raises(LeafcoopError, match=r"farm0\.sqlite"):
        cooperative.sum()


@pytest.mark.parametrize(
    ("privacy", "cause"),
    [
        (PrivacyConfig(masked=True, quorum=2), "min_cohort is 3"),
        (PrivacyConfig(masked=False, quorum=3), "allow_unmasked"),
        (PrivacyConfig(masked=True, quorum=3, one_computer=True), "one computer"),
    ],
)
def test_a_farm_refuses_terms_below_its_limits(privacy, cause, tmp_path):
    with pytest.raises(Refused, match=cause):
        Cooperative(tmp_path, privacy=privacy).member("farm0")


def test_a_smaller_cohort_is_the_farms_own_choice(tmp_path):
    with pytest.raises(Aborted):
        Cooperative(tmp_path).sum({"farm0": "upload", "farm1": "upload"})
    choosing = Cooperative(tmp_path, privacy=PrivacyConfig(masked=True, quorum=2), min_cohort=2)
    assert len(choosing.sum(invited=["farm0", "farm1"]).farms) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"centre": np.zeros(13)},
        {"centre": np.full(12, np.nan)},
        {"centre": np.zeros(12, int)},
        {"more": np.zeros(1)},
    ],
)
def test_a_request_that_does_not_fit_is_refused_before_any_charge(change, tmp_path):
    cooperative = Cooperative(tmp_path, Noise(epsilon=1))
    member, fitting = cooperative.member("farm0"), {"centre": np.zeros(12), "weights": np.zeros((3, 6))}
    assert member.answer("keys", write_request(cooperative.release(round=2), fitting))
    unfit = [
        write_request(cooperative.release(round=2), fitting | change),
        write_request(cooperative.release(round=99), {}),
        b"x",
    ]
    for request in unfit:
        with pytest.raises(Refused, match="hub"):
            member.answer("keys", request)
    assert cooperative.charges() == [0, 0, 0, 0]
