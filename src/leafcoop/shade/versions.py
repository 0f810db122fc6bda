"""The detector's versions. A model names its own, so its answers and its cached features never change."""

from typing import Literal, NamedTuple

Range = tuple[float, float]
Version = Literal["strips-1", "strips-2"]
FIRST: Version = "strips-1"
LATEST: Version = "strips-2"


class PatchLimits(NamedTuple):
    """The least and the most of each measure, for a dark region to be taken for a shadow."""

    separability: Range = (0.7, 1.0)
    depth: Range = (0.35, 3.0)
    blue: Range = (-0.15, 1.0)
    green: Range = (-0.15, 0.15)
    depth_scatter: Range = (0.0, 0.25)
    colour_scatter: Range = (0.0, 0.2)
    """Along the outline: a shadow has one depth and one colour all round."""
    area: Range = (0.04, 0.6)
    outline: Range = (0.0, 0.3)
    rim: Range = (0.01, 0.65)
    """The share of the picture's border that it covers: a shadow comes in from outside."""


class Settings(NamedTuple):
    """The defaults are those of the first version."""

    edges: int = 20
    """The most that a photo can have."""
    warmest: float = 0.0
    bluest: float = 0.0
    """The rise in log blue over red, for a fall of 1 in log brightness, that does not count against shade."""
    blur: float = 1.2
    """The deviation, in cells, by which slopes are smoothed before edges are proposed."""
    edge_cost: float = 3.0
    """The log-likelihood ratio that an edge must reach."""
    later_steps: int = 3
    least_log_odds: float = 0.0
    outline_cost: float = 0.0
    """What one sharp strip loses in log odds, since a straight leaf's outline can look the same."""
    refined: bool = False
    """Whether the strips are fitted again to the photo's own pixels, and the result is denoised."""
    drops_specks: bool = False
    """Whether thin dark regions are left out of a shadow of another shape."""
    patch: PatchLimits = PatchLimits()


SETTINGS: dict[Version, Settings] = {
    "strips-1": Settings(),
    "strips-2": Settings(
        edges=32,
        warmest=-0.3,
        bluest=0.8,
        blur=1.6,
        edge_cost=1.5,
        later_steps=4,
        least_log_odds=0.5,
        outline_cost=2.0,
        refined=True,
        drops_specks=True,
        patch=PatchLimits(
            separability=(0.55, 1.0),
            blue=(-0.05, 1.0),
            green=(-0.08, 0.15),
            depth_scatter=(0.0, 0.45),
            area=(0.1, 0.6),
            outline=(0.0, 0.22),
            rim=(0.01, 0.5),
        ),
    ),
}
