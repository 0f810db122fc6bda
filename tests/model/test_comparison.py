import json

import made
import made_masks
import numpy as np
import pytest

import leafcoop
from leafcoop.model.verdict import paired_counts, verdict_of


@pytest.mark.parametrize(("noise", "count"), [(0, 40), (0, 400), (5, 400)])
def test_the_interval_holds_the_true_difference_95_times_in_100(noise, count):
    random, cells = np.random.default_rng(0), [0.2, 0.15, 0.05, 0.6]
    tables = random.multinomial(count, cells, 2000) + noise * random.normal(size=(2000, 4))
    intervals = np.array([verdict_of(each.reshape(2, 2), noise).interval for each in tables])
    assert 0.935 < np.mean((intervals[:, 0] < 0.1) & (intervals[:, 1] > 0.1)) < 0.98


def test_a_verdict_takes_enough_photographs_and_a_file_adds_at_most_its_weight():
    wrong, right = np.zeros(30), np.ones(30)
    results = [
        verdict_of(paired_counts(*pair, right)).result
        for pair in [(wrong, right), (right, wrong), (right, right)]
    ]
    assert results == ["better", "worse", "unclear"]
    assert verdict_of(paired_counts(wrong, right, right / 4)) is None
    assert paired_counts(np.array([0.3]), np.array([0.8]), np.array([0.5])).sum() == pytest.approx(0.5)


def test_models_with_different_classes_are_scored_on_the_same_photos(farms, tiny_encoder, tmp_path, command):
    old, new = tmp_path / "old", tmp_path / "new"
    first = leafcoop.train(farms[0], out=old, encoder=tiny_encoder).model
    made_by = leafcoop.train(farms, out=new, encoder=tiny_encoder).model.card.provenance
    assert made_by.members == ("east", "north", "south") and made_by.run != first.card.provenance.run
    site = made.farm(
        tmp_path / "site", {"Rust": "rust", "healthy": "healthy", "white": "mildew", "smut": "smut"}, 8
    )
    (labels := tmp_path / "labels.toml").write_text('[labels]\nwhite = ["mildew"]')

    code, printed, told = command("compare", old, new, "--on", site, "--labels", labels, "--json")
    found = json.loads(printed)
    assert (code, found["photos"], [each["path"] for each in found["models"]]) == (
        0,
        24,
        [str(old), str(new)],
    )
    assert [each["accuracy"] for each in found["models"]] == pytest.approx([2 / 3, 1])
    assert [each["lacks"] for each in found["models"]] == [["mildew"], []]
    assert found["models"][1]["verdict"]["result"] == "better"
    assert "no model knows them: smut" in told and "Trained on some" not in told

    _, printed, told = command("compare", old, new, "--on", farms[1], "--on", site)
    assert f"scores are too high: {new} (24)" in told and "is better than" in printed
    assert command("compare", old, "--on", site)[0] == 2


def test_segmenters_are_compared_by_each_photos_iou(farms, tiny_encoder, tmp_path):
    good, poor, site = tmp_path / "good", tmp_path / "poor", made_masks.farm(tmp_path / "site", 3)
    model = leafcoop.train(made_masks.farm(tmp_path / "masks", 4), out=good, encoder=tiny_encoder).model
    stored = model._stored
    blank = {**stored.segmenters[0], "fine": 0 * stored.segmenters[0]["fine"]}
    leafcoop.Model(type(stored)(stored.card, (blank,))).save(poor)
    found = leafcoop.compare([good, poor], on=site)
    assert found.measure == "mean IoU" and found.models[0].accuracy > found.models[1].accuracy + 0.2
    with pytest.raises(leafcoop.LeafcoopError, match="was trained on masks"):
        leafcoop.compare([good, poor], on=farms[0])
