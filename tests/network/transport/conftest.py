import os
import threading

import pytest
from made_transport import LONG, children, farm, new_hub

from leafcoop.network.transport.supervisor import run_hub


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    hub = new_hub(tmp_path_factory.mktemp("transport"))
    before = children(os.getpid())
    with run_hub(hub):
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
