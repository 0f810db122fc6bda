import os
import sys

import pytest

from leafcoop.data.folders import find_photos, read_farm, read_farms
from leafcoop.errors import LeafcoopError


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).touch()
    return root


def photos(path):
    return [(photo.path.name, photo.label, photo.split) for photo in read_farm(path).photos]


def problems(path):
    return {p.kind: [os.path.split(name)[1] for name in p.paths] for p in read_farm(path).problems}


def test_class_folders_label_everything_below_them(tmp_path):
    make(tmp_path, "blast/2024/May/b.JPG", "blast/a.heic", "Brown spot, old/c.webp")
    assert photos(tmp_path) == [
        ("c.webp", "Brown spot, old", "train"),
        ("b.JPG", "blast", "train"),
        ("a.heic", "blast", "train"),
    ]
    assert problems(tmp_path) == {}


def test_system_files_are_ignored_and_other_strays_are_named(tmp_path):
    make(tmp_path, "blast/a.jpg", "blast/._a.jpg", "blast/Thumbs.db", "desktop.ini", "__MACOSX/blast/a.jpg")
    make(tmp_path, ".ipynb_checkpoints/a.jpg", "blast/clip.mp4", "loose.jpg", "hispa/")
    assert photos(tmp_path) == [("a.jpg", "blast", "train")]
    assert problems(tmp_path) == {
        "not_a_photo": ["clip.mp4"],
        "loose_photo": ["loose.jpg"],
        "empty_class": ["hispa"],
    }


@pytest.mark.parametrize(
    "names",
    [
        ["Train/blast/a.jpg", "valid/blast/b.jpg", "test_set/blast/c.jpg"],
        ["zip/train/blast/a.jpg", "zip/val/blast/b.jpg", "zip/test/blast/c.jpg", "__MACOSX/zip/._a.jpg"],
        ["train/train/blast/a.jpg", "val/val/blast/b.jpg", "test/images/blast/c.jpg"],
        ["blast/train/a.jpg", "blast/val/b.jpg", "blast/test/c.jpg"],
        ["blast/a.jpg", "val/blast/b.jpg", "test/blast/c.jpg"],
    ],
)
def test_splits_are_never_classes(tmp_path, names):
    assert sorted(photos(make(tmp_path, *names))) == [
        ("a.jpg", "blast", "train"),
        ("b.jpg", "blast", "val"),
        ("c.jpg", "blast", "test"),
    ]


def test_other_folders_beside_train_and_unlabelled_test_photos_are_named(tmp_path):
    make(tmp_path, "train/blast/a.jpg", "test/b.jpg", "samples/c.jpg")
    assert photos(tmp_path) == [("a.jpg", "blast", "train")]
    assert problems(tmp_path) == {"outside_splits": ["samples"], "loose_photo": ["b.jpg"]}


def test_a_lone_folder_is_a_class_unless_it_is_packaging(tmp_path):
    make(tmp_path, "south/blast/2024/a.jpg", "south/blast/2025/b.jpg", "north/north/hispa/a.jpg")
    assert {label for _, label, _ in photos(tmp_path / "south")} == {"blast"}
    assert photos(tmp_path / "north") == [("a.jpg", "hispa", "train")]


def test_a_folder_of_farms_is_remarked_on(tmp_path):
    make(tmp_path, "north/blast/a.jpg", "north/hispa/b.jpg", "south/blast/c.jpg")
    assert list(problems(tmp_path)) == ["nested_classes"]


@pytest.mark.parametrize("above", ["", "train/", "zip/", "zip/train/"])
def test_images_beside_masks_are_not_two_classes(tmp_path, above):
    assert photos(make(tmp_path, f"{above}images/a.jpg", f"{above}masks/a.png")) == [("a.jpg", "", "train")]


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    farm = make(tmp_path, "farm/blast/a.jpg", "store/b.jpg") / "farm"
    (farm / "hispa").symlink_to(tmp_path / "store")
    (farm / "blast/up").symlink_to(tmp_path)
    (farm / "blast/self").symlink_to("self")
    assert photos(farm) == [("a.jpg", "blast", "train"), ("b.jpg", "hispa", "train")]
    assert problems(farm) == {"folder_loop": ["up"], "not_a_photo": ["self"]}


def test_an_unreadable_folder_is_named(tmp_path, monkeypatch):
    make(tmp_path, "blast/a.jpg", "locked/b.jpg")
    scandir = os.scandir

    def refusing(path):  # chmod does not stop root
        if path == tmp_path / "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert problems(tmp_path) == {"unreadable_folder": ["locked"]}
    with pytest.raises(LeafcoopError, match=r"locked cannot be read \(Permission denied"):
        read_farm(tmp_path / "locked")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_can_be_opened_and_printed(tmp_path):
    root = os.fsdecode(b"caf\xe9")
    farm = read_farm(make(tmp_path / root, f"{root}s/{root}.jpg", f"{root}.doc"))
    assert (farm.name, farm.photos[0].label) == ("caf\\xe9", "caf\\xe9s")
    assert farm.photos[0].path.exists()
    assert farm.problems[0].message.encode().endswith(b"caf\\xe9.doc")


