from dataclasses import replace
from itertools import product

import numpy as np
import onnxruntime
import pytest
import torch
from made_shade import foliage, iou

from leafcoop.data.folders import find_photos
from leafcoop.data.stores import PixelStore
from leafcoop.shade.detector import ShadeDetector
from leafcoop.shade.edges import viterbi
from leafcoop.shade.renderer import GROUND, render


def unshade(*photos):
    return [part.numpy() for part in ShadeDetector()(torch.tensor(np.stack(photos)))]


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


def test_a_result_depends_on_the_photo_alone():
    photo, other = shaded_foliage(1, (64, 64)).pixels, shaded_foliage(2, (64, 64)).pixels
    alone = unshade(photo)[0][0]
    assert np.allclose(unshade(other, photo)[0][1], alone, atol=0.05)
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
