import re

import numpy as np

from leafcoop.domain_gap.findings import agreement, describe
from leafcoop.domain_gap.page import render
from leafcoop.errors import Problem

NAMES = ["blast", "smut", "tungro"]
DISTANCES = np.array([[1, 9, 3], [9, 1, 2], [np.nan] * 3])
"""Training lacks tungro, which is nearest to smut."""


def gap(tested=(30, 12, 5), confusion=None, **others):
    if confusion:
        shares = np.pad(np.array(confusion, float), [(0, 0), (0, 1)], constant_values=np.nan)
        others["classifier"] = agreement(NAMES, DISTANCES, shares, 1, independent=False)
    counts, named = (np.full(3, 40), np.array(tested)), {"training": ["lab"], "test": "west", "encoder": ""}
    return describe(NAMES, DISTANCES, counts, 1, {}, alpha_from="given", **named, **others)


def opening(found):
    page = render(found).split("<main>")[1].split("</section>")[0]
    return " ".join(re.sub("<.*?>", "", page).split())


def test_it_says_how_many_photos_to_collect_and_to_adapt():
    found = gap()
    assert [(each.name, each.to_collect) for each in found.by_class] == [
        ("tungro", 15),
        ("blast", 0),
        ("smut", 8),
    ]
    assert re.search(
        r"label 23 more photos at west.*tungro \(15\); smut \(8\)\..*leafcoop adapt", opening(found)
    )
    assert not re.search("α|similarity|distance|`", opening(found))
    assert "Collect" not in opening(gap((20, 20, 20)))


def test_a_guess_is_worded_as_one_and_gives_way_to_a_models_real_mistakes():
    assert gap().advice[0].endswith("It may be taken for smut, which it looks most like.")
    tested = gap(confusion=[[0.4, 0.6], [0, 1], [0.9, 0.1]])
    assert tested.advice[0].endswith("diagnosed. The model that was tested took 90 in 100 for blast.")
    assert re.fullmatch("blast .* got 40 in 100 right, and took 60 in 100 for smut.", tested.advice[1])


def test_a_useless_forecast_is_said_first_even_where_r_is_inflated():
    useless = gap(confusion=[[0, 1], [1, 0], [1, 0]])
    assert re.match("What to do Read this first Go by the model.*says nothing useful", opening(useless))
    assert re.search("says nothing useful about this classifier. *†", render(useless).replace("\n", ""))
    assert "nothing useful" not in render(gap(confusion=[[1, 0], [0, 1], [0.3, 0.7]]))


def test_photos_on_both_sides_come_before_the_advice():
    said = opening(gap(problems=[Problem("shared_photographs", "`leafcoop audit` lists the copies.")]))
    assert said.index("sides. leafcoop audit lists") < said.index("Collect")
