"""Measuring the gap between training farms and a test site, all on one computer."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from leafcoop.atomic import write_atomically, writes_in_out
from leafcoop.config import DEFAULT_ENCODER, Place
from leafcoop.data.dataset import Dataset, held_out_split, load_for_scoring, subset, unsplit, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm, read_farms
from leafcoop.data.labels import Labels, likely_same, read_labels
from leafcoop.data.lists import ColumnNames
from leafcoop.data.summary import announce_farms
from leafcoop.domain_gap import distance as equations
from leafcoop.domain_gap.findings import Agreement, FarmGaps, Gap, agreement, as_matrix, describe
from leafcoop.domain_gap.page import render
from leafcoop.encoders.embedding import embedded_by
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.errors import LeafcoopError, Problem, printable
from leafcoop.federation.run import check_class_count
from leafcoop.model import storage
from leafcoop.model.card import SavedModel
from leafcoop.sums import Array
from leafcoop.tasks.classification.model import ClassModel, classifier_of

PAGE = "gap.html"
_FINDINGS = "gap.json"
_FEW = 5
_TYPICAL = 3


@writes_in_out
def gap(
    training: Place | Iterable[Place],
    test: Place,
    *,
    labels: Place | None = None,
    alpha: float | None = None,
    encoder: Place = DEFAULT_ENCODER,
    classifier: Place | None = None,
    out: Place | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
) -> Gap:
    """How hard the classes of `test` will be for a model trained on `training`. See docs/gap.md.

    `encoder` may be a model's folder, and `classifier` is one. `out` gets gap.html and gap.json.
    """
    check_alpha(alpha)
    places = [training] if isinstance(training, str | os.PathLike) else list(training)
    farms, problems = _read_farms(
        [Path(place) for place in places], Path(test), ColumnNames(file_column, label_column)
    )
    model = None if classifier is None else classifier_of(storage.load(Path(classifier)), "--classifier")
    encoder_model = storage.load(Path(encoder)) if Path(encoder, storage.CARD).is_file() else None
    spellings = read_labels(labels)
    spellings = model.card.labels.merged(spellings) if model else spellings
    announce_farms(farms, spellings)
    farms = [without_ignored(farm, spellings) for farm in farms]
    found = {farm.name: {photo.label for photo in farm.photos} for farm in farms}
    spellings = spellings.covering(name for names in found.values() for name in names)
    resolved = {farm: spellings.resolved(names) for farm, names in found.items()}
    classes = [name for name in spellings.names if any(name in names for names in resolved.values())]
    check_class_count(Labels(classes=dict.fromkeys(classes, ())))
    if model:
        _check_classifier(model, set[str]().union(*list(resolved.values())[:-1]))
    features = encoder_model.card.encoder if encoder_model else find_encoder(encoder)

    dataset = load_for_scoring(farms, spellings, classes, features)
    site, count = farms[-1].name, len(classes)
    ours, theirs = training_and_test(dataset, site)
    problems += dataset.problems + likely_same(resolved)
    distances = equations.distance(ours, theirs, count)
    counts = ours.by_class(count), theirs.by_class(count)
    shared = theirs[np.isin(theirs.photographs, ours.photographs)]
    problems += _warnings(classes, counts, shared, theirs)
    chosen = alpha or equations.choose_alpha(equations.distance(ours, ours, count))
    names, each = tuple(dataset.rows), [own.reweighted() for own in dataset.farms.values()]
    agreed = None
    if model:
        agreed, remarks = _agreement(model, encoder_model, features, classes, theirs, distances, chosen)
        named = ", ".join(map(str, filter(None, (classifier, model.card.provenance))))
        agreed = agreed.model_copy(update={"model": printable(named)})
        problems += remarks
    findings = describe(
        classes,
        distances,
        counts,
        chosen,
        _typical_photos(theirs, count),
        alpha_from="given" if alpha else "training photos",
        training=names[:-1],
        test=site,
        encoder=printable(os.fspath(encoder) if encoder_model else features.name),
        shared_photographs=shared.photograph_count,
        classifier=agreed,
        farms=FarmGaps(names=names, distance=as_matrix(equations.between_farms(each, count)))
        if len(names) > 2
        else None,
        problems=problems,
    )
    return save(findings, out)


def check_alpha(alpha: float | None) -> None:
    """Before any long work."""
    if alpha is not None and not 0 < alpha <= 1e6:
        raise LeafcoopError(f"--alpha {alpha:g}: give a number above 0, up to a million, or leave it out.")


def save(findings: Gap, out: Place | None) -> Gap:
    if out is not None:
        write_atomically(Path(out, _FINDINGS), findings.model_dump_json(indent=2).encode())
        write_atomically(Path(out, PAGE), render(findings).encode())
    return findings


def training_and_test(dataset: Dataset, site: str) -> tuple[Examples, Examples]:
    """The training side and the test side, each weighed as if the other did not exist."""
    if site not in dataset.rows or len(dataset.rows) < 2:
        side = site if site not in dataset.rows else "the training farms"
        causes = [problem.message for problem in dataset.problems if problem.kind != "empty_farm"]
        raise LeafcoopError("\n".join([f"No photo of {side} can be used. Check it and --labels.", *causes]))
    tested = np.zeros(len(dataset.everyone), bool)
    tested[dataset.rows[site]] = True
    return subset(dataset, ~tested).everyone, subset(dataset, tested).everyone


def _read_farms(training: list[Path], test: Path, columns: ColumnNames) -> tuple[list[Farm], list[Problem]]:
    """The photos that `train` would learn from, and last those that `evaluate` would score."""
    if not training:
        raise LeafcoopError("Name at least one training folder, and then the test folder.")
    again = [os.path.realpath(path) == os.path.realpath(test) for path in training]
    farms = read_farms(training if any(again) else [*training, test], columns)
    if any(again):
        own = farms[again.index(True)]
        farms.append(replace(own, name=f"{own.name} ({held_out_split(own) or 'again'})", problems=()))
    problems, sides = [], []
    for farm in farms:
        if split := held_out_split(farm):
            tested = farm is farms[-1]
            what = f"only its {split} split is measured" if tested else f"its {split} split is left out"
            problems.append(Problem("held_out", f"{farm.name}: {what}."))
            farm = replace(farm, photos=tuple(p for p in farm.photos if (p.split == split) == tested))
        sides.append(unsplit(farm))
    return sides, problems


def _warnings(
    classes: Sequence[str], counts: tuple[Array, Array], shared: Examples, test: Examples
) -> list[Problem]:
    problems = []
    if len(shared):
        message = (
            f"{shared.photograph_count:,} of the {test.photograph_count:,} test photographs are also among "
            "the training photos, so the gap looks smaller than it is. `leafcoop audit` lists the copies."
        )
        problems.append(Problem("shared_photographs", message, tuple(map(printable, shared.paths))))
    if not ((counts[0] > 0) & (counts[1] > 0)).any():
        message = "The two sides have no class in common. If they spell them differently, give --labels."
        problems.append(Problem("no_common_class", message))
    if np.count_nonzero(counts[0]) < 2:
        problems.append(Problem("one_class", "Training has one class, so every similarity is 1."))
    if thin := [name for name, n in zip(classes, counts[1], strict=True) if 0 < n < _FEW - 1e-6]:
        message = f"Fewer than {_FEW} test photographs, so their distances run high: {', '.join(thin)}."
        problems.append(Problem("thin_class", message))
    return problems


def _typical_photos(test: Examples, classes: int) -> dict[int, tuple[str, ...]]:
    means, typical = equations.class_means(test, classes), {}
    for label in np.unique(test.labels).tolist():
        own = test[test.labels == label]
        own = own[np.argsort(equations.distances_to(means[[label]], own)[:, 0], kind="stable")]
        firsts = np.sort(np.unique(own.photographs, return_index=True)[1])
        typical[label] = tuple(map(printable, own.paths[firsts[:_TYPICAL]]))
    return typical


def _check_classifier(model: ClassModel, trained: set[str]) -> None:
    if len(model.heads) > 1:
        raise LeafcoopError("--classifier has a diagnoser for each farm. Give a model that has one.")
    if trained.isdisjoint(known := model.classes):
        raise LeafcoopError(
            f"--classifier knows none of the training classes. It knows {', '.join(known)}. Give a model "
            "trained on these farms, or join the spellings by --labels."
        )


def _agreement(
    model: ClassModel,
    encoder_model: SavedModel | None,
    encoder: Encoder,
    classes: Sequence[str],
    test: Examples,
    distances: Array,
    alpha: float,
) -> tuple[Agreement, list[Problem]]:
    known, problems = model.classes, []
    trained = [name for name, yes in zip(classes, equations.held(distances)[0], strict=True) if yes]
    _check_classifier(model, set(trained))
    if odd := sorted(set(known) ^ set(trained)):
        message = f"The classifier chose only among classes that it and training share, not {', '.join(odd)}."
        problems.append(Problem("classifier_classes", message))
    same = model.card.encoder.identity == encoder.identity
    head, features = model.head(), (test if same else embedded_by(model.card.encoder, test)).features
    logits = np.log(head.predict(features).probabilities + 1e-300) if head.prior else head.logits(features)
    columns = [model.card.classes.index(name) if name in known else 0 for name in classes]
    among = np.array([name in known and name in trained for name in classes])
    cause = "The classifier reads the very features that the distance is measured in" if same else None
    if encoder_model and encoder.tuned and not same:
        # A model does not list its photos, so classes in common are the only sign of photos in common.
        aliases = encoder_model.card.labels.classes
        spellings = [each for name in encoder_model.classes for each in (name, *aliases.get(name, ()))]
        if common := sorted({model.card.labels.resolve(each) or "" for each in spellings} & set(known)):
            cause = (
                f"The encoder and the classifier both learnt {', '.join(common)}, likely from shared photos"
            )
    if cause:
        cure = "For a fair test, take an --encoder that is another network, or was tuned on another crop."
        problems.append(Problem("not_independent", f"† {cause}, so R is inflated. {cure}"))
    confusions = equations.confusion(test, logits[:, columns], among)
    return agreement(classes, distances, confusions, alpha, independent=not cause), problems
