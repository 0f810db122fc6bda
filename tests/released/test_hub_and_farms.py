"""A release's hub folder, farm homes, ledgers and invitations still serve."""

import sys

import pytest
from released import surface, using
from released.using import as_far_as, differences, for_each, for_each_release, printed


@for_each_release
def test_the_hub_knows_its_farms_and_its_run(release):
    then = release.expected["hub"]
    assert differences(then, as_far_as(then, printed("hub status hub"))) == []


@for_each("expected", "farms")
def test_a_farm_knows_its_keys_its_policy_and_what_it_has_spent(release, entry):
    then = release.expected["farms"][entry]
    now = as_far_as(then, using.farm_status(entry))
    assert differences(then, _with_the_methods_of(then, now), 1e-4) == []


@for_each("expected", "previews")
def test_an_unused_invitation_opens_and_leads_to_the_same_rounds(release, entry, monkeypatch):
    preview = release.expected["previews"][entry]
    monkeypatch.setattr(using.MASK_REVISION, 2 if "severities" in str(preview["printed"]) else 1)
    assert surface.lost_keys(*map(surface.keys, (preview["printed"], printed(preview["line"])))) == []
    monkeypatch.setattr(using.LEAVES_ONE_OUT, "sketch" in preview["printed"]["without_noise"][0]["arrays"])
    then, now = preview["printed"], as_far_as(preview["printed"], printed(preview["line"]))
    assert differences(then, _with_the_methods_of(then, now)) == []


def _with_the_methods_of(then, now):
    """A policy that names no methods allows all, and a later release may have more."""
    methods = [each for each in then["policy"]["methods"] if each in now["policy"]["methods"]]
    return now | {"policy": now["policy"] | {"methods": methods}}


@for_each_release
def test_a_new_hub_writes_the_same_fields(release):
    assert surface.lost_keys(release.interface["new documents"], surface.keys(using.new_documents())) == []


@pytest.mark.skipif(sys.platform == "win32", reason="it stops its processes by a signal")
@for_each_release
def test_an_unfinished_run_resumes_at_no_new_charge_and_the_spent_budget_still_counts(release):
    then, already = release.expected["network"], len(using.sent("north"))
    with using.cooperative():
        shown = {line: printed(line) for line in release.interface["network"]}
        documents = using.stored_documents(already)
        code, _, told = using.run(then["too dear"])
    # The hub asks again for the round that it was killed in. If that release had another id today, the
    # ledger would have a second row for it.
    assert differences(then["charges"], using.charges("north"), 1e-4) == []
    assert differences(then["uploads"], using.uploads("north")) == []
    assert (code, "lifetime budget" in told) == (2, True), told

    noisy = {"settings": None, "format": None}
    for model in ("hub-model", "homes/north/model"):
        cards = then["card"], as_far_as(then["card"], using.card(model))
        assert differences(*(using.promises(each) | noisy for each in cards), 1e-4) == []
    for line, keys in release.interface["network"].items():
        assert surface.lost_keys(keys, surface.keys(shown[line])) == []
    assert surface.lost_keys(release.interface["documents"], surface.keys(documents)) == []
