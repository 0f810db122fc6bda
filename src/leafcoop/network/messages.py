"""The hub's requests and the farms' replies: a header that is one line of JSON, then a body."""

import hashlib
from typing import Literal, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import Encoder
from leafcoop.federation.plan import Plan
from leafcoop.federation.results import new_card
from leafcoop.methods import Method
from leafcoop.model.card import Card
from leafcoop.model.provenance import Provenance, RunId
from leafcoop.network.documents import first_fault
from leafcoop.network.enrolment import FarmName, SigningKey
from leafcoop.network.spending import SignedSpending
from leafcoop.privacy.cohorts import Groups, Membership, Terms
from leafcoop.privacy.config import PrivacyConfig
from leafcoop.privacy.phones.statement import PhoneUse, with_phones
from leafcoop.privacy.secure_aggregation import MAX_COHORT, Refused
from leafcoop.privacy.statement import model_statement, with_changes
from leafcoop.records import Extended, Frozen
from leafcoop.scouting.pools import Survey

VERSION = 2
"""Raise it whenever the messages or any method's rounds change.

2 adds the later fields of `Plan`, crops, changes of membership, publishing, trends, phones and `strips-2`.
A message names the lowest version that can read it, so different releases work together where they can.
"""
OTHER_VERSION = "A message has protocol version"
"""How every release begins its refusal of a later one's message."""
MAX_HEADER = 20_000
MAX_OFFER = 1_000_000
MAX_DEADLINE = 86_400
REMINDER_SECONDS = 600
"""A hub that is waiting repeats its offer this often. A farm that hears nothing for long frees its memory."""


class Offer(Extended, serialize_by_alias=True, validate_by_name=True):
    """A run, as data. A farm works out the rounds with its own installed code."""

    later = ("former_keys", "membership", "consents", "survey")
    run: RunId
    plan: Plan
    privacy: PrivacyConfig = Field(validation_alias="terms", serialization_alias="terms")
    labels: Labels
    encoder: Encoder
    roster: dict[FarmName, SigningKey] = Field(max_length=MAX_COHORT)
    former_keys: dict[FarmName, tuple[SigningKey, ...]] = {}
    """Of the farms that came back on another computer."""
    membership: Membership | None = None
    """Added once the farms have stated their terms."""
    consents: dict[FarmName, bytes] = {}
    """The signatures of farms that have left, and let the others go on."""
    survey: Survey | None = None
    """Of a trends run."""

    @property
    def version(self) -> int:
        is_second = (
            self.plan.leave_one_out
            or self.plan.revision > 1
            or self.plan.review
            or self.former_keys
            or self.survey
            or self.labels.has_crops_or_descriptions
            or self.encoder.reads_text
            or self.encoder.has_later_detector
        )
        return 2 if is_second else 1

    def as_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def digest(self) -> bytes:
        return hashlib.sha256(self.as_bytes()).digest()

    def card(
        self,
        method: Method,
        farms: int,
        cost: float,
        provenance: Provenance,
        summed: Groups,
        phones: PhoneUse | None,
    ) -> Card:
        terms, privacy = self.membership.terms if self.membership else {}, self.privacy
        if offices := sum(terms[name].sponsor_only for name in terms.keys() & set(provenance.members)):
            farms = max(farms - offices, 1)
            privacy = privacy.model_copy(update={"quorum": min(privacy.quorum, farms)})
        statement = model_statement(method, privacy, farms, cost)
        if self.membership and not self.privacy.noise:
            statement = with_changes(statement, self.membership, summed)
        statement = with_phones(statement, phones)
        card = new_card(method, self.plan.task, self.labels, self.encoder, self.plan.seed, statement)
        return card.model_copy(update={"provenance": provenance})


class FarmTerms(Frozen):
    """A farm's answer before a run. None of it depends on the photos."""

    terms: Terms
    groups: Groups
    last_summed: tuple[str, ...]
    summed_with: tuple[str, ...]
    """These three are from its ledger. The last leaves out farms that were only test sites."""
    is_exposed: bool = True
    """Whether the run has too little noise to excuse a change of farms."""


class Question(Extended):
    later = ("hold",)
    version: int = 1
    kind: Literal["offer", "terms", "phones", "sum", "photos", "result", "model", "news"]
    offer: bytes
    """Its digest."""
    stage: str = Field(default="", max_length=20)
    farms: int = Field(default=1, ge=1)
    cost: float = Field(default=0, ge=0, le=1e6)
    summed: bool = False
    """With a result: how many farms began, what the run cost, and whether this farm is in the shared sums."""
    hold: bool = False
    """With a result: it is a candidate, and the farm keeps the model that it has."""


class Answer(Extended):
    later = ("spending",)
    version: int = 1
    status: Literal["done", "preparing", "refused", "superseded", "restarted"]
    cause: str = Field(default="", max_length=2000)
    spending: SignedSpending | None = None


H = TypeVar("H", Question, Answer)
M = TypeVar("M", bound=BaseModel)
_ANY_HEADER = TypeAdapter(dict[str, object])


def parsed(kind: type[M], body: bytes, what: str, limit: int) -> M:
    """A message from the hub."""
    if len(body) > limit:
        raise Refused(f"The hub's {what} has {len(body):,} bytes, and the limit is {limit:,}.")
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise Refused(f"The hub's {what} is malformed ({first_fault(error)}).") from None


def pack(header: Question | Answer, body: bytes = b"") -> bytes:
    return header.model_dump_json().encode() + b"\n" + body


def unpack(kind: type[H], message: bytes) -> tuple[H, bytes]:
    end = message.find(b"\n", 0, MAX_HEADER)
    header = message[: max(end, 0)]
    try:
        if (version := _ANY_HEADER.validate_json(header).get("version")) not in range(1, VERSION + 1):
            raise Refused(
                f"{OTHER_VERSION} {str(version)[:20]}, and its receiver speaks {VERSION}. "
                "Install the same leafcoop at the hub and the farm."
            )
        return kind.model_validate_json(header), message[end + 1 :]
    except ValidationError as error:
        raise Refused(f"A message is malformed ({first_fault(error)}).") from None
