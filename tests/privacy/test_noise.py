import numpy as np
import pytest
from scipy import stats

from leafcoop import LeafcoopError
from leafcoop.privacy import noise
from leafcoop.privacy.fixed_point import FixedPointCodec, noisy_codec


@pytest.mark.parametrize("scale", [1, 3])
def test_the_noise_has_the_discrete_gaussians_probabilities(scale, seeded_noise):
    values = np.arange(-4 * scale, 4 * scale + 1)
    drawn = noise.discrete_gaussian(scale, 300_000)
    counts, expected = (drawn[:, None] == values).sum(axis=0), np.exp(-(values**2) / (2 * scale**2))
    assert stats.chisquare(counts, expected * counts.sum() / expected.sum()).pvalue > 0.01


def test_the_largest_noise_is_gaussian_down_to_its_last_bits(seeded_noise):
    drawn = noise.discrete_gaussian(noise.MAX_SCALE, 200_000)
    assert stats.kstest(drawn / noise.MAX_SCALE, "norm").pvalue > 0.01
    assert stats.chisquare(np.bincount(drawn % 16)).pvalue > 0.01


def test_uniform_draws_have_no_bias_towards_small_values(seeded_noise):
    assert (noise._uniform(3 * 2**61, 30_000) < 2**61).mean() == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize(("multiplier", "honest"), [(0.05, 1), (1.2, 10), (3000, 3)])
def test_the_honest_farms_shares_add_up_to_the_multiplier(multiplier, honest, seeded_noise):
    codec = noisy_codec(multiplier, 20_000, honest)
    total = codec.decode(sum(codec.encode(np.full(20_000, 0.25), honest) for _ in range(honest)))
    assert (total - 0.25 * honest).std() == pytest.approx(codec.deviation(honest), rel=0.02)
    assert multiplier * (1 + 20_000**0.5 / codec.scale) <= codec.deviation(honest) < 1.02 * multiplier


@pytest.mark.parametrize("farms", [1, 3, 50])
def test_the_largest_values_that_are_accepted_sum_without_wrapping(farms):
    codec, largest = FixedPointCodec(), 2.0**34 / farms * (1 - 1e-12)
    values = np.array([largest, -largest, 1e-6])
    assert codec.decode(sum(codec.encode(values, farms) for _ in range(farms))) == pytest.approx(
        farms * values, rel=0.01
    )
    for value, cause in [(1.01 * largest, "overflow"), (-1e300, "overflow"), (np.nan, "not numbers")]:
        with pytest.raises(LeafcoopError, match=cause):
            codec.encode(np.array([0, value]), farms)
