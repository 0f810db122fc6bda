"""What the command line says of masks, and that each cure works."""

import json

import made_outlines as made
import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def train(command, tiny_encoder, tmp_path):
    def run(*arguments):
        flags = "--out", tmp_path / "model", "--encoder", tiny_encoder, "--json"
        code, output, said = command("train", *arguments, *flags)
        assert code == 0, said
        return json.loads(output)["masks"], said

    return run


def with_masks(folder, count=6, orientation=1, colour=(128, 0, 0), mode="RGB"):
    for name, ((_, corners),) in made.spotted(folder / "images", count, orientation).items():
        mask = Image.fromarray(made.covered(corners)[..., None] * np.array(colour, np.uint8)).convert(mode)
        made.save(mask, (folder / "masks" / name).with_suffix(".png"))
    return folder


def test_farms_of_different_tools_train_together_and_are_scored(train, command, tmp_path):
    farms = [tmp_path / tool.__name__ for tool in made.TOOLS]
    for tool, farm in zip(made.TOOLS, farms, strict=True):
        tool(farm, made.spotted(farm, 3))
    scores, said = train(*farms)
    assert scores["iou"]["rust"] > 0.85
    assert all(f"{farm.name}: photos that show background 3, rust 3\n" in said for farm in farms)
    assert "share no class" not in said
    new = tmp_path / "new"
    for split, count in (("train", 1), ("valid", 2)):
        made.yolo(new / split, made.spotted(new / split / "images", count))
    scores = json.loads(command("evaluate", tmp_path / "model", new, "--json")[1])
    assert (scores["photos"], scores["iou"]["rust"] > 0.85) == (2, True)


def test_masks_that_may_be_turned_are_named_and_the_cure_works(train, tmp_path):
    farm = with_masks(tmp_path / "north", orientation=3)
    scores, said = train(farm)
    assert scores["miou"] < 0.6
    assert f"{farm / 'orientation.txt'} with the one word upright" in said
    assert f"(6): {farm / 'images/0.jpg'}" in said
    made.write(farm / "orientation.txt", "upright")
    scores, said = train(farm)
    assert (scores["miou"] > 0.85, "turned" in said) == (True, False)


def test_labelmes_voc_export_is_upright(train, tmp_path):
    farm = with_masks(tmp_path / "north", orientation=3, colour=(1, 1, 1), mode="L")
    made.write(farm / "class_names.txt", "_background_\nrust")
    scores, said = train(farm)
    assert scores["iou"]["rust"] > 0.85
    assert "read as drawn on the upright photo" in said


def test_farms_that_share_only_the_background_get_the_line_that_joins_them(train, tmp_path):
    farms = with_masks(tmp_path / "a/field"), with_masks(tmp_path / "b/field", mode="L")
    _, said = train(*farms)
    line = '"colour 800000" = ["class 38"]'
    assert "share no class but the background (a/field: colour 800000; b/field: class 38)" in said
    assert f"\n{line}\n" in said
    scores, said = train(*farms, "--labels", made.write(tmp_path / "joined.toml", f"[labels]\n{line}"))
    assert (list(scores["iou"]), scores["miou"] > 0.85) == (["background", "colour 800000"], True)
    assert "share no class" not in said


def test_two_sets_under_one_folder_give_a_segmenter(train, tmp_path):
    for name in ("data", "aug_data"):
        with_masks(tmp_path / "north" / name, 3)
    scores, said = train(tmp_path / "north")
    assert (scores["photos"], scores["miou"] > 0.85) == (6, True)
    assert "north: photos that show background 6, colour 800000 6" in said


def test_a_class_that_the_given_labels_lack_is_named_with_the_line(command, tiny_encoder, tmp_path):
    made.labelme(farm := tmp_path / "north", made.spotted(farm, 2, label="roya"))
    labels = made.write(tmp_path / "given.toml", "[masks]\nbackground = 0\nleaf = 1\nrust = 2\n")
    flags = farm, "--out", tmp_path / "model", "--encoder", tiny_encoder, "--labels", labels, "--epsilon", 8
    said = command("train", *flags)[2]
    assert "north: photos that show background 2, ignored pixels 2" in said
    assert "The pixels of roya are ignored" in said
    made.write(labels, labels.read_text() + '[labels]\nrust = ["roya"]')
    said = command("train", *flags)[2]
    assert "north: photos that show background 2, rust 2\nSeverity is the area of rust over" in said
    assert "are ignored" not in said
