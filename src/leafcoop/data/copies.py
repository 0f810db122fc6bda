"""Group the exact, re-encoded, resized, turned and mirrored copies of a photograph.

A fingerprint holds a perceptual hash (a 512-bit SimHash of a difference of Gaussians) and a thumbnail.
Two match when they share a locality-sensitive hashing bucket and, in one of the 8 orientations, the hashes
are close in Hamming distance and the thumbnails agree in every cell.

Law: a match depends on the two fingerprints alone, and is decided in integers. So the order of the photos
does not matter, and adding a file changes no match between two others. Differential privacy relies on this.
Anything fitted to the collection, and any cap on a bucket or on neighbours, would void it.
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter1d, laplace
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

FINGERPRINT_VERSION = "2"
FINGERPRINT_SIDE = 224
"""Photos are decoded and squashed to this, whatever the encoder, so that no hub decides what a copy is."""

_GREY_SIDE = 24
_COLOUR_SIDE = 14
_HASH_BYTES = 64  # a byte for each projection, a bit for each orientation of the picture
_RECORD = np.dtype(
    [
        ("hash", np.uint8, (_HASH_BYTES,)),
        ("textured", np.bool_),
        ("grey", np.uint8, (_GREY_SIDE, _GREY_SIDE)),
        ("colour", np.uint8, (_COLOUR_SIDE, _COLOUR_SIDE, 2)),
    ]
)
FINGERPRINT_BYTES = _RECORD.itemsize

# Levels are out of 255.
_FEATURELESS_LEVELS = 4  # rounding alone gives a linear gradient a Laplacian of up to this
_DETAIL_LEVELS = 2.0  # where the hash's detail starts to saturate
_TEXTURED_LEVELS = 12  # the contrast that three quarters of a textured picture's cells reach
_NOISE_LEVELS = 9  # what re-encoding may change in any cell
_CONTRAST_DIVISOR = 6  # resizing may change a cell by its contrast over this
_SHIFT_FACTOR = 8  # another crop may change a cell by this many times the median change
_SHIFT_LEVELS = 6  # the most that the median change counts for
_MAX_HAMMING_DISTANCE = 96

_PAIRS_AT_ONCE = 1 << 15
_THUMBNAILS_AT_ONCE = 1 << 9

_Pairs = tuple[np.ndarray, np.ndarray]


def fingerprint(picture: Image.Image) -> bytes:
    """Describe an RGB photo, already squashed to a square, in 1,033 bytes."""
    grey = np.asarray(picture.convert("L").resize((_GREY_SIDE,) * 2, Image.Resampling.HAMMING))
    colour = picture.resize((_COLOUR_SIDE,) * 2, Image.Resampling.BOX).convert("YCbCr")
    record = np.zeros((), _RECORD)
    record["grey"] = grey
    record["colour"] = np.asarray(colour)[..., 1:]
    record["textured"] = np.sort(_contrast(grey), axis=None)[grey.size // 4] >= _TEXTURED_LEVELS
    if np.abs(laplace(grey.astype(np.int16))[1:-1, 1:-1]).max() > _FEATURELESS_LEVELS:
        record["hash"] = _simhash(grey)
    else:
        # Nothing tells a copy of a featureless picture from another like it, so only equal pixels match.
        record["hash"] = np.frombuffer(hashlib.sha512(picture.tobytes()).digest(), np.uint8)
    return record.tobytes()


def group_copies(fingerprints: Sequence[bytes]) -> np.ndarray:
    """Give each fingerprint the number of its photograph, counting from 0 in order of first appearance.

    The groups are the connected components of the match relation in the module's docstring.
    """
    distinct: dict[bytes, int] = {}
    rows = [distinct.setdefault(one, len(distinct)) for one in fingerprints]
    if not rows:
        return np.zeros(0, np.int64)
    records = _records(distinct)
    keys = _bucket_keys(records["hash"])
    groups = np.arange(len(records))
    # The first pass changes no result. It joins most copies in linear time, which leaves the second, the
    # exhaustive one, few pairs to try even in a bucket of thousands.
    for candidates in (_neighbouring_pairs, _all_pairs):
        for table, column in enumerate(keys):
            for left, right in candidates(column, groups):
                new = _untried(keys[:table], left, right)
                left, right = left[new], right[new]
                match = _match(records, left, right)
                groups = _join(groups, left[match], right[match])
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[members[rows]]


def matching_pairs(fingerprints: Sequence[bytes]) -> _Pairs:
    """Every match, once, as two arrays of positions with the lesser on the left."""
    groups = group_copies(fingerprints)
    rows = np.flatnonzero(np.bincount(groups)[groups] > 1).astype(np.int32)
    found = [np.zeros((2, 0), np.int32)]
    if len(rows):
        records = _records([fingerprints[row] for row in rows.tolist()])
        keys = _bucket_keys(records["hash"])
        for table, column in enumerate(keys):
            for left, right in _all_pairs(column, np.arange(len(rows))):
                new = _untried(keys[:table], left, right)
                left, right = left[new], right[new]
                found.append(rows[np.stack([left, right])[:, _match(records, left, right)]])
    left, right = np.concatenate(found, axis=1)
    return left, right


def _records(fingerprints: Collection[bytes]) -> np.ndarray:
    if any(len(one) != FINGERPRINT_BYTES for one in fingerprints):
        raise ValueError(f"a version {FINGERPRINT_VERSION} fingerprint has {FINGERPRINT_BYTES} bytes")
    return np.frombuffer(b"".join(fingerprints), _RECORD)


def _orient(cells: np.ndarray, orientation: int) -> np.ndarray:
    """One of the 8 quarter turns and mirrorings of the first two axes."""
    turned = np.rot90(cells, orientation % 4)
    return turned[:, ::-1] if orientation >= 4 else turned


def _contrast(cells: np.ndarray) -> np.ndarray:
    """The morphological gradient: each 3x3 neighbourhood's range, over the first two axes."""
    low, high = cells, cells
    for _ in range(2):
        low, high = _running_extreme(np.minimum, low), _running_extreme(np.maximum, high)
        low, high = low.swapaxes(0, 1), high.swapaxes(0, 1)
    contrast: np.ndarray = high - low
    return contrast


