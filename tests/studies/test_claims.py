import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from leafcoop.studies import agrivolt, rice
from leafcoop.studies.claims import Claim, Outcomes, claims_table
from leafcoop.studies.ddd import claims as ddd
from leafcoop.studies.ddd.presets import CROPS

ROOT = Path(__file__).parents[2]
CLAIM = Claim(text="", where="", paper=None)


def accuracy(right, photographs=None):
    right = np.array(right, bool)
    return {0: Outcomes.of_accuracy(right, np.arange(len(right)) if photographs is None else photographs)}


def test_the_interval_is_that_of_paired_differences():
    """60 of 400 photos are gained and 20 lost: 10 points, with a standard error of 2.18."""
    one, other = accuracy([1] * 60 + [0] * 20 + [1, 0] * 160), accuracy([0] * 60 + [1] * 20 + [1, 0] * 160)
    found = CLAIM.tested(one, other)
    assert found.difference == pytest.approx(10)
    assert found.interval == pytest.approx((10 - 1.96 * 2.18, 10 + 1.96 * 2.18), abs=0.4)
    assert (found.verdict, CLAIM.tested(other, one).verdict) == ("held", "did not hold")
    assert found.model_copy(update={"least": 8}).verdict == "too close to tell"
    assert CLAIM.tested(one, {1: other[0]}).verdict == "not run"


def test_a_difference_that_rounds_to_zero_is_not_shown_as_a_loss():
    found = CLAIM.model_copy(update={"difference": -0.01, "interval": (-0.04, 0.03)})
    assert found.row()[3] == "+0.0 (-0.0 to +0.0)"


def test_copies_do_not_narrow_the_interval():
    one, other = [1] * 6 + [0] * 4, [0] * 6 + [1] * 4
    copied = (accuracy(np.repeat(each, 50), np.arange(500) // 50) for each in (one, other))
    assert CLAIM.tested(*copied).interval == pytest.approx(
        CLAIM.tested(accuracy(one), accuracy(other)).interval
    )


def test_miou_adds_up_photos_and_skips_a_class_that_never_occurs():
    found = Outcomes.of(np.array([[1, 2], [0, 1], [0, 0]]), np.array([[2, 2], [3, 1], [0, 0]]), np.arange(2))
    assert found.score == pytest.approx((3 / 4 + 1 / 4) / 2)


@pytest.mark.parametrize(
    ("name", "package", "study", "settings_of"),
    [
        ("rice", rice, rice.RiceStudy, lambda preset, experiment: preset.settings(experiment[0])),
        ("agrivolt", agrivolt, agrivolt.AgrivoltStudy, agrivolt.presets.Preset.settings_of),
    ],
)
def test_a_studys_page_gives_the_claims_of_the_cells_in_the_repository(name, package, study, settings_of):
    preset, cells = package.presets.PRESETS["reduced"], []
    for experiment in preset.experiments():
        for path in (ROOT / "results" / name / "cells").glob(f"{experiment.name}.*.json"):
            stored = json.loads(path.read_bytes())
            assert stored["inputs"]["effort"] == asdict(settings_of(preset, experiment)), path.name
            cells.append(package.report.Measured.model_validate(stored["result"]))
    run = [claim for claim in study.model_construct(cells=cells).claims() if claim.interval]
    rows = claims_table(run).markdown().partition("\n| ")[2]
    assert run and (ROOT / f"docs/{name}-study.md").read_text(encoding="utf-8").endswith(rows)


def test_the_ddd_studys_page_gives_the_claims_of_the_cells_in_the_repository():
    found = {}
    for path in (ROOT / "results/ddd/cells").iterdir():
        draws = json.loads(path.read_bytes())["result"]["resampled"]
        name = path.name.partition(".")[0].replace("classifier", ddd.UNIFORM)
        found[name] = {crop: ddd.Resampled(**each) for crop, each in draws.items()}
    rows = claims_table(ddd.claims_of(CROPS, found)).markdown().partition("\n| ")[2]
    assert (ROOT / "docs/ddd-study.md").read_text(encoding="utf-8").endswith(rows)
