"""Tuning an encoder from `oneshot`."""

import numpy as np
import pytest
import torch
from torch import nn

from leafcoop.config import make_config
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.schedule import build_schedule
from leafcoop.training import sgd
from leafcoop.training.batches import Batch


def context(scale=1, method="fedavg", epsilon=None, **recipe):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)))
    network[0][0].weight.data *= scale
    recipe, noise = {"train": "blocks", **recipe}, {"epsilon": epsilon, "unit": epsilon and "farm"}
    config = make_config(method=method, recipe=recipe, **noise)
    privacy = privacy_for(config, 1, one_computer=True)
    return build_schedule(plan_for(config, 2, 4), privacy, find_encoder(network, 32)).context


@pytest.mark.parametrize(
    ("settings", "moves"),
    [({}, False), ({"lr": 0.1}, False), ({"start": "scratch"}, True), ({"method": "fedbn"}, True)],
)
def test_batch_norm_keeps_the_statistics_that_the_oneshot_head_was_fitted_on(settings, moves):
    learner = context(**settings).learner
    shapes = learner.fixed_shapes(learner.plan)
    learner.load(learner.start | {name: np.zeros(shape) for name, shape in shapes.items()})
    learner.training_mode(2)
    learner(Batch(torch.full((2, 32, 32, 3), 255.0), torch.zeros(0), torch.zeros(0)))
    norm = learner.network.body[0][1]
    assert (bool(norm.running_mean.any()), norm.weight.requires_grad) == (moves, True)


def test_the_defaults_are_adams_and_leave_the_plan_as_earlier_releases_know_it():
    found = context()
    assert (found.recipe.optimiser, found.recipe.augment, found.recipe.cosine) == ("adam", True, True)
    assert found.plan.recipe.model_dump(exclude_defaults=True) == {"train": "blocks"}


@pytest.mark.parametrize(
    "settings", [{"lr": 0.01}, {"momentum": 0.9}, {"train": "all"}, {"method": "qfedavg"}, {"epsilon": 4}]
)
def test_other_runs_keep_sgd(settings):
    found = context(**settings)
    assert found.recipe == found.plan.recipe


def test_a_method_that_reads_steps_as_gradients_refuses_adam():
    with pytest.raises(LeafcoopError, match="defined for SGD"):
        context(method="qfedavg", optimiser="adam")


@pytest.mark.parametrize("scale", [1, 10])
def test_adams_rate_is_a_share_of_the_weights_size(scale):
    found = context(scale)
    weight = found.learner.network.body[0][0].weight
    before, weight.grad = weight.detach().clone(), torch.ones_like(weight)
    sgd._optimiser(found.learner, found.recipe, 0.02).step()
    assert ((before - weight).mean() / before.square().mean().sqrt()).item() == pytest.approx(0.02, rel=1e-3)
