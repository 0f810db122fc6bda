"""The memory of `farm join` and its child processes together, before, during and after a run (Linux).

The measured farm starts with no encoder, no cache and no route to the model hub, so it gets the real encoder
from its hub and embeds every photo. Two small farms make up the quorum. RSS counts a shared library once in
each process, and PSS splits it among all the processes of this computer that use it.
"""

import json
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import photo_sets
from deployment import Deployment, family_of

import leafcoop
from leafcoop.encoders.spec import find_encoder
from leafcoop.network.hub.run_record import Run

_MEASURED = "measured"
_SAMPLE_SECONDS = 0.1


def measure(data: Path, farm: str, scratch: Path) -> dict[str, object]:
    photos = data.resolve() / "rice" / farm
    farms = {_MEASURED: photos} | {f"small{n}": _some_of(photos, n, scratch) for n in range(2)}
    offline = ["env", "HF_HUB_OFFLINE=1", f"HF_HOME={scratch / 'hf'}", f"LEAFCOOP_CACHE={scratch / 'cache'}"]
    find_encoder()  # the hub must have it
    deployment = Deployment(
        scratch, farms, data / "rice-labels.toml", inside=lambda name: offline if name == _MEASURED else []
    )
    with deployment:
        pid, log = deployment.processes[_MEASURED].pid, scratch / f"{_MEASURED}.log"

        def peak(until: Callable[[], object]) -> dict[str, int]:
            most = _megabytes(pid)
            while not until():
                if any(process.poll() for process in deployment.processes.values()):
                    raise SystemExit("\n".join(path.read_text() for path in scratch.glob("*.log")))
                most = {name: max(value, most[name]) for name, value in _megabytes(pid).items()}
                time.sleep(_SAMPLE_SECONDS)
            return most

        def idle() -> dict[str, int]:
            time.sleep(15)
            return _megabytes(pid)

        figures = {"joining and downloading, peak": peak(lambda: "encoder has arrived" in log.read_text())}
        figures["idle before the run"] = idle()
        training = deployment.start("train", "--farms", len(farms))
        figures["embedding, peak"] = peak(lambda: (run := Run.latest(scratch / "hub")) and run.record.members)
        figures["rounds and personal model, peak"] = peak(lambda: training.poll() == 0)
        figures["idle after the run"] = idle()
    count = leafcoop.preview_farm(scratch / f"{_MEASURED}.invite", photos, home=scratch / _MEASURED).photos
    return {"files": count, **figures}


def _some_of(photos: Path, first: int, scratch: Path) -> Path:
    rows = [
        f'"{photo.path}","{photo.label}"' for photo in photo_sets.read_farms([photos])[0].photos[first::40]
    ]
    (path := scratch / f"small{first}.csv").write_text("\n".join(["file,label", *rows]), "utf-8")
    return path


def _megabytes(pid: int) -> dict[str, int]:
    """In millions of bytes."""
    totals, family = {"Rss:": 0, "Pss:": 0}, family_of(pid)
    for each in family:
        with suppress(OSError):  # it has just ended
            for name, value, *_ in map(
                str.split, Path(f"/proc/{each}/smaps_rollup").read_text().splitlines()
            ):
                if name in totals:
                    totals[name] += int(value) * 1024
    return {"RSS": round(totals["Rss:"] / 1e6), "PSS": round(totals["Pss:"] / 1e6), "processes": len(family)}


if __name__ == "__main__":
    parser = photo_sets.arguments(__doc__)
    parser.add_argument("--farm", default="farm4", help="the rice farm to measure")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(measure(given.data, given.farm, Path(temporary).resolve()), indent=2))
