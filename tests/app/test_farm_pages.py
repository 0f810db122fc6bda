"""A farm's jobs in Chromium, from an empty start."""

import subprocess
import sys
import zlib

import made
import pytest
from made_scouting import week
from PIL import Image
from playwright.sync_api import expect

import leafcoop
from leafcoop.data.decisions import FILE_NAME, read_decisions
from leafcoop.data.folders import read_farm

MARKUP = "<img src=x onerror=alert(1)>"
ODD = "a&b" if sys.platform == "win32" else "<i>&"
expect.set_options(timeout=60_000)


def loose(folder, each=12):
    (folder / "DCIM").mkdir(parents=True, exist_ok=True)
    for kind in ("rust", "healthy", "mildew"):
        for number in range(each):
            name = f"{kind}{ODD}{number}.png"
            made.picture(made.COLOURS[kind], zlib.crc32(name.encode())).save(folder / "DCIM" / name)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.png")}


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def tile(page, kind):
    return page.locator(f".tile:not(.done)[title*={kind}]").first


def label_as(page, label):
    page.get_by_label("Type a class").fill(label)
    page.keyboard.press("Enter")


@pytest.fixture
def model(farms, encoder, tmp_path):
    leafcoop.train(farms, encoder=encoder, out=tmp_path / "shared")
    return tmp_path / "shared"


def test_an_empty_folder_is_filled_labelled_and_diagnosed(app, tab, tmp_path):
    page = tab(app(folder := tmp_path / "photos"))
    expect(page.get_by_text("This folder is empty")).to_be_visible()
    loose(folder)
    (folder / "DCIM").rename(folder / "north field")
    made.picture(made.COLOURS["rust"], 0).save(folder / "rust.png")
    before = contents(folder)
    press(page, "I have copied them")
    press(page, "It is only a folder")
    for kind, label in [("rust", MARKUP), ("healthy", "healthy"), ("mildew", "=mildew")]:
        tile(page, kind).focus()
        page.keyboard.press("l")
        label_as(page, label)
        expect(page.locator(".tile.done b", has_text=label)).to_be_visible()
    page.reload()
    expect(page.get_by_text("3 of 37 photos decided")).to_be_visible()
    while page.locator(".group").count() < 3:
        page.reload()
        page.wait_for_selector(".group")
    for left in (2, 1, 0):
        page.keyboard.press("a")
        expect(page.locator(".group")).to_have_count(left)
    expect(page.get_by_text("Accuracy so far: 100%")).to_be_visible()
    labels = {(photo.path.name[:4], photo.label) for photo in read_farm(folder).photos}
    assert (
        labels == {("rust", MARKUP), ("heal", "healthy"), ("mild", "=mildew")} and contents(folder) == before
    )

    press(page, "Make a model")
    expect(page.get_by_text("The model is saved")).to_be_visible()
    page.get_by_role("link", name="Diagnose").click()
    made.picture(made.COLOURS["rust"], 1).save(leaf := tmp_path / "leaf.jpg")
    (notes := tmp_path / "notes.jpg").write_text("no photo")
    page.locator("input[type=file]").set_input_files([leaf, notes])
    expect(page.locator(".card h2", has_text=MARKUP)).to_be_visible()
    expect(page.get_by_alt_text("Where the model looked")).to_be_visible()
    expect(page.locator(".warning", has_text="notes.jpg")).to_be_visible()


def test_corrections_by_touch_and_key_are_undone_after_a_reload_and_two_tabs_lose_none(
    app, tab, model, tmp_path
):
    address = app(folder := loose(tmp_path / "photos", 4), model=model)
    page, other = tab(address), tab(address)
    stale = other.locator(".group", has=other.locator("h2", has_text="rust"))
    expect(stale.locator(".tile")).to_have_count(4)
    file = tile(page, "rust").get_attribute("title")
    tile(page, "rust").get_by_role("button", name="mildew").click()
    expect(page.get_by_text("1 of 12 photos decided")).to_be_visible()
    stale.get_by_role("button", name="Accept these").click()
    expect(other.get_by_text("labelled in another tab")).to_be_visible()
    assert sorted(each.label for each in read_decisions(folder).values()) == [
        "mildew",
        "rust",
        "rust",
        "rust",
    ]

    tile(page, "healthy").focus()
    page.keyboard.press("z")
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 64)
    page.keyboard.press("Escape")
    page.keyboard.press("x")
    expect(page.get_by_text("5 of 12 photos decided")).to_be_visible()
    page.reload()
    press(page, "Undo")
    expect(page.get_by_text("4 of 12 photos decided")).to_be_visible()

    other.get_by_label("Show").select_option("=mildew")
    expect(other.locator(".tile")).to_have_count(1)
    other.locator(".tile img").click()
    press(other, "Label 1 photo")
    label_as(other, "HEAL")
    expect(other.locator(".tile.done")).to_be_visible()
    page.keyboard.press("Control+z")
    expect(page.get_by_text("changed again since")).to_be_visible()
    assert read_decisions(folder)[file].label == "Healthy"

    other.get_by_label("Show").select_option("=rust")
    press(other, "Give them all another class")
    label_as(other, "leaf rust")
    expect(other.get_by_role("heading", name="leaf rust")).to_be_visible()
    assert [each.label for each in read_decisions(folder).values()].count("leaf rust") == 3


