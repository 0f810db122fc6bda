"""Secure aggregation above 50 farms, where each deals only with its neighbours."""

import itertools
import os

import made
import numpy as np
import pytest
from made_sums import Trial, flipped, public_keys
from scipy.sparse.csgraph import connected_components
from scipy.stats import hypergeom

from leafcoop.config import TrainConfig
from leafcoop.federation.plan import plan_for, privacy_for
from leafcoop.federation.schedule import build_schedule
from leafcoop.federation.simulation import InProcessAggregator
from leafcoop.privacy.secure_aggregation import STAGES, Aborted, Refused, Session, merkle, prime_field
from leafcoop.privacy.secure_aggregation.neighbours import Ring, thresholds

NAMES = [f"farm {number}" for number in range(53)]


def trial():
    return Trial(NAMES, threshold=27, bits=48)


def test_a_tenth_may_drop_out_side_by_side_over_all_stages():
    run = trial()
    gone = Ring(run.session).order[:5]
    run.until("done", **{stage: [name] for stage, name in zip(STAGES, gone, strict=True)})
    assert run.has_sum_of(set(NAMES) - set(gone[:3]))


def test_more_neighbours_than_that_abort_the_sum():
    run = trial()
    ring = Ring(run.session)
    with pytest.raises(Aborted, match="neighbouring"):
        run.until("done", upload=ring.order[: ring.limits.missing + 1])


def test_a_farm_refuses_survivors_that_could_be_split():
    run = trial().until("confirm")
    ring = Ring(run.session)
    across_the_end = [*ring.order[-3:], *ring.order[: ring.limits.missing - 2]]
    with pytest.raises(Refused, match="could be split"):
        run.answer(ring.order[20], ring.pack(set(NAMES) - set(across_the_end)))


def test_a_farm_that_was_told_other_survivors_reveals_nothing():
    run = trial().until("confirm")
    ring = Ring(run.session)
    deceived, victim = ring.order[30], ring.order[5]
    run.answer(deceived, ring.pack(set(NAMES) - {victim}))
    honest = run.hub._vouched({name: run.answer(name) for name in ring.committee} | {deceived: b""})
    with pytest.raises(Refused, match="signature on the confirm"):
        run.answer(deceived, honest[deceived], "unmask")


def test_no_seed_is_revealed_for_a_neighbour_that_masked_against_fewer_farms():
    run = trial().until("upload")
    ring = Ring(run.session)
    victim, hidden, holder = ring.order[30:33]
    fewer = set(NAMES) - {hidden}
    bits, size = len(ring.pack(fewer)), len(run.messages[victim][len(ring.pack(fewer)) :])
    size //= len(peers := ring.neighbours(victim, NAMES))
    start = bits + size * peers.index(hidden)
    sealed = run.messages[victim][bits:start] + run.messages[victim][start + size :]
    run.hub._received[victim] = run.answer(victim, ring.pack(fewer) + sealed)[-128:-64]
    run.step(without=[victim])
    run.step(without=[victim])
    with pytest.raises(Refused, match=f"sharers message of {victim}"):
        run.answer(holder)


def test_too_few_signatures_or_those_of_another_attempt_are_refused():
    first, second = trial().until("unmask"), trial().until("unmask")
    ring, (one, other) = Ring(first.session), NAMES[:2]
    with pytest.raises(Refused, match="signature on the confirm"):
        second.answer(one, first.messages[one])
    with pytest.raises(Refused, match="vouch"):
        second.answer(other, ring.pack(ring.committee[:1], ring.committee))


@pytest.mark.parametrize("stage", STAGES[1:])
def test_a_message_of_another_length_is_refused(stage):
    run = trial().until(stage)
    for name, change in zip(NAMES, (lambda m: m[:-1], lambda m: m + b"\0", lambda m: b""), strict=False):
        with pytest.raises(Refused, match="bytes"):
            run.answer(name, change(run.messages[name]))


def test_a_farm_with_another_merkle_root_is_in_no_sum():
    run = trial().until("shares")
    with pytest.raises(Refused, match="signature"):
        run.hub.receive(NAMES[0], run.answer(NAMES[0], flipped(run.messages[NAMES[0]], 10)))


@pytest.mark.parametrize(
    ("farms", "colluders"), [(51, 0), (51, 4), (51, 9), (200, 3), (500, 0), (500, 40), (1000, 0)]
)
def test_the_thresholds_meet_their_conditions_by_scipys_tails(farms, colluders):
    limits = thresholds(farms, colluders)

    def most(window, bits):
        tails = hypergeom.sf(np.arange(window + 1), farms, farms // 10, window)
        return int(np.argmax(farms * tails <= 2.0**-bits))

    colluding = max(colluders, most(limits.reach, 40))
    assert most(limits.reach, 20) == limits.missing < limits.reach - colluding
    assert 2 * colluding < limits.shares <= 2 * (limits.reach - limits.missing)
    assert 2 * limits.shares - (2 * limits.reach + 1) > colluders
    assert 2 * limits.signatures - limits.committee > max(colluders, most(limits.committee, 40))
    assert limits.signatures <= limits.committee - most(limits.committee, 20)


def test_neighbours_grow_slowly_and_too_many_colluders_are_refused():
    assert thresholds(1000, 0).reach < 1.25 * thresholds(500, 0).reach < 60
    with pytest.raises(Refused, match="cannot withstand"):
        thresholds(51, 24)


def test_accepted_survivors_stay_connected_without_the_colluders():
    ring, random = Ring(Session(b"", public_keys(NAMES), 27, 1, colluders=6)), np.random.default_rng(0)
    edges = np.array([[peer in ring.holders(name) for peer in ring.order] for name in ring.order])
    reach, missing, accepted = ring.limits.reach, ring.limits.missing, 0
    for _ in range(200):
        runs = [
            (start + np.arange(random.integers(missing + 3))) % 53 for start in random.integers(53, size=2)
        ]
        if ring.is_connected(set(NAMES) - {ring.order[at] for at in itertools.chain(*runs)}):
            colluding = [(each[-1:] + 1 + np.arange(6)) % 53 for each in runs if len(each)]
            honest = np.setdiff1d(np.arange(53), np.concatenate([*runs, *colluding]))
            assert connected_components(edges[np.ix_(honest, honest)])[0] == 1
            accepted += 1
    assert 50 < accepted < 200 and reach > missing + 6


def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not():
    secret = os.urandom(32)
    shares = dict(enumerate(prime_field.split(secret, 3, 5), 1))
    for count in (2, 3, 5):
        for points in itertools.combinations(shares, count):
            assert (prime_field.combine({at: shares[at] for at in points}) == secret) == (count >= 3)


def test_a_merkle_path_holds_only_for_its_own_leaf_and_place():
    leaves = [bytes([number]) for number in range(5)]
    tree = merkle.levels(leaves)
    for place, leaf, other in itertools.product(range(5), leaves, range(5)):
        found = merkle.root(leaf, other, merkle.path(tree, place))
        assert (found == tree[-1][0]) == (leaf == leaves[place] and other == place)


def test_a_run_of_sixty_farms_gives_the_sums_that_it_would_without_masks():
    farms, states = made.dealt(made.examples(300), 60), []
    for masking in (True, False):
        config = TrainConfig(masking=masking)
        schedule = build_schedule(plan_for(config, 3, 12), privacy_for(config, 60, one_computer=True))
        states.append(InProcessAggregator(schedule, farms).collect(0, {}).total)
    for name, total in states[0].items():
        assert total == pytest.approx(states[1][name], abs=1e-4)
