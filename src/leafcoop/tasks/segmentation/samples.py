"""A few held-out photos with both masks drawn on them, for a report that stays with the photos."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from leafcoop.data.examples import Examples
from leafcoop.data.masks import background_of, mask_colours
from leafcoop.data.pictures import decode, read_bytes
from leafcoop.errors import LeafcoopError, printable
from leafcoop.federation.plan import VALIDATION_FOLD
from leafcoop.federation.results import Outcome
from leafcoop.model.diagnosis import shrunk_to
from leafcoop.model.mask_scores import leaf_and_stress, severity
from leafcoop.report.pictures import MaskSample, data_url
from leafcoop.sums import Array
from leafcoop.tasks.segmentation.diagnoser import tinted
from leafcoop.tasks.segmentation.rounds import held_out_predictor
from leafcoop.tasks.segmentation.tiling import labels_at

MOST_SAMPLES = 4
_SIDE = 512


def samples_of(outcome: Outcome, farms: Mapping[str, Examples], most: int) -> Iterator[MaskSample]:
    """Photos with damage at even steps of it, and the least damaged. The model plays no part in the choice.

    Under noise there are none, as the model has seen every photo.
    """
    if outcome.schedule.privacy.noise or not (farms and most):
        return
    classes, predict = outcome.card.classes, held_out_predictor(outcome)
    marked = [at for at in range(len(classes)) if at != background_of(classes)]
    leaf, stress = leaf_and_stress(classes)
    if not (leaf and stress):  # the rarest class stands for the damage
        areas = sum((own.features.sum(axis=0) for own in farms.values()), np.zeros(len(classes)))
        stress = sorted((at for at in marked if areas[at]), key=areas.__getitem__)[:1]
    every_fold = not outcome.schedule.context.uses_sgd
    held = sorted(
        (-own.features[row, stress].sum(), name, row)
        for name, own in farms.items()
        for row in np.flatnonzero((own.folds == VALIDATION_FOLD) | every_fold).tolist()
    )
    damaged = sum(share < 0 for share, _, _ in held) or len(held)
    steps = [damaged * (2 * step + 1) // (2 * max(most - 1, 1)) for step in range(max(most - 1, 1))]
    for at in sorted({*steps, len(held) - 1})[:most] if held else ():
        _, name, row = held[at]
        own, path = farms[name], farms[name].paths[row]
        assert own.masks
        with suppress(LeafcoopError):  # a photo that has gone since it was scored must not cost the model
            logits, truth = predict(own, path, own.folds[row])[0], own.masks.whole(path).labels
            yield _sample(outcome, name, path, truth, labels_at(logits, (truth.shape[1], truth.shape[0])))


def _sample(outcome: Outcome, farm: str, path: Path, truth: Array, predicted: Array) -> MaskSample:
    classes = outcome.card.classes
    colours, background = mask_colours(outcome.card.labels, classes), background_of(classes)
    photo, scored = shrunk_to(decode(read_bytes(path), _SIDE), _SIDE), truth < len(classes)
    areas = [np.bincount(each[scored], minlength=len(classes)) for each in (truth, predicted)]
    shown = [at for at in np.flatnonzero(areas[0] + areas[1]).tolist() if at != background]

    def drawn(labels: Array) -> str:
        mask = Image.fromarray(labels)
        mask.putpalette([level for colour in colours for level in colour])
        return data_url(tinted(photo, mask, classes), _SIDE)

    return MaskSample(
        farm=farm,
        name=printable(path.name),
        pictures=(data_url(photo, _SIDE), drawn(truth), drawn(predicted)),
        severities=(severity(areas[0], classes), severity(areas[1], classes)),
        colours={classes[at]: f"#{bytes(colours[at]).hex()}" for at in shown},
    )
