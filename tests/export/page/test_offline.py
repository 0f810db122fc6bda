"""One visit, then no connection; what crosses the network; and the engine."""

import shutil
from pathlib import Path

import made
import made_exports
import made_masks
import numpy as np
import pytest
from made_browser import is_firefox
from made_exports import CLASSES, photo
from made_phones import Host, slow
from PIL import Image

import leafcoop
from leafcoop.encoders.embedding import embed
from leafcoop.export import quantisation
from leafcoop.export.page import files as writing
from leafcoop.export.server import serve

RUST, HEALTHY = photo(CLASSES["rust"]), photo(CLASSES["healthy"])
_COUNTING_WORKERS = """
    window.started = [];
    window.Worker = class extends Worker { constructor(name, how) { super(name, how); started.push(name); } };
"""
_FEATURES = """async (photos) => {
    const settings = await (await fetch("settings.json")).json();
    const [examine, rows] = [await (await import("./model.js")).startModel(settings), []];
    for (const bytes of photos) rows.push([...(await examine(new Blob([new Uint8Array(bytes)]))).features]);
    return [settings.encoder, settings.contract.precision, rows];
}"""


@pytest.fixture
def own_host(site, tmp_path):
    shutil.copytree(site / "crops", tmp_path / "crops")
    host = Host(tmp_path)
    yield host
    host.stop()


def test_it_diagnoses_offline_after_one_visit_and_no_request_carries_a_photo(new_phone, own_host, site):
    phone, url = new_phone, own_host.url + "crops/"
    phone.open(url)
    assert phone.text("#offline") == "✓ Works offline"
    if not is_firefox():
        devtools = phone.context.new_cdp_session(phone.tab)
        assert devtools.send("Page.getAppManifest")["errors"] == []
        faults = devtools.send("Page.getInstallabilityErrors")["installabilityErrors"]
        assert {fault["errorId"] for fault in faults} <= {"in-incognito"}

    assert phone.diagnose(RUST)["label"] == "rust"
    phone.tab.click("#correct summary")
    phone.tab.select_option("#truth", label="healthy")
    phone.tab.click("#correction button")
    phone.tab.wait_for_selector("#kept")
    # All that the host ever heard were bare requests for the page's own files.
    assert set(own_host.fetched()) <= {"", *writing.page_files(site / "crops")}
    for method, path, headers in own_host.requests:
        assert (
            method == "GET"
            and len(path) < 60
            and len(str(headers)) < 1000
            and "Content-Length" not in headers
        )

    own_host.stop()
    phone.context.set_offline(True)
    assert phone.open().diagnose(HEALTHY)["label"] == "healthy"
    assert phone.tab.evaluate("crossOriginIsolated")
    assert phone.text("#kept-count").startswith("1 photo ")
    assert phone.open(url + "index.html?from=message").diagnose(RUST)["label"] == "rust"
    assert all(each.url.removeprefix("blob:").startswith(own_host.url) for each in phone.requests)
    assert {(each.method, each.post_data_buffer) for each in phone.requests} == {("GET", None)}


def test_the_page_s_policy_lets_nothing_reach_another_host(new_phone, own_host, host):
    new_phone.open(own_host.url + "crops/")
    send = "(url) => fetch(url, { mode: 'no-cors' }).then(() => 'sent', () => 'refused')"
    assert new_phone.tab.evaluate(send, host.url + "elsewhere") == "refused"
    assert "elsewhere" not in host.fetched()
    new_phone.errors.clear()


def test_without_https_it_works_online_and_refuses_another_model(new_phone, own_host, tmp_path):
    new_phone.open(own_host.url.replace("127.0.0.1", "plain.test") + "crops/")
    assert new_phone.text("#offline") == "Offline use needs HTTPS"
    assert new_phone.diagnose(RUST)["label"] == "rust"
    made_exports.classifier(tmp_path / "crops", dict(reversed(CLASSES.items())))
    assert "model.onnx on the website is damaged, or is being replaced" in new_phone.open().text("#fault")


