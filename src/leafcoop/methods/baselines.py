"""What a federation is compared with: all photos in one place, and each farm by itself."""

from typing import TYPE_CHECKING

from leafcoop.config import Recipe, TrainConfig
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import Context
from leafcoop.federation.round import Round
from leafcoop.methods import Method
from leafcoop.methods.fedavg import FedAvg
from leafcoop.methods.oneshot import OneShot

if TYPE_CHECKING:
    from leafcoop.federation.simulation import Simulation
    from leafcoop.model.card import SavedModel
    from leafcoop.report.findings import Findings


class _Baseline(Method):
    baseline = True

    def solver(self, config: TrainConfig) -> Method:
        """In closed form, unless it is told how to train."""
        return FedAvg() if config.rounds or config.recipe != Recipe() else OneShot()

    def rounds(self, context: Context) -> list[Round]:
        raise LeafcoopError(f"--method {self.name} is a baseline for one computer. Use `leafcoop train`.")


class Pooled(_Baseline):
    """A baseline on one computer: all farms' photos together."""

    hands_over_photos = True

    def simulate(self, simulation: "Simulation") -> tuple["SavedModel", "Findings"]:
        return simulation.run(pooled=True)


class Alone(_Baseline):
    """A baseline on one computer: a diagnoser for each farm, from its own photos."""

    def simulate(self, simulation: "Simulation") -> tuple["SavedModel", "Findings"]:
        return simulation.run_alone()
