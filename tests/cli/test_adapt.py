import json
import shutil

import made
import numpy as np
import pytest
from PIL import Image

import leafcoop
from leafcoop.encoders import spec
from leafcoop.errors import LeafcoopError
from leafcoop.tasks.segmentation.model import MaskModel


@pytest.fixture(scope="module")
def model(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("adapt")
    farm = made.farm(folder / "member", list(made.COLOURS), 10)
    leafcoop.train(farm, out=folder / "model", encoder=tiny_encoder)
    return folder / "model"


def loose(folder, each=6, first=0):
    """Under a bluer light than the member's."""
    folder.mkdir(parents=True, exist_ok=True)
    for kind, (name, colour) in enumerate(made.COLOURS.items()):
        for number in range(first, first + each):
            made.picture(np.add(colour, (-25, 0, 35)), 100 * kind + number).save(
                folder / f"{name}{number}.png"
            )
    return folder


def test_a_turned_copy_among_the_unlabelled_photos_counts_once(model, tmp_path):
    farm = loose(tmp_path / "farm")
    with Image.open(farm / "rust0.png") as picture:
        picture.resize((256, 192)).rotate(20, Image.Resampling.BICUBIC).save(farm / "turned.png")
    assert leafcoop.load(model).adapt(farm).unlabelled == 24


def test_a_flat_folder_then_the_photos_it_named(command, model, tmp_path):
    farm, out = loose(tmp_path / "farm"), tmp_path / "own"
    shutil.copy(farm / "rust0.png", farm / "rust0 (1).png")
    (farm / "broken.jpg").touch()
    code, text, err = command("adapt", model, farm, "--out", out, "--suggest", 4, "--json")
    first = json.loads(text)
    assert (code, first["labelled"], first["unlabelled"], first["scores"]) == (0, 0, 24, None)
    assert "broken.jpg" in err
    assert leafcoop.load(out).card.personal_to == "farm"

    for path in first["label_next"]:  # copied, so the same photograph is also still loose
        name = next(name for name in made.COLOURS if name in path.removeprefix(str(farm)))
        (farm / name).mkdir()
        shutil.copy(path, farm / name)
    second = leafcoop.load(out).adapt(farm)
    assert (second.labelled, second.unlabelled) == (4, 20)
    assert not set(second.label_next) & set(first["label_next"])
    later = second.model.diagnose(loose(tmp_path / "later", 2, first=50))
    assert all(each.label in each.path.removeprefix(str(tmp_path)) for each in later)
    assert second.label_next[0] in command("adapt", model, farm, "--out", out)[1]


@pytest.mark.parametrize("below", ["DCIM/100APPLE", "Unlabeled", "2025-03-01", "farm", "images", "train"])
def test_a_folder_that_names_no_disease_is_no_class(model, tmp_path, below):
    loose(tmp_path / "farm" / below, 1)
    shared = leafcoop.load(model)
    result = shared.adapt(tmp_path / "farm")
    assert (result.labelled, result.unlabelled, result.model.classes) == (0, 4, shared.classes)


def test_unlabelled_overrules_folders_and_a_test_split_is_never_learnt_from(model, tmp_path):
    farm = made.farm(tmp_path / "farm", ["rust"], 2)
    loose(farm / "by the gate", 1)
    loose(farm / "test", 1, first=9)
    shared = leafcoop.load(model)
    result = shared.adapt(farm, unlabelled=farm / "by the gate")
    assert (result.labelled, result.unlabelled, result.model.classes) == (2, 4, shared.classes)
    assert shared.adapt(unlabelled=farm / "rust").unlabelled == 2


def test_photos_that_a_list_leaves_out_are_unlabelled(model, tmp_path):
    farm = loose(tmp_path / "farm", 1)
    (farm / "labels.csv").write_text("\ufefffile;label\r\nrust0.png;Rust\r\n", encoding="utf-8")
    result = leafcoop.load(model).adapt(farm)
    assert (result.labelled, result.unlabelled) == (1, 3)


def test_a_farm_of_one_class_keeps_the_shared_diagnoses(model, tmp_path):
    farm = made.farm(tmp_path / "farm", {"unsorted": "rust"}, 24)
    shared = leafcoop.load(model)
    result = shared.adapt(farm)
    assert "unchanged" in [problem.kind for problem in result.problems]
    assert result.model.diagnose(farm) == shared.diagnose(farm)


def test_bad_input_is_refused_and_nothing_is_written(command, model, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/a.jpg").write_text("no picture")
    for arguments, named in [
        ([], "Name a folder"),
        ([tmp_path / "empty"], "holds no"),
        ([tmp_path / "broken"], "a.jpg"),
        (["--unlabelled", tmp_path / "nowhere"], "does not exist"),
        ([tmp_path / "broken", "--suggest", -1], "--suggest"),
    ]:
        code, _, err = command("adapt", model, *arguments, "--out", tmp_path / "own")
        assert (code, named in err) == (2, True), err
    assert not (tmp_path / "own").exists()


def test_a_segmenter_is_refused(model, tmp_path):
    shared = leafcoop.load(model)
    stored = shared._stored
    masks = MaskModel(stored.card.model_copy(update={"task": "masks"}), ())
    with pytest.raises(LeafcoopError, match="trained on masks"):
        leafcoop.Model(masks).adapt(tmp_path)


def test_quality_chooses_the_encoder_unless_one_is_named(monkeypatch, tiny_encoder):
    monkeypatch.setitem(spec.QUALITIES, "best", str(tiny_encoder))
    best = spec.find_encoder(None, 112, "best")
    assert (best.name, best.preprocessing.size) == (str(tiny_encoder), 112)
    assert spec.find_encoder("untrained:resnet18", None, "best").name == "untrained:resnet18"
    with pytest.raises(LeafcoopError, match="--quality good"):
        spec.find_encoder(quality="good")
