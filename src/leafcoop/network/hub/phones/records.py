"""What a hub keeps of each phone. docs/formats.md has the format."""

import hashlib
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from filelock import FileLock

from leafcoop.atomic import remove_file
from leafcoop.config import DEFAULT_INVITATION_DAYS, MAX_PHONES, MAX_SPONSORED
from leafcoop.errors import LeafcoopError
from leafcoop.network.documents import Document
from leafcoop.network.enrolment import AccessDenied, FarmName
from leafcoop.network.phones.messages import PhoneAtHub, Standing
from leafcoop.privacy.phones.masks import WORD, word_count
from leafcoop.privacy.phones.uploads import Least, Number, Sealed, Upload, UploadTerms, phone_id
from leafcoop.records import Frozen
from leafcoop.sums import Array

_RECORD = "phone.json"
UNKNOWN = "The hub does not know this phone. Ask the sponsor for a new code."


class Announced(Frozen):
    """A phone's word of an upload, ahead of its bytes."""

    number: Number
    terms: UploadTerms
    sealed: Sealed
    digest: bytes
    """SHA-256 of the masked words."""

    @property
    def size(self) -> int:
        return word_count(self.terms) * WORD.itemsize


class Stored(Frozen):
    announced: Announced
    checksum: int
    time: datetime
    offered: bool = False
    """To farms, whose ledgers may now need it. It is kept until a later one is summed."""
    summed: bool = False


class PhoneRecord(Document):
    sponsor: FarmName
    least: Least
    expires: datetime
    token_hash: bytes | None = None
    """Of the token that the phone chose when it enrolled."""
    revoked: bool = False
    uploads: tuple[Stored, ...] = ()
    """The oldest first."""
    paused: bool = False
    """The latest training that took phones had none of this one's uploads."""
    arriving: Announced | None = None
    begun: tuple[datetime, ...] = ()
    """When its uploads of the last day began."""

    @property
    def standing(self) -> Standing:
        if self.revoked:
            return "revoked"
        if self.token_hash:
            return "enrolled"
        return "invited" if self.expires > datetime.now(UTC) else "expired"

    @property
    def summary(self) -> PhoneAtHub:
        sums = [each for each in self.uploads if each.announced.terms.kind == "statistics"]
        return PhoneAtHub(
            standing=self.standing,
            uploaded=sums[-1].time if sums else None,
            summed=not self.paused and any(each.summed for each in sums),
            waiting=bool(sums) and (self.paused or not sums[-1].summed),
        )


@dataclass
class Editing:
    record: PhoneRecord

    def update(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)

    def keep(self, uploads: list[Stored]) -> None:
        self.update(uploads=tuple(sorted(uploads, key=lambda each: each.announced.number)))


