"""The hub's requests to its farms during a run: who is ready, who dropped out and why, and the bytes."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from typing import Self

from leafcoop.network import transport
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.members import keep_spending
from leafcoop.network.hub.run_record import Run
from leafcoop.network.messages import MAX_HEADER, REMINDER_SECONDS, Answer, Question, pack, unpack
from leafcoop.privacy.cohorts import listed
from leafcoop.privacy.secure_aggregation import Aborted, Refused

_SLOWEST_RATE = 8000
"""Bytes a second. A message's deadline grows with its size at this rate."""
_POLL_SECONDS = 0.5
_QUIET_SECONDS = 15
_LONGEST_PREPARATION = 24 * 3600

Tell = Callable[[str], None]


def seconds_for(deadline: float, size: int) -> float:
    return deadline + size / _SLOWEST_RATE


class FarmConnections:
    def __init__(self, hub: HubFolder, run: Run, deadline: float, tell: Tell) -> None:
        self.hub, self.run, self.deadline, self.tell = hub, run, deadline, tell
        self.ready: set[str] = set()
        self.preparing: set[str] = set()
        self.refusing: set[str] = set()
        """Farms that refused the run, or whose messages were refused."""
        self.faults: dict[str, str] = {}
        """How each farm dropped out since this was cleared: a status of `Answer`, or "silent"."""
        self._heard: dict[str, float] = {}
        self._stack = ExitStack()
        self._client: transport.ControlClient | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._stack.close()

    def set_stage(self, text: str) -> None:
        if text != self.run.record.stage:
            self.run.update(stage=text)

    def say_waiting(self, text: str) -> None:
        if text != self.run.record.stage:
            self.tell(f"The run is {text}.")
        self.set_stage(text)

    def offer_question(self) -> tuple[Question, bytes]:
        offer = self.run.offer
        return Question(version=offer.version, kind="offer", offer=offer.digest()), offer.as_bytes()

    def ask(
        self, questions: Mapping[str, tuple[Question, bytes]], reply_size: int, *, needed: bool = True
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the bodies of the farms that did as asked. If that is not `needed`, a farm may refuse."""
        if not questions:
            return
        packed: dict[tuple[Question, int], bytes] = {}  # one copy of what goes to many farms
        for question, body in questions.values():
            if (question, id(body)) not in packed:
                packed[question, id(body)] = pack(question, body)
        messages = {name: packed[question, id(body)] for name, (question, body) in questions.items()}
        size = max(map(len, messages.values())) + reply_size
        seconds = seconds_for(self.deadline, size)
        received, sent = Counter(self.run.record.bytes_from), Counter(self.run.record.bytes_to)
        for name, reply in self._exchange(messages, seconds, reply_size + MAX_HEADER):
            self.preparing.discard(name)
            if isinstance(reply, transport.NoReply):
                self.mark_dropped(name, "silent", f"It {reply.cause}.")
                continue
            self._heard[name] = time.monotonic()
            received[name] += len(reply)
            sent[name] += len(messages[name])
            try:
                answer, body = unpack(Answer, reply)
            except Refused as cause:
                self.mark_dropped(name, "refused", str(cause))
                continue
            if answer.spending and answer.spending.key == self.run.offer.roster.get(name):
                keep_spending(self.hub.path, name, answer.spending)
            if answer.status == "done":
                yield name, body
            elif answer.status == "preparing":
                self.ready.discard(name)
                self.preparing.add(name)
            elif needed or answer.status != "refused":
                self.mark_dropped(name, answer.status, answer.cause)
        self.run.update(bytes_from=dict(received), bytes_to=dict(sent))

    def mark_dropped(self, name: str, how: str, cause: str) -> None:
        self.faults[name] = how
        self.ready.discard(name)
        if self.run.record.left_out.get(name) != cause:
            self.tell(f"{name} is out: {cause}")
            self.run.update(left_out={**self.run.record.left_out, name: cause})

    def mark_returned(self, names: Collection[str]) -> None:
        self.run.update(left_out={n: why for n, why in self.run.record.left_out.items() if n not in names})

    def send_offer(self, names: Collection[str]) -> None:
        """Offer the run, once, to those of `names` that are connected and have not lately answered."""
        fresh = {name for name in self.ready if time.monotonic() - self._heard[name] < REMINDER_SECONDS}
        absent = set(names) - fresh - self.refusing
        online = self._online() if absent else set()
        self.preparing &= online
        asked, question = sorted(absent & online), self.offer_question()
        for name in asked:
            self.faults.pop(name, None)
        for name, _ in self.ask(dict.fromkeys(asked, question), 0):
            self.ready.add(name)
        self.refusing |= {name for name in asked if self.faults.get(name) == "refused"}

    def wait_for(self, names: Collection[str], enough: int, *, preparing_too: bool = False) -> set[str]:
        """Those that are ready, once `enough` are or the deadline has passed.

        The clock stops while a farm that is needed is embedding. With `preparing_too`, one that is not needed
        is waited for up to the deadline.
        """
        began = since = time.monotonic()
        told: set[str] = set()
        while True:
            self.send_offer(names)
            ready, now = self.ready & set(names), time.monotonic()
            busy = bool(self.preparing & set(names)) and now - began < _LONGEST_PREPARATION
            since = now if busy and len(ready) < enough else since
            expected = set(names) & self.hub.roster().keys() - self.refusing
            satisfied = len(ready) >= enough and not (busy and preparing_too)
            if satisfied or expected <= ready or now - since > self.deadline:
                return ready
            if now - began > _QUIET_SECONDS and expected - ready != told:
                self.tell(f"Waiting for {listed(told := expected - ready)}.")
            self.set_stage(f"waiting for {', '.join(sorted(expected - ready))}")
            self.pause(now - began)

    def pause(self, waited: float) -> None:
        time.sleep(min(10, _POLL_SECONDS + waited / 20))

    def causes(self) -> str:
        return "".join(f"\n  {name}: {cause}" for name, cause in sorted(self.run.record.left_out.items()))

    def below_quorum(self, ready: int) -> Aborted:
        quorum = self.run.offer.privacy.quorum
        return Aborted(f"Only {ready} farms are ready, and the quorum is {quorum}.{self.causes()}")

    def _online(self) -> set[str]:
        try:
            return transport.online(self.hub)
        except transport.HubDown:
            return set()

    def _exchange(
        self, messages: Mapping[str, bytes], seconds: float, limit: int
    ) -> Iterator[tuple[str, bytes | transport.NoReply]]:
        """While `hub serve` is down, every farm is silent."""
        unanswered = set(messages)
        try:
            self._client = self._client or self._stack.enter_context(transport.connect(self.hub))
            for name, reply in self._client.ask(messages, seconds, limit):
                unanswered.discard(name)
                yield name, reply
        except transport.HubDown as error:
            self._client = None
            self._stack.close()
            for name in sorted(unanswered):
                yield name, transport.NoReply(f"could not be asked: {str(error).rstrip('.')}")
