"""The phone page in headless Chromium, which is found on the PATH or by LEAFCOOP_BROWSER.

agreement   the page's answers against PyTorch's on PlantDoc's test photos, and the time for each
screenshot  docs/phone.png, from the demo's model and a synthetic leaf
"""

import argparse
import io
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

import numpy as np
from PIL import ExifTags, Image, ImageChops
from playwright.sync_api import Page, sync_playwright

import leafcoop
from leafcoop.data.pictures import decode
from leafcoop.demo.leaves import draw_leaf
from leafcoop.export.server import serve

FORMS = {  # the upright size, and the EXIF orientation
    "as published": None,
    "wide": ((1920, 820), 1),
    "tall": ((720, 1600), 1),
    "rotated": ((1280, 960), 8),
    "12 megapixels": ((4032, 3024), 1),
    "12 megapixels, rotated": ((3024, 4032), 6),
}
_STORED = {6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}
_ADVICE = "class,local name,Advice\nsynthetic brown spot,,Your co-operative writes this part.\n"


@contextmanager
def opened(export: Path, **config: object) -> Iterator[Page]:
    """As in the field: visited once, then reloaded with the server gone."""
    program = os.environ.get("LEAFCOOP_BROWSER") or shutil.which("chromium")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--no-proxy-server"]
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as profile:
        # A profile on disk, as a phone has: a private one keeps its caches in memory.
        context = playwright.chromium.launch_persistent_context(
            profile, executable_path=program, args=flags, viewport={"width": 390, "height": 844}, **config
        )
        context.set_default_timeout(300_000)
        tab = context.pages[0]
        with serve(export, port=0) as server:
            tab.goto(server.url)
            tab.wait_for_selector("body[data-ready]")
        tab.reload()
        tab.wait_for_selector("body[data-ready]")
        yield tab
        context.close()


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
    originals = sorted(given.data.glob("plantdoc/test/*/*"))
    originals = Random(0).sample(originals, min(given.photos, len(originals)))
    forms = [[*FORMS][at % len(FORMS)] for at in range(len(originals))]
    grain = Image.fromarray(np.random.default_rng(0).integers(0, 17, (4032, 4032), np.uint8)).convert("RGB")
    photos = [reshaped(each, forms[at], scratch / f"{at}.jpg", grain) for at, each in enumerate(originals)]
    os.environ["LEAFCOOP_CACHE"] = str(scratch / "cache")
    expected = leafcoop.load(given.model).diagnose(photos)
    native = leafcoop.load_exported(given.export / "model.onnx")
    start = time.process_time()
    native.diagnose(photos[:12])
    native_seconds = (time.process_time() - start) / len(photos[:12])

    rows = []
    with opened(given.export) as tab:
        ready = tab.evaluate("performance.now()") / 1000
        browser = tab.context.browser.new_browser_cdp_session()

        def cpu() -> float:
            return sum(each["cpuTime"] for each in browser.send("SystemInfo.getProcessInfo")["processInfo"])

        for photo, form, python in zip(photos, forms, expected, strict=True):
            before, found = cpu(), diagnose(tab, photo)
            if found["fault"]:
                raise SystemExit(found["fault"])
            label, unsure = found["label"] == python.label, json.loads(found["unsure"]) == python.unsure
            times = {"seconds": found["seconds"], "cpu": cpu() - before}
            rows.append({"form": form, "label": label, "both": label and unsure, **times})
    groups = {form: [row for row in rows if row["form"] == form] for form in FORMS} | {"all": rows}
    return {
        "precision": native.contract.precision,
        "load average": os.getloadavg()[0],
        "seconds to open offline": round(ready, 1),
        "CPU seconds of `diagnose` on the same export": round(native_seconds, 2),
        **{form: _summary(group) for form, group in groups.items() if group},
    }


def _summary(rows: list[dict]) -> dict[str, float]:
    return {
        "photos": len(rows),
        "same class": sum(row["label"] for row in rows),
        "same class and same doubt": sum(row["both"] for row in rows),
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
    for work in (agreement, screenshot):
        part = parts.add_parser(work.__name__)
        part.set_defaults(work=work)
        part.add_argument("model", type=Path, help="a model's folder")
        if work is screenshot:
            part.add_argument("--out", type=Path, default=Path("docs/phone.png"))
        else:
            part.add_argument("export", type=Path, help="the folder that it was exported to")
            part.add_argument("--data", type=Path, required=True, help="the folder described in docs/data.md")
            part.add_argument("--photos", type=int, default=1000, help="at most this many")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(given.work(given, Path(folder)), indent=2))
