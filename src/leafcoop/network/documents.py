"""The small JSON files of hubs and farms: each has a format version, and is replaced atomically."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock, Timeout
from pydantic import ValidationError

from leafcoop.atomic import retry_while_in_use, write_atomically
from leafcoop.errors import LeafcoopError, check_format
from leafcoop.permissions import restrict_folder
from leafcoop.records import Extended

FORMAT = 1
_MAX_BYTES = 10_000_000


class Document(Extended):
    latest_format: ClassVar[int] = FORMAT
    format: int = FORMAT

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2).encode(), secret=True)

    @classmethod
    def read(cls, path: Path, cure: str) -> Self:
        """`cure` tells the user what to do if the file is missing or damaged."""
        try:
            text = retry_while_in_use(lambda: _read_bytes(path, cure)).decode("utf-8-sig")
            check_format(path, json.loads(text)["format"], cls.latest_format)
            return cls.model_validate_json(text)
        except OSError as error:
            raise LeafcoopError(f"{path} cannot be read ({error.strerror}).") from None
        except ValidationError as error:
            cause = first_fault(error)
        except UnicodeDecodeError:
            cause = "it is not UTF-8 text"
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            cause = str(error)
        raise LeafcoopError(f"{path} is damaged, or is another kind of file ({cause}). {cure}")


def _read_bytes(path: Path, cure: str) -> bytes:
    if not path.is_file():
        raise LeafcoopError(f"{path} does not exist. {cure}")
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is over {_MAX_BYTES:,} bytes")
    return path.read_bytes()


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}".removeprefix(": ")[:300]


def make_private_folder(path: Path, leftovers: Collection[str]) -> None:
    """A new folder, an empty one, or one with only what an interrupted set-up left."""
    from leafcoop.data.lists import is_hidden  # it loads Pillow, which an idle farm should not hold

    try:
        path.mkdir(parents=True, exist_ok=True)
        if others := [p.name for p in path.iterdir() if p.name not in leftovers and not is_hidden(p.name)]:
            raise LeafcoopError(f"{path} already holds {min(others)}. Name a new folder.")
        restrict_folder(path)
    except OSError as error:
        raise LeafcoopError(f"Cannot make the folder {path}: {error.strerror}. Name another.") from error


@contextmanager
def exclusive_lock(path: Path, otherwise: str, seconds: float = 1) -> Iterator[None]:
    """Hold a lock, or fail with the message `otherwise`. The system frees it when the process dies."""
    try:
        held = FileLock(path).acquire(timeout=seconds)
    except Timeout:
        raise LeafcoopError(otherwise) from None
    with held:
        yield


def is_locked(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
