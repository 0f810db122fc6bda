"""Runs over the network, with real processes (Linux). Each prints whether it matched one computer's run.

rice    the four rice farms on loopback, with their embeddings cached; it counts the bytes on the wire
twenty  PlantDoc's train part over 20 farms
slow    the rice farms, each behind 256 kbit/s with 300 ms of delay and 2% loss each way (needs root)
kills   SIGKILL for `hub serve`, `hub train` and a farm, at each stage, in runs with noise and without
"""

import json
import tempfile
import time
from pathlib import Path

import photo_sets
from deployment import Deployment, plantdoc_farms
from poor_link import HUB_HOST, poor_links

import leafcoop
from leafcoop.network.hub.run_record import Run
from leafcoop.privacy.secure_aggregation import STAGES


def rice(data: Path, scratch: Path) -> dict[str, object]:
    return _on_the_wire(
        Deployment(scratch, _rice_farms(data), data / "rice-labels.toml"), data / "rice-labels.toml"
    )


def slow(data: Path, scratch: Path) -> dict[str, object]:
    farms, labels = _rice_farms(data), data / "rice-labels.toml"
    with poor_links(list(farms), scratch) as inside:
        return _compared(Deployment(scratch, farms, labels, f"{HUB_HOST}:8443", inside), labels)


def twenty(data: Path, scratch: Path) -> dict[str, object]:
    farms, labels = plantdoc_farms(data, 20, scratch)
    return _on_the_wire(Deployment(scratch, farms, labels), labels)


def kills(data: Path, scratch: Path) -> dict[str, object]:
    """One kill a run. What was killed is started again at once, as a service manager would."""
    farms, labels = plantdoc_farms(data, 4, scratch)
    expected, failures = leafcoop.train(farms.values(), labels=labels, blind=True).model, 0
    cases = [
        (victim, stage)
        for victim in ("farm0", "train", "serve")
        for stage in (*STAGES, "handing out the model")
    ]
    with Deployment(scratch, farms, labels) as deployment:
        deployment.train()
        for number, (victim, stage) in enumerate(cases):
            flags = ["--epsilon", 1, "--rounds", 1] if (number + number // 6) % 2 else []
            before = [leafcoop.farm_status(scratch / name).releases for name in farms]
            start, code = time.perf_counter(), _with_a_kill(deployment, victim, stage, flags)
            _until_delivered(scratch / "hub")
            model = leafcoop.load(scratch / "model")
            after = [leafcoop.farm_status(scratch / name).releases for name in farms]
            charged = [now - then for now, then in zip(after, before, strict=True)]
            whole = (
                model.card.privacy.epsilon == 1
                if flags
                else not _differing(model, expected, [data / "plantdoc/test"])
            )
            copies = [leafcoop.load(scratch / name / "model") for name in farms]
            everywhere = not any(_differing(copy, model, [data / "plantdoc/test"]) for copy in copies)
            good = code == 0 and whole and everywhere and max(charged) == 4
            failures += not good
            seconds = round(time.perf_counter() - start)
            print(
                json.dumps(
                    [
                        victim,
                        stage,
                        {"noise": bool(flags), "good": good, "releases": charged, "seconds": seconds},
                    ]
                ),
                flush=True,
            )
    return {"kills": len(cases), "failures": failures}


def _with_a_kill(deployment: Deployment, victim: str, stage: str, flags: list[object]) -> int:
    hub = deployment.folder / "hub"
    old = Run.latest(hub)
    training = deployment.start("train", *flags)
    while training.poll() is None:
        run = Run.latest(hub)
        if old and run and run.record.offer.run != old.record.offer.run and run.record.stage.endswith(stage):
            deployment.processes[victim].kill()
            deployment.processes[victim].wait()
            deployment.start(victim, *(flags if victim == "train" else []))
            return deployment.processes["train"].wait()
        time.sleep(0.005)
    raise SystemExit(f"The run ended before {victim} could be killed at {stage}.")


def _until_delivered(hub: Path) -> None:
    for _ in range(180):
        if (run := Run.latest(hub)) and set(run.record.delivered) == set(run.record.members):
            return
        time.sleep(1)


def _on_the_wire(deployment: Deployment, labels: Path) -> dict[str, object]:
    """From each farm's enrolment until it has the model and is stopped."""
    relays = deployment.count_bytes()
    figures = _compared(deployment, labels)
    up, down = map(max, zip(*(relay.totals() for relay in relays), strict=True))
    return figures | {"most bytes from a farm, on the wire": up, "most bytes to a farm, on the wire": down}


def _compared(deployment: Deployment, labels: Path) -> dict[str, object]:
    folders = list(deployment.farms.values())
    expected = leafcoop.train(folders, labels=labels, blind=True).model  # this also fills the cache
    with deployment:
        seconds = deployment.train()
        farms = deployment.hub.status().farms.values()
    photos = [photo.path for farm in photo_sets.read_farms(folders) for photo in farm.photos]
    return {
        "seconds from starting every process to the end of hub train": seconds,
        "farms in the run": leafcoop.load(deployment.folder / "model").card.privacy.farms,
        "photos": len(photos),
        "diagnoses that differ": _differing(leafcoop.load(deployment.folder / "model"), expected, photos),
        "farms with a personal model": len(list(deployment.folder.glob("*/personal/model.json"))),
        "most bytes from a farm": max(farm.bytes_from for farm in farms),
        "most bytes to a farm": max(farm.bytes_to for farm in farms),
    }


def _differing(one: leafcoop.Model, other: leafcoop.Model, photos: list[Path]) -> int:
    pairs = zip(one.diagnose(photos), other.diagnose(photos), strict=True)
    return sum((a.label, a.unsure) != (b.label, b.unsure) for a, b in pairs)


def _rice_farms(data: Path) -> dict[str, Path]:
    return {path.name: path for path in sorted(data.resolve().glob("rice/farm*"))}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rice, twenty, slow, kills)}
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, and to leave with its logs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = given.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        print(json.dumps(parts[given.part](given.data, folder.resolve()), indent=2))
