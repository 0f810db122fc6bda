"""The answer for a photo, and the interface of whatever gives it. `export/contract.py` states the rules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from leafcoop.data.pictures import MAX_BYTES
from leafcoop.data.quality import measure
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.sums import Array, Arrays

if TYPE_CHECKING:
    from leafcoop.export.contract import Contract

UNFAMILIAR: Literal["unlike the training photos"] = "unlike the training photos"
LEAST_CONFIDENCE = 0.4
LEAST_LEAD = 0.1
"""Over the second class. Below either of these, a photo is too close to call."""


@dataclass(frozen=True)
class Predictions:
    """One row for each photo."""

    probabilities: Array
    unfamiliar: Array

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])))

    def __getitem__(self, rows: Array) -> "Predictions":
        return Predictions(self.probabilities[rows], self.unfamiliar[rows])

    @property
    def labels(self) -> Array:
        return np.asarray(self.probabilities.argmax(axis=1))

    @property
    def confidence(self) -> Array:
        return np.asarray(self.probabilities.max(axis=1))

    @property
    def unsure(self) -> Array:
        second = np.sort(self.probabilities, axis=1)[:, :-1].max(axis=1, initial=0)
        close = (self.confidence < LEAST_CONFIDENCE) | (self.confidence - second < LEAST_LEAD)
        return np.asarray(close | self.unfamiliar)


class Diagnosis(BaseModel, frozen=True):
    path: str
    label: str
    """The best class, even when unsure. By a segmenter, the largest stress, if there is enough of any."""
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
    shortlist: tuple[str, ...] = ()
    """By a classifier: the likeliest classes, which hold the true one nine times in ten at a member farm."""
    described_only: bool = False
    """The model knows the label's class from its description, and has seen no photo of it."""
    healthy: bool = False
    """By a segmenter: it found a leaf, and too little stress to count. `label` is then the leaf's class."""


class Diagnoses(list[Diagnosis]):
    """One for each photo that could be read. `problems` names the rest."""

    problems: tuple[Problem, ...] = ()
    table: Path | None = None
    """The CSV file, if one was written."""


@dataclass(frozen=True)
class Seen:
    diagnosis: Diagnosis
    evidence: Array | None = None
    """By a classifier: a coarse grid from 0 to 1, of where the photo speaks for the label."""
    mask: Image.Image | None = None
    """By a segmenter: the classes' positions at the picture's size, with their colours as its palette."""


@dataclass(frozen=True)
class Request:
    """The flags of `leafcoop diagnose`."""

    out: Path | None = None
    heat_maps: bool = False
    tiles: bool | None = None
    together: bool = False
    crop: str | None = None


@dataclass(frozen=True)
class Diagnoser(ABC):
    """From a picture to its diagnosis, whether PyTorch or ONNX Runtime runs the network."""

    classes: tuple[str, ...]
    max_bytes: ClassVar[int] = MAX_BYTES
    outputs: ClassVar[list[str]]
    """Of the exported graph. The first has a row for each class."""
    compared: ClassVar[str]
    """What `disagreement` counts, in words."""

    @classmethod
    @abstractmethod
    def from_export(cls, contract: "Contract", run: Callable[[Array], Arrays]) -> "Diagnoser":
        """`run` gives the graph's `outputs`. A ValueError means that the contract is another task's."""

    @abstractmethod
    def contract_fields(self) -> dict[str, Any]:
        """The inverse of `from_export`."""

    @staticmethod
    @abstractmethod
    def probabilities(outputs: Arrays) -> Array:
        """With the classes first."""

    @staticmethod
    @abstractmethod
    def disagreement(first: Arrays, second: Arrays) -> Array:
        """Between two graphs' outputs: a row of how many differ, over a row of how many were compared."""

    @staticmethod
    @abstractmethod
    def default_out(heat_maps: bool) -> Path | None:
        """Where the command line writes, if it is not told."""

    @abstractmethod
    def check(self, request: Request) -> None:
        """Refuse the flags that are another task's."""

    def for_crop(self, crop: str) -> "Diagnoser":
        """One that answers with that crop's classes only."""
        raise LeafcoopError("--crop is for a model that was trained on classes. Leave it out.")

    @abstractmethod
    def decode(self, data: bytes) -> Image.Image: ...

    @abstractmethod
    def see(self, picture: Image.Image, path: str, tiles: bool | None = None) -> Seen: ...

    def diagnose_many(
        self, paths: Sequence[Path], request: Request
    ) -> tuple[list[Diagnosis], list[Problem]] | None:
        """By a quicker way than `see`, if there is one."""
        return None

    @abstractmethod
    def draw(self, path: Path, picture: Image.Image, seen: Seen, request: Request) -> dict[str, Image.Image]:
        """The pictures to write, by their field of `Diagnosis`."""

    @staticmethod
    @abstractmethod
    def columns(diagnosis: Diagnosis) -> dict[str, object]:
        """Its own cells in the table of diagnoses."""

    @abstractmethod
    def mean(self, path: str, photos: Sequence[Diagnosis], unfamiliar: bool) -> Diagnosis: ...

    def combined(self, photos: Sequence[Diagnosis]) -> Diagnosis:
        """One answer for several photos of one plant. Its path is the folder that holds them all.

        It is a mean and not a product: photos of one plant share their errors, and add little certainty.
        """
        paths = [Path(each.path) for each in photos]
        folder = next((f for f in paths[0].parents if all(path.is_relative_to(f) for path in paths)), Path())
        familiar = [each for each in photos if each.reason != UNFAMILIAR]
        answer = self.mean(str(folder), familiar or photos, not familiar)
        hint = next((each.hint for each in photos if each.hint and answer.unsure), None)
        return answer.model_copy(update={"photos": tuple(photos), "hint": hint})


def hinted(diagnosis: Diagnosis, picture: Image.Image) -> Diagnosis:
    if not diagnosis.unsure:
        return diagnosis
    quality = measure(picture)
    hint = "dark" if quality.dark else "blurred" if quality.blurred else None
    return diagnosis.model_copy(update={"hint": hint})


def shrunk_to(picture: Image.Image, longest: int) -> Image.Image:
    scale = min(longest / max(picture.size), 1)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BILINEAR)
