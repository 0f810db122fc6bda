import re

import made
import made_masks
import made_outlines
import numpy as np
import pytest
from made_cooperative import Cooperative, as_released

import leafcoop
from leafcoop.domain_gap.federated import gap_schedule
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.network.hub import results
from leafcoop.privacy.config import PrivacyConfig


@pytest.fixture
def coop(tiny_encoder, tmp_path, monkeypatch):
    photos = [made_masks.farm(tmp_path / name, 6) for name in ("north", "south", "east")]
    return Cooperative(tmp_path, photos, tiny_encoder, made_masks.LABELS).in_place_of_the_transport(
        monkeypatch
    )


def test_masks_give_the_one_computer_model_and_each_farm_its_own_scores(coop):
    result, new = coop.train(shade=True), made_masks.farm(coop.folder / "new", 3)
    local = leafcoop.train(coop.photos.values(), encoder=coop.encoder, blind=True, shade=True)
    at_farm = leafcoop.load(leafcoop.farm_status(coop.homes["north"].path).model)
    assert at_farm.card.encoder.unshade
    assert at_farm.evaluate(new) == result.model.evaluate(new) == local.model.evaluate(new)
    assert (result.findings.masks.photos, result.findings.farms) == (18, {})
    own = (coop.homes["north"].path / "report.html").read_text(encoding="utf-8")
    assert f"{local.findings.farms['north'].masks.miou:.1%}" in own
    assert "<img" in own and "<img" not in result.report.read_text(encoding="utf-8")
    assert "south" not in re.sub('src=".*?"', "", own)


@pytest.mark.parametrize("flags", [{}, {"method": "fedavg", "rounds": 1}])
def test_an_earlier_farm_gets_the_rounds_that_it_knows_and_the_hub_says_what_is_lost(
    flags, coop, monkeypatch
):
    monkeypatch.setattr("leafcoop.network.farm.agent.unpack", as_released)
    told = []
    result = coop.train(tell=told.append, **flags)
    assert flags or coop.releases() == [4] * 3
    said = " ".join(result.model.card.privacy.guarantee)
    assert "keeps no sums" in said and "keep the mean features of the photos." in said
    assert (result.findings.least_severity, result.findings.masks.iou["lesion"] > 0.8) == (0, True)
    assert sum("any stray pixel" in line for line in told) == 1
    for report in (result.report, coop.homes["north"].path / "report.html"):
        assert "any stray pixel" in report.read_text(encoding="utf-8")


def test_farms_join_with_the_exports_of_their_own_tools(tiny_encoder, tmp_path, monkeypatch):
    tools = {"north": made_outlines.labelme, "south": made_outlines.yolo, "east": made_outlines.label_studio}
    for name, tool in tools.items():
        tool(tmp_path / name, made_outlines.spotted(tmp_path / name, 3))
    photos, labels = [tmp_path / name for name in tools], "[masks]\nbackground = 0\nrust = 1\n"
    coop = Cooperative(tmp_path, photos, tiny_encoder, labels).in_place_of_the_transport(monkeypatch)
    scores = coop.train().findings.masks
    assert (scores.photos, scores.iou["rust"] > 0.85) == (9, True)


@pytest.mark.parametrize(
    "flags",
    [
        {"method": "pt-fedavg", "rounds": 2, "hand_over_photos": True, "recipe": {"share": 0.5}},
        {"method": "privagrivolt", "rounds": 2, "epsilon": 1000},
        {"method": "fedavg", "rounds": 2, "epsilon": 50},
    ],
)
def test_other_methods_reach_every_farm(flags, coop):
    for name in coop.homes:
        coop.policy(name, "allow_photos = true")
    result = coop.train(**flags)
    assert "farm_left_out" not in [each.kind for each in result.problems]
    assert (result.findings.photos_handed_over > 0) == ("hand_over_photos" in flags)
    for name, home in coop.homes.items():
        scores = leafcoop.load(home.path / "model").evaluate(coop.photos[name])
        assert scores == result.model.evaluate(coop.photos[name])
        assert f"{name}&#39;s own report" in (home.path / "report.html").read_text(encoding="utf-8").replace(
            "'", "&#39;"
        )


@pytest.mark.parametrize(
    "changed",
    [{"method": "gap"}, {"classes": 65}, {"recipe": {"train": "all"}}, {"recipe": {"hidden": 0}}],
)
def test_a_plan_that_would_fail_only_on_a_photo_gets_no_schedule(changed):
    sound = {"method": "fedavg", "task": "masks", "classes": 3, "features": 32, "sizes": (9, 9, 0)}
    privacy = PrivacyConfig(masked=True, quorum=3)
    assert build_schedule(Plan.model_validate(sound), privacy).context.hidden_units == 64
    plan = Plan.model_validate(sound | changed | {"test_site": "north"})
    with pytest.raises(leafcoop.LeafcoopError, match=r"masks|folders of classes|DeepLab"):
        (gap_schedule if plan.method == "gap" else build_schedule)(plan, privacy)


def test_a_farm_refuses_a_model_that_could_not_segment(coop, monkeypatch):
    pack = results.pack_result
    monkeypatch.setattr(
        results,
        "pack_result",
        lambda schedule, state, **more: pack(schedule, {**state, "tile": np.zeros(2)}, **more),
    )
    assert "out of range" in coop.train().problems[0].message
    assert not (coop.homes["north"].path / "report.html").exists()


def test_a_farm_without_masks_is_told_before_its_invitation_is_spent(coop):
    classes = made.farm(coop.folder / "classes", ["rust"], 1)
    preview = leafcoop.preview_farm(coop.folder / "north.invite", classes, home=coop.folder / "unused")
    assert preview.photos == 0
    assert "needs images/ beside masks/" in preview.problems[0].message
