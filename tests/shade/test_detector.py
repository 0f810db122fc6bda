from dataclasses import replace
from itertools import product

import numpy as np
import onnxruntime
import pytest
import torch
from made_shade import foliage, iou

from leafcoop.data.folders import find_photos
from leafcoop.data.stores import PixelStore
from leafcoop.shade import detector, frames
from leafcoop.shade.denoising import denoised
from leafcoop.shade.detector import ShadeDetector
from leafcoop.shade.edges import viterbi
from leafcoop.shade.refinement import refine
from leafcoop.shade.renderer import GROUND, render
from leafcoop.shade.versions import FIRST, LATEST, SETTINGS


def unshade(*photos, version=LATEST):
    return [part.numpy() for part in ShadeDetector(version)(torch.tensor(np.stack(photos)))]


def shaded_foliage(seed, shape=(224, 224), **ranges):
    return render(foliage(seed, shape), np.random.default_rng(seed), replace(GROUND, **ranges))


@pytest.mark.parametrize(
    ("shape", "ranges"),
    [
        ((48, 48), {}),
        ((97, 97), {"blue": (0.4, 0.4)}),
        ((224, 224), {"view": (24, 24), "penumbra": (0.006, 0.006)}),
        ((224, 224), {"camera_tilt": (20, 20), "blue": (-0.2, -0.2)}),
        ((150, 200), {}),
        ((1024, 1024), {}),
    ],
)
def test_strips_are_found_and_removed(shape, ranges):
    seed = sum(shape) + len(ranges)
    clear, shaded = foliage(seed, shape).astype(float), shaded_foliage(seed, shape, **ranges)
    (corrected,), (mask,), (confidence,) = unshade(shaded.pixels)
    assert confidence > 0.5
    assert iou(mask, shaded.mask) > 0.85
    assert np.abs(corrected - clear).mean() < np.abs(shaded.pixels - clear).mean() / 5


def striped(seed, pitch, ramp):
    """Not by the renderer: wavy strips whose penumbra is a straight ramp in linear light."""
    down, right = np.indices((224, 224))
    across = 0.9 * right + 0.436 * down + 1.5 * np.sin(down / 25)
    mask = (0.5 + (0.2 * pitch - np.abs(across % pitch - pitch / 2)) / ramp).clip(0, 1)
    light = (1 - 0.93 * mask) ** (1 / 2.2)
    return (foliage(seed) * light[..., None] + 0.5).astype(np.uint8)


@pytest.mark.parametrize(("pitch", "ramp"), [(22, 1.5), (40, 2), (60, 5)])
def test_sharp_strips_leave_no_lines(pitch, ramp):
    clear, shaded = foliage(pitch).astype(float), striped(pitch, pitch, ramp)
    first, latest = (np.abs(unshade(shaded, version=each)[0][0] - clear) for each in (FIRST, LATEST))
    assert np.quantile(latest, 0.98) < np.quantile(first, 0.98) / 2
    assert latest.mean() < 3


def test_denoising_keeps_a_small_lesion_in_deep_shade():
    clear = np.full((3, 32, 32), 120.0)
    clear[:, 15:17, 15:17] = 70
    noisy = torch.tensor(clear + np.random.default_rng(0).normal(0, 3, clear.shape)).float()[None]
    found = denoised(noisy, torch.full_like(noisy, 0.15))[0].numpy()
    assert found[:, 15:17, 15:17].mean() == pytest.approx(70, abs=4)
    assert found[:, :10].std() < 2
    assert torch.equal(denoised(noisy, torch.ones_like(noisy)), noisy)


