from dataclasses import replace

import made
import numpy as np
import pytest
import torch

from leafcoop.config import Recipe
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.federation.compression import Compressor
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.methods.moon import contrast
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.sums import strip_prefix
from leafcoop.tasks.classification.head import Head
from leafcoop.training.batches import Batch
from leafcoop.training.sgd import batches

FARMS = made.dealt(made.examples(150, spread=2), 3)
FARMS["farm0"] = FARMS["farm0"][:20]


def schedule(method, rounds=3, classes=3, features=12, masked=False, **recipe):
    plan = Plan(
        method=method,
        classes=classes,
        features=features,
        rounds=rounds,
        recipe=Recipe(**{"start": "scratch", **recipe}),
    )
    return build_schedule(plan, PrivacyConfig(masked=masked, quorum=1), find_encoder("untrained:unused"))


def trained(method, farms=FARMS, **flags):
    return InProcessAggregator(schedule(method, **flags), farms).run()


def by_hand(method, labels, **recipe):
    """One update from zero, with a farm for each list of labels. Features are 0, so only biases move."""
    rounds = schedule(method, classes=2, features=2, lr=1, **recipe)
    current = next(each for each in rounds.rounds if each.kind == "update")
    state = {name: np.zeros(shape, np.float32) for name, shape in current.reads.items()}
    uploads = []
    for each in labels:
        blank = {"features": np.zeros((len(each), 2), np.float32), "folds": np.ones(len(each), int)}
        uploads.append(
            current.farm_step(replace(made.examples(len(each)), labels=np.array(each), **blank), state)
        )
    total = {name: sum(upload[name] for upload in uploads) for name in current.shapes}
    return current.hub_step({**state, "farms": [len(labels)], "curve": np.zeros((0, 2))}, total)[
        "parameters"
    ][-2]


SECOND_STEP = 1 - 1 / (1 + np.exp(-1))  # the gradient once the biases are +0.5 and -0.5


def test_fedavg_by_hand():
    assert by_hand("fedavg", [[0, 0, 0], [1]]) == pytest.approx((3 * 0.5 - 0.5) / 4)
    assert by_hand("fedavg", [[0]], local_steps=2) == pytest.approx(0.5 + SECOND_STEP)
    assert by_hand("fedavg", [[0]], local_epochs=2, momentum=0.5) == pytest.approx(0.5 + SECOND_STEP + 0.25)


def test_qfedavg_by_hand():
    loss, squared = np.log(2), 0.5
    assert by_hand("qfedavg", [[0, 0, 0], [1]], q=2) == pytest.approx(
        loss**2 * (1.5 - 0.5) / (4 * (2 * loss * squared + loss**2))
    )


def test_qfedavg_takes_no_step_where_its_divisor_is_beyond_the_range_of_a_sum(monkeypatch):
    monkeypatch.setattr("leafcoop.methods.qfedavg.QFedAvg.weigh", lambda *_: (1, 1e12))
    assert by_hand("qfedavg", [[0]]) == pytest.approx(0, abs=1e-8)


def test_fedprox_by_hand():
    assert by_hand("fedprox", [[0]], local_steps=2, mu=0.4) == pytest.approx(0.5 + SECOND_STEP - 0.4 * 0.5)


def test_moons_contrast_by_hand():
    own, same, across = torch.tensor([[[2.0, 0]], [[1, 0]], [[0, 3]]])
    assert contrast(own, same, across).item() == pytest.approx(-np.log(np.e**2 / (np.e**2 + 1)))


def test_fedbn_keeps_each_farms_norms_and_averages_them_only_at_the_end():
    transport = InProcessAggregator(schedule("fedbn", hidden=4), FARMS)
    state = transport.run()
    own = [member.memory.before(99)["norms"] for member in transport.clients.values()]
    sizes = [(farm.folds != 0).sum() for farm in FARMS.values()]
    assert [norms[-1] for norms in own] == [3, 6, 6]  # each farm's own count of batches
    assert state["norms"] == pytest.approx(np.average(own, axis=0, weights=sizes), abs=1e-6)
    assert len(state["buffers"]) == 0


def test_buffers_are_averaged_by_size_even_where_q_shrinks_the_step():
    sizes = np.array([(farm.folds != 0).sum() for farm in FARMS.values()])
    state = trained("qfedavg", rounds=1, hidden=4, q=5)
    assert state["buffers"] == pytest.approx(trained("fedavg", rounds=1, hidden=4)["buffers"])
    assert state["buffers"][-1] == pytest.approx(sizes @ [1, 2, 2] / sizes.sum())


def test_a_full_batch_round_is_the_pooled_step():
    everyone = made.examples(90)
    spread, pooled = (
        trained("fedavg", f, batch=1000, lr=0.3)
        for f in ({"a": everyone[:9], "b": everyone[9:]}, {"a": everyone})
    )
    assert np.abs(pooled["parameters"]).max() > 0.05
    assert spread["parameters"] == pytest.approx(pooled["parameters"], abs=1e-6)


@pytest.mark.parametrize(("method", "flag"), [("qfedavg", "q"), ("fedprox", "mu"), ("moon", "moon_weight")])
def test_at_zero_each_variant_is_fedavg_and_otherwise_it_is_not(method, flag):
    flags = {"hidden": 8, "batch": 8, "lr": 0.1}
    plain = trained("fedavg", **flags)["parameters"]
    assert trained(method, **flags, **{flag: 0})["parameters"] == pytest.approx(plain, abs=1e-6)
    assert trained(method, **flags, **{flag: 1})["parameters"] != pytest.approx(plain, abs=1e-4)


