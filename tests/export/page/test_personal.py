"""The page's personal model, against Python's on the same features."""

import gzip
import hashlib
import json
from dataclasses import replace
from importlib.resources import files

import made
import made_descriptions
import numpy as np
import pytest
import safetensors.numpy
from made_phones import Host
from playwright.sync_api import Error

from leafcoop.data.examples import assign_folds
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.export.page import learning
from leafcoop.federation.checkpoints import Checkpoint
from leafcoop.federation.loop import steps
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.model.card import Card
from leafcoop.model.prior import PLENTY
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.statement import NO_PHOTOS
from leafcoop.sums import strip_prefix
from leafcoop.tasks.classification.calibration import settings_in
from leafcoop.tasks.classification.descriptions import without_photos
from leafcoop.tasks.classification.head import Head, Hidden, prior_arrays
from leafcoop.tasks.classification.lda import Statistics, statistics_in
from leafcoop.tasks.classification.model import ClassModel
from leafcoop.tasks.classification.private_head import _as_prior
from leafcoop.tasks.classification.site_head import fitting

NAMES, SHARED, FEATURES, SEED = ("a", "b", "c", "d", "e", "new 1", "new 2"), 5, 62, 2**62 + 1
SITES = [
    (1, 5, 0),
    (2, 7, 1),
    (3, 1, 0),
    (7, 5, 0),
    (12, 7, 0),
    (19, 2, 1),
    (22, 7, 1),
    (30, 5, 0),
    (45, 3, 2),
]
SITES += [(90, 7, 2), (1, 1, 0)]
"""How many photos, of how many classes, and how different they look."""
_FIT = """async ([folder, settings, photos, later]) => {
    const { fitPersonal, predictPersonal } = await import(`/${folder}/personal.js`);
    const kept = photos.map(({ name, label, features, hasFile }) => ({
        name, label, features: Float32Array.from(features), jpeg: hasFile && new Blob([name]),
    }));
    const personal = structuredClone(await fitPersonal(settings, kept));
    const answers = later.map((row) => predictPersonal(personal, row));
    return JSON.stringify({ ...personal, head: { reach: personal.head.reach }, answers });
}"""


