"""The child process in which a farm reads photos and answers its hub, as `farm join` sees it.

It starts at a message and is ended when idle. Python, NumPy and ONNX Runtime keep much of the memory that
they free, so only an exit gives it back. `worker_main.py` is the other side.
"""

import json
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict, dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Self

from leafcoop import progress
from leafcoop.errors import LeafcoopError
from leafcoop.network.transport.ipc import Child, Kind

_MODULE = f"{__package__}.worker_main"
_POLL_SECONDS = 1.0
_MAX_CRASHES = 5

Tell = Callable[[str], None]


class Request(StrEnum):
    """A frame with one of these is followed by a frame with its argument."""

    SET_UP = auto()
    ANSWER = auto()
    IS_IDLE = auto()


class Channel(StrEnum):
    """Where a line from the child would have gone, had it been said in this process."""

    TELL = auto()
    PROGRESS = auto()
    WARNING = auto()


@dataclass(frozen=True)
class FarmFolders:
    home: str
    photos: str
    file_column: str | None
    label_column: str | None
    spellings: str = "{}"
    """The farm's own `Labels`, as JSON."""


@dataclass(frozen=True)
class SetUp:
    spellings: str
    notes: list[str]
    choices: list[str]
    """What the farm has agreed to, in plain words."""
    missing_encoder: str | None
    """The digest of an encoder to download before any run."""


class _Crashed(Exception):
    pass


class Worker:
    """`tell` is called from the caller's thread, or from another while the child works in the background."""

    def __init__(self, folders: FarmFolders, tell: Tell, log: Path) -> None:
        path = [entry for entry in sys.path if isinstance(entry, str)]  # imports ignore the others
        self._settings = {"folders": asdict(folders), "path": path, "shown": progress.is_shown()}
        self._screens: dict[Channel, Tell] = {
            Channel.TELL: tell,
            Channel.PROGRESS: progress.inform,
            Channel.WARNING: logging.getLogger("leafcoop").warning,
        }
        self._log = log
        self._child: tuple[Child, Iterator[tuple[Kind, bytes]]] | None = None
        self._crashes = 0
        """Since a child last ended with its work done."""
        self._has_worked = False
        """Whether the child has had a second message. Its first may be the one that the last died of."""
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._polling = threading.Thread(target=copy_context().run, args=(self._end_when_idle,), daemon=True)

    def __enter__(self) -> Self:
        self._polling.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._closing.set()
        self._polling.join()
        self._end()

    def set_up(self, invitation: str, labels: str | None, chosen: dict[str, object]) -> SetUp:
        """Check the photos, make the home, and check its policy and ledger."""
        with self._lock:
            try:
                return SetUp(
                    **json.loads(
                        self._call(Request.SET_UP, json.dumps([invitation, labels, chosen]).encode())
                    )
                )
            except _Crashed:
                said = self._log.read_text("utf-8") if self._log.exists() else "It may be short of memory."
                raise LeafcoopError(f"This computer could not check the photos. {said}") from None

    def answer(self, message: bytes) -> bytes:
        """After a crash a new child gets the message. It knows no run, so it sends no second upload."""
        with self._lock:
            self._has_worked = self._child is not None
            while self._crashes < _MAX_CRASHES:
                with suppress(_Crashed):
                    return self._call(Request.ANSWER, message)
        raise LeafcoopError(
            f"The work on the photos stopped unexpectedly {_MAX_CRASHES} times. Close other programs to free "
            f"memory, then start `leafcoop farm join` again. There may be more in {self._log}."
        )

    def _end_when_idle(self) -> None:
        while not self._closing.wait(_POLL_SECONDS):
            with self._lock, suppress(_Crashed, LeafcoopError):
                if self._child and json.loads(self._call(Request.IS_IDLE, b"")):
                    self._crashes = 0 if self._has_worked else self._crashes
                    self._end()

    def _call(self, request: Request, argument: bytes) -> bytes:
        if self._child is None:
            started = Child(_MODULE, self._settings, self._log, os.environ)
            self._child = started, started.frames()
        child, frames = self._child
        child.send(Kind.ASK, request.encode())
        child.send(Kind.MESSAGE, argument)
        for kind, body in frames:
            if kind == Kind.REPLY:
                return body
            if kind == Kind.FAILED:
                self._end()
                raise LeafcoopError(json.loads(body))
            if kind == Kind.MESSAGE:
                self._show(*json.loads(body))
        self._end()
        self._crashes += 1
        self._show(Channel.TELL, "The work on the photos stopped unexpectedly. Memory may have run out.")
        raise _Crashed

    def _show(self, channel: Channel, text: str) -> None:
        """The text may name photos, so whether it can be shown must not bear on a reply."""
        with suppress(Exception):
            self._screens[channel](text)

    def _end(self) -> None:
        if self._child:
            self._child[0].end()
        self._child, self._has_worked = None, False
