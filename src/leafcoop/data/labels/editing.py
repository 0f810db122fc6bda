"""Changing a labels file, with the rest of it kept as it was typed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from leafcoop.atomic import write_atomically
from leafcoop.data.labels.files import MAX_LABELS_BYTES, labels_in, read_labels
from leafcoop.data.labels.names import checked_class_name, name_key
from leafcoop.data.text_files import toml_text
from leafcoop.errors import LeafcoopError


def add_class(
    path: Path,
    name: str,
    spellings: Iterable[str] = (),
    description: str | None = None,
    crop: str | None = None,
    mask: str | None = None,
) -> None:
    """The file need not exist."""
    labels, name = read_labels(path if path.exists() else None), checked_class_name(name)
    if known := labels.resolve(name):
        raise LeafcoopError(f"The list already has that class, as {known}.")
    if labels.crops and not crop:
        raise LeafcoopError(f"Give its --crop: {', '.join(labels.crops)}, or a new one.")
    with _editing(path) as document:
        _table(document, "labels")[name] = list(spellings)
        if description:
            _table(document, "descriptions", "description")[name] = description
        if mask:
            _table(document, "masks")[name] = mask
        if crop:
            crops = _table(document, "crops", "crop")
            known = next((each for each in labels.crops if name_key(each) == name_key(crop)), crop)
            key = next((key for key in crops if name_key(key) == name_key(crop)), crop)
            crops[key] = [*labels.crops.get(known, ()), name]


def describe_class(path: Path, name: str, description: str) -> None:
    """In place of any earlier ones. Each line is one phrasing."""
    labels, texts = read_labels(path), [line.strip() for line in description.splitlines() if line.strip()]
    if (known := labels.resolve(name)) is None:
        raise LeafcoopError(f"The list has no class {name}.")
    with _editing(path) as document:
        if known not in map(labels.resolve, listed := _table(document, "labels")):
            listed[known] = []  # it was known by its description alone
        table = _table(document, "descriptions", "description")
        for key in [key for key in table if labels.resolve(key) == known]:
            del table[key]
        if texts:
            table[known] = texts if texts[1:] else texts[0]


def remove_class(path: Path, name: str) -> None:
    """With its spellings, its descriptions and its place in a crop."""
    labels = read_labels(path)
    if (known := labels.resolve(name)) is None:
        raise LeafcoopError(f"The list has no class {name}.")
    with _editing(path) as document:
        for section, table in document.items():
            if name_key(section) in ("crops", "crop"):
                crops = {name_key(crop): names for crop, names in labels.crops.items()}
                for crop in [crop for crop in table if known in crops.get(name_key(crop), ())]:
                    table[crop] = [each for each in crops[name_key(crop)] if each != known]
            elif isinstance(table, dict):
                for key in [key for key in table if labels.resolve(key) == known]:
                    del table[key]


@contextmanager
def _editing(path: Path) -> Iterator[tomlkit.TOMLDocument]:
    yield (document := tomlkit.parse(toml_text(path, MAX_LABELS_BYTES) if path.exists() else ""))
    labels_in(document.unwrap(), path)
    write_atomically(path, tomlkit.dumps(document).encode())


def _table(document: tomlkit.TOMLDocument, *names: str) -> Any:
    key = next((key for key in document if name_key(key) in names), names[0])
    return document.setdefault(key, tomlkit.table())
