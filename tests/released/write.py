"""Write a release's fixtures and the record of its interface, with that release installed.

    OMP_NUM_THREADS=1 PYTHONPATH=tests python -m released.write NAME

The tests take their command lines from what is written here, so a later release may add to these tables.
"""

import json
import os
import shutil
import sys
import tempfile
import zlib
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import made_masks
import numpy as np
import pytest
import safetensors.numpy
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import Image
from released import surface, using
from released.using import ADDRESS, CLASSES, ENCODER, FARMS, printed, read, succeed

import leafcoop

PHOTOS = " ".join(f"photos/{name}" for name in FARMS)
ON_CLASSES = f"train {PHOTOS} --labels labels.toml --encoder {ENCODER}"
ON_MASKS = f"train {' '.join(f'masks/{name}' for name in FARMS)} --encoder {ENCODER}"
# Several large steps a round, or the methods would all end at the same model.
ROUNDS = "--rounds 3 --start scratch --lr 0.5 --batch 4 --local-epochs 2"
# Smaller steps for a hidden layer, in which large ones make much of another processor's rounding.
HIDDEN = "--rounds 3 --start scratch --lr 0.2 --batch 8 --hidden 8"
TRAININGS = {
    "oneshot": ON_CLASSES,
    "private oneshot": f"{ON_CLASSES} --epsilon 50 --rounds 2",
    "fedavg": f"{ON_CLASSES} {ROUNDS} --method fedavg",
    "private fedavg": f"{ON_CLASSES} --rounds 2 --method fedavg --epsilon 50 --unit farm",
    "qfedavg": f"{ON_CLASSES} {ROUNDS} --method qfedavg",
    "fedprox": f"{ON_CLASSES} {ROUNDS} --method fedprox --mu 0.5",
    "fedbn": f"{ON_CLASSES} --rounds 3 --lr 0.02 --batch 8 --method fedbn --hidden 8",
    "moon": f"{ON_CLASSES} {HIDDEN} --method moon",
    "privagrivolt": f"{ON_CLASSES} {HIDDEN} --method privagrivolt",
    "lf-fedavg": f"{ON_CLASSES} {ROUNDS} --method lf-fedavg --hand-over-photos",
    "pt-fedavg": f"{ON_CLASSES} {ROUNDS} --method pt-fedavg --hand-over-photos --share 0.3",
    "tuned": f"{ON_CLASSES} --rounds 2 --lr 0.01 --method fedavg --train blocks --blocks 1",
    "pooled": f"{ON_CLASSES} --method pooled",
    "alone": f"{ON_CLASSES} --method alone",
    "segmenting oneshot": ON_MASKS,
    "segmenting rounds": f"{ON_MASKS} --method fedavg --rounds 2",
}
MODELS = {
    "plain": "oneshot",
    "private": "private oneshot",
    "tuned": "tuned",
    "hidden": "privagrivolt",
    "alone": "alone",
    "segmenting": "segmenting oneshot",
    "refined": "segmenting rounds",
}
INTERRUPTED = {"fedbn": 4, "moon": 4, "privagrivolt": 4, "tuned": 4, "segmenting rounds": 5}
"""The round in which each is killed: after the first update, when a checkpoint holds every kind of state."""
ADAPT = "adapt models/plain photos/site --unlabelled photos/new"
PRINTING = (
    "evaluate models/plain photos/site",
    "evaluate models/segmenting masks/site",
    "diagnose models/plain photos/new --heat-maps --out seen",
    "diagnose models/plain photos/new --together",
    "diagnose models/segmenting masks/site/images",
    "diagnose exported/model.onnx photos/new",
    f"{ADAPT} --out adapted",
    f"audit {PHOTOS} photos/site masks/site --encoder {ENCODER}",
    f"gap {PHOTOS} photos/site --encoder {ENCODER} --classifier models/plain",
    "shade photos/new --out shaded",
    "shade photos/new --estimate --out unshaded",
    "privacy --epsilon 1 --farms 3 --classes 30 --photographs 20",
    "hub status hub",
    "farm status --home homes/north",
    "export models/plain --int8 photos/north --int8 photos/south --out export",
)
PREVIEWS = {
    "classes": "farm join invitations/west.json photos/north --home homes/north --dry-run",
    "masks": "farm join invitations/masks.json masks/north --home homes/north --dry-run",
}
STUDIES = {
    "rice": f"--encoder {ENCODER}",
    "ddd": f"--encoder {ENCODER} --network untrained:test_resnet",
    "agrivolt": "",
    "transfer": f"--encoder {ENCODER} --only rice",
}

