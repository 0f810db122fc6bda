"""A farm's answers to its hub."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from leafcoop.data.labels import Labels
from leafcoop.data.lists import USUAL_COLUMNS, ColumnNames
from leafcoop.domain_gap.federated import GAP
from leafcoop.errors import LeafcoopError, printable
from leafcoop.federation.aggregation import PLAIN, read_request
from leafcoop.federation.client import FarmClient, NetworkContext, check_schedule
from leafcoop.federation.review import REVIEW
from leafcoop.federation.schedule import RoundSchedule, TrainingSchedule
from leafcoop.installation import PackageMissing
from leafcoop.methods import MethodUnavailable
from leafcoop.network.farm.background import in_background
from leafcoop.network.farm.deliveries import Deliveries
from leafcoop.network.farm.enrolling import restore, signed_spending
from leafcoop.network.farm.gap import GapParticipation
from leafcoop.network.farm.home import POLICY, FarmHome, Sent, log_sent
from leafcoop.network.farm.participation import Participation, Prepared, described
from leafcoop.network.farm.policy import read_policy
from leafcoop.network.farm.sponsor import Sponsor
from leafcoop.network.farm.training import TrainingParticipation
from leafcoop.network.farm.trends import TrendsParticipation
from leafcoop.network.messages import (
    MAX_DEADLINE,
    MAX_HEADER,
    MAX_OFFER,
    REMINDER_SECONDS,
    Answer,
    Offer,
    Question,
    pack,
    parsed,
    unpack,
)
from leafcoop.network.phones.layout import layout_of
from leafcoop.network.photo_transfer import pack_photos
from leafcoop.network.spending import SignedSpending
from leafcoop.network.transport import HubDown
from leafcoop.privacy.ledger import Superseded
from leafcoop.privacy.phones.uploads import PhoneSum
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.scouting.federated import TRENDS

_AFTER_RUN_SECONDS = 5.0
_BETWEEN_SUMS_SECONDS = 3.0 * REMINDER_SECONDS
_MAX_UPLOADS = 10_000_000
_KINDS: dict[str, type[Participation]] = {GAP: GapParticipation, TRENDS: TrendsParticipation}


@dataclass
class _Run:
    offer: Offer
    participation: Participation
    schedule: RoundSchedule
    prepared: Future[Prepared]
    client: FarmClient | None = None
    round: int | None = None
    timeout: float = _BETWEEN_SUMS_SECONDS
    """Seconds without a message, after which the run counts as over."""


class FarmAgent:
    def __init__(
        self,
        home: FarmHome,
        photos: Path,
        spellings: Labels,
        tell: Callable[[str], None],
        columns: ColumnNames = USUAL_COLUMNS,
    ) -> None:
        self._home, self._photos, self._spellings, self._screen = home, photos, spellings, tell
        self._columns = columns
        self._run: _Run | None = None
        self._deliveries = Deliveries(home, photos, spellings, columns, self._tell)
        self._answered, self._gave_terms = time.monotonic(), False

    def is_idle(self) -> bool:
        """Whether this agent may be dropped. A new one can rejoin the same run, from the embedding cache."""
        run, silence = self._run, time.monotonic() - self._answered
        if self._deliveries.is_busy or (self._deliveries.awaits_the_hub and silence < REMINDER_SECONDS):
            return False
        return silence > _AFTER_RUN_SECONDS if run is None else run.prepared.done() and silence > run.timeout

    def answer(self, message: bytes) -> bytes:
        entry, body = Sent(what="", size=0), b""
        try:
            answer, body, entry = self._answer(*unpack(Question, message))
        except (Refused, PackageMissing) as refusal:
            self._tell(f"Refused: {refusal}")
            status = "superseded" if isinstance(refusal, Superseded) else "refused"
            answer = Answer.model_validate({"status": status, "cause": str(refusal)[:2000]})
        except Exception as error:  # whatever it was, the farm stays up, and its paths and photos stay here
            self._tell(f"Stopped: {described(error)}")
            cause = "It met a fault on its own computer, which is shown there."
            answer = Answer(status="refused", cause=cause)
        reply = pack(answer, body)
        if answer.status != "preparing":
            what = entry.what or f"{answer.status}: {answer.cause}"
            run = self._run.offer.run if self._run else None
            log_sent(self._home.path, entry.model_copy(update={"run": run, "what": what, "size": len(reply)}))
        self._answered = time.monotonic()
        return reply

    def _tell(self, text: str) -> None:
        """The text may name photos, so whether it can be shown must not bear on a reply."""
        with suppress(OSError, UnicodeError, LeafcoopError):
            self._screen(printable(text))

    def _answer(self, question: Question, body: bytes) -> tuple[Answer, bytes, Sent]:
        if question.kind == "offer":
            ready = self._on_offer(body)
            return Answer(status="done" if ready else "preparing"), b"", Sent(what="ready", size=0)
        run = self._run
        if question.kind == "news":
            self._deliveries.on_news(body)
            return Answer(status="done"), b"", Sent(what="receipt for the news", size=0)
        if question.kind == "model":
            is_busy = run and not run.prepared.done()
            answer = Answer(status="preparing") if is_busy else self._deliveries.on_model(body)
            return answer, b"", Sent(what="receipt for the model" if answer.status == "done" else "", size=0)
        if self._deliveries.is_busy:
            return Answer(status="preparing"), b"", Sent(what="", size=0)
        if run is None or run.client is None or run.offer.digest() != question.offer:
            return Answer(status="restarted", cause="It does not know this run."), b"", Sent(what="", size=0)
        if question.kind == "terms":
            return self._on_terms(run, body)
        if question.kind == "phones":
            return self._on_phones(run, body)
        if question.kind == "result":
            self._deliveries.forget()
            awaits_review = run.schedule.rounds[-1].name == REVIEW
            run.timeout = _BETWEEN_SUMS_SECONDS if awaits_review else _AFTER_RUN_SECONDS
            report = run.participation.keep_result(
                run.client, run.prepared.result(), question, body, self._tell
            )
            self._tell(f"Run {run.offer.run} is done. This farm's report: {report}")
            return Answer(status="done"), b"", Sent(what="receipt for the model", size=0)
        if question.kind == "photos":
            handed = run.schedule.hand_over(run.client.examples, run.client.name)
            self._tell(f"Handing over {len(handed):,} photos.")
            body = pack_photos(handed, run.offer)
            return Answer(status="done"), body, Sent(what=f"{len(handed)} photos", size=0)
        if question.stage in ("keys", PLAIN):
            run.round = read_request(run.schedule, body)[0].round
        elif run.round is None:
            return Answer(status="restarted", cause="It is not in this sum."), b"", Sent(what="", size=0)
        reply, current = run.client.answer(question.stage, body), run.schedule.rounds[run.round]
        run.timeout = _timeout_after(question.stage, run)
        entry, spending = Sent(what=question.stage, size=0, round=current.name), None
        if question.stage in ("upload", PLAIN):
            masked, noised = run.offer.privacy.masked, bool(run.schedule.unit)
            details = {"arrays": dict(current.shapes), "masked": masked, "noised": noised}
            entry = entry.model_copy(update=details)
            number = f"Round {run.round + 1} of {len(run.schedule.rounds)}"
            doing = "The model is here. Its review" if current.name == REVIEW else number
            self._tell(f"{doing}: sending {len(reply):,} bytes.")
            # A hub of release 7e53f64 could not read the record.
            if (ledger := run.client.ledger) and (self._gave_terms or ledger.has_memberships()):
                spending = signed_spending(self._home, ledger)
        return Answer(status="done", spending=spending), reply, entry

    def _on_terms(self, run: _Run, record: bytes) -> tuple[Answer, bytes, Sent]:
        ledger = run.participation.ledger()
        kept = parsed(SignedSpending, record, "record of spending", MAX_HEADER) if record else None
        if kept and kept.key == self._home.public_key and restore(ledger, kept.spending):
            self._tell(
                "The ledger lacked some of what this farm has spent. The hub's signed record restored it."
            )
        terms, self._gave_terms = run.participation.terms(ledger), True
        answer = Answer(status="done", spending=signed_spending(self._home, ledger))
        return answer, terms.model_dump_json().encode(), Sent(what="terms", size=0)

    def _on_phones(self, run: _Run, body: bytes) -> tuple[Answer, bytes, Sent]:
        if (sponsor := self._sponsor(run.offer, run.schedule)) is None:
            raise Refused("This run takes no phones.")
        vouched = sponsor.vouch(
            parsed(PhoneSum, body, "list of uploads", _MAX_UPLOADS), run.participation.ledger()
        )
        return Answer(status="done"), vouched.model_dump_json().encode(), Sent(what="word on phones", size=0)

    def _sponsor(self, offer: Offer, schedule: RoundSchedule) -> Sponsor | None:
        layout = layout_of(offer, schedule)
        return Sponsor(self._home.path, self._home.identity.name, layout) if layout else None

    def _on_offer(self, body: bytes) -> bool:
        """Whether the farm is ready. Embedding goes on in the background, while the hub keeps asking."""
        offer, run = parsed(Offer, body, "offer", MAX_OFFER), self._run
        if self._deliveries.is_busy or (run and not run.prepared.done()):
            return False
        if run and isinstance(cut := run.prepared.exception(), HubDown):
            self._tell(str(cut))
            run = None  # the hub is back, so the encoder's download can go on
        self._run = None  # so that a refusal withdraws the farm
        part, networked, schedule = self._accept(offer)
        if run is None or _example_inputs(run.participation) != _example_inputs(part):
            prepared = in_background(lambda: part.prepare(self._photos, self._spellings, self._tell))
            self._tell(f"Preparing photos for run {offer.run}, offered to {', '.join(offer.roster)}.")
            if isinstance(schedule, TrainingSchedule) and (opening := schedule.opening(offer.plan.method)):
                self._tell(opening)
            self._run = _Run(offer, part, schedule, prepared)
            return False
        ready, name, key = run.prepared.result(), self._home.identity.name, self._home.signing_key
        for problem in () if run.client else ready.problems:
            self._tell(f"Note: {problem.message}")
        is_unchanged = run.client and (run.offer, run.participation.policy) == (offer, part.policy)
        schedule = run.schedule if is_unchanged else part.schedule(ready.encoder)
        client = FarmClient(name, ready.examples, schedule, key, networked, part.memory())
        self._run = _Run(offer, part, schedule, run.prepared, client)
        return True

    def _accept(self, offer: Offer) -> tuple[Participation, NetworkContext, RoundSchedule]:
        policy, name = read_policy(self._home.path / POLICY), self._home.identity.name
        policy.check_offer(offer, name)
        if (offer.plan.method == TRENDS) != bool(offer.survey):
            raise Refused("The hub's offer is malformed: only a trends run has a survey, and it needs one.")
        if offer.plan.classes != len(offer.labels.names):
            raise Refused("The hub's offer is malformed: its plan and its labels differ in their classes.")
        kind = _KINDS.get(offer.plan.method, TrainingParticipation)
        part = kind(self._home, offer, policy, self._columns)
        try:
            schedule = part.schedule()
        except MethodUnavailable as error:
            self._tell(str(error))
            raise Refused("This farm cannot load the method. The cause is shown there.") from None
        except Refused:
            raise
        except LeafcoopError as error:
            raise Refused(f"This farm cannot run the hub's offer. {error}") from None
        policy.check_photos(schedule, name)
        sponsor = self._sponsor(offer, schedule)
        networked = NetworkContext(part.ledger(), offer.run, offer.roster, offer.as_bytes(), sponsor)
        check_schedule(schedule, networked)
        self._home.pin(offer.roster, offer.former_keys, self._tell)
        self._deliveries.note_gone(offer.membership.gone if offer.membership else ())
        return part, networked, schedule


def _timeout_after(stage: str, run: _Run) -> float:
    """While other farms work on a round, the hub says nothing to this one until its deadline."""
    if stage != "unmask" or run.offer.plan.recipe.sample < 1:
        return MAX_DEADLINE
    gets_no_result = not run.participation.gets_result or run.schedule.rounds[-1].name == REVIEW
    is_last = run.round == len(run.schedule.rounds) - 1
    return _AFTER_RUN_SECONDS if gets_no_result and is_last else _BETWEEN_SUMS_SECONDS


def _example_inputs(part: Participation) -> tuple[object, ...]:
    """What the examples depend on. Each run reads the photos afresh."""
    offer = part.offer
    return offer.run, offer.labels, offer.encoder, offer.plan, offer.privacy.noise, part.is_private
