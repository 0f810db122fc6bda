"""A farm's part in one run: its examples beforehand, and its models and own report afterwards."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError

from leafcoop.atomic import write_atomically, writing_in
from leafcoop.data.dataset import Dataset, NoPhotos, load_for_training, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm, read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.lists import LIST_SUFFIXES, ColumnNames
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.checkpoints import Checkpoints
from leafcoop.federation.client import FarmClient, Memory
from leafcoop.federation.results import FarmData, Outcome, unpack_result
from leafcoop.federation.saving import save_keeping_earlier, save_with_report
from leafcoop.federation.schedule import RoundSchedule, TrainingSchedule, build_schedule
from leafcoop.methods import find_method
from leafcoop.model import storage
from leafcoop.network.farm.encoders import allowed_encoder
from leafcoop.network.farm.home import LEDGER, FarmHome, sent_messages
from leafcoop.network.farm.policy import Policy
from leafcoop.network.messages import Offer, Question
from leafcoop.privacy.ledger import Ledger
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.progress import announce
from leafcoop.report.findings import Findings
from leafcoop.report.page import render
from leafcoop.tasks import task_for, task_of

MODEL = "model"
PERSONAL = "personal"
_WAIT_SECONDS = 60
"""For an `adapt` or a `train` that is writing in one of those folders."""


def read_own_farm(photos: Path, columns: ColumnNames) -> Farm:
    """NoPhotos if the folder or list is there and gives none, whatever the cause."""
    try:
        return read_farm(photos, columns)
    except LeafcoopError as error:
        if _is_there(photos):
            raise NoPhotos(str(error)) from None
        raise


def _is_there(photos: Path) -> bool:
    return photos.is_dir() or (photos.is_file() and photos.suffix.lower() in LIST_SUFFIXES)


def described(error: Exception) -> str:
    """For the farm's own screen."""
    return str(error) if isinstance(error, LeafcoopError) else repr(error)


@dataclass(frozen=True)
class Prepared:
    examples: Examples
    labels: Labels
    """The hub's, with this farm's own spellings."""
    encoder: Encoder
    """As this computer holds it."""
    problems: list[Problem]


@dataclass(frozen=True)
class Participation(ABC):
    """What differs between the kinds of run that a hub can offer."""

    home: FarmHome
    offer: Offer
    policy: Policy
    columns: ColumnNames

    @abstractmethod
    def schedule(self, encoder: Encoder | None = None) -> RoundSchedule: ...

    def ledger(self) -> Ledger:
        return Ledger(self.home.path / LEDGER, self.policy)

    def memory(self) -> Memory:
        return Memory()

    def prepare(self, photos: Path, spellings: Labels, tell: Callable[[str], None]) -> Prepared:
        offer, task = self.offer, task_for(self.offer.labels)
        encoder = allowed_encoder(self.policy, offer.encoder, self.home, tell)
        if task.name != offer.plan.task:
            raise Refused("The hub's offer is malformed: its plan and its labels differ in their task.")
        if (features := task.feature_count(encoder, offer.plan.recipe)) != offer.plan.features:
            raise Refused(
                f"The encoder gives {features} features, and the hub's plan has {offer.plan.features}."
            )
        labels = offer.labels.merged(spellings)
        try:
            return self._load(photos, spellings, encoder)
        except Exception as error:
            if not (offer.privacy.noise and _is_there(photos)):
                raise
            # To refuse would tell the hub, free of charge, whether the farm has photos of the classes named.
            masks = task.mask_store([], labels, offer.labels.names)
            nothing = replace(Examples.none(offer.plan.features), masks=masks)
            problem = Problem("empty_farm", f"This farm sends only noise in this run. {described(error)}")
            return Prepared(nothing, labels, encoder, [problem])

    def keep_result(
        self,
        client: FarmClient,
        prepared: Prepared,
        question: Question,
        body: bytes,
        tell: Callable[[str], None],
    ) -> Path:
        raise Refused("This run has only sums.")

    def _load(self, photos: Path, spellings: Labels, encoder: Encoder) -> Prepared:
        offer, task = self.offer, task_for(self.offer.labels)
        labels, classes = offer.labels.merged(spellings), offer.labels.names
        private = bool(offer.privacy.noise)
        farm = without_ignored(read_own_farm(photos, self.columns), labels)
        if task_of([farm]) is not task:
            raise NoPhotos(f"The hub trains on {task.name}, and this farm has none.")
        # Under noise, what one segmentation mask holds must not bear on how the others are read.
        labels = labels if private else task.complete_labels([farm], labels)
        dataset = load_for_training(
            [farm], labels, classes, encoder.quantised(), offer.plan.seed, private=private
        )
        dataset = self._completed(dataset, farm)
        return Prepared(dataset.everyone, labels, encoder, dataset.problems)

    def _completed(self, dataset: Dataset, farm: Farm) -> Dataset:
        return dataset


