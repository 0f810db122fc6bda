"""What the hub decided about a run, beside the model. It is in the hub's state, and goes to the farms."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from leafcoop.config import MAX_ROUNDS
from leafcoop.sums import Arrays

_NOTES = "notes"
_Count = Annotated[int, Field(ge=0, le=2 * MAX_ROUNDS)]


class Notes(BaseModel, frozen=True, allow_inf_nan=False):
    """A model is known by the number of updates behind it, so 0 is the start."""

    kept: _Count | None = None
    trained: _Count | None = None
    """Fewer than were planned, if training diverged."""
    chosen: bool = False
    """Whether validation decided which model was kept."""
    diverged: bool = False
    scores: dict[_Count, float] = {}
    """Of the models that were compared, on all farms' validation photographs."""
    photographs: float = Field(default=0, ge=0)
    """How many those are."""
    swamped: bool = False
    """By noise, so that the model must be unsure of every photo."""

    @classmethod
    def of(cls, state: Arrays) -> "Notes":
        return cls.model_validate_json(state[_NOTES].tobytes()) if _NOTES in state else cls()

    def arrays(self) -> Arrays:
        return {_NOTES: np.frombuffer(self.model_dump_json().encode(), np.uint8)}
