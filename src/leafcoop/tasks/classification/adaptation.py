"""A farm's personal model, from the shared model and its own photos. Nothing is sent."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from leafcoop.data.dataset import load_for_training, training_labels, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm, NoLabels, find_photos, read_farm
from leafcoop.data.labels import Labels, likely_same, name_key
from leafcoop.data.lists import USUAL_COLUMNS, ColumnNames, split_named
from leafcoop.data.summary import announce_farms
from leafcoop.data.tree import IMAGE_FOLDERS
from leafcoop.encoders.embedding import embed
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem, naming, printable
from leafcoop.model.card import SavedModel
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.scores import Advice, Scores, confusion_counts, score
from leafcoop.progress import inform
from leafcoop.sums import Array, normalised
from leafcoop.tasks.classification.learning_curve import MoreLabels, more_labels
from leafcoop.tasks.classification.site_head import fitting, resized, shared_classes

if TYPE_CHECKING:
    from leafcoop.tasks.classification.model import ClassModel

MOST_SUGGESTIONS = 500
_MOST_CONSIDERED = 3000
_NO_CLASS = IMAGE_FOLDERS | {"unlabelled", "unlabeled", "unsorted", "dcim", "camera", "cameraroll"}
_NOW_USED = ("loose_photo", "unlisted_photo", "undecided_photo", "outside_splits")


@dataclass(frozen=True)
class SitePhotos:
    farm: Farm
    """Those with labels, which may be none."""
    unlabelled: list[Path]


@dataclass(frozen=True)
class Unlabelled:
    """One file of each photograph."""

    paths: list[Path]
    features: Array
    problems: list[Problem]


@dataclass(frozen=True)
class Personal:
    model: SavedModel
    scores: Scores | None
    labelled: int
    unlabelled: int
    label_next: tuple[str, ...]
    problems: list[Problem]
    more_labels: MoreLabels
    advice: Advice


def adapt(
    model: "ClassModel",
    folder: Path | None,
    unlabelled: Sequence[Path],
    labels: Labels,
    suggest: int,
    columns: ColumnNames = USUAL_COLUMNS,
    name: str | None = None,
) -> Personal:
    """The result keeps the shared sums, so adapting it again starts afresh from the shared model."""
    card, shared, settings = model.card, model.statistics, model.card.settings
    if shared is None or settings is None:
        raise LeafcoopError(
            f"A model of --method {card.method} has no shared sums to adapt. Use a shared model."
        )
    if not 0 <= suggest <= MOST_SUGGESTIONS:
        raise LeafcoopError(f"--suggest {suggest}: give from 0 to {MOST_SUGGESTIONS} photos.")
    kept = len(shared_classes(model))
    card, shared = card.model_copy(update={"classes": card.classes[:kept]}), resized(shared, kept)
    labels = card.labels.merged(labels)
    site = read_site(folder, unlabelled, labels, columns)
    announce_farms([site.farm] if site.farm.photos else [], labels)
    if site.unlabelled:
        inform(f"{site.farm.name}: {len(site.unlabelled):,} photos without a label.")
    farm = without_ignored(site.farm, labels)
    found = training_labels([farm])[farm.name]
    labels = labels.covering(found)
    held = labels.resolved(found)
    new = [name for name in labels.names if name in held and name not in card.classes]
    classes = (*card.classes, *new)
    loose = embed_unlabelled(site, card.encoder)
    if found or (farm.photos and not loose.paths):
        dataset = load_for_training([farm], labels, classes, card.encoder, card.seed)
        own, problems = dataset.everyone, dataset.problems + loose.problems
    else:
        own, problems = Examples.none(shared.sums.shape[-1]), [*farm.problems, *loose.problems]
    if not len(own) and not loose.paths:
        causes = [problem.message for problem in problems] or ["The labels file ignores all of them."]
        raise LeafcoopError("\n".join([f"No photo in {farm.name} can be used.", *causes]))
    used = np.union1d(np.arange(kept), own.labels)  # a new class may have had no readable photo
    own, classes = replace(own, labels=np.searchsorted(used, own.labels)), tuple(classes[at] for at in used)
    shared, private = resized(shared, len(classes)), bool(card.privacy.epsilon)
    problems += likely_same({"the model": card.classes, farm.name: held})
    problems += naming("new_class", "Learnt from this farm's photos alone", classes[kept:])
    if settings.prior:
        problems += _unread_descriptions(card.labels, labels)
    fit = fitting(model, len(classes), own, loose.features)
    adapted = fit(own)
    if adapted.kept:
        message = f"The diagnoses stay the shared model's: {adapted.kept}. Label a few photos."
        problems.append(Problem("unchanged", message))
    if private and adapted.held_out and not adapted.is_own:
        message = (
            "The score is the shared model's own. If these photos were in its training run, it errs high."
        )
        problems.append(Problem("score_errs_high", message))
    widened = replace(
        model,
        card=card.model_copy(update={"classes": classes, "labels": labels}),
        statistics=shared,
        confusions=None
        if model.confusions is None
        else np.pad(model.confusions[:kept, :kept], (0, len(classes) - kept)),
    )
    asked = select_for_labelling(loose.features, own.features, suggest)
    return Personal(
        model=widened.personal_to(name or farm.name, adapted, own),
        scores=score(confusion_counts(own, adapted.held_out), classes) if adapted.held_out else None,
        labelled=own.photograph_count,
        unlabelled=len(loose.paths),
        label_next=tuple(printable(loose.paths[row]) for row in asked),
        problems=problems,
        more_labels=more_labels(own, adapted.held_out, lambda half: cast(Predictions, fit(half).held_out)),
        advice=adapted.advice,
    )


def _unread_descriptions(before: Labels, now: Labels) -> list[Problem]:
    changed = [name for name, texts in now.descriptions.items() if texts != before.descriptions.get(name)]
    return naming(
        "unread_description", "Only `train` and `start` read descriptions, so these change nothing", changed
    )


def read_site(
    folder: Path | None, unlabelled: Sequence[Path], known: Labels, columns: ColumnNames
) -> SitePhotos:
    """Every photo in `folder` that has no label counts with those under `unlabelled`."""
    named = folder or next(iter(unlabelled), None)
    if named is None:
        raise LeafcoopError("Name a folder of the farm's photos, with or without labels.")
    farm, loose = Farm(printable(Path(os.path.abspath(named)).name), ()), []  # noqa: PTH100
    further = find_photos(unlabelled)
    if folder is not None:
        with suppress(NoLabels):
            farm = read_farm(folder, columns)
        if farm.has_masks:
            raise LeafcoopError(printable(f"{folder} holds masks. Give a folder of classes, or of photos."))
        if folder.is_dir():
            loose = [path for path in find_photos([folder]) if not _is_test(path.relative_to(folder))]
        # `--unlabelled north/new` is the way to say that `new` is no class.
        inside = tuple(path.resolve() for path in unlabelled if folder.resolve() in path.resolve().parents)
        farm = _with_classes_only(farm, known, inside)
    seen = {os.path.realpath(photo.path) for photo in farm.photos}
    rest = {os.path.realpath(path): path for path in (*loose, *further)}
    return SitePhotos(farm, [path for real, path in rest.items() if real not in seen])


def _is_test(below: Path) -> bool:
    return "test" in map(split_named, below.parent.parts)


def _with_classes_only(farm: Farm, known: Labels, no_classes: Sequence[Path]) -> Farm:
    """A camera's `DCIM/`, a day's `2025-03-01/` and an archive's `north/north/` name no disease."""
    names = {photo.label for photo in farm.photos}
    places = {
        name
        for name in names
        if known.resolve(name) is None
        and not known.ignores(name)
        and (name_key(name) in (*_NO_CLASS, name_key(farm.name)) or _is_date(name))
    }
    problems = [problem for problem in farm.problems if problem.kind not in _NOW_USED]
    if listed := ", ".join(sorted(places)):
        cure = "If that is a class, list it in a file given by --labels."
        problems.append(Problem("not_a_class", f"Read as unlabelled photos: {listed}. {cure}"))
    photos = [photo for photo in farm.photos if photo.label not in places]
    if no_classes:
        photos = [p for p in photos if not any(map(p.path.resolve().is_relative_to, no_classes))]
    return replace(farm, photos=tuple(photos), problems=tuple(problems))


