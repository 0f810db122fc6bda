"""Farms that join, leave, vanish and come back, and classes that they propose."""

import json
import shutil
import tomllib
from contextlib import suppress
from datetime import UTC, datetime

import made
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from made_cooperative import CLASSES, Cooperative

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.data.labels.files import labels_in
from leafcoop.network.departure import sign_consent
from leafcoop.network.enrolment import Return, fingerprint
from leafcoop.network.farm.enrolling import set_up
from leafcoop.network.farm.home import FarmHome, sent_messages
from leafcoop.network.spending import SignedSpending, Spending
from leafcoop.privacy.cohorts import Membership, Terms
from leafcoop.privacy.config import PrivacyLimits
from leafcoop.privacy.ledger import Ledger
from leafcoop.privacy.secure_aggregation import Refused


@pytest.fixture
def coop(farms, tiny_encoder, tmp_path, monkeypatch):
    """Its farms' policies have never said anything of changes, like those of release 7e53f64."""
    return Cooperative(tmp_path, farms, tiny_encoder, CLASSES + "smut = []").in_place_of_the_transport(
        monkeypatch
    )


@pytest.fixture
def west(tmp_path):
    return made.farm(tmp_path / "west", ["rust", "smut"], 12)


def members(result):
    return " ".join(result.model.card.provenance.members)


def stated(model):
    return " ".join(model.card.privacy.guarantee)


def counts(model):
    return model._stored.statistics.counts.sum(axis=0)


def test_a_newcomer_gets_the_model_at_once_and_waits_until_it_accepts(coop, west):
    first = coop.train()
    assert "can subtract one total from another" in coop.join(west)
    coop.serve()
    assert coop.run_at("west") == first.model.card.provenance.run
    personal = leafcoop.load(coop.homes["west"].path / "personal")
    assert (personal.card.personal_to, personal.evaluate(west).accuracy) == ("west", 1)

    waiting = coop.train()
    assert (members(waiting), coop.releases()[3]) == ("east north south", 0)
    assert "on_change=accept" in waiting.problems[0].message and "subtracting" not in stated(waiting.model)
    assert sum("The run goes on without this farm" in line for line in coop.said) == 1
    coop.serve()
    assert coop.run_at("west") == waiting.model.card.provenance.run

    coop.set("west", on_change="accept")
    joined = coop.train()
    assert (counts(joined.model) - counts(first.model)).round().tolist() == [0, 0, 12, 12]
    for model in (joined.model, leafcoop.load(coop.homes["north"].path / "model")):
        assert "can work out the sums of west, alone" in stated(model)
    assert joined.findings.review.sole_classes == ("smut",) and "alone has photos of smut" in stated(
        joined.model
    )
    assert any("no other farm has photos of smut" in line for line in coop.said)
    coop.away.add("west")
    assert members(coop.train()) == "east north south"


def test_three_newcomers_that_wait_join_together(coop, tmp_path):
    coop.train()
    for name in "xyz":
        coop.join(made.farm(tmp_path / name, ["rust", "healthy"], 3), on_change="wait")
    result = coop.train()
    assert members(result) == "east north south x y z" and "groups of at least 3 farms" in stated(
        result.model
    )


def test_a_newcomers_own_noise_is_charged_and_nothing_of_it_is_exact(coop, west, seeded_noise):
    first = coop.train()
    leafcoop.set_policy(coop.folder / "homes/west", budget=25, own_epsilon=20)
    coop.join(west, on_change="noise")
    result = coop.train()
    assert members(result) == "east north south west" and result.findings.photos == 72
    added = counts(result.model) - counts(first.model)
    assert added[3] > 1 and np.abs(added[2:] - 12).min() > 0.1
    assert np.array_equal(result.model._stored.statistics.sketch, first.model._stored.statistics.sketch)
    assert "west added noise of its own, at ε = 20" in stated(result.model) and "subtracting" not in stated(
        result.model
    )
    assert leafcoop.farm_status(coop.homes["west"].path).epsilon == pytest.approx(20)
    again = coop.train()
    assert members(again) == "east north south" and "lifetime budget" in again.problems[0].message


def test_a_policy_that_refuses_changes_in_writing_still_does(coop, west):
    coop.policy("north", "allow_changed_cohort = false")
    coop.train()
    coop.join(west, on_change="accept")
    result = coop.train()
    assert members(result) == "east north south" and "policy of north" in result.problems[0].message


