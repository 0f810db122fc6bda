"""A phone's mask: its seed, sealed to the sponsor by HPKE (RFC 9180), and its AES-256-CTR stream.

The suite is DHKEM(P-256, HKDF-SHA256) with AES-128-GCM, which every browser's WebCrypto has.
"""

import math
import secrets

import numpy as np
from Crypto.Protocol import HPKE
from Crypto.PublicKey import ECC
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from leafcoop.privacy.phones.uploads import Upload, UploadTerms
from leafcoop.sums import Array

WORD = np.dtype("<u4")
SECRET_SIZE = 32
_CURVE, _POINT_SIZE = "P-256", 65


def new_key() -> bytes:
    return int(ECC.generate(curve=_CURVE).d).to_bytes(32)


def public_half(key: bytes) -> bytes:
    return bytes(_private(key).public_key().export_key(format="SEC1"))


def unseal(key: bytes, sealed: bytes, info: bytes, associated: bytes = b"") -> bytes:
    """Raises ValueError unless it was sealed to this key, with this `info`."""
    point, rest = sealed[:_POINT_SIZE], sealed[_POINT_SIZE:]
    context = HPKE.new(receiver_key=_private(key), aead_id=HPKE.AEAD.AES128_GCM, enc=point, info=info)
    return bytes(context.unseal(rest, associated))


def mask_of(upload: Upload, terms: UploadTerms, key: bytes, secret: bytes) -> Array | None:
    """None unless the phone with this `secret` sealed it for this upload, and masked words that add up to 0.

    Anyone can seal to a public key, so the secret inside shows that the hub did not make the upload up.
    """
    try:
        plain = unseal(key, upload.sealed, terms.binding(upload.phone, upload.number))
    except ValueError:
        return None
    if not secrets.compare_digest(plain[SECRET_SIZE:], secret):
        return None
    mask = stream(plain[:SECRET_SIZE], word_count(terms))
    return mask if checksum(mask) == upload.checksum else None


def stream(seed: bytes, words: int) -> Array:
    cipher = Cipher(algorithms.AES256(seed), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(cipher.update(bytes(words * WORD.itemsize)), WORD)


def word_count(terms: UploadTerms) -> int:
    """A last word brings the sum of them all to 0."""
    return sum(map(math.prod, terms.shapes.values())) + 1


def checksum(words: Array) -> int:
    return int(words.sum(dtype=np.uint32))


def _private(key: bytes) -> ECC.EccKey:
    return ECC.construct(curve=_CURVE, d=int.from_bytes(key))
