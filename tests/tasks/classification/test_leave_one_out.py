"""The low-rank update against refits from the remaining photos."""

from dataclasses import replace

import made
import numpy as np
import pytest

from leafcoop.data.examples import one_farm, weigh
from leafcoop.model.card import Settings
from leafcoop.tasks.classification import personal
from leafcoop.tasks.classification.calibration import SHRINKAGES
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.leave_one_out import predictions_of, shared_held_out

CLASSES = 4
SETTINGS = Settings(shrinkage=0.1, temperature=8, reach=0.7)


def in_scenes(count, features, seed, largest=5):
    """Scenes of several sizes and mixed classes, with copies. The last class has one photo."""
    random = np.random.default_rng(seed)
    examples = made.examples(count, CLASSES - 1, features, seed, spread=2)
    scenes = np.repeat(np.arange(count), [largest, *random.integers(1, 5, count - 1)])[:count]
    photographs = 2 * scenes + random.integers(2, size=count)
    labels = np.append(examples.labels[:-1], CLASSES - 1)
    weights = weigh(photographs, examples.contents)
    grouped = replace(examples, labels=labels, photographs=photographs, scenes=scenes, weights=weights)
    return grouped[random.permutation(count)]


def refit(examples):
    return Statistics.of(examples, CLASSES).gaussians()


def predicted(statistics, own, **given):
    parts = shared_held_out(statistics, own, [SETTINGS.shrinkage], **given)
    return predictions_of(parts, own, CLASSES, SETTINGS)


def check(found, own, gaussians_without):
    for scene in np.unique(own.scenes):
        rows = own.scenes == scene
        head = SETTINGS.applied(gaussians_without(scene).head(SETTINGS.shrinkage))
        expected = head.predict(own.features[rows])
        assert found.probabilities[rows] == pytest.approx(expected.probabilities, abs=1e-4)
        assert (found.unfamiliar[rows] == expected.unfamiliar).all()


@pytest.mark.parametrize(
    ("count", "features", "largest"),
    [(60, 12, 5), (20, 100, 5), (90, 6, 30), (4, 8, 1)],
    ids=["many photos", "more features than photos", "a scene larger than the features", "four photos"],
)
@pytest.mark.parametrize("seed", range(3))
def test_logits_and_distances_equal_those_of_a_refit_without_the_scene(count, features, largest, seed):
    examples, seen = in_scenes(count, features, seed, largest), []
    for part in shared_held_out(Statistics.whole(examples, CLASSES), examples, SHRINKAGES):
        seen += part.rows.tolist()
        for at, row in enumerate(part.rows):
            rest, photo = refit(examples[examples.scenes != examples.scenes[row]]), examples.features[[row]]
            for shrinkage, logits in zip(SHRINKAGES, part.logits[:, at], strict=True):
                head = rest.head(shrinkage)
                assert (np.isfinite(logits) == head.known).all()
                if head.known.any():
                    expected = head.logits(photo)[0]
                    assert logits - logits.max() == pytest.approx(expected - expected.max(), 1e-4, 1e-3)
                    assert part.distances[at] == pytest.approx(head.distances(photo)[0], abs=1e-5)
    assert sorted(seen) == list(range(count))


def test_a_scene_is_left_out_at_every_farm_on_this_computer():
    everyone = in_scenes(80, 40, seed=0)
    own = one_farm(everyone, slice(0, 30))
    assert len(own.elsewhere) > 10
    found = predicted(Statistics.whole(everyone, CLASSES), own)
    check(found, own, lambda scene: refit(everyone[everyone.scenes != scene]))


@pytest.mark.parametrize(("times", "member"), [(0, False), (0, True), (1, False), (2, True), (3, False)])
def test_a_farm_takes_out_its_photos_as_often_as_they_were_summed(times, member):
    """Twice where another farm sent the same files, and never where they are new."""
    own, others = in_scenes(30, 40, seed=0), made.examples(40, CLASSES, 40, seed=1, first=1000)

    def summed(part):
        parts = [Statistics.whole(each, CLASSES).arrays() for each in [others, *[part] * times]]
        return Statistics.from_arrays({name: sum(each[name] for each in parts) for name in parts[0]})

    found = predicted(summed(own), own, member=member)
    check(found, own, lambda scene: summed(own[own.scenes != scene]).gaussians())


@pytest.mark.parametrize("seed", range(3))
def test_a_farms_own_heads_equal_refits_without_the_scene(seed):
    everyone = in_scenes(80, 40, seed)
    own, shared = one_farm(everyone, slice(0, 30)), Statistics.whole(everyone, CLASSES)
    mine = own.reweighted()

    def blend(scene):
        prior = refit(everyone[everyone.scenes != scene])
        worth = 100 * prior.counts.sum() / everyone.weights.sum()
        return personal.updated(prior, refit(mine[mine.scenes != scene]), worth)

    check(personal.personal_left_out(own, shared, SETTINGS, member=True), own, blend)
    check(personal.alone_left_out(mine, CLASSES, SETTINGS), own, lambda at: refit(mine[mine.scenes != at]))


def test_a_scene_that_is_all_there_is_gets_no_diagnosis():
    examples = replace(made.examples(9), scenes=np.zeros(9, int))
    found = predicted(Statistics.whole(examples, CLASSES), examples)
    assert not found.probabilities.any() and found.unsure.all()


@pytest.mark.parametrize("spread", [3, 1000], ids=["real labels", "random labels"])
def test_features_from_another_runtime_score_much_as_those_that_were_summed(spread):
    summed = made.examples(150, CLASSES, 200, spread=spread)
    summed = replace(summed, digests=np.arange(150, dtype=np.uint64))
    drift = np.random.default_rng(0).normal(0, 0.01, summed.features.shape)  # a cosine of 0.99
    now, shared = replace(summed, features=summed.features + drift), Statistics.whole(summed, CLASSES)
    for judge in (predicted, lambda _, own: personal.personal(own, shared, SETTINGS).held_out):
        then, later = (np.mean(judge(shared, own).labels == own.labels) for own in (summed, now))
        assert later == pytest.approx(then, abs=0.08)


def test_a_personal_head_is_not_tuned_on_photos_that_the_shared_sums_hold():
    noise = made.examples(150, CLASSES, 200, spread=1000)
    shared = Statistics.whole(noise, CLASSES)
    assert np.mean(personal.personal(noise, shared, SETTINGS).held_out.labels == noise.labels) < 0.4
    emptied = replace(shared, sketch=0 * shared.sketch)
    assert np.mean(personal.personal(noise, emptied, SETTINGS).held_out.labels == noise.labels) > 0.6
