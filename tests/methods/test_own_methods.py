"""Methods written outside leafcoop."""

from dataclasses import dataclass, replace

import made
import numpy as np
import pytest

import leafcoop
from leafcoop import LeafcoopError
from leafcoop.config import Noise
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.privacy.config import PrivacyConfig


@dataclass
class Momentum(leafcoop.FedAvg):
    beta: float = 0.5
    _dies_at: int | None = None

    def server_step(self, state, change):
        if self._dies_at == len(state["curve"]):
            raise KeyboardInterrupt
        velocity = self.beta * state.get("velocity", 0) + change
        return {"parameters": state["parameters"] + velocity, "velocity": velocity}


class Counting(leafcoop.Method):
    """oneshot, after a round of its own."""

    def rounds(self, context):
        def count(examples, received):
            return {"photographs": np.array([examples.weights.sum()])}

        def keep(state, total):
            self._counted = total["photographs"][0]
            return {}

        return [
            leafcoop.Round("count", {}, count, {"photographs": (1,)}, keep),
            *context.task.closed_form(context),
        ]


def final_state(method, checkpoints=None):
    plan = Plan(method=method.spec, classes=3, features=12, rounds=4, recipe=leafcoop.Recipe(start="scratch"))
    encoder = find_encoder("untrained:unused")
    schedule = build_schedule(plan, PrivacyConfig(masked=True, quorum=3), encoder, method)
    return InProcessAggregator(schedule, made.dealt(made.examples(90), 3)).run(checkpoints)


def test_the_hubs_own_state_is_carried_between_rounds_and_through_a_kill(tmp_path):
    plain, pushed = (final_state(method)["parameters"] for method in (leafcoop.FedAvg(), Momentum()))
    assert np.array_equal(final_state(Momentum(beta=0))["parameters"], plain)
    assert np.linalg.norm(pushed) > 1.3 * np.linalg.norm(plain)
    with pytest.raises(KeyboardInterrupt):
        final_state(Momentum(_dies_at=2), Checkpoints(tmp_path))
    assert np.array_equal(final_state(Momentum(), Checkpoints(tmp_path))["parameters"], pushed)


def test_its_model_names_it_and_opens_without_it(farms, tiny_encoder, tmp_path):
    leafcoop.train(farms, out=tmp_path / "model", encoder=tiny_encoder, method=Momentum(), rounds=2)
    model = leafcoop.load(tmp_path / "model")
    assert (model.card.method, model.card.privacy.masked) == ("momentum,beta=0.5", True)
    assert model.evaluate(farms).accuracy == 1


def test_a_guarantee_for_each_photograph_is_not_inherited(farms):
    with pytest.raises(LeafcoopError, match="use --unit farm"):
        leafcoop.train(farms, method=Momentum(), epsilon=4)


def test_a_round_of_its_own_is_summed_and_without_a_bound_gets_no_noise(farms, tiny_encoder, tmp_path):
    method, labels = Counting(), tmp_path / "labels.toml"
    assert leafcoop.train(farms, encoder=tiny_encoder, method=method).findings.shared.accuracy == 1
    assert method._counted == 72
    labels.write_text("[labels]\nrust = []\nhealthy = []\nmildew = []\n")
    with pytest.raises(LeafcoopError, match="'count' has no bound"):
        leafcoop.train(farms, labels=labels, encoder=tiny_encoder, method=method, epsilon=4, unit="farm")


def test_without_declaring_it_a_method_gets_no_photos(farms, tiny_encoder):
    class Taking(leafcoop.FedAvg):
        def updates(self, context):
            return [replace(each, at_hub=True) for each in super().updates(context)]

    with pytest.raises(LeafcoopError, match="hands over no photos"):
        leafcoop.train(farms, encoder=tiny_encoder, method=Taking(), rounds=1)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("fedsgd", "There is no --method fedsgd. Choose one of .*oneshot"),
        ("fedprox,mu=1", "Its settings are flags"),
        (Momentum, "an instance of leafcoop.Method"),
    ],
)
def test_what_is_no_method_is_refused(method, cause):
    with pytest.raises(LeafcoopError, match=cause):
        leafcoop.train([], method=method)


def private_rounds(method, unit="farm", one_computer=False):
    plan = Plan(method=method.spec, classes=3, features=12, rounds=2)
    noise = Noise(epsilon=4, unit=unit)
    privacy = PrivacyConfig(masked=True, quorum=3, noise=noise, one_computer=one_computer)
    return build_schedule(plan, privacy, find_encoder("untrained:unused"), method).rounds


def uploading(step):
    class Own(leafcoop.Method):
        def rounds(self, context):
            return [leafcoop.Round("own", {}, step, {"value": (2,)}, lambda *_: {}, "sums", 1)]

    return Own()


def test_under_noise_a_farm_with_no_photos_sends_zeros_whatever_the_method_does():
    (only,) = private_rounds(uploading(lambda examples, _: {"value": np.array([len(examples) - 0.5, 0]) * 9}))
    assert only.farm_step(made.examples(3), {})["value"].tolist() == [1, 0]
    assert only.farm_step(made.examples(3)[:0], {})["value"].tolist() == [0, 0]


@pytest.mark.parametrize("value", [[np.nan, np.inf], [1.0, 2.0, 3.0]])
def test_under_noise_a_faulty_upload_tells_the_hub_nothing(value):
    (only,) = private_rounds(uploading(lambda *_: {"value": np.array(value)}))
    assert only.farm_step(made.examples(3), {})["value"].tolist() == [0, 0]


def test_on_one_computer_a_failing_step_stops_the_run_and_gives_no_model_of_noise():
    (only,) = private_rounds(uploading(lambda *_: 1 / 0), one_computer=True)
    with pytest.raises(ZeroDivisionError):
        only.farm_step(made.examples(3), {})


def test_under_noise_a_method_is_not_told_the_farms_sizes(farms, tiny_encoder, tmp_path):
    class Peeking(leafcoop.FedAvg):
        def for_farms(self, recipe, sizes):
            raise LookupError({*sizes.values()})

    (labels := tmp_path / "labels.toml").write_text("[labels]\nrust = []\nhealthy = []\nmildew = []\n")
    with pytest.raises(LookupError, match=r"\{None\}"):
        leafcoop.train(farms, labels=labels, encoder=tiny_encoder, method=Peeking(), epsilon=4, unit="farm")


def test_a_subclass_that_claims_the_unit_photo_is_refused_and_not_passed_over():
    claiming = type("Claiming", (Momentum,), {"privacy_units": ("photo", "farm")})
    with pytest.raises(LeafcoopError, match="'update 1' has no bound for one photo"):
        private_rounds(claiming(), "photo")


def test_rounds_need_names_of_their_own():
    class Repeating(leafcoop.FedAvg):
        def updates(self, context):
            return [replace(each, name="update") for each in super().updates(context)]

    with pytest.raises(LeafcoopError, match="Two rounds have one name"):
        private_rounds(Repeating())


def test_every_setting_is_in_the_spec_or_is_refused():
    assert Momentum(np.float32(0.25)).spec == "momentum,beta=0.25"
    with pytest.raises(LeafcoopError, match="beta must be one number"):
        leafcoop.train([], method=Momentum((0.9, 0.99)))


def test_an_upload_that_was_not_declared_is_not_dropped_in_silence():
    class Forgetful(leafcoop.FedAvg):
        def extra_upload(self, context, update):
            return {"more": update.change}

    with pytest.raises(LeafcoopError, match="'more', which its extra_shapes lacks"):
        final_state(Forgetful())
