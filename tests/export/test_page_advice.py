import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_tables import workbook

from leafcoop.errors import LeafcoopError
from leafcoop.export.page.advice import MAX_ADVICE_BYTES, Advice, Entry, read_advice

CLASSES = ("Brown spot", "rust")
EXPECTED = Advice(
    classes={
        "Brown spot": Entry(name="Mancha café", sections=(("advice", "One, two;\nthree."),)),
        "rust": Entry(name="Roya"),
    },
    unsure=Entry(sections=(("advice", "Ring us."),)),
)
CLEAN = (
    'class,local name,advice\nBrown spot,Mancha café,"One, two;\nthree."\nrust,Roya,\nnot sure,,Ring us.\n'
)


@pytest.fixture
def read(tmp_path):
    def run(text, classes=CLASSES):
        (tmp_path / "advice.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_advice(tmp_path / "advice.csv", classes)

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("é", "e\u0301").replace("Brown spot", " brown_SPOT ").replace("not sure", "Unsure"),
        "Advice for 2026,,\n,,\n" + CLEAN + ",,\n\nrust,Roya\nclass,local name,advice\n",
        "sep=;\nDisease;advice;Local_Name;\nrust;;Roya;\n"
        'Brown spot;"One, two;\nthree.";Mancha café\nNot sure;Ring us.',
        "\tlabel\tname\tadvice\n0\trust\tRoya\n"
        '1\tBrown spot\tMancha café\t"One, two;\nthree."\n2\tunsure\t\tRing us.',
    ],
    ids=["clean", "Excel", "spellings", "title and repeats", "semicolons", "tabs and an index"],
)
def test_a_sheet_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == (EXPECTED, [])


def test_every_other_column_is_a_section(read):
    advice, _ = read("class,Dalili,Tiba\nrust,Orange dust,'- ask first\n")
    assert advice.classes["rust"] == Entry(sections=(("Dalili", "Orange dust"), ("Tiba", "- ask first")))


def test_a_misspelt_class_is_reported_from_both_sides(read):
    advice, problems = read("class,advice\nrust,A\nBrwon spot,B\n")
    assert list(advice.classes) == ["rust"]
    assert {each.kind: each.paths for each in problems} == {
        "unused_advice": ("Brwon spot",),
        "missing_advice": ("Brown spot",),
    }


def test_a_class_called_unsure_keeps_its_row(read):
    advice, _ = read("class,advice\nunsure,A\n", ["unsure"])
    assert advice == Advice(classes={"unsure": Entry(sections=(("advice", "A"),))})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rust,Roya,Ask.\n", "Start the file with the row class,local name,advice"),
        ("class,advice\nrust,Ask, then wait\n", "line 2 has 'then wait' in a column with no heading"),
        ("class,advice\nrust,A\nRust,B\n", "lines 2 and 3 are both for 'Rust'"),
        ("class,advice\nrust,A\n,B\n", "line 3 names no class"),
        ('class,advice\nrust,"A\nBrown spot,B\n', "line 2 runs into the rows below"),
        ('class,name,advice\nrust,,"A\nBrown spot,B\n', "line 2 runs into the rows below"),
        ("class,advice\nblast,A\n", "Its classes are: Brown spot, rust"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (b"PK\x03\x04\x14\x00", "CSV UTF-8"),
        (b"", "empty"),
        (b"x" * (MAX_ADVICE_BYTES + 1), "larger than the limit"),
    ],
    ids=range(11),
)
def test_a_doubtful_sheet_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(LeafcoopError, match=rf"advice\.csv.*{cause}"):
        read(text)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.text('a稻 ,;\t\n"<=|', min_size=1).map(str.strip).filter(bool), st.sampled_from(",;\t"))
def test_any_text_survives_a_spreadsheet(tmp_path_factory, text, delimiter):
    sheet, path = io.StringIO(), tmp_path_factory.getbasetemp() / "advice.csv"
    csv.writer(sheet, delimiter=delimiter).writerows(
        [["class", "advice"], ["rust", text], ["Brown spot", "B"]]
    )
    path.write_bytes(sheet.getvalue().encode())
    assert read_advice(path, CLASSES)[0].classes["rust"].sections == (("advice", text),)


def test_a_workbook_may_have_a_sheet_for_each_crop(tmp_path):
    header = ["class", "local name", "advice"]
    rice = [["Advice for 2026"], [], header, ["Brown spot", "Mancha café", "One, two;\nthree."]]
    wheat = [header, ["rust", "Roya"], ["not sure", None, "Ring us."]]
    path = workbook(tmp_path / "advice.xlsx", about=[["Written by Ana"]], rice=rice, wheat=wheat)
    assert read_advice(path, CLASSES) == (EXPECTED, [])


def test_a_dose_keeps_its_percent_sign_and_two_versions_are_not_guessed_between(tmp_path):
    sheets = {
        name: [["class", "dose"], ["rust", (dose, "0%")]] for name, dose in (("old", 0.05), ("new", 0.02))
    }
    with pytest.raises(LeafcoopError, match="'old' and 'new' both have a row for 'rust'"):
        read_advice(workbook(tmp_path / "advice.xlsx", **sheets), CLASSES)
    advice, _ = read_advice(workbook(tmp_path / "advice.xlsx", ["old"], **sheets), CLASSES)
    assert advice.classes["rust"].sections == (("dose", "2%"),)
