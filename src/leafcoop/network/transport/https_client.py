"""A farm's HTTPS client, its signature, the enrolment request, and the causes of their failures."""

import ssl
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import TYPE_CHECKING

import httpx
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from leafcoop.errors import LeafcoopError
from leafcoop.network.certificates import public_pem
from leafcoop.network.enrolment import AccessDenied, Invitation
from leafcoop.network.transport.protocol import ENROL_ROUTE, KEEP_ALIVE_SECONDS, MAX_BODY, HubDown
from leafcoop.records import Frozen

if TYPE_CHECKING:
    from leafcoop.network.farm.home import FarmHome


def enrol(home: "FarmHome", invitation: Invitation) -> "FarmHome":
    """The token is sent only once the hub has shown a certificate that the invitation trusts."""
    address = home.identity.address
    try:
        client = new_client(home.identity.authority)
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise AccessDenied("The invitation's certificate authority is damaged. Ask for a new one.") from error
    try:
        with client:
            application = home.application(invitation).model_dump_json()
            client.post(f"https://{address}{ENROL_ROUTE}", content=application).raise_for_status()
    except httpx.HTTPError as error:
        if cause := rejection(error) or certificate_error(error, address):
            raise AccessDenied(cause) from error
        raise HubDown(f"Cannot reach the hub at {address}: {describe(error)}") from error
    return home.as_enrolled()


def request(home: "FarmHome", route: str, body: Frozen) -> bytes:
    """A signed request of an enrolled farm, and the hub's answer."""
    address, signer = home.identity.address, Signer(home.node_key)
    try:
        with new_client(home.identity.authority) as client:
            for _ in range(2):  # the first answer gives the hub's time
                content, headers = body.model_dump_json(), signer.headers()
                response = client.post(f"https://{address}{route}", content=content, headers=headers)
                if response.status_code != HTTPStatus.TOO_EARLY:
                    break
                signer.follow_clock(response)
            if response.status_code == HTTPStatus.NOT_FOUND:
                raise LeafcoopError(
                    "The hub's leafcoop is too old for this. Ask its coordinator to upgrade it."
                )
            return response.raise_for_status().content
    except httpx.HTTPError as error:
        if cause := rejection(error) or certificate_error(error, address):
            raise AccessDenied(cause) from error
        raise HubDown(f"Cannot reach the hub at {address}: {describe(error)}. Try again later.") from error


def new_client(authority: str | None) -> httpx.Client:
    """Trusts `authority` (PEM) alone, or the public authorities if None. No proxy, no redirects."""
    tls = (
        ssl.create_default_context(cadata=authority) if authority is not None else httpx.create_ssl_context()
    )
    tls.minimum_version = ssl.TLSVersion.TLSv1_2
    return httpx.Client(
        verify=tls,
        trust_env=False,
        timeout=30,
        headers={"accept-encoding": "identity"},
        limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS * 0.75),
        event_hooks={"response": [_check_size]},
    )


class Signer:
    """Flower's proof of a node's key, made without importing Flower.

    It is dated by the hub's clock: Flower refuses a signature dated 5 s ahead or 5 minutes behind.
    """

    def __init__(self, key: ec.EllipticCurvePrivateKey) -> None:
        self._key, self._clock_offset = key, timedelta()

    def headers(self) -> dict[str, str]:
        stamp = (datetime.now(UTC) + self._clock_offset).isoformat()
        return {
            "flwr-public-key": b64encode(public_pem(self._key.public_key())).decode(),
            "flwr-timestamp": stamp,
            "flwr-signature": b64encode(self._key.sign(stamp.encode(), ec.ECDSA(hashes.SHA256()))).decode(),
        }

    def follow_clock(self, response: httpx.Response) -> None:
        with suppress(KeyError, ValueError, TypeError):
            self._clock_offset = parsedate_to_datetime(response.headers["date"]) - datetime.now(UTC)


def rejection(error: httpx.HTTPError) -> str | None:
    """The hub's reason, if it has turned this farm away."""
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == HTTPStatus.FORBIDDEN:
        return describe(error) if _json_body(error.response).get("turned_away") else None
    return None


def certificate_error(error: BaseException, address: str) -> str | None:
    """A message for the user, if `error` came from verifying the hub's certificate."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if not isinstance(cause, ssl.SSLCertVerificationError):
        return None
    fault = cause.verify_message.rstrip(".")
    return (
        f"The certificate at {address} is not one that the invitation trusts ({fault}). "
        "Check this computer's date, and ask the hub's coordinator whether the invitation is current."
    )


def describe(error: httpx.HTTPError) -> str:
    """Safe to print, whoever answered."""
    if isinstance(error, httpx.HTTPStatusError):
        text = str(_json_body(error.response).get("cause", f"HTTP status {error.response.status_code}"))
    else:
        text = "no answer in time" if isinstance(error, httpx.TimeoutException) else str(error)
    return "".join(filter(str.isprintable, text[:400])) or "the connection broke"


def _json_body(response: httpx.Response) -> dict[str, object]:
    try:
        body = response.json()
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}


def _check_size(response: httpx.Response) -> None:
    headers = response.headers
    length = headers.get("content-length", "")
    plain = length.isdecimal() and "transfer-encoding" not in headers and "content-encoding" not in headers
    if not plain or int(length) > MAX_BODY:
        raise httpx.RemoteProtocolError("the answer is not a leafcoop hub's")
