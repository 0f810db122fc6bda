"""The digests of an encoder's files, and the manifest by which a copy from elsewhere is checked."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field

from leafcoop.encoders.pinned import pin_with
from leafcoop.errors import LeafcoopError

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
MAX_BYTES = 1024**3
"""Of all the files of an encoder that is copied between computers."""


class File(BaseModel, frozen=True):
    size: int = Field(ge=0)
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(sha256=hashlib.sha256(data).hexdigest(), size=len(data))

    @classmethod
    def at(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(sha256=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())


class Manifest(BaseModel, frozen=True):
    """The files of an encoder that are copied between computers. It has no place for any other name."""

    config: File
    weights: File
    preprocessor: File | None = None

    @classmethod
    def of(cls, folder: Path) -> Self:
        """A pinned encoder's preprocessor is left out: leafcoop knows its values."""
        if _weights_in(folder) != [folder / WEIGHTS]:
            raise LeafcoopError(
                f"The encoder at {folder} does not keep its weights in {WEIGHTS} alone, so leafcoop cannot "
                "pass it on. Copy its folder to each farm, and list that in `encoders` in policy.toml."
            )
        bare = cls(config=File.at(folder / CONFIG), weights=File.at(folder / WEIGHTS))
        if pin_with(bare.weights_digest) or not (folder / PREPROCESSOR).is_file():
            return bare
        return bare.model_copy(update={"preprocessor": File.at(folder / PREPROCESSOR)})

    @property
    def files(self) -> dict[str, File]:
        named = {CONFIG: self.config, PREPROCESSOR: self.preprocessor, WEIGHTS: self.weights}
        return {name: file for name, file in named.items() if file}

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def weights_digest(self) -> str:
        """`Encoder.digest`, which a model keeps."""
        return _combined([self.config, self.weights])

    @property
    def digest(self) -> str:
        """What a policy accepts. It covers every file, so it is `weights_digest` if there are only two."""
        return _combined(file for file in (self.config, self.weights, self.preprocessor) if file)

    def check_size(self) -> None:
        if self.size > MAX_BYTES:
            raise LeafcoopError(
                f"The encoder has {self.size:,} bytes, and leafcoop passes on at most {MAX_BYTES:,}. Copy "
                "its folder to each farm, and list that in `encoders` in policy.toml."
            )


def weights_digest(folder: Path) -> str:
    """SHA-256 over the SHA-256 of config.json and of each file of weights."""
    return _combined(map(File.at, [folder / CONFIG, *_weights_in(folder)]))


def _weights_in(folder: Path) -> list[Path]:
    weights = sorted(folder.glob("model*.safetensors"))
    if not weights or not (folder / CONFIG).is_file():
        raise LeafcoopError(
            f"The encoder at {folder} needs {CONFIG} and {WEIGHTS}; pickled weights are not read. "
            "Choose another by --encoder."
        )
    return weights


def _combined(files: Iterable[File]) -> str:
    return hashlib.sha256(b"".join(bytes.fromhex(file.sha256) for file in files)).hexdigest()
