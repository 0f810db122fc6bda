"""The segmenter by ONNX Runtime, against the same one in PyTorch."""

import made
import made_masks
import numpy as np
import pytest
import torch
from torch.nn import functional

from leafcoop.data.masks import IGNORED
from leafcoop.data.pictures import squash
from leafcoop.encoders.devices import EXACT
from leafcoop.encoders.session import open_session
from leafcoop.encoders.spec import find_encoder
from leafcoop.tasks.segmentation import closed_form
from leafcoop.tasks.segmentation.graph import segmenter_graph
from leafcoop.tasks.segmentation.head_module import Refiner
from leafcoop.tasks.segmentation.inference import segment
from leafcoop.tasks.segmentation.module import Segmenter
from leafcoop.tasks.segmentation.pixel_head import head_shapes
from leafcoop.tasks.segmentation.tiling import DIRECTIONS, SUMMARY, side_for


# A summary pads 32 features and crops 272. The side is twice 56, and no multiple of 42.
@pytest.mark.parametrize(("features", "size", "refined"), [(32, 56, False), (272, 42, True)])
def test_diagnosis_and_the_exported_graph_equal_the_module(features, size, refined, tmp_path):
    encoder, random = find_encoder(made.encoder(tmp_path, features), size), np.random.default_rng(0)
    shapes = {**head_shapes(4, features, components=3), "centre": (SUMMARY,), "directions": DIRECTIONS}
    if refined:
        shapes |= {
            f"refiner.{name}": each.shape for name, each in Refiner(4, features, 8, 3).state_dict().items()
        }
    arrays = {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    arrays |= {name: np.abs(arrays[name]) for name in arrays if name.endswith("running_var")}
    arrays["reach"] = np.array([0.7], np.float32)
    picture = np.asarray(squash(made_masks.leaf(0)[0], side_for(size)))

    expected, score = Segmenter(encoder, 4, arrays, EXACT).run(picture)
    session = open_session(segmenter_graph(encoder, arrays))
    exported = [each[0] for each in session.run(["logits", "strangeness"], {"pixels": picture[None]})]
    for logits, ood_score in (segment(encoder, arrays, picture), exported):
        np.testing.assert_allclose(logits, expected, atol=2e-4)
        assert ood_score == pytest.approx(score, rel=1e-4)


@pytest.mark.parametrize(("side", "grid"), [(64, 4), (96, 7)])
def test_a_patchs_targets_are_the_classes_shares_by_adaptive_pooling(side, grid):
    random = np.random.default_rng(0)
    mask, patches = random.integers(3, size=(side, side), dtype=np.uint8), random.random((1, 5, grid, grid))
    mask[:27, 10:] = IGNORED
    planes = torch.from_numpy(mask == np.arange(3)[:, None, None]).double()
    shares = functional.adaptive_avg_pool2d(planes, grid).flatten(1).T.numpy()
    labelled = shares.sum(axis=1) > 0.5
    assert 0 < labelled.sum() < grid**2
    features, targets = closed_form._patch_rows(closed_form._Seen(None, patches, mask, 0, 1), {}, 3)
    assert np.array_equal(features[:, :-1], patches[0].reshape(5, -1).T[labelled])
    assert targets == pytest.approx(shares[labelled] / shares[labelled].sum(axis=1, keepdims=True), abs=1e-6)
