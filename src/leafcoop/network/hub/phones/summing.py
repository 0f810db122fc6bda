"""The hub's choice of phones' uploads for the first sum of a run, and its share of that sum."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from leafcoop.config import MAX_PHONES
from leafcoop.federation.aggregation import Sum
from leafcoop.network.hub.cohort import parsed
from leafcoop.network.hub.connections import FarmConnections
from leafcoop.network.hub.phones.records import PhoneRecords
from leafcoop.network.messages import VERSION, Question
from leafcoop.network.phones.layout import Layout, why_no_phones
from leafcoop.network.phones.messages import Vouched
from leafcoop.privacy.cohorts import listed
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
        if phones is None:
            return True
        return not self.left_out and all(self._records.words(each) is not None for each in phones.uploads)

    def choose(self, farms: Collection[str]) -> PhoneSum | None:
        """Ask each farm which of its phones' uploads it vouches for, and which were summed before."""
        if self.layout is None or self.left_out:
            return None
        self._notes.clear()
        held = self._held(self.layout, farms)
        if not held.uploads:
            return None
        answers = dict(self._ask(held, farms))
        answers |= self._ask(held, set(farms) - answers.keys())
        revoked = self._revoked(answers)
        vouched = {(name, *upload) for name, each in answers.items() for upload in each.usable}
        active = [each for each in held.of(answers) if each.phone not in revoked]
        usable = [each for each in active if (each.sponsor, each.phone, each.number) in vouched]
        self._note(set(active) - set(usable), "Their sponsors found these phones' uploads damaged or false")
        history = changes.latest(each.history for each in answers.values())
        uploads = []
        for group in self.layout.sponsors(farms).groups:
            own = [each for each in usable if each.sponsor in group]
            uploads += (chosen := changes.chosen(own, history))
            if waiting := set({each.phone: each for each in own}.values()) - set(chosen):
                needed = min(each.least for each in waiting)
                what = f"New uploads wait until {needed} phones of {listed(group)} have them. So far"
                self._note(waiting, what)
        phones = self._allowed(
            self.layout, held.having(uploads, revoked=tuple(sorted(revoked))), farms, answers
        )
        return phones if phones.uploads else None

    def spare(self, phones: PhoneSum) -> int:
        assert self.layout
        return self.layout.spare(phones)

    def codec(self, base: FixedPointCodec, phones: PhoneSum, farms: Collection[str]) -> FixedPointCodec:
        def uploads() -> Iterator[tuple[Upload, Array]]:
            for each in phones.of(farms):
                # One that was revoked a moment ago is gone. The total is then noise, and is not accepted.
                if (words := self._records.words(each)) is not None:
                    yield each, words

        assert self.layout
        return self.layout.codec(base, phones, uploads())

    def accepts(self, phones: PhoneSum | None, summed: Sum) -> bool:
        """If not, the sum is to be made again. Else the run's record is told of the phones."""
        uploads, records, run = phones.of(summed.farms) if phones else [], self._records, self.connections.run
        if uploads and not self.allows(phones):
            return False
        if self.layout and phones and uploads and not self.layout.is_possible(summed.total, phones):
            self.left_out = "nonsense"
            new = [each for each in uploads if not ((kept := records.stored(each)) and kept.summed)]
            self._note(new or uploads, "One of these may have sent nonsense. Its sponsor can revoke it")
            return False
        for each in uploads:
            records.mark_summed(each)
        if self.layout and not (self.left_out or run.offer.survey):
            records.pause_all_but({each.phone for each in uploads})
        if run.offer.plan.test_site is None and any(each.uploads for each in records.everyone().values()):
            least = min((each.least for each in uploads), default=0)
            use = PhoneUse(
                summed=len(uploads), least=least, left_out=self.left_out or why_no_phones(run.offer)
            )
            run.update(phones=use, phone_notes=tuple(self._notes))
            self.connections.tell(use.summary)
        return True

    def _held(self, layout: Layout, farms: Collection[str]) -> PhoneSum:
        """The uploads that suit the run."""
        records, terms, uploads, unfit = self._records, dict[UploadTerms, int](), [], 0
        self._notes += [f"{path} is damaged, so that phone is left out." for path in records.damaged()]
        for phone, record in records.everyone().items():
            if record.sponsor not in farms or not record.uploads:
                continue
            fit = [e for e in records.offer(phone, layout.scope) if layout.takes(e.announced.terms)]
            unfit += bool(not fit and record.summary.uploaded and not layout.offer.survey)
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
                uploads += [upload] if records.words(upload) is not None else []
        if unfit:
            self._notes.append(
                f"{unfit} phones' uploads are for another encoder. They send anew once the page has this one."
            )
        return PhoneSum.model_construct(scope=layout.scope, terms=tuple(terms)).having(uploads)

    def _ask(self, held: PhoneSum, farms: Collection[str]) -> Iterator[tuple[str, Vouched]]:
        question = Question(version=VERSION, kind="phones", offer=self.connections.run.offer.digest())
        questions, records = {}, self._records.everyone()
        for name in sorted(farms):
            revoked = tuple(phone for phone, each in records.items() if each.revoked and each.sponsor == name)
            own = held.having(held.of([name]), revoked=revoked)
            questions[name] = question, own.model_dump_json().encode()
        return parsed(self.connections, self.connections.ask(questions, _MAX_REPLY), Vouched)

    def _revoked(self, answers: Mapping[str, Vouched]) -> set[str]:
        """By their own sponsors' word. One may have revoked a phone while the hub was away."""
        records = self._records.everyone()
        sponsors = {p: sponsor for each in answers.values() for p, (sponsor, _) in each.history.items()}
        sponsors |= {phone: each.sponsor for phone, each in records.items()}
        revoked = {p for name, each in answers.items() for p in each.revoked if sponsors.get(p) == name}
        for phone in revoked & records.keys():
            if not records[phone].revoked:
                self._records.revoke(phone)
        return revoked

    def _allowed(
        self, layout: Layout, phones: PhoneSum, farms: Collection[str], answers: Mapping[str, Vouched]
    ) -> PhoneSum:
        """Less the phones of each block that some member would refuse."""
        refused, blocks = [], layout.sponsors(farms).blocks
        for at, block in enumerate(blocks):
            alone = layout.without(phones, [other for other in range(len(blocks)) if other != at], farms)
            for name, each in answers.items() if alone.uploads else ():
                if cause := changes.objection(alone, layout.judged_by(name, alone, farms), each.history):
                    self._notes.append(
                        f"The phones of {listed(block)} wait, by the ledger of {name}. {cause}"
                    )
                    refused.append(at)
                    break
        return layout.without(phones, refused, farms)

    def _note(self, uploads: Collection[Upload], what: str) -> None:
        if uploads:
            names = {f"{each.phone[:8]} of {each.sponsor}" for each in uploads}
            self._notes.append(f"{what}: {listed(names, MAX_PHONES // 10)}.")
