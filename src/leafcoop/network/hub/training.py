"""A whole run at the hub: wait for the farms, run the rounds, hand out the model."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from leafcoop.atomic import write_atomically
from leafcoop.config import TrainConfig
from leafcoop.data.labels import without_a_crop
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, printable
from leafcoop.federation.best_round import finished_before
from leafcoop.federation.descriptions import read_descriptions
from leafcoop.federation.divergence import Diverged
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.review import has_review, review_of, with_review
from leafcoop.federation.saving import save_marked, save_with_report, standing_by
from leafcoop.federation.schedule import TrainingSchedule, build_schedule
from leafcoop.federation.training_loop import training_steps
from leafcoop.methods import ENTRY_POINTS, Method, built_in, find_method, installed
from leafcoop.model.card import SavedModel
from leafcoop.model.provenance import Provenance, new_run_id
from leafcoop.model.storage import REPORT, digest_of
from leafcoop.network.hub.aggregation import NetworkAggregator
from leafcoop.network.hub.cohort import Objected
from leafcoop.network.hub.connections import FarmConnections, Tell
from leafcoop.network.hub.departures import former_members
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.kept_models import KeptModels
from leafcoop.network.hub.members import editing_members
from leafcoop.network.hub.publishing import Publisher
from leafcoop.network.hub.results import deliver, outcome_of
from leafcoop.network.hub.run_record import Run
from leafcoop.network.hub.training_sums import TrainingAggregator
from leafcoop.network.hub.waiting import wait_for_farms
from leafcoop.network.messages import Offer
from leafcoop.privacy.budget import noise_warnings
from leafcoop.privacy.secure_aggregation import Aborted
from leafcoop.privacy.statement import with_sole_classes
from leafcoop.report.findings import Findings
from leafcoop.report.page import render
from leafcoop.report.review import Review
from leafcoop.tasks import task_for

_SETTLED = ("sizes", "leave_one_out", "revision", "review", "compared_with")
"""The parts of a plan that no flag sets."""


@dataclass
class TrainingRun(Run):
    last_round: bool = False
    hold: bool = False
    phones: bool = True
    """These are the hub's own choices, so they are not in the offer, and may differ on resuming."""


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


def check_resumable(hub: HubFolder) -> None:
    """Farms send a round only once, so a run that has lost its checkpoint cannot go back to its start."""
    run = Run.latest(hub.path)
    if run is None or run.record.pending is None or run.record.closed:
        return
    try:
        schedule = build_schedule(run.offer.plan, run.offer.privacy)
    except LeafcoopError:  # its method is gone, so the flags differ, and opening the run says so
        return
    number = run.record.pending.release.round  # the review's is past the last
    needed = finished_before(schedule, number) if number < len(schedule.rounds) else number
    with suppress(LeafcoopError):
        if run.checkpoints().load().finished >= needed:
            return
    raise LeafcoopError(
        f"Run {run.offer.run} is unfinished, and its checkpoint {run.checkpoints().folder} is damaged or "
        "gone. Add --restart to start a new run, for which farms are charged again."
    )


def open_run(
    hub: HubFolder,
    config: TrainConfig,
    encoder: Encoder,
    farms: int,
    restart: bool,
    hold: bool,
    phones: bool,
    tell: Tell,
) -> Run:
    """The unfinished run, if it was started with the same flags; else a new one."""
    run = _resumed_or_new(hub, config, encoder, farms, restart, hold, tell)
    if opening := build_schedule(run.offer.plan, run.offer.privacy).opening(run.offer.plan.method):
        tell(opening)
    return TrainingRun(run.path, run.record, config.last_round, hold, phones)


