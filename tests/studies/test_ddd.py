import json
import shutil

import made
import numpy as np
import pytest
from PIL import Image

from leafcoop.data.examples import Examples
from leafcoop.errors import LeafcoopError
from leafcoop.federation.run import train_dataset
from leafcoop.studies.ddd import study_ddd
from leafcoop.studies.ddd.claims import resampled
from leafcoop.studies.ddd.presets import PRESETS

CLASSES = {"Corn leaf": "healthy", "Corn smut": "smut", "Apple rust": "rust", "Apple mildew": "mildew"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """In the field, apple rust looks like mildew, and one photo is a copy from the laboratory."""
    folder = tmp_path_factory.mktemp("data")
    made.farm(folder / "plantvillage", {**CLASSES, "Grape": "rust"}, 10)
    for split in ("train", "test"):
        made.farm(folder / "plantdoc" / split, {**CLASSES, "Apple rust": "mildew"}, 3)
    shutil.copy(folder / "plantvillage/Corn leaf/0.png", folder / "plantdoc/test/Corn leaf/copy.png")
    names = "".join(f'"{name}" = []\n' for name in CLASSES)
    (folder / "lab-to-field-labels.toml").write_text(f"ignore = ['Grape']\n[labels]\n{names}")
    return folder


@pytest.fixture(scope="module")
def flags(tiny_encoder):
    return {"preset": "quick", "encoder": tiny_encoder, "network": "untrained:test_resnet"}


@pytest.fixture(scope="module")
def finished(data, flags, tmp_path_factory):
    out, runs = tmp_path_factory.mktemp("study"), []

    def train(dataset, *arguments, **others):
        runs.append({f"{path.parts[-3]}/{path.parts[-2]}" for path in dataset.everyone.paths})
        return train_dataset(dataset, *arguments, **others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leafcoop.studies.ddd.study.train_dataset", train)
        return study_ddd(data, out=out, **flags), out, runs


def table(out, title):
    (section,) = [
        each for each in (out / "tables.md").read_text("utf-8").split("## ") if each.startswith(title)
    ]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("|")]


def test_networks_train_on_the_laboratory_alone_and_each_encoder_on_one_crop(finished):
    crops = [{f"plantvillage/{name}" for name in CLASSES if crop in name} for crop in ("", "Corn", "Apple")]
    assert finished[2] == crops


def test_all_field_photos_are_tested_except_copies_of_training_photos(finished):
    assert finished[0].photographs["plantdoc"] == dict.fromkeys(CLASSES, 6)


def test_the_dagger_marks_encoders_that_saw_the_columns_training_photos(finished):
    study, out, _ = finished
    header, _, *rows = table(out, "Table 2. R, with α from")
    marked = {(row[0], crop) for row in rows for crop, cell in zip(header, row, strict=True) if "†" in cell}
    assert marked == {("+corn", "corn"), ("+corn", "all"), ("+apple", "apple"), ("+apple", "all")}
    assert rows[3] == ["independent", *(f"{each.r:.3f}" for each in study.results["independent"].values())]
    assert [row[1] for row in table(out, "Table 3") if row[0] == "apple"] == [
        "Apple mildew",
        "Apple rust",
        "R",
    ]
    assert [Image.open(out / f"figure{number}.png").format for number in (1, 2)] == ["PNG", "PNG"]


def test_a_crops_similarity_is_over_its_own_classes(finished):
    (_, rust_as_mildew), (_, rust_as_rust) = finished[0].results["independent"]["apple"].similarity
    assert rust_as_rust + rust_as_mildew == pytest.approx(1)
    assert rust_as_mildew > 0.7


def test_claims_are_differences_of_the_tables_correlations(finished):
    study = finished[0]
    r = {name: np.array([each[crop].r for crop in ("corn", "apple")]) for name, each in study.results.items()}
    other, same = (np.mean([r["+apple"][at], r["+corn"][1 - at]]) for at in (0, 1))
    uniform = np.mean([study.any(crop).uniform for crop in ("corn", "apple")])
    expected = [
        other - r["baseline"].mean(),
        same - other,
        other - uniform,
        r["independent"].mean() - uniform,
    ]
    assert [claim.difference for claim in study.claims] == pytest.approx(100 * np.array(expected), abs=0.02)
    assert [claim.paper and round(claim.paper, 1) for claim in study.claims] == [26.2, 19.1, None, None]
    assert {claim.photographs for claim in study.claims} == {24}


def test_draws_keep_each_classs_photographs_and_a_photographs_copies_together():
    labels, photographs = np.array([0, 0, 0, 1, 1]), np.array([0, 0, 2, 3, 4])
    test = Examples(labels, labels, labels, photographs, labels, np.array([0.5, 0.5, 1, 1, 1]), labels)
    assert set(resampled(test, lambda drawn: drawn.by_class(2) @ [1, 10]).draws) == {22}
    assert set(resampled(test, lambda drawn: drawn.weights[0] - drawn.weights[1]).draws) == {0}
    assert set(resampled(test, lambda drawn: drawn.weights[2]).draws) == {0, 1, 2}


def test_continuing_runs_only_what_is_missing(finished, data, flags, tmp_path, command):
    study, out, _ = finished
    out = shutil.copytree(out, tmp_path / "out")
    next(out.glob("cells/+corn.*")).unlink()
    kept = {path: path.stat().st_mtime_ns for path in out.glob("cells/*")}
    given = ["--data", data, "--out", out, *(f"--{flag}={value}" for flag, value in flags.items())]
    assert "cells left: 1." in command("study", "ddd", *given, "--minutes", 0)[1]
    assert ["+corn", *["not run"] * 3] in table(out, "Table 2. R, with α from")
    code, printed, _ = command("study", "ddd", *given, "--json")
    assert (code, json.loads(printed)) == (0, study.model_dump(mode="json"))
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_every_preset_names_a_published_network_and_valid_flags():
    import timm

    for preset in PRESETS.values():
        assert timm.get_pretrained_cfg(preset.network).hf_hub_id
        assert preset.options().in_rounds


def test_bad_arguments_are_refused(data, flags, tmp_path):
    for place, changed, cause in [
        (data, {"preset": "gpu"}, "quick, cpu, reduced, paper"),
        (tmp_path, {}, "has no plantvillage"),
        (data, {"network": flags["encoder"]}, "the classifier's own network"),
    ]:
        with pytest.raises(LeafcoopError, match=cause):
            study_ddd(place, out=tmp_path, **flags | changed)
