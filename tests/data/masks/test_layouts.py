import unicodedata

import made_masks
import pytest

from leafcoop.data.folders import find_photos, read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import mask_labels
from leafcoop.errors import LeafcoopError


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def pairs(root):
    return [
        (p.path.relative_to(root).as_posix(), p.mask.path.relative_to(root).as_posix(), p.split)
        for p in read_farm(root).photos
    ]


def problems(root):
    return {p.kind: [name.rpartition("/")[2] for name in p.paths] for p in read_farm(root).problems}


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("Images/A.JPG", "Masks/a_Mask.png"),
        ("images/a.jpg", "labels/a.jpg.png"),
        ("img/001_image.png", "annotations/001_annotation.png"),
        ("photos/IMG_7.jpg", "ground truth/mask_7.png"),
        ("images/2024/a.jpg", "masks/a.png"),
        ("images/é.jpg", unicodedata.normalize("NFD", "masks/é.png")),
        ("train_images/a.jpg", "train_masks/a.png"),
        ("zip/VOCdevkit/VOC2012/JPEGImages/a.jpg", "zip/VOCdevkit/VOC2012/SegmentationClass/a.png"),
        ("train/a.rf.1.jpg", "train/a.rf.1_mask.png"),
    ],
)
def test_a_photo_finds_its_mask_and_only_the_photo_is_diagnosed(tmp_path, photo, mask):
    assert pairs(make(tmp_path, photo, mask)) == [(photo, mask, "train")]
    assert read_farm(tmp_path).has_masks
    assert problems(tmp_path) == {}
    assert find_photos([tmp_path]) == [tmp_path / photo]


@pytest.mark.parametrize("pattern", ["{split}/{kind}/1", "{kind}/{split}/1", "{split}_{kind}/1"])
def test_splits_keep_their_own_masks_when_names_repeat(tmp_path, pattern):
    expected = [
        (*(pattern.format(split=split, kind=kind) + ".png" for kind in ("images", "masks")), split)
        for split in ("test", "train", "val")
    ]
    assert pairs(make(tmp_path, *(name for row in expected for name in row[:2]))) == expected


def test_missing_and_ambiguous_partners_are_named(tmp_path):
    make(tmp_path, "images/a.jpg", "images/b.jpg", "images/d.jpg", "images/d.png", "overlays/a.jpg")
    make(tmp_path, "masks/a.png", "masks/c.png", "masks/d.png", "masks/._a.png")
    assert pairs(tmp_path) == [("images/a.jpg", "masks/a.png", "train")]
    assert problems(tmp_path) == {
        "missing_mask": ["b.jpg"],
        "missing_photo": ["c.png"],
        "ambiguous_mask": ["d.jpg", "d.png"],
        "outside_layout": ["overlays"],
    }


def test_a_photo_never_takes_the_mask_of_another_split(tmp_path):
    make(tmp_path, "images/train/1.jpg", "masks/val/1.png", "images/train/2.jpg", "masks/train/2.png")
    assert problems(tmp_path) == {"missing_mask": ["1.jpg"], "missing_photo": ["1.png"]}


def test_a_test_folder_without_masks_is_not_a_class(tmp_path):
    make(tmp_path, "train/images/a.jpg", "train/masks/a.png", "test/images/b.jpg")
    assert pairs(tmp_path) == [("train/images/a.jpg", "train/masks/a.png", "train")]
    assert problems(tmp_path) == {"missing_mask": ["b.jpg"]}


def test_voc_lists_give_the_splits_and_a_photo_in_two_is_held_out(tmp_path):
    for name in "abcd":
        make(tmp_path, f"JPEGImages/{name}.jpg", f"Annotations/{name}.xml")
        make(tmp_path, f"SegmentationClass/{name}.png", f"SegmentationObject/{name}.png")
    lists = {"train": "\ufeffa\r\nb\r\n\r\ngone\r\n", "val": "B.jpg", "trainval": "a\nb\nc", "test": ""}
    for name, text in lists.items():
        path = f"ImageSets/Segmentation/{name}.txt"
        (make(tmp_path, path) / path).write_bytes(text.encode())
    assert [(photo[-5], mask[:-6], split) for photo, mask, split in pairs(tmp_path)] == [
        ("a", "SegmentationClass", "train"),
        ("b", "SegmentationClass", "val"),
        ("c", "SegmentationClass", "train"),
    ]
    assert problems(tmp_path) == {"outside_sets": ["d.jpg"], "missing_listed": ["gone"]}


@pytest.mark.parametrize("other", ["masks/a.psd", "Annotations/a.xml"])
def test_a_folder_without_masks_is_refused_with_the_cure(tmp_path, other):
    with pytest.raises(LeafcoopError, match="Export PNG masks"):
        read_farm(make(tmp_path, "images/a.jpg", other))


@pytest.mark.parametrize(("photo", "mask"), [("a.jpg", "a_mask.png"), ("images/a.jpg", "masks/a_mask.png")])
def test_class_folders_stay_classes_and_their_masks_are_not_photos(tmp_path, photo, mask):
    farm = read_farm(make(tmp_path, f"rust/{photo}", f"rust/{mask}", "healthy/b_label.jpg"))
    assert not farm.has_masks
    assert [photo.label for photo in farm.photos] == ["healthy", "rust"]
    assert problems(tmp_path) == {"classes_with_masks": ["rust"], "unused_mask": ["a_mask.png"]}


def test_classes_that_all_have_masks_stay_classes(tmp_path):
    farm = read_farm(make(tmp_path, "rust/a.jpg", "rust/a_mask.png", "scab/b.jpg", "scab/b_mask.png"))
    assert [photo.label for photo in farm.photos] == ["rust", "scab"]
    assert problems(tmp_path)["classes_with_masks"] == ["rust", "scab"]


def test_photos_whose_coco_file_is_empty_are_not_a_class_called_images(tmp_path):
    with pytest.raises(LeafcoopError, match=r"coco\.json is not a valid JSON file \(the file is empty"):
        read_farm(make(tmp_path, "images/a.jpg", "coco.json"))


@pytest.mark.parametrize("name", ["labels.toml", "Labels.toml.txt"])
def test_a_split_given_as_the_farm_finds_the_labels_file_above_it(tmp_path, name):
    made_masks.farm(tmp_path / "train", 1)
    (tmp_path / "train/labels.toml").rename(tmp_path / name)
    assert mask_labels([read_farm(tmp_path / "train")], Labels()).names == made_masks.CLASSES
