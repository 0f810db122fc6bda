from datetime import datetime, timedelta
from math import exp

import numpy as np
import pytest
import torch

from leafcoop.shade.estimator import MaskEstimator, close_and_open, fuse, smooth_in_time
from leafcoop.shade.geometry import Conditions


@pytest.mark.parametrize(("confidence", "expected"), [(0, 0.5), (0.2, 0.75), (0.8, 0.9)])
def test_fusion_weighs_by_confidence(confidence, expected):
    fused = fuse(torch.ones(1, 8, 8), torch.tensor([confidence]), torch.full((1, 8, 8), 0.5))
    assert torch.allclose(fused, torch.tensor(expected))


def test_smoothing_removes_holes_and_specks_and_keeps_a_penumbra():
    ramp = ((torch.arange(30) - 12) / 6).clamp(0, 1).repeat(1, 12, 1)
    flawed = ramp.clone()
    flawed[0, 5, 4], flawed[0, 5, 24] = 1, 0
    assert torch.equal(close_and_open(flawed), ramp)


@pytest.mark.parametrize(("seconds", "expected"), [(0, 0.5), (2, 0.5 / np.e), (600, 0)])
def test_an_earlier_frame_fades(seconds, expected):
    assert smooth_in_time(torch.zeros(1), torch.ones(1), seconds).item() == pytest.approx(expected)


def test_a_photo_wholly_in_shade_takes_the_prior_and_is_not_divided_by_it():
    pixels, start, estimator = np.full((48, 48, 3), 60, np.uint8), datetime(2024, 6, 1, 12), MaskEstimator()

    def frame(prior, seconds):
        time = start + timedelta(seconds=seconds)
        return estimator.estimate(pixels, Conditions(np.full((48, 48), prior, np.float32), np.zeros(8), time))

    first = frame(1, seconds=0)
    assert (first.mask.min(), first.confidence) == (1, 0)
    assert np.array_equal(first.corrected(pixels), pixels)
    assert frame(0, seconds=4).mask.mean() == pytest.approx(0.5 * exp(-2))
