"""The page of `gap`: one HTML file that needs no network and runs no script."""

import math

from leafcoop.domain_gap import advice
from leafcoop.domain_gap.findings import Agreement, Gap, Matrix
from leafcoop.report.page import environment
from leafcoop.report.protection import protection_of

_LEFT, _WIDTH, _BOTTOM, _HEIGHT = 40, 400, 210, 200


def render(gap: Gap) -> str:
    page = environment("leafcoop.domain_gap").get_template("gap.html")
    return page.render(
        gap=gap,
        cautions=advice.cautions(gap),
        steps=advice.steps(gap),
        forecasts=advice.forecasts(gap),
        protection=protection_of(gap.privacy) if gap.privacy else None,
        # Transposed, so that every map has a row for each test class, as P has.
        similarity=tuple(zip(*gap.similarity, strict=True)),
        distance=tuple(zip(*gap.distance, strict=True)),
        extent=_extent,
        chart=_chart(gap.classifier, gap.alpha) if gap.classifier else None,
    )


def _extent(matrix: Matrix) -> tuple[float, float]:
    values = [value for row in matrix for value in row if value is not None]
    return min(values), max(values)


def _chart(judged: Agreement, chosen: float) -> dict[str, object]:
    """R against the logarithm of α, in the SVG's coordinates."""
    low, high = (math.log10(judged.by_alpha[end][0]) for end in (0, -1))

    def x(alpha: float) -> float:
        return round(_LEFT + _WIDTH * (math.log10(alpha) - low) / (high - low), 1)

    def y(r: float) -> float:
        return round(_BOTTOM - _HEIGHT * r, 1)

    return {
        "points": " ".join(f"{x(alpha)},{y(r)}" for alpha, r in judged.by_alpha),
        "chosen": (x(chosen), y(judged.r)),
        "uniform": y(judged.uniform),
        "identity": y(judged.identity),
        "across": [(x(10.0**n), f"{10.0**n:g}") for n in range(math.ceil(low), math.floor(high) + 1)],
        "up": [(y(r), r) for r in (0, 0.25, 0.5, 0.75, 1)],
    }
