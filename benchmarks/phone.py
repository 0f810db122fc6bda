"""The phone page in headless Chromium, which is found on the PATH or by LEAFCOOP_BROWSER.

agreement   the page's answers and features against Python's on PlantDoc's test photos, in six forms
speed       the time for a photo with each encoder, on all cores and on one
update      what a phone downloads at first, and for a new head
screenshot  docs/phone.png, from the demo's model and a synthetic leaf
"""

import argparse
import io
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np
from PIL import ExifTags, Image, ImageChops
from playwright.sync_api import Page, sync_playwright

import leafcoop
from leafcoop.data.pictures import decode
from leafcoop.demo.leaves import draw_leaf
from leafcoop.encoders.embedding import embed
from leafcoop.encoders.graph import Graph
from leafcoop.encoders.int8 import LAYERS
from leafcoop.encoders.vit import add_encoder
from leafcoop.export.server import serve
from leafcoop.tasks.classification import graph

FORMS = {  # the upright size, and the EXIF orientation
    "as published": None,
    "wide": ((1920, 820), 1),
    "tall": ((720, 1600), 1),
    "rotated": ((1280, 960), 8),
    "12 megapixels": ((4032, 3024), 1),
    "12 megapixels, rotated": ((3024, 4032), 6),
}
_STORED = {6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}
_WATCHING = """
    performance.setResourceTimingBufferSize(1000);
    window.Worker = class extends Worker {
        constructor(...given) {
            super(...given);
            this.addEventListener("message", ({ data }) => (window.features = data.found?.features));
        }
    };
"""
_ADVICE = "class,local name,Advice\nsynthetic brown spot,,Your co-operative writes this part.\n"


@contextmanager
def _browser(**config: object) -> Iterator[Page]:
    program = os.environ.get("LEAFCOOP_BROWSER") or shutil.which("chromium")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--no-proxy-server"]
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as profile:
        # A profile on disk, as a phone has: a private one keeps its caches in memory.
        context = playwright.chromium.launch_persistent_context(
            profile, executable_path=program, args=flags, viewport={"width": 390, "height": 844}, **config
        )
        context.set_default_timeout(300_000)
        context.add_init_script(_WATCHING)
        yield context.pages[0]
        context.close()


@contextmanager
def opened(export: Path, threads: int | None = None, **config: object) -> Iterator[Page]:
    """As in the field: visited once, then reloaded with the server gone."""
    with _browser(**config) as tab:
        if threads:
            tab.add_init_script(
                f"Object.defineProperty(navigator, 'hardwareConcurrency', {{ value: {threads} }})"
            )
        with serve(export, port=0) as server:
            tab.goto(server.url)
            tab.wait_for_selector("body[data-ready]")
        tab.reload()
        tab.wait_for_selector("body[data-ready]")
        yield tab


def diagnose(tab: Page, photo: Path) -> dict:
    """`seconds` run from the choice of the file until the answer and its heat map are in the page."""
    tab.evaluate(
        """() => { document.getElementById("next").click(); window.done = new Promise((resolve) =>
            new PerformanceObserver((list) => resolve(list.getEntries()[0]))
                .observe({ type: "measure" })); }"""
    )
    tab.set_input_files("#gallery", photo)
    return tab.evaluate(
        """done.then(({ duration }) => ({ ...document.getElementById("answer").dataset,
            seconds: duration / 1000, fault: document.getElementById("fault").textContent }))"""
    )


