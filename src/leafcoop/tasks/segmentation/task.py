"""A first look at photos with masks: which can be used, and how much of each class they show."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from leafcoop.data.folders import Farm, Photo
from leafcoop.data.labels import Labels
from leafcoop.data.lists import counted
from leafcoop.data.masks import UnreadableMask, read_mask
from leafcoop.data.stores import MaskStore
from leafcoop.encoders.embedding import Embedded, fingerprint_files
from leafcoop.errors import LeafcoopError
from leafcoop.model.storage import Task
from leafcoop.progress import track


def task_of(farms: Sequence[Farm]) -> Task:
    kinds = {farm.has_masks: farm.name for farm in farms if farm.photos}
    if len(kinds) > 1:
        raise LeafcoopError(
            f"{kinds[True]} has masks, and {kinds[False]} has a class for each photo. Give farms of one kind."
        )
    return "masks" if True in kinds else "classes"


def task_for(labels: Labels) -> Task:
    """A hub sees no farm's folder, so its labels file decides."""
    return "masks" if labels.masks else "classes"


def survey_masks(photos: Sequence[Photo], masks: MaskStore) -> Embedded:
    """The photos that can be read with their masks. Their features are each class's share of the mask."""
    seen, count = fingerprint_files([photo.path for photo in photos]), len(masks.classes)
    shares, faults = {}, defaultdict(list)
    for row, index in track(enumerate(seen.readable), "Reading masks", len(seen.readable)):
        try:
            labels = read_mask(photos[index], masks.labels, masks.classes).labels
        except UnreadableMask as error:
            faults[str(error)].append(photos[index].path)
            continue
        areas = np.array(Image.fromarray(labels).histogram()[:count])
        if areas.any():
            shares[row] = areas / areas.sum()
        else:
            faults["every pixel is ignored"].append(photos[index].path)
    skipped = [p for why in faults for p in counted("bad_mask", f"Skipped for its mask ({why})", faults[why])]
    return Embedded(
        [seen.readable[row] for row in shares],
        [seen.digests[row] for row in shares],
        [seen.fingerprints[row] for row in shares],
        np.array(list(shares.values()), np.float32).reshape(-1, count),
        seen.problems + skipped,
    )
