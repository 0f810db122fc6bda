"""A study's tables as Markdown, and its figures as PNG."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from statistics import fmean, stdev

from matplotlib.figure import Figure

from leafcoop.data.labels import printable

NOT_RUN = "not run"


@dataclass(frozen=True)
class Table:
    title: str
    preset: str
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


def png(figure: Figure) -> bytes:
    image = BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def _line(cells: Sequence[str]) -> str:
    plain = (printable(cell).replace("|", "\\|").replace("\n", " ") for cell in cells)
    return f"| {' | '.join(plain)} |"