def _resumed_or_new(
    hub: HubFolder, config: TrainConfig, encoder: Encoder, farms: int, restart: bool, hold: bool, tell: Tell
) -> Run:
    labels, run = hub.labels(), None if restart else Run.latest(hub.path)
    task = task_for(labels)
    if run and run.record.trained and former_members(hub, run.record.learnt_from):
        run = None  # only its review was left, which takes the same farms
    if run and run.record.pending and not run.record.closed:
        old = run.offer
        # The default quorum follows the number of farms, which may have changed since.
        kept = config.model_copy(update={"quorum": config.quorum or old.privacy.quorum})
        plan = plan_for(kept, len(labels.names), old.plan.features, task.name)
        plan = plan.model_copy(update={name: getattr(old.plan, name) for name in _SETTLED})
        asked = plan, privacy_for(kept, len(run.record.members), one_computer=False)
        if labels.has_crops_or_descriptions and not old.labels.has_crops_or_descriptions:
            tell(f"Run {old.run} began without [crops] and [descriptions], so its model will have none.")
            labels = labels.without_crops_or_descriptions()
        if old.encoder.unshade and encoder.unshade not in (None, old.encoder.unshade):
            tell(f"Run {old.run} began with another shade detector, so its model will have that one.")
            encoder = encoder.unshading(old.encoder.unshade)
        if (*asked, labels, encoder) != (old.plan, old.privacy, old.labels, old.encoder):
            raise LeafcoopError(
                f"Run {old.run} is unfinished, and had other flags or labels. Give the same to resume it, "
                "or add --restart to start a new run, for which farms are charged again."
            )
        if gone := former_members(hub, run.record.learnt_from):
            raise LeafcoopError(
                f"Run {old.run} is unfinished, and has learnt from {gone}, no longer a member. "
                "Add --restart to start a new run, for which farms are charged again."
            )
        tell(f"Resuming run {old.run} after round {run.checkpoints().load().finished}.")
        return run
    privacy = privacy_for(config, farms, one_computer=False)
    plan = plan_for(config, len(labels.names), task.feature_count(encoder, config.recipe), task.name)
    published = KeptModels(hub.path).published() if hold else None
    plan = plan.model_copy(update={"review": True, "compared_with": published and digest_of(published)})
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
    run, kept = connections.run, KeptModels(connections.hub.path)
    assert isinstance(run, TrainingRun)
    publisher = Publisher(connections.hub, connections.tell, connections.deadline)
    if not run.record.members:
        publisher.deliver()  # so that a newcomer has a model to compare, and to add its own noise by
    schedule, name = _run_rounds(connections, farms, only, run.last_round, run.phones), run.offer.run
    made = kept.provenance(name) or Provenance.now(run.record.learnt_from, name)
    outcome = outcome_of(run, schedule, made)
    model, findings = outcome.model, outcome.findings(blind=True)
    save_marked(model, standing_by(findings), kept.folder(name))
    run.mark_trained()
    # With noise the farms have paid for the model, and it can still serve their personal ones.
    is_unfit = findings.unfit and not schedule.privacy.noise
    gone = former_members(connections.hub, made.members)
    if not (run.hold or is_unfit or gone or name in kept.publication().history):
        kept.publish(name)
    is_published = kept.publication().model == name
    is_reviewed = run.offer.plan.review and (is_published or not gone)
    if (is_published or is_reviewed) and not deliver(connections) and is_published:
        away = ", ".join(run.record.undelivered())
        connections.tell(f"`hub serve` will give the model to {away} on return.")
    if review := kept.review(name) or (is_reviewed and _review(connections, schedule)):
        kept.keep_review(name, review)
        model = model.with_card(privacy=with_sole_classes(model.card.privacy, review.sole_classes))
        findings = findings.model_copy(update={"review": review, "privacy": model.card.privacy})
        save_marked(model, standing_by(findings), kept.folder(name))
    write_atomically(kept.folder(name) / REPORT, render(findings).encode())
    report = save_with_report(model, findings, out)
    with editing_members(connections.hub.path) as members:
        members.saved_as[name] = printable(out.absolute().name)
    if is_published:
        publisher.deliver()
    elif gone:
        connections.tell(
            f"Warning: the model has learnt from {gone}, no longer a member, so it was not handed out. "
            "Train again."
        )
    elif is_unfit:
        connections.tell(
            "The model is unfit for use, so it was not handed out. Farms keep the ones they have."
        )
    else:
        connections.tell("Farms keep the model that they have, until this one is published.")
    run.update(stage="finished" if is_published else "finished, and not handed out", closed=True)
    return model, findings, report


def _run_rounds(
    connections: FarmConnections, farms: int | None, only: Collection[str], last_round: bool, phones: bool
) -> TrainingSchedule:
    run, checkpoints = connections.run, connections.run.checkpoints()
    try:
        if not run.record.members:
            run.update(members=wait_for_farms(connections, farms, only))
        schedule = build_schedule(run.offer.plan, run.offer.privacy, run.offer.encoder)
        aggregator = TrainingAggregator(
            with_review(schedule, len(run.offer.roster)), connections, phones=phones
        )
        for checkpoint in training_steps(
            schedule, aggregator, checkpoints.load(), run.offer.labels, last_round
        ):
            checkpoints.save(checkpoint)
    except Diverged:
        run.update(stage="diverged", closed=True)  # resuming would only diverge again
        raise
    except Aborted as error:
        connections.set_stage(f"aborted: {error}")
        if isinstance(error, Objected):
            raise Aborted(f"The run cannot begin. {error}") from None
        cure = "Give the same command again to resume it."
        if connections.refusing or "refused" in connections.faults.values():
            cure = (
                "Change the flags to suit those farms, or have them change their policies by `leafcoop farm "
                "set`, and then train again."
            )
        raise Aborted(f"The run was aborted. {error}\n{cure}") from None
    return schedule


def _review(connections: FarmConnections, schedule: TrainingSchedule) -> Review | None:
    """The model stands without it."""
    run, offer = connections.run, connections.run.offer
    if not has_review(schedule := with_review(schedule, len(offer.roster))):
        return None
    away = [] if offer.privacy.noise else sorted(set(run.record.summed or ()) - set(run.record.delivered))
    try:
        if away:
            raise Aborted(f"{', '.join(away)} did not take the result.")
        summed = NetworkAggregator(schedule, connections).collect(last := len(schedule.rounds) - 1, {})
    except Aborted as error:
        connections.tell(f"The farms could not review the model. {error}")
        return None
    assert run.record.pending
    noise = schedule.codec(last, len(run.record.pending.release.cohort)).deviation(len(summed.farms))
    return review_of(summed.total, offer.labels.names, sorted(offer.roster), noise)
