"""From a corrected answer to a farm that leafcoop can train on."""

import random
import zipfile

from made_exports import CLASSES, SCRIPT, STRANGE, photo
from made_farmers import correct, delete_all, kept_labels, submit
from PIL import ExifTags, Image

from leafcoop.data.folders import read_farm
from leafcoop.data.labels import name_key
from leafcoop.data.lists import is_hidden


def test_the_zip_unpacks_to_class_folders_of_upright_photos_without_their_place(phone, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (1.0, 2.0, 3.0)
    large = photo(CLASSES["rust"], size=(2000, 500), exif=exif)
    small = [photo(CLASSES["healthy"], seed) for seed in range(3)]
    correct(phone, [large], "healthy")
    correct(phone, [large], "Kutu (rust)")  # a change of mind
    correct(phone, small[:2], SCRIPT)
    correct(phone, small[2:], "../../Tizón 稻", typed=True)

    with zipfile.ZipFile(phone.download("#save")) as archive:
        assert archive.testzip() is None
        assert all(name.count("/") == 1 and ".." not in name for name in archive.namelist())
        archive.extractall(tmp_path / "farm")
    farm = read_farm(tmp_path / "farm")
    assert not farm.problems
    labels = sorted(name_key(each.label) for each in farm.photos)
    assert labels == sorted(map(name_key, ["rust", SCRIPT, SCRIPT, "Tizón 稻"]))
    with Image.open(next((tmp_path / "farm/rust").iterdir())) as kept:
        assert kept.size == (400, 1600) and not kept.getexif()

    phone.tab.click("#forget")
    phone.tab.click("#ask button:has-text('Cancel')")
    assert phone.text("#kept-count").startswith("4 photos")
    delete_all(phone)


def test_a_photo_that_the_answer_left_out_is_not_kept_and_a_local_name_means_its_class(phone):
    correct(phone, [photo(STRANGE), photo(CLASSES["healthy"])], " KUTÚ ", typed=True)
    assert kept_labels(phone) == ["rust"] and "Unfamiliar photos were not kept" in phone.text("#corrected")
    assert phone.text("#verdict") == "Kutu" and "Call the office" in phone.text("#advice")
    phone.diagnose(photo(CLASSES["rust"]))
    submit(phone, "...", typed=True)
    phone.tab.wait_for_selector("#correction .fault:has-text('Choose a name')")
    correct(phone, [photo(CLASSES["rust"])], "healthy")
    assert phone.tab.is_hidden("#advice")
    delete_all(phone)


def test_each_kept_photo_can_be_seen_renamed_and_deleted(phone):
    tab = phone.tab
    correct(phone, [photo(CLASSES["healthy"])], "Leaf curl", typed=True)
    phone.diagnose(photo(CLASSES["rust"]))
    tab.click("#confirm")
    tab.wait_for_selector("#kept-count:has-text('2 photos')")
    tab.click("#kept-list summary")
    tab.wait_for_selector("#kept-photos li >> nth=1")
    assert tab.locator("#kept-photos p").all_inner_texts() == ["Kutu", "Leaf curl"]
    tab.click("#kept-photos .rename")
    assert tab.evaluate("renamed.decode().then(() => renamed.naturalWidth)") == 160
    tab.select_option("#new-name", label="Something else")
    tab.fill("#new-other", "leaf_CURL")
    tab.click("#renaming button")
    tab.wait_for_selector("#kept-photos p:has-text('Kutu')", state="detached")
    assert kept_labels(phone) == ["Leaf curl"] * 2
    tab.click("#kept-photos .delete")
    tab.click("#agree")
    tab.wait_for_selector("#kept-count:has-text('1 photo ')")
    tab.click("#kept-list summary")
    delete_all(phone)


def test_names_are_the_same_class_exactly_when_they_are_in_python(phone):
    parts = [*"aAß ._-+<1５İıIςΣé稻🌾\u0301\ufe0f\u093e", "ss", "ﬁ"]
    choose = random.Random(0)
    names = ["".join(choose.choices(parts, k=choose.randint(1, 3))) + "x" for _ in range(1500)]
    keys = phone.tab.evaluate("async (names) => names.map((await import('./names.js')).nameKey)", names)
    expected = list(map(name_key, names))
    assert len({*keys}) == len({*expected}) == len({*zip(keys, expected, strict=True)}) < len({*names})


def test_any_name_gives_a_safe_folder_of_the_same_class(phone):
    parts = [
        *'./\\:*?"<>|~$_ \t\n\x00\u202e',
        "..",
        "é",
        "稻",
        "rust",
        "1",
        "CON",
        "nul",
        "__MACOSX",
        "Thumbs.db",
    ]
    choose = random.Random(0)
    labels = [*parts, *("".join(choose.choices(parts, k=choose.randint(2, 5))) for _ in range(1000))]
    script = "async (labels) => labels.map((await import('./folders.js')).folderName)"
    *names, long = phone.tab.evaluate(script, [*labels, "稻" * 200])
    assert long == "稻" * 80
    for label, name in zip(labels, names, strict=True):
        assert name.isprintable() and not set(name) & set('/\\:*?"<>|'), name
        assert name and name == name.strip(" .") and not is_hidden(name), name
        assert name.partition(".")[0].strip().lower() not in ("con", "nul"), name
        if any(map(str.isalnum, label)):
            assert name_key(name) == name_key(label)
