import json

import made_masks
import numpy as np
import pytest
from PIL import Image, ImageDraw

import leafcoop
from leafcoop.model.mask_scores import stressed_share
from leafcoop.tasks.segmentation import healthy
from leafcoop.tasks.segmentation.diagnoser import MaskDiagnoser
from leafcoop.tasks.segmentation.tiling import TiledPredictor


def threshold(*photos):
    """Each is its true severity, that which the model found, and how many there are like it."""
    counts = np.zeros(healthy.SHAPE)
    for true, found, weight in photos:
        confusion = np.pad(np.outer([1 - true, true], [1 - found, found]), (1, 0))
        counts += healthy.severity_counts(confusion, made_masks.CLASSES, weight)
    return healthy.least_severity(counts)[0]


@pytest.mark.parametrize(("stray", "faintest"), [(0, 0.001), (0.0002, 0.002), (0.003, 0.03)])
def test_the_threshold_parts_stray_pixels_from_the_faintest_disease(stray, faintest):
    assert 1.5 * stray < threshold((0, stray, 30), (faintest, faintest, 30), (0.2, 0.2, 30)) < faintest / 1.5


def test_without_healthy_photos_faint_disease_still_counts_and_a_weak_model_hides_none():
    assert threshold((0.001, 0.001, 100)) < 0.001 < threshold() < 0.01
    assert threshold((0, 0.05, 100), (0.3, 0.3, 100)) <= 0.01


def test_without_a_leaf_class_the_share_is_of_the_picture():
    assert stressed_share(np.array([6, 3, 1]), made_masks.CLASSES) == 0.25
    assert stressed_share(np.array([9, 1]), ["background", "rust"]) == 0.1
    assert stressed_share(np.array([9, 0, 0]), made_masks.CLASSES) == 0


def nearest_colour(pixels):
    return -np.linalg.norm(pixels[None] - made_masks._PHOTO_COLOURS[:, None, None], axis=3).astype(
        "f"
    ) / 10, 0.5


def test_a_few_marks_are_healthy_but_one_diseased_photo_or_tile_is_not_lost_among_many():
    colours = tuple(map(tuple, made_masks.MASK_COLOURS.tolist()))
    diagnoser = MaskDiagnoser(made_masks.CLASSES, colours, TiledPredictor(nearest_colour, 64, (64, 64)), 0.01)
    clean, specked, spotted = (made_masks.marked(side) for side in (0, 4, 8))
    found = [diagnoser.see(each, "a").diagnosis for each in (clean, specked, spotted)]
    assert [(each.label, each.healthy) for each in found] == [("leaf", True)] * 2 + [("lesion", False)]
    assert found[1].severity == 16 / 64**2
    assert diagnoser.combined(found[:2]).healthy
    assert diagnoser.combined([found[0]] * 9 + found[2:]).label == "lesion"
    field = clean.resize((256, 256))
    field.paste(spotted)
    assert diagnoser.see(field, "a", tiles=True).diagnosis.label == "lesion"


def test_a_trained_model_and_its_export_say_healthy(command, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    farm = made_masks.farm(tmp_path / "north", 6)
    assert "called healthy up to" in command("train", farm, "--out", "model", "--encoder", tiny_encoder)[1]
    assert "calls a leaf healthy up to" in (tmp_path / "model/report.html").read_text("utf-8")
    photo, truth = made_masks.leaf(9)
    pixels = np.array(photo)
    pixels[truth == 2] = np.median(pixels[truth == 1], axis=0)
    photo = Image.fromarray(pixels)
    ImageDraw.Draw(photo).point([(32, 24), (33, 24)], tuple(made_masks._PHOTO_COLOURS[2].tolist()))
    photo.save("new.png")
    leafcoop.load("model").export("exported")
    for model in ("model", "exported"):
        (found,) = json.loads(command("diagnose", model, "new.png", "--json")[1])
        assert (found["label"], found["healthy"], found["severity"] > 0) == ("leaf", True, True)
    assert "healthy (" in command("diagnose", "model", "new.png")[1]
