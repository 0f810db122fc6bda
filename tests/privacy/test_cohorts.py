"""Changes of membership without noise, against what linear algebra can get out of the totals."""

from dataclasses import replace

import numpy as np
import pytest

from leafcoop.privacy.cohort_history import CohortHistory, EarlierSum, check_beside_sites
from leafcoop.privacy.cohorts import Membership, Terms, refined
from leafcoop.privacy.config import PrivacyLimits
from leafcoop.privacy.ledger import Entry, Ledger
from leafcoop.privacy.secure_aggregation import Refused

WAITS, ACCEPTS = Terms(), Terms(on_change="accept", if_gone="accept")


class Farms:
    """Each checks a sum by its own history alone."""

    def __init__(self, terms):
        self.terms, self.sums = terms, []

    def history(self, name):
        own = [each for each in self.sums if name in each.summed]
        return CohortHistory(own, own[-1].summed if own else frozenset())

    def add(self, cohort, groups=None, gone=(), released=()):
        known = refined((), [each.membership.exact(each.summed) for each in self.sums])
        terms = {name: self.terms[name] for name in cohort}
        membership = Membership(terms=terms, groups=known if groups is None else groups, gone=tuple(gone))
        for name in cohort:
            self.history(name).check(str(len(self.sums)), membership, released, cohort, 3)
        self.sums.append(EarlierSum(str(len(self.sums)), frozenset(cohort), membership))

    def exposed(self):
        names = sorted(self.terms)
        rows = np.array(
            [[name in each.membership.exact(each.summed) for name in names] for each in self.sums], float
        )
        return {
            name
            for name, share in zip(names, np.diag(np.linalg.pinv(rows) @ rows), strict=True)
            if share > 0.999
        }


@pytest.mark.parametrize("seed", range(30))
def test_no_cohorts_or_false_groups_expose_a_farm_that_waits(seed):
    random, names = np.random.default_rng(seed), list("abcdefghi")
    kinds = [WAITS, WAITS, ACCEPTS, Terms(on_change="noise", epsilon=4)]
    farms = Farms({name: kinds[random.integers(2 + seed % 3)] for name in names})
    for _ in range(300):
        cohort = random.choice(names, random.integers(3, 10), replace=False).tolist()
        lie = refined(
            (), [random.choice(names, random.integers(9)).tolist() for _ in range(random.integers(4))]
        )
        true = refined((), [each.membership.exact(each.summed) for each in farms.sums])
        try:
            farms.add(cohort, [true, lie, refined(true, lie)][random.integers(3)])
        except Refused:
            continue
        assert all(farms.terms[name] == ACCEPTS for name in farms.exposed())
    assert farms.sums


def founded(**others):
    farms = Farms(dict.fromkeys("abcdwxyz", WAITS) | others)
    farms.add("abcd")
    return farms


def test_a_newcomer_joins_by_consent_by_noise_or_with_two_more():
    with pytest.raises(Refused, match="x, y did not agree"):
        founded().add("abcdxy")
    founded().add("abcdxyz")
    noisy, accepting = founded(x=Terms(on_change="noise", epsilon=4)), founded(x=ACCEPTS)
    for farms in (noisy, accepting):
        farms.add("abcdx")
    assert (noisy.exposed(), accepting.exposed()) == (set(), {"x"})


def test_a_farm_is_dropped_only_on_the_terms_of_its_last_sum():
    farms = founded(d=Terms(if_gone="accept"))
    farms.terms["c"] = ACCEPTS  # since that sum
    for cohort, gone in [("abc", ""), ("abd", "c")]:
        with pytest.raises(Refused, match="did not agree"):
            farms.add(cohort, gone=gone)
    farms.add("abc", gone="d")
    founded().add("abc", released="d")


def test_the_last_of_a_group_is_not_exposed_by_those_that_accept():
    farms = founded(b=ACCEPTS, c=ACCEPTS, d=ACCEPTS, x=ACCEPTS, y=ACCEPTS)
    farms.add("abxy")
    with pytest.raises(Refused, match="and a did not agree"):
        farms.add("axy")


def test_two_federations_cannot_be_joined_to_single_a_farm_out():
    farms = founded()
    farms.add("wxy")
    with pytest.raises(Refused, match="leaves out an earlier sum"):
        farms.add("abcdwxyz", groups=(tuple("abcd"),))


def test_farms_that_add_noise_hide_nobody():
    with pytest.raises(Refused, match="Only 2 of the farms send exact sums"):
        Farms({"a": WAITS, "b": WAITS, "c": Terms(on_change="noise", epsilon=4)}).add("abc")


@pytest.mark.parametrize(
    ("policy", "choices"),
    [
        ({}, ("wait", "wait", 2)),
        ({"allow_changed_cohort": True}, ("accept", "accept", 2)),
        ({"min_cohort": 3}, ("wait", "wait", 3)),
        ({"colluders": 2, "if_gone": "accept"}, ("wait", "accept", 4)),
    ],
)
def test_a_policy_that_never_chose_agrees_to_nothing_new(policy, choices):
    terms = PrivacyLimits(**policy).terms(noised=False)
    assert (terms.on_change, terms.if_gone, terms.remains_with) == choices
    assert terms.are_met_by(terms)
    assert terms.are_met_by(ACCEPTS) == (terms.on_change == "accept")


def test_a_test_site_hides_nobody():
    groups = (tuple("abc"), tuple("tw"))
    with pytest.raises(Refused, match="those of w"):
        check_beside_sites(groups, "t", {"t": ACCEPTS, "w": WAITS})
    check_beside_sites(groups, "a", dict.fromkeys("abctw", WAITS))


def test_a_run_cannot_be_given_terms_afterwards(tmp_path):
    (ledger := Ledger(tmp_path / "ledger", PrivacyLimits())).create()
    entry = Entry(id=b"1", run="run", round="first", unit=None, cost=0, run_cost=0, invited=frozenset("abc"))
    ledger.release(entry, bytes)
    later = replace(ledger, membership=Membership(terms=dict.fromkeys("abc", ACCEPTS)))
    with pytest.raises(Refused, match="began with other farms or terms"):
        later.check(replace(entry, id=b"2"))
