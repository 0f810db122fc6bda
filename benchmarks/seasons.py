"""What happens after the first season.

own_noise   a newcomer that waits, adds noise of its own, or accepts: the shared model at that farm
verdicts    the farms' verdict on each candidate, beside `compare` on PlantDoc's test part (real processes)
publishing  SIGKILL for a farm at each change that publishing makes in its home, and for the hub (Linux)
"""

import json
import os
import signal
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import photo_sets
from deployment import Deployment, family_of, plantdoc_farms

import leafcoop
from leafcoop.data.dataset import Dataset, subset
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.privacy.accounting import cost_allowed
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.own_noise import noised_statistics

_SHRINKAGE = 0.5


def own_noise(data: Path, scratch: Path) -> dict[str, object]:
    """Each rice site is the newcomer in turn, and one PlantDoc farm of five. It is scored in 5 folds."""
    rice, rice_labels = photo_sets.rice(data)
    plantdoc, labels, _ = photo_sets.plantdoc(data)
    found = defaultdict(list)
    for fold in range(5):
        for farm in ("farm1", "farm2", "farm3"):
            found[f"rice {farm}"].append(_newcomer(rice, rice_labels, farm, fold))
        found["PlantDoc"].append(_newcomer(photo_sets.spread(plantdoc, 5, fold), labels, "farm0", fold))
    return {
        f"{name}: wait, noise, accept": np.mean(each, axis=0).round(3).tolist()
        for name, each in found.items()
    }


def _newcomer(dataset: Dataset, labels: Labels, farm: str, fold: int) -> list[float]:
    everyone, classes, own = dataset.everyone, len(labels.names), np.zeros(len(dataset.everyone), bool)
    own[dataset.rows[farm]] = True
    held = photo_sets.outer_folds(everyone, 0) == fold
    members = Statistics.of(everyone[~np.isin(everyone.photographs, everyone.photographs[own])], classes, 1)
    test, training = everyone[own & held].reweighted(), subset(dataset, own & ~held)
    private = photo_sets.privately(training, labels, find_encoder()).everyone
    added = [
        noised_statistics(private, members.gaussians(), cost_allowed(4, 1e-5) ** -0.5),
        Statistics.of(training.everyone.reweighted(), classes, 1),
    ]
    totals = [
        Statistics(members.counts + each.counts, members.sums + each.sums, members.moments + each.moments)
        for each in added
    ]
    answers = (each.gaussians().head(_SHRINKAGE).predict(test.features).labels for each in [members, *totals])
    return [float(np.average(each == test.labels, weights=test.weights)) for each in answers]


def verdicts(data: Path, scratch: Path) -> dict[str, object]:
    """The published model has every third photo of four farms. Each candidate has them all, but the last."""
    farms, labels = plantdoc_farms(data, 4, scratch)
    lists, found = {path: path.read_text("utf-8").splitlines() for path in farms.values()}, {}

    def use_every(step: int) -> None:
        for path, (heading, *rows) in lists.items():
            path.write_text("\n".join([heading, *rows[::step]]), "utf-8")

    use_every(3)
    with Deployment(scratch, farms, labels) as deployment:
        deployment.hub.train(out=scratch / "published", farms=4)
        for name, step, settings in [
            ("three times the photos", 1, {}),
            ("those, at ε = 4", 1, {"epsilon": 4}),
            ("those, at ε = 1", 1, {"epsilon": 1}),
            ("the same photos again", 3, {}),
        ]:
            use_every(step)
            review = deployment.hub.train(out=scratch / name, hold=True, **settings).findings.review
            tested = leafcoop.compare([scratch / "published", scratch / name], on=data / "plantdoc/test")
            found[name] = {
                "farms": review.comparison,
                "test": tested.models[1].verdict.in_words("It", "that"),
            }
    return found


def publishing(data: Path, scratch: Path) -> dict[str, object]:
    """Two models are published in turn. What was killed is started again, as a service manager would."""
    farms, labels = plantdoc_farms(data, 3, scratch)
    home, seen = scratch / "farm0", Counter()
    with Deployment(scratch, farms, labels) as deployment:
        runs = [
            deployment.hub.train(out=scratch / "model", farms=3, seed=seed).findings.provenance.run
            for seed in (0, 1)
        ]
        cases = [("farm0", change) for change in range(1, 17)]
        cases += [(victim, change) for victim in ("publish", "serve") for change in (1, 6)]
        for number, (victim, change) in enumerate(cases):
            new, old = runs[number % 2], runs[1 - number % 2]
            deployment.start("publish", new)
            _after_changes(home, change, lambda new=new: _runs_in(home)[1] == new)
            for pid in reversed(family_of(deployment.processes[victim].pid)):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            deployment.processes[victim].wait()
            model, personal = ({old: "old", new: "new"}.get(run, "BROKEN") for run in _runs_in(home))
            if victim != "publish":
                deployment.start(victim)
            finished = _until(
                lambda new=new: {*(r for name in farms for r in _runs_in(scratch / name))} == {new}
            )
            deployment.processes["publish"].wait()
            seen[
                f"{victim} killed: model {model}, personal {personal}, {'finished' if finished else 'STUCK'}"
            ] += 1
    return dict(seen)


def _runs_in(home: Path) -> list[str | None]:
    runs = [None, None]
    for at, name in enumerate(("model", "personal")):
        with suppress(leafcoop.LeafcoopError):
            runs[at] = leafcoop.load(home / name).card.provenance.run
    return runs


def _after_changes(home: Path, count: int, is_over: Callable[[], bool]) -> None:
    """Returns once the files of the farm's models have been seen to change so many times."""

    def listing() -> set[tuple[str, int]]:
        folders = (each for each in home.iterdir() if each.name.startswith(("model", "personal")))
        return {(entry.path, entry.inode()) for folder in folders for entry in os.scandir(folder)}

    before, since = listing(), time.monotonic()
    while count:
        with suppress(FileNotFoundError):
            if before != (before := listing()):
                count, since = count - 1, time.monotonic()
        if time.monotonic() - since > 20:
            if is_over():
                return
            since = time.monotonic()


def _until(is_true: Callable[[], bool]) -> bool:
    return any(is_true() or time.sleep(1) for _ in range(300))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (own_noise, verdicts, publishing)}
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=parts)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(parts[given.part](given.data, Path(folder).resolve()), indent=2, ensure_ascii=False))
