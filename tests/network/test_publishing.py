"""Candidates, their review, publishing and rolling back."""

import shutil
import time
from types import SimpleNamespace

import made
import made_masks
import pytest
from made_cooperative import Cooperative

import leafcoop
from leafcoop import LeafcoopError, atomic
from leafcoop.network import transport
from leafcoop.network.farm.home import sent_messages
from leafcoop.network.farm.review import paired_scores
from leafcoop.network.hub.serving import between_runs
from leafcoop.tasks.classification.model import ClassModel


class Killed(BaseException):
    pass


@pytest.fixture
def coop(farms, tiny_encoder, tmp_path, monkeypatch):
    photos = [*farms, made.farm(tmp_path / "west", ["rust", "healthy"], 12)]
    return Cooperative(tmp_path, photos, tiny_encoder).in_place_of_the_transport(monkeypatch)


def swap(folder, one="rust", other="healthy"):
    for source, target in [(one, "between"), (other, one), ("between", other)]:
        (folder / source).rename(folder / target)


def run_of(result):
    return result.model.card.provenance.run


def test_a_candidate_is_compared_and_held_then_published_and_rolled_back(coop, command):
    (coop.folder / "hub/labels.toml").write_text("[labels]\nrust = []\nhealthy = []")
    first = coop.train("first")
    assert first.model.card.provenance.members == ("east", "north", "south", "west")
    assert leafcoop.farm_status(coop.homes["west"].path).provenance == first.model.card.provenance
    report = (coop.homes["west"].path / "report.html").read_bytes()

    in_rounds = coop.train("trial", hold=True, method="fedavg", rounds=1).findings.review
    assert in_rounds.is_held_out and 10 <= in_rounds.verdict.photographs < 40  # the validation fold
    coop.hub.add_class("mildew")
    trial = coop.train("trial", hold=True)
    verdict = trial.findings.review.verdict
    assert (verdict.result, verdict.baseline, verdict.candidate, verdict.photographs) == (
        "better",
        0.75,
        1,
        96,
    )
    assert "is better than the published model" in trial.report.read_text("utf-8")
    coop.serve()
    assert {coop.run_at(name, each) for name in coop.homes for each in ("model", "personal")} == {
        run_of(first)
    }

    sizes = []
    coop.after = lambda name, question, reply: sizes.append(b"lacks" in reply) or reply
    assert coop.hub.publish(coop.folder / "trial").waiting == ()
    assert [coop.run_at("west", each) for each in ("model", "personal")] == [run_of(trial)] * 2
    assert [coop.run_at("west", f"{each}-earlier") for each in ("model", "personal")] == [run_of(first)] * 2

    coop.away.add("east")
    shutil.rmtree(coop.folder / "first")
    assert "will give it to east" in command("hub", "publish", coop.folder / "hub", run_of(first))[1]
    assert [coop.run_at(name, "personal") for name in ("west", "east")] == [run_of(first), run_of(trial)]
    assert (coop.homes["west"].path / "report.html").read_bytes() == report
    coop.away.clear()
    coop.serve()
    assert coop.run_at("east") == run_of(first) and not any(sizes)
    status = coop.hub.status()
    assert [each.published for each in status.models if each.run == run_of(first)] == [True]
    assert all(farm.has_model for farm in status.farms.values())


def test_with_noise_the_comparison_is_inside_the_runs_epsilon(coop):
    coop.train(epsilon=30, rounds=2)
    coop.set(budget=1000)
    before = leafcoop.privacy.accounting.cost_allowed(30, 1e-5)
    result = coop.train("trial", epsilon=30, rounds=2, hold=True)
    assert result.model.card.privacy.epsilon == 30
    review = result.findings.review
    assert (review.is_held_out, review.has_counts) == (True, False)
    assert review.verdict.photographs == pytest.approx(96, abs=20)
    spent = leafcoop.farm_status(coop.homes["west"].path).epsilon
    assert spent == pytest.approx(leafcoop.privacy.accounting.epsilon_of(2 * before, 1e-5))
    last = [each for each in sent_messages(coop.homes["west"].path) if each.arrays][-1]
    assert (last.round, [*last.arrays], last.masked, last.noised) == ("review", ["paired scores"], True, True)


def test_segmenters_are_compared_too(tiny_encoder, tmp_path, monkeypatch):
    photos = [made_masks.farm(tmp_path / name, 4) for name in ("north", "south", "east")]
    coop = Cooperative(tmp_path, photos, tiny_encoder, made_masks.LABELS).in_place_of_the_transport(
        monkeypatch
    )
    coop.train()
    verdict = coop.train("again", hold=True).findings.review.verdict
    assert (verdict.result, verdict.difference) == ("unclear", pytest.approx(0, abs=1e-6))
    assert coop.hub.publish(coop.folder / "again").waiting == ()


def test_a_farm_with_swapped_labels_is_told_and_is_named_only_with_its_consent(coop):
    made.farm(coop.photos["south"], ["rust"], 12)
    made.farm(coop.photos["east"], ["healthy"], 12)
    swap(coop.photos["west"])
    result = coop.train(hold=True)
    review = result.findings.review
    assert (review.labels_disagree, review.named, review.left_out, review.gains) == (1, (), None, None)
    assert "west" not in result.report.read_text("utf-8") + str(result.problems)
    assert not (coop.homes["west"].path / "model").exists()
    doubts = {name: leafcoop.farm_status(home.path).doubts for name, home in coop.homes.items()}
    assert [each.classes for found in doubts.values() for each in found] == [("healthy", "rust")]
    assert len(doubts["west"][0].photos) == 24
    assert any("Warning: west's labels disagree" in line for line in coop.said)
    coop.set("west", share_doubts=True)
    assert coop.train(hold=True).findings.review.named == ("west",)
    assert [each.kind for each in coop.hub.publish(coop.folder / "model").problems] == ["labels_disagree"]
    assert "Do not rely on that" in coop.train(hold=True).findings.review.comparison


