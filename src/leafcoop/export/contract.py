"""What `model.onnx` promises to whatever runs it: the phone page, the server and `diagnose`.

Its metadata holds a `Contract` as JSON under `KEY`. The graph takes one photo.

Input `pixels`: uint8 [1, side, side, 3]. The upright sRGB photo, transparency on white, squashed whole to
a square by a bicubic filter that widens as it shrinks (Pillow's). Everything else is inside the graph.

Outputs for the task `classes`:

- `probabilities`: float32 [1, class], calibrated. A class with neither photos nor a prior is left out.
- `strangeness`: float32 [1]. An out-of-distribution score: above 1, the photo is unlike the training photos.
- `unsure`: bool [1]. The photo is unlike them, or too close to call by `least_confidence` and `least_lead`.
- `evidence`: float32 [1, class, row, column], from 0 to 1: where the photo speaks for each class. It is a
  coarse grid over the whole photo, to be enlarged smoothly.

The value `features` is float32 [1, feature]: what the head reads. It is no output, so that a program which
takes every output gets these four. `layout.Layout` says how the page reads it.

With the crop known, keep its classes' probabilities and divide them by their sum. If that sum is under
`least_crop_share`, the photo counts as unlike the training photos. "Too close to call" follows from the new
probabilities. The shortlist is each class for which those that rank above it add up to at most
`shortlist_threshold`.

Outputs for the task `masks`:

- `logits`: float32 [1, class, side, side]. Enlarge bilinearly, then take each pixel's best class.
- `strangeness`: as above. A segmenter is unsure exactly when it is above 1.

A class's area is its share of the pixels. Severity is the area of `Masks.stress` over that of `Masks.leaf`
and `Masks.stress` together; there is none if either list is empty or that sum is 0. A photo is stressed if
its severity is above `Masks.least_severity`; with no class for the leaf, its stressed area stands in. The
label is then the largest class of `Masks.stress`. Otherwise it is the largest other class but the background,
else the background, and if it is a class of `Masks.leaf`, in a model that knows a stress, the photo is
healthy. The confidence is the label's mean probability over the pixels that it won.

Several photos of one plant: leave out those with `strangeness` above 1, unless all have it, and average the
rest's probabilities, or their areas. The label, the severity and "too close to call" follow from that average
as they do for one photo, but that the plant is stressed if any of those photos is. The answer is "unlike the
training photos" only if every photo is.
"""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from leafcoop.model.crops import LEAST_CROP_SHARE
from leafcoop.model.shortlist import UNCALIBRATED
from leafcoop.tasks import TaskName

KEY = "leafcoop"
FORMAT = 2
"""2 adds crops, a calibrated shortlist, `described_only` and `least_severity`. The lowest that fits."""
FILE = "model.onnx"
FEATURES = "features"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Hints(_Part):
    """The constants of `data.quality`, whose `measure` is the rule for a dark or a blurred photo."""

    side: int
    bright_share: float
    least_brightness: float
    near: int
    far: int
    noise_levels: float
    least_sharpness: float


class Masks(_Part):
    tile: tuple[float, float]
    """The training photos' typical width and height. A mosaic is cut into tiles of this size."""
    colours: tuple[tuple[int, int, int], ...]
    """RGB bytes for each class."""
    background: int | None
    leaf: tuple[int, ...]
    """Positions in the classes, as are `background` and `stress`."""
    stress: tuple[int, ...]
    least_severity: float = Field(default=0, ge=0, lt=1)


class Contract(_Part):
    format: Literal[1, 2] = 1
    task: TaskName
    classes: tuple[str, ...] = Field(min_length=1)
    """In the order of the outputs. They are users' text."""
    side: int = Field(ge=8, le=4096)
    resize: Literal["squash-bicubic"] = "squash-bicubic"
    least_confidence: float
    least_lead: float
    """Of the best class over the second. Below either of these two, a photo is too close to call."""
    hints: Hints
    masks: Masks | None = None
    """Present exactly for the task `masks`."""
    precision: Literal["fp32", "int8"] = "fp32"
    privacy: tuple[str, ...]
    """The model's privacy statement, as sentences."""
    shortlist_threshold: float = Field(default=UNCALIBRATED, ge=0, le=1)
    crops: dict[str, tuple[int, ...]] = {}
    """Each crop's positions in the classes. The names are users' text."""
    least_crop_share: float = LEAST_CROP_SHARE
    described_only: tuple[int, ...] = ()
    """Positions of the classes that the model knows from a description, and from no photo."""
    encoder: str | None = None
    """`Encoder.identity`: equal for two models whose features agree, but for rounding."""

    @model_validator(mode="after")
    def _crops_have_classes(self) -> Self:
        if not all(own and set(own) <= set(range(len(self.classes))) for own in self.crops.values()):
            raise ValueError("a crop has no classes, or one that is not there")
        return self
