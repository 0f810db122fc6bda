"""From each place's counts to shares, rises and what they rest on, for one computer and for a hub alike."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from leafcoop.data.labels import Labels
from leafcoop.errors import Problem, naming
from leafcoop.privacy.statement import Statement
from leafcoop.scouting.confusions import Basis, Confusions
from leafcoop.scouting.counts import ANSWERS, UNFAMILIAR, UNSURE
from leafcoop.scouting.dates import week_name
from leafcoop.scouting.rises import Step, find_rises, first_of_each, significant_steps
from leafcoop.scouting.shares import LEVEL, estimate_shares, without_negatives
from leafcoop.sums import Array, Arrays

NOT_FIELDS = (
    "These are shares of the photos that were taken, not of plants or fields. They also change when scouts "
    "change what they photograph."
)
_UNLIKE_SHARE, _UNLIKE_PHOTOS = 0.1, 4
"""About 1% of the member farms' photos are unfamiliar."""
_FEW_MEASURED = 10
_FALSE_WARNINGS = 0.01
_LABEL_SOME = "Label about 20 photos of each class from there, and give them by --labelled."


class Row(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    place: str
    week: str
    label: str = Field(validation_alias="class", serialization_alias="class")
    photos: int
    """All the photographs of that place and week, of any class."""
    share: float
    low: float
    high: float
    answers: int
    """Those among them whose likeliest class is this one, before any correction."""
    unsure: int
    """Those among them, of any class, that the model is unsure of."""
    rising: bool


class Rise(BaseModel, frozen=True, serialize_by_alias=True, validate_by_name=True):
    place: str
    label: str = Field(validation_alias="class", serialization_alias="class")
    week: str
    """The first in which it could be told from chance."""
    before: float
    after: float
    weeks_before: tuple[str, ...]
    weeks_after: tuple[str, ...]
    latest: float
    """The share in the place's latest week."""
    message: str


class PlaceSummary(BaseModel, frozen=True):
    name: str
    photos: int
    unsure: int
    undated: int | None
    copies: int | None
    """These two are None at a hub, since farms do not send them."""
    unlike: bool
    """Its photos are unlike those that the model learnt from."""
    farms: tuple[str, ...]


class Trends(BaseModel, frozen=True):
    format: Literal[1] = 1
    rises: tuple[Rise, ...]
    """The latest first."""
    rows: tuple[Row, ...]
    places: tuple[PlaceSummary, ...]
    classes: tuple[str, ...]
    level: float = LEVEL
    basis: Basis
    """Whose photos the model's confusions were measured on."""
    rests_on: tuple[str, ...]
    warnings: tuple[Problem, ...]
    """What makes the figures less reliable. They are among the `problems` too."""
    problems: tuple[Problem, ...]
    privacy: Statement | None = None


@dataclass(frozen=True)
class PlaceCounts:
    name: str
    weeks: Sequence[int]
    counts: Arrays
    """With a row for each of the `weeks`, which all have photos."""
    undated: int | None = None
    copies: int | None = None
    farms: tuple[str, ...] = ()
    noise: float = 0
    unsure_noise: float = 0
    """The standard deviations in each value of the two arrays."""

    @property
    def photos(self) -> Array:
        return np.asarray(self.counts[ANSWERS].sum(axis=1))

    @property
    def unsure(self) -> Array:
        return np.asarray(self.counts[UNSURE].sum(axis=1).clip(0, self.photos))

    @property
    def is_unlike(self) -> bool:
        unfamiliar = self.counts[UNSURE][:, UNFAMILIAR].sum() - 2 * self.unsure_noise * len(self.weeks) ** 0.5
        return bool(unfamiliar >= max(_UNLIKE_SHARE * self.photos.sum(), _UNLIKE_PHOTOS))


def describe(
    places: Sequence[PlaceCounts],
    classes: Sequence[str],
    labels: Labels,
    confusions: Confusions,
    *,
    warnings: Sequence[Problem] = (),
    problems: Sequence[Problem] = (),
    privacy: Statement | None = None,
) -> Trends:
    """`classes` are the columns of the counts and of the confusions."""
    watched = np.array([not is_healthy(name, labels) for name in classes])
    rows, rises = list[Row](), list[Rise]()
    for place in (each for each in places if each.weeks):
        its_rows, its_rises = _place_figures(place, classes, watched, confusions)
        rows, rises = rows + its_rows, rises + its_rises
    warnings = (*_warnings(places, classes, confusions), *warnings)
    return Trends(
        rises=tuple(sorted(rises, key=lambda rise: (rise.week, rise.after - rise.before), reverse=True)),
        rows=tuple(rows),
        places=tuple(
            PlaceSummary(
                name=each.name,
                photos=round(each.photos.sum()),
                unsure=round(each.unsure.sum()),
                undated=each.undated,
                copies=each.copies,
                unlike=each.is_unlike,
                farms=each.farms,
            )
            for each in places
        ),
        classes=tuple(classes),
        basis=confusions.basis,
        rests_on=(NOT_FIELDS, _basis_in_words(confusions)),
        warnings=warnings,
        problems=(*warnings, *problems),
        privacy=privacy,
    )


def is_healthy(name: str, labels: Labels) -> bool:
    """By its name, its other spellings or its description. More of such a class is no outbreak."""
    for text in (name, *labels.classes.get(name, ()), *labels.descriptions.get(name, ())):
        words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)}
        if words & {"healthy", "normal"} and not words & {"not", "non"}:
            return True
    return False


