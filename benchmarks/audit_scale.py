"""Time and memory of the audit's whole search for copies, on made files (Linux).

Nine files in ten are turned pieces of real photos, half of them leaves on white. The tenth is a darker crop
of the ninth. No encoder runs: a 16x16 colour thumbnail, of as many numbers, stands for a file's features.
"""

import json
import resource
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import photo_sets
from copies import photos
from PIL import Image

from leafcoop.auditing.edited_copies import candidates, join_edited
from leafcoop.auditing.thumbnails import SIDE, Thumbnails
from leafcoop.data.copies import fingerprint, group_copies


def made(data: Path, count: int) -> Iterator[Image.Image]:
    @cache
    def small(path: Path, side: int) -> Image.Image:
        with Image.open(path) as picture:
            picture.draft("RGB", (side, side))
            return picture.convert("RGB").resize((side, side))

    random, fields, leaves = np.random.default_rng(0), photos(data / "plantdoc"), photos(data / "rice/farm3")
    picture = Image.new("RGB", (SIDE, SIDE))
    for row in range(count):
        angle, (x, y) = random.uniform(0, 360), random.integers(SIDE, size=2).tolist()
        if row % 10 == 9:
            picture = picture.resize((SIDE, SIDE), box=(2, 3, SIDE - 3, SIDE - 2)).point(lambda v: 0.8 * v)
        elif row // 10 % 2:
            leaf, shift = small(leaves[random.integers(len(leaves))], SIDE), (x // 4 - 6, y // 4 - 6)
            picture = leaf.rotate(angle, translate=shift, fillcolor="white")
        else:
            field = small(fields[random.integers(len(fields))], 2 * SIDE)
            picture = field.rotate(angle).crop((x, y, x + SIDE, y + SIDE))
        yield picture


def measure(data: Path, count: int, overlays: bool, scratch: Path) -> dict[str, float]:
    paths = [scratch / f"{row}.png" for row in range(count)]
    features, fingerprints, greys = np.empty((count, 768), np.float32), [], []
    for row, picture in enumerate(made(data, count)):
        if overlays:
            picture.save(paths[row], compress_level=0)
        fingerprints.append(fingerprint(picture))
        greys.append(np.asarray(picture.convert("L")))
        pixels = np.asarray(picture.reduce(SIDE // 16), np.float32).ravel()
        features[row] = pixels / (np.linalg.norm(pixels) + 1)
    start = time.process_time()
    groups = group_copies(fingerprints)
    if overlays:
        thumbnails = Thumbnails(np.full((count, 2), SIDE), [], np.zeros((count, 0)), greys)
        figures = {"photographs": int(join_edited(paths, features, thumbnails, groups).photographs.max()) + 1}
    else:
        firsts = np.unique(groups, return_index=True)[1]
        figures = {"pairs to try": len(candidates(features, groups, [greys[row] for row in firsts]))}
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"files": count, **figures, "cpu_seconds": round(seconds, 1), "peak_mb": peak // 1024}


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--shortlist", action="store_true", help="stop once the pairs to try are listed")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(given.data, given.files, not given.shortlist, Path(folder))))
