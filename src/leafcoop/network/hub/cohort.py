"""Which of the ready farms can be in a run, by their terms. Each farm checks the outcome for itself."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from leafcoop.network.documents import first_fault
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.folder import FarmRecord
from leafcoop.network.hub.members import editing_members, kept_spending
from leafcoop.network.messages import MAX_OFFER, VERSION, FarmTerms, Question
from leafcoop.privacy.cohorts import Membership, Objection, Terms, listed, refined
from leafcoop.privacy.ledger import WEAK_EPSILON
from leafcoop.privacy.secure_aggregation import Aborted

T = TypeVar("T", bound=BaseModel)

_CHOOSE = "To take part now, it runs `leafcoop farm set on_change=accept`"


class Objected(Aborted):
    """Asking again would change nothing."""


def settle(connections: FarmConnections, ready: Collection[str]) -> tuple[Membership, dict[str, bytes]]:
    """The run's membership, and the signed consent of each farm that has left."""
    stated, records = dict(ask_terms(connections, ready, FarmTerms)), connections.hub.farm_records()
    with editing_members(connections.hub.path) as members:
        offices = {name for name, each in stated.items() if each.terms.sponsor_only}
        members.offices[:] = sorted(set(members.offices) - stated.keys() | offices)
    known = {tuple(sorted(n for group in e.groups for n in group)) for e in stated.values() if e.is_exposed}
    connections.run.update(past_cohorts=tuple(sorted(known)))
    groups = refined(tuple(members.groups), {group for each in stated.values() for group in each.groups})
    earlier = {name for group in groups for name in group}
    gone = tuple(name for name, farm in sorted(records.items()) if farm.is_gone and name in earlier)
    consents = {name: consent for name in gone if (consent := records[name].consent)}
    membership = Membership(terms={n: stated[n].terms for n in sorted(stated)}, groups=groups, gone=gone)
    if connections.run.offer.privacy.noise:
        return membership, consents
    summed = set[str]().union(*members.groups, *(each.summed_with for each in stated.values()))
    protected = membership.protected(
        {name: members.terms.get(name, Terms()) for name in summed},
        consents,
        any_cohort=all(each.allow_changed_cohort for each in membership.terms.values()),
    )
    left_out = _barred(stated)
    first = objections = membership.objections(groups, stated.keys() - left_out, protected)
    while present := {name: why for name, why in objections.items() if why != "absent"}:
        left_out |= {name: _why_it_waits(why, stated[name].terms) for name, why in present.items()}
        objections = membership.objections(groups, stated.keys() - left_out, protected)
    if objections:
        raise Objected(_explained(first, records, membership))
    for name, cause in left_out.items():
        connections.mark_dropped(name, "refused", cause)
    terms = {name: each for name, each in membership.terms.items() if name not in left_out}
    return membership.model_copy(update={"terms": terms}), consents


def exchange_records(
    connections: FarmConnections, ready: Collection[str], *, needed: bool = True
) -> dict[str, bytes]:
    """Each farm gets its record of spending, in case its ledger is an old backup, and gives its terms."""
    question = Question(version=VERSION, kind="terms", offer=connections.run.offer.digest())
    records = {name: kept_spending(connections.hub.path, name) for name in sorted(ready)}
    questions = {
        n: (question, each.model_dump_json().encode() if each else b"") for n, each in records.items()
    }
    return dict(connections.ask(questions, MAX_OFFER, needed=needed))


def ask_terms(connections: FarmConnections, ready: Collection[str], kind: type[T]) -> Iterator[tuple[str, T]]:
    return parsed(connections, exchange_records(connections, ready).items(), kind)


def parsed(
    connections: FarmConnections, replies: Iterable[tuple[str, bytes]], kind: type[T]
) -> Iterator[tuple[str, T]]:
    """A farm whose reply is not of this kind drops out."""
    for name, body in replies:
        try:
            yield name, kind.model_validate_json(body)
        except ValidationError as error:
            connections.mark_dropped(name, "refused", f"Its answer is malformed ({first_fault(error)}).")


def _barred(stated: Mapping[str, FarmTerms]) -> dict[str, str]:
    """Newcomers that a farm's policy refuses to be summed with."""
    return {
        name: f"The policy of {strict} has allow_changed_cohort = false, so no farm can join without noise."
        for strict, each in stated.items()
        if each.terms.allow_changed_cohort is False and each.last_summed
        for name in stated.keys() - set(each.last_summed)
    }


def _why_it_waits(why: Objection, terms: Terms) -> str:
    if why == "joins":
        return (
            f"It waits until {terms.moves_with} farms join together, so that the hub cannot work out its "
            f"sums. It still gets the model. {_CHOOSE}, or on_change=noise."
        )
    return f"So few of the farms that it was summed with are left that its own sums would show. {_CHOOSE}."


def _explained(
    objections: Mapping[str, Objection], records: Mapping[str, FarmRecord], membership: Membership
) -> str:
    said = [
        "Without noise, a sum over other farms than before would expose the difference, and "
        f"{listed(objections)} did not agree to that."
    ]
    for name, why in sorted(objections.items()):
        if why != "absent":
            cure = _why_it_waits(why, membership.terms[name])
        elif name in records and records[name].revoked:
            cure = "It has gone. It can still agree, by `leafcoop farm leave --accept`."
        elif name in membership.terms and membership.terms[name].sponsor_only:
            cure = "It now sends no sums, which would show its earlier ones. It can set sponsor_only=false."
        elif name in membership.terms:
            cure = "It now adds noise, which would show its earlier sums. It can set on_change=wait again."
        else:
            cure = "Wait for it, and name it if you give --only. If it is gone for good, `hub revoke` it."
        said.append(f"  {name}: {cure}")
    return "\n".join(
        [*said, f"A run with --epsilon needs no agreement, until a farm has spent ε = {WEAK_EPSILON} in all."]
    )
