"""A whole run at the hub: wait for the farms, run the rounds, hand out the model."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from leafcoop.config import TrainConfig
from leafcoop.data.labels import without_a_crop
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.descriptions import read_descriptions
from leafcoop.federation.divergence import Diverged
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.results import Outcome, pack_result
from leafcoop.federation.saving import save_with_report
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.training_loop import training_steps
from leafcoop.methods import ENTRY_POINTS, Method, built_in, find_method, installed
from leafcoop.model.card import SavedModel
from leafcoop.network.hub.connections import FarmConnections, Tell
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.run_record import Run, new_run_id
from leafcoop.network.hub.training_sums import TrainingAggregator
from leafcoop.network.messages import OTHER_VERSION, Offer, Question
from leafcoop.privacy.budget import noise_warnings
from leafcoop.privacy.secure_aggregation import MAX_COHORT, Aborted
from leafcoop.report.findings import Findings
from leafcoop.tasks import task_for


@dataclass
class TrainingRun(Run):
    last_round: bool = False
    """It is the hub's own choice, so it is not in the offer, and may differ when the run is resumed."""


def check_method(method: Method) -> None:
    """The hub sends no code: each farm makes the method from its name and settings."""
    if method.baseline:
        raise LeafcoopError(f"--method {method.name} is a baseline for one computer. Use `leafcoop train`.")
    remade = find_method(method.spec) if method.name in (*built_in(), *installed()) else None
    if remade != method:
        raise LeafcoopError(
            f"Farms cannot make the method {method.spec}. Install it at the hub and at each farm, by an "
            f"entry point in the group {ENTRY_POINTS}, with settings that are numbers, booleans or words."
        )


def open_run(
    hub: HubFolder, config: TrainConfig, encoder: Encoder, farms: int, restart: bool, tell: Tell
) -> Run:
    """The unfinished run, if it was started with the same flags; else a new one."""
    run = _resumed_or_new(hub, config, encoder, farms, restart, tell)
    if opening := build_schedule(run.offer.plan, run.offer.privacy).opening(run.offer.plan.method):
        tell(opening)
    return TrainingRun(run.path, run.record, config.last_round)


def _resumed_or_new(
    hub: HubFolder, config: TrainConfig, encoder: Encoder, farms: int, restart: bool, tell: Tell
) -> Run:
    labels, run = hub.labels(), None if restart else Run.latest(hub.path)
    task = task_for(labels)
    if run and run.record.pending and not run.record.closed:
        old = run.offer
        # The default quorum follows the number of farms, which may have changed since.
        kept = config.model_copy(update={"quorum": config.quorum or old.privacy.quorum})
        plan = plan_for(kept, len(labels.names), old.plan.features, task.name)
        plan = plan.model_copy(update={"sizes": old.plan.sizes, "leave_one_out": old.plan.leave_one_out})
        asked = plan, privacy_for(kept, len(run.record.members), one_computer=False)
        if labels.has_crops_or_descriptions and not old.labels.has_crops_or_descriptions:
            tell(f"Run {old.run} began without [crops] and [descriptions], so its model will have none.")
            labels = labels.without_crops_or_descriptions()
        if (*asked, labels, encoder) != (old.plan, old.privacy, old.labels, old.encoder):
            raise LeafcoopError(
                f"Run {old.run} is unfinished, and had other flags or labels. Give the same to resume it, "
                "or add --restart to start a new run, for which farms are charged again."
            )
        tell(f"Resuming run {old.run} after round {run.checkpoints().load().finished}.")
        return run
    privacy = privacy_for(config, farms, one_computer=False)
    plan = plan_for(config, len(labels.names), task.feature_count(encoder, config.recipe), task.name)
    plan = plan.model_copy(update={"sizes": build_schedule(plan, privacy, encoder).plan.sizes})
    problems = without_a_crop(labels, labels.names) + read_descriptions(plan, labels, encoder)
    if privacy.noise:
        problems += noise_warnings(privacy.noise, plan.classes, farms, privacy.honest(farms), None)
    for problem in problems:
        tell(f"Warning: {problem.message}")
    offer = Offer(run=new_run_id(), plan=plan, privacy=privacy, labels=labels, encoder=encoder, roster={})
    return Run.begin(hub.path, offer)


