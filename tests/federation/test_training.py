import json
import shutil

import made
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.model import storage


def kinds(result):
    return {problem.kind: problem for problem in result.problems}


def test_farms_gain_each_others_classes(farms, tiny_encoder, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*/*")}
    training = leafcoop.train(farms, out=tmp_path / "model", encoder=tiny_encoder)
    assert [name.lower() for name in training.model.classes] == ["healthy", "mildew", "rust"]
    north = training.findings.farms["north"]
    assert (north.classes_gained, north.photos) == (("mildew",), 24)
    assert north.alone.accuracy == north.shared.accuracy == north.personal.accuracy == 1
    assert north.left_out.accuracy == 1
    assert "north" in training.report.read_text(encoding="utf-8")

    new = made.farm(tmp_path / "new", ["mildew", "smut"], 3)
    results = leafcoop.load(tmp_path / "model").diagnose(new)
    assert [each.label for each in results[:3]] == ["mildew"] * 3
    assert [each.reason for each in results[3:]] == ["unlike the training photos"] * 3
    assert all(path.read_bytes() == data for path, data in before.items())


def test_pooled_equals_oneshot_and_says_that_photos_were_handed_over(farms, tiny_encoder):
    shared, pooled = (leafcoop.train(farms, method=m, encoder=tiny_encoder) for m in ("oneshot", "pooled"))
    assert (shared.findings.photos_handed_over, pooled.findings.photos_handed_over) == (0, 72)
    for ours, theirs in zip(shared.model.diagnose(farms), pooled.model.diagnose(farms), strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-3)


def test_alone_keeps_a_diagnoser_for_each_farm(farms, tiny_encoder, tmp_path):
    leafcoop.train(farms, out=tmp_path / "model", method="alone", encoder=tiny_encoder)
    model = leafcoop.load(tmp_path / "model")
    assert model.evaluate(farms).accuracy == 1
    assert model.evaluate(farms[1], farm="north").classes["mildew"].recall == 0
    with pytest.raises(LeafcoopError, match=r"north, south, east\. Choose one by --farm"):
        model.diagnose(farms[0])
    with pytest.raises(LeafcoopError, match="no shared sums"):
        model.adapt(farms[0])


def test_copies_change_no_score_and_a_farm_of_copies_cannot_vouch_for_its_source(tiny_encoder, tmp_path):
    # Both classes look the same, so any score above chance is a leak.
    source = made.farm(tmp_path / "source", {"a": "rust", "b": "rust"}, 20)
    other = made.farm(tmp_path / "other", {"a": "rust", "b": "rust"}, 3)
    for path in source.glob("*/*"):
        (tmp_path / "copies" / path.parent.name).mkdir(parents=True, exist_ok=True)
        for quality in (90, 95):
            Image.open(path).save(
                tmp_path / "copies" / path.parent.name / f"{path.stem}-{quality}.jpg", quality=quality
            )
    found = leafcoop.train([source, tmp_path / "copies", other], encoder=tiny_encoder).findings
    assert (found.photos, found.photographs) == (126, 46)
    assert found.farms["source"].photographs_also_elsewhere == 40
    assert max(found.shared.accuracy, found.personal.accuracy, found.farms["source"].left_out.accuracy) < 0.75


@pytest.mark.parametrize("held_out", ["test", "valid"])
def test_a_held_out_split_and_its_copies_are_not_trained_on(held_out, tiny_encoder, tmp_path):
    made.farm(tmp_path / "set/train", ["rust", "healthy"])
    made.farm(tmp_path / "set" / held_out, ["rust", "smut"], 2)
    leak = tmp_path / "set/train/rust/leak.png"
    Image.open(tmp_path / "set" / held_out / "rust/0.png").transpose(Image.Transpose.ROTATE_90).save(leak)
    training = leafcoop.train(tmp_path / "set", encoder=tiny_encoder)
    assert (training.findings.photos, training.model.classes) == (16, ("healthy", "rust"))
    assert kinds(training.findings)["in_two_splits"].paths == (str(leak),)
    scores = training.model.evaluate(tmp_path / "set")
    assert (scores.photos, scores.accuracy, scores.unknown_labels) == (2, 1, ("smut",))


def test_a_photograph_under_two_classes_is_reported_and_weighs_one(farms, tiny_encoder):
    copy = shutil.copy(farms[0] / "rust/0.png", farms[1] / "mildew/copy.png")
    found = leafcoop.train(farms, encoder=tiny_encoder).findings
    assert set(kinds(found)["in_two_classes"].paths) == {str(farms[0] / "rust/0.png"), str(copy)}
    assert (found.photos, found.shared.photographs) == (73, 72)


def test_labels_join_spellings_and_the_model_remembers_them(tiny_encoder, tmp_path):
    one = made.farm(tmp_path / "one", {"blast": "rust", "healthy": "healthy", "junk": "smut"})
    two = made.farm(tmp_path / "two", {"LeafBlast": "rust"})
    warning = kinds(leafcoop.train([one, two], encoder=tiny_encoder).findings)["similar_labels"]
    labels = tmp_path / "labels.toml"
    labels.write_text(f'ignore = ["junk"]\n[labels]\nunseen = []\n{warning.message.splitlines()[-1]}')
    training = leafcoop.train([one, two], labels=labels, out=tmp_path / "model", encoder=tiny_encoder)
    assert training.model.classes == ("blast", "healthy")
    assert "unseen" in kinds(training.findings)["class_without_photos"].message
    scores = leafcoop.load(tmp_path / "model").evaluate([one, two])
    assert (scores.photos, scores.farms["two"].accuracy, scores.unknown_labels) == (24, 1, ())


def test_thin_classes_and_unusable_farms_do_not_stop_the_run(farms, tiny_encoder, tmp_path):
    made.farm(tmp_path / "tiny", ["smut"], 1)
    (tmp_path / "broken/rust").mkdir(parents=True)
    (tmp_path / "broken/rust/0.jpg").write_text("")
    training = leafcoop.train([tmp_path / "broken", *farms, tmp_path / "tiny"], encoder=tiny_encoder)
    assert set(kinds(training.findings)) == {"unreadable", "empty_farm", "thin_class"}
    assert training.model.diagnose(tmp_path / "tiny")[0].label == "smut"
    with pytest.raises(LeafcoopError, match="one class, smut"):
        leafcoop.train(tmp_path / "tiny", encoder=tiny_encoder)
    with pytest.raises(LeafcoopError, match="the file is empty"):
        leafcoop.train(tmp_path / "broken", encoder=tiny_encoder)


def test_a_personal_model_learns_the_farms_look_and_keeps_the_other_classes(farms, tiny_encoder, tmp_path):
    shared = leafcoop.train(farms, encoder=tiny_encoder).model
    odd = made.farm(tmp_path / "odd", {"rust": "smut", "healthy": "healthy"}, 12)
    shared.adapt(odd, out=tmp_path / "own")
    own = leafcoop.load(tmp_path / "own")
    new = made.farm(tmp_path / "new", {"rust": "smut", "mildew": "mildew"}, 4)
    assert (own.evaluate(new).accuracy, own.classes, own.card.personal_to) == (1, shared.classes, "odd")
    assert shared.evaluate(new).unsure >= 0.5 > own.evaluate(new).unsure


def test_adapting_adds_a_class_that_only_this_farm_has(farms, tiny_encoder, tmp_path):
    result = leafcoop.train(farms, encoder=tiny_encoder).model.adapt(made.farm(tmp_path / "odd", ["smut"]))
    assert "smut" in kinds(result)["new_class"].message
    assert result.model.evaluate(made.farm(tmp_path / "new", list(made.COLOURS), 2)).accuracy == 1


def test_where_a_photo_was_taken_is_in_no_model_or_report(farms, tiny_encoder, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8825).update({1: "N", 2: (43.0, 28.0, 2.814), 18: "SECRET-DATUM"})
    made.picture(made.COLOURS["rust"], 1).save(farms[0] / "rust/gps.jpg", exif=exif)
    assert b"SECRET-DATUM" in (farms[0] / "rust/gps.jpg").read_bytes()
    leafcoop.train(farms, out=tmp_path / "model", encoder=tiny_encoder)
    assert not any(b"SECRET-DATUM" in path.read_bytes() for path in (tmp_path / "model").iterdir())


def test_saving_never_touches_other_files_and_a_failed_save_keeps_the_old_model(
    farms, tiny_encoder, tmp_path, monkeypatch
):
    with pytest.raises(LeafcoopError, match="is not a leafcoop model"):
        leafcoop.train(farms, out=farms[0], encoder=tiny_encoder)
    out = tmp_path / "model"
    old = leafcoop.train(farms[0], out=out, encoder=tiny_encoder).model
    (out / "notes.txt").write_text("mine")
    new, write = leafcoop.train(farms, encoder=tiny_encoder).model, storage.write_atomically

    def killed_before_the_card(path, data):
        if path.name == "model.json":
            raise KeyboardInterrupt
        write(path, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "write_atomically", killed_before_the_card)
        new.save(out)
    assert leafcoop.load(out).classes == old.classes
    new.save(out)
    assert leafcoop.load(out).diagnose(farms[0]) == new.diagnose(farms[0])
    assert sorted(path.suffix for path in out.iterdir()) == [".json", ".safetensors", ".txt"]


def test_a_damaged_or_newer_model_is_refused_with_the_cause(farms, tiny_encoder, tmp_path):
    out = tmp_path / "model"
    leafcoop.train(farms, out=out, encoder=tiny_encoder)
    card = json.loads((out / "model.json").read_bytes())
    changes = {"Upgrade": {"format": 99}, "arrays": {"arrays": "../x"}, "expected arrays": {"classes": ["a"]}}
    for cause, change in changes.items():
        (out / "model.json").write_text(json.dumps(card | change))
        with pytest.raises(LeafcoopError, match=cause):
            leafcoop.load(out)
    (out / "model.json").write_text(json.dumps(card))
    (out / card["arrays"]).write_bytes(safetensors.numpy.save({"x": np.zeros(1)}))
    with pytest.raises(LeafcoopError, match="has changed"):
        leafcoop.load(out)


def test_a_model_follows_its_encoder_to_another_folder(farms, tiny_encoder, tmp_path):
    leafcoop.train(farms, out=tmp_path / "model", encoder=shutil.copytree(tiny_encoder, tmp_path / "here"))
    (tmp_path / "here").rename(tmp_path / "there")
    new = made.farm(tmp_path / "never seen before", ["mildew"], 1)
    with pytest.raises(LeafcoopError, match="missing or has changed"):
        leafcoop.load(tmp_path / "model").diagnose(new)
    assert leafcoop.load(tmp_path / "model", encoder=tmp_path / "there").diagnose(new)[0].label == "mildew"


def test_real_rice_photos(real_data):
    training = leafcoop.train(
        [real_data / "rice/farm1", real_data / "rice/farm4"], labels=real_data / "rice-labels.toml"
    )
    assert training.findings.shared.accuracy > 0.8
    assert all(each.unsure for each in training.model.diagnose(real_data / "phone"))


def test_a_photo_in_train_and_val_under_two_labels_is_named(tiny_encoder, tmp_path):
    for split in ("train", "val"):
        made.farm(tmp_path / "north" / split, ["rust", "healthy"], 6)
    shutil.copy(tmp_path / "north/train/rust/0.png", tmp_path / "north/val/healthy/odd.png")
    problems = leafcoop.train(tmp_path / "north", encoder=tiny_encoder).problems
    (conflict,) = [problem for problem in problems if problem.kind == "in_two_classes"]
    assert "odd.png (healthy)" in conflict.message and "0.png (rust)" in conflict.message
