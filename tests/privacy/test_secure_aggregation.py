"""Vectors and dropouts are seeded. Keys come from the OS, so chance bounds are set beyond 1 in 10^9."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from made_sums import ANSWERS, RECORD_SIZES, Trial, flipped, public_keys, signing_key

from leafcoop.privacy.secure_aggregation import (
    MAX_COHORT,
    STAGES,
    Aborted,
    FarmSide,
    Refused,
    Session,
)
from leafcoop.privacy.secure_aggregation.messages import (
    ADVERT_SIZE,
    SEALED_SIZE,
    SIGNATURE_SIZE,
    pieces,
    sign,
)
from leafcoop.privacy.secure_aggregation.primitives import apply_masks, combine, digest, split

# The sum


@pytest.mark.parametrize("names", ["a", "ab", "abc", ["Über", "zed", "Alpha", "farm 10", "farm 9"]])
def test_the_masked_sum_is_the_plain_sum(names):
    trial = Trial(names, threshold=len(names)).until("done")
    assert trial.has_sum_of(names)
    assert trial.messages == {}
    assert all(farm.survivors == set(names) for farm in trial.farms.values())


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("count", [3, 4, 7])
def test_as_many_as_the_threshold_allows_may_drop_out_at_one_stage(count, stage):
    names, threshold = "abcdefg"[:count], count // 2 + 1
    gone = names[::2][: count - threshold]
    trial = Trial(names, threshold).until("done", **{stage: gone})
    assert trial.has_sum_of(names if stage in ("confirm", "unmask") else set(names) - set(gone))


@pytest.mark.parametrize("stage", STAGES)
def test_a_narrow_ring_sends_fewer_bytes_for_the_same_sum(stage):
    trial = Trial(length=1001, bits=48).until("done", **{stage: "b"})
    assert trial.has_sum_of("abcde" if stage in ("confirm", "unmask") else "acde")
    assert len(Trial(length=1001, bits=48).until("upload").answer("a")) == 6 * 1001 + SIGNATURE_SIZE


def test_parties_that_differ_on_the_ring_refuse_each_other():
    with pytest.raises(Refused, match="signature"):
        Trial(bits=48).hub.receive("a", Trial().answer("a"))


@pytest.mark.parametrize("count", [11, 14, 20])
def test_farms_may_drop_out_at_every_stage(count):
    names = [f"farm-{number}" for number in range(count)]
    threshold = count // 2 + 1
    leaving = np.random.default_rng(count).permutation(names).tolist()[: count - threshold]
    gone = {stage: leaving[place :: len(STAGES)] for place, stage in enumerate(STAGES)}
    trial = Trial(names, threshold, length=40_001).until("done", **gone)
    assert trial.has_sum_of(set(names) - {*gone["keys"], *gone["shares"], *gone["upload"]})


@pytest.mark.parametrize("stage", STAGES)
def test_the_hub_aborts_below_the_threshold_and_stays_aborted(stage):
    trial = Trial().until(stage)
    with pytest.raises(Aborted, match=f"Only 2 of 5 farms finished the {stage} stage"):
        trial.step(without="abc")
    assert trial.hub.total is None
    with pytest.raises(Refused, match="over"):
        trial.hub.advance()
    with pytest.raises(Refused, match="over"):
        trial.hub.receive("a", b"")


@pytest.mark.parametrize("half", [0, 16])
@pytest.mark.parametrize(("owner", "place"), [("b", 1), ("e", 4)], ids=["seed", "mask key"])
def test_a_corrupt_share_aborts_rather_than_giving_a_wrong_sum(owner, place, half):
    trial = Trial().until("unmask", upload="e")
    body = bytearray(trial.answer("a")[:-SIGNATURE_SIZE])
    start = 32 * place + half
    body[start : start + 16] = digest("corrupt")[:16]
    trial.hub.receive("a", trial.farms["a"]._sign("unmask", bytes(body)))
    with pytest.raises(Aborted, match=f"shares of {owner}"):
        trial.step(without="a")
    assert trial.hub.total is None


def test_an_upload_leaves_the_vector_alone_and_takes_any_layout():
    trial = Trial()
    trial.vectors["a"] = np.arange(16, dtype=np.uint64)[::-2]
    assert trial.until("done").has_sum_of("abcde")
    assert trial.vectors["a"].tolist() == list(range(15, 0, -2))


def test_a_farm_sends_little_more_than_its_vector():
    trial, sent = Trial("abcd", length=30_000), 0
    for _ in STAGES:
        reply = trial.answer("a")
        sent += len(reply)
        trial.hub.receive("a", reply)
        trial.step(without="a")
    assert sent <= 2.02 * 4 * 30_000


# What the hub sees


def masked_zeros():
    trial = Trial("abc", length=50_000).until("upload")
    trial.vectors["a"][:] = 0
    return np.frombuffer(trial.answer("a")[:-SIGNATURE_SIZE], "<u8")


def test_masked_zeros_look_uniform_and_never_repeat():
    upload = masked_zeros()
    expected = len(upload) / 256
    for column in upload.view(np.uint8).reshape(-1, 8).T:
        chi_squared = ((np.bincount(column, minlength=256) - expected) ** 2 / expected).sum()
        assert 120 < chi_squared < 450
    assert len(np.unique([upload, masked_zeros()])) == 2 * len(upload)


def test_a_farm_reveals_seeds_of_survivors_and_mask_keys_of_the_rest_but_never_both():
    trial = Trial().until("unmask", upload="e")
    replies = {trial.session.number(name): trial.answer(name)[:-SIGNATURE_SIZE] for name in "abc"}
    assert {len(reply) for reply in replies.values()} == {5 * 32}
    for place, (name, farm) in enumerate(trial.farms.items()):
        secret = combine({point: pieces(reply, 32)[place] for point, reply in replies.items()})
        assert secret == (farm._mask_secret if name == "e" else farm._seed)


def test_an_upload_stays_masked_by_its_peers_once_the_seed_is_known():
    trial = Trial().until("upload")
    farm = trial.farms["a"]
    upload = np.frombuffer(trial.answer("a")[:-SIGNATURE_SIZE], "<u8").copy()
    apply_masks(upload, add=[], subtract=[farm._attempt.own_mask("a", farm._seed)])
    assert not np.any(upload == trial.vectors["a"])


def test_an_upload_stays_masked_by_its_seed_if_the_hub_calls_it_lost():
    trial = Trial().until("upload")
    farm = trial.farms["a"]
    upload = np.frombuffer(trial.answer("a")[:-SIGNATURE_SIZE], "<u8").copy()
    added, subtracted = farm._attempt.pair_masks("a", farm._mask_key, "bcde")
    apply_masks(upload, add=subtracted, subtract=added)
    assert not np.any(upload == trial.vectors["a"])


def test_a_mask_made_in_chunks_is_one_aes_stream():
    key, vector = bytes(range(32)), np.zeros(40_001, np.uint64)
    apply_masks(vector, add=[key], subtract=[])
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(vector.nbytes))
    assert np.array_equal(vector, np.frombuffer(stream, "<u8"))


def test_one_share_too_few_gives_neither_half_of_a_secret():
    secret = bytes(range(32))
    shares = dict(enumerate(split(secret, 3, 5), start=1))
    assert combine({point: shares[point] for point in (5, 2, 4)}) == secret
    guess = combine({point: shares[point] for point in (5, 2)})
    assert guess[:16] != secret[:16] and guess[16:] != secret[16:]


# Sessions


@pytest.mark.parametrize(
    ("farms", "threshold", "length", "cause"),
    [
        (public_keys("abcd"), 2, 8, "from 3 to 4"),
        (public_keys("abcd"), 5, 8, "from 3 to 4"),
        (public_keys("abcd"), 3, 0, "length"),
        ({}, 1, 8, "not 0"),
        (public_keys(map(str, range(MAX_COHORT + 1))), MAX_COHORT, 8, f"1 to {MAX_COHORT} farms"),
        (dict.fromkeys("ab", public_keys("a")["a"]), 2, 8, "a and b have the same"),
        ({"a": b"short"}, 1, 8, "5 bytes"),
    ],
)
def test_an_unsafe_session_is_refused(farms, threshold, length, cause):
    with pytest.raises(Refused, match=cause):
        Session(b"", farms, threshold, length)


def test_a_session_keeps_its_own_copy_of_the_farms_in_any_order():
    farms = public_keys("cab")
    session = Session(b"", farms, 2, 8)
    farms.clear()
    assert session.digest == Session(b"", public_keys("abc"), 2, 8).digest


@pytest.mark.parametrize(("name", "key"), [("a", "b"), ("z", "z")])
def test_a_farm_must_be_invited_with_its_own_key(name, key):
    with pytest.raises(Refused, match="does not invite"):
        FarmSide(Trial().session, name, signing_key(key))


@pytest.mark.parametrize(
    "other", [{"context": b"round 2"}, {"threshold": 4}, {"length": 9}, {"names": "abcd"}]
)
def test_keys_signed_for_another_session_are_refused(other):
    trial = Trial().until("shares")
    with pytest.raises(Refused, match="keys message of b is wrong"):
        trial.tell("a", trial.table("a") | {"b": Trial(**other).answer("b")})


# A lying hub


@pytest.mark.parametrize("stage", ANSWERS)
@pytest.mark.parametrize(("kept", "cause"), [("ab", "below the threshold"), ("bcde", "leaves out a")])
def test_a_farm_refuses_a_set_that_is_too_small_or_lacks_it(stage, kept, cause):
    trial = Trial().until(stage)
    with pytest.raises(Refused, match=cause):
        trial.tell("a", {name: trial.table("a")[name] for name in kept})


@pytest.mark.parametrize("stage", ANSWERS[1:])
def test_a_farm_refuses_a_set_that_grows(stage):
    trial = Trial().until(stage, **{STAGES[STAGES.index(stage) - 2]: "e"})
    with pytest.raises(Refused, match="e, who had dropped out"):
        trial.tell("a", trial.table("a") | {"e": bytes(RECORD_SIZES[stage])})


@pytest.mark.parametrize("stage", ANSWERS)
@pytest.mark.parametrize("damage", [lambda m: b"", lambda m: m[:-1], lambda m: m + b"\0", lambda m: m * 1000])
def test_a_farm_refuses_a_message_of_the_wrong_size_and_is_then_dead(stage, damage):
    trial = Trial().until(stage)
    with pytest.raises(Refused, match="bytes, not"):
        trial.answer("a", damage(trial.messages["a"]))
    for later in STAGES:
        with pytest.raises(Refused, match="finished or left"):
            trial.answer("a", stage=later)


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ([1, 1, 2], "twice"),
        ([2, 1, 3], "out of order"),
        ([0, 1, 2], "not invited"),
        ([1, 2, 6], "not invited"),
    ],
)
def test_a_farm_refuses_a_padded_list(numbers, cause):
    with pytest.raises(Refused, match=cause):
        Trial().until("confirm").answer("a", bytes([len(numbers), *numbers]))


@pytest.mark.parametrize("stage", ["shares", "upload", "unmask"])
def test_a_farm_refuses_swapped_keys_shares_and_signatures(stage):
    trial = Trial().until(stage)
    table = trial.table("a")
    with pytest.raises(Refused, match=r"of b is wrong|from b do not open"):
        trial.tell("a", table | {"b": table["c"], "c": table["b"]})


def test_a_farm_refuses_the_hubs_keys_in_place_of_a_peers():
    trial = Trial().until("shares")
    forged = sign(signing_key("hub"), "b", "keys", trial.session.digest, Trial().answer("b")[:ADVERT_SIZE])
    with pytest.raises(Refused, match="keys message of b is wrong"):
        trial.tell("a", trial.table("a") | {"b": forged})


@pytest.mark.parametrize(("recipient", "sender"), [("b", "a"), ("c", "b")], ids=["reflected", "misdirected"])
def test_a_farm_refuses_shares_sealed_for_another(recipient, sender):
    trial = Trial().until("upload")
    with pytest.raises(Refused, match="from b do not open"):
        trial.tell("a", trial.table("a") | {"b": trial.table(recipient)[sender]})


def test_farms_shown_different_keys_cannot_open_each_others_shares():
    trial = Trial().until("shares")
    table = trial.table("a")
    trial.tell("a", table)
    for_a = trial.tell("b", {name: table[name] for name in "abcd"})[:SEALED_SIZE]
    with pytest.raises(Refused, match="from b do not open"):
        trial.tell("a", dict.fromkeys("abc", for_a), "upload")


def test_of_two_survivor_sets_only_one_can_be_unmasked():
    trial = Trial().until("confirm")
    stories = dict.fromkeys("abc", "abcde") | dict.fromkeys("de", "bcde")
    signatures = {name: trial.tell(name, dict.fromkeys(story, b"")) for name, story in stories.items()}
    trial.tell("a", {name: signatures[name] for name in "abc"}, "unmask")
    with pytest.raises(Refused, match="below the threshold"):
        trial.tell("d", {name: signatures[name] for name in "de"}, "unmask")
    with pytest.raises(Refused, match="confirm message of c is wrong"):
        trial.tell("e", {name: signatures[name] for name in "cde"}, "unmask")


@pytest.mark.parametrize(
    ("stage", "cause"), [("shares", "another attempt"), ("upload", "do not open"), ("unmask", "is wrong")]
)
def test_a_farm_refuses_a_message_from_an_earlier_attempt(stage, cause):
    earlier = Trial().until(stage)
    with pytest.raises(Refused, match=cause):
        Trial().until(stage).answer("a", earlier.messages["a"])


def test_a_replayed_advert_amounts_to_a_dropout():
    earlier, trial = Trial(), Trial()
    advert = earlier.answer("e")
    earlier.hub.receive("e", advert)
    earlier.step(without="e")
    trial.hub.receive("e", advert)
    trial.step(without="e")
    trial.farms["e"].advertise()
    with pytest.raises(Refused, match="another attempt"):
        trial.answer("e")
    with pytest.raises(Refused, match="shares message of e is wrong"):
        trial.hub.receive("e", earlier.answer("e"))
    assert trial.until("done", shares="e").has_sum_of("abcd")


@pytest.mark.parametrize("stage", STAGES)
def test_a_farm_answers_each_stage_once(stage):
    trial = Trial().until(stage)
    trial.answer("a")
    with pytest.raises(Refused, match=r"comes next|finished"):
        trial.answer("a")


def test_a_farm_does_not_skip_the_confirmation():
    with pytest.raises(Refused, match="confirm comes next"):
        Trial().until("confirm").answer("a", stage="unmask")


# A faulty farm


@pytest.mark.parametrize("vector", [np.zeros(8), np.zeros(9, np.uint64), np.zeros((2, 4), np.uint64)])
def test_a_vector_of_the_wrong_kind_is_refused(vector):
    trial = Trial().until("upload")
    with pytest.raises(Refused, match="8 values of uint64"):
        trial.farms["a"].upload(trial.messages["a"], vector)


@pytest.mark.parametrize("place", [0, 32], ids=["channel key", "mask key"])
@pytest.mark.parametrize("cause", ["weak", "already in use"])
def test_both_sides_refuse_weak_and_copied_keys(cause, place):
    trial = Trial()
    adverts = {name: trial.answer(name) for name in "abc"}
    body = bytearray(adverts["c"][:ADVERT_SIZE])
    body[place : place + 32] = bytes(32) if cause == "weak" else adverts["a"][:32]
    adverts["c"] = trial.advert("c", bytes(body))
    trial.hub.receive("a", adverts["a"])
    with pytest.raises(Refused, match=cause):
        trial.hub.receive("c", adverts["c"])
    with pytest.raises(Refused, match=cause):
        trial.tell("a", adverts, "shares")


@pytest.mark.parametrize("stage", STAGES)
def test_the_round_goes_on_without_a_farm_whose_message_is_refused(stage):
    trial = Trial().until(stage)
    good, peers = trial.answer("a"), trial.answer("b")
    for bad in (b"", good[:-1], good + b"\0", flipped(good, 0), flipped(good, -1), peers):
        with pytest.raises(Refused, match=f"{stage} message of a"):
            trial.hub.receive("a", bad)
    trial.hub.receive("b", peers)
    with pytest.raises(Refused, match="already sent"):
        trial.hub.receive("b", peers)
    trial.step(without="ab")
    assert trial.until("done").has_sum_of("abcde" if stage in ("confirm", "unmask") else "bcde")


@pytest.mark.parametrize("stage", ANSWERS)
def test_the_hub_refuses_a_message_from_an_earlier_attempt_and_then_takes_the_right_one(stage):
    trial = Trial().until(stage)
    with pytest.raises(Refused, match="is wrong"):
        trial.hub.receive("a", Trial().until(stage).answer("a"))
    assert trial.until("done").has_sum_of("abcde")


def test_the_hub_refuses_an_upload_masked_against_other_peers():
    trial = Trial().until("upload")
    upload = trial.tell("a", {name: trial.table("a")[name] for name in "abcd"})
    with pytest.raises(Refused, match="is wrong"):
        trial.hub.receive("a", upload)


def test_the_hub_refuses_strangers_and_latecomers():
    trial = Trial().until("upload")
    late = trial.answer("e")
    trial.step(without="e")
    for name in "ez":
        with pytest.raises(Refused, match="not invited, or has dropped out"):
            trial.hub.receive(name, late)
