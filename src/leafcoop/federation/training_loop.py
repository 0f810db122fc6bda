"""A training run's rounds, with what the hub decides by itself along the way."""

from collections.abc import Iterator

from leafcoop.data.labels import Labels
from leafcoop.federation.best_round import keeping_best
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.loop import Aggregator, steps
from leafcoop.federation.schedule import TrainingSchedule
from leafcoop.federation.swamping import checking_noise


def training_steps(
    schedule: TrainingSchedule,
    aggregator: Aggregator,
    start: Checkpoint,
    labels: Labels,
    last_round: bool,
) -> Iterator[Checkpoint]:
    if not start.finished:
        start = Checkpoint(
            0, {**start.state, **schedule.context.task.initial_state(schedule.context, labels)}
        )
    if schedule.privacy.noise:
        return checking_noise(schedule, aggregator, start)
    if any(each.validation for each in schedule.rounds):
        return keeping_best(schedule, aggregator, start, labels.names, last_round)
    return steps(schedule, aggregator, start)
