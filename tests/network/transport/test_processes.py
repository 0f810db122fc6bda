"""Starting, stopping and killing the hub's and the farm's processes."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from made_transport import (
    LONG,
    ask,
    children,
    farm,
    hear,
    invited,
    linux_only,
    new_hub,
    processes,
    program,
    until,
)

from leafcoop.errors import LeafcoopError
from leafcoop.network.transport.control import connect, online
from leafcoop.network.transport.https_client import enrol
from leafcoop.network.transport.protocol import HubDown, NoReply
from leafcoop.network.transport.supervisor import run_farm, run_hub

pytestmark = linux_only

SERVE = """
import pathlib, sys, time
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.transport import run_hub
with run_hub(HubFolder.open(pathlib.Path(sys.argv[1]))) as restart_if_dead:
    print("serving", flush=True)
    while True:
        restart_if_dead()
        time.sleep(0.1)
"""


JOIN = """
import pathlib, signal, sys, threading, time
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.transport import run_farm
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs begin by ignoring it
def answer(message):
    if message == b"hang":
        print("hanging", flush=True)
        time.sleep(1000)
    return message
run_farm(FarmHome.open(pathlib.Path(sys.argv[1])), answer, lambda s: print(s, flush=True), threading.Event())
"""


def test_one_folder_and_one_port_serve_once(hub, echo, tmp_path):
    with pytest.raises(LeafcoopError, match="already running"), run_hub(hub):
        pass
    with pytest.raises(LeafcoopError, match="already running"):
        run_farm(echo.home, bytes, print, threading.Event())
    rival = new_hub(tmp_path, address=hub.settings.address)
    with pytest.raises(LeafcoopError, match=r"Cannot listen on .* in use"), run_hub(rival):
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


def test_a_killed_farm_leaves_nothing_running_and_rejoins(hub):
    home = enrol(*invited(hub))
    name = home.identity.name
    with ThreadPoolExecutor(1) as pool, program(JOIN, home.path) as joined:
        hear(joined, "connected")
        reply = pool.submit(ask, hub, name, b"hang", 1e6)
        hear(joined, "hanging")
        os.kill(*children(joined.pid), signal.SIGKILL)
        assert reply.result(LONG) == NoReply("restarted, and lost the message")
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
            with connect(hub) as client:
                os.kill(superlink if victim == "superlink" else served.pid, signal.SIGKILL)
                until(lambda pid=superlink: pid not in processes())
                with pytest.raises(HubDown):
                    list(client.ask({running.name: b"leaf"}, LONG, 10))
            if victim == "serve":
                stack.enter_context(run_hub(hub))
            until(is_back)
            assert ask(hub, running.name, b"leaf") == b"leaf"
        assert any(state.startswith("waiting for the hub: ") for state in running.told)
        until(lambda: running.told[-1] == "connected")


def test_a_terminated_supernode_goes_offline_at_once(hub):
    home = enrol(*invited(hub))
    with program(JOIN, home.path) as joined:
        hear(joined, "connected")
        joined.send_signal(signal.SIGSTOP)  # or it would start another
        (supernode,) = children(joined.pid)
        os.kill(supernode, signal.SIGTERM)
        until(lambda: supernode not in processes())
        assert home.identity.name not in online(hub)


def test_only_the_children_load_flower():
    source = "import sys, leafcoop.network.transport; sys.exit('flwr' in sys.modules)"
    with program(source) as process:
        assert process.wait(LONG) == 0
