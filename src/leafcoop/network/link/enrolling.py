"""A farm's first call to its hub."""

import ssl

import httpx

from leafcoop.network.enrolment import Invitation, TurnedAway
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.link import dialling
from leafcoop.network.link.terms import ENROL_ROUTE, HubDown


def enrol(home: FarmHome, invitation: Invitation) -> FarmHome:
    """The token is sent only once the hub has shown a certificate that the invitation trusts."""
    address = home.identity.address
    try:
        client = dialling.client(home.identity.authority)
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise TurnedAway("The invitation's certificate authority is damaged. Ask for a new one.") from error
    try:
        with client:
            application = home.application(invitation).model_dump_json()
            client.post(f"https://{address}{ENROL_ROUTE}", content=application).raise_for_status()
    except httpx.HTTPError as error:
        if cause := dialling.turned_away(error) or dialling.distrust(error, address):
            raise TurnedAway(cause) from error
        raise HubDown(f"Cannot reach the hub at {address}: {dialling.describe(error)}") from error
    return home.as_enrolled()
