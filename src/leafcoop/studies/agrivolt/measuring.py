"""Training and scoring one cell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from time import process_time

import numpy as np
import torch

from leafcoop.data.examples import Examples
from leafcoop.data.masks import Mask
from leafcoop.encoders.spec import Encoder
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.loop import steps
from leafcoop.federation.round import VALIDATION_FOLD
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.model.mask_scores import mask_scores, pixel_confusion, pixel_confusion_shapes
from leafcoop.model.storage import Task
from leafcoop.options import TrainConfig, make_config, noise_from
from leafcoop.privacy.accounting import epsilon_of
from leafcoop.studies.agrivolt.presets import BENCHMARKS, FARMS, Cell, Effort
from leafcoop.studies.agrivolt.results import Measured
from leafcoop.sums import Array, total
from leafcoop.tasks.classification.task import width_of
from leafcoop.tasks.segmentation.tiling import side_for
from leafcoop.training.batches import Batch, Pictures
from leafcoop.training.learner import Learner


@dataclass(frozen=True)
class Bench:
    """What all the cells on one set of photos share."""

    everyone: Examples
    farms: Array
    classes: tuple[str, ...]
    encoder: Encoder
    effort: Effort

    def measure(self, cell: Cell) -> Measured:
        began, config = process_time(), self._options(cell)
        task: Task = "masks" if self.everyone.masks else "classes"
        # The held-out farm does the validating, so the others train on all their photos.
        everyone = replace(self.everyone, folds=np.full(len(self.everyone), VALIDATION_FOLD + 1))
        holders = {f"farm{at}": everyone[self.farms == at] for at in range(FARMS) if at != cell.held_out}
        if config.is_baseline:
            holders = {"the pool": everyone[self.farms != cell.held_out]}
        plan = config.plan(len(self.classes), width_of(self.encoder, task, "all"), task)
        schedule = build_schedule(plan, config.privacy(len(holders), one_computer=True), self.encoder)
        assert schedule.context
        # The rounds after the last update only calibrate and score at the member farms.
        last = max(at for at, each in enumerate(schedule.rounds) if each.kind == "update")
        finished = next(
            islice(steps(schedule, InProcessAggregator(schedule, holders), Checkpoint()), last, None)
        )
        schedule.context.learner.load(finished.state)
        test = everyone[self.farms == cell.held_out]
        return Measured(
            benchmark=cell.benchmark,
            variant=cell.variant.name,
            held_out=cell.held_out,
            photos=len(test),
            score=self._score(schedule.context.learner, test),
            epsilon=epsilon_of(schedule.total_cost, config.noise.delta) if config.noise else None,
            seconds=process_time() - began,
        )

    def _options(self, cell: Cell) -> TrainConfig:
        effort, variant, render = self.effort, cell.variant, BENCHMARKS[cell.benchmark].render
        # The pool takes as many steps as the nine farms together.
        count = effort.local_steps and effort.local_steps * (FARMS - 1 if variant.method == "pooled" else 1)
        recipe: dict[str, object] = {
            **{"train": "all", "start": "scratch", "momentum": 0.9, "cosine": True, "augment": True},
            **{"lr": effort.lr, "batch": effort.batch, "local_epochs": effort.local_epochs},
            **{"local_steps": count, "render": render, **dict.fromkeys(variant.without, 0)},
        }
        if variant.method == "privagrivolt" and render:
            recipe["shade_masks"] = variant.masks
        mechanism = {"unit": "farm", "schedule": variant.schedule, "clip": variant.clip}
        noise = noise_from(variant.epsilon, **mechanism) if variant.epsilon else None
        # Without noise, masks change no bit of the result.
        return make_config(
            variant.method, noise, recipe=recipe, rounds=effort.rounds, seed=variant.seed, masking=bool(noise)
        )

    def _score(self, learner: Learner, test: Examples) -> float:
        if not test.masks:
            return float(np.mean([said == label for said, label in _predictions(learner, test)]))
        confusions = (
            pixel_confusion(Mask(mask), said, self.classes) for said, mask in _predictions(learner, test)
        )
        return mask_scores(total(confusions, pixel_confusion_shapes(len(self.classes))), self.classes).miou


def _predictions(learner: Learner, test: Examples) -> Iterator[tuple[Array, Array]]:
    """With the truth. Every method meets the same shade on a photo, and gets the masks that it trained on."""
    size = learner.encoder.preprocessing.size
    learner.eval()
    for row in range(len(test)):
        pictures = Pictures.of(test, np.array([row]), side_for(size) if test.masks else size, False)
        pictures = pictures.prepared(learner.plan.recipe, np.random.default_rng([1, row]), training=False)
        batch = Batch(pictures.pixels, torch.zeros(0), torch.zeros(0), pictures.known)
        with torch.no_grad():
            said = learner(batch.to(learner.device.name)).logits[0].argmax(dim=0).cpu().numpy()
        yield said, test.labels[row] if pictures.masks is None else pictures.masks[0].numpy()
