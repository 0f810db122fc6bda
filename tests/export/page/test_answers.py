"""What the page says in a real browser, against what Python says of the same model."""

import re

import made
import made_masks
import numpy as np
import pytest
from made_exports import BETWEEN, CLASSES, SCRIPT, STRANGE, encoded, photo
from made_farmers import kept_labels
from PIL import ExifTags, Image, ImageFilter

import leafcoop
from leafcoop.data.pictures import decode, squash
from leafcoop.data.quality import measure
from leafcoop.export.runtime import load_exported

RUST, HEALTHY, MILDEW = (photo(colour, seed) for seed, colour in enumerate(CLASSES.values()))
SEEN = """async ([text, side]) => {
    const [{ readPhoto }, { squash }, { measure }] = await Promise.all(
        ["./photo.js", "./resize.js", "./hints.js"].map((name) => import(name)));
    const file = new Blob([Uint8Array.from(text, (letter) => letter.charCodeAt(0))]);
    const picture = await readPhoto(file, side);
    const { contract } = await (await fetch("settings.json")).json();
    return [squash(picture, side).data.join(), measure(picture, contract.hints)];
}"""


def in_python(folder, photos):
    model = load_exported(folder / "model.onnx")
    return model.diagnoser.combined([model.see(data, "photo", tiles=False).diagnosis for data in photos])


def seen(phone, data, side):
    """The page's pixels less Python's, and the two measures of quality."""
    pixels, quality = phone.tab.evaluate(SEEN, [data.decode("latin-1"), side])
    picture = decode(data, at_least=side)
    return np.array(pixels.split(","), int) - np.ravel(squash(picture, side)), quality, measure(picture)


def scene(size, cells=(40, 30), bands=3):
    blocks = np.random.default_rng(size).integers(0, 256, (*cells[::-1], bands), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC)


