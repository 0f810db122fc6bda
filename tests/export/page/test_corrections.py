"""From a corrected answer to a farm that leafcoop can train on."""

import random
import zipfile

from made_exports import CLASSES, SCRIPT, photo
from PIL import ExifTags, Image

from leafcoop.data.folders import read_farm
from leafcoop.data.labels import name_key
from leafcoop.data.lists import is_hidden


def correct(phone, photos, label, typed=False):
    phone.diagnose(*photos)
    phone.tab.click("#correct summary")
    phone.tab.select_option("#truth", label="Something else" if typed else label)
    if typed:
        phone.tab.fill("#other", label)
    phone.tab.click("#correction button")
    phone.tab.wait_for_selector("#corrected:has-text('Kept ')")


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
    with phone.tab.expect_download() as download:
        phone.tab.click("#save")

    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.testzip() is None
        assert all(name.count("/") == 1 and ".." not in name for name in archive.namelist())
        archive.extractall(tmp_path / "farm")
    farm = read_farm(tmp_path / "farm")
    assert not farm.problems
    labels = sorted(name_key(each.label) for each in farm.photos)
    assert labels == sorted(map(name_key, ["rust", SCRIPT, SCRIPT, "Tizón 稻"]))
    with Image.open(next((tmp_path / "farm/rust").iterdir())) as kept:
        assert kept.size == (400, 1600) and not kept.getexif()

    phone.tab.once("dialog", lambda dialog: dialog.dismiss())
    phone.tab.click("#forget")
    assert phone.text("#kept-count").startswith("4 photos")
    phone.tab.once("dialog", lambda dialog: dialog.accept())
    phone.tab.click("#forget")
    phone.tab.wait_for_selector("#kept", state="hidden")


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
