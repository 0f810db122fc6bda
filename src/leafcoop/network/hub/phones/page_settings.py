"""Where a hub serves the phone page, and what it was last made from. docs/formats.md has the format."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from leafcoop.network.documents import Document
from leafcoop.network.enrolment import Address
from leafcoop.privacy.phones.uploads import UploadTerms

SETTINGS = "page.json"
FOLDER = "page"


def _checked_url(typed: str) -> str:
    parts = urlsplit(typed.strip() if "//" in typed else f"https://{typed.strip()}")
    if not parts.hostname or parts.username or parts.query or parts.fragment or len(typed) > 200:
        raise ValueError("write it as phones will open it, such as https://leaf.example.org")
    if parts.scheme != "https" and (parts.scheme, parts.hostname) not in _LOCAL:
        raise ValueError("phones can take part only over https")
    if parts.port == 0 or not typed.strip().isprintable() or " " in typed.strip():
        raise ValueError("it has a space, or the port 0")
    return parts._replace(path=parts.path.removesuffix("index.html").rstrip("/") + "/").geturl()


_LOCAL = {("http", "localhost"), ("http", "127.0.0.1")}


class PageSettings(Document):
    url: Annotated[str, AfterValidator(_checked_url)]
    listen: Address
    cert: Path | None = None
    key: Path | None = None
    advice: str | None = None
    words: str | None = None
    """These two name copies in the hub's folder."""
    learning: bool = True
    model: str | None = None
    """The run whose model the page has."""
    served: tuple[UploadTerms, ...] = ()
    """The terms that its versions have given phones, which may send long after."""

    def allows(self, terms: UploadTerms) -> bool:
        return terms.model_copy(update={"first_week": 0}) in self.served


def read_page_settings(hub: Path) -> PageSettings | None:
    cure = "Delete it, and run `leafcoop hub page` again."
    return PageSettings.read(hub / SETTINGS, cure) if (hub / SETTINGS).exists() else None
