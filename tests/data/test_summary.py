"""A run opens by saying how each farm was read, and stops or warns first where that is probably wrong."""

import json

import made
import pytest
from PIL import Image

import leafcoop
from leafcoop.data.folders import read_farm

BOTH = ["rust", "healthy"]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_a_run_opens_with_layout_classes_and_what_was_left_out(command, tiny_encoder, tmp_path):
    north = tmp_path / "north"
    made.farm(north / "train", {"RUST": "rust", "healthy": "healthy", "weeds": "smut"}, 6)
    made.farm(north / "test", ["rust"], 2)
    touch(north, "train/clip.mp4")
    south = made.farm(tmp_path / "south", {"Leaf rust": "rust", "healthy": "healthy"}, 6)
    (labels := tmp_path / "labels.toml").write_text('ignore = ["weeds"]\n[labels]\nrust = []')
    flags = ["--labels", labels, "--encoder", tiny_encoder, "--out", tmp_path / "model", "--json"]
    code, out, told = command("train", north, south, *flags)
    assert code == 0
    assert told.splitlines()[:7] == [
        "north: 14 photos, read as class folders.",
        "  Splits: train (12), test (2).",
        "  Classes: rust (8), healthy (6).",
        "  Skipped, as the labels file ignores them: weeds (6).",
        f"  Skipped files that are not JPEG, PNG, WebP, TIFF, BMP or HEIC photos (1): {north}/train/clip.mp4",
        "south: 12 photos, read as class folders.",
        "  Classes: Leaf rust (6), healthy (6).",
    ]
    assert told.splitlines()[7].startswith("Warning: ") and "Leaf rust" in told.splitlines()[7]
    assert told.count("clip.mp4") == 1
    assert "not_a_photo" in [problem["kind"] for problem in json.loads(out)["problems"]]


def test_a_name_cannot_drive_the_terminal(command, tiny_encoder, tmp_path):
    north = made.farm(tmp_path / "north", {"\x1b[2Jrust": "rust", "healthy": "healthy"}, 3)
    _, _, told = command("train", north, "--encoder", tiny_encoder, "--out", tmp_path / "model")
    assert "\\x1b[2Jrust (3)" in told and "\x1b[2J" not in told


@pytest.mark.parametrize(
    "wrapper",
    ["Labelled", "sorted photos", "archive/raw_data", "Kisumu", "Leaf set/Leaf set", "Cassava/photos"],
)
def test_a_wrapper_with_a_common_name_or_over_known_diagnoses_is_looked_through(tmp_path, wrapper):
    farm = read_farm(touch(tmp_path, f"{wrapper}/rust/a.jpg", f"{wrapper}/healthy/b.jpg"))
    assert (sorted(photo.label for photo in farm.photos), farm.problems) == (["healthy", "rust"], ())


@pytest.mark.parametrize(
    ("names", "kinds"),
    [
        ("Kisumu/kutu/a Kisumu/afya/b", ["nested_classes"]),
        ("Kisumu/Kisumu/kutu/a Kisumu/Kisumu/afya/b", ["nested_classes"]),
        ("rust/a healthy/b from_Ana/blight/c", ["nested_classes"]),
        ("rust-20260501T101010Z-001/rust/a healthy/b", ["nested_classes"]),
        ("rust/a rust(2)/b", ["doubtful_classes"]),
        ("Monday/a no_label/b", ["doubtful_classes"]),
        ("rust/a rust/a_heat healthy/leaf_heat", ["maybe_own_output"]),
        ("rust/mild/a rust/severe/b LeafBlast/mild/c LeafBlast/severe/d", []),
        ("Set/Set/train/rust/a Set/Set/valid/rust/b test/rust/c", []),
        ("Kisumu/0/a Kisumu/1/b", ["nested_classes"]),
        ("Kisumu/rust/a Kisumu/healthy/b Kisumu/stray logos/c", ["nested_classes"]),
        ("north/train/rust/a north/test/rust/b south/photos/rust/c", ["nested_classes"]),
        ("Maize/2024/rust/a Maize/2025/scab/b healthy/c", ["nested_classes"]),
        ("Cassava/v2/CMD/a Cassava/v2/CBB/b", ["nested_classes"]),
        ("north/rust/a south/rust/b", ["nested_classes"]),
        ("healthy/a diseased/rust/b diseased/scab/c", ["nested_classes"]),
        ("day1/a Day_2/b", ["doubtful_classes"]),
        ("2026-05-01/a 02.05.2026/b", ["doubtful_classes"]),
        ("rust/a healthy/b unlabelled/c", ["doubtful_classes"]),
        ("rust/a healthy/b DCIM/100CANON/c", ["doubtful_classes"]),
        ("rust/2025/a rust/May/b healthy/2025/c healthy/May/d", []),
        ("rust/1/a rust/2/b healthy/1/c", []),
        ("0/a 1/b stage2/c Mosaic/d", []),
    ],
)
def test_folders_that_are_probably_not_classes_are_named(tmp_path, names, kinds):
    farm = read_farm(touch(tmp_path, *(f"{name}.jpg" for name in names.split())))
    assert [problem.kind for problem in farm.problems] == kinds


