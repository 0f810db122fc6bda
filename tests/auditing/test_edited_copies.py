import hashlib

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from leafcoop.auditing import alignment, neighbours
from leafcoop.auditing.edited_copies import join_edited
from leafcoop.auditing.thumbnails import thumbnails_of


def field(seed):
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(30, 200, (n, n, 3), np.uint8)) for n in (10, 40)]
    return Image.blend(*(layer.resize((240, 200), Image.Resampling.BICUBIC) for layer in layers), 0.4)


def leaf(seed, colour=(50, 140, 50)):
    picture = Image.new("RGB", (240, 200), (235, 235, 225))
    draw = ImageDraw.Draw(picture)
    draw.ellipse((20, 40, 220, 160), colour)
    for x, y in np.random.default_rng(seed).integers((55, 65), (170, 120), (3, 2)).tolist():
        draw.ellipse((x, y, x + 12, y + 12), (120, 70, 30))
    return picture


def join(folder, pictures, features):
    paths = [folder / f"{number}.jpg" for number in range(len(pictures))]
    for path, picture in zip(paths, pictures, strict=True):
        picture.save(path, quality=80)
    thumbnails = thumbnails_of(paths, [hashlib.sha256(path.read_bytes()).digest() for path in paths])
    return join_edited(paths, np.asarray(features, np.float32), thumbnails, np.arange(len(paths)))


@pytest.mark.parametrize("seed", range(8))
def test_a_crop_in_any_orientation_and_light_joins_its_whole(tmp_path, seed):
    random = np.random.default_rng(seed)
    shares = random.uniform(0.6, 0.9, 2)
    start = random.uniform(0, 1 - shares)
    crop = field(seed).crop((*start * (240, 200), *(start + shares) * (240, 200)))
    crop = ImageEnhance.Brightness(crop.transpose(seed - 1) if seed else crop).enhance(0.6 + seed / 10)
    joined = join(tmp_path, [crop, field(99), field(seed)], np.eye(3)[[0, 1, 0]])
    assert (joined.photographs.tolist(), joined.cropped.tolist()) == ([0, 1, 0], [True, False, False])


def test_a_turned_and_darker_copy_is_found_where_the_encoder_sees_no_likeness(tmp_path):
    wholes = [field(seed) for seed in range(20)]
    copies = [ImageEnhance.Brightness(each.transpose(n % 7)).enhance(0.5) for n, each in enumerate(wholes)]
    joined = join(tmp_path, wholes + copies, np.random.default_rng(0).normal(size=(40, 8)))
    assert joined.photographs.tolist() == [*range(20)] * 2
    assert not joined.cropped.any()


def test_a_stretched_crop_is_another_view_and_a_stretched_whole_is_a_copy(tmp_path):
    darker = ImageEnhance.Brightness(field(1)).enhance(0.6).resize((150, 200))
    pictures = [field(0), field(0).crop((0, 0, 170, 200)).resize((240, 200)), field(1), darker]
    joined = join(tmp_path, pictures, np.eye(2)[[0, 0, 1, 1]])
    assert (joined.photographs.tolist(), joined.overlaps) == ([0, 1, 2, 2], [(0, 1)])


def test_a_caption_along_the_edge_leaves_one_scene(tmp_path):
    captioned = field(0)
    ImageDraw.Draw(captioned).text((5, 182), "photo library", "white", font_size=14, stroke_width=1)
    joined = join(tmp_path, [field(0), captioned], np.ones((2, 1)))
    assert (joined.photographs.tolist(), list(map(sorted, joined.overlaps))) == ([0, 1], [[0, 1]])


def test_one_outline_with_other_spots_or_colour_and_flat_pictures_stay_apart(tmp_path):
    pictures = [
        *map(leaf, range(12)),
        leaf(0, (150, 140, 30)),
        *(Image.new("L", (60, 60), n) for n in (0, 99)),
    ]
    joined = join(tmp_path, pictures, np.eye(15)[[*range(12), 0, 13, 13]])
    assert (joined.photographs.tolist(), joined.overlaps) == ([*range(15)], [])


def test_the_place_of_a_crop_is_found_to_a_hundredth():
    pictures = field(0), field(0).crop((48, 20, 228, 150))
    whole, part = (np.asarray(each.convert("L").resize((48, 48))) for each in pictures)
    [(_, guess)] = alignment.search(whole, [part])
    found = alignment.refine(whole, part, guess, (10, 14, 20))
    assert [*found.start, *found.scale] == pytest.approx([0.1, 0.2, 0.65, 0.75], abs=0.01)


def test_the_trees_find_nearly_every_close_neighbour(monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 0)
    monkeypatch.setattr(neighbours, "_LEAF", 128)
    random = np.random.default_rng(0)
    points = np.tile(random.normal(size=(500, 300)), (2, 1)) + random.normal(0, 0.3, (1000, 300))
    pairs = neighbours.nearest_photographs(points.astype(np.float32), np.arange(1000), 1)
    assert len(pairs) == 1000
    assert np.mean(abs(pairs[:, 0] - pairs[:, 1]) == 500) > 0.97


def test_the_many_files_of_one_photograph_take_one_place_among_neighbours():
    angles, photographs = np.array([0, *[0.1] * 9, 0.3, 3, 3.1]), np.array([0, *[1] * 9, 2, 3, 4])
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    assert neighbours.nearest_photographs(points, photographs, 2)[:2].tolist() == [[0, 1], [0, 2]]
