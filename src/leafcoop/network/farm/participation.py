"""A farm's part in one run, of either kind: its ledger and its examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from leafcoop.data.dataset import Dataset, NoPhotos, load_for_training, without_ignored
from leafcoop.data.examples import Examples
from leafcoop.data.folders import Farm, read_farm
from leafcoop.data.labels import Labels
from leafcoop.data.lists import LIST_SUFFIXES, ColumnNames
from leafcoop.encoders.spec import Encoder
from leafcoop.errors import LeafcoopError, Problem
from leafcoop.federation.client import FarmClient, Memory
from leafcoop.federation.schedule import RoundSchedule
from leafcoop.network.departure import is_consent
from leafcoop.network.farm.encoders import allowed_encoder
from leafcoop.network.farm.home import LEDGER, FarmHome
from leafcoop.network.farm.policy import Policy
from leafcoop.network.messages import FarmTerms, Offer, Question
from leafcoop.privacy.cohorts import refined
from leafcoop.privacy.ledger import REPEAT_ALLOWANCE, Ledger
from leafcoop.privacy.secure_aggregation import Refused
from leafcoop.tasks import task_for, task_of

PROPOSE = "To ask the hub for a new class, run `leafcoop farm propose NAME`."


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
    gets_result: ClassVar[bool] = True
    """Whether the hub sends anything after the last sum."""

    @abstractmethod
    def schedule(self, encoder: Encoder | None = None) -> RoundSchedule: ...

    @property
    def adds_noise(self) -> bool:
        """Of its own, in a run that has none."""
        return self.policy.terms(noised=bool(self.offer.privacy.noise)).on_change == "noise"

    @property
    def is_private(self) -> bool:
        """Whether nothing but its noised uploads may tell the hub about the photos."""
        return self.adds_noise or bool(self.offer.privacy.noise)

    def ledger(self) -> Ledger:
        keys = {name: key for name, key in self.home.peers().items() if self.policy.trusts(key)}
        consents = self.offer.consents
        released = frozenset(n for n, each in consents.items() if n in keys and is_consent(n, keys[n], each))
        return Ledger(
            self.home.path / LEDGER, self.policy, membership=self.offer.membership, released=released
        )

    def terms(self, ledger: Ledger) -> BaseModel:
        """What the hub needs to know in order to choose the run's farms."""
        history = ledger.history()
        return FarmTerms(
            terms=ledger.limits.terms(noised=bool(self.offer.privacy.noise)),
            groups=refined((), history.cohorts),
            last_summed=tuple(sorted(history.sums[-1].summed if history.sums else ())),
            summed_with=tuple(sorted(history.terms)),
            is_exposed=not self.offer.privacy.noise
            or ledger.is_weak((1 + REPEAT_ALLOWANCE) * self.schedule().total_cost),
        )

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
        if self.policy.sponsor_only:
            return Prepared(Examples.none(offer.plan.features), labels, encoder, [])
        try:
            return self._load(photos, spellings, encoder)
        except Exception as error:
            if not (self.is_private and _is_there(photos)):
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
        private = self.is_private
        farm = without_ignored(read_own_farm(photos, self.columns), labels)
        if task_of([farm]) is not task:
            raise NoPhotos(f"The hub trains on {task.name}, and this farm has none.")
        # Under noise, what one segmentation mask holds must not bear on how the others are read.
        labels = labels if private else task.complete_labels([farm], labels)
        dataset = load_for_training(
            [farm], labels, classes, encoder.quantised(), offer.plan.seed, private=private
        )
        dataset = self._completed(dataset, farm)
        problems = [
            replace(each, message=f"{each.message} {PROPOSE}") if each.kind == "unknown_labels" else each
            for each in dataset.problems
        ]
        return Prepared(dataset.everyone, labels, encoder, problems)

    def _completed(self, dataset: Dataset, farm: Farm) -> Dataset:
        return dataset
