"""The detector's versions. A model names its own, so its answers and its cached features never change."""

from typing import Literal, NamedTuple

Version = Literal["strips-1", "strips-2"]
FIRST: Version = "strips-1"
LATEST: Version = "strips-2"


class Settings(NamedTuple):
    edges: int
    """The most that a photo can have."""
    warmest: float
    bluest: float
    """The rise in log blue over red, for a fall of 1 in log brightness, that does not count against shade."""
    blur: float
    """The deviation, in cells, by which slopes are smoothed before edges are proposed."""
    edge_cost: float
    """The log-likelihood ratio that an edge must reach."""
    later_steps: int
    refined: bool
    """Whether the strips are fitted again to the photo's own pixels."""


SETTINGS: dict[Version, Settings] = {
    "strips-1": Settings(20, warmest=0.0, bluest=0.0, blur=1.2, edge_cost=3.0, later_steps=3, refined=False),
    "strips-2": Settings(32, warmest=-0.3, bluest=0.8, blur=1.6, edge_cost=1.5, later_steps=4, refined=True),
}
