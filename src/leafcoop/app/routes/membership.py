"""The page Membership: a farm's joining, its policy, and what has left it."""

import tempfile
from base64 import b64encode
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from leafcoop.app.jobs import Job
from leafcoop.app.responses import as_json, stored_file
from leafcoop.app.workspace import Workspace, typed_folder
from leafcoop.atomic import write_atomically
from leafcoop.errors import LeafcoopError, Problem, printable
from leafcoop.model.storage import REPORT
from leafcoop.network.enrolment import Invitation
from leafcoop.network.farm import choices
from leafcoop.network.farm.commands import farm_status, preview_farm
from leafcoop.network.farm.home import POLICY, Sent, is_home, sent_messages
from leafcoop.network.farm.join import join_farm
from leafcoop.network.farm.phones import list_phones, revoke_phone, sponsor_phone
from leafcoop.network.farm.policy import Policy, read_policy
from leafcoop.network.farm.requests import leave_hub, propose_class, set_policy
from leafcoop.privacy.ledger import MEANS_OF

_INVITATION = ".invitation"
"""In the home, since every later `join_farm` takes it too."""
_ASKED = {
    *("on_change", "if_gone", "budget", "share_scores", "share_doubts"),
    *("allow_photos", "allow_test_site", "allow_trends", "area", "scouting"),
}
_MAX_INVITATION = 2_000_000

Answers = Annotated[dict[str, Any], Body(embed=True)]
InvitationText = Annotated[str, Body(embed=True, max_length=_MAX_INVITATION)]


def _saved(invitation: str, path: Path) -> Path:
    write_atomically(path, invitation.encode(errors="replace"), secret=True)
    try:
        Invitation.read(path, "")
    except LeafcoopError as error:
        cause = str(error).replace(str(path), "That file").partition(" (")[0].rstrip(".")
        raise LeafcoopError(f"{cause}. Choose the invitation that the hub sent.") from None
    return path


def _note(problem: Problem) -> str:
    if problem.kind != "unknown_labels":
        return problem.message
    facts = problem.message.partition(" Join spellings")[0].replace(
        "Left out:", "Not used, as the hub lacks them:"
    )
    return f"{facts} Under Label, give such photos one of those. Or propose the class once you have joined."


def _runs(messages: list[Sent], farm: str) -> list[dict[str, object]]:
    """What left the farm in each run, the latest first."""
    by_run = defaultdict(list)
    for each in messages:
        by_run[each.run].append(each)
    return [
        {
            "run": run,
            "time": sent[-1].time,
            "bytes": sum(each.size for each in sent),
            "sums": len(uploads := [each for each in sent if each.arrays is not None]),
            "own_means": any(each.round == MEANS_OF + farm for each in uploads),
            "masked": all(each.masked for each in uploads),
            "noised": all(each.noised for each in uploads),
            "photos": [
                each.what for each in sent if each.what.endswith(" photos") and each.what[0].isdigit()
            ],
        }
        for run, sent in reversed(by_run.items())
    ]


def _set(home: Path, answers: dict[str, Any]) -> None:
    if unknown := answers.keys() - _ASKED:
        raise LeafcoopError(f"The app does not set {min(unknown)}. Use `leafcoop farm set`.")
    folder = {"scouting": typed_folder(str(answers["scouting"]))} if answers.get("scouting") else {}
    set_policy(home, **answers | folder)


def routes(space: Workspace) -> APIRouter:
    router = APIRouter(prefix="/membership")

    def take_part(job: Job) -> None:
        home, joined = space.home, space.joined
        given = joined.model_dump(include={"file_column", "label_column"}) if joined else {}
        invitation = home / _INVITATION if (home / _INVITATION).exists() or not joined else joined.invitation
        is_as_given = joined and (joined.photos is None or joined.photos.is_file())
        photos = joined.photos if joined and is_as_given else space.photos().save()
        join_farm(
            invitation, photos, home=home, labels=space.existing_labels, tell=job.tell, stop=job.stop, **given
        )

    def connect() -> None:
        space.remember(is_connected=True)
        space.jobs.start("join", take_part, can_stop=True)

    @router.get("")
    def overview() -> Response:
        home, status = space.home, farm_status(space.home) if is_home(space.home) else None
        policy = read_policy(home / POLICY) if (home / POLICY).exists() else Policy()
        terms = policy.terms(noised=False)
        is_set = status or policy.if_gone or policy.on_change
        return as_json(
            home=printable(home),
            status=status
            and status.model_dump(mode="json", exclude={"policy", "model", "personal", "doubts"}),
            doubts=[each.message for each in status.doubts] if status else [],
            answers=policy.model_dump(include=_ASKED)
            | {"on_change": terms.on_change, "if_gone": terms.if_gone if is_set else "accept"},
            words={
                "why": choices.WHY,
                "on_change": choices.ON_CHANGE,
                "if_gone": choices.IF_GONE,
                "leaving": choices.ON_LEAVING,
            },
            runs=_runs(list(sent_messages(home)), status.farm) if status else [],
            photos=printable(space.photo_folder or ""),
            has_report=(home / REPORT).exists(),
            can_connect=(home / _INVITATION).exists() or space.joined is not None,
            job=space.jobs.shown("join"),
        )

    @router.post("/invitation")
    def look_at(text: InvitationText) -> Response:
        """Nothing is sent yet."""
        with tempfile.TemporaryDirectory() as scratch:
            offered = _saved(text, Path(scratch, "invitation"))
            found = preview_farm(
                offered, space.photos().save(), home=space.home, labels=space.existing_labels
            )
        notes = [_note(each) for each in found.problems if each.kind != "larger_run"]
        size = sum(each.size for each in (*found.without_noise, *found.review))
        return as_json(farm=found.farm, hub=found.hub, photos=found.photos, bytes=size, notes=notes)

    @router.post("/join")
    def join(text: InvitationText, answers: Answers) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            _saved(text, Path(scratch, "invitation"))
        space.jobs.stop("join")
        _set(space.home, answers)
        _saved(text, space.home / _INVITATION)
        connect()

    @router.post("/policy")
    def change_policy(answers: Answers) -> None:
        _set(space.home, answers)

    @router.post("/connection")
    def set_connection(on: Annotated[bool, Body(embed=True)]) -> None:
        if on:
            connect()
        else:
            space.remember(is_connected=False)
            space.jobs.stop("join")

    @router.post("/propose")
    def propose(name: Annotated[str, Body(embed=True)]) -> None:
        propose_class(space.home, name)

    @router.get("/phones")
    def phones() -> Response:
        found = list_phones(space.home)
        rows = [each.model_dump(mode="json") | {"use": each.use} for each in found.phones]
        return as_json(phones=rows, notes=[each.message for each in found.problems])

    @router.post("/phones")
    def sponsor(name: Annotated[str, Body(embed=True)]) -> Response:
        code = sponsor_phone(space.home, name)
        return as_json(picture=b64encode(code.picture()).decode(), link=code.link, notes=code.notes)

    @router.post("/phones/revoke")
    def revoke(name: Annotated[str, Body(embed=True)]) -> None:
        revoke_phone(space.home, name)

    @router.post("/leave")
    def leave(accept: Annotated[bool, Body(embed=True)]) -> Response:
        departure = leave_hub(space.home, accept=accept)
        set_connection(on=False)
        return as_json(notes=departure.summary())

    @router.get("/report")
    def report() -> Response:
        return stored_file(space.home / REPORT)

    if space.remembered.is_connected and is_home(space.home):
        connect()
    return router
