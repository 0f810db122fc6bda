"""Phones in a run's sums: what is added up, what waits, and what a hub or a phone cannot get away with."""

import json
import os
import shutil

import made
import numpy as np
import pytest
from fastapi.testclient import TestClient
from made_cooperative import CLASSES, Cooperative
from made_members import Member

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.export.page import npm
from leafcoop.network import transport
from leafcoop.network.hub.aggregation import NetworkAggregator
from leafcoop.network.hub.members import editing_members
from leafcoop.network.hub.phones import receiving, routes
from leafcoop.network.hub.phones.records import PhoneRecords
from leafcoop.network.hub.phones.summing import HubPhones
from leafcoop.network.hub.run_record import TRENDS_RECORD, Run, RunRecord
from leafcoop.scouting.dates import this_week, week_name
from leafcoop.sums import unpack_symmetric

FARMS = ["east", "north", "south", "west"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Four farms that have trained once, and a hub with a page."""
    folder = tmp_path_factory.mktemp("phones")
    photos = [made.farm(folder / name, ["rust", "healthy", "mildew"], 4) for name in FARMS]
    (folder / "coop").mkdir()
    coop = Cooperative(folder / "coop", photos, made.encoder(folder / "encoder"), CLASSES + "smut = []")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(npm.Package, "files", lambda self: dict.fromkeys(self.members.values(), b""))
        coop.in_place_of_the_transport(patch).train()
        coop.hub.page(url="leaf.example.org")
    return coop


@pytest.fixture
def coop(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(npm.Package, "files", lambda self: dict.fromkeys(self.members.values(), b""))
    coop = trained.copy(tmp_path / "coop").in_place_of_the_transport(monkeypatch)
    coop.client = TestClient(routes.application(coop.store))
    return coop


def member(coop, sponsor, name, **flags):
    (phone := Member(coop, sponsor, name, **flags)).enrol().raise_for_status()
    return phone


@pytest.fixture
def three(coop):
    return [member(coop, farm, f"phone {farm}").share(2**at) for at, farm in enumerate(FARMS[1:])]


def smut(result):
    """Only phones have that class."""
    model = result.model
    return model._stored.statistics.counts[0, model.card.classes.index("smut")]


def said(result):
    return " ".join([*(each.message for each in result.problems), *result.model.card.privacy.guarantee])


def test_the_total_is_the_farms_and_the_phones_and_every_farm_is_told(coop, three):
    before = leafcoop.load(coop.folder / "model")._stored.statistics.arrays()
    result = coop.train()
    for name, step in {"counts": 1e-6, "sums": 2e-4, "moments": 5e-5}.items():
        expected = before[name][0] + sum(phone.arrays[name] for phone in three)
        assert result.model._stored.statistics.arrays()[name][0] == pytest.approx(expected, abs=step)
    assert "uploads of 3 phones" in said(result) and "smut" in result.model.classes
    assert leafcoop.load(coop.homes["east"].path / "model").card.privacy == result.model.card.privacy
    assert three[0].ask("GET", "news").json()["summed"] == [1]
    assert [each.use for each in leafcoop.list_phones(coop.homes["north"].path).phones] == ["in use"]


def test_new_uploads_wait_for_three_and_earlier_ones_stay_meanwhile(coop, three):
    coop.train()
    three[0].share(10)
    member(coop, "east", "late").share(20)
    assert smut(waited := coop.train()) == 7 and "wait until 3 phones of east, north, south, west" in said(
        waited
    )
    three[1].share(5).share(0)  # it takes its photos back
    assert smut(coop.train()) == 10 + 20 + 0 + 4
    assert [path.name for path in PhoneRecords(coop.store.path).folder(three[1].id).glob("*.bin")] == [
        "3.bin"
    ]


def test_a_phone_that_agreed_to_show_alone_need_not_wait(coop):
    member(coop, "east", "alone", hidden_among=1).share(3)
    member(coop, "east", "shy").share(5)
    assert smut(result := coop.train()) == 3 and "even for one phone alone" in said(result)


def lying(change):
    honest = HubPhones.choose

    def choose(self, farms):
        phones = honest(self, farms)
        return phones.model_copy(update=change(phones))

    return choose


def with_first(phones, **changes):
    return {"uploads": (phones.uploads[0].model_copy(update=changes), *phones.uploads[1:])}


@pytest.mark.parametrize(
    "summed_before, change, cause",
    [
        (False, lambda p: {"uploads": p.uploads[:1]}, "needs 3 to hide among"),
        (False, lambda p: {"uploads": p.uploads[:1] * 3}, "in the sum twice"),
        (False, lambda p: {"uploads": (p.uploads[0].model_copy(update={"least": 1}),)}, "does not vouch"),
        (True, lambda p: {"uploads": p.uploads[1:]}, "which an earlier sum had"),
        (True, lambda p: {"uploads": p.uploads[1:], "revoked": (p.uploads[0].phone,)}, "has not revoked"),
        (False, lambda p: with_first(p, number=9), "does not vouch"),
    ],
    ids=["alone", "thrice", "lower bound", "left out", "falsely revoked", "renumbered"],
)
def test_a_hub_cannot_single_out_a_phone(coop, three, monkeypatch, summed_before, change, cause):
    if summed_before:
        coop.train()
    monkeypatch.setattr(HubPhones, "choose", lying(change))
    with pytest.raises(LeafcoopError, match="could not be summed"):
        coop.train()
    assert cause in " ".join(coop.said)


def test_a_replay_of_an_earlier_upload_gets_into_no_sum(coop, three):
    records, first = PhoneRecords(coop.store.path), three[0].masked(three[0].statistics("smut", 50, 0))
    three[0].send(*first)
    coop.train()
    backup = shutil.copytree(records.folder(three[0].id), coop.folder / "backup")
    for phone in three:
        phone.share(1)
    assert three[0].begin(*first).json() == {"received": len(first[1])} and smut(coop.train()) == 3
    assert three[0].begin(*first).status_code == 409
    shutil.copytree(backup, records.folder(three[0].id), dirs_exist_ok=True)
    assert smut(result := coop.train()) == 0 and "which an earlier sum had" in said(result)


@pytest.mark.parametrize("stage", ["shares", "upload"])
@pytest.mark.parametrize("others, expected", [(0, 0), (1, 1 + 2 + 8)])
def test_a_sponsor_that_drops_out_takes_its_phones_along(coop, three, stage, others, expected):
    """Two that are left would be too few."""
    coop.set(on_change="accept")
    coop.train(phones=False)
    if others:
        member(coop, "east", "fourth").share(8)
    coop.once(stage, lambda: coop.away.add("west"))
    assert smut(coop.train(deadline=1)) == expected


def test_a_revoked_phone_is_out_at_once_even_if_the_hub_was_away(coop, three, monkeypatch, command):
    member(coop, "east", "fourth").share(8)
    coop.train()
    with monkeypatch.context() as patch:
        patch.setattr(transport, "request", lambda *_: (_ for _ in ()).throw(transport.HubDown("Away.")))
        code, out, _ = command(
            "farm", "phones", "--home", coop.homes["west"].path, "--revoke", "Phone WEST", "--json"
        )
    assert code == 0 and json.loads(out)["phones"][0]["standing"] == "revoked"
    assert smut(coop.train()) == 1 + 2 + 8
    assert three[2].ask("GET", "news").status_code == 403
    assert not [*PhoneRecords(coop.store.path).folder(three[2].id).glob("*.bin")]


@pytest.mark.parametrize("spoilt", ["words", "seal", "secret"])
def test_an_upload_of_random_bytes_or_of_the_hubs_making_is_left_out(coop, three, spoilt):
    phone = member(coop, "east", "odd")
    phone.secret = os.urandom(32) if spoilt == "secret" else phone.secret
    announced, data = phone.masked(phone.statistics("smut", 8, 0))
    announced |= {"sealed": os.urandom(145).hex()} if spoilt == "seal" else {}
    phone.send(announced, os.urandom(len(data)) if spoilt == "words" else data)
    assert smut(result := coop.train()) == 7 and f"damaged or false: {phone.id[:8]} of east" in said(result)


@pytest.mark.parametrize("name, by", [("counts", -100), ("sums", 50), ("moments", 3000)])
def test_well_formed_nonsense_costs_the_run_its_phones_until_that_one_is_revoked(coop, three, name, by):
    phone = member(coop, "east", "odd")
    arrays = phone.statistics("smut", 8, 0)
    phone.send(*phone.masked(arrays | {name: arrays[name] + by}))
    assert smut(result := coop.train()) == 0 and "such as no photos give" in said(result)
    assert phone.id[:8] in said(result)
    leafcoop.revoke_phone(coop.homes["east"].path, phone.id[:8])
    assert smut(coop.train()) == 7


def test_with_noise_phones_are_left_out_and_the_statement_says_so(coop, three):
    result = coop.train(epsilon=8, rounds=1)
    assert "Phones were left out: their uploads have no noise" in result.model.card.privacy.guarantee[-1]
    assert three[0].ask("GET", "news").json()["summed"] == []


def test_an_upload_outlasts_a_change_of_the_hubs_classes(coop, three):
    """One photo does not vary about its mean, so nothing is left of it once its class is dropped."""
    three[0].share(1, "healthy")
    coop.hub.add_class("blight")
    coop.hub.drop_class("healthy")
    statistics = (result := coop.train()).model._stored.statistics
    assert smut(result) == 6
    trace = np.trace(unpack_symmetric(statistics.moments[0], statistics.sums.shape[-1]))
    assert trace == pytest.approx(statistics.counts.sum(), abs=0.01)


def office(coop, name):
    (empty := coop.folder / name).mkdir()
    coop.join(empty, sponsor_only=True)
    return name


def test_a_hub_cannot_leave_out_one_phone_by_stating_finer_groups(coop, three, monkeypatch):
    member(coop, "north", "second").share(8), member(coop, "east", "third").share(16)
    coop.train()
    with editing_members(coop.store.path) as members:
        members.groups[:] = [("east", "north"), ("south", "west")]
    assert smut(coop.train()) == 31
    monkeypatch.setattr(HubPhones, "choose", lying(lambda p: {"uploads": tuple(p.of(["east", "north"]))}))
    with pytest.raises(LeafcoopError, match="which an earlier sum had"):
        coop.train()


@pytest.mark.parametrize("told", [5, 0])
def test_newcomers_cannot_unmask_a_sum_that_lacks_a_farm_which_they_never_knew(coop, monkeypatch, told):
    monkeypatch.setattr(RunRecord, "newcomers", lambda self, cohort: told)
    offices, honest, totals = [office(coop, f"office {at}") for at in range(5)], NetworkAggregator.ask, []

    def ask(self, stage, messages):
        asked = {"upload": messages.keys() - {"west"}, "confirm": offices, "unmask": offices}.get(
            stage, messages
        )
        self._all_or_nothing = False
        return honest(self, stage, {name: messages[name] for name in asked if name in messages})

    monkeypatch.setattr(NetworkAggregator, "ask", ask)
    monkeypatch.setattr(HubPhones, "accepts", lambda self, phones, summed: totals.append(summed))
    with pytest.raises(LeafcoopError, match="could not be summed"):
        coop.train()
    assert not totals


def test_too_few_phones_at_the_farms_cost_an_office_none_of_its_own(coop, three):
    coop.train()
    leafcoop.revoke_phone(coop.homes["west"].path, "phone west")
    (PhoneRecords(coop.store.path).folder(three[2].id) / "phone.json").write_text("")
    office(coop, "office")
    for name in "abc":
        member(coop, "office", name).share(10)
    assert smut(result := coop.train()) == 30 and "phone.json is damaged" in said(result)
    assert leafcoop.list_phones(coop.homes["north"].path).phones[0].summed is False
    assert "office only sponsored phones" in said(result) and result.model.card.privacy.farms == 4
    assert result.findings.review and coop.run_at("office") == result.model.card.provenance.run


def test_an_office_hides_no_farm(coop):
    offices = [office(coop, name) for name in ("hall", "school")]
    coop.serve()
    (empty := coop.folder / "scouting").mkdir()
    coop.set(allow_trends=True, area="Valley", scouting=empty)
    coop.set("west", *offices, area="Hill")
    with pytest.raises(LeafcoopError, match="No area has enough photos"):
        coop.hub.trends(deadline=1, weeks=1)
    assert len(Run.latest(coop.store.path, TRENDS_RECORD).offer.survey.pools) == 1
    coop.set(min_cohort=5)
    with pytest.raises(LeafcoopError, match="Only 4 of the farms send exact sums"):
        coop.train(quorum=5)


def send_counts(phone):
    terms = phone.terms("counts").model_copy(update={"first_week": this_week() - 105})
    arrays = {name: np.zeros(shape) for name, shape in terms.shapes.items()}
    arrays["answers"][-4:, terms.classes.index("rust")] = 1, 1, 15, 15
    arrays["answers"][-4:, terms.classes.index("healthy")] = 19, 19, 5, 5
    phone.send(*phone.masked(arrays, terms))


def test_phones_counts_join_their_sponsors_area_and_they_get_its_alerts(coop, three):
    (empty := coop.folder / "scouting").mkdir()
    coop.set(allow_trends=True, area="Valley", scouting=empty)
    for phone in three:
        send_counts(phone)
    found = coop.hub.trends(deadline=1, weeks=6)
    assert [row.answers for row in found.rows if row.label == "rust"] == [3, 3, 45, 45]
    (alert,) = three[0].ask("GET", "news").json()["alerts"]
    assert (alert["label"], alert["place"]) == ("rust", "Valley") and alert["after"] > 0.5
    with pytest.raises(LeafcoopError, match="No area has enough photos"):
        coop.hub.trends(deadline=1, weeks=6, phones=False)


def test_phones_add_nothing_to_the_weeks_of_a_pool_that_has_too_few_left(coop, three):
    def rust():
        return [row.answers for row in coop.hub.trends(deadline=1, weeks=6).rows if row.label == "rust"]

    (empty := coop.folder / "scouting").mkdir()
    coop.set(*FARMS[1:], allow_trends=True, area="Valley", scouting=empty)
    with pytest.raises(LeafcoopError, match="No area has enough photos"):
        coop.hub.trends(deadline=1, weeks=6, until=week_name(this_week() - 3))
    coop.set("east", allow_trends=True, area="Valley", scouting=empty)  # so it is in the later pool only
    for phone in (*three, *(member(coop, "east", name) for name in "abc")):
        send_counts(phone)
    assert rust() == [3, 6, 90, 90]
    leafcoop.revoke_phone(coop.homes["west"].path, "phone west")
    assert rust() == [5, 75, 75]


def test_the_route_takes_only_enrolled_phones_within_its_limits(coop, monkeypatch):
    phone = Member(coop, "east", "one")
    announced, data = phone.masked(phone.statistics("smut", 1, 0))
    assert phone.begin(announced, data).status_code == 403
    assert [phone.enrol(token).status_code for token in (None, os.urandom(32), None)] == [200, 403, 200]
    assert coop.client.get("/v1/phone/news").status_code == 403
    other = announced | {"terms": announced["terms"] | {"features": 4096}}
    assert phone.begin(other, data).status_code == 422
    phone.begin(announced, data)
    assert phone.ask("PUT", "uploads/1/0", content=data + b"more").status_code == 413
    assert phone.ask("PUT", "uploads/1/0", content=bytes(receiving.PIECE_BYTES + 1)).status_code == 413
    assert phone.ask("PUT", "uploads/1/0", content=bytes(len(data))).status_code == 409
    for offset in (0, 0, 200):  # a piece that is sent again, or too early, is passed over
        assert phone.ask("PUT", f"uploads/1/{offset}", content=data[:100]).json() == {"received": 100}
    assert phone.begin(announced, data).json() == {"received": 100}
    phone.send(announced, data)
    assert phone.ask("GET", "news").json()["held"] == [1]
    statuses = [phone.begin(announced | {"number": 2 + at}, data).status_code for at in range(20)]
    assert statuses == [200] * 19 + [429]
    assert [phone.ask("GET", "news").status_code for _ in range(routes.REQUESTS_A_MINUTE)][-1] == 429
    for name in ("../hub.json", "..%2Fkey.pem", "phones", "words.csv"):
        assert coop.client.get(f"/{name}").status_code == 404


def test_publishing_updates_the_page_and_a_failure_leaves_the_earlier_one(coop, three, monkeypatch):
    def classes():
        return coop.client.get("/settings.json").json()["contract"]["classes"]

    first, second = coop.run_at("east"), coop.train("next", hold=True).model.card.provenance.run
    assert "smut" not in classes()
    coop.hub.publish(second)
    assert "smut" in classes() and coop.hub.status().page == "https://leaf.example.org/"
    monkeypatch.setattr(npm.Package, "files", lambda _: (_ for _ in ()).throw(npm.EngineUnavailable("Gone.")))
    assert (
        "page_not_updated" in [each.kind for each in coop.hub.publish(first).problems] and "smut" in classes()
    )


def test_a_certificate_that_phones_would_refuse_is_warned_of_and_can_be_taken_off(coop):
    own = {"cert": coop.store.path / "certificate.pem", "key": coop.store.path / "key.pem"}
    made = coop.hub.page(**own)
    assert made.https and "untrusted" in [each.kind for each in made.problems]
    assert not coop.hub.page(no_cert=True).https


@pytest.mark.parametrize(
    "words, cause",
    [
        ("hub page HUB --url http://leaf.example.org", "only over https"),
        ("hub page HUB --listen 8000", "--listen"),
        ("hub page HUB --advice missing.csv", "is not a file"),
        ("farm sponsor Asha --home HOME --out code.jpg", "ends in .png"),
        ("farm sponsor Asha --home HOME --hidden-among 0", "from 1 to 1,000"),
        ("farm phones --home HOME --revoke Asha", "has no phone Asha"),
        ("farm join INVITE --home HOME", "--sponsor-only"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(coop, command, words, cause):
    places, before = {"HUB": coop.store.path, "HOME": coop.homes["east"].path}, coop.hub.page()
    code, _, error = command(*(places.get(each, each) for each in words.split()))
    assert (code, cause in error, coop.hub.page()) == (2, True, before)
