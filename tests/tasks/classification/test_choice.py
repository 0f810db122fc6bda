"""A personal model must not harm."""

from dataclasses import replace

import made
import numpy as np

from leafcoop.data.examples import joined
from leafcoop.tasks.classification import personal
from leafcoop.tasks.classification.calibration import UNCALIBRATED
from leafcoop.tasks.classification.choice import Adapted, own_or_shared
from leafcoop.tasks.classification.lda import Statistics

CLASSES, FEATURES = 12, 64


def drawn(count, seed, first=0):
    return made.examples(count, CLASSES, FEATURES, seed=seed, spread=2.5, first=first)


def chosen(own, everyone):
    shared, statistics = personal.alone(everyone, CLASSES, UNCALIBRATED), Statistics.whole(everyone, CLASSES)
    start = shared.head
    fitted = personal.personal(own, statistics, shared.settings)
    best = own_or_shared(
        Adapted(fitted.head, fitted.held_out),
        own,
        start,
        statistics,
        shared.settings,
        private=False,
        member=True,
    )
    return start, fitted.head, best


def accuracy(head, examples):
    return np.mean(head.predict(examples.features).labels == examples.labels)


def test_small_farms_like_the_rest_lose_nothing():
    everyone, test, scores = drawn(240, 0), drawn(1000, 1), []
    for own in made.dealt(everyone, 10).values():
        shared, fitted, best = chosen(own, everyone)
        scores.append([accuracy(head, test) for head in (shared, fitted, best.head)])
        assert (best.advice.use == "personal") == (best.head is fitted)
    shared, fitted, best = np.mean(scores, axis=0)
    assert fitted < shared - 0.02 and best > shared - 0.01


def test_a_farm_whose_classes_look_otherwise_keeps_its_own_head():
    def otherwise(examples):
        return replace(
            examples, labels=np.where(examples.labels < 4, (examples.labels + 1) % 4, examples.labels)
        )

    own, test = otherwise(drawn(150, 2, first=1000)), otherwise(drawn(500, 3))
    shared, _, best = chosen(own, joined([drawn(600, 0), own]))
    assert best.advice.use == "personal" and "surer of the right class" in best.advice.why
    assert accuracy(best.head, test) > accuracy(shared, test) + 0.05


def test_a_class_that_the_shared_model_lacks_is_learnt_either_way():
    everyone, own = drawn(600, 0), drawn(36, 2, first=1000)
    _, _, best = chosen(own, everyone[everyone.labels > 0])
    assert best.head.learnt.all() and best.advice.use == "personal"


def test_copies_at_other_farms_are_no_reason_to_keep_the_shared_head():
    own = drawn(60, 2, first=1000)
    copies = replace(own, features=own.features + 1e-3, photographs=own.photographs + 1000)
    parts = [replace(each, weights=each.weights * part) for each, part in [(own, 0.125), (copies, 0.875)]]
    assert "have copies" in chosen(own, joined([drawn(600, 0), *parts]))[2].advice.why
    assert chosen(own, joined([drawn(600, 0), own]))[2].advice.use == "shared"
