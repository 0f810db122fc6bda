"""Every command that reads a farm takes the names of its list's columns, and says how it read the farm."""

import made
import pytest
from made_cooperative import Cooperative

import leafcoop
from leafcoop.data import folder_lists
from leafcoop.data.labels import Labels
from leafcoop.data.lists import ColumnNames
from leafcoop.network.farm.agent import FarmAgent

NAMED = ColumnNames(file="image", label="disease")


@pytest.fixture
def asked(farms, monkeypatch):
    """The columns with which north's list is read."""
    rows = [f"{path.relative_to(farms[0])},{path.parent.name}" for path in farms[0].glob("*/*.png")]
    (farms[0] / "list.csv").write_text("\n".join(["image,disease", *rows]))
    found, read = set(), folder_lists.read_photo_list
    monkeypatch.setattr(
        folder_lists,
        "read_photo_list",
        lambda path, named, *rest: found.add(named) or read(path, named, *rest),
    )
    return found


@pytest.mark.parametrize("name", ["train", "evaluate", "adapt", "audit", "gap", "farm"])
def test_each_command(name, command, farms, asked, tiny_encoder, tmp_path):
    north, south, _ = farms
    model, out, encoder = tmp_path / "model", ["--out", tmp_path / "out"], ["--encoder", tiny_encoder]
    leafcoop.train(made.farm(tmp_path / "other", ["rust", "healthy"]), out=model, encoder=tiny_encoder)
    home = Cooperative(tmp_path, [north], tiny_encoder).homes["north"].path
    arguments = {
        "train": [north, *out, *encoder],
        "evaluate": [model, north],
        "adapt": [model, north, *out],
        "audit": [north, *out, *encoder],
        "gap": [south, north, *encoder],
        "farm": ["join", tmp_path / "north.invite", north, "--home", home, "--dry-run"],
    }[name]
    code, _, told = command(name, *arguments, "--file-column", "image", "--label-column", "disease")
    assert (code, asked) == (0, {NAMED}), told
    assert "rust (12)" in told


def test_a_networked_farm_uses_them_in_each_run(farms, asked, tiny_encoder, tmp_path, monkeypatch):
    coop = Cooperative(tmp_path, farms, tiny_encoder).in_place_of_the_transport(monkeypatch)
    coop.agents["north"] = FarmAgent(coop.homes["north"], farms[0], Labels(), print, NAMED)
    assert (coop.train().problems, asked) == ((), {NAMED})
