"""The study's cells, and how much each preset spends on them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

FARMS = 10
EPSILONS = (1, 2, 4, 8)
CLIPS = (0.5, 1.0, 2.0)
SEEDS = (0, 1, 2)
PAPER_EPSILON = 33.3
"""What the noise that the paper calls ε ≈ 4 truly gives, with nine farms' noise in the sum."""


class Benchmark(NamedTuple):
    photos: str
    render: Literal["ground", "aerial"] | None


PAPER_BENCHMARKS = {
    "PlantVillage-AV": Benchmark("plantvillage", "ground"),
    "PlantDoc-AV": Benchmark("plantdoc", "ground"),
    "Aerial": Benchmark("aerial", None),
    "Aerial-AV": Benchmark("aerial", "aerial"),
}
BENCHMARKS = {**PAPER_BENCHMARKS, "Coffee": Benchmark("coffee", None)}
WITH_MASKS = ("aerial", "coffee")


class Variant(NamedTuple):
    method: str
    without: tuple[str, ...] = ()
    """The parts of `privagrivolt` that are switched off."""
    masks: str = "true"
    epsilon: float | None = None
    schedule: str = "constant"
    clip: float = 1.0
    seed: int = 0
    shade: bool = False
    """For `oneshot`, as its flag."""

    @property
    def name(self) -> str:
        changed = [(k, v) for k, v in self._asdict().items() if v != self._field_defaults.get(k, v)]
        return "_".join([self.method, *(f"{k}-{'-'.join(v) if k == 'without' else v}" for k, v in changed)])

    def private(self, epsilon: float = 4) -> "Variant":
        schedule = "decaying" if self.method == "privagrivolt" else "constant"
        return self._replace(epsilon=epsilon, schedule=schedule)


POOLED, FEDAVG, FEDPROX, FEDBN, MOON, WHOLE = map(
    Variant, ("pooled", "fedavg", "fedprox", "fedbn", "moon", "privagrivolt")
)
FULL = WHOLE.private()
FEDERATED = {"FedAvg": FEDAVG, "FedProx": FEDPROX, "FedBN": FEDBN, "MOON": MOON, "PrivAgriVolt": WHOLE}
METHODS = {
    "Pooled": POOLED,
    "FedAvg": FEDAVG,
    "FedAvg + DP": FEDAVG.private(),
    "FedProx": FEDPROX,
    "FedBN": FEDBN,
    "MOON": MOON,
    "PrivAgriVolt, no DP": WHOLE,
    "PrivAgriVolt + DP": FULL,
}
PARTS = {
    "FedAvg": FEDAVG,
    "+ normaliser": WHOLE._replace(without=("consistency", "contrast")),
    "+ consistency": WHOLE._replace(without=("contrast",)),
    "+ contrast": WHOLE,
}
SCHEDULES = {
    "FedAvg, constant": FEDAVG.private(),
    "PrivAgriVolt, constant": FULL._replace(schedule="constant"),
    "PrivAgriVolt, decaying": FULL,
}
MASKS = {name: WHOLE._replace(masks=name) for name in ("true", "hybrid", "perturbed")}
CLOSED_FORM = {"oneshot": Variant("oneshot"), "oneshot --shade": Variant("oneshot", shade=True)}
NOISE = {
    f"{name}, {level}": variant.private(epsilon)
    for level, epsilon in (("ε = 4", 4), (f"ε = {PAPER_EPSILON}", PAPER_EPSILON))
    for name, variant in (("FedAvg", FEDAVG), ("PrivAgriVolt", WHOLE))
}


class Experiment(NamedTuple):
    benchmark: str
    variant: Variant
    held_out: int

    @property
    def name(self) -> str:
        return f"{self.benchmark}.{self.variant.name}.farm{self.held_out + 1}"


