"""The hub's choice of phones' uploads for the first sum of a run, and its share of that sum."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from pydantic import ValidationError

from leafcoop.federation.aggregation import Sum
from leafcoop.network.documents import first_fault
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.phones.records import PhoneRecords
from leafcoop.network.messages import VERSION, Question
from leafcoop.network.phones.layout import Layout, why_no_phones
from leafcoop.network.phones.messages import Vouched
from leafcoop.privacy.cohorts import Groups, listed
from leafcoop.privacy.fixed_point import FixedPointCodec
from leafcoop.privacy.phones import changes
from leafcoop.privacy.phones.statement import LeftOut, PhoneUse
from leafcoop.privacy.phones.uploads import PhoneSum, Upload, UploadTerms
from leafcoop.sums import Array

_MAX_REPLY = 2_000_000


@dataclass
class HubPhones:
    connections: FarmConnections
    layout: Layout | None
    left_out: LeftOut | None = None
    _notes: list[str] = field(default_factory=list)

    @property
    def _records(self) -> PhoneRecords:
        return PhoneRecords(self.connections.hub.path)

    def allows(self, phones: PhoneSum | None) -> bool:
        """Whether a release that was made earlier can be asked for again."""
        return phones is None or not (
            self.left_out or any(self._records.words(each) is None for each in phones.uploads)
        )

    def choose(self, farms: Collection[str]) -> PhoneSum | None:
        """Ask each farm which of its phones' uploads it vouches for, and which were summed before."""
        if self.layout is None or self.left_out:
            return None
        self._notes.clear()
        held = self._reserve(self.layout, farms)
        if not held.uploads:
            return None
        answers = dict(self._ask(held, farms))
        history = changes.latest(each.history for each in answers.values())
        revoked = self._revoked(answers, held, history)
        vouched = {(name, *upload) for name, each in answers.items() for upload in each.usable}
        active = [each for each in held.of(answers) if each.phone not in revoked]
        usable = [each for each in active if (each.sponsor, each.phone, each.number) in vouched]
        uploads = changes.chosen(usable, groups := self.layout.groups(farms), history)
        phones = held.model_copy(update={"uploads": tuple(uploads), "revoked": tuple(sorted(revoked))})
        self._note(set(active) - set(usable), "Their sponsors found these phones' uploads damaged or false")
        waiting = (each for each in {e.phone: e for e in usable}.values() if each not in uploads)
        self._note(list(waiting), "These phones' latest uploads wait until more phones have new ones")
        for each in answers.values():
            if cause := changes.objection(phones, farms, groups, each.history):
                self.left_out = "objection"
                self._notes.append(
                    f"{cause} If the hub has lost an upload, its sponsor can revoke that phone."
                )
                return None
        return phones if uploads else None

    def groups(self, farms: Collection[str]) -> Groups:
        assert self.layout
        return self.layout.groups(farms)

    def codec(self, base: FixedPointCodec, phones: PhoneSum, farms: Collection[str]) -> FixedPointCodec:
        def uploads() -> Iterator[tuple[Upload, UploadTerms, Array]]:
            for each in phones.of(farms):
                # One that was revoked a moment ago is gone. The total is then noise, and is not accepted.
                if (words := self._records.words(each)) is not None:
                    yield each, phones.terms[each.terms], words

        assert self.layout
        return self.layout.codec(base, uploads())

    def accepts(self, phones: PhoneSum | None, summed: Sum) -> bool:
        """If not, the sum is to be made again. Else the run's record is told of the phones."""
        uploads = phones.of(summed.farms) if phones else []
        if uploads and not self.allows(phones):
            return False
        terms = [phones.terms[each.terms] for each in uploads] if phones else []
        if self.layout and terms and not self.layout.is_possible(summed.total, terms):
            self.left_out = "nonsense"
            new = [each for each in uploads if not ((kept := self._records.stored(each)) and kept.summed)]
            self._note(
                new or uploads, "One of these phones may have sent nonsense. Its sponsor can revoke it"
            )
            return False
        for each in uploads:
            self._records.mark_summed(each)
        run = self.connections.run
        if run.offer.version > 1 and any(each.uploads for each in self._records.everyone().values()):
            least = min((each.least for each in uploads), default=0)
            use = PhoneUse(
                summed=len(uploads), least=least, left_out=self.left_out or why_no_phones(run.offer)
            )
            run.update(phones=use, phone_notes=tuple(self._notes))
            self.connections.tell(use.summary)
        return True

    def _reserve(self, layout: Layout, farms: Collection[str]) -> PhoneSum:
        """The uploads that suit the run. A phone that now sends another no longer replaces them."""
        terms, uploads, unfit = dict[UploadTerms, int](), [], []
        for phone, found in self._records.everyone().items():
            if found.sponsor not in farms or not found.uploads:
                continue
            with self._records.editing(phone) as edited:
                record = edited.record
                fit = [each for each in record.uploads if layout.takes(each.announced.terms)]
                marked = (e.model_copy(update={"offered": e.offered or e in fit}) for e in record.uploads)
                edited.update(uploads=tuple(marked))
            for stored in fit:
                upload = Upload(
                    phone=phone,
                    sponsor=record.sponsor,
                    number=stored.announced.number,
                    least=record.least,
                    terms=terms.setdefault(stored.announced.terms, len(terms)),
                    sealed=stored.announced.sealed,
                    checksum=stored.checksum,
                )
                uploads += [upload] if self._records.words(upload) is not None else []
            unfit += [phone] if not fit and record.summary.uploaded and not layout.offer.survey else []
        if unfit:
            self._notes.append(
                f"{len(unfit)} phones' uploads are for another encoder. They send anew once their page is."
            )
        return PhoneSum(scope=layout.scope, terms=tuple(terms), uploads=tuple(uploads))

    def _ask(self, held: PhoneSum, farms: Collection[str]) -> Iterator[tuple[str, Vouched]]:
        question = Question(version=VERSION, kind="phones", offer=self.connections.run.offer.digest())
        own = {name: held.model_copy(update={"uploads": tuple(held.of([name]))}) for name in sorted(farms)}
        questions = {name: (question, each.model_dump_json().encode()) for name, each in own.items()}
        for name, body in self.connections.ask(questions, _MAX_REPLY):
            try:
                yield name, Vouched.model_validate_json(body)
            except ValidationError as error:
                self.connections.mark_dropped(
                    name, "refused", f"Its answer is malformed ({first_fault(error)})."
                )

    def _revoked(self, answers: dict[str, Vouched], held: PhoneSum, history: changes.History) -> set[str]:
        """A sponsor may have revoked a phone while the hub was away. It speaks only for its own."""
        records = self._records.everyone()
        for name, answer in answers.items():
            for phone in answer.revoked:
                if phone in records and records[phone].sponsor == name and not records[phone].revoked:
                    self._records.revoke(phone)
        said = {(name, phone) for name, answer in answers.items() for phone in answer.revoked}
        sponsors = {phone: each[0] for phone, each in history.items()}
        sponsors |= {each.phone: each.sponsor for each in held.uploads}
        return {
            phone
            for phone, name in sponsors.items()
            if (name, phone) in said or (phone in records and records[phone].revoked)
        }

    def _note(self, uploads: Collection[Upload], what: str) -> None:
        if uploads:
            self._notes.append(
                f"{what}: {listed({f'{each.phone[:8]} of {each.sponsor}' for each in uploads})}."
            )
