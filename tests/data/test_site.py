import subprocess
import sys
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from made_shade import CAMERA, SITE

from leafcoop.data.site import Camera, Rows, Site, read_site
from leafcoop.errors import LeafcoopError

EXPECTED = Site(45, 15, ZoneInfo("Europe/Rome"), Rows(2, 5, 2, 30, 180), Camera(5, 0, 0, 90))


def read(folder, text, name="site.toml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return read_site(folder)


def test_a_site_file_and_a_camera_are_optional(tmp_path):
    assert read_site(tmp_path) is None
    assert read(tmp_path, SITE).camera is None
    assert read(tmp_path, SITE + CAMERA) == EXPECTED


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("\n", "\r\n"),
        ("latitude = 45.0", '\ufeffLat = "45,0° N"'),
        ("pitch = 5.0", 'row_spacing = "500 cm"'),
        ("azimuth = 180", 'azimuth = "South"'),
        ("[panels]", "[Panel]"),
        ("time_zone", "timezone"),
        (" = ", "\xa0= "),
        ("Europe/Rome", "europe/rome"),
        ("field_of_view", "fov"),
    ],
)
def test_other_spellings_give_the_same_site(tmp_path, clean, typed):
    assert read(tmp_path, (SITE + CAMERA).replace(clean, typed), "Site.toml.txt") == EXPECTED


def test_hemispheres_and_offsets_keep_their_sign(tmp_path):
    site = read(tmp_path, SITE.replace("15.0", '"15 W"').replace("Europe/Rome", "UTC-3:30"))
    assert (site.longitude, site.time_zone.utcoffset(None)) == (-15, -timedelta(hours=3.5))


@pytest.mark.parametrize(
    ("typed", "degrees"),
    [("6°5 S", -6 - 5 / 60), ("6° 30′ 36″ N", 6.51), ("S 6 30,6", -6.51), ("-0°30'", -0.5), ("6.5°S", -6.5)],
)
def test_minutes_and_seconds_are_parts_of_a_degree(tmp_path, typed, degrees):
    assert read(tmp_path, SITE.replace("45.0", f'"{typed}"')).latitude == pytest.approx(degrees)


@pytest.mark.parametrize(
    ("typed", "hours"),
    [('"+5.30"', 5.5), ("5.30", 5.5), ("5.5", 5.5), ('"GMT +5,45"', 5.75), ("-3.0", -3), ('"+0530"', 5.5)],
)
def test_an_offset_may_have_a_point(tmp_path, typed, hours):
    site = read(tmp_path, SITE.replace('"Europe/Rome"', typed))
    assert site.time_zone.utcoffset(None) == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("clean", "typed", "said"),
    [
        ("Europe/Rome", "+5.2", "or an offset"),
        ("45.0", '"6°65 S"', "in degrees"),
        ("45.0", '"-6 S"', "in degrees"),
        ("45.0", '"6 E"', "in degrees"),
        ("pitch = 5.0", 'pitch = "5 5"', "in metres"),
        ("pitch = 5.0", "", r"add pitch under \[panels\]"),
        ("pitch = 5.0", "pich = 5.0", "Did you mean pitch"),
        ("pitch = 5.0", "pitch = 5,5", "a point in numbers"),
        ("pitch = 5.0", "pitch = 0", "in metres from 0.1"),
        ("pitch = 5.0", "pitch = nan", "in metres from 0.1"),
        ("pitch = 5.0", "pitch = 5\nspacing = 6", "given twice"),
        ("latitude = 45.0", "latitude = 145", "from -90 to 90"),
        ("Europe/Rome", "Rome", "such as"),
        ("heading = 0", "", r"add heading under \[camera\]"),
    ],
)
def test_mistakes_are_named(tmp_path, clean, typed, said):
    with pytest.raises(LeafcoopError, match=f"site.toml.*{said}"):
        read(tmp_path, (SITE + CAMERA).replace(clean, typed))


def test_the_position_is_not_printed():
    assert "45" not in repr(EXPECTED)
    assert "Rome" not in repr(EXPECTED)


def test_reading_a_site_needs_no_slow_import():
    code = "import sys, leafcoop.data.site; sys.exit(bool({'torch', 'pvlib', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
