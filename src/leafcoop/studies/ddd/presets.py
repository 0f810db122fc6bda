"""The study's data sets, crops and networks, and how each preset trains them."""

from dataclasses import dataclass
from typing import Literal

from leafcoop.config import TrainConfig, make_config

CROPS = ("tomato", "potato", "corn", "apple", "pepper")
ALL = "all"
LABORATORY, FIELD = "plantvillage", "plantdoc"
CLASSIFIER, INDEPENDENT, BASELINE = "classifier", "independent", "baseline"


@dataclass(frozen=True)
class Preset:
    network: str
    size: int | None
    train: Literal["blocks", "all"]
    epochs: int
    lr: float
    batch: int
    cosine: bool

    def options(self) -> TrainConfig:
        recipe = {"train": self.train, "start": "scratch", "augment": True, "erase": True, "momentum": 0.9}
        recipe |= {"lr": self.lr, "batch": self.batch, "cosine": self.cosine}
        return make_config(method="pooled", rounds=self.epochs, recipe=recipe)


PRESETS = {
    "quick": Preset("resnet18.a1_in1k", 32, "all", epochs=1, lr=0.005, batch=16, cosine=False),
    "cpu": Preset("resnet18.a1_in1k", 96, "blocks", epochs=5, lr=0.01, batch=16, cosine=True),
    "reduced": Preset("resnet18.tv_in1k", 128, "all", epochs=15, lr=0.01, batch=32, cosine=True),
    # The paper gives neither its epochs nor its batch.
    "paper": Preset("tf_efficientnetv2_m.in21k", None, "all", epochs=100, lr=1e-4, batch=32, cosine=False),
}
