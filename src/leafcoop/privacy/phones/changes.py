"""Which phones' uploads may be in a sum. The hub chooses, and every farm checks against its ledger.

Two totals give away their difference. So an upload that has been summed stays until a later one replaces
it, and uploads are added or replaced only several at a time, within farms that are always summed together.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from leafcoop.privacy.cohorts import Groups, Membership, refined
from leafcoop.privacy.phones.uploads import PhoneSum, Upload

History = Mapping[str, tuple[str, int]]
"""By phone: its sponsor, and the number of its latest upload that has been in a sum of one scope."""


def groups_in(membership: Membership, cohort: Collection[str]) -> Groups:
    """A member that sends no exact sums of its own comes and goes freely, so it is a group by itself."""
    exact = membership.exact(cohort)
    return (*refined(membership.groups, [exact]), *((name,) for name in sorted(set(cohort) - exact)))


def objection(phones: PhoneSum, farms: Collection[str], groups: Groups, history: History) -> str | None:
    """Why a farm with this `history` refuses a sum over `farms` with their phones."""
    present, revoked = {each.phone: each for each in phones.of(farms)}, set(phones.revoked)
    if max(Counter(each.phone for each in phones.uploads).values(), default=0) > 1:
        return "A phone is in the sum twice."
    for phone, (sponsor, number) in history.items():
        now = present.get(phone)
        if now is None and (sponsor not in farms or phone in revoked):
            continue
        if now is None or now.sponsor != sponsor or now.number < number:
            return f"The sum lacks an upload of {sponsor}'s phone {phone[:8]}, which an earlier sum had."
    if few := _too_few(_changed(present.values(), history), groups):
        return (
            f"A new upload of a phone of {few[0].sponsor} would show: it waits until {few[0].least} phones "
            "have new ones."
        )
    return None


def chosen(usable: Iterable[Upload], groups: Groups, history: History) -> list[Upload]:
    """Each phone's latest upload if enough phones have new ones, and otherwise the one that was summed."""
    ordered = sorted(usable, key=lambda each: (each.phone, each.number))
    kept = {each.phone: each for each in ordered if not _changed([each], history)}
    new = _changed({each.phone: each for each in ordered}.values(), history)
    while waiting := {each.phone for each in _too_few(new, groups)}:
        new = [each for each in new if each.phone not in waiting]
    return list((kept | {each.phone: each for each in new}).values())


def latest(histories: Iterable[History]) -> History:
    entries = (entry for history in histories for entry in history.items())
    return dict(sorted(entries, key=lambda entry: entry[1][1]))


def _changed(uploads: Iterable[Upload], history: History) -> list[Upload]:
    return [each for each in uploads if history.get(each.phone) != (each.sponsor, each.number)]


def _too_few(changed: list[Upload], groups: Groups) -> list[Upload]:
    place = {farm: at for at, group in enumerate(groups) for farm in group}
    counts = Counter(place.get(each.sponsor, each.sponsor) for each in changed)
    return [each for each in changed if counts[place.get(each.sponsor, each.sponsor)] < each.least]
