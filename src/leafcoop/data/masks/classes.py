"""Which class is the background, and the colour in which each is drawn."""

import colorsys
from collections.abc import Iterator, Sequence
from itertools import count

from leafcoop.data.labels import name_key
from leafcoop.data.labels.classes import Labels, value_code

MAX_MASK_CLASSES = 64

_BACKGROUNDS = ("background", "bg", "backdrop", "fondo", "fundo", "fond", "hintergrund", "背景")


def background_of(classes: Sequence[str], ground: bool = True) -> int | None:
    """The position of the class called background, or failing that, with `ground`, soil or ground."""
    keys = [name_key(name) for name in classes]
    wanted = (*_BACKGROUNDS, "soil", "ground") if ground else _BACKGROUNDS
    return next((keys.index(key) for key in wanted if key in keys), None)


def mask_colours(labels: Labels, classes: Sequence[str]) -> list[tuple[int, int, int]]:
    """Each class's first colour in the labels, or else one that stands for nothing there."""
    return [(code >> 16, code >> 8 & 255, code & 255) for code in colour_codes(labels, classes)]


def colour_codes(labels: Labels, classes: Sequence[str]) -> list[int]:
    """`mask_colours` as 0xRRGGBB."""
    spare = (code for code in _distinct_colours() if code not in labels.class_by_code)
    background, codes = background_of(classes), []
    for at, name in enumerate(classes):
        owner = labels.resolve(name) or name
        given = [value_code(value) for value in labels.masks.get(owner, ()) if isinstance(value, str)]
        black = at == background and labels.class_by_code.get(0, owner) == owner
        codes.append(given[0] if given else 0 if black else next(spare))
    return codes


def _distinct_colours() -> Iterator[int]:
    # Steps of the golden ratio keep neighbours far apart in hue. No channel is 0, 128 or 255, so these
    # are not the colours of an annotation tool's palette.
    for step in range(1000):
        shares = colorsys.hsv_to_rgb((0.3 - step * 0.381966) % 1, 0.8, (0.9, 0.7)[step // 5 % 2])
        yield int.from_bytes(bytes(round(255 * share) for share in shares))
    yield from count(1)  # for labels that have claimed all of those
