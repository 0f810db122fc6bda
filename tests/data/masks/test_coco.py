import json
from itertools import groupby

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import ConvexHull

from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import IGNORED, UnreadableMask, mask_labels, read_mask
from leafcoop.errors import LeafcoopError

SHAPE = (12, 16)
NAMES = {"my project": 0, "leaf": 3, "lesion": 7, "void": 8}


def box(left, top, right, bottom):
    return [[left, top, right, top, right, bottom, left, bottom]]


LEAF = [("leaf", box(2, 1, 10, 9))]


def write(path, images):
    """`images` gives each file name its classes and segmentations."""
    document = {
        "images": [
            {"id": at, "file_name": name, "width": SHAPE[1], "height": SHAPE[0]}
            for at, name in enumerate(images)
        ],
        "annotations": [
            {"image_id": str(at), "category_id": NAMES[name], "segmentation": shape}
            for at, shapes in enumerate(images.values())
            for name, shape in shapes
        ],
        "categories": [{"id": number, "name": name} for name, number in NAMES.items()],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1), "utf-8-sig")
    return path


def photos(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", SHAPE[::-1]).save(root / name)


def drawn(root, *shapes):
    photos(root, "a.jpg")
    write(root / "coco.json", {"a.jpg": shapes})
    farm = read_farm(root)
    labels = mask_labels([farm], Labels())
    return read_mask(farm.photos[0], labels, labels.names).labels


def splits(root):
    return {photo.path.relative_to(root).as_posix(): photo.split for photo in read_farm(root).photos}


def problems(root):
    return {p.kind: [name.rpartition("/")[2] for name in p.paths] for p in read_farm(root).problems}


@pytest.mark.parametrize(
    ("file", "listed", "photo", "split"),
    [
        ("annotations.json", "a.jpg", "images/a.jpg", "train"),
        ("result.json", "C:\\Users\\me\\Images\\A.JPG", "images/a.jpg", "train"),
        ("valid/_annotations.coco.json", "a.jpg", "valid/a.jpg", "val"),
        ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg", "val"),
        ("zip/annotations/instances_default.json", "a.jpg", "zip/images/default/a.jpg", "train"),
        ("pasted.json", " a\xa01.jpg ", "a 1.jpg", "train"),
        ("all.json", "test/a.jpg", "test/a.jpg", "test"),
    ],
)
def test_the_file_is_found_where_tools_put_it(tmp_path, file, listed, photo, split):
    photos(tmp_path, photo)
    write(tmp_path / file, {listed: LEAF})
    assert (splits(tmp_path), problems(tmp_path)) == ({photo: split}, {})
    assert mask_labels([read_farm(tmp_path)], Labels()).names == ("background", "leaf")


def test_splits_may_repeat_a_name_and_a_photo_in_two_is_held_out(tmp_path):
    photos(tmp_path, "train/1.jpg", "train/2.jpg", "val/1.jpg")
    for split in ("train", "val"):
        write(tmp_path / f"{split}.json", {"1.jpg": LEAF, "2.jpg": LEAF})
    assert splits(tmp_path) == {"train/1.jpg": "train", "train/2.jpg": "val", "val/1.jpg": "val"}


def test_photos_without_a_whole_mask_are_named(tmp_path):
    photos(tmp_path, *(f"images/{name}.jpg" for name in ("a", "bare", "box", "unlisted", "twice")))
    images = {"a.jpg": LEAF, "bare.jpg": [], "box.jpg": [*LEAF, ("lesion", [])], "gone.jpg": LEAF}
    write(tmp_path / "new.json", images | {"twice.jpg": LEAF})
    write(tmp_path / "old.json", {"twice.jpg": [("leaf", box(0, 0, 4, 4))]})
    assert list(splits(tmp_path)) == ["images/a.jpg", "images/bare.jpg"]
    assert problems(tmp_path) == {
        "no_outlines": ["bare.jpg"],
        "missing_mask": ["unlisted.jpg"],
        "ambiguous_mask": ["twice.jpg"],
        "missing_listed": ["gone.jpg"],
        "boxes_only": ["box.jpg"],
    }


def test_a_file_of_boxes_stops_only_a_farm_without_class_folders(tmp_path):
    photos(tmp_path, "north/rust/a.jpg", "south/images/a.jpg")
    for farm in ("north", "south"):
        write(tmp_path / farm / "boxes.json", {"a.jpg": [("leaf", [])]})
    assert [photo.label for photo in read_farm(tmp_path / "north").photos] == ["rust"]
    with pytest.raises(LeafcoopError, match=r"boxes\.json holds only boxes"):
        read_farm(tmp_path / "south")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"categories": [', "", "line"),
        ("file_name", "name", "images.0.file_name"),
        ('"category_id": 3', '"category_id": 4', "category 4 has no name"),
        ('"id": 7', '"id": 3', "share an id"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, old, new, message):
    photos(tmp_path, "a.jpg")
    path = write(tmp_path / "coco.json", {"a.jpg": LEAF})
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(LeafcoopError, match=rf"coco\.json is not a valid COCO file.*{message}"):
        read_farm(tmp_path)


def test_smaller_outlines_lie_on_top_whatever_their_order(tmp_path):
    expected = np.zeros(SHAPE)
    expected[1:9, 2:10], expected[3:5, 4:7], expected[10:, 14:] = 1, 2, IGNORED
    mask = drawn(tmp_path, ("lesion", box(4, 3, 7, 5)), *LEAF, ("void", box(14, 10, 40, 40)))
    assert (mask == expected).all()


@pytest.mark.parametrize("seed", range(10))
def test_a_polygon_covers_the_pixels_whose_centres_are_inside(tmp_path, seed):
    hull = ConvexHull(np.random.default_rng(seed).uniform(-3, 18, (6, 2)))
    y, x = np.indices(SHAPE) + 0.5
    inside = (np.dstack([x, y, np.ones(SHAPE)]) @ hull.equations.T < 0).all(2)
    assert (drawn(tmp_path, ("leaf", [hull.points[hull.vertices].ravel().tolist()])) == inside).all()


@pytest.mark.parametrize("share", [0, 0.01, 0.1, 0.5, 0.95, 1])
def test_run_lengths_go_down_the_columns(tmp_path, share):
    covered = np.random.default_rng(0).random(SHAPE) < share
    runs = [0] * int(covered[0, 0]) + [len(list(run)) for _, run in groupby(covered.T.ravel())]
    assert (drawn(tmp_path, ("leaf", {"size": SHAPE, "counts": runs})) == covered).all()


def test_numbers_may_be_text(tmp_path):
    assert drawn(tmp_path, ("leaf", {"size": ["12", "16"], "counts": ["30", "10", "152"]})).sum() == 10


def test_compressed_run_lengths_are_those_of_pycocotools(tmp_path):
    expected = np.zeros(SHAPE)
    expected[2:11, 3:6], expected[4:6, 6:13] = 1, 1
    assert (drawn(tmp_path, ("leaf", {"size": SHAPE, "counts": "V1930002I500000000000P1"})) == expected).all()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([[1, 2, 3]], "neither polygons nor run lengths"),
        ([[1, 2, 3, 4, 5, None]], "not a place in the photo"),
        ({"size": SHAPE, "counts": [200, -8]}, "neither polygons nor run lengths"),
        ({"size": SHAPE, "counts": [5, 5]}, "do not cover 16 x 12"),
        (box(0.1, 0.1, 0.5, 0.5), "in pixels"),
    ],
)
def test_a_faulty_outline_gives_the_cause(tmp_path, shape, message):
    with pytest.raises(UnreadableMask, match=message):
        drawn(tmp_path, ("leaf", shape))


def test_a_photo_resized_since_it_was_outlined_is_refused(tmp_path):
    drawn(tmp_path, *LEAF)
    Image.new("RGB", (8, 6)).save(tmp_path / "a.jpg")
    with pytest.raises(UnreadableMask, match="16 x 12 but its photo is 8 x 6"):
        read_mask(read_farm(tmp_path).photos[0], Labels(), ["background", "leaf"])
