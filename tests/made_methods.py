"""Methods whose training goes wrong in a known round."""

from dataclasses import dataclass

import numpy as np

import leafcoop
from leafcoop.federation.round import CURVE

LEARNING = {"start": "scratch", "lr": 0.1, "local_epochs": 3}


def spoil(state, changed, number, scale):
    """Update `number` ends at random weights of this scale."""
    if len(state[CURVE]) + 1 != number:
        return changed
    return {"parameters": scale * np.random.default_rng(0).normal(size=len(changed["parameters"]))}


@dataclass
class Spoilt(leafcoop.FedAvg):
    at: int
    scale: float = 1e3

    def server_step(self, state, change):
        return spoil(state, super().server_step(state, change), self.at, self.scale)


def spoil_every_method(monkeypatch, at, scale=1e3):
    step = leafcoop.FedAvg.server_step
    monkeypatch.setattr(
        leafcoop.FedAvg,
        "server_step",
        lambda self, state, change: spoil(state, step(self, state, change), at, scale),
    )
