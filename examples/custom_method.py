"""FedAvgM (Hsu et al. 2019): FedAvg with momentum at the hub.

Run it with `python examples/custom_method.py`. Secure aggregation, noise, checkpoints and the report come
from leafcoop. To run it between computers, install this folder: see docs/extending.md.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import leafcoop


@dataclass
class FedAvgM(leafcoop.FedAvg):
    """FedAvg with momentum at the hub."""

    beta: float = 0.9

    def server_step(self, state, change):
        velocity = self.beta * state.get("velocity", 0) + change
        return {"parameters": state["parameters"] + velocity, "velocity": velocity}


def main(encoder=None):
    with tempfile.TemporaryDirectory() as folder:
        farms, labels = leafcoop.draw_farms(Path(folder))
        settings = {"labels": labels, "encoder": encoder, "rounds": 10, "recipe": {"start": "scratch"}}

        for method in ("fedavg", FedAvgM()):
            found = leafcoop.train(farms, method=method, **settings).findings
            print(f"{found.method}: loss {found.curve[-1].loss:.3f}, accuracy {found.shared.accuracy:.0%}")

        # Three farms are far too few to hide one in, so this model is poor. Its guarantee holds.
        private = leafcoop.train(farms, method=FedAvgM(), epsilon=8, unit="farm", **settings).findings.privacy
        print(f"With noise: epsilon {private.epsilon:g} for each {private.unit}, masked: {private.masked}")


if __name__ == "__main__":
    main(*sys.argv[1:])  # an encoder's name or folder, if not the default
