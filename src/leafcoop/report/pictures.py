"""Pictures inside a page."""

import base64
from dataclasses import dataclass

from PIL import Image

from leafcoop.data.pictures import encode


@dataclass(frozen=True)
class MaskSample:
    """A photo that the model had not seen: plain, under the farm's mask and under the model's."""

    farm: str
    name: str
    pictures: tuple[str, str, str]
    """As data URLs."""
    severities: tuple[float | None, float | None]
    """By the farm's mask and by the model's."""
    colours: dict[str, str]
    """Of the classes that are tinted, for CSS."""


def data_url(picture: Image.Image, side: int) -> str:
    """A JPEG of at most `side` pixels a side, with the pixels alone: no GPS or other metadata."""
    small = Image.frombytes(picture.mode, picture.size, picture.tobytes())
    small.thumbnail((side, side))
    return "data:image/jpeg;base64," + base64.b64encode(encode(small, "JPEG", quality=75)).decode()
