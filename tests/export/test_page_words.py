"""The sheet of words, and advice in several languages."""

import csv
import io
import re
import tomllib
from importlib.resources import files

import made_exports
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_farmers import ARABIC, SWAHILI, filled, saved, some_swahili, whole_arabic
from made_tables import workbook

from leafcoop.errors import LeafcoopError
from leafcoop.export.page.languages import is_filled
from leafcoop.export.page.texts import english_words, lost_texts, read_texts, template
from leafcoop.export.runtime import load_exported
from leafcoop.privacy.config import Noise, PrivacyConfig
from leafcoop.privacy.statement import NO_PHOTOS, personal_statement, privacy_statement

ABOUT = [["key", "Arabic", "Swahili"], *([key, ARABIC[key], SWAHILI[key]] for key in ARABIC)]


@pytest.fixture(scope="module")
def contract(tmp_path_factory):
    return load_exported(made_exports.classifier(tmp_path_factory.mktemp("words")) / "model.onnx").contract


@pytest.fixture
def read(contract, tmp_path):
    def run(rows=None, advice=None):
        if advice:
            (tmp_path / "advice.csv").write_text(advice, "utf-8")
        words = rows and saved(tmp_path / "words.csv", rows)
        texts, problems = read_texts(advice and tmp_path / "advice.csv", words, contract)
        return texts, {each.kind: each for each in problems}

    return run


def entries(texts, name="rust"):
    page = texts.settings()
    found = {each["code"]: each.get("advice", page["advice"])["classes"][name] for each in page["languages"]}
    return {code: (entry["name"], *entry["sections"]) for code, entry in found.items()}


def test_the_scripts_use_every_word_and_no_other():
    page = files("leafcoop.export.page")
    scripts = [*(page / "static").iterdir(), *files("leafcoop.tasks").glob("*/page.js")]
    code = "".join(each.read_text("utf-8") for each in scripts)
    keys = [key for each in (page / "words").iterdir() for key in tomllib.loads(each.read_text("utf-8"))]
    assert len(keys) == len(english_words())
    asked = re.findall(r'(?:\b(?:word|Fault|report|agrees)\(|data-word=|data-aria=)"(\w+)"', code)
    assert {*asked} - {*keys} == set()
    composed = r"_one$|^doubt_|^privacy_"
    ours = tomllib.loads((page / "words/page.toml").read_text("utf-8"))
    assert [key for key in ours if f'"{key}"' not in code and not re.search(composed, key)] == []


def test_missing_translations_are_counted(read, contract):
    texts, problems = read(filled(contract, Arabic=whole_arabic, Swahili=some_swahili))
    assert [(each.code, each.direction) for each in texts.offered] == [
        ("ar", "rtl"),
        ("sw", "ltr"),
        ("en", "ltr"),
    ]
    [warning] = problems.values()
    needed = [key for key in english_words(with_hub=False) if not key.endswith("_one")]
    assert "no Swahili translation" in warning.message
    assert len(warning.paths) == len(needed) - 1 + len(contract.classes) and "take" not in warning.paths


def test_a_sheet_reads_the_same_however_it_was_saved(read, contract, tmp_path):
    rows = filled(contract, Arabic=whole_arabic, Swahili=some_swahili)
    untidy = [["Our words"], [], *([arabic, f" {key.upper()}", swahili] for key, _, arabic, swahili in rows)]
    for path in (
        saved(tmp_path / "untidy.csv", untidy, delimiter=";"),
        workbook(tmp_path / "one.xlsx", words=rows),
        workbook(tmp_path / "two.xlsx", ar=[row[:3] for row in rows], sw=[row[::3] for row in rows]),
    ):
        assert read_texts(None, path, contract)[0].settings() == read(rows)[0].settings()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.text('a稻 ,;"=+-@<', min_size=1).map(lambda text: " ".join(text.split())).filter(bool))
def test_any_translation_carries_over_into_the_next_template_as_text(contract, tmp_path_factory, text):
    path = saved(
        tmp_path_factory.getbasetemp() / "next.csv", [*ABOUT, ["take", "", text], ["class: gone", "", text]]
    )
    texts, _ = read_texts(None, path, contract)
    assert texts.languages[1].words == {"take": text, "class: gone": text}
    path.write_bytes(sheet := template(texts, contract))
    assert read_texts(None, path, contract)[0] == texts and is_filled(path)
    assert not [c for row in csv.reader(io.StringIO(sheet.decode())) for c in row if c.startswith((*"=+-@",))]


