"""The `Worker`'s own process: it serves the requests of `farm join`, one at a time."""

import json
import logging
import sys
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

from leafcoop.data.labels import Labels
from leafcoop.data.lists import ColumnNames
from leafcoop.errors import LeafcoopError
from leafcoop.network.farm.agent import FarmAgent
from leafcoop.network.farm.commands import check_folders
from leafcoop.network.farm.encoders import missing_digest
from leafcoop.network.farm.enrolling import set_up
from leafcoop.network.farm.home import POLICY, FarmHome
from leafcoop.network.farm.policy import read_policy
from leafcoop.network.farm.worker import Channel, FarmFolders, Request, SetUp
from leafcoop.network.transport.ipc import Kind, Parent
from leafcoop.progress import progress_in_lines, show_progress, untold


def main(parent: Parent, folders: dict[str, Any], path: list[str], shown: bool) -> None:
    sys.path[:] = path  # a program may have added the place of an installed method
    given = FarmFolders(**folders)
    columns = ColumnNames(given.file_column, given.label_column)
    parent.send(Kind.READY)

    def say(channel: Channel, text: str) -> None:
        parent.send(Kind.MESSAGE, json.dumps([channel, text]).encode())

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(Channel.WARNING, self.format(record))

    logging.getLogger("leafcoop").addHandler(Relay())

    @cache
    def agent() -> FarmAgent:
        home, spellings = FarmHome.open(Path(given.home)), Labels.model_validate_json(given.spellings)
        return FarmAgent(home, Path(given.photos), spellings, partial(say, Channel.TELL), columns)

    def serve(request: Request, argument: bytes) -> bytes:
        if request == Request.ANSWER:
            return agent().answer(argument)
        if request == Request.IS_IDLE:
            return json.dumps(agent().is_idle()).encode()
        return json.dumps(asdict(_set_up(given, columns, *json.loads(argument)))).encode()

    with show_progress(shown), progress_in_lines(partial(say, Channel.PROGRESS)):
        try:
            while True:
                parent.send(Kind.REPLY, serve(Request(parent.receive().decode()), parent.receive()))
        except (LeafcoopError, OSError) as error:
            parent.exit(Kind.FAILED, json.dumps(str(error)))


def _set_up(
    given: FarmFolders, columns: ColumnNames, invitation: str, labels: str | None, chosen: dict[str, Any]
) -> SetUp:
    photos = None if chosen.get("sponsor_only") else given.photos
    invited, spellings, _, problems = check_folders(invitation, photos, labels, columns, given.home)
    home = FarmHome.prepare(Path(given.home), invited)
    said = set_up(home, invited, chosen)
    notes = [problem.message for problem in untold(problems)]
    return SetUp(
        spellings.model_dump_json(), notes, said, missing_digest(read_policy(home.path / POLICY), home.path)
    )
