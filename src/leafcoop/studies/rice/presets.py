"""Which cells a preset runs, at what size, and in what order."""

from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from leafcoop.data.examples import FOLDS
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
_REDUCED = [
    *((model, method) for method in ("pooled", *FEDERATED, "alone") for model in NETWORKS),
    ("mobilenetv2", "pooled" + LARGE_ONLY),
]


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
    recipe: dict[str, bool | int | float] = field(default_factory=dict)
    """Where it differs from the paper's plain SGD, in batches of 32."""

    def as_inputs(self) -> dict[str, object]:
        """Cells are known by a digest of this, so `recipe` appears only when it is used."""
        return {name: value for name, value in asdict(self).items() if value != {}}


@dataclass(frozen=True)
class Preset:
    frozen: Settings | None
    networks: Settings
    runs: list[tuple[str, str]]
    """Models and methods, the most important first."""
    repeated: tuple[tuple[str, str], ...] = ()
    """Those that go on to all five folds once the rest is done."""

    def settings(self, model: str) -> Settings:
        return self.frozen if self.frozen and model == "frozen" else self.networks

    def experiments(self) -> list[Experiment]:
        folds = [(run, fold) for run in self.runs for fold in range(self.settings(run[0]).folds)]
        folds += [(run, fold) for run in self.repeated for fold in range(self.settings(run[0]).folds, FOLDS)]
        return [Experiment(*run, split, fold) for run, fold in folds for split in SPLITS]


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
    "reduced": Preset(
        frozen=None,
        networks=Settings(
            rounds=50,
            folds=1,
            lr=0.015,
            trials=5,
            size=96,
            recipe={"batch": 64, "momentum": 0.9, "cosine": True},
        ),
        runs=_REDUCED,
        repeated=(("mobilenetv2", "pooled"), ("mobilenetv2", "pooled" + LARGE_ONLY)),
    ),
    "paper": Preset(
        frozen=Settings(rounds=650, folds=5, lr=0.01, trials=20),
        networks=Settings(rounds=650, folds=5, lr=0.01, trials=20, size=224),
        runs=_ON_FROZEN + _MAIN + _OTHERS,
    ),
}
