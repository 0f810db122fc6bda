import json
from dataclasses import replace

import made
import numpy as np
import pytest

import leafcoop
from leafcoop.tasks.classification.doubts import doubts_among

CLASSES, ROWS = list("abcdef"), {f"farm{n}": slice(90 * n, 90 * n + 90) for n in range(4)}


def doubts(names=range(6), shift=0.0, seed=0):
    """The first farm has these names for the classes, and its photos are shifted so far, class by class."""
    everyone = made.examples(360, 6, 40, seed=seed, spread=2)
    labels, features = everyone.labels.copy(), everyone.features.copy()
    features[:90] += shift * np.random.default_rng(seed).normal(size=(6, 40))[labels[:90]]
    labels[:90] = np.array(names)[labels[:90]]
    return doubts_among(replace(everyone, labels=labels, features=features), ROWS, CLASSES)


@pytest.mark.parametrize("seed", range(5))
def test_swapped_and_rotated_labels_are_found_and_honest_ones_are_not(seed):
    assert doubts(seed=seed) == []
    (swapped,) = doubts([0, 4, 2, 3, 1, 5], seed=seed)
    assert (swapped.farm, swapped.kind, swapped.looks_like) == (
        "farm0",
        "labels-disagree",
        {"b": "e", "e": "b"},
    )
    labels = made.examples(360, 6, 40, seed=seed, spread=2).labels[:90]
    assert sorted(map(int, swapped.photos)) == np.flatnonzero(np.isin(labels, [1, 4])).tolist()
    assert [(each.farm, each.classes) for each in doubts([1, 2, 3, 4, 5, 0], seed=seed)] == [
        ("farm0", (*CLASSES,))
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_farm_that_only_looks_different_is_not_accused(seed):
    found = doubts(shift=0.3, seed=seed)
    assert found[0].farm == "farm0" and {each.kind for each in found} == {"looks-different"}


def test_train_and_audit_say_the_same_and_a_private_model_says_nothing(
    farms, tiny_encoder, tmp_path, command
):
    west = made.farm(tmp_path / "west", {"rust": "mildew", "mildew": "rust", "healthy": "healthy"}, 6)
    given = *farms, west, "--encoder", tiny_encoder, "--json", "--out"
    _, trained, told = command("train", *given, tmp_path / "model")
    for printed in (trained, command("audit", *given, tmp_path / "audit")[1]):
        found = [(each["farm"], each["kind"], each["classes"]) for each in json.loads(printed)["doubts"]]
        assert found == [("west", "labels-disagree", ["mildew", "rust"])]
    assert "its mildew looks like their rust" in told
    assert "Check west&#39;s labels" in (tmp_path / "model/report.html").read_text("utf-8")
    assert "labels disagree" in (tmp_path / "audit/audit.html").read_text("utf-8")

    (labels := tmp_path / "labels.toml").write_text("[labels]\nrust = []\nhealthy = []\nmildew = []")
    private = leafcoop.train([*farms, west], labels=labels, encoder=tiny_encoder, epsilon=4, rounds=1)
    assert private.findings.doubts == () and "labels_disagree" in [each.kind for each in private.problems]
