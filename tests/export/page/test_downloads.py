"""Downloads that are cut, stall or find no room; new versions; and a phone that holds a released page."""

import json
from collections import Counter
from pathlib import Path

import made_exports
import pytest
from made_browser import is_firefox
from made_exports import CLASSES, photo
from made_farmers import kept_labels
from made_phones import Host, slow

import leafcoop
from leafcoop.export.page.advice import Advice
from leafcoop.export.page.files import HEADERS, POLICY
from leafcoop.export.page.listing import read_listing
from leafcoop.export.page.npm import integrity

RUST = photo(CLASSES["rust"])
RENAMED = {"healthy": CLASSES["healthy"], "red rust": CLASSES["rust"]}
RELEASED = Path(__file__).parents[2] / "released/pages"

_HASTENED = """
    const wait = setTimeout;
    window.setTimeout = (work, delay) => wait(delay === 30000 ? (window.runOut = work) : work, delay);
"""
_ESTIMATING = "if (navigator.storage) navigator.storage.estimate = async () => (%s)"
_FULL_AFTER_5_MB = """
    const put = window.Cache?.prototype.put;
    if (put) Cache.prototype.put = async function (...given) {
        const parts = (await this.keys()).filter(({ url }) => url.includes("/part-"));
        if (parts.length < 5) return put.apply(this, given);
        throw new DOMException("", "QuotaExceededError");
    };
"""


@pytest.fixture
def own_host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.stop()


@pytest.fixture
def export(publish, tmp_path):
    return lambda classes=CLASSES: publish(made_exports.classifier(tmp_path / "page", classes, 2_500_000))


def parts(folder, name):
    return [part.name for part in read_listing(folder).files[name].parts]


def update(phone):
    phone.tab.click("#update")
    with phone.tab.expect_event("load"):
        phone.tab.click("#restart")
    phone.tab.wait_for_selector("body[data-ready]")


def megabytes_sent(host, folder):
    return sum((folder / name).stat().st_size for name in host.fetched() if (folder / name).is_file()) / 1e6


def held_parts(phone):
    script = """async () => (await (await (await import("./held.js")).openParts()).keys())
        .map(({ url }) => url.split("/").pop())"""
    return set(phone.tab.evaluate(script))


def test_a_download_goes_on_after_a_cut_a_stall_and_a_cancel_and_so_does_a_new_head(
    new_phone, own_host, export
):
    phone, tab, folder = new_phone, new_phone.tab, export()
    encoder, engine = parts(folder, "model.onnx")[2], parts(folder, "ort.wasm")[9]
    own_host.cut, own_host.stalled = {encoder}, {engine}
    tab.add_init_script(_HASTENED)
    assert "The connection was lost" in phone.open(own_host.url + "page/").text("#fault")
    own_host.cut = set()
    tab.reload()
    for end, told in [
        (lambda: tab.evaluate("runOut()"), "Nothing is arriving"),
        (lambda: tab.click("#cancel"), ""),
    ]:
        assert own_host.is_stalling.wait(60)
        own_host.is_stalling.clear()
        end()
        tab.wait_for_selector("#save-page")
        assert told in phone.text("#fault") and bool(told) == bool(phone.text("#fault"))
        if not told:
            own_host.stalled = set()
        tab.click("#save-page")
    tab.wait_for_selector("body[data-ready]")
    assert phone.text("#offline") == "✓ Works offline"
    asked = Counter(
        name for name in own_host.fetched() if name.startswith(("part-", "model.onnx", "ort.wasm"))
    )
    assert asked == dict.fromkeys(parts(folder, "model.onnx") + parts(folder, "ort.wasm"), 1) | {
        encoder: 2,
        engine: 3,
    }

    head = folder / parts(export(RENAMED), "model.onnx")[-1]
    whole = head.read_bytes()
    head.write_bytes(whole[::-1])
    own_host.requests.clear()
    phone.open().tab.click("#update")
    tab.wait_for_selector("#fault:has-text('on the website is damaged')")
    assert phone.diagnose(RUST)["label"] == "rust"
    head.write_bytes(whole)
    update(phone)
    assert megabytes_sent(own_host, folder) < 0.2
    own_host.stop()
    assert phone.open().diagnose(RUST)["label"] == "red rust"
    assert held_parts(phone) == {path.name for path in folder.glob("part-*")}
    assert len(tab.evaluate("caches.keys()")) == 2


