import numpy as np
import pytest
from sklearn.metrics import accuracy_score, confusion_matrix, jaccard_score

from leafcoop.data.masks import IGNORED, Mask
from leafcoop.model.mask_scores import mask_scores, pixel_confusion, pixel_confusion_shapes, severity
from leafcoop.sums import total

CLASSES = ("leaf", "background", "rust", "miner", "mould")


def scores(cases, classes=CLASSES, weights=None):
    weighed = zip(cases, weights or [1] * len(cases), strict=True)
    confusions = (pixel_confusion(truth, said, classes, weight) for (truth, said), weight in weighed)
    return mask_scores(total(confusions, pixel_confusion_shapes(len(classes))), classes)


def case(truth, said):
    return Mask(np.array([truth], np.uint8)), np.array([said], np.uint8)


@pytest.mark.parametrize("seed", range(20))
def test_summed_tallies_agree_with_scikit_learn(seed, monkeypatch):
    monkeypatch.setattr("leafcoop.model.mask_scores._STRIP_PIXELS", 50)
    random = np.random.default_rng(seed)
    labelled, predicted = (random.choice(5, random.integers(2, 6), replace=False) for _ in range(2))
    cases = []
    for shape in random.integers(3, 30, (4, 2)):
        truth = random.choice([*labelled, IGNORED], shape).astype(np.uint8)
        right = (random.random(shape) < 0.6) & np.isin(truth, predicted)
        cases.append((Mask(truth), np.where(right, truth, random.choice(predicted, shape)).astype(np.uint8)))
    weights = random.integers(1, 4, 4).tolist()
    true = np.concatenate([truth.labels.ravel() for truth, _ in cases])
    said = np.concatenate([said.ravel() for _, said in cases])
    weight = np.repeat(weights, [said.size for _, said in cases])
    true, said, weight = (each[true != IGNORED] for each in (true, said, weight))
    occurring = np.union1d(true, said)

    found = scores(cases, weights=weights)
    each = jaccard_score(true, said, labels=occurring, average=None, sample_weight=weight)
    assert found.iou == pytest.approx({CLASSES[at]: iou for at, iou in zip(occurring, each, strict=True)})
    foreground = occurring[occurring != CLASSES.index("background")]
    assert found.miou == pytest.approx(
        jaccard_score(true, said, labels=foreground, average="macro", sample_weight=weight)
    )
    assert found.pixel_accuracy == pytest.approx(accuracy_score(true, said, sample_weight=weight))
    cells = [[found.confusion.get(row, {}).get(column, 0) for column in CLASSES] for row in CLASSES]
    assert cells == confusion_matrix(true, said, labels=range(5), sample_weight=weight).tolist()
    assert (found.photos, found.agriculture_vision_miou) == (4, None)


def test_any_of_a_pixels_labels_counts_as_right_for_all_of_them():
    # The pixels are background, water, both (found as water), both (missed), weed, and outside the field.
    layers = np.array([[[1, 0, 0, 0, 0, 0]], [[0, 1, 1, 1, 0, 0]], [[0, 0, 1, 1, 1, 0]]], bool)
    truth, said = case([0, 1, 2, 2, 2, IGNORED], [0, 1, 1, 0, 1, 2])
    found = scores([(Mask(truth.labels, layers), said)], ("background", "water", "weed"))
    assert found.agriculture_vision_miou == pytest.approx((1 / 3 + 2 / 4 + 1 / 3) / 3)
    assert found.miou == pytest.approx((1 / 3 + 0) / 2)


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_labels_agree_with_scikit_learn_on_a_sample_for_each_label(seed):
    random = np.random.default_rng(seed)
    layers, said = random.random((5, 20, 30)) < 0.3, random.integers(0, 5, (20, 30), np.uint8)
    truth = Mask(np.where(layers.any(0), layers.argmax(0), IGNORED).astype(np.uint8), layers)
    samples = [(at, at if layers[said[y, x], y, x] else said[y, x]) for at, y, x in np.argwhere(layers)]
    expected = jaccard_score(*np.transpose(samples), average="macro")
    assert scores([(truth, said)]).agriculture_vision_miou == pytest.approx(expected)


def test_severity_error_is_the_mean_over_photos_that_show_a_leaf():
    cases = [
        case([0, 0, 0, 2, 1], [0, 0, 2, 3, 1]),  # 1/4 taken for 1/2
        case([0, 2, IGNORED], [1, 1, 2]),  # 1/2, and no leaf found
        case([1, 1], [2, 2]),
    ]
    assert scores(cases).severity_error == pytest.approx((1 / 4 + 1 / 2) / 2)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("background", "leaf", "lesion"), 1 / 4),
        (("soil", "Healthy tissue", "leaf_spot"), 1 / 4),
        (("background", "CoffeeLeaf", "rust"), 1 / 4),
        (("not healthy", "healthy", "stem"), 4 / 7),
        (("background", "crop", "weed"), None),
        (("background", "rust", "miner"), None),
    ],
)
def test_severity_is_stress_over_the_leaf_with_its_stress(classes, expected):
    assert severity(np.array([4, 3, 1]), classes) == expected


def test_noise_and_emptiness_leave_scores_in_range():
    shapes = pixel_confusion_shapes(len(CLASSES))
    assert mask_scores(total([], shapes), CLASSES).iou == {}
    for seed in range(20):
        random = np.random.default_rng(seed)
        found = mask_scores({name: random.normal(size=shape) for name, shape in shapes.items()}, CLASSES)
        shares = [found.miou, found.pixel_accuracy, found.severity_error or 0, *found.iou.values()]
        assert all(0 <= share <= 1 for share in shares)


@pytest.mark.parametrize("said", [[0], [0, 5]])
def test_a_prediction_of_another_size_or_class_is_a_fault(said):
    with pytest.raises(ValueError, match="positions in 5 classes"):
        pixel_confusion(*case([0, 1], said), CLASSES)
