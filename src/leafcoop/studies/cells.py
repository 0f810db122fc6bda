"""A study's finished cells, a file each, so that it can be stopped and continued."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json

from leafcoop.atomic import write_atomically
from leafcoop.data.dataset import Dataset
from leafcoop.errors import LeafcoopError

FORMAT = 1

Result = TypeVar("Result", bound=BaseModel)


@dataclass(frozen=True)
class Cells:
    folder: Path
    inputs: object
    """All that the results depend on besides their names. Cells from other inputs are left alone."""

    def find(self, name: str, kind: type[Result]) -> Result | None:
        """None for a cell that is missing or damaged, since it can be computed again."""
        path = self._path(name)
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise LeafcoopError(
                    f"{path} has format {stored['format']}, and this leafcoop reads format {FORMAT}. "
                    "Continue with the leafcoop that wrote it, or choose another --out."
                )
            return kind.model_validate(stored["result"])
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def keep(self, name: str, result: Result) -> Result:
        stored = {"format": FORMAT, "inputs": self.inputs, "result": result}
        write_atomically(self._path(name), to_json(stored))
        return result

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.{hashlib.sha256(to_json(self.inputs)).hexdigest()[:12]}.json"


def digest_of(dataset: Dataset) -> str:
    """Of the photos themselves, so that a study can be continued after they are moved."""
    everyone, digest = dataset.everyone, hashlib.sha256(repr(dataset.rows).encode())
    digest.update(np.stack([everyone.labels, everyone.photographs]).astype("<i8").tobytes())
    for path in everyone.paths:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
