"""Ten farms out of one public set. All copies of a photograph go to the same farm."""

import re
from collections.abc import Sequence

import numpy as np

from leafcoop.data.examples import Examples
from leafcoop.studies.agrivolt.presets import FARMS
from leafcoop.sums import Array

_BORDER = 3


def farm_numbers(photos: str, everyone: Examples, classes: Sequence[str]) -> Array:
    """For each file."""
    _, first, photograph = np.unique(everyone.photographs, return_index=True, return_inverse=True)
    one_each = everyone[first]
    if photos == "plantvillage":
        return _by_crop(one_each, classes)[photograph]
    return (_by_background(one_each) if photos == "plantdoc" else _by_field(one_each))[photograph]


def _by_crop(examples: Examples, classes: Sequence[str]) -> Array:
    """Farms favour some crops. A crop at one farm alone could not be learnt once that farm is left out."""
    random, farms = np.random.default_rng(0), np.zeros(len(examples), np.int64)
    crops = np.array([re.split(r"[\W_]", name.casefold())[0] for name in classes])[examples.labels]
    for crop in np.unique(crops):
        shares = random.dirichlet(np.full(FARMS, 0.5))
        farms[crops == crop] = random.choice(FARMS, np.count_nonzero(crops == crop), p=shares)
    farms[random.permutation(len(farms))[:FARMS]] = np.arange(FARMS)
    return farms


def _by_background(examples: Examples) -> Array:
    """The set records no source. Photos are halved by how busy their borders are, then cut by brightness."""
    pixels = examples.pixels.of(examples.paths, 32).mean(axis=3)
    border = np.pad(np.zeros((32 - 2 * _BORDER,) * 2, bool), _BORDER, constant_values=True)
    busy = _in_equal_parts(pixels[:, border].std(axis=1), 2)
    return _in_equal_parts(pixels[:, border].mean(axis=1) + 256 * busy, FARMS)


def _by_field(examples: Examples) -> Array:
    """Agriculture-Vision names a tile `field_position`. Other sets are cut in the order of their names."""
    fields, field = np.unique([path.stem.partition("_")[0] for path in examples.paths], return_inverse=True)
    if len(fields) < FARMS:
        return _in_equal_parts(np.arange(len(examples)), FARMS)
    return _in_equal_parts(np.arange(len(fields)), FARMS)[field]


def _in_equal_parts(values: Array, parts: int) -> Array:
    return np.argsort(np.argsort(values, kind="stable")) * parts // len(values)
