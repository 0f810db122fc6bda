"""The transfer study's results, and their tables."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from pydantic import BaseModel

from leafcoop.errors import Problem
from leafcoop.studies.runner import Results
from leafcoop.studies.tables import Table, percent

SHOTS = (1, 5, 20)
RICE_MEAN = "rice, mean of farms"


class Narrow(BaseModel):
    """Farms made of one or two of a site's classes, adapted without labels."""

    farms: int
    plain: float
    adapted: float
    worst_change: float


class SiteResult(BaseModel):
    """Accuracies by photograph. Those in lists have one for each draw of the labelled photos."""

    photographs: int
    plain: float
    unlabelled: float
    calibration_error: float
    alone: dict[int, list[float]]
    labelled: dict[int, list[float]]
    both: dict[int, list[float]]
    """By labelled photographs a class. `labelled` has no unlabelled photos, and `alone` no shared model."""
    at_random: list[float]
    suggested: float
    """With as many labels as 2 a class, drawn from all classes together or named by `adapt`."""
    narrow: dict[int, Narrow]
    """By number of classes."""


class TransferStudy(Results, frozen=True):
    encoder: str
    sites: dict[str, SiteResult]
    problems: tuple[Problem, ...]
    cells_left: int = 0

    def page(self) -> list[str | Table]:
        return ["# At an unseen site\n", *self.tables()]

    def tables(self) -> list[Table]:
        groups = {name: [site] for name, site in self.sites.items()}
        if rice := [site for name, site in self.sites.items() if name.startswith("rice")]:
            groups[RICE_MEAN] = rice
        shots = [f"{count} a class" for count in SHOTS]
        note = "Accuracy in percent, by photograph."

        def means(shares: Callable[[SiteResult], list[float]]) -> list[list[str]]:
            return [
                [name, *map(percent, zip(*map(shares, sites), strict=True))] for name, sites in groups.items()
            ]

        narrow = [
            [name, str(count), str(n.farms), *(percent([x]) for x in (n.plain, n.adapted, n.worst_change))]
            for name, site in self.sites.items()
            for count, n in site.narrow.items()
        ]
        tables = [
            Table(
                "Adapted, with the site's other photos unlabelled",
                f"Encoder {self.encoder}. {note}",
                ["site", "plain", "no labels", *shots],
                means(lambda s: [s.plain, s.unlabelled, *(fmean(s.both[count]) for count in SHOTS)]),
            ),
            Table(
                "From the labelled photos only",
                note,
                ["site", *(f"{kind}, {each}" for kind in ("alone", "adapted") for each in shots)],
                means(lambda s: [fmean(kind[count]) for kind in (s.alone, s.labelled) for count in SHOTS]),
            ),
            Table(
                "Which photos to label",
                f"{note} There are twice as many labels as classes.",
                ["site", "at random", "suggested"],
                means(lambda s: [fmean(s.at_random), s.suggested]),
            ),
            Table(
                "Farms with one or two classes, without labels",
                note,
                ["site", "classes", "farms", "plain", "adapted", "worst change"],
                narrow,
            ),
        ]
        return [replace(each, preset=self.preset) for each in tables]
