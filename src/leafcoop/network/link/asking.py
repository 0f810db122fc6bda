"""`hub train` and `hub status`: putting questions to a running `hub serve`. `desk` is the other side."""

import hmac
import json
import secrets
import selectors
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO, TYPE_CHECKING, cast

from leafcoop.errors import LeafcoopError
from leafcoop.network.link.frames import Kind, read_frame, write_frame
from leafcoop.network.link.terms import DESK_FILE, FOLDER, MAX_MESSAGE, HubDown, Silence

if TYPE_CHECKING:
    from leafcoop.network.hub.folder import HubFolder

_PATIENCE = 60.0


class _Call:
    """One connection to the desk. Closing it withdraws its message."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), _PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = cast(IO[bytes], self.socket.makefile("rwb"))

    def close(self) -> None:
        with suppress(OSError):
            self.stream.close()
        self.socket.close()


class Link:
    """To one life of the hub's SuperLink. Once that ends, every method raises HubDown."""

    def __init__(self, hub: "HubFolder") -> None:
        self._down = f"The hub is not serving. Start `leafcoop hub serve {hub.path}`."
        self._calls = ExitStack()
        with self._noticing_death():
            desk = json.loads((hub.path / FOLDER / DESK_FILE).read_bytes())
            self._port = int(desk["port"])
            self._password, self._countersign = (bytes.fromhex(desk[k]) for k in ("password", "countersign"))

    def online(self) -> set[str]:
        with self._noticing_death(), self._call() as call:
            write_frame(call.stream, Kind.ONLINE)
            return set(json.loads(self._outcome(call)[1]))

    def ask(
        self, messages: Mapping[str, bytes], seconds: float, max_reply: int
    ) -> Iterator[tuple[str, bytes | Silence]]:
        """Each farm once, as its reply arrives. Nothing is sent until the first is asked for.

        A farm that is offline now is silent at once. Whatever an earlier `ask` still waits for is withdrawn.
        """
        if any(len(message) > MAX_MESSAGE for message in messages.values()):
            raise LeafcoopError(
                f"A message to a farm is over {MAX_MESSAGE:,} bytes. Train a smaller network."
            )
        self.close()
        deadline = time.monotonic() + seconds
        terms = {"ask": secrets.token_hex(16), "max_reply": min(max_reply, MAX_MESSAGE)}
        self._calls = calls = ExitStack()
        with self._noticing_death(), calls:
            waiting = calls.enter_context(selectors.DefaultSelector())
            for farm, message in messages.items():
                call = calls.enter_context(self._call())
                errand = terms | {"farm": farm, "seconds": deadline - time.monotonic()}
                write_frame(call.stream, Kind.ASK, json.dumps(errand).encode())
                write_frame(call.stream, Kind.MESSAGE, message)
                waiting.register(call.socket, selectors.EVENT_READ, (farm, call))
            while waiting.get_map():
                ready = waiting.select(_PATIENCE)
                if not ready:
                    self.online()  # the desk keeps the deadline, so it must not hang unnoticed
                for key, _ in ready:
                    farm, call = key.data
                    waiting.unregister(call.socket)
                    kind, body = self._outcome(call)
                    yield farm, body if kind == Kind.REPLY else Silence(body.decode())

    def close(self) -> None:
        self._calls.close()

    @contextmanager
    def _call(self) -> Iterator[_Call]:
        with closing(_Call(self._port)) as call:
            call.stream.write(self._password)
            call.stream.flush()
            # After a crash, another program may have been given the port.
            if not hmac.compare_digest(call.stream.read(len(self._countersign)), self._countersign):
                raise HubDown(self._down)
            yield call

    @staticmethod
    def _outcome(call: _Call) -> tuple[Kind, bytes]:
        kind, body = read_frame(call.stream)
        if kind == Kind.FAILED:
            raise LeafcoopError(body.decode())
        return kind, body

    @contextmanager
    def _noticing_death(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, ValueError, KeyError) as error:
            raise HubDown(self._down) from error


@contextmanager
def connect(hub: "HubFolder") -> Iterator[Link]:
    with closing(Link(hub)) as link:
        link.online()
        yield link


def online(hub: "HubFolder") -> set[str]:
    """The farms that are connected now."""
    return Link(hub).online()
