"""A farm's answers to its hub."""

import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from leafcoop.data.labels import Labels
from leafcoop.errors import LeafcoopError
from leafcoop.federation.aggregation import PLAIN, read_request
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.federation.client import FarmClient, Memory, NetworkContext, check_schedule
from leafcoop.federation.schedule import RoundSchedule, build_schedule
from leafcoop.network.documents import first_fault
from leafcoop.network.farm.gap import GapLedger
from leafcoop.network.farm.home import LEDGER, POLICY, FarmHome, Sent, log_sent
from leafcoop.network.farm.policy import read_policy
from leafcoop.network.farm.training import Prepared, keep_result, prepare
from leafcoop.network.messages import MAX_OFFER, Answer, Offer, Question, pack, unpack
from leafcoop.network.photo_transfer import pack_photos
from leafcoop.privacy.ledger import Ledger, Superseded
from leafcoop.privacy.secure_aggregation import Refused


@dataclass
class _Run:
    offer: Offer
    digest: bytes
    schedule: RoundSchedule
    prepared: Future[Prepared]
    member: FarmClient | None = None
    round: int | None = None


class FarmAgent:
    def __init__(self, home: FarmHome, photos: Path, spellings: Labels, tell: Callable[[str], None]) -> None:
        self._home, self._photos, self._spellings, self._tell = home, photos, spellings, tell
        self._run: _Run | None = None

    def answer(self, message: bytes) -> bytes:
        entry, body = Sent(what="", size=0), b""
        try:
            answer, body, entry = self._answer(*unpack(Question, message))
        except Refused as refusal:
            self._tell(f"Refused: {refusal}")
            status = "superseded" if isinstance(refusal, Superseded) else "refused"
            answer = Answer.model_validate({"status": status, "cause": str(refusal)[:2000]})
        except Exception as error:  # whatever it was, the farm stays up, and its paths and photos stay here
            self._tell(f"Stopped: {error if isinstance(error, LeafcoopError) else repr(error)}")
            answer = Answer(
                status="refused", cause="It met a fault on its own computer, which is shown there."
            )
        reply = pack(answer, body)
        if answer.status != "preparing":
            what = entry.what or f"{answer.status}: {answer.cause}"
            run = self._run.offer.run if self._run else None
            log_sent(self._home.path, entry.model_copy(update={"run": run, "what": what, "size": len(reply)}))
        return reply

    def _answer(self, question: Question, body: bytes) -> tuple[Answer, bytes, Sent]:
        if question.kind == "offer":
            ready = self._consider(body)
            return Answer(status="done" if ready else "preparing"), b"", Sent(what="ready", size=0)
        run = self._run
        if run is None or run.member is None or run.digest != question.offer:
            return Answer(status="restarted", cause="It does not know this run."), b"", Sent(what="", size=0)
        if question.kind != "sum" and run.offer.plan.method == "gap":
            raise Refused("A gap run has only sums.")
        if question.kind == "result":
            sent = keep_result(self._home, run.offer, run.member, run.prepared.result(), question, body)
            self._tell(f"Run {run.offer.run} is done. This farm's report: {sent}")
            return Answer(status="done"), b"", Sent(what="receipt for the model", size=0)
        if question.kind == "photos":
            handed = run.member.hand_over()
            self._tell(f"Handing over {len(handed):,} photos.")
            return (
                Answer(status="done"),
                pack_photos(handed, run.offer),
                Sent(what=f"{len(handed)} photos", size=0),
            )
        if question.stage in ("keys", PLAIN):
            run.round = read_request(run.schedule, body)[0].round
        elif run.round is None:
            return Answer(status="restarted", cause="It is not in this sum."), b"", Sent(what="", size=0)
        reply, current = run.member.answer(question.stage, body), run.schedule.rounds[run.round]
        entry = Sent(what=question.stage, size=0, round=current.name)
        if question.stage in ("upload", PLAIN):
            privacy = run.offer.privacy
            details = {
                "arrays": dict(current.shapes),
                "masked": privacy.masked,
                "noised": bool(privacy.noise),
            }
            entry = entry.model_copy(update=details)
            self._tell(f"Round {run.round + 1} of {len(run.schedule.rounds)}: sending {len(reply):,} bytes.")
        return Answer(status="done"), reply, entry

    def _consider(self, body: bytes) -> bool:
        """Whether the farm is ready. Embedding goes on in the background, while the hub keeps asking."""
        if len(body) > MAX_OFFER:
            raise Refused(f"The hub's offer has {len(body):,} bytes, and the limit is {MAX_OFFER:,}.")
        try:
            offer = Offer.model_validate_json(body)
        except ValidationError as error:
            raise Refused(f"The hub's offer is malformed ({first_fault(error)}).") from None
        run = self._run
        if run and not run.prepared.done():
            return False
        self._run = None  # so that a refusal withdraws the farm
        networked, schedule = self._accept(offer)
        if run is None or _needs(run.offer) != _needs(offer):
            policy = read_policy(self._home.path / POLICY)
            prepared = _in_background(
                lambda: prepare(self._photos, self._spellings, offer, policy, self._home)
            )
            self._tell(f"Preparing photos for run {offer.run}, with {', '.join(offer.roster)}.")
            self._run = _Run(offer, offer.digest(), schedule, prepared)
            return False
        examples = run.prepared.result().examples
        if run.member is None:
            for problem in run.prepared.result().problems:
                self._tell(f"Note: {problem.message}")
        schedule = (
            run.schedule
            if run.member and run.digest == offer.digest()
            else build_schedule(offer.plan, offer.privacy, run.prepared.result().encoder)
        )
        member = FarmClient(
            self._home.identity.name,
            examples,
            schedule,
            self._home.signing_key,
            networked,
            self._memory(offer),
        )
        self._run = replace(
            run,
            offer=offer,
            digest=offer.digest(),
            schedule=schedule,
            member=member,
            round=None,
        )
        return True

    def _memory(self, offer: Offer) -> Memory:
        """On disk, so that it outlasts a restart. Earlier runs' are of no more use."""
        if offer.plan.method == "gap":  # it remembers nothing, and a training run may be unfinished
            return Memory()
        own = self._home.path / "memory" / offer.digest().hex()[:16]
        for other in set(own.parent.glob("*")) - {own}:
            shutil.rmtree(other, ignore_errors=True)
        return Memory.kept_in(Checkpoints(own))

    def _accept(self, offer: Offer) -> tuple[NetworkContext, RoundSchedule]:
        policy = read_policy(self._home.path / POLICY)
        policy.check_offer(offer, self._home.identity.name)
        if offer.plan.classes != len(offer.labels.names):
            raise Refused("The hub's offer is malformed: its plan and its labels differ in their classes.")
        try:
            schedule = build_schedule(offer.plan, offer.privacy)
        except LeafcoopError as error:
            raise Refused(f"The hub's offer is malformed. {error}") from None
        ledger, site = Ledger(self._home.path / LEDGER, policy), offer.plan.test_site
        if offer.plan.method == "gap" and site is not None:
            ledger = GapLedger(ledger.path, policy, site, site == self._home.identity.name)
            ledger.check_offer(offer)
        networked = NetworkContext(ledger, offer.run, offer.roster, offer.as_bytes())
        check_schedule(schedule, networked)
        self._home.pin(offer.roster)
        return networked, schedule


def _needs(offer: Offer) -> tuple[object, ...]:
    """What the examples depend on. Each run reads the photos afresh."""
    return offer.run, offer.labels, offer.encoder, offer.plan, offer.privacy.noise


def _in_background(work: Callable[[], Prepared]) -> Future[Prepared]:
    """On a daemon thread, as an executor's would keep Ctrl-C waiting for up to an hour."""
    future: Future[Prepared] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future
