"""The tables and bar charts of the studies' reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Final

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from leafcoop.errors import printable

NOT_RUN: Final = "not run"


@dataclass(frozen=True)
class Table:
    title: str
    preset: str = field(default="", kw_only=True)
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        lines = [_line(row) for row in (self.header, ["---"] * len(self.header), *self.rows)]
        return "\n".join([f"## {self.title}", "", f"Preset `{self.preset}`. {self.note}", "", *lines, ""])


def percent(shares: Sequence[float], *, spread: bool = False) -> str:
    """The mean in percent, with the sample standard deviation if `spread` and there are several."""
    if not shares:
        return NOT_RUN
    mean = f"{100 * fmean(shares):.1f}"
    return f"{mean} ± {100 * stdev(shares):.1f}" if spread and len(shares) > 1 else mean


def curve_of(scores: Mapping[int, float]) -> str:
    return ", ".join(f"{percent([share])} at {count}" for count, share in scores.items())


def paired_bars(
    axes: Axes, groups: Mapping[str, Sequence[Sequence[float]]], colours: Mapping[str, str], digits: int
) -> list[Patch]:
    """Two bars a group, each the mean of its shares in percent. Returns the legend's keys for `colours`."""
    for at, pair in enumerate(groups.values()):
        for x, colour, shares in zip((at - 0.2, at + 0.2), colours.values(), pair, strict=True):
            if shares:
                axes.bar_label(axes.bar(x, 100 * fmean(shares), 0.4, color=colour), fmt=f"%.{digits}f")
            else:
                axes.text(x, 3, NOT_RUN, rotation=90, ha="center", color="grey")
    axes.set_xticks(range(len(groups)), list(groups), parse_math=False)
    axes.set_xlim(-0.6, len(groups) - 0.4)
    return [Patch(color=colour, label=label) for label, colour in colours.items()]


def _line(cells: Sequence[str]) -> str:
    plain = (printable(cell).replace("|", "\\|").replace("\n", " ") for cell in cells)
    return f"| {' | '.join(plain)} |"
