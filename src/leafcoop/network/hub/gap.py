"""A `gap` run at the hub. It has a record of its own, so training's run and model stay as they are."""

from collections.abc import Collection

import numpy as np

from leafcoop.config import TrainConfig
from leafcoop.domain_gap.distance import choose_alpha, held
from leafcoop.domain_gap.federated import (
    DEVIATIONS,
    DISTANCE,
    LEAST_PHOTOGRAPHS,
    TEST_COUNTS,
    TRAINING_COUNTS,
    gap_plan,
    gap_schedule,
)
from leafcoop.domain_gap.findings import Gap, describe
from leafcoop.encoders.embedding import count_features
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.loop import steps
from leafcoop.federation.plan import privacy_for
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.model.provenance import new_run_id
from leafcoop.network.hub.aggregation import NetworkAggregator
from leafcoop.network.hub.cohort import exchange_records
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.run_record import GAP_RECORD, Run, RunRecord
from leafcoop.network.hub.waiting import wait_for_farms
from leafcoop.network.messages import Offer
from leafcoop.privacy.secure_aggregation import Aborted
from leafcoop.privacy.statement import Statement, privacy_statement
from leafcoop.tasks import task_for


def open_run(hub: HubFolder, test: str, only: Collection[str], config: TrainConfig, encoder: Encoder) -> Run:
    """Nothing is written until the run's first `update`."""
    enrolled, labels = hub.roster(), hub.labels().without_crops_or_descriptions()
    if not task_for(labels).per_photo:
        raise LeafcoopError("This hub trains on masks, and the gap measure is for folders of classes.")
    (site,) = hub.enrolled_named("--test", [test])
    names = {site, *(hub.enrolled_named("--only", only) or enrolled)}
    if len(names) - 1 <= config.colluders:
        raise LeafcoopError(
            f"Besides the test site there are {len(names) - 1} farms, and with --colluders "
            f"{config.colluders} it takes more. Invite some, or name more by --only."
        )
    offer = Offer(
        run=f"gap-{new_run_id()}",
        plan=gap_plan(len(labels.names), count_features(encoder), site),
        privacy=privacy_for(config.model_copy(update={"quorum": len(names)}), len(names), one_computer=False),
        labels=labels,
        encoder=encoder,
        roster={name: enrolled[name] for name in sorted(names)},
    )
    return Run(hub.path / GAP_RECORD, RunRecord(offer=offer))


def start_of(schedule: RoundSchedule, farms: int) -> Checkpoint:
    deviations = [schedule.codec(number, farms).deviation(farms) for number in range(len(schedule.rounds))]
    return Checkpoint(0, {DEVIATIONS: np.array(deviations)})


def measure(connections: FarmConnections, alpha: float | None) -> Gap:
    run, offer = connections.run, connections.run.offer
    schedule, classes = gap_schedule(offer.plan, offer.privacy), offer.labels.names
    try:
        run.update(members=wait_for_farms(connections, None, offer.roster))
        exchange_records(connections, run.record.members, needed=False)  # a farm of release 7e53f64 has none
        start = start_of(schedule, len(offer.roster))
        *_, last = steps(schedule, NetworkAggregator(schedule, connections), start)
    except Aborted as error:
        connections.set_stage(f"aborted: {error}")
        raise Aborted(
            f"The gap was not measured. {error}\nIt needs every farm that it names; --only names fewer."
        ) from None
    run.update(stage="finished", closed=True)
    distances, counts = last.state[DISTANCE], (last.state[TRAINING_COUNTS], last.state[TEST_COUNTS])
    few = "too few to tell from the noise" if offer.privacy.noise else f"fewer than {LEAST_PHOTOGRAPHS}"
    if not np.isfinite(distances).any():
        cure = "Raise --epsilon, or leave it out." if offer.privacy.noise else "Check the hub's labels."
        raise LeafcoopError(f"On one side, no class has enough photographs to be measured. {cure}")
    problems = []
    if missing := ", ".join(name for name, yes in zip(classes, held(distances)[1], strict=True) if not yes):
        message = f"Not measured, as the test site has no photographs of them, or {few}: {missing}."
        problems.append(Problem("classes_withheld", message))
    if offer.privacy.noise:
        message = (
            "Counts and distances hold noise, the more for a small class. A class with few training "
            "photographs may be shown as having none."
        )
        problems.append(Problem("noise", message))
    return describe(
        classes,
        distances,
        counts,
        alpha or choose_alpha(distances),
        {},
        alpha_from="given" if alpha else "distances",
        training=[name for name in offer.roster if name != offer.plan.test_site],
        test=offer.plan.test_site,
        encoder=offer.encoder.name,
        privacy=_statement(offer, run.record.cost(schedule)),
        problems=problems,
    )


def _statement(offer: Offer, cost: float) -> Statement:
    site, farms = offer.plan.test_site, len(offer.roster)
    stated = privacy_statement(offer.privacy, farms, cost)
    if offer.privacy.noise:
        guarantee = (
            f"The class means of {site}, and all figures here, have ({stated.epsilon:g}, {stated.delta:g})-"
            "differential privacy for one photograph, with all its copies at one farm. That covers this run "
            "alone; runs on the same photos add up.",
            *stated.guarantee[1:],
        )
    else:
        guarantee = (
            "No noise was added, so there is no formal guarantee. The hub and every farm got the exact "
            f"mean of each class of which {site} has {LEAST_PHOTOGRAPHS} photographs or more, and the hub "
            "its count. The distances of a training class with few photos say something of each photo.",
            f"If {site} has also trained without noise, the hub can work out its count of every class. Means "
            "released before and after its photos change show what was added.",
        )
    league = f"no more than {offer.privacy.colluders} were" if offer.privacy.colluders else "none was"
    trust = (
        f"Of the other farms, the hub saw only sums over all {farms - 1}, provided that it passed on the "
        f"farms' true keys and that {league} in league with it."
    )
    return stated.model_copy(update={"guarantee": guarantee, "trust": (trust, *stated.trust[1:])})
