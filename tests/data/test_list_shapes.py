"""The lists of public sets and labelling tools."""

import json
import os
import re

import openpyxl
import pytest
from made_tables import touch, workbook

from leafcoop.data.labels import read_labels
from leafcoop.data.lists import ColumnNames, as_csv, read_photo_list
from leafcoop.errors import LeafcoopError

PHOTOS = ("a.jpg", "b.jpg", "c.jpg")
THREE = {"a.jpg": "healthy", "b.jpg": "rust", "c.jpg": "scab"}
NUMBERS = "file,label\na.jpg,0\nb.jpg,1.0\nc.jpg,2"


@pytest.fixture
def read(tmp_path):
    def read(text=None, photos=PHOTOS, name="list.csv", **named):
        touch(tmp_path, *photos)
        if text is not None:
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        found = read_photo_list(tmp_path / name, ColumnNames(**named))
        labels = {row.path.relative_to(tmp_path).as_posix(): row.label for row in found.rows}
        return labels, {problem.kind: problem.message for problem in found.problems}

    return read


@pytest.mark.parametrize(
    "text",
    [
        "image_id,healthy,multiple_diseases,rust,scab\na,1,0,0,0\nb,0,0,1,0\nc,0,0,0,1",
        "filename, Unlabeled, healthy, rust, scab\na.jpg, 0, 1, 0, 0\nb.jpg, 0, 0, 1, 0\nc.jpg, 0, 0, 0, 1",
        "Survey\n\nfoto;healthy;rust;scab\na.jpg;TRUE;FALSE;FALSE\nb.jpg;FALSE;TRUE;FALSE\nc.jpg;FALSE;FALSE;TRUE",
        ",image,healthy,rust,scab,fold\n0,a,1.0,0.0,0.0,1\n1,b,0.0,1.0,0.0,0\n2,c,0.0,0.0,1.0,1",
        "photo,healthy,rust,scab,notes\na.jpg,x,,,wet\nb.jpg,,X,,\nc.jpg,,,x,",
        "file,healthy,rust,scab\na,1.000e+00,0,0\nb,0,1,0\nc,0,0,1",
    ],
)
def test_a_list_may_have_a_column_for_each_class(read, text):
    assert read(text) == (THREE, {})


def test_a_class_column_may_be_called_as_a_column_of_labels_is(read):
    assert read("file,disease,healthy\na.jpg,1,0\nb.jpg,0,1")[0] == {"a.jpg": "disease", "b.jpg": "healthy"}


def test_rows_with_no_class_or_several_are_told(read):
    text = "filename,scab,rust,Unlabeled\na.jpg,0,0,1\nb.jpg,1,1,0\nc.jpg,0,1,0\nd.jpg,0,0,0"
    labels, notes = read(text, [*PHOTOS, "d.jpg"])
    assert labels == {"b.jpg": "rust + scab", "c.jpg": "rust"}
    assert "a.jpg, d.jpg" in notes["missing_label"]
    assert "'rust + scab' is made of 'rust' and 'scab'" in notes["several_labels"]


