"""Over a network: the best round, collapse, divergence, and the name of what ran."""

import made
import made_masks
import numpy as np
import pytest
from made_cooperative import Cooperative
from made_methods import LEARNING, spoil_every_method

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.training import sgd


@pytest.fixture
def coop(farms, tiny_encoder, tmp_path, monkeypatch):
    photos = [*farms, made.farm(tmp_path / "west", ["rust", "healthy"], 12)]
    return Cooperative(tmp_path, photos, tiny_encoder).in_place_of_the_transport(monkeypatch)


def at_farm(coop, name="north"):
    return leafcoop.load(coop.homes[name].path / "model")


def test_farms_get_the_best_round(coop, farms, monkeypatch):
    spoil_every_method(monkeypatch, 3)
    result = coop.train(method="fedavg", rounds=3, recipe=LEARNING)
    assert (result.findings.rounds.kept, result.problems[0].kind) == (2, "training_worsened")
    assert at_farm(coop).card.rounds == result.model.card.rounds
    assert at_farm(coop).diagnose(farms) == result.model.diagnose(farms)
    assert result.model.evaluate(farms).accuracy == 1


def test_a_collapsed_model_replaces_none_at_the_farms_and_loses_none_at_the_hub(coop, farms, monkeypatch):
    coop.train()
    spoil_every_method(monkeypatch, 2)
    told = []
    assert coop.train(method="fedavg", rounds=2, last_round=True, tell=told.append).findings.unfit
    assert "not handed out" in told[-1]
    assert at_farm(coop).card.method == "oneshot"
    assert leafcoop.load(coop.folder / "model-earlier").evaluate(farms).accuracy == 1
    assert coop.train(method="fedavg", rounds=1).model.card.method == at_farm(coop).card.method == "fedavg"


@pytest.mark.parametrize("masking", [True, False])
def test_a_farm_that_diverges_stays_for_the_rest_of_the_run(masking, coop, farms, monkeypatch):
    calls, train = [], sgd.train

    def diverging(*arguments):
        calls.append(None)
        return (np.nan, 1) if len(calls) == 12 else train(*arguments)  # the last farm, in round 3

    monkeypatch.setattr(sgd, "train", diverging)
    for name in coop.homes if not masking else ():
        coop.policy(name, "min_cohort = 1\nallow_unmasked = true")
    flags = {"method": "fedavg", "rounds": 5, "recipe": LEARNING, "masking": masking}
    found = coop.train(**flags).findings
    assert (found.rounds.kept, len(found.curve), found.warnings[0].kind, found.photos) == (
        2,
        2,
        "diverged",
        96,
    )
    assert at_farm(coop, "west").evaluate(farms).accuracy == 1

    calls.clear()
    with pytest.raises(LeafcoopError, match="diverged"):
        coop.train(**flags, last_round=True)
    assert coop.train(masking=masking).findings.method == "oneshot"  # with no need of --restart


def test_a_segmenters_start_is_validated_and_scored_with_no_farm_dropping_out(
    tiny_encoder, tmp_path, monkeypatch
):
    photos = [made_masks.farm(tmp_path / name, 8) for name in ("north", "south", "east")]
    coop, told = Cooperative(tmp_path, photos, tiny_encoder, made_masks.LABELS), []
    spoil_every_method(monkeypatch, 1, 3)
    found = (
        coop.in_place_of_the_transport(monkeypatch)
        .train(method="fedavg", rounds=1, tell=told.append)
        .findings
    )
    assert (found.rounds.kept, found.masks.miou > 0.8) == (0, True)
    assert not [line for line in told if "is out" in line or "again" in line]


def test_a_swamped_segmenter_is_unsure_at_the_farms_and_they_keep_their_earlier_one(
    tiny_encoder, tmp_path, monkeypatch, seeded_noise
):
    photos = [made_masks.farm(tmp_path / name, 4) for name in ("north", "south", "east")]
    coop = Cooperative(tmp_path, photos, tiny_encoder, made_masks.LABELS)
    coop.in_place_of_the_transport(monkeypatch).train()
    coop.train(epsilon=0.5)
    assert all(each.unsure for each in at_farm(coop).diagnose(photos[0] / "images"))
    assert leafcoop.load(coop.homes["north"].path / "model-earlier").card.privacy.epsilon is None


def test_hub_and_farms_name_what_ran_and_the_offer_names_what_was_asked(coop):
    told = []
    for name in coop.homes:
        coop.policy(name, "methods = ['fedavg']")
    result = coop.train(method="fedavg", epsilon=100, rounds=2, tell=told.append)
    assert told[0].startswith("Method oneshot, in place of fedavg")
    assert coop.said.count(told[0]) == 4
    assert result.findings.method == result.model.card.method == at_farm(coop).card.method == "oneshot"
