"""The wire format. Every size follows from the session, so nothing is allocated on a message's word.

A farm sends a body and then its signature. The hub sends a table: a byte that counts the rows, then for each
farm in order a byte with its number and a record of fixed size. On the sparse graph it sends a bit for each
farm, and then the records that the receiver needs, in the ring's order.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from leafcoop.privacy.secure_aggregation.primitives import KEY_SIZE, TAG_SIZE, WORD, Vector, digest
from leafcoop.privacy.secure_aggregation.session import Refused, Session

SIGNATURE_SIZE = 64
ADVERT_SIZE = 3 * KEY_SIZE
SEALED_SIZE = 2 * KEY_SIZE + TAG_SIZE


def sign(key: Ed25519PrivateKey, name: str, stage: str, binding: bytes, body: bytes | memoryview) -> bytes:
    """`binding` is a digest of all that the signer and the reader must agree on at this stage."""
    return b"".join((body, key.sign(digest("signature", stage, binding, name, body))))


def verified(
    session: Session, name: str, stage: str, binding: bytes, message: bytes, size: int
) -> memoryview:
    """The body of a message, if it has `size` bytes and `name` signed it for this stage and binding."""
    _check_size(message, size + SIGNATURE_SIZE, f"The {stage} message of {name}")
    body = memoryview(message)[:size]
    key = Ed25519PublicKey.from_public_bytes(session.farms[name])
    try:
        key.verify(message[size:], digest("signature", stage, binding, name, body))
    except InvalidSignature:
        raise Refused(
            f"The signature on the {stage} message of {name} is wrong: the message was altered, "
            "or made for another session, attempt or set of farms."
        ) from None
    return body


def pack_vector(session: Session, vector: Vector) -> memoryview:
    """Each value's low bytes. Masks that cancel modulo 2^64 cancel modulo any lower power of 2."""
    octets = vector.view(np.uint8).reshape(-1, WORD.itemsize)
    return np.ascontiguousarray(octets[:, : session.bits // 8]).data.cast("B")


def unpack_vector(session: Session, body: memoryview) -> Vector:
    if session.bits == 8 * WORD.itemsize:
        return np.frombuffer(body, WORD)
    octets = np.zeros((session.length, WORD.itemsize), np.uint8)
    octets[:, : session.bits // 8] = np.frombuffer(body, np.uint8).reshape(session.length, -1)
    return octets.view(WORD).ravel()


def pack_table(session: Session, records: Mapping[str, bytes]) -> bytes:
    rows = (bytes([session.number(name)]) + records[name] for name in sorted(records))
    return bytes([len(records)]) + b"".join(rows)


def unpack_table(session: Session, message: bytes, size: int) -> dict[str, bytes]:
    count = message[0] if message else 0
    _check_size(message, 1 + count * (1 + size), "The hub's message")
    rows = pieces(message[1:], 1 + size)
    numbers = [row[0] for row in rows]
    if numbers != sorted(set(numbers)):
        raise Refused("The hub's message lists a farm twice or out of order.")
    if not all(1 <= number <= len(session.names) for number in numbers):
        raise Refused("The hub's message lists a farm that was not invited.")
    return {session.names[row[0] - 1]: row[1:] for row in rows}


class Reader:
    """Of a hub's message on the sparse graph, from its start."""

    def __init__(self, message: bytes) -> None:
        self._rest = message

    def bits(self, count: int) -> bytes:
        return self.records(1, -(-count // 8))[0]

    def records(self, count: int, size: int) -> list[bytes]:
        taken, self._rest = self._rest[: count * size], self._rest[count * size :]
        _check_size(taken, count * size, "A part of the hub's message")
        return pieces(taken, size)

    def last_records(self, count: int, size: int) -> list[bytes]:
        _check_size(self._rest, count * size, "The end of the hub's message")
        return self.records(count, size)


def pieces(data: bytes | memoryview, size: int) -> list[bytes]:
    return [bytes(data[start : start + size]) for start in range(0, len(data), size)]


def others(names: Iterable[str], name: str) -> list[str]:
    return sorted(other for other in names if other != name)


def _check_size(message: bytes, size: int, what: str) -> None:
    if len(message) != size:
        raise Refused(f"{what} has {len(message)} bytes, not {size}.")
