"""A model on disk: `model.json` and the safetensors file that it names. docs/formats.md has the format."""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import Field, ValidationError
from safetensors import SafetensorError

from leafcoop.atomic import remove_file, write_atomically, writing_in
from leafcoop.data.lists import is_hidden
from leafcoop.data.pictures import UnreadablePhoto, read_bytes
from leafcoop.errors import LeafcoopError, check_format
from leafcoop.model.card import Card, SavedModel
from leafcoop.sums import add_prefix, strip_prefix
from leafcoop.tasks import task_named

FORMAT = 3
"""2 adds `rounds`; 3 provenance, whole sums, shortlists, crops, the prior, the confusions and the
least severity. The lowest that fits is used.
"""
CARD = "model.json"
REPORT = "report.html"
_ARRAYS = r"arrays-[0-9a-f]{16}\.safetensors"
_MAX_CARD_BYTES = 20_000_000
_READ_TRIES = 20


class _File(Card):
    format: Literal[1, 2, 3]
    arrays: str = Field(pattern=f"^{_ARRAYS}$")


def check_destination(folder: Path) -> None:
    """Refuse, before any long work, a place that cannot be written, is being written or holds other files."""
    with writing_in(folder):
        names = {path.name for path in folder.iterdir() if not is_hidden(path.name)}
        if names and not _is_model(folder):
            raise LeafcoopError(f"--out {folder} holds files and is not a leafcoop model. Name a new folder.")


def _is_model(folder: Path) -> bool:
    """A damaged one too, since the cure for it is to train again."""
    try:
        names = {path.name for path in folder.iterdir() if not is_hidden(path.name)}
        if any(re.fullmatch(_ARRAYS, name) for name in names):
            return True
        if names <= {CARD, REPORT} and REPORT in names and b"leafcoop</title>" in read_bytes(folder / REPORT):
            return True
        return re.search(_ARRAYS.encode(), read_bytes(folder / CARD, _MAX_CARD_BYTES)) is not None
    except (OSError, UnreadablePhoto):
        return False


def save(model: SavedModel, folder: Path) -> None:
    """Replacing `model.json` is the one step that turns an old model into the new one."""
    card, data = as_bytes(model)
    with writing_in(folder):
        check_destination(folder)
        write_atomically(folder / (name := _arrays_name(data)), data)
        remove_file(folder / REPORT)  # it describes the old model
        write_atomically(folder / CARD, card)
        for path in folder.iterdir():
            if re.fullmatch(_ARRAYS, path.name) and path.name != name:
                with suppress(PermissionError):  # on Windows a reader has it open; the next save removes it
                    path.unlink()


def as_bytes(model: SavedModel) -> tuple[bytes, bytes]:
    """Its two files: the card, and the arrays."""
    tuning = model.card.encoder.tuning
    arrays = model.arrays() | add_prefix("encoder", tuning.tensors if tuning else {})
    data = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    is_third = (
        model.card.provenance
        or model.card.labels.has_crops_or_descriptions
        or model.card.encoder.reads_text
        or model.card.encoder.has_later_detector
        or any(
            name.endswith((".sketch", ".shortlist", ".least_severity")) or name.startswith("confusions.")
            for name in arrays
        )
    )
    version: Literal[1, 2, 3] = 3 if is_third else 2 if model.card.rounds else 1
    file = _File(format=version, arrays=_arrays_name(data), **dict(model.card))
    return file.model_dump_json(indent=2).encode(), data


def digest_of(model: SavedModel) -> str:
    """Of its arrays, which are the same at the hub and at every farm."""
    return _digest(as_bytes(model)[1])


def from_bytes(card: bytes, data: bytes) -> SavedModel:
    with _explaining("from the hub"):
        return _model(_file(card, "from the hub"), data)


def load(folder: Path) -> SavedModel:
    with _explaining(folder):
        if not (folder / CARD).is_file() and not _is_model(folder):
            raise LeafcoopError(f"{folder} has no {CARD}. Give the folder that `leafcoop train` wrote.")
        for _ in range(_READ_TRIES - 1):
            # A save may remove the arrays between the reading of the card and of them.
            with suppress(FileNotFoundError, PermissionError):
                return _read(folder)
            time.sleep(0.01)
        return _read(folder)


@contextmanager
def _explaining(folder: Path | str) -> Iterator[None]:
    try:
        yield
        return
    except ValidationError as error:
        cause = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:3])
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        cause = str(error)
    raise LeafcoopError(f"The model {folder} is damaged ({cause}). Copy it again, or train it again.")


def _read(folder: Path) -> SavedModel:
    if (folder / CARD).stat().st_size > _MAX_CARD_BYTES:
        raise ValueError(f"{CARD} is over {_MAX_CARD_BYTES:,} bytes")
    file = _file((folder / CARD).read_bytes(), folder)
    return _model(file, (folder / file.arrays).read_bytes())


def _file(card: bytes, folder: Path | str) -> _File:
    document = json.loads(card)
    if isinstance(document, dict) and isinstance(document.get("format"), int):
        check_format(f"The model {folder}", document["format"], FORMAT)
    return _File.model_validate(document)


def _model(file: _File, data: bytes) -> SavedModel:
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
    return f"arrays-{_digest(data)}.safetensors"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
