"""The thread of `hub serve` that keeps the phone page served, and up to the published model."""

import threading
import time
from contextlib import ExitStack
from pathlib import Path

from leafcoop.errors import LeafcoopError
from leafcoop.export.server import can_use_tls
from leafcoop.http_server import listening, running
from leafcoop.network.enrolment import host_and_port
from leafcoop.network.hub.connections import Tell
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.kept_models import KeptModels
from leafcoop.network.hub.phones.page import is_stale, update_page
from leafcoop.network.hub.phones.page_settings import PageSettings, read_page_settings
from leafcoop.network.hub.phones.routes import application

_LOOK_SECONDS = 1
_RETRY_SECONDS = 600


def serve_page(hub: HubFolder, tell: Tell, stop: threading.Event) -> None:
    """It follows `hub page` and a renewed certificate, with no restart."""
    listening_as, made_for, retry_at, said = None, None, 0.0, None
    with ExitStack() as server:
        while True:
            try:
                if settings := read_page_settings(hub.path):
                    if (wanted := _listener_of(settings)) != listening_as:
                        listening_as = None
                        server.close()
                        _listen(hub, settings, server)
                        listening_as = wanted
                        tell(f"Serving the phone page on {settings.listen}. Phones open {settings.url}")
                    if (
                        run := KeptModels(hub.path).publication().model
                    ) != made_for or time.monotonic() > retry_at:
                        made_for, retry_at = run, time.monotonic() + _RETRY_SECONDS
                        _update(hub, tell)
            except Exception as error:  # the farms are served whatever becomes of the page
                if said != (said := str(error) if isinstance(error, LeafcoopError) else repr(error)):
                    tell(f"Warning: the phone page is not served as it should be. {said}")
            if stop.wait(_LOOK_SECONDS):
                return


def _listener_of(settings: PageSettings) -> tuple[object, ...]:
    files: list[Path] = [path for path in (settings.cert, settings.key) if path]
    return (
        settings.listen,
        settings.url,
        *((path, path.exists() and path.stat().st_mtime_ns) for path in files),
    )


def _listen(hub: HubFolder, settings: PageSettings, server: ExitStack) -> None:
    can_use_tls(settings.cert, settings.key)
    listener = server.enter_context(
        listening(*host_and_port(settings.listen), "`leafcoop hub page --listen`")
    )
    server.enter_context(running(application(hub), listener, settings.cert, settings.key))


def _update(hub: HubFolder, tell: Tell) -> None:
    if is_stale(hub.path):
        for problem in update_page(hub.path):
            tell(f"Warning: {problem.message}")
        if not is_stale(hub.path):
            tell("The phone page has the published model.")