def test_a_mistyped_mark_stops_the_run_and_a_row_of_totals_does_not(read):
    assert [*read("file,healthy,rust\na.jpg,1,0\nb.jpg,0,1\nc.jpg,0,1\nTotal,1,2")[1]] == ["missing_file"]
    with pytest.raises(LeafcoopError, match=r"line 4 has 'l' under 'rust'.*--label-column"):
        read("file,healthy,rust\na.jpg,1,0\nb.jpg,0,1\nc.jpg,0,l")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("label_num_to_disease_map.json", json.dumps({"0": "healthy", "1": "rust", "2": "scab"})),
        ("class_indices.json", json.dumps({"scab": 2, "healthy": 0, "rust": 1})),
        ("labels.json", json.dumps({"id2label": {"0": "healthy", "1": "rust", "2": "scab"}})),
        ("categories.json", json.dumps([{"id": n, "name": name} for n, name in enumerate(THREE.values())])),
        ("class_names.json", json.dumps(["healthy", "rust", "scab"])),
        ("classes.txt", "Classes:\nhealthy\r\nrust\r\nscab\r\n\r\n"),
        ("classes.txt", "id name\n2 scab\n1: rust\n0\thealthy"),
        ("obj.names", "healthy\nrust\nscab"),
        ("classes.csv", "name\nhealthy\nrust\nscab"),
        ("labels.csv", "count;code;id;name\n7;H;0;healthy\n8;R;1;rust\n9;S;2;scab"),
    ],
)
def test_numbers_take_their_names_from_a_file(read, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read(NUMBERS) == (THREE, {})


def test_numbers_with_no_names_get_a_note_whose_cure_works(read, tmp_path):
    (tmp_path / "class_counts.json").write_text('{"healthy": 40, "rust": 31}')
    (tmp_path / "disease_report.txt").write_text("Seen in May.\nWorse in June.\nGone by July.")
    labels, notes = read(NUMBERS)
    assert [*labels.values()] == ["0", "1", "2"]
    assert "classes.csv beside it with rows such as 0,healthy" in notes["numbered_classes"]
    (tmp_path / "classes.csv").write_text("0,healthy\n1,rust")
    labels, notes = read()
    assert [*labels.values()] == ["healthy", "rust", "2"]
    assert "no name for 2" in notes["numbered_classes"]


def test_names_may_follow_a_cover_sheet(read, tmp_path):
    workbook(
        tmp_path / "classes.xlsx", cover=[["Survey"], ["May"]], key=[*map(list, enumerate(THREE.values()))]
    )
    assert read(NUMBERS) == (THREE, {})


def test_names_that_may_be_off_by_one_are_not_used_in_silence(read, tmp_path):
    (tmp_path / "classes.txt").write_text("healthy\nrust\nscab")
    with pytest.raises(LeafcoopError, match=r"from 1 to 3, and those of classes\.txt from 0 to 2"):
        read("a.jpg,1\nb.jpg,2\nc.jpg,3")
    assert "is read as 0" in read("a.jpg,1\nb.jpg,2")[1]["numbered_classes"]
    (tmp_path / "classes.txt").write_text("1 healthy\n2 rust\n3 scab")
    assert read("a.jpg,1\nb.jpg,2\nc.jpg,3") == (THREE, {})
    with pytest.raises(LeafcoopError, match="from 0 to 2"):
        read(NUMBERS)
    (tmp_path / "names.txt").write_text("1 rust\n2 healthy\n3 scab")
    with pytest.raises(LeafcoopError, match="name its numbers differently"):
        read("a.jpg,1\nb.jpg,2\nc.jpg,3")


def label_studio(control, cells):
    header = ["annotation_id", "annotator", "created_at", "id", "image", "lead_time", control, "updated_at"]
    day = "2024-05-01T09:30:00.1Z"
    return as_csv([header, *([n, 1, day, n, url, 2.5, label, day] for n, (url, label) in enumerate(cells))])


@pytest.mark.parametrize(
    ("url", "photo"),
    [
        ("/data/upload/1/0a1b2c3d-leaf.jpg", "0a1b2c3d-leaf.jpg"),
        ("/data/upload/1/0a1b2c3d-leaf.jpg", "may/day1/leaf.jpg"),
        ("/data/upload/1/0a1b2c3d-my_leaf_2.jpg", "images/my leaf (2).jpg"),
        ("/data/upload/1/0a1b2c3d-mildi%C3%BA.jpg", "mildiú.jpg"),
        ("/data/local-files/?d=farm/day%201/leaf.jpg", "day 1/leaf.jpg"),
        ("http://localhost:8080/data/local-files/?d=farm%5Cday2%5Cleaf.jpg", "day2/leaf.jpg"),
        ("https://example.org/set/leaf%201.jpg?token=a.b", "images/leaf 1.jpg"),
        ("s3://bucket/set/leaf.jpg", "leaf.jpg"),
    ],
)
@pytest.mark.parametrize("control", ["choice", "sentiment"])
def test_label_studios_paths_lead_to_the_photos(read, control, url, photo):
    assert read(label_studio(control, [(url, "rust")]), [photo]) == ({photo: "rust"}, {})


def test_label_studios_cells_hold_choices(read):
    cells = ['{"choices": ["scab", "rust"]}', '[{"taxonomy": [["fungus", "rust"]]}]', ""]
    labels, notes = read(label_studio("state", zip(PHOTOS, cells, strict=True)))
    assert labels == {"a.jpg": "rust + scab", "b.jpg": "rust"}
    assert {*notes} == {"several_labels", "missing_label"}
    with pytest.raises(LeafcoopError, match="outlines or boxes"):
        read(label_studio("label", [("a.jpg", '[{"x": 1, "rectanglelabels": ["rust"]}]')]))


def test_bare_names_are_found_deeper_and_told_apart_by_their_row(read):
    photos = ["set/rust/1.jpg", "set/scab/1.jpg", "set/day1/2.jpg", "set/day2/2.jpg", "set/x/y/0003.jpg"]
    text = "file,label,day\n1.jpg,scab,\n2.jpg,rust,Day 2\n3,rust,\n2.jpg,scab,"
    labels, notes = read(text, photos)
    assert labels == {"set/scab/1.jpg": "scab", "set/day2/2.jpg": "rust", "set/x/y/0003.jpg": "rust"}
    assert {*notes} == {"ambiguous_file"}


def test_a_name_is_not_taken_from_another_folder_than_the_list_gives(read):
    text = "file,label\nday1/a.jpg,rust\nday3/b.jpg,scab\nC:\\farm\\day3\\b.jpg,scab\n../farm/day1/c.jpg,scab"
    labels, notes = read(text, ["day1/a.jpg", "day1/b.jpg", "day1/c.jpg"])
    assert labels == {"day1/a.jpg": "rust", "day1/c.jpg": "scab"}
    assert "(2)" in notes["missing_file"]


def test_the_search_for_bare_names_grows_with_the_photos_alone(read, monkeypatch):
    photos = [f"plot{n}/leaves/{n}.jpg" for n in range(200)]
    read("0.jpg,rust", photos)
    looks, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda *args, **options: looks.append(1) or stat(*args, **options))
    assert len(read("\n".join(f"{n}.jpg,rust" for n in range(200)), [])[0]) == 200
    assert 200 <= len(looks) < 2000