POLICY = f'format = 1\nbudget = 600\nmin_cohort = 2\nallow_test_site = true\nencoders = ["{ENCODER}"]\n'
HUB_TRAIN = f"hub train hub --out hub-model --encoder {ENCODER} --farms 3"
FINISHED = f"{HUB_TRAIN} --epsilon 300 --rounds 1"
UNFINISHED = f"{HUB_TRAIN} --epsilon 50 --rounds 2"
LATER = (UNFINISHED, f"hub gap hub --test east --encoder {ENCODER} --epsilon 150")
TOO_DEAR = f"{HUB_TRAIN} --epsilon 300 --rounds 1"
"""The budget would cover it, were it not for the finished run."""
FAR_OFF = datetime(2999, 1, 1, tzinfo=UTC)

KEPT = (
    *("labels.toml", "photos", "masks", "encoders", "cache", "models", "exported", "interrupted"),
    *("hub", "homes", "invitations", "studies"),
)
SCRATCH = shutil.ignore_patterns("report.html", "*.lock", "*.log", "link")


def draw_leaves():
    """The lesions are small and the light varies, so that no model is certain of every leaf."""
    lesions = {"healthy": (60, 145, 50), "mildew": (215, 215, 205), "rust": (175, 75, 25)}
    held = {
        "north": {"healthy": 8, "rust": 8},
        "south": {"healthy": 7, "mildew": 8},
        "east": {"healthy": 5, "mildew": 7, "rust": 7},
        "site": dict.fromkeys(CLASSES, 5),
    }
    files = {
        f"photos/{farm}/{label}/{number}.jpg": label
        for farm, counts in held.items()
        for label, count in counts.items()
        for number in range(count)
    }
    files |= {f"photos/new/{label}-{number}.jpg": label for label in CLASSES for number in range(2)}
    for name, label in files.items():
        seed = zlib.crc32(name.encode())
        random, (_, truth) = np.random.default_rng(seed), made_masks.leaf(seed, (48, 48))
        colours = np.array([(120, 105, 90), (55, 140, 50), lesions[label]])
        colours[1] = 0.8 * colours[1] + 0.2 * colours[2]
        mottle = np.kron(random.integers(-25, 26, (8, 8, 1)), np.ones((6, 6, 1)))
        save(colours[truth] + mottle + random.integers(-8, 9, 3), name)
    chessboard = np.kron(np.indices((6, 6)).sum(0)[..., None] % 2, np.ones((8, 8, 1)))
    save(chessboard * (30, 0, 255), "photos/new/no-leaf.jpg")
    Path("labels.toml").write_text('[labels]\nhealthy = []\nmildew = ["powdery"]\nrust = []\n')

    for farm in (*FARMS, "site"):
        folder = made_masks.farm(Path("masks", farm), 2 if farm == "site" else 4, size=(48, 48))
        for path in list(folder.glob("images/*.png")):
            save(np.asarray(Image.open(path)), path.with_suffix(".jpg"))
            path.unlink()


