"""IoU and severity from confusion matrices, which add across photos and farms."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from leafcoop.data.labels import name_key
from leafcoop.data.masks import IGNORED, Mask, background_of
from leafcoop.errors import Problem
from leafcoop.sums import Array, Arrays, Shapes
from leafcoop.tasks import Lines

MEGAPIXEL = 1e6
"""Pixels are counted in millions: a secure sum's range is too small for a farm's count of single ones."""
_STRIP_PIXELS = 1 << 20

NO_SEVERITY = (
    "There is no severity. It takes masks with a class named for the healthy leaf, such as leaf, and one for "
    "the damage."
)

_LEAF = {"leaf", "leaves", "foliage", "hoja", "folha", "feuille", "blatt"}
_HEALTHY = _LEAF | {"plant", "plants", "crop", "crops", "canopy", "vegetation", "green", "normal", "tissue"}
_NOT_LEAF = {
    *("background", "soil", "ground", "sky", "cloud", "shadow", "shade", "standing", "water", "waterway"),
    *("panel", "pot", "hand", "ruler", "paper", "stem", "branch", "flower", "fruit", "grass", "other"),
    *("double", "planter", "skip", "endrow", "unlabelled", "unlabeled"),
}


class MaskScores(BaseModel, frozen=True):
    """A class occurs if any scored pixel is labelled or predicted as it."""

    photos: int
    miou: float
    """Over the classes that occur, without the background; 0 if there is none."""
    iou: dict[str, float]
    """Of each class that occurs, the background included."""
    agriculture_vision_miou: float | None
    """With the background, and any of a pixel's labels counted as right. None unless labels may overlap."""
    pixel_accuracy: float
    severity_error: float | None
    """Mean absolute, as a share, over the photos whose masks show a leaf."""
    confusion: dict[str, dict[str, int]]
    """Pixels by true class, then by predicted class. Empty cells are left out."""
    mean_severity: float | None = None
    """Of the scored masks, where each counts by its leaf area."""

    @property
    def marked(self) -> list[str]:
        """The classes that occur, without the background: those of stress first, and the worst first."""
        classes = [*self.iou]
        stress, background = leaf_and_stress(classes)[1], background_of(classes)
        order = sorted(range(len(classes)), key=lambda at: (at not in stress, self.iou[classes[at]]))
        return [classes[at] for at in order if at != background]

    @property
    def severity_in_words(self) -> str | None:
        if self.severity_error is None:
            return None
        said = f"Severity is off by {100 * self.severity_error:.1f} percentage points on average"
        if self.mean_severity is None:
            return f"{said}."
        return f"{said}, where the mean severity is {self.mean_severity:.1%} of the leaf."


def pixel_confusion_shapes(classes: int) -> Shapes:
    """The arrays of `pixel_confusion`."""
    return {
        "confusion": (classes, classes),
        "layered_confusion": (classes, classes),
        "photos": (1,),
        "layered_photos": (1,),
        "severity_photos": (1,),
        "severity_error": (1,),
    }


def pixel_confusion(
    truth: Mask, predicted: Array, classes: Sequence[str], weight: float = 1.0
) -> dict[str, Array]:
    """One photo's counts. `weight` scales its pixels and its severity error; it still counts as one photo."""
    count = len(classes)
    if predicted.shape != truth.labels.shape or predicted.max(initial=0) >= count:
        raise ValueError(f"expected {truth.labels.shape} positions in {count} classes")
    confusion, layered = np.zeros((count, count)), np.zeros((count, count))
    for rows in _strips(predicted):
        scored = truth.labels[rows] != IGNORED
        said = predicted[rows][scored]
        cells = truth.labels[rows][scored].astype(np.intp) * count + said
        confusion += np.bincount(cells, minlength=count * count).reshape(count, count)
        if truth.layers is not None:
            layers = truth.layers[:, rows][:, scored]
            right = layers[said, np.arange(len(said))]
            for at, layer in enumerate(layers):
                layered[at] += np.bincount(np.where(right[layer], at, said[layer]), minlength=count)
    true = severity(confusion.sum(1), classes)
    error = 0.0 if true is None else abs((severity(confusion.sum(0), classes) or 0.0) - true)
    return {
        "confusion": confusion * weight / MEGAPIXEL,
        "layered_confusion": (confusion if truth.layers is None else layered) * weight / MEGAPIXEL,
        "photos": np.ones(1),
        "layered_photos": np.array([float(truth.layers is not None)]),
        "severity_photos": np.array([weight * (true is not None)], np.float64),
        "severity_error": np.array([weight * error]),
    }


