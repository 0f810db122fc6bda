import json
import re
import zipfile

import pytest
from made_tables import touch, workbook

from leafcoop.data import folder_lists
from leafcoop.data.folders import NoLabels, read_farm
from leafcoop.data.lists import ColumnNames
from leafcoop.errors import LeafcoopError

ROWS = [("IMG_1.jpg", "mildiú"), ("IMG_2.jpg", "rust"), ("IMG_3.jpg", "mildiú"), ("IMG_4.jpg", "rust")]
LISTED = [(*row, "train") for row in ROWS]


def farm(folder, first="day1", second="day2"):
    return touch(folder, *(f"{first if at < 2 else second}/{name}" for at, (name, _) in enumerate(ROWS)))


def text(header="file,label", delimiter=",", rows=ROWS):
    return "\n".join([header.replace(",", delimiter), *map(delimiter.join, rows)])


def write(folder, **files):
    for name, content in files.items():
        path = folder / ".".join(name.rsplit("_", 1))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(folder, **named):
    found = read_farm(folder, ColumnNames(**named))
    return sorted((p.path.name, p.label, p.split) for p in found.photos), {p.kind for p in found.problems}


def said(folder, **named):
    return " ".join(problem.message for problem in read_farm(folder, ColumnNames(**named)).problems)


def classes(folder):
    return {label for _, label, _ in read(folder)[0]}


def task(name, label):
    choice = {"type": "choices", "from_name": "state", "value": {"choices": [label]}}
    cancelled = {"was_cancelled": True, "result": [choice | {"value": {"choices": ["scab"]}}]}
    return {
        "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
        "annotations": [{"result": [choice]}, cancelled],
    }


LISTS = {
    "list.xlsx": None,
    "Documents/list.xlsx": None,
    "list.txt": text(delimiter="\t"),
    "spaces.txt": text("", " "),
    "annotations/list.csv": text(),
    "May survey/list.csv": text(),
    "marks.csv": text("file,mildiú,rust", rows=[(n, *("01" if x == "rust" else "10")) for n, x in ROWS]),
    "tasks.json": json.dumps([task(*row) for row in ROWS]),
    "min.json": json.dumps([{"image": name, "id": 1, "choice": label} for name, label in ROWS]),
    "metadata.jsonl": "\n".join(json.dumps({"file_name": name, "label": label}) for name, label in ROWS),
}


def listed(folder, name):
    path = touch(folder, name) / name
    if LISTS[name] is None:
        return workbook(path, one=[["file", "label"], *map(list, ROWS)])
    path.write_text(LISTS[name], "utf-8")
    return path


@pytest.mark.parametrize("folders", [("day1", "day2"), (".", "."), ("images", "images")])
@pytest.mark.parametrize("name", LISTS)
def test_a_list_of_any_kind_is_read_where_the_folders_are_no_classes(tmp_path, folders, name):
    listed(farm(tmp_path, *folders), name)
    assert read(tmp_path) == (LISTED, set())


@pytest.mark.parametrize("name", LISTS)
def test_other_folders_stay_the_classes_with_a_warning_whose_cure_works(tmp_path, name):
    listed(farm(tmp_path, "north", "south"), name)
    assert classes(tmp_path) == {"north", "south"}
    cure = re.search(r'hold labels \(mildiú, rust\).*--(\w+)-column "(.*)".*: north, south', said(tmp_path))
    assert read(tmp_path, **{cure[1]: cure[2]}) == (LISTED, set())


def test_a_lone_folder_gives_way_to_a_workbook_even_if_a_photo_is_missing(tmp_path):
    names = [f"{n}.jpg" for n in range(30)]
    touch(tmp_path, *(f"Leaves/{name}" for name in names[1:]))
    workbook(
        tmp_path / "a.xlsx",
        one=[["file", "label"], *([name, "ab"[n % 2]] for n, name in enumerate(names[:10]))],
    )
    assert classes(tmp_path) == {"a", "b"}
    assert "in place of the folders (Leaves)" in said(tmp_path)


