"""Where rows of panels cast their shade, on the crop and in a photo (PrivAgriVolt, section 3.2).

Lengths are in metres and angles in degrees. The crop is a level plane. A place on it is given by its
distance from the middle of a row, in the direction that the panels face: along a row nothing changes.
"""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from math import cos, radians, sin, sqrt, tan
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import ExifTags, Image

from leafcoop.data.pictures import read_bytes
from leafcoop.data.site import Camera, Rows, Site, read_site
from leafcoop.errors import by_cause
from leafcoop.sums import Array

if TYPE_CHECKING:
    from leafcoop.data.dataset import Dataset
    from leafcoop.data.folders import Farm

CODE_SIZE = 8
PRIOR_PENUMBRA = 5 / 224
"""The prior's softness, as a share of the picture's side: the middle of the paper's Table 2."""

Fallback = Literal["no site file", "no time", "night", "no camera pose"]


@dataclass(frozen=True)
class Sun:
    elevation: float
    azimuth: float
    """Clockwise from north."""


@dataclass(frozen=True)
class Conditions:
    """What the site file and a photo's time say of its shade."""

    prior: Array | None
    """The expected mask of the photo squashed to a square; None when `fallback` gives the cause."""
    code: Array
    """The normaliser's FiLM input; zeros when the sun is unknown or down."""
    time: datetime | None = None
    sun: Sun | None = None
    fallback: Fallback | None = None


def sun_at(site: Site, time: datetime) -> Sun:
    """The sun as seen, with refraction. A time without a zone is the site's local time."""
    from pvlib.solarposition import get_solarposition  # with pandas, a second to import

    aware = time if time.tzinfo else time.replace(tzinfo=site.time_zone)
    position = get_solarposition(aware.astimezone(UTC), site.latitude, site.longitude, altitude=0)
    return Sun(float(position["apparent_elevation"].iloc[0]), float(position["azimuth"].iloc[0]))


def strip(rows: Rows, sun: Sun) -> tuple[float, float]:
    """The middle and the width of the shadow of one row. The sun must be up."""
    reach = cos(radians(sun.azimuth - rows.azimuth)) / tan(radians(sun.elevation))  # per metre of height
    rise, run = rows.width * sin(radians(rows.tilt)), rows.width * cos(radians(rows.tilt))
    return -(rows.height + rise / 2) * reach, abs(run + rise * reach)


def cast(
    rows: Rows, sun: Sun, camera: Camera, shape: tuple[int, int], penumbra: float, warp: Array | float = 0.0
) -> Array:
    """The soft mask that a camera sees, 1 in shade (equation 6).

    `penumbra` is the deviation of a Gaussian blur, and `warp` moves each pixel's shade across the rows.
    Both are in pixels.
    """
    place, metres_per_pixel, on_crop = _rays(rows, camera, shape)
    middle, width = strip(rows, sun)
    width = min(width, rows.pitch)
    place = place + warp * metres_per_pixel - middle
    away = np.abs(place - rows.pitch * np.rint(place / rows.pitch))
    blur = max(penumbra, 1e-3) * metres_per_pixel
    # The nearest strip and the next one.
    mask = _normal_cdf((width / 2 - away) / blur) - _normal_cdf((-width / 2 - away) / blur)
    mask += _normal_cdf((width / 2 - rows.pitch + away) / blur)
    mask = np.where(blur < rows.pitch / 2, mask, width / rows.pitch)  # far rows merge
    shaded: Array = (mask.clip(0, 1) * on_crop).astype(np.float32)
    return shaded


def _normal_cdf(deviations: Array) -> Array:
    """GELU's tanh approximation: within 0.0002, and several times as fast as SciPy's."""
    near = deviations.clip(-6, 6)
    share: Array = 0.5 + 0.5 * np.tanh(near * (0.7978846 + 0.0356774 * near * near))
    return share


