"""Fetching the engine from a registry that the test runs, and writing the page."""

import io
import json
import os
import shutil
import tarfile
from dataclasses import replace

import made
import made_exports
import made_farmers
import numpy as np
import pytest
from made_phones import Host
from PIL import Image

import leafcoop
from leafcoop.errors import LeafcoopError
from leafcoop.export.page import PageExtra, engine, files, listing, npm, write_page
from leafcoop.export.page.files import page_files, read_settings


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


@pytest.fixture
def no_registry(monkeypatch):
    monkeypatch.setattr(files, "engine_files", lambda: {"ort.js": b"", "ort.wasm": b""})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_failed_fetch_leaves_an_earlier_export_whole(registry, without_npm, farms, tmp_path):
    model, out = leafcoop.train(farms[0], encoder=made.encoder(tmp_path / "vit")).model, tmp_path / "out"
    write_page(made_exports.classifier(out), None)
    before = contents(out)
    (tmp_path / "cache" / engine.ENGINE.archive_name).unlink()
    registry.archive.unlink()
    with pytest.raises(LeafcoopError, match="is unchanged"):
        model.export(out)
    assert contents(out) == before
    with pytest.raises(LeafcoopError, match="written without a page"):
        model.export(tmp_path / "new")
    assert leafcoop.load_exported(tmp_path / "new/model.onnx").classes == model.classes


@pytest.mark.parametrize("seed", range(20))
def test_parts_join_to_their_file_and_the_lasting_ones_owe_nothing_to_the_rest(seed, monkeypatch):
    monkeypatch.setattr(listing, "LARGE", 64)
    monkeypatch.setattr(listing, "SMALL", 16)
    random = np.random.default_rng(seed)
    lasting, kept = random.bytes(random.integers(17, 300)), []
    for _ in range(2):
        before, after = (random.bytes(random.choice([0, 5, 16, 50])) for _ in range(2))
        data, span = before + lasting + after, range(len(before), len(before + lasting))
        listed, parts = listing.listing_of({"file": data}, {"file": span}, b"")
        assert b"".join(parts[part.name] for part in listed.files["file"].parts) == data
        kept.append(parts)
    assert sum(len(kept[0][name]) for name in kept[0].keys() & kept[1].keys()) == len(lasting)


def test_only_what_an_earlier_export_needed_is_removed_and_a_damaged_part_is_mended(no_registry, folder):
    extra = PageExtra({"hub": {"name": "ours"}}, {"large.bin": np.random.default_rng(0).bytes(600_000)})
    write_page(folder, None, extra=extra)
    assert read_settings(folder)["hub"] == {"name": "ours"} and "large.bin" in page_files(folder)
    part, *others = folder.glob("part-*")
    part.write_bytes(part.read_bytes()[::-1])
    assert len(others) == 2 and not page_files(folder)
    write_page(folder, None, extra=extra)
    assert part.name in page_files(folder)
    (folder / "part-mine.bin").touch()
    write_page(folder, None)
    assert contents(folder).keys() - page_files(folder) == {"words.csv", "part-mine.bin"}
    assert not [
        name for name in page_files(folder) if name.startswith(("part-", "large", "member", "upload"))
    ]


def test_lost_advice_is_told_and_translations_are_never_replaced(no_registry, folder, tmp_path):
    def kinds(advice=None, **more):
        return [problem.kind for problem in write_page(folder, advice, **more)]

    (tmp_path / "advice.csv").write_text("class,advice\nrust,Ask.\n")
    kinds(tmp_path / "advice.csv")
    assert (kinds(), kinds()) == (["lost_advice"], [])
    (folder / "settings.json").write_text('{"languages": 3}')
    contract = leafcoop.load_exported(folder / "model.onnx").contract
    sheet = made_farmers.saved(
        folder / "words.csv", made_farmers.filled(contract, sw=made_farmers.some_swahili)
    )
    typed = sheet.read_bytes()
    assert kinds() == ["unused_words"]
    assert "unused_words" not in kinds(words=sheet)
    assert sheet.read_bytes() == typed and "Piga picha" in (folder / "words-new.csv").read_text("utf-8")
    assert "lost_languages" in kinds()
