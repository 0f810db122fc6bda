from itertools import product

import pytest
import torch

from leafcoop.encoders.adsnn import Attention, AugmentedConvolution, build


@pytest.mark.parametrize("side", [4, 2])
def test_attention_equals_a_loop_over_pairs_of_positions(side):
    torch.manual_seed(0)
    heads, depth, reach = 2, 3, side - 1
    attention, x = Attention(5, heads, depth, side).double(), torch.randn(2, 5, 3, 4).double()
    queries, keys, values = attention.qkv(x).unflatten(1, (3, heads, depth)).unbind(1)
    places = list(product(range(3), range(4)))
    expected = torch.zeros(2, heads, depth, 3, 4).double()
    for photo, head, (y, u) in product(range(2), range(heads), places):
        logits = [
            queries[photo, head, :, y, u]
            @ (
                keys[photo, head, :, v, w]
                + attention.down[max(-reach, min(reach, v - y)) + reach]
                + attention.across[max(-reach, min(reach, w - u)) + reach]
            )
            / depth**0.5
            for v, w in places
        ]
        for share, (v, w) in zip(torch.stack(logits).softmax(0), places, strict=True):
            expected[photo, head, :, y, u] += share * values[photo, head, :, v, w]
    torch.testing.assert_close(attention(x), attention.mix(expected.flatten(1, 2)))


def test_attention_takes_its_share_of_the_channels_after_the_convolutions():
    layer, x = AugmentedConvolution(32, 0.25, 4, 3), torch.randn(2, 32, 3, 3)
    torch.testing.assert_close(layer(x)[:, :24], layer.convolution(x))
    torch.testing.assert_close(layer(x)[:, 24:], layer.attention(x))


@pytest.mark.parametrize(("size", "side"), [(32, 1), (50, 2)])
def test_every_weight_learns_in_channels_last(size, side):
    network = build(size, width=0.25, depth=1).to(memory_format=torch.channels_last)
    features = network.forward_features(torch.randn(3, 3, size, size).to(memory_format=torch.channels_last))
    pooled = network.forward_head(features, pre_logits=True)
    assert features.shape == (3, 256, side, side)
    assert pooled.shape == (3, network.num_features)
    pooled.square().sum().backward()
    assert all(each.grad.any() for each in network.parameters())


def test_the_stack_without_attention_has_mobilenets_published_size():
    network = build(224)
    del network.blocks[-3]
    assert sum(each.numel() for each in network.parameters()) == 3_206_976


@pytest.mark.parametrize(
    "settings", [{"colour": 1}, {"width": 0}, {"width": float("nan")}, {"heads": 2.5}, {"size": 31}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match="adsnn-bo"):
        build(**{"size": 64} | settings)
