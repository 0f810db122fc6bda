"""A farm's `site.toml`: where it lies, its rows of panels and its camera. None of it leaves the farm."""

import difflib
import re
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta, timezone, tzinfo
from pathlib import Path

from leafcoop.data.labels import name_key
from leafcoop.data.text_files import read_toml
from leafcoop.errors import LeafcoopError, printable

SITE_FILE_NAMES = ("site.toml", "site.toml.txt")  # Notepad adds .txt and Explorer hides it
MAX_SITE_BYTES = 100_000


@dataclass(frozen=True)
class Rows:
    """Endless parallel rows of panels, in metres and degrees."""

    height: float
    """Of a panel's lower edge, above the crop."""
    pitch: float
    width: float
    """Along the panel's slope."""
    tilt: float
    azimuth: float
    """The way that the panels face, clockwise from north. The rows run at a right angle to it."""


@dataclass(frozen=True)
class Camera:
    """A pinhole camera's pose, in metres and degrees."""

    height: float
    """Above the crop."""
    offset: float
    """From the middle of a row, in the direction that the panels face."""
    heading: float
    """The direction of the picture's top, clockwise from north."""
    field_of_view: float
    """Across the upright picture's width."""
    tilt: float = 0.0
    """0 looks straight down, and 90 at the horizon."""


@dataclass(frozen=True)
class Site:
    latitude: float = field(repr=False)
    longitude: float = field(repr=False)
    time_zone: tzinfo = field(repr=False)
    rows: Rows
    camera: Camera | None = None


