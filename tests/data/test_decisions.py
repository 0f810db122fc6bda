"""The list of decisions overrules a folder's layout, for every reader of farms."""

import shutil

import made
import numpy as np
import pytest

import leafcoop
from leafcoop import Decision, LeafcoopError, PhotoFolder
from leafcoop.data.decisions import FILE_NAME, read_decisions
from leafcoop.data.folders import find_photos, read_farm


@pytest.fixture
def folder(tmp_path):
    folder = made.farm(tmp_path / "farm", {"rust": "rust", "100CANON": "healthy", "by the road": "mildew"}, 3)
    for name in ("loose.png", "=1+1.png", " é, b.png"):
        shutil.copy(folder / "rust/0.png", folder / name)
    return folder


def labels_in(folder):
    return {photo.path.relative_to(folder).as_posix(): photo.label for photo in read_farm(folder).photos}


@pytest.mark.parametrize("seed", range(10))
def test_train_reads_the_labels_that_the_app_shows(folder, seed):
    photos, random = PhotoFolder(folder), np.random.default_rng(seed)
    choices = [None, Decision("rust"), Decision('@"smut", 2'), Decision("100CANON"), Decision(left_out=True)]
    choices += [Decision("rust", left_out=True), Decision(checked=("dark", "tiny"))]
    photos.decide({"rust/0.png": Decision("rust"), "by the road/": Decision() if seed % 2 else None})
    for name in random.choice(photos.names[:-3], 6).tolist():
        photos.decide({name: choices[random.integers(len(choices))]})
    assert labels_in(folder) == {name: label for name, label in photos.labels().items() if label}
    assert PhotoFolder(folder).decisions() == photos.decisions()
    assert {path.relative_to(folder).as_posix() for path in find_photos([folder])} == photos.labels().keys()


def test_the_run_says_what_waits_what_was_left_out_and_what_is_gone(folder):
    PhotoFolder(folder).decide(
        {"loose.png": Decision("smut"), "rust/0.png": Decision(left_out=True), "rust/1.png": Decision("smut")}
    )
    (folder / "rust/1.png").unlink()
    farm = read_farm(folder)
    counts = {each.kind: len(each.paths) for each in farm.problems if each.message.startswith("Skipped")}
    assert counts == {"left_out": 1, "undecided_photo": 5, "missing_decided": 1}
    assert "decisions (2)" in farm.layouts


def test_a_split_and_a_folder_above_have_the_farms_decisions(tmp_path):
    for split in ("train", "test"):
        made.farm(tmp_path / "all/farm" / split, ["rust", "healthy"], 1)
    PhotoFolder(tmp_path / "all/farm").decide({"test/rust/0.png": Decision("smut")})
    PhotoFolder(tmp_path / "all/farm").decide({"train/rust/0.png": Decision(left_out=True)})
    assert "farm/train/rust/0.png" not in PhotoFolder(tmp_path / "all")
    with pytest.raises(LeafcoopError, match="holds no"):
        find_photos([tmp_path / "all/farm/train/rust"])
    assert labels_in(tmp_path / "all/farm/test")["rust/0.png"] == "smut"
    assert [(p.label, p.split) for p in read_farm(tmp_path / "all").photos if p.label == "smut"] == [
        ("smut", "test")
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Our photos\n\nFile;Label;Left Out;Checked;Remark\r\n"
        "100CANON\\0.png; smut ;;;seen\r\n;;;\r\nloose.png;;YES\r\n",
        "sep=\t\nlabel\tleft out\tfile\nsmut\tno\t./100CANON/0.png\n\tx\tloose.png",
    ],
)
def test_a_list_that_a_spreadsheet_saved_reads_the_same(folder, text):
    (folder / FILE_NAME).write_text(text, "utf-8-sig", newline="")
    assert read_decisions(folder) == {
        "100CANON/0.png": Decision("smut"),
        "loose.png": Decision(left_out=True),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"photo,class\nloose.png,smut", "needs the headings"),
        (b"file,label,left out\nloose.png,smut,perhaps", "row 2 has 'perhaps'"),
        (b"file,label\nloose.png,smut\nloose.png,rust", "row 3 decides otherwise"),
        ("file,label\nloose.png,é".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_list_that_cannot_be_read_stops_the_run_and_is_never_replaced(folder, text, cause):
    photos = PhotoFolder(folder)
    (folder / FILE_NAME).write_bytes(text)
    for act in (lambda: read_farm(folder), lambda: photos.decide({"loose.png": Decision("rust")})):
        with pytest.raises(LeafcoopError, match=cause):
            act()
    assert (folder / FILE_NAME).read_bytes() == text


def test_two_programs_keep_each_others_decisions(folder):
    one, other = PhotoFolder(folder), PhotoFolder(folder)
    one.decide({"loose.png": Decision("rust")})
    assert other.decide({"=1+1.png": Decision("=smut")}) == {"=1+1.png": None}
    assert len(one.decisions()) == 2 and b'"=' not in (folder / FILE_NAME).read_bytes()


def test_adapt_takes_the_rest_as_unlabelled_and_none_that_was_left_out(farms, tmp_path):
    folder = made.farm(tmp_path / "site", {"DCIM": "rust"}, 6)
    PhotoFolder(folder).decide({"DCIM/0.png": Decision("rust"), "DCIM/1.png": Decision(left_out=True)})
    adapted = leafcoop.train(farms, encoder=made.encoder(tmp_path / "encoder")).model.adapt(folder)
    assert (adapted.labelled, adapted.unlabelled) == (1, 4)
