import zlib

import pytest

from leafcoop.data.folders import read_farm

FARMS = {
    "classes": ["rust/a.jpg", "healthy/b.jpg"],
    "wrapped": ["north/rust/a.jpg", "north/healthy/b.jpg"],
    "splits": ["train/rust/a.jpg", "train/healthy/b.jpg", "val/rust/c.jpg"],
    "list": ["images/a.jpg", "rust/b.jpg", "list.csv"],
}


def make(farm, names):
    for name in names:
        (farm / name).parent.mkdir(parents=True, exist_ok=True)
        (farm / name).write_text("file,label\nimages/a.jpg,healthy\nrust/b.jpg,rust\n")
    return farm


def unpack(place, named_by_phone=True):
    """The files of a zip as the page writes it, with their labels."""
    labels = {}
    for number, label in enumerate(["rust", "rust", "healthy", "leaf smut"]):
        data = b"photo %d" % number
        path = (
            place / label / (f"{zlib.crc32(data):08x}-{len(data)}.jpg" if named_by_phone else f"{number}.jpg")
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        labels[path] = (label, "train")
    return labels


def read(farm):
    return {photo.path: (photo.label, photo.split) for photo in read_farm(farm).photos}


@pytest.mark.parametrize("layout", FARMS)
@pytest.mark.parametrize("inside", [0, 1, 2], ids=["farm", "first folder", "beside a photo"])
@pytest.mark.parametrize(
    "name", ["", "corrected-2026-05-01", "corrected-2026-05-01 (1)/corrected-2026-05-01", "from Amina"]
)
def test_wherever_it_is_unpacked_it_adds_its_classes_and_changes_nothing_else(tmp_path, layout, inside, name):
    farm = make(tmp_path / "north", FARMS[layout])
    before = read(farm)
    added = unpack(farm.joinpath(*FARMS[layout][0].split("/")[:-1][:inside], name))
    assert read(farm) == before | added
    assert {problem.kind for problem in read_farm(farm).problems} <= (
        set() if name else {"new_class_from_phone"}
    )


def test_its_folder_is_enough_when_the_photos_were_renamed(tmp_path):
    farm = make(tmp_path, FARMS["splits"])
    assert read(farm) | unpack(farm / "corrected-2026-05-01", named_by_phone=False) == read(farm)
    assert read_farm(farm).layouts == ("class folders", "corrections from a phone (4)")


@pytest.mark.parametrize("layout", ["splits", "list"])
def test_a_stray_photo_among_them_does_not_hide_them(tmp_path, layout):
    farm = make(tmp_path, FARMS[layout])
    expected = read(farm) | unpack(farm)
    assert read(make(farm, ["leaf smut/IMG_1.jpg"])) == expected


def test_it_is_held_out_inside_a_held_out_split(tmp_path):
    farm = make(tmp_path, FARMS["splits"])
    added = unpack(farm / "val/corrected-2026-05-01")
    assert {read(farm)[path][1] for path in added} == {"val"}


def test_a_list_that_names_a_correction_decides_its_label(tmp_path):
    path = next(iter(unpack(make(tmp_path, FARMS["list"]) / "corrected-2026-05-01")))
    with (tmp_path / "list.csv").open("a") as file:
        file.write(f"{path.relative_to(tmp_path)},blast\n")
    assert [photo.label for photo in read_farm(tmp_path).photos if photo.path == path] == ["blast"]


def test_other_tools_names_and_photos_moved_to_a_dated_folder_are_not_a_zip(tmp_path):
    make(tmp_path, ["rust/shed/0123abcd-7.jpg", "rust/a.jpg", "healthy/b.jpg"])
    (tmp_path / "rust/2026-05").mkdir()
    (tmp_path / "rust/2026-05/0123abcd-1.jpg").write_text("x")
    assert sorted(label for label, _ in read(tmp_path).values()) == ["healthy", "rust", "rust", "rust"]


def test_unpacked_without_its_folders_it_has_no_labels(tmp_path):
    farm = read_farm(make(tmp_path, ["rust/a.jpg", "corrected-2026-05-01/0123abcd-1.jpg"]))
    assert ([photo.label for photo in farm.photos], [p.kind for p in farm.problems]) == (
        ["rust"],
        ["loose_photo"],
    )


def test_a_new_class_inside_a_class_folder_is_named(tmp_path):
    unpack(make(tmp_path, FARMS["classes"]) / "rust")
    (problem,) = read_farm(tmp_path).problems
    assert problem.paths == (str(tmp_path / "rust/leaf smut"),)


def test_a_zip_that_is_still_packed_is_named(tmp_path):
    (problem,) = read_farm(make(tmp_path, ["rust/a.jpg", "corrected-2026-05-01.zip"])).problems
    assert "unpack" in problem.message and "corrected-2026-05-01.zip" in problem.message