def _running_extreme(extreme: np.ufunc, cells: np.ndarray) -> np.ndarray:
    padded = np.concatenate([cells[:1], cells, cells[-1:]])
    result: np.ndarray = extreme(extreme(padded[:-2], padded[2:]), cells)
    return result


def _simhash(grey: np.ndarray) -> np.ndarray:
    levels, fine, coarse = grey.astype(np.float32), _blur(0.5), _blur(1.2)
    # Light and layout, which different photos share, are low frequencies; resampling errors are high ones.
    detail = fine @ levels @ fine.T - coarse @ levels @ coarse.T
    # Saturating stops a leaf's outline from outweighing its veins and spots.
    detail = np.tanh(detail / _DETAIL_LEVELS)
    views = (detail - detail.mean()).take(_oriented_cells())
    return np.packbits(_projections() @ views > 0, axis=1)[:, 0]


@cache
def _blur(sigma: float) -> np.ndarray:
    """A Gaussian blur along one axis as a matrix, which at this size is faster than filtering."""
    matrix: np.ndarray = gaussian_filter1d(np.eye(_GREY_SIDE, dtype=np.float32), sigma, axis=0)
    return matrix


@cache
def _oriented_cells() -> np.ndarray:
    """[cell, orientation]: where in the grey thumbnail each cell comes from."""
    cells = np.arange(_GREY_SIDE**2).reshape(_GREY_SIDE, -1)
    return np.stack([_orient(cells, orientation).ravel() for orientation in range(8)], axis=1)


@cache
def _projections() -> np.ndarray:
    # From a hash, because NumPy does not promise the same random stream in every release.
    stream = hashlib.shake_128(b"leafcoop copies").digest(_HASH_BYTES * _GREY_SIDE**2)
    return np.frombuffer(stream, np.uint8).reshape(_HASH_BYTES, -1).astype(np.float32) - 127.5


@cache
def _oriented_bytes() -> np.ndarray:
    """[orientation, byte]: orienting a picture only permutes the bits within each byte of its hash."""
    corners = np.arange(4).reshape(2, 2)
    views = [_orient(corners, view).tolist() for view in range(8)]
    orders = [[views.index(_orient(np.array(first), then).tolist()) for then in range(8)] for first in views]
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    return np.stack([np.packbits(bits[:, order], axis=1)[:, 0] for order in orders])


