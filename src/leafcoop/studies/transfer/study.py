"""The sites that are left out, each scored by the shared model as it is and adapted with a few labels."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
from pydantic import RootModel

from leafcoop.atomic import writes_in_out
from leafcoop.config import FIELD, Place
from leafcoop.data.copies import group_copies
from leafcoop.data.dataset import Dataset, load_for_scoring, unsplit, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm, Photo, read_farm, read_farms
from leafcoop.data.labels import Labels, read_labels
from leafcoop.encoders.embedding import fingerprint_files
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.encoders.text_tower import class_vectors, phrases_for
from leafcoop.errors import LeafcoopError
from leafcoop.federation.descriptions import undescribed
from leafcoop.model.card import Settings
from leafcoop.model.prior import Prior
from leafcoop.model.scores import confusion_counts, score
from leafcoop.studies.runner import Cell, Runner, check_holds, digest_of, preset_named
from leafcoop.studies.transfer.report import SHOTS, Narrow, SiteResult, TransferStudy
from leafcoop.sums import Array
from leafcoop.tasks.classification.adaptation import select_for_labelling
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.domain_shift import adapt_head
from leafcoop.tasks.classification.head import Head
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.personal import OwnHead, alone

_NEEDS = {
    "plantdoc": ("plantvillage", "plantdoc", "lab-to-field-labels.toml"),
    "rice": ("rice", "rice-labels.toml"),
}
_SAME_FARM = {"farm4": "farm2"}
"""All of farm 4's photographs are among farm 2's."""
_TRAIN, _TEST = "PlantDoc train", "PlantDoc test"
_MOST_NARROW_FARMS = 30


@dataclass(frozen=True)
class Preset:
    draws: int
    most: int | None
    """Files of each class, in the laboratory and at each rice farm."""


PRESETS = {"quick": Preset(1, 30), "cpu": Preset(3, None), "paper": Preset(20, None)}


@dataclass(frozen=True)
class _Case:
    names: tuple[str, ...]
    members: Examples
    site: Examples
    test: Examples | None = None


_Measured = RootModel[list[SiteResult]]


@writes_in_out
def study_transfer(
    data: Place,
    *,
    preset: str = "cpu",
    out: Place = "transfer-study",
    encoder: Place | None = None,
    quality: str = "fast",
    only: str | None = None,
    minutes: float | None = None,
) -> TransferStudy:
    """Run the study, and write tables.md and results.json in `out`. See docs/transfer-study.md.

    `only` is `rice` or `plantdoc`. Sites that `out` already holds are not measured again, and none is begun
    after `minutes`.
    """
    plan, runner, data = preset_named(preset, PRESETS), Runner(out, minutes), Path(data)
    if only is not None and only not in _NEEDS:
        raise LeafcoopError(f"There is no --only {only}. Choose {' or '.join(_NEEDS)}.")
    parts = [only] if only else list(_NEEDS)
    check_holds(data, [name for part in parts for name in _NEEDS[part]])
    features, cells, sites, problems = find_encoder(encoder, None, quality), [], {}, []
    for part in parts:
        labels = read_labels(data / _NEEDS[part][-1])
        dataset = _load((_rice if part == "rice" else _plantdoc)(data, plan.most), labels, features)
        dataset = runner.with_saved_groups(dataset)
        inputs = [digest_of(dataset), features.identity, plan.draws]
        problems += dataset.problems
        settings = UNCALIBRATED
        if quality == FIELD:
            problems += undescribed(labels)
            settings = replace(settings, prior=Prior.of(class_vectors(labels, features)))
            inputs.append([phrases_for(labels, name) for name in labels.names])
        for case in _cases(dataset):
            measure = partial(_measure, case, len(labels.names), plan.draws, settings)
            cells.append(Cell(case.names[0].replace(" ", "-"), inputs, _Measured, measure))
            sites[cells[-1].name] = case.names

    def results(done: dict[str, _Measured], left: int) -> TransferStudy:
        found = dict(pair for name in done for pair in zip(sites[name], done[name].root, strict=True))
        return TransferStudy(
            preset=preset, encoder=features.name, sites=found, problems=tuple(problems), cells_left=left
        )

    return runner.run(cells, results)


def _rice(data: Path, most: int | None) -> list[Farm]:
    photos: dict[str, tuple[Photo, ...]] = defaultdict(tuple)
    for farm in read_farms(sorted(data.glob("rice/farm*"))):
        photos[f"rice {_SAME_FARM.get(farm.name, farm.name)}"] += _at_most(farm.photos, most)
    if len(photos) < 2:
        raise LeafcoopError(f"{data / 'rice'} needs at least two farms, named farm1, farm2 and so on.")
    return [Farm(name, own) for name, own in photos.items()]


def _plantdoc(data: Path, most: int | None) -> list[Farm]:
    field = read_farm(data / "plantdoc").photos
    return [
        Farm(_TEST, tuple(photo for photo in field if photo.split == "test")),  # first, to keep its copies
        Farm(_TRAIN, tuple(photo for photo in field if photo.split != "test")),
        Farm("plantvillage", _at_most(read_farm(data / "plantvillage").photos, most)),
    ]


def _at_most(photos: Sequence[Photo], most: int | None) -> tuple[Photo, ...]:
    by_label = defaultdict(list)
    for photo in sorted(photos, key=lambda p: hashlib.sha256(os.fsencode(p.path.name)).digest()):
        by_label[photo.label].append(photo)
    chosen = {photo.path for each in by_label.values() for photo in each[:most]}
    return tuple(photo for photo in photos if photo.path in chosen)


def _load(farms: Sequence[Farm], labels: Labels, encoder: Encoder) -> Dataset:
    """Only the first file of each photograph, so that none is at two sites and no copy is embedded."""
    farms = [without_ignored(farm, labels) for farm in farms]
    paths = [photo.path for farm in farms for photo in farm.photos]
    seen = fingerprint_files(paths)
    first = {
        paths[seen.readable[row]] for row in np.unique(group_copies(seen.fingerprints), return_index=True)[1]
    }
    farms = [unsplit(Farm(f.name, tuple(p for p in f.photos if p.path in first))) for f in farms]
    dataset = load_for_scoring(farms, labels, labels.names, encoder)
    if missing := [farm.name for farm in farms if farm.name not in dataset.rows]:
        raise LeafcoopError(f"{missing[0]} has no photo of a class in the labels file. Check --data.")
    return replace(dataset, problems=seen.problems + dataset.problems)


def _cases(dataset: Dataset) -> Iterator[_Case]:
    farms = dataset.farms
    if _TRAIN in farms:
        cases = [_Case((_TRAIN, _TEST), farms["plantvillage"], farms[_TRAIN], farms[_TEST])]
    else:
        everyone, rows = dataset.everyone, np.arange(len(dataset.everyone))
        cases = [_Case((n,), everyone[np.delete(rows, own)], farms[n]) for n, own in dataset.rows.items()]
    for case in cases:
        if np.isin(case.site.labels, case.members.labels).sum() < 2:
            raise LeafcoopError(
                f"{case.names[0]} shares too few photos' classes with the rest. Check --data."
            )
        yield case


@dataclass(frozen=True)
class _Adapter:
    site: Examples
    shared: Statistics
    members: OwnHead

    def head(self, labelled: Array, loose: Array) -> Head:
        own, features = self.site[labelled], self.site.features[loose]
        return adapt_head(self.members.head, self.shared, self.members.settings, own, features).head


def _measure(case: _Case, classes: int, draws: int, settings: Settings) -> _Measured:
    """Scored on the site's photos that were given no label, and then on `test`, which nothing learns from.

    Each row is a photograph. Photos of a class that the members lack are among the unlabelled, unscored.
    """
    members, site, tests = case.members, case.site, [] if case.test is None else [case.test]
    # By the one law, these are the sums and the head that the members would reach together.
    adapter = _Adapter(site, Statistics.of(members, classes), alone(members, classes, settings))
    plain, everything = adapter.members.head, np.arange(len(site))
    scored = np.flatnonzero(plain.learnt[site.labels])
    present = np.unique(site.labels[scored])
    none = everything[:0]

    def accuracies(head: Head, labelled: Array) -> list[float]:
        return [_accuracy(head, part) for part in (site[np.setdiff1d(scored, labelled)], *tests)]

    def with_both(labelled: Array) -> list[float]:
        return accuracies(adapter.head(labelled, np.setdiff1d(everything, labelled)), labelled)

    found: dict[tuple[str, int], list[list[float]]] = defaultdict(list)
    budget = min(2 * len(present), len(scored) // 2)
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(scored)
        found["at_random", 0].append(with_both(order[:budget]))
        for count in SHOTS:
            rows = [order[site.labels[order] == label] for label in present]
            labelled = np.concatenate([each[: min(count, max(len(each) - 1, 1))] for each in rows])
            own = alone(site[labelled], classes, settings).head
            found["alone", count].append(accuracies(own, labelled))
            found["labelled", count].append(accuracies(adapter.head(labelled, none), labelled))
            found["both", count].append(with_both(labelled))
    suggested = with_both(scored[select_for_labelling(site.features[scored], site.features[:0], budget)])
    unlabelled, names = adapter.head(none, everything), [str(at) for at in range(classes)]
    results = [
        SiteResult(
            photographs=len(part),
            plain=_accuracy(plain, part),
            unlabelled=_accuracy(unlabelled, part),
            calibration_error=score(
                confusion_counts(part, unlabelled.predict(part.features)), names
            ).calibration_error,
            **{
                kind: {count: [each[at] for each in found[kind, count]] for count in SHOTS}
                for kind in ("alone", "labelled", "both")
            },
            at_random=[each[at] for each in found["at_random", 0]],
            suggested=suggested[at],
            narrow={} if at else {n: _narrow(adapter, present, n) for n in (1, 2) if n <= len(present)},
        )
        for at, part in enumerate([site[scored], *tests])
    ]
    return _Measured(results)


def _narrow(adapter: _Adapter, present: Array, classes: int) -> Narrow:
    site, plain, adapted = adapter.site, [], []
    farms = np.random.default_rng(0).permutation(list(combinations(present, classes)))
    for chosen in farms[:_MOST_NARROW_FARMS]:
        rows = np.flatnonzero(np.isin(site.labels, chosen))
        plain.append(_accuracy(adapter.members.head, site[rows]))
        adapted.append(_accuracy(adapter.head(rows[:0], rows), site[rows]))
    worst = float(np.subtract(adapted, plain).min())
    return Narrow(farms=len(plain), plain=fmean(plain), adapted=fmean(adapted), worst_change=worst)


def _accuracy(head: Head, examples: Examples) -> float:
    return float(np.sum(head.predict(examples.features).labels == examples.labels) / max(len(examples), 1))
