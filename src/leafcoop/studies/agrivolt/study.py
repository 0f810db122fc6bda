"""The agrivolt study's ten farms, and the training and scoring of each cell."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic

import numpy as np

from leafcoop.atomic import writes_in_out
from leafcoop.config import Place, Recipe, TrainConfig, make_config
from leafcoop.data.dataset import load_for_training, training_labels, unsplit
from leafcoop.data.examples import Examples
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels, name_key
from leafcoop.data.masks import mask_labels
from leafcoop.encoders.pytorch import frozen_network
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.run import train_dataset
from leafcoop.model.mask_scores import MEGAPIXEL, pixel_confusion
from leafcoop.privacy.accounting import epsilon_of
from leafcoop.shade.versions import LATEST
from leafcoop.studies.agrivolt.overheads import Overheads, overheads_at
from leafcoop.studies.agrivolt.presets import BENCHMARKS, FARMS, PRESETS, WITH_MASKS, Experiment, Settings
from leafcoop.studies.agrivolt.report import AgrivoltStudy, Measured
from leafcoop.studies.claims import Outcomes
from leafcoop.studies.networks import fit, hardware, logits_on, shown
from leafcoop.studies.runner import Cell, Runner, digest_of, preset_named
from leafcoop.sums import Array
from leafcoop.tasks.classification.model import classifier_of
from leafcoop.tasks.segmentation.tiling import labels_at

_FOLDERS = {
    "plantvillage": ("plantvillage",),
    "plantdoc": ("plantdoc",),
    "aerial": ("agriculture-vision", "cwfid", "coffee"),
    "coffee": ("coffee",),
}
_BORDER = 3


@writes_in_out
def study_agrivolt(
    data: Place, *, preset: str = "cpu", out: Place = "agrivolt-study", minutes: float | None = None
) -> AgrivoltStudy:
    """Run the study, and write tables.md, results.json and two figures in `out`.

    Cells that `out` already holds are not run again, and none is begun after `minutes`. Those of a set that
    `data` lacks are left out. See docs/agrivolt-study.md.
    """
    plan, runner = preset_named(preset, PRESETS), Runner(out, minutes)
    folders, cells = _find(Path(data)), []
    setups: dict[str, _Setup] = {}
    for each in plan.experiments():
        if (photos := BENCHMARKS[each.benchmark].photos) in folders:
            if photos not in setups:
                setups[photos] = _Setup(photos, folders[photos], plan.settings(each.benchmark), runner)
            cells.append(setups[photos].cell(each, plan.settings_of(each)))
    sizes = (plan.classes.size,) if preset == "quick" else (224, 512)
    overheads = runner.result(Cell("overheads", sizes, Overheads, partial(overheads_at, sizes)))

    def results(done: dict[str, Measured], left: int) -> AgrivoltStudy:
        return AgrivoltStudy(
            preset=preset,
            classes=plan.classes,
            masks=plan.masks,
            pooled_rate=plan.pooled_rate,
            sets={photos: folders[photos].name for photos in setups},
            costs=overheads.costs,
            cells=tuple(done.values()),
            cells_left=left,
            problems=tuple(problem for each in setups.values() for problem in each.problems),
        )

    return runner.run(cells, results)


def _find(data: Path) -> dict[str, Path]:
    held = {name_key(path.name): path for path in sorted(data.glob("*/"))}
    found = {
        photos: [held[key] for key in map(name_key, names) if key in held]
        for photos, names in _FOLDERS.items()
    }
    if not (found["plantdoc"] or found["aerial"]):
        raise LeafcoopError(f"--data {data} needs plantdoc, or one of {', '.join(_FOLDERS['aerial'])}.")
    return {photos: paths[0] for photos, paths in found.items() if paths}


class _Setup:
    """What all the cells on one set of photos share. The set's own splits give way to the farms."""

    def __init__(self, photos: str, folder: Path, settings: Settings, runner: Runner) -> None:
        farm, encoder = unsplit(read_farm(folder)), find_encoder(settings.network, settings.size)
        if farm.has_masks != (photos in WITH_MASKS):
            raise LeafcoopError(f"{folder} should {'not ' if farm.has_masks else ''}have masks.")
        labels = mask_labels([farm], Labels().covering(training_labels([farm])[farm.name]))
        dataset = runner.with_saved_groups(load_for_training([farm], labels, labels.names, encoder, seed=0))
        if dataset.everyone.photograph_count < FARMS:
            raise LeafcoopError(f"{folder} has too few photographs for {FARMS} farms.")
        self.everyone, self.problems, self.classes = dataset.everyone, dataset.problems, labels.names
        self.farms = farm_numbers(photos, self.everyone, self.classes)
        self.encoder, self.runner = encoder, runner
        self.dataset, self.labels = dataset, labels
        self.inputs = {"photos": digest_of(dataset), "classes": self.classes, "encoder": encoder.identity}

    def cell(self, experiment: Experiment, settings: Settings) -> Cell[Measured]:
        detector = {"detector": LATEST} if experiment.variant.shade else {}
        inputs = {**self.inputs, "effort": settings, **detector}
        checkpoints = self.runner.checkpoints(experiment.name, inputs)
        return Cell(
            experiment.name, inputs, Measured, partial(self._measure, experiment, settings, checkpoints)
        )

    def _measure(self, experiment: Experiment, settings: Settings, checkpoints: Path) -> Measured:
        began, held_out, curve, epsilon = monotonic(), experiment.held_out, {}, None
        test, rest = self.everyone[self.farms == held_out], self.everyone[self.farms != held_out]
        if experiment.variant.method == "oneshot":
            counts = _counts(iter(self._closed_form(experiment, rest, test)), test)
        else:
            config = self._config(experiment, settings)
            holders = {f"farm{at}": self.everyone[self.farms == at] for at in range(FARMS) if at != held_out}
            fitted = fit(
                config,
                {"the pool": rest} if config.method.baseline else holders,
                self.dataset.task,
                len(self.classes),
                self.encoder,
                checkpoints,
                lambda context: _outcomes(_counts(logits_on(context, test), test), test).score,
            )
            counts, curve = _counts(logits_on(fitted.schedule.context, test), test), fitted.curve
            epsilon = epsilon_of(fitted.schedule.total_cost, config.noise.delta) if config.noise else None
        outcomes, (both, either) = _outcomes(counts, test), counts.sum(axis=2).tolist()
        pairs = zip(self.classes, both, either, strict=True) if test.masks else ()
        return Measured(
            benchmark=experiment.benchmark,
            variant=experiment.variant.name,
            held_out=held_out,
            photos=len(test),
            score=outcomes.score,
            epsilon=epsilon,
            seconds=monotonic() - began,
            iou={name: shared / union for name, shared, union in pairs if union},
            outcomes=outcomes,
            curve=curve,
            hardware=hardware(),
        )

    def _closed_form(self, experiment: Experiment, rest: Examples, test: Examples) -> Array:
        """The test photos' logits by `oneshot` on the frozen network. Its sums are those of the pool."""
        encoder = self.encoder.unshading() if experiment.variant.shade else self.encoder
        recipe = Recipe(train="all", render=BENCHMARKS[experiment.benchmark].render)

        def features(examples: Examples, seed: int) -> Array:
            pictures = shown(examples, encoder.preprocessing.size, recipe, "cpu", seed)
            return np.concatenate(
                [frozen_network(encoder).features(each.pixels.numpy()) for each in pictures]
            )

        shaded = replace(rest, features=features(rest, 0))
        dataset = replace(self.dataset, everyone=shaded, rows={"the farms": slice(0, len(rest))})
        model = train_dataset(dataset, self.labels, encoder, TrainConfig(masking=False), compare=False).model
        return classifier_of(model).head().logits(features(test, 1))

    def _config(self, experiment: Experiment, settings: Settings) -> TrainConfig:
        variant, render = experiment.variant, BENCHMARKS[experiment.benchmark].render
        # The pool takes as many steps as the nine farms together.
        farms = FARMS - 1 if variant.method == "pooled" else 1
        count = settings.local_steps and settings.local_steps * farms
        recipe: dict[str, object] = {
            **{"train": "all", "start": "scratch", "momentum": 0.9, "cosine": True, "augment": True},
            **{"lr": settings.lr, "batch": settings.batch, "local_epochs": settings.local_epochs},
            **{"local_steps": count, "render": render, **dict.fromkeys(variant.without, 0)},
        }
        if variant.method == "privagrivolt" and render:
            recipe["shade_masks"] = variant.masks
        mechanism = {"unit": "farm", "schedule": variant.schedule, "clip": variant.clip}
        noise = {"epsilon": variant.epsilon, **mechanism} if variant.epsilon else {}
        return make_config(
            method=variant.method,
            recipe=recipe,
            rounds=settings.rounds,
            seed=variant.seed,
            masking=False,  # on one computer, masks change no bit of the sum
            **noise,
        )


