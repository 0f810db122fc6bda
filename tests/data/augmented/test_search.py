from random import Random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from leafcoop.data.augmented import neighbours
from leafcoop.data.augmented.keypoints import sketch
from leafcoop.data.augmented.search import Photographs, join_augmented
from leafcoop.data.pictures import decode, encode
from leafcoop.demo.leaves import CLASSES, draw_leaf

BICUBIC = Image.Resampling.BICUBIC


def field(seed, size=(240, 200)):
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(30, 200, (n, n, 3), np.uint8)) for n in (10, 40)]
    return Image.blend(*(layer.resize(size, BICUBIC) for layer in layers), 0.4)


def leaf(seed, colour=(50, 140, 50), spots=3):
    picture = Image.new("RGB", (240, 200), (235, 235, 225))
    draw = ImageDraw.Draw(picture)
    draw.ellipse((20, 40, 220, 160), colour)
    for x, y in np.random.default_rng(seed).integers((55, 65), (170, 120), (spots, 2)).tolist():
        draw.ellipse((x, y, x + 12, y + 12), (120, 70, 30))
    return picture


def blade(seed):
    """A straight, thin leaf on paper. Only its faint mottling tells it from another."""
    mottling = np.random.default_rng(seed).integers(-12, 12, (5, 30, 1)) + np.array([90, 120, 30])
    picture = Image.new("RGB", (240, 200), (215, 215, 220))
    picture.paste(Image.fromarray(mottling.astype(np.uint8)).resize((240, 28), BICUBIC), (0, 86))
    return picture


def join(pictures):
    sketches = [sketch(decode(encode(picture, "JPEG", quality=85))) for picture in pictures]
    return join_augmented(np.arange(len(pictures)), sketches.__getitem__)


def part(picture, left, top, width, height=None):
    shares = np.array([left, top, left + width, top + (height or width)])
    return picture.crop(tuple(shares * (picture.size * 2)))


def padded_turn(picture, angle, mode):
    padded = Image.fromarray(np.pad(picture, ((80, 80), (80, 80), (0, 0)), mode))
    return ImageOps.crop(padded.rotate(angle, BICUBIC), 80)


EDITS = {
    "black corners": lambda photo, angle: photo.rotate(angle),
    "white corners": lambda photo, angle: photo.rotate(angle, BICUBIC, fillcolor="white"),
    "reflected corners": lambda photo, angle: padded_turn(photo, angle, "reflect"),
    "nearest-pixel corners": lambda photo, angle: padded_turn(photo, angle, "edge"),
    "expanded": lambda photo, angle: photo.rotate(angle, BICUBIC, expand=True),
    "inner rectangle": lambda photo, angle: part(photo.rotate(angle, BICUBIC), 0.22, 0.22, 0.56),
    "cropped": lambda photo, angle: part(photo, angle / 1200, 0.3 - angle / 1200, 0.7),
    "cropped, turned, mirrored": lambda photo, angle: ImageOps.mirror(part(photo, 0, 0.1, 0.8).rotate(angle)),
    "squared, turned": lambda photo, angle: photo.resize((416, 416)).rotate(angle, BICUBIC),
    "turned, shrunk, darker": lambda photo, angle: ImageEnhance.Brightness(
        ImageOps.scale(photo.rotate(angle, BICUBIC), 0.7)
    ).enhance(0.8),
}


@pytest.mark.parametrize("kind", EDITS)
def test_each_kind_of_copy_joins_its_original_or_without_it_another_copy(kind):
    edit, photos = (
        EDITS[kind],
        [field(0), blade(1), blade(2), field(3), draw_leaf("rust", (90, 70, 50), Random(4))],
    )
    firsts = [*photos[:3], edit(photos[3], 200), edit(photos[4], 165)]
    seconds = [edit(photo, angle) for photo, angle in zip(photos, (15, 130, 289, 71, 20), strict=True)]
    assert join(firsts + seconds).photographs.tolist() == [*range(5)] * 2


