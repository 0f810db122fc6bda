"""A whole run at the hub: gather the farms, run the rounds, hand out the model."""

import secrets
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import safetensors.numpy

from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError
from leafcoop.federation.loop import steps
from leafcoop.federation.results import findings_from, model_from, result_shapes, save_with_report
from leafcoop.federation.round import STATISTICS
from leafcoop.federation.schedule import Course, course_for
from leafcoop.model.storage import SavedModel
from leafcoop.network.hub.aggregation import OverNetwork
from leafcoop.network.hub.connections import Calls
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.run_record import Record, Run
from leafcoop.network.messages import Offer, Question
from leafcoop.options import Options
from leafcoop.privacy.budget import swamping
from leafcoop.privacy.secure_aggregation import MAX_COHORT, Aborted
from leafcoop.report.findings import Findings
from leafcoop.sums import named, under
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.task import width_of
from leafcoop.tasks.segmentation.task import task_for

Tell = Callable[[str], None]


def open_run(
    hub: HubFolder, options: Options, encoder: Encoder, farms: int, restart: bool, tell: Tell
) -> Run:
    """The unfinished run, if it was started with the same flags; else a new one."""
    labels, run = hub.labels(), None if restart else Run.latest(hub.path)
    task = task_for(labels)
    if run and run.record.pending and not run.record.closed:
        old = run.record.offer
        # The default quorum follows the number of farms, which may have changed since.
        kept = options.model_copy(update={"quorum": options.quorum or old.terms.quorum})
        plan = kept.plan(len(labels.names), old.plan.features, task).model_copy(
            update={"sizes": old.plan.sizes}
        )
        asked = plan, kept.terms(len(run.record.members), one_computer=False)
        if (*asked, labels, encoder) != (old.plan, old.terms, old.labels, old.encoder):
            raise LeafcoopError(
                f"Run {old.run} is unfinished, and had other flags or labels. Give the same to resume it, "
                "or add --restart to start a new run, for which farms are charged again."
            )
        tell(f"Resuming run {old.run} after round {run.checkpoints().load().finished}.")
        return run
    terms = options.terms(farms, one_computer=False)
    plan = options.plan(len(labels.names), width_of(encoder, task, options.recipe.train), task)
    plan = plan.model_copy(update={"sizes": course_for(plan, terms, encoder).plan.sizes})
    if terms.noise:
        for problem in swamping(terms.noise, plan.classes, farms, terms.honest(farms), None):
            tell(f"Warning: {problem.message}")
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
    return Run.begin(
        hub.path, Offer(run=name, plan=plan, terms=terms, labels=labels, encoder=encoder, roster={})
    )


def train(
    calls: Calls, farms: int | None, only: Collection[str], out: Path
) -> tuple[SavedModel, Findings, Path]:
    run, checkpoints = calls.run, calls.run.checkpoints()
    course = course_for(run.record.offer.plan, run.record.offer.terms, run.record.offer.encoder)
    try:
        if not run.record.members:
            run.note(members=gather(calls, farms, only))
        for checkpoint in steps(course, OverNetwork(course, calls), checkpoints.load()):
            checkpoints.save(checkpoint)
    except Aborted as error:
        calls.stage(f"aborted: {error}")
        raise Aborted(f"The run was aborted. {error}\nGive the same command again to resume it.") from None
    run.mark_trained()
    state = checkpoints.load().state
    model = model_from(
        state, course, run.record.offer.card(len(run.record.members), _cost(run.record, course))
    )
    findings = findings_from(state, course, model, blind=True)
    report = save_with_report(model, findings, out)
    if not deliver(calls):
        calls.tell(f"`hub serve` will give the model to {', '.join(undelivered(run.record))} on return.")
    run.note(stage="finished", closed=True)
    return model, findings, report


def undelivered(record: Record) -> list[str]:
    return [name for name in record.members if name not in record.delivered] if record.trained else []


def deliver(calls: Calls) -> bool:
    """Give the model to the members that are connected. Returns whether all have it."""
    run = calls.run
    offer = run.record.offer
    course, state = course_for(offer.plan, offer.terms), run.checkpoints().load().state
    if sums := under(
        STATISTICS, state
    ):  # as float32, which is how a model keeps them, they are half the download
        state = {**state, **named(STATISTICS, Statistics.from_arrays(sums).arrays())}
    body = safetensors.numpy.save({name: np.ascontiguousarray(state[name]) for name in result_shapes(course)})
    question = Question(
        kind="result", offer=offer.digest(), farms=len(run.record.members), cost=_cost(run.record, course)
    )
    for preparing_too in (False, True):  # a farm that has to prepare again keeps nobody else waiting
        ready = calls.wait_for(undelivered(run.record), 0, preparing_too=preparing_too)
        calls.stage("handing out the model")
        questions = {
            name: (question.model_copy(update={"summed": name in run.record.in_first_sum}), body)
            for name in sorted(ready)
        }
        for name, _ in calls.ask(questions, 0) if questions else ():
            run.note(delivered=(*run.record.delivered, name))
    return not undelivered(run.record)


def _cost(record: Record, course: Course) -> float:
    return course.total_cost + record.repeated_cost if course.terms.noise else 0


def gather(calls: Calls, farms: int | None, only: Collection[str]) -> tuple[str, ...]:
    """Given `farms`, wait for that many however long it takes; else for all, up to a deadline."""
    run, began = calls.run, time.monotonic()
    while True:
        roster = {name: key for name, key in calls.hub.roster().items() if name in only or not only}
        if roster != run.record.offer.roster:
            run.note(offer=run.record.offer.model_copy(update={"roster": roster}))
            calls.ready.clear()
            calls.refusing.clear()
        if len(roster) < (farms or 0):
            calls.stage(f"waiting for farms to enrol: {len(roster)} of {farms}")
            calls.pause(time.monotonic() - began)
            continue
        ready = calls.wait_for(roster, farms or len(roster), preparing_too=True)
        if farms is None or len(ready) >= min(farms, len(roster) - len(calls.refusing)):
            break
    calls.back_in(ready)
    terms = run.record.offer.terms
    if len(ready) < terms.quorum:
        raise Aborted(f"Only {len(ready)} farms are ready, and the quorum is {terms.quorum}.{calls.causes()}")
    if terms.masked and len(ready) > MAX_COHORT:
        raise Aborted(f"Masking takes at most {MAX_COHORT} farms, and {len(ready)} are ready.")
    calls.tell(f"Run {run.record.offer.run} begins, with {', '.join(sorted(ready))}.")
    return tuple(sorted(ready))
