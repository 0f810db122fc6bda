"""What `leafcoop audit` finds in the public photo sets, and what it costs.

rice         its groups against rice-groups.csv
plantdoc     photographs in two splits or classes, against a search of all pairs
plantvillage merges among different leaves on one background
labels       labels of PlantDoc changed at random
edits        made crops and changes of light
augmented    made turns and crops, as augmentation tools make them
cold         the share of a first and of a second `train` that the search for copies takes
arbitrary    `train` on 16 leaves with arbitrary labels, and three copies of each
cleanvision  both tools on rice, from a cold start; cleanvision must be installed
"""

import csv
import json
import os
import resource
import shutil
import tempfile
import time
import zlib
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import photo_sets
from augmentations import KINDS
from copies import pairs, photos
from PIL import Image, ImageEnhance, ImageOps

from leafcoop import train
from leafcoop.auditing.cross_validation import find_suspects
from leafcoop.auditing.inventory import take_inventory
from leafcoop.auditing.results import Audit
from leafcoop.auditing.run import audit
from leafcoop.config import DEFAULT_ENCODER
from leafcoop.data.augmented.search import Photographs
from leafcoop.data.copies import group_copies
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import Labels
from leafcoop.encoders import embedding
from leafcoop.encoders.embedding import fingerprint_files
from leafcoop.encoders.spec import find_encoder
from leafcoop.sums import Array

Figures = dict[str, Any]

CHANGED = 0.05
SEEDS = 5
SAMPLE = 300
# The share of each side that is kept, and the brightness.
EDITS = [(0.9, 1.0), (0.75, 1.0), (0.6, 1.0), (1.0, 0.6), (1.0, 1.3), (0.8, 0.75)]


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def numbered(paths: list[str], groups: list[list[str]]) -> np.ndarray:
    first = {path: group[0] for group in groups for path in group}
    return np.unique([first.get(path, path) for path in paths], return_inverse=True)[1]


def summary(result: Audit) -> Figures:
    flaws = [problem for problem in result.problems if problem.kind in ("dark", "blurred", "tiny")]
    return {
        "files": result.files,
        "photographs": result.photographs,
        "problems": Counter(problem.kind for problem in result.problems),
        "flawed files": {problem.kind: len(problem.paths) for problem in flaws},
        "suspects": len(result.suspects),
        "background": {
            b.farm or "all": [round(b.accuracy, 3), round(b.baseline, 3)] for b in result.background
        },
    }