@dataclass(frozen=True)
class PhoneRecords:
    hub: Path

    def folder(self, phone: str) -> Path:
        return self.hub / "phones" / phone

    def words_path(self, phone: str, number: int) -> Path:
        return self.folder(phone) / f"{number}.bin"

    def find(self, phone: str) -> PhoneRecord | None:
        path = self.folder(phone) / _RECORD
        return PhoneRecord.read(path, "Restore it from a backup.") if path.exists() else None

    def everyone(self) -> dict[str, PhoneRecord]:
        """But for those whose records are `damaged`."""
        found = {}
        for path in sorted(self.hub.glob(f"phones/*/{_RECORD}")):
            with suppress(LeafcoopError):
                found[path.parent.name] = PhoneRecord.read(path, "")
        return found

    def damaged(self) -> list[Path]:
        whole = self.everyone()
        return [path for path in self.hub.glob(f"phones/*/{_RECORD}") if path.parent.name not in whole]

    def of(self, sponsor: str) -> dict[str, PhoneRecord]:
        return {phone: each for phone, each in self.everyone().items() if each.sponsor == sponsor}

    def invite(self, phone: str, sponsor: str, least: int) -> None:
        (self.hub / "phones").mkdir(exist_ok=True)
        with FileLock(self.hub / "phones" / "invite.lock"):
            everyone = self.everyone()
            active = [each.sponsor for each in everyone.values() if each.standing in ("invited", "enrolled")]
            if phone in everyone:
                raise AccessDenied("The hub already has that phone.")
            if active.count(sponsor) >= MAX_SPONSORED or len(active) >= MAX_PHONES:
                raise AccessDenied(
                    f"A member sponsors at most {MAX_SPONSORED} phones, and a hub takes {MAX_PHONES:,}. "
                    "Revoke some that are no longer used."
                )
            if sum(each.sponsor == sponsor for each in everyone.values()) >= 10 * MAX_SPONSORED:
                raise AccessDenied(f"This member has made {10 * MAX_SPONSORED:,} codes, which is the most.")
            expires = datetime.now(UTC) + timedelta(days=DEFAULT_INVITATION_DAYS)
            PhoneRecord(sponsor=sponsor, least=least, expires=expires).write(self.folder(phone) / _RECORD)

    def enrol(self, ticket: bytes, token: bytes) -> None:
        """The same token may enrol again, as the first answer may have been lost."""
        token_hash = hashlib.sha256(token).digest()
        with self.editing(phone_id(ticket)) as phone:
            if phone.record.standing == "invited":
                phone.update(token_hash=token_hash)
            elif phone.record.revoked or phone.record.token_hash != token_hash:
                raise AccessDenied("This code is used or out of date. Ask the sponsor for a new one.")

    def authenticated(self, phone: str, token: bytes) -> PhoneRecord:
        record = self.find(phone)
        if not (record and secrets.compare_digest(record.token_hash or b"", hashlib.sha256(token).digest())):
            raise AccessDenied(UNKNOWN)
        if record.revoked:
            raise AccessDenied("The sponsor has revoked this phone.")
        return record

    def revoke(self, phone: str) -> None:
        with self.editing(phone) as edited:
            edited.update(revoked=True, uploads=(), arriving=None)

    def content(self, phone: str, announced: Announced) -> bytes | None:
        """None if its file is gone or damaged."""
        with suppress(OSError):
            data = self.words_path(phone, announced.number).read_bytes()
            return data if hashlib.sha256(data).digest() == announced.digest else None
        return None

    def stored(self, upload: Upload) -> Stored | None:
        held = record.uploads if (record := self.find(upload.phone)) else ()
        return next((each for each in held if each.announced.number == upload.number), None)

    def words(self, upload: Upload) -> Array | None:
        """Masked. None if its file or its record is gone or damaged."""
        with suppress(LeafcoopError):
            if (stored := self.stored(upload)) and (data := self.content(upload.phone, stored.announced)):
                return np.frombuffer(data, WORD)
        return None

    def offer(self, phone: str, scope: str) -> list[Stored]:
        """The summed upload and the last two, which the phone's next no longer replaces.

        A run that was cut short may have left the earlier of the two in farms' ledgers.
        """
        with self.editing(phone) as edited:
            held = edited.record.uploads
            same = [each for each in held if each.announced.terms.scope == scope]
            offered = [e.model_copy(update={"offered": True}) for e in same if e.summed or e in same[-2:]]
            edited.keep([*(each for each in held if each not in same), *offered])
        return offered

    def mark_summed(self, upload: Upload) -> None:
        """Of its scope, only this upload and the phone's latest are still needed."""
        with self.editing(upload.phone) as edited:
            if (summed := self.stored(upload)) is None:
                return
            scope, held = summed.announced.terms.scope, edited.record.uploads
            *_, latest = same = [each for each in held if each.announced.terms.scope == scope]
            kept = [each for each in held if each not in same]
            kept += [summed.model_copy(update={"summed": True})]
            kept += [latest.model_copy(update={"offered": False})] if latest != summed else []
            edited.keep(kept)

    def pause_all_but(self, summed: Collection[str]) -> None:
        for phone, record in self.everyone().items():
            if record.uploads and record.paused != (paused := phone not in summed):
                with self.editing(phone) as edited:
                    edited.update(paused=paused)

    @contextmanager
    def editing(self, phone: str) -> Iterator[Editing]:
        """Afterwards, the files of uploads that the record no longer lists are deleted."""
        if not (self.folder(phone) / _RECORD).exists():
            raise AccessDenied(UNKNOWN)
        with FileLock(self.folder(phone) / "lock"):
            before = PhoneRecord.read(self.folder(phone) / _RECORD, "Restore it from a backup.")
            yield (edited := Editing(before))
            if (record := edited.record) != before:
                record.write(self.folder(phone) / _RECORD)
                listed = filter(None, (record.arriving, *(each.announced for each in record.uploads)))
                kept = {self.words_path(phone, each.number) for each in listed}
                for path in set(self.folder(phone).glob("*.bin")) - kept:
                    remove_file(path)