def _strips(picture: Array) -> Iterator[slice]:
    rows = max(1, _STRIP_PIXELS // max(1, picture.shape[1]))
    return (slice(top, top + rows) for top in range(0, len(picture), rows))


def mask_scores(counts: Arrays, classes: Sequence[str]) -> MaskScores:
    """The scores of a sum of `pixel_confusion`s. Negative counts, which only noise makes, are taken as 0."""
    confusion = np.maximum(counts["confusion"], 0)
    iou, background = _iou(confusion), background_of(classes)
    layered = _iou(np.maximum(counts["layered_confusion"], 0))
    with_leaf = float(counts["severity_photos"][0])
    error = float(np.clip(counts["severity_error"][0] / with_leaf, 0, 1)) if with_leaf > 0 else None
    pixels = np.rint(confusion * MEGAPIXEL)
    return MaskScores(
        photos=max(0, round(counts["photos"][0])),
        miou=_mean([value for at, value in iou.items() if at != background]),
        iou={classes[at]: value for at, value in iou.items()},
        agriculture_vision_miou=_mean([*layered.values()]) if counts["layered_photos"][0] > 0.5 else None,
        pixel_accuracy=float(confusion.trace() / confusion.sum()) if confusion.any() else 0.0,
        severity_error=error if all(leaf_and_stress(classes)) else None,
        mean_severity=severity(confusion.sum(1), classes),
        confusion={
            name: {classes[at]: int(row[at]) for at in np.flatnonzero(row).tolist()}
            for name, row in zip(classes, pixels, strict=True)
            if row.any()
        },
    )


def photo_score(confusion: Array) -> float:
    """One photo's mean IoU, over the classes in its mask or its prediction."""
    return _mean([*_iou(confusion).values()])


def _iou(confusion: Array) -> dict[int, float]:
    both = confusion.diagonal()
    either = confusion.sum(0) + confusion.sum(1) - both
    return {int(at): float(both[at] / either[at]) for at in np.flatnonzero(either)}


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else 0.0


def severity(areas: Array, classes: Sequence[str]) -> float | None:
    """Stressed area over leaf area, which includes it. None with no leaf, or no class for either."""
    leaf, stress = leaf_and_stress(classes)
    stressed = float(sum(areas[at] for at in stress))
    whole = stressed + float(sum(areas[at] for at in leaf))
    return stressed / whole if leaf and stress and whole > 0 else None


def stressed_share(areas: Array, classes: Sequence[str]) -> float:
    """The severity or, where no class is the leaf, the stressed share of the whole picture."""
    leaf, stress = leaf_and_stress(classes)
    if leaf:
        return severity(areas, classes) or 0.0
    return float(areas[stress].sum() / areas.sum()) if areas.any() else 0.0


def leaf_and_stress(classes: Sequence[str]) -> tuple[list[int], list[int]]:
    """The positions of the healthy leaf's classes and of those of stress, by the rule in docs/masks.md."""
    background = background_of(classes)
    words = {
        at: [name_key(word) for word in re.split(r"[\s_,.()-]+|(?<=[a-z])(?=[A-Z])", name) if word]
        for at, name in enumerate(classes)
        if at != background
    }
    leaf = [
        at
        for at, each in words.items()
        if each and ({*each} <= _HEALTHY or ("healthy" in each and not {"not", "non"} & {*each}))
    ]
    ending = [at for at, each in words.items() if _LEAF & {*each[-1:]}]
    if not leaf and len(ending) == 1:
        leaf = ending
    apart = [
        at for at, each in words.items() if {*each} <= _NOT_LEAF | _HEALTHY or {"weed", "weeds"} & {*each}
    ]
    return leaf, [at for at in words if at not in leaf and at not in apart]


class MaskEvaluation(MaskScores, frozen=True):
    unknown_labels: tuple[str, ...]
    """Classes that the model was not trained on. Their pixels are not scored."""
    farms: dict[str, MaskScores]
    problems: tuple[Problem, ...]

    def summary(self) -> Lines:
        return iou_table(self.farms, self)


def iou_table(farms: Mapping[str, MaskScores | None], overall: MaskScores) -> Lines:
    classes = [*dict.fromkeys([*overall.marked, *overall.iou])]
    rows = [
        [
            name,
            f"{each.photos:,}",
            *(f"{each.iou[c]:.1%}" if c in each.iou else "-" for c in classes),
            f"{each.miou:.1%}",
        ]
        for name, each in (*farms.items(), ("all", overall))
        if each
    ]
    yield [["farm", "scored", *classes, "mIoU"], *rows]
    if overall.agriculture_vision_miou is not None:
        yield f"\nmIoU by Agriculture-Vision's rule: {overall.agriculture_vision_miou:.1%}."
    yield f"\n{overall.severity_in_words or NO_SEVERITY}"
