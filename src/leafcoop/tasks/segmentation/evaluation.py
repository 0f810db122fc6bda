"""Scoring a segmenter on photos with masks, at the masks' own size."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from leafcoop.data.dataset import load_for_scoring
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import mask_labels
from leafcoop.data.pictures import UnreadablePhoto, decode, read_bytes
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.round import CONFUSION
from leafcoop.model.mask_scores import MaskScores, mask_scores, pixel_confusion, pixel_confusion_shapes
from leafcoop.model.storage import SavedModel
from leafcoop.progress import track
from leafcoop.report.findings import FarmFindings
from leafcoop.sums import Arrays, strip_prefix, total
from leafcoop.tasks.classification.evaluation import describe

if TYPE_CHECKING:
    from leafcoop.tasks.segmentation.tiling import TiledPredictor


class MaskEvaluation(MaskScores):
    unknown_labels: tuple[str, ...]
    """Classes that the model was not trained on. Their pixels are not scored."""
    farms: dict[str, MaskScores]
    problems: tuple[Problem, ...]


def evaluate_masks(
    model: SavedModel, farms: Sequence[Farm], labels: Labels, farm: str | None
) -> MaskEvaluation:
    from leafcoop.tasks.segmentation.module import predictor_for  # PyTorch takes seconds to import

    card, classes = model.card, model.card.classes
    labels = mask_labels(farms, card.labels.merged(labels))
    chosen = {each.name: model.segmenter(farm or each.name) for each in farms}
    dataset = load_for_scoring(farms, labels, classes, card.encoder)
    shapes = pixel_confusion_shapes(len(classes))
    confusions = {
        name: total(_confusions(own, predictor_for(card.encoder, len(classes), chosen[name])), shapes)
        for name, own in dataset.farms.items()
    }
    unknown = tuple(name for name in labels.names if name not in classes)
    message = f"Not scored, as the model does not know them: {', '.join(unknown)}."
    return MaskEvaluation(
        **dict(mask_scores(total(confusions.values(), shapes), classes)),
        unknown_labels=unknown,
        farms={name: mask_scores(tally, classes) for name, tally in confusions.items()},
        problems=(*dataset.problems, *([Problem("unknown_labels", message)] if unknown else [])),
    )


def _confusions(examples: Examples, predictor: "TiledPredictor") -> Iterator[Arrays]:
    assert examples.masks
    for path in track(examples.paths, "Scoring", len(examples)):
        try:
            picture = decode(read_bytes(path))
        except UnreadablePhoto as error:
            raise LeafcoopError(f"{path} has changed while it was being scored: {error}.") from None
        yield pixel_confusion(
            examples.masks.whole(path), predictor.predict(picture).labels, examples.masks.classes
        )


def scores_in(arrays: Arrays, classes: Sequence[str]) -> MaskScores | None:
    """Of the hub's state, or of a farm's memory. None where no photo was scored."""
    tally = strip_prefix(CONFUSION, arrays)
    return mask_scores(tally, classes) if tally and tally["photos"][0] > 0.5 else None


def farm_findings(
    own: Examples, copies: Examples, memory: Arrays, overall: MaskScores | None, bytes_sent: int
) -> FarmFindings:
    assert own.masks
    classes, found = own.masks.classes, describe(own, copies, own.masks.classes)
    gained = [name for name in (overall.confusion if overall else ()) if name not in found.classes]
    return found.model_copy(
        update={
            "masks": scores_in(memory, classes),
            "classes_gained": tuple(gained),
            "bytes_sent": bytes_sent,
        }
    )
