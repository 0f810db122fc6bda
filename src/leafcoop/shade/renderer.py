"""Strip shadows drawn on a clear photo (PrivAgriVolt, section 5.1 and Table 2).

The paper's formula darkens the lit pixels. Here a pixel is multiplied by 1 - αm, with m = 1 in shade.
"""

from dataclasses import dataclass, replace
from math import atan, cos, degrees, pi, sin, sqrt
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from leafcoop.data.site import Camera, Rows, Site
from leafcoop.shade.geometry import PRIOR_PENUMBRA, Sun, cast, film_code, resized, strip
from leafcoop.sums import Array

Range = tuple[float, float]

# Shade is smooth, so a larger photo's is drawn at this size and enlarged.
_LARGEST_SIDE = 1024


@dataclass(frozen=True)
class Style:
    """Ranges from which each photo's shade is drawn uniformly. The first five are Table 2's."""

    pitch: Range = (4.0, 6.5)
    height: Range = (2.2, 3.4)
    attenuation: Range = (0.55, 0.90)
    penumbra: Range = (3 / 224, 7 / 224)
    """The blur's deviation, as a share of the picture's side."""
    area: Range = (0.20, 0.50)
    """The share of the crop in shade. It sets the panels' width, which the paper does not give."""
    view: Range = (5.0, 14.0)
    """Metres of crop along the picture's side. The more, the narrower the strips."""
    warp: Range = (0.004, 0.012)
    """How far edges stray from straight, as a share of the side."""
    glints: Range = (0.0, 0.05)
    """The brightness of specular streaks, as a share of white."""
    blue: Range = (0.0, 0.0)
    """The natural logarithm of the shade's blue over its red. Skylight is about 0.3; below 0 is warm."""
    green: Range = (0.0, 0.0)
    """The same for green over the mean of red and blue."""
    camera_tilt: Range = (0.0, 0.0)
    """Degrees from straight down. A tilted camera sees the strips converge."""


GROUND = Style()
AERIAL = Style(
    pitch=(3.5, 8.0),
    height=(2.2, 4.0),
    penumbra=(5 / 512, 15 / 512),
    area=(0.30, 0.60),
    view=(8.0, 20.0),
    glints=(0.04, 0.12),
)
VARIED = Style(
    pitch=(3.5, 8.0),
    attenuation=(0.40, 0.92),
    penumbra=(1.5 / 224, 9 / 224),
    area=(0.15, 0.60),
    view=(3.0, 22.0),
    warp=(0.0, 0.018),
    glints=(0.0, 0.10),
    blue=(-0.15, 0.45),
    green=(-0.06, 0.06),
    camera_tilt=(0.0, 20.0),
)
STYLES = {"ground": GROUND, "aerial": AERIAL, "varied": VARIED}


class Shaded(NamedTuple):
    pixels: Array
    mask: Array
    """The true soft mask, 1 in shade."""
    code: Array
    """The normaliser's FiLM input."""
    prior: Array
    """What a farm would cast from its site file: no warp, and a pose that is a little off."""


class Shade(NamedTuple):
    """What falls on a photo. `mask`, `code` and `prior` are as in `Shaded`."""

    mask: Array
    code: Array
    prior: Array
    glints: Array
    """Added to each channel, in levels of 255."""
    kept: Array
    """The share of red, green and blue that full shade leaves."""


def render(
    pixels: Array,
    random: np.random.Generator,
    style: Style = GROUND,
    site: Site | None = None,
    sun: Sun | None = None,
) -> Shaded:
    """Shade a picture of RGB bytes. A `site` fixes the rows and any camera, and so the shaded area."""
    mask, code, prior, glints, kept = draw((pixels.shape[0], pixels.shape[1]), random, style, site, sun)
    shaded = np.empty_like(pixels)
    for channel, share in enumerate(kept.tolist()):
        shaded[..., channel] = np.minimum(pixels[..., channel] * (1 - (1 - share) * mask) + glints + 0.5, 255)
    return Shaded(shaded, mask, code, prior)


