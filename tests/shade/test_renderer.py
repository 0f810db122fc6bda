from dataclasses import replace
from datetime import UTC

import numpy as np
import pytest
from made_shade import iou

from leafcoop.data.site import Camera, Rows, Site
from leafcoop.shade.geometry import Sun, cast
from leafcoop.shade.renderer import AERIAL, GROUND, perturbed, render

GREY = np.full((96, 128, 3), 200, np.uint8)


def drawn(seed=0, **ranges):
    return render(GREY, np.random.default_rng(seed), replace(GROUND, **ranges))


@pytest.mark.parametrize(("style", "area"), [(GROUND, 0.35), (AERIAL, 0.45)])
def test_the_mean_shaded_area_is_the_target(style, area):
    random = np.random.default_rng(0)
    areas = [render(GREY[:32, :32], random, style).mask.mean() for _ in range(300)]
    assert np.mean(areas) == pytest.approx(area, abs=0.02)


def test_the_seed_decides_the_shade():
    assert all(map(np.array_equal, drawn(1), drawn(1)))
    assert iou(drawn(1).mask, drawn(2).mask) < 0.8


def test_shade_darkens_and_light_stays():
    shaded = drawn(attenuation=(0.75, 0.75), glints=(0, 0))
    assert np.abs(shaded.pixels - 200 * (1 - 0.75 * shaded.mask[..., None])).max() <= 0.51
    assert (shaded.pixels.min(), shaded.pixels.max()) == (50, 200)


def test_skylight_is_blue_and_glints_are_only_in_the_light():
    shaded = drawn(attenuation=(0.5, 0.5), blue=(0.4, 0.4), glints=(0.1, 0.1))
    assert np.unique(shaded.pixels[shaded.mask > 0.9999], axis=0).tolist() == [[82, 100, 122]]
    assert 205 < shaded.pixels.max() <= 226


def test_a_site_and_a_sun_fix_the_strips_and_warp_bends_them():
    site, sun = Site(0, 0, UTC, Rows(2, 5, 2, 30, 180), Camera(5, 0, 0, 90)), Sun(45, 180)
    straight, bent = (
        render(GREY, np.random.default_rng(0), replace(GROUND, warp=(warp, warp)), site, sun)
        for warp in (0, 0.02)
    )
    assert iou(straight.mask, cast(site.rows, sun, site.camera, (96, 128), 0)) > 0.99
    assert np.ptp(straight.mask, axis=1).max() < 0.001 < 0.3 < np.ptp(bent.mask, axis=1).max()
    assert 0.6 < iou(bent.prior, bent.mask) < 0.99


@pytest.mark.parametrize("shape", [(1, 1), (3, 1500)])
def test_any_shape_is_shaded(shape):
    shaded = render(np.full((*shape, 3), 200, np.uint8), np.random.default_rng(0))
    assert shaded.pixels.shape[:2] == shaded.mask.shape == shaded.prior.shape == shape
    assert 0 <= shaded.mask.min() <= shaded.mask.max() <= 1


def test_a_perturbed_mask_has_moved_edges_and_holes():
    mask = drawn().mask
    poor = perturbed(mask, np.random.default_rng(0))
    assert 0.5 < iou(poor, mask) < 0.9
    assert ((poor > 0.5) & (mask < 0.5)).any()
    holes = perturbed(np.ones_like(mask), np.random.default_rng(0)) < 0.5
    assert holes.mean() == pytest.approx(0.1, abs=0.01)
