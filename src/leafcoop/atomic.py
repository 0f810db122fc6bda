"""Writing so that nothing is lost: a file is replaced whole, and a folder has one writer at a time."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from itertools import takewhile
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from leafcoop.errors import LeafcoopError

PARTIAL_PREFIX = ".leafcoop-partial-"
_LOCK = ".leafcoop-lock"
_REPLACE_TRIES = 20

P = ParamSpec("P")
T = TypeVar("T")

_locked: ContextVar[frozenset[str]] = ContextVar("locked", default=frozenset())
"""The folders that this run holds, so that `train` can save its model."""


def write_atomically(path: Path, data: bytes, *, secret: bool = False) -> None:
    """Return once `data` is on the disk. Only its owner can read a `secret` file, from the first byte."""
    partial = path.with_name(PARTIAL_PREFIX + secrets.token_hex(8))
    mode = 0o600 if secret else 0o666
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
        _sync_folder(path.parent)
    except OSError as error:
        raise LeafcoopError(
            f"Cannot write {path}: {error.strerror}. Choose a place that you can write to and that has room."
        ) from error


def check_links(out: Path) -> None:
    """Refuse an --out that is a dangling or looping link, or lies under one."""
    for path in (out, *out.absolute().parents):
        if os.path.lexists(path) and not os.path.exists(path):  # noqa: PTH110 (it never raises)
            what = "is" if path == out else f"lies under {path}, which is"
            raise LeafcoopError(f"--out {out} {what} a link that leads nowhere. Name another place.")


@contextmanager
def writing_in(out: str | os.PathLike[str] | None, wait: float = 0) -> Iterator[None]:
    """Be the one writer of the folder `out`, or refuse after `wait` seconds. None is no folder.

    Enter it before any long work. The lock is the system's, so it ends with the process. A folder that was
    made for it is removed if nothing was written there.
    """
    if out is None or (real := os.path.realpath(out)) in _locked.get():
        yield
        return
    with ExitStack() as stack:
        _lock(Path(out), wait, stack)
        stack.callback(_locked.reset, _locked.set(_locked.get() | {real}))
        yield


def writes_in_out(command: Callable[P, T]) -> Callable[P, T]:
    """Run a function `writing_in` the folder that its keyword `out` names."""

    @wraps(command)
    def locked(*arguments: P.args, **keywords: P.kwargs) -> T:
        given: dict[str, Any] = (command.__kwdefaults__ or {}) | keywords
        with writing_in(given.get("out")):
            return command(*arguments, **keywords)

    return locked


def _lock(out: Path, wait: float, stack: ExitStack) -> None:
    from filelock import FileLock, Timeout  # slow to import, and --help needs none

    check_links(out)
    folder = out.absolute()
    for new in reversed([*takewhile(lambda path: not os.path.lexists(path), (folder, *folder.parents))]):
        stack.callback(_tidy, new.rmdir)
    try:
        if folder.exists() and not folder.is_dir():
            raise LeafcoopError(f"--out {out} is a file. Name a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        was_killed = (folder / _LOCK).exists()
        stack.enter_context(FileLock(folder / _LOCK, timeout=wait))
    except Timeout:
        raise LeafcoopError(
            f"Another leafcoop run is writing in {out}. Wait for it to end, or name another folder."
        ) from None
    except OSError as error:
        raise LeafcoopError(f"--out {out}: {error.strerror}. Name another folder.") from error
    # While it is still held, or it might be the next run's. On Windows, filelock removes it.
    stack.callback(_tidy, (folder / _LOCK).unlink)
    for partial in folder.glob(f"{PARTIAL_PREFIX}*") if was_killed else ():
        _tidy(partial.unlink)


def _tidy(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses while a reader has the old file open."""
    for _ in range(_REPLACE_TRIES - 1):
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(0.05)
    partial.replace(path)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
