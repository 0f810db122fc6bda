import json
import sys

import made
import made_masks
import pytest
from made_methods import LEARNING, Spoilt, spoil_every_method

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.report.collapse import kappa


@pytest.fixture
def train(farms, tiny_encoder, tmp_path):
    defaults = {"encoder": tiny_encoder, "out": tmp_path / "model", "masking": False}
    return lambda **flags: leafcoop.train(farms, **(defaults | flags))


def kinds(training):
    assert set(training.findings.warnings) <= set(training.problems) & set(training.findings.problems)
    return [warning.kind for warning in training.findings.warnings]


def test_a_spoilt_last_round_gives_exactly_the_model_of_the_round_before(train, farms):
    good = train(method="fedavg", rounds=3, recipe=LEARNING, last_round=True, out=None)
    kept = train(method=Spoilt(4), rounds=4, recipe=LEARNING)
    assert kept.model.diagnose(farms) == good.model.diagnose(farms)
    assert (kept.findings.rounds.kept, kept.findings.shared, kinds(kept)) == (
        3,
        good.findings.shared,
        ["training_worsened"],
    )
    assert leafcoop.load(kept.report.parent).card.rounds == kept.findings.rounds
    page = kept.report.read_text(encoding="utf-8")
    assert all(words in page for words in ("kept round 3", "optimistic", "Lower --lr from 0.1"))


def test_the_last_round_is_validated_too_and_wins_a_tie(train):
    one, tied = train(method="fedavg", rounds=1, recipe=LEARNING), train(method="fedavg", rounds=2)
    assert (one.findings.rounds.kept, tied.findings.rounds.kept) == (1, 2)
    assert [point.accuracy for point in tied.findings.curve] == [1, 1]
    assert kinds(one) == kinds(tied) == []


@pytest.mark.parametrize(
    ("method", "recipe", "last"),
    [
        ("fedbn", {}, 3),
        ("moon", {}, 3),
        ("fedavg", {"sample": 0.3}, 3),
        ("pt-fedavg", {"pool_rounds": 2, "share": 0.5}, 5),
        ("pooled", {}, 3),
    ],
)
def test_every_kind_of_method_keeps_an_earlier_round(method, recipe, last, train, farms, monkeypatch):
    spoil_every_method(monkeypatch, last)
    found = train(method=method, rounds=3, recipe=recipe, hand_over_photos=True)
    assert found.findings.rounds.kept < found.findings.rounds.trained == last
    assert found.findings.shared.accuracy == found.model.evaluate(farms).accuracy == 1


def test_alone_keeps_a_round_for_each_farm(train, farms, monkeypatch):
    spoil_every_method(monkeypatch, 3)
    found = train(method="alone", rounds=3, recipe=LEARNING)
    kept = found.model.card.rounds.kept_by_farm
    assert (list(kept), min(kept.values())) == (["north", "south", "east"], 2)
    assert found.model.evaluate(farms).accuracy == 1
    assert found.findings.warnings[0].message.startswith("For ")


def test_a_segmenter_keeps_the_round_with_the_best_iou(tiny_encoder, tmp_path):
    fields = [made_masks.farm(tmp_path / name, 8) for name in ("north", "south")]
    good = leafcoop.train(fields, encoder=tiny_encoder, method="fedavg", rounds=1)
    kept = leafcoop.train(fields, encoder=tiny_encoder, method=Spoilt(2, 3), rounds=2)
    assert kept.findings.masks == good.findings.masks
    assert kept.model.evaluate(fields) == good.model.evaluate(fields)
    assert "overlap with the masks fell" in kept.findings.warnings[0].message


def test_a_rate_that_wrecks_the_network_gives_the_start_and_a_warning(command, farms, tiny_encoder, tmp_path):
    out = tmp_path / "model"
    flags = ["--out", out, "--encoder", tiny_encoder, "--method", "fedavg", "--train", "all", "--rounds", 3]
    code, printed, told = command("train", *farms, *flags, "--lr", 100, "--batch", 4, "--json")
    assert (code, json.loads(printed)["rounds"]["kept"]) == (0, 0)
    assert all(words in told for words in ("kept round 0", "Warning: Training", "Lower --lr from 100"))
    assert leafcoop.load(out).evaluate(farms).accuracy == 1


@pytest.mark.parametrize(("at", "scale"), [(3, float("nan")), (4, float("nan")), (3, 1e12)])
def test_divergence_ends_the_updates_and_not_the_run(at, scale, train, farms):
    found = train(method=Spoilt(at, scale), rounds=4, recipe=LEARNING)
    assert (found.findings.rounds.kept, len(found.findings.curve), kinds(found)) == (at - 1, at, ["diverged"])
    assert found.model.evaluate(farms).accuracy == 1
    with pytest.raises(LeafcoopError, match=r"diverged.*Lower --lr from 0\.1"):
        train(method=Spoilt(at, scale), rounds=4, recipe=LEARNING, last_round=True)
    assert leafcoop.load(found.report.parent).evaluate(farms).accuracy == 1