def _runs() -> list[tuple[str, Variant]]:
    """The most important first."""
    main, clear = ("Aerial-AV", "PlantDoc-AV"), [each for each in METHODS.values() if not each.epsilon]
    runs = [(name, variant) for variant in (FEDAVG, WHOLE, FEDBN) for name in main]
    runs += [
        ("Aerial-AV", each) for each in (*clear, *PARTS.values(), *MASKS.values(), FULL, FEDAVG.private())
    ]
    runs += [(name, variant) for name in ("PlantDoc-AV", "Aerial") for variant in clear]
    runs += [("PlantDoc-AV", each) for each in MASKS.values()]
    runs += [("Aerial-AV", each) for each in SCHEDULES.values()]
    runs += [(name, variant) for name in reversed(PAPER_BENCHMARKS) for variant in METHODS.values()]
    runs += [("Aerial-AV", each.private()) for each in FEDERATED.values()]
    runs += [("Aerial-AV", each.private(epsilon)) for epsilon in EPSILONS for each in (FEDAVG, WHOLE)]
    runs += [("Aerial-AV", FULL._replace(clip=clip, seed=seed)) for seed in SEEDS for clip in CLIPS]
    return list(dict.fromkeys(runs))


def _reduced_runs() -> list[tuple[str, Variant]]:
    classes = ("PlantDoc-AV", "PlantVillage-AV")
    shaded = (*classes, "Aerial-AV")
    runs = [(name, variant) for name in shaded for variant in (FEDAVG, WHOLE)]
    runs += [(name, variant) for variant in (FEDAVG, POOLED) for name in ("Coffee", "Aerial")]
    runs += [(name, variant) for name in classes for variant in CLOSED_FORM.values()]
    runs += [(name, variant) for name in shaded for variant in (POOLED, *FEDERATED.values())]
    runs += [(name, variant) for name in shaded for variant in (*PARTS.values(), *MASKS.values())]
    runs += [(name, variant) for name in classes for variant in NOISE.values()]
    return list(dict.fromkeys(runs))


@dataclass(frozen=True)
class Settings:
    network: str
    size: int
    """Of a photo, and of a tile."""
    rounds: int
    batch: int
    lr: float
    local_steps: int | None = None
    local_epochs: int = 1


@dataclass(frozen=True)
class Preset:
    classes: Settings
    masks: Settings
    held_out: int
    """How many of the farms are left out in turn."""
    runs: list[tuple[str, Variant]]
    pooled_rate: float = 1.0
    """The pool's learning rate, as a share of a farm's. Its steps add up, where the farms' are averaged."""

    def settings(self, benchmark: str) -> Settings:
        return self.masks if BENCHMARKS[benchmark].photos in WITH_MASKS else self.classes

    def settings_of(self, experiment: Experiment) -> Settings:
        settings = self.settings(experiment.benchmark)
        return replace(settings, lr=settings.lr * (self.pooled_rate if experiment.variant == POOLED else 1))

    def experiments(self) -> list[Experiment]:
        return [Experiment(*run, farm) for farm in range(self.held_out) for run in self.runs]


_SMALL = "untrained:test_resnet"
"""The smallest ResNet in timm. On a CPU it affords the many cells on masks."""
_QUICK = Settings(_SMALL, 32, rounds=1, batch=4, lr=0.01, local_steps=1)
PRESETS = {
    "quick": Preset(_QUICK, _QUICK, held_out=1, runs=[*_runs()[:4], ("Aerial-AV", FULL)]),
    "cpu": Preset(
        classes=Settings("resnet18.a1_in1k", 64, rounds=8, batch=12, lr=0.02, local_steps=4),
        masks=Settings(_SMALL, 48, rounds=10, batch=4, lr=0.1, local_steps=4),
        held_out=1,
        runs=[run for run in _runs() if run[0] != "PlantVillage-AV" and not run[1].seed],
    ),
    "reduced": Preset(
        classes=Settings("resnet18.tv_in1k", 128, rounds=10, batch=32, lr=0.02, local_epochs=3),
        masks=Settings("resnet18.tv_in1k", 256, rounds=10, batch=4, lr=0.03, local_steps=32),
        held_out=3,
        runs=_reduced_runs(),
        pooled_rate=1 / (FARMS - 1),
    ),
    "paper": Preset(
        classes=Settings("resnet50.a1_in1k", 224, rounds=200, batch=32, lr=0.01, local_epochs=5),
        masks=Settings("resnet50.a1_in1k", 256, rounds=200, batch=32, lr=0.01, local_epochs=5),
        held_out=FARMS,
        runs=_runs(),
    ),
}
