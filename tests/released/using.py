"""Using leafcoop as a user does, in a copy of a release's fixtures.

The writer and the tests both observe through this module, so that they see the same things. It reaches
leafcoop only by exported names, the command line and stored files, except for the three dotted names below.
"""

import io
import json
import os
import runpy
import shlex
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from shutil import copyfile, copytree

import numpy as np
import pytest
import safetensors.numpy

FIXTURES = Path(__file__).parent / "fixtures"
RELEASES = sorted(path.parent.name for path in FIXTURES.glob("*/expected.json"))

ENGINE = "leafcoop.export.page.files.engine_files"
"""An export fetches the page's engine from npm and checks its hash, so nothing public can stand in for it."""
LEAVES_ONE_OUT = "leafcoop.methods.oneshot.OneShot.leaves_one_out"
"""No flag asks `oneshot` for sums by fold. Only a run that release 7e53f64 began has them."""
MASK_REVISION = "leafcoop.tasks.segmentation.task.Segmentation.revision"
"""Nor does any ask for the rounds on masks that that release ran."""
SHIFTED = "leafcoop.tasks.classification.domain_shift._SHIFTED"
"""Release 7e53f64 adapted to every site as to a new one, and no flag asks for that."""

ENCODER = "leafcoop-tests/tiny"
"""Named as a repository, since a folder's absolute path would enter cards, checkpoints' keys and ledgers."""
FARMS = ("north", "south", "east")
CLASSES = ("healthy", "mildew", "rust")
ADDRESS = "127.0.0.1:8443"


def read(path):
    return json.loads(Path(path).read_bytes())


def for_each(record, part):
    """Parametrise a test by each release's `name`, and each `entry` in that part of its record."""
    cases = [(name, entry) for name in RELEASES for entry in read(FIXTURES / name / f"{record}.json")[part]]
    return pytest.mark.parametrize(("name", "entry"), cases)


for_each_release = pytest.mark.parametrize("name", RELEASES)


@contextmanager
def working_in(folder):
    """With no network, and in full precision on the CPU: other settings give other last digits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("LEAFCOOP_CACHE", str(folder / "cache"))
        patch.setenv("LEAFCOOP_DEVICE", "cpu")
        patch.setenv("LEAFCOOP_PRECISION", "full")
        # huggingface_hub reads these variables when it is imported, which may have happened already.
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "encoders"))
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setenv("HF_HUB_CACHE", str(folder / "encoders"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@contextmanager
def without_npm():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ENGINE, lambda: {"ort.js": b"", "ort.wasm": b""})
        yield


@contextmanager
def repeatable_noise():
    """Each of leafcoop's modules gets a stream of its own, so that keys and imports do not move the noise."""
    streams, real = defaultdict(lambda: np.random.default_rng(0)), os.urandom

    def urandom(size):
        caller = sys._getframe(1).f_globals["__name__"]
        return streams[caller].bytes(size) if caller.startswith("leafcoop.") else real(size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "urandom", urandom)
        yield


def run(line):
    """`python -m leafcoop LINE` in this process: its exit code, output and error output."""
    code, (out, err) = 0, (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["leafcoop", *shlex.split(line)])
        try:
            runpy.run_module("leafcoop", run_name="__main__")
        except SystemExit as stopped:
            code = stopped.code
    return code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()


def succeed(line):
    code, out, err = run(line)
    assert code == 0, f"leafcoop {line}\n{err}"
    return out


def printed(line):
    return json.loads(succeed(f"{line} --json"))


def answers(model, photos, **flags):
    fields = ("label", "confidence", "unsure", "reason", "probabilities", "areas", "severity")
    return {
        Path(each.path).name: {field: getattr(each, field) for field in fields}
        for each in model.diagnose(photos, **flags)
    }


def arrays(model):
    return safetensors.numpy.load_file(Path(model, read(Path(model, "model.json"))["arrays"]))


def card(model):
    """Less the hashes of trained values, which differ with their last bits."""
    document = read(Path(model, "model.json"))
    document["arrays"] = bool(document["arrays"])
    document["encoder"]["tuned"] = bool(document["encoder"]["tuned"])
    return document


def layout(model):
    return {name: f"{array.dtype} {list(array.shape)}" for name, array in sorted(arrays(model).items())}


def summaries(model):
    """Each array's norm, and its magnitudes weighed by position. An eigenvector's sign is not settled."""
    found = {}
    for name, array in sorted(arrays(model).items()):
        values = np.abs(np.nan_to_num(array.astype(float).ravel(), neginf=0))
        weights = np.sin(np.arange(1, len(values) + 1)) ** 2
        found[name] = [float(np.linalg.norm(values)), float(values @ weights / np.linalg.norm(weights))]
    return found


