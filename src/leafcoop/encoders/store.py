"""The encoders that this computer made, or got from a hub or a memory stick. See docs/formats.md."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from leafcoop.atomic import PARTIAL_PREFIX, retry_while_in_use
from leafcoop.config import cache_folder
from leafcoop.encoders import model_hub
from leafcoop.encoders.manifest import File, Manifest
from leafcoop.encoders.pinned import pin_with
from leafcoop.errors import LeafcoopError

_DIGITS = 16
"""Of a digest in a folder's name, as Windows limits a path's length. Finding checks the whole digest."""


class Damaged(LeafcoopError):
    """A file is not the one in the manifest."""


def find(digest: str) -> Path | None:
    """The received copy whose `Manifest.digest` this is, if it is whole."""
    named = (each for each in _folders() if each.name.endswith(digest[:_DIGITS]))
    return next((each for each in named if (found := _manifest(each)) and found.digest == digest), None)


def find_weights(digest: str) -> Path | None:
    """A whole copy with this `Encoder.digest`, for a caller whose preprocessing is settled."""
    named = (each for each in _folders() if each.name.startswith(digest[:_DIGITS]))
    return next(
        (each for each in named if (found := _manifest(each)) and found.weights_digest == digest), None
    )


def find_on_disk(digest: str) -> Path | None:
    """As `find`, or else a pinned encoder in the model hub client's cache."""
    if (folder := find(digest)) or (pin := pin_with(digest)) is None or pin.is_tower:
        return folder
    folder = model_hub.cached(pin.repository, pin.revision)
    return folder if folder and (found := _manifest(folder)) and found.digest == digest else None


@contextmanager
def receiving(manifest: Manifest, source: str) -> Iterator[Path]:
    """The folder in which the files from `source` gather, once no other process is using it.

    After an error or a kill it keeps what has arrived, for resuming. Otherwise the encoder is whole, so
    what came of it from other sources is removed too.
    """
    partial = _root() / f"{PARTIAL_PREFIX}{source}-{manifest.digest[:_DIGITS]}"
    cure = "Make room, or set LEAFCOOP_CACHE to a folder that you can write to and that has room."
    try:
        _root().mkdir(parents=True, exist_ok=True)
        with FileLock(f"{partial}.lock"):
            partial.mkdir(exist_ok=True)
            needed = manifest.size - size_of(partial)
            if shutil.disk_usage(partial).free < needed and find(manifest.digest) is None:
                raise LeafcoopError(f"The encoder needs {needed / 1e6:,.0f} MB more in {_root()}. {cure}")
            yield partial
            shutil.rmtree(partial, ignore_errors=True)
        for other in _root().glob(f"{PARTIAL_PREFIX}*-{manifest.digest[:_DIGITS]}"):
            with suppress(Timeout), FileLock(f"{other}.lock", timeout=0):
                shutil.rmtree(other, ignore_errors=True)
    except OSError as error:
        raise LeafcoopError(f"Cannot keep the encoder in {_root()}: {error.strerror}. {cure}") from error


def size_of(partial: Path) -> int:
    return sum(path.stat().st_size for path in partial.iterdir())


def keep(partial: Path, manifest: Manifest) -> Path:
    """Check each file, then make them all visible at once. A file that fails the check is deleted."""
    damaged = [name for name, file in manifest.files.items() if File.at(partial / name).sha256 != file.sha256]
    for name in damaged:
        (partial / name).unlink()
    if damaged:
        raise Damaged(f"The encoder's {damaged[0]} is not what it should be, and was not kept.")
    for name in manifest.files:
        with (partial / name).open("ab") as file:
            os.fsync(file.fileno())
    folder = _root() / f"{manifest.weights_digest[:_DIGITS]}-{manifest.digest[:_DIGITS]}"
    if find(manifest.digest) is None:
        shutil.rmtree(folder, ignore_errors=True)
        retry_while_in_use(lambda: partial.replace(folder))
    return folder


def _root() -> Path:
    return cache_folder().absolute() / "received-encoders"


def _folders() -> list[Path]:
    return sorted(_root().glob("[0-9a-f]*"))


def _manifest(folder: Path) -> Manifest | None:
    with suppress(LeafcoopError, OSError):
        return Manifest.of(folder)
    return None
