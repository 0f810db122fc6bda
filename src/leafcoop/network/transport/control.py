"""The control API, by which `hub train` and `hub status` reach a running `hub serve`: client and server.

It is a loopback port that takes one request a connection. Each end proves itself with a secret from a file in
the hub's folder. It is not Flower's Control API, which is never served.
"""

import asyncio
import hmac
import json
import secrets
import selectors
import socket
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from leafcoop.atomic import retry_while_in_use, write_atomically
from leafcoop.errors import LeafcoopError
from leafcoop.network.transport.accepting import accept_forever
from leafcoop.network.transport.ipc import FRAME_HEADER, Kind, read_frame, write_frame
from leafcoop.network.transport.protocol import CONTROL_FILE, FOLDER, MAX_MESSAGE, HubDown, NoReply

if TYPE_CHECKING:
    from leafcoop.network.hub.folder import HubFolder
    from leafcoop.network.transport.superlink import SuperLink

_SOCKETS = 8192
_TIMEOUT = 60.0


class ControlClient:
    """Bound to one SuperLink process. Once that ends, every method raises HubDown."""

    def __init__(self, hub: "HubFolder") -> None:
        self._down = f"The hub is not serving. Start `leafcoop hub serve {hub.path}`."
        self._connections = ExitStack()
        with self._raising_hub_down():
            saved = json.loads(retry_while_in_use((hub.path / FOLDER / CONTROL_FILE).read_bytes))
            self._port = int(saved["port"])
            self._password = bytes.fromhex(saved["password"])
            self._server_secret = bytes.fromhex(saved["countersign"])

    def online(self) -> set[str]:
        with self._raising_hub_down(), self._connection() as (_, stream):
            write_frame(stream, Kind.ONLINE)
            return set(json.loads(_read_response(stream)[1]))

    def ask(
        self, messages: Mapping[str, bytes], seconds: float, max_reply: int
    ) -> Iterator[tuple[str, bytes | NoReply]]:
        """Send each farm its message, and yield (farm, reply) once for each, as the replies arrive.

        Nothing is sent until iteration starts. A farm that is offline now gives NoReply at once. Whatever an
        earlier `ask` still waits for is cancelled.
        """
        if any(len(message) > MAX_MESSAGE for message in messages.values()):
            raise LeafcoopError(
                f"A message to a farm is over {MAX_MESSAGE:,} bytes. Train a smaller network."
            )
        self.close()
        deadline = time.monotonic() + seconds
        config = {"ask": secrets.token_hex(16), "max_reply": min(max_reply, MAX_MESSAGE)}
        self._connections = connections = ExitStack()
        with self._raising_hub_down(), connections:
            waiting = connections.enter_context(selectors.DefaultSelector())
            for farm, message in messages.items():
                connection, stream = connections.enter_context(self._connection())
                request = config | {"farm": farm, "seconds": deadline - time.monotonic()}
                write_frame(stream, Kind.ASK, json.dumps(request).encode())
                write_frame(stream, Kind.MESSAGE, message)
                waiting.register(connection, selectors.EVENT_READ, (farm, stream))
            checked = time.monotonic()
            while waiting.get_map():
                ready = waiting.select(0.5)  # on Windows, Ctrl-C does not interrupt it
                if not ready and time.monotonic() - checked > _TIMEOUT:
                    self.online()  # the server keeps the deadline, so it must not hang unnoticed
                    checked = time.monotonic()
                for key, _ in ready:
                    farm, stream = key.data
                    waiting.unregister(key.fileobj)
                    kind, body = _read_response(stream)
                    yield farm, body if kind == Kind.REPLY else NoReply(body.decode())

    def close(self) -> None:
        self._connections.close()

    @contextmanager
    def _connection(self) -> Iterator[tuple[socket.socket, IO[bytes]]]:
        """Closing it cancels its request."""
        with socket.create_connection(("127.0.0.1", self._port), _TIMEOUT) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sendall(self._password)
            stream = cast(IO[bytes], connection.makefile("rwb"))
            try:
                # After a crash, another program may have been given the port.
                if not hmac.compare_digest(stream.read(len(self._server_secret)), self._server_secret):
                    raise HubDown(self._down)
                yield connection, stream
            finally:
                with suppress(OSError):
                    stream.close()

    @contextmanager
    def _raising_hub_down(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, ValueError, KeyError) as error:
            raise HubDown(self._down) from error


@contextmanager
def connect(hub: "HubFolder") -> Iterator[ControlClient]:
    """A client of the hub's control API. Raises HubDown if the hub is not serving."""
    allow_more_sockets()
    with closing(ControlClient(hub)) as client:
        client.online()
        yield client


def allow_more_sockets() -> None:
    """A hub has about three for each farm, and many systems start a process with room for 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _SOCKETS:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _SOCKETS else _SOCKETS, hard))


def online(hub: "HubFolder") -> set[str]:
    """The farms that are connected now."""
    return ControlClient(hub).online()


def _read_response(stream: IO[bytes]) -> tuple[Kind, bytes]:
    kind, body = read_frame(stream)
    if kind == Kind.FAILED:
        raise LeafcoopError(body.decode())
    return kind, body


class ControlServer:
    def __init__(self, superlink: "SuperLink") -> None:
        self._superlink = superlink
        self._password, self._server_secret = secrets.token_bytes(32), secrets.token_bytes(32)

    @asynccontextmanager
    async def serving(self, folder: Path) -> AsyncIterator[None]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            record = {
                "port": listener.getsockname()[1],
                "password": self._password.hex(),
                "countersign": self._server_secret.hex(),
            }
            write_atomically(folder / CONTROL_FILE, json.dumps(record).encode(), secret=True)
            accepting = asyncio.create_task(accept_forever(listener, self._handle))
            try:
                yield
            finally:
                accepting.cancel()

    async def _handle(self, connection: socket.socket, host: str) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)
        with closing(writer), suppress(OSError, EOFError):
            password = await asyncio.wait_for(reader.readexactly(len(self._password)), 10)
            if not hmac.compare_digest(password, self._password):
                return
            writer.write(self._server_secret)
            try:
                kind, body = await self._respond(reader)
            except LeafcoopError as error:
                kind, body = Kind.FAILED, str(error).encode()
            writer.write(FRAME_HEADER.pack(kind, len(body)))
            writer.write(body)
            await writer.drain()

    async def _respond(self, reader: asyncio.StreamReader) -> tuple[Kind, bytes]:
        kind, body = await _read_frame_async(reader)
        if kind == Kind.ONLINE:
            return Kind.ONLINE, json.dumps(sorted(await self._superlink.online())).encode()
        config = json.loads(body) | {"eof": partial(_wait_for_eof, reader)}
        outcome = await self._superlink.send(message=(await _read_frame_async(reader))[1], **config)
        if isinstance(outcome, NoReply):
            return Kind.NO_REPLY, outcome.cause.encode()
        return Kind.REPLY, outcome


async def _read_frame_async(reader: asyncio.StreamReader) -> tuple[Kind, bytes]:
    kind, size = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
    return Kind(kind), await reader.readexactly(size)


async def _wait_for_eof(reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        await reader.read(1)
