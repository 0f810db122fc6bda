"""What a segmenter keeps of its training photos' looks, to tell a picture of something else."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.federation.round import Round
from leafcoop.progress import track
from leafcoop.sums import Array, Arrays, Shapes, pack_symmetric, unpack_symmetric
from leafcoop.tasks.segmentation.inference import summary_of
from leafcoop.tasks.segmentation.tiling import DIRECTIONS, SUMMARY

UNKNOWN = {"centre": np.zeros(SUMMARY), "reach": np.array([4.0]), "tile": np.array([512.0, 512.0])}
"""Where nothing was released of the training photos, every photo is familiar."""
SUMS = {"summaries": (SUMMARY,), "log sizes": (2,), "scored": (1,)}

_FEWEST = 5
_SPREADS = 3.0
_NEAREST_UNRELATED = 0.5
"""Nine in ten pictures of other things were further from the centre, with each encoder and set tried."""
_GROUP_SHARE, _GROUP_VARIANCE, _GROUP_PHOTOS = 0.2, 0.04, 4
"""A direction parts groups of photos if its variance passes this share, this value and so many photos'."""
_SMALLEST_GROUP = 2.5
"""In photographs. With the centre, a direction gives away its group's mean, so one or two photos get none."""
_WIDEST_RESIDUAL = 0.75

Patches = Callable[[Examples, Path], Array]


def photo_sums(patches: Array, size: tuple[int, int], weight: float) -> dict[str, Array]:
    """One photo's `SUMS`."""
    sums = {"summaries": summary_of(patches), "log sizes": np.log(size), "scored": np.ones(1)}
    return {name: weight * each for name, each in sums.items()}


def familiar_round(reads: Shapes, reader: Callable[[Arrays], Patches]) -> Round:
    """Over all photos, held out or not, so that a few are enough."""
    shapes = {**SUMS, "moments": (SUMMARY * (SUMMARY + 1) // 2,)}

    def farm_step(examples: Examples, received: Arrays) -> Arrays:
        assert examples.masks
        patches_of, summed = reader(received), {name: np.zeros(shape) for name, shape in shapes.items()}
        for path, weight in track(
            zip(examples.paths, examples.weights, strict=True), "Summing photos", len(examples)
        ):
            height, width = examples.masks.whole(path).labels.shape
            own = photo_sums(np.nan_to_num(patches_of(examples, path)), (width, height), 1)
            own["moments"] = pack_symmetric(np.outer(own["summaries"], own["summaries"]))
            for name, part in own.items():
                summed[name] += weight * part
        return summed

    def hub_step(state: Arrays, summed: Arrays) -> Arrays:
        return {"directions": np.zeros(DIRECTIONS), **familiar_from(summed)}

    return Round("familiar photos", reads, farm_step, shapes, hub_step)


def familiar_from(summed: Arrays) -> dict[str, Array]:
    """Summaries have length 1, so their mean squared distance from their mean follows from that mean.

    The OOD threshold is a multiple of it. Where the photos vary so much that this would take in any picture,
    their second moments set a lower one. Where they fall into a few groups, as when one farm has leaves on
    paper and another a field, distances along the directions that part the groups are left out.
    """
    count = summed["scored"][0]
    if count < 0.5:
        return dict(UNKNOWN)
    centre, tile = summed["summaries"] / count, np.exp(summed["log sizes"] / count).round()
    if count < _FEWEST - 1e-6:
        return {**UNKNOWN, "tile": tile}
    for_new = (count + 1) / (count - 1)
    spread = max(1 - centre @ centre, 1e-3) * for_new
    found = {"centre": centre, "reach": np.array([_SPREADS * spread]), "tile": tile}
    if "moments" not in summed:
        return found
    covariance = unpack_symmetric(summed["moments"] / count, SUMMARY) - np.outer(centre, centre)
    values, vectors = np.linalg.eigh(covariance)
    least = max(_GROUP_VARIANCE, max(_GROUP_SHARE, _GROUP_PHOTOS / count) * values.sum())
    parting = (values > least) & (count * _smaller_share(values, centre @ vectors, centre) > _SMALLEST_GROUP)
    kept = np.flatnonzero(parting)[-DIRECTIONS[0] :]
    if groups := len(kept):
        found["directions"] = np.pad(vectors.T[kept], ((0, DIRECTIONS[0] - groups), (0, 0)))
        spread = np.delete(values, kept).sum() * (count + 1) / (count - groups - 1)
        reach = max(min(_SPREADS * spread, _WIDEST_RESIDUAL), 1.5 * spread, _NEAREST_UNRELATED)
    else:
        deviation = 2 * math.sqrt(max(centre @ covariance @ centre, 0)) * for_new
        # Beyond 1, a summary is nearer to nothing at all than to the centre.
        lower = np.clip(1, spread + 2 * deviation, spread + 3 * deviation)
        reach = min(_SPREADS * spread, max(lower, _NEAREST_UNRELATED))
    return found | {"reach": np.array([reach])}


def _smaller_share(variances: Array, along: Array, centre: Array) -> Array:
    """For each direction, the least share of the photos that the smaller of two groups along it can hold.

    A share p at a distance t from the centre gives a variance of t²p / (1 - p), and t ends at length 1.
    """
    furthest = np.abs(along) + np.sqrt(along**2 + max(1 - centre @ centre, 1e-12))
    return np.asarray(variances / (np.abs(variances) + furthest**2))
