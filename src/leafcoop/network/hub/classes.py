"""Adding a class to a hub's labels file, with the rest of the file kept as it was typed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomlkit

from leafcoop.atomic import write_atomically
from leafcoop.config import checking_flags
from leafcoop.data.labels import name_key
from leafcoop.data.labels.files import MAX_LABELS_BYTES, labels_in
from leafcoop.data.text_files import toml_text
from leafcoop.errors import LeafcoopError
from leafcoop.federation.run import check_class_count
from leafcoop.network.enrolment import Proposal
from leafcoop.network.hub.folder import HubFolder


def add_class(
    hub: HubFolder,
    name: str,
    spellings: Iterable[str],
    description: str | None,
    crop: str | None,
    mask: str | None,
) -> None:
    path, labels = Path(hub.path, "labels.toml"), hub.labels()
    with checking_flags():
        name = Proposal(name=name.strip()).name
    if known := labels.resolve(name):
        raise LeafcoopError(f"The hub's list already has that class, as {known}.")
    if bool(labels.masks) != (mask is not None):
        raise LeafcoopError(
            "Give --mask, the class's colour or index, if the hub trains on masks, and only then."
        )
    if labels.crops and not crop:
        raise LeafcoopError(f"Give its --crop: {', '.join(labels.crops)}, or a new one.")
    document = tomlkit.parse(toml_text(path, MAX_LABELS_BYTES))
    _table(document, "labels")[name] = list(spellings)
    if description:
        _table(document, "descriptions", "description")[name] = description
    if mask:
        _table(document, "masks")[name] = mask
    if crop:
        crops = _table(document, "crops", "crop")
        known = next((each for each in labels.crops if name_key(each) == name_key(crop)), crop)
        crops[next((key for key in crops if name_key(key) == name_key(crop)), crop)] = [
            *labels.crops.get(known, ()),
            name,
        ]
    check_class_count(labels_in(document.unwrap(), path))
    write_atomically(path, tomlkit.dumps(document).encode())


def _table(document: tomlkit.TOMLDocument, *names: str) -> Any:
    key = next((key for key in document if name_key(key) in names), names[0])
    return document.setdefault(key, tomlkit.table())
