"""A phone's upload arrives in pieces, and goes on where a cut left it."""

import hashlib
import os
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path

import numpy as np

from leafcoop.atomic import remove_file
from leafcoop.errors import LeafcoopError
from leafcoop.network.hub.phones.records import Announced, Editing, PhoneRecords, Stored
from leafcoop.privacy.phones.masks import WORD, checksum

PIECE_BYTES = 128 * 1024
UPLOADS_A_DAY = 20


class NotTaken(LeafcoopError):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def begin(records: PhoneRecords, phone: str, announced: Announced) -> int:
    """How many of its bytes the hub has. A replay of a finished upload changes nothing."""
    with records.editing(phone) as edited:
        record, now = edited.record, datetime.now(UTC)
        earlier = [*(each.announced for each in record.uploads), *filter(None, [record.arriving])]
        if announced == record.arriving:
            return _held(records, phone, edited)
        if announced in earlier and records.content(phone, announced):
            return announced.size
        later = (e for e in earlier if e.number > announced.number and e.terms.scope == announced.terms.scope)
        if announced not in earlier and (any(later) or announced.number in (e.number for e in earlier)):
            raise NotTaken(HTTPStatus.CONFLICT, "The hub has a later upload of this phone.")
        begun = [time for time in record.begun if now - time < timedelta(days=1)]
        if len(begun) >= UPLOADS_A_DAY:
            raise NotTaken(HTTPStatus.TOO_MANY_REQUESTS, f"A phone may send {UPLOADS_A_DAY} uploads a day.")
        remove_file(records.words_path(phone, announced.number))  # a damaged one
        edited.update(arriving=announced, begun=(*begun, now))
        return 0


def add_piece(records: PhoneRecords, phone: str, number: int, offset: int, piece: bytes) -> int:
    """How many bytes the hub now has. A piece that does not start there is passed over."""
    with records.editing(phone) as edited:
        if (arriving := edited.record.arriving) is None or arriving.number != number:
            raise NotTaken(HTTPStatus.CONFLICT, "The hub does not wait for this upload.")
        if offset + len(piece) > arriving.size:
            raise NotTaken(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The upload is longer than its terms allow.")
        if offset == _length(path := records.words_path(phone, number)):
            with path.open("ab") as file:
                file.write(piece)
                file.flush()
                os.fsync(file.fileno())
        return _held(records, phone, edited)


def _held(records: PhoneRecords, phone: str, edited: Editing) -> int:
    """A whole upload is stored, and replaces the phone's others of its kind that no run has seen."""
    record, arriving = edited.record, edited.record.arriving
    assert arriving
    if (length := _length(path := records.words_path(phone, arriving.number))) < arriving.size:
        return length
    if hashlib.sha256(data := path.read_bytes()).digest() != arriving.digest:
        remove_file(path)
        raise NotTaken(HTTPStatus.CONFLICT, "The upload arrived damaged.")
    uploads = record.uploads
    if arriving not in (each.announced for each in uploads):  # else its file had been lost
        kind, words = arriving.terms.kind, np.frombuffer(data, WORD)
        kept = (each for each in uploads if each.offered or each.announced.terms.kind != kind)
        uploads = (*kept, Stored(announced=arriving, checksum=checksum(words), time=datetime.now(UTC)))
    edited.update(uploads=uploads, arriving=None)
    return length


def _length(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
