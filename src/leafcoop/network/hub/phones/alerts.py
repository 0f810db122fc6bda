"""The rises that `hub trends` found in each area, for the phones there. docs/formats.md has the format."""

from pathlib import Path

from leafcoop.network.documents import Document
from leafcoop.records import Frozen
from leafcoop.scouting.dates import this_week, week_named
from leafcoop.scouting.findings import Trends

_ALERTS = "alerts.json"
_WEEKS_SHOWN = 4


class Alert(Frozen):
    place: str
    label: str
    before: float
    after: float
    seen: str
    """The place's latest week with photos, in which the share was still raised."""


class Alerts(Document):
    by_farm: dict[str, tuple[Alert, ...]] = {}


def keep_alerts(hub: Path, trends: Trends) -> None:
    """A run over earlier weeks, or over other farms, leaves the current alerts as they are."""
    latest = {row.place: row.week for row in sorted(trends.rows, key=lambda row: row.week)}
    current = [place for place in trends.places if place.name in latest and _is_recent(latest[place.name])]
    found: dict[str, dict[str, Alert]] = {farm: {} for place in current for farm in place.farms}
    for place in current:
        for rise in trends.rises:
            if rise.place == place.name and rise.latest > (rise.before + rise.after) / 2:
                shares = {"before": rise.before, "after": rise.latest}
                alert = Alert(place=place.name, label=rise.label, seen=latest[place.name], **shares)
                for farm in place.farms:
                    found[farm].setdefault(rise.label, alert)
    if found:
        by_farm = _read(hub).by_farm | {farm: tuple(each.values()) for farm, each in found.items()}
        Alerts(by_farm=by_farm).write(hub / _ALERTS)


def alerts_for(hub: Path, farm: str) -> list[Alert]:
    return [each for each in _read(hub).by_farm.get(farm, ()) if _is_recent(each.seen)]


def _read(hub: Path) -> Alerts:
    return Alerts.read(hub / _ALERTS, "Delete it.") if (hub / _ALERTS).exists() else Alerts()


def _is_recent(week: str) -> bool:
    return this_week() - week_named(week) <= _WEEKS_SHOWN
