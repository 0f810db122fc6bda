"""What a list's cell says of a photo's label: none, one or several."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from leafcoop.data.labels import name_key
from leafcoop.errors import Problem

_JOINED_BY = " + "
_SURE_SIGNS = r"[;|]| \+ "
# Not `none` or `unknown`, which people use as classes.
_NO_LABEL_WORDS = (
    "na",
    "nan",
    "null",
    "tbd",
    "unlabeled",
    "unlabelled",
    "nolabel",
    "notlabeled",
    "notlabelled",
)
_NO_LABEL_SIGNS = re.compile(
    r"[-–—?¿._/*#\s]*|<NA>|\\N|#(NV|NB|YOK|SAKNAS|\S+/\S+|\S+[!?])"  # with Excel's errors, in its languages
)
_DITTO = re.compile(
    r"[-–\s]*([\"'“”„‘’«»〃″^↑]+|,,|[ií]dem|id\.|d[ie]tt?o|do\.|same( as above)?|as above)[-–.\s]*", re.I
)
_MARKS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "✓", "✔", "sí", "si", "sim", "oui", "ja"), True),
    **dict.fromkeys(("verdadero", "verdadeiro", "vrai", "wahr", "vero"), True),
    **dict.fromkeys(("0", "false", "no", "n", "não", "non", "nein", "falso", "faux", "falsch"), False),
}
_MONTH = r"(jan|ene|fe[bv]|fév|m[aä]r|a[pbv]r|ma[iy]|ju[inl]|a[ugo]|se[pt]|o[cku]t|nov|d[eéi][cz])\w{0,7}\.?"
_DATE = re.compile(
    r"(\d{1,4}[-/.:]\d\d?[-/.:]\d{1,4}|\d\d?:\d\d|20\d\d[01]\d[0-3]\d)([\sT_:].*)?"
    rf"|\d\d?[- ](de )?{_MONTH}([-, ]+(de )?\d\d.*)?|{_MONTH} \d\d?,? \d{{4}}.*"
    r"|(\d{2,4}\s?[年년]\s?)?\d\d?\s?[月월]\s?\d\d?\s?[日일].*",
    re.IGNORECASE,
)
_MAX_WORDS = 20


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def is_ditto(cell: str) -> bool:
    """Whether a cell says "as above". It is not filled in: no row may change another's label."""
    return bool(_DITTO.fullmatch(cell))


def is_no_label(cell: str) -> bool:
    """Whether a cell is empty, or holds what people and programs write for that."""
    # Na is sodium, beside N, P and K.
    return bool(_NO_LABEL_SIGNS.fullmatch(cell)) or (name_key(cell) in _NO_LABEL_WORDS and cell != "Na")


def is_marked(cell: str) -> bool | None:
    """Whether a cell in a class's own column says yes. None if it says neither yes nor no."""
    return False if is_no_label(cell) else _MARKS.get(_whole(unicodedata.normalize("NFKC", cell)).lower())


def _whole(cell: str) -> str:
    """pandas writes whole numbers as 1.0 once a cell of their column is empty, and NumPy as 1.0e+00."""
    if re.fullmatch(r"[0-9](\.[0-9]+)?[eE]\+0[0-9]", cell):
        cell = str(float(cell))
    return number[1] if (number := re.fullmatch(r"([0-9]+)[.,]0+", cell)) else cell


def labels_in(cell: str) -> list[str]:
    """The cell's own text, or the choices in a tool's JSON or a printed list. Outlines are a ValueError."""
    labels = [cell]
    if re.fullmatch(r"\[('[^']*',? ?)+\]", cell):
        labels = re.findall("'([^']*)'", cell)
    elif cell.startswith(("[", "{")):
        try:
            labels = [*_choices(json.loads(cell.replace("\xa0", " ")))]
        except (json.JSONDecodeError, RecursionError):
            if re.match(r"\[?\{", cell):
                raise ValueError(
                    f"{cell[:40]!r}, which is damaged JSON. Type the class's name there"
                ) from None
    return [_whole(label.strip()) for label in labels if not (is_no_label(label) or is_ditto(label))]


def _choices(value: object) -> Iterator[str]:
    match value:
        case [*items] | {"choices": [*items]}:
            for item in items:
                yield from _choices(item)
        case {"taxonomy": [*paths]}:
            yield from (str(path[-1]) for path in paths if isinstance(path, list) and path)
        case dict() if value:
            raise ValueError(
                "outlines or boxes, and not the class of a whole photo. Export the project as JSON"
            )
        case str() | int() | float():
            yield str(value)


def joined(labels: Iterable[str]) -> str:
    """One class for a photo's labels, whatever their order."""
    return _JOINED_BY.join(label for _, label in sorted({name_key(each): each for each in labels}.items()))


def combinations(labels: Iterable[str], where: str) -> list[Problem]:
    """A note of the classes that are several labels. They are kept: no row may change another's label."""
    counts = Counter(labels)
    known = {name_key(part): part for label in counts for part in _parted(label, _SURE_SIGNS)}
    known |= {name_key(label): label for label in counts}
    parts = {label: found for label in counts if (found := _parts(label, known))[1:]}
    if not parts:
        return []
    told = [
        f"{label!r} is made of {' and '.join(map(repr, found))} ({counts[label]:,} of the photos)"
        for label, found in parts.items()
    ]
    more = f" and {len(told) - 5} more" if told[5:] else ""
    first = next(iter(parts))
    ignored, name, spelling = (
        json.dumps(each, ensure_ascii=False) for each in ([*parts][:20], parts[first][0], first)
    )
    message = (
        f"{where} gives some photos several labels. A photo has one class, so each combination is a class of "
        f"its own: {'; '.join(told[:5])}{more}. To leave those photos out, put ignore = {ignored} in a file "
        f"given with --labels. To count them as one of the classes, put {name} = [{spelling}] under "
        "[labels] there"
    )
    return [Problem("several_labels", message, tuple(parts))]


def _parted(label: str, signs: str) -> list[str]:
    return [part.strip() for part in re.split(signs, label) if part.strip()]


def _parts(label: str, known: dict[str, str]) -> list[str]:
    """The labels that a sign parts, or else other classes whose names make up the whole of this one."""
    if (parts := _parted(label, _SURE_SIGNS))[1:]:
        return parts
    # `Pepper, bell` is one name, so these signs need a part that is known as a label.
    if (parts := _parted(label, r"[,/&+]"))[1:] and not known.keys().isdisjoint(map(name_key, parts)):
        return parts
    words = [name_key(word) for word in re.split(r"[\s,+/&、，،和]+", label) if word]
    if len(words) > _MAX_WORDS:
        return []
    ways: dict[int, list[str]] = {0: []}
    for end in range(1, len(words) + 1):
        for start in [*ways]:
            if end - start < len(words) and (part := known.get("".join(words[start:end]))):
                ways.setdefault(end, [*ways[start], part])
        # `and` in any language is a short word between two of them.
        if ways.get(end - 1) and end < len(words) and len(words[end - 1]) <= 4:
            ways.setdefault(end, ways[end - 1])
    return ways.get(len(words), [])
