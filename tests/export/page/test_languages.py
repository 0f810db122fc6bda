"""The page for a farmer with no English."""

import re

import made_exports
import pytest
from made_exports import BETWEEN, CLASSES, STRANGE, photo
from made_farmers import correct, filled, saved, some_swahili, whole_arabic
from made_phones import Phone

from leafcoop.export.page import files, write_page
from leafcoop.export.page.texts import read_texts
from leafcoop.export.runtime import load_exported

RUST = photo(CLASSES["rust"])
DOSE = "Mancozeb WP 80%: 2.5 غرام أو اتصل على 0100 123 4567"
ADVICE = f"""class,Local name (Arabic),Local name (sw),What to do (Arabic),What to do (sw)
rust,صدأ,Kutu,{DOSE},Piga simu.
not sure,,,اتصل بنا,
"""
_SHOWN = """() => [...document.querySelectorAll("title, body *:not(h1, #language *, #privacy *)")]
    .flatMap((it) => [it.getAttribute("aria-label"), it.alt, it.children.length ? "" : it.textContent])
    .join(" ")"""
_LEFT_EDGES = """(paragraph, parts) => parts.map((part) => {
    const [range, at] = [new Range(), paragraph.textContent.indexOf(part)];
    range.setStart(paragraph.firstChild, at);
    range.setEnd(paragraph.firstChild, at + part.length);
    return range.getBoundingClientRect().left;
})"""


@pytest.fixture(scope="module")
def phone(browser, site, host, real_engine):
    folder = made_exports.classifier(site / "languages")
    (advice := site / "languages.csv").write_text(ADVICE, "utf-8")
    rows = filled(load_exported(folder / "model.onnx").contract, Swahili=some_swahili, Arabic=whole_arabic)
    rows.append(["heading: What to do", "What to do", "", "ما العمل"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "engine_files", lambda: real_engine)
        write_page(folder, advice, words=saved(site / "words.csv", rows))
    phone = Phone(browser)
    phone.context.add_init_script("Object.defineProperty(navigator, 'languages', { value: ['fr', 'ar-EG'] })")
    yield phone.open(host.url + "languages/")
    phone.context.close()
    assert not phone.errors


def test_in_the_browser_s_language_no_english_is_left_and_each_button_has_an_icon(phone):
    def english():
        # The model's own names stay beside the local ones, for an adviser.
        allowed = "rust|healthy|script|window|hacked|jpg|Mancozeb|WP"
        return re.findall("[A-Za-z]+", re.sub(allowed, "", phone.tab.evaluate(_SHOWN)))

    assert phone.tab.evaluate("[document.documentElement.lang, document.dir]") == ["ar", "rtl"]
    for photos in ([photo(BETWEEN)], [photo(STRANGE), photo((20, 25, 10)), RUST, b"no photo"]):
        phone.diagnose(*photos)
        assert english() == []
    correct(phone, [RUST], "صدأ", typed=True)
    phone.tab.click("#kept-list summary")
    phone.tab.click("#kept-photos .delete")
    assert english() == []
    assert phone.tab.locator("button:not(:has(use)), summary:not(:has(use))").count() == 0
    assert phone.tab.evaluate(
        "[...document.querySelectorAll('use')].every((it) => document.querySelector(it.href.baseVal))"
    )
    phone.tab.click("#agree")
    assert phone.tab.evaluate("document.documentElement.scrollWidth") == 360


def test_a_dose_after_a_latin_name_reads_from_right_to_left(phone):
    phone.diagnose(RUST)
    assert (phone.text("#verdict"), phone.text("#advice h2")) == ("صدأ", "ما العمل")
    name, dose, unit = phone.tab.eval_on_selector("#advice p", _LEFT_EDGES, ["Mancozeb", "2.5", "غرام"])
    assert name > dose > unit
    first, last = phone.tab.eval_on_selector("#advice p", _LEFT_EDGES, ["0100", "4567"])
    assert first < last


def test_words_that_a_grower_joins_by_are_warned_of_by_themselves(site, tmp_path):
    contract = load_exported(site / "crops/model.onnx").contract
    rows = filled(
        contract, Arabic=lambda key, english: "" if key == "member_how" else whole_arabic(key, english)
    )
    problems = read_texts(None, saved(tmp_path / "words.csv", rows), contract, with_hub=True)[1]
    assert [each.kind for each in problems] == ["missing_words", "missing_consent"]


def test_another_language_takes_effect_at_once_and_it_and_the_plant_outlast_the_tab(phone):
    phone.diagnose(RUST, b"no photo")
    assert phone.tab.locator("#language option").all_inner_texts() == ["Kiswahili", "العربية", "English"]
    phone.tab.select_option("#language", "sw")
    phone.tab.wait_for_selector("#verdict:has-text('Kutu')")
    assert "damaged" in phone.text("#fault") and phone.text("#advice p") == "Piga simu."
    phone.tab.select_option("#crop", label="maharagwe")
    phone.add(photo(STRANGE))

    phone.open()
    assert phone.tab.evaluate("document.dir") == "ltr" and phone.tab.input_value("#crop") == "bean"
    phone.tab.click("#same")
    phone.tab.wait_for_selector("#verdict:has-text('Kutu')")
    assert phone.tab.locator("#photos li").count() == 2
    phone.tab.click("#next")
    phone.tab.wait_for_selector("#take:has-text('Piga picha')")
    phone.tab.select_option("#crop", "")
    phone.tab.select_option("#language", "ar")
