"""A run's state after its latest round, on disk. docs/formats.md has the format.

Each round writes one file, with the arrays that changed and an index of where all of them are. So a
checkpoint is one atomic write, and a large array that never changes is written once.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from leafcoop.atomic import remove_file, write_atomically
from leafcoop.errors import LeafcoopError, check_format
from leafcoop.shade.versions import FIRST, Version
from leafcoop.sums import Array, Arrays

FORMAT = 1
_INDEX = "index"


@dataclass(frozen=True)
class Checkpoint:
    finished: int = 0
    """How many rounds."""
    state: Arrays = field(default_factory=dict)


def may_need_first_detector(runs: Path) -> bool:
    """Whether a run in this folder began with the first shade detector. Release 7e53f64 does not say."""
    for path in runs.glob("*/*.safetensors"):
        with suppress(OSError, SafetensorError, ValueError, AttributeError), safe_open(path, "numpy") as file:
            if json.loads(file.get_tensor(_INDEX).tobytes()).get("detector", FIRST) == FIRST:
                return True
    return False


class Checkpoints:
    def __init__(self, folder: Path, detector: Version | None = None) -> None:
        self.folder, self._detector = folder, detector
        self._kept: dict[str, tuple[Array, int]] = {}

    def load(self) -> Checkpoint:
        if not (finished := max(self._rounds(), default=0)):
            return Checkpoint()
        try:
            files = {finished: self._read(finished)}
            index = json.loads(files[finished][_INDEX].tobytes())
            check_format(self.folder, index["format"], FORMAT)
            files |= {number: self._read(number) for number in set(index["arrays"].values()) - {finished}}
            self._kept = {name: (files[number][name], number) for name, number in index["arrays"].items()}
        except (OSError, SafetensorError, KeyError, ValueError, TypeError) as error:
            raise LeafcoopError(
                f"The checkpoint {self.folder} is damaged ({error}). Delete it to start afresh."
            ) from None
        return Checkpoint(finished, {name: array for name, (array, _) in self._kept.items()})

    def save(self, checkpoint: Checkpoint) -> None:
        """Steps make new arrays and never alter old ones, so the same object has the same values."""
        now = checkpoint.finished
        kept = {
            name: self._kept[name] if name in self._kept and self._kept[name][0] is array else (array, now)
            for name, array in checkpoint.state.items()
        }
        places = {name: number for name, (_, number) in kept.items()}
        index = json.dumps({"format": FORMAT, "arrays": places, "detector": self._detector})
        changed = {
            name: np.ascontiguousarray(array) for name, (array, number) in kept.items() if number == now
        }
        data = safetensors.numpy.save({**changed, _INDEX: np.frombuffer(index.encode(), np.uint8)})
        write_atomically(self._path(now), data, secret=True)
        self._kept = kept
        for number in set(self._rounds()) - {now, *(number for _, number in kept.values())}:
            remove_file(self._path(number))

    def _rounds(self) -> list[int]:
        return [int(path.stem) for path in self.folder.glob("*.safetensors") if path.stem.isdecimal()]

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.safetensors"

    def _read(self, number: int) -> dict[str, Array]:
        return safetensors.numpy.load(self._path(number).read_bytes())
