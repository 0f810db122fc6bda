"""The hub's answers to what a farm asks of it. `key` is the node key that signed the request."""

from typing import TypeVar

from pydantic import ValidationError

from leafcoop.network.departure import Notice, is_consent
from leafcoop.network.documents import first_fault
from leafcoop.network.enrolment import AccessDenied, Proposal
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.members import editing_members
from leafcoop.network.hub.phones.page_settings import read_page_settings
from leafcoop.network.hub.phones.records import PhoneRecords
from leafcoop.network.phones.messages import PhoneRequest, PhonesAtHub
from leafcoop.network.transport.protocol import LEAVE_ROUTE, PHONES_ROUTE, PROPOSE_ROUTE
from leafcoop.records import Frozen
from leafcoop.tasks import task_for

_MOST_PROPOSALS = 20

M = TypeVar("M", bound=Frozen)


def leave(hub: HubFolder, key: str, body: bytes) -> bytes:
    """A farm that has left or was revoked may still give its consent. Once given, it stands."""
    from leafcoop.network.hub.departures import departure_of  # it is slow to import

    notice = _read(Notice, body)
    with hub.editing_farms() as farms:
        farm = farms[name := hub.enrolled_farm(key, or_gone=True)]
        if notice.consent and not is_consent(name, farm.signing_key or b"", notice.consent):
            raise AccessDenied("The farm's consent is not signed by its key.")
        changes = {
            "revoked": True,
            "left": farm.left or not farm.revoked,
            "consent": farm.consent or notice.consent,
        }
        farms[name] = farm.model_copy(update=changes)
    return departure_of(hub, name).model_dump_json().encode()


def propose(hub: HubFolder, key: str, body: bytes) -> bytes:
    proposed, labels = _read(Proposal, body).name, hub.labels()
    with hub.editing_farms() as farms:
        farm = farms[name := hub.enrolled_farm(key)]
        if known := labels.resolve(proposed):
            raise AccessDenied(f"The hub's list already has that class, as {known}.")
        waiting = dict.fromkeys(each for each in (*farm.proposals, proposed) if not labels.resolve(each))
        if len(waiting) > _MOST_PROPOSALS:
            raise AccessDenied(f"This farm already has {_MOST_PROPOSALS} proposals waiting at the hub.")
        farms[name] = farm.model_copy(update={"proposals": tuple(waiting)})
    return b"{}"


def phones(hub: HubFolder, key: str, body: bytes) -> bytes:
    asked, sponsor, records = _read(PhoneRequest, body), hub.enrolled_farm(key), PhoneRecords(hub.path)
    page = read_page_settings(hub.path)
    if asked.add and page is None:
        raise AccessDenied("The hub has no page for phones. Its coordinator runs `leafcoop hub page` first.")
    if asked.add and page and page.model is None:
        raise AccessDenied("The hub's page has no model yet. Its coordinator trains or publishes one first.")
    if asked.add and not task_for(hub.labels()).per_photo:
        raise AccessDenied("This hub trains on masks, which a phone cannot draw.")
    if asked.sponsor_only:
        with editing_members(hub.path) as members:
            members.offices[:] = sorted({*members.offices, sponsor})
    if asked.add:
        records.invite(asked.add, sponsor, asked.least)
    if asked.revoke and (record := records.find(asked.revoke)) and record.sponsor == sponsor:
        records.revoke(asked.revoke)
    own = {phone: each.summary for phone, each in records.of(sponsor).items()}
    return PhonesAtHub(page=page.url if page else None, phones=own).model_dump_json().encode()


ROUTES = {LEAVE_ROUTE: leave, PROPOSE_ROUTE: propose, PHONES_ROUTE: phones}


def _read(kind: type[M], body: bytes) -> M:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise AccessDenied(f"The hub cannot read this request ({first_fault(error)}).") from None
