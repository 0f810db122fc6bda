"""`farm join`: keeping a SuperNode running, and answering what it brings."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue

from leafcoop.network.enrolment import TurnedAway
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.link.children import Child, sole_use
from leafcoop.network.link.frames import Kind

_MODULE = "leafcoop.network.link.supernode"
_LONGEST_PAUSE = 30.0


def attend(
    home: FarmHome, answer: Callable[[bytes], bytes], tell: Callable[[str], None], stop: threading.Event
) -> None:
    """Until `stop` is set. `answer` is called in this thread, and what it raises ends the call.

    `tell` is called from another thread, so that the farm reconnects during a long answer.
    A wrong certificate raises TurnedAway only before the first connection: later it is more likely to be a
    network's login page.
    """
    with sole_use(home.path, "farm join") as folder:
        keeper = _Keeper(home, tell, folder / "supernode.log")
        try:
            keeper.start()
            while not stop.is_set():
                _answer_next(keeper.events, answer)
        finally:
            keeper.end()


def _answer_next(events: "Queue[tuple[Child, bytes] | Exception]", answer: Callable[[bytes], bytes]) -> None:
    event = None
    with suppress(Empty):
        event = events.get(timeout=0.2)
    if isinstance(event, Exception):
        raise event
    if event and event[0].alive:
        event[0].send(Kind.REPLY, answer(event[1]))


class _Keeper(threading.Thread):
    """Starts one SuperNode after another, and passes on their messages."""

    def __init__(self, home: FarmHome, tell: Callable[[str], None], log: Path) -> None:
        super().__init__(daemon=True)
        # Not a SimpleQueue: a signal that comes as its wait runs out can leave it waiting for ever.
        self.events: Queue[tuple[Child, bytes] | Exception] = Queue()
        self._settings = home.identity.model_dump(include={"address", "authority", "node_key"})
        self._tell = tell
        self._log = log
        self._told = ""
        self._has_connected = False
        self._ending = threading.Event()
        self._changing = threading.Lock()
        self._child: Child | None = None

    def run(self) -> None:
        pause = 0.0
        try:
            while child := self._next_child():
                started = time.monotonic()
                self._follow(child)
                pause = 0 if time.monotonic() - started > 60 else min(2 * pause + 0.25, _LONGEST_PAUSE)
                self._ending.wait(pause)
        except Exception as error:
            self.events.put(error)

    def end(self) -> None:
        self._ending.set()
        self._next_child()
        if self.is_alive():
            self.join()

    def _next_child(self) -> Child | None:
        with self._changing:
            if self._child:
                self._child.end()
            self._child = None if self._ending.is_set() else Child(_MODULE, self._settings, self._log)
            return self._child

    def _follow(self, child: Child) -> None:
        explained = False
        for kind, body in child.frames():
            explained = kind == Kind.WAITING
            if kind == Kind.MESSAGE:
                self.events.put((child, body))
            elif kind == Kind.TURNED_AWAY or (kind == Kind.UNTRUSTED and not self._has_connected):
                raise TurnedAway(body.decode())
            elif kind == Kind.READY:
                self._has_connected = True
                self._say("connected")
            else:
                self._say(f"waiting for the hub: {body.decode()}")
        if not explained:
            self._say(
                f"waiting for the hub: Flower's SuperNode stopped, and is started again (see {self._log})"
            )

    def _say(self, state: str) -> None:
        if state != self._told and not self._ending.is_set():
            self._told = state
            self._tell(state)
