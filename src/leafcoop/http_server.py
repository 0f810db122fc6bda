"""Running a web application on a thread, for `serve` and `app`."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from leafcoop.config import Place
from leafcoop.errors import LeafcoopError

_CONNECTIONS = 128
# Not by `mimetypes`, which on Windows asks the registry, where .js is often plain text.
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".png": "image/png",
    ".wasm": "application/wasm",
}


def listening(host: str, port: int, flags: str = "--host or --port") -> socket.socket:
    if not host.strip():  # which a socket takes for every address
        raise LeafcoopError("--host is empty. Give 127.0.0.1, or 0.0.0.0 to let other devices in.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise LeafcoopError(f"Cannot listen on {host}, port {port}: {error}. Change {flags}.") from None


@contextmanager
def running(
    app: FastAPI, listener: socket.socket, cert: Place | None = None, key: Place | None = None
) -> Iterator[None]:
    """The socket already listens, so requests wait for the thread and none is refused."""
    config = uvicorn.Config(
        app,
        loop="asyncio:SelectorEventLoop",  # Windows' default closes the port if a caller hangs up early
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        limit_concurrency=_CONNECTIONS,
        timeout_graceful_shutdown=5,
        ssl_certfile=cert,
        ssl_keyfile=key,
    )
    config.load()
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
