import json
import shutil

import made
import pytest


@pytest.fixture
def data(tmp_path):
    data = tmp_path / "data"
    made.farm(data / "rice/farm1", ["rust", "healthy", "smut"], 4)
    made.farm(data / "rice/farm2", ["rust", "mildew"], 4)
    made.farm(data / "rice/farm3", ["healthy", "mildew"], 4)
    shutil.copytree(data / "rice/farm2", data / "rice/farm4")
    for folder in ("plantvillage", "plantdoc/train", "plantdoc/test"):
        made.farm(data / folder, ["rust", "healthy"], 4)
    shutil.copy(data / "plantdoc/test/rust/0.png", data / "plantdoc/train/rust/copy.png")
    (data / "rice-labels.toml").write_text("[labels]\n" + "".join(f"{name} = []\n" for name in made.COLOURS))
    (data / "lab-to-field-labels.toml").write_text("[labels]\nrust = []\nhealthy = []\n")
    return data


def test_each_site_is_scored_once_a_photograph_on_the_classes_that_others_have(
    command, data, tiny_encoder, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    arguments = ["study", "transfer", "--data", data, "--out", out, "--encoder", tiny_encoder]
    arguments += ["--preset", "quick"]
    assert "cells left: 4." in command(*arguments, "--minutes", 0)[1]
    code, text, err = command(*arguments, "--json")
    assert code == 0, err
    sites = json.loads(text)["sites"]
    names = ["PlantDoc train", "PlantDoc test", "rice farm1", "rice farm2", "rice farm3"]
    assert {name: site["photographs"] for name, site in sites.items()} == dict.fromkeys(names, 8)
    assert all(site["both"]["5"] == [1] for site in sites.values())
    assert "rice, mean of farms" in (out / "tables.md").read_text()

    monkeypatch.setattr("leafcoop.studies.transfer.study.alone", None)
    assert json.loads(command(*arguments, "--json")[1])["sites"] == sites


@pytest.mark.parametrize(
    ("flags", "named"),
    [([], "has no plantvillage"), (["--only", "maize"], "maize"), (["--preset", "x"], "--preset")],
)
def test_bad_input_is_refused(command, tmp_path, flags, named):
    code, _, err = command("study", "transfer", "--data", tmp_path, "--out", tmp_path / "out", *flags)
    assert (code, named in err) == (2, True)
