import json
import shutil

import made
import numpy as np
import pytest
from PIL import Image

import leafcoop
from leafcoop import LeafcoopError

SWAPPED = {"rust": "mildew", "healthy": "healthy", "mildew": "mildew"}
"""A site whose rust looks like mildew."""


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gap")
    made.farm(folder / "lab", ["rust", "healthy", "mildew"])
    made.farm(folder / "field", SWAPPED)
    return folder


@pytest.fixture
def gap(places, tiny_encoder):
    def measure(training=places / "lab", test=places / "field", **flags):
        return leafcoop.gap(training, test, **{"encoder": tiny_encoder, **flags})

    return measure


@pytest.fixture(scope="module")
def classifier(places, tiny_encoder):
    leafcoop.train(places / "lab", out=places / "classifier", encoder=tiny_encoder, size=42)
    return places / "classifier"


def kinds(found):
    return [problem.kind for problem in found.problems]


def test_a_class_that_looks_like_another_is_named_with_the_photos_to_collect(gap, places):
    found = gap()
    first = found.by_class[0]
    assert (first.name, first.outlook, first.taken_for) == ("rust", "hard", "mildew")
    assert [each.outlook for each in found.by_class[1:]] == ["clear", "clear"]
    assert "rust will probably be hard" in found.advice[0]
    assert len(first.typical) == 3
    assert all(path.startswith(str(places / "field/rust")) for path in first.typical)
    assert (found.problems, found.farms, found.classifier) == ((), None, None)


def test_alpha_owes_nothing_to_the_test_site(gap, tmp_path):
    other = gap(test=made.farm(tmp_path / "other", ["rust", "smut"]))
    assert other.alpha == pytest.approx(gap().alpha)
    assert (gap(alpha=1).alpha, gap(alpha=1).alpha_from) == (1, "given")


def test_differing_classes_and_spellings(gap, tmp_path):
    site = made.farm(tmp_path / "site", {"RUST": "rust", "sain": "healthy", "smut": "smut", "misc": "smut"})
    (tmp_path / "labels.toml").write_text("ignore = ['misc']\n[labels]\nhealthy = ['sain']\n")
    found = gap(test=site, labels=tmp_path / "labels.toml")
    outlooks = {each.name.lower(): each.outlook for each in found.by_class}
    assert outlooks == {"smut": "untrained", "healthy": "clear", "rust": "clear"}
    at = found.classes.index
    assert found.distance[at("smut")] == (None,) * 4
    assert [row[at("mildew")] for row in found.similarity] == [None] * 4
    assert sum(row[at("smut")] or 0 for row in found.similarity) == pytest.approx(1)