def photos(count, seed, classes=SHARED, shift=0.0):
    """With correlated features. With `shift`, from a site that looks different."""
    found = made.examples(
        len(NAMES) * (count // classes + 1), len(NAMES), FEATURES, seed, spread=2.5, first=10_000 * seed
    )
    found, random = found[found.labels < classes][:count], np.random.default_rng(5)
    rows = found.features @ (
        np.geomspace(1, 0.1, FEATURES)[:, None] * np.linalg.qr(random.normal(size=(FEATURES, FEATURES)))[0]
    )
    rows = (
        rows / np.linalg.norm(rows, axis=1, keepdims=True)
        + np.array([1, shift]) @ random.normal(size=(2, FEATURES)) / 8
    )
    digests = [hashlib.sha256(b"%d" % number).digest() for number in found.photographs]
    return replace(
        found,
        features=(rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32),
        folds=assign_folds(found.photographs, digests, SEED),
    )


def trained(card, members, prior=None):
    plan = Plan(method="oneshot", classes=SHARED, features=FEATURES, leave_one_out=True, prior=bool(prior))
    schedule = build_schedule(plan, PrivacyConfig(masked=False, quorum=1, noise=None, one_computer=True))
    *_, last = steps(
        schedule, InProcessAggregator(schedule, {"a": members}), Checkpoint(0, prior_arrays(prior))
    )
    # Real photos' distances vary more than these do, so most of them lie well within the threshold.
    settings = replace(settings_in(last.state), reach=1.2)
    head = settings.applied(Head.from_arrays(strip_prefix("head", last.state)))
    return ClassModel(card.model_copy(update={"settings": settings}), (head,), statistics_in(last.state))


def as_private(model, members, prior=None):
    """As a run with noise ends, whose own noise has no seed."""
    centre, head = members.features.mean(axis=0), model.head()
    spread = float(np.square(members.features - centre).sum(axis=1).mean())
    head = Head(
        head.weights, head.bias, np.tile(centre, (SHARED, 1)), head.temperature, 2.5 * spread, prior=prior
    )
    statistics, settings = _as_prior(head, spread)
    privacy = NO_PHOTOS.model_copy(update={"epsilon": 4})
    return ClassModel(
        model.card.model_copy(update={"settings": settings, "privacy": privacy}), (head,), statistics
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    card = Card(
        method="oneshot",
        classes=NAMES[:SHARED],
        labels=Labels(classes=dict.fromkeys(NAMES[:SHARED], ()) | {"b": ("Bee",)}, ignore=("soil",)),
        encoder=find_encoder(made.encoder(tmp_path_factory.mktemp("encoder"))),
        seed=SEED,
        privacy=NO_PHOTOS,
        settings=None,
    )
    members, random = photos(300, 1), np.random.default_rng(0)
    prior = made_descriptions.prior(members, SHARED, noise=0.04)
    head, settings = without_photos(prior)
    plain = trained(card, members)
    hidden = Hidden(random.normal(size=(6, FEATURES)), random.normal(size=6), random.normal(size=(SHARED, 6)))
    return {
        "plain": plain,
        "few": trained(card, members[members.labels != 1][:24]),
        "hidden": replace(plain, heads=(replace(plain.head(), hidden=hidden),)),
        "field": trained(card, members[members.labels != 1], prior),
        "private": as_private(plain, members),
        "private field": as_private(plain, members, replace(prior, counts=np.full(SHARED, PLENTY))),
        "start": ClassModel(
            card.model_copy(update={"settings": settings}),
            (head,),
            Statistics.of(members[:0], SHARED, folds=1),
        ),
    }


@pytest.fixture(scope="module")
def on_phone(browser, models, tmp_path_factory):
    root = tmp_path_factory.mktemp("learning")
    scripts = [path for path in (files("leafcoop.export.page") / "static").iterdir() if path.suffix == ".js"]
    for kind, model in models.items():
        (root / kind).mkdir()
        for name, data in (
            {each.name: each.read_bytes() for each in scripts} | learning.learning_files(model)
        ).items():
            (root / kind / name).write_bytes(data)
    host, tab = Host(root), browser.new_page()
    tab.goto(host.url)

    def fit(kind, own, later, names=None, has_files=True, **settings):
        model, names = models[kind], names or [NAMES[at] for at in own.labels]
        settings = {
            "contract": {"classes": model.classes},
            "encoder": model.card.encoder.identity,
            **settings,
        }
        kept = [
            {"name": str(number), "label": name, "features": row.tolist(), "hasFile": has_files}
            for number, name, row in zip(own.photographs, names, own.features, strict=True)
        ]
        # As text, which Playwright passes far faster than arrays.
        given = json.dumps([kind, settings, kept, later.features.tolist()])
        return json.loads(tab.evaluate(f"(text) => ({_FIT})(JSON.parse(text))", given))

    yield fit
    tab.close()
    host.stop()


def by_python(model, own):
    """The classes and `Adapted`, as `adapt` makes them once it has read the photos."""
    used = np.union1d(np.arange(SHARED), own.labels)
    own = replace(own, labels=np.searchsorted(used, own.labels))
    return [NAMES[at] for at in used], fitting(model, len(used), own, own.features[:0])(own)


@pytest.mark.parametrize("kind", ["plain", "few", "hidden", "field", "private", "private field", "start"])
def test_it_answers_as_adapt_does(on_phone, models, kind):
    """From 1 photo to more than there are features, at a member's site and a new one, with new classes."""
    advised = set()
    for seed, (count, classes, shift) in enumerate(SITES, 2):
        own, later = photos(count, seed, classes, shift), photos(40, 0, len(NAMES), shift / 2)
        found, (names, adapted) = on_phone(kind, own, later), by_python(models[kind], own)
        head, case = adapted.head, (count, classes, shift)
        expected = head.predict(later.features)
        assert sorted(found["classes"]) == [
            name for name, known in zip(names, head.known, strict=True) if known
        ]
        assert tuple(found["classes"][: len(models[kind].classes)]) == models[kind].classes
        order = [names.index(name) for name in found["classes"]]
        shares = np.array([answer["shares"] for answer in found["answers"]])
        assert np.abs(shares - expected.probabilities[:, order]).max() < 0.003, case
        assert [answer["strange"] for answer in found["answers"]] == expected.unfamiliar.tolist(), case
        assert found["head"]["reach"] == pytest.approx(head.ood_threshold, rel=1e-3), case
        assert found["shortlist_threshold"] == pytest.approx(head.shortlist_threshold, abs=0.003), case
        assert found["described_only"] == np.flatnonzero(~head.learnt[order]).tolist(), case
        assert found["isOwn"] == (adapted.advice.use == "personal"), case
        advised.add(found["isOwn"])
    assert advised == ({True} if kind == "start" else {True, False})


@pytest.mark.parametrize(("kind", "count"), [("plain", 1), ("plain", 5), ("plain", 60), ("field", 25)])
def test_mistakes_at_a_member_farm_do_as_little_harm_as_in_adapt(on_phone, models, kind, count):
    site, later, shared = photos(1000, 30), photos(200, 0), models[kind].head()
    own = site[shared.learnt[site.labels] & (shared.predict(site.features).labels != site.labels)][:count]
    shares = np.array([answer["shares"] for answer in on_phone(kind, own, later)["answers"]])
    expected = by_python(models[kind], own)[1].head.predict(later.features).probabilities
    assert len(own) == count and np.abs(shares - expected).max() < 0.003
    before = np.mean(shared.predict(later.features).labels == later.labels)
    assert np.mean(shares.argmax(axis=1) == later.labels) > before - 0.04


def test_the_fewest_bits_give_an_orthogonal_basis_that_nearly_whitens(models, monkeypatch):
    covariance = models["plain"].statistics.gaussians().covariance
    monkeypatch.setattr(learning, "_BUDGET", 0)
    variances, reflections = learning._eigenbasis(covariance)
    basis = learning._in_basis(np.eye(FEATURES), reflections)
    assert np.abs(np.triu(reflections, 1)).max(axis=1).min() < 32
    assert np.allclose(basis @ basis.T, np.eye(FEATURES))
    whitened = basis.T @ covariance @ basis / np.sqrt(np.outer(variances, variances))
    assert np.abs(whitened - np.eye(FEATURES)).max() < 0.05


def test_labels_are_read_as_folders_names_are(on_phone):
    names = ["A", "bee", "Soil", "Grade 1.5", "grade 15", "GRADE_1_5", "İŞ", "iş"]
    plain = ["a", "b", "GRADE_1_5", "grade 15", "GRADE_1_5", "iş", "iş"]
    own, later = photos(len(names), 3), photos(5, 0)
    found = on_phone("plain", own, later, names)
    assert found["classes"] == [*NAMES[:SHARED], "GRADE_1_5", "grade 15", "iş"]
    assert found == on_phone("plain", own[np.arange(len(names)) != 2], later, plain)


def test_no_photos_give_the_shared_answers(on_phone, models):
    later = photos(10, 0)
    found = on_phone("hidden", later[:0], later)
    expected = models["hidden"].head().predict(later.features).probabilities
    assert not found["isOwn"]
    assert np.allclose([answer["shares"] for answer in found["answers"]], expected, atol=0.002)


def test_it_learns_without_the_photos_files_and_from_one_photo_kept_many_times(on_phone):
    own, later = photos(60, 20, shift=1), photos(60, 0, shift=1)
    found = on_phone("plain", own, later, has_files=False)
    assert np.mean([np.argmax(answer["shares"]) for answer in found["answers"]] == later.labels) > 0.6
    same = replace(own, features=own.features[[0] * len(own)], labels=0 * own.labels)
    [answer] = on_phone("start", same, same[:1])["answers"]
    assert sum(answer["shares"]) == pytest.approx(1) and not answer["strange"]


def test_another_models_file_or_features_are_refused(on_phone):
    own = photos(3, 3)
    with pytest.raises(Error, match="not the one that this page was made for"):
        on_phone("plain", own, own, encoder="another")
    with pytest.raises(Error, match="has no features from this model's encoder"):
        on_phone("plain", replace(own, features=own.features[:, 1:]), own)


def test_only_a_shared_model_has_files_and_they_hold_no_sketch(models):
    model = models["plain"]
    made_files = learning.learning_files(model)
    unsketched = replace(model, statistics=replace(model.statistics, sketch=None))
    assert model.statistics.sketch.any() and made_files == learning.learning_files(unsketched)
    assert not learning.learning_files(model.with_card(personal_to="north"))
    assert not learning.learning_files(replace(model, statistics=None))


def test_reflections_are_left_out_where_the_variances_are_equal(models):
    def count(kind):
        return len(
            safetensors.numpy.load(gzip.decompress(learning.learning_files(models[kind])[learning.SHARED]))[
                "reflections.first"
            ]
        )

    assert [count(kind) for kind in ("start", "private", "few", "plain")] == [0, 0, 24 - 4, FEATURES - 1]
