import re

import numpy as np
import pytest
from made_findings import changed, elements, markup, scored, text, two_farms

from leafcoop.errors import Problem
from leafcoop.report.page import render


@pytest.fixture(scope="module")
def findings():
    return two_farms()


def test_the_three_models_are_compared_with_intervals(findings):
    gain = text(findings, "gain")
    assert "alone 72.0% (66–78) shared 80.0% (74–85) personal 90.8% (86–94)" in gain
    assert "The saved model is the shared one. Over all member farms it scores 8.0 points above" in gain
    assert "above alone (which may be chance)" in gain
    assert "from the saved one, score 18.8 points above alone." in gain
    assert "1 of 2 farms gains" in gain
    assert "higher while knowing fewer" in gain
    assert 'style="width:90.8%"' in markup(findings, "gain")


def test_a_loss_is_called_a_loss(findings):
    worse = changed(findings, alone=findings.personal, personal=findings.alone)
    assert "score 18.8 points below alone" in text(worse, "gain")


def test_each_farm_has_its_scores_and_the_classes_it_gains(findings):
    summary, north, south = re.split("north|south", text(findings, "farms"))
    assert "clearly above alone at 1 farm and clearly below at 0. At 1 the difference may be" in summary
    assert "The saved, shared model is 16.7 points above alone. Personal" in south
    assert re.findall(r"(\w+) ([\d.]+)%", north) == [
        ("alone", "90.0"),
        ("shared", "85.0"),
        ("personal", "92.0"),
        ("out", "60.0"),
    ]
    assert "Gains 1 class: tungro." in north
    assert "Left out is on the 200 files" in south


def test_left_out_is_compared_with_membership_on_the_same_files(findings):
    members = text(findings, "members")
    assert "member farms only" in members
    # South's tungro is in neither figure: (170 + 170) / 400 against (120 + 80) / 400.
    assert "85.0% right with the farm included, and 50.0% with the farm left out" in members
    assert "40.0% at the worst farm left out, south 60.0% at the best" in members


def test_the_details_show_the_tally(findings):
    assert re.search(r"tungro 100 85.7% \S+ 60.0% \S+ 70.6%", text(findings, "classes"))
    assert re.search(r"macro, shared 81.4% \S+ 76.7%", text(findings, "classes"))
    assert re.search(r"weighted, shared 80.5% \S+ 80.0%", text(findings, "classes"))
    assert "blast 160 30 10 healthy 20 180 tungro 40 60" in text(findings, "confusion")
    assert "shared 12.5% 3.0 points" in text(findings, "confidence")
    assert "500 files hold 243 photographs" in text(findings, "copies")
    assert "north 200 100 7" in text(findings, "copies")
    assert "3.5 MB in all. Farm Sent north 1.5 MB" in text(findings, "sent")
    assert re.search("5 folds by photograph.*slightly optimistic", text(findings, "method"))


def test_one_mistake_is_not_rounded_to_perfect(findings):
    nearly = changed(findings, shared=scored([[9000, 1, 0], [0, 9000, 0], [0, 0, 9000]]))
    assert "shared 99.9% (99–100)" in text(nearly, "gain")


def test_files_without_a_diagnosis_are_accounted_for(findings):
    some = changed(findings, shared=scored(np.eye(3) * 10, undiagnosed=4))
    assert "4 files got no diagnosis" in text(some, "confusion")
    assert "no diagnosis" not in text(findings, "confusion")


def test_pooled_admits_that_photos_were_handed_over(findings):
    pooled = text(changed(findings, method="pooled", photos_handed_over=500), "sent")
    assert "handed over 500 photos" in pooled
    assert "No photo" not in pooled


