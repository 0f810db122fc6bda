from datetime import date, timedelta
from pathlib import Path

import made
import pytest
from PIL import ExifTags, Image

from leafcoop import LeafcoopError
from leafcoop.scouting.dates import date_in_name, date_of, week_name, week_named, week_of

DAY = date(2026, 7, 30)


@pytest.mark.parametrize(
    "stem",
    [
        "IMG_20260730_101500",
        "IMG20260730101500",
        "PXL_20260730_101500123.MP",
        "20260730_101500(1)",
        "IMG-20260730-WA0007",
        "WhatsApp Image 2026-07-30 at 10.15.00 (2)",
        "00000012-PHOTO-2026-07-30-10-15-00",
        "photo_2026-07-30_10-15-00",
        "photo_7@30-07-2026_10-15-00",
        "signal-2026-07-30-101500",
        "plot 12 2026.07.30",
        "FB_IMG_1785406500000",
    ],
)
def test_names_that_phones_give(stem):
    assert date_in_name(stem) == DAY


@pytest.mark.parametrize(
    "stem",
    [
        "IMG_5195",
        "07-06-2026",
        "IMG_20261345_101500",
        "1202607304",
        "2026-0730",
        "1999999999999",
        "a20260730f1c4e0b9d3a7c5e6f8a9b0c",
        "20260730-f1c4-4e0b-9d3a-7c5e6f8a9b0c",
    ],
)
def test_names_with_no_certain_date(stem):
    assert date_in_name(stem) is None


def saved(path, taken=None, edited=None):
    exif = Image.Exif()
    if taken:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    if edited:
        exif[ExifTags.Base.DateTime] = edited
    made.picture((9, 99, 9), 0).save(path, exif=exif.tobytes())
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic"])
def test_the_cameras_record_comes_before_the_name(tmp_path, suffix):
    assert date_of(saved(tmp_path / f"IMG-20260901-WA0001.{suffix}", "2026:07:30 23:59:00")).day == DAY


def test_an_unset_clock_and_an_editors_time_yield_to_the_name(tmp_path):
    for taken in ("0000:00:00 00:00:00", "2000:01:01 00:00:07", "1970:01:01 00:00:00", None):
        assert date_of(saved(tmp_path / "20260730_1.jpg", taken, "2026:09:01 10:00:00")).day == DAY
    assert date_of(saved(tmp_path / "leaf.jpg", edited="2026:07:30 10:00:00")).day == DAY


def test_the_files_own_time_is_no_date(tmp_path):
    assert date_of(saved(tmp_path / "leaf.jpg")) is None
    assert date_of(Path(tmp_path, "gone.jpg")) is None


def test_weeks_are_iso_and_unbroken_over_new_year():
    for day in (date(2020, 12, 1) + timedelta(days) for days in range(2300)):
        assert week_name(week_of(day)) == f"{day:%G-W%V}"
        assert week_named(f"{day:%G-w%V}") == week_named(str(day)) == week_of(day + timedelta(7)) - 1
    with pytest.raises(LeafcoopError, match="not a week"):
        week_named("2025-W53")
