"""Encoders given as Python objects."""

import made
import made_masks
import numpy as np
import pytest
import torch

import leafcoop
from leafcoop import LeafcoopError


def mean_colour(pixels):
    return pixels.mean(axis=(1, 2))


def network(seed=0, pooled=False):
    torch.manual_seed(seed)
    layers = [torch.nn.Conv2d(3, 8, 3, stride=4), torch.nn.ReLU(), torch.nn.Conv2d(8, 8, 1)]
    return torch.nn.Sequential(
        *layers, *([torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()] if pooled else [])
    )


class Counting(leafcoop.EncoderRuntime):
    identity = "mean colour 1"
    batch_size = 4
    seen = 0

    def __call__(self, pixels):
        self.seen += len(pixels)
        return mean_colour(pixels)


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: mean_colour, lambda pixels: pixels.max(axis=(1, 2))),
        (network, network(seed=1)),
        (lambda: network(pooled=True), mean_colour),
    ],
    ids=["function", "feature map", "vector"],
)
def test_a_model_needs_its_own_encoder_again(make, other, farms, tmp_path):
    out, new = tmp_path / "model", made.farm(tmp_path / "new", ["rust", "healthy", "mildew"], 3)
    trained = leafcoop.train(farms, encoder=make(), size=32, out=out).model
    model = leafcoop.load(out, encoder=make())
    assert model.diagnose(new) == trained.diagnose(new)
    assert model.evaluate(new).accuracy == model.adapt(farms[0]).model.evaluate(new).accuracy == 1
    with pytest.raises(LeafcoopError, match="give that encoder again"):
        leafcoop.load(out).diagnose(new)
    with pytest.raises(LeafcoopError, match="is not the encoder of this model"):
        leafcoop.load(out, encoder=other)


@pytest.mark.parametrize("cached", [True, False])
def test_features_are_cached_only_under_an_identity(cached, farms):
    runtime = Counting()
    runtime.identity = runtime.identity if cached else None
    leafcoop.train(farms, encoder=runtime, size=32)
    runtime.seen = 0
    leafcoop.train(farms, encoder=runtime, size=32)
    assert (runtime.seen < 72) == cached


def test_a_module_is_tuned_in_a_copy_and_exported(farms, tmp_path, monkeypatch):
    monkeypatch.setattr("leafcoop.export.page.files.engine_files", lambda: {"ort.js": b"", "ort.wasm": b""})
    given, recipe = network(), {"train": "blocks", "blocks": 1, "start": "scratch", "lr": 0.1}
    leafcoop.train(
        farms, encoder=given, size=32, method="fedavg", rounds=2, recipe=recipe, out=tmp_path / "m"
    )
    assert torch.equal(given[2].weight, network()[2].weight)
    model = leafcoop.load(tmp_path / "m", encoder=given)
    assert not np.allclose(model.card.encoder.tuning.tensors["2.weight"], given[2].weight.detach())
    exported = leafcoop.load_exported(model.export(tmp_path / "site").model)
    ours, theirs = (
        each.diagnose(farms[0], out=tmp_path / "maps", heat_maps=True) for each in (model, exported)
    )
    assert [each.label for each in ours] == [each.label for each in theirs]


def test_a_feature_map_segments_and_a_vector_is_refused(tmp_path):
    farm = made_masks.farm(tmp_path / "north", 10)
    assert leafcoop.train(farm, encoder=network(), size=32).findings.masks.miou > 0.6
    with pytest.raises(LeafcoopError, match="takes a feature map"):
        leafcoop.train(farm, encoder=network(pooled=True), size=32)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"encoder": lambda pixels: pixels}, "must give a row of two or more finite numbers"),
        ({"encoder": lambda pixels: mean_colour(pixels) * np.nan}, "must give a row"),
        ({"encoder": mean_colour, "shade": True}, "takes a PyTorch module"),
        ({"encoder": mean_colour, "method": "fedavg", "recipe": {"train": "all"}}, "give a PyTorch module"),
    ],
)
def test_what_a_function_cannot_do_is_refused(flags, cause, farms):
    with pytest.raises(LeafcoopError, match=cause):
        leafcoop.train(farms, size=32, **flags)
