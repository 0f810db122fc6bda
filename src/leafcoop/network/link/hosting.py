"""`hub serve`: keeping the hub's child process running."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leafcoop.errors import LeafcoopError
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.link.children import Child, sole_use
from leafcoop.network.link.frames import Kind
from leafcoop.network.link.terms import DESK_FILE

_MODULE = "leafcoop.network.link.hub_process"
_MOST_DEATHS = 5


class Serving:
    def __init__(self, hub: HubFolder, folder: Path) -> None:
        self._hub = hub
        self._log = folder / "superlink.log"
        self._deaths: deque[float] = deque(maxlen=_MOST_DEATHS)
        self._child = self._start()

    def check(self) -> None:
        """Start SuperLink again if it has died, which takes a few seconds."""
        if self._child.alive:
            return
        self._child.end()
        self._deaths.append(time.monotonic())
        if len(self._deaths) == _MOST_DEATHS and self._deaths[-1] - self._deaths[0] < 60:
            raise LeafcoopError(f"Flower's SuperLink died {_MOST_DEATHS} times in a minute. See {self._log}.")
        self._child = self._start()

    def close(self) -> None:
        self._child.end()

    def _start(self) -> Child:
        child = Child(_MODULE, {"folder": str(self._hub.path)}, self._log)
        try:
            kind, cause = next(child.frames(), (Kind.FAILED, b""))
            if kind != Kind.READY:
                raise LeafcoopError(cause.decode() or f"Flower's SuperLink did not start. See {self._log}.")
        except BaseException:
            child.end()
            raise
        return child


@contextmanager
def serving(hub: HubFolder) -> Iterator[Serving]:
    """Farms can connect from when this is entered until it is left."""
    with sole_use(hub.path, "hub serve") as folder:
        running = Serving(hub, folder)
        try:
            yield running
        finally:
            (folder / DESK_FILE).unlink(missing_ok=True)
            running.close()
