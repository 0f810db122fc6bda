from datetime import UTC, datetime, timedelta

import made
import pytest

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.network import certificates
from leafcoop.network.enrolment import AccessDenied
from leafcoop.network.farm.home import FarmHome
from leafcoop.network.farm.policy import Policy, read_policy, write_template
from leafcoop.network.hub.folder import HubFolder


@pytest.fixture
def labels(tmp_path):
    (tmp_path / "labels.toml").write_text("[labels]\nrust = []\nhealthy = []\n")
    return tmp_path / "labels.toml"


@pytest.fixture
def hub(tmp_path, labels):
    return HubFolder.create(tmp_path / "hub", "localhost:8443", labels)


def applying(hub, folder, name, home=None):
    invitation = hub.invite(name, folder / f"{name}.invite", 1)
    return FarmHome.prepare(folder / (home or name), invitation).application(invitation), invitation


def test_an_invitation_works_once_but_its_farm_may_ask_again(hub, tmp_path):
    application, invitation = applying(hub, tmp_path, "Ferme é")
    assert hub.admit(application) == hub.admit(application) == "Ferme é"
    with pytest.raises(AccessDenied, match="already been used"):
        hub.admit(FarmHome.prepare(tmp_path / "thief", invitation).application(invitation))
    with pytest.raises(LeafcoopError, match="add --again"):
        hub.invite("FERME É", tmp_path / "again", 1)
    assert hub.roster() == {"Ferme é": application.signing_key}


def test_expired_replaced_and_revoked_invitations_are_refused_with_their_cause(hub, tmp_path):
    invitation = hub.invite("late", tmp_path / "late.invite", 1e-9)
    assert invitation.expires < datetime.now(UTC) + timedelta(seconds=1)
    old = FarmHome.prepare(tmp_path / "late", invitation).application(invitation)
    with pytest.raises(AccessDenied, match="expired"):
        hub.admit(old)
    new, _ = applying(hub, tmp_path, "late")
    with pytest.raises(AccessDenied, match="does not know"):
        hub.admit(old)
    hub.admit(new)
    hub.revoke("Late")
    with pytest.raises(AccessDenied, match="revoked"):
        hub.admit(new)
    assert hub.roster() == {}


def test_no_private_key_of_a_farm_reaches_the_hub(hub, tmp_path):
    hub.admit(applying(hub, tmp_path, "north")[0])
    identity, kept = FarmHome.open(tmp_path / "north").identity, (tmp_path / "hub/farms.json").read_text()
    assert identity.signing_key.hex() not in kept
    assert "PRIVATE" not in kept


def test_nothing_of_the_users_is_overwritten(hub, tmp_path, labels):
    with pytest.raises(LeafcoopError, match="already holds"):
        HubFolder.create(hub.path, "localhost:1", labels)
    with pytest.raises(LeafcoopError, match="only an earlier invitation is replaced"):
        hub.invite("north", labels, 1)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/key.pem").write_text("mine")
    with pytest.raises(LeafcoopError, match="already holds key"):
        HubFolder.create(tmp_path / "mine", "localhost:1", labels)


@pytest.mark.parametrize("address", ["hub", "https://hub:1", "hub:0", "hub:99999", "hub:1/path", "a b:1"])
def test_an_address_must_be_a_host_and_a_port(address, tmp_path, labels):
    with pytest.raises(LeafcoopError, match="--address"):
        leafcoop.Hub.init(tmp_path / "hub", address=address, labels=labels)


def test_a_certificate_of_the_hubs_own_is_checked_as_a_farm_would(tmp_path, labels):
    files = {name: tmp_path / f"{name}.pem" for name in ("ca", "cert", "key")}
    for path, pem in zip(files.values(), certificates.issue("hub.example.org"), strict=True):
        path.write_bytes(pem)
    for address, given in [("other.example.org:1", files), ("hub.example.org:1", files | {"ca": None})]:
        with pytest.raises(LeafcoopError, match="could not trust"):
            leafcoop.Hub.init(tmp_path / "hub", address=address, labels=labels, **given)
    leafcoop.Hub.init(tmp_path / "hub", address="hub.example.org:1", labels=labels, **files)
    assert (
        HubFolder.open(tmp_path / "hub").invite("a", tmp_path / "a", 1).authority == files["ca"].read_text()
    )


def test_a_farm_checks_its_folders_before_it_spends_its_invitation(hub, tmp_path):
    hub.invite("north", tmp_path / "invite", 1)
    (tmp_path / "photos.zip").touch()
    for mistyped, cause in [("phtoos", "does not exist"), ("photos.zip", "Unpack it")]:
        with pytest.raises(LeafcoopError, match=cause):
            leafcoop.join_farm(tmp_path / "invite", tmp_path / mistyped, home=tmp_path / "home")
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(("classes", "cause"), [([], "no labelled photos"), (["smut"], "that the hub knows")])
def test_a_farm_with_no_usable_photo_is_warned_and_joins(hub, tmp_path, monkeypatch, classes, cause):
    hub.invite("north", tmp_path / "invite", 1)
    (photos := tmp_path / "photos").mkdir()
    said, joined = [], []
    monkeypatch.setattr("leafcoop.network.transport.enrol", lambda home, invitation: home.as_enrolled())
    monkeypatch.setattr("leafcoop.network.transport.run_farm", lambda home, *rest: joined.append(home))
    leafcoop.join_farm(
        tmp_path / "invite", made.farm(photos, classes, 1), home=tmp_path / "home", tell=said.append
    )
    assert [home.identity.name for home in joined] == ["north"]
    assert all(words in said[0] for words in ("no photo to train on", cause, "only noise"))


def test_the_policy_template_states_the_defaults(tmp_path):
    path = tmp_path / "policy.toml"
    write_template(path)
    assert read_policy(path) == Policy(format=2)
    path.write_text(path.read_text().replace("\n# ", "\n"))
    examples = {"budget": 8, "allow_changed_cohort": True, "on_change": "wait", "if_gone": "wait"}
    examples |= {"area": "North valley", "scouting": "photos/scouting"}
    assert read_policy(path).model_dump() == Policy(format=2, **examples).model_dump()


def test_a_policy_is_read_as_typed_but_never_guessed_at(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_bytes(
        b'\xef\xbb\xbfBudget = "4"\r\nMin-Cohort = 5\r\nunit = "Farm"\r\nmethods = "OneShot, moon"\r\n'
    )
    assert read_policy(path) == Policy(budget=4, min_cohort=5, unit="farm", methods=("OneShot", "moon"))
    for text in (
        "budgett = 4",
        "budget = 4,5",
        "budget = -1",
        "budget = true",
        "budget = 4\nBUDGET = 9",
        "[policy]\nbudget = 4",
    ):
        path.write_text(text)
        with pytest.raises(LeafcoopError, match=r"policy\.toml"):
            read_policy(path)
