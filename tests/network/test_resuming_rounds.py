"""A networked run in rounds, without noise, resumes from any of its sums."""

import json
import shutil

import made
import made_masks
import pytest
from made_cooperative import Cooperative
from made_methods import LEARNING, spoil_every_method

from leafcoop import LeafcoopError
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.network.hub.run_record import Run

RUNS = {
    "head": ({"method": "fedavg", "rounds": 2, "recipe": LEARNING}, None),
    "network": ({"method": "fedavg", "rounds": 1, "recipe": {**LEARNING, "train": "all"}}, None),
    "diverged": ({"method": "fedbn", "rounds": 4, "recipe": LEARNING}, 2),
    "masks": ({"method": "fedavg", "rounds": 1, "recipe": {"start": "scratch"}}, None),
}


class Killed(BaseException):
    pass


@pytest.fixture
def cooperative(tiny_encoder, tmp_path, monkeypatch):
    def make(kind="head"):
        names = {"north": ["rust", "healthy"], "south": ["healthy", "mildew"], "west": ["rust", "mildew"]}
        if kind == "masks":
            photos = [made_masks.farm(tmp_path / name, 4) for name in names]
            coop = Cooperative(tmp_path, photos, tiny_encoder, made_masks.LABELS)
        else:
            coop = Cooperative(tmp_path, [made.farm(tmp_path / n, names[n], 6) for n in names], tiny_encoder)
        return coop.in_place_of_the_transport(monkeypatch)

    return make


def stored_card(coop):
    return json.loads((coop.folder / "model/model.json").read_bytes()) | {"provenance": None}


def until_done(coop, flags):
    """The result, and how often the hub was killed."""
    for kills in range(30):
        try:
            return coop.train(**flags), kills
        except Killed:
            pass
    raise AssertionError("The run makes no progress.")


@pytest.mark.parametrize(("kind", "stage"), [*((kind, "upload") for kind in RUNS), ("diverged", "unmask")])
def test_a_hub_killed_in_every_sum_ends_with_the_same_model_and_releases(
    kind, stage, cooperative, monkeypatch
):
    coop, (flags, spoilt) = cooperative(kind), RUNS[kind]
    if spoilt:
        spoil_every_method(monkeypatch, spoilt, 1e12)
    expected, sums = coop.train(**flags), coop.releases()[0]
    card, asked = stored_card(coop), []
    assert (expected.findings.rounds.trained < flags["rounds"]) == bool(spoilt)

    def kill_at_each_first_try(name, question, reply):
        if (name, question.stage) == ("west", stage):
            asked.append(None)
            if len(asked) % 2:
                raise Killed
        return reply

    coop.after = kill_at_each_first_try
    result, kills = until_done(coop, flags)
    assert (kills, coop.releases()) == (sums, [2 * sums] * 3)
    assert stored_card(coop) == card
    assert result.findings.rounds == expected.findings.rounds


@pytest.mark.parametrize("away_in", [4, 5])
def test_a_farm_that_is_away_in_validation_or_calibration_costs_no_training(away_in, cooperative):
    coop, flags = cooperative(), {"method": "fedavg", "rounds": 1, "recipe": LEARNING}
    coop.once("upload", lambda: coop.away.add("west"), skip=away_in - 1)
    with pytest.raises(LeafcoopError, match="same command again"):
        coop.train(**flags)
    coop.away.clear()
    assert coop.train(**flags).findings.rounds.chosen


def killed_in_calibration(coop, flags):
    def kill():
        raise Killed

    coop.once("upload", kill, after=True, skip=4)
    with pytest.raises(Killed):
        coop.train(**flags)
    assert "calibration" in coop.hub.status().stage
    return Run.latest(coop.folder / "hub").checkpoints()


def test_a_checkpoint_with_no_choice_in_it_resumes_though_later_rounds_were_released(cooperative):
    """A hub of the first release leaves one like it."""
    coop, flags = cooperative(), {"method": "fedavg", "rounds": 1, "recipe": LEARNING}
    checkpoints = killed_in_calibration(coop, flags)
    saved = checkpoints.load()
    checkpoints.save(Checkpoint(saved.finished, {n: a for n, a in saved.state.items() if n != "notes"}))
    assert coop.train(**flags).findings.rounds.chosen


def test_a_lost_checkpoint_is_still_named(cooperative):
    coop, flags = cooperative(), {"method": "fedavg", "rounds": 1, "recipe": LEARNING}
    shutil.rmtree(killed_in_calibration(coop, flags).folder)
    with pytest.raises(LeafcoopError, match="damaged or gone"):
        coop.train(**flags)
