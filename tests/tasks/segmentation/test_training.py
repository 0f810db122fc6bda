import json

import made_masks
import numpy as np
import pytest
from PIL import Image

import leafcoop
from leafcoop.tasks.segmentation.inference import patches_in


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    return [made_masks.farm(folder / name, 6) for name in ("north", "south", "east")]


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return made_masks.farm(tmp_path_factory.mktemp("fields") / "new", 4)


def test_masks_are_learnt_scored_and_reported(command, fields, new, tiny_encoder, tmp_path):
    out = tmp_path / "model"
    found = json.loads(command("train", *fields, "--out", out, "--encoder", tiny_encoder, "--json")[1])
    assert (found["task"], found["privacy"]["masked"], found["masks"]["photos"]) == ("masks", True, 18)
    assert [farm["masks"]["photos"] for farm in found["farms"].values()] == [6, 6, 6]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "overlap for lesion" in page
    assert (page.count("<img"), "samples" in found) == (4 * 3, False)
    scores = json.loads(command("evaluate", out, new, "--json")[1])
    assert scores["photos"] == 4
    assert scores["miou"] == pytest.approx((scores["iou"]["leaf"] + scores["iou"]["lesion"]) / 2)
    assert scores["iou"]["lesion"] > 0.85
    assert "Severity is off by" in command("evaluate", out, new)[1]


def test_patches_are_computed_once_for_each_encoder_and_size(fields, tiny_encoder, monkeypatch):
    first, sizes = leafcoop.train(fields[0], encoder=tiny_encoder), []

    def counted(pixels, encoder):
        sizes.extend([pixels.shape[1]] * bool(pixels.any()))
        return patches_in(pixels, encoder)

    monkeypatch.setattr("leafcoop.tasks.segmentation.inference.patches_in", counted)
    assert leafcoop.train(fields[0], encoder=tiny_encoder).findings.masks == first.findings.masks
    assert sizes == []
    leafcoop.train(fields[0], encoder=tiny_encoder, size=70)
    assert sizes == [144] * 6


def test_masks_that_were_only_memorised_do_not_score_as_learnt(tiny_encoder, tmp_path):
    """Every other leaf is called all lesion, and each has a colour of its own. That can only be memorised."""
    farm, random = made_masks.farm(tmp_path / "north", 16), np.random.default_rng(0)
    for number in range(16):
        photo, truth = made_masks.leaf(number)
        pixels = np.array(photo)
        pixels[truth > 0] = random.integers(20, 200, 3) + random.integers(-10, 11, ((truth > 0).sum(), 3))
        Image.fromarray(pixels).save(farm / f"images/{number}.png")
        mask = made_masks.MASK_COLOURS[(truth > 0) * (1 + number % 2)]
        Image.fromarray(mask).save(farm / f"masks/{number}_mask.png")
    trained = leafcoop.train(farm, encoder=tiny_encoder)
    assert trained.findings.masks.miou < 0.85 < 0.95 < trained.model.evaluate(farm).miou


def test_oneshot_is_the_same_however_the_photos_are_spread(fields, new, tiny_encoder):
    spread, pooled = (
        leafcoop.train(fields, encoder=tiny_encoder, method=method).model.evaluate(new)
        for method in ("oneshot", "pooled")
    )
    assert spread.iou == pytest.approx(pooled.iou, abs=0.003)


@pytest.mark.parametrize(
    "method", ["fedavg", "qfedavg", "fedprox", "fedbn", "moon", "lf-fedavg", "privagrivolt", "alone"]
)
def test_every_method_teaches_the_pixel_head_from_scratch(method, fields, new, tiny_encoder, tmp_path):
    """An untrained head calls every pixel background, so its mIoU is 0. `oneshot` would start near 1."""
    recipe = {"start": "scratch", "lr": 0.3, "local_epochs": 6}
    if method == "qfedavg":
        recipe["q"] = 0.1  # the default shortens each step too much for so few rounds
    flags = {"method": method, "rounds": 5, "hand_over_photos": True, "size": 42, "recipe": recipe}
    found = leafcoop.train(fields[:2], out=tmp_path / "model", encoder=tiny_encoder, **flags).findings
    if method != "alone":  # which has no curve
        assert found.curve[-1].loss < 0.25 * found.curve[0].loss
    assert found.masks.miou > 0.7
    assert leafcoop.load(tmp_path / "model").evaluate(new, farm="north").miou > 0.7


