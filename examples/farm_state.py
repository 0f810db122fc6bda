"""SCAFFOLD (Karimireddy et al. 2020): control variates at the hub and at each farm correct the farms' drift.

Run it with `python examples/farm_state.py`. It shows what a farm keeps between rounds, and further arrays
each way. This is the paper's option II, with every farm in every round.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import leafcoop


def control_change(update):
    mean_gradient = -update.change / (max(update.steps, 1) * update.rate)
    return mean_gradient - update.received["control"]


class Scaffold(leafcoop.FedAvg):
    """FedAvg with control variates."""

    def extra_reads(self, context):
        return {"control": context.vectors["parameters"]}

    def extra_shapes(self, context):
        return {"control change": context.vectors["parameters"]}

    def penalty(self, context, examples, received):
        weights = context.learner.shared_parameters
        correction = torch.tensor(received["control"] - received.get("own.control", 0)).to(weights[0])
        return lambda batch, output: correction @ torch.cat([weight.flatten() for weight in weights])

    def extra_upload(self, context, update):
        return {"control change": control_change(update)}

    def remember(self, update):
        return {"control": update.received.get("own.control", 0) + control_change(update)}

    def aggregate(self, context, state, total):
        control = state["control"] + total["control change"] / state["farms"]
        return {**super().aggregate(context, state, total), "control": control.astype(np.float32)}


def main(encoder=None):
    with tempfile.TemporaryDirectory() as folder:
        farms, labels = leafcoop.draw_farms(Path(folder))
        # Each farm lacks a class, so many local steps take it far from the others.
        recipe = {"start": "scratch", "local_steps": 50, "lr": 0.2}
        settings = {"labels": labels, "encoder": encoder, "rounds": 5, "recipe": recipe}
        for method in ("fedavg", Scaffold()):
            found = leafcoop.train(farms, method=method, **settings).findings
            print(f"{found.method}: accuracy {found.shared.accuracy:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])  # an encoder's name or folder, if not the default
