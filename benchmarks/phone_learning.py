"""The page's personal model against `adapt`, in Chromium, which is found on the PATH or by LEAFCOOP_BROWSER.

rice      each rice farm left out in turn, with farms 2 and 4 as one, by a shared model with and without noise
members   a rice farm that took part, corrected on photographs that were not trained on
plantdoc  `--quality field`, trained and from `start`, with PlantDoc's test part as the site
speed     CPU seconds of all the browser for one refit, and the files' size
page      rice again, through the whole page on the photos' files, against `adapt` on the zip that it saves

But for `page`, both sides get the same features, and so only the learning is compared.
"""

import argparse
import base64
import json
import os
import shutil
import tempfile
import threading
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

import numpy as np
import photo_sets
from phone import diagnose, opened
from playwright.sync_api import Page, sync_playwright

from leafcoop.config import FIELD, make_config
from leafcoop.data.dataset import Dataset, load_for_scoring, load_for_training, subset
from leafcoop.data.examples import Examples, joined
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import Labels, read_labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.export.page.learning import learning_files
from leafcoop.export.run import export
from leafcoop.federation.run import train_dataset
from leafcoop.model.diagnosis import Predictions
from leafcoop.sums import Array
from leafcoop.tasks.classification.model import ClassModel
from leafcoop.tasks.classification.start import start_model

_SITES = (("farm1",), ("farm2", "farm4"), ("farm3",))
"""All of farm 4's photographs are among farm 2's."""
_MOST_ON_PAGE = 100
_FIT = """async ({ settings, kept, features }) => {
    const { fitPersonal, predictPersonal } = await import("./personal.js");
    const all = new Float32Array(Uint8Array.from(atob(features.data), (each) => each.charCodeAt(0)).buffer);
    const row = (at) => all.slice(at * features.width, (at + 1) * features.width);
    const photos = [];
    for (const [at, { name, label, path }] of kept.entries()) {
        photos.push({ name, label, features: row(at), jpeg: await (await fetch(path)).blob() });
    }
    const before = await cpuSeconds();
    const personal = await fitPersonal(settings, photos);
    const seconds = (await cpuSeconds()) - before;
    const answers = [];
    for (let at = 0; at * features.width < all.length; at++) {
        answers.push(predictPersonal(personal, row(at)));
    }
    return JSON.stringify({ classes: personal.classes, isOwn: personal.isOwn, seconds, answers });
}"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *details: object) -> None:
        pass


@dataclass(frozen=True)
class Phone:
    """The page's scripts for one model, with nothing else of the page."""

    model: ClassModel
    tab: Page
    folder: Path

    def keep(self, own: Examples, names: tuple[str, ...]) -> list[dict[str, str]]:
        """Copies the files to `kept`, as a folder for each class."""
        shutil.rmtree(self.folder / "kept", ignore_errors=True)
        kept = []
        for source, at, digest in zip(own.paths, own.labels, own.digests, strict=True):
            name = f"{digest:016x}{source.suffix}"
            (path := self.folder / "kept" / names[at] / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, path)
            kept.append({"name": name, "label": names[at], "path": path.relative_to(self.folder).as_posix()})
        return kept

    def fit(self, own: Examples, names: tuple[str, ...], later: Examples) -> dict:
        rows = np.concatenate([own.features, later.features]).astype("<f4")
        given = {
            "settings": {
                "contract": {"classes": self.model.classes},
                "encoder": self.model.card.encoder.identity,
            },
            "kept": self.keep(own, names),
            "features": {"width": rows.shape[1], "data": base64.b64encode(rows.tobytes()).decode()},
        }
        return json.loads(self.tab.evaluate(_FIT, given))

    def compare(self, own: Examples, names: tuple[str, ...], later: Examples) -> dict[str, float]:
        found = self.fit(own, names, later)
        shares, strange = (
            np.array([each[key] for each in found["answers"]]) for key in ("shares", "strange")
        )
        phone = Predictions(shares[len(own) :], strange[len(own) :])
        answers = np.array(found["classes"])[shares.argmax(axis=1)]
        adapted = self.model.adapt(self.folder / "kept", [], Labels(), 0)
        python, truth = adapted.model.head().predict(later.features), np.array(names)[later.labels]
        ours, theirs = answers[len(own) :], np.array(adapted.model.card.classes)[python.labels]
        return {
            "same class": np.mean(ours == theirs),
            "same class and doubt": np.mean((ours == theirs) & (phone.unsure == python.unsure)),
            "same choice of model": found["isOwn"] == (adapted.advice.use == "personal"),
            "shared": np.mean(_named(self.model, later) == truth),
            "phone": np.mean(ours == truth),
            "adapt": np.mean(theirs == truth),
            "phone, on the kept photos": np.mean(answers[: len(own)] == np.array(names)[own.labels]),
            "photos scored": len(later),
        }


