"""A model that noise has swamped is unsure of every photo, and another is left as it is."""

import made
import made_masks
import pytest
from made_cooperative import CLASSES
from released.using import without_npm

import leafcoop

SGD = {"unit": "farm", "method": "fedavg", "rounds": 2}
SCRATCH = {"start": "scratch", "lr": 0.1, "local_epochs": 3}


@pytest.fixture
def train(farms, tiny_encoder, tmp_path, seeded_noise):
    (tmp_path / "labels.toml").write_text(CLASSES)
    common = {"labels": tmp_path / "labels.toml", "encoder": tiny_encoder, "masking": False}
    return lambda **flags: leafcoop.train(farms, **common, **flags)


@pytest.fixture
def new(tmp_path):
    return made.farm(tmp_path / "new", ["rust", "healthy", "mildew"], 3)


def kinds(training):
    return [warning.kind for warning in training.findings.warnings]


@pytest.mark.parametrize(
    "flags",
    [
        {"epsilon": 0.05},
        {"epsilon": 0.05, "method": "fedavg", "rounds": 3},
        {"epsilon": 1, "unit": "farm"},
        {"epsilon": 1, **SGD, "method": "moon"},
        {"epsilon": 1, **SGD, "recipe": SCRATCH},
        # The start is sound in these two, and the updates' noise undoes it.
        {"epsilon": 1000, **SGD, "clip": 100},
        {"epsilon": 1000, **SGD, "clip": 5, "recipe": {"train": "all"}},
    ],
)
def test_a_swamped_classifier_is_unsure_and_says_why(flags, train, new):
    found = train(**flags)
    assert kinds(found) == ["swamped_by_noise"]
    assert all(each.unsure and each.confidence < 0.4 for each in found.model.diagnose(new))


@pytest.mark.parametrize(
    "flags",
    [
        {"epsilon": 20},
        {"epsilon": 1000, "unit": "farm"},
        {"epsilon": 1000, **SGD},
        {"epsilon": 1000, **SGD, "recipe": SCRATCH},
    ],
)
def test_a_sound_classifier_is_still_sure(flags, train, new):
    found = train(**flags)
    scores = found.model.evaluate(new)
    assert (kinds(found), scores.accuracy) == ([], 1)
    assert scores.unsure < 0.5


def test_it_stays_unsure_when_saved_exported_or_adapted_without_labels(train, new, tmp_path):
    out = tmp_path / "model"
    train(out=out)
    assert "noise has swamped" in train(out=out, epsilon=0.05).report.read_text(encoding="utf-8")
    model = leafcoop.load(out)
    with without_npm():
        exported = leafcoop.load_exported(model.export(tmp_path / "export").model)
    adapted = model.adapt(unlabelled=made.farm(tmp_path / "site", ["rust", "healthy", "mildew"], 10)).model
    for each in (model, exported, adapted):
        assert all(diagnosis.unsure for diagnosis in each.diagnose(new))
    assert leafcoop.load(tmp_path / "model-earlier").evaluate(new).accuracy == 1


@pytest.mark.parametrize(
    ("flags", "swamped"),
    [
        ({"epsilon": 0.5}, True),
        ({"epsilon": 4, **SGD}, True),
        ({"epsilon": 4, **SGD, "recipe": {"start": "scratch"}}, True),
        ({"epsilon": 200}, False),
    ],
)
def test_a_segmenter_is_unsure_only_if_swamped(flags, swamped, tiny_encoder, tmp_path, seeded_noise):
    fields = [made_masks.farm(tmp_path / name, 6) for name in ("north", "south")]
    out = tmp_path / "model"
    found = leafcoop.train(fields, out=out, labels=fields[0] / "labels.toml", encoder=tiny_encoder, **flags)
    assert kinds(found) == ["swamped_by_noise"] * swamped
    assert {each.unsure for each in leafcoop.load(out).diagnose(fields[0] / "images")} == {swamped}
