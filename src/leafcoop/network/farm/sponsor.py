"""A sponsor's record of its phones, and its part in a sum that holds their uploads. See docs/formats.md."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock
from pydantic import Field

from leafcoop.network.documents import Document
from leafcoop.network.phones.layout import Layout
from leafcoop.network.phones.messages import Vouched
from leafcoop.privacy.fixed_point import FixedPointCodec
from leafcoop.privacy.ledger import Ledger, Superseded
from leafcoop.privacy.phones import masks
from leafcoop.privacy.phones.changes import Sponsors
from leafcoop.privacy.phones.uploads import Least, PhoneId, PhoneSum, Upload, UploadTerms
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.records import Frozen
from leafcoop.sums import Array

_PHONES = "phones.json"


class SponsoredPhone(Frozen):
    name: str
    secret: bytes
    least: Least
    """As its code told the phone."""
    invited: datetime
    revoked: bool = False


class Sponsored(Document):
    key: bytes = Field(default_factory=masks.new_key)
    """Private. Phones seal their seeds to its public half."""
    phones: dict[PhoneId, SponsoredPhone] = {}

    def is_active(self, phone: str) -> bool:
        return phone in self.phones and not self.phones[phone].revoked

    def mask_of(self, upload: Upload, terms: UploadTerms) -> Array | None:
        if not self.is_active(upload.phone) or upload.least != self.phones[upload.phone].least:
            return None
        return masks.mask_of(upload, terms, self.key, self.phones[upload.phone].secret)


def read_sponsored(home: Path) -> Sponsored:
    path = home / _PHONES
    return Sponsored.read(path, "Restore it from a backup.") if path.exists() else Sponsored()


@contextmanager
def editing_sponsored(home: Path) -> Iterator[Sponsored]:
    """Change its `phones` in place."""
    with FileLock(home / "phones.lock"):
        yield (sponsored := read_sponsored(home))
        sponsored.write(home / _PHONES)


@dataclass(frozen=True)
class Sponsor:
    """Any farm, with or without phones of its own. A mask leaves it only inside its own masked upload."""

    home: Path
    name: str
    layout: Layout

    def vouch(self, offered: PhoneSum, ledger: Ledger) -> Vouched:
        own, history = read_sponsored(self.home), ledger.phone_history(self.layout.scope)
        usable = [each for each in offered.of([self.name]) if self._mask(own, offered, each) is not None]
        known = {each.phone for each in offered.uploads} | set(offered.revoked)
        known |= {phone for phone, (sponsor, _) in history.items() if sponsor == self.name}
        return Vouched(
            usable=tuple((each.phone, each.number) for each in usable),
            revoked=tuple(sorted(phone for phone in known if not own.is_active(phone))),
            history=dict(history),
        )

    def judged(self, phones: PhoneSum, farms: Collection[str]) -> Sponsors:
        return self.layout.judged_by(self.name, phones, farms)

    def spare(self, phones: PhoneSum) -> int:
        return self.layout.spare(phones)

    def codec(self, base: FixedPointCodec, phones: PhoneSum, farms: Collection[str]) -> FixedPointCodec:
        own = read_sponsored(self.home)
        if phones.scope != self.layout.scope or not all(map(self.layout.takes, phones.terms)):
            raise Refused("The phones' uploads are for another kind of run.")
        if any(map(own.is_active, phones.revoked)):
            raise Refused("The hub says that a phone is revoked, which this farm has not revoked.")

        def negated_masks() -> Iterator[tuple[Upload, Array]]:
            for each in phones.of([self.name]):
                if (mask := self._mask(own, phones, each)) is None:
                    raise Superseded(f"It does not vouch for an upload of the phone {each.phone[:8]}.")
                yield each, -mask

        return self.layout.codec(base, phones, negated_masks())

    def _mask(self, own: Sponsored, phones: PhoneSum, upload: Upload) -> Array | None:
        terms = phones.terms[upload.terms]
        return own.mask_of(upload, terms) if self.layout.takes(terms) else None
