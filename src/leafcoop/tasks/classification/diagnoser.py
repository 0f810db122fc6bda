"""Diagnosing by a classifier, with heat maps. Nothing here imports PyTorch or SciPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from leafcoop.data.pictures import decode, read_bytes, squash
from leafcoop.errors import LeafcoopError, Problem, printable
from leafcoop.model import shortlist
from leafcoop.model.crops import Crops, crop_named, within
from leafcoop.model.diagnosis import (
    UNFAMILIAR,
    Diagnoser,
    Diagnosis,
    Predictions,
    Request,
    Seen,
    hinted,
    shrunk_to,
)
from leafcoop.sums import Array, Arrays

if TYPE_CHECKING:
    from leafcoop.encoders.embedding import Embedded
    from leafcoop.export.contract import Contract

LARGEST_HEAT_MAP = 1024
_HEAT = (255, 0, 160)
"""A colour that no leaf has."""


@dataclass(frozen=True)
class ClassDiagnoser(Diagnoser):
    side: int
    run: Callable[[Array], tuple[Array, float, Array]]
    """From pixels (row, column, RGB byte) to probabilities, OOD score and evidence (class, row, column)."""
    predict: Callable[[Sequence[Path]], tuple["Embedded", Predictions]] | None = None
    """For many files at once, through the embedding cache."""
    shortlist_threshold: float = shortlist.UNCALIBRATED
    crops: Crops = field(default_factory=dict)
    described_only: tuple[int, ...] = ()
    """Positions of the classes that no training photo had."""
    crop: Sequence[int] | None = None
    """The classes that it answers with, if not all."""
    outputs = ["probabilities", "strangeness", "unsure", "evidence"]
    compared = "the answers"

    @classmethod
    def from_export(cls, contract: "Contract", run: Callable[[Array], Arrays]) -> Diagnoser:
        def classify(pixels: Array) -> tuple[Array, float, Array]:
            outputs = run(pixels)
            return outputs["probabilities"], float(outputs["strangeness"]), outputs["evidence"]

        if contract.masks:
            raise ValueError("a classifier has no masks")
        return cls(
            contract.classes,
            contract.side,
            classify,
            None,
            contract.shortlist_threshold,
            contract.crops,
            contract.described_only,
        )

    def contract_fields(self) -> dict[str, Any]:
        return {
            "side": self.side,
            "shortlist_threshold": self.shortlist_threshold,
            "crops": self.crops,
            "described_only": self.described_only,
        }

    @staticmethod
    def probabilities(outputs: Arrays) -> Array:
        return outputs["probabilities"]

    @staticmethod
    def disagreement(first: Arrays, second: Arrays) -> Array:
        other = first["probabilities"].argmax() != second["probabilities"].argmax()
        return np.array([[other and not (first["unsure"] and second["unsure"])], [1]])

    @staticmethod
    def default_out(heat_maps: bool) -> Path | None:
        return Path("leafcoop-heat-maps") if heat_maps else None

    def check(self, request: Request) -> None:
        if request.heat_maps and request.out is None:
            raise LeafcoopError("Heat maps need a folder to go in. Name one by `out`.")
        if request.tiles is not None:
            flag = "--tiles" if request.tiles else "--whole"
            raise LeafcoopError(f"{flag} is for a model that was trained on masks. Leave it out.")

    def for_crop(self, crop: str) -> Diagnoser:
        return replace(self, crop=crop_named(crop, self.crops))

    def decode(self, data: bytes) -> Image.Image:
        return decode(data, at_least=self.side)

    def see(self, picture: Image.Image, path: str, tiles: bool | None = None) -> Seen:
        shares, ood_score, evidence = self.run(np.asarray(squash(picture, self.side)))
        diagnosis = self.of_photo(path, shares, ood_score > 1)
        return Seen(hinted(diagnosis, picture), evidence=evidence[self.classes.index(diagnosis.label)])

    def diagnose_many(
        self, paths: Sequence[Path], request: Request
    ) -> tuple[list[Diagnosis], list[Problem]] | None:
        if self.predict is None or request.heat_maps:
            return None
        (embedded, predictions), found = self.predict(paths), []
        rows = zip(embedded.readable, predictions.probabilities, predictions.unfamiliar, strict=True)
        for at, shares, unfamiliar in rows:
            each = self.of_photo(printable(paths[at]), shares, bool(unfamiliar))
            found.append(hinted(each, self.decode(read_bytes(paths[at]))) if each.unsure else each)
        return found, embedded.problems

    def draw(self, path: Path, picture: Image.Image, seen: Seen, request: Request) -> dict[str, Image.Image]:
        if not request.heat_maps or seen.evidence is None:
            return {}
        if seen.evidence.size == 1:
            raise LeafcoopError("A heat map takes a feature map, and this encoder gives one vector a photo.")
        small = shrunk_to(decode(read_bytes(path), at_least=LARGEST_HEAT_MAP // 2), LARGEST_HEAT_MAP)
        cover = Image.fromarray(np.rint(seen.evidence * 170).astype(np.uint8))
        cover = cover.resize(small.size, Image.Resampling.BICUBIC)
        return {"heat_map": Image.composite(Image.new("RGB", small.size, _HEAT), small, cover)}

    @staticmethod
    def columns(diagnosis: Diagnosis) -> dict[str, object]:
        shares = {f"probability of {name}": share for name, share in diagnosis.probabilities.items()}
        # `data/own_files.py` looks for the heat map in a row's last cell.
        return {
            **shares,
            "shortlist": "; ".join(diagnosis.shortlist),
            "described_only": diagnosis.described_only,
            "heat_map": diagnosis.heat_map,
        }

    def mean(self, path: str, photos: Sequence[Diagnosis], unfamiliar: bool) -> Diagnosis:
        shares = np.array([[*each.probabilities.values()] for each in photos])
        return self._answer(path, list(photos[0].probabilities), shares.mean(axis=0), unfamiliar)

    def of_photo(self, path: str, shares: Array, unfamiliar: bool) -> Diagnosis:
        """From the probabilities of all the classes."""
        if self.crop is None:
            return self._answer(path, self.classes, shares, unfamiliar)
        own = np.isin(np.arange(len(shares)), self.crop)
        found = within(Predictions(shares[None], np.array([unfamiliar])), own)
        classes = [self.classes[at] for at in np.flatnonzero(own)]
        return self._answer(path, classes, found.probabilities[0, own], bool(found.unfamiliar[0]))

    def _answer(self, path: str, classes: Sequence[str], shares: Array, unfamiliar: bool) -> Diagnosis:
        unsure = bool(Predictions(shares[None], np.array([unfamiliar])).unsure[0])
        listed = shortlist.shortlisted(shares[None], self.shortlist_threshold)[0]
        label = classes[int(shares.argmax())]
        return Diagnosis(
            path=path,
            label=label,
            described_only=self.classes.index(label) in self.described_only,
            confidence=shares.max(),
            unsure=unsure,
            reason=UNFAMILIAR if unfamiliar else "too close to call" if unsure else None,
            probabilities=dict(zip(classes, shares.tolist(), strict=True)),
            shortlist=tuple(classes[at] for at in np.argsort(-shares, kind="stable") if listed[at]),
        )


DIAGNOSER = ClassDiagnoser
