import csv
import unicodedata

import pytest

from leafcoop.data.lists import read_photo_list
from leafcoop.errors import LeafcoopError

BOTH = [("img/a.jpg", "blast", None), ("img/é, b.JPG", "Brown spot", None)]


@pytest.fixture
def read(tmp_path):
    for name in ("img/a.jpg", "img/é, b.JPG", "img/1.jpg", "test/1.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(content):
        (tmp_path / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        listed = read_photo_list(tmp_path / "list.csv")
        rows, problems = listed.rows, listed.problems
        found = [(row.path.relative_to(tmp_path).as_posix(), row.label, row.split) for row in rows]
        return found, {problem.kind: problem.paths for problem in problems}

    return read


@pytest.mark.parametrize(
    "text",
    [
        'file,label\nimg/a.jpg,blast\n"img/é, b.JPG",Brown spot\n',
        "\ufeffFile name;Class\r\nimg\\a.jpg;blast\r\n;\r\n\r\nimg\\é, b.JPG;Brown spot\r\n",
        "sep=;\nSurvey, May;;\n\n;Disease;Image\n;blast;a.jpg\n;Brown spot;é, b.JPG",
        "id\tpath\tlabel\r7\t./img/a.jpg\tblast\r8\timg/é, b.JPG\tBrown spot",
        'img/a.jpg , blast\n"img/é, b.JPG", "Brown spot"',
        "Fichier;Maladie\na.jpg;blast\né, b.JPG;Brown spot",
        "image_id;label\na;blast\né, b;Brown spot",
        'file;label;note\na.jpg;blast;"two\nlines"\né, b.JPG;Brown spot',
        "C:\\Users\\Ana\\img\\a.jpg;blast\n/Users/ana/img/é, b.JPG;Brown spot",
        unicodedata.normalize("NFD", "IMG/A.JPG;blast\nimg/É, B.jpg;Brown spot"),
    ],
)
def test_a_list_is_read_however_it_was_saved(read, text):
    assert read(text) == (BOTH, {})


@pytest.mark.parametrize("header", ["file,label,Split\n", ""])
def test_splits_come_from_their_column_or_a_held_out_folder(read, header):
    rows, _ = read(f"{header}a.jpg,blast,Valid\nimg/1.jpg,blast,\ntest/1.jpg,blast,")
    assert [split for _, _, split in rows] == ["val", None, "test"]


def test_rows_that_cannot_be_used_are_named(read):
    lines = ["file,label", "a.jpg,blast", "A.jpg,Blast", "hispa/a.jpg,hispa", ",hispa", "1.jpg,hispa"]
    assert read("\n".join([*lines, "img/1.jpg,", "test/1.jpg,Pepper, bell"])) == (
        BOTH[:1],
        {
            "repeated_row": ("A.jpg",),
            "missing_file": ("hispa/a.jpg", "line 5"),
            "ambiguous_file": ("1.jpg",),
            "missing_label": ("img/1.jpg",),
            "bad_row": ("test/1.jpg",),
        },
    )


def test_a_written_list_reads_back_from_another_folder(tmp_path):
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "out").mkdir()
    with (tmp_path / "out/clean.csv").open("w", newline="", encoding="utf-8-sig") as file:
        rows = [(tmp_path / "a.jpg", "'=1+1", "train"), ("../b.jpg", 'a "b"; c', "test")]
        csv.writer(file).writerows([("file", "label", "split"), *rows])
    assert [
        (row.path.resolve(), row.label, row.split) for row in read_photo_list(tmp_path / "out/clean.csv").rows
    ] == [
        (tmp_path / "a.jpg", "=1+1", "train"),
        (tmp_path / "b.jpg", 'a "b"; c', "test"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.jpg,mildiú".encode("cp1252"), "CSV UTF-8"),
        ("a.jpg,blast".encode("utf-16-le"), "CSV UTF-8"),
        ("", "empty"),
        ("a.jpg\nb.jpg", "row file,label"),
        ("file,label\n", "no usable photo"),
        ("file,label\ngone.jpg,blast", "gone.jpg"),
        ("file,weight\na.jpg,3", "which column"),
        ("a.jpg,blast,May", "which column"),
        ("file,label,label\na.jpg,blast,hispa", "two columns"),
        ("file,label,split\na.jpg,blast,later", "line 2 has the split 'later'"),
        ('file,label,note\na.jpg,blast,"wet\nimg/1.jpg,hispa,', "line 2 runs over"),
    ],
)
def test_a_list_that_cannot_be_trusted_is_refused_by_name(read, content, message):
    with pytest.raises(LeafcoopError, match=f"list.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("heading", "cells", "splits"),
    [
        ("conjunto", ("Training", "valid"), ["train", "val"]),
        ("is_valid", ("False", "True"), ["train", "val"]),
        ("check", ("valid", "valid"), [None, None]),
    ],
)
def test_a_column_of_splits_is_known_by_what_it_holds(read, heading, cells, splits):
    rows, _ = read(f"file,label,{heading}\nimg/a.jpg,blast,{cells[0]}\nimg/1.jpg,blast,{cells[1]}")
    assert [split for _, _, split in rows] == splits


@pytest.mark.parametrize("joined", ["roya y mancha foliar", "roya und mancha foliar", "roya、mancha foliar"])
def test_labels_are_joined_in_any_language(read, joined):
    _, problems = read(f"file;label\nimg/a.jpg;roya\nimg/1.jpg;mancha foliar\nimg/é, b.JPG;{joined}")
    assert problems["several_labels"] == (joined,)


def test_dates_in_chinese_are_not_labels(read):
    with pytest.raises(LeafcoopError, match="no labels found"):
        read("foto;日期\nimg/a.jpg;2024年5月1日\nimg/1.jpg;2024年5月1日")
