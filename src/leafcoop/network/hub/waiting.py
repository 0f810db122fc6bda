"""The start of a run: waiting for the farms, and settling on an offer that they can take."""

import time
from collections.abc import Collection

from leafcoop.federation.schedule import build_schedule
from leafcoop.network.hub.cohort import settle
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.messages import OTHER_VERSION
from leafcoop.privacy.secure_aggregation import MAX_COHORT, Aborted
from leafcoop.shade.versions import FIRST


def wait_for_farms(connections: FarmConnections, farms: int | None, only: Collection[str]) -> tuple[str, ...]:
    """Given `farms`, wait for that many however long it takes; else for all, up to a deadline."""
    run, began = connections.run, time.monotonic()
    wanted = {name: getattr(run.offer, name) for name in ("plan", "labels", "encoder")}
    too_old, fell_back = set[str](), False
    while True:
        roster = {name: key for name, key in connections.hub.roster().items() if name in only or not only}
        if roster != run.offer.roster:
            former = {} if fell_back else connections.hub.former_keys(roster)
            change_offer(connections, roster=roster, former_keys=former)
        if len(roster) < (farms or 0):
            connections.say_waiting(f"waiting for farms to enrol: {len(roster)} of {farms}")
            connections.pause(time.monotonic() - began)
            continue
        ready = connections.wait_for(roster, farms or len(roster), preparing_too=True)
        earlier = {n for n in connections.refusing if OTHER_VERSION in run.record.left_out.get(n, "")}
        enough = farms is None or len(ready) >= min(farms, len(roster) - len(connections.refusing))
        if earlier - too_old and run.offer.version > 1 and not run.offer.encoder.reads_text:
            too_old, fell_back = too_old | earlier, True
            _offer_first_version(connections, earlier)
        elif enough and fell_back and too_old.isdisjoint(ready):
            connections.tell("No farm that is too old takes part after all, so the run is as first offered.")
            fell_back = False
            change_offer(connections, **wanted, former_keys=connections.hub.former_keys(roster))
        elif enough:
            break
    connections.mark_returned(ready)
    privacy = run.offer.privacy
    if run.offer.plan.review and len(ready) >= privacy.quorum:
        membership, consents = settle(connections, ready)
        refusing = set(connections.refusing)
        change_offer(connections, membership=membership, consents=consents)
        left_out = ready - membership.terms.keys()
        connections.refusing |= refusing | left_out
        # From this offer they learn that they are.
        dict(connections.ask(dict.fromkeys(left_out, connections.offer_question()), 0, needed=False))
        ready = connections.wait_for(membership.terms, len(membership.terms), preparing_too=True)
    if len(ready) < privacy.quorum:
        raise connections.below_quorum(len(ready))
    if privacy.masked and len(ready) > MAX_COHORT:
        raise Aborted(f"Masking takes at most {MAX_COHORT:,} farms, and {len(ready)} are ready.")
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
    if plan.revision > 1:
        connections.tell(f"{old} today's segmenter, so this one will call any stray pixel a disease. {cure}")
    if plan.recipe.train != "head" and plan.recipe.start == "oneshot":
        connections.tell(f"{old} today's tuning of an encoder, so the rounds may add nothing. {cure}")
    if plan.review:
        connections.tell(f"{old} a review of the model or a change of farms, so the run has neither. {cure}")
    if labels.has_crops_or_descriptions:
        connections.tell(f"{old} [crops] and [descriptions], so the model will have none. {cure}")
    if (encoder := connections.run.offer.encoder).has_later_detector:
        connections.tell(f"{old} the latest shade detector, so the model will have the earlier one. {cure}")
        encoder = encoder.unshading(FIRST)
    first = plan.model_copy(
        update={"leave_one_out": False, "revision": 1, "review": False, "compared_with": None, "sizes": None}
    )
    if plan.sizes:  # what is trained differs between revisions
        sizes = build_schedule(first, connections.run.offer.privacy, encoder).plan.sizes
        first = first.model_copy(update={"sizes": sizes})
    change_offer(
        connections,
        encoder=encoder,
        plan=first,
        former_keys={},
        labels=labels.without_crops_or_descriptions(),
    )


def change_offer(connections: FarmConnections, **changes: object) -> None:
    """Before the run begins. Every farm is asked again."""
    offer = connections.run.offer.model_copy(update=changes)
    connections.run.update(offer=offer, format=max(connections.run.record.format, offer.version))
    connections.ready.clear()
    connections.refusing.clear()
