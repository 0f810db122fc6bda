"""Photos on their way to the hub, for the two methods that hand them over. No name or metadata goes along."""

from collections.abc import Mapping
from dataclasses import replace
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
from leafcoop.sums import Shapes, check_shapes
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

    def add(self, parcel: bytes) -> Examples:
        arrays = self._checked(parcel)
        count, first = len(arrays["labels"]), self._count
        self._count += count
        paths = np.array([Path(str(first + row)) for row in range(count)], object)
        for path, picture in zip(paths, arrays.get("pixels", ()), strict=False):
            self._pixels.put(path, picture)
        if self._masks:
            for path, mask in zip(paths, arrays["masks"], strict=True):
                self._masks.put(path, mask)
        photographs, contents = (arrays[name] + first for name in ("photographs", "contents"))
        examples = Examples(
            paths,
            arrays["features"],
            arrays["labels"],
            photographs,
            contents,
            np.ones(count),
            np.full(count, VALIDATION_FOLD + 1),
        )
        return replace(examples, pixels=self._pixels, masks=self._masks).reweighted()

    def _checked(self, parcel: bytes) -> Mapping[str, np.ndarray]:
        plan = self._offer.plan
        try:
            arrays = safetensors.numpy.load(parcel)
            count = len(arrays["labels"])
            shapes = {**_shapes(self._offer), "labels": (), "photographs": (), "contents": ()}
            check_shapes(arrays, {name: (count, *each) for name, each in shapes.items()})
            for name, array in arrays.items():
                kind = {"features": np.float32, "pixels": np.uint8, "masks": np.uint8}.get(name, np.int64)
                low, high = {
                    "features": (-1.01, 1.01),
                    "pixels": (0, 255),
                    "labels": (0, plan.classes - 1),
                    "masks": (0, plan.classes - 1),
                }.get(name, (0, count - 1))
                ignored = name == "masks" and array == IGNORED
                if array.dtype != kind or not ((low <= array) & (array <= high) | ignored).all():
                    raise ValueError(f"its {name} are out of range")
        except (SafetensorError, ValueError, LookupError, TypeError) as error:
            raise Refused(f"Its photos do not fit the run: {str(error)[:300]}") from None
        return arrays
