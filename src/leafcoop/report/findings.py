"""What a training run found: the content of its report, and of `train --json`."""

from pydantic import BaseModel, Field

from leafcoop.errors import Problem
from leafcoop.model.card import Rounds
from leafcoop.model.doubts import Doubt
from leafcoop.model.mask_scores import MaskScores
from leafcoop.model.provenance import Provenance
from leafcoop.model.scores import Advice, Interval, Scores
from leafcoop.privacy.statement import Statement
from leafcoop.report.pictures import MaskSample
from leafcoop.report.review import Review
from leafcoop.report.wording import counted
from leafcoop.tasks import TaskName

UNFIT = NEAR_CHANCE, COLLAPSED, SWAMPED = "near_chance", "collapsed", "swamped_by_noise"
"""The kinds of warning that a model is of no use."""


class FarmFindings(BaseModel, frozen=True):
    """One farm's own figures. Each score is on photographs that the scored head never saw."""

    photos: int
    photographs: int
    photographs_also_elsewhere: int
    classes: tuple[str, ...]
    classes_gained: tuple[str, ...]
    bytes_sent: int
    alone: Scores | None = None
    shared: Scores | None = None
    personal: Scores | None = None
    left_out: Scores | None = None
    """By a model without any of this farm's photographs, on the classes that the other farms have."""
    masks: MaskScores | None = None
    """Of a segmenter, in place of the other scores."""
    advice: Advice | None = None

    @property
    def saved(self) -> Scores | None:
        """The scores of the model that the run saved."""
        return self.shared or self.alone


class Point(BaseModel, frozen=True):
    """One update of a round-based method."""

    round: str
    loss: float
    """The mean training loss during the round."""
    accuracy: float | None
    """On the validation photographs, at the start of the round."""


class Estimate(BaseModel, frozen=True):
    """Accuracy by photograph on the training photos, from a sum with noise."""

    accuracy: float
    interval: Interval


class Findings(BaseModel, frozen=True):
    """Under differential privacy this holds no count, score, farm or problem: only the `estimate`."""

    method: str
    task: TaskName = "classes"
    encoder: str
    classes: tuple[str, ...]
    privacy: Statement
    photos: int | None
    photographs: int | None
    photos_handed_over: int = 0
    blind: bool = False
    """Farms' photos were not compared, so copies across farms went unseen."""
    own_report_of: str | None = None
    """A networked farm's own report has that farm's figures, without noise, and stays at the farm."""
    alone: Scores | None = None
    shared: Scores | None = None
    personal: Scores | None = None
    masks: MaskScores | None = None
    """Of a segmenter, in place of the other scores."""
    least_severity: float | None = None
    """Of a segmenter that knows a leaf and a stress: up to this, it calls a leaf healthy."""
    estimate: Estimate | None = None
    in_rounds: bool = False
    """Then the scores are on the validation fold alone."""
    curve: tuple[Point, ...] = ()
    farms: dict[str, FarmFindings] = {}
    problems: tuple[Problem, ...] = ()
    algorithm: str = ""
    """What the method did, in a few words."""
    rounds: Rounds | None = None
    warnings: tuple[Problem, ...] = ()
    """About the model itself. They follow from released sums alone, so they are given under noise too."""
    leave_one_out: bool = False
    """Each photo was scored by a model that lacked only its scene, and not a whole fold."""
    described_only: tuple[str, ...] = ()
    """The classes that the model knows from a description, and from no photo."""
    provenance: Provenance | None = None
    doubts: tuple[Doubt, ...] = ()
    """Of the farms whose photos are on this computer."""
    review: Review | None = None
    """Of a hub's run: what the farms found when they looked over the model."""
    samples: tuple[MaskSample, ...] = Field(default=(), exclude=True, repr=False)
    """Of photos on this computer, in a run without noise. They are for the page, and never in the JSON."""

    @property
    def saved(self) -> Scores | None:
        """The scores of the model that the run saved."""
        return self.shared or self.alone

    @property
    def subject(self) -> "Findings | FarmFindings":
        """Whose scores the reader wants first: in a farm's own report, that farm's."""
        return self.farms.get(self.own_report_of or "") or self

    @property
    def subject_scores(self) -> Scores | None:
        """By the saved model. Under noise it saw every photo, and a farm has scores only of its own heads."""
        return None if self.privacy.epsilon else self.subject.saved

    @property
    def has_every_farm(self) -> bool:
        """A report may hold overall scores and the figures of only some of the farms behind them."""
        return sum(farm.photos for farm in self.farms.values()) == self.photos

    @property
    def classes_in_words(self) -> str:
        """Under noise the classes are those of the labels file, and nobody knows which had photos."""
        count = len(self.classes) - len(self.described_only)
        if self.privacy.epsilon:
            return counted(len(self.classes), "listed class", "listed classes")
        if self.has_every_farm:
            count = len({name for farm in self.farms.values() for name in farm.classes})
        elif self.masks and not self.in_rounds:
            count = len(self.masks.confusion)
        elif self.masks:
            return counted(count, "listed class", "listed classes")
        return counted(count, "class", "classes")

    @property
    def worst_left_out(self) -> tuple[str, Scores] | None:
        """The farm that fares worst without its photographs, and its scores then."""
        found = [(name, farm.left_out) for name, farm in self.farms.items() if farm.left_out]
        return min(found, key=lambda each: each[1].accuracy, default=None)

    @property
    def unfit(self) -> bool:
        return any(warning.kind in UNFIT for warning in self.warnings)

    @property
    def farms_by_advice(self) -> dict[Advice, list[str]]:
        grouped: dict[Advice, list[str]] = {}
        for name, farm in self.farms.items():
            if farm.advice:
                grouped.setdefault(farm.advice, []).append(name)
        return grouped

    @property
    def measure(self) -> str:
        return "overlap with the masks" if self.masks else "accuracy"

    @property
    def kept_round(self) -> str | None:
        """In words, for the terminal and the report."""
        if (rounds := self.rounds) is None or (rounds.kept is None and not rounds.kept_by_farm):
            return None
        if not rounds.chosen:
            return f"The model is that of the last round, {rounds.trained}."
        kept = ", ".join(f"{number} for {farm}" for farm, number in rounds.kept_by_farm.items())
        start = " (0 is the start)" if 0 in (rounds.kept, *rounds.kept_by_farm.values()) else ""
        return (
            f"Of {rounds.planned} rounds, it kept round {kept or rounds.kept}{start}, for the best "
            f"validation {self.measure}. The scores are on the same photographs, so are a little optimistic."
        )
