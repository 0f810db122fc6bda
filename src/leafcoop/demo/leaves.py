"""Drawing synthetic leaves. They resemble no real crop or disease."""

import math
from dataclasses import dataclass
from random import Random

from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
Point = tuple[float, float]

SIDE = 224
_CANVAS = 2 * SIDE  # drawn large and reduced, because Pillow's shapes have jagged edges


@dataclass(frozen=True)
class Mark:
    """Discs scattered over a leaf."""

    colours: tuple[Colour, ...]
    """From the rim to the centre."""
    count: tuple[int, int]
    radius: tuple[float, float]


CLASSES: dict[str, Mark | None] = {
    "healthy": None,
    "brown spot": Mark(((205, 190, 60), (95, 55, 25), (60, 35, 20)), count=(6, 10), radius=(16, 26)),
    "mildew": Mark(((175, 205, 170), (215, 228, 210), (240, 243, 238)), count=(7, 11), radius=(24, 42)),
    "rust": Mark(((235, 130, 25), (200, 85, 15)), count=(90, 140), radius=(3, 7)),
}


def draw_leaf(label: str, ground: Colour, random: Random) -> Image.Image:
    """A leaf of one of `CLASSES` on speckled `ground`, with an outline, pose and shade of its own."""
    shape = _Shape.sample(random)
    green = _jitter((65, 135, 50), 14, random)
    blade = Image.new("RGB", (_CANVAS, _CANVAS), green)
    pen = ImageDraw.Draw(blade)
    vein = _jitter((125, 175, 90), 8, random)
    pen.line([shape.at(step / 20, 0) for step in range(21)], vein, 4)
    veins = random.randint(5, 8)
    for step in range(veins):
        along = 0.05 + 0.75 * step / veins
        pen.line([shape.at(along + 0.17, -1), shape.at(along, 0), shape.at(along + 0.17, 1)], vein, 2)
    if mark := CLASSES[label]:
        for _ in range(random.randint(*mark.count)):
            centre = shape.at(random.uniform(0.12, 0.88), random.uniform(-0.85, 0.85))
            radius = random.uniform(*mark.radius)
            for ring, colour in enumerate(mark.colours):
                pen.circle(centre, radius * (1 - ring / len(mark.colours)), _jitter(colour, 6, random))

    outline = Image.new("L", blade.size)
    edge = [step / 120 for step in range(121)]
    ImageDraw.Draw(outline).polygon(
        [shape.at(along, 1) for along in edge] + [shape.at(along, -1) for along in reversed(edge)], 255
    )
    picture = _ground(ground, random)
    ImageDraw.Draw(picture).line([shape.at(-0.1, 0), shape.at(0.05, 0)], green, 7)
    picture.paste(blade, mask=outline)
    return picture.reduce(_CANVAS // SIDE)


def draw_chessboard() -> Image.Image:
    """A picture that is no leaf."""
    board = Image.new("RGB", (8, 8))
    for row in range(8):
        for column in range(8):
            board.putpixel((column, row), (30, 50, 160) if (row + column) % 2 else (245, 245, 245))
    return board.resize((SIDE, SIDE), Image.Resampling.NEAREST)


@dataclass(frozen=True)
class _Shape:
    centre: Point
    angle: float
    length: float
    half_width: float
    taper: float
    """Below 1 the leaf is widest near its stalk."""
    bend: float
    teeth: int
    tooth_depth: float

    @classmethod
    def sample(cls, random: Random) -> "_Shape":
        return cls(
            centre=(_CANVAS * random.uniform(0.45, 0.55), _CANVAS * random.uniform(0.45, 0.55)),
            angle=random.uniform(0, math.tau),
            length=_CANVAS * random.uniform(0.72, 0.88),
            half_width=_CANVAS * random.uniform(0.19, 0.28),
            taper=random.uniform(0.65, 1.05),
            bend=_CANVAS * random.uniform(-0.06, 0.06),
            teeth=random.randint(8, 18),
            tooth_depth=random.uniform(0, 0.1),
        )

    def at(self, along: float, across: float) -> Point:
        """`along` runs from 0 at the stalk to 1 at the tip, and `across` from -1 to 1 between the edges."""
        width = math.sin(math.pi * max(along, 0) ** self.taper) * self.half_width
        width *= 1 - self.tooth_depth * (-along * self.teeth % 1)
        x, y = (along - 0.5) * self.length, across * width + self.bend * math.sin(math.pi * along)
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.centre[0] + x * cos - y * sin, self.centre[1] + x * sin + y * cos


def _ground(colour: Colour, random: Random) -> Image.Image:
    colour = _jitter(colour, 8, random)
    picture = Image.new("RGB", (_CANVAS, _CANVAS), colour)
    pen = ImageDraw.Draw(picture)
    for _ in range(400):
        centre = (random.uniform(0, _CANVAS), random.uniform(0, _CANVAS))
        pen.circle(centre, random.uniform(1, 4), _jitter(colour, 8, random))
    return picture


def _jitter(colour: Colour, by: int, random: Random) -> Colour:
    light = random.randint(-by, by)
    red, green, blue = (min(max(part + light + random.randint(-by, by) // 2, 0), 255) for part in colour)
    return red, green, blue
