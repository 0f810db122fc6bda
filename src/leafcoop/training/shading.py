"""Rendered shade for a batch of photos, as planes that any device can apply."""

from functools import cache, partial

import numpy as np

from leafcoop.config import Recipe
from leafcoop.data.stores import PixelStore
from leafcoop.shade import renderer
from leafcoop.sums import Array

PATTERNS = 1024
"""Training draws its shade from so many. To render one for each photo would take longer than a GPU's step."""
_SEED = 2
_STORE = PixelStore()


def shade_for(
    photos: int, shape: tuple[int, int], recipe: Recipe, random: np.random.Generator, training: bool
) -> Array:
    """A record for each photo. Outside training, each is rendered afresh, so no model has met it.

    `planes` are bytes: the true mask, the mask that the learner is given, the prior and the glints. `kept` is
    the share of red, green and blue that full shade leaves, and `code` the normaliser's FiLM input.
    """
    if not training:
        return np.stack([_rendered(shape, recipe, own) for own in random.spawn(photos)])
    key = shape, recipe.render, recipe.shade_masks == "perturbed"
    numbers = random.integers(PATTERNS, size=photos).tolist()
    return np.stack([_STORE.kept((*key, each), partial(_pattern, shape, recipe, each)) for each in numbers])


def _pattern(shape: tuple[int, int], recipe: Recipe, number: int) -> Array:
    return _rendered(shape, recipe, np.random.default_rng([_SEED, number]))


def _rendered(shape: tuple[int, int], recipe: Recipe, random: np.random.Generator) -> Array:
    """The mask is perturbed last, so that the kind of mask does not change the shade."""
    assert recipe.render
    shade = renderer.draw(shape, random, renderer.STYLES[recipe.render])
    given = renderer.perturbed(shade.mask, random) if recipe.shade_masks == "perturbed" else shade.mask
    planes = np.stack([255 * shade.mask, 255 * given, 255 * shade.prior, shade.glints]).round().clip(0, 255)
    return np.array((planes, shade.kept, shade.code), _record(planes.shape, len(shade.code)))


@cache
def _record(planes: tuple[int, ...], code: int) -> np.dtype:
    return np.dtype([("planes", np.uint8, planes), ("kept", np.float32, 3), ("code", np.float32, code)])
