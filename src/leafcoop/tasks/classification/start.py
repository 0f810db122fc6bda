"""`leafcoop start`: a model from a labels file alone."""

from contextlib import suppress
from pathlib import Path

from leafcoop.config import FIELD, Place
from leafcoop.data.examples import Examples
from leafcoop.data.labels import Labels, without_a_crop
from leafcoop.encoders.spec import find_encoder
from leafcoop.encoders.text_tower import class_vectors
from leafcoop.errors import LeafcoopError
from leafcoop.federation.descriptions import undescribed
from leafcoop.federation.run import check_class_count
from leafcoop.model import storage
from leafcoop.model.card import Card
from leafcoop.model.prior import Prior
from leafcoop.model.provenance import Provenance
from leafcoop.privacy.statement import NO_PHOTOS
from leafcoop.progress import announce
from leafcoop.tasks.classification.descriptions import without_photos
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.model import ClassModel

_METHOD = "start"


def start_model(labels: Labels, encoder: Place | None, out: Path | None) -> ClassModel:
    if labels.masks:
        raise LeafcoopError("This labels file is for masks, which take photos. Use `leafcoop train`.")
    if len(labels.names) < 2:
        raise LeafcoopError(
            "A diagnoser needs at least two classes. List them under [labels] in the labels file."
        )
    check_class_count(labels)
    if out is not None:
        _check_destination(out)
    announce([*undescribed(labels), *without_a_crop(labels, labels.names)], "Note: ")
    found = find_encoder(encoder, None, FIELD)
    head, settings = without_photos(Prior.of(class_vectors(labels, found)))
    card = Card(
        method=_METHOD,
        classes=labels.names,
        labels=labels,
        encoder=found,
        seed=0,
        privacy=NO_PHOTOS,
        settings=settings,
        provenance=Provenance.now(()),
    )
    classes, features = head.weights.shape
    model = ClassModel(card, (head,), Statistics.of(Examples.none(features), classes, folds=1))
    if out is not None:
        storage.save(model, out)
    return model


def _check_destination(out: Path) -> None:
    storage.check_destination(out)
    held = None
    with suppress(LeafcoopError):
        held = storage.load(out).card
    if held and (held.method != _METHOD or held.personal_to):
        raise LeafcoopError(f"--out {out} holds a model that learnt from photos. Name a new folder.")