def test_rounds_begin_at_oneshot_and_lower_its_loss(fields, new, tiny_encoder):
    flags = {"method": "fedavg", "rounds": 5, "size": 42, "recipe": {"lr": 1, "local_epochs": 20}}
    trained = leafcoop.train(fields[:2], encoder=tiny_encoder, **flags)
    first, *_, last = trained.findings.curve
    assert first.accuracy > 0.98
    assert last.loss < 0.8 * first.loss
    assert trained.model.evaluate(new).miou > 0.9


def test_deeplab_learns_and_is_saved_whole(fields, new, tmp_path):
    recipe = {"train": "all", "local_epochs": 2, "batch": 4, "augment": True}
    flags = {
        "encoder": "untrained:test_resnet",
        "size": 32,
        "method": "pooled",
        "rounds": 4,
        "recipe": recipe,
    }
    trained = leafcoop.train(fields, out=tmp_path / "model", **flags)
    scores = leafcoop.load(tmp_path / "model").evaluate(new)
    assert scores == trained.model.evaluate(new)
    assert scores.iou["leaf"] > 0.6


@pytest.mark.parametrize("method", ["fedbn", "moon", "privagrivolt"])
def test_methods_that_look_inside_the_network_train_deeplab(method, fields):
    recipe = {"train": "all", **({"render": "aerial"} if method == "privagrivolt" else {})}
    flags = {"encoder": "untrained:test_resnet", "size": 32, "method": method, "rounds": 3, "recipe": recipe}
    losses = [point.loss for point in leafcoop.train(fields[:1], **flags).findings.curve]
    assert losses[-1] < 0.85 * losses[0]  # other tiles alone can lower it by a tenth


def test_private_masks_release_no_counts(fields, new, tiny_encoder, seeded_noise, tmp_path):
    with pytest.raises(leafcoop.LeafcoopError, match=r'\[masks\]\n"background" = \["#000000"\]'):
        leafcoop.train(fields, encoder=tiny_encoder, epsilon=50)
    labels = fields[0] / "labels.toml"
    trained = leafcoop.train(fields, out=tmp_path / "model", labels=labels, encoder=tiny_encoder, epsilon=50)
    assert (trained.findings.photos, trained.findings.masks, trained.findings.farms) == (None, None, {})
    assert "<img" not in trained.report.read_text(encoding="utf-8")
    assert trained.model.evaluate(new).iou["leaf"] > 0.6


def test_a_bad_mask_is_named_and_the_rest_is_learnt(tiny_encoder, tmp_path):
    farm = made_masks.farm(tmp_path / "north", 6)
    Image.fromarray(np.full((48, 64, 3), (9, 9, 200), np.uint8)).save(farm / "masks" / "2_mask.png")
    trained = leafcoop.train(farm, encoder=tiny_encoder)
    (problem,) = [each for each in trained.problems if each.kind == "bad_mask"]
    assert "#0909c8" in problem.message
    assert "2.png" in problem.message
    assert trained.findings.photos == 5


def test_the_two_tasks_do_not_mix(command, fields, farms, tiny_encoder, tmp_path):
    flags = "--out", tmp_path / "model", "--encoder", tiny_encoder
    assert "Give farms of one kind" in command("train", fields[0], farms[1], *flags)[2]
    assert command("train", fields[0], *flags)[0] == 0
    assert "needs images/ beside masks/" in command("evaluate", tmp_path / "model", farms[0])[2]
    assert command("adapt", tmp_path / "model", fields[1], "--out", tmp_path / "own")[0] == 2