def test_with_consent_the_hubs_report_has_a_local_runs_figures(coop):
    coop.set(share_scores=True)
    result = coop.train()
    local = leafcoop.train(coop.photos.values(), encoder=coop.encoder, blind=True).findings.farms.values()
    review = result.findings.review
    assert review.left_out == leafcoop.report.page.left_out_of(local)
    assert (review.gains.farms, review.gains.gain_classes) == (4, 4)
    assert "with the farm left out" in result.report.read_text("utf-8")


def test_a_kill_at_any_write_leaves_a_whole_model_and_publishing_then_finishes(coop, monkeypatch):
    old = run_of(coop.train("old"))
    new = leafcoop.train(
        coop.photos.values(), out=coop.folder / "new", encoder=coop.encoder, seed=1, rounds=1, method="fedavg"
    )
    coop.away |= {"north", "south", "east"}
    home, backup, left = coop.homes["west"].path, coop.folder / "backup", [0]
    shutil.copytree(home, backup)
    coop.hub.publish(coop.folder / "new", deadline=30)

    def dying(source, target, replace=atomic.replace_file):
        if home in target.parents:
            left[0] -= 1
            if left[0] < 0:
                raise OSError(5, "killed")
        replace(source, target)

    seen, members = [], coop.folder / "hub/members.json"
    for writes in range(16):
        shutil.rmtree(home)
        shutil.copytree(backup, home)
        members.write_text('{"format": 1, "first_classes": ["healthy", "mildew", "rust"]}')
        left[0] = writes
        with monkeypatch.context() as patch:
            patch.setattr(atomic, "replace_file", dying)
            coop.restart("west")
            coop.serve()
        seen.append((coop.run_at("west"), coop.run_at("west", "personal")))
        members.write_text('{"format": 1, "first_classes": ["healthy", "mildew", "rust"]}')
        coop.restart("west")
        coop.serve()
        assert [coop.run_at("west", each) for each in ("personal", "model-earlier")] == [run_of(new), old]
    assert set(seen) == {(old, old), (run_of(new), old), (run_of(new), run_of(new))}


def test_a_lost_receipt_does_not_keep_a_farm_from_the_rollback(coop):
    first = run_of(coop.train("first"))
    second = run_of(coop.train("second", hold=True, seed=1))
    coop.after = lambda name, question, reply: transport.NoReply("is silent") if b"done" in reply else reply
    assert len(coop.hub.publish(coop.folder / "second").waiting) == 4 and coop.run_at("west") == second
    coop.after = lambda name, question, reply: reply
    coop.hub.publish(coop.folder / "first")
    assert coop.run_at("west") == first


def test_what_cannot_be_published_is_refused_by_name(coop, command):
    coop.train()
    hub = coop.folder / "hub"
    assert "can expose its photos" in command("hub", "publish", hub, coop.homes["west"].path / "personal")[2]
    assert "neither a model's folder nor a run" in command("hub", "publish", hub, "last-year")[2]
    other = leafcoop.train(
        coop.photos.values(), out=coop.folder / "other", encoder=made.encoder(coop.folder / "e")
    )
    told = []
    assert len(coop.hub.publish(coop.folder / "other", tell=told.append).waiting) == 4
    assert "policy allows" in told[0] and coop.run_at("west") != run_of(other)


def test_a_hub_killed_in_the_review_finishes_it_at_no_new_charge(coop):
    def kill():
        raise Killed

    coop.once("upload", kill, after=True, skip=3)
    with pytest.raises(Killed):
        coop.train(hold=True)
    for name in coop.homes:
        coop.restart(name)
    assert coop.train(hold=True).findings.review.has_counts
    assert coop.releases() == [4] * 4
    with pytest.raises(LeafcoopError, match="no model"):
        leafcoop.load(coop.homes["west"].path / "model")


def test_a_file_that_the_published_model_fails_on_costs_the_review_only_that_file(coop, monkeypatch):
    first = coop.train("first")
    shutil.rmtree((home := coop.homes["west"].path) / "runs")
    agent, scores = coop.agents["west"], ClassModel.scores

    def failing(model, examples, labels, **flags):
        if any(path.name == "0.png" and path.parent.name == "rust" for path in examples.paths):
            raise LeafcoopError("overflow")
        return scores(model, examples, labels, **flags)

    monkeypatch.setattr(ClassModel, "scores", failing)
    own = agent._run.prepared.result().examples
    table = paired_scores(home, "west", [first.model._stored] * 2, own, first.model.card.labels, seed=None)
    assert table.sum() == pytest.approx(own.weights.sum()) and table.sum(axis=0)[0, 0] == 1


def test_serve_delivers_though_the_runs_checkpoint_is_gone(coop, monkeypatch):
    coop.once("result", lambda: coop.away.add("west"))
    run = run_of(coop.train())
    coop.away.clear()
    shutil.rmtree(coop.folder / "hub/checkpoints")
    stop = SimpleNamespace(wait=lambda seconds: time.sleep(0.05) or coop.hub.status().farms["west"].has_model)
    between_runs(coop.store, coop.said.append, stop)
    assert coop.run_at("west") == run and sum("a delivery to the farms failed" in s for s in coop.said) == 1
