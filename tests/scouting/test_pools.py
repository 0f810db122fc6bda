import numpy as np
import pytest

from leafcoop.scouting.pools import AreaTerms, Pool, Survey, as_pools, choose_pools, pools_by_week

WEEK = 105_680


def pooled(areas, **fewest):
    terms = {
        n: AreaTerms(area=area, fewest=fewest.get(n, 3), earlier=())
        for n, area in zip("abcdefgh", areas, strict=False)
    }
    return ["".join(pool.farms) for pool in choose_pools(terms, [WEEK])]


def test_areas_with_too_few_farms_are_merged():
    assert pooled("NnNSSS") == ["abc", "def"]
    assert pooled("NNNSSE") == ["abc", "def"]
    assert pooled("NNNNSSSE") == ["abcd", "efgh"]
    assert pooled("NNNSSS", a=4) == ["abcdef"]
    assert pooled("NNNS", d=5) == ["abc"]
    assert pooled("NN") == []


def test_however_farms_come_go_and_move_a_week_has_one_pool_for_each():
    random = np.random.default_rng(0)
    for _ in range(20):
        history = {name: {} for name in "abcdefghij"}
        for run in range(6):
            weeks = range(WEEK + run, WEEK + run + 4)
            terms = {
                name: AreaTerms(
                    area=random.choice(["N", "S", "E"]),
                    fewest=random.integers(3, 5),
                    earlier=as_pools(own.items()),
                )
                for name, own in history.items()
                if random.random() < 0.85
            }
            survey = Survey(model="0" * 16, first=weeks[0], last=weeks[-1], pools=choose_pools(terms, weeks))
            for name, own in history.items():
                now = pools_by_week(survey.pools, name)
                assert (weeks[-1] in now) == (name in terms) or len(terms) < 4
                for week, farms in now.items():
                    assert own.setdefault(week, farms) == farms and len(farms) >= terms[name].fewest


def test_a_farm_cannot_be_in_two_pools_in_one_week():
    pools = [Pool(farms=tuple(farms), weeks=(WEEK,)) for farms in ("abc", "cde")]
    with pytest.raises(ValueError, match="two pools"):
        Survey(model="0" * 16, first=WEEK, last=WEEK, pools=pools)