@pytest.mark.parametrize("where", ["", "images/"])
def test_a_list_stands_in_for_class_folders(tmp_path, where):
    make(tmp_path, f"{where}a.jpg", f"{where}b.jpg", f"{where}c.jpg")
    (tmp_path / "north.csv").write_text("file,label\nb.jpg,hispa\na.jpg,blast\n")
    assert photos(tmp_path) == [("a.jpg", "blast", "train"), ("b.jpg", "hispa", "train")]
    assert problems(tmp_path) == {"unlisted_photo": ["c.jpg"]}
    farm = read_farm(tmp_path / "north.csv")
    assert (farm.name, farm.photos) == ("north", read_farm(tmp_path).photos)


@pytest.mark.parametrize("lists", [("train.csv", "test.csv"), ("train/list.csv", "test/list.csv")])
def test_each_split_may_have_its_own_list(tmp_path, lists):
    make(tmp_path, "train/a.jpg", "test/b.jpg")
    (tmp_path / lists[0]).write_text("a.jpg,blast")
    (tmp_path / lists[1]).write_text("b.jpg,blast")
    assert photos(tmp_path) == [("b.jpg", "blast", "test"), ("a.jpg", "blast", "train")]


def test_two_lists_are_not_guessed_between(tmp_path):
    for name, label in (("old.csv", "blast"), ("new.csv", "hispa")):
        (make(tmp_path, "a.jpg") / name).write_text(f"a.jpg,{label}")
    with pytest.raises(LeafcoopError, match=r"several lists: new\.csv, old\.csv"):
        read_farm(tmp_path)


def test_a_csv_that_is_no_list_stops_only_a_farm_without_class_folders(tmp_path):
    make(tmp_path, "north/blast/a.jpg", "south/images/a.jpg")
    for farm in ("north", "south"):
        (tmp_path / farm / "notes.csv").write_text("file,date\na.jpg,2024-05-01")
    assert photos(tmp_path / "north") == [("a.jpg", "blast", "train")]
    assert problems(tmp_path / "north") == {"unused_list": ["notes.csv"]}
    with pytest.raises(LeafcoopError, match="which column holds the labels"):
        read_farm(tmp_path / "south")


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone", "does not exist"), ("a.zip", "Unpack"), ("flat", "move each into its class")],
)
def test_what_is_not_a_farm_is_named_with_the_cure(tmp_path, name, message):
    with pytest.raises(LeafcoopError, match=f"{name}.*{message}"):
        read_farm(make(tmp_path, "a.zip", "flat/a.jpg") / name)


def test_farms_get_distinct_names(tmp_path, monkeypatch):
    make(tmp_path, "a/train/blast/1.jpg", "b/train/blast/1.jpg", "north/blast/1.jpg")
    monkeypatch.chdir(tmp_path / "north")
    assert [farm.name for farm in read_farms(["../a/train", "../b/train", "."])] == [
        "a/train",
        "b/train",
        "north",
    ]
    with pytest.raises(LeafcoopError, match="same farm"):
        read_farms([".", "../north"])


def test_a_farm_knows_its_folder(tmp_path):
    make(tmp_path, "a/north/blast/1.jpg", "b/1.jpg")
    (tmp_path / "b/north.csv").write_text("1.jpg,blast")
    farms = read_farms([tmp_path / "a/north", tmp_path / "b/north.csv"])
    assert [farm.folder for farm in farms] == [tmp_path / "a/north", tmp_path / "b"]


@pytest.mark.parametrize("ending", ["", ".txt"])
@pytest.mark.parametrize("names", [["blast/a.jpg"], ["train/blast/a.jpg"], ["images/a.jpg", "masks/a.png"]])
def test_a_farms_own_settings_are_not_strays(tmp_path, names, ending):
    make(tmp_path, *names, f"site.toml{ending}", "other.toml")
    (tmp_path / f"labels.toml{ending}").write_text("[masks]\nlesion = 1")
    assert problems(tmp_path) == {"not_a_photo": ["other.toml"]}


def test_photos_are_found_in_files_and_folders(tmp_path):
    make(tmp_path, "scan", "new/b.jpg", "new/deep/a.PNG", "new/._b.jpg", "new/notes.txt", "empty/")
    found = find_photos([tmp_path / "scan", tmp_path / "new", tmp_path / "new/b.jpg"])
    assert [path.name for path in found] == ["scan", "b.jpg", "a.PNG"]
    for name in ("empty", "gone"):
        with pytest.raises(LeafcoopError, match=name):
            find_photos([tmp_path / name])
