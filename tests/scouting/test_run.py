"""`leafcoop trends`, from folders to the page."""

import csv
import json
import shutil
from dataclasses import replace

import made
import numpy as np
import pytest
from made_scouting import answers, week
from PIL import Image

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.data.own_files import results_among
from leafcoop.model import storage
from leafcoop.scouting.confusions import confusions_of

CLASSES = ["rust", "healthy", "mildew"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trends")
    farms = [made.farm(folder / name, CLASSES, 10) for name in ("north", "south")]
    result = leafcoop.train(farms, encoder=made.encoder(folder / "encoder"), out=folder / "model")
    return folder, result


@pytest.fixture
def model(trained):
    return trained[0] / "model"


def changed(model, out, **fields):
    storage.save(replace(storage.load(model), **fields), out)
    return out


def kinds(problems):
    return [each.kind for each in problems]


def test_a_rise_is_flagged_in_the_json_the_table_and_the_page(model, tmp_path, command):
    place, out = tmp_path / "=<i>hill", tmp_path / "=<i>hill/out"
    week(week(place, 30, rust=4, healthy=16), 31, rust=16, healthy=4)
    calm = week(week(tmp_path / "calm", 30, rust=16, healthy=4), 31, rust=4, healthy=16)
    code, printed, _ = command("trends", model, place, calm, "--out", out, "--json")
    found = json.loads(printed)
    assert (code, found["basis"], found) == (0, "members", json.loads((out / "trends.json").read_bytes()))
    [row] = [each for each in found["rows"] if each["rising"]]
    assert [row[key] for key in ("place", "week", "class", "photos")] == [place.name, "2026-W31", "rust", 20]
    assert row["low"] < 0.8 < row["high"] and row["share"] == pytest.approx(0.8, abs=0.05)
    assert [(each["place"], each["class"]) for each in found["rises"]] == [(place.name, "rust")]

    with (out / "trends.csv").open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [float(each["share"]) for each in table] == [each["share"] for each in found["rows"]]
    assert (table[0]["place"], table[0]["week_begins"]) == ("'=<i>hill", "2026-07-20")
    page = (out / "trends.html").read_text(encoding="utf-8")
    assert "rust at =&lt;i&gt;hill" in page and "<i>" not in page and "not of plants or fields" in page

    assert "Rise: =<i>hill: rust rose from" in command("trends", model, place)[1]
    assert results_among(written := list(out.iterdir()), (), False) == set(written)


def test_unsure_photos_are_evidence(model, tmp_path):
    stored = storage.load(model)
    timid = changed(model, tmp_path / "timid", heads=(replace(stored.head(), temperature=1e9),))
    found = leafcoop.trends(timid, week(week(tmp_path / "a", 30, rust=2, healthy=8), 31, rust=8, healthy=2))
    assert {(row.photos, row.unsure) for row in found.rows} == {(10, 10)}
    [rise] = found.rises
    assert (rise.label, rise.before, rise.after) == (
        "rust",
        pytest.approx(0.2, abs=0.08),
        pytest.approx(0.8, abs=0.08),
    )


def test_copies_count_once_in_their_first_week_and_undated_photos_apart(model, tmp_path):
    place = week(tmp_path / "a", 30, rust=3, healthy=2)
    before, first = leafcoop.trends(model, place), min(place.glob("*rust*"))
    shutil.copy(first, place / "IMG-20260820-WA0001.png")
    Image.open(first).transpose(Image.Transpose.ROTATE_90).save(place / "turned.png")
    made.picture(made.COLOURS["rust"], 1).save(place / "leaf.png")
    (place / "IMG-20260820-WA0002.jpg").write_bytes(b"cut short")
    found = leafcoop.trends(model, place)
    assert found.rows == before.rows
    assert [(each.photos, each.undated, each.copies) for each in found.places] == [(5, 1, 2)]
    assert kinds(found.problems) == ["unreadable", "undated"]
    both = leafcoop.trends(model, [place, shutil.copytree(place, tmp_path / "b")])
    assert kinds(both.warnings) == ["in_several_places"] and both.rows[:3] == found.rows


def test_a_place_without_dates_is_shown_empty_and_alone_is_an_error(model, tmp_path):
    undated = made.farm(tmp_path / "undated", ["rust"], 2)
    found = leafcoop.trends(model, [undated, week(tmp_path / "a", 30, rust=1)], out=tmp_path / "out")
    assert [(each.photos, each.undated) for each in found.places] == [(0, 2), (1, 0)]
    with pytest.raises(LeafcoopError, match="No photo has a date"):
        leafcoop.trends(model, undated)
    with pytest.raises(LeafcoopError, match="is a file"):
        leafcoop.trends(model, undated / "rust/0.png")


def test_photos_unlike_the_members_are_warned_of(model, tmp_path):
    found = leafcoop.trends(model, week(week(tmp_path / "a", 30, rust=12), 31, rust=2, smut=10))
    assert kinds(found.warnings) == ["unlike_site", "unsure_rising"] and found.places[0].unlike


def test_a_model_without_confusions_says_so_until_labelled_photos_measure_them(model, tmp_path):
    old, place = (
        changed(model, tmp_path / "old", confusions=None),
        week(tmp_path / "a", 30, rust=3, healthy=9),
    )
    found = leafcoop.trends(old, place)
    assert (found.basis, kinds(found.warnings)) == ("none", ["uncorrected"])
    assert {row.label: row.share for row in found.rows} == {"healthy": 0.75, "mildew": 0, "rust": 0.25}
    # Here half of the rust looks healthy.
    site = made.farm(tmp_path / "site", {"rust": "rust", "RUST": "healthy", "healthy": "healthy"}, 10)
    found = leafcoop.trends(old, place, labelled=site)
    assert (found.basis, answers(found)["a", "2026-W30", "rust"]) == ("labelled", 3)
    assert {row.label: row.share for row in found.rows}["rust"] == pytest.approx(0.5, abs=0.1)


def test_labelled_photos_must_be_new_to_the_model_and_of_its_classes(model, tmp_path):
    place = week(tmp_path / "a", 30, rust=1)
    assert "labelled_in_training" in kinds(
        leafcoop.trends(model, place, labelled=model.parent / "north").warnings
    )
    with pytest.raises(LeafcoopError, match="knows none of these classes: smut"):
        leafcoop.trends(model, place, labelled=made.farm(tmp_path / "site", ["smut"], 2))


def test_each_kind_of_model_keeps_the_confusions_of_its_own_head(trained, model, tmp_path):
    folder, result = trained
    stored, scored = storage.load(model), result.findings.shared.confusion
    assert stored.confusions.tolist() == [
        [scored[a].get(b, 0) for b in stored.classes] for a in stored.classes
    ]

    result.model.adapt(made.farm(tmp_path / "site", ["rust", "smut"], 6), out=tmp_path / "personal")
    own = confusions_of(personal := storage.load(tmp_path / "personal"))
    assert dict(zip(personal.classes, own.measured, strict=True)) == {
        "healthy": 0,
        "mildew": 0,
        "rust": 6,
        "smut": 6,
    }
    assert (own.basis, own.members.sum()) == ("own", 60)

    farms = [folder / "north", made.farm(tmp_path / "west", CLASSES[:2], 4)]
    leafcoop.train(farms, encoder=folder / "encoder", method="alone", out=tmp_path / "alone")
    assert confusions_of(storage.load(tmp_path / "alone"), "west").measured.tolist() == [4, 4]


@pytest.mark.parametrize("counts", [np.ones((2, 2)), -np.ones((3, 3)), np.full((3, 3), np.nan)])
def test_damaged_confusions_are_refused(model, tmp_path, counts):
    with pytest.raises(LeafcoopError, match=r"damaged \(confusions"):
        leafcoop.load(changed(model, tmp_path / "bad", confusions=counts))