class TrainingParticipation(Participation):
    def schedule(self, encoder: Encoder | None = None) -> TrainingSchedule:
        return build_schedule(self.offer.plan, self.offer.privacy, encoder)

    def memory(self) -> Memory:
        """On disk, so that it outlasts a restart. Earlier runs' are of no more use."""
        own = self.home.path / "memory" / self.offer.digest().hex()[:16]
        for other in set(own.parent.glob("*")) - {own}:
            shutil.rmtree(other, ignore_errors=True)
        return Memory.kept_in(Checkpoints(own))

    def _completed(self, dataset: Dataset, farm: Farm) -> Dataset:
        return find_method(self.offer.plan.method).prepare(dataset, [farm], self.offer.plan.recipe)

    def keep_result(
        self,
        client: FarmClient,
        prepared: Prepared,
        question: Question,
        body: bytes,
        tell: Callable[[str], None],
    ) -> Path:
        """Save the shared model and the personal one, and return the path of the farm's own report."""
        home, offer, schedule = self.home.path, self.offer, client.schedule
        assert isinstance(schedule, TrainingSchedule)
        try:
            state = unpack_result(schedule, body)
            cost = max(question.cost, self.ledger().run_cost(offer.run))
            card = offer.card(schedule.context.method, question.farms, cost)
            outcome = Outcome(schedule, state, card.model_copy(update={"encoder": prepared.encoder}))
            model = outcome.model
        except (SafetensorError, ValueError, LookupError, TypeError) as error:
            raise Refused(f"The hub's model does not fit the run: {str(error)[:300]}") from None
        findings = outcome.findings(blind=True)
        with writing_in(home / MODEL, _WAIT_SECONDS):
            report = save_with_report(model, findings, home / MODEL, bounded=True)
        if not len(prepared.examples):
            return report
        try:
            self._keep_personal(outcome, findings, client, prepared, tell)
            return self._write_own_report(outcome, client, prepared, question)
        except Exception as error:
            if not offer.privacy.noise:
                raise
            # The hub chose the arrays, so a refusal would tell it, free of charge, that there are photos.
            tell(f"The shared model is saved, but this farm's own model or report failed: {described(error)}")
            return report

    def _keep_personal(
        self,
        outcome: Outcome,
        shared: Findings,
        client: FarmClient,
        prepared: Prepared,
        tell: Callable[[str], None],
    ) -> None:
        model, folder = outcome.model, self.home.path / PERSONAL
        spelt = replace(model, card=model.card.model_copy(update={"labels": prepared.labels}))
        if made := spelt.personal(prepared.examples, client.name):
            personal, advice = made
            with writing_in(folder, _WAIT_SECONDS):
                announce(save_keeping_earlier(personal, shared, folder, bounded=True))
            tell(f"{advice} It is in {folder if advice.use == 'personal' else self.home.path / MODEL}")

    def _write_own_report(
        self, outcome: Outcome, client: FarmClient, prepared: Prepared, question: Question
    ) -> Path:
        home, offer, schedule, own = self.home.path, self.offer, client.schedule, prepared.examples
        sent = sum(entry.size for entry in sent_messages(home) if entry.run == offer.run)
        farm = FarmData(own, own, client.memory.before(len(schedule.rounds)), sent, question.summed)
        # Under noise no figure of the other farms was released, so the overall ones are this farm's.
        outcome = replace(outcome, farms={client.name: farm}, everyone=own if offer.privacy.noise else None)
        update = {"own_report_of": client.name, "problems": tuple(prepared.problems)}
        page = render(outcome.findings(blind=True).model_copy(update=update))
        write_atomically(home / storage.REPORT, page.encode(), secret=True)
        return home / storage.REPORT
