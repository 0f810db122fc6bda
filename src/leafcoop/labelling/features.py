"""A whole folder's features in one file of the cache, so that opening it again reads no photo."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from leafcoop.atomic import write_atomically
from leafcoop.config import cache_folder
from leafcoop.data.copies import group_copies
from leafcoop.data.examples import assign_folds
from leafcoop.encoders.embedding import embed
from leafcoop.encoders.runtime import runtime_for
from leafcoop.encoders.spec import Encoder
from leafcoop.labelling.folder import PhotoFolder
from leafcoop.progress import announce
from leafcoop.sums import Array


@dataclass(frozen=True)
class FolderFeatures:
    """One row for each file that could be read."""

    readable: Array
    """Positions in the folder's names."""
    features: Array
    photographs: Array
    """Equal for plain copies."""
    folds: Array


def features_of(photos: PhotoFolder, encoder: Encoder) -> FolderFeatures:
    encoder = encoder.quantised()
    path = (
        cache_folder()
        / "folders-1"
        / f"{hashlib.sha256(os.fsencode(photos.path)).hexdigest()[:16]}.safetensors"
    )
    key = np.frombuffer(
        hashlib.sha256(repr((runtime_for(encoder).identity, _stamps(photos))).encode()).digest(), np.uint8
    )
    with suppress(OSError, SafetensorError, KeyError, TypeError):
        stored = safetensors.numpy.load_file(path)
        if np.array_equal(stored.pop("key"), key):
            return FolderFeatures(**stored)
    embedded = embed([photos.path / name for name in photos.names], encoder)
    announce(embedded.problems)
    photographs = group_copies(embedded.fingerprints)
    folds = assign_folds(photographs, embedded.digests, seed=0)
    found = FolderFeatures(np.array(embedded.readable, np.int64), embedded.features, photographs, folds)
    write_atomically(path, safetensors.numpy.save({**vars(found), "key": key}), secret=True)
    return found


def _stamps(photos: PhotoFolder) -> list[tuple[str, int, int]]:
    stamps = []
    for name in photos.names:
        with suppress(OSError):
            status = os.stat(f"{photos.path}/{name}")  # noqa: PTH116 (it is five times as quick)
            stamps.append((name, status.st_size, status.st_mtime_ns))
    return stamps