def test_a_killed_app_says_so_and_has_lost_nothing(app, tab, model, tmp_path):
    folder = loose(tmp_path / "photos", 2)
    command = [sys.executable, "-m", "leafcoop", "app", folder, "--model", model, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page = tab(process.stdout.readline().strip())
            page.get_by_role("button", name="Accept these").first.dblclick(delay=150)
            expect(page.get_by_text("2 of 6 photos decided")).to_be_visible()
        finally:
            process.kill()
    expect(page.get_by_text("The app has stopped.")).to_be_visible()
    page.locator(".tile figcaption button").first.click()
    expect(page.get_by_text("That was not done")).to_be_visible()
    expect(page.locator(".tile.done")).to_have_count(0)
    page.goto(app(folder, model=model))
    expect(page.get_by_text("2 of 6 photos decided")).to_be_visible()


def test_findings_are_paged_and_decisions_survive_the_next_audit(app, tab, encoder, tmp_path):
    folder = made.farm(tmp_path / "photos", ["rust", "healthy"], 16)
    made.picture(made.COLOURS["rust"], 5).save(wrong := folder / f"healthy/{ODD}.png")
    made.farm(folder, {"DCIM": "rust"}, 6)
    Image.open(folder / "rust/0.png").save(folder / "healthy/copy.png")
    for number in range(13):
        made.picture(made.COLOURS["rust"], 100 + number, (40, 30)).save(folder / f"rust/small{number}.png")
    page = tab(app(folder) + "#review")
    press(page, "Check the photos")
    page.locator(".card", has_text=wrong.name).get_by_role("button", name="It is rust").click()
    expect(page.get_by_text("Checked")).to_be_visible()
    press(page, "Two labels")
    page.locator("figure", has_text="copy.png").get_by_role("button", name="Leave out").click()
    expect(page.get_by_role("button", name="Put back")).to_be_visible()
    press(page, "Very small (13)")
    press(page, "Next")
    expect(page.locator(".card")).to_have_count(1)
    page.reload()
    press(page, "It is fine")
    expect(page.get_by_text("Checked")).to_be_visible()
    press(page, "Check again")
    expect(page.get_by_role("button", name="Very small (12)")).to_be_visible()
    expect(page.get_by_role("button", name="Two labels")).to_have_count(0)
    found = leafcoop.audit(folder, encoder=encoder)
    assert str(wrong) not in [each.path for each in found.suspects] and [
        len(each.paths) for each in found.problems if each.kind == "tiny"
    ] == [12]
    assert "DCIM" not in found.farms["photos"].classes
    assert (folder / FILE_NAME).exists() and wrong.exists()


def test_a_rise_is_shown_by_place_and_its_table_saved(app, tab, model, tmp_path):
    week(week(tmp_path / "photos" / ODD, 30, rust=1, healthy=14), 31, rust=13, healthy=2)
    page = tab(app(tmp_path / "photos", model=model) + "#outbreaks")
    page.get_by_label("The folder of scouting photos").fill(str(tmp_path / "nowhere"))
    press(page, "Count")
    expect(page.get_by_text("There is no folder")).to_be_visible()
    page.get_by_label("The folder of scouting photos").fill(f'"{tmp_path / "photos"}"')
    page.get_by_label("Each folder inside it is a place").check()
    press(page, "Count")
    page.wait_for_selector("iframe")
    page.reload()
    expect(page.frame_locator("iframe").get_by_role("heading", name=ODD).first).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Save the table").click()
    assert "2026-W31" in download.value.path().read_text("utf-8-sig")