def test_a_hub_cannot_put_words_in_a_farms_mouth(coop, west):
    coop.train()
    coop.join(west)
    coop.after = lambda name, question, reply: (
        reply.replace(b'"wait"', b'"accept"') if name == "west" else reply
    )
    assert members(coop.train()) == "east north south" and coop.releases()[3] == 0


def test_a_leaver_is_told_what_remains_and_the_next_model_has_none_of_it(coop, west, command):
    coop.join(west)
    first, held = coop.train("first"), coop.train("held", hold=True)
    code, printed, _ = command("farm", "leave", "--home", coop.homes["west"].path)
    assert code == 0 and first.model.card.provenance.run in printed and "so they go: smut" in printed
    assert coop.hub.status().farms["west"].standing == "left"
    assert leafcoop.farm_status(coop.homes["west"].path).has_left
    with pytest.raises(LeafcoopError, match="learnt from west"):
        coop.hub.publish(held.model.card.provenance.run)
    result = coop.train()
    assert (members(result), "smut" in result.model.classes) == ("east north south", False)
    assert any("west left or was revoked" in line for line in coop.said)
    assert [each.kind for each in coop.hub.publish(coop.folder / "first").problems] == ["former_member"]


@pytest.mark.parametrize("chosen", [{}, {"on_change": "wait"}])
def test_a_farm_that_vanishes_is_dropped_as_it_settled_beforehand(coop, west, chosen, command):
    coop.join(west, **chosen)
    coop.train()
    coop.away.add("west")
    with pytest.raises(LeafcoopError, match="west: Wait for it") as refused:
        coop.train()
    assert "same command" not in str(refused.value)
    printed = command("hub", "revoke", coop.folder / "hub", "West")[1]
    assert "each of these classes: smut" in printed and ("has not agreed" in printed) == bool(chosen)
    if chosen:
        with pytest.raises(LeafcoopError, match="west: It has gone"):
            coop.train()
        assert not leafcoop.leave_hub(coop.homes["west"].path).agreed
        assert leafcoop.leave_hub(coop.homes["west"].path, accept=True).agreed
    assert members(coop.train()) == "east north south"


def test_farms_refuse_a_hub_that_forges_a_leavers_consent(coop, west):
    coop.join(west, on_change="wait")
    coop.train()
    with coop.store.editing_farms() as farms:
        farms["west"] = farms["west"].model_copy(update={"revoked": True, "consent": bytes(64)})
    with pytest.raises(LeafcoopError, match="west did not agree") as refused:
        coop.train()
    assert "leafcoop farm set" in str(refused.value) and coop.releases() == [4] * 4


def spent(coop, name):
    return leafcoop.farm_status(coop.homes[name].path).epsilon


def test_a_lost_laptop_comes_back_with_its_budget_and_the_others_are_told(coop):
    coop.set(budget=5)
    coop.train(epsilon=4, rounds=1)
    before = leafcoop.farm_status(coop.homes["north"].path).peers["east"]
    assert "is restored" in coop.join(coop.photos["east"], again=True, home="new")
    status = leafcoop.farm_status(coop.homes["east"].path)
    assert (status.epsilon, status.policy.budget) == (pytest.approx(4), 5)
    coop.serve()
    seen = leafcoop.farm_status(coop.homes["north"].path)
    assert before != seen.peers["east"] == status.fingerprint and [*seen.changed_keys] == ["east"]
    assert sum("east has a new computer" in line for line in coop.said) == 2
    assert coop.run_at("east") == coop.run_at("north")
    with pytest.raises(LeafcoopError, match="east: This farm's lifetime budget"):
        coop.train(epsilon=4, rounds=1)
    coop.train(epsilon=1, rounds=1)
    assert spent(coop, "east") == pytest.approx(spent(coop, "north"))


@pytest.mark.parametrize("again", [False, True])
def test_an_old_backup_does_not_hand_out_budget_again(coop, again):
    home = coop.homes["east"].path
    shutil.copytree(home, coop.folder / "backup")
    coop.train(epsilon=4, rounds=1)
    key = coop.homes["east"].public_key
    shutil.rmtree(home)
    shutil.copytree(coop.folder / "backup", home)
    coop.join(coop.photos["east"], again=True) if again else coop.restart("east")
    coop.train(epsilon=1, rounds=1)
    assert spent(coop, "east") == pytest.approx(spent(coop, "north"))
    assert (coop.homes["east"].public_key != key) == again