@pytest.mark.parametrize("others", ["", "north", "south"])
def test_a_class_that_holds_class_folders_stops_training_before_any_work(tmp_path, others):
    local = {"kutu": "rust", "afya": "healthy"}
    made.farm(tmp_path / "north/Kisumu", local, 1)
    if others:
        made.farm(tmp_path / others, local, 1)
    with pytest.raises(leafcoop.LeafcoopError, match=r"Kisumu.* as (a|the) farm"):
        leafcoop.train(sorted(tmp_path.iterdir()), encoder="untrained:resnet18")


@pytest.mark.parametrize("cure", ['ignore = ["Kisumu"]', '[labels]\nrust = ["Kisumu"]'])
def test_the_labels_file_can_say_what_such_a_class_is(tiny_encoder, tmp_path, cure):
    made.farm(made.farm(tmp_path / "north", BOTH, 3) / "Kisumu", ["rust"], 3)
    (labels := tmp_path / "labels.toml").write_text(cure)
    assert leafcoop.train(tmp_path / "north", labels=labels, encoder=tiny_encoder).model.classes == (
        "healthy",
        "rust",
    )


@pytest.mark.parametrize("mask", ["{}.png", "mask_{}.jpg"])
def test_masks_under_any_name_are_not_learnt_as_a_class(tmp_path, mask):
    made.farm(tmp_path, {"imagenes": "rust"}, 4)
    (tmp_path / "mascaras").mkdir()
    for number in range(4):
        picture = Image.new("L", (64, 48))
        picture.paste(255, (8, 8, 32, 24))
        picture.save(tmp_path / "mascaras" / mask.format(number))
    with pytest.raises(leafcoop.LeafcoopError, match=r"mascaras.*masks of 'imagenes'.*images and masks"):
        leafcoop.train(tmp_path, encoder="untrained:resnet18")


def test_numbered_folders_beside_a_file_of_names_get_the_way_to_name_them(tmp_path):
    farm = read_farm(touch(tmp_path, "0/a.jpg", "1/b.jpg", "classes.txt"))
    assert "numbered_classes" in [problem.kind for problem in farm.problems]


def test_a_train_split_given_alone_is_told_of_the_other(tiny_encoder, tmp_path):
    for split in ("train", "valid"):
        made.farm(tmp_path / split, BOTH, 3)
    (found,) = [
        p
        for p in leafcoop.train(tmp_path / "train", encoder=tiny_encoder).problems
        if p.kind == "other_splits"
    ]
    assert found.message.endswith(f"give {tmp_path} as the farm.")


def test_a_farm_that_shares_no_class_is_named(tiny_encoder, tmp_path):
    farms = [made.farm(tmp_path / name, BOTH, 3) for name in ("north", "south")]
    farms.append(made.farm(tmp_path / "east", {"0": "rust", "1": "healthy"}, 3))
    (found,) = [
        p for p in leafcoop.train(farms, encoder=tiny_encoder).problems if p.kind == "no_shared_class"
    ]
    assert found.message.endswith(": east.")
