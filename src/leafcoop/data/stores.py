"""Decoded photos and masks, for training on pixels. They are kept in a nameless file, not in memory."""

import math
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from leafcoop.data.folders import Photo
from leafcoop.data.labels import Labels
from leafcoop.data.masks import Mask, UnreadableMask, background_of, read_mask
from leafcoop.data.pictures import UnreadablePhoto, decode, read_bytes, squash
from leafcoop.errors import LeafcoopError
from leafcoop.sums import Array


class PixelStore:
    def __init__(self) -> None:
        self._places: dict[Hashable, tuple[int, tuple[int, ...], np.dtype]] = {}

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, file.close)
        return file

    def put(self, path: Path, pixels: Array) -> None:
        self.kept((path, len(pixels)), lambda: pixels)

    def kept(self, key: Hashable, make: Callable[[], Array]) -> Array:
        """Any array that is worth making only once."""
        if key not in self._places:
            made = make()
            self._places[key] = self._file.seek(0, 2), made.shape, made.dtype
            self._file.write(made.tobytes())
        offset, shape, kind = self._places[key]
        self._file.seek(offset)
        data = bytearray(self._file.read(math.prod(shape) * kind.itemsize))
        return np.frombuffer(data, kind).reshape(shape)

    def of(self, paths: Iterable[Path], size: int) -> Array:
        """Photo, row, column, RGB byte."""
        pictures = [self.kept((path, size), partial(_read, path, size)) for path in paths]
        return np.array(pictures, np.uint8).reshape(-1, size, size, 3)


def _read(path: Path, size: int) -> Array:
    try:
        return np.asarray(squash(decode(read_bytes(path), at_least=size), size))
    except UnreadablePhoto as error:
        raise LeafcoopError(f"{path} has changed since the run began: {error}.") from None


@dataclass(frozen=True)
class MaskStore:
    photos: Mapping[Path, Photo]
    labels: Labels
    classes: Sequence[str]
    _squashed: PixelStore = field(default_factory=PixelStore)

    @property
    def background(self) -> int | None:
        return background_of(self.classes)

    def whole(self, path: Path) -> Mask:
        try:
            return read_mask(self.photos[path], self.labels, self.classes)
        except UnreadableMask as error:
            raise LeafcoopError(f"The mask of {path} has changed since the run began: {error}.") from None

    def of(self, paths: Iterable[Path], side: int) -> Array:
        """Squashed as their photos are: photo, row, column."""
        masks = [self._squashed.kept((path, side), partial(self._squash, path, side)) for path in paths]
        return np.array(masks, np.uint8).reshape(-1, side, side)

    def put(self, path: Path, labels: Array) -> None:
        self._squashed.put(path, labels)

    def _squash(self, path: Path, side: int) -> Array:
        mask = Image.fromarray(self.whole(path).labels)
        return np.asarray(mask.resize((side, side), Image.Resampling.NEAREST))
