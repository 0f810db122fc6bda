"""The page Review: the audit's findings, as cases that a person can decide."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import TypeAdapter
from pydantic_core import to_json

from leafcoop.app.jobs import Job
from leafcoop.app.responses import as_json
from leafcoop.app.routes.classes import classes_of
from leafcoop.app.workspace import Workspace
from leafcoop.atomic import write_atomically
from leafcoop.auditing.results import Audit
from leafcoop.auditing.run import audit
from leafcoop.config import DEFAULT_ENCODER
from leafcoop.data.decisions import WRONG_LABEL
from leafcoop.errors import printable
from leafcoop.labelling.folder import PhotoFolder

_PAGE = 12
_TOGETHER = ("in_two_classes", "in_two_splits", "same_scene")
_ONE_BY_ONE = ("dark", "blurred", "tiny", "unreadable")
_KINDS = (WRONG_LABEL, *_TOGETHER, "copies", *_ONE_BY_ONE)


@dataclass(frozen=True)
class Case:
    files: tuple[str, ...]
    suggested: str | None = None


@dataclass(frozen=True)
class Cases:
    by_kind: dict[str, list[Case]]
    notes: list[str]
    """The findings that are about no photo in particular."""


def cases_of(found: Audit, photos: PhotoFolder) -> Cases:
    names, by_kind = {printable(photos.path / name): name for name in photos.names}, defaultdict(list)

    def each_case() -> Iterator[tuple[str, Case]]:
        yield from ((WRONG_LABEL, Case((each.path,), each.suggested)) for each in found.suspects)
        yield from (("copies", Case(tuple(paths))) for paths in found.copies)
        for problem in found.problems:
            if problem.kind in _TOGETHER:
                yield problem.kind, Case(problem.paths)
            elif problem.kind in _ONE_BY_ONE:
                yield from ((problem.kind, Case((path,))) for path in problem.paths)

    decisions = photos.decisions()
    for kind, case in each_case():
        files = tuple(names[path] for path in case.files if path in names)
        if not all(name in decisions and kind in decisions[name].checked for name in files):
            by_kind[kind].append(Case(files, case.suggested))
    notes = [each.message for each in found.problems if each.kind not in (*_KINDS, "left_out")]
    return Cases({kind: by_kind[kind] for kind in _KINDS if kind in by_kind}, notes)


@lru_cache(maxsize=1)
def _stored(path: Path, changed: int) -> Cases:
    return TypeAdapter(Cases).validate_json(path.read_bytes())


def routes(space: Workspace) -> APIRouter:
    router, path = APIRouter(prefix="/review"), space.scratch / "cases.json"

    def check(job: Job) -> None:
        photos = space.photos(afresh=True)
        encoder = DEFAULT_ENCODER if space.quality or not space.encoder else space.encoder
        found = audit(photos.save(), labels=space.existing_labels, encoder=encoder)
        write_atomically(path, to_json(cases_of(found, photos)), secret=True)

    @router.post("")
    def start() -> None:
        space.jobs.start("audit", check)

    @router.get("")
    def overview(kind: str = "", page: Annotated[int, Query(ge=0)] = 0) -> Response:
        photos, job = space.photos(), space.jobs.shown("audit")
        if not path.exists():
            return as_json(job=job, kinds=None)
        cases, labels, decisions = _stored(path, path.stat().st_mtime_ns), photos.labels(), photos.decisions()
        kind = kind if kind in cases.by_kind else next(iter(cases.by_kind), "")
        every = cases.by_kind.get(kind, [])
        return as_json(
            job=job,
            kinds={name: len(each) for name, each in cases.by_kind.items()},
            kind=kind,
            pages=-(-len(every) // _PAGE),
            cases=[
                {
                    "suggested": case.suggested,
                    "photos": [
                        {"file": n, "label": labels.get(n), "decision": decisions.get(n)} for n in case.files
                    ],
                }
                for case in every[page * _PAGE : (page + 1) * _PAGE]
            ],
            notes=cases.notes,
            classes=sorted(classes_of(space).names, key=str.casefold),
        )

    return router
