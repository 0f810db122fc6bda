"""Photos and examples that tests make for themselves."""

import zlib

import numpy as np
from PIL import Image

from leafcoop.data.examples import Examples

COLOURS = {"rust": (190, 70, 30), "healthy": (40, 170, 50), "mildew": (200, 200, 215), "smut": (30, 30, 110)}


def picture(colour, seed, size=(64, 48)):
    noise = np.random.default_rng(seed).integers(-35, 35, (12, 16, 3))
    blocks = Image.fromarray(np.clip(np.array(colour) + noise, 0, 255).astype(np.uint8))
    return blocks.resize(size, Image.Resampling.BICUBIC)


def farm(folder, classes, each=8):
    """`classes` are names in COLOURS, or map a folder's name to one."""
    for name, kind in (classes if isinstance(classes, dict) else {c: c for c in classes}).items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            seed = zlib.crc32(f"{folder.name}/{name}/{number}".encode())
            picture(COLOURS[kind], seed).save(folder / name / f"{number}.png")
    return folder


def examples(count, classes=3, features=12, seed=0, spread=0.6, first=0):
    """Unit features around centres that are the same for every seed; a photograph a row."""
    centres = np.random.default_rng(99).normal(size=(classes, features))
    random = np.random.default_rng(seed)
    labels = random.permutation(count) % classes
    points = centres[labels] + spread * random.normal(size=(count, features))
    numbers = np.arange(first, first + count)
    return Examples(
        paths=numbers.astype(object),
        features=(points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32),
        labels=labels,
        photographs=numbers,
        contents=numbers,
        weights=np.ones(count),
        folds=random.integers(5, size=count),
    )


def dealt(everyone, farms, seed=0):
    order = np.random.default_rng(seed).permutation(len(everyone))
    return {f"farm{n}": everyone[rows] for n, rows in enumerate(np.array_split(order, farms))}
