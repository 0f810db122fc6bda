"""Scoring a segmenter on photos with masks, at the masks' own size."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from leafcoop.data.dataset import gather_for_scoring
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm
from leafcoop.data.labels import Labels
from leafcoop.data.masks import mask_labels
from leafcoop.data.pictures import UnreadablePhoto, decode, read_bytes
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.round import TALLY
from leafcoop.model.mask_scores import MaskScores, overlap_scores, overlap_shapes, overlap_tally
from leafcoop.model.storage import SavedModel
from leafcoop.progress import track
from leafcoop.report.findings import FarmFindings
from leafcoop.sums import Arrays, total, under
from leafcoop.tasks.classification.evaluation import describe

if TYPE_CHECKING:
    from leafcoop.tasks.segmentation.tiling import Painter


class MaskEvaluation(MaskScores):
    unknown_labels: tuple[str, ...]
    """Classes that the model was not trained on. Their pixels are not scored."""
    farms: dict[str, MaskScores]
    problems: tuple[Problem, ...]


def evaluate_masks(
    model: SavedModel, farms: Sequence[Farm], labels: Labels, farm: str | None
) -> MaskEvaluation:
    from leafcoop.tasks.segmentation.module import painter_for  # PyTorch takes seconds to import

    card, classes = model.card, model.card.classes
    labels = mask_labels(farms, card.labels.merged(labels))
    chosen = {each.name: model.segmenter(farm or each.name) for each in farms}
    gathered = gather_for_scoring(farms, labels, classes, card.encoder)
    shapes = overlap_shapes(len(classes))
    tallies = {
        name: total(_tallies(own, painter_for(card.encoder, len(classes), chosen[name])), shapes)
        for name, own in gathered.farms.items()
    }
    unknown = tuple(name for name in labels.names if name not in classes)
    message = f"Not scored, as the model does not know them: {', '.join(unknown)}."
    return MaskEvaluation(
        **dict(overlap_scores(total(tallies.values(), shapes), classes)),
        unknown_labels=unknown,
        farms={name: overlap_scores(tally, classes) for name, tally in tallies.items()},
        problems=(*gathered.problems, *([Problem("unknown_labels", message)] if unknown else [])),
    )


def _tallies(examples: Examples, painter: "Painter") -> Iterator[Arrays]:
    assert examples.outlines
    for path in track(examples.paths, "Scoring", len(examples)):
        try:
            picture = decode(read_bytes(path))
        except UnreadablePhoto as error:
            raise LeafcoopError(f"{path} has changed while it was being scored: {error}.") from None
        yield overlap_tally(
            examples.outlines.whole(path), painter.paint(picture).labels, examples.outlines.classes
        )


def scores_in(arrays: Arrays, classes: Sequence[str]) -> MaskScores | None:
    """Of the hub's state, or of a farm's memory. None where no photo was scored."""
    tally = under(TALLY, arrays)
    return overlap_scores(tally, classes) if tally and tally["photos"][0] > 0.5 else None


def farm_findings(
    own: Examples, copies: Examples, memory: Arrays, overall: MaskScores | None, bytes_sent: int
) -> FarmFindings:
    assert own.outlines
    classes, found = own.outlines.classes, describe(own, copies, own.outlines.classes)
    gained = [name for name in (overall.confusion if overall else ()) if name not in found.classes]
    return found.model_copy(
        update={
            "masks": scores_in(memory, classes),
            "classes_gained": tuple(gained),
            "bytes_sent": bytes_sent,
        }
    )
