from random import Random

import pytest
from PIL import Image, ImageEnhance, ImageFilter

from leafcoop.data.quality import measure
from leafcoop.demo.leaves import CLASSES, draw_leaf


def flaws(picture):
    quality = measure(picture)
    return [flaw for flaw in ("dark", "blurred") if getattr(quality, flaw)]


@pytest.mark.parametrize("label", CLASSES)
def test_dark_and_blurred_photos_are_told_from_good_ones(label):
    leaf = draw_leaf(label, (150, 130, 100), Random(0))
    assert flaws(leaf) == flaws(leaf.resize((1200, 900))) == []
    assert flaws(ImageEnhance.Brightness(leaf).enhance(0.2)) == ["dark"]
    for radius in (3, 8, 20):
        assert flaws(leaf.filter(ImageFilter.GaussianBlur(radius))) == ["blurred"]


def test_black_cloth_low_contrast_and_a_soft_background_are_no_flaws():
    leaf = draw_leaf("rust", (5, 5, 5), Random(1))
    soft = leaf.filter(ImageFilter.GaussianBlur(6))
    soft.paste(leaf.crop((80, 80, 150, 150)), (80, 80))
    assert flaws(leaf) == flaws(ImageEnhance.Contrast(leaf).enhance(0.4)) == flaws(soft) == []


def test_a_blank_picture_is_flawed():
    assert flaws(Image.new("RGB", (1, 1), "white")) == ["blurred"]
    assert flaws(Image.new("RGB", (300, 200))) == ["dark"]