def torch_draw():
    """Changes if PyTorch ever initialises layers otherwise from the same seed."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = torch.nn.Linear(5, 4), torch.nn.Conv2d(3, 4, 3)
        return [round(p.sum().item(), 4) for layer in layers for p in layer.parameters()]


def farm_status(name):
    """Less what depends on the time zone or on where the home is."""
    status = printed(f"farm status --home homes/{name}")
    return status | {key: bool(status[key]) for key in ("news", "model", "personal")}


def charges(name):
    with closing(sqlite3.connect(Path("homes", name, "ledger.sqlite"))) as ledger:
        query = "SELECT round, unit, cost, exposed, invited, summed FROM releases ORDER BY rowid"
        return [list(row) for row in ledger.execute(query)]


def sent(name):
    return [json.loads(line) for line in Path("homes", name, "sent.jsonl").read_text().splitlines()]


def uploads(name):
    fields = ("round", "arrays", "masked", "noised")
    return [{field: line[field] for field in fields} for line in sent(name) if line["what"] == "upload"]


def readdress(old, new):
    for path in [Path("hub/hub.json"), *Path().glob("invitations/*"), *Path().glob("homes/*/farm.json")]:
        path.write_text(path.read_text().replace(old, new))


def start(line, log=None):
    command = [sys.executable, "-m", "leafcoop", *line.split()]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)


@contextmanager
def cooperative(log=None):
    """The hub and its farms as real processes, on a free port of the loopback address. Add to their list."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    readdress(ADDRESS, address)
    joins = [f"farm join invitations/{name}.json photos/{name} --home homes/{name}" for name in FARMS]
    started = []
    try:
        for line in ("hub serve hub", *joins):
            started.append(start(line, log))
        # `hub train` waits only 20 seconds for `hub serve`, which a busy computer may need to start.
        end = time.monotonic() + 300
        while not all(printed("hub status hub")["farms"][name]["connected"] for name in FARMS):
            assert [process.poll() for process in started] == [None] * len(started)
            assert time.monotonic() < end, "The farms did not connect."
            time.sleep(1)
        yield started
    finally:
        for process in started:
            process.send_signal(signal.SIGTERM)
        for process in started:
            try:
                process.wait(60)
            finally:
                process.kill()
        readdress(address, ADDRESS)


def stored_documents(already):
    """The JSON files that a networked run writes. The log had `already` lines before it."""
    files = ("hub/run.json", "hub/gap-run.json", "homes/north/peers.json", "homes/north/farm.json")
    return {name: read(name) for name in files} | {"sent.jsonl": sent("north")[already:]}


def new_documents():
    """The JSON files that setting up a hub writes."""
    succeed(f"hub init new-hub --address {ADDRESS} --labels labels.toml")
    succeed("hub invite new-hub north --out new-invitation.json")
    return {name: read(name) for name in ("new-hub/hub.json", "new-hub/farms.json", "new-invitation.json")}


def lay_out_studies():
    """Every study's `--data`, from the same few photos."""
    for number, name in enumerate(FARMS, 1):
        copytree(f"photos/{name}", f"data/rice/farm{number}")
    copyfile("labels.toml", "data/rice-labels.toml")
    crops = {
        "Corn healthy": ("north/healthy", "south/healthy"),
        "Corn rust": ("north/rust", "east/rust"),
        "Apple mildew": ("south/mildew", "east/mildew"),
        "Apple healthy": ("east/healthy", "site/healthy"),
    }
    for name, (laboratory, field) in crops.items():
        copytree(f"photos/{laboratory}", f"data/plantvillage/{name}")
        copytree(f"photos/{field}", f"data/plantdoc/train/{name}")
    names = "".join(f'"{name}" = []\n' for name in crops)
    Path("data/lab-to-field-labels.toml").write_text(f"[labels]\n{names}")


def promises(card):
    """Without the wording that was wrong in release 7e53f64: for a photo, and of what a segmenter keeps."""
    privacy = card["privacy"]
    if privacy["unit"] == "photo":
        return card | {"privacy": privacy | {"guarantee": None, "trust": None}}
    return card | {"privacy": privacy | {"guarantee": None}} if card["task"] == "masks" else card


def differences(then, now, tolerance=1e-9, at=""):
    """Where two JSON values differ, in their keys' order too. Numbers may differ by `tolerance`."""
    if isinstance(then, dict) and isinstance(now, dict):
        if list(then) != list(now):
            return [f"{at}: the keys were {list(then)}, and are {list(now)}"]
        return [line for key in then for line in differences(then[key], now[key], tolerance, f"{at}/{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = enumerate(zip(then, now, strict=True))
        return [line for n, pair in pairs for line in differences(*pair, tolerance, f"{at}/{n}")]
    if isinstance(then, float) and isinstance(now, float):
        same = now == pytest.approx(then, rel=tolerance, abs=tolerance / 10)
    else:
        same = then == now
    return [] if same else [f"{at}: was {then!r}, and is {now!r}"]


def as_far_as(then, now):
    """`now` without the keys that were added since `then`."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_far_as(then[key], value) for key, value in now.items() if key in then}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [as_far_as(*pair) for pair in zip(then, now, strict=True)]
    return now
