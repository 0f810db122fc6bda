"""Trends from folders on one computer, and the files that they are saved in."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from leafcoop.atomic import write_atomically, writes_in_out
from leafcoop.config import Place
from leafcoop.data.copies import group_copies
from leafcoop.data.folders import as_paths, named_folders, read_farms
from leafcoop.data.labels import read_labels
from leafcoop.data.lists import USUAL_COLUMNS, ColumnNames, as_csv, inert
from leafcoop.errors import LeafcoopError, Problem, counted, printable
from leafcoop.model import storage
from leafcoop.scouting.confusions import Confusions, confusions_of, measure_confusions
from leafcoop.scouting.counts import Scouted, counts_of, read_scouting, weeks_of
from leafcoop.scouting.dates import monday_of, week_named
from leafcoop.scouting.findings import PlaceCounts, Row, Trends, describe
from leafcoop.scouting.page import render
from leafcoop.tasks.classification.model import ClassModel, classifier_of

PAGE, TABLE, FINDINGS = "trends.html", "trends.csv", "trends.json"


@writes_in_out
def trends(
    model: Place,
    folders: Place | Iterable[Place],
    *,
    out: Place | None = None,
    labelled: Place | Iterable[Place] | None = None,
    labels: Place | None = None,
    farm: str | None = None,
    encoder: Place | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
) -> Trends:
    """Each class's share of the photos in each folder, by week, and which have risen. See docs/trends.md.

    `model` is a model's folder. `labelled` are other photos, with labels, to measure its confusions on.
    `out` gets trends.html, trends.csv and trends.json.
    """
    named = named_folders(as_paths(folders))
    if files := [path for path in named.values() if not path.is_dir()]:
        raise LeafcoopError(f"{printable(files[0])} is a file. Give a folder of photos for each place.")
    stored = classifier_of(storage.load(Path(model)))
    stored = stored if encoder is None else stored.with_card(encoder=stored.card.encoder.kept_at(encoder))
    confusions, warnings = known_confusions(
        stored, farm, labelled, labels, ColumnNames(file_column, label_column)
    )
    found = {
        name: read_scouting(path, stored.card.encoder, stored.head(farm)) for name, path in named.items()
    }
    problems = [problem for each in found.values() for problem in each.problems]
    if not any(len(each.dated) for each in found.values()):
        cure = "Use the phone's own files, or put the day in each name, as in 2026-07-30-leaf.jpg."
        raise LeafcoopError("\n".join([f"No photo has a date. {cure}", *(each.message for each in problems)]))
    places = []
    for name, each in found.items():
        weeks = np.unique(weeks_of(each.dated)).tolist()
        counts = counts_of(each.dated, weeks, len(stored.classes))
        places.append(PlaceCounts(name, weeks, counts, each.undated, each.copies))
    warnings += _in_several_places(found)
    findings = describe(
        places, stored.classes, stored.card.labels, confusions, warnings=warnings, problems=problems
    )
    return save(findings, out)


def known_confusions(
    model: ClassModel,
    farm: str | None,
    labelled: Place | Iterable[Place] | None,
    labels: Place | None,
    columns: ColumnNames,
) -> tuple[Confusions, list[Problem]]:
    """From the `labelled` photos if there are any, and else from the model."""
    if not labelled:
        if labels or columns != USUAL_COLUMNS:
            raise LeafcoopError(
                "--labels, --file-column and --label-column are for the photos of --labelled."
            )
        return confusions_of(model, farm), []
    folders = read_farms(as_paths(labelled), columns)
    measured, problems = measure_confusions(model, farm, folders, read_labels(labels))
    return confusions_of(model, farm, measured), problems


def _in_several_places(found: Mapping[str, Scouted]) -> list[Problem]:
    groups = group_copies([mark for each in found.values() for mark in each.fingerprints])
    paths = np.concatenate([each.dated.paths for each in found.values()])
    what = "Counted once in each of several places, since they hold the same photograph"
    return counted("in_several_places", what, list(paths[np.bincount(groups)[groups] > 1]))


def save(findings: Trends, out: Place | None) -> Trends:
    if out is not None:
        write_atomically(Path(out, PAGE), render(findings).encode())
        write_atomically(Path(out, TABLE), _table(findings))
        write_atomically(Path(out, FINDINGS), findings.model_dump_json(indent=2).encode())
    return findings


def _table(findings: Trends) -> bytes:
    headings = [field.serialization_alias or name for name, field in Row.model_fields.items()]
    rows = (
        [
            *(inert(cell) if isinstance(cell, str) else cell for _, cell in row),
            monday_of(week_named(row.week)),
        ]
        for row in findings.rows
    )
    return as_csv([[*headings, "week_begins"], *rows])
