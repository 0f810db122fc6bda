"""Getting the published model, and the hub's news, to each farm that lacks them."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from leafcoop.config import DEFAULT_DEADLINE
from leafcoop.federation.saving import standing_in
from leafcoop.model import storage
from leafcoop.network import transport
from leafcoop.network.delivery import Bulletin, Delivery
from leafcoop.network.hub.connections import Tell, seconds_for
from leafcoop.network.hub.folder import HubFolder
from leafcoop.network.hub.kept_models import KeptModels
from leafcoop.network.hub.members import editing_members, read_members, receipt
from leafcoop.network.messages import MAX_HEADER, OTHER_VERSION, VERSION, Answer, Question, pack, unpack
from leafcoop.privacy.secure_aggregation import Refused


def lacking_model(hub: HubFolder) -> set[str]:
    history, held = KeptModels(hub.path).publication().history, read_members(hub.path).has_model
    return {name for name, key in hub.roster().items() if history and held.get(name) != receipt(key, history)}


def mark_delivered(hub: HubFolder, keys: Mapping[str, bytes], history: tuple[str, ...] = ()) -> None:
    """`history` is the publication's when the model was sent, if there may have been another since."""
    history = history or KeptModels(hub.path).publication().history
    with editing_members(hub.path) as members:
        members.has_model.update({name: receipt(key, history) for name, key in keys.items()})


@dataclass
class Publisher:
    """Use it only while holding the lock on the farms' connections."""

    hub: HubFolder
    tell: Tell
    deadline: float = DEFAULT_DEADLINE
    refused: dict[tuple[str, str], str] = field(default_factory=dict)
    """By farm and by what it was sent. It is not asked again until it reconnects."""

    def deliver(self) -> set[str]:
        """Ask each connected farm once. Returns those that are still at work on the model."""
        with suppress(transport.HubDown):
            online, roster = transport.online(self.hub), self.hub.roster()
            self.refused = {asked: why for asked, why in self.refused.items() if asked[0] in online}
            keys = {name: key for name, key in roster.items() if name in online}
            self._send_news(keys)
            return self._send_model({name: keys[name] for name in lacking_model(self.hub) & keys.keys()})
        return set()

    def _send_model(self, keys: Mapping[str, bytes]) -> set[str]:
        kept = KeptModels(self.hub.path)
        publication = kept.publication()
        what = f"publication {len(publication.history)}"
        if not (due := [name for name in keys if (name, what) not in self.refused]):
            return set()
        model = storage.load(folder := kept.folder(str(publication.model)))
        card, arrays = storage.as_bytes(model)
        standing = standing_in(folder) or "good"
        header = Delivery(card=card.decode(), digest=storage.digest_of(model), standing=standing)
        line = header.model_dump_json().encode() + b"\n"
        statuses = dict(self._ask(due, "model", what, line))
        lacking = [name for name, status in statuses.items() if status == "restarted"]
        statuses |= self._ask(lacking, "model", what, line + arrays)
        self.refused |= {(n, what): "It asked again." for n in lacking if statuses.get(n) == "restarted"}
        if done := sorted(name for name, status in statuses.items() if status == "done"):
            mark_delivered(self.hub, {name: keys[name] for name in done}, publication.history)
            self.tell(f"The model of {publication.model} is now at {', '.join(done)}.")
        return {name for name, status in statuses.items() if status == "preparing"}

    def _send_news(self, keys: Mapping[str, bytes]) -> None:
        members, records, labels = read_members(self.hub.path), self.hub.farm_records(), self.hub.labels()
        bulletin = Bulletin(
            labels=labels,
            added=tuple(name for name in labels.names if name not in members.first_classes),
            keys={
                n: (*f.former_keys, f.signing_key)
                for n, f in records.items()
                if f.former_keys and f.signing_key
            },
            gone=tuple(name for name, farm in records.items() if farm.revoked and farm.signing_key),
        )
        if not (bulletin.added or bulletin.keys or bulletin.gone):
            return
        text = bulletin.model_dump_json()
        receipts = {name: receipt(key, text) for name, key in keys.items()}
        due = [
            n
            for n, each in receipts.items()
            if members.has_news.get(n) != each and (n, text) not in self.refused
        ]
        if done := [name for name, status in self._ask(due, "news", text, text.encode()) if status == "done"]:
            with editing_members(self.hub.path) as members:
                members.has_news.update({name: receipts[name] for name in done})

    def _ask(self, farms: Collection[str], kind: str, what: str, body: bytes) -> Iterator[tuple[str, str]]:
        """The status of each farm that answers."""
        if not farms:
            return
        message = pack(Question.model_validate({"version": VERSION, "kind": kind, "offer": b""}), body)
        with transport.connect(self.hub) as client:
            seconds = seconds_for(self.deadline, len(message))
            for name, reply in client.ask(dict.fromkeys(sorted(farms), message), seconds, MAX_HEADER):
                if isinstance(reply, transport.NoReply):
                    continue
                try:
                    answer, _ = unpack(Answer, reply)
                except Refused as error:
                    answer = Answer(status="refused", cause=str(error))
                if answer.status == "refused":
                    cause = (
                        "Its leafcoop is too old. Upgrade it."
                        if OTHER_VERSION in answer.cause
                        else answer.cause
                    )
                    self.refused[name, what] = cause
                    self.tell(f"{name} did not take the {kind}: {cause}")
                yield name, answer.status
