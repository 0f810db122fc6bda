import base64

import made_outlines as made
import numpy as np
import pytest
from made_outlines import SIZE, box, covered, labelme_file, masks, problems, splits
from PIL import Image

from leafcoop.data.folders import find_photos, read_farm
from leafcoop.data.masks import UnreadableMask
from leafcoop.data.pictures import encode

SPOT = box(8, 6, 16, 12)
SHAPES = [("rust", "polygon", SPOT)]
Y, X = np.indices(SIZE[::-1]) + 0.5


def drawn(folder, *shapes):
    made.photos(folder, "a.jpg")
    labelme_file(folder / "a.json", [("leaf", "polygon", box(0, 0, *SIZE)), *shapes])
    return masks(folder)["a.jpg"]


@pytest.mark.parametrize(
    ("kind", "points", "inside"),
    [
        ("polygon", SPOT, covered(SPOT)),
        (None, SPOT, covered(SPOT)),
        ("rectangle", [[16, 12], [8, 6]], covered(SPOT)),
        ("rectangle", SPOT, covered(SPOT)),
        (
            "oriented_rectangle",
            [[20, 9.5], [30.5, 20], [20, 30.5], [9.5, 20]],
            abs(X - 20) + abs(Y - 20) < 10.5,
        ),
        ("circle", [[30, 20], [36, 28]], np.hypot(X - 30, Y - 20) < 10),
        ("point", [[30, 20]], np.hypot(X - 30, Y - 20) < 5),
        ("line", [[10, 20], [40, 20]], covered(box(10, 15, 40, 25))),
        (
            "linestrip",
            [[10, 20], [40, 20], [40, 40]],
            covered(box(10, 15, 40, 25)) | covered(box(35, 20, 45, 40)) | (np.hypot(X - 40, Y - 20) < 5),
        ),
    ],
)
def test_each_shape_covers_its_pixels(tmp_path, kind, points, inside):
    assert ((drawn(tmp_path, ("rust", kind, points)) == "rust") == inside).all()
    assert problems(tmp_path) == ({"filled_boxes": ["a.json"]} if "rect" in str(kind) else {})


@pytest.mark.parametrize(("left", "top"), [(8, 6), (-2, -1), (60, 45)])
def test_a_mask_shape_lies_at_its_corner(tmp_path, left, top):
    patch = np.random.default_rng(0).integers(0, 2, (6, 8), np.uint8)
    shape = {"label": "rust", "shape_type": "mask", "points": [[left, top], [left + 7, top + 5]]}
    shape["mask"] = base64.b64encode(encode(Image.fromarray(patch), "PNG")).decode()
    made.photos(tmp_path, "a.jpg")
    made.write(tmp_path / "a.json", {"shapes": [shape], "imagePath": "a.jpg"})
    expected = Image.new("L", SIZE)
    expected.paste(Image.fromarray(patch), (left, top))
    assert ((masks(tmp_path)["a.jpg"] == "rust") == np.array(expected)).all()


def test_labelmes_own_names_make_holes_and_ignored_pixels(tmp_path):
    mask = drawn(tmp_path, ("_background_", "polygon", SPOT), ("__ignore__", "polygon", box(0, 0, 2, 2)))
    assert (mask[7, 9], mask[0, 0], mask[40, 40]) == ("background", "-", "leaf")


def test_an_unknown_shape_gives_the_cause(tmp_path):
    with pytest.raises(UnreadableMask, match="'cuboid' of 4 points"):
        drawn(tmp_path, ("rust", "cuboid", SPOT))


@pytest.mark.parametrize(
    ("file", "stated", "photo", "split"),
    [
        ("a.json", "IMG_0001.jpg", "a.jpg", "train"),
        ("checked.json", "A.JPG", "a.jpg", "train"),
        ("a.jpg.json", "", "a.jpg", "train"),
        ("json/x.json", "..\\photos\\a.jpg", "photos/a.jpg", "train"),
        ("outlines/x.json", "C:\\Users\\me\\val\\a.jpg", "val/a.jpg", "val"),
        ("labels/val/a.json", "a.jpg", "images/a.jpg", "val"),
        ("test/a.json", "a.jpg", "test/a.jpg", "test"),
    ],
)
def test_a_file_finds_its_photo(tmp_path, file, stated, photo, split):
    made.photos(tmp_path, photo)
    labelme_file(tmp_path / file, SHAPES, stated)
    assert (splits(tmp_path), problems(tmp_path)) == ({photo: split}, {})


