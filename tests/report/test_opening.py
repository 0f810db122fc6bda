"""What a report and the terminal say first."""

import math
import re
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from made_findings import CLASSES, changed, elements, markup, scored, text, two_farms

from leafcoop.cli import printing
from leafcoop.config import Noise
from leafcoop.data.labels import likely_same
from leafcoop.errors import Problem
from leafcoop.model.mask_scores import mask_scores, pixel_confusion_shapes
from leafcoop.model.provenance import Provenance
from leafcoop.model.scores import Advice
from leafcoop.model.verdict import verdict_of
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.statement import privacy_statement
from leafcoop.report.charts import charts_of
from leafcoop.report.findings import NEAR_CHANCE, SWAMPED, Estimate, Point
from leafcoop.report.page import render
from leafcoop.report.protection import protection_of
from leafcoop.report.review import LeftOut, Review

LOCAL = two_farms()
NORTH, SOUTH = LOCAL.farms.values()
LOCAL = changed(
    LOCAL,
    provenance=Provenance(run="run-7", date=datetime(2026, 5, 3, tzinfo=UTC), members=()),
    farms={
        "north": changed(NORTH, advice=Advice(use="personal", why=""), photographs_also_elsewhere=0),
        "south": changed(SOUTH, advice=Advice(use="shared", why=""), photographs_also_elsewhere=0),
    },
)
NO_FARMS = {"alone": None, "personal": None, "farms": {}}


def with_noise(epsilon, unit="photo"):
    noise = Noise(epsilon=epsilon, unit=unit)
    return privacy_statement(PrivacyConfig(masked=False, quorum=2, one_computer=True, noise=noise), 2)


def of_masks(classes=("background", "leaf", "lesion", "rust"), **fields):
    """No photo shows the last class."""
    counts = {name: np.zeros(shape) for name, shape in pixel_confusion_shapes(4).items()}
    counts["confusion"][:3, :3] = [[100, 0, 0], [0, 88, 2], [0, 4, 6]]
    counts |= {"photos": [60], "severity_photos": [60], "severity_error": [1.2]}
    masks = mask_scores(counts, classes)
    return changed(LOCAL, **NO_FARMS, task="masks", classes=classes, shared=None, masks=masks, **fields)


def every_kind():
    left_out = LeftOut(farms=2, photos=400, included=0.85, excluded=0.5)
    review = Review(is_compared=True, verdict=verdict_of(np.array([[10, 40], [5, 45]])), left_out=left_out)
    private = changed(LOCAL, **NO_FARMS, shared=None, photos=None, photographs=None, privacy=with_noise(4))
    own = changed(LOCAL, **NO_FARMS | {"farms": {"north": LOCAL.farms["north"]}}, own_report_of="north")
    return {
        "local": LOCAL,
        "hub": changed(LOCAL, **NO_FARMS, blind=True, review=review),
        "own": own,
        "own under noise": changed(
            own,
            privacy=private.privacy,
            shared=None,
            farms={"north": changed(own.farms["north"], shared=None)},
        ),
        "private": changed(private, estimate=Estimate(accuracy=0.6, interval=(0.55, 0.65))),
        "swamped": changed(private, warnings=(Problem(SWAMPED, "At ε = 4 the noise has swamped it."),)),
        "masks": of_masks(),
        "private masks": changed(private, task="masks"),
    }


@pytest.fixture(scope="module")
def kinds():
    return every_kind()


def printed(findings, capsys):
    printing.training(SimpleNamespace(findings=findings, report="report.html"))
    return capsys.readouterr().out


def test_every_report_is_named_and_dated_opens_without_jargon_and_links_only_to_its_own_parts(kinds):
    for kind, findings in kinds.items():
        page = render(findings, "spring")
        assert re.search("<b>spring</b>, trained on 3 May 2026.*run-7", page), kind
        found = [attributes for _, attributes in elements(page)]
        assert re.search('<section id="(.*?)"', page)[1] == "next", kind
        assert not re.search("ε|IoU|held-out|interval|differential|recall", text(findings, "next")), kind
        links = {each["href"] for each in found if "href" in each}
        assert "#privacy" in links and links <= {f"#{each.get('id')}" for each in found}, kind


def test_the_verdict_is_on_the_saved_model_and_each_farm_is_told_which_to_use():
    opening = text(LOCAL, "next")
    assert "Read this first" not in opening
    assert "The saved model names the right class for about 80 in 100 new photographs" in opening
    assert "It does worst at south, with 77." in opening
    assert "Use the shared model at south." in opening
    assert re.search(
        r"Use the personal model at north\..*92 at north \(shared: 85\).*leafcoop adapt", opening
    )
    assert "Collect more photos of tungro." in opening
    assert "40 in 100 right at the worst, south" in opening


def test_a_farm_is_told_of_its_own_scores_and_a_hub_whether_to_publish(kinds):
    own, hub = text(kinds["own"], "next"), text(kinds["hub"], "next")
    assert "85 in 100 new photographs at this farm" in own and "folder “personal”" in own
    assert hub.index("photos were not compared") < hub.index("Publish this model. The candidate is better")
    assert "50 in 100 right there on average. The worst farm may be far below" in hub


def test_under_noise_a_farms_own_head_is_not_passed_off_as_the_saved_model(kinds):
    estimated = changed(kinds["own under noise"], estimate=kinds["private"].estimate)
    assert "saved model names the right class for about 60 in 100" in text(estimated, "next")


def test_an_unfit_model_is_not_recommended():
    unfit = changed(LOCAL, warnings=(Problem(NEAR_CHANCE, "Little better than guessing."),))
    assert text(unfit, "next").startswith("What to do Read this first This model is not fit for use.")
    assert "Use the shared" not in render(unfit)


