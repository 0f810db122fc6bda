import csv
import io
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.sparse.csgraph import connected_components

from leafcoop.data import copies
from leafcoop.data.copies import fingerprint, group_copies


def field(seed):
    cells = np.random.default_rng(seed).integers(30, 220, (18, 24, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((320, 240), Image.Resampling.BICUBIC)


def leaf(seed, colour=(50, 140, 50), background=None):
    picture = background or Image.new("RGB", (320, 240), (235, 235, 225))
    draw = ImageDraw.Draw(picture)
    draw.ellipse((30, 50, 290, 190), colour)
    for x, y in np.random.default_rng(seed).integers((75, 80), (230, 145), (5, 2)).tolist():
        draw.ellipse((x, y, x + 16, y + 16), (120, 70, 30))
    return picture


def jpeg(picture, quality):
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=quality)
    return Image.open(file)


def fingerprints(pictures, side=224):
    return [fingerprint(picture.resize((side, side), Image.Resampling.BICUBIC)) for picture in pictures]


def groups(pictures, side=224):
    return group_copies(fingerprints(pictures, side)).tolist()


def together(numbers):
    return numbers[:, None] == numbers[None, :]


def test_no_photos_make_no_groups():
    found = group_copies([])
    assert found.shape == (0,)
    assert found.dtype == np.int64


def test_groups_are_numbered_in_order_of_first_appearance():
    assert groups([field(5)]) == [0]
    assert groups([field(5), field(1), jpeg(field(5), 80), field(3), field(1)]) == [0, 1, 0, 2, 1]


def test_fingerprints_have_one_length():
    pictures = [field(0), Image.new("RGB", (9, 9))]
    assert {len(one) for side in (1, 32, 224, 518) for one in fingerprints(pictures, side)} == {1033}


def test_a_fingerprint_of_another_length_is_refused():
    with pytest.raises(ValueError, match="1033 bytes"):
        group_copies([b"short"])


@pytest.mark.parametrize("draw", [field, leaf])
@pytest.mark.parametrize("side", [64, 224, 518])
@pytest.mark.parametrize("turn", Image.Transpose)
def test_turned_and_mirrored_copies_are_grouped(draw, side, turn):
    assert groups([draw(0), draw(1), jpeg(draw(0).transpose(turn), 85)], side) == [0, 1, 0]


@pytest.mark.parametrize("draw", [field, leaf])
@pytest.mark.parametrize(("scale", "quality"), [(1, 30), (1, 60), (1, 95), (0.5, 75), (2, 75)])
def test_resized_and_reencoded_copies_are_grouped(draw, scale, quality):
    originals = [draw(seed) for seed in range(10)]
    size = (int(320 * scale), int(240 * scale))
    assert groups(originals + [jpeg(one.resize(size), quality) for one in originals]) == [*range(10)] * 2


def test_a_slightly_different_crop_of_a_busy_photo_is_grouped():
    assert groups([field(0).crop((0, 0, 317, 240)), field(0).crop((2, 0, 319, 240))]) == [0, 0]


def test_leaves_with_one_outline_and_different_spots_stay_apart():
    assert groups([leaf(seed) for seed in range(100)]) == [*range(100)]


def test_different_spots_stay_apart_on_one_busy_background():
    assert groups([leaf(seed, background=field(0)) for seed in range(20)]) == [*range(20)]


def test_one_shape_in_colours_of_equal_brightness_stays_apart():
    assert groups([leaf(0, colour) for colour in [(50, 140, 50), (170, 80, 45), (60, 110, 180)]]) == [0, 1, 2]


def test_featureless_pictures_match_only_their_exact_copies():
    flat = [Image.new("RGB", (64, 64), (90, 120, blue)) for blue in range(10)]
    ramps = [np.tile(np.linspace(0, top, 64).astype(np.uint8), (64, 1)) for top in range(245, 255)]
    pictures = flat + [Image.fromarray(ramp).convert("RGB") for ramp in ramps]
    assert groups(pictures * 2) == [*range(20)] * 2


def test_one_colour_with_different_grain_stays_apart():
    grains = np.random.default_rng(0).normal((60, 140, 60), 8, (50, 64, 64, 3)).astype(np.uint8)
    assert groups([Image.fromarray(grain) for grain in grains]) == [*range(50)]


@pytest.fixture(scope="module", params=range(3))
def borderline(request):
    """Fades between photos, in steps near the tolerance, so that groups are chains with gaps."""
    rng = np.random.default_rng(request.param)
    pictures = [
        Image.blend(draw(2 * request.param), draw(2 * request.param + 1), share).transpose(rng.integers(7))
        for draw in (field, leaf)
        for share in rng.uniform(size=9)
    ]
    found = fingerprints(pictures)
    assert 2 < len(set(group_copies(found))) < len(found)
    return found


def test_groups_are_the_components_of_matches_between_pairs(borderline):
    matches = np.zeros((len(borderline),) * 2, bool)
    for a, b in combinations(range(len(borderline)), 2):
        matches[a, b] = group_copies([borderline[a], borderline[b]])[1] == 0
    expected = connected_components(matches, directed=False)[1]
    assert np.array_equal(together(group_copies(borderline)), together(expected))


def test_order_does_not_matter(borderline):
    whole = group_copies(borderline)
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(len(borderline))
        assert np.array_equal(together(group_copies([borderline[i] for i in order])), together(whole[order]))


def test_removing_a_group_leaves_the_others_unchanged(borderline):
    whole = group_copies(borderline)
    for group in set(whole):
        kept = np.flatnonzero(whole != group)
        assert np.array_equal(together(group_copies([borderline[i] for i in kept])), together(whole[kept]))


def test_batch_sizes_do_not_matter(borderline, monkeypatch):
    whole = group_copies(borderline)
    monkeypatch.setattr(copies, "_PAIRS_AT_ONCE", 3)
    monkeypatch.setattr(copies, "_THUMBNAILS_AT_ONCE", 2)
    assert np.array_equal(group_copies(borderline), whole)


def test_near_copies_of_one_photo_take_a_linear_number_of_comparisons(monkeypatch):
    compared = []
    match = copies._match

    def counting(records, left, right):
        compared.append(len(left))
        return match(records, left, right)

    monkeypatch.setattr(copies, "_match", counting)
    pixels = np.random.default_rng(0).normal(np.asarray(field(0).resize((32, 32))), 1, (1000, 32, 32, 3))
    assert groups([Image.fromarray(one) for one in pixels.clip(0, 255).astype(np.uint8)], 32) == [0] * 1000
    assert sum(compared) < 2000


def test_real_rice_photos_agree_with_the_reference(real_data):
    with (real_data / "rice-groups.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if int(row["group"]) % 3 == 0]
    found = together(
        np.array(groups(Image.open(real_data / "rice" / r["path"]).convert("RGB") for r in rows))
    )
    reference = together(np.array([row["group"] for row in rows]))
    both = np.triu(found & reference, 1).sum()
    assert both / np.triu(found, 1).sum() >= 0.98
    assert both / np.triu(reference, 1).sum() >= 0.98
