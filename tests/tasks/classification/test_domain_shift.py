from dataclasses import replace

import made
import numpy as np
import pytest

from leafcoop.tasks.classification.adaptation import select_for_labelling
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.domain_shift import adapt_head
from leafcoop.tasks.classification.lda import Statistics
from leafcoop.tasks.classification.personal import alone

CLASSES, FEATURES = 8, 24


def photos(count, seed, shift=0.0):
    """With `shift`, from a site whose look pushes half of the classes towards the other half."""
    found = made.examples(count, CLASSES, FEATURES, seed, spread=0.5)
    centres = np.random.default_rng(99).normal(size=(CLASSES, FEATURES))
    look = centres[:4].mean(axis=0) - centres[4:].mean(axis=0)
    return replace(found, features=(found.features + shift * look / np.linalg.norm(look)).astype(np.float32))


@pytest.fixture(scope="module")
def shared():
    members = photos(400, 0)
    fitted = alone(members, CLASSES, UNCALIBRATED)
    return fitted.head, Statistics.of(members, CLASSES), fitted.settings


def accuracy(head, examples):
    return np.mean(head.predict(examples.features).labels == examples.labels)


def test_unlabelled_photos_undo_a_sites_look_and_claim_little(shared):
    site, later = photos(160, 1, 1.3), photos(160, 2, 1.3)
    head = adapt_head(*shared, site[:0], site.features).head
    assert accuracy(shared[0], later) < 0.8
    assert accuracy(head, later) > 0.95
    assert head.predict(site.features).confidence.mean() <= 0.45
    assert head.predict(later.features).unfamiliar.mean() < 0.1
    assert head.predict(-later.features).unfamiliar.mean() > 0.9


@pytest.mark.parametrize("shift", [0, 0.7, 1.3])
def test_no_farm_of_one_or_two_classes_is_hurt(shared, shift):
    site = photos(400, 3, shift)
    for first in range(CLASSES):
        for second in range(first, CLASSES):
            farm = site[np.isin(site.labels, [first, second])]
            head = adapt_head(*shared, farm[:0], farm.features).head
            assert accuracy(head, farm) >= accuracy(shared[0], farm), (first, second)


@pytest.mark.parametrize(("site", "why"), [(photos(160, 4), "look like"), (photos(19, 4, 1.3), "fewer than")])
def test_familiar_or_few_photos_change_nothing(shared, site, why):
    adapted = adapt_head(*shared, site[:0], site.features)
    assert adapted.head is shared[0]
    assert why in adapted.kept


@pytest.mark.parametrize("count", [1, 2, 8, 40, 120])
def test_a_few_labels_beside_unlabelled_photos_teach_the_classes_without_labels_too(shared, count):
    site, later = photos(240, 5, 1.3), photos(160, 6, 1.3)
    adapted = adapt_head(*shared, site[:count], site.features[count:])
    assert accuracy(adapted.head, later) > max(accuracy(shared[0], later), 0.8)
    assert adapted.head.known.all()
    assert np.allclose(adapted.held_out.probabilities.sum(axis=1), 1)


@pytest.fixture(scope="module")
def fallible():
    """A shared model that errs at a member farm, the photos that it gets wrong there, and later ones."""
    members, site, later = (made.examples(800, 4, 96, seed, spread=4, first=1000 * seed) for seed in range(3))
    fitted = alone(members, 4, UNCALIBRATED)
    mistakes = site[fitted.head.predict(site.features).labels != site.labels]
    return (fitted.head, Statistics.of(members, 4), fitted.settings), mistakes, later


@pytest.mark.parametrize("unlabelled", [0, 100])
@pytest.mark.parametrize("count", [1, 5, 40])
def test_corrected_mistakes_at_a_member_farm_do_little_harm(fallible, count, unlabelled):
    shared, mistakes, later = fallible
    own = mistakes[:count]
    head = adapt_head(*shared, own, later.features[:unlabelled]).head
    assert len(own) == count and accuracy(head, later) > accuracy(shared[0], later) - 0.03
    assert accuracy(head, own) >= 0.5
    assert head.temperature == shared[0].temperature


def test_views_of_one_plant_are_no_sign_of_a_new_site(fallible):
    shared, mistakes, later = fallible
    views = replace(mistakes[:3], features=mistakes.features[[0] * 3], labels=mistakes.labels[[0] * 3])
    assert (
        accuracy(adapt_head(*shared, views, later.features[:0]).head, later)
        > accuracy(shared[0], later) - 0.03
    )


def test_corrected_mistakes_at_a_new_site_are_learnt_from(shared):
    site, later = photos(240, 5, 1.3), photos(160, 6, 1.3)
    own = site[shared[0].predict(site.features).labels != site.labels][:12]
    assert (
        accuracy(adapt_head(*shared, own, site.features[:0]).head, later) > accuracy(shared[0], later) + 0.1
    )


def test_held_out_verdicts_never_saw_their_own_label(shared):
    site = photos(120, 7, 1.3)
    own = replace(site[:40], labels=np.random.default_rng(0).permutation(site.labels[:40]))
    assert np.mean(adapt_head(*shared, own, site.features[40:]).held_out.labels == own.labels) < 0.35


def test_the_photos_asked_for_cover_the_classes_that_have_no_label():
    site = photos(200, 8)
    assert len(set(site.labels[select_for_labelling(site.features, site.features[:0], CLASSES)])) == CLASSES
    done = site.labels < 5
    first = np.flatnonzero(done)[:40]
    rest = np.setdiff1d(np.arange(200), first)
    assert set(site.labels[rest][select_for_labelling(site.features[rest], site.features[first], 3)]) == {
        5,
        6,
        7,
    }
    assert sorted(select_for_labelling(site.features[:3], site.features[:0], 10)) == [0, 1, 2]