def test_farms_that_share_photographs_are_named_first_but_not_for_a_stray_copy():
    def sharing(count):
        farms = {name: changed(farm, photographs_also_elsewhere=count) for name, farm in LOCAL.farms.items()}
        return text(changed(LOCAL, farms=farms), "next")

    assert re.search("first Find out why.* 90 of north's 100 and 90 of south's 150", sharing(90))
    assert "same photographs" not in sharing(2)


def test_a_clash_of_spellings_comes_first_and_is_no_gain():
    clash = likely_same({"north": {"blast"}, "south": {"LeafBlast"}})
    north = changed(LOCAL.farms["north"], classes_gained=("LeafBlast", "smut", "Leaf smut"))
    found = changed(LOCAL, problems=tuple(clash), farms={**LOCAL.farms, "north": north})
    opening = text(found, "next")
    assert opening.startswith("What to do Read this first Agree on the names of the classes.")
    assert 'blast = ["LeafBlast"]' in opening and "Collect more" not in opening
    assert re.search("Gains 1 class: smut. Not counted.*: LeafBlast, Leaf smut.", text(found, "farms"))
    assert 'id="problems"' not in render(found)


def test_a_private_report_says_what_can_be_learnt_what_noise_costs_and_the_cure(kinds):
    opening = text(kinds["private"], "next")
    assert "about 60 in 100" in opening and "among 3 classes would get 33" in opening
    assert all(words in opening for words in ("noise costs accuracy", "is moderate", "at most 68 times"))
    assert re.search(
        "not fit for use.*swamped.*more photos.*higher --epsilon", text(kinds["swamped"], "next")
    )
    by_farm = changed(kinds["swamped"], privacy=with_noise(4, "farm"))
    assert "more farms, or hide single photos" in text(by_farm, "next")


@pytest.mark.parametrize(("epsilon", "strength"), [(1, "strong"), (4, "moderate"), (8, "weak")])
def test_the_bound_on_guessing_is_the_accountants_delta_at_epsilon_zero(epsilon, strength):
    """That δ is the total variation distance, and the best guess is right (1 + δ) / 2 of the time."""
    from dp_accounting import get_sigma_gaussian
    from dp_accounting.pld.privacy_loss_mechanism import GaussianPrivacyLoss

    distance = GaussianPrivacyLoss(get_sigma_gaussian(epsilon, 1e-5)).get_delta_for_epsilon(0)
    protection = protection_of(with_noise(epsilon))
    assert (protection.right_guesses, protection.strength) == (math.ceil(50 * (1 + distance)), strength)


def test_training_in_rounds_shows_the_count_that_was_scored(capsys):
    few = scored([[4, 0, 0], [2, 6, 0], [0, 0, 0]])
    north = changed(NORTH, photos=60, alone=few, shared=few, personal=few, left_out=None)
    found = changed(LOCAL, photos=60, in_rounds=True, shared=few, farms={"north": north})
    assert "60 files, 12 scored" in text(found, "farms")
    assert "Only 6 photographs could be scored" in text(found, "next")
    assert re.search(r"files +scored +alone.*\nnorth +60 +12 ", printed(found, capsys))


@pytest.mark.parametrize(("loss", "top"), [(0.0213, "0.025"), (0.5, "0.5"), (731, "800"), (0, "1")])
def test_axes_start_at_zero_even_for_a_flat_curve(loss, top):
    curve = (Point(round="update 1", loss=loss, accuracy=0.725),) * 2
    accuracy, losses = charts_of(changed(LOCAL, curve=curve))
    assert [label for _, label in accuracy.ticks] == ["0%", "25%", "50%", "75%", "100%"]
    assert accuracy.points.endswith("390.0,48.5")
    assert (losses.ticks[0], losses.ticks[-1]) == ((150, "0"), (10, top))


def test_masks_lead_with_the_lesion_and_give_the_error_beside_the_mean_severity(capsys):
    found = of_masks()
    assert "agree on 50.0% of the area that either marks as lesion" in text(found, "next")
    assert "50.0% overlap for lesion 2.0 points mean error in severity, where the mean severity is 10.0%" in (
        text(found, "overlap")
    )
    said = printed(found, capsys)
    assert re.search("3 classes.*scored +lesion +leaf.*mean severity is 10.0%", said, re.S)


def test_unnamed_colours_are_said_to_cost_the_severity(capsys):
    unnamed = ("background", "colour 00b000", "colour ff0000", "colour 0000ff")
    found = of_masks(unnamed, problems=(Problem("unnamed_classes", "No file names them."),))
    assert re.search("first Name the classes of the masks.*no severity", text(found, "next"))
    assert "There is no severity" in text(found, "overlap") and "There is no severity" in printed(
        found, capsys
    )


def test_quoted_commands_are_set_as_code_and_other_backticks_stay():
    found = changed(LOCAL, problems=(Problem("odd", "Run `leafcoop audit <a>` on `b`."),))
    assert "Run <code>leafcoop audit &lt;a&gt;</code> on `b`." in markup(found, "problems")


def test_the_terminal_has_no_empty_column_and_counts_only_classes_with_photos(kinds, capsys):
    assert re.search(r"\nfarm +files +shared\nall +500 +80.0%\n", printed(kinds["hub"], capsys))
    described = changed(kinds["hub"], classes=(*CLASSES, "smut"), described_only=("smut",))
    assert printed(described, capsys).startswith("Trained on 500 files, 243 photographs, 3 classes.")
    assert printed(kinds["private"], capsys).startswith("Trained on 3 listed classes.")
