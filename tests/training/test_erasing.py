import numpy as np
import torch

from leafcoop.config import Recipe
from leafcoop.training.batches import Pictures


def test_about_half_of_the_training_photos_lose_one_rectangle():
    pictures, random = Pictures(torch.zeros((200, 20, 40, 3), dtype=torch.uint8)), np.random.default_rng(0)
    recipe = Recipe(train="all", erase=True)
    lost = pictures.prepared(recipe, random, training=True).pixels[..., 0] > 0
    heights, widths = lost.any(dim=2).sum(dim=1), lost.any(dim=1).sum(dim=1)
    assert (lost.sum(dim=(1, 2)) == heights * widths).all()
    assert set(heights.tolist()) == {0, *range(3, 11)}
    assert 80 < heights.count_nonzero() < 120
    assert not pictures.pixels.any()
    assert not pictures.prepared(recipe, random, training=False).pixels.any()
