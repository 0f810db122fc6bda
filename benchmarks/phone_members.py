"""Three laptops and three phones in Chromium, against pooled training on the same photos (Linux).

The hub and the laptops are real processes. Each phone joins by its code, keeps PlantDoc photos under their
true classes, sends through a link that is cut once, and is closed before the run.
"""

import csv
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import photo_sets
from deployment import Deployment, free_port
from phone import diagnose
from playwright.sync_api import Page, Playwright, Route, sync_playwright
from scipy import stats

import leafcoop
from leafcoop.network.hub.phones.records import PhoneRecords

LAPTOPS = ("east", "north", "south")
_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--no-proxy-server"]


@contextmanager
def phone_at(playwright: Playwright, profile: Path, url: str) -> Iterator[Page]:
    program = os.environ.get("LEAFCOOP_BROWSER") or shutil.which("chromium")
    with playwright.chromium.launch_persistent_context(
        profile, executable_path=program, args=_FLAGS
    ) as context:
        context.set_default_timeout(600_000)
        (tab := context.pages[0]).goto(url)
        tab.wait_for_selector("body[data-ready]")
        yield tab


def keep(tab: Page, photo: Path, label: str) -> None:
    diagnose(tab, photo)
    tab.click("#correct summary")
    tab.select_option("#truth", f"class {label}")
    tab.click("#correction button")
    tab.wait_for_selector("#correct:not([open])")


def join_through_a_cut(tab: Page) -> dict[str, int]:
    """The bytes of the requests' bodies, and of the piece that was cut and so sent twice."""
    sizes: list[int] = []
    tab.on("request", lambda request: sizes.append(len(request.post_data_buffer or b"")))
    cut: list[int] = []

    def lose(route: Route) -> None:
        cut.append(len(route.request.post_data_buffer or b""))
        route.abort()

    tab.context.route("**/v1/phone/uploads/1/524288", lose, times=1)
    tab.uncheck("#member [name=counts]")
    tab.click("#member-join")
    while not cut:
        tab.wait_for_timeout(100)
    tab.reload()
    tab.wait_for_selector("#member[data-state=sent]")
    return {"bytes sent": sum(sizes) - sum(cut), "bytes lost to the cut": sum(cut)}


def update(tab: Page) -> int:
    """The bytes that the page fetches from the hub for a new version."""
    fetched = []
    tab.on("response", lambda response: "?fresh" in response.url and fetched.append(response))
    tab.click("#update")
    tab.wait_for_selector("#restart")
    return sum(int(each.headers["content-length"]) for each in fetched)


def uniformity(data: bytes) -> dict[str, float]:
    """P-values. Unmasked, nearly all words would lie next to 0."""
    words = np.frombuffer(data, "<u4") / 2**32
    return {
        "bytes, chi-squared": stats.chisquare(
            np.bincount(np.frombuffer(data, np.uint8), minlength=256)
        ).pvalue,
        "words, Kolmogorov-Smirnov": stats.kstest(words, "uniform").pvalue,
        "neighbouring words, correlation": stats.pearsonr(words[1:], words[:-1]).pvalue,
    }


def write_list(path: Path, rows: list[tuple[Path, str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("file", "label"), *rows])
    return path


def wait_for(port: int) -> None:
    while socket.socket().connect_ex(("127.0.0.1", port)):
        time.sleep(1)


def measure(data: Path, each: int, quality: str, seed: int, scratch: Path) -> dict[str, object]:
    dataset, labels, test = photo_sets.plantdoc(data, int8=True, quality=quality)
    everyone, random = dataset.everyone, np.random.default_rng(seed)
    rows = random.permutation(np.unique(everyone.photographs, return_index=True)[1])
    photos = [(everyone.paths[row], labels.names[everyone.labels[row]]) for row in rows]
    on_phones = {name: photos[at * each :][:each] for at, name in enumerate(LAPTOPS)}
    farms = {
        name: write_list(scratch / f"{name}.csv", photos[3 * each + at :: 3])
        for at, name in enumerate(LAPTOPS)
    }
    figures: dict[str, object] = {"photos": {"laptops": len(photos) - 3 * each, "phones": 3 * each}}
    with Deployment(scratch, farms, data / "plantdoc-labels.toml") as coop, sync_playwright() as playwright:
        coop.train("--quality", quality)
        without = leafcoop.load(shutil.copytree(scratch / "model", scratch / "without"))
        url = coop.hub.page(url=f"http://127.0.0.1:{(port := free_port())}", listen=f"127.0.0.1:{port}").url
        wait_for(port)
        for sponsor, own in on_phones.items():
            code = leafcoop.sponsor_phone(scratch / sponsor, "phone")
            with phone_at(playwright, scratch / f"{sponsor}-phone", code.link) as tab:
                for photo, label in own:
                    keep(tab, photo, label)
                figures[f"{sponsor}'s phone"] = join_through_a_cut(tab)
        records = PhoneRecords(scratch / "hub")
        figures["uniform noise"] = [
            uniformity(records.words_path(id_, 1).read_bytes()) for id_ in records.everyone()
        ]
        coop.train("--quality", quality, "--hold")
        coop.hub.publish(scratch / "model")
        with phone_at(playwright, scratch / "east-phone", url) as tab:
            figures["bytes for the new head"] = update(tab)
    federated = leafcoop.load(scratch / "model")
    pooled = leafcoop.train(
        [write_list(scratch / "all.csv", photos)],
        labels=data / "plantdoc-labels.toml",
        quality=quality,
        method="pooled",
    ).model
    truth = np.array(labels.names)[test.labels]
    models = {"pooled": pooled, "with phones": federated, "laptops alone": without}
    answers = {
        name: np.array([d.label for d in model.diagnose(list(test.paths))]) for name, model in models.items()
    }
    for name, found in answers.items():
        figures[name] = {
            "same as pooled": f"{(found == answers['pooled']).sum()} of {len(found)}",
            "accuracy": round((found == truth).mean(), 3),
            "shrinkage": models[name].card.settings.shrinkage,
        }
    return figures | {"statement": [each for each in federated.card.privacy.guarantee if "phone" in each]}


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--each", type=int, default=60, help="photos on a phone")
    parser.add_argument("--quality", default="fast")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = measure(given.data.resolve(), given.each, given.quality, given.seed, Path(folder))
    print(json.dumps(found, indent=2))
