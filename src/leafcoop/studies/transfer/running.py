"""The sites that are left out, and the run over them."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import RootModel

from leafcoop.atomic import write_atomically
from leafcoop.data.copies import group_copies
from leafcoop.data.dataset import Dataset, load_for_scoring, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm, Photo, read_farm, read_farms
from leafcoop.data.labels import Labels, read_labels
from leafcoop.encoders.embedding import fingerprint_files
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.progress import track
from leafcoop.studies.cells import Cells, digest_of
from leafcoop.studies.pacing import preset_named
from leafcoop.studies.transfer.measuring import measure
from leafcoop.studies.transfer.results import SiteResult, TransferStudy

Place = str | os.PathLike[str]

_NEEDS = {
    "plantdoc": ("plantvillage", "plantdoc", "lab-to-field-labels.toml"),
    "rice": ("rice", "rice-labels.toml"),
}
_SAME_FARM = {"farm4": "farm2"}
"""All of farm 4's photographs are among farm 2's."""
_TRAIN, _TEST = "PlantDoc train", "PlantDoc test"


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


def study_transfer(
    data: Place,
    *,
    preset: str = "cpu",
    out: Place = "transfer-study",
    encoder: Place | None = None,
    quality: str = "fast",
    only: str | None = None,
) -> TransferStudy:
    """Run the study, and write tables.md and results.json in `out`. See docs/new-site.md.

    `only` is `rice` or `plantdoc`. Sites that `out` already holds are not measured again.
    """
    effort, data, out = preset_named(preset, PRESETS), Path(data), Path(out)
    if only is not None and only not in _NEEDS:
        raise LeafcoopError(f"There is no --only {only}. Choose {' or '.join(_NEEDS)}.")
    parts = [only] if only else list(_NEEDS)
    needed = [name for part in parts for name in _NEEDS[part]]
    if missing := [name for name in needed if not (data / name).exists()]:
        raise LeafcoopError(
            f"--data {data} has no {missing[0]}. Give a folder that holds {', '.join(needed)}."
        )
    features = find_encoder(encoder, None, quality)
    study = _written(TransferStudy(preset=preset, encoder=features.name, sites={}, problems=()), out)
    for part in parts:
        labels = read_labels(data / _NEEDS[part][-1])
        farms = _rice(data, effort.most) if part == "rice" else _plantdoc(data, effort.most)
        dataset = _load(farms, labels, features)
        kept = Cells(out / "cells", [digest_of(dataset), features.identity, effort.draws])
        cases = list(_cases(dataset))
        for case in track(cases, "Sites", len(cases)):
            cell = case.names[0].replace(" ", "-")
            if (found := kept.find(cell, _Cell)) is None:
                results = measure(case.members, case.site, case.test, len(labels.names), effort.draws)
                found = kept.keep(cell, _Cell(results))
            sites = study.sites | dict(zip(case.names, found.root, strict=True))
            study = _written(study.model_copy(update={"sites": sites}), out)
        study = _written(study.model_copy(update={"problems": (*study.problems, *dataset.problems)}), out)
    return study


class _Cell(RootModel[list[SiteResult]]):
    pass


def _written(study: TransferStudy, out: Path) -> TransferStudy:
    write_atomically(out / "results.json", study.model_dump_json().encode())
    tables = (table.markdown() for table in study.tables())
    write_atomically(out / "tables.md", "\n".join(["# At an unseen site\n", *tables]).encode())
    return study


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
    farms = [
        Farm(f.name, tuple(replace(p, split="train") for p in f.photos if p.path in first)) for f in farms
    ]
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
