"""The protected unit: any one file, or files that are all copies of each other and of nothing else."""

from itertools import combinations

import made
import numpy as np
import pytest
from PIL import Image

from leafcoop.config import Noise
from leafcoop.data.copies import fingerprint, group_copies, matching_pairs
from leafcoop.data.dataset import load_for_scoring, load_for_training
from leafcoop.data.folders import Farm, Photo
from leafcoop.data.labels import Labels
from leafcoop.data.private_weights import weigh_graph
from leafcoop.encoders.spec import find_encoder
from leafcoop.federation.plan import Plan
from leafcoop.federation.schedule import build_schedule
from leafcoop.privacy.config import PrivacyConfig

CLASSES = ("healthy", "rust")


def weights_of(adjacent, trained, kept):
    """Of the graph without the nodes that are not `kept`, which get 0."""
    left, right = np.nonzero(np.triu(adjacent[kept][:, kept], 1))
    weights = np.zeros(len(kept))
    weights[kept] = weigh_graph(int(kept.sum()), left, right, int(kept[:trained].sum()))
    return weights


def graphs(random, count):
    """Any graph; points on a plane, as shifted frames are; cliques under one hub; two full sides."""
    places, sides = random.uniform(size=(count, 2)), random.integers(random.integers(2, 8), size=count)
    hub = np.arange(count) == random.integers(count)
    yield random.uniform(size=(count, count)) < random.choice([0.05, 0.2, 0.6])
    yield np.linalg.norm(places[:, None] - places, axis=2) < random.uniform(0.15, 0.5)
    yield (sides[:, None] == sides) | hub[:, None] | hub
    yield (sides[:, None] == 0) != (sides == 0)


@pytest.mark.parametrize("seed", range(8))
def test_no_node_of_any_graph_moves_the_weights_by_more_than_one(seed):
    random, moves, count = np.random.default_rng(seed), [], 16
    trained = count - seed % 4
    for adjacent in graphs(random, count):
        whole = weights_of(adjacent, trained, np.ones(count, bool))
        assert (whole >= 0).all() and not whole[trained:].any()
        for kept in ~np.eye(count, dtype=bool):
            moves.append(np.abs(whole - weights_of(adjacent, trained, kept)).sum())
    assert 0.8 < max(moves) <= 1 + 1e-9


def test_weights_worked_by_hand():
    """A lone node, a clique of three, a path of three, and a pair with a held-out copy."""
    left, right = np.array([(1, 2), (1, 3), (2, 3), (4, 5), (5, 6), (7, 8), (7, 9), (8, 9)]).T
    end = (5**0.5 - 1) / 2
    expected = [1, 1 / 3, 1 / 3, 1 / 3, end, 2 * end - 1, end, 0, 0, 0]
    assert weigh_graph(10, left, right, trained=9) == pytest.approx(expected, abs=1e-12)


def frame(scene, x=0, y=0):
    """One shot of a scene with detail all over, from a camera that has moved by some pixels."""
    cells = np.random.default_rng(scene).integers(256, size=(30, 30, 3), dtype=np.uint8)
    whole = Image.fromarray(cells).resize((340, 340), Image.Resampling.BICUBIC)
    return whole.crop((20 + x, 20 + y, 320 + x, 320 + y))


@pytest.fixture(scope="module")
def shots(tmp_path_factory):
    """A centred frame that bridges the shifted ones, a photograph with its copies, and lone photos."""
    folder, plain = tmp_path_factory.mktemp("shots"), frame(1)
    pictures = {
        "centre.png": frame(0),
        **{f"shift{x}{y}.png": frame(0, x, y) for x, y in [(2, 0), (-2, 0), (0, 2), (0, -2)]},
        "copy.png": plain,
        "copy again.png": plain,
        "copy saved.jpg": plain,
        "copy turned.png": plain.transpose(Image.Transpose.ROTATE_90),
        "copy small.png": plain.resize((150, 150)),
        **{f"lone{n}.jpg": made.picture((90, 120, 60), n, (900, 600)) for n in range(2)},
    }
    for name, picture in pictures.items():
        picture.save(folder / name, quality=90)
    return [folder / name for name in pictures]


