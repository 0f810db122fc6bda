"""What works on one computer without PyTorch."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import httpx
import pytest
import typer
from made_scouting import week
from made_transport import until

import leafcoop
from leafcoop.cli.main import app


@pytest.fixture
def run(command):
    def succeeding(*arguments):
        code, printed, told = command(*arguments)
        assert code == 0, told
        return json.loads(printed) if "--json" in arguments else printed

    return succeeding


@pytest.fixture(autouse=True)
def no_registry(monkeypatch):
    monkeypatch.setattr("leafcoop.export.page.files.engine_files", lambda: {"ort.js": b"", "ort.wasm": b""})


def served(model, photo):
    with (
        leafcoop.serve(model, port=0) as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        assert client.get("/openapi.json").json()["info"]["version"] == version("leafcoop-lite")
        assert client.get("/").status_code == 200
        return client.post("/v1/diagnose", content=photo.read_bytes()).json()


def commands(group, *words):
    yield words
    for word, each in getattr(group, "commands", {}).items():
        yield from commands(each, *words, word)


@pytest.mark.parametrize("words", [*commands(typer.main.get_command(app))], ids=" ".join)
def test_every_command_has_its_help(run, words):
    assert " ".join(["Usage: leafcoop", *words]) in run(*words, "--help")


def test_the_installed_script_runs_the_demo(tmp_path, tiny_encoder):
    script = Path(sys.executable).with_name("leafcoop")
    assert subprocess.check_output([script, "--version"], text=True).split()[1] == version("leafcoop-lite")
    printed = subprocess.check_output([script, "demo", "--encoder", tiny_encoder], cwd=tmp_path, text=True)
    assert "no-leaf.jpg" in printed
    assert "synthetic-hill" in (tmp_path / "leafcoop-demo/synthetic-model/report.html").read_text("utf-8")


def test_a_classifier_is_trained_used_adapted_exported_and_served(run, farms, tiny_encoder, tmp_path):
    model, photo = tmp_path / "model", farms[0] / "rust/0.png"
    run("train", *farms, "--masking", "--encoder", tiny_encoder, "--out", model)
    assert "north" in (model / "report.html").read_text("utf-8")
    assert run("evaluate", model, farms[0], "--json")["accuracy"] == 1
    assert "rust" in run("diagnose", model, photo, "--heat-maps", "--out", tmp_path / "maps").splitlines()[1]
    assert [*(tmp_path / "maps").rglob("0*")]
    run("adapt", model, farms[0], "--unlabelled", farms[2], "--out", tmp_path / "own")
    assert run("evaluate", tmp_path / "own", farms[0], "--json")["accuracy"] == 1
    run("export", model, "--int8", farms[0], "--int8", farms[1], "--out", tmp_path / "page")
    for source in (model, tmp_path / "page"):
        assert served(source, photo)["label"].lower() == "rust"


@pytest.mark.parametrize(
    "flags",
    [
        "--epsilon 4",
        "--epsilon 4 --unit farm",
        "--epsilon 4 --method fedavg --rounds 2",
        "--method pooled",
        "--method alone",
    ],
)
def test_noise_and_the_closed_form_baselines(run, farms, labels, tiny_encoder, tmp_path, flags):
    out = tmp_path / "model"
    run("train", *farms, "--labels", labels, "--encoder", tiny_encoder, "--out", out, *flags.split())
    assert set(leafcoop.load(out).classes) == {"rust", "healthy", "mildew"}
    assert (out / "report.html").is_file()


def test_photos_are_audited_and_the_gap_is_measured(run, farms, tiny_encoder, tmp_path):
    for name in ("audit", "gap"):
        run(name, *farms, "--encoder", tiny_encoder, "--out", tmp_path / name)
        assert "north" in next((tmp_path / name).glob("*.html")).read_text("utf-8")


def test_a_segmenter_is_trained_used_exported_and_served(run, mask_farms, tiny_encoder, tmp_path):
    model, photo = tmp_path / "model", mask_farms[0] / "images/0.png"
    run("train", *mask_farms, "--encoder", tiny_encoder, "--out", model)
    assert "lesion" in (model / "report.html").read_text("utf-8")
    assert run("evaluate", model, mask_farms[0], "--json")["miou"] > 0.6
    run("diagnose", model, photo, "--out", tmp_path / "found")
    assert [*(tmp_path / "found").rglob("0*.png")]
    run("audit", *mask_farms, "--encoder", tiny_encoder, "--out", tmp_path / "audit")
    run("export", model, "--out", tmp_path / "page")
    assert served(tmp_path / "page", photo)["areas"]["leaf"] > 0.1


def test_a_segmenter_is_trained_with_noise(run, mask_farms, tiny_encoder, tmp_path):
    flags = "--labels", mask_farms[0] / "labels.toml", "--epsilon", 4, "--encoder", tiny_encoder
    run("train", *mask_farms, *flags, "--out", tmp_path / "model")
    assert leafcoop.load(tmp_path / "model").classes == ("background", "leaf", "lesion")


def test_descriptions_need_no_pytorch(run, described, farms, tmp_path):
    flags, photo = (
        ("--labels", described["labels"], "--encoder", described["encoder"]),
        farms[0] / "rust/0.png",
    )
    run("start", *flags, "--out", tmp_path / "first")
    run("train", *farms, *flags, "--quality", "field", "--out", tmp_path / "model")
    run("adapt", tmp_path / "model", farms[0], "--out", tmp_path / "own")
    for model in ("first", "model", "own"):
        assert served(tmp_path / model, photo)["label"] == "rust"


def test_the_app_guesses_and_trends_counts(run, farms, tiny_encoder, tmp_path):
    run("train", *farms, "--encoder", tiny_encoder, "--out", model := tmp_path / "model")
    photos = week(tmp_path / "photos", 30, rust=3)
    assert {
        row["week"] for row in run("trends", model, photos, "--out", tmp_path / "out", "--json")["rows"]
    } == {"2026-W30"}
    with (
        leafcoop.open_app(photos, model=model) as address,
        httpx.Client(base_url=address, trust_env=False) as client,
    ):
        assert all(client.get(name).is_success for name in ("", "main.js", "look.css", "api/membership"))
        until(lambda: client.get("api/label").json()["is_ready"])
        assert [each["photographs"] for each in client.get("api/label").json()["groups"]] == [3]