def against_reference(data: Path, groups: list[list[str]]) -> Figures:
    with (data / "rice-groups.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    found = numbered([str(data / "rice" / row["path"]) for row in rows], groups)
    reference = np.array([row["group"] for row in rows], int)
    farms = np.array([row["path"].split("/")[0] for row in rows])
    return {
        "precision": round(pairs(found, reference) / pairs(found), 4),
        "recall": round(pairs(found, reference) / pairs(reference), 4),
        "photographs by farm": {str(farm): len(set(found[farms == farm])) for farm in np.unique(farms)},
        "of farm4 also at farm2": len(set(found[farms == "farm4"]) & set(found[farms == "farm2"])),
    }


def rice(data: Path, scratch: Path, **encoder: Any) -> Figures:
    result = audit(sorted(data.glob("rice/farm*")), labels=data / "rice-labels.toml", out=scratch, **encoder)
    contained = {name: farm.contained_in for name, farm in result.farms.items() if farm.contained_in}
    return {**summary(result), **against_reference(data, result.copies), "contained in": contained}


def cleanvision(data: Path, scratch: Path, **encoder: Any) -> Figures:
    """Each with one process, its default checks, and its imports inside the time."""
    os.environ["LEAFCOOP_CACHE"] = str(scratch / "cache")
    find_encoder(encoder["encoder"])  # the download is not timed
    times = [cpu_seconds()]
    ours = rice(data, scratch, **encoder)
    times.append(cpu_seconds())
    rice(data, scratch, **encoder)
    times.append(cpu_seconds())
    from cleanvision import Imagelab

    lab = Imagelab(filepaths=list(map(str, photos(data / "rice"))), verbose=False)
    lab.find_issues(n_jobs=1, verbose=False)
    times.append(cpu_seconds())
    # Its near duplicates leave out the sets that are wholly exact ones, so the larger sets come last.
    groups = [*lab.info["exact_duplicates"]["sets"], *lab.info["near_duplicates"]["sets"]]
    flagged = {name: int(count) for name, count in lab.issue_summary.to_numpy()}
    cold, warm, theirs = np.diff(times).round(1).tolist()
    return {
        "leafcoop": {**ours, "cpu_seconds": cold, "cpu_seconds again": warm},
        "cleanvision": {**against_reference(data, groups), "flagged": flagged, "cpu_seconds": theirs},
    }


def correlated(paths: list[Path]) -> np.ndarray:
    """The pairs that the rule behind rice-groups.csv joins. It shares no code with the audit."""
    greys = np.array([Image.open(path).convert("L").resize((16, 16)) for path in paths], np.float32)
    greys -= greys.mean(axis=(1, 2), keepdims=True)
    greys /= np.linalg.norm(greys, axis=(1, 2), keepdims=True) + 1e-6
    views = [np.rot90(each, turns, (1, 2)) for each in (greys, greys[:, ::-1]) for turns in range(4)]
    best = np.max([greys.reshape(-1, 256) @ view.reshape(-1, 256).T for view in views], axis=0)
    return np.argwhere(np.triu(best > 0.98, 1))


def plantdoc(data: Path, scratch: Path, **encoder: Any) -> Figures:
    result, paths = audit(data / "plantdoc", out=scratch, **encoder), photos(data / "plantdoc")
    figures, reference = summary(result), [(paths[one], paths[other]) for one, other in correlated(paths)]
    for kind, part in {"in_two_splits": -3, "in_two_classes": -2}.items():
        reported = [set(problem.paths) for problem in result.problems if problem.kind == kind]
        wanted = [{str(one), str(other)} for one, other in reference if one.parts[part] != other.parts[part]]
        missed = [sorted(pair) for pair in wanted if not any(pair <= group for group in reported)]
        figures[kind] = {"reported": len(reported), "pairs by correlation": len(wanted), "missed": missed}
    return figures


def plantvillage(data: Path, scratch: Path, **encoder: Any) -> Figures:
    result = audit(data / "plantvillage", out=scratch, **encoder)
    return {**summary(result), "merged": result.copies}


def labels(data: Path, scratch: Path, encoder: str, size: int | None) -> Figures:
    clean = take_inventory(read_farms([data / "plantdoc"]), Labels(), find_encoder(encoder, size))
    classes, runs = sorted(set(clean.labels)), []
    for seed in range(SEEDS):
        random, given = np.random.default_rng(seed), list(clean.labels)
        rows = random.choice(len(given), round(CHANGED * len(given)), replace=False).tolist()
        for row in rows:
            given[row] = str(random.choice([name for name in classes if name != given[row]]))
        changed = set(clean.paths_of(rows))
        hits = [suspect.path in changed for suspect in find_suspects(replace(clean, labels=given))]
        runs.append(
            {"changed": len(rows), "suspects": len(hits), "found": sum(hits), "of 100": sum(hits[:100])}
        )
    return {"runs": runs}


def searched(paths: list[Path]) -> np.ndarray:
    """Each file's photograph, as `audit` and `train` find it. No encoder has a part in that."""
    return fingerprint_files(paths).search(paths).photographs


def edits(data: Path, scratch: Path, **_: Any) -> Figures:
    """Among all of PlantDoc. Each photo gets one edit, so that no copy bridges the way to another."""
    random, paths, made = np.random.default_rng(0), photos(data / "plantdoc"), {}
    (scratch / "made/leaf").mkdir(parents=True)
    for number, row in enumerate(random.choice(len(paths), SAMPLE, replace=False)):
        share, brightness = edit = EDITS[number % len(EDITS)]
        picture, start = Image.open(paths[row]).convert("RGB"), random.uniform(0, 1 - share, 2)
        picture = picture.crop((*start * picture.size, *(start + share) * picture.size))
        copy = scratch / f"made/leaf/{number}.jpg"
        ImageEnhance.Brightness(picture).enhance(brightness).save(copy, quality=80)
        made[copy] = edit, row
    groups = searched([*paths, *made])
    found = Counter(
        edit for at, (edit, row) in enumerate(made.values(), len(paths)) if groups[at] == groups[row]
    )
    return {"side {}, brightness {}".format(*edit): found[edit] / (SAMPLE / len(EDITS)) for edit in EDITS}


def augmented(data: Path, scratch: Path, **_: Any) -> Figures:
    with (data / "rice-groups.csv").open(newline="") as file:
        one_each = {row["group"]: data / "rice" / row["path"] for row in reversed(list(csv.DictReader(file)))}
    sets = {
        "rice": sorted(one_each.values()),
        **{name: photos(data / name) for name in ("plantvillage", "plantdoc")},
    }
    return {name: augmented_set(paths, scratch / name) for name, paths in sets.items()}


def augmented_set(paths: list[Path], folder: Path) -> Figures:
    """Half of the photos, on which no setting was chosen, get one copy each. The rest are there to mislead.

    One in four gets a second copy of the same kind, and loses its original.
    """
    random, kinds, files = np.random.default_rng(7), list(KINDS), dict[Path, int]()
    unused = [row for row, path in enumerate(paths) if zlib.crc32(path.name.encode()) % 2]
    folder.mkdir()
    cases = []
    for number, row in enumerate(random.permutation(unused).tolist()):
        kind, orphans = kinds[number % len(kinds)], number // len(kinds) % 4 == 3
        copies = [folder / f"{row}-{version}.jpg" for version in range(1 + orphans)]
        for copy in copies:
            picture = Image.open(paths[row]).convert("RGB")
            for edit in KINDS[kind]:
                picture = edit(picture, random)
            picture.save(copy, quality=int(random.integers(60, 96)))
        cases.append((kind, orphans, copies if orphans else [paths[row], *copies]))
        files |= dict.fromkeys(cases[-1][2], row)
    files |= {paths[row]: row for row in sorted(set(range(len(paths))) - set(unused))}
    found, sources = searched(list(files)), np.array(list(files.values()))
    photograph, hits = dict(zip(files, found, strict=True)), defaultdict(list)
    for kind, orphans, (one, other) in cases:
        for name in ("all", "without the original" if orphans else "with the original", kind):
            hits[name].append(photograph[one] == photograph[other])
    # The sets have copies of their own, which the first precision counts as errors and the second leaves out.
    known, right = searched(paths)[sources], pairs(found, sources)
    return {
        "files": len(files),
        "made pairs": len(cases),
        "recall": {name: round(float(np.mean(each)), 3) for name, each in hits.items()},
        "precision": round(right / pairs(found), 3),
        "precision without the set's own copies": round(
            right / (pairs(found) - pairs(found, known) + right), 3
        ),
    }


def cold(data: Path, scratch: Path, **encoder: Any) -> Figures:
    """On the costliest photos to search: thin leaves, of which half are turned copies of the others."""
    random, paths = np.random.default_rng(0), photos(data / "rice/farm3")
    for row in random.choice(len(paths), SAMPLE, replace=False):
        (folder := scratch / "farm" / paths[row].parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(paths[row], folder)
        Image.open(paths[row]).rotate(random.uniform(0, 360)).save(folder / f"turned-{paths[row].name}")

    def plain_copies(self: embedding.Embedded, paths: list[Path], rows: slice) -> Photographs:
        groups = group_copies(self.fingerprints[rows])
        return Photographs(groups, groups < 0, groups < 0, [])

    def seconds(name: str) -> Array:
        """Wall and CPU, of the first run and of the second."""
        os.environ["LEAFCOOP_CACHE"], spent = str(scratch / f"cache {name}"), []
        for _ in range(2):
            start = np.array([time.perf_counter(), cpu_seconds()])
            train([scratch / "farm"], out=scratch / name, **encoder)
            spent.append([time.perf_counter(), cpu_seconds()] - start)
        return np.array(spent)

    # Loading the encoder is left out of both, which makes the share larger.
    os.environ["LEAFCOOP_CACHE"] = str(scratch / "cache")
    embedding.embed(paths[:1], find_encoder(*encoder.values()))
    with (
        mock.patch.object(embedding, "sketch", lambda picture: b""),
        mock.patch.object(embedding.Embedded, "search", plain_copies),
    ):
        without = seconds("without")
    searching = seconds("searching")
    return {
        f"{run} run, {clock}": {
            "without the search": round(without[row, column], 1),
            "with it": round(searching[row, column], 1),
            "added": round(searching[row, column] / without[row, column] - 1, 3),
        }
        for (row, run), (column, clock) in product(enumerate(("first", "second")), enumerate(("wall", "CPU")))
    }


def arbitrary(data: Path, scratch: Path, **encoder: Any) -> Figures:
    """Photographs and accuracy, for several draws. Nothing can be learnt, so 50% is right."""
    figures = defaultdict(list)
    for name, seed in product(("plantvillage", "rice/farm3"), range(SEEDS)):
        paths, farm = photos(data / name), scratch / f"{name}{seed}"
        for number, row in enumerate(np.random.default_rng(seed).choice(len(paths), 16, replace=False)):
            (folder := farm / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            photo = Image.open(paths[row]).convert("RGB")
            turned = [photo.rotate(angle, Image.Resampling.BILINEAR) for angle in (15, 30)]
            for at, copy in enumerate([photo, ImageOps.crop(photo, photo.width // 10), *turned]):
                copy.save(folder / f"{number}-{at}.jpg")
        findings = train([farm], out=farm.with_suffix(".out"), **encoder).findings
        figures[name].append([findings.photographs, round(findings.shared.photograph_accuracy, 3)])
    return dict(figures)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (rice, plantdoc, plantvillage, labels, edits, augmented, cold, arbitrary, cleanvision)
    }
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--size", type=int)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = parts[given.part](given.data, Path(folder), encoder=given.encoder, size=given.size)
    print(json.dumps(figures, indent=2))
