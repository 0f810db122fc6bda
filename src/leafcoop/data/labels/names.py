"""Which spellings are one name, and which names probably mean one class."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from leafcoop.errors import LeafcoopError, Problem, plain, printable

_VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f]")


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Equal for names that differ only in case, spaces, punctuation or how accents are encoded."""
    text = unicodedata.normalize("NFKC", printable(name)).casefold()
    # Turkish pairs I with ı and İ with i, which casefold does not.
    text = unicodedata.normalize("NFKC", text.replace("i\u0307", "i").replace("ı", "i"))
    text = _VARIATION_SELECTORS.sub("", text)
    words = "".join(letter if _is_significant(letter) else " " for letter in text)
    # Grade 1.5 is not grade 15.
    key = re.sub(r"(?<=\d) +(?=\d)", ".", words).replace(" ", "")
    return key or "".join(text.split())


def _is_significant(letter: str) -> bool:
    # Marks are the vowels of Hindi and Thai, "So" holds emoji, and +, < and > grade severity.
    category = unicodedata.category(letter)
    return category[0] in "LMN" or category == "So" or letter in "+<>≤≥"


def best_spellings(names: Iterable[str]) -> dict[str, str]:
    """One spelling a key, preferring `Brown spot` to `BrownSpot` and `brown_spot`."""
    best: dict[str, str] = {}
    for name in sorted(map(printable, names), key=lambda n: (-len(n.split()), n.isupper(), len(n), n)):
        best.setdefault(name_key(name), name)
    return dict(sorted(best.items()))


_LATIN_ACCENTS = re.compile("[\u0300-\u036f]")
_NUMBERING = re.compile(r"^\d+[\s._)-]+(?=[^\W\d])")
_FILLER = re.compile("leaves|leafs|leaf|disease(?!d)|plants?")


def likely_same(names_by_farm: Mapping[str, Iterable[str]]) -> list[Problem]:
    """Warn of names that look like one class. Each message's last line is the TOML that joins them."""
    held = {farm: set(names) for farm, names in names_by_farm.items()}
    spelling = best_spellings(name for names in held.values() for name in names)
    farms: dict[str, set[str]] = defaultdict(set)
    for farm, names in held.items():
        for name in names:
            farms[name_key(name)].add(farm)

    # Groups rather than pairs, so that all the lines can go into one file.
    groups: list[list[str]] = []
    for key in sorted(spelling, key=lambda key: (len(key), key)):
        for group in groups:
            # A farm that holds both names means two things by them.
            apart = all(farms[key].isdisjoint(farms[member]) for member in group)
            if apart and _look_alike(spelling[group[0]], spelling[key]):
                group.append(key)
                break
        else:
            groups.append([key])
    return [_merge_advice({spelling[key]: farms[key] for key in group}) for group in groups if group[1:]]


@lru_cache(maxsize=4096)
def _key_words(name: str) -> tuple[str, ...]:
    """The words of a name, without accents and without words such as `leaf` that any class may carry."""
    plain = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", name))
    words = (_FILLER.sub("", name_key(word)) for word in re.split(r"[\s_,.()-]+|(?<=[a-z])(?=[A-Z])", plain))
    return tuple(filter(None, words))


def _look_alike(one: str, other: str) -> bool:
    # Containment and edit ratios are too loose: `Tomato leaf` is in `Tomato leaf late blight`, which is
    # two letters from `Potato leaf late blight`.
    if bool(_NUMBERING.match(one)) != bool(
        _NUMBERING.match(other)
    ):  # `1. Healthy`, but not `1 mg` and `2 mg`
        one, other = _NUMBERING.sub("", one), _NUMBERING.sub("", other)
    first, second = _key_words(one), _key_words(other)
    if not first or not second or re.findall(r"\d+", one) != re.findall(r"\d+", other):
        return False
    short, long = sorted(("".join(first), "".join(second)), key=len)
    if short == long or sorted(first) == sorted(second):
        return True
    # One letter more, as in plurals and mold/mould. Not in front, where it negates: asymptomatic.
    return len(long) == len(short) + 1 > 4 and any(
        long[:at] + long[at + 1 :] == short for at in range(1, len(long))
    )


def _merge_advice(farms_by_name: dict[str, set[str]]) -> Problem:
    name, *others = farms_by_name
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml_string(name)
    found = " and ".join(f"{each!r} ({', '.join(sorted(farms))})" for each, farms in farms_by_name.items())
    return Problem(
        "similar_labels",
        f"{found} are separate classes. If they mean the same, put this line under [labels] in a file "
        f"given with --labels:\n{key} = [{', '.join(map(_toml_string, others))}]",
    )


def _toml_string(text: str) -> str:
    # JSON's escapes are TOML's, except that TOML also forbids a bare DEL.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def checked_class_name(name: str) -> str:
    """Of a class that someone has typed."""
    name = " ".join(name.split())
    if name_key(name) in ("", "ignore") or len(name) > 100 or plain(name) != name:
        raise LeafcoopError("A class's name is 1 to 100 printable characters, and is not 'ignore'.")
    return name