def test_a_workbook_in_a_folder_of_documents_can_be_the_farm(tmp_path):
    assert read(listed(farm(tmp_path, "north", "south"), "Documents/list.xlsx")) == (LISTED, set())
    with pytest.raises(LeafcoopError, match="Its folder holds no photos"):
        read(listed(tmp_path, "May survey/list.csv"))


def test_labelmes_flags_are_labels(tmp_path):
    for name, label in ROWS:
        flags = {"__ignore__": False, "rust": False, "mildiú": False, label: True}
        file = {"version": "5", "flags": flags, "shapes": [], "imagePath": name}
        (touch(tmp_path, name) / name).with_suffix(".json").write_text(json.dumps(file))
    assert read(tmp_path) == (LISTED, set())


def test_each_photos_own_json_is_no_list(tmp_path):
    listed(farm(tmp_path, ".", "."), "list.xlsx")
    for name, _ in ROWS:
        (tmp_path / f"{name}.json").write_text(json.dumps({"title": name}))
    assert read(tmp_path) == (LISTED, {"not_a_photo"})


def test_named_columns_that_cannot_be_used_stop_the_run_beside_class_folders_too(tmp_path):
    workbook(farm(tmp_path, "north", "south") / "a.xlsx", one=[["Photo no.", "Disease"], [1230, "rust"]])
    assert classes(tmp_path) == {"north", "south"}
    with pytest.raises(LeafcoopError, match="no usable photo"):
        read(tmp_path, file="Photo no.", label="Disease")
    (tmp_path / "a.xlsx").unlink()
    listed(tmp_path, "Documents/list.xlsx")
    with pytest.raises(LeafcoopError, match="no column 'estado'"):
        read(tmp_path, label="estado")


def test_a_copy_of_the_list_changes_nothing(tmp_path):
    (tmp_path / "list - Copy.xlsx").write_bytes(listed(farm(tmp_path), "list.xlsx").read_bytes())
    assert read(tmp_path) == (LISTED, set())


def test_a_list_given_as_the_farm_tells_of_the_corrections_that_it_leaves_out(tmp_path):
    path = listed(touch(farm(tmp_path), "day1/scab/0a1b2c3d-0.jpg"), "list.xlsx")
    assert read(path) == (LISTED, {"unread_corrections"})
    assert f'give the folder {tmp_path} as the farm, with --label-column "label"' in said(path)
    assert read(tmp_path, label="label")[0] == [("0a1b2c3d-0.jpg", "scab", "train"), *LISTED]


@pytest.mark.parametrize(
    ("name", "content", "cure"),
    [
        ("list.csv", text().encode("cp1252"), "CSV UTF-8"),
        ("list.txt", text(delimiter="\t").encode("utf-16"), "CSV UTF-8"),
        ("list.xls", b"\xd0\xcf" + text(delimiter="\t").encode("utf-16-le"), "as .xlsx"),
        ("list.ods", None, "as .xlsx"),
        ("cvat.xml", "".join(f'<image name="{name}"/>' for name, _ in ROWS).encode(), "Export it as CSV"),
        ("list.csv", text("file,estado").encode(), "--label-column"),
        ("list.csv", text("file,label,label").encode(), "two columns"),
    ],
    ids=range(7),
)
def test_a_list_that_cannot_be_read_stops_the_run_unless_the_folders_may_be_classes(
    tmp_path, name, content, cure
):
    if content is None:
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("content.xml", text())
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(LeafcoopError, match=f"{name}.*{cure}"):
        read(farm(tmp_path))
    (tmp_path / "day1").rename(tmp_path / "north")
    (tmp_path / "day2").rename(tmp_path / "south")
    assert re.search(f"{name}.*{cure}.*read as the classes: north, south", said(tmp_path))


