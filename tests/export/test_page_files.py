"""Fetching the engine from a registry that the test runs, and writing the page."""

import io
import json
import os
import shutil
import tarfile
from dataclasses import replace

import made_exports
import pytest
from made_phones import Host
from PIL import Image

from leafcoop.errors import LeafcoopError
from leafcoop.export.page import engine, npm, write_page
from leafcoop.export.page.files import page_files


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """Holds a small package in the engine's place. It is named only in the user's .npmrc."""
    about = {"name": engine.ENGINE.name, "version": engine.ENGINE.version}
    members = {name: name.encode() for name in engine.ENGINE.members} | {
        "package/package.json": json.dumps(about).encode()
    }
    host = Host(tmp_path / "registry")
    host.archive = tmp_path / "registry" / engine.ENGINE.name / "-" / engine.ENGINE.archive_name
    host.archive.parent.mkdir(parents=True)
    with tarfile.open(host.archive, "w:gz") as package:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            package.addfile(member, io.BytesIO(data))
    about["dist"] = {"tarball": f"{host.url}{engine.ENGINE.name}/-/{engine.ENGINE.archive_name}"}
    listing = {"name": engine.ENGINE.name, "versions": {engine.ENGINE.version: about}}
    (host.archive.parents[1] / "index.html").write_text(json.dumps(listing))
    (tmp_path / ".npmrc").write_text(f"fund=false\nregistry = {host.url}\n")
    for name in [
        name for name in os.environ if name.lower().startswith("npm_") or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LEAFCOOP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path / "registry")
    pinned = replace(engine.ENGINE, integrity=npm.integrity(host.archive.read_bytes()))
    monkeypatch.setattr(engine, "ENGINE", pinned)
    yield host
    host.stop()


@pytest.fixture
def without_npm(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.fixture
def folder(tmp_path):
    return made_exports.classifier(tmp_path / "out")


@pytest.mark.skipif(not shutil.which("npm"), reason="no npm")
def test_npm_fetches_from_the_registry_that_it_is_set_up_for(registry):
    assert engine.ENGINE.archive() == registry.archive.read_bytes()
    assert all(headers["user-agent"].startswith("npm/") for *_, headers in registry.requests)


def test_the_engine_is_fetched_once_unless_the_cache_is_damaged(registry, without_npm, tmp_path):
    assert engine.engine_files() == {name: member.encode() for member, name in engine.ENGINE.members.items()}
    engine.engine_files()
    assert registry.fetched() == [engine.ENGINE.archive_name]
    (tmp_path / "cache" / engine.ENGINE.archive_name).write_bytes(b"cut")
    assert engine.ENGINE.archive() == registry.archive.read_bytes()


@pytest.mark.parametrize("cause", ["wrong hash", "answered 404", "refused"])
def test_a_failed_fetch_says_why_and_leaves_the_model(registry, without_npm, folder, tmp_path, cause):
    before, packed = (folder / "model.onnx").read_bytes(), registry.archive.read_bytes()
    spoil = {"wrong hash": registry.archive.write_bytes, "answered 404": lambda _: registry.archive.unlink()}
    spoil.get(cause, lambda _: registry.stop())(b"another file")
    with pytest.raises(LeafcoopError, match=f"{cause}.*npm pack"):
        write_page(folder, None)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"model.onnx": before}
    assert not (tmp_path / "cache" / engine.ENGINE.archive_name).exists()

    (tmp_path / "cache").mkdir(exist_ok=True)
    (tmp_path / "cache" / engine.ENGINE.archive_name).write_bytes(packed)  # as the error advises
    write_page(folder, None)
    assert page_files(folder)


def test_the_version_follows_the_content_and_damage_is_seen(registry, without_npm, folder, tmp_path):
    def version(advice=None):
        write_page(folder, advice)
        return json.loads((folder / "files.json").read_text())["version"]

    (tmp_path / "advice.csv").write_text("class,advice\nrust,Ask.\n")
    assert version() == version() != version(tmp_path / "advice.csv")
    assert sorted([*page_files(folder), "words.csv"]) == sorted(path.name for path in folder.iterdir())
    for icon in json.loads((folder / "manifest.json").read_text())["icons"]:
        with Image.open(folder / icon["src"]) as picture:
            assert "{}x{}".format(*picture.size) == icon["sizes"]
    made_exports.segmenter(folder)
    assert page_files(folder) == []
