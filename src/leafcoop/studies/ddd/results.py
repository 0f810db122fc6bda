"""What the study found: the content of its tables, and of `study ddd --json`."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from leafcoop.domain_gap.distance import choose_alpha, similarity
from leafcoop.domain_gap.findings import Agreement, Matrix, agreement, as_matrix
from leafcoop.errors import Problem
from leafcoop.studies.cells import FORMAT
from leafcoop.studies.ddd.measuring import ALL, Confusions, Distances
from leafcoop.studies.ddd.presets import Preset

CLASSIFIER, INDEPENDENT, BASELINE = "classifier", "independent", "baseline"


class Result(Agreement):
    """One encoder on one crop."""

    alpha: float
    similarity: Matrix


class DddStudy(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    preset: str
    recipe: Preset
    encoder: str
    classes: dict[str, tuple[str, ...]]
    """By crop, with `all` last."""
    photographs: dict[str, dict[str, int]]
    """By data set, then by class."""
    encoders: tuple[str, ...]
    results: dict[str, dict[str, Result]]
    """By encoder, then by crop."""
    validation_accuracy: dict[str, float]
    cells_left: int
    problems: tuple[Problem, ...]

    def any(self, crop: str) -> Result | None:
        """P and the two guesses are the same for every encoder."""
        return next((each[crop] for each in self.results.values()), None)


def result(
    encoder: str, crop: str, names: Sequence[str], own: list[int], found: Distances, judged: Confusions
) -> Result:
    to_test, to_training = (np.array(m, float)[np.ix_(own, own)] for m in (found.to_test, found.to_training))
    alpha, confusions = choose_alpha(to_training), np.array(judged.by_crop[crop], float)
    # An encoder tuned on one crop has seen some of the training photos of `all` too.
    independent = encoder in (INDEPENDENT, BASELINE) or crop not in (encoder.removeprefix("+"), ALL)
    agreed = agreement(names, to_test, confusions, alpha, independent=independent)
    return Result(**dict(agreed), alpha=alpha, similarity=as_matrix(similarity(to_test, alpha)))
