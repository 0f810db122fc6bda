"""Time and memory of the whole search for copies, on made files (Linux).

Nine files in ten are turned pieces of real photos, half of them leaves on white. The tenth is a darker crop
of the ninth. Sketching, which is done once for each file and then cached, is timed apart.
"""

import json
import os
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

from leafcoop.data.augmented.keypoints import sketch
from leafcoop.data.augmented.search import join_augmented
from leafcoop.data.copies import fingerprint, group_copies

SIDE = 48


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


def measure(data: Path, count: int, scratch: Path) -> dict[str, float]:
    fingerprints, ends, sketching = [], [0], 0.0
    with (scratch / "sketches").open("w+b") as file:  # on disk, as in the cache
        for picture in made(data, count):
            fingerprints.append(fingerprint(picture))
            start = time.process_time()
            ends.append(ends[-1] + file.write(sketch(picture)))
            sketching += time.process_time() - start
        file.flush()
        start = time.process_time()
        found = join_augmented(
            group_copies(fingerprints),
            lambda row: os.pread(file.fileno(), ends[row + 1] - ends[row], ends[row]),
        )
    return {
        "files": count,
        "photographs": int(found.photographs.max()) + 1,
        "cpu_seconds": round(time.process_time() - start, 1),
        "sketching_cpu_seconds": round(sketching, 1),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(given.data, given.files, Path(folder))))
