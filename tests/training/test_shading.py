import numpy as np
import torch

from leafcoop.config import Recipe
from leafcoop.shade.renderer import render
from leafcoop.training.batches import Pictures

PIXELS = np.random.default_rng(0).integers(256, size=(4, 24, 32, 3), dtype=np.uint8)


def shaded(masks, training):
    recipe = Recipe(train="all", render="ground", shade_masks=masks)
    return Pictures(torch.from_numpy(PIXELS)).prepared(recipe, np.random.default_rng(1), training)


def test_a_batch_is_shaded_as_the_renderer_shades_each_photo():
    expected = [*map(render, PIXELS, np.random.default_rng(1).spawn(4))]
    found = shaded("true", training=False)
    assert np.abs(found.pixels.numpy() - [each.pixels for each in expected]).max() <= 2
    assert np.abs(found.known.mask.numpy() - [each.mask for each in expected]).max() < 1 / 255


def test_the_kind_of_mask_does_not_change_the_shade():
    true, perturbed, hybrid = (shaded(masks, training=True) for masks in ("true", "perturbed", "hybrid"))
    assert torch.equal(true.pixels, perturbed.pixels) and torch.equal(true.pixels, hybrid.pixels)
    assert hybrid.known.mask is None and not torch.equal(true.known.mask, perturbed.known.mask)
