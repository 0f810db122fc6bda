import made_masks
import numpy as np
import pytest

import leafcoop
from leafcoop.sums import normalised, pack_symmetric
from leafcoop.tasks.segmentation.familiar import familiar_from
from leafcoop.tasks.segmentation.tiling import SUMMARY


def summaries(count, spread, seed):
    """Unit vectors whose mean squared distance from their mean is about `spread`."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, SUMMARY)) * (spread / SUMMARY) ** 0.5
    rows[:, 0] += (1 - spread) ** 0.5 * random.uniform(0.8, 1.2, count)
    return normalised(rows, 0)


@pytest.mark.parametrize("count", [25, 400])
@pytest.mark.parametrize("spread", [0.1, 0.4, 0.6])
def test_however_varied_the_photos_new_ones_are_familiar_and_unrelated_pictures_are_not(count, spread):
    own = summaries(count, spread, 0)
    sums = {"summaries": own.sum(axis=0), "moments": pack_symmetric(own.T @ own)}
    found = familiar_from(sums | {"scored": np.array([count]), "log sizes": np.zeros(2)})
    new, unrelated = (
        np.square(summaries(500, each, 1) - found["centre"]).sum(axis=1) > found["reach"]
        for each in (spread, 1)
    )
    assert new.mean() < 0.03 and unrelated.mean() > 0.97


def test_a_segmenter_trained_in_rounds_on_few_photos_knows_their_looks(tmp_path):
    """Its validation fold alone has too few."""
    flags = {"encoder": "untrained:test_resnet", "size": 32, "rounds": 1, "recipe": {"train": "all"}}
    model = leafcoop.train(made_masks.farm(tmp_path / "north", 6), method="pooled", **flags).model
    assert model._stored.segmenters[0]["reach"] < 1