def _rays(rows: Rows, camera: Camera, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Where each pixel's ray meets the crop, how fast that changes, and whether it does meet it."""
    height, width = shape
    step = 2 * tan(radians(camera.field_of_view / 2)) / width
    right = (np.arange(width, dtype=np.float32) - (width - 1) / 2)[None, :] * step
    up = ((height - 1) / 2 - np.arange(height, dtype=np.float32))[:, None] * step
    tilt, turn = radians(camera.tilt), radians(rows.azimuth - camera.heading)
    fall = cos(tilt) - up * sin(tilt)
    on_crop, fall = fall > 1e-3, np.maximum(fall, 1e-3)
    across = ((sin(tilt) + up * cos(tilt)) * cos(turn) + right * sin(turn)) / fall
    slope = np.sqrt(sin(turn) ** 2 + (cos(tilt) * cos(turn) + across * sin(tilt)) ** 2) / fall
    return camera.offset + camera.height * across, np.maximum(camera.height * step * slope, 1e-9), on_crop


def film_code(rows: Rows, sun: Sun) -> Array:
    """Eight numbers of about unit size. The sun is relative to the rows, and the last marks it known."""
    elevation, turn = radians(sun.elevation), radians(sun.azimuth - rows.azimuth)
    direction = cos(elevation) * cos(turn), cos(elevation) * sin(turn), sin(elevation)
    share = min(strip(rows, sun)[1] / rows.pitch, 1.0)
    layout = rows.height / 4, rows.pitch / 8, sin(radians(rows.tilt)), share
    return np.array([*direction, *layout, 1.0], np.float32)


def conditions_of(path: Path, site: Site | None, size: int) -> Conditions:
    """Raises `UnreadablePhoto` if there is a site and the file cannot be opened."""
    return conditions_from(read_bytes(path) if site else b"", site, size)


def conditions_from(data: bytes, site: Site | None, size: int) -> Conditions:
    """From the content of a photo's file. The prior is `size` pixels square."""
    unknown = np.zeros(CODE_SIZE, np.float32)
    time, aspect = time_and_aspect(data, site.time_zone if site else UTC)
    if site is None:
        return Conditions(None, unknown, time, fallback="no site file")
    if time is None:
        return Conditions(None, unknown, fallback="no time")
    sun = sun_at(site, time)
    if sun.elevation <= 0:
        return Conditions(None, unknown, time, sun, "night")
    code = film_code(site.rows, sun)
    if site.camera is None:
        return Conditions(None, code, time, sun, "no camera pose")
    shape = max(round(size / sqrt(aspect)), 1), max(round(size * sqrt(aspect)), 1)
    prior = cast(site.rows, sun, site.camera, shape, PRIOR_PENUMBRA * size)
    return Conditions(resized(prior, (size, size)), code, time, sun)


def resized(plane: Array, shape: tuple[int, int]) -> Array:
    if plane.shape == shape:
        return plane
    return np.array(Image.fromarray(plane).resize(shape[::-1], Image.Resampling.BILINEAR))


def time_and_aspect(data: bytes, zone: tzinfo | None) -> tuple[datetime | None, float]:
    """When a photo was taken, in `zone` unless it names its own, and its upright width over its height."""
    try:
        with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "TIFF", "HEIF")) as image:
            exif = image.getexif()
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
            # The TIFF and HEIC readers give the upright size themselves.
            turned = tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"
            aspect = image.height / image.width if turned else image.width / image.height
    except Exception:  # damaged EXIF raises nearly every built-in exception, and only costs the prior
        return None, 1.0
    for moment in ("Original", "Digitized", ""):
        typed, offset = (tags.get(ExifTags.Base[f"{name}{moment}"]) for name in ("DateTime", "OffsetTime"))
        if time := _parse_time(str(typed), str(offset), zone):
            return time, aspect
    return None, aspect


def _parse_time(typed: str, offset: str, zone: tzinfo | None) -> datetime | None:
    if not (parts := re.search(r"((?:19|2\d)\d\d)\D(\d\d)\D(\d\d)\D(\d\d):(\d\d)(:\d\d)?", typed)):
        return None
    own = re.search(r"[+-][01]\d:[0-5]\d", offset)
    try:
        time = datetime.fromisoformat("{}-{}-{}T{}:{}{}".format(*parts.groups("")) + (own[0] if own else ""))
    except ValueError:
        return None
    return time if own else time.replace(tzinfo=zone)


def with_sites(dataset: "Dataset", farms: Sequence["Farm"]) -> "Dataset":
    """With the panels that the farms' site files describe, and a note of the photos that lack a prior."""
    sites: dict[Path, Site] = {}
    for farm in farms:
        if site := read_site(farm.folder):
            sites |= dict.fromkeys((photo.path for photo in farm.photos), site)
    lacking: dict[str, list[Path]] = defaultdict(list)
    for path in dataset.everyone.paths:
        if cause := conditions_of(path, sites.get(path), 8).fallback:
            lacking[cause].append(path)
    problems = dataset.problems + by_cause(
        lacking, "no_shade_prior", "Shade is found by the detector alone ({})"
    )
    return replace(dataset, everyone=replace(dataset.everyone, sites=sites), problems=problems)
