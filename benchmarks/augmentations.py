"""Copies of a photo, made as augmentation tools make them. None of this is shared with the search."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageOps

Edit = Callable[[Image.Image, Generator], Image.Image]


def turn(fill: str, expand: bool = False) -> Edit:
    """By any angle. The corners are filled with a colour, or by NumPy's `reflect` or `edge`."""

    def edit(picture: Image.Image, random: Generator) -> Image.Image:
        angle, resample = random.uniform(0, 360), Image.Resampling(random.choice([0, 2, 3]))
        if fill not in ("reflect", "edge"):
            return picture.rotate(angle, resample, expand, fillcolor=fill)
        pad = max(picture.size) // 2
        padded = Image.fromarray(np.pad(picture, ((pad, pad), (pad, pad), (0, 0)), fill))
        size = picture.rotate(angle, expand=expand).size
        return _middle(padded.rotate(angle, resample, expand=True), *size)

    return edit


def turn_and_trim(picture: Image.Image, random: Generator) -> Image.Image:
    """To the largest upright rectangle that has no filled corner."""
    angle = random.uniform(0, 360)
    sin, cos = abs(math.sin(math.radians(angle))), abs(math.cos(math.radians(angle)))
    width, height = picture.size
    if (short := min(width, height)) <= 2 * sin * cos * max(width, height):
        size = (short / 2 / sin, short / 2 / cos)[:: 1 if width >= height else -1]
    else:
        size = np.array([width * cos - height * sin, height * cos - width * sin]) / (cos**2 - sin**2)
    return _middle(picture.rotate(angle, Image.Resampling.BICUBIC, expand=True), *size)


def crop(share: float) -> Edit:
    """To that share of each side, anywhere. Half of the crops are enlarged to the photo's size."""

    def edit(picture: Image.Image, random: Generator) -> Image.Image:
        start = random.uniform(0, 1 - share, 2)
        part = picture.crop((*start * picture.size, *(start + share) * picture.size))
        return part.resize(picture.size, Image.Resampling.BILINEAR) if random.random() < 0.5 else part

    return edit


def mirror(picture: Image.Image, random: Generator) -> Image.Image:
    return ImageOps.mirror(picture)


def relight(picture: Image.Image, random: Generator) -> Image.Image:
    return ImageEnhance.Brightness(picture).enhance(random.uniform(0.8, 1.2))


def shrink(picture: Image.Image, random: Generator) -> Image.Image:
    return ImageOps.scale(picture, random.uniform(0.6, 0.9))


def square(picture: Image.Image, random: Generator) -> Image.Image:
    """What Roboflow does before it augments."""
    return picture.resize((416, 416))


def stretch(picture: Image.Image, random: Generator) -> Image.Image:
    return picture.resize((round(picture.width * random.choice([3 / 4, 4 / 3])), picture.height))


KINDS: dict[str, list[Edit]] = {
    "turned, black corners": [turn("black")],
    "turned, white corners": [turn("white")],
    "turned, reflected corners": [turn("reflect")],
    "turned, nearest-pixel corners": [turn("edge")],
    "turned, expanded in black": [turn("black", expand=True)],
    "turned, expanded in white": [turn("white", expand=True)],
    "turned, cut to the inner rectangle": [turn_and_trim],
    "cropped to 70% of the area": [crop(0.7**0.5)],
    "cropped to 70% of each side": [crop(0.7)],
    "cropped to 80%, turned, mirrored": [crop(0.8), turn("black"), mirror],
    "turned, cropped to 80%, relit": [turn("reflect"), crop(0.8), relight],
    "squared, cropped to 85%, turned, relit": [square, crop(0.85), turn("black"), relight],
    "turned, shrunk": [turn("black"), shrink],
    "cropped to 80%, stretched": [crop(0.8), stretch],
}


def _middle(picture: Image.Image, width: float, height: float) -> Image.Image:
    left, top = round((picture.width - width) / 2), round((picture.height - height) / 2)
    return picture.crop((left, top, left + round(width), top + round(height)))
