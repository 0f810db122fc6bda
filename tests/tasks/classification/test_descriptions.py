"""`--quality field` and `start`, as users run them."""

import csv
import json
from dataclasses import replace

import made
import numpy as np
import pytest

import leafcoop
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.model import storage
from leafcoop.tasks.classification.graph import classifier_graph, runner
from leafcoop.tasks.classification.module import Classifier


@pytest.fixture
def new(tmp_path):
    return made.farm(tmp_path / "new", ["rust", "healthy", "mildew", "smut"], 6)


@pytest.fixture
def flags(described):
    return [part for name, value in described.items() for part in (f"--{name}", value)]


@pytest.fixture
def first(described, tmp_path):
    return leafcoop.start(described["labels"], out=tmp_path / "first", encoder=described["encoder"])


def test_a_class_without_photos_is_diagnosed_and_marked_everywhere(
    command, farms, new, flags, tmp_path, monkeypatch
):
    monkeypatch.setattr("leafcoop.export.page.files.engine_files", lambda: {"ort.js": b"", "ort.wasm": b""})
    model, page = tmp_path / "model", tmp_path / "page"
    code, printed, _ = command("train", *farms, *flags, "--out", model)
    assert code == 0 and "known by description alone. No farm has photos of smut." in printed
    assert "Use the shared model at north, south and east." in printed
    assert all(
        text in (model / "report.html").read_text("utf-8") for text in ("photos of smut", "Use the shared")
    )
    assert json.loads((model / "model.json").read_bytes())["format"] == 3
    assert leafcoop.load(model).export(page).precision == "int8"

    for opened in (model, page):
        found = json.loads(
            command("diagnose", opened, new, "--json", "--out", tmp_path / f"of-{opened.name}")[1]
        )
        assert [each["label"] for each in found] == [
            n for n in ("healthy", "mildew", "rust", "smut") for _ in range(6)
        ]
        assert [each["described_only"] for each in found] == [False] * 18 + [True] * 6
    with (tmp_path / "of-page" / "diagnoses.csv").open(encoding="utf-8-sig") as table:
        assert len({row["described_only"] for row in csv.DictReader(table)}) == 2
    assert "known by description alone" in command("diagnose", model, new / "smut")[1]
    assert leafcoop.load(model).evaluate(new).accuracy == 1


@pytest.mark.parametrize("limit", [0, 0.93, 9], ids=["far", "between", "near"])
@pytest.mark.parametrize("photos", [True, False], ids=["trained", "started"])
def test_python_the_graph_and_pytorch_agree(photos, limit, farms, described, first):
    stored = (leafcoop.train(farms, **described).model if photos else first)._stored
    encoder, pixels = stored.card.encoder, np.asarray(made.picture((120, 120, 110), 0, (56, 56)))
    module = Classifier(encoder, stored.head())
    features = module.network.features(pixels[None])
    prior = replace(
        stored.head().prior.within(limit * stored.head().distances(features)[0]), scale=5, weight=0.25
    )
    head = replace(
        stored.head(), prior=prior, temperature=500, ood_threshold=stored.head().distances(features)[0]
    )

    by_graph, by_torch = (
        runner(classifier_graph(encoder, head))(pixels),
        Classifier(encoder, head).run(pixels),
    )
    expected = head.predict(features).probabilities[0]
    assert expected.max() < 0.99
    for shares, ood_score, _ in (by_graph, by_torch):
        assert shares == pytest.approx(expected, abs=1e-3) and ood_score == pytest.approx(1, abs=1e-3)
    assert by_graph[2] == pytest.approx(by_torch[2], abs=1e-2)


def test_start_makes_a_model_that_adapt_improves(command, described, new, tmp_path):
    model, flags = tmp_path / "model", ("--labels", described["labels"], "--encoder", described["encoder"])
    assert "seen no photo" in command("start", *flags, "--out", model)[1]
    first = leafcoop.load(model)
    assert first.described_only == first.classes and first.evaluate(new).accuracy == 1
    assert first.card.privacy.farms == 0

    asked = first.adapt(unlabelled=new, suggest=3)
    assert len(asked.label_next) == 3 and [each.kind for each in asked.problems] == ["unchanged"]
    first.adapt(
        made.farm(tmp_path / "own", ["rust", "healthy"], 4), out=tmp_path / "own-model", unlabelled=new
    )
    again = leafcoop.load(tmp_path / "own-model")
    assert again.described_only == ("mildew", "smut")
    assert again.adapt(new).model.described_only == ()
    assert again.adapt(unlabelled=new).model.described_only == first.classes


def test_adapt_learns_a_class_that_has_no_description(farms, described, tmp_path, monkeypatch):
    model = leafcoop.train(farms, **described).model
    monkeypatch.setitem(made.COLOURS, "scorch", (230, 220, 40))
    own = made.farm(tmp_path / "west", ["rust", "scorch"], 10)
    (tmp_path / "more.toml").write_text('[labels]\nscorch = []\n[descriptions]\nscorch = "yellow leaf"')
    result = model.adapt(own, out=tmp_path / "own", labels=tmp_path / "more.toml")
    assert "unread_description" in [each.kind for each in result.problems]
    assert result.advice.use == "personal"
    assert leafcoop.load(tmp_path / "own").adapt(farms[0]).model.classes == model.classes
    assert (
        leafcoop.load(tmp_path / "own").evaluate(made.farm(tmp_path / "later", ["rust", "scorch"])).accuracy
        == 1
    )