def _place_figures(
    place: PlaceCounts, classes: Sequence[str], watched: Array, confusions: Confusions
) -> tuple[list[Row], list[Rise]]:
    answers, parameters = place.counts[ANSWERS], confusions.parameters(unlike=place.is_unlike)
    shares, names = estimate_shares(answers, parameters, place.noise), [*map(week_name, place.weeks)]
    # Vaguer confusions would hide every rise at a new site, where a warning serves better.
    steps = find_rises(place.weeks, answers, watched, confusions.parameters(), place.noise)
    rising = {(step.after[-1], step.column) for step, *_ in steps}
    photos, unsure, whole = place.photos, place.unsure, without_negatives(answers, place.photos[:, None])
    rows = [
        Row(
            place=place.name,
            week=names[week],
            label=classes[at],
            photos=round(photos[week]),
            share=round(shares.share[week, at], 4),
            low=shares.low[week, at],
            high=shares.high[week, at],
            answers=round(whole[week, at]),
            unsure=round(unsure[week]),
            rising=(week, at) in rising,
        )
        for week, at in product(range(len(names)), range(len(classes)))
    ]
    rises = []
    for step, before, after in steps:
        latest = float(shares.share[-1, step.column])
        since = f" In {names[-1]} it was {latest:.0%}." if step.after[-1] < len(names) - 1 else ""
        rises.append(
            Rise(
                place=place.name,
                label=classes[step.column],
                week=names[step.after[-1]],
                before=round(before, 4),
                after=round(after, 4),
                weeks_before=tuple(names[row] for row in step.before),
                weeks_after=tuple(names[row] for row in step.after),
                latest=round(latest, 4),
                message=f"{place.name}: {classes[step.column]} {_rose(place, step, before, after)}.{since}",
            )
        )
    return rows, rises


def _rose(place: PlaceCounts, step: Step, before: float, after: float) -> str:
    earlier, later = (
        " to ".join(dict.fromkeys(week_name(place.weeks[row]) for row in (rows[0], rows[-1])))
        for rows in (step.before, step.after)
    )
    return f"rose from {before:.0%} of photos ({earlier}) to {after:.0%} ({later})"


def _basis_in_words(confusions: Confusions) -> str:
    if confusions.basis == "none":
        return "The shares are plain counts of the model's answers, with no correction for its mistakes."
    whose = {
        "members": "photographs of the member farms, each judged as if the model had not learnt from it",
        "own": "photographs of the farm that the model was made for",
        "labelled": "labelled photographs that you gave",
    }
    return (
        "The shares are corrected for the mistakes that the model made on "
        f"{confusions.measured.sum():,.0f} {whose[confusions.basis]}."
    )


def _warnings(places: Sequence[PlaceCounts], classes: Sequence[str], confusions: Confusions) -> list[Problem]:
    found = [each for place in places for each in _place_warnings(place, confusions.basis)]
    if confusions.basis == "none":
        message = (
            "This model has no record of its mistakes, so the shares are not corrected for them, and the "
            "ranges are too narrow. A rise means that the model gave that answer more often. Label about 20 "
            "photos of each class, and give them by --labelled."
        )
        return [Problem("uncorrected", message), *found]
    answered = sum(place.counts[ANSWERS].sum(axis=0) for place in places) >= 0.5
    thin = [
        classes[at] for at in np.flatnonzero(answered & (confusions.measured < _FEW_MEASURED - 0.5)).tolist()
    ]
    what = (
        f"The model was checked on fewer than {_FEW_MEASURED} photographs of these, so their shares are rough"
    )
    return found + naming("few_measured", what, thin)


def _place_warnings(place: PlaceCounts, basis: Basis) -> Iterator[Problem]:
    if place.is_unlike and basis != "labelled":
        share = min(place.counts[UNSURE][:, UNFAMILIAR].sum() / place.photos.sum(), 1)
        yield Problem(
            "unlike_site",
            f"{place.name}: {share:.0%} of the photos are unlike those that the model learnt from. It makes "
            f"other mistakes on such photos, so the shares there may be far off, and a rise may be of "
            f"another disease. {_LABEL_SOME}",
        )
    unsure, noise = place.unsure, place.unsure_noise * 2**0.5
    steps = significant_steps(
        place.weeks, unsure[:, None], place.photos, np.ones(1, bool), noise, _FALSE_WARNINGS
    )
    for step in first_of_each(steps):
        both = (unsure[[*rows]].sum() / place.photos[[*rows]].sum() for rows in (step.before, step.after))
        yield Problem(
            "unsure_rising",
            f"{place.name}: what the model is unsure of {_rose(place, step, *both)}. Look at those photos: "
            "they may show a disease that the model does not know, or come from a new camera.",
        )
