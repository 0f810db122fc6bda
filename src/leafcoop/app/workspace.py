"""What the app was opened on, and the folders and models that go with it."""

import hashlib
import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from leafcoop.app.jobs import Jobs
from leafcoop.config import cache_folder
from leafcoop.data.labels import Labels, read_labels
from leafcoop.errors import LeafcoopError
from leafcoop.labelling.folder import PhotoFolder
from leafcoop.model.storage import CARD
from leafcoop.network.documents import Document
from leafcoop.network.farm.home import MODEL, PERSONAL, is_home
from leafcoop.network.farm.join import JOINED, Joined


class Remembered(Document):
    """Choices made in the pages. They are in the cache, so each has a default that loses nothing."""

    photos: Path | None = None
    reads_descriptions: bool = False
    is_connected: bool = False
    """It serves, or takes part, as soon as the app is opened."""
    last_run: dict[str, str | float | bool | None] = {}


@dataclass
class Workspace:
    folder: Path
    model: Path | None = None
    labels_file: Path | None = None
    encoder: str | None = None
    quality: str | None = None
    jobs: Jobs = field(default_factory=Jobs)
    _photos: PhotoFolder | None = None
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def scratch(self) -> Path:
        """For what can be made again."""
        return cache_folder() / "apps-1" / hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:16]

    @property
    def remembered(self) -> Remembered:
        with suppress(LeafcoopError):
            return Remembered.read(self.scratch / "choices.json", "")
        return Remembered()

    def remember(self, **choices: object) -> None:
        with self.lock:
            self.remembered.model_copy(update=choices).write(self.scratch / "choices.json")

    @property
    def is_hub(self) -> bool:
        return (self.folder / "hub.json").exists()

    @property
    def home(self) -> Path:
        """It has private keys, so it lies beside the photos, and not among them."""
        return self.folder if is_home(self.folder) else self._beside(self.folder, "home")

    @property
    def joined(self) -> Joined | None:
        return Joined.read(self.home / JOINED, "Delete it.") if (self.home / JOINED).exists() else None

    @property
    def is_office(self) -> bool:
        return (joined := self.joined) is not None and joined.photos is None

    @property
    def photo_folder(self) -> Path | None:
        if not is_home(self.folder):
            return self.folder
        given = self.remembered.photos or ((joined := self.joined) and joined.photos)
        return given if given and given.is_dir() else None

    def photos(self, *, afresh: bool = False) -> PhotoFolder:
        with self.lock:
            if self.is_hub or (folder := self.photo_folder) is None:
                raise LeafcoopError("Say first which folder has the farm's photos.")
            if afresh or self._photos is None:
                self._photos = PhotoFolder(folder)
            return self._photos

    @property
    def labels_path(self) -> Path:
        """It need not exist."""
        if self.is_hub:
            return self.folder / "labels.toml"
        spellings = self.labels_file or ((joined := self.joined) and joined.labels)
        return spellings or (self.photo_folder or self.folder) / "labels.toml"

    @property
    def existing_labels(self) -> Path | None:
        return self.labels_path if self.labels_path.exists() else None

    def labels(self) -> Labels:
        return read_labels(self.existing_labels)

    @property
    def own_model(self) -> Path:
        """Where the model of the folder's own labels is saved."""
        return self._beside(self.photo_folder or self.folder, "model")

    @property
    def start_model(self) -> Path:
        """Where the model of the descriptions alone is saved."""
        return self.scratch / "start"

    @property
    def shared_model(self) -> Path | None:
        """The one that labelling starts from."""
        return next(
            (each for each in (self.model, self.home / MODEL) if each and (each / CARD).exists()), None
        )

    def models(self) -> dict[str, Path]:
        """Those that can diagnose, by their titles, the likeliest choice first."""
        made = {
            "The farm's personal model": self.home / PERSONAL,
            "The model of your own labels": self.own_model,
        }
        made = {title: path for title, path in made.items() if (path / CARD).exists()}
        found = {
            "The model that you gave": self.model,
            **dict(sorted(made.items(), key=lambda each: -(each[1] / CARD).stat().st_mtime)),
            "The co-operative's shared model": self.home / MODEL,
            "The model of the descriptions alone": self.start_model,
        }
        return {title: path for title, path in found.items() if path and (path / CARD).exists()}

    def model_titled(self, title: str) -> Path:
        if (path := self.models().get(title)) is None:
            raise LeafcoopError("There is no such model yet. Label some photos and make one, or join a hub.")
        return path

    @staticmethod
    def _beside(folder: Path, what: str) -> Path:
        return folder.parent / f"{folder.name}-{what}"


def typed_folder(text: str) -> Path:
    """Windows' "Copy as path" adds quotes."""
    path = Path(os.path.expanduser(text.strip().strip('"')))  # noqa: PTH111 (it never raises)
    if not (text.strip() and os.path.isdir(path)):  # noqa: PTH112
        raise LeafcoopError(f"There is no folder {text}. Give its whole path.")
    return path.absolute()
