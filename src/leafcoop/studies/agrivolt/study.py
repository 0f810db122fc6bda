"""The agrivolt study's ten farms, the training and scoring of each cell, and the normaliser's overhead."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from time import process_time

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from leafcoop.atomic import writes_in_out
from leafcoop.config import Place, TrainConfig, make_config
from leafcoop.data.dataset import load_for_training, training_labels, unsplit
from leafcoop.data.examples import Examples
from leafcoop.data.folders import read_farm
from leafcoop.data.labels import Labels, name_key
from leafcoop.data.masks import Mask, mask_labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.loop import steps
from leafcoop.federation.plan import VALIDATION_FOLD, Context, plan_for, privacy_for
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.model.mask_scores import mask_scores, pixel_confusion, pixel_confusion_shapes
from leafcoop.privacy.accounting import epsilon_of
from leafcoop.shade.geometry import CODE_SIZE
from leafcoop.shade.normaliser import Normaliser
from leafcoop.studies.agrivolt.presets import BENCHMARKS, FARMS, PRESETS, Experiment, Settings
from leafcoop.studies.agrivolt.report import AgrivoltStudy, Cost, Measured
from leafcoop.studies.runner import Cell, Runner, digest_of, preset_named
from leafcoop.sums import Array, total
from leafcoop.training.batches import Batch, Pictures

_FOLDERS = {
    "plantvillage": ("plantvillage",),
    "plantdoc": ("plantdoc",),
    "aerial": ("agriculture-vision", "cwfid", "coffee"),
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
                setups[photos] = _Setup(photos, folders[photos], plan.settings(each.benchmark))
            cells.append(setups[photos].cell(each))
    sizes = (plan.classes.size,) if preset == "quick" else (224, 512)
    overheads = runner.result(Cell("overheads", sizes, _Overheads, partial(_overheads, sizes)))

    def results(done: dict[str, Measured], left: int) -> AgrivoltStudy:
        return AgrivoltStudy(
            preset=preset,
            classes=plan.classes,
            masks=plan.masks,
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

    def __init__(self, photos: str, folder: Path, settings: Settings) -> None:
        farm, encoder = unsplit(read_farm(folder)), find_encoder(settings.network, settings.size)
        if farm.has_masks != (photos == "aerial"):
            raise LeafcoopError(f"{folder} should {'not ' if farm.has_masks else ''}have masks.")
        labels = mask_labels([farm], Labels().covering(training_labels([farm])[farm.name]))
        dataset = load_for_training([farm], labels, labels.names, encoder, seed=0)
        if dataset.everyone.photograph_count < FARMS:
            raise LeafcoopError(f"{folder} has too few photographs for {FARMS} farms.")
        self.everyone, self.problems, self.classes = dataset.everyone, dataset.problems, labels.names
        self.farms = farm_numbers(photos, self.everyone, self.classes)
        self.encoder, self.settings, self.task = encoder, settings, dataset.task
        self.metric = _mean_iou if photos == "aerial" else _accuracy
        inputs = {"photos": digest_of(dataset), "classes": self.classes, "encoder": encoder.identity}
        self.inputs = {**inputs, "effort": settings}

    def cell(self, experiment: Experiment) -> Cell[Measured]:
        return Cell(experiment.name, self.inputs, Measured, partial(self._measure, experiment))

    def _measure(self, experiment: Experiment) -> Measured:
        began, config = process_time(), self._config(experiment)
        held_out = experiment.held_out
        # The held-out farm does the validating, so the others train on all their photos.
        everyone = replace(self.everyone, folds=np.full(len(self.everyone), VALIDATION_FOLD + 1))
        holders = {f"farm{at}": everyone[self.farms == at] for at in range(FARMS) if at != held_out}
        if config.method.baseline:
            holders = {"the pool": everyone[self.farms != held_out]}
        features = self.task.feature_count(self.encoder, config.recipe)
        plan = plan_for(config, len(self.classes), features, self.task.name)
        schedule = build_schedule(plan, privacy_for(config, len(holders), one_computer=True), self.encoder)
        # The rounds after the last update only calibrate and score at the member farms.
        last = max(at for at, each in enumerate(schedule.rounds) if each.kind == "update")
        checkpoints = steps(schedule, InProcessAggregator(schedule, holders), Checkpoint())
        schedule.context.learner.load(next(islice(checkpoints, last, None)).state)
        test = everyone[self.farms == held_out]
        return Measured(
            benchmark=experiment.benchmark,
            variant=experiment.variant.name,
            held_out=held_out,
            photos=len(test),
            score=self.metric(_predictions(schedule.context, test), self.classes),
            epsilon=epsilon_of(schedule.total_cost, config.noise.delta) if config.noise else None,
            seconds=process_time() - began,
        )

    def _config(self, experiment: Experiment) -> TrainConfig:
        settings, variant, render = self.settings, experiment.variant, BENCHMARKS[experiment.benchmark].render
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
        masking = bool(noise)  # without noise, masks change no bit of the result
        return make_config(
            method=variant.method,
            recipe=recipe,
            rounds=settings.rounds,
            seed=variant.seed,
            masking=masking,
            **noise,
        )


def _accuracy(pairs: Iterator[tuple[Array, Array]], classes: Sequence[str]) -> float:
    return float(np.mean([said == label for said, label in pairs]))


def _mean_iou(pairs: Iterator[tuple[Array, Array]], classes: Sequence[str]) -> float:
    confusions = (pixel_confusion(Mask(mask), said, classes) for said, mask in pairs)
    return mask_scores(total(confusions, pixel_confusion_shapes(len(classes))), classes).miou


def _predictions(context: Context, test: Examples) -> Iterator[tuple[Array, Array]]:
    """With the truth. Every method meets the same shade on a photo, and gets the masks that it trained on."""
    learner = context.learner
    side = context.task.photo_shapes(context.plan, learner.encoder.preprocessing.size)["pixels"][0]
    learner.eval()
    for row in range(len(test)):
        pictures = Pictures.of(test, np.array([row]), side, False)
        pictures = pictures.prepared(learner.plan.recipe, np.random.default_rng([1, row]), training=False)
        batch = Batch(pictures.pixels, torch.zeros(0), torch.zeros(0), pictures.known)
        with torch.no_grad():
            said = learner(batch.to(learner.device.name)).logits[0].argmax(dim=0).cpu().numpy()
        yield said, test.labels[row] if pictures.masks is None else pictures.masks[0].numpy()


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


class _Overheads(BaseModel):
    costs: tuple[Cost, ...]


def _overheads(sizes: Sequence[int]) -> _Overheads:
    """What the normaliser costs beside ResNet-50."""
    import timm

    network, costs, threads = timm.create_model("resnet50"), [], torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for size in sizes:
            pixels = torch.rand(1, 3, size, size)
            costs.append(_cost("ResNet-50", network, pixels))
            costs.append(_cost("Normaliser", Normaliser(), pixels, pixels[:, :1], torch.zeros(1, CODE_SIZE)))
    finally:
        torch.set_num_threads(threads)
    return _Overheads(costs=tuple(costs))


@torch.no_grad()
def _cost(part: str, module: nn.Module, *inputs: Tensor) -> Cost:
    with FlopCounterMode(display=False) as counter:  # this pass is also the warm-up
        module.eval()(*inputs)
    began = process_time()
    module(*inputs)
    return Cost(
        part=part,
        size=inputs[0].shape[-1],
        parameters=sum(weight.numel() for weight in module.parameters()),
        multiplications=counter.get_total_flops() // 2,
        seconds=process_time() - began,
    )