@pytest.mark.parametrize("quality", ["fast", "field"])
def test_adapt_drops_a_new_class_that_has_no_readable_photo(quality, farms, described, tmp_path):
    model = leafcoop.train(farms, **described | {"quality": quality}).model
    (farms[0] / "blight").mkdir()
    (farms[0] / "blight" / "0.png").write_text("cut short")
    model.adapt(farms[0], out=tmp_path / "own")
    assert leafcoop.load(tmp_path / "own").classes == model.classes


def test_the_gap_is_checked_against_the_whole_classifier(first, farms, new, tiny_encoder, tmp_path):
    found = leafcoop.gap(farms, new, encoder=tiny_encoder, classifier=tmp_path / "first")
    assert np.count_nonzero(np.diagonal(found.classifier.confusion)) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[labels]\nrust = []", "at least two classes"), ("[masks]\nleaf = 1\nrust = 2", "for masks")],
)
def test_start_names_a_labels_file_that_will_not_do(text, cause, tmp_path):
    (tmp_path / "labels.toml").write_text(text)
    with pytest.raises(LeafcoopError, match=cause):
        leafcoop.start(tmp_path / "labels.toml", out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_start_replaces_only_its_own_kind_of_model(farms, described, first, tmp_path):
    leafcoop.start(described["labels"], out=tmp_path / "first", encoder=described["encoder"])
    leafcoop.train(farms, out=tmp_path / "first", **described)
    with pytest.raises(LeafcoopError, match="learnt from photos"):
        leafcoop.start(described["labels"], out=tmp_path / "first", encoder=described["encoder"])


def test_a_model_that_noise_has_swamped_answers_as_start_does(farms, described, first, new, tmp_path):
    result = leafcoop.train(farms, out=tmp_path / "model", epsilon=0.01, **described)
    assert [each.kind for each in result.findings.warnings] == [
        "descriptions_alone"
    ] and not result.findings.unfit
    assert leafcoop.load(tmp_path / "model").diagnose(new) == first.diagnose(new)
    assert result.model.adapt(new).scores.accuracy == 1


@pytest.mark.parametrize(
    "more",
    [
        {"method": "alone"},
        {"method": "pooled"},
        {"shade": True},
        {"epsilon": 200},
        {"method": "fedavg", "epsilon": 200},
    ],
)
def test_other_runs_have_the_prior(more, farms, described, new, tmp_path, seeded_noise):
    leafcoop.train(farms, out=tmp_path / "model", **described, **more)
    model = leafcoop.load(tmp_path / "model")
    assert all(head.prior for head in model._stored.heads)
    assert model.evaluate(new, farm="north").accuracy >= 0.75


def test_a_method_in_rounds_says_that_it_reads_no_descriptions(farms, described):
    result = leafcoop.train(farms, method="fedavg", rounds=1, **described)
    assert "descriptions_unused" in [each.kind for each in result.problems]
    assert "smut" not in result.model.classes


def test_a_class_without_a_description_is_named(farms, tiny_siglip):
    problems = leafcoop.train(farms, encoder=tiny_siglip, quality="field").problems
    assert next(each.message for each in problems if each.kind == "class_without_description").endswith(
        "mildew, rust."
    )


def test_a_damaged_prior_is_refused(first, tmp_path):
    head = first._stored.head()
    spoilt = replace(head, prior=replace(head.prior, weight=float("nan")))
    storage.save(replace(first._stored, heads=(spoilt,)), tmp_path / "spoilt")
    with pytest.raises(LeafcoopError, match="damaged"):
        leafcoop.load(tmp_path / "spoilt")


def test_a_model_opens_with_the_image_tower_alone(first, new, tiny_siglip, tmp_path, monkeypatch):
    leafcoop.export_encoder(out=tmp_path / "stick", encoder=tiny_siglip, quality="field")
    expected = first.diagnose(new)
    monkeypatch.setenv("LEAFCOOP_CACHE", str(tmp_path / "cache"))
    carried = leafcoop.load(tmp_path / "first", encoder=tmp_path / "stick")
    assert (
        carried.diagnose(new) == expected
        and carried.card.encoder.name == find_encoder(tmp_path / "stick").name
    )


def test_a_misspelt_description_and_one_that_a_run_ignores_are_told(farms, tiny_encoder, described, tmp_path):
    labels = tmp_path / "typo.toml"
    labels.write_text('[labels]\nhealthy = []\nmildew = []\nrust = []\n[descriptions]\nmildw = "mildew"')
    said = {
        each.kind: each.message for each in leafcoop.train(farms, **described | {"labels": labels}).problems
    }
    assert "mildw beside mildew" in said["likely_misspelt"]
    said = {
        each.kind: each.message
        for each in leafcoop.train(farms, labels=labels, encoder=tiny_encoder).problems
    }
    assert "--quality field" in said["descriptions_unused"]
