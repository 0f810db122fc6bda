"""A trained segmenter, and its scores on photos with masks, at the masks' own size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import onnx

from leafcoop.data.dataset import load_for_scoring
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.data.lists import ColumnNames
from leafcoop.data.masks import background_of, mask_colours, mask_labels
from leafcoop.data.pictures import UnreadablePhoto, decode, read_bytes
from leafcoop.encoders.runtime import runs_in_onnx
from leafcoop.encoders.vit import has_graph
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import Context
from leafcoop.model.card import Card, SavedModel
from leafcoop.model.mask_scores import (
    MaskEvaluation,
    mask_scores,
    photo_score,
    pixel_confusion,
    pixel_confusion_shapes,
)
from leafcoop.model.scores import not_scored
from leafcoop.privacy.statement import with_mean_features
from leafcoop.progress import track
from leafcoop.sums import Array, Arrays, check_shapes, strip_prefix, total
from leafcoop.tasks.segmentation import closed_form, swamping
from leafcoop.tasks.segmentation.diagnoser import MaskDiagnoser
from leafcoop.tasks.segmentation.graph import segmenter_graph
from leafcoop.tasks.segmentation.healthy import least_severity_of
from leafcoop.tasks.segmentation.inference import segment
from leafcoop.tasks.segmentation.rounds import segmenter_in
from leafcoop.tasks.segmentation.tiling import (
    DIRECTIONS,
    FAMILIAR,
    Run,
    TiledPredictor,
    directions_of,
    side_for,
)

if TYPE_CHECKING:
    from leafcoop.tasks.segmentation.module import Segmenter


@dataclass(frozen=True)
class MaskModel(SavedModel):
    segmenters: tuple[Arrays, ...]

    closed_form_algorithm = staticmethod(closed_form.algorithm)
    is_swamped = staticmethod(swamping.is_swamped)

    def __post_init__(self) -> None:
        for arrays in self.segmenters:
            check_shapes({name: arrays[name] for name in FAMILIAR}, FAMILIAR)
            check_shapes({"directions": directions_of(arrays)}, {"directions": DIRECTIONS})
            finite = all(np.isfinite(array).all() for array in arrays.values())
            if (
                not finite
                or arrays["tile"].min() < 1
                or arrays["reach"][0] <= 0
                or not 0 <= least_severity_of(arrays) < 1
            ):
                raise ValueError("the segmenter's values are out of range")

    @classmethod
    def from_state(cls, card: Card, state: Arrays, context: Context) -> "MaskModel":
        if "centre" in state:
            privacy = with_mean_features(card.privacy, of_groups="directions" in state)
            card = card.model_copy(update={"privacy": privacy})
        return cls(card, (segmenter_in(state, context),))

    @classmethod
    def from_arrays(cls, card: Card, arrays: Arrays) -> "MaskModel":
        return cls(card, tuple(strip_prefix(f"segmenters.{n}", arrays) for n in range(len(card.farms) or 1)))

    def arrays(self) -> dict[str, Array]:
        return {
            f"segmenters.{n}.{name}": each[name] for n, each in enumerate(self.segmenters) for name in each
        }

    def diagnoser(self, farm: str | None) -> MaskDiagnoser:
        colours = tuple(mask_colours(self.card.labels, self.classes))
        at = self.position(farm)
        return MaskDiagnoser(
            self.classes, colours, self._predictor(at), least_severity_of(self.segmenters[at])
        )

    def _predictor(self, position: int) -> TiledPredictor:
        run, tile = cache(partial(self._run, position)), self.segmenters[position]["tile"]
        side = side_for(self.card.encoder.preprocessing.size)
        return TiledPredictor(lambda pixels: run()(pixels), side, tuple(tile.tolist()))

    def _run(self, position: int) -> Run:
        encoder, arrays = self.card.encoder, self.segmenters[position]
        if self._has_graph(position) and runs_in_onnx(encoder):
            return partial(segment, encoder, arrays)
        from leafcoop.tasks.segmentation.module import Segmenter

        return Segmenter(encoder, len(self.card.classes), arrays).run

    def _has_graph(self, position: int) -> bool:
        """DeepLabV3+, which has no coarse head, is only in PyTorch."""
        return "coarse" in self.segmenters[position] and has_graph(self.card.encoder)

    def evaluate(
        self, farms: Sequence[Farm], labels: Labels, farm: str | None, known_crop: bool = False
    ) -> MaskEvaluation:
        if known_crop:
            raise LeafcoopError("--known-crop is for a model that was trained on classes. Leave it out.")
        classes = self.card.classes
        labels = mask_labels(farms, self.card.labels.merged(labels))
        chosen = {each.name: self.position(farm or each.name) for each in farms}
        dataset = load_for_scoring(farms, labels, classes, self.card.encoder)
        shapes = pixel_confusion_shapes(len(classes))
        predictor = lru_cache(1)(self._predictor)  # farms mostly share one
        confusions = {
            name: total(_confusions(own, predictor(chosen[name])), shapes)
            for name, own in dataset.farms.items()
        }
        unknown = tuple(name for name in labels.names if name not in classes)
        return MaskEvaluation(
            **dict(mask_scores(total(confusions.values(), shapes), classes)),
            unknown_labels=unknown,
            farms={name: mask_scores(each, classes) for name, each in confusions.items()},
            problems=(*dataset.problems, *not_scored(unknown)),
        )

    def scores(self, examples: Examples, labels: Labels, *, int8: bool = False) -> Array:
        """A class that `labels` lack counts as the background."""
        right = self.naming(labels)
        numbers = np.where(right.any(axis=0), right.argmax(axis=0), background_of(labels.names) or 0)
        each = _confusions(examples, self._predictor(0), numbers.astype(np.uint8))
        return np.array([photo_score(counts["confusion"]) for counts in each])

    def adapt(
        self,
        folder: Path | None,
        unlabelled: Sequence[Path],
        labels: Labels,
        suggest: int,
        columns: ColumnNames,
        name: str | None = None,
    ) -> NoReturn:
        raise LeafcoopError(
            "This model was trained on masks, and adapt takes only models of classes. "
            "Train again with this farm's photos and masks among the farms."
        )

    def graph(self, farm: str | None) -> onnx.ModelProto | None:
        at = self.position(farm)
        return segmenter_graph(self.card.encoder, self.segmenters[at]) if self._has_graph(at) else None

    def module(self, farm: str | None, pixels: Array) -> tuple["Segmenter", Array, bool]:
        from leafcoop.encoders.devices import EXACT
        from leafcoop.tasks.segmentation.module import Segmenter

        module = Segmenter(
            self.card.encoder, len(self.card.classes), self.segmenters[self.position(farm)], EXACT
        )
        logits, ood_score = module.run(pixels)
        return module, MaskDiagnoser.probabilities({"logits": logits}), ood_score > 1


def _confusions(
    examples: Examples, predictor: TiledPredictor, numbers: Array | None = None
) -> Iterator[Arrays]:
    """`numbers` are the model's classes' among the masks', if those differ."""
    assert examples.masks
    for path in track(examples.paths, "Scoring", len(examples)):
        try:
            picture = decode(read_bytes(path))
        except UnreadablePhoto as error:
            raise LeafcoopError(f"{path} has changed while it was being scored: {error}.") from None
        predicted = predictor.predict(picture).labels
        predicted = predicted if numbers is None else numbers[predicted]
        yield pixel_confusion(examples.masks.whole(path), predicted, examples.masks.classes)
