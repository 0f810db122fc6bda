"""`hub serve` and `farm join`: each runs Flower in a child process, and restarts it when it dies."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, Queue
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from leafcoop.errors import LeafcoopError
from leafcoop.network.enrolment import AccessDenied
from leafcoop.network.transport.control import allow_more_sockets
from leafcoop.network.transport.ipc import Child, Kind
from leafcoop.network.transport.protocol import CONNECTED, CONTROL_FILE, FOLDER

if TYPE_CHECKING:
    from leafcoop.network.farm.home import FarmHome
    from leafcoop.network.hub.folder import HubFolder

_HUB_MODULE = f"{__package__}.gateway"
_FARM_MODULE = f"{__package__}.supernode"
_MAX_CRASHES = 5
_MAX_BACKOFF = 30.0
_START_SECONDS = 300.0
"""Flower's imports take seconds, or minutes while a virus scanner reads each file."""


@contextmanager
def run_hub(hub: "HubFolder") -> Iterator[Callable[[], None]]:
    """Farms can connect inside this block. Call what it yields regularly: it restarts a dead SuperLink."""
    allow_more_sockets()
    with _locked_folder(hub.path, "hub serve") as folder:
        log = folder / "superlink.log"
        crashes: deque[float] = deque(maxlen=_MAX_CRASHES)
        child = _start_hub(hub, log)

        def restart_if_dead() -> None:
            nonlocal child
            if child.alive:
                return
            child.end()
            crashes.append(time.monotonic())
            if len(crashes) == _MAX_CRASHES and crashes[-1] - crashes[0] < 60:
                raise LeafcoopError(f"Flower's SuperLink died {_MAX_CRASHES} times in a minute. See {log}.")
            child = _start_hub(hub, log)

        try:
            yield restart_if_dead
        finally:
            with suppress(OSError):  # on Windows a client may have it open; a stale one does no harm
                (folder / CONTROL_FILE).unlink()
            child.end()


def _start_hub(hub: "HubFolder", log: Path) -> Child:
    child = Child(_HUB_MODULE, {"folder": str(hub.path)}, log)
    try:
        kind, cause = next(child.frames(_START_SECONDS), (Kind.FAILED, b""))
        if kind != Kind.READY:
            raise LeafcoopError(cause.decode() or f"Flower's SuperLink did not start. See {log}.")
    except BaseException:
        child.end()
        raise
    return child


def run_farm(
    home: "FarmHome", answer: Callable[[bytes], bytes], tell: Callable[[str], None], stop: threading.Event
) -> None:
    """Reply to each of the hub's messages with `answer(message)`, in this thread, until `stop` is set.

    What `answer` raises ends the call. `tell` gets each change of connection state, from another thread, so
    that the farm reconnects during a long answer.
    A wrong certificate raises AccessDenied only before the first connection: later it is more likely to be a
    network's login page.
    """
    with _locked_folder(home.path, "farm join") as folder:
        supervisor = _SuperNodeSupervisor(home, tell, folder / "supernode.log")
        try:
            supervisor.start()
            while not stop.is_set():
                supervisor.answer_next(answer)
        finally:
            supervisor.end()


class _SuperNodeSupervisor(threading.Thread):
    """Starts one SuperNode after another, and passes on their messages."""

    def __init__(self, home: "FarmHome", tell: Callable[[str], None], log: Path) -> None:
        super().__init__(daemon=True)
        # Not a SimpleQueue: a signal that comes as its wait runs out can leave it waiting for ever.
        self._events: Queue[tuple[Child, bytes] | Exception] = Queue()
        self._settings = home.identity.model_dump(include={"address", "authority", "node_key"})
        self._tell = tell
        self._log = log
        self._state = ""
        self._has_connected = False
        self._ending = threading.Event()
        self._child_lock = threading.Lock()
        self._child: Child | None = None

    def run(self) -> None:
        backoff = 0.0
        try:
            while child := self._next_child():
                started = time.monotonic()
                self._read_events(child)
                backoff = 0 if time.monotonic() - started > 60 else min(2 * backoff + 0.25, _MAX_BACKOFF)
                self._ending.wait(backoff)
        except Exception as error:
            self._events.put(error)

    def answer_next(self, answer: Callable[[bytes], bytes]) -> None:
        try:
            event = self._events.get(timeout=0.2)
        except Empty:
            return
        if isinstance(event, Exception):
            raise event
        child, message = event
        if child.alive:
            child.send(Kind.REPLY, answer(message))

    def end(self) -> None:
        self._ending.set()
        self._next_child()
        if self.is_alive():
            self.join()

    def _next_child(self) -> Child | None:
        with self._child_lock:
            if self._child:
                self._child.end()
            self._child = None if self._ending.is_set() else Child(_FARM_MODULE, self._settings, self._log)
            return self._child

    def _read_events(self, child: Child) -> None:
        explained = False
        for kind, body in child.frames(_START_SECONDS):
            explained = kind == Kind.WAITING
            if kind == Kind.MESSAGE:
                self._events.put((child, body))
            elif kind == Kind.TURNED_AWAY or (kind == Kind.UNTRUSTED and not self._has_connected):
                raise AccessDenied(body.decode())
            elif kind == Kind.READY:
                self._has_connected = True
                self._report(CONNECTED)
            else:
                self._report(f"waiting for the hub: {body.decode()}")
        if not explained:
            self._report(
                f"waiting for the hub: Flower's SuperNode stopped, and is started again (see {self._log})"
            )

    def _report(self, state: str) -> None:
        if state != self._state and not self._ending.is_set():
            self._state = state
            self._tell(state)


@contextmanager
def _locked_folder(parent: Path, command: str) -> Iterator[Path]:
    """The transport's folder inside `parent`. The system frees the lock however its holder ends."""
    folder = parent / FOLDER
    lock = FileLock(folder / "running.lock", thread_local=False)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise LeafcoopError(
            f"`leafcoop {command}` is already running in {parent}. Stop that one first."
        ) from None
    except OSError as error:
        raise LeafcoopError(f"Cannot write in {folder}: {error.strerror}. Run as its owner.") from error
    try:
        yield folder
    finally:
        lock.release()