@pytest.mark.parametrize("is_foreseen", [pytest.param(True, marks=slow), False])
def test_a_full_phone_is_told_once_and_downloads_nothing_twice(new_phone, own_host, export, is_foreseen):
    phone, folder = new_phone, export()
    if is_foreseen:
        phone.tab.add_init_script(_ESTIMATING % "{ quota: 5e6, usage: 0 }")
    elif is_firefox():
        phone.tab.add_init_script(_FULL_AFTER_5_MB)
    else:
        phone.tab.add_init_script(_ESTIMATING % "{}")
        quota = {"origin": own_host.url.rstrip("/"), "quotaSize": 5e6}
        phone.context.new_cdp_session(phone.tab).send("Storage.overrideQuotaForOrigin", quota)
    assert "The phone is full" in phone.open(own_host.url + "page/").text("#fault")
    assert phone.diagnose(RUST)["label"] == "rust"
    assert bool(held_parts(phone)) != is_foreseen
    assert megabytes_sent(own_host, folder) < 1.1 * sum(p.stat().st_size for p in folder.glob("part-*")) / 1e6
    own_host.requests.clear()
    assert phone.open().text("#fault") == "" and phone.text("#offline") == "Needs a connection"
    assert megabytes_sent(own_host, folder) < 1


def released_page(folder, engine):
    """As 7e53f64 wrote it, from that release's own scripts."""
    model = (made_exports.classifier(folder, encoder_bytes=2_500_000) / "model.onnx").read_bytes()
    contract = leafcoop.load_exported(folder / "model.onnx").contract.model_dump()
    settings = {"contract": contract, "advice": Advice().model_dump(), "model": integrity(model)}
    made = {path.name: path.read_bytes() for path in (RELEASED / "7e53f64").iterdir()} | engine
    made |= {"settings.json": json.dumps(settings).encode(), "model.onnx": model}
    made["index.html"] = made["index.html"].replace(b"{{ policy }}", POLICY.encode())
    worker = f'const VERSION = "{"0" * 16}";\nconst HEADERS = {json.dumps(HEADERS)};\n'.encode() + made.pop(
        "sw.js"
    )
    listed = {name: {"integrity": integrity(data), "size": len(data)} for name, data in made.items()}
    listing = json.dumps({"format": 1, "version": "0" * 16, "files": listed}).encode()
    for name, data in (made | {"sw.js": worker, "files.json": listing}).items():
        (folder / name).write_bytes(data)


def test_a_page_of_7e53f64_updates_with_its_corrections_and_then_takes_a_head_alone(
    new_phone, own_host, export, real_engine, tmp_path
):
    phone, tab = new_phone, new_phone.tab
    released_page(tmp_path / "page", real_engine)
    assert phone.open(own_host.url + "page/").diagnose(RUST)["label"] == "rust"
    tab.click("#correct summary")
    tab.select_option("#truth", label="healthy")
    tab.click("#correction button")
    tab.wait_for_selector("#kept")

    folder = export()
    assert not (folder / "masks.js").exists()
    own_host.requests.clear()
    phone.open()
    with tab.expect_event("load"):
        tab.click("#update")
    tab.wait_for_selector("body[data-ready] #kept")
    assert phone.text("#offline") == "✓ Works offline" and kept_labels(phone) == ["healthy"]
    assert not [name for name in own_host.fetched() if name.startswith(("part-", "ort.wasm"))]

    export(RENAMED)
    own_host.requests.clear()
    update(phone.open())
    assert megabytes_sent(own_host, folder) < 0.2
    own_host.stop()
    assert phone.open().diagnose(RUST)["label"] == "red rust"
    assert kept_labels(phone) == ["healthy"]