def _bucket_keys(hashes: np.ndarray) -> np.ndarray:
    """[table, picture]: three bytes of the hash, in whichever orientation makes them least."""
    keys = []
    for four in np.split(hashes.T, _HASH_BYTES // 4):
        views = [_oriented_bytes().astype(np.int32).take(byte, axis=1) for byte in four]
        keys += [(a << 16 | b << 8 | c).min(axis=0) for a, b, c in combinations(views, 3)]
    return np.stack(keys)


def _neighbouring_pairs(keys: np.ndarray, groups: np.ndarray) -> Iterator[_Pairs]:
    """Pairs from different groups that lie next to each other in a bucket."""
    order = np.argsort(keys.astype(np.int64) << 32 | groups)
    left, right = order[:-1], order[1:]
    places = np.flatnonzero((keys[left] == keys[right]) & (groups[left] != groups[right]))
    for start in range(0, len(places), _PAIRS_AT_ONCE):
        batch = places[start : start + _PAIRS_AT_ONCE]
        yield left[batch], right[batch]


def _all_pairs(keys: np.ndarray, groups: np.ndarray) -> Iterator[_Pairs]:
    """Every pair from different groups that shares a bucket, never listing the pairs within a group."""
    places = keys.astype(np.int64) << 32 | groups
    order = np.argsort(places)
    keys, places = keys[order], places[order]
    bucket_ends = keys.searchsorted(keys, side="right")
    # A picture's partners lie between the end of its group and the end of its bucket.
    totals = np.cumsum(bucket_ends - places.searchsorted(places, side="right"))
    for start in range(0, totals[-1], _PAIRS_AT_ONCE):
        pairs = np.arange(start, min(start + _PAIRS_AT_ONCE, totals[-1]))
        left = np.searchsorted(totals, pairs, side="right")
        yield order[left], order[bucket_ends[left] - (totals[left] - pairs)]


def _untried(earlier_keys: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The indices of the pairs that shared no bucket in an earlier table."""
    new = np.arange(len(left))
    for keys in earlier_keys:
        new = new[keys[left[new]] != keys[right[new]]]
    return new


def _match(records: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Whether, in some orientation, each pair has close hashes and agreeing thumbnails."""
    match = np.zeros(len(left), bool)
    ours, theirs = records["hash"][left], records["hash"][right]
    for orientation, oriented in enumerate(_oriented_bytes()):
        hamming = np.bitwise_count((ours ^ oriented.take(theirs)).view(np.uint64)).sum(axis=1)
        close = np.flatnonzero((hamming <= _MAX_HAMMING_DISTANCE) & ~match)
        for start in range(0, len(close), _THUMBNAILS_AT_ONCE):
            batch = close[start : start + _THUMBNAILS_AT_ONCE]
            match[batch] = _thumbnails_agree(records[left[batch]], records[right[batch]], orientation)
    return match


def _thumbnails_agree(ours: np.ndarray, theirs: np.ndarray, orientation: int) -> np.ndarray:
    """Whether every cell agrees. An average over the cells would overlook a few different spots."""
    grey, excess = _differences(ours["grey"], theirs["grey"], orientation)
    excess = np.maximum(excess, _differences(ours["colour"], theirs["colour"], orientation)[1])
    # A slightly different crop changes most cells, where a spot changes a few. It earns more tolerance only
    # in textured pictures: on a plain background it looks just like another leaf laid in the same place.
    doubtful = np.flatnonzero((excess > _NOISE_LEVELS) & ours["textured"] & theirs["textured"])
    typical = np.sort(grey[:, doubtful], axis=0)[len(grey) // 2]
    excess[doubtful] -= _SHIFT_FACTOR * np.minimum(typical, _SHIFT_LEVELS)
    agree: np.ndarray = excess <= _NOISE_LEVELS
    return agree


def _differences(ours: np.ndarray, theirs: np.ndarray, orientation: int) -> tuple[np.ndarray, np.ndarray]:
    """The differences as [cell, pair], and each pair's largest beyond what blurring an edge explains."""
    # With the pairs on the last axis, NumPy's inner loops are long.
    ours = np.ascontiguousarray(np.moveaxis(ours, 0, -1))
    theirs = np.ascontiguousarray(_orient(np.moveaxis(theirs, 0, -1), orientation))
    differences = np.abs(ours.astype(np.int16) - theirs)
    excess = differences - np.minimum(_contrast(ours), _contrast(theirs)) // _CONTRAST_DIVISOR
    pairs = ours.shape[-1]
    return differences.reshape(-1, pairs), excess.reshape(-1, pairs).max(axis=0)


def _join(groups: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if not len(left):
        return groups
    links = coo_array((np.ones(len(left), bool), (groups[left], groups[right])), shape=(len(groups),) * 2)
    joined: np.ndarray = connected_components(links, directed=False)[1][groups]
    return joined
