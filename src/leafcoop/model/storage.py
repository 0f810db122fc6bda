"""A model on disk: `model.json` and the safetensors file that it names. docs/formats.md has the format."""

import hashlib
import json
import re
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import Field, ValidationError
from safetensors import SafetensorError

from leafcoop.atomic import check_writable, write_atomically
from leafcoop.data.lists import is_hidden
from leafcoop.errors import LeafcoopError, check_format
from leafcoop.model.card import Card, SavedModel
from leafcoop.sums import add_prefix, strip_prefix
from leafcoop.tasks import task_named

FORMAT = 1
CARD = "model.json"
REPORT = "report.html"
_ARRAYS = r"arrays-[0-9a-f]{16}\.safetensors"
_MAX_CARD_BYTES = 20_000_000


class _File(Card, frozen=True):
    format: Literal[1]
    arrays: str = Field(pattern=f"^{_ARRAYS}$")


def check_destination(folder: Path) -> None:
    """Refuse, before any long work, a place that cannot be written or that holds something else."""
    try:
        if folder.exists() and not folder.is_dir():
            raise LeafcoopError(f"--out {folder} is a file. Name a new folder.")
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
    except OSError as error:
        raise LeafcoopError(f"--out {folder}: {error.strerror}. Name another folder.") from error
    if not any(re.fullmatch(_ARRAYS, name) for name in names) and not all(map(is_hidden, names)):
        raise LeafcoopError(f"--out {folder} holds files and is not a leafcoop model. Name a new folder.")
    check_writable(folder)


def save(model: SavedModel, folder: Path) -> None:
    """Replacing `model.json` is the one step that turns an old model into the new one."""
    check_destination(folder)
    tuning = model.card.encoder.tuning
    arrays = model.arrays() | add_prefix("encoder", tuning.tensors if tuning else {})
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
    if isinstance(document, dict) and isinstance(document.get("format"), int):
        check_format(f"The model {folder}", document["format"], FORMAT)
    file = _File.model_validate(document)
    data = (folder / file.arrays).read_bytes()
    if _arrays_name(data) != file.arrays:
        raise ValueError(f"{file.arrays} has changed")
    arrays = safetensors.numpy.load(data)
    card = Card(**{name: getattr(file, name) for name in Card.model_fields})
    if card.encoder.tuned:
        tuned = card.encoder.tuned_to(strip_prefix("encoder", arrays))
        if tuned.tuned != card.encoder.tuned:
            raise ValueError("the encoder's trained weights are not those that it names")
        card = card.model_copy(update={"encoder": tuned})
    return task_named(card.task).model_class.from_arrays(card, arrays)


def _arrays_name(data: bytes) -> str:
    return f"arrays-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"
