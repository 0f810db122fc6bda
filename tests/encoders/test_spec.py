"""An encoder's input size is never taken from the wrong file in silence."""

import shutil

import pytest

from leafcoop.encoders import spec
from leafcoop.encoders.spec import find_encoder
from leafcoop.progress import show_progress

COMMIT = "a" * 40


@pytest.fixture
def cached(tiny_encoder, tmp_path, monkeypatch):
    """As `AutoModel.from_pretrained` leaves the hub client's cache: with no preprocessor."""
    folder = shutil.copytree(tiny_encoder, tmp_path / "models--owner--tiny" / "snapshots" / COMMIT)
    (folder / "preprocessor_config.json").unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return folder


def test_a_pinned_encoder_has_its_revision_and_size_without_the_file(cached, monkeypatch, capsys):
    monkeypatch.setitem(spec._PINNED, "owner/tiny", (COMMIT, find_encoder(cached).digest))
    with show_progress():
        by_name, by_folder = find_encoder("owner/tiny"), find_encoder(cached)
    assert (by_name.revision, by_name.preprocessing.size, by_folder.preprocessing.size) == (COMMIT, 224, 224)
    assert not capsys.readouterr().err


def test_another_encoders_missing_file_is_fetched(cached, monkeypatch):
    def download(repository, name, revision):
        (cached / name).write_text('{"size": 42}')

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert find_encoder(f"owner/tiny@{COMMIT}").preprocessing.size == 42


def test_where_it_cannot_be_had_the_run_says_what_it_assumes(cached, capsys):
    with show_progress():
        assert find_encoder(f"owner/tiny@{COMMIT}").preprocessing.size == 56
    assert "no preprocessor_config.json, so it gets photos of 56 pixels" in capsys.readouterr().err


def test_every_quality_is_pinned():
    assert set(spec.QUALITIES.values()) == set(spec._PINNED)
