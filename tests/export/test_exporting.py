import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import httpx
import made
import made_masks
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from made_phones import slow
from PIL import Image

import leafcoop
from leafcoop.encoders.graph import Graph
from leafcoop.encoders.runtime import runtime_for
from leafcoop.encoders.session import open_session
from leafcoop.errors import LeafcoopError
from leafcoop.export import quantisation
from leafcoop.export import run as exporting
from leafcoop.export.contract import KEY
from leafcoop.export.layout import layout_of
from leafcoop.export.page.files import read_settings
from leafcoop.export.runtime import ExportedModel
from leafcoop.model import storage
from leafcoop.shade.versions import LATEST, SETTINGS
from leafcoop.tasks.classification.diagnoser import ClassDiagnoser
from leafcoop.tasks.classification.head import Head, Hidden
from leafcoop.tasks.classification.module import HeadModule

ONE_ROUND = {"method": "fedavg", "rounds": 1}


@pytest.fixture(scope="module", autouse=True)
def exact_and_offline(tmp_path_factory):
    """The page would fetch its engine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEAFCOOP_PRECISION", "full")
        patch.setenv("LEAFCOOP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("leafcoop.export.page.files.engine_files", lambda: {"ort.js": b"", "ort.wasm": b""})
        yield


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_encoder, exact_and_offline):
    """`north`, a `model` of it with a tuned block and a hidden layer, and its export `out`."""
    folder = tmp_path_factory.mktemp("export")
    farm = made.farm(folder / "north", {"<b>rust": "rust", "健康": "healthy", "mildew": "mildew"}, 10)
    recipe = {"train": "blocks", "blocks": 1, "hidden": 8}
    model = leafcoop.train(farm, out=folder / "model", encoder=tiny_encoder, recipe=recipe, **ONE_ROUND).model
    model.export(folder / "out")
    return folder


@pytest.fixture
def traced_once(home, monkeypatch):
    monkeypatch.setattr("leafcoop.export.tracing._traced", lambda *_: onnx.load(home / "out/model.onnx"))


def assert_alike(stored, exported, pictures):
    for picture in pictures:
        ours, theirs = (each.see(picture, "") for each in (stored.diagnoser(None), exported.diagnoser))
        assert (ours.diagnosis.label, ours.diagnosis.reason) == (
            theirs.diagnosis.label,
            theirs.diagnosis.reason,
        )
        assert ours.diagnosis.probabilities == pytest.approx(theirs.diagnosis.probabilities, abs=2e-3)
        if ours.mask is None:
            assert ours.evidence == pytest.approx(theirs.evidence, abs=5e-3)
        else:
            assert (
                np.asarray(ours.mask.convert("RGB")) == np.asarray(theirs.mask.convert("RGB"))
            ).mean() > 0.999


def test_an_export_answers_as_its_model_does(command, home, tmp_path):
    photos = [home / "north", made.farm(tmp_path / "new", ["smut"], 2)]
    ours, theirs, by_folder = (
        json.loads(command("diagnose", home / model, *photos, "--json")[1])
        for model in ("model", "out/model.onnx", "out")
    )
    assert theirs == by_folder
    assert {each["unsure"] for each in ours} == {True, False}
    for one, other in zip(ours, theirs, strict=True):
        for name in ("confidence", "probabilities"):
            assert one.pop(name) == pytest.approx(other.pop(name), abs=1e-4)
        assert one == other
    pictures = [made.picture(colour, 0) for colour in made.COLOURS.values()]
    assert_alike(storage.load(home / "model"), leafcoop.load_exported(home / "out/model.onnx"), pictures)


@pytest.mark.parametrize("kind", ["pixel head", "traced pixel head", "deeplab"])
def test_a_segmenter_exports(kind, tiny_encoder, tmp_path):
    deeplab = {"encoder": "untrained:test_resnet", "size": 32, "recipe": {"train": "all"}, **ONE_ROUND}
    traced = {"encoder": "untrained:test_resnet", "size": 64}
    how = {"pixel head": {"encoder": tiny_encoder}, "traced pixel head": traced, "deeplab": deeplab}[kind]
    model = leafcoop.train(made_masks.farm(tmp_path / "north", 4), out=tmp_path / "model", **how).model
    exported = leafcoop.load_exported(model.export(tmp_path / "out").model)
    masks = exported.contract.masks
    assert (masks.tile, masks.background, masks.leaf, masks.stress) == ((64, 48), 0, (1,), (2,))
    assert_alike(storage.load(tmp_path / "model"), exported, [made_masks.leaf(seed)[0] for seed in range(3)])


@pytest.mark.parametrize("steps", ["one", pytest.param("all", marks=slow)])
def test_shade_handling_is_exported(real_data, home, tiny_encoder, tmp_path, monkeypatch, steps):
    model = leafcoop.train(home / "north", out=tmp_path / "model", encoder=tiny_encoder, shade=True).model
    if steps == "one":  # the detector's loops are unrolled, and the exporter's time grows as their square
        monkeypatch.setitem(SETTINGS, LATEST, SETTINGS[LATEST]._replace(later_steps=1))
        monkeypatch.setattr("leafcoop.shade.refinement._STEPS", 1)
    exported = leafcoop.load_exported(model.export(tmp_path / "out").model)
    pictures = []
    for path in sorted(real_data.glob("coffee/val/images/*"))[:3]:
        with Image.open(path) as photo:
            pixels = np.array(photo.convert("RGB"))
        pixels[:, 150:300] //= 3
        pictures.append(Image.fromarray(pixels))
    assert_alike(storage.load(tmp_path / "model"), exported, pictures)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 5), st.booleans(), st.sampled_from([0.0, 1.5, 4.0]))
def test_the_graphs_head_is_the_saved_head(seed, classes, hidden, ood_threshold):
    normal = np.random.default_rng(seed).normal
    head = Head(
        normal(size=(classes + 1, 6)),
        np.append(-np.inf, normal(size=classes)),
        normal(size=(classes + 1, 6)) / 3,
    )
    layer = Hidden(normal(size=(4, 6)), normal(size=4), normal(size=(classes + 1, 4))) if hidden else None
    head, features = (
        replace(head, temperature=2.0, ood_threshold=ood_threshold, hidden=layer),
        normal(size=(1, 6)) / 3,
    )
    expected, given_ = head.predict(features), torch.tensor(features, dtype=torch.float32, requires_grad=True)
    shares, ood_score, unsure, slopes = HeadModule(head)(given_)
    assert shares.detach().numpy() == pytest.approx(expected.probabilities[:, 1:], abs=1e-5)
    assert (bool(ood_score > 1), bool(unsure)) == (expected.unfamiliar[0], expected.unsure[0])
    (shares[0, 0].log() - shares.log().mean()).backward()
    assert slopes[0].numpy() == pytest.approx(given_.grad[0].numpy(), abs=1e-4)


def test_an_exported_model_starts_without_the_slow_imports_or_telemetry(home):
    script = (
        "import atexit, os, sys; from leafcoop.cli.main import main; os.environ.pop('ORT_DISABLE_TELEMETRY');"
        "atexit.register(lambda: print(os.environ['ORT_DISABLE_TELEMETRY'], *sys.modules)); main()"
    )
    run = [sys.executable, "-c", script, "diagnose", home / "out/model.onnx", home / "north/mildew/0.png"]
    *table, last = subprocess.run(run, capture_output=True, text=True, check=True).stdout.splitlines()
    silenced, *modules = last.split()
    assert "mildew" in table[1].split()[1:]
    assert silenced == "1"
    assert {"onnxruntime", "torch", "scipy", "onnx", "transformers", "matplotlib"} & {*modules} == {
        "onnxruntime"
    }


def test_the_file_names_no_place_on_this_computer(home, tiny_encoder):
    data = (home / "out/model.onnx").read_bytes()
    places = (home, tiny_encoder, Path(leafcoop.__file__).parent, Path(torch.__file__).parent)
    assert not [place for place in places if bytes(place) in data]


def test_int8_is_used_when_it_passes(command, home, traced_once, tmp_path, monkeypatch):
    monkeypatch.setattr(quantisation, "_LEAST_WEIGHTS", 1000)
    code, out, _ = command("export", home / "model", "--out", tmp_path, "--int8", home / "north", "--json")
    result = json.loads(out)
    assert (code, result["precision"], result["check"]["passed"]) == (0, "int8", True)
    assert result["bytes"] < 0.5 * (home / "out/model.onnx").stat().st_size
    exported = leafcoop.load_exported(result["model"])
    assert exported.contract.precision == "int8"
    assert all(Path(each.path).parent.name == each.label for each in exported.diagnose(home / "north"))


def test_int8_is_not_used_when_it_fails(command, home, traced_once, tmp_path, monkeypatch):
    def ruined(graph, quantised=quantisation.quantised):
        small = quantised(graph)
        for tensor in small.graph.initializer:
            if tensor.data_type == onnx.TensorProto.INT8:
                tensor.raw_data = tensor.raw_data[::-1]
        return small

    monkeypatch.setattr(quantisation, "quantised", ruined)
    code, _, err = command("export", home / "model", "--out", tmp_path, "--int8", home / "north")
    assert (code, (tmp_path / "model.onnx").read_bytes()) == (0, (home / "out/model.onnx").read_bytes())
    assert "int8 failed its check" in err


def test_int8_is_not_checked_on_photos_of_something_else(home, traced_once, tmp_path):
    with pytest.raises(LeafcoopError, match="--int8: 0 of these photos"):
        leafcoop.load(home / "model").export(tmp_path / "out", int8=made.farm(tmp_path / "new", ["smut"], 20))
    assert not (tmp_path / "out").exists()


def test_a_graph_that_answers_otherwise_than_python_is_refused(home, traced_once, tmp_path):
    stored = storage.load(home / "model")
    other = replace(
        stored, heads=(replace(stored.head(), weights=np.roll(stored.head().weights, 1, axis=0)),)
    )
    with pytest.raises(LeafcoopError, match="otherwise than in Python"):
        exporting.export(other, tmp_path / "out", None, None, None)


def test_only_an_earlier_export_is_replaced(command, home, traced_once, tmp_path):
    (tmp_path / "index.html").write_text("our site")
    code, _, err = command("export", home / "model", "--out", tmp_path)
    assert (code, (tmp_path / "index.html").read_text()) == (2, "our site")
    assert "not an earlier export" in err
    shutil.copy(home / "out/model.onnx", tmp_path)
    assert command("export", home / "model", "--out", tmp_path)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("export model --out new --int8 north/mildew", "was given 10"),
        ("export model --out new --int8 north --fp32", "--fp32 and --int8"),
        ("export model --out new --words none.csv", "none.csv"),
        ("export model --out new --advice none.toml", "none.toml"),
        ("export model --out model/model.json", "--out model/model.json"),
        ("diagnose none.onnx north", "none.onnx is not a file"),
        ("diagnose out/model.onnx north --farm north", "--farm has no use"),
    ],
)
def test_bad_input_exits_2(arguments, named, command, home, monkeypatch):
    monkeypatch.chdir(home)
    code, out, err = command(*arguments.split())
    assert (code, out) == (2, "")
    assert named in err
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (None, "not made by leafcoop"),
        ({"format": 3}, "Upgrade leafcoop"),
        ({"side": "large"}, "is damaged"),
        ({"classes": ["one"]}, "not that of its network"),
    ],
)
def test_another_description_is_refused(change, told, home):
    graph = onnx.load(home / "out/model.onnx")
    document = json.loads(graph.metadata_props[0].value)
    onnx.helper.set_model_props(graph, {KEY: json.dumps(document | change)} if change else {})
    with pytest.raises(LeafcoopError, match=told):
        ExportedModel(graph.SerializeToString())


@pytest.mark.parametrize("kept", [0, 5000])
def test_a_file_cut_short_is_refused(kept, home, tmp_path):
    (tmp_path / "cut.onnx").write_bytes((home / "out/model.onnx").read_bytes()[:kept])
    with pytest.raises(LeafcoopError, match=r"cut\.onnx does not open as an ONNX model"):
        leafcoop.load_exported(tmp_path / "cut.onnx")


def test_int8_is_the_default_only_for_an_encoder_that_was_measured(
    command, home, tiny_encoder, tmp_path, monkeypatch
):
    model = leafcoop.train(home / "north", out=tmp_path / "model", encoder=tiny_encoder).model
    assert model.export(tmp_path / "out").precision == "fp32"
    monkeypatch.setattr(quantisation, "_MEASURED", {model.card.encoder.digest})
    monkeypatch.setattr(quantisation, "_LEAST_WEIGHTS", 1000)
    assert not quantisation.is_known_safe(
        leafcoop.load(home / "model").card.encoder
    )  # it has a trained block
    small, full = (
        json.loads(command("export", tmp_path / "model", "--out", tmp_path / "out", "--json", *flags)[1])
        for flags in ([], ["--fp32"])
    )
    assert (small["precision"], small["check"], full["precision"]) == ("int8", None, "fp32")
    assert small["bytes"] < full["bytes"]


@pytest.mark.parametrize(("shape", "transposed"), [((128, 200), 0), ((200, 128), 1), ((130, 200), 0)])
def test_a_weight_is_rounded_by_the_largest_in_its_block(shape, transposed):
    weights = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    weights[0, 0], inputs = 1000, shape[transposed]
    graph = Graph()
    product = graph.op("Gemm", graph.input("rows", np.float32, [inputs] * 2), weights, transB=transposed)
    session = open_session(quantisation.quantised(graph.model({"product": product})))
    [found] = session.run(None, {"rows": np.eye(inputs, dtype=np.float32)})
    coarse = np.abs(found - (weights.T if transposed else weights)) > 1 / 250
    assert not coarse[:, 1:].any() and coarse[:64, 0].any()
    assert coarse[64:, 0].any() == bool(inputs % 64)


def test_the_features_are_no_output_until_the_page_asks(home):
    data, pixels = (
        (home / "out/model.onnx").read_bytes(),
        np.asarray(made.picture((90, 120, 40), 0, (56, 56))),
    )
    assert [each.name for each in open_session(data).get_outputs()] == ClassDiagnoser.outputs
    [features] = open_session(data + layout_of(data).features_output).run(
        ["features"], {"pixels": pixels[None]}
    )
    assert features == pytest.approx(
        runtime_for(storage.load(home / "model").card.encoder)(pixels[None]), abs=1e-4
    )


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=slow)])
def test_the_encoder_s_bytes_are_the_same_with_any_head(traced, home, tiny_encoder, tmp_path, monkeypatch):
    if traced:
        monkeypatch.setattr("leafcoop.tasks.classification.model.ClassModel.graph", lambda *_: None)
    monkeypatch.setattr(quantisation, "is_known_safe", lambda encoder: True)
    monkeypatch.setattr(quantisation, "_LEAST_WEIGHTS", 1000)
    encoders = set()
    for farm in (home / "north", made.farm(tmp_path / "south", ["rust", "smut"])):
        data = leafcoop.train(farm, encoder=tiny_encoder).model.export(tmp_path / "out").model.read_bytes()
        span = layout_of(data).encoder
        encoders.add(data[span.start : span.stop])
    weights = [each for each in onnx.load_from_string(data).graph.initializer if each.name.endswith(".bytes")]
    [encoder] = encoders
    assert len(weights) >= 4 and all(each.raw_data in encoder for each in weights)


def test_what_a_phone_learns_with_is_stated_and_can_be_left_out(command, home, tiny_encoder, tmp_path):
    leafcoop.train(home / "north", out=tmp_path / "model", encoder=tiny_encoder)
    out = tmp_path / "out"
    (tmp_path / "advice.csv").write_text("class,local name\nmildew,Ukungu\n")
    for flags in ([], ["--no-learning"]):
        printed, held = command("export", tmp_path / "model", "--out", out, *flags)[1], read_settings(out)
        signs = ["covariance" in text for text in (printed, held["contract"]["privacy"][-1])]
        with leafcoop.serve(out, port=0, advice=tmp_path / "advice.csv") as server:
            signs.append(httpx.get(server.url + "learning.bin", trust_env=False).is_success)
        assert {*signs, "learning" in held, (out / "learning.bin").exists()} == {not flags}