def test_a_return_with_no_record_counts_as_unlimited_and_a_forged_one_is_refused(coop):
    coop.train()
    coop.hub.invite("east", out=(path := coop.folder / "east.invite"), again=True)
    path.write_text(path.read_text().replace("exact", "photo"))
    with pytest.raises(LeafcoopError, match="signature"):
        leafcoop.preview_farm(path, coop.photos["east"], home=coop.folder / "new")
    path.unlink()
    shutil.rmtree(coop.folder / "hub/spending")
    assert "no record" in coop.join(coop.photos["east"], again=True, home="new")
    assert spent(coop, "east") is None and members(coop.train()) == "east north south"
    with pytest.raises(LeafcoopError, match="has no farm"):
        coop.hub.invite("nobody", out=coop.folder / "nobody.invite", again=True)


def test_trusted_farms_refuses_a_changed_key_until_it_is_listed(coop):
    coop.train()
    coop.set("north", trusted_farms=",".join(leafcoop.farm_status(coop.homes["north"].path).peers.values()))
    coop.join(coop.photos["east"], again=True, home="new")
    with pytest.raises(LeafcoopError, match="not among this farm's trusted_farms"):
        coop.train()


def test_a_new_disease_is_heard_of_proposed_added_and_learnt(coop, command):
    hub, home = coop.folder / "hub", coop.homes["north"].path
    (hub / "labels.toml").write_text(
        '\ufeff# ours\r\n[Crops]\r\nBean = ["rust", "healthy", "mildew"]\r\n', "utf-8"
    )
    made.farm(coop.photos["north"], {"Blue smut": "smut"}, 8)
    assert coop.train().findings.review.with_unlisted_classes == 1
    assert "smut" not in json.dumps([each.model_dump_json() for each in sent_messages(home)])
    assert command("farm", "propose", "Blue smut", "--home", home)[0] == 0
    assert "already has that class" in command("farm", "propose", "RUST", "--home", home)[2]
    assert "Proposed by north: the class Blue smut" in command("hub", "status", hub)[1]
    assert "Give its --crop" in command("hub", "add-class", hub, "blue smut")[2]
    told = command("hub", "add-class", hub, "blue smut", "--crop", "bean", "--description", 'a "blue" leaf')[
        2
    ]
    assert "Only north has proposed it" in told and coop.hub.status().proposals == {}
    labels = coop.store.labels()
    assert ("blue smut" in labels.crops["Bean"], labels.descriptions) == (
        True,
        {"blue smut": ('a "blue" leaf',)},
    )
    assert (hub / "labels.toml").read_text("utf-8").startswith("# ours")
    coop.serve()
    coop.serve()
    assert sum("new classes: blue smut" in line for line in coop.said) == 3
    assert leafcoop.preview_farm(coop.folder / "north.invite", coop.photos["north"], home=home).problems == ()
    assert "blue smut" in coop.train().model.classes


def test_set_changes_a_policy_as_typed_and_loses_nothing_on_a_mistake(coop, command):
    home = coop.homes["north"].path
    (path := home / "policy.toml").write_text(
        "# ours\nBudget = 8 # agreed in May\nMin-Cohort\u00a0= 4\n", "utf-8-sig"
    )
    assert (
        command("farm", "set", "min_cohort=", "On-Change=Accept", "share_scores=yes", "--home", home)[0] == 0
    )
    policy = leafcoop.farm_status(home).policy
    assert (policy.budget, policy.min_cohort, policy.on_change, policy.share_scores) == (8, 3, "accept", True)
    assert "# agreed in May" in (before := path.read_text("utf-8"))
    for mistake in ("budget=lots", "budgett=1", "budgett=", "on_change", "budget=1,5"):
        assert command("farm", "set", mistake, "--home", home)[0] == 2
    assert path.read_text("utf-8") == before


@pytest.fixture
def waiting(coop, west):
    """Four farms have trained, and west has chosen that its sums stay hidden."""
    coop.join(west, on_change="wait")
    coop.train("first")
    return coop


def test_farms_that_accept_any_change_keep_to_anothers_choice(waiting):
    waiting.set("north", "south", "east", allow_changed_cohort=True)
    waiting.away.add("west")
    with pytest.raises(LeafcoopError, match="west did not agree"):
        waiting.train()
    north = Ledger(waiting.homes["north"].path / "ledger.sqlite", PrivacyLimits())
    membership = Membership(terms=dict.fromkeys(("north", "south", "east"), Terms(on_change="accept")))
    with pytest.raises(Refused, match="west did not agree"):
        north.history().check("later", membership, (), membership.terms, 3, any_cohort=True)


