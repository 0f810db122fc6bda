"""The answer for a photo, and for several photos of one plant. `field.contract` states the rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

from leafcoop.data.masks import background_of
from leafcoop.data.pictures import MAX_BYTES, decode
from leafcoop.data.quality import measure
from leafcoop.data.stores import squash
from leafcoop.errors import Problem
from leafcoop.model.mask_scores import leaf_and_stress, severity
from leafcoop.sums import Array
from leafcoop.tasks.classification.head import Predictions
from leafcoop.tasks.segmentation.tiling import TiledPredictor

_UNFAMILIAR: Literal["unlike the training photos"] = "unlike the training photos"


class Diagnosis(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: str
    label: str
    """The best class, even when unsure. By a segmenter, the largest stress, if there is any."""
    confidence: float
    unsure: bool
    reason: Literal["unlike the training photos", "too close to call"] | None
    probabilities: dict[str, float]
    """By a segmenter, each class's mean probability over the pixels that it won."""
    hint: Literal["dark", "blurred"] | None = None
    """What is wrong with a photo of which the model is unsure."""
    areas: dict[str, float] | None = None
    """By a segmenter, each class's share of the picture."""
    severity: float | None = None
    """Stressed area over leaf area."""
    tiled: bool = False
    mask: str | None = None
    overlay: str | None = None
    heat_map: str | None = None
    """This and the two before are the paths of pictures, where those were written."""
    photos: tuple["Diagnosis", ...] = ()
    """Of a combined answer, that for each photo."""


class Diagnoses(list[Diagnosis]):
    """One for each photo that could be read. `problems` names the rest."""

    problems: tuple[Problem, ...] = ()
    table: Path | None = None
    """The CSV file, if one was written."""


def of_photo(path: str, classes: Sequence[str], shares: Array, unfamiliar: bool) -> Diagnosis:
    unsure = bool(Predictions(shares[None], np.array([unfamiliar])).unsure[0])
    return Diagnosis(
        path=path,
        label=classes[int(shares.argmax())],
        confidence=shares.max(),
        unsure=unsure,
        reason=_UNFAMILIAR if unfamiliar else "too close to call" if unsure else None,
        probabilities=dict(zip(classes, shares.tolist(), strict=True)),
    )


def of_mask(path: str, classes: Sequence[str], areas: Array, certainty: Array, unfamiliar: bool) -> Diagnosis:
    stress, background = leaf_and_stress(classes)[1], background_of(classes)
    best = max(np.flatnonzero(areas).tolist(), key=lambda at: (at in stress, at != background, areas[at]))
    return Diagnosis(
        path=path,
        label=classes[best],
        confidence=certainty[best],
        unsure=unfamiliar,
        reason=_UNFAMILIAR if unfamiliar else None,
        probabilities=dict(zip(classes, certainty.tolist(), strict=True)),
        areas=dict(zip(classes, areas.tolist(), strict=True)),
        severity=severity(areas, classes),
    )


def combined(photos: Sequence[Diagnosis]) -> Diagnosis:
    """One answer for one model's diagnoses of one plant. Its path is the folder that holds them all.

    It is a mean and not a product: photos of one plant share their errors, and add little certainty.
    """
    familiar = [each for each in photos if each.reason != _UNFAMILIAR]
    counted, classes = familiar or photos, list(photos[0].probabilities)
    path = str(_holder([Path(each.path) for each in photos]))
    shares = np.array([[*each.probabilities.values()] for each in counted])
    if photos[0].areas is None:
        answer = of_photo(path, classes, shares.mean(axis=0), not familiar)
    else:
        areas = np.array([[*(each.areas or {}).values()] for each in counted])
        certainty = (shares * areas).sum(axis=0) / np.maximum(areas.sum(axis=0), 1e-30)
        answer = of_mask(path, classes, areas.mean(axis=0), certainty, not familiar)
    hint = next((each.hint for each in photos if each.hint and answer.unsure), None)
    return answer.model_copy(update={"photos": tuple(photos), "hint": hint})


def _holder(paths: Sequence[Path]) -> Path:
    return next((f for f in paths[0].parents if all(path.is_relative_to(f) for path in paths)), Path())


Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Seen:
    diagnosis: Diagnosis
    evidence: Array | None = None
    """By a classifier: a coarse grid from 0 to 1, of where the photo speaks for the label."""
    mask: Image.Image | None = None
    """By a segmenter: the classes' positions at the picture's size, with their colours as its palette."""


@dataclass(frozen=True)
class Classifying:
    classes: tuple[str, ...]
    side: int
    run: Callable[[Array], tuple[Array, float, Array]]
    """From pixels (row, column, RGB byte) to probabilities, strangeness and evidence (class, row, column)."""
    max_bytes: ClassVar = MAX_BYTES

    def decode(self, data: bytes) -> Image.Image:
        return decode(data, at_least=self.side)

    def see(self, picture: Image.Image, path: str, tiles: bool | None = None) -> Seen:
        shares, ood_score, evidence = self.run(np.asarray(squash(picture, self.side)))
        diagnosis = of_photo(path, self.classes, shares, ood_score > 1)
        return Seen(hinted(diagnosis, picture), evidence=evidence[shares.argmax()])


@dataclass(frozen=True)
class Segmenting:
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    predictor: TiledPredictor
    max_bytes: ClassVar = 1_000_000_000
    """Drones' mosaics are often not compressed."""

    def decode(self, data: bytes) -> Image.Image:
        return decode(data)

    def see(self, picture: Image.Image, path: str, tiles: bool | None = None) -> Seen:
        painted = self.predictor.predict(picture, tiles)
        mask = Image.fromarray(painted.labels)
        areas = np.array(mask.histogram()[: len(self.classes)]) / painted.labels.size
        mask.putpalette([level for colour in self.colours for level in colour])
        diagnosis = of_mask(path, self.classes, areas, painted.certainty, painted.unfamiliar)
        return Seen(hinted(diagnosis.model_copy(update={"tiled": painted.tiled}), picture), mask=mask)


Diagnoser = Classifying | Segmenting


def hinted(diagnosis: Diagnosis, picture: Image.Image) -> Diagnosis:
    if not diagnosis.unsure:
        return diagnosis
    quality = measure(picture)
    hint = "dark" if quality.dark else "blurred" if quality.blurred else None
    return diagnosis.model_copy(update={"hint": hint})
