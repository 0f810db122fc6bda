"""What holds for the export of every annotation tool."""

import made_outlines as made
import numpy as np
import pytest
from made_outlines import SIZE, TOOLS, box, covered, masks, problems
from PIL import Image

from leafcoop.data.folders import find_photos, read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import read_mask
from leafcoop.data.masks.layouts import read_masked
from leafcoop.data.tree import ScanLog, scan
from leafcoop.errors import LeafcoopError

LEAF, SPOT = box(4, 2, 40, 30), box(8, 6, 16, 12)
OUTLINES = {"a.jpg": [("spot", SPOT), ("leaf", LEAF)]}
SQUARE = (48, 48)


def expected(size=SIZE):
    return np.where(covered(SPOT, size), "spot", np.where(covered(LEAF, size), "leaf", "background"))


def only_mask(folder):
    (mask,) = masks(folder).values()
    return mask


def maybe_turned(folder):
    return read_mask(read_farm(folder).photos[0], Labels(), ["background", "leaf", "spot"]).maybe_turned


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("inside", "images"), [("", ""), ("", "images"), ("zip/export", "images")])
def test_every_tool_gives_the_same_mask_and_only_photos_are_diagnosed(tmp_path, tool, inside, images):
    made.photos(tmp_path / inside / images, "a.jpg")
    if tool is made.labelme and images:
        tool(tmp_path / inside / "outlines", OUTLINES)
    else:
        tool(tmp_path / inside, OUTLINES)
    assert (only_mask(tmp_path) == expected()).all()
    assert problems(tmp_path) == {}
    assert find_photos([tmp_path]) == list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (made.coco, "COCO outlines"),
        (made.labelme, "LabelMe outlines"),
        (made.yolo, "YOLO polygons"),
        (made.label_studio, "Label Studio outlines"),
        (made.brush_files, "Label Studio's brush masks"),
    ],
)
def test_each_layout_names_itself(tmp_path, tool, name):
    made.photos(tmp_path, "a.jpg")
    tool(tmp_path, OUTLINES)
    read_masked(scan(tmp_path, log := ScanLog(tmp_path)), log)
    assert log.layouts == [name]


@pytest.mark.parametrize("tool", TOOLS[1:])
@pytest.mark.parametrize(("orientation", "size"), [(2, SIZE), (3, SIZE), (6, SIZE), (6, SQUARE), (8, SQUARE)])
def test_tools_that_show_photos_upright_draw_on_them_so(tmp_path, tool, orientation, size):
    made.photos(tmp_path, "a.jpg", size=size, orientation=orientation)
    tool(tmp_path, OUTLINES, size)
    assert (only_mask(tmp_path) == expected(size)).all()
    assert not maybe_turned(tmp_path)


@pytest.mark.parametrize(("orientation", "size"), [(2, SIZE), (3, SIZE), (6, SQUARE), (7, SQUARE)])
def test_where_size_cannot_tell_the_farm_says_what_was_drawn_on(tmp_path, orientation, size):
    made.photos(tmp_path, "a.jpg", size=size, orientation=orientation)
    made.coco(tmp_path, OUTLINES, size)
    assumed = only_mask(tmp_path)
    assert maybe_turned(tmp_path)
    assert (assumed != expected(size)).any()
    for word, mask in (("Upright\r\n", expected(size)), ("stored", assumed)):
        made.write(tmp_path / "orientation.txt", word)
        assert (only_mask(tmp_path) == mask).all()
        assert (maybe_turned(tmp_path), problems(tmp_path)) == (False, {})
    made.write(tmp_path / "orientation.txt", "yes")
    with pytest.raises(LeafcoopError, match="one word: upright or stored"):
        read_farm(tmp_path)


def test_size_tells_for_a_photo_on_its_side(tmp_path):
    made.photos(tmp_path, "a.jpg", orientation=6)
    made.coco(tmp_path, OUTLINES)
    assert (only_mask(tmp_path) == expected()).all()
    assert not maybe_turned(tmp_path)


def test_label_studios_coco_stretches_upright_outlines_over_the_stored_size(tmp_path):
    made.photos(tmp_path, "a.jpg", orientation=6)
    stretched = [(name, np.divide(corners, SIZE) * SIZE[::-1]) for name, corners in OUTLINES["a.jpg"]]
    made.coco(
        tmp_path, {"images/0a1b2c3d-a.jpg": stretched}, SIZE[::-1], info={"contributor": "Label Studio"}
    )
    assert (only_mask(tmp_path) == expected()).all()


