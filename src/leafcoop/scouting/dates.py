"""The day on which a photo was taken, and its ISO week. A file's own times only say when it was copied."""

import io
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags

from leafcoop.data.pictures import UnreadablePhoto, opened, read_bytes
from leafcoop.errors import LeafcoopError

_UNSET_CLOCK = date(2000, 1, 1)
"""A camera that has lost its time starts again on this day or an earlier one."""
_YEAR, _MONTH, _DAY = r"(?P<year>20\d\d)", r"(?P<month>[01]\d)", r"(?P<day>[0-3]\d)"
_IN_EXIF = re.compile(rf"{_YEAR}\D{_MONTH}\D{_DAY}")
_IN_NAMES = (
    # IMG_20260730_101500, IMG20260730101500, IMG-20260730-WA0007, WhatsApp Image 2026-07-30 at 10.15.00
    re.compile(rf"(?<!\d){_YEAR}([-_. ]?){_MONTH}\2{_DAY}(?=\D|$|[0-2]\d[0-5]\d[0-5]\d(\d\d\d)?(\D|$))"),
    re.compile(rf"@{_DAY}-{_MONTH}-{_YEAR}_"),  # Telegram's export
)
_MILLISECONDS = re.compile(r"(?:IMG_|FB_IMG_|mmexport|wx_camera_)?(1[3-9]\d{11})(?!\w)")
_RANDOM_NAME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{24,}", re.I)


class Dated(NamedTuple):
    """Of two copies of a photograph, the lesser is the better dated."""

    source: int
    """0 for the camera's own record, 1 for the file's name, 2 for when an editor saved it."""
    day: date


def date_of(path: Path) -> Dated | None:
    """By the clock where the photo was taken."""
    tags = _exif_of(path)
    original, digitised, saved = (
        _day_in(_IN_EXIF, str(tags.get(ExifTags.Base[f"DateTime{moment}"])))
        for moment in ("Original", "Digitized", "")
    )
    days = original or digitised, date_in_name(path.stem), saved
    return next((Dated(source, day) for source, day in enumerate(days) if day), None)


def date_in_name(stem: str) -> date | None:
    """Only where the order of day and month is certain."""
    stem = _RANDOM_NAME.sub("", stem)
    if stamp := _MILLISECONDS.match(stem):
        day = datetime.fromtimestamp(int(stamp[1]) / 1000, UTC).date()
        return day if day <= datetime.now(UTC).date() else None
    return next(filter(None, (_day_in(pattern, stem) for pattern in _IN_NAMES)), None)


def _day_in(pattern: re.Pattern[str], text: str) -> date | None:
    for found in pattern.finditer(text):
        with suppress(ValueError):
            if (day := date(int(found["year"]), int(found["month"]), int(found["day"]))) > _UNSET_CLOCK:
                return day
    return None


def _exif_of(path: Path) -> dict[int, object]:
    with suppress(UnreadablePhoto), opened(io.BytesIO(read_bytes(path))) as image:
        exif = image.getexif()
        return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    return {}


def week_of(day: date) -> int:
    """Weeks are numbered without a break from the year 1, whose first day was a Monday."""
    return (day.toordinal() - 1) // 7


def this_week() -> int:
    return week_of(date.today())


def monday_of(week: int) -> date:
    return date.fromordinal(7 * week + 1)


def week_name(week: int) -> str:
    year, number, _ = monday_of(week).isocalendar()
    return f"{year}-W{number:02}"


def week_named(name: str) -> int:
    """From an ISO week, or any ISO date in it."""
    with suppress(ValueError):
        if (day := date.fromisoformat(name.strip().upper())) > _UNSET_CLOCK:
            return week_of(day)
    raise LeafcoopError(f"{name} is not a week. Give one such as 2026-W31, or a day such as 2026-07-30.")