@pytest.mark.parametrize("cell", ["scab rust", "scab, rust", "scab;rust", "scab|rust", "['scab', 'rust']"])
def test_several_labels_in_a_cell_get_a_note_whose_cure_works(read, tmp_path, cell):
    labels, notes = read(f'file,labels\na.jpg,"{cell}"\nb.jpg,rust\nc.jpg,scab')
    assert re.search("is made of '(scab' and 'rust|rust' and 'scab)'", notes["several_labels"])
    (tmp_path / "labels.toml").write_text(re.search(r"ignore = \[.*?\]", notes["several_labels"])[0])
    ignores = read_labels(tmp_path / "labels.toml").ignores
    assert [ignores(label) for label in labels.values()] == [True, False, False]


def test_a_name_of_several_words_is_one_label(read):
    assert read('file,label\na.jpg,leaf rust\nb.jpg,rust\nc.jpg,"Pepper, bell"')[1] == {}


@pytest.mark.parametrize("cell", ["#N/A", "NA", "n/a", "?", "??", "-", "NaN", "NULL", "#¡REF!", "#NV", "[]"])
def test_what_stands_for_no_label_is_none(read, cell):
    labels, notes = read(f"file,label\na.jpg,{cell}\nb.jpg,None\nc.jpg,Na")
    assert (labels, [*notes]) == ({"b.jpg": "None", "c.jpg": "Na"}, ["missing_label"])


@pytest.mark.parametrize("header", ["foto;fecha\n", "foto;cuándo\n", ""])
@pytest.mark.parametrize(
    "day", ["01/05/2024", "2024-05-01 09:30", "1 de mayo de 2024", "May 1, 2024", "1-May"]
)
def test_dates_are_no_labels(read, header, day):
    with pytest.raises(LeafcoopError, match="no labels found"):
        read(f"{header}a.jpg;{day}\nb.jpg;{day}")


