"""How the descriptions are weighed against the photos."""

from dataclasses import replace

import made
import made_descriptions
import numpy as np
import pytest

from leafcoop.config import Noise
from leafcoop.data.examples import one_farm
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.loop import steps
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.model.card import Settings
from leafcoop.model.prior import PLENTY, Prior
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.sums import strip_prefix
from leafcoop.tasks.classification import personal
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.descriptions import scale_sums, with_scale, without_photos
from leafcoop.tasks.classification.domain_shift import adapt_head
from leafcoop.tasks.classification.head import Head, prior_arrays
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.leave_one_out import predictions_of, shared_held_out

CLASSES, FEATURES = 4, 24
TEST = made.examples(400, CLASSES, FEATURES, seed=9, spread=1.5)
GOOD = made_descriptions.prior(TEST, CLASSES, noise=0.05)


def accuracy(head, examples=TEST):
    return np.mean(head.predict(examples.features).labels == examples.labels)


def federated(farms, prior, noise=None):
    plan = Plan(method="oneshot", classes=CLASSES, features=FEATURES, leave_one_out=not noise, prior=True)
    schedule = build_schedule(
        plan, PrivacyConfig(masked=False, quorum=len(farms), noise=noise, one_computer=True)
    )
    *_, last = steps(schedule, InProcessAggregator(schedule, farms), Checkpoint(0, prior_arrays(prior)))
    return Head.from_arrays(strip_prefix("head", last.state))


def at_odds(counts, distance):
    """The probability of the class that the description names, where the head prefers the other."""
    prior = replace(Prior.of(np.eye(2)).within(0.5), counts=np.array([counts, counts]), scale=3, weight=0.25)
    farness = prior.farness(np.eye(2)[:1], np.array([distance]), reach=1)
    return prior.probabilities(np.array([[-3.0, 3.0]]), np.eye(2)[:1], farness)[0, 0]


def test_the_limit_follows_each_farms_own_spread():
    def site(count, place, spread, seed):
        own = made.examples(count, CLASSES, FEATURES, seed=seed, spread=spread, first=1000 * seed)
        moved = own.features + np.eye(FEATURES)[0] * place
        return replace(
            own, features=(moved / np.linalg.norm(moved, axis=1, keepdims=True)).astype(np.float32)
        )

    head = federated({"paper": site(400, 0.15, 0.3, 1), "field": site(100, -0.5, 0.6, 2)}, GOOD)
    paper, field, new = (
        site(200, *each).features for each in [(0.15, 0.3, 3), (-0.5, 0.6, 4), (0.15, 0.65, 5)]
    )
    assert np.median(head.distances(new)) < np.median(head.distances(field))
    paper, field, new = (
        head.prior.farness(x, head.distances(x), head.ood_threshold).mean() for x in (paper, field, new)
    )
    assert paper < 0.15 and field < 0.15 and new > 0.7


def test_the_descriptions_count_for_more_with_few_photographs_and_far_from_the_members():
    by_count = [at_odds(counts, 0.1) for counts in (0, 2, 20, 50, PLENTY)]
    by_distance = [at_odds(PLENTY, score) for score in (0.5, 0.54, 0.6, 3)]
    assert (np.diff(by_count) < 0).all() and by_count[0] > 0.9 and by_count[-1] < 0.01
    assert by_distance[0] < 0.01 < by_distance[1] < by_distance[2] > 0.9
    assert by_distance[2] == pytest.approx(by_distance[3])


@pytest.mark.parametrize("seed", range(5))
def test_probabilities_add_up_whatever_classes_the_head_lacks(seed):
    random = np.random.default_rng(seed)
    logits = np.where(
        random.random((50, 4)) < 0.5, -np.inf, 10.0 ** random.integers(5) * random.normal(size=(50, 4))
    )
    prior = replace(GOOD, counts=random.integers(30, size=4), weight=random.random())
    shares = prior.probabilities(logits, TEST.features[:50], random.random(50))
    assert shares.sum(axis=1) == pytest.approx(np.ones(50)) and shares.min() >= 0


