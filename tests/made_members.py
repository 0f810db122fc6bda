"""A member phone in Python, with another HPKE than the sponsor's. It calls the hub's real routes."""

import hashlib
import os
from base64 import urlsafe_b64decode

import numpy as np
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import ec

import leafcoop
from leafcoop.network.hub.phones.page_settings import read_page_settings
from leafcoop.network.hub.phones.receiving import PIECE_BYTES
from leafcoop.privacy.phones import masks
from leafcoop.privacy.phones.uploads import STEPS, phone_id, ticket_of
from leafcoop.sums import pack_symmetric

SUITE = hpke.Suite(hpke.KEM.P256, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
RFC_9180 = {
    "info": "4f6465206f6e2061204772656369616e2055726e",
    "skRm": "f3ce7fdae57e1a310d87f1ebbde6f328be0a99cdbcadf4d6589cf29de4b8ffd2",
    "pkRm": "04fe8c19ce0905191ebc298a9245792531f26f0cece2460639e8bc39cb7f706a82"
    "6a779b4cf969b8a0e539c7f62fb3d30ad6aa8f80e30f1d128aafd68a2ce72ea0",
    "enc": "04a92719c6195d5085104f469a8b9814d5838ff72b60501e2c4466e5e67b325ac9"
    "8536d7b61a1af4b78e5b7f951c0900be863c403ce65c9bfcb9382657222d18c4",
    "aad": "436f756e742d30",
    "pt": "4265617574792069732074727574682c20747275746820626561757479",
    "ct": "5ad590bb8baa577f8619db35a36311226a896e7342a6d836d8b7bcd2f20b6c7f9076ac232e3ab2523f39513434",
}
"""The first values of its appendix A.3.1."""


class Member:
    def __init__(self, coop, sponsor, name, **flags):
        self.coop, self.name, self.number = coop, name, 0
        link = leafcoop.sponsor_phone(coop.homes[sponsor].path, name, **flags).link
        self.secret, key = (urlsafe_b64decode(each + "==") for each in link.partition("#")[2].split(".")[1:3])
        self.key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), key)
        self.id, self.token = phone_id(ticket_of(self.secret)), os.urandom(32)

    def enrol(self, token=None):
        asked = {"ticket": ticket_of(self.secret).hex(), "token": (token or self.token).hex()}
        return self.coop.client.post("/v1/phone/enrol", json=asked)

    def ask(self, method, route, **more):
        headers = {"authorization": f"Bearer {self.id}.{self.token.hex()}"}
        return self.coop.client.request(method, f"/v1/phone/{route}", headers=headers, **more)

    def terms(self, kind="statistics"):
        return [each for each in read_page_settings(self.coop.store.path).served if each.kind == kind][-1]

    def statistics(self, label, count, seed):
        """Of made-up photos."""
        terms = self.terms()
        rows = np.random.default_rng(seed).normal(size=(count, terms.features))
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        members = np.eye(len(terms.classes))[[terms.classes.index(label)] * count]
        return {
            "counts": members.sum(axis=0),
            "sums": members.T @ rows,
            "moments": pack_symmetric(rows.T @ rows),
        }

    def masked(self, arrays, terms=None):
        terms, seed, self.number = terms or self.terms(), os.urandom(32), self.number + 1
        steps = [np.rint(arrays[name].ravel() / step) for name, step in STEPS[terms.kind].items()]
        words = np.concatenate([*steps, [-sum(map(np.sum, steps))]]).astype(np.int64).astype(np.uint32)
        data = (words + masks.stream(seed, len(words))).tobytes()
        sealed = SUITE.encrypt(seed + self.secret, self.key, terms.binding(self.id, self.number))
        return {"number": self.number, "terms": terms.model_dump(), "sealed": sealed.hex()}, data

    def begin(self, announced, data):
        return self.ask("POST", "uploads", json={"digest": hashlib.sha256(data).hexdigest(), **announced})

    def send(self, announced, data):
        received = self.begin(announced, data).raise_for_status().json()["received"]
        while received < len(data):
            route, piece = f"uploads/{announced['number']}/{received}", data[received:][:PIECE_BYTES]
            received = self.ask("PUT", route, content=piece).raise_for_status().json()["received"]

    def share(self, count, label="smut"):
        self.arrays = self.statistics(label, count, [self.number, *self.name.encode()])
        self.send(*self.masked(self.arrays))
        return self
