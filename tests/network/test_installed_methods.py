"""Methods that another package installs, between a hub and farms."""

import subprocess
import sys
from pathlib import Path

import made
import pytest
from made_cooperative import Cooperative

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.network.farm.home import sent_messages
from leafcoop.network.hub.run_record import Run
from leafcoop.network.messages import Answer, Question, pack, unpack

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
THIRD = """
from dataclasses import replace
import leafcoop

class PoolOnly(leafcoop.FedAvg):
    hands_over_photos = True

    def updates(self, context):
        return [replace(each, at_hub=True) for each in super().updates(context)]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", folder, EXAMPLES], check=True
    )
    (folder / "third.py").write_text(THIRD)
    (folder / "third-1.dist-info").mkdir()
    (folder / "third-1.dist-info/METADATA").write_text("Name: third\nVersion: 1\n")
    points = (
        "[leafcoop.methods]\npoolonly = third:PoolOnly\noneshot = third:PoolOnly\nfed_avg = third:PoolOnly\n"
        "gap = third:PoolOnly\nbroken = missing:Class\n"
    )
    (folder / "third-1.dist-info/entry_points.txt").write_text(points)
    return folder


@pytest.fixture
def coop(site, farms, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site)
    photos = [*farms, made.farm(tmp_path / "west", ["rust", "healthy"], 12)]
    return Cooperative(tmp_path, photos, tiny_encoder).in_place_of_the_transport(monkeypatch)


def allow(coop, text):
    for name in coop.homes:
        coop.policy(name, text)


def test_it_runs_only_where_a_policy_lists_it_and_gives_the_one_computer_model(coop):
    flags = {"method": "fedavgm,beta=0.5", "rounds": 3, "recipe": {"start": "scratch", "lr": 0.1}}
    with pytest.raises(LeafcoopError, match="policy does not allow the method fedavgm"):
        coop.train(**flags)
    allow(coop, 'methods = ["oneshot", "FedAvgM"]')
    result, photos = coop.train(**flags), list(coop.photos.values())
    here = {"labels": coop.folder / "labels.toml", "encoder": coop.encoder, "blind": True}
    assert result.findings.curve == leafcoop.train(photos, **here, **flags).findings.curve
    assert (
        result.findings.curve != leafcoop.train(photos, **here, **flags | {"method": "fedavg"}).findings.curve
    )
    assert leafcoop.load(coop.homes["west"].path / "model").card.method == "fedavgm,beta=0.5"


def test_a_third_method_that_takes_photos_needs_each_farms_consent(coop):
    flags = {"method": "poolonly", "rounds": 1, "hand_over_photos": True}
    allow(coop, 'methods = ["poolonly"]')
    with pytest.raises(LeafcoopError, match="allow_photos"):
        coop.train(**flags)
    assert all(each.what.startswith("refused") for each in sent_messages(coop.homes["west"].path))
    allow(coop, 'methods = ["poolonly"]\nallow_photos = true')
    result = coop.train(**flags)
    assert result.findings.photos_handed_over > 50
    assert "farms handed photos to the hub" in result.model.card.privacy.trust[0]


def cause_of_refusing(coop, method):
    offer = Run.latest(coop.folder / "hub").record.offer
    renamed = offer.model_copy(update={"plan": offer.plan.model_copy(update={"method": method})})
    reply = coop.agents["west"].answer(pack(Question(kind="offer", offer=b""), renamed.as_bytes()))
    return unpack(Answer, reply)[0].cause


def test_an_installed_method_cannot_pass_for_a_built_in_one(coop):
    assert coop.train().findings.photos_handed_over == 0
    assert "policy does not allow" in cause_of_refusing(coop, "fed_avg")


@pytest.mark.parametrize(("method", "private"), [("broken", "missing"), ("absent", "poolonly")])
def test_why_a_method_does_not_load_stays_at_the_farm(method, private, coop):
    coop.train()
    allow(coop, f'methods = ["{method}"]')
    assert cause_of_refusing(coop, method) == "This farm cannot load the method. The cause is shown there."
    assert any(private in line for line in coop.said)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"method": type("Local", (leafcoop.FedAvg,), {})()}, "Install it at the hub and at each farm"),
        ({"method": "fedavgm,beta=high"}, "beta: input should be a valid number"),
        ({"method": "fedavgm,gamma=1"}, "gamma: unexpected keyword.* fedavgm,beta=0.9"),
        ({"method": "broken"}, "cannot be loaded"),
        ({"method": "fed_avg"}, "There is no"),
        ({"method": "gap"}, "There is no"),
        ({"encoder": lambda pixels: pixels}, "sends farms no code"),
    ],
)
def test_the_hub_refuses_what_farms_could_not_make(flags, cause, coop):
    with pytest.raises(LeafcoopError, match=cause):
        coop.hub.train(out=coop.folder / "model", **flags)
