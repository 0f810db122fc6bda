import os
from pathlib import Path
from types import SimpleNamespace

import made
import made_browser
import numpy as np
import pytest


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LEAFCOOP_DATA"):
        pytest.skip("set LEAFCOOP_DATA to test on real photos")
    return Path(os.environ["LEAFCOOP_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEAFCOOP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A small network with random weights. It tells colours apart, which is all that most tests need."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=56, patch_size=14
    )
    folder = tmp_path_factory.mktemp("encoder")
    transformers.Dinov2Model(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 56}')
    return folder


@pytest.fixture(scope="session")
def browser():
    """One for all tests, since a thread can run only one Playwright."""
    yield from made_browser.launched()


@pytest.fixture
def farms(tmp_path):
    return [
        made.farm(tmp_path / "north", ["rust", "healthy"], 12),
        made.farm(tmp_path / "south", {"Healthy": "healthy", "mildew": "mildew"}, 12),
        made.farm(tmp_path / "east", {"RUST": "rust", "mildew": "mildew"}, 12),
    ]


@pytest.fixture
def command(monkeypatch, capfd):
    """Run `leafcoop` in this process, and return its exit code, output and error output."""
    from leafcoop.cli.main import main

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr("sys.argv", ["leafcoop", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def seeded_noise(monkeypatch):
    """The product has no way to seed its noise, so a repeatable test replaces the system's generator."""
    monkeypatch.setattr("leafcoop.privacy.noise.os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory, private_cache):
    import made_descriptions

    return made_descriptions.network(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def described(tiny_siglip, tmp_path):
    """The keywords of a run with descriptions. Its labels have a fourth class, of which `farms` have none."""
    import made_descriptions

    (tmp_path / "described.toml").write_text(made_descriptions.LABELS)
    return {"labels": tmp_path / "described.toml", "encoder": tiny_siglip, "quality": "field"}
