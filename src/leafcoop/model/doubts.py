"""That a farm's labels disagree with the other farms', or only that its photos look different."""

from typing import Final, Literal

from pydantic import BaseModel

from leafcoop.errors import Problem

DISAGREE: Final = "labels-disagree"
DIFFERENT: Final = "looks-different"
_MOST_SHOWN = 6


class Doubt(BaseModel, frozen=True):
    farm: str
    kind: Literal["labels-disagree", "looks-different"]
    classes: tuple[str, ...]
    looks_like: dict[str, str] = {}
    """Where labels disagree: what the other farms call each of those classes."""
    photos: tuple[str, ...] = ()
    """The files that show it, the clearest first."""

    @property
    def message(self) -> str:
        if self.kind == DIFFERENT:
            return (
                f"{self.farm}'s photos look different from the other farms', whose model gets most of its "
                f"{', '.join(self.classes)} wrong. That does not mean that its labels are wrong."
            )
        pairs = [f"its {name} looks like their {theirs}" for name, theirs in self.looks_like.items()]
        more = f", and so for {len(pairs) - _MOST_SHOWN} more classes" if pairs[_MOST_SHOWN:] else ""
        return (
            f"{self.farm}'s labels disagree with the other farms': {'; '.join(pairs[:_MOST_SHOWN])}{more}. "
            f"Check those folders' names, starting with {', '.join(self.photos[:2])}."
        )

    @property
    def problem(self) -> Problem:
        return Problem(self.kind.replace("-", "_"), self.message, self.photos)
