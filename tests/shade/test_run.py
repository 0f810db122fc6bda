import json
from pathlib import Path

import numpy as np
import pytest
from made_shade import CAMERA, NOON, SITE, foliage, iou, save
from PIL import ExifTags, Image

from leafcoop.data.folders import read_farm
from leafcoop.data.pictures import decode
from leafcoop.shade.renderer import render
from leafcoop.shade.run import estimate_shade, render_shade

SHAPE = (90, 120)


@pytest.fixture
def farm(tmp_path):
    for seed, name in enumerate(["rust/a.jpg", "rust/a.png", "healthy/é 1.JPG"]):
        save(foliage(seed, SHAPE), tmp_path / "farm" / name, DateTimeOriginal=NOON)
    return tmp_path / "farm"


def content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def pixels(path):
    return np.asarray(decode(Path(path).read_bytes()), float)


def mask(photo):
    return np.asarray(Image.open(photo.mask)) / 255


def test_shaded_copies_are_a_farm_with_a_mask_for_each_photo(farm, tmp_path):
    before = content(farm)
    result = render_shade(farm, out=tmp_path / "out")
    assert content(farm) == before
    assert {p for p in content(tmp_path / "out/shaded") if p.name != ".leafcoop-copies"} == before.keys()
    assert len({photo.mask for photo in result.photos}) == 3
    for photo in result.photos:
        kept = pixels(photo.picture).sum(2) / pixels(photo.path).sum(2)
        assert kept[mask(photo) > 0.95].mean() < 0.5 < 0.95 < kept[mask(photo) < 0.05].mean()
        assert photo.area == pytest.approx(mask(photo).mean(), abs=0.005)
        assert ExifTags.IFD.GPSInfo not in Image.open(photo.picture).getexif()


def test_shade_depends_on_the_photo_and_the_seed_alone(farm, tmp_path):
    among = render_shade(farm, out=tmp_path / "all").photos[-1]
    same, other = (render_shade(among.path, out=tmp_path / str(n), seed=n).photos[0] for n in (0, 1))
    assert np.array_equal(pixels(same.picture), pixels(among.picture))
    assert iou(mask(other), mask(among)) < 0.8


def test_lists_and_label_masks_come_along_and_the_site_does_not(tmp_path):
    save(foliage(0, SHAPE), tmp_path / "listed/1.jpg")
    (tmp_path / "listed/labels.csv").write_text("file,label\n1.jpg,rust\n")
    (tmp_path / "listed/site.toml").write_text(SITE)
    save(foliage(0, SHAPE), tmp_path / "drawn/images/1.jpg")
    label = save(np.eye(*SHAPE, dtype=np.uint8), tmp_path / "drawn/masks/1.png")
    assert len(render_shade([tmp_path / "listed", tmp_path / "drawn"], out=tmp_path / "out").photos) == 2
    assert [photo.label for photo in read_farm(tmp_path / "out/shaded/listed").photos] == ["rust"]
    assert (tmp_path / "out/shaded/drawn/masks/1.png").read_bytes() == label.read_bytes()
    assert not list((tmp_path / "out").rglob("site.toml"))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_photo_stays_turned(tmp_path, orientation):
    path = save(foliage(0, SHAPE), tmp_path / "a.jpg", Orientation=orientation)
    (photo,) = render_shade(path, out=tmp_path / "out").photos
    assert Image.open(photo.picture).size == Image.open(path).size
    assert np.abs(pixels(photo.picture) - pixels(path))[mask(photo) < 0.01].mean() < 4


def test_files_of_one_name_and_of_every_format_each_get_a_copy(tmp_path):
    names = ["x/a.jpg", "y/A.jpg", "y/a.heic", "a.b.webp", "a.c.tif", "a.bmp"]
    for seed, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(foliage(seed, (32, 48))).save(tmp_path / name)
    photos = render_shade([tmp_path / name for name in names], out=tmp_path / "out").photos
    assert len({path.casefold() for photo in photos for path in (photo.picture, photo.mask)}) == 12
    assert {pixels(photo.picture).shape for photo in photos} == {(32, 48, 3)}


