"""Thin wrappers over `cryptography` and PyCryptodome. Every key, seed and share is 256 bits."""

import hashlib
import os
from collections.abc import Iterable, Mapping

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

Vector = NDArray[np.uint64]
WORD = np.dtype("<u8")
KEY_SIZE = 32
TAG_SIZE = 16

_PROTOCOL = "leafcoop secure sum 1"
_CHUNK = 16_384  # values: a piece of the vector and a piece of a mask stay in the L2 cache together
_HALVES = (slice(0, 16), slice(16, 32))  # PyCryptodome shares 16 bytes at a time
_NONCE = bytes(12)


def digest(purpose: str, *parts: str | bytes | memoryview) -> bytes:
    """Lengths are hashed too, so no two lists of parts, and no two purposes, share a digest."""
    state = hashlib.sha256()
    for part in (_PROTOCOL, purpose, *parts):
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8))
        state.update(data)
    return state.digest()


def fresh_secret() -> bytes:
    return os.urandom(KEY_SIZE)


def private_key(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(secret)


def public_bytes(key: X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def agree(key: X25519PrivateKey, public: bytes) -> bytes:
    """Raises ValueError for a point of small order, with which anyone would know the result."""
    return key.exchange(X25519PublicKey.from_public_bytes(public))


def derive(secret: bytes, purpose: str, *parts: str | bytes) -> bytes:
    return HKDF(SHA256(), KEY_SIZE, salt=None, info=digest(purpose, *parts)).derive(secret)


def seal(key: bytes, plain: bytes) -> bytes:
    """The nonce is fixed: sealing twice with one key voids secrecy."""
    return ChaCha20Poly1305(key).encrypt(_NONCE, plain, None)


def unseal(key: bytes, sealed: bytes) -> bytes:
    """Raises InvalidTag unless `sealed` was made with this key and is unaltered."""
    return ChaCha20Poly1305(key).decrypt(_NONCE, sealed, None)


def split(secret: bytes, threshold: int, count: int) -> list[bytes]:
    """Shamir shares for the points 1 to `count`. Each half of the secret has a polynomial of its own."""
    first, second = (Shamir.split(threshold, count, secret[half], ssss=False) for half in _HALVES)
    return [a + b for (_, a), (_, b) in zip(first, second, strict=True)]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Wrong or too few shares give a wrong secret without complaint: the caller must check the result."""
    return b"".join(
        Shamir.combine([(point, share[half]) for point, share in shares.items()], ssss=False)
        for half in _HALVES
    )


def apply_masks(vector: Vector, *, add: Iterable[bytes], subtract: Iterable[bytes]) -> None:
    """Add and subtract, in place, the AES-256-CTR stream of each key. No key may mask two vectors."""
    streams = [
        (operation, Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor())
        for operation, keys in ((np.add, add), (np.subtract, subtract))
        for key in keys
    ]
    zeros = memoryview(bytes(_CHUNK * WORD.itemsize))
    buffer = bytearray(len(zeros) + 16)  # `update_into` may ask for a block to spare
    mask = np.frombuffer(buffer, WORD)
    for start in range(0, len(vector), _CHUNK):
        piece = vector[start : start + _CHUNK]
        for operation, stream in streams:
            stream.update_into(zeros[: piece.nbytes], buffer)
            operation(piece, mask[: len(piece)], out=piece)