def test_the_empty_template_is_no_translation(read, contract, tmp_path):
    (path := tmp_path / "words.csv").write_bytes(template(read()[0], contract))
    assert not is_filled(path)
    with pytest.raises(LeafcoopError, match="no translation"):
        read_texts(None, path, contract)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*ABOUT, ["confidence", "", "uhakika {sehemu}"]], r"'Swahili', line 5 \(confidence\) lacks {share}"),
        ([*ABOUT, ["take", "", "Piga {picha}"]], "has {picha}, which the English has not"),
        ([*ABOUT, ["take", "#NAME?"]], "from a formula"),
        ([*ABOUT, ["take", "", "A"], ["Take", "", "B"]], "two texts under 'Swahili', on lines 5 and 6"),
        ([*ABOUT, ["take", "", "A", "B"]], "no heading"),
        ([*ABOUT, ["", "", "A"]], "no key"),
        (ABOUT[:3], "direction is empty"),
        ([*ABOUT[:3], ["direction", "ltr", "ltr"], ["take", "صورة"]], "the letters run the other way"),
        ([*ABOUT[:2], ["language_code", "Arabic", "sw"], ABOUT[3]], "language_code is 'Arabic'"),
        ([*ABOUT[:2], ["language_code", "sw", "SW"], ABOUT[3]], "both have the code"),
        (ABOUT[1:], "no row that heads the columns"),
    ],
    ids=range(11),
)
def test_a_doubtful_sheet_is_refused_with_the_cause(read, rows, cause):
    with pytest.raises(LeafcoopError, match=rf"words\.csv.*{cause}"):
        read(rows)


def test_a_respelt_placeholder_is_mended_and_changed_english_is_told(read):
    rows = [["key", "English", "Swahili"], *([key, "", cell] for key, cell in SWAHILI.items())]
    texts, problems = read([*rows, ["confidence", "Sure to {share}", "uhakika { Share }"], ["taek", "", "A"]])
    assert texts.languages[0].words["confidence"] == "uhakika {share}"
    assert (problems["changed_words"].paths, problems["unused_words"].paths) == (("confidence",), ("taek",))


def test_each_language_has_its_own_columns_and_those_for_all(read):
    advice = (
        "class,local name,Local name (Arabic),Advice,Advice [العربية],Dose (g/l)\nrust,Kutu,صدأ,Ask.,اسأل,2\n"
    )
    dose = ("Dose (g/l)", "2")
    texts, problems = read(ABOUT, advice)
    usual = ("Kutu", ("Advice", "Ask."), dose)
    assert entries(texts) == {"ar": ("صدأ", ("Advice", "اسأل"), dose), "sw": usual, "en": usual}
    assert "untranslated_advice" not in problems
    assert {"heading: Advice", "class: healthy"} <= {*problems["missing_words"].paths}
    assert "class: rust" not in problems["missing_words"].paths


def test_advice_that_a_language_lacks_is_shown_in_another_and_told(read):
    texts, problems = read(ABOUT, "class,Spray (en),Safety (en),Spray (sw)\nrust,A,Gloves,B\n")
    assert entries(texts)["sw"] == ("", ("Spray", "B"), ("Safety", "Gloves"))
    assert entries(texts)["ar"] == entries(texts)["en"]
    assert problems["untranslated_advice"].paths == ("rust",)


def test_a_workbook_may_have_a_sheet_for_each_language(contract, tmp_path):
    sheets = {code: [["class", f"Advice ({code})"], ["rust", code]] for code in ("ar", "sw", "en")}
    paths = workbook(tmp_path / "advice.xlsx", **sheets), saved(tmp_path / "words.csv", ABOUT)
    assert entries(read_texts(*paths, contract)[0]) == {code: ("", ("Advice", code)) for code in sheets}


@pytest.mark.parametrize(
    ("heading", "is_known"),
    [
        ("Local name (Arabic)", True),
        ("الاسم المحلي", True),
        ("ما يسميه المزارع", False),
        ("Arabic name", False),
    ],
)
def test_a_column_of_names_gives_the_name_or_a_warning(read, heading, is_known):
    texts, problems = read(advice=f"class,{heading},العلاج\nrust,صدأ,Mancozeb 80% رش\n")
    assert (entries(texts)["en"][0] == "صدأ", "name_as_advice" not in problems) == (is_known, is_known)
    assert texts.settings()["advice"]["right_to_left"] == ("Mancozeb 80% رش",)


def test_an_export_that_drops_advice_or_languages_is_warned_of(read):
    full, bare = read(ABOUT, "class,Advice (sw)\nrust,A\n")[0], read()[0]
    languages, advice = lost_texts(full.settings(), bare)
    assert "العربية, Kiswahili" in languages.message and "--advice" in advice.message
    assert lost_texts(full.settings(), full) == lost_texts(bare.settings(), bare) == []
    of_7e53f64 = {"advice": {"classes": {"rust": {"name": "Kutu", "sections": []}}, "unsure": {}}}
    assert lost_texts(of_7e53f64, bare) == [advice]


def test_the_short_privacy_text_claims_noise_only_where_the_statement_does(contract):
    def key(statement):
        told = contract.model_copy(update={"privacy": (*statement.guarantee, *statement.trust)})
        return read_texts(None, None, told)[0].privacy_key

    exact, noisy = (
        privacy_statement(PrivacyConfig(masked=True, quorum=3, noise=noise), 3)
        for noise in (None, Noise(epsilon=4, delta=1e-5, unit="photo"))
    )
    assert key(exact) == key(personal_statement(noisy, "north")) == "privacy_exact"
    assert (key(noisy), key(NO_PHOTOS)) == ("privacy_noise", "privacy_no_photos")