def test_the_farms_site_drives_both_the_renderer_and_the_prior(farm, tmp_path):
    (farm / "site.toml").write_text(SITE + CAMERA)
    drawn = render_shade(farm, out=tmp_path / "drawn")
    expected = estimate_shade(farm / "rust/a.png", out=tmp_path / "expected")
    assert drawn.problems == expected.problems == ()
    assert not expected.photos[0].corrected
    assert min(iou(mask(photo), mask(expected.photos[0])) for photo in drawn.photos) > 0.85


def test_each_fallback_and_each_unreadable_file_is_told(farm, tmp_path, command):
    (farm / "site.toml").write_text(SITE)
    save(foliage(0, SHAPE), farm / "rust/untimed.jpg")
    save(foliage(0, SHAPE), farm / "rust/late.jpg", DateTimeOriginal="2024:03:20 23:00:00")
    (farm / "rust/cut.jpg").write_bytes((farm / "rust/a.jpg").read_bytes()[:900])
    elsewhere = save(foliage(0, SHAPE), tmp_path / "elsewhere.jpg")
    code, out, err = command("shade", farm, elsewhere, "--estimate", "--out", tmp_path / "out", "--json")
    counts = {problem["kind"]: len(problem["paths"]) for problem in json.loads(out)["problems"]}
    assert (code, err.count("The detector was used alone")) == (0, 4)
    assert counts == {"unreadable": 1, "no_site_file": 1, "no_time": 1, "night": 1, "no_camera_pose": 3}
    assert "confidence" in json.loads(out)["photos"][0]


def test_the_commands_draw_shade_and_take_it_away_again(farm, tmp_path, command):
    assert command("shade", farm, "--out", tmp_path / "drawn")[0] == 0
    code, out, _ = command("shade", tmp_path / "drawn/shaded", "--estimate", "--out", tmp_path / "found")
    assert (code, out.count("yes")) == (0, 3)
    true, found = (pixels(tmp_path / name / "shade-masks/rust/a.png") / 255 for name in ("drawn", "found"))
    assert iou(found, true) > 0.85
    assert np.abs(pixels(tmp_path / "found/corrected/rust/a.png") - pixels(farm / "rust/a.png")).mean() < 6
    assert Image.open(tmp_path / "found/compared/rust/a.jpg").size == (3 * 120, 90)


def test_frames_are_smoothed_in_order_and_only_when_asked(tmp_path):
    clear = foliage(0, SHAPE)
    save(render(clear, np.random.default_rng(0)).pixels, tmp_path / "film/9.png")
    save(clear, tmp_path / "film/10.png")
    save(clear, tmp_path / "film/other/11.png")
    first, second, other = estimate_shade(tmp_path / "film", out=tmp_path / "a", frames=True).photos
    assert second.area == pytest.approx(first.area * 0.5 * np.exp(-0.5), abs=0.005)
    assert (first.area > 0.1, other.area) == (True, 0)
    assert estimate_shade([first.path, second.path], out=tmp_path / "b").photos[1].area == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("farm --out farm/rust/new", "is within farm"),
        ("farm/rust/a.jpg --out farm", "not an empty folder"),
        ("farm --out farm.txt", "is a file"),
        ("absent --out out", "does not exist"),
        ("farm.txt --out out", "No photo could be read"),
        ("farm --out out --style heavy", "--style heavy"),
        ("farm --out out --seed -1", "--seed -1"),
        ("farm --out out --site farm.txt", "not valid TOML"),
        ("farm --out out --site absent.toml", "absent.toml"),
        ("farm --out out --frames", "without --estimate"),
        ("farm --out out --estimate --seed 0", "for drawing shade"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(farm, tmp_path, monkeypatch, command, arguments, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "farm.txt").write_text("some notes")
    before = content(tmp_path)
    code, _, err = command("shade", *arguments.split())
    assert (code, content(tmp_path)) == (2, before)
    assert said in err
