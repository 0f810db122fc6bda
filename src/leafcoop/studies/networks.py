"""Training one cell's network, so that it resumes, and reading its answers on test photos."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

import numpy as np
import torch

from leafcoop.config import Recipe, TrainConfig
from leafcoop.data.examples import Examples
from leafcoop.encoders.devices import choose_device
from leafcoop.encoders.spec import Encoder
from leafcoop.federation.checkpoints import Checkpoint, Checkpoints
from leafcoop.federation.loop import Aggregator, RoundRunner
from leafcoop.federation.plan import VALIDATION_FOLD, Context, plan_for, privacy_for
from leafcoop.federation.schedule import TrainingSchedule, build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.sums import Array
from leafcoop.tasks import Task
from leafcoop.training.batches import Batch, Pictures

_CURVE = "test curve"
_POINTS = 5
_CHECKPOINT_SECONDS = 60
_AT_ONCE = 32


@dataclass(frozen=True)
class Fitted:
    schedule: TrainingSchedule
    """Its context's learner holds the last round's weights."""
    curve: dict[int, float]
    """What `watch` gave, by the number of updates. Nothing is chosen by it."""
    handed_over: int


def fit(
    config: TrainConfig,
    holders: Mapping[str, Examples],
    task: Task,
    classes: int,
    encoder: Encoder,
    checkpoints: Path,
    watch: Callable[[Context], float] | None = None,
) -> Fitted:
    """Train on all of the holders' photos, up to the last update: later rounds only calibrate and score."""
    holders = {n: replace(own, folds=np.full(len(own), VALIDATION_FOLD + 1)) for n, own in holders.items()}
    plan = plan_for(config, classes, task.feature_count(encoder, config.recipe), task.name)
    schedule = build_schedule(plan, privacy_for(config, len(holders), one_computer=True), encoder)
    updates = [at for at, each in enumerate(schedule.rounds) if each.kind == "update"]
    counts = {-(-len(updates) * point // _POINTS) for point in range(1, _POINTS)} - {len(updates)}
    # Until FedBN's last round, the hub has no BatchNorm layers to score with.
    marks = {} if config.method.architecture.local_batch_norm else {updates[n - 1]: n for n in counts}

    def loop(_: TrainingSchedule, aggregator: Aggregator, start: Checkpoint) -> Iterator[Checkpoint]:
        state, saved = {_CURVE: np.zeros((0, 2)), **start.state}, monotonic()
        run = RoundRunner(schedule, aggregator)
        for number in range(start.finished, updates[-1] + 1):
            state = dict(run(number, state))
            if watch and number in marks:
                schedule.context.learner.load(state)
                state[_CURVE] = np.vstack([state[_CURVE], [marks[number], watch(schedule.context)]])
            if number == updates[-1] or monotonic() - saved >= _CHECKPOINT_SECONDS:
                yield Checkpoint(number + 1, state)
                saved = monotonic()

    aggregator = InProcessAggregator(schedule, holders)
    state = aggregator.run(Checkpoints(checkpoints), loop)
    schedule.context.learner.load(state)
    handed = aggregator.handed_over() if schedule.context.method.hands_over_photos else {}
    given = holders if config.method.baseline and config.method.hands_over_photos else handed
    curve = {int(count): round(score, 4) for count, score in state[_CURVE].tolist()}
    return Fitted(schedule, curve, sum(map(len, given.values())))


def logits_on(context: Context, test: Examples) -> Iterator[Array]:
    """Each photo's. Every method meets the same shade on a photo, and gets the masks that it trained on."""
    learner = context.learner
    side = context.task.photo_shapes(context.plan, learner.encoder.preprocessing.size)["pixels"][0]
    learner.eval()
    for pictures in shown(test, side, context.plan.recipe, learner.device.name, seed=1):
        with torch.no_grad():
            logits = learner(Batch(pictures.pixels, torch.zeros(0), torch.zeros(0), pictures.known)).logits
        yield from logits.cpu().numpy()


def shown(examples: Examples, side: int, recipe: Recipe, device: str, seed: int) -> Iterator[Pictures]:
    """A few at a time, under the recipe's shade, which depends only on the seed and a photo's row."""
    random = np.random.default_rng(seed)
    for start in range(0, len(examples), _AT_ONCE):
        rows = np.arange(start, min(start + _AT_ONCE, len(examples)))
        yield Pictures.of(examples, rows, side, False).to(device).prepared(recipe, random, training=False)


def hardware() -> str:
    """What networks are trained on here."""
    device = choose_device()
    name = torch.cuda.get_device_name() if device.name == "cuda" else device.name.upper()
    return f"{name}, {str(device.reduced or torch.float32).removeprefix('torch.')}"
