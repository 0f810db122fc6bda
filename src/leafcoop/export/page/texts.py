"""All that the page says, in each language: its own words, and a co-operative's names and advice."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from leafcoop.errors import Problem, counted, naming
from leafcoop.export.contract import Contract
from leafcoop.export.page.advice import Advice, AdviceTable, read_table
from leafcoop.export.page.languages import ENGLISH, Language, is_optional, read_languages, sheet_of

_FOR_HUB = "member.toml"
_CONSENT = ("member_how", "member_among", "member_statistics", "member_counts", "member_stop")


@dataclass(frozen=True)
class Texts:
    languages: tuple[Language, ...]
    """Those of the co-operative's sheet."""
    advice: AdviceTable
    privacy_key: str

    @property
    def offered(self) -> tuple[Language, ...]:
        return _with_english(self.languages)

    def settings(self) -> dict[str, object]:
        """For settings.json. A language's `advice` is left out where it is the same as the page's."""
        usual = self.advice.shown_in(ENGLISH)
        languages = [
            {"code": each.code, "name": each.name, "direction": each.direction, "words": each.words}
            | ({} if (advice := self.advice.shown_in(each)) == usual else {"advice": advice.model_dump()})
            for each in self.offered
        ]
        return {
            "words": english_words(),
            "languages": languages,
            "advice": usual.model_dump(),
            "privacy_key": self.privacy_key,
        }


def english_words(with_hub: bool = True) -> dict[str, str]:
    """Those that a farmer sees first come first, and those of a page that a hub serves come last."""
    tables = {each.name: each for each in (files(__package__) / "words").iterdir()}
    names = sorted(tables, key=lambda name: (name != "page.toml", name == _FOR_HUB, name))
    used = [tables[name] for name in names if with_hub or name != _FOR_HUB]
    return {key: text for table in used for key, text in tomllib.loads(table.read_text("utf-8")).items()}


def read_texts(
    advice: Path | None, words: Path | None, contract: Contract, with_hub: bool = False
) -> tuple[Texts, list[Problem]]:
    """From a co-operative's advice file and its sheet of translations, either of which may be absent.

    One sheet serves pages with and without a hub, but only the former warn of a member's missing words.
    """
    # The sheet's languages say how the advice's headings are read, and those headings are rows of the sheet.
    table, problems = AdviceTable(), list[Problem]()
    languages = read_languages(words, _rows(contract, table))[0] if words else []
    if advice:
        table, problems = read_table(advice, contract.classes, _with_english(languages))
    if words:
        languages, found = read_languages(words, _rows(contract, table))
        needed = _rows(contract, table, with_hub)
        problems += found + [problem for each in languages for problem in _untranslated(each, needed, table)]
    return Texts(tuple(languages), table, _privacy_key(contract.privacy)), problems


def template(texts: Texts, contract: Contract) -> bytes:
    """The sheet to translate, with the translations that there are."""
    return sheet_of(texts.languages, _rows(contract, texts.advice))


def lost_texts(earlier_settings: Mapping[str, Any], texts: Texts) -> list[Problem]:
    """Warn of what phones have from the export whose settings.json is given, and would lose."""
    earlier, codes = earlier_settings.get("languages", []), {each.code.lower() for each in texts.offered}
    languages = [each["name"] for each in earlier if each["code"].lower() not in codes]
    lost = naming("lost_languages", "Phones will lose these languages. To keep them, give --words", languages)
    had = [Advice.model_validate(each.get("advice", {})) for each in (earlier_settings, *earlier)]
    if any(each != Advice() for each in had) and not texts.advice.rows:
        message = "Phones will lose the earlier export's names and advice. To keep them, give --advice."
        lost.append(Problem("lost_advice", message))
    return lost


def _with_english(languages: Sequence[Language]) -> tuple[Language, ...]:
    """A sheet may have an English of its own."""
    return (*languages, *([] if any(each.is_english for each in languages) else [ENGLISH]))


def _rows(contract: Contract, advice: AdviceTable, with_hub: bool = True) -> dict[str, str]:
    """The English of each row of the sheet."""
    names = {"crop": list(contract.crops), "class": contract.classes, "heading": advice.headings}
    return english_words(with_hub) | {f"{kind}: {name}": name for kind in names for name in names[kind]}


def _untranslated(language: Language, rows: Mapping[str, str], advice: AdviceTable) -> list[Problem]:
    if language.is_english:
        return []
    missing = [key for key in rows if key not in language.words and not is_optional(key)]
    covered = advice.translated_rows(language)
    what = f"Words with no {language.heading} translation, which are shown in English"
    consent = [key for key in _CONSENT if key in missing]
    unread = f"Growers who read only {language.heading} would join without knowing what it means. Translate"
    return counted("missing_words", what, [key for key in missing if key not in covered]) + naming(
        "missing_consent", unread, consent
    )


def _privacy_key(statement: Sequence[str]) -> str:
    """The word that sums up a model's statement. One that is not recognised gets the most cautious."""
    first = statement[0] if statement else ""
    if first.endswith("No photo was used."):
        return "privacy_no_photos"
    return "privacy_noise" if ")-differential privacy for" in first else "privacy_exact"
