"""Putting the page's files beside a model, and telling later whether they are still intact."""

import hashlib
import json
import math
import re
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Literal

from PIL import Image, ImageDraw
from pydantic import BaseModel, ValidationError

from leafcoop.atomic import write_atomically
from leafcoop.data.own_files import encode_marked
from leafcoop.export.contract import FILE
from leafcoop.export.page.advice import Advice, read_advice
from leafcoop.export.page.engine import engine_files
from leafcoop.export.page.npm import integrity
from leafcoop.export.runtime import load_exported
from leafcoop.progress import announce
from leafcoop.tasks import page_script

INDEX = "index.html"
LISTING = "files.json"
SERVICE_WORKER = "sw.js"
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


class Listed(BaseModel):
    integrity: str
    size: int


class Listing(BaseModel):
    """What a phone must hold to work offline."""

    format: Literal[1] = 1
    version: str
    files: dict[str, Listed]


def write_page(folder: Path, advice: Path | None) -> None:
    """Write the page beside `folder`'s model.onnx, which is left as it is whatever goes wrong."""
    contract, model = load_exported(folder / FILE).contract, _listed((folder / FILE).read_bytes())
    entries, problems = read_advice(advice, contract.classes) if advice else (Advice(), [])
    announce(problems)
    settings = {"contract": contract.model_dump(), "advice": entries.model_dump(), "model": model.integrity}

    made = {path.name: path.read_bytes() for path in (files(__package__) / "static").iterdir()}
    worker = f"const HEADERS = {json.dumps(HEADERS)};\n".encode() + made.pop(SERVICE_WORKER)
    made[INDEX] = made[INDEX].replace(b"{{ policy }}", POLICY.encode())
    made["task.js"] = page_script(contract.task)
    made["settings.json"] = json.dumps(settings).encode()
    made["manifest.json"] = json.dumps(_manifest()).encode()
    made |= {f"icon-{side}.png": _draw_icon(side) for side in _ICON_SIDES} | engine_files()

    listed = {name: _listed(made[name]) for name in sorted(made)} | {FILE: model}
    version = hashlib.sha256(worker + "".join(each.integrity for each in listed.values()).encode())
    listing = Listing(version=version.hexdigest()[:16], files=listed)
    made[SERVICE_WORKER] = f'const VERSION = "{listing.version}";\n'.encode() + worker
    made[LISTING] = listing.model_dump_json().encode()  # last: it announces the new version to phones
    for name, data in made.items():
        write_atomically(folder / name, data)


def page_files(folder: Path) -> list[str]:
    """The names of the page's files, or none unless they are all intact and made for `folder`'s model."""
    try:
        listing = Listing.model_validate_json((folder / LISTING).read_bytes())
        present = {path.name for path in folder.iterdir()}
        names = [*listing.files, SERVICE_WORKER, LISTING]
        whole = present >= {*names, INDEX} and all(
            _listed((folder / name).read_bytes()) == listed for name, listed in listing.files.items()
        )
    except (OSError, ValidationError):
        return []
    return names if whole else []


def holds_page(folder: Path) -> bool:
    """Whether `write_page` wrote in `folder`, whatever has become of some of the files."""
    with suppress(OSError, ValidationError):
        if FILE in Listing.model_validate_json((folder / LISTING).read_bytes()).files:
            return True
    with suppress(OSError):
        return (
            re.match(rb'const VERSION = "\w{16}";\nconst HEADERS', (folder / SERVICE_WORKER).read_bytes())
            is not None
        )
    return False


def _listed(data: bytes) -> Listed:
    return Listed(integrity=integrity(data), size=len(data))


def _manifest() -> dict[str, object]:
    return {
        "name": "leafcoop",
        "description": "Diagnose a plant from photos, with no connection.",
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
