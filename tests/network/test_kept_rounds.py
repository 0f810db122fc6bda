"""Over a network: the best round, collapse, divergence, and the name of what ran."""

import made
import made_masks
import numpy as np
import pytest
from made_cooperative import Cooperative
from made_methods import LEARNING, spoil_every_method

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.federation.notes import Notes
from leafcoop.federation.results import pack_result
from leafcoop.federation.schedule import build_schedule
from leafcoop.network.hub.run_record import Run
from leafcoop.network.hub.training_sums import TrainingAggregator
from leafcoop.network.messages import Answer, Question, pack, unpack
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


@pytest.mark.parametrize(
    ("flags", "skip"),
    [
        ({"epsilon": 4, "rounds": 1}, 2),
        ({"epsilon": 4, "unit": "farm", "method": "fedavg", "rounds": 1, "recipe": LEARNING}, 4),
        ({}, 0),
        ({"method": "fedavg", "rounds": 1}, 0),
    ],
    ids=["noise", "noised update", "closed form", "before the updates"],
)
def test_where_nothing_can_diverge_a_farm_that_says_so_only_drops_out(flags, skip, coop):
    word = pack(Answer(status="refused", cause="Training diverged"))
    coop.once("upload", lambda: word, after=True, skip=skip)
    result = coop.train(**flags)
    assert "diverged" not in [each.kind for each in result.problems]
    assert at_farm(coop).card.seed == result.model.card.seed


def test_a_bias_of_minus_infinity_does_not_show_who_has_that_class(coop, monkeypatch):
    def without_mildew(self, number, sent, collect=TrainingAggregator.collect):
        if "base.bias" in sent:
            sent = {**sent, "base.bias": np.array([0, -np.inf, 0], np.float32)}
        return collect(self, number, sent)

    monkeypatch.setattr(TrainingAggregator, "collect", without_mildew)
    result = coop.train(method="fedavg", rounds=1, recipe=LEARNING)
    assert result.findings.rounds.trained == 1
    assert not [line for line in coop.said if "diverged" in line]
    assert len(set(coop.releases())) == 1


def deliver(coop, run, scale=1, **notes):
    """The run's result once more, to the farm north."""
    state = {**run.checkpoints().load().state, **Notes(**notes).arrays()}
    state["head.weights"] = state["head.weights"] * np.float32(scale)
    state["statistics.sums"] = state["statistics.sums"] * (1 - scale / 100)
    body = pack_result(build_schedule(run.offer.plan, run.offer.privacy), state)
    reply = coop.agents["north"].answer(pack(Question(kind="result", offer=run.offer.digest()), body))
    assert unpack(Answer, reply)[0].status == "done"


def models_at(coop):
    home = coop.homes["north"].path
    return {path.parent.name: path.read_bytes() for path in home.glob("*/model.json")}


def test_a_farm_keeps_its_two_good_models_through_any_number_of_swamped_ones(coop, seeded_noise):
    coop.train()
    good = models_at(coop)
    assert coop.train(epsilon=0.1, rounds=1).findings.unfit
    for scale in (1, 2, 3):
        deliver(coop, Run.latest(coop.folder / "hub"), scale, swamped=True)
    now = models_at(coop)
    assert now.keys() == {"model", "personal", "model-earlier", "personal-earlier"}
    assert good == {name: now[f"{name}-earlier"] for name in good}
    assert not good.items() & now.items()


def test_a_farm_has_two_copies_at_most_and_none_of_a_model_that_is_sent_again(coop):
    coop.train(method="fedavg", rounds=1)
    run = Run.latest(coop.folder / "hub")
    warned = {"kept": 1, "trained": 1, "chosen": True, "diverged": True, "scores": {1: 1}}
    for scale in (1, 2):
        deliver(coop, run, scale, kept=1, trained=1)
        good = models_at(coop)
        deliver(coop, run, 3, **warned)
        deliver(coop, run, 3, **warned)
        assert models_at(coop)["model-earlier"] == good["model"]
    for scale in (4, 5, 6):
        last = models_at(coop)
        deliver(coop, run, scale, **warned)
    now, home = models_at(coop), coop.homes["north"].path
    assert len(now) == len(list(home.glob("[mp]*/arrays-*"))) == 6
    for name in good.keys() & {"model", "personal"}:
        assert (now[f"{name}-earlier"], now[f"{name}-earlier-2"]) == (good[name], last[name])
        assert leafcoop.load(home / f"{name}-earlier-2").card.rounds.chosen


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
