"""Under noise, a farm whose photos make it fail replies as a farm with no photos would."""

from contextlib import suppress

import made
import made_masks
import numpy as np
import pytest
from made_cooperative import Cooperative

from leafcoop import LeafcoopError
from leafcoop.data.labels import Labels
from leafcoop.domain_gap import federated
from leafcoop.federation.failing_steps import skipping_failures
from leafcoop.federation.results import pack_result
from leafcoop.federation.round import Round
from leafcoop.federation.schedule import build_schedule
from leafcoop.network.farm import gap
from leafcoop.network.farm.agent import FarmAgent
from leafcoop.network.hub.run_record import Run
from leafcoop.network.messages import Answer, Question, pack, unpack


@pytest.fixture
def coop(farms, tiny_encoder, tmp_path, monkeypatch):
    photos = [*farms, made.farm(tmp_path / "west", ["rust", "healthy"], 12)]
    return Cooperative(tmp_path, photos, tiny_encoder).in_place_of_the_transport(monkeypatch)


def left_out(result):
    return [each.message for each in result.problems if each.kind == "farm_left_out"]


@pytest.mark.filterwarnings("ignore:invalid value encountered in matmul")
def test_a_result_that_no_personal_model_can_be_made_from(coop):
    (coop.folder / "hub/labels.toml").write_text("[labels]\nmildew = []\nsmut = []\n")
    coop.train(epsilon=4, rounds=1)
    run = Run.latest(coop.folder / "hub")
    state = dict(run.checkpoints().load().state)
    state["statistics.moments"] = np.full_like(state["statistics.moments"], -np.inf)
    body = pack_result(build_schedule(run.offer.plan, run.offer.privacy), state)
    message = pack(Question(kind="result", offer=run.offer.digest()), body)
    replies = {agent.answer(message) for agent in coop.agents.values()}
    assert [unpack(Answer, reply)[0].status for reply in replies] == ["done"]
    assert sum("own model or report failed" in line for line in coop.said) == 2  # those with mildew


def test_a_site_file_that_is_read_only_if_there_are_photos(coop):
    (coop.photos["west"] / "site.toml").write_text("latitude = 'here'")
    recipe = {"train": "blocks", "blocks": 1, "start": "scratch", "local_steps": 1}
    assert not left_out(coop.train(method="privagrivolt", rounds=1, recipe=recipe, epsilon=4, unit="farm"))
    assert len(set(coop.releases())) == 1
    assert any("only noise" in line and "site.toml" in line for line in coop.said)


def test_a_missing_folder_spends_no_budget(coop):
    coop.photos["west"] = coop.folder / "unplugged"
    coop.restart("west")
    assert left_out(coop.train(epsilon=4, rounds=1))
    assert coop.releases() == [4, 4, 4, 0]


def test_a_note_on_photos_that_the_screen_cannot_show(coop):
    (coop.photos["west"] / "rust/dañada.png").write_bytes(b"no picture")
    shown = []

    def in_ascii(text):
        shown.append(text)
        text.replace(str(coop.folder), "").encode("ascii")

    coop.agents["west"] = FarmAgent(coop.homes["west"], coop.photos["west"], Labels(), in_ascii)
    assert not left_out(coop.train(epsilon=4, rounds=1))
    assert any("dañada" in line for line in shown)


@pytest.mark.parametrize(("unit", "said"), [("photo", "leaves out 1 of its 4"), ("farm", "adds only noise")])
def test_a_segmenters_photo_that_goes_during_the_run(unit, said, tiny_encoder, tmp_path, monkeypatch, caplog):
    photos = [made_masks.farm(tmp_path / name, 4) for name in ("north", "south", "west")]
    coop = Cooperative(tmp_path, photos, tiny_encoder, made_masks.LABELS)
    coop.in_place_of_the_transport(monkeypatch).once("upload", (photos[2] / "images/1.png").unlink)
    assert not left_out(coop.train(epsilon=4, unit=unit))
    assert (coop.releases(), said in caplog.text) == ([2] * 3, True)


@pytest.mark.parametrize("failing", ["preparing", "distances"])
def test_a_gap_run(failing, coop, monkeypatch):
    distances_to = federated.distances_to
    coop.policy("west", "allow_test_site = true")
    if failing == "preparing":
        monkeypatch.setattr(gap, "load_for_scoring", lambda *_, **__: 1 / 0)
    else:
        monkeypatch.setattr(
            federated, "distances_to", lambda m, own: 1 / 0 if 1 in own.labels else distances_to(m, own)
        )
    statuses = set()
    coop.after = lambda name, question, reply: statuses.add(unpack(Answer, reply)[0].status) or reply
    with suppress(LeafcoopError):  # the hub may find no class in the noise
        coop.hub.gap("west", encoder=coop.encoder, deadline=1, epsilon=8)
    assert (statuses, coop.releases()) == ({"preparing", "done"}, [2] * 4)


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: np.nan, lambda: np.inf])
def test_a_file_that_a_step_fails_on_takes_no_other_with_it(failure):
    def count(examples, received):
        return {"count": np.array([failure() if 1 in examples.labels else len(examples)], float)}

    step = skipping_failures(Round("count", {}, count, {"count": (1,)}, None, "sums"), False).farm_step
    examples = made.examples(30)
    assert 0 < step(examples, {})["count"][0] == (examples.labels != 1).sum() < len(examples)
    assert step(examples[examples.labels == 1], {})["count"][0] == 0
