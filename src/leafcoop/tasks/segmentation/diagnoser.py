"""Diagnosing by a segmenter: masks, overlays, areas and severity. Nothing here imports PyTorch or SciPy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from leafcoop.data.masks import background_of
from leafcoop.data.pictures import decode
from leafcoop.errors import LeafcoopError
from leafcoop.model.diagnosis import UNFAMILIAR, Diagnoser, Diagnosis, Request, Seen, hinted, shrunk_to
from leafcoop.model.mask_scores import leaf_and_stress, severity, stressed_share
from leafcoop.sums import Array, Arrays, softmax_of
from leafcoop.tasks.segmentation.tiling import TiledPredictor

if TYPE_CHECKING:
    from leafcoop.export.contract import Contract

LARGEST_OVERLAY = 4096


@dataclass(frozen=True)
class MaskDiagnoser(Diagnoser):
    colours: tuple[tuple[int, int, int], ...]
    predictor: TiledPredictor
    least_severity: float = 0
    max_bytes = 1_000_000_000
    """Drones' mosaics are often not compressed."""
    outputs = ["logits", "strangeness"]
    compared = "the masks' overlap"

    @classmethod
    def from_export(cls, contract: "Contract", run: Callable[[Array], Arrays]) -> Diagnoser:
        def segment(pixels: Array) -> tuple[Array, float]:
            outputs = run(pixels)
            return outputs["logits"], float(outputs["strangeness"])

        if not (masks := contract.masks):
            raise ValueError("a segmenter has masks")
        predictor = TiledPredictor(segment, contract.side, masks.tile)
        return cls(contract.classes, masks.colours, predictor, masks.least_severity)

    def contract_fields(self) -> dict[str, Any]:
        leaf, stress = leaf_and_stress(self.classes)
        masks = {"tile": self.predictor.tile, "colours": self.colours, "leaf": leaf, "stress": stress}
        further = {"background": background_of(self.classes), "least_severity": self.least_severity}
        return {"side": self.predictor.side, "masks": masks | further}

    @staticmethod
    def probabilities(outputs: Arrays) -> Array:
        return softmax_of(outputs["logits"], 0)

    @staticmethod
    def disagreement(first: Arrays, second: Arrays) -> Array:
        """For each class, the pixels that only one graph gives it, and those that either does."""
        classes = np.arange(len(first["logits"]))[:, None, None]
        ours, theirs = (outputs["logits"].argmax(axis=0) == classes for outputs in (first, second))
        return np.array([(ours ^ theirs).sum(axis=(1, 2)), (ours | theirs).sum(axis=(1, 2))])

    @staticmethod
    def default_out(heat_maps: bool) -> Path | None:
        return Path("leafcoop-masks")

    def check(self, request: Request) -> None:
        if request.heat_maps:
            raise LeafcoopError(
                "This model draws masks, which show more than a heat map. Leave out --heat-maps."
            )

    def decode(self, data: bytes) -> Image.Image:
        return decode(data)

    def see(self, picture: Image.Image, path: str, tiles: bool | None = None) -> Seen:
        predicted = self.predictor.predict(picture, tiles)
        mask = Image.fromarray(predicted.labels)
        areas = np.array(mask.histogram()[: len(self.classes)]) / predicted.labels.size
        mask.putpalette([level for colour in self.colours for level in colour])
        # One diseased plant must not be lost in a field of healthy ones.
        tiles_in_it = (
            max(math.prod(picture.size) / math.prod(self.predictor.tile), 1) if predicted.tiled else 1
        )
        stressed = stressed_share(areas, self.classes) > self.least_severity / tiles_in_it
        diagnosis = of_mask(path, self.classes, areas, predicted.certainty, predicted.unfamiliar, stressed)
        return Seen(hinted(diagnosis.model_copy(update={"tiled": predicted.tiled}), picture), mask=mask)

    def draw(self, path: Path, picture: Image.Image, seen: Seen, request: Request) -> dict[str, Image.Image]:
        assert seen.mask is not None
        overlay = tinted(shrunk_to(picture, LARGEST_OVERLAY), seen.mask, self.classes)
        return {"mask": seen.mask, "overlay": overlay}

    @staticmethod
    def columns(diagnosis: Diagnosis) -> dict[str, object]:
        areas = {f"area of {name}": share for name, share in (diagnosis.areas or {}).items()}
        pictures = {"mask": diagnosis.mask, "overlay": diagnosis.overlay}
        return {"severity": diagnosis.severity, **areas, **pictures, "healthy": diagnosis.healthy}

    def mean(self, path: str, photos: Sequence[Diagnosis], unfamiliar: bool) -> Diagnosis:
        shares = np.array([[*each.probabilities.values()] for each in photos])
        areas = np.array([[*(each.areas or {}).values()] for each in photos])
        certainty = (shares * areas).sum(axis=0) / np.maximum(areas.sum(axis=0), 1e-30)
        classes = list(photos[0].probabilities)
        stressed = any(classes.index(each.label) in leaf_and_stress(classes)[1] for each in photos)
        return of_mask(path, classes, areas.mean(axis=0), certainty, unfamiliar, stressed)


DIAGNOSER = MaskDiagnoser


def tinted(picture: Image.Image, mask: Image.Image, classes: Sequence[str]) -> Image.Image:
    """In the colour that `mask`'s palette gives each class, but for the background and ignored pixels."""
    mask = mask.resize(picture.size, Image.Resampling.NEAREST)
    labels = np.asarray(mask)
    cover = np.where(
        (labels == background_of(classes)) | (labels >= len(classes)), np.uint8(0), np.uint8(115)
    )
    return Image.composite(mask.convert("RGB"), picture, Image.fromarray(cover))


def of_mask(
    path: str, classes: Sequence[str], areas: Array, certainty: Array, unfamiliar: bool, stressed: bool = True
) -> Diagnosis:
    """Unless it is `stressed`, the classes of stress are stray pixels, and come last."""
    (leaf, stress), background = leaf_and_stress(classes), background_of(classes)
    present = np.flatnonzero(areas).tolist()
    best = max(present, key=lambda at: ((at in stress) == stressed, at != background, areas[at]))
    return Diagnosis(
        path=path,
        label=classes[best],
        confidence=certainty[best],
        unsure=unfamiliar,
        reason=UNFAMILIAR if unfamiliar else None,
        probabilities=dict(zip(classes, certainty.tolist(), strict=True)),
        areas=dict(zip(classes, areas.tolist(), strict=True)),
        severity=severity(areas, classes),
        healthy=best in leaf and bool(stress),
    )