@pytest.mark.parametrize("tool", [made.coco, made.labelme, made.label_studio])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_json_is_read_in_every_encoding_that_it_allows(tmp_path, tool, encoding):
    made.photos(tmp_path, "a.jpg")
    tool(tmp_path, OUTLINES)
    (path,) = tmp_path.glob("*.json")
    path.write_bytes(path.read_text("utf-8").encode(encoding))
    assert (only_mask(tmp_path) == expected()).all()


@pytest.mark.parametrize("tool", [made.coco, made.labelme, made.label_studio])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.encode("cp1252"), "is not UTF-8 text"),
        (lambda text: text.encode()[:-9], "is not a valid .* line 1"),
        (lambda text: text.encode()[:9], "is not a valid JSON file"),
        (lambda text: b"", "the file is empty"),
    ],
)
def test_a_file_that_cannot_be_read_gives_the_cause(tmp_path, tool, damage, cause):
    made.photos(tmp_path, "a.jpg")
    tool(tmp_path, {"a.jpg": [("brûlure", SPOT)]})
    (path,) = tmp_path.glob("*.json")
    path.write_bytes(damage(path.read_text("utf-8")))
    with pytest.raises(LeafcoopError, match=rf"^\S*{path.name} .*{cause}"):
        read_farm(tmp_path)


def test_json_of_an_unknown_tool_is_named(tmp_path):
    made.photos(tmp_path, "a.jpg")
    made.write(tmp_path / "via.json", {"a.jpg": {"regions": []}})
    with pytest.raises(LeafcoopError, match=r"form of COCO, LabelMe or Label Studio.*via\.json") as refused:
        read_farm(tmp_path)
    assert "class folder" not in str(refused.value)


def labelme_boxes(folder):
    made.labelme_file(folder / "a.json", [("spot", "rectangle", [[1, 1], [9, 9]])])


def yolo_boxes(folder):
    made.write(folder / "a.txt", "0 0.5 0.5 0.2 0.2\n")


def label_studio_boxes(folder):
    region = made.result("rectanglelabels", {"x": 1, "y": 1, "width": 9, "rectanglelabels": ["spot"]})
    made.write(folder / "export.json", [made.task(1, "a.jpg", [region])])


@pytest.mark.parametrize("boxes", [labelme_boxes, yolo_boxes, label_studio_boxes])
@pytest.mark.parametrize("classes", [["rust"], ["rust", "scab"]])
def test_boxes_stop_only_a_farm_without_class_folders(tmp_path, boxes, classes):
    for name in classes:
        made.photos(tmp_path / name, "a.jpg")
        boxes(tmp_path / name)
    assert [photo.label for photo in read_farm(tmp_path).photos] == classes
    with pytest.raises(LeafcoopError, match="holds only boxes"):
        read_farm(tmp_path / "rust")


def test_other_numbers_beside_the_photos_of_class_folders_are_not_outlines(tmp_path):
    for name in ("rust", "scab"):
        made.photos(tmp_path / name, "a.jpg")
        made.write(tmp_path / name / "a.txt", "17 44.51 11.32 120.5 0.2 0.1 181.0")
    assert [photo.label for photo in read_farm(tmp_path).photos] == ["rust", "scab"]


def test_class_folders_may_have_a_tree_of_boxes_beside_them(tmp_path):
    made.write(tmp_path / "data.yaml", "names: [spot]")
    for name in ("rust", "scab"):
        made.photos(tmp_path / "images" / name, "a.jpg")
        yolo_boxes(tmp_path / "labels" / name)
    assert [photo.label for photo in read_farm(tmp_path).photos] == ["rust", "scab"]


def two_folders(folder, outlines):
    made.save(Image.fromarray(covered(SPOT)), folder / "masks/a.png")


@pytest.mark.parametrize("tool", [two_folders, made.coco, made.yolo, made.label_studio, made.brush_files])
def test_several_sets_under_one_folder_are_one_farm_and_not_classes(tmp_path, tool):
    for name in ("data", "aug_data/train", "aug_data/val"):
        made.photos(tmp_path / name, "images/a.jpg")
        tool(tmp_path / name, OUTLINES)
    made.photos(tmp_path, "spare/b.jpg")
    farm = read_farm(tmp_path)
    assert [(bool(photo.mask), photo.split) for photo in farm.photos] == [
        (True, split) for split in ("train", "val", "train")
    ]
    assert problems(tmp_path) == {"several_sets": ["aug_data", "data"], "missing_mask": ["b.jpg"]}


def test_what_is_not_outlined_is_not_taken_for_outlined_soil(tmp_path):
    made.photos(tmp_path, "a.jpg")
    made.coco(tmp_path, {"a.jpg": [("soil", SPOT)]})
    assert (only_mask(tmp_path) == np.where(covered(SPOT), "soil", "background")).all()