@contextmanager
def phone_for(model: ClassModel) -> Iterator[Phone]:
    program = os.environ.get("LEAFCOOP_BROWSER") or shutil.which("chromium")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--no-proxy-server"]
    scripts = {each.name: each.read_bytes() for each in (files("leafcoop.export.page") / "static").iterdir()}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        for name, data in (scripts | learning_files(model)).items():
            if name != "index.html":
                Path(folder, name).write_bytes(data)
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            browser = playwright.chromium.launch(executable_path=program, args=flags)
            tab, session = browser.new_page(), browser.new_browser_cdp_session()
            processes = partial(session.send, "SystemInfo.getProcessInfo")
            tab.expose_function(
                "cpuSeconds", lambda: sum(each["cpuTime"] for each in processes()["processInfo"])
            )
            tab.goto(f"http://127.0.0.1:{server.server_port}/")
            yield Phone(model, tab, Path(folder))
            server.shutdown()


def rice(data: Path, draws: int) -> dict[str, object]:
    """Scored on the classes that the other farms have, as in the transfer study, and then on all."""
    found = {}
    for site, own, others, labels in _left_out(data):
        for kind, flags, counts in [("", {}, (1, 5, 20)), (", ε = 4", {"epsilon": 4}, (5,))]:
            training = photo_sets.privately(others, labels, find_encoder()) if flags else others
            with phone_for(_train(training, labels, **flags)) as phone:
                known = own[np.isin(own.labels, others.everyone.labels)]
                for count in counts:
                    found[f"{site}{kind}, {count} a class"] = _draws(
                        phone, labels, partial(_drawn, known, count), draws
                    )
                for count in () if flags else (1, 5):
                    drawn = partial(_mistakes, phone.model, known, count)
                    found[f"{site}, {count} mistakes"] = _draws(phone, labels, drawn, draws)
                if not flags and len(known) < len(own):
                    found[f"{site}, 5 a class, new classes too"] = _draws(
                        phone, labels, partial(_drawn, own, 5), draws
                    )
    return found


def members(data: Path, draws: int) -> dict[str, object]:
    dataset, labels = photo_sets.rice(data)
    held, found = photo_sets.outer_folds(dataset.everyone, 0) < 2, {}
    with phone_for(_train(subset(dataset, ~held), labels)) as phone:
        for site in _SITES[1:]:
            own = _photographs(subset(dataset, held), site)
            for count in (1, 5, 10):
                found[f"{site[0]}, {count} a class"] = _draws(
                    phone, labels, partial(_drawn, own, count), draws
                )
            for count in (1, 5, 50):
                drawn = partial(_mistakes, phone.model, own, count)
                found[f"{site[0]}, {count} mistakes"] = _draws(phone, labels, drawn, draws)
    return found


