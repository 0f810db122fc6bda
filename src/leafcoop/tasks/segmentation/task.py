"""The segmentation task."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from leafcoop.config import DEEPLAB_ENCODER, Recipe
from leafcoop.data.folders import Photo
from leafcoop.data.labels import Labels
from leafcoop.data.masks import MAX_MASK_CLASSES, UnreadableMask, mask_labels, read_mask
from leafcoop.data.stores import MaskStore
from leafcoop.encoders.embedding import Embedded, fingerprint_files
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, by_cause
from leafcoop.federation.plan import Plan
from leafcoop.federation.results import Outcome
from leafcoop.federation.round import CONFUSION
from leafcoop.federation.simulation import Simulation
from leafcoop.model.mask_scores import (
    MaskScores,
    iou_table,
    leaf_and_stress,
    mask_scores,
    pixel_confusion_shapes,
)
from leafcoop.progress import announce, track
from leafcoop.report.findings import Findings
from leafcoop.report.pictures import MaskSample
from leafcoop.sums import Array, Arrays, Shapes, strip_prefix, total
from leafcoop.tasks import Lines, Task
from leafcoop.tasks.segmentation import rounds
from leafcoop.tasks.segmentation.healthy import least_severity_of
from leafcoop.tasks.segmentation.inference import count_patch_features
from leafcoop.tasks.segmentation.model import MaskModel
from leafcoop.tasks.segmentation.samples import MOST_SAMPLES, samples_of
from leafcoop.tasks.segmentation.statement import MaskStatement
from leafcoop.tasks.segmentation.tiling import DECODER_FEATURES, side_for

if TYPE_CHECKING:
    from leafcoop.training.learner import Learner


class Segmentation(Task):
    name = "masks"
    layout = "images/ beside masks/, or outlines from an annotation tool"
    only_one_class = "The masks hold only {}. Mark at least one more class."
    max_classes = MAX_MASK_CLASSES
    per_photo = False
    revision = 2
    measure = "mean IoU"
    model_class = MaskModel
    report_template = "segmentation.html"

    complete_labels = staticmethod(mask_labels)
    closed_form = staticmethod(rounds.oneshot_rounds)
    with_start_and_scores = staticmethod(rounds.with_start_and_scores)
    result_shapes = staticmethod(rounds.result_shapes)
    held_out_scores = staticmethod(rounds.held_out_scores)

    def labels_table(self, labels: Labels) -> tuple[str, Mapping[str, object]]:
        return "[masks]", {name: labels.masks.get(name, ()) for name in labels.names}

    def mask_store(self, photos: Sequence[Photo], labels: Labels, classes: Sequence[str]) -> MaskStore:
        return MaskStore({photo.path: photo for photo in photos}, labels, classes)

    def read(
        self, photos: Sequence[Photo], labels: Labels, classes: Sequence[str | None], encoder: Encoder | None
    ) -> tuple[Embedded, Array, MaskStore]:
        """A photo's features are the classes' shares of its mask, and its label is its smallest class."""
        masks = self.mask_store(photos, labels, [str(name) for name in classes])
        embedded = _class_shares(photos, masks)
        return embedded, np.where(embedded.features > 0, embedded.features, np.inf).argmin(axis=1), masks

    def feature_count(self, encoder: Encoder, recipe: Recipe) -> int:
        """Of a patch, or of a pixel in DeepLabV3+'s decoder."""
        return count_patch_features(encoder) if recipe.train == "head" else DECODER_FEATURES

    def photo_shapes(self, plan: Plan, size: int) -> Shapes:
        side = side_for(size)
        return {"features": (plan.classes,), "pixels": (side, side, 3), "masks": (side, side)}

    def default_encoder(self, recipe: Recipe) -> str | None:
        return None if recipe.train == "head" else DEEPLAB_ENCODER

    def default_recipe(self, recipe: Recipe) -> Mapping[str, object]:
        """Each photo is thousands of examples."""
        start = {} if recipe.train == "head" else {"start": "scratch"}
        return {"batch": 8, "momentum": 0.9, "lr": 0.02, **start}

    def check(self, plan: Plan) -> None:
        super().check(plan)
        recipe, head = plan.recipe, plan.recipe.train == "head"
        if recipe.batch > 256:
            raise LeafcoopError("With masks, --batch is at most 256.")
        if recipe.hidden is not None and not (head and 1 <= recipe.hidden <= 512):
            raise LeafcoopError("With masks, --hidden is for --train head, and is from 1 to 512.")
        if not head and recipe.start == "oneshot":
            raise LeafcoopError("DeepLabV3+ cannot start from oneshot. Leave out --start.")

    def hidden_units(self, needed: bool) -> int:
        return 64

    def learner_class(self, recipe: Recipe) -> type["Learner"]:
        from leafcoop.tasks.segmentation.learners import PixelLearner, TileLearner

        return PixelLearner if recipe.train == "head" else TileLearner

    def add_scores(self, findings: Findings, outcome: Outcome) -> Findings:
        """A farm's own are from the confusion counts that it remembered in the last round."""
        classes, farms = outcome.card.classes, {}
        overall = _scores(strip_prefix(CONFUSION, outcome.state), classes)
        for name, found in findings.farms.items():
            own = _scores(strip_prefix(CONFUSION, outcome.farms[name].memory), classes)
            gained = tuple(c for c in (overall.confusion if overall else ()) if c not in found.classes)
            farms[name] = found.model_copy(update={"masks": own, "classes_gained": gained})
        at_hand = {name: farm.examples for name, farm in outcome.farms.items()}
        samples = tuple(samples_of(outcome, at_hand, MOST_SAMPLES * outcome.compare))
        model = outcome.model
        assert isinstance(model, MaskModel)
        least = least_severity_of(model.segmenters[0]) if all(leaf_and_stress(classes)) else None
        update = {"masks": overall, "least_severity": least, "farms": farms, "samples": samples}
        return findings.model_copy(update=update)

    def train_alone(self, simulation: Simulation) -> tuple[MaskModel, Findings]:
        classes, segmenters, counts = simulation.card.classes, [], []
        samples: list[MaskSample] = []
        for name, own in simulation.dataset.farms.items():
            outcome, _ = simulation.federate({name: own.reweighted()})
            segmenters.append(rounds.segmenter_in(outcome.state, outcome.schedule.context))
            counts.append(strip_prefix(CONFUSION, outcome.state))
            if simulation.compare and len(samples) < MOST_SAMPLES:
                samples += samples_of(
                    outcome, {name: own}, max(1, MOST_SAMPLES // len(simulation.dataset.rows))
                )
        card = outcome.model.card.model_copy(update={"farms": tuple(simulation.dataset.rows)})
        model, overall = (
            MaskModel(card, tuple(segmenters)),
            total(counts, pixel_confusion_shapes(len(classes))),
        )
        farms = [{"masks": _scores(each, classes)} for each in counts]
        return model, simulation.findings_alone(
            model, farms, masks=_scores(overall, classes), samples=samples
        )

    def summary(self, findings: Findings) -> Lines:
        if findings.masks is None:
            yield "No photo was held out. Score the model with `leafcoop evaluate`."
        else:
            yield "Overlap (IoU) of the model's masks with the farms', on photos that it had not seen:\n"
            yield from iou_table({name: farm.masks for name, farm in findings.farms.items()}, findings.masks)
        if findings.least_severity:
            yield f"A leaf is called healthy up to a severity of {findings.least_severity:.2%}."
        if findings.privacy.epsilon:
            yield "It keeps nothing of how the photos look, so it cannot tell a picture of no plant."


TASK = Segmentation()


def _class_shares(photos: Sequence[Photo], masks: MaskStore) -> Embedded:
    """The photos that can be read with their masks. What the masks hold is said at once."""
    seen, count = fingerprint_files([photo.path for photo in photos]), len(masks.classes)
    shares, faults, statement = {}, defaultdict(list), MaskStatement(masks.labels, masks.classes)
    for row, index in track(enumerate(seen.readable), "Reading masks", len(seen.readable)):
        photo = photos[index]
        try:
            mask = read_mask(photo, masks.labels, masks.classes)
        except UnreadableMask as error:
            faults[str(error)].append(photo.path)
            continue
        areas = np.array(Image.fromarray(mask.labels).histogram()[:count])
        assert photo.mask
        statement.add(photo.path, photo.mask, areas, bool(areas.sum() < mask.labels.size), mask.maybe_turned)
        if areas.any():
            shares[row] = areas / areas.sum()
        else:
            faults["every pixel is ignored"].append(photo.path)
    statement.say()
    problems = by_cause(faults, "bad_mask", "Skipped for its mask ({})") + statement.warnings()
    return Embedded(
        [seen.readable[row] for row in shares],
        [seen.digests[row] for row in shares],
        [seen.fingerprints[row] for row in shares],
        np.array(list(shares.values()), np.float32).reshape(-1, count),
        seen.problems + announce(problems),
    )


def _scores(counts: Arrays, classes: Sequence[str]) -> MaskScores | None:
    return mask_scores(counts, classes) if counts and counts["photos"][0] > 0.5 else None
