"""The classification task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.config import Recipe
from leafcoop.data.dataset import Dataset
from leafcoop.data.examples import joined
from leafcoop.data.folders import Photo
from leafcoop.data.labels import Labels
from leafcoop.encoders.embedding import Embedded, count_features, embed, fingerprint_files
from leafcoop.encoders.spec import Encoder
from leafcoop.encoders.text_tower import class_vectors
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import MAX_CLASSES, Context, Plan, plan_for
from leafcoop.federation.round import CONFUSION, SIZE, STATISTICS, Round
from leafcoop.federation.simulation import Simulation
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.doubts import Doubt
from leafcoop.model.prior import Prior
from leafcoop.model.scores import Scores, confusion_counts, confusion_matrix, confusion_shapes
from leafcoop.progress import track
from leafcoop.report.findings import FarmFindings, Findings
from leafcoop.sums import Array, Arrays, Shapes, add_prefix
from leafcoop.tasks import Lines, Task
from leafcoop.tasks.classification import (
    closed_form,
    evaluation,
    fold_rounds,
    personal,
    private_head,
    sgd_rounds,
)
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.doubts import doubts_among
from leafcoop.tasks.classification.head import ESTIMATE, HEAD, HELD_OUT, PRIOR, SETTINGS, Head, prior_arrays
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.model import ClassModel, classifier_of

if TYPE_CHECKING:
    from leafcoop.training.learner import Learner


class Classification(Task):
    name = "classes"
    layout = "a subfolder for each class"
    only_one_class = (
        "All photos are of one class, {}. A diagnoser needs at least two: add a folder of another class, "
        "such as healthy leaves, or another farm."
    )
    max_classes = MAX_CLASSES
    per_photo = True
    measure = "accuracy"
    model_class = ClassModel
    report_template = "training.html"

    with_start_and_scores = staticmethod(sgd_rounds.with_start_and_scores)
    add_scores = staticmethod(evaluation.add_scores)
    held_out_scores = staticmethod(evaluation.held_out_scores)

    def labels_table(self, labels: Labels) -> tuple[str, Mapping[str, object]]:
        return "[labels]", dict.fromkeys(labels.names, ())

    def read(
        self, photos: Sequence[Photo], labels: Labels, classes: Sequence[str | None], encoder: Encoder | None
    ) -> tuple[Embedded, Array, None]:
        paths = [photo.path for photo in photos]
        embedded = embed(paths, encoder) if encoder else fingerprint_files(paths)
        position: dict[str | None, int] = {name: at for at, name in enumerate(classes) if name}
        numbers = [position.get(labels.resolve(photos[at].label), -1) for at in embedded.readable]
        return embedded, np.array(numbers), None

    def feature_count(self, encoder: Encoder, recipe: Recipe) -> int:
        return count_features(encoder)

    def photo_shapes(self, plan: Plan, size: int) -> Shapes:
        pixels = {} if plan.recipe.train == "head" else {"pixels": (size, size, 3)}
        return {"features": (plan.features,), **pixels}

    def hidden_units(self, needed: bool) -> int:
        return 128 if needed else 0

    def learner_class(self, recipe: Recipe) -> type["Learner"]:
        from leafcoop.tasks.classification.learner import PhotoLearner  # PyTorch takes seconds to import

        return PhotoLearner

    def initial_state(self, context: Context, labels: Labels) -> Arrays:
        return prior_arrays(_prior(context.plan, labels, context.encoder))

    def closed_form(self, context: Context) -> list[Round]:
        return closed_form.rounds(context.plan)

    def result_shapes(self, context: Context) -> Shapes:
        plan, sgd = context.plan, context.uses_sgd
        head = Head.shapes(
            plan.classes,
            plan.features,
            context.hidden_units if sgd else 0,
            shortlist=plan.leave_one_out,
            prior=plan.prior,
        )
        sums = Statistics.whole_shapes if plan.leave_one_out else Statistics.shapes
        shapes = {
            **add_prefix(HEAD, head),
            **add_prefix(STATISTICS, sums(plan.classes, plan.features)),
            **(context.reads if sgd else {}),
            **add_prefix(PRIOR, Prior.shapes(plan.classes, plan.features) if plan.prior else {}),
            SETTINGS: (3,),
        }
        if plan.privacy_unit:
            pulls = plan.review and plan.privacy_unit == "photo" and not sgd
            return {**shapes, ESTIMATE: (2,), **(private_head.calibration(plan).reads if pulls else {})}
        shapes |= add_prefix(CONFUSION, confusion_shapes(plan.classes))
        if plan.leave_one_out:
            return shapes
        held_out = {**add_prefix(HELD_OUT, head), SIZE: (2,)} if sgd else fold_rounds.fold_shapes(plan)
        return {**shapes, **held_out}

    def train_alone(self, simulation: Simulation) -> tuple[ClassModel, Findings]:
        dataset, card, in_rounds = simulation.dataset, simulation.card, simulation.config.in_rounds
        if simulation.config.recipe.train != "head" and len(dataset.rows) > 1:
            raise LeafcoopError(
                "A model holds one network, so --method alone trains one on one farm at a time."
            )
        heads, farms, scored, predictions = [], [], [], []
        fallback = replace(
            UNCALIBRATED, prior=_prior(plan_for(simulation.config, 2, 2), card.labels, card.encoder)
        )
        for name, held in track(dataset.farms.items(), "Training", 0 if in_rounds else len(dataset.rows)):
            if in_rounds:
                outcome = replace(simulation.federate({name: held.reweighted()})[0], compare=False)
                card, head = outcome.model.card, classifier_of(outcome.model).head()
                predicted = evaluation.held_out_predictions(outcome, held.reweighted())["shared"]
                held = evaluation.scored_rows(outcome, held)
            else:
                trained = personal.alone(held.reweighted(), len(card.classes), fallback)
                head = trained.head
                predicted = personal.alone_left_out(held.reweighted(), len(card.classes), trained.settings)
            heads.append(head)
            scored.append(held)
            predictions.append(predicted)
            farms.append(evaluation.scores_of(held.reweighted(), {"alone": predicted}, card.classes))
        card = card.model_copy(update={"farms": tuple(dataset.rows), "settings": None})
        counts = map(confusion_counts, (each.reweighted() for each in scored), predictions)
        model = ClassModel(
            card, tuple(heads), None, own_confusions=np.array([*map(confusion_matrix, counts)])
        )
        together = {"alone": Predictions.joined(predictions)}
        overall = evaluation.scores_of(joined(scored), together, card.classes)
        return model, simulation.findings_alone(model, farms, leave_one_out=not in_rounds, **overall)

    def doubts(self, dataset: Dataset, classes: Sequence[str]) -> list[Doubt]:
        return doubts_among(dataset.everyone, dataset.rows, classes)

    def summary(self, findings: Findings) -> Lines:
        def row(name: str, of: Findings | FarmFindings) -> list[str]:
            count = f"{of.saved.photos if of.saved else 0:,}" if findings.in_rounds else ""
            return [name, f"{of.photos:,}", count, *map(percent, (of.alone, of.shared, of.personal))]

        def percent(scores: Scores | None) -> str:
            return "-" if scores is None else f"{scores.accuracy:.1%}"

        yield "Files diagnosed correctly, by models that had not seen them:\n"
        farms = [[*row(name, farm), percent(farm.left_out)] for name, farm in findings.farms.items()]
        header = ["farm", "files", "scored", "alone", "shared", "personal", "left out"]
        yield [header, *farms, [*row("all", findings), ""]]


def _prior(plan: Plan, labels: Labels, encoder: Encoder | None) -> Prior | None:
    return Prior.of(class_vectors(labels, encoder)) if plan.prior and encoder else None


TASK = Classification()
