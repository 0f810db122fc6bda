"""A secure sum in one process."""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop.privacy.secure_aggregation import (
    STAGES,
    Session,
    farm_side,
    hub_side,
)
from leafcoop.privacy.secure_aggregation.messages import (
    ADVERT_SIZE,
    SEALED_SIZE,
    SIGNATURE_SIZE,
    pack_table,
    sign,
    unpack_table,
)
from leafcoop.privacy.secure_aggregation.primitives import digest

ANSWERS = STAGES[1:]  # the stages in which a farm reads a message from the hub
RECORD_SIZES = dict(zip(ANSWERS, (ADVERT_SIZE + SIGNATURE_SIZE, SEALED_SIZE, 0, SIGNATURE_SIZE), strict=True))


def signing_key(name):
    return Ed25519PrivateKey.from_private_bytes(digest("test", name))


def public_keys(names):
    return {name: signing_key(name).public_key().public_bytes_raw() for name in names}


class Trial:
    """One attempt, which a test can stop at any stage in order to play a lying hub or a faulty farm."""

    def __init__(self, names="abcde", threshold=3, length=8, context=b"round 1", bits=64):
        self.session = Session(context, public_keys(names), threshold, length, bits)
        self.hub = hub_side(self.session)
        self.farms = {name: farm_side(self.session, name, signing_key(name)) for name in names}
        rng = np.random.default_rng(0)
        self.vectors = {name: rng.integers(2**64, size=length, dtype=np.uint64) for name in names}
        self.messages = dict.fromkeys(names, b"")

    def answer(self, name, message=None, stage=None):
        farm = self.farms[name]
        steps = {
            "keys": lambda _: farm.advertise(),
            "shares": farm.share,
            "upload": lambda message: farm.upload(message, self.vectors[name]),
            "confirm": farm.confirm,
            "unmask": farm.unmask,
        }
        return steps[stage or self.hub.stage](self.messages[name] if message is None else message)

    def step(self, without=()):
        for name in self.messages:
            if name not in without:
                self.hub.receive(name, self.answer(name))
        self.messages = self.hub.advance()

    def until(self, stage, **dropouts):
        while self.hub.stage != stage:
            self.step(without=dropouts.get(self.hub.stage, ()))
        return self

    def table(self, name):
        return unpack_table(self.session, self.messages[name], RECORD_SIZES[self.hub.stage])

    def tell(self, name, records, stage=None):
        return self.answer(name, pack_table(self.session, records), stage)

    def advert(self, name, body):
        return sign(signing_key(name), name, "keys", self.session.digest, body)

    def has_sum_of(self, names):
        plain = np.sum([self.vectors[name] for name in names], axis=0, dtype=np.uint64)
        plain &= np.uint64(2**self.session.bits - 1)
        return self.hub.survivors == set(names) and np.array_equal(self.hub.total, plain)


def flipped(message, place):
    altered = bytearray(message)
    altered[place] ^= 0x10
    return bytes(altered)
