"""Making the hub's phone page from the published model."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from leafcoop.atomic import write_atomically
from leafcoop.config import DEFAULT_PORT, MAX_WEEKS, checking_flags
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.export.page import PageExtra
from leafcoop.export.page.npm import Package
from leafcoop.export.run import export
from leafcoop.export.server import can_use_tls
from leafcoop.model import storage
from leafcoop.model.card import SavedModel
from leafcoop.network.certificates import distrust
from leafcoop.network.hub.kept_models import KeptModels
from leafcoop.network.hub.phones.page_settings import FOLDER, SETTINGS, PageSettings, read_page_settings
from leafcoop.network.hub.phones.receiving import PIECE_BYTES
from leafcoop.privacy.phones.uploads import STEPS, UploadTerms
from leafcoop.records import Frozen
from leafcoop.tasks.classification.model import ClassModel

HPKE = Package(
    "hpke",
    "1.1.7",
    "sha512-wQGOBpFBFlP2h7euuLuey8yJGUtJ+c8D/ohPxtTQqpICItFtHDpbXk2B29xfUpIFPn0miS9TJVObFGAeEZzDJA==",
    {"package/index.js": "hpke.js"},
)
_LOCK = "page.lock"
_MAX_SHEET = 10_000_000


class HubPage(Frozen):
    url: str
    listen: str
    https: bool
    model: str | None
    """The run whose model it has. None until one is published."""
    words: Path | None
    """The sheet of the page's words, to be translated."""
    problems: tuple[Problem, ...]


def set_up_page(hub: Path, given: dict[str, Any]) -> HubPage:
    """`given` has fields of `PageSettings`, with paths for the sheets. The others stay as they were."""
    with FileLock(hub / _LOCK):
        earlier, problems = read_page_settings(hub), []
        if earlier is None and "url" not in given:
            raise LeafcoopError(
                "Give --url, the address that phones will open: https://leaf.example.org, say."
            )
        sheets: dict[str, Path] = {
            name: Path(given.pop(name)) for name in ("advice", "words") if name in given
        }
        can_use_tls(given.get("cert"), given.get("key"))
        given |= {name: Path(given[name]).absolute() for name in ("cert", "key") if given.get(name)}
        given |= {name: f"page-{name}{path.suffix.lower()}" for name, path in sheets.items()}
        before = earlier.model_dump() if earlier else {"listen": f"127.0.0.1:{DEFAULT_PORT}"}
        with checking_flags():
            settings = PageSettings.model_validate(before | given)
        if earlier and settings.url != earlier.url:
            message = f"What phones have kept under {earlier.url} does not move to this address."
            problems.append(Problem("page_moved", message))
        problems += _untrusted(settings) if given.keys() & {"cert", "url"} else []
        copies = {hub / given[name]: _content(path) for name, path in sheets.items()}
        settings, made = _made(hub, settings, sheets)
        for path, content in copies.items():
            write_atomically(path, content)
        settings.write(hub / SETTINGS)
    words = hub / FOLDER / "words.csv" if settings.model else None
    return HubPage(
        url=settings.url,
        listen=settings.listen,
        https=settings.cert is not None,
        model=settings.model,
        words=words,
        problems=(*problems, *made),
    )


def is_stale(hub: Path) -> bool:
    settings, published = read_page_settings(hub), KeptModels(hub).publication().model
    return bool(settings and published and (settings.model != published or not (hub / FOLDER).is_dir()))


def update_page(hub: Path) -> list[Problem]:
    """Bring it up to the published model. If that fails, the earlier page stays."""
    with FileLock(hub / _LOCK):
        try:
            if (settings := read_page_settings(hub)) is None or not is_stale(hub):
                return []
            settings, problems = _made(hub, settings, {})
        except LeafcoopError as error:
            return [Problem("page_not_updated", f"The phone page does not have the published model. {error}")]
        settings.write(hub / SETTINGS)
        return problems


def _untrusted(settings: PageSettings) -> list[Problem]:
    """It may still be from an authority that is installed on each phone."""
    if not (settings.cert and settings.key):
        return []
    if cause := distrust(host := urlsplit(settings.url).hostname or "", settings.cert, settings.key, None):
        return [Problem("untrusted", f"Phones will probably not trust {settings.cert} for {host} ({cause}).")]
    return []


def _content(sheet: Path) -> bytes:
    if not sheet.is_file():
        raise LeafcoopError(
            f"{sheet} is not a file. The sheet of words to fill in is the hub's page/words.csv."
        )
    if sheet.stat().st_size > _MAX_SHEET:
        raise LeafcoopError(f"{sheet} is far too large for a sheet of words or advice.")
    return sheet.read_bytes()


def _made(hub: Path, settings: PageSettings, sheets: dict[str, Path]) -> tuple[PageSettings, list[Problem]]:
    """`sheets` take the place of those that the hub keeps."""
    if (run := KeptModels(hub).publication().model) is None:
        return settings, []
    model = storage.load(KeptModels(hub).folder(run))
    kept = {name: hub / file for name in ("advice", "words") if (file := getattr(settings, name))} | sheets
    terms = _terms_of(model)
    about = {
        "steps": STEPS,
        "weeks": MAX_WEEKS,
        "piece": PIECE_BYTES,
        "terms": [e.model_dump() for e in terms],
    }
    extra = PageExtra({"hub": about}, HPKE.files()) if terms else None
    made = export(
        model,
        hub / FOLDER,
        kept.get("advice"),
        words=kept.get("words"),
        learning=settings.learning,
        extra=extra,
    )
    served = tuple(dict.fromkeys([*settings.served, *terms]))
    return settings.model_copy(update={"model": run, "served": served}), list(made.problems)


def _terms_of(model: SavedModel) -> list[UploadTerms]:
    """No run sums the features of an encoder that was trained further."""
    if not isinstance(model, ClassModel):
        return []
    card, features = model.card, model.head().centres.shape[1]
    counts = UploadTerms(kind="counts", classes=card.classes)
    sums = UploadTerms(
        kind="statistics", classes=card.classes, encoder=card.encoder.identity, features=features
    )
    return [counts] if card.encoder.tuned else [sums, counts]
