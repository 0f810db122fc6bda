import io
import os
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from leafcoop.data.pictures import MAX_BYTES, UnreadablePhoto, decode, read_bytes

FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF"]


def scene(size=(96, 64)):
    """Green, with a red corner that shows any turn or mirroring."""
    image = Image.new("RGB", size, (40, 160, 60))
    image.paste((200, 30, 30), (0, 0, size[0] // 2, size[1] // 2))
    return image


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def assert_shows(picture, expected):
    assert (picture.mode, picture.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(picture, float) - np.asarray(expected, float)).mean() < 5


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_read_and_refused_when_cut_short(format):
    data = saved(scene(), format)
    assert_shows(decode(data), scene())
    for length in (0, 10, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(UnreadablePhoto):
            decode(data[:length])


@pytest.mark.parametrize("format", ["GIF", "PPM", "EPS"])
def test_other_decoders_are_off(format):
    with pytest.raises(UnreadablePhoto, match="not a JPEG"):
        decode(saved(scene(), format))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(format, orientation):
    stored = scene()
    stored.getexif()[0x0112] = orientation
    data = saved(scene(), format, exif=stored.getexif().tobytes())
    assert_shows(decode(data), ImageOps.exif_transpose(stored))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_or_profile_does_not_lose_the_photo(format, exif):
    assert_shows(decode(saved(scene(), format, exif=exif, icc_profile=b"nonsense")), scene())


@pytest.mark.parametrize(
    ("image", "format", "options", "colour"),
    [
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", {}, (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", {}, (127, 127, 127)),
        (Image.new("P", (8, 8), (10, 200, 30)), "PNG", {}, (10, 200, 30)),
        (Image.new("P", (8, 8), (10, 200, 30)), "PNG", {"transparency": 0}, (255, 255, 255)),
        (Image.new("L", (8, 8), 90), "JPEG", {}, (90, 90, 90)),
        (Image.new("I;16", (8, 8), 90 * 257), "PNG", {}, (90, 90, 90)),
        (Image.new("F", (8, 8), 0.2), "TIFF", {}, (51, 51, 51)),
        (Image.new("CMYK", (8, 8), (255, 0, 255, 0)), "JPEG", {}, (0, 255, 0)),
    ],
)
def test_colours_are_those_a_viewer_shows(image, format, options, colour):
    assert decode(saved(image, format, **options)).getpixel((4, 4)) == colour


def test_a_colour_profile_is_applied_from_any_thread():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")
    data = saved(Image.new("RGB", (64, 64), (255, 0, 0)), "PNG", icc_profile=swapped)
    with ThreadPoolExecutor(4) as pool:
        for picture in pool.map(decode, [data] * 16):
            assert_shows(picture, Image.new("RGB", (64, 64), (0, 255, 0)))
            assert picture.info == {}


def test_a_multi_picture_jpeg_gives_its_first():
    data = saved(scene(), "MPO", save_all=True, append_images=[Image.new("RGB", (96, 64))])
    assert_shows(decode(data), scene())


@pytest.mark.parametrize(("at_least", "size"), [(None, (800, 400)), (100, (200, 100)), (101, (400, 200))])
def test_a_jpeg_is_reduced_no_further_than_asked(at_least, size):
    assert_shows(decode(saved(scene((800, 400)), "JPEG"), at_least), scene(size))


def test_gps_is_left_behind():
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (43.0, 28.0, 2.0)}
    picture = decode(saved(scene(), "JPEG", exif=exif, comment="north field"))
    assert (type(picture), picture.info, dict(picture.getexif())) == (Image.Image, {}, {})


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("size", "message"),
    [((16320, 12240), "cut short"), ((16000, 16000), "250 megapixels"), ((90000, 90000), "250 megapixels")],
)
def test_the_pixel_limit_is_read_from_the_header_and_admits_any_phone(size, message):
    data = saved(Image.new("1", (8, 8)), "PNG")
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    with pytest.raises(UnreadablePhoto, match=message):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:45])


def test_files_that_cannot_be_photos_are_refused_unread(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty").touch()
    (tmp_path / "video").touch()
    os.truncate(tmp_path / "video", MAX_BYTES + 1)
    for name, cause in {"folder": "regular", "empty": "empty", "video": "256 MB", "gone": "no such"}.items():
        with pytest.raises(UnreadablePhoto, match=cause) as refusal:
            read_bytes(tmp_path / name)
        assert str(tmp_path) not in str(refusal.value)


def test_reading_photos_does_not_import_torch():
    code = "import sys, leafcoop.data.folders; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_real_phone_photos_come_out_upright_and_bare(real_data):
    pictures = {path.name: decode(read_bytes(path), 224) for path in (real_data / "phone").iterdir()}
    assert all(picture.mode == "RGB" and not picture.info for picture in pictures.values())
    assert pictures["IMG_5195.HEIC"].size == (2566, 3313)
    upright = np.asarray(pictures["landscape_1.jpg"].convert("L")).ravel()
    for number in (3, 6, 7):
        turned = np.asarray(pictures[f"landscape_{number}.jpg"].convert("L")).ravel()
        assert np.corrcoef(upright, turned)[0, 1] > 0.9