def test_copies_count_once_and_those_on_both_sides_are_reported(gap, places, tmp_path):
    site = shutil.copytree(places / "field", tmp_path / "field")
    for number in range(5):
        shutil.copy(site / "rust/0.png", site / f"rust/copy{number}.png")
    np.testing.assert_allclose(gap(test=site).distance, gap().distance, atol=1e-6)
    Image.open(places / "lab/rust/0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(site / "rust/m.png")
    found = gap(test=site)
    assert (found.shared_photographs, found.problems[0].paths) == (1, (str(site / "rust/m.png"),))


def test_a_folder_with_splits_can_be_both_sides(gap, places, tmp_path):
    shutil.copytree(places / "lab", tmp_path / "set/train")
    shutil.copytree(places / "field", tmp_path / "set/test")
    found = gap(tmp_path / "set", tmp_path / "set")
    assert found.test == "set (test)"
    np.testing.assert_allclose(found.distance, gap().distance, atol=1e-6)


def test_several_farms_pool_and_get_a_matrix(gap, places, tmp_path):
    twin, apart = made.farm(tmp_path / "twin", ["rust"]), made.farm(tmp_path / "apart", ["smut"])
    found = gap([places / "lab", twin, apart])
    assert found.farms.names == ("lab", "twin", "apart", "field")
    _, (to_lab, _, to_apart, to_field), *_ = found.farms.distance
    assert (to_apart, to_field > 2 * to_lab) == (None, True)
    assert found.by_class[0].training_photographs == 16


def test_thin_and_unrelated_sides_are_pointed_out(gap, tmp_path):
    found = gap(
        made.farm(tmp_path / "a", ["rust"]), made.farm(tmp_path / "b", ["smut"], 2), out=tmp_path / "o"
    )
    assert kinds(found) == ["no_common_class", "one_class", "thin_class"]
    assert found.mean_distance is None


def test_r_beats_both_guesses_when_the_classifier_errs_as_foretold(gap, classifier):
    found = gap(classifier=classifier)
    judged, at = found.classifier, found.classes.index
    assert judged.confusion[at("rust")][at("mildew")] == 1
    assert (judged.uniform, judged.identity) == pytest.approx((3**-0.5, 2 / 3))
    assert judged.r > 0.9
    assert (judged.independent, found.problems) == (True, ())


def test_a_classifier_on_the_distances_own_features_is_marked(gap, classifier):
    found = gap(classifier=classifier, encoder=classifier)
    assert (found.classifier.independent, kinds(found)) == (False, ["not_independent"])


@pytest.mark.parametrize(
    ("classes", "independent"),
    [({"Rust": "rust", "smut": "smut"}, False), ({"scab": "rust", "smut": "smut"}, True)],
)
def test_a_tuned_encoder_is_used_and_marked_if_it_learnt_the_classifiers_classes(
    classes, independent, gap, classifier, tiny_encoder, tmp_path
):
    farm, recipe = made.farm(tmp_path / "farm", classes), {"train": "all", "start": "scratch"}
    leafcoop.train(farm, out=tmp_path / "m", encoder=tiny_encoder, method="pooled", rounds=2, recipe=recipe)
    found = gap(encoder=tmp_path / "m", classifier=classifier)
    assert found.classifier.independent == independent
    assert not np.allclose(found.distance, gap().distance, atol=1e-5)


def test_a_classifier_with_other_classes_chooses_among_the_common_ones(gap, classifier, tmp_path):
    found = gap(made.farm(tmp_path / "few", ["healthy", "rust", "smut"]), classifier=classifier)
    assert kinds(found) == ["classifier_classes"]
    assert found.classifier.confusion[found.classes.index("mildew")][found.classes.index("mildew")] == 0
    with pytest.raises(LeafcoopError, match="knows none of the training classes"):
        gap(made.farm(tmp_path / "none", ["smut"]), classifier=classifier)


def test_a_labels_file_may_rename_the_classifiers_classes(gap, classifier, tmp_path):
    (tmp_path / "labels.toml").write_text("[labels]\nrouille = ['rust']\n")
    found = gap(classifier=classifier, labels=tmp_path / "labels.toml")
    assert found.classifier.r == pytest.approx(gap(classifier=classifier).classifier.r)


def test_json_is_alone_on_standard_output_and_is_saved_with_the_page(
    command, places, classifier, tiny_encoder, tmp_path
):
    flags = ["--encoder", tiny_encoder, "--classifier", classifier, "--out", tmp_path, "--json"]
    code, printed, _ = command("gap", places / "lab", places / "field", *flags)
    found = json.loads(printed)
    assert (code, found) == (0, json.loads((tmp_path / "gap.json").read_bytes()))
    rust, mildew = map(found["classes"].index, ("rust", "mildew"))
    assert found["distance"][mildew][rust] < found["distance"][rust][mildew]
    np.testing.assert_allclose(np.sum(found["similarity"], axis=0), 1)
    page = (tmp_path / "gap.html").read_text(encoding="utf-8")
    assert f'title="rust / mildew">{found["similarity"][mildew][rust]:.2f}<' in page
    assert f"R = {found['classifier']['r']:.3f}<" in page


def test_names_stay_text(command, places, classifier, tiny_encoder, tmp_path):
    name = '<img src=x onerror="a"> {0} [red]'
    site = made.farm(tmp_path / "<b>site", {name: "smut", "rust": "rust"})
    flags = ["--encoder", tiny_encoder, "--classifier", classifier, "--out", tmp_path / "out"]
    code, printed, _ = command("gap", places / "lab", places / "field", site, *flags)
    assert code == 0
    assert all(
        each in printed for each in (f"{name} is not among", "Distance between farms", "uniform guess")
    )
    page = (tmp_path / "out/gap.html").read_text(encoding="utf-8")
    assert "&lt;img" in page
    assert not any(each in page for each in ("<img", "<b>site", "<script", "://"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lab", "missing"], "missing"),
        (["lab", "field", "--alpha", "nan"], "--alpha nan"),
        (["lab", "field", "--alpha", "-1"], "--alpha -1"),
        (["lab", "field", "--out", "lab/rust/0.png"], "is a file"),
        (["lab", "field", "--classifier", "lab"], "has no model.json"),
    ],
)
def test_bad_input_exits_2(arguments, cause, command, places, tiny_encoder, monkeypatch):
    monkeypatch.chdir(places)
    code, printed, told = command("gap", *arguments, "--encoder", tiny_encoder)
    assert (code, printed, cause in told) == (2, "", True)


def test_a_site_with_no_readable_photo_is_named(gap, tmp_path):
    (tmp_path / "site/rust").mkdir(parents=True)
    (tmp_path / "site/rust/a.jpg").write_bytes(b"not a photo")
    with pytest.raises(LeafcoopError, match="No photo of site"):
        gap(test=tmp_path / "site")
