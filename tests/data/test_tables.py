import zipfile
from datetime import date, datetime

import openpyxl
import pytest
from made_tables import workbook

from leafcoop.data import tables
from leafcoop.errors import LeafcoopError


def rows(path, limit=1_000_000):
    return {sheet.name: [*sheet.lines(sheet.delimiters[0])] for sheet in tables.read_sheets(path, limit)}


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (3.0, "3"),
        (0.1 + 0.2, "0.3"),
        (1000015157, "1000015157"),
        ((7, "0000"), "0007"),
        ((0.025, "0.0%"), "2.5%"),
        ((2.5, '0.0 "g/l"'), "2.5 g/l"),
        ((80, r"0\%"), "80 %"),
        (True, "TRUE"),
        (date(2024, 5, 1), "2024-05-01"),
        (datetime(2024, 5, 1, 9, 30), "2024-05-01 09:30:00"),
        ("#N/A", "#N/A"),
        (" one\ntwo ", "one\ntwo"),
    ],
)
def test_a_cell_reads_as_it_is_shown(tmp_path, cell, text):
    assert rows(workbook(tmp_path / "a.xlsx", one=[[], ["x", cell]])) == {"one": [(2, ["x", text])]}


def test_hidden_and_empty_sheets_are_passed_over(tmp_path):
    path = workbook(tmp_path / "a.xlsx", ["old"], empty=[], old=[["a", "b"]], new=[["c", "d"]])
    assert rows(path) == {"new": [(1, ["c", "d"])]}


def test_a_formatted_cell_in_the_far_corner_costs_little(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active["XFD1048576"].number_format = "0.0"
    book.save(tmp_path / "a.xlsx")
    assert rows(tmp_path / "a.xlsx") == {"Sheet": [(1, ["a", "b"])]}


def test_what_cannot_be_read_is_refused_with_the_cure(tmp_path, monkeypatch):
    whole = workbook(tmp_path / "whole.xlsx", one=[["a", "b"]])
    (tmp_path / "cut.xlsx").write_bytes(whole.read_bytes()[:900])
    (tmp_path / "old.xls").write_bytes(b"\xd0\xcf")
    zipfile.ZipFile(tmp_path / "other.xlsx", "w").close()
    workbook(tmp_path / "empty.xlsx", one=[])
    causes = {"cut.xlsx": "damaged", "other.xlsx": "damaged", "old.xls": "as .xlsx", "empty.xlsx": "is empty"}
    for name, cause in causes.items():
        with pytest.raises(LeafcoopError, match=f"{name}.*{cause}"):
            rows(tmp_path / name)
    with pytest.raises(LeafcoopError, match="larger than the limit"):
        rows(whole, 100)
    monkeypatch.setattr(tables, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(LeafcoopError, match="unpacks to over"):
        rows(whole)