def save(pixels, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(name, quality=80, optimize=True)


def make_encoder():
    """Laid out as in Hugging Face's cache."""
    import transformers

    revision, repository = "0" * 40, Path("encoders", f"models--{ENCODER.replace('/', '--')}")
    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=32, patch_size=8
    )
    transformers.Dinov2Model(config).save_pretrained(repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)
    path, random = repository / "snapshots" / revision / "model.safetensors", np.random.default_rng(0)
    weights = {}
    for name, array in sorted(safetensors.numpy.load_file(path).items()):
        if array.ndim == 4:  # each patch's mean colour, so that a leaf's colours outweigh its place
            array = random.normal(0, 0.01, (*array.shape[:2], 1, 1)) + random.normal(0, 0.002, array.shape)
        elif array.ndim > 1:
            array = random.normal(0, 0.3, array.shape)
        weights[name] = array.astype(np.float32)
    safetensors.numpy.save_file(weights, path, {"format": "pt"})


class Killed(BaseException):
    pass


@contextmanager
def killed_before_checkpoint(number):
    """Farms have then released round `number`, and the hub has not yet kept its sum."""

    def replace(source, target, real=os.replace):
        if Path(target).name == f"{number}.safetensors":
            raise Killed
        real(source, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "replace", replace)
        yield


def answered(folder):
    card = read(Path(folder, "model.json"))
    asked = {"photos": "masks/site/images" if card["task"] == "masks" else "photos/new"}
    asked |= {"farm": card["farms"][1]} if card["farms"] else {}
    return {"asked": asked, "answers": using.answers(leafcoop.load(folder), **asked)}


def outcome(folder):
    made = {"card": using.card(folder), "layout": using.layout(folder), "summaries": using.summaries(folder)}
    return made | answered(folder)


def train(expected, interface):
    expected["trainings"] = {}
    for name, line in TRAININGS.items():
        with using.repeatable_noise():
            findings = printed(f"{line} --out 'trained/{name}'")
        interface["train"][name] = surface.keys(findings)
        rounds = [point["round"] for point in findings["curve"]]
        expected["trainings"][name] = {"line": line, "rounds": rounds, **outcome(f"trained/{name}")}
    for name, training in MODELS.items():
        shutil.copytree(f"trained/{training}", f"models/{name}")
    succeed(f"{ADAPT} --out models/personal")
    expected["adaptation"] = {"line": ADAPT, **outcome("models/personal")}
    expected["models"] = {folder.as_posix(): answered(folder) for folder in sorted(Path("models").iterdir())}

    succeed("export models/plain --out first-export")
    Path("exported").mkdir()
    shutil.copy("first-export/model.onnx", "exported")


def interrupt(expected):
    for name, number in INTERRUPTED.items():
        with killed_before_checkpoint(number):
            succeed(f"{TRAININGS[name]} --out interrupted/{name.replace(' ', '-')}")
    expected["interrupted"] = list(INTERRUPTED)


