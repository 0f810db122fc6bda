"""The encoders that a hub passes on to its farms: the pinned ones on its disk, and its runs' and model's."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from leafcoop.encoders import model_hub, store
from leafcoop.encoders.manifest import CONFIG, PREPROCESSOR, WEIGHTS, Manifest
from leafcoop.encoders.pinned import pin_with
from leafcoop.errors import LeafcoopError


@dataclass(frozen=True)
class HeldEncoder:
    folder: Path
    manifest: Manifest
    stamp: object
    """Changes when a file does."""


class HubEncoders:
    """It never downloads, and never looks in a folder that a farm names."""

    def __init__(self, hub: Path) -> None:
        self._hub = hub
        self._known: dict[Path, HeldEncoder] = {}
        self._lock = threading.Lock()

    def find(self, digest: str) -> HeldEncoder | None:
        """By `Manifest.digest`. Files are hashed once, not for each range that a farm asks for."""
        with self._lock:
            for folder in self._folders(digest):
                with suppress(LeafcoopError, OSError):
                    held, stamp = self._known.get(folder), _stamp(folder)
                    if held is None or held.stamp != stamp:
                        held = self._known[folder] = HeldEncoder(folder, Manifest.of(folder), stamp)
                    if held.manifest.digest == digest:
                        return held
        return None

    def _folders(self, digest: str) -> Iterator[Path]:
        yield from [folder for folder, held in self._known.items() if held.manifest.digest == digest]
        if pin_with(digest) and (folder := store.find_on_disk(digest)):
            yield folder
        # These are slow to import, and would delay `hub serve`.
        from leafcoop.network.hub.kept_models import KeptModels
        from leafcoop.network.hub.run_record import Run

        encoders = [run.offer.encoder for run in Run.all_kept(self._hub)]
        with suppress(LeafcoopError):
            encoders += [model.card.encoder] if (model := KeptModels(self._hub).published()) else []
        for encoder in encoders:
            if (encoder.reads_text and (folder := store.find_weights(encoder.digest))) or (
                encoder.revision and (folder := model_hub.cached(encoder.name, encoder.revision))
            ):
                yield folder
            elif Path(encoder.name).is_absolute():
                yield Path(encoder.name)


def _stamp(folder: Path) -> object:
    found = (path.stat() for name in (CONFIG, WEIGHTS, PREPROCESSOR) if (path := folder / name).exists())
    return [(each.st_size, each.st_mtime_ns) for each in found]