def test_the_folder_of_files_may_be_given_as_the_farm(tmp_path):
    made.photos(tmp_path, "photos/a.jpg")
    labelme_file(tmp_path / "json/a.json", SHAPES, "..\\photos\\a.jpg")
    assert [photo.path for photo in read_farm(tmp_path / "json").photos] == [tmp_path / "photos/a.jpg"]


def test_days_that_repeat_a_name_keep_their_own_outlines(tmp_path):
    made.photos(tmp_path, "day1/a.jpg", "day2/a.jpg", "day2/b.jpg", "day1/c.jpg")
    for name in ("day1/a", "day2/a", "day1/b"):
        labelme_file(tmp_path / f"{name}.json", [(name[:4], "polygon", SPOT)], f"{name[-1]}.jpg")
    found = [(p.path.parent.name, p.path.name, p.mask.outlines[0][0]) for p in read_farm(tmp_path).photos]
    assert found == [("day1", "a.jpg", "day1"), ("day2", "a.jpg", "day2")]


def test_a_photo_that_is_only_inside_its_file_is_used(tmp_path):
    photo = encode(Image.new("RGB", SIZE, "green"), "PNG")
    labelme_file(tmp_path / "train/a.json", SHAPES, "gone.jpg", imageData=base64.b64encode(photo).decode())
    assert [each.path.read_bytes() for each in read_farm(tmp_path).photos] == [photo]
    assert ((masks(tmp_path)["a.jpg"] == "rust") == covered(SPOT)).all()
    assert [path.name for path in tmp_path.rglob("*.*")] == ["a.json"]


def test_a_damaged_file_costs_only_its_own_photo(tmp_path):
    made.photos(tmp_path, *(f"{name}.jpg" for name in ("a", "bare", "cut", "empty", "unlisted")))
    for name in ("a", "cut", "gone"):
        labelme_file(tmp_path / f"{name}.json", SHAPES, f"{name}.jpg")
    labelme_file(tmp_path / "bare.json", [], "bare.jpg")
    made.write(tmp_path / "cut.json", (tmp_path / "cut.json").read_text()[:-9])
    made.write(tmp_path / "empty.json", "")
    assert list(splits(tmp_path)) == ["a.jpg", "bare.jpg"]
    assert problems(tmp_path) == {
        "bad_mask": ["cut.json", "empty.json"],
        "no_outlines": ["bare.jpg"],
        "missing_mask": ["cut.jpg", "empty.jpg", "unlisted.jpg"],
        "missing_listed": ["gone.json"],
    }


def test_a_trial_beside_class_folders_does_not_replace_them(tmp_path):
    made.photos(tmp_path, "a.jpg", *(f"{name}/{n}.jpg" for name in ("rust", "scab") for n in range(6)))
    labelme_file(tmp_path / "a.json", SHAPES)
    assert {photo.label for photo in read_farm(tmp_path).photos} == {"rust", "scab"}


def test_exported_folders_each_have_their_own_numbers_and_are_not_classes(tmp_path):
    for name in ("rust", "scab"):
        made.photos(tmp_path / f"{name}_json", "img.png", "label_viz.png")
        made.save(Image.fromarray(covered(SPOT).astype(np.uint8)), tmp_path / f"{name}_json/label.png")
        made.write(tmp_path / f"{name}_json/label_names.txt", f"_background_\n{name}\n")
    assert [photo.mask.legend.masks for photo in read_farm(tmp_path).photos] == [
        {"background": (0,), name: (1,)} for name in ("rust", "scab")
    ]
    assert [path.name for path in find_photos([tmp_path])] == ["img.png"] * 2