def test_the_hub_remembers_the_sums_that_new_computers_do_not(waiting):
    for name in ("north", "south", "east"):
        told = waiting.join(waiting.photos[name], again=True, home=f"new {name}")
        assert "If it vanishes, its sums stay hidden" in told
    waiting.away.add("west")
    with pytest.raises(LeafcoopError, match="west did not agree"):
        waiting.train()


def test_a_consent_by_a_key_that_is_not_trusted_is_none(waiting):
    waiting.set(trusted_farms=[fingerprint(home.public_key) for home in waiting.homes.values()])
    key = Ed25519PrivateKey.generate()
    forged = {"signing_key": key.public_key().public_bytes_raw(), "consent": sign_consent("west", key)}
    with waiting.store.editing_farms() as farms:
        former = {"former_keys": (farms["west"].signing_key,), "revoked": True}
        farms["west"] = farms["west"].model_copy(update=forged | former)
    with pytest.raises(LeafcoopError, match="west did not agree"):
        waiting.train()


def test_noise_that_would_grow_too_weak_for_a_change_is_refused_before_any_charge(waiting):
    leafcoop.leave_hub(waiting.homes["west"].path)
    with pytest.raises(LeafcoopError, match="would pass ε = 10"):
        waiting.train(epsilon=11, rounds=1)
    assert waiting.releases() == [4] * 4


def test_a_record_of_spending_loosens_nothing(coop):
    key, home = Ed25519PrivateKey.generate(), coop.folder / "new"
    spending = Spending(farm="new", time=datetime.now(UTC), costs={}, limits={"budget": 1000, "delta": 0.01})
    record = SignedSpending.of(spending, key)
    back = Return(former_keys=(record.key,), spending=record, took_part=True)
    invitation = coop.store.invite("new", coop.folder / "new.invite", 1, back)
    assert "taken from it: budget=10" in set_up(FarmHome.prepare(home, invitation), invitation, {})[0]
    assert leafcoop.farm_status(home).policy.delta == 1e-5


def test_what_a_gap_run_spent_is_in_the_record(coop, west):
    coop.join(west)
    coop.set(budget=9, allow_test_site=True)
    with suppress(LeafcoopError):  # the hub may find no class in the noise
        coop.hub.gap("west", encoder=coop.encoder, deadline=1, epsilon=8)
    coop.join(coop.photos["east"], again=True, home="new")
    assert spent(coop, "east") == pytest.approx(8)


def test_a_farm_that_was_only_a_test_site_is_not_missed(coop, west):
    coop.join(west)
    coop.set("west", allow_test_site=True)
    coop.hub.gap("west", encoder=coop.encoder, deadline=1)
    coop.hub.revoke("west")
    assert members(coop.train()) == "east north south"


def test_a_farm_that_is_revoked_during_a_run_is_in_no_published_model(coop, west):
    coop.join(west)
    left = []
    coop.once("unmask", lambda: left.append(coop.hub.revoke("west")), skip=1)
    result = coop.train(epsilon=9, rounds=1)
    assert left[0].models == (result.model.card.provenance.run,)
    assert not coop.hub.status().models[0].published and not [*coop.homes["north"].path.rglob("model.json")]


def test_a_run_that_lacks_only_its_review_is_not_resumed_once_a_farm_has_left(coop, west):
    def kill():
        raise KeyboardInterrupt

    coop.join(west)
    coop.once("upload", kill, skip=3)
    with pytest.raises(KeyboardInterrupt):
        coop.train()
    leafcoop.leave_hub(coop.homes["west"].path)
    assert (
        members(coop.train("next")) == "east north south" and coop.hub.status().models[-1].saved_as == "next"
    )


def test_a_mistyped_class_is_warned_of_and_dropped_with_its_crop_and_description(coop, command):
    path = coop.folder / "hub/labels.toml"
    path.write_text(before := f'{path.read_text()}\n# ours\n[crops]\nwheat = "rust, mildew, smut, healthy"\n')
    (warning,) = coop.hub.add_class("mildeww", description="white leaf", crop="Wheat")
    coop.hub.describe_class("MILDEWW", "grey leaf\npale leaf")
    assert "'mildew'" in warning.message and coop.store.labels().descriptions == {
        "mildeww": ("grey leaf", "pale leaf")
    }
    leafcoop.propose_class(coop.homes["north"].path, "blast")
    for name, code in [("Mildeww", 0), ("blast", 0), ("blast", 2)]:
        assert command("hub", "drop-class", coop.folder / "hub", name)[0] == code
    assert coop.store.labels() == labels_in(tomllib.loads(before), path) and "# ours" in path.read_text()
    assert not coop.hub.status().proposals