def test_the_hub_s_requests_pass_the_service_worker_by(phone, host):
    script = """async () => {
        await (await caches.open((await caches.keys()).find((name) => name.startsWith("leafcoop "))))
            .put("v1/alerts", new Response("held"));
        return (await fetch("v1/alerts")).status;
    }"""
    assert phone.tab.evaluate(script) == 404 and "alerts" in host.fetched()


def test_the_model_starts_where_threads_and_4_gb_of_shared_memory_are_refused(
    new_phone, own_host, real_engine, tmp_path, monkeypatch
):
    """As iOS is reported to. The refusals are put at the start of the engine's script."""
    refusals = b"""
        globalThis.Worker = function () { throw new Error("No threads"); };
        WebAssembly.Memory = new Proxy(WebAssembly.Memory, { construct(Memory, [limits]) {
            if (limits.maximum > 16384) throw new RangeError("Out of memory");
            return new Memory(limits);
        } });
    """
    engine = real_engine | {"ort.js": refusals + real_engine["ort.js"]}
    monkeypatch.setattr(writing, "engine_files", lambda: engine)
    writing.write_page(tmp_path / "crops", None)
    new_phone.have_cores(4)
    with serve(tmp_path / "crops", port=0) as server:
        new_phone.tab.add_init_script(_COUNTING_WORKERS)
        assert new_phone.open(server.url).diagnose(RUST)["label"] == "rust"
    assert new_phone.tab.evaluate("started") == ["worker.js"] * 2


@pytest.mark.parametrize("kind", ["int8", pytest.param("shade", marks=slow)])
def test_a_trained_model_is_served_and_its_answers_and_features_are_python_s(
    kind, new_phone, real_engine, tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(writing, "engine_files", lambda: real_engine)
    monkeypatch.setattr(quantisation, "is_known_safe", lambda encoder: True)
    monkeypatch.setattr(quantisation, "_LEAST_WEIGHTS", 1000)
    farm = made.farm(tmp_path / "north", ["rust", "healthy", "mildew"], 12)
    model = leafcoop.train([farm], out=tmp_path / "m", encoder=str(tiny_encoder), shade=kind == "shade").model
    with serve(tmp_path / "m", port=0) as server:
        new_phone.open(server.url)
    new_phone.open()
    photos = [*sorted(farm.glob("*/0.png")), tmp_path / "striped.png"]
    striped = np.array(made.picture(made.COLOURS["healthy"], 0, (224, 224)))
    striped[:, 60:130] //= 3
    Image.fromarray(striped).save(photos[-1])
    for expected in model.diagnose(photos[:-1]):
        answer = new_phone.diagnose(Path(expected.path).read_bytes())
        assert answer["label"] == expected.label
        assert float(answer["confidence"]) == pytest.approx(expected.confidence, abs=0.02)
    encoder, precision, features = new_phone.tab.evaluate(_FEATURES, [[*p.read_bytes()] for p in photos])
    assert (encoder, precision) == (model.card.encoder.identity, "int8")
    expected = embed(photos, model.card.encoder, searched=False).features
    assert np.linalg.norm(features - expected, axis=1).max() < 0.03
    assert np.linalg.norm(features, axis=1) == pytest.approx(1, abs=1e-5)


@slow
def test_a_traced_segmenter_runs_in_the_browser(new_phone, real_engine, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "engine_files", lambda: real_engine)
    farm = made_masks.farm(tmp_path / "north", 6)
    model = leafcoop.train(farm, out=tmp_path / "m", encoder="untrained:test_resnet", size=64).model
    [expected] = model.diagnose(farm / "images/0.png")
    with serve(tmp_path / "m", port=0) as server:
        answer = new_phone.open(server.url).diagnose((farm / "images/0.png").read_bytes())
    assert answer["label"] == expected.label == "lesion"
    assert float(answer["severity"]) == pytest.approx(expected.severity, abs=0.005)
