"""From a run's last checkpoint to its model, and the giving of its result to its members."""

from datetime import UTC, datetime

from pydantic_core import to_json

from leafcoop.errors import LeafcoopError
from leafcoop.federation.results import Outcome, pack_result
from leafcoop.federation.review import with_review
from leafcoop.federation.saving import save_marked
from leafcoop.federation.schedule import TrainingSchedule, build_schedule
from leafcoop.model.provenance import Provenance
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.kept_models import KeptModels
from leafcoop.network.hub.members import editing_members
from leafcoop.network.hub.publishing import mark_delivered
from leafcoop.network.hub.run_record import Run
from leafcoop.network.messages import Question
from leafcoop.privacy.cohorts import refined


def outcome_of(run: Run, schedule: TrainingSchedule, provenance: Provenance) -> Outcome:
    record = run.record
    cost = record.cost(with_review(schedule, 0))
    card = run.offer.card(
        schedule.context.method, len(record.members), cost, provenance, record.groups, record.phones
    )
    return Outcome(schedule, run.checkpoints().load().state, card)


def deliver(connections: FarmConnections) -> bool:
    """Give the result to the run's farms that are connected. Returns whether all have it.

    Unless its model is the published one, they keep it as a candidate.
    """
    run, offer, kept = connections.run, connections.run.offer, KeptModels(connections.hub.path)
    schedule, is_held = build_schedule(offer.plan, offer.privacy), kept.publication().model != offer.run
    further = {"provenance": to_json(kept.provenance(offer.run)), "groups": to_json(run.record.groups)}
    further |= {"phones": to_json(run.record.phones)} if run.record.phones else {}
    body = pack_result(
        schedule, run.checkpoints().load().state, **{n: t.decode() for n, t in further.items()}
    )
    question = Question(
        kind="result",
        offer=offer.digest(),
        farms=len(run.record.members),
        cost=run.record.cost(with_review(schedule, 0)),
        hold=is_held,
    )
    for preparing_too in (False, True):  # a farm that has to prepare again keeps nobody else waiting
        ready = connections.wait_for(awaiting_result(connections.hub, run), 0, preparing_too=preparing_too)
        connections.set_stage("handing out the candidate" if is_held else "handing out the model")
        questions = {
            name: (question.model_copy(update={"summed": name in run.record.in_first_sum}), body)
            for name in sorted(ready)
        }
        for name, _ in connections.ask(questions, 0):
            if not is_held:
                mark_delivered(connections.hub, {name: offer.roster[name]})
            run.update(delivered=(*run.record.delivered, name))
    return not awaiting_result(connections.hub, run)


def awaiting_result(hub: HubFolder, run: Run) -> list[str]:
    """A farm that has come back with another key is no longer in the run."""
    roster = hub.roster()
    return [name for name in run.record.undelivered() if roster.get(name) == run.offer.roster[name]]


def set_up_publishing(hub: HubFolder) -> None:
    """A folder of release 7e53f64 keeps no models. Its latest run's becomes the first, and is published."""
    kept = KeptModels(hub.path)
    if kept.is_set_up:
        return
    with editing_members(hub.path) as members:
        members.first_classes[:] = members.first_classes or hub.labels().names
    try:
        if run := Run.latest_trained(hub.path):
            date = datetime.fromtimestamp(int(run.path.stat().st_mtime), UTC)
            made = Provenance(run=run.offer.run, date=date, members=run.record.learnt_from)
            outcome = outcome_of(
                run, build_schedule(run.offer.plan, run.offer.privacy, run.offer.encoder), made
            )
            save_marked(outcome.model, "good", kept.folder(made.run))
    except (LeafcoopError, KeyError):  # its checkpoint or its method is gone, and `--out` still has the model
        run = None
    kept.publish(run.offer.run if run else None)
    if run:
        with editing_members(hub.path) as members:
            members.groups[:] = refined(
                tuple(members.groups), [] if run.offer.privacy.noise else [run.record.learnt_from]
            )
        mark_delivered(hub, {name: run.offer.roster[name] for name in run.record.delivered})