def farm_of(paths, held_out=()):
    """Neighbouring files get different labels, so that their vectors do not cancel."""
    photos = [Photo(p, CLASSES[len(p.name) % 2], "test" if p.stem in held_out else "train") for p in paths]
    return Farm("north", tuple(photos))


def private(paths, encoder, held_out=()):
    return load_for_training(
        [farm_of(paths, held_out)], Labels().covering(CLASSES), CLASSES, encoder, 0, private=True
    )


def weights_by_name(dataset):
    return dict(zip((path.stem for path in dataset.everyone.paths), dataset.everyone.weights, strict=True))


def test_the_centred_frame_is_a_bridge_and_pairs_are_judged_alone(shots):
    marks = [fingerprint(Image.open(path).resize((224, 224))) for path in shots]
    assert len(set(group_copies(marks[:5]))) == 1
    assert len(set(group_copies(marks[1:5]))) == 4
    alone = {
        (a, b) for a, b in combinations(range(len(marks)), 2) if not group_copies([marks[a], marks[b]])[1]
    }
    assert sorted(zip(*matching_pairs(marks), strict=True)) == sorted(alone)


@pytest.mark.parametrize("held_out", [(), ("centre",), ("shift20", "copy saved")])
def test_no_file_and_no_photograph_moves_any_upload_by_more_than_one(held_out, shots, tiny_encoder):
    random, encoder = np.random.default_rng(0), find_encoder(tiny_encoder)
    whole = private(shots, encoder, held_out).everyone
    units = [[path] for path in shots] + [[path for path in shots if "copy" in path.name]]
    others = [private([p for p in shots if p not in unit], encoder, held_out).everyone for unit in units]
    plan = Plan(method="oneshot", classes=2, features=whole.features.shape[1], rounds=1)
    for current in build_schedule(plan, PrivacyConfig(masked=True, quorum=3, noise=Noise(epsilon=1))).rounds:
        sent = {name: random.normal(size=shape) for name, shape in current.reads.items()}
        first, *rest = (
            np.concatenate([array.ravel() for array in current.farm_step(farm, sent).values()])
            for farm in (whole, *others)
        )
        assert 0.8 < np.linalg.norm(first - np.array(rest), axis=1).max() <= 1 + 1e-9, current.name


def test_a_bridge_that_is_listed_in_two_splits_is_still_one_file(shots, tiny_encoder):
    encoder, labels = find_encoder(tiny_encoder), Labels().covering(CLASSES)
    twice = Farm("north", (*farm_of(shots[:5]).photos, Photo(shots[0], "rust", "val")))
    with_it = weights_by_name(load_for_training([twice], labels, CLASSES, encoder, 0, private=True))
    without = weights_by_name(private(shots[1:5], encoder))
    assert sum(
        abs(with_it.get(name, 0) - without.get(name, 0)) for name in with_it | without
    ) == pytest.approx(1)


def test_a_test_site_is_weighed_in_the_same_way(shots, tiny_encoder):
    encoder, labels = find_encoder(tiny_encoder), Labels().covering(CLASSES)
    site = load_for_scoring([farm_of(shots, ["centre"])], labels, CLASSES, encoder, private=True)
    assert weights_by_name(site) == pytest.approx(weights_by_name(private(shots, encoder)))


def test_the_hubs_input_size_does_not_change_the_weights(shots, tiny_encoder):
    small, *others = (weights_by_name(private(shots, find_encoder(tiny_encoder, s))) for s in (42, 224, 280))
    assert others == [small, small]
    assert sum(weight for name, weight in small.items() if "copy" in name) == pytest.approx(1)


def test_the_run_names_a_series_and_leaves_out_the_copies_of_a_held_out_photo(shots, tiny_encoder):
    dataset = private(shots, find_encoder(tiny_encoder), held_out=["copy saved"])
    problems = {problem.kind: problem for problem in dataset.problems}
    assert sorted(problems["series"].paths) == sorted(map(str, shots[:5]))
    assert len(problems["in_two_splits"].paths) == 4
    assert not [name for name in weights_by_name(dataset) if "copy" in name]
