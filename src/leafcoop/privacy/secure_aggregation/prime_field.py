"""Shamir sharing modulo a prime. PyCryptodome's, in a binary field, is too slow for hundreds of farms."""

import secrets
from collections.abc import Mapping
from math import prod

from leafcoop.privacy.secure_aggregation.primitives import KEY_SIZE

_PRIME = 2**256 - 189
"""The largest below 2^256. A random secret is above it with probability 2^-248, and the sum then aborts."""


def split(secret: bytes, threshold: int, count: int) -> list[bytes]:
    """For the points 1 to `count`."""
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]
    shares = []
    for point in range(1, count + 1):
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares.append((value % _PRIME).to_bytes(KEY_SIZE))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Wrong or too few shares give a wrong secret without complaint: the caller must check the result."""
    secret, every = 0, prod(shares)
    for point, share in shares.items():
        divisor = point * prod(other - point for other in shares if other != point)
        secret += int.from_bytes(share) * every * pow(divisor, -1, _PRIME)
    return (secret % _PRIME).to_bytes(KEY_SIZE)
