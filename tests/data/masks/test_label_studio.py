import base64

import made_outlines as made
import numpy as np
import pytest
from made_outlines import SIZE, box, brush, covered, masks, polygon, problems, result, task, write
from PIL import Image

from leafcoop.data.folders import read_farm
from leafcoop.data.masks import UnreadableMask
from leafcoop.data.pictures import encode
from leafcoop.errors import LeafcoopError

SPOT, OTHER = box(8, 6, 16, 12), box(30, 30, 40, 40)
ALPHA = covered(SPOT).astype(np.uint8) * 255
Y, X = np.indices(SIZE[::-1]) + 0.5


def drawn(folder, *results):
    made.photos(folder, "a.jpg")
    write(folder / "export.json", [task(1, "a.jpg", list(results))])
    return masks(folder)["a.jpg"] == "rust"


def test_run_lengths_are_those_of_label_studios_own_encoder(tmp_path):
    runs = list(base64.b64decode("AAAwADkb/wYfAMP/+3wDD//t8Aw//7fAMP/+3wDD//t8Aw//8kvwAA=="))
    assert (
        drawn(tmp_path, result("brushlabels", {"rle": runs, "brushlabels": ["rust"]})) == covered(SPOT)
    ).all()


@pytest.mark.parametrize("strongest", [255, 100])
def test_a_soft_edge_counts_from_half_of_the_strokes_strength(tmp_path, strongest):
    alpha = np.random.default_rng(0).integers(0, strongest + 1, SIZE[::-1])
    region = result("brushlabels", {"rle": made.brush_runs(alpha), "brushlabels": ["rust"]})
    assert (drawn(tmp_path, region) == (alpha > strongest / 2)).all()


def test_an_ellipse_turns_about_its_centre(tmp_path):
    value = {"x": 50, "y": 50, "radiusX": 25, "radiusY": 12.5, "rotation": 45, "ellipselabels": ["rust"]}
    along, across = (X - 32 + Y - 24) / 2**0.5, (X - 32 - Y + 24) / 2**0.5
    assert (drawn(tmp_path, result("ellipselabels", value)) == (np.hypot(along / 16, across / 6) < 1)).all()


def test_a_bitmask_is_its_pictures_alpha(tmp_path):
    picture = encode(Image.fromarray(np.dstack([ALPHA * 0] * 3 + [ALPHA])), "PNG")
    value = {"imageDataURL": "data:image/png;base64," + base64.b64encode(picture).decode()}
    assert (
        drawn(tmp_path, result("bitmasklabels", value | {"bitmasklabels": ["rust"]})) == covered(SPOT)
    ).all()


def test_a_label_may_be_given_apart_from_its_region(tmp_path):
    runs = {"rle": made.brush_runs(ALPHA)}
    whole_photo = {"from_name": "light", "type": "choices", "value": {"choices": ["dim"]}}
    results = result("brush", runs), result("labels", runs | {"labels": ["rust"]}), whole_photo
    assert (drawn(tmp_path, *results) == covered(SPOT)).all()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rle": made.brush_runs(ALPHA)}, "has no label"),
        ({"rle": made.brush_runs(ALPHA)[:-9], "labels": ["rust"]}, "run lengths are damaged"),
        ({"rle": made.brush_runs(ALPHA[1:]), "labels": ["rust"]}, "do not cover 64 x 48"),
        ({"rle": [300], "labels": ["rust"]}, "region is damaged"),
    ],
)
def test_a_faulty_region_gives_the_cause(tmp_path, value, message):
    with pytest.raises(UnreadableMask, match=message):
        drawn(tmp_path, result("brush", value))


@pytest.mark.parametrize(
    ("listed", "photo"),
    [
        ("/data/upload/3/0a1b2c3d-leaf_1.jpg", "0a1b2c3d-leaf_1.jpg"),
        ("/data/upload/3/0a1b2c3d-leaf_1.jpg", "images/leaf (1).JPG"),
        ("/data/local-files/?d=may%5Cleaf%201.jpg", "may/leaf 1.jpg"),
        ("https://example.org/may/leaf.jpg?token=1", "leaf.jpg"),
        ("/data/upload/3/0a1b2c3d-leaf.jpg", "task-1.jpg"),
    ],
)
def test_a_task_finds_its_photo(tmp_path, listed, photo):
    made.photos(tmp_path, photo)
    write(tmp_path / "export.json", [task(1, listed, [polygon("rust", SPOT)])])
    assert (made.splits(tmp_path), problems(tmp_path)) == ({photo: "train"}, {})


def test_the_short_json_gives_the_same_mask(tmp_path):
    made.photos(tmp_path, "a.jpg")
    region = brush("rust", SPOT)["value"] | {"original_width": 64, "original_height": 48}
    write(tmp_path / "export.json", [{"image": "a.jpg", "id": 1, "tag": [region], "annotation_id": 5}])
    assert ((masks(tmp_path)["a.jpg"] == "rust") == covered(SPOT)).all()


def test_only_the_newest_finished_annotation_is_used(tmp_path):
    made.photos(tmp_path, "a.jpg", "bare.jpg", "open.jpg")
    thrice = task(1, "a.jpg", [polygon("rust", OTHER)], [polygon("rust", SPOT)], [])
    thrice["annotations"][2]["was_cancelled"] = True
    write(tmp_path / "export.json", [thrice, task(2, "bare.jpg", []), task(3, "open.jpg")])
    assert ((masks(tmp_path)["a.jpg"] == "rust") == covered(SPOT)).all()
    assert problems(tmp_path) == {
        "several_annotations": ["a.jpg"],
        "no_outlines": ["bare.jpg"],
        "missing_mask": ["open.jpg"],
    }


def test_brush_files_join_by_class_as_png_or_numpy(tmp_path):
    made.photos(tmp_path, "images/a.jpg")
    write(tmp_path / "tasks.json", [task(7, "/data/upload/1/0a1b2c3d-a.jpg")])
    stem = "task-7-annotation-3-by-ana@example.org-tag-brown-spot"
    made.save(Image.fromarray(ALPHA), tmp_path / f"export/{stem}-0.png")
    np.save(tmp_path / f"export/{stem}-1.npy", covered(OTHER).astype(np.uint8) * 255)
    assert ((masks(tmp_path)["a.jpg"] == "brown-spot") == covered(SPOT) | covered(OTHER)).all()
    assert problems(tmp_path) == {}


def test_a_pickled_array_is_refused(tmp_path):
    made.photos(tmp_path, "task-1.jpg")
    np.save(tmp_path / "task-1-annotation-1-by-1-tag-rust-0.npy", ALPHA.astype(object))
    with pytest.raises(UnreadableMask, match="not a plain NumPy array"):
        masks(tmp_path)


def test_a_photos_number_is_not_guessed_to_be_its_tasks(tmp_path):
    made.photos(tmp_path, "images/1.jpg")
    made.save(Image.fromarray(ALPHA), tmp_path / "masks/task-1-annotation-1-by-1-tag-rust-0.png")
    with pytest.raises(LeafcoopError, match=r"Label Studio's brush.*Export the project as JSON.*task-1\.jpg"):
        read_farm(tmp_path)
