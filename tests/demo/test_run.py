import shutil
from pathlib import Path

import pytest

import leafcoop
from leafcoop.demo import run


@pytest.fixture(scope="module")
def first_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo") / "out"


@pytest.fixture(scope="module")
def demo(first_folder, tiny_encoder):
    return leafcoop.run_demo(first_folder, encoder=tiny_encoder)


@pytest.fixture
def used(demo, first_folder, tmp_path):
    return shutil.copytree(first_folder, tmp_path / "used")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_farms_join_their_spellings_and_each_gains_a_class(demo):
    found = demo.training.findings
    assert len(found.classes) == 4
    assert len({farm.classes for farm in found.farms.values()}) == 3
    assert [len(farm.classes_gained) for farm in found.farms.values()] == [1, 1, 1]
    assert found.problems == ()


def test_only_the_turned_copies_are_grouped(demo):
    assert (demo.training.findings.photos, demo.training.findings.photographs) == (105, 99)


def test_the_classes_can_be_learnt(demo):
    assert demo.training.findings.shared.accuracy > 0.6


def test_new_pictures_are_diagnosed_as_the_saved_model_does(demo, first_folder):
    names = {Path(each.path).stem for each in demo.diagnoses}
    assert names == {"healthy", "brown-spot", "mildew", "rust", "no-leaf"}
    again = leafcoop.load(first_folder / "synthetic-model").diagnose(first_folder / "synthetic-new")
    assert [each.label for each in again] == [each.label for each in demo.diagnoses]


def test_folders_and_classes_say_synthetic(demo, first_folder):
    folders = [path.name for path in first_folder.iterdir() if path.is_dir()]
    assert len(folders) == 5
    assert all(name.startswith("synthetic") for name in (*folders, *demo.training.model.classes))


def test_a_second_run_gives_the_same_and_keeps_hidden_files(demo, used, tiny_encoder):
    (used / ".DS_Store").write_text("a file browser's")
    before = contents(used)
    again = leafcoop.run_demo(used, encoder=tiny_encoder)
    assert again.training.findings.shared.accuracy == demo.training.findings.shared.accuracy
    assert contents(used).keys() == before.keys()
    assert (used / ".DS_Store").read_text() == "a file browser's"


def test_a_run_that_failed_can_be_repeated(tmp_path, tiny_encoder):
    (tmp_path / "no-encoder").mkdir()
    with pytest.raises(leafcoop.LeafcoopError, match="no-encoder"):
        leafcoop.run_demo(tmp_path / "out", encoder=tmp_path / "no-encoder")
    assert leafcoop.run_demo(tmp_path / "out", encoder=tiny_encoder).training.report.is_file()


def test_a_run_interrupted_after_saving_the_model_can_be_repeated(tmp_path, tiny_encoder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("leafcoop.federation.saving.render", interrupt)
        leafcoop.run_demo(tmp_path, encoder=tiny_encoder)
    assert (tmp_path / "synthetic-model/model.json").is_file()
    assert leafcoop.run_demo(tmp_path, encoder=tiny_encoder).training.report.is_file()


def test_drawings_of_another_release_are_replaced(used, tiny_encoder, monkeypatch):
    monkeypatch.setattr(run, "_LEAVES_IN_A_FOLDER", 5)
    assert leafcoop.run_demo(used, encoder=tiny_encoder).training.findings.photographs == 45


@pytest.mark.parametrize("name", ["notes.txt", "labels.toml", "synthetic-hill/rust/01.jpg"])
def test_a_folder_of_other_files_is_refused_untouched(tmp_path, tiny_encoder, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(leafcoop.LeafcoopError, match=name):
        leafcoop.run_demo(tmp_path, encoder=tiny_encoder)
    assert contents(tmp_path) == {Path(name): b"mine"}


@pytest.mark.parametrize(
    "name",
    ["synthetic-hill/rust/mine.jpg", "labels.toml", "synthetic-model/model.json", ".leafcoop-demo.json"],
)
def test_a_demo_that_a_user_added_to_or_changed_is_refused_untouched(used, tiny_encoder, name):
    (used / name).write_text("mine")
    before = contents(used)
    with pytest.raises(leafcoop.LeafcoopError, match=name):
        leafcoop.run_demo(used, encoder=tiny_encoder)
    assert contents(used) == before


def test_nothing_is_written_through_a_link(tmp_path, tiny_encoder):
    for name in ("out", "mine"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/synthetic-hill").symlink_to(tmp_path / "mine")
    with pytest.raises(leafcoop.LeafcoopError, match="synthetic-hill"):
        leafcoop.run_demo(tmp_path / "out", encoder=tiny_encoder)
    assert contents(tmp_path) == {}


def test_a_file_is_refused(tmp_path, tiny_encoder):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(leafcoop.LeafcoopError, match="is a file"):
        leafcoop.run_demo(tmp_path / "out", encoder=tiny_encoder)