def _counts(logits: Iterator[Array], test: Examples) -> Array:
    """[hits or totals, class, file]. Masks are scored at their own size."""
    if not test.masks:
        right = np.array([each.argmax() for each in logits]) == test.labels
        return np.stack([right, np.ones(len(right))])[:, None]
    counts = []
    for each, path in zip(logits, test.paths, strict=True):
        truth = test.masks.whole(path)
        height, width = truth.labels.shape
        confusion = pixel_confusion(truth, labels_at(each, (width, height)), test.masks.classes)["confusion"]
        both = confusion.diagonal()
        counts.append([both, confusion.sum(axis=0) + confusion.sum(axis=1) - both])
    return np.asarray(np.stack(counts, axis=2) * MEGAPIXEL)


def _outcomes(counts: Array, test: Examples) -> Outcomes:
    """Of accuracy, or of mIoU without the background."""
    if test.masks and test.masks.background is not None:
        counts = np.delete(counts, test.masks.background, axis=1)
    return Outcomes.of(counts[0], counts[1], test.photographs)


def farm_numbers(photos: str, everyone: Examples, classes: Sequence[str]) -> Array:
    """Each file's farm, out of ten. All copies of a photograph go to the same farm."""
    _, first, photograph = np.unique(everyone.photographs, return_index=True, return_inverse=True)
    one_each = everyone[first]
    if photos == "plantvillage":
        return _by_crop(one_each, classes)[photograph]
    return (_by_background(one_each) if photos == "plantdoc" else _by_field(one_each))[photograph]