@pytest.mark.parametrize("size", [(56, 56), (20, 31), (1, 1), (301, 97), (1103, 64), (70, 700)])
def test_resizing_and_hints_match_pillow(phone, size):
    apart, quality, expected = seen(phone, encoded(scene(size, cells=(90, 70)), "PNG"), 56)
    # Pillow rounds and clips between its two passes, and chooses their order by its version and the shape.
    assert np.quantile(abs(apart), 0.99) <= 1 and abs(apart).mean() < 0.3
    assert quality["brightness"] == pytest.approx(expected.brightness, abs=1)
    assert quality["sharpness"] == pytest.approx(expected.sharpness, abs=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(phone, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    apart, *_ = seen(phone, encoded(scene((640, 480), cells=(12, 9)), exif=exif, quality=90), 56)
    assert abs(apart).mean() < 1.5


def test_twelve_megapixels_and_transparency_match_python(phone):
    assert abs(seen(phone, encoded(scene((4032, 3024)), quality=70), 112)[0]).mean() < 1.5
    assert abs(seen(phone, encoded(scene((1001, 1503), cells=(9, 12))), 56)[0]).mean() < 2
    assert abs(seen(phone, encoded(scene((300, 600), bands=4), "PNG"), 56)[0]).mean() < 1


@pytest.mark.parametrize(
    "photos",
    [
        [RUST],
        [photo(BETWEEN)],
        [photo(STRANGE)],
        [RUST, photo(BETWEEN), RUST],
        [RUST, HEALTHY],
        [photo(STRANGE), HEALTHY],
        [photo(STRANGE), photo(STRANGE, 1)],
    ],
    ids=["one", "close", "strange", "three", "at odds", "one strange", "all strange"],
)
def test_photos_combine_as_in_python(phone, site, photos):
    answer, expected = phone.diagnose(*photos), in_python(site / "crops", photos)
    assert answer["unsure"] == str(expected.unsure).lower()
    assert float(answer["confidence"]) == pytest.approx(expected.confidence, abs=0.02)
    assert expected.unsure or answer["label"] == expected.label
    assert ("too close to call" in phone.text("#detail")) == (expected.reason == "too close to call")


def test_a_sure_answer_has_the_local_name_the_advice_and_the_top_classes(phone):
    phone.diagnose(RUST)
    assert phone.text("#answer").split() == ["Kutu", "rust", "99%", "confidence,", "from", "1", "photo"]
    assert phone.text("#advice h2") == "What to do"
    assert phone.text("#advice p").startswith("Call the office.\nBring")
    assert phone.tab.locator("#ranks bdi").all_inner_texts() == ["Kutu", "healthy", SCRIPT]
    phone.diagnose(HEALTHY)
    assert phone.tab.is_hidden("#advice")


def test_a_class_that_is_known_by_description_alone_is_marked(phone):
    phone.diagnose(MILDEW)
    assert "only a description" in phone.text("#answer")
    phone.diagnose(RUST)
    assert "description" not in phone.text("#answer")


def test_an_unsure_answer_withholds_the_disease_s_advice(phone):
    phone.diagnose(photo(BETWEEN))
    assert phone.text("#verdict") == "Not sure. Ask an adviser."
    assert phone.text("#advice p") == "Ring 555 0100."
    assert phone.tab.is_visible("#ranking")
    phone.diagnose(photo(STRANGE))
    assert "unlike" in phone.text("#detail") and phone.tab.is_hidden("#ranking")


def test_dark_and_blurred_photos_get_a_hint(phone):
    phone.diagnose(RUST, photo((20, 25, 10)), encoded(decode(RUST).filter(ImageFilter.GaussianBlur(6))))
    hints = phone.tab.locator("#hints li").all_inner_texts()
    assert [hint.partition(".")[0] for hint in hints] == ["Photo 2 is dark", "Photo 3 is blurred"]


def test_the_heat_map_dims_all_but_the_evidence(phone):
    picture = decode(RUST)
    picture.paste(CLASSES["healthy"], (120, 0, 160, 120))
    assert phone.diagnose(encoded(picture))["label"] == "rust"
    left, right = (_painted(phone, across, 0.5) for across in (0.2, 0.95))
    assert left[0] > 200 and right[0] < 50 < right[3]
    phone.tab.uncheck("#marks")
    assert phone.tab.is_hidden("#photos canvas")
    phone.tab.check("#marks")


def test_a_segmenter_shows_the_mask_and_the_severity(new_phone, host, site):
    leaves = [made_masks.leaf(seed, (240, 180)) for seed in range(3)]
    photos = [encoded(picture, "PNG") for picture, _ in leaves]
    new_phone.open(host.url + "masks/")
    for given in (photos, photos[:1]):
        answer, expected = new_phone.diagnose(*given), in_python(site / "masks", given)
        assert answer["label"] == expected.label == "lesion"
        assert float(answer["severity"]) == pytest.approx(expected.severity, abs=0.002)
        assert float(answer["confidence"]) == pytest.approx(expected.confidence, abs=0.03)
    assert new_phone.text("#detail").startswith("Severity ")
    lesion = np.argwhere(leaves[0][1] == 2)
    row, column = lesion[np.abs(lesion - np.median(lesion, axis=0)).sum(axis=1).argmin()].tolist()
    assert _painted(new_phone, column / 240, row / 180)[:3] == [255, 0, 0]
    assert _painted(new_phone, 0.01, 0.01)[3] == 0
    new_phone.tab.click("#confirm")
    new_phone.tab.wait_for_selector("#own-state:has-text('does not learn')")
    assert kept_labels(new_phone) == ["lesion"] and new_phone.tab.is_hidden("#use-own")


def test_a_leaf_with_a_few_marks_is_healthy_unless_another_photo_shows_more(new_phone, host, site):
    specked, spotted = (encoded(made_masks.marked(side), "PNG") for side in (4, 8))
    new_phone.open(host.url + "masks/")
    assert new_phone.diagnose(specked)["label"] == in_python(site / "masks", [specked]).label == "leaf"
    assert (new_phone.text("#verdict"), "too few to count" in new_phone.text("#detail")) == ("Healthy", True)
    both = [encoded(made_masks.marked(0), "PNG"), spotted]
    assert new_phone.diagnose(*both)["label"] == in_python(site / "masks", both).label == "lesion"


def test_a_trained_segmenter_runs_in_the_browser(new_phone, host, site, real_engine, tmp_path, monkeypatch):
    monkeypatch.setattr("leafcoop.export.page.files.engine_files", lambda: real_engine)
    model = leafcoop.train(
        made_masks.farm(tmp_path / "north", 6), encoder=made.encoder(tmp_path / "vit")
    ).model
    model.export(site / "trained")
    photo = made_masks.farm(tmp_path / "new", 1) / "images/0.png"
    answer, (expected,) = (
        new_phone.open(host.url + "trained/").diagnose(photo.read_bytes()),
        model.diagnose(photo),
    )
    assert answer["label"] == expected.label == "lesion"
    assert float(answer["severity"]) == pytest.approx(expected.severity, abs=0.005)  # 5 of the leaf's pixels


def test_users_text_stays_text(phone):
    assert phone.diagnose(MILDEW)["label"] == phone.text("#verdict") == SCRIPT
    phone.diagnose(RUST)
    assert "<img src=x onerror=window.hacked=1>" in phone.text("#advice")
    assert phone.tab.locator("body script, #advice img").count() == 0
    assert phone.tab.evaluate("window.hacked") is None


def test_unreadable_files_are_named_and_the_rest_are_used(phone):
    assert phone.diagnose(b"not a photo", RUST, b"", RUST[: len(RUST) // 2])["label"] == "rust"
    assert [line.partition(":")[0] for line in phone.text("#fault").splitlines()] == [
        "0.jpg",
        "2.jpg",
        "3.jpg",
    ]
    phone.diagnose(*[RUST] * 13)
    assert "12 photos at most" in phone.text("#fault") and "from 12 photos" in phone.text("#detail")


def test_it_works_by_keyboard_with_named_and_large_controls(phone):
    tab = phone.tab
    phone.diagnose(HEALTHY, RUST, MILDEW)
    assert tab.evaluate("document.activeElement.id") == "answer"
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    for _ in range(2):
        for _ in range(1 + tab.locator("#confirm:visible, #correct summary").count()):
            tab.keyboard.press("Tab")
        assert tab.evaluate("document.activeElement.ariaLabel") == "Remove photo 1"
        count = tab.locator("#photos li").count()
        tab.keyboard.press("Enter")
        tab.locator("#photos li").nth(count - 1).wait_for(state="detached")
    assert phone.text("#verdict") == SCRIPT
    tab.click("#correct summary")
    controls = tab.locator("button:visible, select:visible, summary:visible, label.switch:visible").all()
    boxes = [control.bounding_box() for control in controls]
    assert len(boxes) >= 9 and min(min(box["width"], box["height"]) for box in boxes) >= 48
    for role, least in {"button": 5, "checkbox": 1, "combobox": 1, "img": 1}.items():
        named = tab.get_by_role(role, name=re.compile(r"\S.")).count()
        assert least <= named == tab.get_by_role(role).count(), role
    with tab.expect_file_chooser() as chooser:
        tab.press("#take", "Enter")
    assert chooser.value.element.get_attribute("capture") == "environment"


def _painted(phone, across, down):
    return phone.tab.eval_on_selector(
        "#photos canvas",
        "(it, [x, y]) => [...it.getContext('2d').getImageData(x * it.width, y * it.height, 1, 1).data]",
        [across, down],
    )


@pytest.mark.parametrize("data", [photo(BETWEEN), HEALTHY], ids=["of the crop", "of another"])
def test_choosing_the_crop_answers_again_among_its_classes(phone, site, data):
    bean = load_exported(site / "crops/model.onnx").diagnoser.for_crop("bean")
    expected = bean.see(bean.decode(data), "photo").diagnosis
    before = phone.diagnose(data)
    assert before["unsure"] != str(expected.unsure).lower()
    phone.tab.select_option("#crop", "bean")
    phone.tab.wait_for_selector(f"#answer[data-unsure={str(expected.unsure).lower()}]")
    assert phone.tab.get_attribute("#answer", "data-label") == expected.label
    assert phone.tab.locator("#ranks li").count() == 2
    phone.tab.click("#photos .remove")
    phone.tab.wait_for_selector("#welcome")
    phone.tab.select_option("#crop", "")


def test_the_answer_and_the_advice_are_on_the_first_screen_of_a_small_phone(phone):
    phone.tab.set_viewport_size({"width": 320, "height": 520})
    phone.diagnose(RUST)
    answer, advice, footer = (
        phone.tab.locator(each).bounding_box() for each in ("#answer", "#advice", "footer")
    )
    phone.tab.set_viewport_size({"width": 360, "height": 740})
    assert 0 < answer["y"] < advice["y"] < advice["y"] + advice["height"] < footer["y"]


@pytest.mark.parametrize("other", [HEALTHY, photo(STRANGE)], ids=["familiar", "unfamiliar"])
def test_a_photo_of_another_plant_raises_a_question_and_gets_no_advice_meanwhile(phone, other):
    phone.diagnose(RUST)
    phone.add(photo(CLASSES["rust"], 7))
    assert phone.tab.is_hidden("#question") and "from 2 photos" in phone.text("#detail")
    phone.add(other)
    assert phone.text("#ask-plant") == "Is this another plant?"
    assert phone.tab.is_hidden("#answer") and phone.tab.is_hidden("#advice")
    phone.tab.click("#same")
    phone.tab.wait_for_selector("#hints:has-text('different plants')")
    assert phone.tab.locator("#photos li").count() == 3
    phone.add(other)
    phone.tab.click("#another")
    phone.tab.wait_for_selector("#answer")
    assert phone.tab.locator("#photos li").count() == 1 and "Call the office" not in phone.text("main")


def test_a_photo_that_settles_a_close_call_raises_no_question(phone):
    for settling in (RUST, HEALTHY):
        phone.diagnose(photo(BETWEEN))
        phone.add(settling)
        assert phone.tab.is_hidden("#question") and phone.tab.locator("#photos li").count() == 2


def test_each_plant_s_answer_is_announced_once_and_without_the_crop(phone):
    phone.tab.evaluate(
        "window.heard = []; document.addEventListener('answered', ({ detail }) => heard.push(detail))"
    )
    phone.tab.select_option("#crop", "bean")
    phone.diagnose(HEALTHY)
    phone.add(photo(CLASSES["healthy"], 7))
    phone.tab.select_option("#crop", "")
    phone.diagnose(photo(BETWEEN))
    phone.tab.click("#photos .remove")
    phone.tab.wait_for_selector("#welcome")
    first, second, withdrawn = phone.tab.evaluate("heard")
    assert (first["label"], first["doubt"], second["doubt"]) == ("healthy", None, "close")
    assert first["plant"] != second["plant"] == withdrawn["plant"] and withdrawn["label"] is None
