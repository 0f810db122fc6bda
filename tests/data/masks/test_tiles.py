import numpy as np
import pytest
from PIL import Image

from leafcoop.data.folders import find_photos, read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import IGNORED, UnreadableMask, mask_labels, read_mask

# The columns that are white in each picture of an 8 x 8 tile.
WHITE = {
    "boundaries": slice(0, 7),
    "masks": slice(1, 8),
    "labels/drydown": slice(2, 6),
    "labels/weed_cluster": slice(5, 8),
    "labels/storm_damage": slice(0, 0),
}


def tile(folder, name="F1_0-0-8-8", labelled=True):
    pictures = {f"images/{kind}/{name}.jpg": np.full((8, 8), 90, np.uint8) for kind in ("rgb", "nir")}
    for place, columns in WHITE.items():
        if labelled or not place.startswith("labels"):
            pictures[f"{place}/{name}.png"] = pixels = np.zeros((8, 8), np.uint8)
            pixels[:, columns] = 255
    for path, pixels in pictures.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / path)
    return folder


def read(folder, given=None):
    farm = read_farm(folder)
    labels = mask_labels([farm], given or Labels())
    return labels.names, read_mask(farm.photos[0], labels, labels.names)


def test_labels_overlap_and_only_the_valid_area_counts(tmp_path):
    classes, mask = read(tile(tmp_path))
    assert classes == ("background", "drydown", "storm_damage", "weed_cluster")
    assert (mask.labels == [IGNORED, 0, 1, 1, 1, 3, 3, IGNORED]).all()
    assert [np.flatnonzero(layer.all(0)).tolist() for layer in mask.layers] == [[1], [2, 3, 4, 5], [], [5, 6]]
    assert mask.layers.sum() == 7 * 8


def test_an_ignored_class_does_not_become_background(tmp_path):
    classes, mask = read(tile(tmp_path), Labels(ignore=("Weed cluster", "storm damage")))
    assert classes == ("background", "drydown")
    assert (mask.labels == [IGNORED, 0, 1, 1, 1, 1, IGNORED, IGNORED]).all()


def test_the_whole_set_is_read_with_its_splits_and_without_near_infrared(tmp_path):
    root = tmp_path / "Agriculture-Vision"
    tile(root / "train", "A_0-0-8-8")
    tile(root / "train", "A_8-0-16-8")
    tile(root / "val", "B_0-0-8-8")
    tile(root / "test", "C_0-0-8-8", labelled=False)
    (root / "train/labels/drydown/A_8-0-16-8.png").unlink()
    farm = read_farm(tmp_path)
    assert [(p.mask.tile, p.split) for p in farm.photos] == [
        (("A", (0, 0, 8, 8)), "train"),
        (("B", (0, 0, 8, 8)), "val"),
    ]
    assert [(p.kind, [path.rpartition("/")[2] for path in p.paths]) for p in farm.problems] == [
        ("missing_mask", ["C_0-0-8-8.jpg", "A_8-0-16-8.jpg"])
    ]
    assert [path.parent.name for path in find_photos([tmp_path])] == ["rgb"] * 4


def test_a_tile_that_overlaps_a_held_out_one_is_not_trained_on(tmp_path):
    for name in ("A_0-0-8-8", "A_1-1-9-9", "A_8-0-16-8", "A_8-8-16-16", "B_8-8-16-16"):
        tile(tmp_path / "train", name)
    tile(tmp_path / "val", "A_8-8-16-16")
    farm = read_farm(tmp_path)
    trained = [photo.path.stem for photo in farm.photos if photo.split == "train"]
    assert trained == ["A_0-0-8-8", "A_8-0-16-8", "B_8-8-16-16"]
    assert [(problem.kind, len(problem.paths)) for problem in farm.problems] == [("overlapping_tile", 2)]


def test_a_layer_of_another_size_is_named(tmp_path):
    Image.new("L", (4, 4)).save(tile(tmp_path) / "labels/drydown/F1_0-0-8-8.png")
    with pytest.raises(UnreadableMask, match=r"drydown/F1_0-0-8-8\.png: the mask is 4 x 4"):
        read(tmp_path)