def test_an_earlier_model_outlives_any_number_of_collapsed_ones(train, farms, tmp_path):
    train()
    for rounds in (2, 3):
        found = train(method=Spoilt(rounds), rounds=rounds, last_round=True)
        assert (found.findings.rounds.kept, "collapsed" in kinds(found)) == (rounds, True)
        page = found.report.read_text(encoding="utf-8")
        assert "not fit for use" in page
        assert (f"{tmp_path / 'model-earlier'}." in page) == (rounds == 2)
    assert not (tmp_path / "model-earlier-2").exists()
    assert leafcoop.load(tmp_path / "model").evaluate(farms).accuracy < 0.7
    assert leafcoop.load(tmp_path / "model-earlier").evaluate(farms).accuracy == 1


def test_each_usable_model_is_kept_whoever_wrote_it(train, farms, tmp_path):
    good, collapsing = train().model, {"method": Spoilt(2), "rounds": 2, "last_round": True}
    worsened = train(method=Spoilt(3), rounds=3, recipe=LEARNING).model
    train(**collapsing)
    personal = good.adapt(farms[0], out=tmp_path / "model").model
    train(**collapsing)
    kept = [leafcoop.load(tmp_path / f"model-earlier{end}").card for end in ("", "-2", "-3")]
    assert [(card.method, card.personal_to) for card in kept] == [
        (each.card.method, each.card.personal_to) for each in (good, worsened, personal)
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such permissions")
def test_the_copy_has_the_permissions_of_the_model(train, tmp_path):
    def modes(folder):
        return folder.stat().st_mode, {path.name: path.stat().st_mode for path in folder.iterdir()}

    train()
    (tmp_path / "model").chmod(0o700)
    (tmp_path / "model/model.json").chmod(0o640)
    before = modes(tmp_path / "model")
    train(method=Spoilt(2), rounds=2, last_round=True)
    assert modes(tmp_path / "model-earlier") == before


def test_a_good_run_leaves_nothing_beside(train, tmp_path):
    train()
    assert kinds(train(method="fedavg", rounds=2)) == []
    assert not (tmp_path / "model-earlier").exists()


def test_a_run_that_never_beats_chance_says_so(train, monkeypatch):
    monkeypatch.setattr(
        leafcoop.FedAvg, "server_step", lambda self, state, change: {"parameters": 0 * change}
    )
    found = train(method="fedavg", rounds=2, recipe=LEARNING)
    assert (kinds(found), found.findings.unfit) == (["near_chance"], True)


@pytest.mark.parametrize("method", ["oneshot", "alone"])
def test_labels_that_mean_nothing_are_near_chance_in_closed_form_too(method, tiny_encoder, tmp_path):
    farm = made.farm(tmp_path / "farm", dict.fromkeys("abcd", "rust"), 40)
    assert kinds(leafcoop.train(farm, encoder=tiny_encoder, method=method)) == ["near_chance"]


def test_kappa_is_not_misled_by_uneven_classes():
    assert kappa({"healthy": {"healthy": 95}, "rust": {"healthy": 5}}) == pytest.approx(0)
    assert kappa({"a": {"a": 20, "b": 5}, "b": {"a": 10, "b": 15}}) == pytest.approx(0.4)
    assert kappa({"a": {"a": 3}}) is None


def test_without_validation_photos_the_last_round_is_kept(train, monkeypatch):
    for module in ("federation.plan", "tasks.classification.sgd_rounds", "tasks.classification.evaluation"):
        monkeypatch.setattr(f"leafcoop.{module}.VALIDATION_FOLD", -1)
    found = train(method="fedavg", rounds=2, recipe=LEARNING).findings
    assert (found.shared, found.rounds.kept, found.rounds.chosen) == (None, 2, False)
    with pytest.raises(LeafcoopError, match="diverged"):
        train(method=Spoilt(1, float("nan")), rounds=2, recipe=LEARNING)


def test_a_resumed_run_remembers_its_best_round(train, monkeypatch):
    flags, save = {"method": Spoilt(3), "rounds": 4, "recipe": LEARNING}, Checkpoints.save

    def save_then_stop(self, checkpoint):
        save(self, checkpoint)
        if checkpoint.finished == 5:  # the statistics and all updates
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_then_stop)
        with pytest.raises(KeyboardInterrupt):
            train(**flags)
    monkeypatch.delattr("leafcoop.training.sgd.train")
    assert train(**flags).findings.rounds.kept == 2


def test_the_last_round_needs_rounds(train):
    with pytest.raises(LeafcoopError, match="--last-round needs a round-based --method"):
        train(last_round=True)
