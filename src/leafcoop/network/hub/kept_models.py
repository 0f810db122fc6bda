"""The models that a hub keeps, and which of them is published. docs/formats.md has the format."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from leafcoop.errors import LeafcoopError
from leafcoop.federation.saving import save_marked, standing_in
from leafcoop.model import storage
from leafcoop.model.card import SavedModel
from leafcoop.model.provenance import Provenance, RunId
from leafcoop.network.documents import Document
from leafcoop.network.hub.members import read_members
from leafcoop.records import Frozen
from leafcoop.report.review import Review

_PUBLICATION = "published.json"
_REVIEW = "review.json"


class Publication(Document):
    history: tuple[RunId, ...] = ()
    """Each model as it was published. A rollback adds an earlier one again."""

    @property
    def model(self) -> str | None:
        return self.history[-1] if self.history else None


class _StoredReview(Document):
    review: Review


class KeptModel(Frozen):
    run: str
    date: datetime | None
    members: tuple[str, ...] | None
    """These two are None for a model of release 7e53f64 that another hub or `train` made."""
    published: bool
    was_published: bool
    saved_as: str | None = None
    review: Review | None = None


@dataclass(frozen=True)
class KeptModels:
    hub: Path

    def folder(self, run: str) -> Path:
        return self.hub / "models" / run

    @property
    def is_set_up(self) -> bool:
        return (self.hub / _PUBLICATION).exists()

    def publication(self) -> Publication:
        path = self.hub / _PUBLICATION
        return Publication.read(path, "Delete it, and publish a model.") if path.exists() else Publication()

    def publish(self, run: str | None) -> None:
        """None only sets the record up."""
        Publication(history=(*self.publication().history, *filter(None, [run]))).write(
            self.hub / _PUBLICATION
        )

    def published(self) -> SavedModel | None:
        return storage.load(self.folder(run)) if (run := self.publication().model) else None

    def listing(self) -> list[KeptModel]:
        """The oldest first."""
        publication, found = self.publication(), []
        names = read_members(self.hub).saved_as
        for card in self.hub.glob(f"models/*/{storage.CARD}"):
            run, made = card.parent.name, self.provenance(card.parent.name)
            found.append(
                KeptModel(
                    run=run,
                    date=made.date if made else None,
                    members=made.members if made else None,
                    published=run == publication.model,
                    was_published=run in publication.history,
                    saved_as=names.get(run),
                    review=self.review(run),
                )
            )
        return sorted(found, key=lambda each: (each.date.timestamp() if each.date else 0, each.run))

    def provenance(self, run: str) -> Provenance | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            card = json.loads((self.folder(run) / storage.CARD).read_bytes())
            return Provenance.model_validate(card["provenance"])
        return None

    def review(self, run: str) -> Review | None:
        path = self.folder(run) / _REVIEW
        return _StoredReview.read(path, "Delete it.").review if path.exists() else None

    def keep_review(self, run: str, review: Review) -> None:
        _StoredReview(review=review).write(self.folder(run) / _REVIEW)

    def find(self, given: Path) -> KeptModel:
        """By its run or by any folder that holds it. A model from elsewhere is kept from now on."""
        kept = {each.run: each for each in self.listing()}
        if str(given) in kept and not (given / storage.CARD).is_file():
            return kept[str(given)]
        if not given.exists():
            raise LeafcoopError(
                f"{given} is neither a model's folder nor a run. The hub keeps: {', '.join(kept) or 'none'}."
            )
        model = storage.load(given)
        if model.card.personal_to or model.card.farms:
            raise LeafcoopError(
                f"{given} is a farm's own model, and can expose its photos. Give a shared one."
            )
        digest, made = storage.digest_of(model), model.card.provenance
        for run in [made.run] if made else kept:
            if run in kept and storage.digest_of(storage.load(self.folder(run))) == digest:
                return kept[run]
        if (run := made.run if made else f"model-{digest}") in kept:
            raise LeafcoopError(f"{given} is not the model that the hub keeps for run {run}.")
        save_marked(model, standing_in(given) or "good", self.folder(run))
        return next(each for each in self.listing() if each.run == run)
