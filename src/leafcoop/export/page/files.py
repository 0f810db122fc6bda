"""Putting the page's files beside a model, and telling later whether they are still intact."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from leafcoop.atomic import remove_file, write_atomically
from leafcoop.data.own_files import encode_marked
from leafcoop.errors import Problem
from leafcoop.export.contract import FILE
from leafcoop.export.layout import layout_of
from leafcoop.export.page import learning
from leafcoop.export.page.engine import engine_files
from leafcoop.export.page.languages import is_filled
from leafcoop.export.page.listing import LISTING, PART_NAME, SERVICE_WORKER, listing_of, read_listing
from leafcoop.export.page.npm import integrity
from leafcoop.export.page.texts import Texts, lost_texts, read_texts, template
from leafcoop.export.runtime import ExportedModel, load_exported
from leafcoop.progress import announce
from leafcoop.tasks import page_script

INDEX = "index.html"
SETTINGS = "settings.json"
_LEARNING_FILES = (learning.SHARED, learning.CONSTANTS)
_TEMPLATES = ("words.csv", "words-new.csv")
_FOR_HUB = re.compile(r"(member|upload).*\.js")
_GREEN = "#14532d"
_ICON_SIDES = (192, 512)

POLICY = (
    "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self'; connect-src 'self'; "
    "style-src 'self'; img-src 'self' blob:; manifest-src 'self'; base-uri 'none'; form-action 'none'"
)
HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    # These two let the engine use several cores.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
"""Sent by `serve`, and added by the service worker on any other host."""


@dataclass(frozen=True)
class PageExtra:
    """What is added to a page: keys of settings.json, and files that a phone keeps with the rest."""

    settings: Mapping[str, object] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)

    def __or__(self, other: "PageExtra") -> "PageExtra":
        return PageExtra({**self.settings, **other.settings}, {**self.files, **other.files})


def write_page(
    folder: Path,
    advice: Path | None,
    *,
    words: Path | None = None,
    extra: PageExtra | None = None,
    model: bytes | None = None,
) -> list[Problem]:
    """Write the page for `folder`'s model.onnx, or for the `model` that is to replace it.

    Nothing is written until all of it has been made. Returns the warnings.
    """
    contract = (load_exported(folder / FILE) if model is None else ExportedModel(model)).contract
    data = (folder / FILE).read_bytes() if model is None else model
    extra, layout, engine = extra or PageExtra(), layout_of(data), engine_files()
    texts, problems = read_texts(advice, words, contract, "hub" in extra.settings)
    problems += _lost_since(folder, texts)
    sheet = _place_template(template(texts, contract), folder, words, problems)
    announce(problems)
    settings = {
        "contract": contract.model_dump(),
        **texts.settings(),
        "model": integrity(data),
        **({"encoder": contract.encoder} if contract.encoder else {}),
        "features_output": list(layout.features_output),
        **extra.settings,
    }

    made = _static_files(with_hub="hub" in settings)
    worker = f"const HEADERS = {json.dumps(HEADERS)};\n".encode() + made.pop(SERVICE_WORKER)
    made["task.js"] = page_script(contract.task)
    made[SETTINGS] = json.dumps(settings).encode()
    made |= {**engine, **extra.files, FILE: data}
    lasting = {name: range(len(content)) for name, content in engine.items()} | {FILE: layout.encoder}
    listing, parts = listing_of(made, lasting, worker)
    made[SERVICE_WORKER] = f'const VERSION = "{listing.version}";\n'.encode() + worker
    made[LISTING] = listing.model_dump_json(exclude_none=True).encode()  # last: it announces the version
    _replace_files(folder, sheet | parts | made)
    return problems


def read_settings(folder: Path) -> dict[str, Any]:
    """Those of the page in `folder`. Empty if they are missing or damaged."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(settings := json.loads((folder / SETTINGS).read_bytes()), dict):
            return settings
    return {}


def learning_extra(made: Mapping[str, bytes]) -> PageExtra:
    """For `learning_files`."""
    return PageExtra({"learning": True} if made else {}, made)


def learning_in(folder: Path) -> PageExtra:
    """What the intact page in `folder` learns with."""
    names = _LEARNING_FILES if read_settings(folder).get("learning") else ()
    return learning_extra({name: (folder / name).read_bytes() for name in names})


