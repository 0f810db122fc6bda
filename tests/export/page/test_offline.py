"""One visit, then no connection; new versions; and what crosses the network."""

import shutil
from pathlib import Path

import made
import made_exports
import pytest
from made_exports import CLASSES, photo
from made_phones import Host

import leafcoop
from leafcoop.export.page import files as writing
from leafcoop.export.server import serve

RUST, HEALTHY = photo(CLASSES["rust"]), photo(CLASSES["healthy"])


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
            and len(path) < 50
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


def test_a_new_version_replaces_the_old_only_when_asked_for_and_whole(new_phone, own_host, publish, tmp_path):
    phone, folder = new_phone.open(own_host.url + "crops/"), tmp_path / "crops"
    publish(made_exports.classifier(folder, {"healthy": CLASSES["healthy"], "red rust": CLASSES["rust"]}))
    whole = (folder / "model.onnx").read_bytes()
    (folder / "model.onnx").write_bytes(whole[:100])
    phone.open().tab.click("#update")
    phone.tab.wait_for_selector("#fault:has-text('model.onnx on the server')")
    assert phone.open().diagnose(RUST)["label"] == "rust"

    (folder / "model.onnx").write_bytes(whole)
    with phone.tab.expect_event("load"):
        phone.tab.click("#update")
    phone.tab.wait_for_selector("body[data-ready]")
    own_host.stop()
    assert phone.open().diagnose(RUST)["label"] == "red rust"
    assert len(phone.tab.evaluate("caches.keys()")) == 1


def test_without_https_it_works_online_and_refuses_another_model(new_phone, own_host, tmp_path):
    new_phone.open(own_host.url.replace("127.0.0.1", "plain.test") + "crops/")
    assert new_phone.text("#offline") == "Offline use needs HTTPS"
    assert new_phone.diagnose(RUST)["label"] == "rust"
    made_exports.classifier(tmp_path / "crops", dict(reversed(CLASSES.items())))
    new_phone.context.new_cdp_session(new_phone.tab).send("Network.clearBrowserCache")
    assert "not the one that this page was made for" in new_phone.open().text("#fault")


def test_a_trained_model_is_served_and_answers_as_in_python(
    new_phone, real_engine, tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(writing, "engine_files", lambda: real_engine)
    farm = made.farm(tmp_path / "north", ["rust", "healthy", "mildew"], 12)
    model = leafcoop.train([farm], out=tmp_path / "model", encoder=str(tiny_encoder)).model
    with serve(tmp_path / "model", port=0) as server:
        new_phone.open(server.url)
    new_phone.open()
    for expected in model.diagnose(sorted(farm.glob("*/0.png"))):
        answer = new_phone.diagnose(Path(expected.path).read_bytes())
        assert answer["label"] == expected.label
        assert float(answer["confidence"]) == pytest.approx(expected.confidence, abs=0.02)
