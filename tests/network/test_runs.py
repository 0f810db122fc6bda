"""Whole runs of a hub and its farms, with every way in which the transport can fail."""

import json
import time

import made
import numpy as np
import pytest
from made_cooperative import Cooperative

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.network import transport
from leafcoop.network.farm.home import sent_messages
from leafcoop.network.farm.participation import Participation
from leafcoop.network.hub.run_record import Run
from leafcoop.network.messages import Answer, Question, pack, unpack
from leafcoop.privacy.secure_aggregation import STAGES


class Killed(BaseException):
    pass


@pytest.fixture
def coop(farms, tiny_encoder, tmp_path, monkeypatch):
    photos = [*farms, made.farm(tmp_path / "west", ["rust", "healthy"], 12)]
    return Cooperative(tmp_path, photos, tiny_encoder).in_place_of_the_transport(monkeypatch)


def same_diagnoses(model, folders, coop):
    blind = leafcoop.train(
        folders, labels=coop.folder / "labels.toml", encoder=coop.encoder, blind=True
    ).model
    everything = list(coop.photos.values())
    return list(model.diagnose(everything)) == list(blind.diagnose(everything))


def test_every_farm_ends_with_the_one_computer_model_its_own_model_and_its_own_report(coop):
    result = coop.train()
    assert same_diagnoses(result.model, coop.photos.values(), coop)
    assert (result.findings.photos, result.findings.farms, result.model.card.privacy.masked) == (96, {}, True)
    report = result.report.read_text(encoding="utf-8")
    assert "would inflate" in report
    assert "north" not in report

    status = leafcoop.farm_status(coop.homes["north"].path)
    assert leafcoop.load(status.model).diagnose(coop.photos["south"]) == result.model.diagnose(
        coop.photos["south"]
    )
    assert leafcoop.load(status.personal).card.personal_to == "north"
    own = (coop.homes["north"].path / "report.html").read_text(encoding="utf-8")
    assert "Gains 1 class" in own
    assert "south" not in own

    at_hub = coop.hub.status()
    assert (at_hub.stage, at_hub.farms["north"].connected) == ("finished", True)
    assert status.peers == {name: farm.fingerprint for name, farm in at_hub.farms.items() if name != "north"}
    assert status.bytes_sent == pytest.approx(at_hub.farms["north"].bytes_from, rel=0.3)
    uploads = [entry for entry in sent_messages(coop.homes["north"].path) if entry.arrays]
    assert [(each.round, each.masked) for each in uploads] == [
        ("statistics", True),
        ("validation", True),
        ("scores", True),
        ("review", True),
    ]


@pytest.mark.parametrize("epsilon", [None, 4])
@pytest.mark.parametrize("stage", [*STAGES, "result"])
def test_a_killed_hub_resumes_and_nobody_is_charged_twice(stage, epsilon, coop):
    def kill():
        raise Killed

    flags = {"epsilon": epsilon, "rounds": 1} if epsilon else {}
    coop.once(stage, kill, after=True, skip=0 if stage == "result" else 1)
    with pytest.raises(Killed):
        coop.train(**flags)
    with pytest.raises(LeafcoopError, match="is unfinished"):
        coop.train(**flags, seed=1)
    result = coop.train(**flags)
    assert coop.releases() == [4] * 4
    assert result.model.card.privacy.epsilon == epsilon
    assert all((home.path / "report.html").exists() for home in coop.homes.values())
    if epsilon:
        assert leafcoop.farm_status(coop.homes["west"].path).epsilon == pytest.approx(4)
    else:
        assert same_diagnoses(result.model, coop.photos.values(), coop)


@pytest.mark.parametrize("round_", [0, 1])
@pytest.mark.parametrize("stage", STAGES)
def test_a_farm_that_restarts_rejoins_by_itself(stage, round_, coop):
    coop.once(stage, lambda: coop.restart("west") or transport.NoReply("restarted"), after=True, skip=round_)
    assert same_diagnoses(coop.train().model, coop.photos.values(), coop)
    assert coop.releases() == [4] * 4


def test_a_farm_that_is_gone_before_the_first_sum_is_left_out_and_gets_the_model_later(coop):
    coop.once("upload", lambda: coop.away.add("west"))
    result = coop.train()
    assert same_diagnoses(result.model, list(coop.photos.values())[:3], coop)
    assert [problem.message for problem in result.problems] == ["west: It is offline."]
    coop.away.clear()
    coop.restart("west")
    coop.serve()
    assert (coop.homes["west"].path / "report.html").exists()
    assert leafcoop.load(coop.homes["west"].path / "personal").evaluate(coop.photos["west"]).accuracy == 1
    assert coop.train().findings.photos == 72


@pytest.mark.parametrize(("stage", "skip"), [("upload", 1), ("unmask", 0)])
def test_without_noise_a_farm_that_is_gone_later_aborts_the_run_until_it_returns(stage, skip, coop):
    coop.once(stage, lambda: coop.away.add("west"), skip=skip)
    with pytest.raises(LeafcoopError, match="would expose the difference"):
        coop.train()
    assert coop.hub.status().stage.startswith("aborted")
    assert not (coop.folder / "model").exists()
    coop.away.clear()
    assert same_diagnoses(coop.train().model, coop.photos.values(), coop)


