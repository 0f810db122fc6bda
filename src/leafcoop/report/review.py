"""What a hub learns from the farms' review of a model."""

from pydantic import BaseModel

from leafcoop.errors import Problem, naming
from leafcoop.model.verdict import Verdict


class LeftOut(BaseModel, frozen=True):
    """Two accuracies on the same files: those of the classes that another farm also has."""

    farms: int
    photos: int
    included: float
    excluded: float


class Gains(BaseModel, frozen=True):
    """Counts of farms, among those that share their scores."""

    farms: int
    gain_classes: int
    more_accurate: int
    less_accurate: int
    """These two are of the farm's personal model, against the one that it could train alone."""

    def __str__(self) -> str:
        return (
            f"Farms that share their scores: {self.farms:,}. Those that gain classes: {self.gain_classes:,}. "
            f"A personal model scores higher than training alone at {self.more_accurate:,}, and lower at "
            f"{self.less_accurate:,}."
        )


class Review(BaseModel, frozen=True):
    """Under noise it has only the comparison."""

    has_counts: bool = False
    is_compared: bool = False
    verdict: Verdict | None = None
    """Against the published model. None if too few photographs were scored by both."""
    is_held_out: bool = True
    """False if there were too few that both models could be scored on as if new."""
    labels_disagree: int = 0
    look_different: int = 0
    """How many farms have each kind of doubt."""
    named: tuple[str, ...] = ()
    """Those whose labels disagree, and that consent to be named."""
    with_unlisted_classes: int = 0
    """How many farms have photos of classes that the hub's list lacks."""
    sole_classes: tuple[str, ...] = ()
    """Those that one farm alone has photos of."""
    left_out: LeftOut | None = None
    gains: Gains | None = None

    @property
    def comparison(self) -> str | None:
        if self.verdict is None:
            return (
                "Too few photographs were scored by both models to compare them."
                if self.is_compared
                else None
            )
        said = self.verdict.in_words("The candidate", "the published model")
        caveat = " Too few were held out from both, so this flatters a model that learnt from them."
        doubt = " Do not rely on that: both were scored by the farms' labels, and some of those are in doubt."
        return said + ("" if self.is_held_out else caveat) + (doubt if self.labels_disagree else "")

    @property
    def problems(self) -> list[Problem]:
        named = f" Named, by consent: {', '.join(self.named)}." if self.named else ""
        counts = {
            "labels_disagree": (
                self.labels_disagree,
                f"labels that disagree with the others'.{named} Such a farm is told which photos to check.",
            ),
            "looks_different": (
                self.look_different,
                "photos that look different from the others'. That is no sign of wrong labels.",
            ),
            "unlisted_classes": (
                self.with_unlisted_classes,
                "photos of classes that the hub's list lacks. A farm names one by `leafcoop farm propose`.",
            ),
        }
        sole = "Only one farm has photos of these classes, so their sums are that farm's own"
        return [
            Problem(kind, f"{count:,} {'farm has' if count == 1 else 'farms have'} {what}")
            for kind, (count, what) in counts.items()
            if count
        ] + naming("sole_class", sole, self.sole_classes)
