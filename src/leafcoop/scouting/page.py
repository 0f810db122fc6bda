"""The page of `trends`: one HTML file that needs no network and runs no script."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from leafcoop.report.page import environment
from leafcoop.scouting.dates import monday_of, week_named
from leafcoop.scouting.findings import Rise, Row, Trends

MOST_CHARTED_WEEKS = 30
_LEFT, _WIDTH, _BOTTOM, _HEIGHT = 42, 250, 118, 104


@dataclass(frozen=True)
class _Mark:
    row: Row
    x: float
    y: float
    top: float
    bottom: float


@dataclass(frozen=True)
class _Chart:
    """One class at one place, in the SVG's coordinates."""

    lines: list[list[_Mark]]
    """Each of weeks that follow each other."""
    bar: float
    """The width of an interval."""

    @property
    def marks(self) -> list[_Mark]:
        return [mark for line in self.lines for mark in line]


def render(trends: Trends) -> str:
    series: dict[str, dict[str, list[Row]]] = {place.name: {} for place in trends.places}
    for row in trends.rows:
        series[row.place].setdefault(row.label, []).append(row)
    # With many classes, most are never answered at a place.
    series = {
        place: {
            name: rows for name, rows in sorted(own.items(), key=_by_concern) if any(r.answers for r in rows)
        }
        for place, own in series.items()
    }
    recent = [rise for rise in trends.rises if _is_recent(rise, series[rise.place][rise.label][-1])]
    page = environment("leafcoop.scouting").get_template("trends.html")
    return page.render(
        trends=trends,
        series=series,
        recent=recent,
        earlier=[rise for rise in trends.rises if rise not in recent],
        weeks=sorted({row.week for row in trends.rows}),
        too_soon=all(len(rows) < 2 for own in series.values() for rows in own.values()),
        chart=_chart,
        levels=[(_y(share), f"{share:.0%}") for share in (0, 0.5, 1)],
        monday=_monday,
        MOST_CHARTED_WEEKS=MOST_CHARTED_WEEKS,
    )


def _by_concern(series: tuple[str, list[Row]]) -> tuple[bool, float]:
    _, rows = series
    return not any(row.rising for row in rows), -rows[-1].share


def _is_recent(rise: Rise, latest: Row) -> bool:
    """Or the share has not come half of the way back."""
    return week_named(latest.week) - week_named(rise.week) < 3 or rise.latest > (rise.before + rise.after) / 2


def _monday(week: str, *, year: bool = True) -> str:
    day = monday_of(week_named(week))
    return f"{day.day} {day:%b %Y}" if year else f"{day.day} {day:%b}"


def _chart(rows: Sequence[Row]) -> _Chart:
    """A gap between weeks breaks the line, and takes the room of one week however long it is."""
    rows = rows[-MOST_CHARTED_WEEKS:]
    weeks = [week_named(row.week) for row in rows]
    gaps = np.cumsum(np.diff(weeks, prepend=weeks[0]) > 1).tolist()
    step = _WIDTH / (len(rows) + gaps[-1])
    marks = [
        (gap, _Mark(row, round(_LEFT + step * (at + gap + 0.5), 1), _y(row.share), _y(row.high), _y(row.low)))
        for at, (row, gap) in enumerate(zip(rows, gaps, strict=True))
    ]
    lines = [[mark for _, mark in line] for _, line in groupby(marks, lambda each: each[0])]
    return _Chart(lines, round(min(0.6 * step, 14), 1))


def _y(share: float) -> float:
    return round(_BOTTOM - _HEIGHT * share, 1)
