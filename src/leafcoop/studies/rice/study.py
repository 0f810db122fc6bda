"""The rice study's data, and the training and scoring of each cell."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from pydantic import BaseModel

from leafcoop.atomic import writes_in_out
from leafcoop.config import DEFAULT_ENCODER, Place, Recipe, TrainConfig, make_config
from leafcoop.data.dataset import Dataset, load_for_training, subset, training_labels, without_ignored
from leafcoop.data.examples import FOLDS, Examples
from leafcoop.data.folders import read_farms
from leafcoop.data.labels import Labels, read_labels
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.plan import Context
from leafcoop.federation.run import train_dataset
from leafcoop.methods import find_method
from leafcoop.model.diagnosis import Predictions
from leafcoop.model.scores import Scores, confusion_counts, score
from leafcoop.studies.claims import Outcomes
from leafcoop.studies.networks import fit, hardware, logits_on
from leafcoop.studies.rice.presets import LARGE_ONLY, NETWORKS, PRESETS, Experiment
from leafcoop.studies.rice.report import ALL, Measured, RiceStudy
from leafcoop.studies.rice.splits import across_farms, for_tuning, split
from leafcoop.studies.runner import Cell, Runner, digest_of, preset_named
from leafcoop.sums import Array, softmax_of
from leafcoop.tasks.classification.model import classifier_of
from leafcoop.training.search import best_of, search

_LABELS = "rice-labels.toml"


@writes_in_out
def study_rice(
    data: Place,
    *,
    preset: str = "cpu",
    out: Place = "rice-study",
    encoder: Place = DEFAULT_ENCODER,
    minutes: float | None = None,
) -> RiceStudy:
    """Run the rice study, and write tables.md, results.json and figure6.png in `out`.

    Cells that `out` already holds for the same photos and settings are not run again. No cell is begun
    after `minutes`. docs/rice-study.md describes the presets.
    """
    setup = _Setup(Path(data), preset, encoder, Runner(out, minutes))
    return setup.runner.run([setup.cell(each) for each in setup.plan.experiments()], setup.results)


def _find(data: Path) -> tuple[list[Path], Labels]:
    rice = data / "rice" if (data / "rice").is_dir() else data
    folders = sorted(path for path in rice.glob("farm*") if path.is_dir())
    files = [place / _LABELS for place in (rice, rice.resolve().parent) if (place / _LABELS).is_file()]
    if not folders or not files:
        raise LeafcoopError(
            f"--data {data} has no {_LABELS if folders else 'farm folders'}. "
            f"Give a folder that holds rice/farm1, rice/farm2 and so on, and {_LABELS}."
        )
    return folders, read_labels(files[0])


class _Choice(BaseModel):
    encoder: Encoder
    lr: float | None


class _Setup:
    """What all the cells share."""

    def __init__(self, data: Path, preset: str, encoder: Place, runner: Runner) -> None:
        self.preset, self.plan, self.runner = preset, preset_named(preset, PRESETS), runner
        folders, labels = _find(data)
        farms = [without_ignored(farm, labels) for farm in read_farms(folders)]
        self.labels = labels.covering(name for names in training_labels(farms).values() for name in names)
        self.frozen = find_encoder(os.fspath(encoder)) if self.plan.frozen else None
        classes = self.labels.names
        dataset = load_for_training(farms, self.labels, classes, self.frozen, seed=0)
        self.dataset = runner.with_saved_groups(dataset)
        held = self.dataset.farms
        if len(held) < 3 or min(own.photograph_count for own in held.values()) < FOLDS:
            raise LeafcoopError(f"The study needs at least 3 farms, and {FOLDS} photographs at each.")
        self.large_farms = tuple(sorted(sorted(held, key=lambda name: -len(held[name]))[:2]))
        self.inputs: dict[str, object] = {"photos": digest_of(self.dataset), "classes": classes}
        self.inputs |= {"encoder": self.frozen.identity} if self.frozen else {}

    def cell(self, experiment: Experiment) -> Cell[Measured]:
        inputs = {**self.inputs, "effort": self.plan.settings(experiment.model).as_inputs()}
        return Cell(experiment.name, inputs, Measured, partial(self._measure, experiment))

    def results(self, done: dict[str, Measured], left: int) -> RiceStudy:
        def by_class(labels: Array) -> dict[str, int]:
            return dict(Counter(self.labels.names[at] for at in labels.tolist()))

        farms = self.dataset.farms | {ALL: self.dataset.everyone}
        first = {name: np.unique(own.photographs, return_index=True)[1] for name, own in farms.items()}
        return RiceStudy(
            preset=self.preset,
            encoder=self.frozen.name if self.frozen else None,
            frozen=self.plan.frozen,
            networks=self.plan.networks,
            files={name: by_class(own.labels) for name, own in farms.items()},
            photographs={name: by_class(own.labels[first[name]]) for name, own in farms.items()},
            large_farms=self.large_farms,
            cells=tuple(done.values()),
            cells_left=left,
            problems=tuple(self.dataset.problems),
        )

    def _measure(self, experiment: Experiment) -> Measured:
        began = monotonic()
        dataset = split(self.dataset, experiment.split, experiment.fold)
        method = experiment.method.removesuffix(LARGE_ONLY)
        if method != experiment.method:
            dataset = across_farms(dataset, self.large_farms)
        choice = self._choose(experiment, dataset)
        found: dict[str, Any]
        if method == "oneshot":
            found = {"scores": self._oneshot(dataset, choice.encoder), "photos_handed_over": 0}
        elif experiment.model == "frozen":
            found = self._head(dataset, choice.encoder, self._config(experiment.model, method, choice.lr))
        else:
            config = self._config(experiment.model, method, choice.lr)
            checkpoints = self.runner.checkpoints(experiment.name, self.cell(experiment).inputs)
            found = self._network(dataset, choice.encoder, config, checkpoints)
        seconds = monotonic() - began
        return Measured(
            **experiment._asdict(), encoder=choice.encoder.name, lr=choice.lr, seconds=seconds, **found
        )

    def _oneshot(self, dataset: Dataset, encoder: Encoder) -> dict[str, Scores]:
        """It chooses its settings on every fold that it is given, so it is not given the test fold."""
        rest, config = subset(dataset, dataset.everyone.folds != 0), TrainConfig(masking=False)
        head = classifier_of(train_dataset(rest, self.labels, encoder, config, compare=False).model).head()
        farms = {ALL: dataset.everyone, **dataset.farms}
        return {
            name: score(confusion_counts(test, head.predict(test.features)), self.labels.names)
            for name, own in farms.items()
            if len(test := own[own.folds == 0])
        }

    def _head(self, dataset: Dataset, encoder: Encoder, config: TrainConfig) -> dict[str, Any]:
        found = train_dataset(dataset, self.labels, encoder, config, compare=False).findings
        kind = "alone" if config.method.name == "alone" else "shared"
        scores = {name: getattr(each, kind) for name, each in {ALL: found, **found.farms}.items()}
        scores = {name: each for name, each in scores.items() if each}
        return {"scores": scores, "photos_handed_over": found.photos_handed_over}

    def _network(
        self, dataset: Dataset, encoder: Encoder, config: TrainConfig, checkpoints: Path
    ) -> dict[str, Any]:
        """Trained on folds 1 to 4 and scored on fold 0. With `alone`, each farm has a network of its own."""
        everyone, classes = dataset.everyone, self.labels.names
        tests = {name: test for name, own in dataset.farms.items() if len(test := own[own.folds == 0])}
        farms = {name: rest for name, own in dataset.farms.items() if len(rest := own[own.folds != 0])}
        test, curve, handed_over = everyone[everyone.folds == 0], {}, 0
        train = partial(fit, config, task=dataset.task, classes=len(classes), encoder=encoder)
        if config.method.name == "alone":
            answers = {}
            for name, own in tests.items():
                fitted = train({name: farms[name].reweighted()}, checkpoints=checkpoints / name)
                answers[name] = _predict(fitted.schedule.context, own)
        else:
            holders = {"the pool": everyone[everyone.folds != 0]} if config.method.baseline else farms
            fitted = train(holders, checkpoints=checkpoints, watch=partial(_accuracy, test))
            answers = {name: _predict(fitted.schedule.context, own) for name, own in tests.items()}
            curve, handed_over = fitted.curve, fitted.handed_over
        together = Predictions.joined([*answers.values()])
        scored = {ALL: (test, together)} | {name: (tests[name].reweighted(), answers[name]) for name in tests}
        # Split by file, `test` counts copies as unrelated. An interval must not.
        photographs = dict(zip(self.dataset.everyone.paths, self.dataset.everyone.photographs, strict=True))
        return {
            "scores": {name: score(confusion_counts(*pair), classes) for name, pair in scored.items()},
            "photos_handed_over": handed_over,
            "outcomes": Outcomes.of_accuracy(
                together.labels == test.labels, np.array([photographs[path] for path in test.paths])
            ),
            "curve": curve,
            "hardware": hardware(),
        }

    def _choose(self, experiment: Experiment, dataset: Dataset) -> _Choice:
        """One search for each test fold, by FedAvg, serves all the methods that train the same layers.

        Training on the large farms alone has its own, since the others' photos are then all test photos.
        """
        model, settings = experiment.model, self.plan.settings(experiment.model)
        encoder = self.frozen if model == "frozen" else find_encoder(NETWORKS[model], size=settings.size)
        assert encoder
        if experiment.method.startswith("oneshot"):
            return _Choice(encoder=encoder, lr=None)
        if settings.lr and model != "adsnn-bo":
            return _Choice(encoder=encoder, lr=settings.lr)
        method = "fedbn" if model == "frozen" and experiment.method in ("fedbn", "moon") else "fedavg"
        scope = LARGE_ONLY if experiment.method.endswith(LARGE_ONLY) else ""

        def choose() -> _Choice:
            given, tuning = self._config(model, method, settings.lr), for_tuning(dataset)
            if model == "frozen":
                best, config = search(
                    tuning, self.labels, encoder, given, settings.trials, train=train_dataset
                )
            else:
                best, config = best_of(
                    settings.trials, encoder, given, partial(self._trial, tuning, checkpoints)
                )
            return _Choice(encoder=best, lr=config.recipe.lr)

        cell = self.cell(experiment._replace(method=f"search-{method}{scope}"))
        checkpoints = self.runner.checkpoints(cell.name, cell.inputs)
        return self.runner.result(Cell(cell.name, cell.inputs, _Choice, choose))

    def _trial(self, dataset: Dataset, checkpoints: Path, encoder: Encoder, config: TrainConfig) -> float:
        own = checkpoints / f"{encoder.digest[:12]}-{config.recipe.rate:g}"
        return float(self._network(dataset, encoder, config, own)["scores"][ALL].photograph_accuracy)

    def _config(self, model: str, method: str, lr: float | None) -> TrainConfig:
        recipe: dict[str, object] = {"start": "scratch", "train": "head" if model == "frozen" else "all"}
        recipe |= self.plan.settings(model).recipe
        if method.startswith("pt-fedavg"):
            method, _, percent = method.rpartition("-")
            recipe["share"] = int(percent) / 100
        if method == "lf-fedavg":
            recipe["large_farms"] = self.large_farms
        return make_config(
            method=method,
            rounds=self.plan.settings(model).rounds,
            masking=False,
            last_round=True,  # the fold that would choose a round is the test fold
            hand_over_photos=find_method(method).hands_over_photos,
            recipe=Recipe.model_validate({"lr": lr, **recipe}),
        )


def _predict(context: Context, test: Examples) -> Predictions:
    return Predictions(softmax_of(np.array([*logits_on(context, test)]), 1), np.zeros(len(test), bool))


def _accuracy(test: Examples, context: Context) -> float:
    return float(np.mean(_predict(context, test).labels == test.labels))
