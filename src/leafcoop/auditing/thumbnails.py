"""What the audit needs of each file's pixels. A file is decoded once, and then comes from the cache."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from leafcoop.data import quality
from leafcoop.data.pictures import UnreadablePhoto, decode, read_bytes, squash
from leafcoop.encoders.cache import Entry, open_cache
from leafcoop.errors import LeafcoopError, printable
from leafcoop.progress import track
from leafcoop.sums import Array

_CACHE_KEY = b"audit looks 2 "  # raise it when a measure changes, here or in data.quality
_DECODED_SIDE = 224
_CORNER = 11  # of quality.SIDE, so the four corners are 4% of the photo
_WORKERS = 4
_BATCH = 64


@dataclass(frozen=True)
class Thumbnails:
    """One row for each file."""

    sizes: Array
    """[file, 2] in pixels, as stored."""
    qualities: list[quality.Quality]
    corners: Array
    """[file, 16]: the mean red, green, blue and the roughness of each corner, darkest corner first."""


def thumbnails_of(paths: Sequence[Path], digests: Sequence[bytes]) -> Thumbnails:
    distinct = dict(zip(digests, paths, strict=True))
    with open_cache(_CACHE_KEY) as cache, ThreadPoolExecutor(_WORKERS) as pool:
        entries = {digest: entry for digest in distinct if (entry := cache.get(digest))}
        missing = [digest for digest in distinct if digest not in entries]
        batches = [missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)]
        for batch in track(batches, "Measuring batches of photos", len(batches)):
            new = dict(zip(batch, pool.map(_measure, map(distinct.__getitem__, batch)), strict=True))
            cache.put(new.items())
            entries |= new
    measures = np.stack([entries[digest].features for digest in digests])
    return Thumbnails(
        sizes=measures[:, :2].astype(np.int64),
        qualities=[quality.Quality(*pair) for pair in measures[:, 2:4].tolist()],
        corners=measures[:, 4:],
    )


def reopen(path: Path, at_least: int) -> tuple[Image.Image, tuple[int, int]]:
    """The picture of a file that was readable a moment ago, and its stored size."""
    try:
        data = read_bytes(path)
        picture = decode(data, at_least)
    except UnreadablePhoto as error:
        raise LeafcoopError(f"{printable(path)} changed during the audit: {error}. Run it again.") from None
    with Image.open(io.BytesIO(data)) as stored:
        return picture, stored.size


def _measure(path: Path) -> Entry:
    picture, size = reopen(path, _DECODED_SIDE)
    small = squash(picture, quality.SIDE)
    measured, pixels = quality.measure(small), np.asarray(small, np.float32)
    ends = (slice(_CORNER), slice(-_CORNER, None))
    patches = [pixels[rows, columns].reshape(-1, 3) for rows, columns in product(ends, ends)]
    # Sorted, so that turning or mirroring a photo changes nothing.
    patches.sort(key=lambda patch: float(patch.sum()))
    corners = [[*patch.mean(axis=0), np.log1p(patch.mean(axis=1).std())] for patch in patches]
    measures = np.concatenate([size, [measured.brightness, measured.sharpness], *corners])
    return Entry(measures.astype(np.float32), b"")
