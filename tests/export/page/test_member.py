"""A browser as a member, on the page and the routes of a real hub folder."""

import io
from contextlib import ExitStack

import made
import numpy as np
import pytest
from made_cooperative import Cooperative
from made_members import RFC_9180
from scipy.stats import chisquare

import leafcoop
from leafcoop.config import cache_folder
from leafcoop.export.page import files, npm
from leafcoop.http_server import listening, running
from leafcoop.network.hub.phones import page, receiving, routes
from leafcoop.network.hub.phones.alerts import Alert, Alerts
from leafcoop.network.hub.phones.records import PhoneRecords
from leafcoop.scouting.dates import this_week, week_name

USERS_CACHE = cache_folder()  # before each session is given a cache of its own


@pytest.fixture(scope="module")
def coop(tmp_path_factory, real_engine):
    folder = tmp_path_factory.mktemp("member")
    photos = [
        made.farm(folder / name, ["rust", "healthy", "mildew"], 6) for name in ("east", "north", "west")
    ]
    coop = Cooperative(folder, photos, made.encoder(folder / "encoder"))
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        with pytest.MonkeyPatch.context() as cache:
            cache.setenv("LEAFCOOP_CACHE", str(USERS_CACHE))
            library = page.HPKE.files()
        patch.setattr(npm.Package, "files", lambda self: library)
        patch.setattr(files, "engine_files", lambda: real_engine)
        patch.setattr(page, "PIECE_BYTES", 2048)
        coop.in_place_of_the_transport(patch).train()
        listener = stack.enter_context(listening("127.0.0.1", 0))
        coop.hub.page(url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        stack.enter_context(running(routes.application(coop.store), listener))
        yield coop


def correct(phone, look, seed, label):
    made.picture(made.COLOURS[look], seed).save(data := io.BytesIO(), "JPEG")
    phone.diagnose(data.getvalue())
    phone.tab.click("#correct summary")
    phone.tab.select_option("#truth", f"class {label}")
    phone.tab.click("#correction button")
    phone.tab.wait_for_selector("#correct:not([open])")


def counts(coop):
    return coop.train().model._stored.statistics.counts.sum()


def test_a_phone_joins_by_consent_sends_through_a_cut_and_can_take_it_back(coop, new_phone, monkeypatch):
    home, records, tab = coop.homes["east"].path, PhoneRecords(coop.store.path), new_phone.tab
    code = leafcoop.sponsor_phone(home, "Asha", hidden_among=1)
    new_phone.open(code.link)
    tab.wait_for_selector("#member[data-state=invited]")
    assert "east" in new_phone.text("#member") and "#" not in tab.url
    for seed, label in enumerate(["rust", "rust", "mildew"]):
        correct(new_phone, label, 100 + seed, label)
    assert leafcoop.list_phones(home).phones[0].standing == "invited"

    offsets, add_piece = [], receiving.add_piece

    def cut_once(records, phone, number, offset, piece):
        offsets.append(offset)
        if len(offsets) == 3:
            raise receiving.NotTaken(503, "Cut.")
        return add_piece(records, phone, number, offset, piece)

    monkeypatch.setattr(receiving, "add_piece", cut_once)
    tab.uncheck("#member [name=counts]")
    tab.click("#member-join")
    tab.wait_for_selector("#member-news:has-text('tried again')")
    new_phone.open()
    tab.wait_for_selector("#member[data-state=sent]")
    assert offsets[:5] == [0, 2048, 4096, 4096, 6144]
    ((phone, record),) = records.everyone().items()
    assert [(each.announced.number, each.announced.terms.kind) for each in record.uploads] == [
        (1, "statistics")
    ]
    stored = np.fromfile(records.words_path(phone, 1), np.uint8)
    assert chisquare(np.bincount(stored, minlength=256)).pvalue > 1e-9
    assert counts(coop) == 54 + 3

    records.words_path(phone, 1).unlink()  # the hub loses it, and gets the very same again
    alert = Alert(place="Valley", label="rust", before=0.1, after=0.6, seen=week_name(this_week()))
    Alerts(by_farm={"east": (alert,)}).write(coop.store.path / "alerts.json")
    with tab.expect_response("**/uploads/1/8192"):
        new_phone.open()
    tab.wait_for_selector("#alerts:has-text('rust is rising in Valley')")

    tab.check("#member [name=counts]")
    correct(new_phone, "rust", 200, "healthy")
    tab.uncheck("#member [name=statistics]")
    tab.wait_for_selector("#member[data-state=sent]:has-text('No photos are shared')")
    tab.wait_for_selector("#member-send", state="detached")
    assert counts(coop) == 54
    (empty := coop.folder / "scouting").mkdir()
    coop.set(allow_trends=True, area="Valley", scouting=empty)
    found = coop.hub.trends(deadline=1, weeks=1)
    assert {(row.week, row.label) for row in found.rows if row.answers} == {(week_name(this_week()), "rust")}

    leafcoop.revoke_phone(home, "Asha")
    new_phone.open()
    tab.wait_for_selector("#member:has-text('no longer a member')")
    tab.fill("#member-link", f" {code.link}\n")
    tab.press("#member-link", "Enter")
    tab.click("#member-join")
    tab.wait_for_selector("#member-news:has-text('used or out of date')")

    opened = tab.evaluate(
        """async (given) => {
            const { suite, toHex } = await import("./upload.js");
            const bytes = (name) => Uint8Array.from(given[name].match(/../g), (pair) => parseInt(pair, 16));
            const privateKey = await suite.DeserializePrivateKey(bytes("skRm"));
            const keys = { privateKey, publicKey: await suite.DeserializePublicKey(bytes("pkRm")) };
            const options = { info: bytes("info"), aad: bytes("aad") };
            return toHex(await suite.Open(keys, bytes("enc"), bytes("ct"), options));
        }""",
        RFC_9180,
    )
    assert opened == RFC_9180["pt"]
