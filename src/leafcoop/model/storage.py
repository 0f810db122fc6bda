"""A model on disk: `model.json` and the safetensors file that it names. docs/formats.md has the format."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError

from leafcoop.atomic import PARTIAL_PREFIX, write_atomically
from leafcoop.data.labels import Labels
from leafcoop.data.lists import is_hidden
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.privacy.statement import Statement
from leafcoop.sums import Array, Arrays, add_prefix, check_shapes, strip_prefix
from leafcoop.tasks.classification.calibration import Settings
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.segmentation.tiling import FAMILIAR

FORMAT = 1
CARD = "model.json"
REPORT = "report.html"
_ARRAYS = r"arrays-[0-9a-f]{16}\.safetensors"
_MAX_CARD_BYTES = 20_000_000

Task = Literal["classes", "masks"]
"""A class for each photo, or for each pixel."""


class Card(BaseModel):
    """What a model says of itself."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    method: str
    task: Task = "classes"
    classes: tuple[str, ...] = Field(min_length=1)
    labels: Labels
    encoder: Encoder
    seed: int
    privacy: Statement
    settings: Settings | None
    """Those chosen for the shared sums."""
    recipe: dict[str, object] | None = None
    """Of a round-based method: the flags that were not at their defaults."""
    farms: tuple[str, ...] = ()
    """Only for `alone`, which has a head for each farm, in this order."""
    personal_to: str | None = None


class _File(Card):
    format: Literal[1]
    arrays: str = Field(pattern=f"^{_ARRAYS}$")


@dataclass(frozen=True)
class SavedModel:
    card: Card
    heads: tuple[Head, ...]
    statistics: Statistics | None
    """The shared sums, from which a farm makes its personal model."""
    segmenters: tuple[Arrays, ...] = ()
    """For masks, in place of the heads."""

    def head(self, farm: str | None = None) -> Head:
        if self.segmenters:
            raise LeafcoopError("This model was trained on masks. Give one trained on folders of classes.")
        return self.heads[self._position(farm)]

    def segmenter(self, farm: str | None = None) -> Arrays:
        return self.segmenters[self._position(farm)]

    def _position(self, farm: str | None) -> int:
        farms = self.card.farms
        if len(farms) < 2:
            return 0
        if farm not in farms:
            raise LeafcoopError(
                f"This model was trained by --method alone, and has a diagnoser for each of "
                f"{', '.join(farms)}. Choose one by --farm."
            )
        return farms.index(farm)


def check_destination(folder: Path) -> None:
    """Refuse, before any long work, a place that cannot be written or that holds something else."""
    try:
        if folder.exists() and not folder.is_dir():
            raise LeafcoopError(f"--out {folder} is a file. Name a new folder.")
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise LeafcoopError(f"--out {folder}: {error.strerror}. Name another folder.") from error
    if not any(re.fullmatch(_ARRAYS, name) for name in names) and not all(map(is_hidden, names)):
        raise LeafcoopError(f"--out {folder} holds files and is not a leafcoop model. Name a new folder.")
    probe = nearest / f"{PARTIAL_PREFIX}probe"
    write_atomically(probe, b"")
    probe.unlink(missing_ok=True)


def save(model: SavedModel, folder: Path) -> None:
    """Replacing `model.json` is the one step that turns an old model into the new one."""
    check_destination(folder)
    arrays: dict[str, Array] = add_prefix("statistics", model.statistics.arrays()) if model.statistics else {}
    if tuning := model.card.encoder.tuning:
        arrays |= add_prefix("encoder", tuning.tensors)
    for number, head in enumerate(model.heads):
        arrays |= add_prefix(f"heads.{number}", head.arrays())
    for number, segmenter in enumerate(model.segmenters):
        arrays |= add_prefix(f"segmenters.{number}", segmenter)
    data = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    file = _File(format=1, arrays=_arrays_name(data), **dict(model.card))
    write_atomically(folder / file.arrays, data)
    (folder / REPORT).unlink(missing_ok=True)  # it describes the old model
    write_atomically(folder / CARD, file.model_dump_json(indent=2).encode())
    for path in folder.iterdir():
        if re.fullmatch(_ARRAYS, path.name) and path.name != file.arrays:
            path.unlink()


def load(folder: Path) -> SavedModel:
    try:
        if not (folder / CARD).is_file():
            raise LeafcoopError(f"{folder} has no {CARD}. Give the folder that `leafcoop train` wrote.")
        return _read(folder)
    except ValidationError as error:
        cause = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:3])
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        cause = str(error)
    raise LeafcoopError(f"The model {folder} is damaged ({cause}). Copy it again, or train it again.")


def _read(folder: Path) -> SavedModel:
    if (folder / CARD).stat().st_size > _MAX_CARD_BYTES:
        raise ValueError(f"{CARD} is over {_MAX_CARD_BYTES:,} bytes")
    document = json.loads((folder / CARD).read_bytes())
    if isinstance(document, dict) and isinstance(document.get("format"), int) and document["format"] > FORMAT:
        raise LeafcoopError(
            f"The model {folder} has format {document['format']}. Upgrade leafcoop to open it."
        )
    file = _File.model_validate(document)
    data = (folder / file.arrays).read_bytes()
    if _arrays_name(data) != file.arrays:
        raise ValueError(f"{file.arrays} has changed")
    arrays = safetensors.numpy.load(data)
    card, numbers = (
        Card(**{name: getattr(file, name) for name in Card.model_fields}),
        range(len(file.farms) or 1),
    )
    if card.task == "masks":
        segmenters = tuple(strip_prefix(f"segmenters.{n}", arrays) for n in numbers)
        for segmenter in segmenters:
            check_segmenter(segmenter)
        return SavedModel(card, (), None, segmenters)
    heads = tuple(Head.from_arrays(strip_prefix(f"heads.{n}", arrays)) for n in numbers)
    for head in heads:
        units = len(head.hidden.bias) if head.hidden else 0
        check_shapes(head.arrays(), Head.shapes(len(file.classes), heads[0].weights.shape[-1], units))
    sums = strip_prefix("statistics", arrays)
    if card.encoder.tuned:
        tuned = card.encoder.tuned_to(strip_prefix("encoder", arrays))
        if tuned.tuned != card.encoder.tuned:
            raise ValueError("the encoder's trained weights are not those that it names")
        card = card.model_copy(update={"encoder": tuned})
    return SavedModel(card, heads, Statistics.from_arrays(sums) if sums else None)


def check_segmenter(arrays: Arrays) -> None:
    check_shapes({name: arrays[name] for name in FAMILIAR}, FAMILIAR)
    finite = all(np.isfinite(array).all() for array in arrays.values())
    if not finite or arrays["tile"].min() < 1 or arrays["reach"][0] <= 0:
        raise ValueError("the segmenter's values are out of range")


def _arrays_name(data: bytes) -> str:
    return f"arrays-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"
