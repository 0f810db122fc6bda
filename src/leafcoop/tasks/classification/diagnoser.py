"""Diagnosing by a saved model. PyTorch is imported only for a photo that the cache does not hold."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from leafcoop.data.labels import printable
from leafcoop.data.masks import mask_colours
from leafcoop.data.pictures import read_bytes
from leafcoop.encoders.embedding import embed
from leafcoop.errors import Problem
from leafcoop.model import diagnose
from leafcoop.model.diagnosis import (
    Classifying,
    Diagnoser,
    Diagnoses,
    Diagnosis,
    Segmenting,
    hinted,
    of_photo,
)
from leafcoop.model.storage import SavedModel
from leafcoop.tasks.classification.head import Head

if TYPE_CHECKING:
    from leafcoop.tasks.classification.module import Classifier


def diagnose_saved(
    model: SavedModel, places: Sequence[Path], farm: str | None, request: diagnose.Request
) -> Diagnoses:
    diagnoser = diagnoser_of(model, farm)
    if isinstance(diagnoser, Segmenting):
        return diagnose.diagnose(diagnoser, places, request)
    return diagnose.diagnose(
        diagnoser, places, request, partial(_embedded, model, model.head(farm), diagnoser)
    )


def diagnoser_of(model: SavedModel, farm: str | None) -> Diagnoser:
    card = model.card
    if card.task == "masks":
        from leafcoop.tasks.segmentation.module import predictor_for

        predictor = predictor_for(card.encoder, len(card.classes), model.segmenter(farm))
        return Segmenting(card.classes, tuple(mask_colours(card.labels, card.classes)), predictor)
    head = model.head(farm)

    @cache
    def classifier() -> "Classifier":
        from leafcoop.tasks.classification.module import Classifier

        return Classifier(card.encoder, head)

    classes = tuple(card.classes[at] for at in head.known.nonzero()[0])
    return Classifying(classes, card.encoder.preprocessing.size, lambda pixels: classifier().run(pixels))


def _embedded(
    model: SavedModel, head: Head, diagnoser: Classifying, paths: Sequence[Path]
) -> tuple[list[Diagnosis], list[Problem]]:
    embedded = embed(paths, model.card.encoder)
    if not embedded.readable:
        return [], embedded.problems
    predictions, found = head.predict(embedded.features), []
    for at, shares, unfamiliar in zip(
        embedded.readable, predictions.probabilities, predictions.unfamiliar, strict=True
    ):
        diagnosis = of_photo(printable(paths[at]), diagnoser.classes, shares[head.known], bool(unfamiliar))
        found.append(
            hinted(diagnosis, diagnoser.decode(read_bytes(paths[at]))) if diagnosis.unsure else diagnosis
        )
    return found, embedded.problems
