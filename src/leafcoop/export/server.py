"""Serving a model's phone page and JSON endpoint."""

import ipaddress
import math
import shutil
import ssl
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from leafcoop.config import DEFAULT_MEGABYTES, DEFAULT_MEGAPIXELS, DEFAULT_PORT, Place
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.export import page
from leafcoop.export.contract import FILE
from leafcoop.export.page.files import SETTINGS, learning_in, page_files
from leafcoop.export.page.npm import EngineUnavailable
from leafcoop.export.routes import Limits, application
from leafcoop.export.runtime import load_exported
from leafcoop.http_server import listening, running


@dataclass(frozen=True)
class Server:
    url: str
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class _Asked:
    """Keywords of `export`."""

    advice: Path | None
    words: Path | None
    farm: str | None
    fp32: bool
    learning: bool


@contextmanager
def serve(
    model: Place,
    *,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    advice: Place | None = None,
    cert: Place | None = None,
    key: Place | None = None,
    names: Iterable[str] = (),
    max_megabytes: float = DEFAULT_MEGABYTES,
    max_megapixels: float = DEFAULT_MEGAPIXELS,
    farm: str | None = None,
    words: Place | None = None,
    fp32: bool = False,
    learning: bool = True,
) -> Iterator[Server]:
    """Serve a model's folder, an export's folder or a model.onnx until the block ends. None is changed.

    A new export into an export's folder is served from then on, by the page and the endpoint alike.
    """
    for flag, limit in (("--max-megabytes", max_megabytes), ("--max-megapixels", max_megapixels)):
        if not 0 < limit < math.inf:
            raise LeafcoopError(f"{flag} must be a number above 0.")
    advice, words = (None if sheet is None else Path(sheet) for sheet in (advice, words))
    asked = _Asked(advice, words, farm, fp32, learning)
    tls, problems = can_use_tls(cert, key), list[Problem]()
    with ExitStack() as stack:
        listener = stack.enter_context(listening(host, port))  # first, since an export takes a while
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="leafcoop-")))
        try:
            folder = _folder_for(Path(model), asked, scratch, problems)
        except EngineUnavailable as error:
            folder = scratch
            problems.append(Problem("no_page", f"Only the JSON endpoint is served. {error}"))

        address, port = listener.getsockname()[:2]
        local = ipaddress.ip_address(address).is_loopback
        if not local:
            message = "Whoever can reach this computer can use the model and copy it: there is no login."
            plain = "" if tls else " Without HTTPS, phones cannot keep the page for offline use."
            problems.append(Problem("open_server", message + plain))
        known = {name.lower() for name in (*names, host, address, "localhost")} if local else None
        limits = Limits(max_megabytes, max_megapixels)
        app = application(folder, limits, known)
        stack.enter_context(running(app, listener, cert, key))
        shown = f"[{host}]" if ":" in host else host
        yield Server(f"{'https' if tls else 'http'}://{shown}:{port}/", tuple(problems))


def _folder_for(model: Path, asked: _Asked, scratch: Path, problems: list[Problem]) -> Path:
    """A folder with model.onnx and its page. An export's own is used if it is whole, and is as `asked`."""
    if not model.exists():
        raise LeafcoopError(f"{model} does not exist. Give a model's folder, an export's, or a model.onnx.")
    file = model / FILE if model.is_dir() else model
    if model.is_dir() and ((model / "model.json").exists() or not file.exists()):
        from leafcoop.model.storage import load

        saved = load(model)
        from leafcoop.export.run import export  # it imports PyTorch

        problems += export(saved, scratch, **asdict(asked)).problems
        return scratch
    for flag, given in {
        "--farm": asked.farm,
        "--fp32": asked.fp32,
        "--no-learning": not asked.learning,
    }.items():
        if given:
            raise LeafcoopError(f"{flag} has no use with {file}. Give it to `leafcoop export` instead.")
    is_whole = file.name == FILE and bool(page_files(file.parent))
    if asked.advice is None and asked.words is None and file.name == FILE:
        if is_whole:
            return file.parent
        if (file.parent / SETTINGS).exists():
            message = (
                f"The page beside {file} is damaged or another model's. A new one is served, with no advice."
            )
            problems.append(Problem("stale_page", message))
    load_exported(file)  # so that an error names the user's file
    shutil.copyfile(file, scratch / FILE)
    if is_whole:  # so that what the export has and this page lacks is told
        shutil.copyfile(file.parent / SETTINGS, scratch / SETTINGS)
    extra = learning_in(file.parent) if is_whole else None
    problems += page.write_page(scratch, asked.advice, words=asked.words, extra=extra)
    return scratch


def can_use_tls(cert: Place | None, key: Place | None) -> bool:
    if cert is None and key is None:
        return False
    if cert is None or key is None:
        raise LeafcoopError("--cert and --key go together. Give both.")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key, password="")  # it would otherwise prompt
    except OSError as error:
        raise LeafcoopError(
            f"Cannot use --cert {cert} with --key {key}: {error.strerror}. Give a PEM certificate and its "
            "own key, without a password."
        ) from None
    return True