def make_lasting():
    """Sign the hub's certificates again with dates that do not run out."""
    authority = ec.generate_private_key(ec.SECP256R1())
    for path in (Path("hub/authority.pem"), Path("hub/certificate.pem")):
        old = x509.load_pem_x509_certificate(path.read_bytes())
        key = authority.public_key() if old.subject == old.issuer else old.public_key()
        dates = datetime(2000, 1, 1), FAR_OFF.replace(tzinfo=None)
        new = x509.CertificateBuilder(
            old.issuer, old.subject, key, old.serial_number, *dates, list(old.extensions)
        )
        path.write_bytes(new.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


def invite(hub, name):
    """For longer than `--days` allows."""
    path = Path("invitations", f"{name}.json")
    succeed(f"hub invite {hub} {name} --out {path.as_posix()}")
    expires = read(path)["expires"]
    for each in (path, Path(hub, "farms.json")):
        each.write_text(each.read_text().replace(expires, f"{FAR_OFF:%Y-%m-%dT%H:%M:%SZ}"))


def federate(expected):
    succeed(f"hub init hub --address {ADDRESS} --labels labels.toml")
    make_lasting()
    for name in (*FARMS, "west", "gone"):
        invite("hub", name)
    succeed("hub revoke hub gone")
    for name in FARMS:
        Path("homes", name).mkdir(parents=True)
        Path("homes", name, "policy.toml").write_text(POLICY)
    with using.cooperative():
        succeed(FINISHED)
        with killed_before_checkpoint(3):
            succeed(UNFINISHED)
    expected["hub"] = printed("hub status hub")
    expected["farms"] = {name: using.farm_status(name) for name in FARMS}
    succeed(f"hub init mask-hub --address {ADDRESS} --labels masks/north/labels.toml")
    invite("mask-hub", "masks")
    expected["previews"] = {task: {"line": line, "printed": printed(line)} for task, line in PREVIEWS.items()}
    expected["models"] |= {
        folder: answered(folder) for folder in ("homes/north/model", "homes/north/personal")
    }


def study(expected, interface):
    using.lay_out_studies()
    expected["studies"] = {}
    for name, flags in STUDIES.items():
        line = f"study {name} --data data --preset quick --out studies/{name} {flags}".strip()
        interface["study"][name] = surface.keys(printed(line))
        expected["studies"][name] = line
        for path in Path("studies", name).iterdir():
            if path.name != "cells":
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def go_on(expected, interface):
    """What the release itself makes of its fixtures. It changes them, so they have been copied by now."""
    interface["python"] = surface.python(leafcoop.__all__)
    interface["commands"] = surface.commands()
    interface["json"] = {line: surface.keys(printed(line)) for line in PRINTING}
    interface["routes"] = surface.routes("exported/model.onnx", "photos/new/rust-0.jpg")
    interface["new documents"] = surface.keys(using.new_documents())
    already = len(using.sent("north"))
    with using.cooperative():
        interface["network"] = {line: surface.keys(printed(line)) for line in LATER}
        interface["documents"] = surface.keys(using.stored_documents(already))
        code, _, told = using.run(TOO_DEAR)
    assert code == 2 and "lifetime budget" in told, told
    expected["network"] = {
        "too dear": TOO_DEAR,
        "card": using.card("hub-model"),
        "charges": using.charges("north"),
        "uploads": using.uploads("north"),
    }


def dump(value, depth=0):
    """An entry a line where it fits, so that two releases' records can be compared by eye."""
    flat = json.dumps(value, ensure_ascii=False)
    if len(flat) <= 160 or not isinstance(value, dict | list):
        return flat
    indent = "\n" + " " * (depth + 1)
    if isinstance(value, list):
        if not any(isinstance(each, dict | list) for each in value):
            return flat
        return "[" + ",".join(indent + dump(each, depth + 1) for each in value) + "]"
    return "{" + ",".join(f"{indent}{json.dumps(k)}: {dump(v, depth + 1)}" for k, v in value.items()) + "}"


def check_portable(folder, work):
    places = {str(each).encode() for each in (work, sys.prefix, Path(leafcoop.__file__).parent, Path.home())}
    for path in folder.rglob("*"):
        if path.is_file() and any(place in path.read_bytes() for place in places):
            raise SystemExit(f"{path.relative_to(folder)} holds a path of this computer.")


def main(name):
    target = (using.FIXTURES / name).resolve()
    if target.exists():
        raise SystemExit(f"{target} exists. A release's fixtures are written once.")
    expected, interface = {"torch": using.torch_draw()}, {"train": {}, "study": {}}
    with tempfile.TemporaryDirectory() as scratch:
        work, kept = Path(scratch, "work").resolve(), Path(scratch, "kept")
        work.mkdir()
        with using.working_in(work), using.without_npm():
            draw_leaves()
            make_encoder()
            train(expected, interface)
            study(expected, interface)
            shutil.rmtree("cache")  # most of it is of no use to the tests
            interrupt(expected)
            federate(expected)
            kept.mkdir()
            for part in map(Path, KEPT):
                shutil.copytree(part, kept / part, ignore=SCRATCH) if part.is_dir() else shutil.copy(
                    part, kept
                )
            go_on(expected, interface)
        interface = {"exported": sorted(leafcoop.__all__), **interface}
        for file, record in (("expected.json", expected), ("interface.json", interface)):
            (kept / file).write_text(dump(record) + "\n", encoding="utf-8")
        check_portable(kept, work)
        shutil.copytree(kept, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