def test_the_model_is_the_same_however_the_photos_are_spread_over_farms():
    everyone = made.examples(120, CLASSES, FEATURES, spread=1.5)
    one, five = (federated(made.dealt(everyone, farms), GOOD) for farms in (1, 5))
    assert (one.prior.scale, one.prior.weight) == (five.prior.scale, five.prior.weight)
    assert one.predict(TEST.features).probabilities == pytest.approx(
        five.predict(TEST.features).probabilities, abs=1e-3
    )


def test_descriptions_that_mislead_get_a_small_scale_and_do_no_harm():
    everyone = made.examples(300, CLASSES, FEATURES, spread=1.5)
    wrong = federated(made.dealt(everyone, 3), replace(GOOD, vectors=np.roll(GOOD.vectors, 1, axis=0)))
    assert wrong.prior.scale < with_scale(GOOD, scale_sums(everyone, GOOD)).scale / 2
    assert wrong.prior.weight == 0
    assert accuracy(wrong) > accuracy(replace(wrong, prior=None)) - 0.01


def test_leaving_a_scene_out_equals_a_refit():
    everyone = made.examples(30, CLASSES, FEATURES, spread=1.5)
    settings = Settings(0.5, 2, 1.5, replace(GOOD, counts=everyone.by_class(CLASSES), weight=0.5))
    own = one_farm(everyone, slice(0, 8))
    found = predictions_of(
        shared_held_out(Statistics.whole(everyone, CLASSES), own, [0.5]), own, CLASSES, settings
    )
    for row in range(8):
        rest = Statistics.of(everyone[np.arange(30) != row], CLASSES).gaussians()
        expected = settings.applied(rest.head(0.5)).predict(own.features[row : row + 1])
        assert found.probabilities[row] == pytest.approx(expected.probabilities[0], abs=1e-3)


def test_under_noise_the_photos_correct_poor_descriptions_and_noise_alone_leaves_good_ones(seeded_noise):
    poor = made_descriptions.prior(TEST, CLASSES, noise=0.4)
    poor = replace(poor, vectors=poor.vectors / 20)
    many = made.dealt(made.examples(3000, CLASSES, FEATURES, spread=1.5), 3)
    assert accuracy(federated(many, poor, Noise(epsilon=4))) > accuracy(without_photos(poor)[0]) + 0.1
    few = made.dealt(made.examples(300, CLASSES, FEATURES, spread=1.5), 3)
    assert accuracy(federated(few, GOOD, Noise(epsilon=0.5))) > accuracy(without_photos(GOOD)[0]) - 0.03


@pytest.mark.parametrize("settings", [[1e9, 1], [10, 2], [-1, 1]])
def test_a_farm_refuses_weights_that_no_run_chooses_whatever_its_photos(settings):
    plan = Plan(method="oneshot", classes=CLASSES, features=FEATURES, leave_one_out=True, prior=True)
    for current in build_schedule(plan, PrivacyConfig(masked=True, quorum=3)).rounds:
        sent = {name: np.ones(shape) for name, shape in current.reads.items()}
        for own in (TEST[:0], TEST[:9]):
            with pytest.raises(Refused, match="no run chooses"):
                current.farm_step(own, sent | {"prior.settings": np.array(settings, float)})


def test_at_a_new_site_the_descriptions_add_to_a_few_labels():
    members = made.examples(200, CLASSES, FEATURES, spread=1.5)
    moved = TEST.features + 0.35 * np.random.default_rng(3).normal(size=FEATURES)
    site = replace(TEST, features=(moved / np.linalg.norm(moved, axis=1, keepdims=True)).astype(np.float32))
    statistics, found = Statistics.of(members, CLASSES), []
    for prior in (None, made_descriptions.prior(TEST, CLASSES, noise=0.2)):
        shared = personal.alone(members, CLASSES, replace(UNCALIBRATED, prior=prior))
        adapted = adapt_head(shared.head, statistics, shared.settings, site[:20], site.features[20:])
        assert adapted.advice.use == "personal"
        found.append(accuracy(adapted.head, site[20:]))
    assert found[1] > max(found[0] + 0.05, accuracy(shared.head, site[20:]) + 0.1)
