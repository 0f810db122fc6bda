"""The app's page Label.

actions  how many actions it takes to label all of PlantDoc, starting from its descriptions alone
speed    with 20,000 small photos in Chromium: how soon the grid shows, and how soon a decision is saved
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import photo_sets
from PIL import Image

import leafcoop
from leafcoop.app.routes.label import SHOWN
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import read_labels

_PHOTOS = 20_000


def actions(data: Path, scratch: Path) -> dict[str, object]:
    """A labeller who is always right takes the first group, corrects what is wrong in it and accepts it.

    A class that is offered under the photo takes one action. Any other takes two, or for several photos of
    one class, one for each and two more. The guesses are renewed whenever the app would renew them.
    """
    file = data / "plantdoc-labels.toml"
    labels, truth = read_labels(file), {}
    for number, photo in enumerate(np.random.default_rng(0).permutation(read_farm(data / "plantdoc").photos)):
        if not labels.ignores(photo.label):
            shutil.copyfile(photo.path, scratch / (name := f"{number}{photo.path.suffix}"))
            truth[name] = labels.resolve(photo.label)
    photos, counts = leafcoop.PhotoFolder(scratch), Counter()
    guesser = leafcoop.Guesser(photos, leafcoop.start(file))
    while groups := guesser.groups(SHOWN):
        if guesser.is_stale:
            guesser.fit()
            continue
        group, decided, typed = groups[0], {}, defaultdict(int)
        for guess in group.first:
            decided |= dict.fromkeys(guess.files, label := truth[guess.files[0]])
            counts["by a button under the photo"] += label in guess.others
            typed[label] += label != group.label and label not in guess.others
        counts["by the list of classes"] += sum(min(2 * count, count + 2) for count in typed.values())
        counts["accepting a group"] += 1
        photos.decide({name: leafcoop.Decision(label) for name, label in decided.items()})
    wrong = sum(label != truth[name] for name, label in photos.labels().items())
    return {
        "photos": len(truth),
        "actions": counts,
        "actions a photo": round(counts.total() / len(truth), 3),
        "files that got the label of a copy that PlantDoc labels otherwise": wrong,
    }


def speed(data: Path, scratch: Path) -> dict[str, object]:
    """The default encoder has as many features at any size of input, and a small one is quicker."""
    from playwright.sync_api import sync_playwright

    folder, model = scratch / "photos", scratch / "model"
    leafcoop.train(data / "plantdoc", labels=data / "plantdoc-labels.toml", size=42, out=model)
    _draw_crops([photo.path for photo in read_farm(data / "plantdoc").photos], folder)
    photos, classes = leafcoop.PhotoFolder(folder), leafcoop.load(model).classes
    groups = leafcoop.Guesser(photos, leafcoop.load(model)).groups(_PHOTOS)
    guessed = {name: group.label for group in groups for guess in group.first for name in guess.files}
    found = {"photos": len(photos.names), "classes": len(classes)}
    with sync_playwright() as playwright:
        program = os.environ.get("LEAFCOOP_BROWSER") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"]).new_page()
        for labelled in (0, _PHOTOS - 2000):
            photos.decide({name: leafcoop.Decision(guessed[name]) for name in photos.names[:labelled]})
            found[f"with {labelled:,} labelled"] = _timed(page, folder, model)
    return found


def _timed(page, folder: Path, model: Path) -> dict[str, float]:
    began, shown = time.perf_counter(), "document.querySelector('.tile img')?.naturalWidth > 0"

    def until_shown(since: float) -> float:
        page.goto("about:blank")
        page.goto(address)
        while not page.evaluate(shown):
            time.sleep(0.01)
        return round(time.perf_counter() - since, 2)

    with _app(folder, model) as address:
        from_the_command = until_shown(began)
        loads = [until_shown(time.perf_counter()) for _ in range(5)]
        saves = []
        for _ in range(20):
            with page.expect_request_finished(lambda request: "/api/decide" in request.url) as finished:
                page.locator(".tile:not(.done) figcaption button").first.click()
            saves.append(finished.value.timing["responseEnd"])
            time.sleep(0.5)
    return {
        "seconds from the command to the grid": from_the_command,
        "seconds from opening the page to the grid: median, most": [statistics.median(loads), max(loads)],
        "ms until a decision is on the disk: median, most": [
            round(statistics.median(saves)),
            round(max(saves)),
        ],
    }


@contextmanager
def _app(folder: Path, model: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "leafcoop", "app", folder, "--model", model, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def _draw_crops(sources: list[Path], folder: Path) -> None:
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(_PHOTOS):
        with Image.open(sources[number % len(sources)]) as picture:
            side = min(picture.size) // 2
            left, top = (int(random.integers(each - side + 1)) for each in picture.size)
            picture.convert("RGB").crop((left, top, left + side, top + side)).save(folder / f"{number}.jpg")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (actions, speed)}
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=parts)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(parts[given.part](given.data, Path(temporary)), indent=2))
