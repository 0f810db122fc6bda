import json
import subprocess
import sys

import made
import pytest


def test_train_evaluate_diagnose_and_adapt_print_json_alone(command, farms, tiny_encoder, tmp_path):
    model = tmp_path / "model"
    code, out, err = command("train", *farms, "--out", model, "--encoder", tiny_encoder, "--json")
    assert (code, json.loads(out)["photos"]) == (0, 72)
    assert "Reading photos" in err

    new = made.farm(tmp_path / "new", ["rust", "smut"], 2)
    (new / "rust/empty.jpg").touch()
    scores = json.loads(command("evaluate", model, new, "--json")[1])
    assert [scores[key] for key in ("photos", "accuracy", "photograph_accuracy", "macro_f1")] == [2, 1, 1, 1]
    assert (scores["unknown_labels"], scores["farms"]["new"]["accuracy"]) == (["smut"], 1)

    code, out, err = command("diagnose", model, new / "rust", new / "smut/0.png", "--json")
    first, _, last = json.loads(out)
    assert (code, first["path"], first["label"]) == (0, str(new / "rust/0.png"), "rust")
    assert first["confidence"] > 0.9
    assert last["unsure"] is True
    assert "empty.jpg" in err

    out = command("adapt", model, new, "--out", tmp_path / "own", "--json")[1]
    assert json.loads(out)["classes"][-1] == "smut"
    code, _, err = command("adapt", model, new, "--out", model)
    assert code == 2
    assert "would replace the shared model" in err


def test_names_are_printed_as_text(command, tiny_encoder, tmp_path):
    farm = made.farm(tmp_path / "[bold]é\x1b[2J", {"[red]rust": "rust", "健康": "healthy"})
    model = tmp_path / "model"
    assert "[bold]é\\x1b[2J" in command("train", farm, "--out", model, "--encoder", tiny_encoder)[1]
    assert "[red]rust (9" in command("diagnose", model, farm)[1]
    assert "健康" in command("evaluate", model, farm)[1]
    assert "健康" in command("adapt", model, farm, "--out", tmp_path / "own")[1]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("train missing --out model", "missing"),
        ("train north --out model --labels none.toml", "none.toml"),
        ("train north --out model --method best", "--method best"),
        ("train north --out north/rust/0.png", "is a file"),
        ("train north --out north/rust/0.png/model", "0.png"),
        ("train north --out model --seed x", "--seed"),
        ("diagnose north north", "no model.json"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(arguments, named, command, farms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, err = command(*arguments.split())
    assert (code, out) == (2, "")
    assert named in err
    assert not (tmp_path / "model").exists()


def imports_of(*arguments):
    run = [sys.executable, "-X", "importtime", "-m", "leafcoop", *map(str, arguments)]
    lines = subprocess.run(run, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_and_a_warm_run_leave_the_slow_imports_alone(command, farms, tiny_encoder, tmp_path):
    assert {"typer", "numpy"} & imports_of("--help") == {"typer"}
    assert {"typer", "scipy", "torch"} & imports_of("train", "--help") == {"typer"}  # it loads every method
    arguments = ["train", *farms, "--out", tmp_path / "model", "--encoder", tiny_encoder]
    command(*arguments)
    assert {"numpy", "torch"} & imports_of(*arguments) == {"numpy"}
