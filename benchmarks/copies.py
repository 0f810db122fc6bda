"""Measure how well and how fast copies are grouped: python benchmarks/copies.py --data DIR"""

import argparse
import csv
import io
import json
import time
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from leafcoop.data.copies import fingerprint, group_copies
from leafcoop.data.pictures import decode, read_bytes

SIDE = 224
SAMPLE = 200
SMALL = 48  # side of the pictures made for timing; group_copies never sees it
EDITS = [(1.0, 30), (1.0, 60), (1.0, 95), (0.5, 30), (0.5, 75), (2.0, 75)]  # scale, JPEG quality


def photos(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in {".jpg", ".jpeg", ".png"})


def squashed(data: bytes, side: int = SIDE) -> Image.Image:
    return decode(data, at_least=SIDE).resize((side, side), Image.Resampling.BICUBIC)


def fingerprints_of(paths: Sequence[Path]) -> list[bytes]:
    return [fingerprint(squashed(read_bytes(path))) for path in paths]


def pairs(*groupings: np.ndarray) -> int:
    """How many pairs are together in every one of the groupings."""
    sizes = np.unique(np.stack(groupings), axis=1, return_counts=True)[1]
    return int((sizes * (sizes - 1) // 2).sum())


def cost(fingerprints: Sequence[bytes]) -> dict[str, float]:
    start = time.process_time()
    groups = group_copies(fingerprints)
    seconds = time.process_time() - start
    tracemalloc.start()  # in a second run, because tracing slows it
    group_copies(fingerprints)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "files": len(groups),
        "groups": len(set(groups)),
        "cpu_seconds": round(seconds, 2),
        "peak_mb": round(peak / 1e6),
    }


def rice(data: Path) -> dict[str, object]:
    with (data / "rice-groups.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    fingerprints = fingerprints_of([data / "rice" / row["path"] for row in rows])
    found, reference = group_copies(fingerprints), np.array([row["group"] for row in rows], int)
    farms = np.array([row["path"].split("/")[0] for row in rows])
    return {
        **cost(fingerprints),
        "precision": round(pairs(found, reference) / pairs(found), 4),
        "recall": round(pairs(found, reference) / pairs(reference), 4),
        "groups_by_farm": {farm: len(set(found[farms == farm])) for farm in np.unique(farms)},
        "farm4_groups_not_in_farm2": len(set(found[farms == "farm4"]) - set(found[farms == "farm2"])),
    }


def edited(picture: Image.Image, scale: float, quality: int, orientation: int) -> bytes:
    if orientation:
        picture = picture.transpose(Image.Transpose(orientation - 1))
    size = (round(picture.width * scale), round(picture.height * scale))
    file = io.BytesIO()
    picture.resize(size, Image.Resampling.BICUBIC).save(file, "JPEG", quality=quality)
    return file.getvalue()


def made_copies(data: Path, name: str) -> dict[str, object]:
    """The groups already in a set, and recall on copies of a sample of it, in all 8 orientations by turns."""
    paths = photos(data / name)
    originals = fingerprints_of(paths)
    groups = group_copies(originals)
    sample = np.random.default_rng(0).choice(len(paths), min(SAMPLE, len(paths)), replace=False)
    recall = {}
    # One edit at a time, so that a mild copy cannot bridge the way to a harsh one.
    for scale, quality in EDITS:
        copies = []
        for turn, index in enumerate(sample):
            with Image.open(paths[index]) as picture:
                copies.append(fingerprint(squashed(edited(picture.convert("RGB"), scale, quality, turn % 8))))
        found = group_copies(originals + copies)
        recall[f"size {scale}, quality {quality}"] = float(np.mean(found[sample] == found[len(paths) :]))
    return {
        "files": len(paths),
        "groups": len(set(groups)),
        "recall": recall,
        "merged": [
            [paths[index].relative_to(data).as_posix() for index in np.flatnonzero(groups == group)]
            for group in np.flatnonzero(np.bincount(groups) > 1)
        ],
    }


def scaling(data: Path) -> dict[str, object]:
    rng = np.random.default_rng(0)
    fields = [squashed(read_bytes(path), 2 * SMALL) for path in photos(data / "plantdoc")]
    leaves = [squashed(read_bytes(path), SMALL) for path in photos(data / "rice" / "farm3")]

    def field_crop() -> Image.Image:
        x, y = rng.integers(SMALL, size=2).tolist()
        return (
            fields[rng.integers(len(fields))].rotate(rng.uniform(0, 360)).crop((x, y, x + SMALL, y + SMALL))
        )

    def leaf_on_white() -> Image.Image:
        x, y = rng.integers(-6, 7, size=2).tolist()
        leaf = leaves[rng.integers(len(leaves))]
        return leaf.rotate(rng.uniform(0, 360), translate=(x, y), fillcolor="white")

    def near_copy() -> Image.Image:
        pixels = np.asarray(fields[0].reduce(2)) + rng.normal(0, 2, (SMALL, SMALL, 3))
        return Image.fromarray(np.rot90(pixels, int(rng.integers(4))).clip(0, 255).astype(np.uint8))

    def same_outline() -> Image.Image:
        picture = Image.new("RGB", (SMALL, SMALL), "white")
        draw = ImageDraw.Draw(picture)
        draw.ellipse((3, 9, 45, 39), (50, 140, 50))
        for x, y in rng.integers((10, 15), (36, 31), (8, 2)).tolist():
            draw.ellipse((x, y, x + 3, y + 3), (120, 70, 30))
        return picture

    def make(picture: Callable[[], Image.Image], count: int) -> list[bytes]:
        return [fingerprint(picture()) for _ in range(count)]

    crops, plain, near = make(field_crop, 45_000), make(leaf_on_white, 45_000), make(near_copy, 10_000)
    return {
        "field crops": cost(crops[:10_000]),
        "leaves on white": cost(plain[:10_000]),
        "near-copies of one photo": cost(near),
        "all three": cost(crops + plain + near),
        "one drawn outline, different spots": cost(make(same_outline, 2_000)),
    }


def fingerprint_ms(data: Path) -> float:
    pictures = [squashed(read_bytes(path)) for path in photos(data / "plantdoc")[:SAMPLE]]
    start = time.process_time()
    for picture in pictures:
        fingerprint(picture)
    return round(1000 * (time.process_time() - start) / len(pictures), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds rice, plantdoc and plantvillage")
    data = parser.parse_args().data
    figures = {
        "rice": rice(data),
        **{name: made_copies(data, name) for name in ("plantdoc", "plantvillage", "rice/farm3")},
        "fingerprint_ms": fingerprint_ms(data),
        "scaling": scaling(data),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
