"""`hub trends`, with real hub and farm folders."""

import json
import shutil
import sqlite3
from contextlib import closing

import made
import numpy as np
import pytest
from made_cooperative import Cooperative
from made_scouting import answers, week

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.model import storage
from leafcoop.network.farm.home import sent_messages
from leafcoop.network.hub import trends as hub_trends
from leafcoop.network.hub.kept_models import KeptModels
from leafcoop.network.hub.results import set_up_publishing
from leafcoop.privacy.accounting import cost_allowed
from leafcoop.privacy.config import PrivacyConfig, PrivacyLimits
from leafcoop.privacy.ledger import Entry, Ledger, cost_of_features
from leafcoop.scouting.counts import read_scouting
from leafcoop.scouting.dates import week_named
from leafcoop.scouting.federated import trends_plan, trends_schedule
from leafcoop.scouting.pools import Pool, Survey

FARMS = ["east", "north", "south", "west"]
W30, W31 = week_named("2026-W30"), week_named("2026-W31")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    photos = [made.farm(folder / name, ["rust", "healthy", "mildew"], 4) for name in FARMS]
    leafcoop.train(photos, encoder=made.encoder(folder / "encoder"), masking=False, out=folder / "model")
    return folder


@pytest.fixture
def coop(trained, tmp_path, monkeypatch):
    """Four farms of one area, with a published model and two weeks of scouting."""
    coop = Cooperative(tmp_path, [trained / name for name in FARMS], trained / "encoder")
    coop.in_place_of_the_transport(monkeypatch)
    set_up_publishing(coop.store)
    kept = KeptModels(coop.store.path)
    kept.publish(kept.find(shutil.copytree(trained / "model", tmp_path / "model")).run)
    for name in FARMS:
        folder = week(week(tmp_path / "scouting" / name, 30, rust=1, healthy=4), 31, rust=4, healthy=1)
        coop.set(name, allow_trends=True, area="Valley", scouting=folder)
        shutil.copytree(trained / "model", coop.homes[name].path / "model")
    return coop


def trends(coop, **flags):
    return coop.hub.trends(**{"deadline": 1, "until": "2026-W31", "weeks": 2, **flags})


def ledger(coop, name="north"):
    return Ledger(coop.homes[name].path / "ledger.sqlite", PrivacyLimits())


def photos(found):
    return {row.week: row.photos for row in found.rows}


def test_the_sum_gives_what_one_folder_of_all_the_photos_gives_and_leaves_training_alone(coop, command):
    coop.train()
    before, flags = ledger(coop).history(), ["--until", "2026-08-02", "--out", coop.folder / "out", "--json"]
    code, printed, _ = command("hub", "trends", coop.folder / "hub", *flags)
    found = leafcoop.Trends.model_validate(json.loads(printed))
    together = leafcoop.trends(
        coop.folder / "model", shutil.copytree(coop.folder / "scouting", coop.folder / "Valley")
    )
    assert (code, found.rows, found.rises) == (0, together.rows, together.rises)
    assert (found.basis, [rise.label for rise in found.rises]) == ("members", ["rust"])
    assert "no formal guarantee" in (coop.folder / "out/trends.html").read_text(encoding="utf-8")
    last = [each for each in sent_messages(coop.homes["north"].path) if each.arrays][-1]
    assert (last.masked, last.arrays) == (True, {"answers": (1, 26, 3), "unsure": (1, 26, 2)})
    assert ledger(coop).history() == before


def test_only_farms_that_allow_it_take_part_and_a_lone_area_is_merged(coop):
    coop.set("west", allow_trends=None)
    coop.set("east", area="Hills")
    before, found = coop.releases(), trends(coop)
    assert answers(found)["Hills + Valley", "2026-W31", "rust"] == 12
    assert [each.kind for each in found.problems] == ["areas_merged", "farm_left_out"]
    assert np.subtract(coop.releases(), before).tolist() == [1, 1, 1, 0]
    coop.set("east", scouting=coop.photos["east"])
    assert answers(found := trends(coop))["Hills + Valley", "2026-W31", "rust"] == 8
    assert "east" not in str(found.problems) and any("it adds zeros" in line for line in coop.said)
    with pytest.raises(LeafcoopError, match="before 2000"):
        trends(coop, until="2000-W02", weeks=4)


def test_each_area_gets_its_own_farms_counts_and_a_move_leaves_summed_weeks_as_they_were(coop):
    coop.set(min_cohort=2)
    coop.set("east", "west", area="Hills")
    week(coop.folder / "scouting/west", 31, mildew=3)
    counted = answers(found := trends(coop))
    assert "at least 2 farms" in found.privacy.trust[0]
    assert [counted.get((area, "2026-W31", "mildew")) for area in ("Hills", "Valley")] == [3, None]
    coop.set("west", area="valley")
    assert [(place.name, place.farms) for place in trends(coop).places] == [
        ("Hills + Valley", ("east", "west")),
        ("Valley", ("north", "south")),
    ]