def test_farms_can_consent_to_go_on_without_it(coop):
    for name in coop.homes:
        coop.policy(name, "allow_changed_cohort = true")
    coop.once("upload", lambda: coop.away.add("west"), skip=1)
    assert coop.train().findings.photos == 72


def test_with_noise_a_changed_cohort_is_charged_and_the_statement_says_so(coop):
    def kill():
        raise Killed

    coop.once("unmask", kill, after=True)
    with pytest.raises(Killed):
        coop.train(epsilon=4, rounds=1)
    coop.away.add("west")
    stated = coop.train(epsilon=4, rounds=1).model.card.privacy.epsilon
    assert coop.releases() == [5, 5, 5, 1]
    assert 4.1 < stated == pytest.approx(leafcoop.farm_status(coop.homes["north"].path).epsilon, abs=0.002)
    assert "keep this page at the farm" in (coop.homes["north"].path / "report.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("methods = 'fedavg'", "does not allow the method oneshot"),
        ("encoders = []", "is not among those"),
        ("budget = 2", "needs a run with --epsilon"),
        ("min_cohort = 4", "min_cohort is 4"),
        ("trusted_farms = ['0123']", "not among this farm's trusted_farms"),
        ("budgett = 2", "a fault on its own computer"),
    ],
)
def test_the_run_goes_on_without_a_farm_whose_policy_refuses(policy, cause, coop):
    coop.policy("west", policy)
    result = coop.train(farms=4)
    assert cause in result.problems[0].message
    assert str(coop.homes["west"].path) not in result.problems[0].message
    assert (result.findings.photos, coop.releases()) == (72, [4, 4, 4, 0])


@pytest.mark.parametrize("flags", [{"masking": False}, {"quorum": 2}])
def test_by_default_every_farm_refuses_a_run_that_would_expose_it(flags, coop):
    with pytest.raises(LeafcoopError, match=r"allow_unmasked|min_cohort"):
        coop.train(**flags)
    assert coop.releases() == [0] * 4


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (pack(Answer(status="done"), b"short"), "bytes"),
        (pack(Answer(status="done", version=99)), "protocol version 99"),
        (b"\xff" * 50, "malformed"),
    ],
    ids=["size", "version", "shape"],
)
def test_the_run_goes_on_without_a_farm_whose_message_is_wrong(reply, cause, coop):
    coop.once("upload", lambda: reply, after=True)
    result = coop.train()
    assert cause in result.problems[0].message
    assert result.findings.photos == 72


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_farm_with_values_that_are_not_numbers_stops_before_it_masks_them(coop):
    coop.once("upload", lambda: coop.agents["west"]._run.client.examples.features.fill(np.nan))
    assert coop.train().findings.photos == 72
    assert any("not numbers" in line for line in coop.said)
    assert not any(entry.arrays for entry in sent_messages(coop.homes["west"].path))


def test_embedding_for_longer_than_the_deadline_does_not_time_the_farm_out(coop, monkeypatch):
    def slowly(self, photos, *others, prepare=Participation.prepare):
        time.sleep(2.5 * (photos.name == "west"))
        return prepare(self, photos, *others)

    monkeypatch.setattr(Participation, "prepare", slowly)
    assert coop.train().findings.photos == 96
    for name in coop.homes:
        coop.policy(name, "allow_changed_cohort = true")
    assert coop.train(farms=3).findings.photos == 72


def test_a_farm_whose_download_of_the_encoder_is_cut_off_stays_in_the_run(coop, monkeypatch):
    cuts = [transport.HubDown("The download was cut off.")]

    def cut_once(self, photos, *others, prepare=Participation.prepare):
        if photos.name == "west" and cuts:
            raise cuts.pop()
        return prepare(self, photos, *others)

    monkeypatch.setattr(Participation, "prepare", cut_once)
    assert coop.train().findings.photos == 96
    assert "The download was cut off." in coop.said


def test_a_farm_refuses_a_hub_that_swaps_a_known_farms_key(coop):
    coop.train()
    farm_records = json.loads((coop.folder / "hub/farms.json").read_bytes())
    farm_records["farms"]["west"]["signing_key"] = "ab" * 32
    (coop.folder / "hub/farms.json").write_text(json.dumps(farm_records))
    with pytest.raises(LeafcoopError, match="The hub gives west the key"):
        coop.train()