def reshaped(photo: Path, form: str, target: Path, grain: Image.Image) -> Path:
    if FORMS[form] is None:
        return photo
    size, orientation = FORMS[form]
    picture = decode(photo.read_bytes()).resize(size, Image.Resampling.BILINEAR)
    # An enlarged photo is smooth, and would flatter both the decoder and the resizing.
    picture = ImageChops.add(picture, grain.crop((0, 0, *size)), offset=-8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (picture.transpose(_STORED[orientation]) if orientation > 1 else picture).save(
        target, quality=90, exif=exif
    )
    return target


def agreement(given: argparse.Namespace, scratch: Path) -> dict[str, object]:
    photos, forms = _photos(given, scratch)
    rows = _compared(given.export, photos, _in_python(given.model, photos))
    groups = {form: [row for row, own in zip(rows, forms, strict=True) if own == form] for form in FORMS}
    return {
        "precision": leafcoop.load_exported(given.export / "model.onnx").contract.precision,
        "load average": os.getloadavg()[0],
        **{form: _summary(group) for form, group in (groups | {"all": rows}).items() if group},
    }


def speed(given: argparse.Namespace, scratch: Path) -> dict[str, object]:
    photos, figures = _photos(given, scratch)[0], {}
    for quality in given.quality or ("fast", "field"):
        model = _trained(given, quality)
        python = _in_python(model, photos)
        for form in ("int8", *(("fp32", "integer layers") if given.all_forms else ())):
            if (quality, form) == ("field", "fp32"):  # its weights are in int8 everywhere
                continue
            size = _export(model, form, scratch / "page")
            for threads in (None, 1) if form == "int8" else (1,):
                found = _summary(_compared(scratch / "page", photos, python, threads))
                name = f"{quality}, {form}, {'one thread' if threads else 'all cores'}"
                figures[name] = {"MB": round(size / 1e6, 1), **found, "load average": os.getloadavg()[0]}
                print(name, figures[name], file=sys.stderr)
    return figures


def update(given: argparse.Namespace, scratch: Path) -> dict[str, object]:
    """A phone holds the model of PlantDoc's test part, and is offered that of its train part."""
    figures, page = {}, scratch / "page"
    for quality in given.quality or ("fast", "field"):
        first = leafcoop.train(given.data / "plantdoc/test", quality=quality).model
        first.export(page)
        with serve(page, port=0) as server, _browser() as tab:
            tab.goto(server.url)
            tab.wait_for_selector("body[data-ready]")
            visit = _downloaded(tab)
            leafcoop.load(_trained(given, quality)).export(page)
            tab.reload()
            tab.click("#update")
            tab.wait_for_selector("#restart")
            figures[quality] = {"MB of a first visit": visit, "MB of a new head": _downloaded(tab)}
    return figures


def _downloaded(tab: Page) -> float:
    """The bodies that offline.js has fetched since the page was loaded. `serve` compresses none."""
    entries = tab.evaluate("performance.getEntriesByType('resource').map((each) => each.toJSON())")
    return round(sum(each["encodedBodySize"] for each in entries if "?fresh=" in each["name"]) / 1e6, 2)


def _trained(given: argparse.Namespace, quality: str) -> Path:
    folder = given.work / f"plantdoc-{quality}"
    if not (folder / "model.json").exists():
        leafcoop.train(given.data / "plantdoc", out=folder, quality=quality)
    return folder


def _export(model: Path, form: str, out: Path) -> int:
    """The integer layers are those by which a farm embeds its photos. No export uses them."""
    saved = leafcoop.load(model)
    if form != "integer layers":
        return saved.export(out, fp32=form == "fp32").bytes
    encoder, plain = saved.card.encoder, Graph()
    size = encoder.preprocessing.size
    _, patches = add_encoder(
        plain, encoder, plain.input("pixels", np.float32, [1, size, size, 3]), local=True
    )
    with (
        mock.patch.object(graph, "add_encoder", partial(add_encoder, kind=LAYERS[encoder.digest])),
        # onnx infers no shape past ONNX Runtime's own operators.
        mock.patch.object(Graph, "shape", return_value=plain.shape(patches)),
    ):
        return saved.export(out, fp32=True).bytes


def _photos(given: argparse.Namespace, scratch: Path) -> tuple[list[Path], list[str]]:
    originals = sorted(given.data.glob("plantdoc/test/*/*"))
    originals = Random(0).sample(originals, min(given.photos, len(originals)))
    forms = [[*FORMS][at % len(FORMS)] for at in range(len(originals))]
    grain = Image.fromarray(np.random.default_rng(0).integers(0, 17, (4032, 4032), np.uint8)).convert("RGB")
    return [
        reshaped(each, forms[at], scratch / f"{at}.jpg", grain) for at, each in enumerate(originals)
    ], forms


def _in_python(model: Path, photos: list[Path]) -> list[tuple[leafcoop.Diagnosis, np.ndarray]]:
    """Each photo's diagnosis and its features, in float32."""
    saved = leafcoop.load(model)
    features = embed(photos, saved.card.encoder, searched=False).features
    return list(zip(saved.diagnose(photos), features, strict=True))


def _compared(
    export: Path, photos: list[Path], python: list[tuple], threads: int | None = None
) -> list[dict]:
    rows = []
    with opened(export, threads) as tab:
        browser = tab.context.browser.new_browser_cdp_session()

        def cpu() -> float:
            return sum(each["cpuTime"] for each in browser.send("SystemInfo.getProcessInfo")["processInfo"])

        diagnose(tab, photos[0])  # the browser compiles the engine as it first runs
        for photo, (expected, features) in zip(photos, python, strict=True):
            before, found = cpu(), diagnose(tab, photo)
            times = {"seconds": found["seconds"], "cpu": cpu() - before}
            if found["fault"]:
                raise SystemExit(found["fault"])
            label, unsure = found["label"] == expected.label, json.loads(found["unsure"]) == expected.unsure
            cosine = float(features @ tab.evaluate("[...features]"))
            rows.append({"label": label, "both": label and unsure, "cosine": cosine, **times})
    return rows


def _summary(rows: list[dict]) -> dict[str, float]:
    return {
        "photos": len(rows),
        "same class": sum(row["label"] for row in rows),
        "same class and same doubt": sum(row["both"] for row in rows),
        "mean cosine of the features": round(statistics.mean(row["cosine"] for row in rows), 5),
        "least cosine": round(min(row["cosine"] for row in rows), 5),
        "median seconds": round(statistics.median(row["seconds"] for row in rows), 2),
        "longest seconds": round(max(row["seconds"] for row in rows), 2),
        "median CPU seconds of all the browser": round(statistics.median(row["cpu"] for row in rows), 2),
    }


def screenshot(given: argparse.Namespace, scratch: Path) -> dict[str, object]:
    (scratch / "advice.csv").write_text(_ADVICE)
    leafcoop.load(given.model).export(scratch / "page", advice=scratch / "advice.csv")
    leaf = draw_leaf("brown spot", (120, 95, 70), Random(4)).resize((896, 896), Image.Resampling.BICUBIC)
    leaf.crop((0, 88, 896, 808)).save(scratch / "leaf.png")
    with opened(scratch / "page", device_scale_factor=1.5, has_touch=True, is_mobile=True) as tab:
        found = diagnose(tab, scratch / "leaf.png")
        tab.evaluate("document.activeElement.blur()")
        Image.open(io.BytesIO(tab.screenshot())).convert("RGB").quantize(256).save(given.out, optimize=True)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    for work in (agreement, speed, update, screenshot):
        part = parts.add_parser(work.__name__)
        part.set_defaults(run=work)
        if work in (agreement, screenshot):
            part.add_argument("model", type=Path, help="a model's folder")
        else:
            part.add_argument("--work", type=Path, required=True, help="a folder that keeps the models")
            part.add_argument("--quality", choices=["fast", "field"], action="append", help="by default both")
        if work is screenshot:
            part.add_argument("--out", type=Path, default=Path("docs/phone.png"))
        else:
            part.add_argument("--data", type=Path, required=True, help="the folder described in docs/data.md")
        if work is agreement:
            part.add_argument("export", type=Path, help="the folder that it was exported to")
            part.add_argument("--photos", type=int, default=1000, help="at most this many")
        if work is speed:
            part.add_argument("--photos", type=int, default=18)
            part.add_argument("--all-forms", action="store_true", help="fp32 and integer layers too")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(given.run(given, Path(folder)), indent=2))
