"""Which cells a preset runs, at what size, and in what order."""

from dataclasses import dataclass
from typing import NamedTuple

from leafcoop.studies.rice.splits import SPLITS, Split

MODELS = {"frozen": "Frozen encoder", "mobilenetv2": "MobileNetV2", "adsnn-bo": "ADSNN-BO"}
NETWORKS = {"mobilenetv2": "untrained:mobilenetv2_100", "adsnn-bo": "untrained:adsnn-bo"}

FEDERATED = ("fedavg", "qfedavg", "lf-fedavg", "pt-fedavg-10", "pt-fedavg-30", "pt-fedavg-50")
"""The paper's methods. The number is the percentage of photos that is handed over."""
METHODS = ("oneshot", *FEDERATED, "fedprox", "fedbn", "moon", "pooled", "alone")
LARGE_ONLY = "-large-only"
"""Ends the name of a method that trains on the two largest farms and is scored on the others."""

_ON_FROZEN = [("frozen", method) for method in (*METHODS, "oneshot" + LARGE_ONLY, "pooled" + LARGE_ONLY)]
_MAIN = [
    ("mobilenetv2", "fedavg"),
    ("adsnn-bo", "fedavg"),
    ("adsnn-bo", "pt-fedavg-50"),
    ("mobilenetv2", "pooled"),
    ("mobilenetv2", "pooled" + LARGE_ONLY),
]
_OTHERS = [(model, method) for method in FEDERATED for model in NETWORKS if (model, method) not in _MAIN]


class Experiment(NamedTuple):
    model: str
    method: str
    split: Split
    fold: int

    @property
    def name(self) -> str:
        return f"{self.model}.{self.method}.by-{self.split}.fold{self.fold + 1}"


@dataclass(frozen=True)
class Settings:
    rounds: int
    folds: int
    """How many of the five are run."""
    lr: float | None
    """None has it searched for."""
    trials: int
    """Of each search: for a learning rate that is not given, and for ADSNN-BO's settings."""
    size: int | None = None


@dataclass(frozen=True)
class Preset:
    frozen: Settings
    networks: Settings
    runs: list[tuple[str, str]]
    """Models and methods, the most important first."""

    def settings(self, model: str) -> Settings:
        return self.frozen if model == "frozen" else self.networks

    def experiments(self) -> list[Experiment]:
        return [
            Experiment(model, method, split, fold)
            for model, method in self.runs
            for fold in range(self.settings(model).folds)
            for split in SPLITS
        ]


PRESETS = {
    "quick": Preset(
        frozen=Settings(rounds=2, folds=1, lr=None, trials=2),
        networks=Settings(rounds=1, folds=1, lr=0.01, trials=1, size=32),
        runs=_ON_FROZEN + _MAIN[:3],
    ),
    "cpu": Preset(
        frozen=Settings(rounds=20, folds=5, lr=None, trials=5),
        networks=Settings(rounds=3, folds=1, lr=0.01, trials=4, size=48),
        runs=_ON_FROZEN + _MAIN,
    ),
    "paper": Preset(
        frozen=Settings(rounds=650, folds=5, lr=0.01, trials=20),
        networks=Settings(rounds=650, folds=5, lr=0.01, trials=20, size=224),
        runs=_ON_FROZEN + _MAIN + _OTHERS,
    ),
}