def test_alone_claims_no_gain(findings):
    apart = {"shared": None, "personal": None}
    farm = changed(findings.farms["north"], **apart, left_out=None, classes_gained=(), bytes_sent=0)
    for count in (1, 30):
        alone = changed(findings, **apart, method="alone", farms={f"f{at}": farm for at in range(count)})
        assert "cannot show a gain" in text(alone, "gain")
        assert "90.0%" in text(alone, "farms")
        assert "no score with a farm left out" in text(alone, "members")
        assert not re.search("shared|personal", render(alone).split("</style>")[1], re.I)


def test_one_farm_claims_no_gain(findings):
    one = changed(findings, photos=300, farms={"south": changed(findings.farms["south"], left_out=None)})
    assert "Only one farm took part" in text(one, "gain")


def test_a_farm_with_one_class_is_told_that_alone_means_nothing(findings):
    farms = {"north": changed(findings.farms["north"], classes=("blast",))}
    assert "its score says nothing" in text(changed(findings, farms=farms), "farms")


@pytest.mark.parametrize("known", [(), ("north",)])
def test_a_report_from_sums_shows_only_what_it_has(findings, known):
    hub = changed(findings, alone=None, personal=None, farms={name: findings.farms[name] for name in known})
    page = render(hub)
    assert "shared 80.0%" in text(hub, "gain")
    assert ('id="farms"' in page) == bool(known)
    assert not re.search("Only one farm|1 farm ·|0 farms|None|Also at another farm", page)


def test_a_thousand_farms_are_all_listed_in_a_small_page(findings):
    many = changed(findings, farms={f"farm {at}": findings.farms["north"] for at in range(1000)})
    assert re.search(r"farm 999 200 2 90.0% \S+ 85.0% \S+ 92.0% \S+ 60.0% \S+ tungro", text(many, "farms"))
    assert len(render(many)) < 1_000_000


@pytest.mark.parametrize(("count", "cells"), [(27, 27 * 27), (51, 0)])
def test_many_classes_list_the_commonest_confusions(findings, count, cells):
    classes = tuple(f"c{at}" for at in range(count))
    confusion = np.eye(count) * 30
    confusion[1, 2], confusion[20, 3] = 2, 10
    many = changed(findings, classes=classes, shared=scored(confusion, classes))
    assert "c20 c3 10 25.0% c1 c2 2" in text(many, "confusion")
    assert markup(many, "confusion").split("<h3>")[0].count("<td") == cells


def test_long_lists_of_problems_and_paths_are_capped_with_a_count(findings):
    broken = Problem("broken", "Cannot be read.", tuple(f"{at}.jpg" for at in range(1200)))
    problems = text(changed(findings, problems=(broken, *[Problem("odd", "Odd.")] * 119)), "problems")
    assert "Cannot be read. 1,200 paths 0.jpg" in problems
    assert "49.jpg and 1,150 more" in problems
    assert "Odd. and 20 more" in problems
    assert 'id="problems"' not in render(findings)


@pytest.mark.parametrize("farms", [1, 30])
def test_names_stay_text_and_the_page_loads_nothing(farms):
    name = '"><script src="x">{{ 1 }}</script>\udcff'
    base = two_farms(("items", "get", "class"))
    odd = changed(
        base,
        encoder=name,
        classes=(name, "items", "get"),
        shared=scored(np.ones((3, 3)), (name, "items", "get")),
        farms={f"{name}{at}": changed(base.farms["north"], classes_gained=(name,)) for at in range(farms)},
        problems=(Problem("odd", name, (name,)),),
    )
    page = render(odd).encode().decode()
    assert '"><script src="x">{{ 1 }}</script>' in text(odd, "farms")
    found = elements(page)
    assert not {tag for tag, _ in found} & {"script", "link", "img", "iframe"}
    assert not any("src" in each or each.get("href", "#")[0] != "#" for _, each in found)
    assert not re.search(r"url\(|@import", page)
    (policy,) = (each["content"] for _, each in found if each.get("http-equiv") == "Content-Security-Policy")
    assert policy.startswith("default-src 'none';")
