"""`hub gap`, with real hub and farm folders."""

import json
import shutil

import made
import numpy as np
import pytest
from network.test_runs import Killed, coop, same_diagnoses  # noqa: F401

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.network.farm.home import sent_messages
from leafcoop.network.hub import gap as hub_gap
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.results import deliver
from leafcoop.network.hub.run_record import Run
from leafcoop.network.messages import Answer, Question, pack, unpack

OTHERS = ["east", "north", "south"]


@pytest.fixture
def site(coop):  # noqa: F811
    """West has agreed to be the test site."""
    coop.policy("west", "allow_test_site = true")
    return coop


def gap(site, test="west", **flags):
    return site.hub.gap(test, encoder=site.encoder, deadline=1, **flags)


def pooled(site):
    folders, labels = [site.photos[name] for name in OTHERS], site.folder / "labels.toml"
    return leafcoop.gap(folders, site.photos["west"], labels=labels, encoder=site.encoder, alpha=5)


def array(matrix):
    return np.array(matrix, float)


def test_federated_distances_equal_pooled_distances(site, command):
    shutil.copy(site.photos["west"] / "rust/0.png", site.photos["west"] / "rust/copy.png")
    made.farm(site.photos["north"], ["rust"], 17)
    flags = ["--test", "West", "--alpha", 5, "--encoder", site.encoder, "--out", site.folder / "gap"]
    code, printed, _ = command("hub", "gap", site.folder / "hub", *flags, "--json")
    found, expected = json.loads(printed), pooled(site)
    assert (code, found["classes"]) == (0, list(expected.classes))
    assert np.isfinite(array(found["distance"])).sum() == 3 * 2
    np.testing.assert_allclose(array(found["distance"]), array(expected.distance), atol=1e-6)
    np.testing.assert_allclose(array(found["similarity"]), array(expected.similarity), atol=1e-6)
    assert found["advice"] == list(expected.advice)
    assert "no formal guarantee" in (site.folder / "gap/gap.html").read_text(encoding="utf-8")
    for home in site.homes.values():
        uploads = [(each.round, each.masked) for each in sent_messages(home.path) if each.arrays]
        assert uploads == [("class means of west", True), ("distances", True)]


def test_the_test_site_must_opt_in(site):
    with pytest.raises(LeafcoopError, match=r"north: .*allow_test_site"):
        gap(site, "north")
    assert site.releases() == [0] * 4


def test_without_noise_a_class_of_nine_photographs_is_withheld_however_many_files_it_has(site):
    west = made.farm(site.photos["west"], ["mildew"], 9)
    for number in range(9):
        shutil.copy(west / f"mildew/{number}.png", west / f"mildew/copy{number}.png")
    found = gap(site)
    assert found.test_classes == ("healthy", "rust")
    assert [each.kind for each in found.problems] == ["classes_withheld"]
    made.farm(west, ["mildew"], 10)
    assert gap(site).test_classes == ("healthy", "mildew", "rust")


def test_the_hubs_labels_cannot_hide_a_thin_class_in_a_large_one(site):
    before = gap(site)
    made.farm(site.photos["west"], ["smut"], 1)
    (site.folder / "hub/labels.toml").write_text("[labels]\nrust = ['smut']\nhealthy = []\nmildew = []\n")
    assert gap(site).distance == before.distance


def test_a_test_site_with_only_thin_classes_sends_nothing(site):
    for path in site.photos["west"].glob("*/[0-4].png"):
        path.unlink()
    with pytest.raises(LeafcoopError, match="10 photographs or more"):
        gap(site)
    assert site.releases() == [0] * 4


def test_the_smallest_cohort_holds_without_the_test_site(site):
    with pytest.raises(
        LeafcoopError, match=r"Without west.* the sum is over 2\. This farm's min_cohort is 3"
    ):
        gap(site, only=["north", "south"])
    assert site.releases() == [0] * 4


def test_an_earlier_test_site_hides_nobody(site):
    gap(site)
    site.policy("north", "allow_test_site = true")
    with pytest.raises(LeafcoopError, match=r"Without north, west.* the sum is over 2"):
        gap(site, "north")
    assert site.releases() == [2] * 4


def test_farms_refuse_a_run_that_could_go_on_without_one_of_them(site, monkeypatch):
    def lax(*arguments, real=hub_gap.open_run):
        run = real(*arguments)
        privacy = run.record.offer.privacy.model_copy(update={"quorum": 3})
        run.update(offer=run.record.offer.model_copy(update={"privacy": privacy}))
        return run

    monkeypatch.setattr(hub_gap, "open_run", lax)
    with pytest.raises(LeafcoopError, match="need all its farms"):
        gap(site)
    assert site.releases() == [0] * 4


