"""What a farmer does on the page, and a sheet of words that a co-operative has filled in."""

import csv
import io
import re

from leafcoop.export.page.texts import read_texts, template


def submit(phone, label, typed=False):
    phone.tab.click("#correct summary")
    phone.tab.select_option("#truth", **({"value": "other"} if typed else {"label": label}))
    if typed:
        phone.tab.fill("#other", label)
    phone.tab.click("#correction button")


def correct(phone, photos, label, typed=False):
    phone.diagnose(*photos)
    submit(phone, label, typed)
    settled(phone)


def settled(phone):
    """Until the plant's photos are kept, and learnt from."""
    phone.tab.wait_for_selector("#confirm", state="hidden")
    phone.tab.wait_for_selector("#correct:not([open])")
    phone.tab.wait_for_selector("#kept[aria-busy=false]")


def delete_all(phone):
    phone.tab.click("#forget")
    phone.tab.click("#agree")
    phone.tab.wait_for_selector("#kept[aria-busy=false][hidden]", state="attached")


def kept_labels(phone):
    script = "async () => (await (await import('./store.js')).allKept()).map(({ label }) => label)"
    return sorted(phone.tab.evaluate(script))


def in_arabic_letters(english):
    """No translation: each Latin letter outside a placeholder becomes an Arabic one."""
    return re.sub(r"({\w+})|[A-Za-z]", lambda found: found[1] or chr(0x627 + ord(found[0]) % 20), english)


ARABIC = {"language_name": "العربية", "language_code": "ar", "direction": "right to left"}
SWAHILI = {"language_name": "Kiswahili", "language_code": "sw", "direction": "left to right"}


def filled(contract, advice=None, **columns):
    """The template's rows, with a column for each function from a key and its English to a cell."""
    sheet = template(read_texts(advice, None, contract)[0], contract).decode("utf-8-sig")
    _, *rows = csv.reader(io.StringIO(sheet))
    return [["key", "English", *columns]] + [
        [key, english, *(cell(key, english) for cell in columns.values())] for key, english, *_ in rows
    ]


def whole_arabic(key, english):
    return ARABIC.get(key) or in_arabic_letters(english)


def some_swahili(key, english):
    return {**SWAHILI, "take": "Piga picha", "crop: bean": "maharagwe"}.get(key, "")


def saved(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path
