"""A trained classifier: a head on an encoder's features, and the shared sums."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from leafcoop.data.examples import FOLDS, Examples
from leafcoop.data.labels import Labels
from leafcoop.encoders.embedding import Embedded, embed, embedded_by
from leafcoop.encoders.vit import has_graph
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import Context
from leafcoop.federation.round import CONFUSION, STATISTICS
from leafcoop.model.card import Card, SavedModel
from leafcoop.model.crops import positions
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.doubts import Doubt
from leafcoop.model.prior import Prior
from leafcoop.model.scores import Advice, confusion_counts, confusion_matrix
from leafcoop.privacy.statement import Statement, personal_statement, with_sketch
from leafcoop.sums import Array, Arrays, add_prefix, check_shapes, strip_prefix
from leafcoop.tasks.classification import closed_form, swamping
from leafcoop.tasks.classification.adaptation import adapt
from leafcoop.tasks.classification.calibration import predict_held_out, settings_in
from leafcoop.tasks.classification.choice import Adapted, own_or_shared
from leafcoop.tasks.classification.diagnoser import ClassDiagnoser
from leafcoop.tasks.classification.doubts import doubts_of
from leafcoop.tasks.classification.evaluation import evaluate
from leafcoop.tasks.classification.graph import classifier_graph, runner
from leafcoop.tasks.classification.head import HEAD, Head, prior_arrays, prior_in
from leafcoop.tasks.classification.lda import LEAST_COUNT, Statistics, statistics_in
from leafcoop.tasks.classification.personal import personal
from leafcoop.tasks.classification.sgd_rounds import tuned_encoder
from leafcoop.tasks.classification.sketch import weights_in

if TYPE_CHECKING:
    from onnx import ModelProto

    from leafcoop.tasks.classification.module import Classifier

_SHARED_CONFUSIONS, _OWN_CONFUSIONS = "confusions.shared", "confusions.own"


@dataclass(frozen=True)
class ClassModel(SavedModel):
    heads: tuple[Head, ...]
    statistics: Statistics | None
    """The shared sums, from which a farm makes its personal model."""
    confusions: Array | None = None
    """[true class, diagnosis]: the members' held-out photographs, by the shared head. None under noise."""
    own_confusions: Array | None = None
    """[head, true class, diagnosis]: the same for a head that is one farm's, on that farm's photographs."""

    evaluate = evaluate
    adapt = adapt
    closed_form_algorithm = staticmethod(closed_form.algorithm)
    is_swamped = staticmethod(swamping.is_swamped)
    when_swamped = staticmethod(swamping.when_swamped)

    @classmethod
    def from_state(cls, card: Card, state: Arrays, context: Context) -> "ClassModel":
        encoder = tuned_encoder(context, state) if context.uses_sgd else card.encoder
        card = card.model_copy(update={"settings": settings_in(state), "encoder": encoder})
        counts = strip_prefix(CONFUSION, state)
        head = Head.from_arrays(strip_prefix(HEAD, state))
        model = cls(card, (head,), statistics_in(state), confusion_matrix(counts) if counts else None)
        return model._stating(card.privacy)

    @classmethod
    def from_arrays(cls, card: Card, arrays: Arrays) -> "ClassModel":
        heads = tuple(
            Head.from_arrays(strip_prefix(f"heads.{n}", arrays)) for n in range(len(card.farms) or 1)
        )
        for head in heads:
            units = len(head.hidden.bias) if head.hidden else 0
            sizes = len(card.classes), heads[0].weights.shape[-1], units
            check_shapes(
                head.arrays(),
                Head.shapes(*sizes, shortlist=head.shortlist is not None, prior=bool(head.prior)),
            )
        if (prior := prior_in(arrays)) and card.settings:
            described = min(len(prior.vectors), len(card.classes))  # `adapt` may have added classes
            check_shapes(prior.arrays(), Prior.shapes(described, heads[0].weights.shape[1]))
            card = card.model_copy(update={"settings": replace(card.settings, prior=prior)})
        square = (len(card.classes),) * 2
        for name, shape in [(_SHARED_CONFUSIONS, square), (_OWN_CONFUSIONS, (len(heads), *square))]:
            counts = arrays.get(name, np.zeros(shape))
            if counts.shape != shape or not ((counts >= 0) & np.isfinite(counts)).all():
                raise ValueError(f"{name} does not hold counts of the model's classes")
        statistics = statistics_in(arrays) if strip_prefix(STATISTICS, arrays) else None
        return cls(card, heads, statistics, arrays.get(_SHARED_CONFUSIONS), arrays.get(_OWN_CONFUSIONS))

    def arrays(self) -> dict[str, Array]:
        arrays = add_prefix(STATISTICS, self.statistics.arrays() if self.statistics else {})
        arrays |= prior_arrays(self.card.settings.prior if self.card.settings else None)
        for number, head in enumerate(self.heads):
            arrays |= add_prefix(f"heads.{number}", head.arrays())
        confusions = {_SHARED_CONFUSIONS: self.confusions, _OWN_CONFUSIONS: self.own_confusions}
        return arrays | {name: counts for name, counts in confusions.items() if counts is not None}

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(
            name for at, name in enumerate(self.card.classes) if any(h.known[at] for h in self.heads)
        )

    @property
    def described_only(self) -> tuple[str, ...]:
        learnt = {self.card.classes[at] for head in self.heads for at in head.learnt.nonzero()[0]}
        return tuple(name for name in self.classes if name not in learnt)

    def head(self, farm: str | None = None) -> Head:
        return self.heads[self.position(farm)]

    def diagnoser(self, farm: str | None) -> ClassDiagnoser:
        """The network is loaded only for a heat map, or for a photo that the cache does not hold."""
        encoder, head = self.card.encoder, self.head(farm)
        run = cache(lambda: runner(graph) if (graph := self.graph(farm)) else self._module(head).run)

        def predict(paths: Sequence[Path]) -> tuple[Embedded, Predictions]:
            embedded = embed(paths, encoder, searched=False)
            found = head.predict(embedded.features if embedded.readable else head.centres[:0])
            return embedded, Predictions(found.probabilities[:, head.known], found.unfamiliar)

        classes = tuple(self.card.classes[at] for at in head.known.nonzero()[0])
        side, crops = encoder.preprocessing.size, positions(self.card.labels.crops, classes)
        described = tuple((~head.learnt[head.known]).nonzero()[0].tolist())
        return ClassDiagnoser(
            classes, side, lambda p: run()(p), predict, head.shortlist_threshold, crops, described
        )

    def scores(self, examples: Examples, labels: Labels, *, int8: bool = False) -> Array:
        """One file at a time: BLAS rounds a row differently among others, and a hub could contrive ties."""
        features, head = embedded_by(self.card.encoder.quantised(int8), examples).features, self.head()
        answers = [head.predict(row[None].copy()).labels[0] for row in features]
        return np.asarray(self.naming(labels)[examples.labels, answers], float)

    def scores_by_fold(self, examples: Examples, labels: Labels) -> Array | None:
        card, shared = self.card, self.statistics
        if (
            not (shared and card.settings)
            or len(shared.counts) < 2
            or card.privacy.epsilon
            or card.recipe is not None
        ):
            return None
        settings, examples = card.settings, embedded_by(card.encoder.quantised(), examples)
        heads = {
            fold: settings.applied(shared.gaussians(fold).head(settings.shrinkage)) for fold in range(FOLDS)
        }
        answers = predict_held_out(examples, heads, len(card.classes)).labels
        return np.asarray(self.naming(labels)[examples.labels, answers], float)

    def classes_only_from(self, examples: Examples) -> tuple[str, ...] | None:
        if self.statistics is None:
            return None
        own, everyone = examples.by_class(len(self.card.classes)), self.statistics.counts.sum(axis=0)
        return tuple(
            self.card.classes[at] for at in np.flatnonzero((own > 0) & (everyone - own < LEAST_COUNT))
        )

    def learnt_from(self, examples: Examples, labels: Labels) -> int | None:
        if self.statistics is None or self.statistics.sketch is None:
            return None
        renumbered = replace(examples, labels=self.naming(labels).argmax(axis=1)[examples.labels])
        return int(np.count_nonzero(weights_in(self.statistics.sketch, renumbered, member=False)))

    def doubts(self, examples: Examples, farm: str, *, in_sums: bool) -> list[Doubt]:
        """Under noise the sums only imitate the head, so no farm's can be subtracted."""
        if self.statistics is None or self.card.privacy.epsilon:
            return []
        examples = embedded_by(self.card.encoder, examples) if self.card.encoder.tuned else examples
        others = self.statistics.without(examples if in_sums else examples[:0])
        return doubts_of(farm, examples.reweighted(), others, self.card.classes)

    def personal(self, examples: Examples, farm: str) -> tuple["ClassModel", Advice]:
        shared, settings = self.statistics, self.card.settings
        assert shared and settings
        examples = embedded_by(self.card.encoder, examples) if self.card.encoder.tuned else examples
        fitted = personal(examples, shared, settings)
        own, private = Adapted(fitted.head, fitted.held_out), bool(self.card.privacy.epsilon)
        chosen = own_or_shared(own, examples, self.head(), shared, settings, private=private, member=True)
        return self.personal_to(farm, chosen, examples.reweighted()), chosen.advice

    def personal_to(self, farm: str, adapted: Adapted, labelled: Examples) -> "ClassModel":
        """A head that has changed without labels gets counts of zero: nothing is known of its mistakes."""
        classes = len(self.card.classes)
        own = np.zeros((1, classes, classes), np.float32) if adapted.is_own else None
        if adapted.held_out:
            own = confusion_matrix(confusion_counts(labelled, adapted.held_out))[None]
        card = self.card.model_copy(update={"personal_to": farm})
        model = replace(self, card=card, heads=(adapted.head,), own_confusions=own)
        return model._stating(personal_statement(self.card.privacy, farm))

    def _stating(self, privacy: Statement) -> "ClassModel":
        if self.statistics and self.statistics.sketch is not None:
            privacy = with_sketch(privacy)
        return replace(self, card=self.card.model_copy(update={"privacy": privacy}))

    def graph(self, farm: str | None) -> "ModelProto | None":
        return classifier_graph(self.card.encoder, self.head(farm)) if has_graph(self.card.encoder) else None

    def module(self, farm: str | None, pixels: Array) -> tuple["Classifier", Array, bool]:
        head = self.head(farm)
        module = self._module(head)
        expected = head.predict(module.network.features(pixels[None]))
        return module, expected.probabilities[0, head.known], bool(expected.unfamiliar[0])

    def _module(self, head: Head) -> "Classifier":
        from leafcoop.tasks.classification.module import Classifier

        return Classifier(self.card.encoder, head)


def classifier_of(model: SavedModel, flag: str = "This model") -> ClassModel:
    """For work that only a classifier can do."""
    if not isinstance(model, ClassModel):
        raise LeafcoopError(f"{flag} was trained on masks. Give a model trained on folders of classes.")
    return model
