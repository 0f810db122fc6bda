"""`farm join`'s resident process. It runs for months, so the work on photos is left to a `Worker`."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from os import fspath
from pathlib import Path

from leafcoop.config import IfGone, OnChange, Place
from leafcoop.encoders import store
from leafcoop.errors import LeafcoopError
from leafcoop.installation import require
from leafcoop.network import transport
from leafcoop.network.documents import Document, exclusive_lock
from leafcoop.network.enrolment import AccessDenied, Invitation, fingerprint
from leafcoop.network.farm.home import LEFT, FarmHome
from leafcoop.network.farm.worker import FarmFolders, Tell, Worker
from leafcoop.network.phones.messages import PhoneRequest
from leafcoop.network.transport.protocol import FOLDER, PHONES_ROUTE

LOCK = "join.lock"
NEWS = "news.json"
JOINED = "joined.json"
_RETRY_SECONDS = 5
_ASK_AGAIN_SECONDS = 300
"""For an encoder that the hub does not have yet."""


class News(Document):
    time: datetime
    text: str


class Joined(Document):
    """What the latest `farm join` was given, so that the app can give it again."""

    invitation: Path
    photos: Path | None
    """None for a member that only sponsors phones."""
    labels: Path | None
    file_column: str | None
    label_column: str | None


def join_farm(
    invitation: Place,
    photos: Place | None,
    *,
    home: Place,
    labels: Place | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    on_change: OnChange | None = None,
    if_gone: IfGone | None = None,
    tell: Callable[[str], None] = lambda text: None,
    stop: threading.Event | None = None,
) -> None:
    """Enrol if need be, then take part in the hub's runs until `stop` is set. `labels` adds own spellings.

    `on_change` and `if_gone` are written in the farm's policy. With no `photos`, it only sponsors phones.
    """
    chosen: dict[str, object] = {
        name: each for name, each in [("on_change", on_change), ("if_gone", if_gone)] if each
    }
    if photos is None:
        chosen["sponsor_only"], photos = True, home
    require("flwr")  # before the invitation is spent
    given = FarmFolders(fspath(home), fspath(photos), file_column, label_column)
    # A farm with a mistyped folder gets no home, so the log of this check cannot be kept there.
    with tempfile.TemporaryDirectory() as scratch, Worker(given, tell, Path(scratch, "log")) as worker:
        ready = worker.set_up(fspath(invitation), None if labels is None else fspath(labels), chosen)
    folder, stop = FarmHome.open(Path(home)), stop or threading.Event()
    invited = Invitation.read(Path(invitation), "Give the file that `leafcoop hub invite` wrote.")

    def report(text: str) -> None:
        tell(text)
        News(time=datetime.now(UTC), text=text).write(folder.path / NEWS)

    with exclusive_lock(folder.path / LOCK, f"`leafcoop farm join` is already running with --home {home}."):
        with suppress(ValueError):  # a path that is not text, which JSON cannot hold
            Joined(
                invitation=Path(invitation).absolute(),
                photos=None if "sponsor_only" in chosen else Path(photos).absolute(),
                labels=None if labels is None else Path(labels).absolute(),
                file_column=file_column,
                label_column=label_column,
            ).write(folder.path / JOINED)
        for note in ready.notes:
            tell(f"Note: {note}")
        for line in ready.choices:
            tell(line)
        tell(f"This farm is {invited.farm}, with the fingerprint {fingerprint(folder.public_key)}.")
        said = None
        while not folder.identity.enrolled:
            try:
                folder = transport.enrol(folder, invited)
            except transport.HubDown as error:
                if said != (said := f"Waiting for the hub: {error}"):
                    report(said)
                if stop.wait(_RETRY_SECONDS):
                    return
        if "sponsor_only" in chosen:
            with suppress(LeafcoopError):  # the hub also learns it in the next run that takes phones
                transport.request(folder, PHONES_ROUTE, PhoneRequest(sponsor_only=True))
        own = FarmFolders(
            str(folder.path), str(Path(photos).resolve()), file_column, label_column, ready.spellings
        )
        with (
            Worker(own, report, folder.path / FOLDER / "worker.log") as worker,
            _prefetching(folder, ready.missing_encoder, report) as report_connection,
        ):
            try:
                transport.run_farm(folder, worker.answer, report_connection, stop)
            except AccessDenied:
                if not (folder.path / LEFT).exists():
                    raise
                report("This farm has left its hub. To come back, ask for `leafcoop hub invite --again`.")


@contextmanager
def _prefetching(home: FarmHome, digest: str | None, tell: Tell) -> Iterator[Tell]:
    """Download the encoder ahead of any run. Give the connection's states to what this yields."""
    connected, ending = threading.Event(), threading.Event()

    def on_state(state: str) -> None:
        tell(state)
        (connected.set if state == transport.CONNECTED else connected.clear)()

    def download(digest: str) -> None:
        while connected.wait() and not ending.is_set():
            try:
                if store.find(digest) or transport.download_encoder(home, digest, tell, ending):
                    return
                ending.wait(_ASK_AGAIN_SECONDS)
            except transport.HubDown:  # the connection's own state says so
                ending.wait(_RETRY_SECONDS)
            except LeafcoopError as error:
                with suppress(LeafcoopError):
                    tell(f"{error} This farm will try again when a run begins.")
                return

    if digest:
        threading.Thread(target=download, args=(digest,), daemon=True).start()
    try:
        yield on_state
    finally:
        ending.set()
        connected.set()