def _by_crop(examples: Examples, classes: Sequence[str]) -> Array:
    """Farms favour some crops. A crop at one farm alone could not be learnt once that farm is left out."""
    random, farms = np.random.default_rng(0), np.zeros(len(examples), np.int64)
    crops = np.array([re.split(r"[\W_]", name.casefold())[0] for name in classes])[examples.labels]
    for crop in np.unique(crops):
        shares = random.dirichlet(np.full(FARMS, 0.5))
        farms[crops == crop] = random.choice(FARMS, np.count_nonzero(crops == crop), p=shares)
    farms[random.permutation(len(farms))[:FARMS]] = np.arange(FARMS)
    return farms


def _by_background(examples: Examples) -> Array:
    """The set records no source. Photos are halved by how busy their borders are, then cut by brightness."""
    pixels = examples.pixels.of(examples.paths, 32).mean(axis=3)
    border = np.pad(np.zeros((32 - 2 * _BORDER,) * 2, bool), _BORDER, constant_values=True)
    busy = _in_equal_parts(pixels[:, border].std(axis=1), 2)
    return _in_equal_parts(pixels[:, border].mean(axis=1) + 256 * busy, FARMS)


def _by_field(examples: Examples) -> Array:
    """Agriculture-Vision names a tile `field_position`. Other sets are cut in the order of their names."""
    fields, field = np.unique([path.stem.partition("_")[0] for path in examples.paths], return_inverse=True)
    if len(fields) < FARMS:
        return _in_equal_parts(np.arange(len(examples)), FARMS)
    return _in_equal_parts(np.arange(len(fields)), FARMS)[field]


def _in_equal_parts(values: Array, parts: int) -> Array:
    return np.argsort(np.argsort(values, kind="stable")) * parts // len(values)
