"""Photos on their way to the hub, for a method that hands them over. No name or metadata goes along."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from leafcoop.data.examples import Examples
from leafcoop.data.masks import IGNORED
from leafcoop.data.stores import PixelStore
from leafcoop.federation.plan import VALIDATION_FOLD
from leafcoop.network.messages import Offer
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.sums import Arrays, Shapes, check_shapes
from leafcoop.tasks import task_named


def pack_photos(examples: Examples, offer: Offer) -> bytes:
    """Features and labels, and for training on pixels the pictures and masks at the input size too."""
    arrays = {
        "features": examples.features,
        "labels": examples.labels,
        "photographs": np.unique(examples.photographs, return_inverse=True)[1].astype(np.int64),
        "contents": np.unique(examples.contents, return_inverse=True)[1].astype(np.int64),
    }
    if shape := _shapes(offer).get("pixels"):
        side = shape[0]
        arrays["pixels"] = examples.pixels.of(examples.paths, side)
        if examples.masks:
            arrays["masks"] = examples.masks.of(examples.paths, side)
    return safetensors.numpy.save(arrays)


def _shapes(offer: Offer) -> Shapes:
    """Of one photo."""
    return task_named(offer.plan.task).photo_shapes(offer.plan, offer.encoder.preprocessing.size)


class PhotoReceiver:
    """Gives all farms' photos one numbering and one store of pixels."""

    def __init__(self, offer: Offer) -> None:
        self._offer, self._pixels, self._count = offer, PixelStore(), 0
        self._masks = task_named(offer.plan.task).mask_store([], offer.labels, offer.labels.names)

    def add(self, body: bytes) -> Examples:
        arrays = self._checked(body)
        count, first = len(arrays["labels"]), self._count
        self._count += count
        paths = np.array([Path(str(first + row)) for row in range(count)], object)
        for path, picture in zip(paths, arrays.get("pixels", ()), strict=False):
            self._pixels.put(path, picture)
        if self._masks:
            for path, mask in zip(paths, arrays["masks"], strict=True):
                self._masks.put(path, mask)
        return Examples(
            paths=paths,
            features=arrays["features"],
            labels=arrays["labels"],
            photographs=arrays["photographs"] + first,
            contents=arrays["contents"] + first,
            weights=np.ones(count),
            folds=np.full(count, VALIDATION_FOLD + 1),
            pixels=self._pixels,
            masks=self._masks,
        ).reweighted()

    def _checked(self, body: bytes) -> Arrays:
        last_class = self._offer.plan.classes - 1
        ranges = {
            "features": (np.float32, -1.01, 1.01),
            "pixels": (np.uint8, 0, 255),
            "labels": (np.int64, 0, last_class),
            "masks": (np.uint8, 0, last_class),
        }
        try:
            arrays = safetensors.numpy.load(body)
            count = len(arrays["labels"])
            shapes = {**_shapes(self._offer), "labels": (), "photographs": (), "contents": ()}
            check_shapes(arrays, {name: (count, *each) for name, each in shapes.items()})
            for name, array in arrays.items():
                kind, low, high = ranges.get(name, (np.int64, 0, count - 1))
                ignored = name == "masks" and array == IGNORED
                if array.dtype != kind or not ((low <= array) & (array <= high) | ignored).all():
                    raise ValueError(f"its {name} are out of range")
        except (SafetensorError, ValueError, LookupError, TypeError) as error:
            raise Refused(f"Its photos do not fit the run: {str(error)[:300]}") from None
        return arrays
