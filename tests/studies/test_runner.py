import json
from dataclasses import replace

import made
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from pydantic import BaseModel

import leafcoop
from leafcoop.data.dataset import load_for_training
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels
from leafcoop.errors import LeafcoopError
from leafcoop.progress import show_progress
from leafcoop.studies.runner import Cell, Results, Runner, digest_of
from leafcoop.studies.tables import Table


class Score(BaseModel):
    value: float


class Scores(Results):
    scores: dict[str, Score]
    cells_left: int

    def page(self):
        return ["# Scores\n", Table("Done", "", ["Cell"], [[name] for name in self.scores])]

    def figures(self):
        return {"blank.png": Figure(figsize=(1, 1))}


def cell(name, value, inputs=0):
    def measure():
        if value is KeyboardInterrupt:
            raise KeyboardInterrupt
        return Score(value=value)

    return Cell(name, inputs, Score, measure)


def run(out, *cells, minutes=None):
    return Runner(out, minutes).run(
        cells, lambda done, left: Scores(preset="x", scores=done, cells_left=left)
    )


def test_an_interrupt_writes_what_is_finished_and_the_next_run_does_the_rest(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, cell("b", 1), cell("c", KeyboardInterrupt))
    written = json.loads((tmp_path / "results.json").read_text())
    assert written == {"format": 1, "preset": "x", "scores": {"b": {"value": 1}}, "cells_left": 1}
    assert (tmp_path / "tables.md").read_text().endswith("| --- |\n| b |\n")
    assert Image.open(tmp_path / "blank.png").format == "PNG"

    scores = run(tmp_path, cell("a", 2), cell("b", 2), cell("c", 2)).scores
    assert [(name, each.value) for name, each in scores.items()] == [("a", 2), ("b", 1), ("c", 2)]


def test_no_cell_is_begun_after_the_minutes(tmp_path, monkeypatch):
    # The clock is read once at the start, and then before each cell.
    monkeypatch.setattr("leafcoop.studies.runner.monotonic", iter([0, 1, 59, 60]).__next__)
    found = run(tmp_path, cell("a", 1), cell("b", 1), cell("c", 1), minutes=1)
    assert (list(found.scores), found.cells_left) == (["a", "b"], 1)


def test_a_cells_file_keeps_its_name_across_versions(tmp_path):
    """The name holds the start of the SHA-256 of the inputs as compact JSON."""
    run(tmp_path, cell("a", 1, {"rounds": 2}))
    assert [path.name for path in tmp_path.glob("cells/*")] == ["a.a8b54621f69e.json"]


def test_cells_of_other_inputs_are_neither_used_nor_replaced(tmp_path):
    runner = Runner(tmp_path)
    assert runner.result(cell("a", 0.9, {"rounds": 650})).value == 0.9
    assert runner.result(cell("a", 0.2, {"rounds": 2})).value == 0.2
    assert runner.result(cell("a", 0, {"rounds": 650})).value == 0.9


def test_a_run_says_how_many_cells_had_other_inputs(tmp_path, capsys):
    run(tmp_path, cell("a", 1), cell("b", 1))
    with show_progress():
        run(tmp_path, cell("a", 1), cell("b", 1, inputs=2), cell("c", 1), minutes=0)
    assert "Warning: 1 of the cells in" in capsys.readouterr().err


def test_a_study_keeps_its_groups_where_another_processor_joins_one_more_pair(tmp_path):
    def loaded(folder, each):
        farm = read_farm(made.farm(tmp_path / folder, ["rust"], each))
        return load_for_training([farm], Labels().covering(["rust"]), ["rust"], None, seed=0)

    first, runner = loaded("north", 6), Runner(tmp_path / "out")
    joined = np.maximum(first.everyone.photographs - 1, 0)
    other = replace(first.everyone, photographs=joined, scenes=joined, folds=joined % 5).reweighted()
    elsewhere = replace(first, everyone=other)
    assert digest_of(runner.with_saved_groups(first)) == digest_of(first) != digest_of(elsewhere)
    again = runner.with_saved_groups(elsewhere).everyone
    for name in ("photographs", "scenes", "folds", "weights"):
        assert getattr(again, name).tolist() == getattr(first.everyone, name).tolist()
    assert runner.with_saved_groups(loaded("south", 7)).everyone.photograph_count == 7


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "result": {}}'])
def test_a_damaged_cell_is_measured_again(tmp_path, text):
    run(tmp_path, cell("a", 1))
    next(tmp_path.glob("cells/*")).write_text(text)
    assert run(tmp_path, cell("a", 2)).scores["a"].value == 2


def test_another_format_is_refused(tmp_path):
    run(tmp_path, cell("a", 1))
    next(tmp_path.glob("cells/*")).write_text('{"format": 2}')
    with pytest.raises(LeafcoopError, match="format 2"):
        run(tmp_path, cell("a", 1))


def test_bad_arguments_are_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LeafcoopError, match="--out"):
        leafcoop.study_rice(tmp_path / "no data", out=tmp_path / "file")
    with pytest.raises(LeafcoopError, match="--minutes -1"):
        Runner(tmp_path, -1)
