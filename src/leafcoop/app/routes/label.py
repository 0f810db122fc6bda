"""The page Label."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from leafcoop import api
from leafcoop.app.jobs import Job
from leafcoop.app.responses import as_json
from leafcoop.app.routes.classes import classes_of, listed_classes
from leafcoop.app.workspace import Workspace
from leafcoop.config import FIELD
from leafcoop.data.class_folders import names_a_diagnosis
from leafcoop.data.labels import Labels
from leafcoop.encoders.spec import find_encoder
from leafcoop.errors import LeafcoopError
from leafcoop.labelling.folder import PhotoFolder
from leafcoop.labelling.guesses import Guesser
from leafcoop.model import storage

SHOWN = 24
"""Photos of a group, which one action accepts."""
_PAGE = 48
_MOST_DOUBTED = 3


@dataclass
class _Labelling:
    space: Workspace
    guesser: Guesser | None = None
    made_from: object = None

    @property
    def reads_descriptions(self) -> bool:
        return self.space.quality == FIELD or self.space.remembered.reads_descriptions

    def keep_up(self) -> Guesser | None:
        """Begin whatever work is due. Returns the guesser, if it is of the present photos and model."""
        space, photos = self.space, self.space.photos()
        model = (path := space.shared_model) and (path / storage.CARD).read_bytes()
        needed = photos, model, space.labels(), self.reads_descriptions
        if needed != self.made_from and photos.names and not photos.has_masks:
            if not space.jobs.is_running("prepare"):
                self.guesser, self.made_from = None, needed
                space.jobs.start("prepare", self._prepare)
            return None
        if (guesser := self.guesser) and guesser.is_stale:
            space.jobs.start("fit", lambda job: guesser.fit())
        if guesser and not guesser.is_measured:
            space.jobs.start("measure", lambda job: guesser.measure())
        return guesser

    def _prepare(self, job: Job) -> None:
        space, labels = self.space, self.space.labels()
        model = api.load(space.shared_model) if space.shared_model else None
        if model is None and self.reads_descriptions and len(labels.names) > 1:
            with suppress(LeafcoopError):
                model = api.load(space.start_model)
            if not (model and model.card.labels == labels):
                job.tell("Reading the descriptions. The first time, this downloads 1.5 GB.")
                model = api.start(space.labels_path, out=space.start_model, encoder=space.encoder)
        quality = "fast" if space.quality in (None, FIELD) else str(space.quality)
        encoder = None if model else find_encoder(space.encoder, quality=quality)
        self.guesser = Guesser(space.photos(), model, labels, encoder)

    def make_model(self, job: Job) -> None:
        space = self.space
        start = space.shared_model or (space.start_model if self.reads_descriptions else None)
        folder, labels = space.photos().save(), space.existing_labels
        if start and (start / storage.CARD).exists():
            api.load(start).adapt(folder, out=space.own_model, labels=labels)
        else:
            api.train([folder], out=space.own_model, labels=labels, encoder=space.encoder)
        job.tell(f"The model is saved in {space.own_model}. Diagnose and Outbreaks can use it.")


def _doubtful_folders(
    photos: PhotoFolder, counts: Counter[str], listed: Labels
) -> list[tuple[str, list[str]]]:
    """The labels that only a folder's name gives, and that may be a field's or a visit's."""
    if not (listed.names or counts[""]):  # all are in folders, and nothing says otherwise
        return []
    chosen = {each.label for each in photos.decisions().values()}
    doubted = [
        label
        for label in counts.keys() - chosen - {""}
        if not (listed.resolve(label) or listed.ignores(label) or names_a_diagnosis(label))
    ]
    return [(label, photos.folders_named(label)) for label in sorted(doubted)[:_MOST_DOUBTED]]


def routes(space: Workspace) -> APIRouter:
    router, labelling = APIRouter(prefix="/label"), _Labelling(space)

    @router.get("")
    def overview(groups: bool = True) -> Response:
        with space.lock:
            guesser, photos = labelling.keep_up(), space.photos()
        listed, typed, counts = listed_classes(space), photos.counts(), Counter[str]()
        classes = listed.covering(filter(None, typed))
        for label, count in typed.items():
            counts[classes.resolve(label) or label] += count
        unreadable = (
            [name for name in guesser.unreadable if photos.labels().get(name) == ""] if guesser else []
        )
        return as_json(
            files=len(photos.names),
            has_masks=photos.has_masks,
            unlabelled=counts.pop("", 0) - len(unreadable),
            left_out=len(photos.names) - len(photos.labels()),
            unreadable=unreadable,
            doubtful_folders=_doubtful_folders(photos, typed, listed),
            counts=dict(sorted(counts.items())),
            classes=sorted(classes.names, key=str.casefold),
            notes=[each.message for each in photos.problems],
            is_ready=guesser is not None,
            groups=guesser.groups(SHOWN) if guesser and groups else [],
            progress=guesser and guesser.progress,
            jobs={name: space.jobs.shown(name) for name in ("prepare", "fit", "measure", "own model")},
            can_read_descriptions=not space.shared_model and space.quality is None,
            reads_descriptions=labelling.reads_descriptions,
        )

    @router.get("/done")
    def labelled(label: str = "", page: Annotated[int, Query(ge=0)] = 0) -> Response:
        """The photos with this label, or with none, those that were left out."""
        photos = space.photos()
        labels, classes = photos.labels(), classes_of(space)
        spellings = {each for each in photos.counts() if each and label in (each, classes.resolve(each))}
        files = [name for name in photos.names if labels.get(name) in (spellings if label else {None})]
        return as_json(
            files=files[page * _PAGE : (page + 1) * _PAGE],
            every=files,
            pages=-(-len(files) // _PAGE),
            folders=[each for each in photos.folders_named(label) if each not in photos.decisions()],
        )

    @router.post("/reload")
    def reload(reads_descriptions: Annotated[bool | None, Body(embed=True)] = None) -> None:
        if reads_descriptions is not None:
            space.remember(reads_descriptions=reads_descriptions)
        space.photos(afresh=True)

    @router.post("/model")
    def make_model() -> None:
        space.jobs.start("own model", labelling.make_model)

    if not space.is_hub and space.photo_folder:  # so that the grid is ready sooner
        space.jobs.start("open", lambda job: overview(groups=False))
    return router
