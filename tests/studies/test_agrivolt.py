import json
import shutil
from dataclasses import replace

import made
import made_masks
import numpy as np
import pytest

from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.studies.agrivolt import presets, study_agrivolt
from leafcoop.studies.agrivolt.study import farm_numbers


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    data, out = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("study")
    made.farm(data / "PlantDoc", ["rust", "healthy"], 10)
    made_masks.farm(data / "cwfid", 20)
    trained = []

    def transport(schedule, holders):
        trained.append({path for own in holders.values() for path in own.paths})
        return InProcessAggregator(schedule, holders)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leafcoop.studies.networks.InProcessAggregator", transport)
        return study_agrivolt(data, preset="quick", out=out), data, out, trained


def test_each_cell_trains_on_nine_farms_and_states_its_true_epsilon(finished):
    study, _, _, trained = finished
    assert [(len(paths), cell.photos) for paths, cell in zip(trained, study.cells, strict=True)] == [
        (18, 2)
    ] * 5
    assert [cell.epsilon for cell in study.cells] == [None, None, None, None, pytest.approx(4, abs=1e-3)]


def test_the_tables_mark_the_papers_figures_and_the_cells_left_out(finished):
    study, _, out, _ = finished
    tables = (out / "tables.md").read_text(encoding="utf-8")
    (score,) = study.scores("PlantDoc-AV", presets.FEDAVG).values()
    assert f"| FedAvg | not run (90.2) | {100 * score:.1f} (71.8) | not run (49.6) |" in tables
    assert "truly 33.3 with nine farms' noise in the sum, and 176.6" in tables
    assert all(f"## Table {number}." in tables for number in range(5, 12))
    assert {cost.part: round(cost.parameters / 1e6, 1) for cost in study.costs} == {
        "ResNet-50": 25.6,
        "Normaliser": 0.5,
    }


def test_a_second_run_trains_nothing(finished, command, monkeypatch):
    study, data, out, _ = finished
    monkeypatch.delattr("leafcoop.studies.networks.InProcessAggregator")
    printed = command("study", "agrivolt", "--data", data, "--preset", "quick", "--out", out, "--json")[1]
    assert json.loads(printed) == json.loads(study.model_dump_json())


def test_the_pools_rate_changes_its_cells_and_no_others(finished, tmp_path, monkeypatch):
    _, data, out, _ = finished
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)
    runs, rates = [("PlantDoc-AV", presets.FEDAVG), ("PlantDoc-AV", presets.POOLED)], []

    def transport(schedule, holders):
        rates.append(schedule.context.recipe.lr)
        return InProcessAggregator(schedule, holders)

    monkeypatch.setattr("leafcoop.studies.networks.InProcessAggregator", transport)
    for share in (1, 0.5):
        preset = replace(presets.PRESETS["quick"], runs=runs, pooled_rate=share)
        monkeypatch.setitem(presets.PRESETS, "quick", preset)
        study_agrivolt(data, preset="quick", out=tmp_path)
    assert rates == [0.01, 0.005]


def test_the_paper_preset_fills_every_table():
    runs = presets.PRESETS["paper"].runs
    assert len({(name, variant.name) for name, variant in runs}) == len(runs) == 32 + 2 + 1 + 4 + 8 + 3 + 6


def test_copies_stay_at_one_farm_and_farms_differ_by_crop():
    examples = replace(made.examples(900), photographs=np.arange(900) // 3)
    farms = farm_numbers("plantvillage", examples, ["Apple___scab", "Apple___healthy", "Corn___rust"])
    assert set(farms) == set(range(10))
    assert (farms.reshape(-1, 3) == farms[::3, None]).all()
    corn = [np.mean(examples.labels[::3][farms[::3] == at] == 2) for at in range(10)]
    assert max(corn) - min(corn) > 0.5
