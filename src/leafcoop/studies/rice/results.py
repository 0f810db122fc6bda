"""What the rice study found: the content of its tables, and of `study rice --json`."""

from pydantic import BaseModel, ConfigDict

from leafcoop.errors import Problem
from leafcoop.model.scores import Scores
from leafcoop.studies.cells import FORMAT
from leafcoop.studies.rice.presets import Effort
from leafcoop.studies.splits import Split

ALL = "all"


class Measured(BaseModel):
    """One model, trained by one method and scored on one test fold."""

    model_config = ConfigDict(frozen=True)

    model: str
    method: str
    split: Split
    fold: int
    encoder: str
    lr: float | None
    photos_handed_over: int
    seconds: float
    """With any search that this cell was the first to need."""
    scores: dict[str, Scores]
    """For `all`, and for each farm that has photos in the test fold."""


class RiceStudy(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    preset: str
    encoder: str
    frozen: Effort
    networks: Effort
    files: dict[str, dict[str, int]]
    """By farm, then by class."""
    photographs: dict[str, dict[str, int]]
    large_farms: tuple[str, ...]
    cells: tuple[Measured, ...]
    cells_left: int
    problems: tuple[Problem, ...]

    def folds(self, model: str, method: str, split: Split, farm: str = ALL) -> dict[int, Scores]:
        return {
            cell.fold: cell.scores[farm]
            for cell in self.cells
            if (cell.model, cell.method, cell.split) == (model, method, split) and farm in cell.scores
        }
