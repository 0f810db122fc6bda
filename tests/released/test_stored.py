"""What users stored with a release opens whole, and the same photos and flags still give the same model."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.numpy
from released import surface, using
from released.using import as_far_as, differences, for_each, for_each_release, printed, read, succeed

import leafcoop

NEAR = 2e-3
"""Room for another processor's rounding. Methods that should differ are over ten times further apart."""


def check_answers(model, then):
    assert differences(then["answers"], using.answers(model, **then["asked"]), NEAR) == []


def card_as_then(then, folder):
    """Without what later formats added."""
    return as_far_as(then["card"], using.card(folder)) | {"format": then["card"]["format"]}


def arrays_as_then(then, by_name):
    """Without the optional ones that later formats added."""
    later = {name for name in by_name if name.endswith(".shortlist") or name.startswith("confusions.")}
    return {name: each for name, each in by_name.items() if name in then["layout"] or name not in later}


def check_outcome(folder, then):
    card = card_as_then(then, folder)
    assert differences(using.promises(then["card"]), using.promises(card), NEAR) == []
    assert arrays_as_then(then, using.layout(folder)) == then["layout"]
    assert differences(then["summaries"], arrays_as_then(then, using.summaries(folder)), NEAR) == []
    check_answers(leafcoop.load(folder), then)


def test_the_first_release_is_among_the_fixtures():
    assert "7e53f64" in using.RELEASES


@for_each("expected", "models")
def test_a_model_gives_the_answers_that_it_gave(release, cold, entry):
    check_answers(leafcoop.load(entry), release.expected["models"][entry])


@for_each("expected", "models")
def test_a_model_is_saved_again_with_the_same_card_and_arrays(release, entry):
    leafcoop.load(entry).save("again")
    assert differences(read(f"{entry}/model.json"), read("again/model.json"), 0) == []
    assert using.summaries("again") == using.summaries(entry)


@for_each_release
def test_the_plain_model_adapts_as_it_did(release, cold, monkeypatch):
    """At a new site. This one looks like the members, so it would otherwise get the cautious rule."""
    then = release.expected["adaptation"]
    monkeypatch.setattr(using.SHIFTED, -1)
    succeed(f"{then['line']} --out adapted")
    check_outcome("adapted", then)


@for_each_release
def test_the_plain_model_exports(release):
    with using.without_npm():
        export = leafcoop.load("models/plain").export("export")
    assert leafcoop.load_exported(export.model).contract.format == 1
    check_answers(leafcoop.load_exported(export.model), release.expected["models"]["models/plain"])


@for_each_release
def test_an_exported_model_gives_the_answers_of_its_source(release):
    check_answers(leafcoop.load_exported("exported/model.onnx"), release.expected["models"]["models/plain"])


@for_each("expected", "trainings")
def test_training_again_gives_the_same_model(release, cold, entry, monkeypatch):
    then = release.expected["trainings"][entry]
    monkeypatch.setattr(using.LEAVES_ONE_OUT, "statistics.sketch" in then["layout"])
    monkeypatch.setattr(using.MASK_REVISION, 2 if "segmenters.0.least_severity" in then["layout"] else 1)
    with using.repeatable_noise():
        findings = printed(f"{then['line']} --out trained")
    assert surface.lost_keys(release.interface["train"][entry], surface.keys(findings)) == []
    assert [point["round"] for point in findings["curve"]] == then["rounds"]
    if findings["in_rounds"] and using.torch_draw() != release.expected["torch"]:
        # This PyTorch starts layers from other values, so the trained ones cannot be compared.
        trained = {"settings": None}
        card = card_as_then(then, "trained")
        assert differences(then["card"] | trained, card | trained, NEAR) == []
        assert arrays_as_then(then, using.layout("trained")) == then["layout"]
    else:
        check_outcome("trained", then)


@for_each_release
def test_oneshot_gives_the_same_sums_and_diagnoses_in_a_format_of_its_own(release, cold):
    then = release.expected["trainings"]["oneshot"]
    succeed(f"{then['line']} --out trained")
    old, new = using.arrays("models/plain"), using.arrays("trained")
    for name in ("statistics.counts", "statistics.sums", "statistics.moments"):
        assert new[name] == pytest.approx(old[name].sum(axis=0, keepdims=True), abs=NEAR)
    now = using.answers(leafcoop.load("trained"), **then["asked"])
    sure = {name: answer["label"] for name, answer in then["answers"].items() if answer["confidence"] > 0.8}
    assert sure and {name: now[name]["label"] for name in sure} == sure
    assert using.card("trained")["format"] == 3


@for_each("expected", "interrupted")
def test_an_interrupted_run_is_resumed(release, entry):
    then, mark = release.expected["trainings"][entry], 10**9
    out = Path("interrupted", entry.replace(" ", "-"))
    # A run that began afresh would end at the same model, but would not carry on this count.
    latest = max(out.glob(".checkpoints/*/*.safetensors"), key=lambda path: int(path.stem))
    arrays = safetensors.numpy.load(latest.read_bytes())
    latest.write_bytes(safetensors.numpy.save(arrays | {"bytes": arrays["bytes"] + mark}))
    findings = printed(f"{then['line']} --out {out.as_posix()}")
    assert [farm["bytes_sent"] > mark for farm in findings["farms"].values()] == [True] * 3
    assert [point["round"] for point in findings["curve"]] == then["rounds"]
    check_outcome(out, then)


@for_each_release
def test_cached_embeddings_are_not_computed_again(release):
    model, then = leafcoop.load("models/plain"), release.expected["models"]["models/plain"]
    with closing(sqlite3.connect("cache/embeddings-1.sqlite")) as cache:
        released = cache.execute("SELECT key FROM photos").fetchall()
        check_answers(model, then)
        # Only a reader of the release's own entries can be misled by them.
        first = "(SELECT features FROM photos WHERE length(fingerprint) = 1033 ORDER BY key LIMIT 1)"
        cache.executemany(f"UPDATE photos SET features = {first} WHERE key = ?", released)
        cache.commit()
    misled = using.answers(model, **then["asked"])
    assert len({round(answer["confidence"], 6) for answer in misled.values()}) == 1


@for_each("expected", "studies")
def test_a_study_runs_no_finished_cell_again(release, entry):
    def cells():
        return {path.name: path.stat().st_mtime_ns for path in Path("studies", entry, "cells").iterdir()}

    using.lay_out_studies()
    before = cells()
    study = printed(release.expected["studies"][entry])
    assert cells() == before
    assert surface.lost_keys(release.interface["study"][entry], surface.keys(study)) == []
