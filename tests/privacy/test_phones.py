"""The laws of phones' uploads."""

import numpy as np
import pytest
from made_members import RFC_9180

from leafcoop.privacy.phones import changes, masks
from leafcoop.privacy.phones.changes import Sponsors
from leafcoop.privacy.phones.uploads import PhoneSum, Upload, UploadTerms


def test_the_sponsor_opens_the_vector_of_the_rfc_and_nothing_altered():
    given = {name: bytes.fromhex(text) for name, text in RFC_9180.items()}
    key, sealed = given["skRm"], given["enc"] + given["ct"]
    assert masks.public_half(key) == given["pkRm"]
    assert masks.unseal(key, sealed, given["info"], given["aad"]) == given["pt"]
    for at in (0, 30, 70, len(sealed) - 1):
        with pytest.raises(ValueError):
            masks.unseal(
                key, sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :], given["info"], given["aad"]
            )
    with pytest.raises(ValueError):
        masks.unseal(key, sealed, b"other terms", given["aad"])


@pytest.mark.parametrize("seed", range(20))
def test_no_difference_of_the_sums_that_a_farm_allows_is_of_fewer_phones_than_they_asked(seed):
    """Each upload adds an unknown to its phone's last. The hub tries random choices, and the honest one."""
    random, sponsors, groups = np.random.default_rng(seed), "aabbccc", (("a", "b"), ("c",))
    terms = (UploadTerms(kind="counts", classes=("rust",)),)

    def upload(phone, number):
        fields = {"least": 3, "terms": 0, "sealed": bytes(145), "checksum": 0}
        return Upload(phone=f"{phone:032x}", sponsor=sponsors[phone], number=number, **fields)

    history, sent, totals = {}, np.zeros(7, int), []
    for _ in range(200):
        sent += random.random(7) < 0.03
        held = [upload(phone, number) for phone in range(7) for number in range(1, sent[phone] + 1)]
        honest = [
            e for group in groups for e in changes.chosen((h for h in held if h.sponsor in group), history)
        ]
        guessed = [upload(at, n) for at in range(7) if (n := sent[at] - (sent[at] and random.random() < 0.2))]
        uploads = honest if (is_honest := random.random() < 0.1) else guessed
        cause = changes.objection(
            PhoneSum(scope="counts", terms=terms, uploads=uploads) if uploads else PhoneSum(scope="counts"),
            Sponsors((tuple("abc"),), groups),
            history,
        )
        assert not (is_honest and cause)
        if not cause:
            history |= (now := {each.phone: (each.sponsor, each.number) for each in uploads})
            totals.append([now.get(f"{at:032x}", (0, 0))[1] for at in range(7)])
    rows = np.unique((np.arange(sent.max()) < np.array(totals)[..., None]).reshape(len(totals), -1), axis=0)
    owners, rank = np.repeat(np.arange(7), sent.max()), np.linalg.matrix_rank(rows)
    assert rank > 1
    for pair in np.ndindex(7, 7):  # some mix of totals is of these two alone if the rank falls without them
        assert np.linalg.matrix_rank(rows[:, ~np.isin(owners, pair)]) == rank
