"""What `hub serve` does between runs: deliver what the farms lack, and say what they have done."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from leafcoop.config import DEFAULT_DEADLINE
from leafcoop.errors import LeafcoopError
from leafcoop.network import transport
from leafcoop.network.documents import exclusive_lock
from leafcoop.network.enrolment import fingerprint
from leafcoop.network.hub.connections import FarmConnections, Tell
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.kept_models import KeptModels
from leafcoop.network.hub.publishing import Publisher, lacking_model
from leafcoop.network.hub.results import awaiting_result, deliver
from leafcoop.network.hub.run_record import Run

CONNECTIONS_LOCK = "calls.lock"
_DELIVERY_SECONDS = 5
_ASK_AGAIN_SECONDS = 3600
"""A farm that refused may have changed its policy."""


def between_runs(hub: HubFolder, tell: Tell, stop: threading.Event) -> None:
    publisher, tried, told = Publisher(hub, tell), set[tuple[str, str]](), None
    faults: set[str] = set()
    for turn in count():
        if turn * _DELIVERY_SECONDS % _ASK_AGAIN_SECONDS == 0:
            publisher.refused.clear()
        with suppress(LeafcoopError):
            events = _events(hub)
            for event in sorted(events - (events if told is None else told)):
                tell(event)
            told = events
            with exclusive_lock(hub.path / CONNECTIONS_LOCK, "busy", 0):
                with _telling_once(tell, faults):
                    tried = deliver_result_late(hub, tell, tried)
                with _telling_once(tell, faults):
                    publisher.deliver()
        if stop.wait(_DELIVERY_SECONDS):
            return


@contextmanager
def _telling_once(tell: Tell, faults: set[str]) -> Iterator[None]:
    """Whatever is damaged in the hub's folder, the other deliveries go on."""
    try:
        yield
    except transport.HubDown:
        pass
    except Exception as error:
        cause = str(error) if isinstance(error, LeafcoopError) else repr(error)
        if cause not in faults:
            faults.add(cause)
            tell(f"Warning: a delivery to the farms failed. {cause}")


def deliver_result_late(hub: HubFolder, tell: Tell, tried: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """To members that were away when the published run ended, for their own reports.

    Returns the runs and farms not to try again until they reconnect.
    """
    run = Run.latest_trained(hub.path)
    if run is None or run.offer.run != KeptModels(hub.path).publication().model:
        return set()
    back = transport.online(hub) & set(awaiting_result(hub, run)) & lacking_model(hub)
    if not (due := {(run.offer.run, name) for name in back}) - tried:
        return due
    with FarmConnections(hub, run, DEFAULT_DEADLINE, tell) as connections:
        deliver(connections)
        connections.set_stage("finished")
    return {(run.offer.run, name) for name, how in connections.faults.items() if how == "refused"}


def _events(hub: HubFolder) -> set[str]:
    events = {
        f"{farm} proposes the class {name}. `leafcoop hub add-class` adds it."
        for name, farms in hub.proposals().items()
        for farm in farms
    }
    for name, farm in hub.farm_records().items():
        if farm.signing_key:
            events.add(f"{name} has enrolled, with the fingerprint {fingerprint(farm.signing_key)}.")
        if farm.left:
            events.add(f"{name} has left. `leafcoop hub revoke` says what remains of it.")
    return events
