import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product

import made
import numpy as np
import pytest
from PIL import Image

import leafcoop
from leafcoop.data import leakage
from leafcoop.data.dataset import load_for_scoring, load_for_training
from leafcoop.data.examples import assign_folds, weigh
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import Labels
from leafcoop.encoders import embedding
from leafcoop.encoders.spec import find_encoder


def test_versions_share_a_photograph_and_exact_copies_share_a_version():
    weights = weigh(photographs=np.array([7, 7, 7, 2]), contents=np.array([0, 0, 1, 5]))
    assert weights.tolist() == [0.25, 0.25, 0.5, 1]


@pytest.mark.parametrize("seed", range(10))
def test_each_photograph_weighs_one_and_has_one_fold_whatever_else_is_held(seed):
    random = np.random.default_rng(seed)
    contents = random.integers(300, size=400)
    photographs, digests = contents // 4, [b"%d" % content for content in contents]
    assert np.bincount(photographs, weigh(photographs, contents))[photographs] == pytest.approx(1)
    folds = assign_folds(photographs, digests, seed)
    assert len(set(zip(photographs, folds, strict=True))) == len(set(photographs))
    assert set(folds) == set(range(5))
    rows = random.permutation(np.flatnonzero(photographs % 2))
    assert (assign_folds(photographs[rows] + 9, [digests[row] for row in rows], seed) == folds[rows]).all()
    assert (assign_folds(photographs, digests, seed + 1) != folds).any()


def textured(seed):
    return made.picture((120, 120, 120), seed, (128, 96))


def load(folder, encoder, **options):
    farms = read_farms([folder])
    labels = Labels().covering(photo.label for photo in farms[0].photos)
    return load_for_training(farms, labels, labels.names, find_encoder(encoder), seed=0, **options)


def save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def messages(dataset):
    return {problem.kind: problem.message for problem in dataset.problems}


def folds_of(dataset):
    """By the first word of a file's name."""
    folds = defaultdict(set)
    for path, fold in zip(dataset.everyone.paths, dataset.everyone.folds, strict=True):
        folds[path.name.split("_")[0]].add(fold)
    return folds


@pytest.fixture
def augmented(tmp_path):
    for seed in range(10):
        photo = textured(seed)
        for at, copy in enumerate([photo, photo.crop((12, 9, 116, 87)), photo.rotate(15), photo.rotate(-30)]):
            save(copy, tmp_path / f"farm/train/{'ab'[seed % 2]}/{seed}_{at}.png")
    return tmp_path / "farm"


def test_turned_and_cropped_copies_weigh_one_share_a_fold_and_follow_a_held_out_photo(
    augmented, tiny_encoder
):
    save(textured(0).rotate(100), augmented / "test/a/turned.png")
    dataset = load(augmented, tiny_encoder)
    assert dataset.everyone.photograph_count == 9
    assert dataset.everyone.weights.tolist() == [0.25] * 36
    assert {name: len(folds) for name, folds in folds_of(dataset).items()} == dict.fromkeys("123456789", 1)
    assert set(messages(dataset)) == {"held_out", "in_two_splits"}


def test_evaluate_counts_them_once(augmented, tiny_encoder):
    labels = Labels().covering("ab")
    scored = load_for_scoring(read_farms([augmented]), labels, labels.names, find_encoder(tiny_encoder))
    assert (len(scored.everyone), scored.everyone.photograph_count) == (40, 10)


def test_under_noise_the_search_only_warns(augmented, tiny_encoder):
    save(textured(0).rotate(100), augmented / "test/a/turned.png")
    dataset = load(augmented, tiny_encoder, private=True)
    assert (dataset.everyone.weights.tolist(), dataset.everyone.photograph_count) == ([1] * 40, 40)
    assert "counts as up to 4 photos" in messages(dataset)["augmented_copies"]
    assert {"inflated_score", "inflated_test"} < set(messages(dataset))


def test_each_file_is_decoded_once_and_a_second_run_does_not_search(augmented, tmp_path, monkeypatch):
    monkeypatch.setenv("LEAFCOOP_CACHE", str(tmp_path / "cache"))
    paths, calls = sorted(augmented.rglob("*.png")), Counter()
    for name in ("decode", "join_augmented"):
        real = getattr(embedding, name)
        monkeypatch.setattr(embedding, name, lambda *a, n=name, f=real, **k: calls.update([n]) or f(*a, **k))
    for _ in range(2):
        assert embedding.fingerprint_files(paths).search(paths).photographs.max() == 9
    assert calls == {"decode": 40, "join_augmented": 1}


def test_a_lost_sketch_is_made_again(augmented, tmp_path, monkeypatch):
    paths = sorted(augmented.rglob("*.png"))
    seen = embedding.fingerprint_files(paths)
    monkeypatch.setenv("LEAFCOOP_CACHE", str(tmp_path / "empty"))
    assert seen.search(paths).photographs.max() == 9


def test_files_that_roboflow_named_after_one_photo_share_a_fold(tmp_path, tiny_encoder):
    for seed in range(30):
        save(textured(seed), tmp_path / f"farm/{'ab'[seed % 10 % 2]}/{seed % 10}_jpg.rf.{seed:032x}.png")
    dataset = load(tmp_path / "farm", tiny_encoder)
    assert [len(folds) for folds in folds_of(dataset).values()] == [1] * 10
    assert not dataset.problems


def test_a_scene_too_large_for_one_fold_is_warned_of_with_its_effect(tmp_path, tiny_encoder):
    for seed in range(20):
        save(textured(seed), tmp_path / f"farm/{'ab'[seed % 2]}/{seed % 2}_jpg.rf.{seed:032x}.png")
    dataset = load(tmp_path / "farm", tiny_encoder)
    assert len(set(dataset.everyone.folds)) > 2
    assert "by up to about 50 points: 100% of the photos have" in messages(dataset)["inflated_score"]


def test_turned_photos_whose_copies_were_not_found_are_warned_of(augmented, tiny_encoder):
    for seed in range(10, 20):
        save(textured(seed).rotate(20), augmented / f"train/{'ab'[seed % 2]}/{seed}.png")
    message = messages(load(augmented, tiny_encoder))["inflated_score"]
    assert "by up to about 25 points: 50% of the photos probably have" in message


def test_photos_with_masks_are_joined_too(tmp_path, tiny_encoder):
    mask = Image.new("L", (128, 96))
    mask.paste(255, (40, 30, 80, 60))
    for seed, angle in product(range(4), (0, 25)):
        save(textured(seed).rotate(angle), tmp_path / f"farm/images/{seed}_{angle}.png")
        save(mask.rotate(angle), tmp_path / f"farm/masks/{seed}_{angle}.png")
    training = leafcoop.train([tmp_path / "farm"], encoder=tiny_encoder)
    assert (training.findings.photos, training.findings.photographs) == (8, 4)


@pytest.mark.parametrize("copies", [1, 4])
def test_copies_that_only_the_features_show_are_warned_of(copies):
    """Arbitrary labels, so a true score is a half."""
    random, examples = np.random.default_rng(0), made.examples(64, classes=2, features=32)
    originals = np.arange(64) // copies
    features = random.normal(size=(64, 32))[originals] + 0.3 * random.normal(size=(64, 32))
    examples = replace(examples, features=features, labels=originals % 2)
    found = leakage.across_folds(examples, examples.photographs, np.zeros(64, bool), "Cure")
    assert [problem.kind for problem in found] == ["inflated_score"] * (copies > 1)
    assert all(30 <= int(re.search(r"(\d+) points", each.message)[1]) <= 75 for each in found)