@pytest.mark.parametrize(
    "files",
    [
        {"README_txt": "Each image has a label, as blast/IMG_1.jpg has.\nIMG_1.jpg, blurred"},
        {"README_txt": "Fotos de la cooperativa, año 2024".encode("cp1252")},
        {"weather_csv": "día;lluvia\n1;20".encode("cp1252")},
        {"notes_csv": "IMG_1.jpg,blurred"},
        {"notes_csv": text("file,photographer")},
        {"notes_csv": text("foto,fecha", rows=[(name, "1/5/24") for name, _ in ROWS])},
        {"notes_csv": "file,estado\nIMG_1.jpg,blast\nIMG_2.jpg,blast\nIMG_3.jpg,hispa"},
        {"train_txt": "\n".join(name for name, _ in ROWS)},
        {"saved_csv": text("path,label,confidence,unsure")},
        {"credits_txt": text("", "\t", [(name, "© José") for name, _ in ROWS]).encode("cp1252")},
        {"notes_csv": text("file,blurred,flash", rows=[(name, "0", "0") for name, _ in ROWS])},
        {"train_txt": text("", " ", [(name, str(at // 2)) for at, (name, _) in enumerate(ROWS)])},
    ],
    ids=range(12),
)
def test_notes_beside_class_folders_change_nothing(tmp_path, files):
    photos, _ = read(write(farm(tmp_path, "blast", "hispa"), **files))
    assert [label for _, label, _ in photos] == ["blast", "blast", "hispa", "hispa"]


@pytest.mark.parametrize(
    "content",
    [text("foto,fecha", ";", [(name, "1/5/24") for name, _ in ROWS]), "file,label", "n,estado\n1,rust"],
)
def test_days_are_not_taken_for_classes_beside_a_table_that_gives_no_labels(tmp_path, content):
    with pytest.raises(LeafcoopError, match=r"fotos\.csv: .*no (labels found|usable photo|column of photos)"):
        read(write(farm(tmp_path), fotos_csv=content))


@pytest.mark.parametrize(
    ("files", "cure"),
    [
        ({"export_json": json.dumps(dict(ROWS))}, "Export it as CSV"),
        ({"begun_txt": text(delimiter="\t", rows=ROWS[:2]).encode("utf-16")}, "CSV UTF-8"),
    ],
)
def test_days_are_not_taken_for_classes_beside_json_or_the_start_of_a_list(tmp_path, files, cure):
    with pytest.raises(LeafcoopError, match=cure):
        read(write(farm(tmp_path), **files))


def test_a_list_that_cannot_be_read_is_named_inside_a_wrapper_too(tmp_path):
    write(farm(tmp_path / "unpacked"), list_csv=text().encode("cp1252"))
    with pytest.raises(LeafcoopError, match=r"list\.csv is not UTF-8"):
        read(tmp_path)


def test_guesses_leave_loose_photos_unlabelled(tmp_path):
    write(farm(tmp_path, ".", "."), saved_csv=text("path,label,confidence,unsure"))
    for named in ({}, {"label": "label"}):
        with pytest.raises(NoLabels, match="guesses"):
            read(tmp_path, **named)


def test_each_day_may_have_its_own_list(tmp_path):
    write(farm(tmp_path) / "day1", list_csv=text(rows=ROWS[:2]))
    assert read(tmp_path) == (LISTED[:2], {"unlisted_photo"})
    write(tmp_path / "day2", list_csv=text(rows=ROWS[2:]))
    assert read(tmp_path) == (LISTED, set())
    (tmp_path / "day1").rename(tmp_path / "north")
    assert "unused_list" in read(tmp_path)[1]


@pytest.mark.parametrize(
    "test", ["image_id\nTest_1", "image_id,label\nTest_1,", "image_id,crop,soil\nTest_1,a,b"]
)
def test_a_competition_is_read_from_its_train_list_alone(tmp_path, test):
    touch(farm(tmp_path, "train_images", "train_images"), "test_images/Test_1.jpg")
    numbered = text(rows=[(name, str(at % 2)) for at, (name, _) in enumerate(ROWS)])
    write(tmp_path, train_csv=numbered, test_csv=test, sample_submission_csv="image_id,label\nTest_1,0")
    write(tmp_path, classes_csv="id,label\n0,mildiú\n1,rust")
    assert read(tmp_path) == (LISTED, {"unused_list", "unlisted_photo"})
    write(tmp_path, train_csv=text("image_id,estado"))
    with pytest.raises(LeafcoopError, match=r"train\.csv: cannot tell"):
        read(tmp_path)
    assert read(tmp_path, label="estado")[0] == LISTED


def test_each_split_may_have_a_column_for_each_class(tmp_path):
    for split, marks in (("train", "0, 1, 0"), ("valid", "0, 0, 1"), ("test", "1, 0, 0")):
        touch(tmp_path, f"{split}/{split}.jpg")
        write(tmp_path / split, _classes_csv=f"filename, Unlabeled, rust, scab\n{split}.jpg, {marks}")
    write(tmp_path, weather_csv="día;lluvia\n1;20".encode("cp1252"))
    assert read(tmp_path)[0] == [("train.jpg", "rust", "train"), ("valid.jpg", "scab", "val")]


def test_one_unreadable_list_of_several_stops_the_run(tmp_path):
    write(farm(tmp_path), train_csv=text(rows=ROWS[:2]), val_csv=text(rows=ROWS[2:]).encode("cp1252"))
    with pytest.raises(LeafcoopError, match=r"val\.csv is not UTF-8"):
        read(tmp_path)


def test_flags_pick_among_lists(tmp_path):
    write(farm(tmp_path), one_csv=text("file,disease"), two_csv="file,class\nIMG_1.jpg,rice")
    with pytest.raises(LeafcoopError, match="several lists"):
        read(tmp_path)
    assert read(tmp_path, label="disease") == (LISTED, {"unused_list"})
    with pytest.raises(LeafcoopError, match=r"several lists.*no column 'state'"):
        read(tmp_path, label="state")


def test_a_workbook_beside_its_csv_is_mentioned_only_if_they_differ(tmp_path):
    write(farm(tmp_path), list_csv=text())
    workbook(tmp_path / "list.xlsx", one=[["file", "label"], *map(list, ROWS)])
    assert read(tmp_path) == (LISTED, set())
    workbook(tmp_path / "list.xlsx", one=[["file", "label"], *map(list, ROWS[1:])])
    assert read(tmp_path) == (LISTED, {"unused_list"})


@pytest.mark.parametrize("header", ["", "file,category"])
def test_a_csv_does_not_replace_class_folders_in_silence(tmp_path, header):
    assert read(write(farm(tmp_path, "blast", "hispa"), x_csv=text(header))) == (
        LISTED,
        {"list_against_folders"},
    )


def test_notes_of_unused_files_leave_the_full_stop_to_their_reader(tmp_path):
    write(farm(tmp_path, ".", "."), submission_csv=text())
    with pytest.raises(NoLabels, match=r"placeholders\. Skipped"):
        read(tmp_path)


def test_a_text_file_of_only_paths_is_not_taken_for_a_faulty_list(tmp_path):
    write(farm(tmp_path, "blast", "hispa"), train_txt="\n".join(name for name, _ in ROWS))
    assert said(tmp_path).endswith("train.txt gives no labels")


def test_a_workbook_beside_masks_leaves_them_in_use(tmp_path):
    touch(tmp_path, "images/a.jpg", "masks/a.png")
    workbook(tmp_path / "about.xlsx", one=[["file", "label"], ["a.jpg", "rust"]])
    assert read_farm(tmp_path).has_masks


def test_a_list_is_parsed_once(tmp_path, monkeypatch):
    write(farm(tmp_path / "unpacked"), list_csv=text())
    parsed, parse = [], folder_lists.read_photo_list
    monkeypatch.setattr(folder_lists, "read_photo_list", lambda *args: parsed.append(args) or parse(*args))
    assert read(tmp_path)[0] == LISTED
    assert len(parsed) == 1