def train(
    connections: FarmConnections, farms: int | None, only: Collection[str], out: Path
) -> tuple[SavedModel, Findings, Path]:
    run, checkpoints = connections.run, connections.run.checkpoints()
    labels, last_round = run.offer.labels, isinstance(run, TrainingRun) and run.last_round
    try:
        if not run.record.members:
            run.update(members=wait_for_farms(connections, farms, only))
        schedule = build_schedule(run.offer.plan, run.offer.privacy, run.offer.encoder)
        aggregator = TrainingAggregator(schedule, connections)
        for checkpoint in training_steps(schedule, aggregator, checkpoints.load(), labels, last_round):
            checkpoints.save(checkpoint)
    except Diverged:
        run.update(stage="diverged", closed=True)  # resuming would only diverge again
        raise
    except Aborted as error:
        connections.set_stage(f"aborted: {error}")
        raise Aborted(f"The run was aborted. {error}\nGive the same command again to resume it.") from None
    card = run.offer.card(schedule.context.method, len(run.record.members), run.record.cost(schedule))
    outcome = Outcome(schedule, checkpoints.load().state, card)
    model, findings = outcome.model, outcome.findings(blind=True)
    # With noise the farms have paid for the model, and it can still serve their personal ones.
    if findings.unfit and not schedule.privacy.noise:
        report = save_with_report(model, findings, out)
        connections.tell(
            "The model is unfit for use, so it was not handed out. Farms keep the ones they have."
        )
        run.update(stage="finished, and not handed out", closed=True)
        return model, findings, report
    run.mark_trained()
    report = save_with_report(model, findings, out)
    if not deliver(connections):
        away = ", ".join(run.record.undelivered())
        connections.tell(f"`hub serve` will give the model to {away} on return.")
    run.update(stage="finished", closed=True)
    return model, findings, report


def deliver(connections: FarmConnections) -> bool:
    """Give the model to the run's farms that are connected. Returns whether all have it."""
    run, offer = connections.run, connections.run.offer
    schedule = build_schedule(offer.plan, offer.privacy)
    body = pack_result(schedule, run.checkpoints().load().state)
    question = Question(
        kind="result", offer=offer.digest(), farms=len(run.record.members), cost=run.record.cost(schedule)
    )
    for preparing_too in (False, True):  # a farm that has to prepare again keeps nobody else waiting
        ready = connections.wait_for(run.record.undelivered(), 0, preparing_too=preparing_too)
        connections.set_stage("handing out the model")
        questions = {
            name: (question.model_copy(update={"summed": name in run.record.in_first_sum}), body)
            for name in sorted(ready)
        }
        for name, _ in connections.ask(questions, 0):
            run.update(delivered=(*run.record.delivered, name))
    return not run.record.undelivered()


def wait_for_farms(connections: FarmConnections, farms: int | None, only: Collection[str]) -> tuple[str, ...]:
    """Given `farms`, wait for that many however long it takes; else for all, up to a deadline."""
    run, began = connections.run, time.monotonic()
    wanted, too_old = {"plan": run.offer.plan, "labels": run.offer.labels}, set[str]()
    while True:
        roster = {name: key for name, key in connections.hub.roster().items() if name in only or not only}
        if roster != run.offer.roster:
            _change_offer(connections, roster=roster)
        if len(roster) < (farms or 0):
            connections.set_stage(f"waiting for farms to enrol: {len(roster)} of {farms}")
            connections.pause(time.monotonic() - began)
            continue
        ready = connections.wait_for(roster, farms or len(roster), preparing_too=True)
        earlier = {n for n in connections.refusing if OTHER_VERSION in run.record.left_out.get(n, "")}
        enough = farms is None or len(ready) >= min(farms, len(roster) - len(connections.refusing))
        fell_back_in_vain = run.offer.version == 1 and bool(too_old) and too_old.isdisjoint(ready)
        if earlier - too_old and run.offer.version > 1 and not run.offer.encoder.reads_text:
            too_old |= earlier
            _offer_first_version(connections, earlier)
        elif enough and fell_back_in_vain:
            connections.tell("No farm that is too old takes part after all, so the run is as first offered.")
            _change_offer(connections, **wanted)
        elif enough:
            break
    connections.mark_returned(ready)
    privacy = run.offer.privacy
    if len(ready) < privacy.quorum:
        raise connections.below_quorum(len(ready))
    if privacy.masked and len(ready) > MAX_COHORT:
        raise Aborted(f"Masking takes at most {MAX_COHORT} farms, and {len(ready)} are ready.")
    connections.tell(f"Run {run.offer.run} begins, with {', '.join(sorted(ready))}.")
    return tuple(sorted(ready))


def _offer_first_version(connections: FarmConnections, farms: Collection[str]) -> None:
    plan, labels = connections.run.offer.plan, connections.run.offer.labels
    old, cure = (
        f"The leafcoop at {', '.join(sorted(farms))} is too old for",
        "Upgrade it before the next run.",
    )
    if plan.leave_one_out:
        connections.tell(f"{old} small uploads, so all will send sums by fold, six times as much. {cure}")
    if labels.has_crops_or_descriptions:
        connections.tell(f"{old} [crops] and [descriptions], so the model will have none. {cure}")
    _change_offer(
        connections,
        plan=plan.model_copy(update={"leave_one_out": False}),
        labels=labels.without_crops_or_descriptions(),
    )


def _change_offer(connections: FarmConnections, **changes: object) -> None:
    """Before the run begins. Every farm is asked again."""
    connections.run.update(offer=connections.run.offer.model_copy(update=changes))
    connections.ready.clear()
    connections.refusing.clear()