def test_training_starts_exactly_at_oneshot():
    new, solved = (
        made.examples(200, seed=5, spread=2).features,
        build_schedule(Plan(method="oneshot", classes=3, features=12), PrivacyConfig(masked=False, quorum=1)),
    )
    expected = Head.from_arrays(strip_prefix("head", InProcessAggregator(solved, FARMS).run()))
    head = Head.from_arrays(strip_prefix("head", trained("fedbn", start="oneshot", lr=1e-12)))
    assert head.logits(new) == pytest.approx(expected.logits(new) / expected.temperature, abs=1e-3)


def test_the_saved_head_computes_what_was_trained():
    taught = schedule("fedavg", hidden=8, lr=0.1)
    state, learner = InProcessAggregator(taught, FARMS).run(), taught.context.learner
    learner.load(state)
    features = FARMS["farm1"].features
    expected = learner.eval()(Batch(torch.from_numpy(features), None, None)).logits.detach().numpy()
    assert Head.from_arrays(strip_prefix("head", state)).logits(features) == pytest.approx(expected, abs=1e-5)


def test_the_validation_fold_is_never_trained_on():
    noise = made.dealt(made.examples(200, features=300, spread=1000), 2)
    state = trained("pt-fedavg", noise, features=300, rounds=20, lr=0.1, share=0.5)
    assert state["curve"][-1, 0] < 0.1
    assert np.trace(state["tally.files"]) / state["tally.files"].sum() < 0.55
    assert state["handed over"] == sum(round((farm.folds != 0).sum() / 2) for farm in noise.values())


def test_balanced_batches_draw_classes_equally_and_copies_count_once():
    examples = made.examples(600)
    examples = examples[(examples.labels > 0) | (examples.photographs < 60)]
    rows = np.concatenate(
        [r for r, _ in batches(examples, Recipe(balanced=True, local_epochs=9), np.random.default_rng(0))]
    )
    assert np.bincount(examples.labels[rows]) / len(rows) == pytest.approx([1 / 3] * 3, abs=0.03)
    copied = made.examples(33)[np.repeat(np.arange(33), 4)].reweighted()
    ((rows, weights),) = batches(copied, Recipe(), np.random.default_rng(0))
    assert (sorted(copied.photographs[rows]), weights.tolist()) == (list(range(33)), [1] * 33)


class Backwards(InProcessAggregator):
    def ask(self, stage, messages):
        return super().ask(stage, dict(reversed(messages.items())))


@pytest.mark.parametrize("masked", [False, True])
def test_neither_the_order_of_replies_nor_masks_change_a_bit(masked):
    state = Backwards(schedule("moon", masked=masked, cosine=True), FARMS).run()
    assert (state["parameters"] == trained("moon", cosine=True)["parameters"]).all()


@pytest.mark.parametrize(
    "flags",
    [{"method": "fedbn"}, {"method": "moon", "sample": 0.6}, {"method": "pt-fedavg", "compress": "topk"}],
)
def test_a_killed_run_resumes_to_the_same_weights(flags, tmp_path):
    class Dying(Checkpoints):
        def save(self, checkpoint):
            if checkpoint.finished == 6:
                raise KeyboardInterrupt
            super().save(checkpoint)

    with pytest.raises(KeyboardInterrupt):
        InProcessAggregator(schedule(rounds=6, **flags), FARMS).run(Dying(tmp_path))
    assert Checkpoints(tmp_path).load().finished == 5
    resumed, unbroken = (InProcessAggregator(schedule(rounds=6, **flags), FARMS) for _ in "ab")
    ours, theirs = resumed.run(Checkpoints(tmp_path)), unbroken.run()
    assert all((ours[name] == theirs[name]).all() for name in theirs)
    assert resumed.bytes_sent == unbroken.bytes_sent


def test_packing_by_hand():
    change = np.array([0.5, -127, 3.2, 60])
    assert Compressor(4, None).unpack(Compressor(4, None).pack(change)).tolist() == [0, -127, 3, 60]
    assert Compressor(4, 2).unpack(Compressor(4, 2).pack(change)).tolist() == [0, -127, 0, 60]


@pytest.mark.parametrize(("compress", "share"), [("8bit", 0.26), ("topk", 0.11)])
def test_error_feedback_loses_nothing_and_the_bytes_are_fewer(compress, share):
    farm, flags = (
        {"a": made.examples(60, features=400)},
        {"features": 400, "rounds": 4, "lr": 1e-5, "batch": 99},
    )
    packed, plain = (
        InProcessAggregator(schedule("fedavg", compress=compress, **flags), farm),
        InProcessAggregator(schedule("fedavg", **flags), farm),
    )
    sent, whole = packed.run()["parameters"], plain.run()["parameters"]
    unsent = packed.clients["a"].memory.before(99)["unsent"] / (farm["a"].folds != 0).sum()
    assert np.abs(unsent).max() > 0
    assert sent + unsent == pytest.approx(whole, abs=0.002 * float(np.abs(whole).max()))
    assert plain.bytes_sent["a"] - packed.bytes_sent["a"] > (1 - share) * 4 * 4 * len(whole)
