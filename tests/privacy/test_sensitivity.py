"""The law that every ε rests on: one unit moves each upload by at most 1, whatever the hub sends."""

import shutil
from dataclasses import replace

import made
import made_masks
import numpy as np
import pytest

from leafcoop.config import Noise
from leafcoop.data.dataset import load_for_training
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import read_labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.clipping import CLIP, clipped
from leafcoop.federation.plan import Plan
from leafcoop.federation.round import Round
from leafcoop.federation.schedule import build_schedule
from leafcoop.privacy.config import PrivacyConfig


def flatten(upload, shapes):
    return np.concatenate([upload[name].ravel() for name in shapes])


def rounds_for(method, prior=False, **noise):
    privacy = PrivacyConfig(masked=True, quorum=3, noise=Noise(epsilon=1, **noise))
    return build_schedule(
        Plan(method=method, classes=3, features=12, rounds=2, prior=prior),
        privacy,
        find_encoder("untrained:none"),
    ).rounds


def awkward_farm(random):
    """Photographs with many copies, some under two labels, and features of any length."""
    examples = made.examples(40, seed=random.integers(1000), spread=3)
    lengths = random.choice([0, 1, 1, 1, 50], size=(40, 1)).astype(np.float32)
    photographs = random.integers(20, size=40)
    return replace(examples, features=examples.features * lengths, photographs=photographs).reweighted()


def anything(current, random):
    size = random.choice([0, 1e-9, 0.1, 1, 30, 1e9])
    return {name: size * random.uniform(-1, 1, shape) for name, shape in current.reads.items()}


@pytest.mark.parametrize(("method", "prior"), [("oneshot", False), ("oneshot", True), ("fedavg", False)])
def test_removing_any_photograph(method, prior):
    random = np.random.default_rng(0)
    for current in rounds_for(method, prior, unit="photo"):
        moves = []
        for _ in range(12):
            farm, sent = awkward_farm(random), anything(current, random)
            whole = flatten(current.farm_step(farm, sent), current.shapes)
            for photograph in np.unique(farm.photographs):
                rest = farm[farm.photographs != photograph].reweighted()
                moves.append(np.linalg.norm(whole - flatten(current.farm_step(rest, sent), current.shapes)))
        assert np.isfinite(moves).all()
        assert 0.8 < max(moves) <= 1 + 1e-9, current.name


def test_removing_any_photo_with_all_the_pixels_of_its_mask(tiny_encoder, tmp_path):
    random, encoder = np.random.default_rng(0), find_encoder(tiny_encoder, 42)
    folder = made_masks.farm(tmp_path / "north", 4)
    for kind, name in [("images", "{}.png"), ("masks", "{}_mask.png")]:
        shutil.copy(folder / kind / name.format(0), folder / kind / name.format("copy"))
    labels = read_labels(folder / "labels.toml")
    farm = load_for_training([read_farm(folder)], labels, labels.names, encoder, 0, private=True).everyone
    assert (len(farm), farm.photograph_count) == (5, 4)
    plan = Plan(method="oneshot", task="masks", classes=3, features=32, rounds=1)
    for current in build_schedule(
        plan, PrivacyConfig(masked=True, quorum=3, noise=Noise(epsilon=1)), encoder
    ).rounds:
        moves = []
        for sent in [anything(current, random) for _ in range(5)]:
            whole = flatten(current.farm_step(farm, sent), current.shapes)
            for photograph in np.unique(farm.photographs):
                rest = farm[farm.photographs != photograph].reweighted()
                moves.append(np.linalg.norm(whole - flatten(current.farm_step(rest, sent), current.shapes)))
        assert np.isfinite(moves).all()
        assert 0.8 < max(moves) <= 1 + 1e-9, current.name


def test_a_farm_whose_step_fails_sends_zeros_and_says_so_at_home(caplog):
    (failing,) = clipped([Round("update 1", {}, lambda *_: 1 / 0, {"change": (3,)}, None, "update")], 1)
    assert failing.farm_step(made.examples(3), {})["change"].tolist() == [0, 0, 0]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("method", "clip"),
    [
        ("oneshot", None),
        ("fedavg", None),
        ("fedavg", 0.3),
        ("qfedavg", None),
        ("fedprox", 0.01),
        ("moon", 0.01),
        ("privagrivolt", None),
    ],
)
def test_removing_all_of_a_farms_photos(method, clip):
    random = np.random.default_rng(1)
    for current in rounds_for(method, unit="farm", clip=clip):
        lengths = [
            np.linalg.norm(
                flatten(current.farm_step(awkward_farm(random), anything(current, random)), current.shapes)
            )
            for _ in range(40)
        ]
        assert not flatten(
            current.farm_step(awkward_farm(random)[:0], anything(current, random)), current.shapes
        ).any()
        assert np.isfinite(lengths).all()
        assert 0.3 < max(lengths) <= 1 + 1e-9, current.name


def test_the_adapted_norm_settles_at_the_farms_median():
    inner = replace(
        rounds_for("fedavg", unit="farm", clip=1)[-1],
        shapes={"change": (1,)},
        farm_step=lambda examples, received: {"change": np.array([len(examples)])},
        hub_step=lambda state, total: total,
    )
    _, current = clipped([inner, inner], None)
    state = {CLIP: np.ones(1), "farms": np.array([5])}
    farms = [made.examples(900)[:size] for size in (2, 5, 20, 40, 900)]
    for _ in range(300):
        uploads = [current.farm_step(farm, state) for farm in farms]
        state |= current.hub_step(
            state, {name: sum(each[name] for each in uploads) for name in current.shapes}
        )
    assert state[CLIP][0] == pytest.approx(20, rel=0.05)
    assert state["change"][0] == pytest.approx(2 + 5 + 3 * 20, rel=0.05)


def test_huge_tied_weights_do_not_let_one_photograph_flip_the_others():
    privacy = PrivacyConfig(masked=True, quorum=3, noise=Noise(epsilon=1))
    current = build_schedule(Plan(method="oneshot", classes=27, features=768), privacy).rounds[-1]
    farm, random = made.examples(70, classes=27, features=768), np.random.default_rng(0)
    sent = {name: np.zeros(shape) for name, shape in current.reads.items()}
    sent |= {
        "weights": np.tile(random.uniform(-1e9, 1e9, 384), (27, 1)),
        "centre": random.uniform(-1e6, 1e6, 768),
    }
    whole = flatten(current.farm_step(farm, sent), current.shapes)
    for photograph in farm.photographs:
        rest = flatten(current.farm_step(farm[farm.photographs != photograph], sent), current.shapes)
        assert np.linalg.norm(whole - rest) <= 1 + 1e-9
