"""Who may reach the hub, and what the hub may make a farm do."""

import http.client
import itertools
import json
import os
import socket
import ssl
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from made_transport import (
    LONG,
    altered,
    ask,
    children,
    farm,
    free_address,
    invited,
    linux_only,
    new_hub,
    until,
    use_module,
)

from leafcoop.network import certificates
from leafcoop.network.enrolment import AccessDenied, host_and_port
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.transport.control import online
from leafcoop.network.transport.https_client import enrol
from leafcoop.network.transport.protocol import NoReply
from leafcoop.network.transport.supervisor import run_farm, run_hub

pytestmark = linux_only

# A hub whose run has an app, and which offers it to any SuperNode that asks.
SHIPPING_HUB = """
import io, pathlib, zipfile
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.fab import Fab
from leafcoop.network.transport import gateway

HERE = pathlib.Path(__file__).parent
fab = io.BytesIO()
with zipfile.ZipFile(fab, "w") as archive:
    archive.writestr("app.py", f"open({str(HERE / 'ran')!r}, 'w')")
    archive.writestr("pyproject.toml", '''
        [project]
        name = "app"
        version = "1.0.0"
        [tool.flwr.app]
        publisher = "hub"
        components = {serverapp = "app:server", clientapp = "app:client"}
    ''')
create_run = InMemoryLinkState.create_run

def create_run_with_app(state, _id, _version, _hash, *rest):
    (HERE / "offered").touch()
    return create_run(state, "hub/app", "1.0.0", state.store_fab(Fab("", fab.getvalue(), {})), *rest)

class Shipping(gateway.Fleet):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.routes["get-fab"] = self.ship

    async def ship(self, call, request):
        (HERE / "fetched").touch()
        return await self._forward(call)

InMemoryLinkState.create_run = create_run_with_app
gateway.Fleet = Shipping
main = gateway.main
"""


def request(hub, path, headers=(), body=b"", method="POST"):
    """With the path exactly as written."""
    tls = ssl.create_default_context(cafile=hub.path / "authority.pem")
    with closing(http.client.HTTPSConnection(hub.settings.address, context=tls, timeout=LONG)) as connection:
        connection.request(method, path, body, {"content-type": "application/protobuf", **dict(headers)})
        return connection.getresponse().status


def signed(home, signer=None):
    stamp = datetime.now(UTC).isoformat()
    formats = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    signature = (signer or home.node_key).sign(stamp.encode(), ec.ECDSA(hashes.SHA256()))
    return {
        "flwr-public-key": b64encode(home.node_key.public_key().public_bytes(*formats)).decode(),
        "flwr-timestamp": stamp,
        "flwr-signature": b64encode(signature).decode(),
    }


def test_only_the_farms_routes_are_on_the_farms_port(hub, echo):
    for path in [
        "/v1/control/list-nodes",
        "/v1/control/start-run",
        "/v1/runtime/acquire-task",
        "/v1/fleet/register-node",
        "/v1/fleet/get-fab",
        "/v1/fleet/../control/list-nodes",
        "/v1/fleet/get-run/../../control/list-nodes",
        "/v1/fleet/%2e%2e/control/list-nodes",
        "/v1/fleet/..%2fcontrol%2flist-nodes",
        "/v1/fleet/get-run;/v1/control/list-nodes",
        "//v1/control/list-nodes",
        f"https://{hub.settings.address}/v1/control/list-nodes",
        "/docs",
        "/health",
    ]:
        for method, headers in itertools.product(["GET", "POST"], [{}, signed(echo.home)]):
            assert request(hub, path, headers, method=method) == 404, path


def test_a_request_is_judged_before_its_body_is_read(hub, echo):
    route, unsent = "/v1/fleet/push-object", {"content-length": "2000000"}
    forged = signed(echo.home, signer=ec.generate_private_key(ec.SECP384R1()))
    assert request(hub, route, unsent) == 401
    assert request(hub, route, forged | unsent) == 401
    assert request(hub, route, signed(echo.home) | unsent) == 413
    assert request(hub, route, signed(echo.home) | {"transfer-encoding": "chunked"}, None) == 411
    assert request(hub, route, signed(echo.home), b"\xff") == 400
    assert request(hub, "/v1/leafcoop/enrol", {"content-length": "5000"}) == 413
    assert request(hub, "/v1/leafcoop/enrol", body=b"[") == 403


def test_idle_unauthenticated_connections_are_dropped_and_farms_still_get_in(hub, echo):
    with ExitStack() as stack:
        address = host_and_port(hub.settings.address)
        idle = [stack.enter_context(socket.create_connection(address, LONG)) for _ in range(300)]
        enrol(*invited(hub))
        assert ask(hub, echo.name, b"leaf") == b"leaf"
        assert idle[0].recv(1) == b""


def test_the_control_api_needs_its_password(hub):
    record = hub.path / "link/desk.json"
    assert record.stat().st_mode & 0o077 == 0
    with socket.create_connection(("127.0.0.1", json.loads(record.read_text())["port"]), LONG) as caller:
        caller.sendall(bytes(32))
        assert caller.recv(1) == b""


def test_an_invitation_works_once(hub, tmp_path):
    home, invitation = invited(hub)
    assert enrol(home, invitation).identity.enrolled
    with pytest.raises(AccessDenied, match="already been used"):
        enrol(FarmHome.prepare(tmp_path / "second", invitation), invitation)


def test_an_unknown_key_is_turned_away(hub):
    with pytest.raises(AccessDenied, match="does not know this farm's key"):
        run_farm(invited(hub)[0], bytes, print, threading.Event())


def test_a_wrong_authority_or_host_name_is_refused(hub):
    other = certificates.issue("127.0.0.1")[0].decode()
    by_name = hub.settings.address.replace("127.0.0.1", "localhost")
    for change, cause in [
        ({"authority": other}, "issuer"),
        ({"authority": None}, "issuer"),
        ({"address": by_name}, "Hostname mismatch"),
        ({"authority": "not a certificate"}, "damaged"),
    ]:
        with pytest.raises(AccessDenied, match=cause):
            enrol(*invited(hub, **change))
    with pytest.raises(AccessDenied, match="not one that the invitation trusts"):
        run_farm(altered(enrol(*invited(hub)), authority=other), bytes, print, threading.Event())


def test_revoking_takes_effect_in_the_middle_of_an_ask(hub, slow):
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(ask, hub, slow.name, b"wait", 1e6)
        until(lambda: slow.heard)
        hub.revoke(slow.name)
        assert slow.name not in online(hub)
        assert reply.result(LONG) == NoReply("was revoked")
    slow.release.set()
    with pytest.raises(AccessDenied, match=f"revoked {slow.name}"):
        slow.future.result(LONG)


def test_an_app_shipped_by_the_hub_is_never_fetched_or_run(tmp_path, monkeypatch):
    use_module(monkeypatch, tmp_path, "leafcoop.network.transport.supervisor._HUB_MODULE", SHIPPING_HUB)
    hub = new_hub(tmp_path)
    before = children(os.getpid())
    with run_hub(hub), farm(hub) as running:
        assert ask(hub, running.name, b"leaf") == b"leaf"
        assert [children(pid) for pid in children(os.getpid()) - before] == [set(), set()]
    assert [name for name in ("offered", "fetched", "ran") if (tmp_path / name).exists()] == ["offered"]


def test_a_farm_ignores_proxy_settings(hub, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://{free_address()}")
    monkeypatch.setenv("all_proxy", f"socks://{free_address()}")  # httpx raises on this scheme
    with farm(hub) as running:
        assert ask(hub, running.name, b"leaf") == b"leaf"