def test_the_test_site_stops_a_sum_of_distances_to_other_points(site, monkeypatch):
    def moved(schedule, transport, start, real=hub_gap.steps):
        first = next(real(schedule, transport, start))
        return real(schedule, transport, type(first)(1, {**first.state, "means": first.state["means"] / 2}))

    monkeypatch.setattr(hub_gap, "steps", moved)
    with pytest.raises(LeafcoopError, match="was not measured"):
        gap(site)
    assert any("not this farm's class means" in line for line in site.said)
    sent = [each.what for each in sent_messages(site.homes["north"].path) if each.round == "distances"]
    assert "unmask" not in sent


def test_a_gap_run_gives_a_farm_no_model(site):
    gap(site)
    offer = Run.latest(site.folder / "hub", "gap-run.json").record.offer
    reply = site.agents["north"].answer(pack(Question(kind="result", offer=offer.digest())))
    assert unpack(Answer, reply)[0].cause == "This run has only sums."


def test_the_last_model_stays_and_still_reaches_a_farm_that_was_away(site):
    site.once("result", lambda: site.away.add("west"))
    site.train()
    site.away.clear()
    folders = [site.folder / "model", site.homes["north"].path / "model", site.folder / "hub/checkpoints"]
    before = {path: path.read_bytes() for each in folders for path in each.rglob("*") if path.is_file()}
    status = site.hub.status()
    gap(site)
    assert {path: path.read_bytes() for path in before} == before
    assert site.hub.status() == status
    hub = HubFolder.open(site.folder / "hub")
    with FarmConnections(hub, Run.latest_trained(hub.path), 1, print) as connections:
        assert deliver(connections)
    assert same_diagnoses(leafcoop.load(site.homes["west"].path / "model"), site.photos.values(), site)


def test_an_unfinished_training_run_still_resumes_free_of_charge(site):
    def kill():
        raise Killed

    site.once("upload", kill, after=True, skip=1)
    with pytest.raises(Killed):
        site.train(epsilon=4, rounds=1)
    gap(site)
    assert site.train(epsilon=4, rounds=1).model.card.privacy.epsilon == 4
    assert site.releases() == [4 + 2] * 4


def test_a_new_site_is_measured_without_joining_the_cohort_that_trains(site):
    site.train(only=OTHERS)
    assert gap(site).training == tuple(OTHERS)
    assert site.train(only=OTHERS).findings.photos == 72
    assert site.train().model.card.provenance.members == tuple(OTHERS)


def test_a_farm_that_restarts_rejoins(site):
    site.once("upload", lambda: site.restart("west"), skip=1)
    np.testing.assert_allclose(array(gap(site).distance), array(pooled(site).distance), atol=1e-6)


def test_with_noise_every_farm_is_charged_and_a_thin_class_is_released(site, seeded_noise):
    made.farm(site.photos["west"], ["mildew"], 8)
    site.policy("west", "allow_test_site = true\nbudget = 300")
    found = gap(site, epsilon=200)
    assert (found.privacy.epsilon, found.test_classes) == (200, ("healthy", "mildew", "rust"))
    assert [leafcoop.farm_status(home.path).epsilon for home in site.homes.values()] == pytest.approx(
        [200] * 4
    )
    error = np.abs(array(found.distance) - array(pooled(site).distance)).max()
    assert 1e-4 < error < 0.1
    with pytest.raises(LeafcoopError, match="lifetime budget"):
        gap(site, epsilon=200)


def test_noise_too_weak_to_cover_a_thin_class_needs_the_test_sites_budget(site):
    with pytest.raises(LeafcoopError, match="would pass ε = 10"):
        gap(site, epsilon=11)
    assert site.releases() == [0] * 4


@pytest.mark.parametrize(
    ("test", "flags", "cause"),
    [
        ("nowhere", {}, "--test nowhere: the enrolled farms are"),
        ("west", {"only": ["west"]}, "Besides the test site there are 0"),
        ("west", {"colluders": 3}, "--colluders 3"),
        ("west", {"alpha": 0}, "--alpha 0"),
        ("west", {"delta": 1e-6}, "without --epsilon"),
    ],
)
def test_bad_flags_are_refused(test, flags, cause, site):
    with pytest.raises(LeafcoopError, match=cause):
        gap(site, test, **flags)
