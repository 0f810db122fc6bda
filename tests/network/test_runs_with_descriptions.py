"""`--quality field` over a network, where only the hub has the text tower."""

from pathlib import Path
from types import SimpleNamespace

import made
import made_descriptions
import pytest
from made_cooperative import Cooperative

import leafcoop
from leafcoop.config import FIELD_ENCODER
from leafcoop.encoders.pinned import pin_named
from leafcoop.encoders.spec import Encoder, find_encoder
from leafcoop.network.farm.encoders import allowed_encoder
from leafcoop.network.farm.policy import Policy, digest_of_entry
from leafcoop.network.hub.encoders import HubEncoders
from leafcoop.network.messages import OTHER_VERSION, Answer, pack
from leafcoop.privacy.secure_aggregation import Refused


@pytest.fixture
def coop(farms, tiny_siglip, tmp_path, monkeypatch):
    photos = [*farms, made.farm(tmp_path / "west", ["rust", "healthy"], 12)]
    coop = Cooperative(tmp_path, photos, tiny_siglip, made_descriptions.LABELS)
    coop.tower = leafcoop.export_encoder(out=tmp_path / "stick", encoder=tiny_siglip, quality="field")
    for name in coop.homes:
        coop.policy(name, f"encoders = ['{coop.tower.name}']")
    return coop.in_place_of_the_transport(monkeypatch)


def test_farms_get_the_model_of_one_computer_and_are_told_which_to_use(coop, described, tmp_path):
    result, new = coop.train(quality="field"), made.farm(tmp_path / "new", ["rust", "smut"], 3)
    local = leafcoop.train(coop.photos.values(), blind=True, **described).model.diagnose(new)
    at_farm = leafcoop.load(coop.homes["west"].path / "model").diagnose(new)

    assert result.findings.described_only == ("smut",)
    assert [each.label for each in at_farm] == [each.label for each in local] == ["rust"] * 3 + ["smut"] * 3
    assert [each.confidence for each in at_farm] == pytest.approx(
        [each.confidence for each in local], abs=0.01
    )
    assert sum(line.startswith("Use the ") for line in coop.said) == 4
    assert "smut" in leafcoop.load(coop.homes["west"].path / "personal").classes
    assert HubEncoders(coop.folder / "hub").find(coop.tower.digest).manifest.size == coop.tower.size


@pytest.mark.parametrize(("epsilon", "described_only"), [(0.01, 4), (500, 0)])
def test_with_noise(coop, epsilon, described_only, farms):
    coop.train(quality="field", epsilon=epsilon)
    home = coop.homes["north"].path
    assert len(leafcoop.load(home / "model").described_only) == described_only
    assert leafcoop.load(home / "personal").evaluate(farms[0]).accuracy == 1
    assert leafcoop.farm_status(home).epsilon == pytest.approx(epsilon, rel=0.01)


def test_a_farm_that_is_too_old_is_left_out_and_the_rest_keep_the_descriptions(coop):
    refusal = pack(Answer(status="refused", cause=f"{OTHER_VERSION} 2, and its receiver speaks 1."))
    coop.after = lambda name, question, reply: refusal if name == "west" else reply
    result = coop.train(quality="field")
    assert result.model.described_only == ("smut",)
    assert [each.message[:5] for each in result.problems if each.kind == "farm_left_out"] == ["west:"]


def test_the_default_policy_accepts_the_pinned_tower_from_the_hub():
    assert pin_named(FIELD_ENCODER).digest in map(digest_of_entry, Policy().encoders)


@pytest.mark.parametrize("entries", [None, [FIELD_ENCODER], [f"sha256:{pin_named(FIELD_ENCODER).digest}"]])
@pytest.mark.parametrize("digest", [pin_named(FIELD_ENCODER).digest, "0" * 64])
def test_only_a_name_that_the_farm_wrote_lets_a_hub_ask_for_the_whole_network(entries, digest, monkeypatch):
    fetched = []
    monkeypatch.setattr("leafcoop.network.farm.encoders.find_encoder", lambda name, *_: fetched.append(name))
    plain = find_encoder("untrained:none").preprocessing
    offered = Encoder(name=FIELD_ENCODER, revision="1", digest=digest, preprocessing=plain)
    with pytest.raises(Refused, match="not among those"):
        allowed_encoder(
            Policy(encoders=entries) if entries else Policy(), offered, SimpleNamespace(path=Path()), print
        )
    assert fetched == ([FIELD_ENCODER] if entries == [FIELD_ENCODER] and digest == "0" * 64 else [])


def test_a_policy_with_another_network_says_so(coop, tmp_path):
    coop.policy("west", f"encoders = ['{made.encoder(tmp_path / 'dino')}']")
    (left_out,) = (each for each in coop.train(quality="field").problems if each.kind == "farm_left_out")
    assert "not among those that this farm's policy allows" in left_out.message
