"""For each error that advises how to repair a stored file: damage the file, do as it says, and succeed."""

import re
import shutil

import made
import pytest
from made_cooperative import Cooperative

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.export.page.files import page_files
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.transport.tls_listener import _tls_context

DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
}
each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
cut_short = DAMAGE["cut short"]


def has_every_farm(result):
    return "farm_left_out" not in {each.kind for each in result.problems}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tiny_encoder):
    """A `farm`, its `model`, and that model's export `page`."""
    folder = tmp_path_factory.mktemp("stored")
    farm = made.farm(folder / "farm", ["rust", "healthy"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leafcoop.export.page.files.engine_files", lambda: {"ort.js": b"", "ort.wasm": b""})
        leafcoop.train(farm, out=folder / "model", encoder=tiny_encoder).model.export(folder / "page")
        yield folder


@pytest.fixture
def export_again(stored, monkeypatch):
    """Tracing the network is slow, and has tests of its own."""
    data = (stored / "page/model.onnx").read_bytes()
    monkeypatch.setattr("leafcoop.export.run.graph_of", lambda *given: None)
    monkeypatch.setattr("leafcoop.export.run.serialised", lambda *given: data)
    return leafcoop.load(stored / "model").export


@each_damage
@pytest.mark.parametrize("patterns", ["arrays-*", "model.json", "arrays-* model.json", "arrays-* *.html"])
def test_a_model_is_trained_again(stored, tiny_encoder, tmp_path, patterns, damage):
    model = shutil.copytree(stored / "model", tmp_path / "model")
    for pattern in patterns.split():
        damage(next(model.glob(pattern)))
    with pytest.raises(LeafcoopError, match="train it again"):
        leafcoop.load(model)
    leafcoop.train(stored / "farm", out=model, encoder=tiny_encoder)
    assert leafcoop.load(model).classes == ("healthy", "rust")


@pytest.mark.parametrize("name", ["model.json", "report.html", "model.onnx", "files.json", "sw.js"])
def test_another_programs_file_of_the_same_name_is_not_replaced(stored, export_again, tmp_path, name):
    own = {name: b"{}", "notes.txt": b"mine"} if name == "model.onnx" else {name: b"{}"}
    for each, data in own.items():
        (tmp_path / each).write_bytes(data)
    for write in (leafcoop.load(stored / "model").save, export_again):
        with pytest.raises(LeafcoopError, match="Name a new folder"):
            write(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == own


@each_damage
@pytest.mark.parametrize("names", ["model.onnx", "model.onnx files.json", "model.onnx sw.js", "alone"])
def test_a_model_is_exported_again(stored, export_again, tmp_path, names, damage):
    page = tmp_path / "page"
    ignore = (lambda _, held: set(held) - {"model.onnx"}) if names == "alone" else None
    shutil.copytree(stored / "page", page, ignore=ignore)
    for name in names.replace("alone", "model.onnx").split():
        damage(page / name)
    with pytest.raises(LeafcoopError, match="export it again"):
        leafcoop.load_exported(page / "model.onnx")
    export_again(page)
    assert "model.onnx" in page_files(page)


@each_damage
def test_a_damaged_listing_of_the_page_is_served_anew_and_exported_again(
    stored, export_again, tmp_path, damage
):
    page = shutil.copytree(stored / "page", tmp_path / "page")
    damage(page / "files.json")
    with leafcoop.serve(page, port=0) as server:
        assert [problem.kind for problem in server.problems] == ["stale_page"]
    export_again(page)
    assert "model.onnx" in page_files(page)


@each_damage
def test_an_audits_lists_are_kept_aside(stored, tiny_encoder, tmp_path, damage):
    def audit():
        return leafcoop.audit(stored / "farm", out=tmp_path / "out", encoder=tiny_encoder)

    path = audit().lists["farm"]
    damage(tmp_path / "out/cleaned/.written.json")
    assert audit().lists == audit().lists == {"farm": path}
    assert [each.name for each in tmp_path.glob("out/cleaned/earlier/*.csv")] == ["farm-1.csv"]


def delete_the_checkpoint(error):
    shutil.rmtree(re.search(r"The checkpoint (.+) is damaged .* Delete it", str(error), re.DOTALL)[1])


def test_a_checkpoint_is_deleted(stored, tiny_encoder, tmp_path, monkeypatch):
    def train():
        return leafcoop.train(stored / "farm", out=tmp_path, encoder=tiny_encoder, method="fedavg", rounds=1)

    def save_and_die(self, checkpoint, save=Checkpoints.save):
        save(self, checkpoint)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Checkpoints, "save", save_and_die)
        train()
    cut_short(next(tmp_path.rglob("*.safetensors")))
    with pytest.raises(LeafcoopError) as error:
        train()
    delete_the_checkpoint(error.value)
    assert train().report.exists()


@pytest.fixture
def coop(farms, tiny_encoder, tmp_path, monkeypatch):
    photos = [*farms[:2], made.farm(tmp_path / "west", ["rust", "healthy"], 12)]
    return Cooperative(tmp_path, photos, tiny_encoder).in_place_of_the_transport(monkeypatch)


def kill_the_hub(coop, stage, skip, **flags):
    def kill():
        raise Killed

    coop.once(stage, kill, after=True, skip=skip)
    with pytest.raises(Killed):
        coop.train(**flags)


@pytest.mark.parametrize(("stage", "skip", "damage"), [("unmask", 1, "cut short"), ("result", 0, "deleted")])
def test_a_run_that_lost_its_checkpoint_is_restarted(coop, stage, skip, damage):
    kill_the_hub(coop, stage, skip)
    for path in (coop.folder / "hub/checkpoints").rglob("*.safetensors"):
        DAMAGE[damage](path)
    with pytest.raises(LeafcoopError, match="Add --restart"):
        coop.train()
    assert has_every_farm(coop.train(restart=True))
    assert all(leafcoop.farm_status(home.path).model for home in coop.homes.values())


def test_a_farms_memory_is_deleted(coop):
    flags = {"method": "fedbn", "rounds": 2}
    kill_the_hub(coop, "unmask", 2, **flags)
    for path in (kept := list((coop.homes["west"].path / "memory").rglob("*.safetensors"))):
        cut_short(path)
    assert kept
    coop.restart("west")
    with pytest.raises(LeafcoopError):
        coop.train(**flags)
    delete_the_checkpoint(next(text for text in coop.said if "is damaged" in text))
    assert has_every_farm(coop.train(**flags))


def test_a_hub_is_restarted(coop):
    coop.train()
    cut_short(coop.folder / "hub/run.json")
    for command in (coop.train, coop.hub.status):
        with pytest.raises(LeafcoopError, match="hub train --restart"):
            command()
    assert has_every_farm(coop.train(restart=True))
    assert coop.hub.status().stage == "finished"


@pytest.mark.parametrize("name", ["hub/farms.json", "homes/west/peers.json", "homes/west/ledger.sqlite"])
def test_a_file_is_restored_from_a_backup(coop, name):
    coop.train()
    backup = (coop.folder / name).read_bytes()
    cut_short(coop.folder / name)
    with pytest.raises(LeafcoopError, match="from a backup"):
        coop.hub.status(), leafcoop.farm_status(coop.homes["west"].path)
    (coop.folder / name).write_bytes(backup)
    assert has_every_farm(coop.train())


def test_a_hubs_key_is_restored(coop):
    hub = HubFolder.open(coop.folder / "hub")
    backup = (hub.path / "key.pem").read_bytes()
    cut_short(hub.path / "key.pem")
    with pytest.raises(LeafcoopError, match="Restore them"):
        _tls_context(hub)
    (hub.path / "key.pem").write_bytes(backup)
    assert _tls_context(hub)


def test_a_farms_news_is_deleted(coop):
    (news := coop.homes["west"].path / "news.json").write_text("{")
    with pytest.raises(LeafcoopError, match="Delete it"):
        leafcoop.farm_status(news.parent)
    news.unlink()
    assert leafcoop.farm_status(news.parent).news is None