@pytest.mark.parametrize("seed", range(8))
def test_a_crop_in_any_orientation_and_light_joins_its_whole(seed):
    random = np.random.default_rng(seed)
    shares = random.uniform(0.6, 0.9, 2)
    crop = part(field(seed), *random.uniform(0, 1 - shares), *shares)
    crop = ImageEnhance.Brightness(crop.transpose(seed - 1) if seed else crop).enhance(0.6 + seed / 10)
    joined = join([crop, field(99), field(seed)])
    assert (joined.photographs.tolist(), joined.cropped.tolist()) == ([0, 1, 0], [True, False, False])


def test_stretched_crops_and_wholes_are_copies():
    darker = ImageEnhance.Brightness(field(1)).enhance(0.6).resize((150, 200))
    joined = join([field(0), part(field(0), 0, 0, 0.65, 1).resize((240, 200)), field(1), darker])
    assert (joined.photographs.tolist(), joined.cropped.tolist()) == (
        [0, 0, 1, 1],
        [False, True, False, False],
    )


def test_the_original_is_preferred_to_a_copy_on_a_larger_canvas():
    joined = join([field(0).rotate(30, BICUBIC, expand=True), field(0)])
    assert joined.cropped.tolist() == joined.filled.tolist() == [True, False]


def test_corners_that_were_filled_in_different_ways_do_not_part_two_copies():
    copies = [padded_turn(field(0), 40, "reflect"), padded_turn(field(0), 65, "edge")]
    assert join(copies).photographs.tolist() == [0, 0]


def test_pairs_of_closer_copies_do_not_hide_their_photograph():
    turned = [field(0).rotate(angle, BICUBIC) for angle in (0, 50, 110)]
    copies = [ImageEnhance.Brightness(each).enhance(0.9 + n / 50) for each in turned for n in range(6)]
    assert set(join(copies).photographs) == {0}


def captioned(picture):
    ImageDraw.Draw(picture).text((5, 182), "photo library", "white", font_size=14, stroke_width=1)
    return picture


def half_shaded(picture):
    light = np.linspace(0.75, 1, picture.width)[:, None]
    return Image.fromarray((np.asarray(picture) * light).astype(np.uint8))


@pytest.mark.parametrize(
    "views",
    [
        lambda: [field(0), captioned(field(0))],
        lambda: [blade(0), half_shaded(blade(0))],
        lambda: [part(field(0, (360, 200)), left, 0, 2 / 3, 1) for left in (0, 1 / 3)],
    ],
    ids=["a caption", "a second shot in other light", "tiles that overlap by half"],
)
def test_views_of_one_scene_are_two_photographs(views):
    joined = join(views())
    assert (joined.photographs.tolist(), list(map(sorted, joined.overlaps))) == ([0, 1], [[0, 1]])


@pytest.mark.parametrize(
    "pictures",
    [
        lambda: [*map(leaf, range(20)), leaf(0, (150, 140, 30))],
        lambda: [leaf(seed, spots=8).rotate(15) for seed in range(20)],
        lambda: [blade(seed) for seed in range(30)],
        lambda: [draw_leaf(name, (90, 70, 50), Random(f"{name}{n}")) for name in CLASSES for n in range(5)],
        lambda: [Image.new("RGB", size, level) for size in ((60, 60), (1, 1), (900, 3)) for level in (0, 99)],
    ],
    ids=["one outline", "one outline, turned alike", "thin leaves", "the demo's", "flat"],
)
def test_different_leaves_on_one_background_stay_apart(pictures):
    joined = join(pictures := pictures())
    assert (joined.photographs.tolist(), joined.overlaps) == ([*range(len(pictures))], [])


def test_a_result_is_stored_whole():
    found = Photographs(np.array([0, 1, 0]), np.array([1, 0, 0], bool), np.array([1, 1, 0], bool), [(2, 1)])
    read = Photographs.from_bytes(found.to_bytes())
    assert all(np.array_equal(value, vars(read)[name]) for name, value in vars(found).items())


def test_the_trees_pair_nearly_every_picture_with_its_copy(monkeypatch):
    monkeypatch.setattr(neighbours, "_LEAF", 128)
    random = np.random.default_rng(0)
    points = np.tile(random.normal(0, 15, (2000, 40)), (2, 1)) + random.normal(0, 4, (4000, 40))
    pairs = neighbours.likely_pairs(points.astype(np.int8), np.arange(4000) // 10, np.arange(400), 1)
    assert np.sum(pairs[:, 1] - pairs[:, 0] == 200) >= 196