def test_a_dry_run_shows_the_sizes_of_the_real_uploads_and_changes_nothing(coop, command):
    home = coop.homes["north"].path
    before = {path: path.read_bytes() for path in home.iterdir()}
    invitation, photos = coop.folder / "north.invite", coop.photos["north"]
    arguments = ["farm", "join", invitation, photos, "--home", home, "--dry-run"]
    exact, noised = command(*arguments)[1].split("with --epsilon")
    assert "step 1 to step 16" in noised
    assert ("test whether it was used" in exact, "sketch" in noised) == (True, False)
    preview = json.loads(command(*arguments, "--json")[1])
    assert {path: path.read_bytes() for path in home.iterdir()} == before
    coop.train()
    sent = [entry.size for entry in sent_messages(home) if entry.arrays]
    assert sent == pytest.approx(
        [upload["size"] for upload in preview["without_noise"] + preview["review"]], abs=600
    )
    assert "there is no guarantee" in command("farm", "status", "--home", home)[1]
    assert "finished" in command("hub", "status", coop.folder / "hub")[1]


def test_a_repeat_that_the_budget_cannot_bear_is_refused_and_the_run_can_still_finish(coop):
    def kill():
        raise Killed

    for name in coop.homes:
        coop.policy(name, "budget = 4")
    coop.once("unmask", kill, after=True)
    with pytest.raises(Killed):
        coop.train(epsilon=4, rounds=1)
    coop.away.add("west")
    with pytest.raises(LeafcoopError, match="lifetime budget"):
        coop.train(epsilon=4, rounds=1)
    coop.away.clear()
    assert coop.train(epsilon=4, rounds=1).model.card.privacy.epsilon == 4


def test_with_noise_a_farm_that_has_none_of_the_classes_does_not_say_so(coop):
    (coop.folder / "hub/labels.toml").write_text("[labels]\nmildew = []\nsmut = []\n")
    assert "farm_left_out" not in [each.kind for each in coop.train(epsilon=4, rounds=1).problems]
    assert coop.releases() == [4] * 4


@pytest.mark.parametrize("listed", [None, "file,label\ngone.png,rust\n"])
def test_a_farm_with_no_usable_photo_sends_its_noise_and_refuses_a_run_without(coop, tmp_path, listed):
    coop.photos["west"] = tmp_path / "empty"
    coop.photos["west"].mkdir()
    if listed:
        (tmp_path / "empty/labels.csv").write_text(listed)
    coop.restart("west")
    assert "farm_left_out" not in [each.kind for each in coop.train(epsilon=4, rounds=1).problems]
    assert coop.releases() == [4] * 4
    for name in coop.homes:
        coop.policy(name, "allow_changed_cohort = true")
    assert [problem.message[:5] for problem in coop.train().problems] == ["west:"]


def test_a_huge_offer_is_refused_unread(coop):
    reply = coop.agents["west"].answer(pack(Question(kind="offer", offer=b""), bytes(2_000_000)))
    assert "the limit is" in unpack(Answer, reply)[0].cause


@pytest.mark.parametrize(
    "flags",
    [
        {"method": "fedbn"},
        {"method": "moon", "recipe": {"train": "blocks", "blocks": 1}},
        {"method": "qfedavg", "masking": False, "recipe": {"compress": "topk"}},
        {"method": "fedprox", "recipe": {"sample": 0.75}},
        {"method": "pt-fedavg", "hand_over_photos": True, "recipe": {"train": "all", "share": 0.5}},
        {"method": "lf-fedavg", "hand_over_photos": True, "recipe": {"large_farms": ["east"]}},
    ],
    ids=lambda flags: flags["method"],
)
def test_round_based_methods_give_the_one_computer_model_though_a_farm_restarts(flags, coop):
    for name in coop.homes:
        coop.policy(name, "allow_photos = true\nallow_unmasked = true\nallow_changed_cohort = true")
    flags = flags | {"recipe": {"start": "scratch", "lr": 0.1, **flags.get("recipe", {})}}
    stage = "keys" if flags.get("masking", True) else "plain"
    coop.once(stage, lambda: coop.restart("west"), skip=3)
    result, photos = coop.train(rounds=3, **flags), list(coop.photos.values())
    expected = leafcoop.train(
        photos, labels=coop.folder / "labels.toml", encoder=coop.encoder, blind=True, rounds=3, **flags
    )
    assert result.findings.curve == expected.findings.curve
    assert result.findings.curve[-1].loss < result.findings.curve[0].loss
    assert result.findings.photos_handed_over == expected.findings.photos_handed_over
    at_farm = leafcoop.load(coop.homes["west"].path / "model")
    assert at_farm.diagnose(photos) == result.model.diagnose(photos) == expected.model.diagnose(photos)
    assert leafcoop.load(coop.homes["west"].path / "personal").evaluate(photos[-1]).accuracy == 1


def test_by_default_no_farm_hands_over_photos(coop):
    with pytest.raises(LeafcoopError, match="allow_photos"):
        coop.train(method="pt-fedavg", hand_over_photos=True)
    coop.train(method="fedavg", rounds=1, epsilon=50, unit="farm")
    question = Question(kind="photos", offer=Run.latest(coop.folder / "hub").record.offer.digest())
    answer, body = unpack(Answer, coop.agents["west"].answer(pack(question)))
    assert (answer.status, body) == ("refused", b"")