@pytest.mark.parametrize(
    ("text", "kind", "said"),
    [
        ("foto;estado\na.jpg;rust", "doubtful_labels", "read from 'estado'"),
        ("file,class,disease\na.jpg,rice,rust\nb.jpg,rice,scab", "doubtful_labels", "For 'disease'"),
        ("file,label\na.jpg,02-Jan", "doubtful_labels", "a label is a date"),
        ("file,label\nrust/d.jpg,scab\nb.jpg,rust", "list_against_folders", "rust.d.jpg"),
    ],
)
def test_a_reading_that_may_be_wrong_is_told(read, text, kind, said):
    assert re.search(said, read(text, [*PHOTOS, "rust/d.jpg"])[1][kind])


def test_flags_name_the_columns(read):
    text = "Survey\ncódigo,label,Estado final\na,x,healthy\nb,x,rust\nc,x,scab"
    assert read(text, file="Código", label="estado_final") == (THREE, {})
    assert read("x,a.jpg,healthy\nx,b.jpg,rust\nx,c.jpg,scab", label="3") == (THREE, {})
    assert read("shot,crop,state\na.jpg,rice,rust", label="state") == ({"a.jpg": "rust"}, {})
    for named in ({"label": "state"}, {"file": "state"}):
        with pytest.raises(LeafcoopError, match=r"no column 'state'.*'código', 'label', 'Estado final'"):
            read(text, **named)


@pytest.mark.parametrize(
    "text",
    ["file,crop,state\na.jpg,rice,rust", "file,crop,state\na,rice,rust", "code,crop,state\na,rice,rust"],
)
def test_an_error_about_columns_names_them_and_the_flags(read, text):
    with pytest.raises(LeafcoopError) as raised:
        read(text)
    assert all(words in str(raised.value) for words in ("'crop', 'state'", "--label-column", "--file-column"))


def test_a_list_without_the_named_column_is_read_by_the_usual_heading_with_a_warning(read):
    labels, notes = read("file,label\na.jpg,rust", file="foto", label="estado")
    assert labels == {"a.jpg": "rust"}
    assert re.search("no column 'foto'.*no column 'estado'.*by 'file' and 'label'", notes["doubtful_labels"])
    with pytest.raises(LeafcoopError, match="no column 'estado'"):
        read("foto,lote\na.jpg,rust", label="estado")
    with pytest.raises(LeafcoopError, match="guesses"):
        read("path,label,confidence,unsure\na.jpg,rust,0.9,no", label="estado")


@pytest.mark.parametrize(
    ("columns", "cells", "said"),
    [
        ("confidence", "0.91", "a model's guesses"),
        ("Probability", "91%", "a model's guesses"),
        ("score", "0.91", "a model's guesses"),
        ("score", "3", ""),
        ("confidence", "high", ""),
        ("xmin,ymin,xmax,ymax", "1,2,30,40", "rows are boxes"),
        ("Photo 2", "b.jpg", "under 'Photo 2' are not read"),
        ("url", "https://example.org/a.jpg", ""),
    ],
)
def test_other_columns_may_cast_doubt_on_the_reading(read, columns, cells, said):
    labels, notes = read(f"file,label,{columns}\na.jpg,rust,{cells}")
    assert (labels, bool(notes)) == ({"a.jpg": "rust"}, bool(said))
    assert said in notes.get("doubtful_labels", "")


def test_columns_of_yes_and_no_are_no_classes_beside_words_that_repeat(read):
    rows = "\na.jpg,rust,yes,no\nb.jpg,scab,no,yes\nc.jpg,rust,yes,no"
    with pytest.raises(LeafcoopError, match=r"under 'Problem'.*--label-column.*head 'Problem' notes"):
        read("Photo,Problem,Sprayed,Irrigated" + rows)
    assert read(label="Problem")[0]["b.jpg"] == "scab"
    assert read("Photo,notes,Sprayed,Irrigated" + rows)[0]["b.jpg"] == "Irrigated"