def _is_date(name: str) -> bool:
    return sum(map(str.isdigit, name)) >= 4 and not any(map(str.isalpha, name))


def embed_unlabelled(site: SitePhotos, encoder: Encoder) -> Unlabelled:
    """Without copies of photographs that have a label: a copy left behind is not asked for again."""
    own = embed(site.unlabelled, encoder)
    # By content, so that neither the files' names nor their order changes the model.
    order = sorted(range(len(own.digests)), key=own.digests.__getitem__)
    labelled = [photo.path for photo in site.farm.photos]
    paths = [*labelled, *(site.unlabelled[own.readable[row]] for row in order)] if order else []
    seen = embed(paths, encoder)
    groups = seen.search([paths[at] for at in seen.readable]).photographs if order else np.zeros(0)
    _, first = np.unique(groups, return_index=True)
    places = (seen.readable[row] - len(labelled) for row in np.sort(first))
    rows = [order[at] for at in places if at >= 0]
    return Unlabelled([site.unlabelled[own.readable[row]] for row in rows], own.features[rows], own.problems)


def select_for_labelling(loose: Array, labelled: Array, count: int) -> list[int]:
    """Rows of `loose`, best first, by greedy facility location: each covers the most photos not yet covered.

    At a new site the model's own doubt is a poor guide, since it is wrong where it is sure too.
    """
    if not len(loose):
        return []
    rows = np.arange(0, len(loose), -(-len(loose) // _MOST_CONSIDERED))
    both = np.concatenate([loose[rows], labelled])
    both = normalised(both - both.mean(axis=0), 1e-9)
    likeness = both @ both[: len(rows)].T
    covered = likeness[len(rows) :].max(axis=0, initial=0)
    chosen: list[int] = []
    for _ in range(min(count, len(rows))):
        gains = np.maximum(likeness[: len(rows)] - covered, 0).sum(axis=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, likeness[chosen[-1]])
    return [int(row) for row in rows[chosen]]
