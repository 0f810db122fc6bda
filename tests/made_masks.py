"""Farms with masks that tests make for themselves."""

import zlib

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("background", "leaf", "lesion")
MASK_COLOURS = np.array([(0, 0, 0), (0, 176, 0), (255, 0, 0)], np.uint8)
LABELS = '[masks]\nbackground = "#000000"\nleaf = "#00b000"\nlesion = "#ff0000"\n'

_PHOTO_COLOURS = np.array([(225, 220, 205), (55, 140, 50), (125, 75, 30)])


def leaf(seed, size=(64, 48)):
    """A photo of a green leaf with brown lesions on a pale ground, and each pixel's position in CLASSES."""
    random = np.random.default_rng(seed)
    drawn = Image.new("L", size)
    pen = ImageDraw.Draw(drawn)
    centre, reach = random.uniform(0.42, 0.58, 2) * size, random.uniform(0.3, 0.4, 2) * size
    pen.ellipse([*(centre - reach), *(centre + reach)], fill=1)
    for _ in range(random.integers(1, 4)):
        spot, radius = centre + random.uniform(-0.45, 0.45, 2) * reach, random.uniform(0.06, 0.1) * min(size)
        pen.ellipse([*(spot - radius), *(spot + radius)], fill=2)
    truth = np.array(drawn)
    pixels = _PHOTO_COLOURS[truth] + random.integers(-12, 13, 3) + random.integers(-10, 11, (*truth.shape, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), truth


def marked(side):
    """A photo that is all leaf, 64 pixels square, but for a square lesion of this side."""
    pixels = np.full((64, 64, 3), _PHOTO_COLOURS[1], np.uint8)
    pixels[24 : 24 + side, 24 : 24 + side] = _PHOTO_COLOURS[2]
    return Image.fromarray(pixels)


def farm(folder, count, seed=0, size=(64, 48)):
    """images/N.png, masks/N_mask.png in colour, and labels.toml. Farms of other names get other leaves."""
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "labels.toml").write_text(LABELS)
    for number in range(count):
        photo, truth = leaf([seed, number, zlib.crc32(folder.name.encode())], size)
        photo.save(folder / "images" / f"{number}.png")
        Image.fromarray(MASK_COLOURS[truth]).save(folder / "masks" / f"{number}_mask.png")
    return folder