def _lost_since(folder: Path, texts: Texts) -> list[Problem]:
    try:
        return lost_texts(read_settings(folder), texts)
    except (ValueError, LookupError, TypeError, AttributeError):  # damaged settings hold nothing to lose
        return []


def _place_template(
    sheet: bytes, folder: Path, words: Path | None, problems: list[Problem]
) -> dict[str, bytes]:
    """The sheet to translate under its name, which is never that of someone's translations."""
    for name in _TEMPLATES:
        path = folder / name
        is_given = words is not None and os.path.realpath(words) == os.path.realpath(path)
        if _holds(path, sheet) or not (is_given or is_filled(path)):
            return {name: sheet}
        if words is None:
            message = (
                f"{path} holds translations that the page does not use. To use them, give --words {path}."
            )
            problems.append(Problem("unused_words", message))
    return {}


def _static_files(with_hub: bool) -> dict[str, bytes]:
    paths = (files(__package__) / "static").iterdir()
    made = {path.name: path.read_bytes() for path in paths if with_hub or not _FOR_HUB.fullmatch(path.name)}
    made[INDEX] = made[INDEX].replace(b"{{ policy }}", POLICY.encode())
    made["manifest.json"] = json.dumps(_manifest()).encode()
    return made | {f"icon-{side}.png": _draw_icon(side) for side in _ICON_SIDES}


def _replace_files(folder: Path, made: Mapping[str, bytes]) -> None:
    """In order. Then what only an earlier export needed is removed, or it would be published too."""
    earlier = {*(listing.files if (listing := read_listing(folder)) else ()), *_LEARNING_FILES}
    for name, data in made.items():
        if not _holds(folder / name, data):  # its date stays, so a tool that uploads changes passes it over
            write_atomically(folder / name, data)
    for path in list(folder.iterdir()):
        if path.name not in made and (path.name in earlier or PART_NAME.fullmatch(path.name)):
            remove_file(path)


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.stat().st_size == len(data) and path.read_bytes() == data
    except OSError:
        return False


def page_files(folder: Path) -> list[str]:
    """The names of the page's files, or none unless they are all intact and made for `folder`'s model."""
    listing = read_listing(folder)
    if listing is None or INDEX not in listing.files:
        return []
    try:
        if not set(listing.names) <= {path.name for path in folder.iterdir()}:
            return []
        return listing.names if listing.matches(folder) else []
    except OSError:
        return []


def holds_page(folder: Path) -> bool:
    """Whether `write_page` wrote in `folder`, whatever has become of some of the files."""
    if (listing := read_listing(folder)) and FILE in listing.files:
        return True
    with suppress(OSError):
        return (
            re.match(rb'const VERSION = "\w{16}";\nconst HEADERS', (folder / SERVICE_WORKER).read_bytes())
            is not None
        )
    return False


def _manifest() -> dict[str, object]:
    return {
        "name": "leafcoop",
        "start_url": "./",
        "scope": "./",
        "display": "standalone",
        "background_color": "#ffffff",
        "theme_color": _GREEN,
        "icons": [
            {"src": f"icon-{side}.png", "sizes": f"{side}x{side}", "type": "image/png", "purpose": purpose}
            for side in _ICON_SIDES
            for purpose in ("any", "maskable")
        ],
    }


def _draw_icon(side: int) -> bytes:
    """A PNG of a leaf, within the middle circle that every phone's icon shape keeps."""
    large = 4 * side  # Pillow's shapes have jagged edges

    def at(along: float, across: float) -> tuple[float, float]:
        forward = (along - 0.45) * 0.44
        return (0.5 + forward + across) * large, (0.5 - forward + across) * large

    edge = [(step / 60, 0.135 * math.sin(math.pi * (step / 60) ** 0.8)) for step in range(61)]
    picture = Image.new("RGB", (large, large), _GREEN)
    pen = ImageDraw.Draw(picture)
    pen.polygon([at(*point) for point in edge] + [at(along, -out) for along, out in edge[::-1]], "white")
    pen.line([at(-0.12, 0), at(0.05, 0)], "white", large // 36)
    pen.polygon([at(0.08, 0.009), at(0.8, 0), at(0.08, -0.009)], _GREEN)
    return encode_marked(picture.reduce(4), "PNG")
