"""Which phones' uploads may be in a sum. The hub chooses, and every farm checks against its ledger.

Two totals give away their difference. So within farms that are always summed together, a sum has no phone or
several, an upload stays until a later one replaces it, and uploads are added or replaced several at a time.
"""

from collections.abc import Collection, Iterable, Mapping

from leafcoop.privacy.cohorts import Groups, Membership, refined
from leafcoop.privacy.phones.uploads import PhoneSum, Upload

History = Mapping[str, tuple[str, int]]
"""By phone: its sponsor, and the number of its latest upload that has been in a sum of one scope."""


def groups_in(membership: Membership, cohort: Collection[str]) -> Groups:
    """A member that sends no exact sums of its own comes and goes freely, so it is a group by itself."""
    exact = membership.exact(cohort)
    groups = (tuple(name for name in group if name in exact) for group in refined(membership.groups, [exact]))
    return (*filter(None, groups), *((name,) for name in sorted(set(cohort) - exact)))


def objection(phones: PhoneSum, groups: Groups, history: History) -> str | None:
    """Why a farm with this `history` refuses a sum over these `groups` of farms, with their phones."""
    if len({each.phone for each in phones.uploads}) < len(phones.uploads):
        return "A phone is in the sum twice."
    revoked = set(phones.revoked)
    for group in map(set, groups):
        if not (uploads := phones.of(group)):
            continue
        numbers = {each.phone: each.number for each in uploads}
        for phone, (sponsor, number) in history.items():
            is_excused = phone in revoked and phone not in numbers
            if sponsor in group and not is_excused and numbers.get(phone, 0) < number:
                return f"The sum lacks an upload of {sponsor}'s phone {phone[:8]}, which an earlier sum had."
        if few := _too_few(uploads) or _too_few(_changed(uploads, history)):
            return (
                f"A phone of {few[0].sponsor} would show: it is used and changed only among {few[0].least}."
            )
    return None


def chosen(usable: Iterable[Upload], history: History) -> list[Upload]:
    """In one group: each phone's latest upload if enough have new ones, or else its summed one."""
    ordered = sorted(usable, key=lambda each: (each.phone, each.number))
    kept = {each.phone: each for each in ordered if not _changed([each], history)}
    new = _changed({each.phone: each for each in ordered}.values(), history)
    while waiting := set(_too_few(new)):
        new = [each for each in new if each not in waiting]
    uploads = list((kept | {each.phone: each for each in new}).values())
    return [] if _too_few(uploads) else uploads


def latest(histories: Iterable[History]) -> History:
    entries = (entry for history in histories for entry in history.items())
    return dict(sorted(entries, key=lambda entry: entry[1][1]))


def _changed(uploads: Iterable[Upload], history: History) -> list[Upload]:
    return [each for each in uploads if history.get(each.phone) != (each.sponsor, each.number)]


def _too_few(uploads: list[Upload]) -> list[Upload]:
    return [each for each in uploads if len(uploads) < each.least]