# Each setting's limits, and an example.
_LENGTHS = {
    "panels.height": (0.0, 30.0, "2.5"),
    "panels.pitch": (0.1, 100.0, "5.0"),
    "panels.width": (0.01, 30.0, "2.0"),
    "camera.height": (0.01, 1000.0, "1.5"),
    "camera.offset": (-1000.0, 1000.0, "0.0"),
}
_ANGLES = {
    "latitude": (-90.0, 90.0, "44.5"),
    "longitude": (-180.0, 180.0, "11.3"),
    "panels.tilt": (0.0, 90.0, "25"),
    "panels.azimuth": (0.0, 360.0, "180"),
    "camera.heading": (0.0, 360.0, "0"),
    "camera.field_of_view": (1.0, 170.0, "70"),
    "camera.tilt": (0.0, 90.0, "0"),
}
_NUMBERS = _LENGTHS | _ANGLES
_SETTINGS = {name_key(name): name for name in (*_NUMBERS, "time_zone")}
_ALIASES = {
    "lat": "latitude",
    "lon": "longitude",
    "lng": "longitude",
    "long": "longitude",
    "tz": "timezone",
    "clearance": "height",
    "spacing": "pitch",
    "fov": "fieldofview",
}
_METRES = {"": 1.0, "m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}
_HEMISPHERES = {"latitude": ("n", "s"), "longitude": ("e", "w")}
_COMPASS = {point: 45.0 * at for at, point in enumerate(("n", "ne", "e", "se", "s", "sw", "w", "nw"))}
_DECIMAL = r"\d{1,9}(?:\.\d+)?"
_ANGLE = re.compile(
    rf"(?P<before>[-+nsew]?) ?(?P<degrees>{_DECIMAL})"
    rf"(?:(?: ?° ?|[ :])(?P<minutes>{_DECIMAL})(?:(?: ?['′’] ?|[ :])(?P<seconds>{_DECIMAL}))?)?"
    r" ?[°'′’\"″”]{0,2} ?(?P<after>[nsew]?)"
)
# After the point of an offset stand minutes or a fraction: 5.30 and 5.5 are both India's. Zones lie only on
# the hour, the half and the three quarters, so the two ways never clash.
_MINUTES = {"": 0, "3": 30, "5": 30, "45": 45, "75": 45}


def read_site(farm: str | Path) -> Site | None:
    """The site that a farm's folder describes, or None if it holds no site file."""
    found = find_site_file(Path(farm))
    return read_site_file(found) if found else None


def find_site_file(folder: Path) -> Path | None:
    try:
        return min((path for path in folder.iterdir() if path.name.lower() in SITE_FILE_NAMES), default=None)
    except OSError:  # such as a farm that is a list
        return None


def read_site_file(path: str | Path) -> Site:
    document = read_toml(Path(path), MAX_SITE_BYTES, 'time_zone = "Europe/Rome"')
    try:
        return _site_from(_settings(document))
    except ValueError as error:
        raise LeafcoopError(f"{printable(path)}: {error}.") from None


def _flatten(table: dict[str, object], section: str = "") -> Iterator[tuple[str, str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{section}{name_key(key)}")
        else:
            yield section, key, value


def _settings(document: dict[str, object]) -> dict[str, object]:
    """The values by their proper names: `Panel height` and `height` under [panels] are one setting."""
    found: dict[str, object] = {}
    for section, typed, value in _flatten(document):
        part = "camera" if "camera" in section + name_key(typed) else "panels"
        key = re.sub("^(camera|panels?|rows(?!pacing)|row)|(m|deg|degrees)$", "", name_key(typed))
        key = _ALIASES.get(key, key)
        if key in ("name", "notes", "altitude"):  # altitude moves the sun by too little to matter
            continue
        name = _SETTINGS.get(key) or _SETTINGS.get(part + key)
        if name is None:
            known = [
                each.split(".")[-1] for each in _SETTINGS.values() if each.startswith(part) or "." not in each
            ]
            near = difflib.get_close_matches(key, known, 1)
            cure = f"Did you mean {near[0]}?" if near else "Remove it."
            raise ValueError(f"{typed!r} is not a setting. {cure} Those known here are {', '.join(known)}")
        if name in found:
            raise ValueError(f"{_describe(name)} is given twice. Remove one")
        found[name] = value
    return found


def _describe(name: str) -> str:
    section, _, key = name.rpartition(".")
    return f"{key} under [{section}]" if section else key


def _site_from(settings: dict[str, object]) -> Site:
    posed = any(name.startswith("camera.") for name in settings)
    needed = [name for name in _SETTINGS.values() if posed or not name.startswith("camera.")]
    if missing := [name for name in needed if name not in settings and name != "camera.tilt"]:
        raise ValueError(f"add {', '.join(map(_describe, missing))}")
    numbers = {name: _number(name, value) for name, value in settings.items() if name in _NUMBERS}

    def under(section: str) -> dict[str, float]:
        return {name.removeprefix(section): n for name, n in numbers.items() if name.startswith(section)}

    rows, camera = Rows(**under("panels.")), Camera(**under("camera.")) if posed else None
    return Site(numbers["latitude"], numbers["longitude"], _zone(settings["time_zone"]), rows, camera)


def _number(name: str, value: object) -> float:
    low, high, example = _NUMBERS[name]
    number = _parse_number(name, value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not low <= number <= high:
        unit = "metres" if name in _LENGTHS else "degrees"
        raise ValueError(
            f"{_describe(name)} is {value!r}. Give it in {unit} from {low:g} to {high:g}, such as {example}"
        )
    return float(number)


def _parse_number(name: str, text: str) -> float | None:
    """A number in quotes. It may have a decimal comma, a unit, a hemisphere, or minutes and seconds."""
    text = text.lower().replace("−", "-").replace(",", ".").strip()
    text = re.sub("(north|south|east|west)[- ]?", lambda word: word[0][0], text).strip()
    if name in _LENGTHS:
        parts = re.fullmatch(rf"([+-]?{_DECIMAL})\s*([a-z]*)", text)
        return float(parts[1]) * _METRES[parts[2]] if parts and parts[2] in _METRES else None
    if name in ("panels.azimuth", "camera.heading") and text in _COMPASS:
        return _COMPASS[text]
    if not (parts := _ANGLE.fullmatch(" ".join(re.sub("º|˚|deg(rees)?", "°", text).split()))):
        return None
    units = [part for part in parts.group("degrees", "minutes", "seconds") if part]
    if any("." in part for part in units[:-1]) or any(float(part) >= 60 for part in units[1:]):
        return None
    positive, negative = _HEMISPHERES.get(name, ("+", "-"))
    sign = {"": 1, "+": 1, "-": -1, positive: 1, negative: -1}.get(parts["before"] + parts["after"])
    return sign and sign * sum(float(part) / 60**at for at, part in enumerate(units))


def _zone(value: object) -> tzinfo:
    text = str(value).strip().replace("−", "-")
    if parts := re.fullmatch(
        r"(?:UTC|GMT)? ?([+-]?) ?(0?\d|1[0-4])(?:[:h]?([0-5]\d)|[.,](\d+))?", text, re.I
    ):
        minutes = int(parts[3] or 0) if parts[4] is None else _MINUTES.get(parts[4].rstrip("0"))
        if minutes is not None:
            offset = timedelta(hours=int(parts[2]), minutes=minutes)
            return timezone(-offset if parts[1] == "-" else offset)
    names = {name.lower(): name for name in zoneinfo.available_timezones()}
    if name := names.get(text.lower().replace(" ", "_")):
        return zoneinfo.ZoneInfo(name)
    raise ValueError(f'time_zone is {value!r}. Give a name such as "Europe/Rome", or an offset: "+01:00"')