def draw(
    whole: tuple[int, int],
    random: np.random.Generator,
    style: Style = GROUND,
    site: Site | None = None,
    sun: Sun | None = None,
) -> Shade:
    """The shade for a picture of this height and width."""
    scale = min(_LARGEST_SIDE / max(whole), 1.0)
    shape = max(round(whole[0] * scale), 1), max(round(whole[1] * scale), 1)
    side = sqrt(shape[0] * shape[1])

    azimuth = site.rows.azimuth if site else random.uniform(0, 180) + random.uniform(-7.5, 7.5)
    sun = sun or Sun(random.uniform(25, 65), azimuth + random.uniform(-60, 60))
    rows = site.rows if site else _random_rows(random, style, azimuth, sun)
    camera = (site and site.camera) or _random_camera(random, style, rows, shape[1] / side)
    warp = _smooth_noise(random, shape, 5) * (random.uniform(*style.warp) * side)
    mask = cast(rows, sun, camera, shape, random.uniform(*style.penumbra) * side, warp)
    prior = cast(rows, sun, _with_pose_error(random, camera), shape, PRIOR_PENUMBRA * side)
    glints = _streaks(random, shape) * (255 * random.uniform(*style.glints)) * (1 - mask)

    blue, green = random.uniform(*style.blue), random.uniform(*style.green)
    tint = np.exp([-blue / 2 - green / 3, 2 * green / 3, blue / 2 - green / 3])
    kept = np.minimum((1 - random.uniform(*style.attenuation)) * tint, 1.0)
    mask, prior, glints = (resized(plane, whole) for plane in (mask, prior, glints))
    return Shade(mask, film_code(rows, sun), prior, glints, kept)


def perturbed(mask: Array, random: np.random.Generator) -> Array:
    """A poor mask (section 5.6): edges moved by about 2% of the side, and holes in a tenth of the shade."""
    shape = mask.shape[0], mask.shape[1]
    jitter = [_smooth_noise(random, shape, 8) * (0.02 * sqrt(mask.size)) for _ in shape]
    moved = ndimage.map_coordinates(mask, np.indices(shape) + np.array(jitter), order=1, mode="nearest")
    noise = _smooth_noise(random, shape, 12)
    holes = (0.5 + 4 * (noise - np.quantile(noise, 0.9))).clip(0, 1)
    result: Array = (moved * (1 - holes)).astype(np.float32)
    return result


def _random_rows(random: np.random.Generator, style: Style, azimuth: float, sun: Sun) -> Rows:
    height, pitch = random.uniform(*style.height), random.uniform(*style.pitch)
    unit = Rows(height, pitch, width=1, tilt=random.uniform(15, 35), azimuth=azimuth)
    return replace(unit, width=random.uniform(*style.area) * pitch / strip(unit, sun)[1])


def _random_camera(random: np.random.Generator, style: Style, rows: Rows, stretch: float) -> Camera:
    """Anywhere between two rows, so that the mean shaded area is that of the crop."""
    return Camera(
        height=random.uniform(*style.view),
        offset=random.uniform(0, rows.pitch),
        heading=0.0,
        field_of_view=2 * degrees(atan(stretch / 2)),
        tilt=random.uniform(*style.camera_tilt),
    )


def _with_pose_error(random: np.random.Generator, camera: Camera) -> Camera:
    """As when measured with a tape and a phone's compass."""
    return replace(
        camera,
        height=camera.height * (1 + random.normal(0, 0.03)),
        offset=camera.offset + random.normal(0, 0.02) * camera.height,
        heading=camera.heading + random.normal(0, 3),
    )


def _smooth_noise(random: np.random.Generator, shape: tuple[int, int], knots: int) -> Array:
    coarse = Image.fromarray(random.standard_normal((knots, knots), np.float32))
    return np.asarray(coarse.resize(shape[::-1], Image.Resampling.BICUBIC))


def _streaks(random: np.random.Generator, shape: tuple[int, int]) -> Array:
    """Thin parallel highlights, from 0 to 1, in a few patches."""
    turn, waves = random.uniform(0, pi), random.uniform(20, 40) * 2 * pi / sqrt(shape[0] * shape[1])
    down, right = (np.arange(count, dtype=np.float32) * waves for count in shape)
    crests = np.maximum(np.sin(down[:, None] * sin(turn) + right * cos(turn)), 0)
    streaks: Array = np.square(np.square(crests)) * (_smooth_noise(random, shape, 10) - 0.7).clip(0, 1)
    return streaks
