import shutil
from types import SimpleNamespace

import pytest
from released import using


@pytest.fixture
def release(name, tmp_path, monkeypatch):
    """Work in a copy of the fixtures of the release `name`, and return its two records."""
    # The fixtures' cache stands for that of a computer whose own choice is float32.
    monkeypatch.setattr("leafcoop.encoders.devices._native_16_bits", lambda device: None)
    folder = shutil.copytree(using.FIXTURES / name, tmp_path.resolve() / "release")
    with using.working_in(folder):
        yield SimpleNamespace(expected=using.read("expected.json"), interface=using.read("interface.json"))


@pytest.fixture
def cold(release):
    """Without the release's embeddings, so that today's encoder has to give the same."""
    shutil.rmtree("cache")
