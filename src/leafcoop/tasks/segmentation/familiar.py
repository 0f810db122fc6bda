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
from leafcoop.tasks.segmentation.tiling import SUMMARY

UNKNOWN = {"centre": np.zeros(SUMMARY), "reach": np.array([4.0]), "tile": np.array([512.0, 512.0])}
"""Where nothing was released of the training photos, every photo is familiar."""
SUMS = {"summaries": (SUMMARY,), "log sizes": (2,), "scored": (1,)}

_FEWEST = 5
_SPREADS = 3.0
_NEAREST_UNRELATED = 0.5
"""Nine in ten pictures of other things were further from the centre, with each encoder and set tried."""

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
            own = photo_sums(np.nan_to_num(patches_of(examples, path)), (width, height), weight)
            own["moments"] = pack_symmetric(np.outer(own["summaries"], own["summaries"] / weight))
            for name, part in own.items():
                summed[name] += part
        return summed

    return Round("familiar photos", reads, farm_step, shapes, lambda state, summed: familiar_from(summed))


def familiar_from(summed: Arrays) -> dict[str, Array]:
    """Summaries have length 1, so their mean squared distance from their mean follows from that mean.

    The OOD threshold is a multiple of it. Where the photos vary so much that this would take in any picture,
    their second moments set a lower one.
    """
    count = summed["scored"][0]
    if count < 0.5:
        return dict(UNKNOWN)
    centre, tile = summed["summaries"] / count, np.exp(summed["log sizes"] / count).round()
    if count < _FEWEST - 1e-6:
        return {**UNKNOWN, "tile": tile}
    square, for_new = centre @ centre, (count + 1) / (count - 1)
    spread = max(1 - square, 1e-3) * for_new
    reach = _SPREADS * spread
    if "moments" in summed:
        along = centre @ unpack_symmetric(summed["moments"] / count, SUMMARY) @ centre
        deviation = 2 * math.sqrt(max(along - square**2, 0)) * for_new
        # Beyond 1, a summary is nearer to nothing at all than to the centre.
        lower = np.clip(1, spread + 2 * deviation, spread + 3 * deviation)
        reach = min(reach, max(lower, _NEAREST_UNRELATED))
    return {"centre": centre, "reach": np.array([reach]), "tile": tile}
