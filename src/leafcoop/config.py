"""Defaults that both the API and `--help` show, kept free of slow imports."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

DEFAULT_ENCODER = "facebook/dinov2-small"
DEEPLAB_ENCODER = "timm/resnet50.a1_in1k"
DEFAULT_DELTA = 1e-5
DEFAULT_DEADLINE = 120.0
DEFAULT_INVITATION_DAYS = 7.0
DEFAULT_PORT = 8000
DEFAULT_MEGABYTES, DEFAULT_MEGAPIXELS = 25.0, 64.0


Method = Literal[
    "oneshot", "fedavg", "qfedavg", "lf-fedavg", "pt-fedavg", "fedprox", "fedbn", "moon", "privagrivolt"
]
NEEDING_HIDDEN = ("fedbn", "moon", "privagrivolt")
HANDING_OVER = ("lf-fedavg", "pt-fedavg")

DEFAULT_ROUNDS = 30
_OWN_FLAGS = {
    "q": "qfedavg",
    "mu": "fedprox",
    "moon_weight": "moon",
    "share": "pt-fedavg",
    "large_farms": "lf-fedavg",
    **dict.fromkeys(
        ("normaliser", "consistency", "shade_masks", "contrast", "temperature", "prototype_rate"),
        "privagrivolt",
    ),
}
_ON_PIXELS = ("augment", "erase", "render", "consistency", "shade_masks")


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    train: Literal["head", "blocks", "all"] = "head"
    blocks: int = Field(default=2, ge=1, le=100)
    hidden: int | None = Field(default=None, ge=0, le=4096)
    """Units in the head's hidden layer. None leaves it to the method."""
    start: Literal["oneshot", "scratch"] = "oneshot"

    lr: float | None = Field(default=None, gt=0, le=100)
    """None is 0.01 from scratch, and 0.001 from `oneshot`."""
    batch: int = Field(default=32, ge=2, le=100_000)
    local_epochs: int = Field(default=1, ge=1, le=100)
    local_steps: int | None = Field(default=None, ge=1, le=100_000)
    momentum: float = Field(default=0, ge=0, lt=1)
    cosine: bool = False
    augment: bool = False
    erase: bool = False
    balanced: bool = False
    sample: float = Field(default=1, gt=0, le=1)
    """The share of the farms that takes part in each update."""

    q: float = Field(default=2, ge=0, le=10)
    mu: float = Field(default=0.01, ge=0, le=1000)
    moon_weight: float = Field(default=1, ge=0, le=1000)
    share: float = Field(default=0.1, gt=0, lt=1)
    large_farms: tuple[str, ...] = ()
    pool_rounds: int | None = Field(default=None, ge=1, le=10_000)
    """Epochs on the photos that were handed over. None is half the rounds."""

    render: Literal["ground", "aerial", "varied"] | None = None
    """Draw the shade of panels on each photo, after augmentation."""
    normaliser: bool = True
    consistency: float = Field(default=0.5, ge=0, le=1000)
    shade_masks: Literal["hybrid", "true", "perturbed"] = "hybrid"
    contrast: float = Field(default=0.2, ge=0, le=1000)
    temperature: float = Field(default=0.2, ge=0.01, le=100)
    prototype_rate: float = Field(default=0.3, gt=0, le=1)

    compress: Literal["8bit", "topk"] | None = None
    keep: float = Field(default=0.05, gt=0, le=1)
    """The share of an update that `topk` sends."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        for flag in self.model_dump(include=set(_ON_PIXELS), exclude_defaults=True):
            if self.train == "head" and getattr(self, flag):
                raise ValueError(
                    f"--{flag.replace('_', '-')} works on pixels, so it needs --train blocks or --train all"
                )
        if self.shade_masks != "hybrid" and not self.render:
            raise ValueError(
                f"--shade-masks {self.shade_masks} needs the renderer's masks. Add --render ground"
            )
        if self.local_steps and self.local_epochs > 1:
            raise ValueError("Give --local-steps or --local-epochs, not both")
        return self

    @property
    def rate(self) -> float:
        return self.lr or (0.01 if self.start == "scratch" else 0.001)

    def for_masks(self) -> "Recipe":
        """With the defaults that suit segmentation, where each photo is thousands of examples."""
        suited: dict[str, object] = {"batch": 8, "momentum": 0.9, "lr": 0.02}
        if self.train != "head":
            suited["start"] = "scratch"
        return self.model_copy(update={k: v for k, v in suited.items() if k not in self.model_fields_set})

    def check_suits(self, method: str) -> None:
        """A flag that would be ignored is refused."""
        changed = self.model_dump(exclude_defaults=True)
        needs = {flag: (method == owner, f"--method {owner}") for flag, owner in _OWN_FLAGS.items()} | {
            "pool_rounds": (method in HANDING_OVER, "--method lf-fedavg or pt-fedavg"),
            "blocks": (self.train == "blocks", "--train blocks"),
            "keep": (self.compress == "topk", "--compress topk"),
        }
        for flag in changed:
            met, need = needs.get(flag, (method != "oneshot", "a round-based --method, such as fedavg"))
            if not met:
                raise ValueError(f"--{flag.replace('_', '-')} needs {need}")
        if method in NEEDING_HIDDEN and self.train == "head" and self.hidden == 0:
            raise ValueError(f"--method {method} needs a hidden layer. Leave out --hidden")
