"""The link, with a real SuperLink and real SuperNodes on loopback."""

import http.client
import itertools
import json
import os
import random
import select
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from leafcoop.errors import LeafcoopError
from leafcoop.network import certificates
from leafcoop.network.enrolment import TurnedAway, host_and_port
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.link.asking import connect, online
from leafcoop.network.link.attending import attend
from leafcoop.network.link.enrolling import enrol
from leafcoop.network.link.hosting import serving
from leafcoop.network.link.terms import HubDown, Silence

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds its child processes in /proc")

LONG = 120
NAMES = (f"farm {n}" for n in itertools.count())

SERVE = """
import pathlib, sys, time
from leafcoop.network.hub_folder import HubFolder
from leafcoop.network.link import serving
with serving(HubFolder.open(pathlib.Path(sys.argv[1]))) as running:
    print("serving", flush=True)
    while True:
        running.check()
        time.sleep(0.1)
"""
JOIN = """
import pathlib, sys, threading, time
from leafcoop.network.farm_home import FarmHome
from leafcoop.network.link import attend
def answer(message):
    if message == b"hang":
        print("hanging", flush=True)
        time.sleep(1000)
    return message
attend(FarmHome.open(pathlib.Path(sys.argv[1])), answer, lambda s: print(s, flush=True), threading.Event())
"""
TRAIN = """
import pathlib, sys
from leafcoop.network.hub_folder import HubFolder
from leafcoop.network.link import connect
with connect(HubFolder.open(pathlib.Path(sys.argv[1]))) as link:
    list(link.ask({sys.argv[2]: b"stale", sys.argv[3]: b"stale"}, 1000, 100))
"""
# A hub whose run has an app, and which offers it to any SuperNode that asks.
SHIPPING_HUB = """
import io, pathlib, zipfile
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.fab import Fab
from leafcoop.network.link import fleet, hub_process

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

class Shipping(fleet.Fleet):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.routes["get-fab"] = self.ship

    async def ship(self, visit, request):
        (HERE / "fetched").touch()
        return await self._forward(visit)

InMemoryLinkState.create_run = create_run_with_app
hub_process.Fleet = Shipping
main = hub_process.main
"""
# A farm whose clock is an hour fast, and which garbles some replies.
ODD_FARM = """
import datetime
from flwr.app import ConfigRecord, RecordDict
from leafcoop.network.link import fleet_client, parcels
from leafcoop.network.link.supernode import main

class Fast(datetime.datetime):
    @classmethod
    def now(cls, zone):
        return datetime.datetime.now(zone) + datetime.timedelta(hours=1)

def garbling(data, salt, pack=parcels.pack):
    return RecordDict({"0": ConfigRecord({"data": 7})}) if data == b"garble" else pack(data, salt)

fleet_client.datetime, parcels.pack = Fast, garbling
"""


def until(condition):
    deadline = time.monotonic() + LONG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def new_hub(folder, **settings):
    (folder / "labels.toml").write_text('[labels]\nrust = ["rust"]\nhealthy = ["healthy"]\n')
    settings.setdefault("address", free_address())
    return HubFolder.create(folder / "hub", labels=folder / "labels.toml", **settings)


def invited(hub, **changes):
    name = next(NAMES)
    invitation = hub.invite(name, hub.path.parent / f"{name}.invite", 1).model_copy(update=changes)
    return FarmHome.prepare(hub.path.parent / name, invitation), invitation


def altered(home, **changes):
    return replace(home, identity=home.identity.model_copy(update=changes))