@pytest.mark.parametrize("side", [8, 33, 64])
def test_refining_any_picture_gives_numbers(side):
    """An exported graph refines every photo, and only then multiplies by whether it has strips."""
    noise = np.random.default_rng(side).integers(0, 256, (side, side, 3))
    bars = np.indices(noise.shape)[1] // 3 % 2 * 255
    pixels = torch.tensor(np.stack([noise, 0 * noise, 0 * noise + 255, bars, noise // 250 * 255])).float()
    frame, fit = detector._fit_strips(frames.downsample(pixels), SETTINGS[LATEST])
    assert all(
        each.isfinite().all()
        for each in refine(pixels, frame.angle, fit.strips, (-fit.strips.depth).exp().repeat(1, 3, 1, 1))
    )


def test_photos_without_shade_are_untouched():
    down, right = np.indices((128, 128))
    lesions, blade, border = foliage(1, (128, 128)), foliage(2, (128, 128)), foliage(3, (128, 128))
    lesions[(np.hypot(down - 40, right - 50) < 22) | (np.hypot(down - 95, right - 90) < 12)] //= 4
    blade[np.abs(down - 50 - right / 5) > 22] = 235
    border[:10] = border[-10:] = 0
    noise = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    photos = [foliage(0, (128, 128)), lesions, blade, border, noise, 0 * noise, 0 * noise + 255]
    corrected, masks, confidence = unshade(*photos)
    assert np.array_equal(corrected, photos)
    assert not masks.any()
    assert not confidence.any()


def test_a_straight_leaf_on_black_is_untouched():
    down, right = np.indices((224, 224))
    photo = foliage(0)
    photo[np.abs(down - 100 - right / 12) > 70] //= 14
    assert np.array_equal(unshade(photo)[0][0], photo)


def test_a_lesion_in_shade_stays_as_dark_beside_its_leaf():
    clear = foliage(0)
    down, right = np.unravel_index(shaded_foliage(0).mask[30:-30, 30:-30].argmax(), (164, 164))
    lesion = np.hypot(*(np.indices((224, 224)) - np.array([down + 30, right + 30])[:, None, None])) < 10
    clear[lesion] = (60, 40, 25)
    corrected = unshade(render(clear, np.random.default_rng(0)).pixels)[0][0]
    assert corrected[lesion].mean(0) == pytest.approx([60, 40, 25], rel=0.2)


def test_a_shadow_of_another_shape_is_marked_and_left():
    down, right = np.indices((128, 128))
    shadow = (np.hypot(down - 50, right - 60) < 30) | ((np.abs(right - 60) < 12) & (down > 50))
    photo = np.where(shadow[..., None], foliage(0, (128, 128)) // 3, foliage(0, (128, 128)))
    (corrected,), (mask,), (confidence,) = unshade(photo)
    assert confidence > 0
    assert iou(mask, shadow) > 0.85
    assert np.array_equal(corrected, photo)


def test_dark_specks_are_no_part_of_a_shadow():
    down, right = np.indices((128, 128))
    shadow = np.hypot(down - 110, right - 40) < 42
    specks = (down % 24 < 7) & (right % 24 < 7) & (right > 90)
    photo = np.where((shadow | specks)[..., None], foliage(0, (128, 128)) // 3, foliage(0, (128, 128)))
    mask = unshade(photo)[1][0]
    assert iou(mask, shadow) > 0.9
    assert mask[specks].max() < 0.1


def test_a_result_depends_on_the_photo_alone():
    photo, other = shaded_foliage(1, (64, 64)).pixels, shaded_foliage(2, (64, 64)).pixels
    alone = unshade(photo)[0][0]
    assert np.allclose(unshade(other, photo)[0][1], alone, atol=0.05)
    clear = foliage(3, (64, 64))
    assert np.array_equal(unshade(clear, photo)[0][0], clear)
    with torch.autocast("cpu", torch.bfloat16):
        assert np.array_equal(unshade(photo)[0][0], alone)
    assert not ShadeDetector().state_dict()


def test_the_chosen_edges_are_the_best_that_alternate():
    random = np.random.default_rng(0)
    gains, signs = random.normal(0.3, 1, (100, 6)), random.choice([-1.0, 1.0], (100, 6))
    chosen = np.diff(viterbi(torch.tensor(gains).float(), torch.tensor(signs).float()).numpy())
    every = np.diff(list(product((0, 1), repeat=7)))
    for gain, sign, steps in zip(gains, signs, chosen, strict=True):
        allowed = every[(every * sign >= 0).all(1)]
        assert steps.tolist() == allowed[(np.abs(allowed) @ gain).argmax()].tolist()


@pytest.mark.filterwarnings("ignore")
def test_onnx_runtime_gives_the_same(tmp_path):
    """By the tracing exporter, which takes a tenth of the time that `leafcoop export`'s does."""
    photos = [shaded_foliage(3, (64, 64)).pixels, foliage(4, (64, 64))]
    blank = (torch.zeros(1, 64, 64, 3),)
    torch.onnx.export(
        ShadeDetector(), blank, tmp_path / "a.onnx", input_names=["in"], opset_version=18, dynamo=False
    )
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for photo in photos:
        exported = session.run(None, {"in": photo[None].astype(np.float32)})
        for found, expected in zip(exported, unshade(photo), strict=True):
            assert np.allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_real_leaves(real_data):
    clear = PixelStore().of(find_photos([real_data / "plantdoc/test"])[::12], 224)
    shaded = [render(photo, np.random.default_rng(seed)) for seed, photo in enumerate(clear)]
    masks = unshade(*(each.pixels for each in shaded))[1]
    assert np.mean([iou(mask, each.mask) for mask, each in zip(masks, shaded, strict=True)]) >= 0.8
    coffee = PixelStore().of(find_photos([real_data / "coffee/val/images"])[::3], 224)
    assert np.array_equal(unshade(*coffee)[0], coffee)
