"""A hub and farms as real `leafcoop` processes, for the network benchmarks (Linux)."""

import csv
import json
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import photo_sets
from wire import CountingRelay

import leafcoop


class Deployment:
    """`inside` gives the command prefix that puts "hub", or a farm, in its network namespace."""

    def __init__(
        self,
        folder: Path,
        farms: Mapping[str, Path],
        labels: Path,
        address: str | None = None,
        inside: Callable[[str], list[str]] = lambda name: [],
    ) -> None:
        self.folder, self.farms, self._inside = folder, farms, inside
        self.hub = leafcoop.Hub.init(
            folder / "hub", address=address or f"127.0.0.1:{free_port()}", labels=labels
        )
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        for name in farms:
            self.hub.invite(name, out=folder / f"{name}.invite")

    def count_bytes(self) -> list[CountingRelay]:
        """Before the start, on loopback: have each farm reach the hub through a relay of its own."""
        relays = []
        for name in self.farms:
            path = self.folder / f"{name}.invite"
            invitation = json.loads(path.read_text())
            host, port = invitation["address"].split(":")
            relays.append(CountingRelay(int(port)))
            path.write_text(json.dumps(invitation | {"address": f"{host}:{relays[-1].port}"}))
        return relays

    def __enter__(self) -> Self:
        for name in ("serve", *self.farms):
            self.start(name)
        return self

    def __exit__(self, *details: object) -> None:
        for process in self.processes.values():
            process.send_signal(signal.SIGINT)
        try:
            for process in self.processes.values():
                process.wait(60)
        finally:
            for process in self.processes.values():
                process.kill()

    def start(self, name: str, *flags: object) -> subprocess.Popen[bytes]:
        """`name` is "serve", "train", "publish" or a farm."""
        folder = self.folder
        if name in self.farms:
            arguments = ["farm", "join", folder / f"{name}.invite", self.farms[name], "--home", folder / name]
        else:
            arguments = [
                "hub",
                name,
                folder / "hub",
                *(["--out", folder / "model"] if name == "train" else []),
            ]
        prefix = self._inside(name if name in self.farms else "hub")
        with (folder / f"{name}.log").open("ab") as log:
            command = [*prefix, sys.executable, "-m", "leafcoop", *map(str, [*arguments, *flags])]
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log)
        return self.processes[name]

    def train(self, *flags: object) -> float:
        """The seconds that `hub train` took."""
        start = time.perf_counter()
        if self.start("train", "--farms", len(self.farms), *flags).wait():
            raise SystemExit((self.folder / "train.log").read_text())
        return round(time.perf_counter() - start, 1)


def plantdoc_farms(data: Path, count: int, scratch: Path) -> tuple[dict[str, Path], Path]:
    dataset, labels, _ = photo_sets.plantdoc(data.resolve())
    farms = {}
    for name, examples in photo_sets.spread(dataset, count, seed=0).farms.items():
        farms[name] = scratch / f"{name}.csv"
        with farms[name].open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [("file", "label"), *((path, path.parent.name) for path in examples.paths)]
            )
    (scratch / "labels.toml").write_text(
        "\n".join(["[labels]", *(f'"{name}" = []' for name in labels.names)])
    )
    return farms, scratch / "labels.toml"


def family_of(pid: int) -> list[int]:
    """A process, and then its descendants."""
    family = [pid]
    for each in family:
        with suppress(OSError):  # it has just ended
            for path in Path(f"/proc/{each}/task").glob("*/children"):
                family += map(int, path.read_text().split())
    return family


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
