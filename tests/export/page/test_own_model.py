"""The page learns from kept photos, through reloads, updates and the first release's storage."""

import made
import pytest
from made_exports import encoded
from made_farmers import correct, delete_all, kept_labels

import leafcoop
from leafcoop.export.page import files

SMUT = [encoded(made.picture(made.COLOURS["smut"], seed), "PNG") for seed in range(5)]
_AS_7E53F64 = """async ([path, photos]) => {
    const request = indexedDB.open(`leafcoop ${path}`, 1);
    request.onupgradeneeded = () => {
        const store = request.result.createObjectStore("photos", { keyPath: "name" });
        photos.forEach(([label, bytes], at) => {
            store.put({ name: `${at}.jpg`, label, jpeg: new Blob([Uint8Array.from(bytes)]), crc: at });
        });
    };
    await new Promise((resolve) => (request.onsuccess = resolve));
    request.result.close();
}"""
_WIDTHS = "async () => (await (await import('./store.js')).allKept()).map(({ features }) => features?.length)"


@pytest.fixture
def export(site, real_engine, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "engine_files", lambda: real_engine)
    farm = made.farm(tmp_path / "north", ["rust", "healthy", "mildew"])
    (tmp_path / "labels.toml").write_text('[crops]\nbean = ["rust", "healthy"]\n')
    (tmp_path / "advice.csv").write_text("class,local name\nrust,Kutu\n")

    def run(name, width):
        encoder = made.encoder(tmp_path / f"vit{width}", width)
        model = leafcoop.train(farm, encoder=encoder, labels=tmp_path / "labels.toml").model
        model.export(site / name, advice=tmp_path / "advice.csv")

    return run


def answer_to(phone, photo):
    phone.tab.wait_for_selector("#kept[aria-busy=false]", state="attached")
    answer = phone.diagnose(photo)
    return answer["model"], answer["label"] if answer["unsure"] == "false" else None


def test_a_correction_teaches_a_new_class_offline_and_the_farmer_can_go_back(new_phone, host, export):
    export("learner", 32)
    phone, tab = new_phone.open(host.url + "learner/"), new_phone.tab
    before = answer_to(phone, SMUT[4])
    assert phone.text("#source") == "Answered by the shared model."
    heard = len(host.requests)
    correct(phone, SMUT[:4], "smut", typed=True)
    assert answer_to(phone, SMUT[4]) == ("own", "smut")
    assert phone.text("#source") == "Answered by your own model." and phone.text("#ranks bdi") == "smut"
    assert set(host.fetched()[heard:]) <= {"sw.js"}
    tab.select_option("#crop", "bean")
    assert answer_to(phone, SMUT[4]) == ("own", "smut")
    assert "mildew" not in phone.text("#ranks")
    tab.select_option("#crop", "")

    tab.uncheck("#use-own")
    assert answer_to(phone, SMUT[4]) == before
    tab.check("#use-own")
    tab.wait_for_selector("#answer[data-model=own][data-label=smut]")
    delete_all(phone)
    assert answer_to(phone, SMUT[4]) == before
    assert tab.evaluate("async () => (await import('./store.js')).remembered('personal')") is None


def test_corrections_of_7e53f64_are_learnt_from_and_again_with_another_encoder(new_phone, host, export):
    export("updated", 32)
    phone, rust = new_phone, encoded(made.picture(made.COLOURS["rust"], 99))
    phone.tab.goto(host.url)
    stored = [["smut", [*each]] for each in SMUT[:4]] + [["kutu", [*rust]], ["rust", [0]]]
    phone.tab.evaluate(_AS_7E53F64, ["/updated/", stored])
    assert answer_to(phone.open(host.url + "updated/"), SMUT[4]) == ("own", "smut")
    assert kept_labels(phone) == ["rust"] * 2 + ["smut"] * 4
    assert phone.text("#kept-unread") == "Kept photos that could not be read: 1."
    *narrow, _ = phone.tab.evaluate(_WIDTHS)

    export("updated", 48)
    phone.tab.evaluate("dispatchEvent(new Event('online'))")
    phone.tab.uncheck("#use-own")
    phone.tab.click("#update")
    with phone.tab.expect_event("load"):
        phone.tab.click("#restart")
    phone.tab.wait_for_selector("#own-state:has-text('Your photos are still kept')")
    phone.tab.check("#use-own")
    phone.tab.wait_for_selector("#answer[data-model=own][data-label=smut]")  # the plant that was in hand
    assert phone.tab.evaluate(_WIDTHS)[:5] == [width * 48 // 32 for width in narrow]
