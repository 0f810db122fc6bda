from dataclasses import replace
from datetime import datetime
from math import sqrt
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from made_shade import NOON, iou, save

from leafcoop.data.site import Camera, Rows, Site
from leafcoop.shade.geometry import CODE_SIZE, Sun, cast, conditions_of, strip, sun_at

FLAT = Rows(height=2, pitch=10, width=2, tilt=0, azimuth=180)
TILTED = Rows(height=2, pitch=5, width=2, tilt=30, azimuth=180)
ABOVE = Camera(height=5, offset=0, heading=0, field_of_view=90)
"""It sees 10 m by 10 m, with north at the top."""
SITE = Site(45, 15, ZoneInfo("Europe/Rome"), TILTED, ABOVE)
BLANK = np.zeros((20, 20, 3), np.uint8)


def span(line):
    shaded = np.flatnonzero(line > 0.5)
    return shaded[0], shaded[-1] + 1


@pytest.mark.parametrize(
    ("rows", "sun", "ends"),
    [
        (FLAT, Sun(90, 0), (-1, 1)),
        (FLAT, Sun(45, 180), (-3, -1)),  # as far north as the panel is high
        (FLAT, Sun(45, 0), (1, 3)),
        (FLAT, Sun(45, 240), (-2, 0)),  # cos 60° of that
        (FLAT, Sun(10, 90), (-1, 1)),  # the sun shines along the row
        # The low edge is 2 m up and √3/2 m south; the high one is 3 m up and as far north.
        (TILTED, Sun(45, 180), (-sqrt(3) / 2 - 3, sqrt(3) / 2 - 2)),
        (replace(FLAT, tilt=90), Sun(45, 0), (2, 4)),  # a fence, lit from behind
    ],
)
def test_a_strip_lies_where_it_was_worked_out(rows, sun, ends):
    middle, width = strip(rows, sun)
    assert (middle - width / 2, middle + width / 2) == pytest.approx(ends, abs=1e-9)


def test_a_camera_sees_the_strip_where_it_was_worked_out():
    """The shade is from 3 m to 1 m north of the row, at 10 pixels a metre."""

    def seen(**pose):
        return cast(FLAT, Sun(45, 180), replace(ABOVE, **pose), (100, 100), penumbra=0)

    assert span(seen()[:, 0]) == span(seen()[:, -1]) == (20, 40)
    assert span(seen(offset=-2)[:, 0]) == (40, 60)
    assert span(seen(heading=90)[0]) == (20, 40)  # north is on the left
    assert span(seen(heading=180)[:, 0]) == (60, 80)
    # Tilted by 45°, a point d metres ahead is 50 (5 - d) / (5 + d) pixels below the middle.
    assert span(seen(tilt=45)[50:, 50]) == pytest.approx((12.5, 33.3), abs=0.6)
    assert not seen(tilt=90)[:50].any()  # the sky


def test_strips_repeat_and_a_penumbra_keeps_their_area():
    sharp, soft = (cast(TILTED, Sun(45, 180), ABOVE, (200, 200), penumbra) for penumbra in (0, 6))
    assert np.allclose(soft[:100], soft[100:], atol=1e-4)
    assert [sharp.mean(), soft.mean()] == pytest.approx([(sqrt(3) + 1) / 5] * 2, abs=0.01)
    assert np.diff(soft[:, 0]).max() == pytest.approx(1 / (6 * sqrt(2 * np.pi)), rel=0.02)
    assert cast(TILTED, Sun(5, 180), ABOVE, (20, 20), 1).min() > 0.99  # under a low sun they meet


def test_the_sun_follows_the_season_and_summer_time():
    equinox, solstice = sun_at(SITE, datetime(2024, 3, 20, 12, 7)), sun_at(SITE, datetime(2024, 6, 21, 13, 2))
    assert (equinox.elevation, equinox.azimuth) == pytest.approx((90 - 45, 180), abs=0.3)
    assert (solstice.elevation, solstice.azimuth) == pytest.approx((90 - 45 + 23.44, 180), abs=0.3)


@pytest.mark.parametrize(
    "tags",
    [
        {"DateTimeOriginal": NOON},
        {"DateTimeOriginal": "0000:00:00 00:00:00", "DateTimeDigitized": NOON},
        {"DateTimeOriginal": "2024-03-20T06:07:00", "OffsetTimeOriginal": "-05:00"},
    ],
)
def test_a_photos_time_gives_its_prior(tmp_path, tags):
    found = conditions_of(save(BLANK, tmp_path / "a.jpg", **tags), SITE, 100)
    assert (found.fallback, found.code.shape) == (None, (CODE_SIZE,))
    assert iou(found.prior, cast(TILTED, Sun(45, 180), ABOVE, (100, 100), 0)) > 0.95


def test_the_prior_is_of_the_upright_photo(tmp_path):
    wide = np.zeros((20, 40, 3), np.uint8)
    upright = save(np.rot90(wide), tmp_path / "a.jpg", DateTimeOriginal=NOON)
    turned = save(wide, tmp_path / "b.jpg", DateTimeOriginal=NOON, Orientation=6)
    first, second = (conditions_of(path, SITE, 100).prior for path in (upright, turned))
    assert np.array_equal(first, second)
    assert np.abs(np.diff(first[:, 0] > 0.5)).sum() == 8  # 20 m hold four strips


@pytest.mark.parametrize(
    ("site", "tags", "fallback"),
    [
        (None, {"DateTimeOriginal": NOON}, "no site file"),
        (SITE, {}, "no time"),
        (SITE, {"DateTimeOriginal": "2024:13:45 12:00:00"}, "no time"),
        (SITE, {"DateTimeOriginal": "2024:03:20 23:00:00"}, "night"),
        (replace(SITE, camera=None), {"DateTimeOriginal": NOON}, "no camera pose"),
    ],
)
def test_what_is_missing_is_named(tmp_path, site, tags, fallback):
    found = conditions_of(save(BLANK, tmp_path / "a.jpg", **tags), site, 32)
    assert (found.prior, found.fallback) == (None, fallback)
    assert found.code.any() == (fallback == "no camera pose")