@contextmanager
def farm(hub, answer=bytes, home=None):
    home = home or enrol(*invited(hub))
    told, stop = [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        attending = pool.submit(attend, home, answer, told.append, stop)
        try:
            until(lambda: "connected" in told or (attending.done() and attending.result()))
            yield SimpleNamespace(name=home.identity.name, home=home, told=told, attending=attending)
        finally:
            stop.set()


def ask(hub, name, message, seconds=LONG, max_reply=20_000_000):
    with connect(hub) as link:
        ((who, reply),) = link.ask({name: message}, seconds, max_reply)
    assert who == name
    return reply


@contextmanager
def program(source, *arguments):
    with subprocess.Popen([sys.executable, "-c", source, *arguments], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def hear(process, line):
    assert line.encode() + b"\n" in process.stdout


def processes():
    """The parent of each process that is running."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(path.parent.name)] = int(parent)
    return parents


def children(pid):
    return {child for child, parent in processes().items() if parent == pid}


def use_module(monkeypatch, folder, name, source):
    (folder / "changed.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(name, "changed")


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


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    hub = new_hub(tmp_path_factory.mktemp("link"))
    before = children(os.getpid())
    with serving(hub):
        yield hub
    assert children(os.getpid()) <= before


@pytest.fixture(scope="module")
def echo(hub):
    with farm(hub) as running:
        yield running


@pytest.fixture
def slow(hub):
    """A farm that holds on to the message b"wait" until it is released."""
    heard, release = [], threading.Event()

    def answer(message):
        heard.append(message)
        assert message != b"wait" or release.wait(LONG)
        return message

    with farm(hub, answer) as running:
        running.heard, running.release = heard, release
        yield running
        release.set()


@pytest.mark.parametrize(
    "message", [b"", b"leaf", bytes(2**20), random.Random(0).randbytes(12_000_000)], ids=len
)
def test_a_message_comes_back_whole(hub, echo, message):
    assert ask(hub, echo.name, message, max_reply=len(message)) == message


def test_each_farm_is_yielded_once_as_it_replies(hub, echo, slow):
    absent = enrol(*invited(hub)).identity.name
    assert online(hub) == {echo.name, slow.name}
    with connect(hub) as link:
        replies = link.ask({slow.name: b"wait", echo.name: b"now", absent: b"", "nobody": b""}, 1e6, 10)
        assert dict(itertools.islice(replies, 3)) == {
            echo.name: b"now",
            absent: Silence("is offline"),
            "nobody": Silence("is not enrolled"),
        }
        slow.release.set()
        assert list(replies) == [(slow.name, b"wait")]


def test_a_late_reply_and_a_killed_trainer_do_not_reach_the_next_ask(hub, slow):
    with connect(hub) as link:
        while not slow.heard:
            assert "deadline" in dict(link.ask({slow.name: b"wait"}, 1, 10))[slow.name].cause
    witnessed = threading.Event()
    with (
        farm(hub, lambda message: witnessed.set() or message) as witness,
        program(TRAIN, hub.path, slow.name, witness.name),
    ):
        assert witnessed.wait(LONG)
    online(hub)
    slow.release.set()
    assert ask(hub, slow.name, b"fresh") == b"fresh"
    assert slow.heard == [b"wait", b"fresh"]


@pytest.mark.parametrize("size", [1001, 100_000, 3_000_000])
def test_an_oversize_reply_is_refused_and_the_farm_goes_on(hub, echo, size):
    assert ask(hub, echo.name, bytes(size), max_reply=1000) == Silence("sent a reply of over 1,000 bytes")
    assert ask(hub, echo.name, b"small") == b"small"


def test_a_wrong_clock_is_harmless_and_a_malformed_reply_is_refused(hub, tmp_path, monkeypatch):
    use_module(monkeypatch, tmp_path, "leafcoop.network.link.attending._MODULE", ODD_FARM)
    with farm(hub) as odd:
        assert ask(hub, odd.name, b"garble") == Silence("sent a malformed reply")
        assert ask(hub, odd.name, b"plain") == b"plain"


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


def test_idle_strangers_are_dropped_and_farms_still_get_in(hub, echo):
    with ExitStack() as stack:
        address = host_and_port(hub.settings.address)
        idle = [stack.enter_context(socket.create_connection(address, LONG)) for _ in range(300)]
        enrol(*invited(hub))
        assert ask(hub, echo.name, b"leaf") == b"leaf"
        assert idle[0].recv(1) == b""


def test_the_desk_needs_its_password(hub):
    record = hub.path / "link/desk.json"
    assert record.stat().st_mode & 0o077 == 0
    with socket.create_connection(("127.0.0.1", json.loads(record.read_text())["port"]), LONG) as caller:
        caller.sendall(bytes(32))
        assert caller.recv(1) == b""


def test_an_invitation_works_once(hub, tmp_path):
    home, invitation = invited(hub)
    assert enrol(home, invitation).identity.enrolled
    with pytest.raises(TurnedAway, match="already been used"):
        enrol(FarmHome.prepare(tmp_path / "second", invitation), invitation)


def test_an_unknown_key_is_turned_away(hub):
    with pytest.raises(TurnedAway, match="does not know this farm's key"):
        attend(invited(hub)[0], bytes, print, threading.Event())


def test_a_wrong_authority_or_host_name_is_refused(hub):
    other = certificates.issue("127.0.0.1")[0].decode()
    by_name = hub.settings.address.replace("127.0.0.1", "localhost")
    for change, cause in [
        ({"authority": other}, "issuer"),
        ({"authority": None}, "issuer"),
        ({"address": by_name}, "Hostname mismatch"),
        ({"authority": "not a certificate"}, "damaged"),
    ]:
        with pytest.raises(TurnedAway, match=cause):
            enrol(*invited(hub, **change))
    with pytest.raises(TurnedAway, match="not one that the invitation trusts"):
        attend(altered(enrol(*invited(hub)), authority=other), bytes, print, threading.Event())


def test_revoking_takes_effect_in_the_middle_of_an_ask(hub, slow):
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask, hub, slow.name, b"wait", 1e6)
        until(lambda: slow.heard)
        hub.revoke(slow.name)
        assert slow.name not in online(hub)
        assert asking.result(LONG) == Silence("was revoked")
    slow.release.set()
    with pytest.raises(TurnedAway, match=f"revoked {slow.name}"):
        slow.attending.result(LONG)


def test_one_folder_and_one_port_serve_once(hub, echo, tmp_path):
    with pytest.raises(LeafcoopError, match="already running"), serving(hub):
        pass
    with pytest.raises(LeafcoopError, match="already running"):
        attend(echo.home, bytes, print, threading.Event())
    rival = new_hub(tmp_path, address=hub.settings.address)
    with pytest.raises(LeafcoopError, match=r"Cannot listen on .* in use"), serving(rival):
        pass
    assert echo.name in online(hub)


def test_a_hub_that_is_not_serving_is_down(tmp_path):
    hub = new_hub(tmp_path)
    with pytest.raises(HubDown):
        online(hub)
    with pytest.raises(HubDown), connect(hub):
        pass
    with pytest.raises(HubDown, match="Cannot reach the hub"):
        enrol(*invited(hub))


def test_an_app_shipped_by_the_hub_is_never_fetched_or_run(tmp_path, monkeypatch):
    use_module(monkeypatch, tmp_path, "leafcoop.network.link.hosting._MODULE", SHIPPING_HUB)
    hub = new_hub(tmp_path)
    before = children(os.getpid())
    with serving(hub), farm(hub) as running:
        assert ask(hub, running.name, b"leaf") == b"leaf"
        assert [children(pid) for pid in children(os.getpid()) - before] == [set(), set()]
    assert [name for name in ("offered", "fetched", "ran") if (tmp_path / name).exists()] == ["offered"]


@contextmanager
def breaking_relay(target):
    """Each connection is cut after 700 kB, or in place of the hub's answer after 400 kB of upload."""
    cuts = []

    def carry(farm_side):
        with farm_side, socket.create_connection(target) as hub_side, suppress(OSError):
            carried = {farm_side: 0, hub_side: 0}
            while data := (source := select.select(list(carried), [], [])[0][0]).recv(65536):
                carried[source] += len(data)
                if source is hub_side and (carried[hub_side] > 700_000 or carried[farm_side] > 400_000):
                    return cuts.append(carried)
                (hub_side if source is farm_side else farm_side).sendall(data)
        return None

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=carry, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", cuts
        listener.shutdown(socket.SHUT_RDWR)


def test_a_message_survives_connections_that_keep_breaking(hub):
    message, heard = random.Random(1).randbytes(3_000_000), []
    with breaking_relay(host_and_port(hub.settings.address)) as (address, cuts):
        home = altered(enrol(*invited(hub)), address=address)
        with farm(hub, lambda data: heard.append(data) or data, home) as running:
            assert ask(hub, running.name, message) == message
    assert len(heard) == 1
    assert len(cuts) > 4


def test_a_killed_farm_leaves_nothing_running_and_rejoins(hub):
    home = enrol(*invited(hub))
    name = home.identity.name
    with ThreadPoolExecutor(1) as pool, program(JOIN, home.path) as joined:
        hear(joined, "connected")
        asking = pool.submit(ask, hub, name, b"hang", 1e6)
        hear(joined, "hanging")
        os.kill(*children(joined.pid), signal.SIGKILL)
        assert asking.result(LONG) == Silence("restarted, and lost the message")
        (supernode,) = children(joined.pid)
    until(lambda: supernode not in processes() and name not in online(hub))
    with program(JOIN, home.path) as joined:
        hear(joined, "connected")
        assert ask(hub, name, b"back") == b"back"
        (supernode,) = children(joined.pid)
        joined.send_signal(signal.SIGINT)
        joined.wait(LONG)
        assert supernode not in processes()


def test_a_killed_hub_leaves_nothing_running_and_its_farms_come_back(tmp_path):
    hub = new_hub(tmp_path)
    with ExitStack() as stack:
        served = stack.enter_context(program(SERVE, hub.path))
        hear(served, "serving")
        running = stack.enter_context(farm(hub))

        def is_back():
            with suppress(HubDown):
                return running.name in online(hub)

        for victim in ("superlink", "serve"):
            (superlink,) = children(served.pid)
            with connect(hub) as link:
                os.kill(superlink if victim == "superlink" else served.pid, signal.SIGKILL)
                until(lambda pid=superlink: pid not in processes())
                with pytest.raises(HubDown):
                    list(link.ask({running.name: b"leaf"}, LONG, 10))
            if victim == "serve":
                stack.enter_context(serving(hub))
            until(is_back)
            assert ask(hub, running.name, b"leaf") == b"leaf"
        assert any(state.startswith("waiting for the hub: ") for state in running.told)
        until(lambda: running.told[-1] == "connected")
