"""The labels file, as people type it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from leafcoop.config import Place
from leafcoop.data.labels.classes import Labels, MaskValue, class_by_key, mask_values
from leafcoop.data.labels.names import best_spellings, name_key
from leafcoop.data.text_files import read_toml
from leafcoop.errors import LeafcoopError, printable

MAX_LABELS_BYTES = 1_000_000
MAX_PHRASES, MAX_PHRASE_LETTERS = 8, 300

_SINGULAR = {"description": "descriptions", "crop": "crops"}
_EXAMPLE = '"brown spot" = ["Helminthosporium"]'


def read_labels(path: Place | None) -> Labels:
    """Read a labels file: an `ignore` list, and the tables of docs/photos.md."""
    if path is None:
        return Labels()
    return labels_in(read_toml(path := Path(path), MAX_LABELS_BYTES, _EXAMPLE), path)


def labels_in(document: dict[str, object], path: Path) -> Labels:
    try:
        return _labels_from(document)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise LeafcoopError(f"{printable(path)}: {cause}.") from None
    except ValueError as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None


def _labels_from(document: dict[str, object]) -> Labels:
    entries: list[tuple[str, object]] = []
    masks: dict[str, tuple[MaskValue, ...]] = {}
    mask_ignore: tuple[MaskValue, ...] = ()
    tables: dict[str, list[tuple[str, object]]] = {"descriptions": [], "crops": []}
    for key, value in document.items():
        section = _SINGULAR.get(name_key(key), name_key(key))
        if section == "ignore":
            entries.append((key, value))
        elif section not in ("labels", "masks", *tables):
            raise ValueError(
                f"{key!r} is not part of a labels file, which holds ignore = [...], [labels], "
                "[descriptions], [crops] and [masks]. Classes go below a line that says [labels]"
            )
        elif not isinstance(value, dict):
            raise ValueError(f"write [{section}] on a line of its own, with one class a line below it")
        elif section == "labels":
            entries += value.items()
        elif section in tables:
            for name, given in value.items():
                (entries if name_key(name) == "ignore" else tables[section]).append((name, given))
        else:
            for name, given in value.items():
                if not name.strip():
                    raise ValueError('a class has an empty name. Write it as lesion = "#ff0000"')
                _refuse_rgb_triple(name, given)
                if name_key(name) != "ignore":
                    masks[name] = mask_values(name, given)
                    continue
                # TOML files an `ignore` of names, typed at the end, under whichever table came last.
                items = _spellings(name, given)
                values = [item for item in items if re.fullmatch(r"#.*|-?\d+", item.strip())]
                mask_ignore += mask_values(name, values)
                entries.append((name, [item for item in items if item not in values]))

    classes: dict[str, tuple[str, ...]] = {}
    ignore: tuple[str, ...] = ()
    for name, spellings in _with_parts(entries):
        if name_key(name) == "ignore":
            ignore += spellings
        else:
            classes[name] = spellings
    try:
        owners = class_by_key(classes)
    except ValueError as error:
        raise ValueError(f"{error} (case, spaces and punctuation do not count). Keep it in one") from None
    for name in ignore:
        if owner := owners.get(name_key(name)):
            raise ValueError(f"{name!r} is both ignored and under the class {owner!r}. Remove one of the two")
    labels = Labels(classes=classes, ignore=ignore, masks=masks, mask_ignore=mask_ignore)
    return _with_tables(labels, tables["descriptions"], tables["crops"])


def _with_tables(
    labels: Labels, descriptions: list[tuple[str, object]], crops: list[tuple[str, object]]
) -> Labels:
    """A name in either table is a class, unless it is ignored."""
    phrases = [(name, _phrases(name, value)) for name, value in descriptions]
    labels = labels.covering(name for name, _ in phrases)
    members = [(crop.strip(), _members(labels, crop, value)) for crop, value in crops]
    labels = labels.covering(name for _, names in members for name in names)
    spelling = best_spellings(crop for crop, _ in members)
    described = _grouped((labels.resolve(name), text) for name, texts in phrases for text in texts)
    by_crop = _grouped(
        (spelling[name_key(crop)], labels.resolve(n)) for crop, names in members for n in names
    )
    return labels.model_copy(update={"descriptions": described, "crops": by_crop})


def _grouped(pairs: Iterable[tuple[str | None, str | None]]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, list[str]] = {}
    for key, value in dict.fromkeys(pairs):
        if key and value:
            groups.setdefault(key, []).append(value)
    return {key: tuple(values) for key, values in groups.items()}


def _phrases(name: str, value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    if not name.strip() or not all(isinstance(item, str) for item in items):
        raise ValueError(
            f"under [descriptions], {name!r} needs a text or a list of texts, and a name with a dot needs "
            'quotes. Write it as "brown spot" = "rice leaf with brown spot"'
        )
    texts = tuple(" ".join(printable(item).split()) for item in map(str, items) if item.strip())
    if len(texts) > MAX_PHRASES or any(len(text) > MAX_PHRASE_LETTERS for text in texts):
        raise ValueError(
            f"under [descriptions], give {name!r} at most {MAX_PHRASES} texts, each of at most "
            f"{MAX_PHRASE_LETTERS} characters"
        )
    return texts


def _members(labels: Labels, crop: str, value: object) -> Sequence[str]:
    """Without brackets, "blast, tungro" is two classes, unless one is spelt so."""
    if not crop.strip() or type(value) not in (str, int, list):
        raise ValueError(
            f'under [crops], {crop!r} needs a list of classes. Write it as rice = ["blast", "tungro"]'
        )
    if isinstance(value, str) and labels.resolve(value) is None:
        value = re.split("[,;]", value)
    return [name.strip() for name in _spellings(crop, value)]


def _with_parts(entries: list[tuple[str, object]]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each line's spellings. Without brackets, "LeafBlast, BLB" is two names and "Pepper, bell" is one.

    So such a text stands for itself, and for each of its parts that no other line has.
    """
    lines = []
    for name, value in entries:
        parts = re.findall(r"[^,;\s][^,;]*", value) if isinstance(value, str) else []
        lines.append((name, _spellings(name, value), [part.strip() for part in parts if parts[1:]]))
    uses = Counter(key for name, whole, parts in lines for key in {*map(name_key, (name, *whole, *parts))})
    for name, whole, parts in lines:
        yield name, (*whole, *(part for part in parts if uses[name_key(part)] == 1))


def _refuse_rgb_triple(name: str, given: object) -> None:
    """[255, 0, 0] is meant as red, but would be the indices 255 and 0."""
    if not isinstance(given, list) or len(given) != 3:
        return
    if all(type(item) is int and 0 <= item < 256 for item in given) and len({*given}) < 3:
        raise ValueError(
            f"under [masks], {name!r} has a list of numbers, which are indices. Write the colour as "
            f'"#{bytes(given).hex()}"'
        )


def _spellings(name: str, value: object) -> tuple[str, ...]:
    if not name.strip():
        raise ValueError(f"a class has an empty name. Write it as {_EXAMPLE}")
    items = value if isinstance(value, list) else [value]
    # Whole numbers are names too: many sets call their class folders 0, 1, 2.
    if any(type(item) not in (str, int) for item in items):
        raise ValueError(
            f"{name!r} needs a list of names, and a name with a dot needs quotes. Write it as {_EXAMPLE}"
        )
    return tuple(str(item) for item in items if str(item).strip())