def plantdoc(data: Path, draws: int) -> dict[str, object]:
    """The corrections are from a third of the train part, which the trained model never saw."""
    dataset, labels, test, models = _field(data)
    own, found = _photographs(subset(dataset, dataset.everyone.photographs % 3 == 0), ("plantdoc",)), {}
    for kind, model in models.items():
        with phone_for(model) as phone:
            for count in (1, 5, 10):
                found[f"{kind}, {count} a class"] = _draws(
                    phone, labels, partial(_drawn, own, count), draws, test
                )
            found[f"{kind}, 5 mistakes"] = _draws(
                phone, labels, partial(_mistakes, model, own, 5), draws, test
            )
    return found


def speed(data: Path, draws: int) -> dict[str, object]:
    """The middle one of `draws` refits. The worker's start and the reading of its files are counted."""
    rice, rice_labels = photo_sets.rice(data)
    dataset, labels, test, models = _field(data)
    everyone, found = np.random.default_rng(0).permutation(len(rice.everyone)), {}
    _, _, others, _ = next(_left_out(data))
    both = dataset.everyone, test
    for kind, model, names, parts in [
        ("rice", _train(others, rice_labels), rice_labels.names, [rice.everyone[everyone]]),
        *((f"field, {kind}", model, labels.names, both) for kind, model in models.items()),
    ]:
        found[kind] = {"bytes": sum(map(len, learning_files(model).values()))}
        photos = joined(parts)
        photos = photos[np.random.default_rng(0).permutation(len(photos))]
        with phone_for(model) as phone:
            for count in (1, 12, 50, 200, 2000):
                runs = range(draws if count < 2000 else 1)
                seconds = [phone.fit(photos[:count], names, photos[:0])["seconds"] for _ in runs]
                found[kind][f"{count} photos"] = round(float(np.median(seconds)), 2)
    return found


def page(data: Path, draws: int) -> dict[str, object]:
    """One draw of 5 a class. The page decodes each file itself and runs the int8 model, offline."""
    found = {}
    for site, own, others, labels in _left_out(data):
        own, rest = _drawn(own[np.isin(own.labels, others.everyone.labels)], 5, seed=0)
        model, rest = _train(others, labels), rest[:_MOST_ON_PAGE]
        with tempfile.TemporaryDirectory() as scratch:
            export(model, Path(scratch, "page"))
            with opened(Path(scratch, "page"), threads=1) as tab:
                for path, at in zip(own.paths, own.labels, strict=True):
                    _correct(tab, path, labels.names[at])
                answers = [diagnose(tab, path) for path in rest.paths]
                with tab.expect_download() as saving:
                    tab.click("#save")
                zipfile.ZipFile(saving.value.path()).extractall(Path(scratch, "saved"))
            Phone(model, tab, Path(scratch)).keep(own, labels.names)
            saved, originals = (
                model.adapt(Path(scratch, name), [], Labels(), 0).model for name in ("saved", "kept")
            )
        ours, truth = np.array([each["label"] for each in answers]), np.array(labels.names)[rest.labels]
        counts = {
            "photos scored": np.ones(len(rest)),
            "answered by the own model": [each["model"] == "own" for each in answers],
            "same class as adapt on the zip": ours == _named(saved, rest),
            "same class as adapt on the original files": ours == _named(originals, rest),
            "adapt on the zip and on the original files agree": _named(saved, rest)
            == _named(originals, rest),
            "right by the shared model": _named(model, rest) == truth,
            "right on the page": ours == truth,
            "right by adapt on the zip": _named(saved, rest) == truth,
        }
        found[site] = {name: int(np.sum(each)) for name, each in counts.items()}
    return found


def _correct(tab: Page, photo: Path, label: str) -> None:
    diagnose(tab, photo)
    tab.click("#correct summary")
    tab.select_option("#correction select", f"class {label}")
    tab.evaluate(
        """() => { window.kept = new Promise((done) => document.addEventListener("kept", () => done())); }"""
    )
    tab.click("#correction button")
    tab.evaluate("kept")
    tab.wait_for_selector("#kept[aria-busy=false]")


