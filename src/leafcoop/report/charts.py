"""The curves of training in rounds, in the coordinates of an SVG of 400 by 180."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from leafcoop.report.findings import Findings

_LEFT, _WIDTH, _BOTTOM, _HEIGHT = 50, 340, 150, 140


@dataclass(frozen=True)
class Chart:
    title: str
    points: str
    ticks: list[tuple[float, str]]
    """The height and label of each line across."""
    start: str
    end: str
    first: str
    last: str


def charts_of(findings: Findings) -> list[Chart]:
    """Every axis starts at 0, so that a change too small to matter looks small."""
    losses = [(point.round, point.loss) for point in findings.curve if math.isfinite(point.loss)]
    scores = [(point.round, point.accuracy) for point in findings.curve if point.accuracy is not None]
    charts = []
    if scores:
        title = "Accuracy on the photographs kept back, as each round began"
        charts.append(_chart(title, scores, [0, 0.25, 0.5, 0.75, 1], lambda share: f"{100 * share:.3g}%"))
    if losses:
        ticks = _ticks(max(loss for _, loss in losses))
        charts.append(_chart("Training loss: lower is better", losses, ticks, "{:.3g}".format))
    return charts


def _ticks(highest: float) -> list[float]:
    """Round numbers from 0 to `highest` or just beyond, in at most five steps."""
    highest = highest if highest > 1e-12 else 1
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(each * unit for each in (1, 2, 5, 10) if 5.000001 * each * unit >= highest)
    return [at * step for at in range(math.ceil(highest / step - 1e-9) + 1)]


def _chart(
    title: str, series: Sequence[tuple[str, float]], ticks: Sequence[float], label: Callable[[float], str]
) -> Chart:
    def height(value: float) -> float:
        return round(_BOTTOM - _HEIGHT * value / ticks[-1], 1)

    places = [
        f"{_LEFT + _WIDTH * at / max(len(series) - 1, 1):.1f},{height(value)}"
        for at, (_, value) in enumerate(series)
    ]
    (start, first), (end, last) = series[0], series[-1]
    points = " ".join([places[0], *places])  # a single point still draws a dot
    return Chart(title, points, [(height(t), label(t)) for t in ticks], start, end, label(first), label(last))
