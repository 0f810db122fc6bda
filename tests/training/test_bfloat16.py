"""Training in bfloat16 on a CPU. One without native support emulates it."""

from copy import deepcopy

import numpy as np
import torch
from torch import nn

from leafcoop.config import make_config
from leafcoop.encoders.devices import Device
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.schedule import build_schedule


def body(monkeypatch):
    monkeypatch.setattr("leafcoop.training.learner.choose_device", lambda: Device("cpu", torch.bfloat16))
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2), nn.Conv2d(4, 4, 3, 2, groups=4), nn.Conv2d(4, 4, 3, groups=4)
    )
    config = make_config(method="fedavg", recipe={"train": "all"})
    privacy = privacy_for(config, 1, one_computer=True)
    return build_schedule(
        plan_for(config, 2, 4), privacy, find_encoder(network, 32)
    ).context.learner.network.body


def test_only_strided_depthwise_layers_compute_in_float32(monkeypatch):
    layers, kinds, convolve = body(monkeypatch), [], nn.functional.conv2d

    def recorded(*arguments):
        kinds.append((output := convolve(*arguments)).dtype)
        return output

    monkeypatch.setattr(nn.functional, "conv2d", recorded)
    with torch.autocast("cpu", torch.bfloat16):
        layers(torch.rand(2, 3, 32, 32)).sum().backward()
    assert kinds == [torch.bfloat16, torch.float32, torch.bfloat16]
    assert all(np.any(layer.weight.grad.numpy()) for layer in layers)


def test_a_copy_of_such_a_layer_uses_its_own_weights(monkeypatch):
    copy = deepcopy(body(monkeypatch)[1])
    nn.init.zeros_(copy.weight)
    nn.init.ones_(copy.bias)
    assert (copy(torch.rand(1, 4, 8, 8)) == 1).all()