def _named(model: ClassModel, photos: Examples) -> Array:
    return np.array(model.card.classes)[model.head().predict(photos.features).labels]


def _left_out(data: Path) -> Iterator[tuple[str, Examples, Dataset, Labels]]:
    dataset, labels = photo_sets.rice(data)
    for site in _SITES:
        own = _photographs(dataset, site)
        yield site[0], own, subset(dataset, ~np.isin(dataset.everyone.photographs, own.photographs)), labels


def _field(data: Path) -> tuple[Dataset, Labels, Examples, dict[str, ClassModel]]:
    """In 8 bits throughout, for speed."""
    encoder = find_encoder(quality=FIELD).quantised()
    labels = read_labels(data / "plantdoc-labels.toml")
    farms = read_farms([data / "plantdoc"])
    dataset = load_for_training(farms, labels, labels.names, encoder, seed=0)
    test = load_for_scoring(farms, labels, labels.names, encoder).everyone
    trained = _train(subset(dataset, dataset.everyone.photographs % 3 > 0), labels, quality=FIELD)
    models = {"trained": trained, "start": start_model(labels, None, None)}
    return dataset, labels, test, {kind: model.with_card(encoder=encoder) for kind, model in models.items()}


def _train(dataset: Dataset, labels: Labels, quality: str = "fast", **flags: object) -> ClassModel:
    config = make_config(quality=quality, masking=False, **flags)
    return train_dataset(dataset, labels, find_encoder(quality=quality), config, compare=False).model


def _photographs(dataset: Dataset, farms: tuple[str, ...]) -> Examples:
    """One file of each."""
    everyone = dataset.everyone
    rows = np.concatenate([np.arange(len(everyone))[dataset.rows[name]] for name in farms])
    return everyone[rows[np.unique(everyone.photographs[rows], return_index=True)[1]]]


def _drawn(site: Examples, count: int, seed: int) -> tuple[Examples, Examples]:
    """Up to `count` of each class, and the rest."""
    shuffled = site[np.random.default_rng(seed).permutation(len(site))]
    chosen = np.zeros(len(site), bool)
    for label in np.unique(site.labels):
        chosen[np.flatnonzero(shuffled.labels == label)[:count]] = True
    return shuffled[chosen], shuffled[~chosen]


def _mistakes(model: ClassModel, site: Examples, count: int, seed: int) -> tuple[Examples, Examples]:
    """As a farmer who corrects wrong answers and confirms none: up to `count` of those, and the rest."""
    shuffled = site[np.random.default_rng(seed).permutation(len(site))]
    wrong = model.head().predict(shuffled.features).labels != shuffled.labels
    chosen = wrong & (wrong.cumsum() <= count)
    return shuffled[chosen], shuffled[~chosen]


def _draws(
    phone: Phone,
    labels: Labels,
    drawn: Callable[[int], tuple[Examples, Examples]],
    draws: int,
    test: Examples | None = None,
) -> dict[str, float]:
    found = defaultdict(list)
    for draw in range(draws):
        own, rest = drawn(draw)
        for name, value in phone.compare(own, labels.names, test or rest).items():
            found[name].append(value)
    means = {name: round(float(np.mean(each)), 3) for name, each in found.items()}
    return means | {"least same class": round(float(min(found["same class"])), 3)}


if __name__ == "__main__":
    parts = {f.__name__: f for f in (rice, members, plantdoc, speed, page)}
    parser = photo_sets.arguments(__doc__)
    parser.formatter_class = argparse.RawTextHelpFormatter
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--draws", type=int, default=5, help="of the corrected photos")
    given = parser.parse_args()
    for part in given.parts:
        for name, row in parts[part](given.data, given.draws).items():
            print(json.dumps({f"{part}: {name}": row}, ensure_ascii=False), flush=True)
