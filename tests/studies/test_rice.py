import json
import shutil
from dataclasses import replace
from statistics import fmean

import made
import pytest
from PIL import Image

from leafcoop.errors import LeafcoopError
from leafcoop.federation.run import train_dataset
from leafcoop.studies.rice import study_rice
from leafcoop.studies.rice.presets import PRESETS
from leafcoop.studies.rice.report import PAPER_TABLE_6, PAPER_TABLE_7
from leafcoop.studies.rice.study import _Setup


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Farm 4 holds copies of farm 2's rust."""
    folder = tmp_path_factory.mktemp("data")
    made.farm(folder / "rice/farm1", ["rust", "smut"], 5)
    made.farm(folder / "rice/farm2", ["rust", "mildew"], 10)
    made.farm(folder / "rice/farm3", ["healthy", "mildew"], 10)
    shutil.copytree(folder / "rice/farm2/rust", folder / "rice/farm4/Rust")
    (folder / "rice-labels.toml").write_text("[labels]\nrust = []\n")
    return folder


@pytest.fixture(scope="module")
def finished(data, tiny_encoder, tmp_path_factory):
    out, runs = tmp_path_factory.mktemp("study"), []

    def train(dataset, labels, encoder, config, compare):
        runs.append((dataset.everyone, config))
        return train_dataset(dataset, labels, encoder, config, compare=compare)

    def network(setup, dataset, encoder, config, checkpoints):
        runs.append((dataset.everyone, config))
        return train_network(setup, dataset, encoder, config, checkpoints)

    train_network = _Setup._network
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_Setup, "_network", network)
        patch.setattr("leafcoop.studies.rice.study.train_dataset", train)
        return study_rice(data, preset="quick", out=out, encoder=tiny_encoder), out, runs


def rows(out, title):
    (section,) = [each for each in (out / "tables.md").read_text().split("## ") if each.startswith(title)]
    assert "Preset `quick`" in section
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("|")]


def test_every_method_is_scored_on_the_same_fifth_of_the_photos(finished):
    study, _, _ = finished
    assert (len(study.cells), study.cells_left, study.large_farms) == (34, 0, ("farm2", "farm3"))
    for cell in study.cells:
        photos = {farm: scores.photos for farm, scores in cell.scores.items()}
        if cell.method.endswith("large-only"):
            assert photos == {"all": 20, "farm1": 10, "farm4": 10}
        else:
            assert photos == {"all": 12, "farm1": 2, "farm2": 4, "farm3": 4, "farm4": 2}
        assert bool(cell.photos_handed_over) == cell.method.startswith(("lf", "pt", "pooled"))


def test_a_small_farms_copies_help_it_only_when_split_by_file(finished):
    study, _, _ = finished
    assert study.folds("frozen", "oneshot-large-only", "file", "farm4")[0].accuracy == 1
    assert study.folds("frozen", "oneshot-large-only", "photograph", "farm4")[0].accuracy == 0


def test_a_network_trains_beside_farms_that_have_no_photo_to_score(data, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setitem(
        PRESETS, "quick", replace(PRESETS["quick"], runs=[("mobilenetv2", "pooled-large-only")])
    )
    study = study_rice(data, preset="quick", out=tmp_path, encoder=tiny_encoder)
    photos = [{farm: scores.photos for farm, scores in cell.scores.items()} for cell in study.cells]
    assert photos == 2 * [{"all": 20, "farm1": 10, "farm4": 10}]


def test_neither_oneshot_nor_a_search_is_given_the_test_fold(finished):
    _, _, runs = finished
    tests = {frozenset(each.paths[each.folds == 0]) for each, _ in runs if len(each) == 60}
    choosing = [each for each, _ in runs if len(each) == 48]
    assert len(tests) == 2
    assert len(choosing) == 2 * (1 + 2 + 2 + 1)  # oneshot, two searches for a rate, one for the network
    assert all(any(test.isdisjoint(each.paths) for test in tests) for each in choosing)


def test_tables_put_the_papers_figures_beside_ours(finished):
    study, out, _ = finished
    assert [row[-1] for row in rows(out, "Table 2")[-3:]] == ["60", "50", "10,553"]
    header, *body = rows(out, "Table 5. Methods, split by photograph")
    table = {tuple(row[:2]): dict(zip(header, row, strict=True)) for row in body}
    ours, paper = study.folds("adsnn-bo", "fedavg", "photograph")[0], header[-1]
    assert paper.startswith("The paper's")
    assert table["ADSNN-BO", "fedavg"][paper] == "70.66 / 72.60 / 70.66 / 71.03"
    assert table["ADSNN-BO", "fedavg"]["Macro F1"] == f"{100 * ours.macro_f1:.1f}"
    assert table["ADSNN-BO", "qfedavg"]["Accuracy"] == "not run"
    assert table["Frozen encoder", "oneshot"]["Accuracy"] == "100.0"
    assert Image.open(out / "figure6.png").format == "PNG"


def test_the_papers_folds_average_to_its_table_7():
    for farm, folds in PAPER_TABLE_6.items():
        means = [fmean(each) for each in zip(*folds, strict=True)]
        assert means == pytest.approx(PAPER_TABLE_7[farm], abs=0.011)


def test_continuing_runs_only_what_is_missing(finished, data, tiny_encoder, tmp_path, monkeypatch, command):
    study, out, _ = finished
    out, moved = shutil.copytree(out, tmp_path / "out"), shutil.copytree(data, tmp_path / "moved")
    next(out.glob("cells/frozen.moon.by-file.*")).unlink()
    methods = []

    def train(*arguments, compare):
        methods.append(arguments[3].method.name)
        return train_dataset(*arguments, compare=compare)

    monkeypatch.setattr("leafcoop.studies.rice.study.train_dataset", train)
    flags = ["--data", moved / "rice", "--preset", "quick", "--out", out, "--encoder", tiny_encoder]
    assert "cells left: 1." in command("study", "rice", *flags, "--minutes", 0)[1]
    code, printed, _ = command("study", "rice", *flags, "--json")
    assert (code, methods) == (0, ["moon"])
    assert json.loads(printed) == json.loads((out / "results.json").read_text())
    before = study.model_dump(mode="json")["cells"]
    assert [each["scores"] for each in json.loads(printed)["cells"]] == [each["scores"] for each in before]


def test_changed_photos_are_not_given_old_cells(finished, data, tiny_encoder, tmp_path):
    out, changed = shutil.copytree(finished[1], tmp_path / "out"), shutil.copytree(data, tmp_path / "data")
    made.picture(made.COLOURS["smut"], 1).save(changed / "rice/farm1/smut/0.png")
    assert study_rice(changed, preset="quick", out=out, encoder=tiny_encoder, minutes=0).cells == ()


def test_bad_arguments_are_refused(data, tmp_path):
    with pytest.raises(LeafcoopError, match="quick, cpu, reduced, paper"):
        study_rice(data, preset="gpu", out=tmp_path)
    with pytest.raises(LeafcoopError, match="no farm folders"):
        study_rice(tmp_path, out=tmp_path)
