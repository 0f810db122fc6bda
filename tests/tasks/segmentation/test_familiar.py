import made_masks
import numpy as np
import pytest

import leafcoop
from leafcoop.sums import normalised, pack_symmetric
from leafcoop.tasks.segmentation.familiar import familiar_from
from leafcoop.tasks.segmentation.tiling import SUMMARY, directions_of


def summaries(count, spread, seed):
    """Unit vectors whose mean squared distance from their mean is about `spread`."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, SUMMARY)) * (spread / SUMMARY) ** 0.5
    rows[:, 0] += (1 - spread) ** 0.5 * random.uniform(0.8, 1.2, count)
    return normalised(rows, 0)


def kept_of(own):
    sums = {"summaries": own.sum(axis=0), "moments": pack_symmetric(own.T @ own)}
    return familiar_from(sums | {"scored": np.array([len(own)]), "log sizes": np.zeros(2)})


def share_unfamiliar(own, new):
    found = kept_of(own)
    offsets = new - found["centre"]
    distances = np.square(offsets).sum(axis=1) - np.square(offsets @ directions_of(found).T).sum(axis=1)
    return (distances > found["reach"]).mean()


@pytest.mark.parametrize("count", [25, 400])
@pytest.mark.parametrize("spread", [0.1, 0.4, 0.6])
def test_however_varied_the_photos_new_ones_are_familiar_and_unrelated_pictures_are_not(count, spread):
    own = summaries(count, spread, 0)
    assert share_unfamiliar(own, summaries(500, spread, 1)) < 0.03
    assert share_unfamiliar(own, summaries(500, 1, 1)) > 0.97


@pytest.mark.parametrize("others", [10, 90])
def test_a_farm_with_a_look_of_its_own_is_familiar_and_lets_in_nothing_else(others):
    own = np.vstack([summaries(90, 0.15, 0), np.roll(summaries(others, 0.15, 1), 1, axis=1)])
    assert share_unfamiliar(own, np.roll(summaries(500, 0.15, 2), 1, axis=1)) == 0
    assert share_unfamiliar(own, summaries(500, 1, 2)) == 1


@pytest.mark.parametrize("count", [7, 12, 24])
@pytest.mark.parametrize(("others", "kept"), [(1, False), (2, False), (5, True)])
def test_no_direction_points_at_one_or_two_photos_that_are_unlike_the_rest(count, others, kept):
    own = np.vstack([summaries(count, 0.05, 0), np.roll(summaries(others, 0.05, 1), 1, axis=1)])
    assert directions_of(kept_of(own)).any() == kept


def test_a_segmenter_trained_in_rounds_on_few_photos_knows_their_looks(tmp_path):
    """Its validation fold alone has too few."""
    flags = {"encoder": "untrained:test_resnet", "size": 32, "rounds": 1, "recipe": {"train": "all"}}
    model = leafcoop.train(made_masks.farm(tmp_path / "north", 6), method="pooled", **flags).model
    assert model._stored.segmenters[0]["reach"] < 1
    assert "keep the mean features" in model.card.privacy.guarantee[-1]


@pytest.mark.parametrize("method", ["oneshot", "alone"])
def test_the_statement_says_once_what_a_segmenter_keeps_and_claims_no_sums(tmp_path, method):
    farms = [made_masks.farm(tmp_path / name, 3) for name in ("north", "south")]
    model = leafcoop.train(farms, method=method, encoder="untrained:test_resnet", size=32).model
    said = " ".join(model.card.privacy.guarantee)
    assert said.count("keep the mean features") == 1
    assert "holds exact sums" not in said
