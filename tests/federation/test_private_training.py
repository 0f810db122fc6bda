import json

import made
import pytest

import leafcoop
from leafcoop import LeafcoopError


@pytest.fixture
def labels(tmp_path):
    (tmp_path / "labels.toml").write_text("[labels]\nrust = []\nhealthy = []\nmildew = []\n")
    return tmp_path / "labels.toml"


def test_masks_are_on_from_three_farms_and_change_no_diagnosis(farms, tiny_encoder):
    masked, plain = (leafcoop.train(farms, encoder=tiny_encoder, masking=choice) for choice in (None, False))
    assert (masked.model.card.privacy.masked, plain.model.card.privacy.masked) == (True, False)
    assert not leafcoop.train(farms[:2], encoder=tiny_encoder).model.card.privacy.masked
    for ours, theirs in zip(masked.model.diagnose(farms), plain.model.diagnose(farms), strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-3)
    # A masked value of the large sum takes 6 bytes, and a plain one 4.
    assert 1.5 < masked.findings.farms["north"].bytes_sent / plain.findings.farms["north"].bytes_sent < 1.8


@pytest.mark.parametrize(
    "flags",
    [
        {"method": "fedavg", "rounds": 3, "recipe": {"start": "scratch", "lr": 0.1, "local_epochs": 3}},
        {"epsilon": 100},
        {"epsilon": 100, "method": "fedavg", "schedule": "decaying", "rounds": 5},
        {"epsilon": 1000, "unit": "farm", "rounds": 4},
        {"epsilon": 1000, "unit": "farm", "method": "fedavg", "rounds": 4},
    ],
)
def test_each_method_learns_and_its_model_can_be_adapted(
    flags, farms, labels, tiny_encoder, tmp_path, seeded_noise
):
    leafcoop.train(farms, labels=labels, out=tmp_path / "model", encoder=tiny_encoder, **flags)
    model, new = (
        leafcoop.load(tmp_path / "model"),
        made.farm(tmp_path / "new", ["rust", "healthy", "mildew"], 4),
    )
    assert model.card.privacy.epsilon == flags.get("epsilon")
    assert model.evaluate(new).accuracy == 1
    own = model.adapt(farms[0]).model
    assert own.evaluate(farms[0]).accuracy == 1
    assert (len(own.classes), own.card.privacy.epsilon) == (3, None)


def test_only_what_was_accounted_reaches_the_model_its_report_or_the_json(
    command, farms, labels, tiny_encoder, tmp_path
):
    made.farm(farms[0], {"secret class": "smut"}, 1)
    (farms[0] / "rust/secret name.jpg").touch()
    out = tmp_path / "model"
    flags = ["--labels", labels, "--out", out, "--encoder", tiny_encoder, "--epsilon", "0.2", "--json"]
    code, printed, told = command("train", *farms, *flags)
    assert code == 0
    assert "secret class" in told
    assert "secret name" in told
    assert told.index("will swamp") < told.rindex("Training")
    for text in [printed.encode(), *(path.read_bytes() for path in out.iterdir())]:
        assert b"secret" not in text
        assert text.count(b"north") <= 1  # as a member
    found = json.loads(printed)
    assert [found[key] for key in ("photos", "photographs", "shared", "farms")] == [None, None, None, {}]
    statement = json.loads((out / "model.json").read_bytes())["privacy"]
    assert [statement[key] for key in ("unit", "epsilon", "delta", "honest_farms")] == ["photo", 0.2, 1e-5, 3]
    assert "all 3 farms were honest" in (out / "report.html").read_text(encoding="utf-8")


def test_the_seed_never_reaches_the_noise(farms, labels, tiny_encoder):
    models = [
        leafcoop.train(farms, labels=labels, encoder=tiny_encoder, epsilon=1, seed=7).model for _ in "ab"
    ]
    assert models[0].diagnose(farms[0]) != models[1].diagnose(farms[0])


def test_blind_farms_each_weigh_a_photograph_that_both_hold(farms, tiny_encoder):
    (farms[2] / "RUST/copy.png").write_bytes((farms[0] / "rust/0.png").read_bytes())
    counts = [
        leafcoop.train(farms, encoder=tiny_encoder, blind=b).findings.photographs for b in (False, True)
    ]
    assert counts == [72, 73]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"epsilon": 1, "labels": None}, '(?s)needs --labels.*"mildew" = '),
        ({"epsilon": 1, "method": "pooled"}, "hands over photos"),
        ({"epsilon": 0}, "--epsilon 0"),
        ({"epsilon": float("inf")}, "--epsilon inf"),
        ({"epsilon": 1, "delta": 0.5}, "--delta 0.5"),
        ({"epsilon": 1, "unit": "pixel"}, "--unit pixel"),
        ({"epsilon": 1, "clip": 1}, "needs --unit farm"),
        ({"unit": "farm"}, "--unit has no effect without --epsilon"),
        ({"quorum": 4}, "more than the 3 farms"),
        ({"colluders": 3}, "less than the quorum"),
    ],
)
def test_flags_that_cannot_give_privacy_are_refused(flags, cause, farms, labels, tiny_encoder):
    with pytest.raises(LeafcoopError, match=cause):
        leafcoop.train(farms, encoder=tiny_encoder, **{"labels": labels, **flags})


def test_under_noise_one_photo_decides_neither_the_splits_nor_the_number_of_farms(
    farms, labels, tiny_encoder, tmp_path
):
    for split in ("train", "val", "test"):
        made.farm(tmp_path / "split" / split, ["rust"], 2)
    made.farm(tmp_path / "unlisted", ["smut"], 1)
    flags = {"labels": labels, "encoder": tiny_encoder, "epsilon": 1, "rounds": 1}
    training = leafcoop.train([tmp_path / "split", tmp_path / "unlisted", farms[0]], **flags)
    assert (training.model.card.privacy.farms, training.model.card.privacy.masked) == (3, True)
    assert [p.message.split()[2] for p in training.problems if p.kind == "held_out"] == ["test", "val"]
    assert len(leafcoop.train(tmp_path / "split", **flags).model.classes) == 3
