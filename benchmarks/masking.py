"""What a secure sum costs in CPU time and bytes, with all parties in one process. Prints JSON.

python benchmarks/masking.py
"""

import json
import math
import os
import platform
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leafcoop.privacy.secure_aggregation import MAX_COMPLETE, STAGES, FarmSide, Session, farm_side, hub_side
from leafcoop.privacy.secure_aggregation.neighbours import thresholds
from leafcoop.privacy.secure_aggregation.primitives import Vector
from leafcoop.tasks.classification.lda import Statistics

CLASSES, FEATURES = 27, 768


@contextmanager
def charged(seconds: dict[str, float], party: str) -> Iterator[None]:
    start = time.process_time()
    yield
    seconds[party] += time.process_time() - start


def answer(farm: FarmSide, stage: str, message: bytes, vector: Vector) -> bytes:
    if stage == "keys":
        return farm.advertise()
    if stage == "upload":
        return farm.upload(message, vector)
    return {"shares": farm.share, "confirm": farm.confirm, "unmask": farm.unmask}[stage](message)


def one_round(farms: int, length: int, dropouts: int) -> dict[str, float]:
    """Dropouts leave just before they upload, which costs the hub most."""
    keys = {f"farm-{number}": Ed25519PrivateKey.generate() for number in range(farms)}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    session = Session(b"benchmark", public, 2 * farms // 3 + 1, length)
    vector = np.random.default_rng(0).integers(2**64, size=length, dtype=np.uint64)
    seconds: dict[str, float] = defaultdict(float)
    sent: Counter[str] = Counter()
    received: Counter[str] = Counter()
    sides = {}
    for name, key in keys.items():
        with charged(seconds, name):
            sides[name] = farm_side(session, name, key)
    hub = hub_side(session)
    messages = dict.fromkeys(keys, b"")
    for stage in STAGES:
        for name in list(messages)[dropouts if stage == "upload" else 0 :]:
            with charged(seconds, name):
                reply = answer(sides[name], stage, messages[name], vector)
            sent[name] += len(reply)
            received[name] += len(messages[name])
            with charged(seconds, "hub"):
                hub.receive(name, reply)
        with charged(seconds, "hub"):
            messages = hub.advance()
    assert hub.total is not None and np.array_equal(hub.total, vector * np.uint64(farms - dropouts))
    return {
        "farm_seconds": statistics.median(seconds[name] for name in hub.survivors),
        "farm_bytes_beside_the_vector": max((sent + received).values()) - 8 * length,
        "hub_seconds": seconds["hub"],
        "round_seconds": sum(seconds.values()),
        "bytes_over_float32": max(sent.values()) / (4 * length),
    }


def measure(farms: int, length: int, dropouts: int = 0, repeats: int = 3) -> dict[str, float]:
    """Medians over the repeats."""
    rounds = [one_round(farms, length, dropouts) for _ in range(repeats)]
    medians = {key: round(statistics.median(each[key] for each in rounds), 4) for key in rounds[0]}
    return {"farms": farms, "values": length, "dropouts": dropouts, **medians}


def main() -> None:
    length = sum(math.prod(shape) for shape in Statistics.shapes(CLASSES, FEATURES).values())
    figures = {
        "machine": {"architecture": platform.machine(), "cores": os.cpu_count()},
        "statistics": measure(20, length),
        "statistics_with_dropouts": measure(20, length, dropouts=6),
        "small_round": measure(4, 30_000, repeats=21),
        "largest_complete_graph": measure(MAX_COMPLETE, 30_000, MAX_COMPLETE // 10, repeats=1),
        "sparse_graph": [
            {**measure(farms, 30_000, farms // 10, repeats=1), **asdict(thresholds(farms, 0))}
            for farms in (125, 250, 500, 1000)
        ],
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
