"""Hubs, farms and unfinished runs from before `oneshot` left out one scene at a time."""

import json

import made
import pytest
from made_cooperative import Cooperative, as_released

import leafcoop
from leafcoop.methods.oneshot import OneShot
from leafcoop.network import messages
from leafcoop.network.farm.home import sent_messages


class Killed(BaseException):
    pass


@pytest.fixture
def coop(farms, tiny_encoder, tmp_path, monkeypatch):
    photos = [*farms, made.farm(tmp_path / "west", ["rust", "healthy"], 12)]
    return Cooperative(tmp_path, photos, tiny_encoder).in_place_of_the_transport(monkeypatch)


def record(coop):
    return json.loads((coop.folder / "hub/run.json").read_text())


@pytest.mark.parametrize(("stage", "skip"), [("upload", 0), ("unmask", 1), ("result", 0)])
def test_a_run_that_began_by_fold_ends_by_fold_at_no_new_charge(stage, skip, coop, monkeypatch):
    def kill():
        raise Killed

    coop.once(stage, kill, after=True, skip=skip)
    with monkeypatch.context() as earlier:
        earlier.setattr(OneShot, "leaves_one_out", False)
        expected = leafcoop.train(
            coop.photos.values(), labels=coop.folder / "labels.toml", encoder=coop.encoder, blind=True
        )
        earlier.setattr("leafcoop.network.farm.agent.unpack", as_released)
        with pytest.raises(Killed):
            coop.train()
    assert "leave_one_out" not in record(coop)["offer"]["plan"]
    for name in coop.agents:
        coop.restart(name)
    result = coop.train()
    assert coop.releases() == [3] * 4
    assert result.model.diagnose(coop.photos["west"]) == expected.model.diagnose(coop.photos["west"])
    assert not result.findings.leave_one_out

    assert coop.train().findings.leave_one_out and record(coop)["format"] == 2
    sent = [each.arrays for each in sent_messages(coop.homes["west"].path) if each.arrays]
    assert [sent[0]["counts"], sent[-4]["counts"]] == [(5, 3), (1, 3)]


def test_a_run_with_an_earlier_farm_goes_by_fold_and_says_so(coop, monkeypatch):
    monkeypatch.setattr("leafcoop.network.farm.agent.unpack", as_released)
    told = []
    result = coop.train(tell=told.append)

    assert (result.model.card.privacy.farms, result.findings.leave_one_out) == (4, False)
    assert sum("too old for small uploads" in line for line in told) == 1
    assert "farm_left_out" not in [problem.kind for problem in result.problems]
    assert coop.releases() == [3] * 4


def test_with_an_earlier_farm_a_run_begins_and_resumes_with_its_shade_detector(coop, monkeypatch):
    def kill():
        raise Killed

    monkeypatch.setattr("leafcoop.network.farm.agent.unpack", as_released)
    coop.once("upload", kill, after=True)
    told = []
    with pytest.raises(Killed):
        coop.train(shade=True, tell=told.append)
    card = coop.train(shade=True, tell=told.append).model.card
    assert any("began with another shade detector" in line for line in told)
    assert any("too old for the latest shade detector" in line for line in told)
    assert (card.encoder.unshade, card.privacy.farms) == ("strips-1", 4)
    assert coop.releases() == [3] * 4


@pytest.mark.parametrize("version", [1, 2])
def test_farms_get_the_hubs_crops_unless_one_is_too_old(coop, monkeypatch, version):
    if version == 1:
        monkeypatch.setattr("leafcoop.network.farm.agent.unpack", as_released)
    (coop.folder / "hub/labels.toml").write_text('[crops]\nbean = ["rust", "healthy"]\npea = ["mildew"]')
    coop.hub.invite("late", out=coop.folder / "late.invite")
    assert "crops" not in (coop.folder / "late.invite").read_text()
    told = []

    def kill():
        raise Killed

    coop.once("upload", kill, after=True)
    with pytest.raises(Killed):
        coop.train(tell=told.append)
    at_hub, at_farm = coop.train().model, leafcoop.load(coop.homes["west"].path / "model")
    assert set(at_farm.card.labels.crops) == ({"bean", "pea"} if version == 2 else set())
    assert any("too old for [crops]" in line for line in told) == (version == 1)
    assert at_farm.diagnose(coop.photos["west"]) == at_hub.diagnose(coop.photos["west"])


def test_the_first_offer_stands_if_the_earlier_farm_refuses_the_second_too(coop, monkeypatch):
    coop.join(coop.photos["east"], again=True, home="new")
    coop.before = lambda name, question: monkeypatch.setattr(
        "leafcoop.network.farm.agent.unpack", as_released if name == "west" else messages.unpack
    )
    coop.policy("west", "methods = ['fedavg']")
    result = coop.train(shade=True)
    assert (result.model.card.privacy.farms, result.findings.leave_one_out) == (3, True)
    assert result.model.card.encoder.unshade == "strips-2"
    assert [*record(coop)["offer"]["former_keys"]] == ["east"]


def test_the_hub_names_a_class_that_is_under_no_crop(coop):
    with (coop.folder / "hub/labels.toml").open("a") as labels:
        labels.write('[crops]\nbean = ["healthy", "mildew"]')
    told = []
    coop.train(tell=told.append)
    assert any("Under no crop" in line and "rust" in line for line in told)