def test_a_newcomer_is_counted_only_in_weeks_that_have_not_been_summed(coop):
    assert photos(trends(coop, until="2026-W30", only=FARMS[:3])) == {"2026-W30": 15}
    found = trends(coop)
    assert photos(found) == {"2026-W30": 15, "2026-W31": 20}
    assert [each.kind for each in found.warnings] == ["farms_changed", "weeks_left_out"]
    coop.away.add("west")
    assert photos(trends(coop)) == {"2026-W30": 15}
    assert coop.train("next").findings.photos == 36  # sums of counts settled no cohort


def test_each_farm_checks_its_own_pool(coop, monkeypatch):
    def refused(cause, *pools, **flags):
        before = coop.releases()
        with monkeypatch.context() as patch, pytest.raises(LeafcoopError, match=cause):
            chosen = tuple(Pool(farms=farms, weeks=(W31,)) for farms in pools)
            patch.setattr(hub_trends, "choose_pools", lambda *_: chosen)
            trends(coop, **flags)
        assert coop.releases() == before

    refused("needs 3 farms in an area", FARMS[:2], FARMS[2:])
    trends(coop)
    refused("2026-W31 have been in a sum over east, north, south, west", FARMS[:3])
    refused("2026-W31 have been in a sum over", FARMS[:3], epsilon=1)


def test_a_dropout_gives_no_sum_and_a_farm_needs_the_published_model(coop):
    coop.once("upload", lambda: coop.away.add("west"))
    with pytest.raises(LeafcoopError, match="No counts were added up"):
        trends(coop)
    coop.away.clear()
    assert photos(trends(coop)) == {"2026-W30": 20, "2026-W31": 20}
    shutil.rmtree(coop.homes["west"].path / "model")
    with pytest.raises(LeafcoopError, match="west: It does not have the published model"):
        trends(coop)


def test_noise_is_charged_to_the_budget_and_training_keeps_its_part_and_its_upload(coop, seeded_noise):
    unfinished = Entry(b"id", "training", "centre", "photo", 0.5, 1, frozenset(FARMS))
    ledger(coop).release(unfinished, lambda: b"stored")
    coop.set(budget=30)
    with pytest.raises(LeafcoopError, match="needs a run with --epsilon"):
        trends(coop)
    shutil.rmtree(empty := coop.folder / "scouting/west")
    empty.mkdir()
    found = trends(coop, epsilon=15)
    assert (found.privacy.epsilon, found.places[0].farms) == (15, tuple(FARMS))
    assert photos(found) == pytest.approx({"2026-W30": 15, "2026-W31": 15}, abs=5)
    assert ledger(coop).costs() == {"photo": pytest.approx(0.5 + cost_allowed(15, 1e-5))}
    assert ledger(coop).release(unfinished, lambda: b"fresh") == b"stored"
    with closing(sqlite3.connect(ledger(coop).path)) as connection:
        assert cost_of_features(connection) == 0.5
    with pytest.raises(LeafcoopError, match="50% of this farm's budget"):
        trends(coop, epsilon=15)


def test_under_noise_one_file_moves_an_upload_by_at_most_one(coop):
    model, folder = storage.load(coop.folder / "model"), coop.folder / "scouting/north"
    survey = Survey(model="0" * 16, first=W30, last=W31, pools=[Pool(farms=FARMS, weeks=(W30, W31))])
    privacy = PrivacyConfig(masked=True, quorum=4, noise={"epsilon": 1})
    [step] = trends_schedule(trends_plan(3), privacy, survey, "north").rounds

    def upload():
        own = read_scouting(folder, model.card.encoder, model.head(), private=True).dated
        return np.concatenate([each.ravel() for each in step.farm_step(own, {}).values()])

    before = upload()
    week(folder, 31, smut=1)
    assert np.linalg.norm((after := upload()) - before) == pytest.approx(1)
    shutil.copy(next(folder.glob("*smut*")), folder / "2026-07-20.png")
    assert np.linalg.norm(upload() - after) == pytest.approx(0.5**0.5)


def test_bad_settings_are_named(tmp_path):
    for settings, cause in [
        ({"area": "44.4949, 11.3426"}, "no position"),
        ({"scouting": tmp_path / "nowhere"}, "not a folder"),
    ]:
        with pytest.raises(LeafcoopError, match=cause):
            leafcoop.set_policy(tmp_path / "home", **settings)
    for weeks, until, cause in [
        (0, None, "--weeks"),
        (4, "2999-W01", "yet to come"),
        (4, "July", "not a week"),
    ]:
        with pytest.raises(LeafcoopError, match=cause):
            hub_trends.weeks_asked(weeks, until)