@pytest.mark.parametrize("mark", ['"', "''", "〃", "idem", "Ditto", '-"-'])
def test_a_ditto_mark_is_no_class(read, mark):
    labels, notes = read(as_csv([("file", "label"), ("a.jpg", "rust"), ("b.jpg", mark)]))
    assert (labels, [*notes]) == ({"a.jpg": "rust"}, ["ditto_label"])


def test_a_merged_cell_counts_for_each_of_its_rows(read, tmp_path):
    rows = [["Survey"], ["file", "label"], ["a.jpg", "rust"], ["b.jpg"], ["c.jpg"]]
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", one=rows))
    for cells in ("A1:B1", "B3:B4"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    labels, notes = read(name="a.xlsx")
    assert (labels, [*notes]) == ({"a.jpg": "rust", "b.jpg": "rust"}, ["missing_label"])


def test_a_sheets_name_tells_photos_of_one_name_apart(read, tmp_path):
    sheets = {
        day: [["file", "label"], ["a.jpg", label]] for day, label in (("Day 1", "rust"), ("day2", "scab"))
    }
    workbook(tmp_path / "a.xlsx", **sheets)
    expected = {"day1/a.jpg": "rust", "day2/a.jpg": "scab"}
    assert read(photos=expected, name="a.xlsx") == (expected, {})


def test_combinations_are_named_whatever_sign_parts_them(read):
    notes = read('file,label\na.jpg,"rust, scab"\nb.jpg,scab;rust\nc.jpg,rust/mildew')[1]
    assert 'ignore = ["rust, scab", "scab;rust", "rust/mildew"]' in notes["several_labels"]


def test_guesses_are_labels_only_when_asked_for(read, tmp_path):
    rows = [
        ["path", "label", "confidence", "unsure", "reason", "mine"],
        ["a.jpg", "rust", 0.9, False, "", "scab"],
    ]
    workbook(tmp_path / "saved.xlsx", one=rows)
    (tmp_path / "saved.csv").write_text("\n".join(";".join(map(str, row)) for row in rows))
    (tmp_path / "sample_submission.csv").write_text("image_id,label\na.jpg,rust")
    for name in ("saved.xlsx", "saved.csv", "sample_submission.csv"):
        with pytest.raises(LeafcoopError, match=f"{name}.*(guesses|placeholders).*--label-column"):
            read(name=name)
        labels, notes = read(name=name, label="label")
        assert (labels, [*notes]) == ({"a.jpg": "rust"}, ["doubtful_labels"])
    assert read(name="saved.csv", label="mine") == ({"a.jpg": "scab"}, {})


def test_a_workbook_gives_the_lists_of_all_its_sheets(read, tmp_path):
    workbook(
        tmp_path / "a.xlsx",
        about=[["Survey of May", "Ana"]],
        train=[["North farm"], [], [None, "Photo", "Class"], [None, (7, "000"), 0], [None, "b.jpg", 1]],
        test=[["file,label"], ["c.jpg,2"]],
        key=[["id", "name"], *map(list, enumerate(THREE.values()))],
    )
    labels, notes = read(photos=["007.jpg", *PHOTOS], name="a.xlsx")
    assert (labels, notes) == ({"007.jpg": "healthy", "b.jpg": "rust", "c.jpg": "scab"}, {})
    assert [row.split for row in read_photo_list(tmp_path / "a.xlsx").rows] == ["train", "train", "test"]


def test_sheets_that_disagree_are_not_guessed_between(read, tmp_path):
    sheets = {"old": [["file", "label"], ["a.jpg", "rust"]], "new": [["file", "class"], ["a.jpg", "scab"]]}
    workbook(tmp_path / "a.xlsx", **sheets)
    with pytest.raises(LeafcoopError, match=r"'old' and 'new' give a\.jpg different labels.*hide"):
        read(name="a.xlsx")
    assert read(name="a.xlsx", label="class")[0] == {"a.jpg": "scab"}
    workbook(tmp_path / "a.xlsx", ["old"], **sheets)
    assert read(name="a.xlsx") == ({"a.jpg": "scab"}, {})
