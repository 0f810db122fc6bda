"""Which phones' uploads may be in a sum. The hub chooses, and the farms check against their ledgers.

Two totals give away their difference. So a total has no phone or several, an upload stays in it until a later
one replaces it, and uploads are added or replaced several at a time.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from leafcoop.privacy.cohorts import Groups
from leafcoop.privacy.phones.uploads import PhoneSum, Upload

History = Mapping[str, tuple[str, int]]
"""By phone: its sponsor, and the number of its latest upload that has been in a sum of one scope."""


@dataclass(frozen=True)
class Sponsors:
    """Sets of the members in a sum."""

    blocks: Groups = ()
    """The phones of a block are in the sum or out of it together."""
    groups: Groups = ()
    """Members that are always summed together. Their phones' changes hide each other."""

    def around(self, name: str) -> "Sponsors":
        return Sponsors(
            *(tuple(each for each in sets if name in each) for sets in (self.blocks, self.groups))
        )


def objection(phones: PhoneSum, sponsors: Sponsors, history: History) -> str | None:
    """Why a farm with this `history` refuses a sum with these phones."""
    if len({each.phone for each in phones.uploads}) < len(phones.uploads):
        return "A phone is in the sum twice."
    blocks = [uploads for block in sponsors.blocks if (uploads := phones.of(set(block)))]
    changes = [_changed(phones.of(set(group)), history) for group in sponsors.groups]
    for block in map(set, sponsors.blocks):
        if phones.of(block) and (lost := _missing(phones, block, history)):
            return f"The sum lacks an upload of the phone {lost[0][:8]}, which an earlier sum had."
    for uploads in (*blocks, *changes):
        if few := _too_few(uploads):
            return f"A phone of {few[0].sponsor} needs {few[0].least} to hide among, and has {len(uploads)}."
    return None


def _missing(phones: PhoneSum, block: set[str], history: History) -> list[str]:
    numbers = {each.phone: each.number for each in phones.of(block)}
    excused = set(phones.revoked) - numbers.keys()
    return [
        phone
        for phone, (sponsor, number) in history.items()
        if sponsor in block and phone not in excused and numbers.get(phone, 0) < number
    ]


def chosen(usable: Iterable[Upload], history: History) -> list[Upload]:
    """In one group: each phone's latest upload if enough have new ones, or else its summed one."""
    ordered = sorted(usable, key=lambda each: (each.phone, each.number))
    kept = {each.phone: each for each in ordered if not _changed([each], history)}
    new = _changed({each.phone: each for each in ordered}.values(), history)
    while waiting := set(_too_few(new)):
        new = [each for each in new if each not in waiting]
    return list((kept | {each.phone: each for each in new}).values())


def latest(histories: Iterable[History]) -> History:
    entries = (entry for history in histories for entry in history.items())
    return dict(sorted(entries, key=lambda entry: entry[1][1]))


def _changed(uploads: Iterable[Upload], history: History) -> list[Upload]:
    return [each for each in uploads if history.get(each.phone) != (each.sponsor, each.number)]


def _too_few(uploads: list[Upload]) -> list[Upload]:
    return [each for each in uploads if len(uploads) < each.least]
